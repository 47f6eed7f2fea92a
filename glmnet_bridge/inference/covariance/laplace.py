"""The covariance of a network's weights: Laplace's approximation, and its sandwich."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.network.restarts import MOST_COST_FOR_IRLS
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network

T = TypeVar("T")
MOST_PARAMS_FOR_MATRICES = 3_000
# Beyond the size that IRLS takes, a sample of very many rows gives the information.
_MOST_PRODUCTS = 1e11
_JACOBIAN_ROWS = 16_384


class LaplaceCovariance(NamedTuple):
    """The inverse of the penalised information, and what follows from it."""

    inverse: Covariance | None
    effective_df: float
    sandwich: robust.Sandwich | None = None


def approximate(
    task: Task, network: Network, penalties: Floats, cov_type: str
) -> LaplaceCovariance:
    if task.n_params > MOST_PARAMS_FOR_MATRICES:
        return LaplaceCovariance(None, math.nan)
    thinning = (
        int(task.data.n_rows * task.gram_cost / _MOST_PRODUCTS)
        if task.gram_cost > MOST_COST_FOR_IRLS
        else 1
    )
    information = (
        task.unpenalised_objective(min(thinning, task.thinning))
        .evaluate(network.params, Curvature.EXPECTED)
        .matrix
    )
    ridge = task.penalty(penalties).quadratic
    live = np.isfinite(ridge)
    # Without a penalty, the weights have directions that change nothing.
    ridge = np.where(task.groups < 0, ridge, np.maximum(ridge, 1e-9 * task.information_scale))[live]
    factor, inverse = (
        information.among(live).plus_diagonal(ridge).least_damped(),
        np.zeros((len(live),) * 2),
    )
    inverse[np.ix_(live, live)] = factor.inverse().dense() if factor.positive else np.nan
    bread, df = DenseCovariance(inverse), float(np.sum(inverse * information.dense()))
    if cov_type == "nonrobust":
        return LaplaceCovariance(bread, df)
    scorer = partial(_scores, network=network, family=task.family)
    found = robust.sandwich(
        cast(Dataset, _InChunks(task.data)), scorer, bread, cov_type, task.totals.nobs, df
    )
    # Keep the penalty's share of Laplace's covariance, which allows for the bias of shrinking.
    dispersion = task.dispersion * task.relative_dispersion(network.params, df)
    covariance = found.covariance.dense() + dispersion * inverse[:, live] * ridge @ inverse[live]
    return LaplaceCovariance(bread, df, found._replace(covariance=DenseCovariance(covariance)))


def variances_along(
    network: Network, design: Design, slopes: Floats, covariance: Covariance
) -> Floats:
    """Return the variances of sums of each row's linear predictors, by the delta method.

    `slopes` has their weights, by row, then sum, then linear predictor.
    """
    inputs = network.scaling.inputs(design)
    variances = np.empty(slopes.shape[:2])
    for at in row_chunks(design.n_rows, at_most=_JACOBIAN_ROWS):
        tape = network.graph.forward(network.wired(network.params), inputs[at])
        for column, weights in enumerate(slopes[at].swapaxes(0, 1)):
            jacobian = network.wired(tape.jacobian(network.to_outputs(weights)))
            variances[at, column] = covariance.variances(jacobian)
    return variances


def disagreement(networks: Sequence[Network], design: Design, slopes: Floats) -> Floats:
    """Return the variances of those sums among networks of the same inputs."""
    if len(networks) < 2:
        return np.zeros(slopes.shape[:2])
    inputs = networks[0].scaling.inputs(design)
    etas = [network.on_inputs(inputs, None).reshape(slopes[:, 0].shape) for network in networks]
    return np.var([np.sum(slopes * eta[:, None], axis=2) for eta in etas], axis=0, ddof=1)


def _scores(part: Observations, network: Network, family: Family) -> robust.Scores:
    assert isinstance(part, ScaledRows)
    tape = network.graph.forward(network.wired(network.params), part.inputs)
    eta = network.eta(tape.output, part.offset)
    score = family.joint_likelihood.unit_scores(eta, part.response).scores
    jacobian = network.wired(tape.jacobian(network.to_outputs(score)))
    return robust.Scores(Design.from_array(jacobian), np.ones((1, part.n_rows)))


class _InChunks(NamedTuple):
    """Rows in parts that are small enough to form their Jacobian, with few clusters cut."""

    data: Dataset

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        return [each for part in self.data.gather(_on_chunks, function, args) for each in part]

    def total(self, function: Callable[..., tuple[T, ...]], *args: object) -> tuple[T | None, ...]:
        columns = zip(*self.gather(function, *args), strict=True)
        return tuple(None if each[0] is None else reduce(operator.add, each) for each in columns)


def _on_chunks(part: ScaledRows, function: Callable[..., T], args: tuple[object, ...]) -> list[T]:
    order = (
        np.arange(part.n_rows) if part.cluster is None else np.argsort(part.cluster, kind="stable")
    )
    chunks = part.response.take(order).whole_sets(row_chunks(part.n_rows, at_most=_JACOBIAN_ROWS))
    return [function(part.take(order[at]), *args) for at in chunks]
