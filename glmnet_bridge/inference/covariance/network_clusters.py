"""CR2 and CR3 for a network, whose working columns are the Jacobian of its outputs."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import NamedTuple, TypeVar, cast

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.network.estimate import NetworkEstimate
from glmnet_bridge.fitting.network.information import ridge_of
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.inference.covariance.bias_reduced import bias_reduced
from glmnet_bridge.inference.covariance.linearised import Linearised
from glmnet_bridge.inference.covariance.risk_set_rows import as_independent
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network

T = TypeVar("T")
_ENTRIES_AT_ONCE = 2**23  # of a Jacobian


def bias_reduced_network(task: Task, estimate: NetworkEstimate, cov_type: str) -> Sandwich:
    """Return the sandwich, without a rule: a network's tests all have G - 1 degrees of freedom."""
    inverse = estimate.inverse_information
    assert inverse is not None
    network = estimate.network
    ridge = ridge_of(task, estimate.penalties)
    is_live = np.isfinite(ridge)
    rows = cast(Dataset, _JacobianRows(task.data, network, task.family, is_live))
    dispersion = task.dispersion * task.relative_dispersion(network.params, estimate.effective_df)
    model = Linearised(rows, inverse, np.where(is_live, ridge, 0), dispersion, inverse.dense())
    return bias_reduced(model, cov_type)._replace(rule=None)


class _JacobianRows(NamedTuple):
    """A dataset of `WorkingRows`, each small enough to form, which then undergo some `steps`."""

    data: Dataset
    network: Network
    family: Family
    is_live: Mask
    steps: tuple[tuple[Callable[..., WorkingRows], tuple[object, ...]], ...] = ()

    def apply(self, function: Callable[..., WorkingRows], *args: object) -> "_JacobianRows":
        return self._replace(steps=(*self.steps, (function, args)))

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        recipe = self._replace(data=cast(Dataset, None))  # all that a worker needs
        return [
            each for part in self.data.gather(_on_chunks, recipe, function, args) for each in part
        ]

    def total(self, function: Callable[..., T], *args: object) -> T:
        return reduce(operator.add, self.gather(function, *args))

    def formed(self, part: ScaledRows) -> WorkingRows:
        network = self.network
        tape = network.graph.forward(network.wired(network.params), part.inputs)
        eta = network.eta(tape.output, part.offset)
        jacobians = []
        for k in self.family.free_predictors:
            unit = np.zeros((part.n_rows, len(self.family.predictors)))
            unit[:, k] = 1
            jacobian = tape.jacobian(network.to_outputs(unit.reshape(eta.shape)))
            jacobians.append(network.wired(jacobian) * self.is_live)
        rows = WorkingRows.of(replace(part, offset=eta), self.family, Curvature.EXPECTED)
        rows = as_independent(rows.with_columns(np.stack(jacobians, axis=1).astype(np.float64)))
        for function, args in self.steps:
            rows = function(rows, *args)
        return rows


def _on_chunks(
    part: ScaledRows, recipe: _JacobianRows, function: Callable[..., T], args: tuple[object, ...]
) -> list[T]:
    assert part.cluster is not None
    order = np.argsort(part.cluster, kind="stable")  # so that few clusters are cut
    width = len(recipe.is_live) * len(recipe.family.predictors)
    wanted = row_chunks(part.n_rows, at_most=_ENTRIES_AT_ONCE // width + 1)
    chunks = recipe.family.joint_likelihood.chunks(part.response.take(order), wanted)
    return [function(recipe.formed(part.take(order[at])), *args) for at in chunks]
