"""The error of a network's weights beside random effects, as it bears on average effects.

The network is trained with the groups' effects as a known offset, so its own covariance takes a
curve in a variable of the groups to rest on all the rows. With J the Jacobian of η in the weights,
W the rows' curvature, and M = ΛᵀZᵀWZΛ + I the information of the spherical effects, the weights'
information once those are integrated out is

    H = JᵀWJ − BᵀM⁻¹B,    B = ΛᵀZᵀWJ.

The ridge penalty R is chosen from the same rows, and flattens what few groups inform. With R / τ
in its place, the weights w would have the covariance φC and, by one Newton step, move by d:

    C = (H + R / τ)⁻¹,    d = C (R − R / τ) w.

Their mean squared error is taken to be φC + ddᵀ, as a simultaneous band takes a smooth's.
"""

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.network import Network

_RELAXATION = 4.0  # τ
_MOST_PRODUCTS = 1e11
_JACOBIAN_ROWS = 16_384


def error_among_groups(
    network: Network, ridge: Floats, design: Design, modes: Modes
) -> Covariance | None:
    """Return C + ddᵀ / φ, unless it costs too much. `design` has the rows that `modes` used."""
    live = np.isfinite(ridge)
    if design.n_rows * np.count_nonzero(live) ** 2 > _MOST_PRODUCTS:
        return None
    information = _marginal_information(network, design, modes, live)
    relaxed = ridge[live] / _RELAXATION
    factor = DenseInformation(information).plus_diagonal(relaxed).least_damped()
    if not factor.positive:
        return None
    move = factor.solve((ridge[live] - relaxed) * network.params[live])
    error = np.zeros((len(live), len(live)))
    error[np.ix_(live, live)] = factor.inverse().dense() + np.outer(move, move) / modes.dispersion
    return DenseCovariance(error)


def _marginal_information(network: Network, design: Design, modes: Modes, live: Mask) -> Floats:
    """Return H, among the weights that are `live`."""
    groups = modes.predictor.design.groups
    predictors = range(len(modes.family.predictors))
    by_row = modes.curvature.by_row()
    curvatures = np.array([[by_row.entry(j, k) for k in predictors] for j in predictors])
    inputs = network.scaling.inputs(design)
    size = np.count_nonzero(live)
    gram = np.zeros((size, size))
    border = np.zeros((groups.matrix.shape[1], size))
    for at in row_chunks(design.n_rows, at_most=_JACOBIAN_ROWS):
        tape = network.graph.forward(network.wired(network.params), inputs[at])
        seeds = (np.tile(unit, (at.stop - at.start, 1)) for unit in np.eye(len(predictors)))
        jacobians = np.array(
            [network.wired(tape.jacobian(network.to_outputs(seed)))[:, live] for seed in seeds]
        )
        weighted = np.einsum("jki,kip->jip", curvatures[:, :, at], jacobians)
        gram += np.tensordot(jacobians, weighted, axes=([0, 1], [0, 1]))
        # Z has a run of all the rows for each linear predictor that has random effects.
        for run, predictor in enumerate(groups.predictors):
            first = run * design.n_rows
            border += groups.matrix[first + at.start : first + at.stop].T @ weighted[predictor]
    border = modes.predictor.loaded(border, transposed=True)
    return gram - border.T @ modes.information.effects.solve(border)
