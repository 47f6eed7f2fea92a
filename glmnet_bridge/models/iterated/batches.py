"""Training by SGD or Adam, stopped early on held-out rows."""

from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.models.iterated.descent import Trained
from glmnet_bridge.models.iterated.inputs import ScaledRows
from glmnet_bridge.models.iterated.losses import Loss
from glmnet_bridge.models.iterated.network import Network
from glmnet_bridge.models.iterated.objective import deviance, deviance_and_score
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.resampling import Folds, fold_of
from glmnet_bridge.models.iterated.task import Task
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.stochastic import HeldOut

_FEWEST_TO_HOLD_OUT = 50
_RIDGES = (1.0, 0.03, 5.0)
_CLEARLY = 0.97  # one set of held-out rows is too noisy to settle smaller differences


@dataclass(frozen=True, eq=False)
class _Batches:
    """Rows in memory, for mini-batch descent. Scores are multiplied by `pace`."""

    training: ScaledRows
    validation: ScaledRows | None
    network: Network
    loss: Loss
    ridge: Floats
    pace: float

    @property
    def n_rows(self) -> int:
        return self.training.n_rows

    def evaluate_batch(self, params: Array, rows: Indices, noise: int) -> Evaluation:
        sums = deviance_and_score(self.training, self.network, self.loss, params, [rows])
        with np.errstate(over="ignore", invalid="ignore"):  # the solver reports divergence
            pull = len(rows) / self.n_rows * self.ridge * params
            return Evaluation(float(sums[0] + pull.dot(params)), self.pace * (sums[1:] - pull))

    def held_out(self, params: Array) -> HeldOut | None:
        if self.validation is None:
            return None
        total = deviance(self.validation, self.network, self.loss, params)
        return HeldOut(total / self.validation.frequencies_or_ones().sum())


def ridge_for_batches(task: Task, options: Options) -> float:
    """Return the plain penalty, unless another does clearly better on the held-out rows."""
    plain = task.plain_ridge()
    if task.data.n_rows < _FEWEST_TO_HOLD_OUT:
        return plain
    start, ridges = task.random_start((options.seed, 1)), [plain * each for each in _RIDGES]
    scores = [train_in_batches(task, options, ridge, start)[0] for ridge in ridges]
    scores[0] *= _CLEARLY
    return ridges[int(np.argmin(scores))]


def train_in_batches(
    task: Task, options: Options, penalty: float, start: Floats
) -> tuple[float, Trained]:
    """Return the network, after the deviance by which to rank it: held out, if rows allow."""
    rows, held_out = task.data, None
    assert isinstance(rows, ScaledRows)
    if rows.n_rows >= _FEWEST_TO_HOLD_OUT:
        folds = Folds.over(rows, 5 if rows.n_rows < 10_000 else 10, options.seed)
        rows, held_out = (fold_of(rows, folds, 0, held) for held in (False, True))
    ridge, pace = task.unit * task.ridge(penalty), task.data.n_rows / task.mass
    batches = _Batches(rows, held_out, task.network, task.loss, ridge, pace)
    schedule = options.schedule(rows.n_rows)
    found = stochastic.minimise(batches, start, schedule, options.seed, options.progress)
    at_start = batches.evaluate_batch(start, np.arange(rows.n_rows), 0).deviance / rows.n_rows
    status = _status(found, max(at_start, task.unit))
    trained = Trained(found.params, np.full(task.n_groups, penalty), status, found.history)
    scored = batches.held_out(found.params)
    return task.deviance(found.params) if scored is None else scored.deviance, trained


def _status(found: stochastic.StochasticSolution, at_start: float) -> Status:
    trail = [epoch.deviance for epoch in found.history]
    if found.status is Status.DIVERGED or trail[-1] > 10 * at_start:
        return Status.DIVERGED
    if found.status is Status.MAXITER and len(trail) >= 8:
        # The schedule ran its course, which is enough if its last quarter changed little.
        flat = trail[-1 - len(trail) // 4] - trail[-1] < 0.01 * trail[0]
        return Status.CONVERGED if flat else Status.MAXITER
    return found.status
