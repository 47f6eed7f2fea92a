"""Training by SGD or Adam, stopped early on held-out rows."""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.network.descent import Rule, Trained
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.layered import LayeredPredictor
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.stochastic import HeldOut

_FEWEST_TO_HOLD_OUT = 50
AMPLE_ROWS = 50_000
_FOR_LEVELS, _FOR_NUMBERS, _FOR_LATER_LAYERS = 100.0, 0.05, 0.3
_RIDGES = (1.0, 0.03, 5.0)
_CLEAR_GAIN = 0.03  # one set of held-out rows is too noisy to settle smaller differences


@dataclass(frozen=True, eq=False)
class Batches:
    """Rows in memory, for mini-batch descent. Scores are multiplied by `pace`."""

    training: ScaledRows
    validation: Observations | None
    network: LayeredPredictor
    family: Family
    penalty: Ridge | None
    pace: float

    @property
    def n_rows(self) -> int:
        return self.training.n_rows

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        with np.errstate(over="ignore", invalid="ignore"):  # the solver reports divergence
            found = self.network.evaluate_batch(
                self.training, self.family.joint_likelihood, params, rows, self.pace
            )
            if self.penalty is not None:
                share = len(rows) / self.n_rows
                found.deviance += share * self.penalty.value(params)
                found.score -= share * self.pace * self.penalty.gradient(params)
        return found

    def held_out(self, params: Array) -> HeldOut | None:
        if self.validation is None:
            return None
        total = self.network.deviance(self.validation, self.family.joint_likelihood, params)
        return HeldOut(total / self.validation.frequencies_or_ones().sum())


def rule_for_batches(task: Task, options: Options) -> Rule:
    """Return the plain ridge, unless another does clearly better on the held-out rows.

    Among ample rows, numbers need almost none, and what overfits is the levels of factors.
    """
    plain = task.plain_ridge()
    if not _FEWEST_TO_HOLD_OUT <= task.data.n_rows < AMPLE_ROWS:
        return Rule("ridge" if task.data.n_rows < AMPLE_ROWS else "by type", plain)
    start, ridges = (
        task.random_start((options.seed, 1)),
        [Rule("ridge", plain * each) for each in _RIDGES],
    )
    scores = [train_in_batches(task, options, ridge, start)[0] for ridge in ridges]
    scores[0] = task.lowered(scores[0], _CLEAR_GAIN)
    return ridges[int(np.argmin(scores))]


def _penalties(task: Task, rule: Rule) -> Floats:
    penalties = np.full(task.n_groups, rule.strength)
    if rule.kind == "ridge":
        return penalties
    assert isinstance(task.data, ScaledRows)
    levels = [j for block in task.data.design.coded for j in block.positions]
    groups = task.groups[task.network.positions["hidden_1"]["weights"][0]]
    of_levels = np.isin(
        np.arange(task.n_groups), groups[np.isin(task.network.scaling.columns, levels)]
    )
    multiples = np.where(of_levels, _FOR_LEVELS, _FOR_NUMBERS)
    multiples[-3:] = _FOR_LATER_LAYERS
    return penalties * multiples


def train_in_batches(
    task: Task, options: Options, rule: Rule, start: Floats
) -> tuple[float, Trained]:
    """Return the network, after the deviance by which to rank it: held out, if rows allow."""
    rows, held_out, penalty = task.data, None, _penalties(task, rule)
    assert isinstance(rows, ScaledRows)
    rows = replace(rows, inputs=np.ascontiguousarray(rows.inputs, np.float32))  # quick to gather
    if rows.n_rows >= _FEWEST_TO_HOLD_OUT:
        folds = Folds.over(rows, 5 if rows.n_rows < 10_000 else 10, options.seed)
        rows, held_out = (fold_of(rows, folds, 0, held) for held in (False, True))
    pace = task.data.n_rows / task.mass
    batches = Batches(rows, held_out, task.network, task.family, task.penalty(penalty), pace)
    schedule = options.schedule(rows.n_rows)
    first = _awakened(task, start) if options.method == "adam" else start.astype(np.float32)
    found = stochastic.minimise(
        batches, first, schedule, options.seed, options.progress, sets=rows.sets
    )
    at_start = batches.evaluate_batch(start, np.arange(rows.n_rows), 0).deviance / rows.n_rows
    status = _status(found, max(at_start, task.unit))
    params = found.params.astype(np.float64) if found.best_epoch else start
    trained = Trained(params, penalty, status, found.history)
    scored = batches.held_out(params)
    return task.deviance(params) if scored is None else scored.deviance, trained


def _awakened(task: Task, start: Floats) -> Array:
    """Give the output weights small values, in single precision.

    While they are zero the hidden units feel only their penalty, and Adam would erase them.
    """
    params, output = start.astype(np.float32), task.network.positions["output"]["weights"]
    params[output] = 0.3 / output.shape[1] ** 0.5 * (-1.0) ** output
    return params


def _status(found: stochastic.StochasticSolution, at_start: float) -> Status:
    trail = [epoch.deviance for epoch in found.history]
    if found.status is Status.DIVERGED or trail[-1] > 10 * at_start:
        return Status.DIVERGED
    if found.status is Status.MAXITER and len(trail) >= 8:
        # The schedule ran its course, which is enough if its last quarter changed little.
        flat = trail[-1 - len(trail) // 4] - trail[-1] < 0.01 * abs(trail[0])
        return Status.CONVERGED if flat else Status.MAXITER
    return found.status
