"""The gradient of the information's log-determinant in the coefficients."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.likelihoods.base import Curvature, Loss
from glmnet_bridge.likelihoods.curvature import as_matrices, pairs_of
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.parts import Parts
from glmnet_bridge.linalg.threads import for_each, row_chunks
from glmnet_bridge.predictors.linear import LinearPredictor

_STEP = 1e-4  # of a central difference, of curvatures that may be differences themselves
_CHUNK_ROWS = 16_384  # whose working vectors stay in cache


def logdet_gradient(
    part: Observations,
    family: Family,
    loss: Loss,
    params: Floats,
    inverse: Covariance,
    kind: Curvature,
) -> Floats:
    """Add up each row's predictors' covariance, times the slope of its curvature in each."""
    linear = LinearPredictor.of(family)
    eta = linear.on_working(part, params)
    if (likelihood := family.joint_likelihood).row_loss is None:
        by_row = likelihood.trace_gradient(eta, part.response, part.design, inverse.dense())
        return part.design.transpose_matvec(by_row)
    spreads = pair_covariances(part.design, linear.free, inverse)
    values = np.zeros((linear.n_predictors, part.n_rows))

    def fill(at: slice) -> None:
        here, weights = eta[at], None if part.weights is None else part.weights[at]
        for k in linear.free:
            out, moves = values[k, at], np.zeros_like(here)
            own = moves.reshape(len(here), -1)[:, k]
            own[:] = difference_steps(here.reshape(len(here), -1)[:, k], family)
            below, above = (
                as_matrices(loss.row_terms(part.y[at], here + way * moves, weights, kind)[2])
                for way in (-1, 1)
            )
            for pair, spread in spreads.items():
                out += spread[at] * (above.entry(*pair) - below.entry(*pair))
            out /= 2 * own

    if part.n_rows:
        for_each(fill, row_chunks(part.n_rows, at_most=_CHUNK_ROWS))
    return linear.from_rows(part.design, values)


def pair_covariances(
    design: Design, free: list[int], inverse: Covariance
) -> dict[tuple[int, int], Floats]:
    """Return those of each pair of linear predictors, doubled if the two differ."""
    if len(free) == 1:
        return {(free[0], free[0]): design.variances(inverse)}
    if design.owners is not None:
        return Parts(design, len(free)).covariances(inverse.dense())
    blocks = inverse.dense().reshape(len(free), design.n_columns, len(free), -1)
    found = {}
    for j, k in pairs_of(free):
        block = blocks[free.index(j), :, free.index(k)]
        found[j, k] = design.quadratic_forms(block if j == k else block + block.T)
    return found


def difference_steps(eta: Floats, family: Family) -> Floats:
    low, high = family.eta_range
    if np.isinf(low) and np.isinf(high):
        return _STEP * np.clip(np.abs(eta), 1, 1e100)
    return _STEP * np.minimum(eta - low, high - eta)
