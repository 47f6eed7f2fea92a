"""The covariance of a network's weights: Laplace's approximation, and its sandwich."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.network.estimate import NetworkEstimate
from glmnet_bridge.fitting.network.information import ridge_of
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.risk_set_rows import as_independent
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.likelihoods.base import Curvature, Likelihood
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network

T = TypeVar("T")
_JACOBIAN_ROWS = 16_384


def network_sandwich(
    task: Task, estimate: NetworkEstimate, cov_type: str
) -> robust.Sandwich | None:
    """Return the weights' robust covariance, if one was asked for and they are few enough."""
    bread = estimate.inverse_information
    if cov_type == "nonrobust" or bread is None:
        return None
    network = estimate.network
    df = estimate.effective_df
    scorer = partial(_scores, network=network, family=task.family)
    rows = cast(Dataset, _InChunks(task.data, task.family.joint_likelihood))
    sandwich = robust.sandwich(rows, scorer, bread, cov_type, task.totals.nobs, df)

    # Keep the penalty's share of Laplace's covariance, which allows for the bias of shrinking.
    ridge = ridge_of(task, estimate.penalties)
    live = np.isfinite(ridge)
    inverse = bread.dense()
    dispersion = task.dispersion * task.relative_dispersion(network.params, df)
    of_penalty = dispersion * inverse[:, live] * ridge[live] @ inverse[live]
    return sandwich._replace(covariance=DenseCovariance(sandwich.covariance.dense() + of_penalty))


def variances_along(
    network: Network,
    design: Design,
    slopes: Floats,
    covariance: Covariance,
    undone: Callable[[slice, Floats], Floats | float] = lambda at, weights: 0.0,
) -> Floats:
    """Return the variances of sums of each row's linear predictors, by the delta method.

    `slopes` has their weights, by row, then sum, then linear predictor. Given some rows and their
    weights, `undone` returns what a later stage of the fit takes off their gradients.
    """
    inputs = network.scaling.inputs(design)
    variances = np.empty(slopes.shape[:2])
    for at in row_chunks(design.n_rows, at_most=_JACOBIAN_ROWS):
        tape = network.graph.forward(network.wired(network.params), inputs[at])
        for column, weights in enumerate(slopes[at].swapaxes(0, 1)):
            jacobian = network.wired(tape.jacobian(network.to_outputs(weights)))
            variances[at, column] = covariance.variances(jacobian - undone(at, weights))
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
    if family.has_baseline_hazard:
        columns = network.wired(tape.jacobian(network.to_outputs(np.ones(part.n_rows))))
        rows = WorkingRows.of(replace(part, offset=eta), family, Curvature.NONE)
        return as_independent(rows.with_columns(columns[:, None].astype(np.float64))).unit_scores()
    score = family.joint_likelihood.unit_scores(eta, part.response).scores
    jacobian = network.wired(tape.jacobian(network.to_outputs(score)))
    return robust.Scores(Design.from_array(jacobian), np.ones((1, part.n_rows)))


class _InChunks(NamedTuple):
    """Rows in parts that are small enough to form their Jacobian, with few clusters cut."""

    data: Dataset
    likelihood: Likelihood

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        parts = self.data.gather(_on_chunks, self.likelihood, function, args)
        return [each for part in parts for each in part]

    def total(self, function: Callable[..., tuple[T, ...]], *args: object) -> tuple[T | None, ...]:
        columns = zip(*self.gather(function, *args), strict=True)
        return tuple(None if each[0] is None else reduce(operator.add, each) for each in columns)


def _on_chunks(
    part: ScaledRows, likelihood: Likelihood, function: Callable[..., T], args: tuple[object, ...]
) -> list[T]:
    order = (
        np.arange(part.n_rows) if part.cluster is None else np.argsort(part.cluster, kind="stable")
    )
    wanted = row_chunks(part.n_rows, at_most=_JACOBIAN_ROWS)
    chunks = likelihood.chunks(part.response.take(order), wanted)
    return [function(part.take(order[at]), *args) for at in chunks]
