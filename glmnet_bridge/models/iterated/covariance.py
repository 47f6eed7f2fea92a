"""The covariance of a network's weights: Laplace's approximation, and its sandwich."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.observations import Dataset
from glmnet_bridge.inference import robust
from glmnet_bridge.linalg.cholesky import least_damped
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.models.iterated.inputs import ScaledRows
from glmnet_bridge.models.iterated.losses import Loss
from glmnet_bridge.models.iterated.network import Network
from glmnet_bridge.models.iterated.task import Task
from glmnet_bridge.solvers.objective import Curvature

MOST_PARAMS_FOR_MATRICES = 3_000
_JACOBIAN_ROWS = 16_384


class Uncertainty(NamedTuple):
    """The inverse of the penalised information, and what follows from it."""

    inverse: Floats | None
    effective_df: float
    sandwich: robust.Sandwich | None = None


def uncertainty(task: Task, network: Network, penalties: Floats, cov_type: str) -> Uncertainty:
    if task.n_params > MOST_PARAMS_FOR_MATRICES:
        return Uncertainty(None, math.nan)
    information = task.likelihood().evaluate(network.params, Curvature.EXPECTED).information
    assert information is not None
    ridge = task.unit * task.ridge(penalties)
    live = np.isfinite(ridge)
    block = np.ix_(live, live)
    # Without a penalty, the weights have directions that change nothing.
    ridge = np.where(task.groups < 0, ridge, np.maximum(ridge, 1e-9 * task.mass))[live]
    factor, inverse = least_damped(information[block] + np.diag(ridge)), np.zeros_like(information)
    inverse[block] = factor.inverse() if factor.positive else np.nan
    df = float(np.sum(inverse * information))
    if cov_type == "nonrobust":
        return Uncertainty(inverse, df)
    rows: Any = _InChunks(task.data)
    scorer: Any = partial(_scores, network=network, loss=task.loss)
    found = robust.sandwich(rows, scorer, inverse, cov_type, task.totals.nobs, df)
    # Keep the penalty's share of Laplace's covariance, which allows for the bias of shrinking.
    of_penalty = task.unit * task.noise(network.params, df) * inverse[:, live] * ridge
    covariance = found.covariance + of_penalty @ inverse[live]
    return Uncertainty(inverse, df, found._replace(covariance=covariance))


def linear_variances(network: Network, design: Design, covariance: Floats) -> Floats:
    """Return the variance of each row's one linear predictor, by the delta method."""
    inputs, variances = network.scaling.inputs(design), np.empty(design.n_rows)
    for at in row_chunks(design.n_rows, at_most=_JACOBIAN_ROWS):
        tape = network.graph.forward(network.params, inputs[at])
        jacobian = tape.jacobian(network.seed(np.ones_like(tape.output)))
        variances[at] = np.einsum("ij,ij->i", jacobian @ covariance, jacobian)
    return np.maximum(variances, 0)


def disagreement(networks: Sequence[Network], design: Design) -> Floats:
    """Return the variance of each row's one linear predictor among networks of the same inputs."""
    if len(networks) < 2:
        return np.zeros(design.n_rows)
    inputs = networks[0].scaling.inputs(design)
    return np.var([each.on_inputs(inputs, None)[:, 0] for each in networks], axis=0, ddof=1)


def _scores(part: ScaledRows, network: Network, loss: Loss) -> robust.Scores:
    tape = network.graph.forward(network.params, part.inputs)
    _, score = loss.terms(part.y, network.eta(tape.output, part.offset), part.weights)
    jacobian = tape.jacobian(network.seed(score))
    return robust.Scores(Design.from_array(jacobian), np.ones((1, part.n_rows)))


class _InChunks(NamedTuple):
    """Rows in parts that are small enough to form their Jacobian, with few clusters cut."""

    data: Dataset

    def gather(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return [each for part in self.data.gather(_on_chunks, function, args) for each in part]

    def total(self, function: Callable[..., tuple[Any, ...]], *args: Any) -> tuple[Any, ...]:
        return tuple(map(sum, zip(*self.gather(function, *args), strict=True)))


def _on_chunks(part: ScaledRows, function: Callable[..., Any], args: tuple[Any, ...]) -> list[Any]:
    order = np.arange(part.n_rows) if part.cluster is None else np.argsort(part.cluster)
    starts = range(0, part.n_rows, _JACOBIAN_ROWS)
    return [function(part.take(order[at : at + _JACOBIAN_ROWS]), *args) for at in starts]
