"""Training by SGD or Adam, stopped early on held-out rows.

The objective is that of `task.py`. A batch of b of the n training rows contributes its own deviance
and b / n of the penalty, so that one epoch's batches add up to the whole objective.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.held_out import HeldOut
from glmnet_bridge.fitting.network.descent import Rule, Trained
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.task import DEEP_WEIGHTS, Task
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.layered import LayeredPredictor
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.stochastic import HeldOutLoss

_FEWEST_TO_HOLD_OUT = 50
AMPLE_ROWS = 50_000  # from which the penalty is set by type of term
_FOR_LEVELS = 100.0  # these three are the multiples of the plain ridge for each type
_FOR_NUMBERS = 0.05
_FOR_LATER_LAYERS = 0.3
_RIDGE_MULTIPLES = (1.0, 0.03, 5.0)  # of the plain ridge; the first is the default
_CLEAR_GAIN = 0.03  # one set of held-out rows is too noisy to settle smaller differences


@dataclass(frozen=True, eq=False)
class Batches:
    """The objective of mini-batch descent, on rows in memory.

    Scores are multiplied by `score_scale`, so that one learning rate suits every response.
    """

    training: ScaledRows
    validation: Observations | None
    network: LayeredPredictor
    family: Family
    penalty: Ridge | None
    score_scale: float

    @property
    def n_rows(self) -> int:
        return self.training.n_rows

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        with np.errstate(over="ignore", invalid="ignore"):  # the solver reports divergence
            evaluation = self.network.evaluate_batch(
                self.training, self.family.joint_likelihood, params, rows, self.score_scale
            )
            if self.penalty is not None:
                share = len(rows) / self.n_rows
                evaluation.deviance += share * self.penalty.value(params)
                evaluation.score -= share * self.score_scale * self.penalty.gradient(params)
        return evaluation

    def held_out(self, params: Array) -> HeldOutLoss | None:
        if self.validation is None:
            return None
        total = self.network.deviance(self.validation, self.family.joint_likelihood, params)
        return HeldOutLoss(total / self.validation.frequencies_or_ones().sum())


def rule_for_batches(task: Task, options: Options) -> Rule:
    """Return the plain ridge, unless another does clearly better on the held-out rows.

    Among ample rows, numeric predictors need almost no penalty, and what overfits is the levels of
    factors. So the penalty is then set by the type of term, without a search.
    """
    plain = task.plain_ridge()
    if task.data.n_rows >= AMPLE_ROWS:
        return Rule("by type", plain)
    if task.data.n_rows < _FEWEST_TO_HOLD_OUT:
        return Rule("ridge", plain)
    start = task.random_start((options.seed, 1))
    rules = [Rule("ridge", plain * multiple) for multiple in _RIDGE_MULTIPLES]
    deviances = [train_in_batches(task, options, rule, start)[0] for rule in rules]
    deviances[0] = task.deviance_to_beat(deviances[0], _CLEAR_GAIN)
    return rules[int(np.argmin(deviances))]


def _penalties(task: Task, rule: Rule) -> Floats:
    """Return each group's penalty under a "ridge" or a "by type" rule."""
    penalties = np.full(task.n_groups, rule.strength)
    if rule.kind == "ridge":
        return penalties
    assert isinstance(task.data, ScaledRows)
    factor_columns = [j for block in task.data.design.coded for j in block.positions]
    input_is_factor = np.isin(task.network.scaling.columns, factor_columns)
    group_of_inputs = task.groups[task.network.positions["hidden_1"]["weights"][0]]
    group_is_factor = np.isin(np.arange(task.n_groups), group_of_inputs[input_is_factor])
    multiples = np.where(group_is_factor, _FOR_LEVELS, _FOR_NUMBERS)
    multiples[DEEP_WEIGHTS:] = _FOR_LATER_LAYERS
    return penalties * multiples


def train_in_batches(
    task: Task, options: Options, rule: Rule, start: Floats
) -> tuple[float, Trained]:
    """Return a deviance by which to rank the network (held out, if rows allow), and the network."""
    penalties = _penalties(task, rule)
    rows = task.data
    assert isinstance(rows, ScaledRows)
    rows = replace(rows, inputs=np.ascontiguousarray(rows.inputs, np.float32))  # quick to gather
    validation = None
    if rows.n_rows >= _FEWEST_TO_HOLD_OUT:
        folds = _folds(rows, options.seed)
        validation = fold_of(rows, folds, 0, held_out=True)
        rows = fold_of(rows, folds, 0, held_out=False)
    batches = Batches(
        training=rows,
        validation=validation,
        network=task.network,
        family=task.family,
        penalty=task.penalty(penalties),
        score_scale=task.data.n_rows / task.information_scale,
    )

    initial = start.astype(np.float32)
    if options.method == "adam" or task.bounds is not None:
        _initialise_output_weights(task, initial)
    schedule = options.schedule(rows.n_rows)
    solution = stochastic.minimise(
        batches,
        initial,
        schedule,
        options.seed,
        options.progress,
        sets=rows.whole_groups,
        bounds=task.bounds,
    )

    at_start = batches.evaluate_batch(start, np.arange(rows.n_rows), seed=0)
    status = _status(solution, max(at_start.deviance / rows.n_rows, task.dispersion))
    params = solution.params.astype(np.float64) if solution.best_epoch else start
    held_out = batches.held_out(params)
    deviance = task.deviance(params) if held_out is None else held_out.deviance
    return deviance, Trained(params, penalties, status, solution.history)


def validation_predictions(task: Task, options: Options, network: Network) -> HeldOut | None:
    """Return a network's predictions for the rows that `train_in_batches` holds out, if any."""
    rows = task.data
    assert isinstance(rows, ScaledRows)
    if rows.n_rows < _FEWEST_TO_HOLD_OUT:
        return None
    validation = fold_of(rows, _folds(rows, options.seed), 0, held_out=True)
    return HeldOut.of([validation], [network.on_rows(validation)])


def _folds(rows: ScaledRows, seed: int) -> Folds:
    """Return the folds, of which the first is held out."""
    return Folds.over(rows, 5 if rows.n_rows < 10_000 else 10, seed)


def _initialise_output_weights(task: Task, params: Array) -> None:
    """Give the output weights small values of alternating sign, in place.

    While they are zero the hidden units feel only their penalty, and Adam would erase them.
    """
    positions = task.network.positions["output"]["weights"]
    n_units = positions.shape[1]
    params[positions] = 0.3 / n_units**0.5 * (-1.0) ** positions
    if task.bounds is not None:
        signs = task.bounds.signs[positions]
        params[positions] = np.where(signs == 0, params[positions], signs * abs(params[positions]))


def _status(solution: stochastic.StochasticSolution, start_deviance: float) -> Status:
    """Return the status to report, judged from the mean training deviance of each epoch."""
    deviances = [epoch.deviance for epoch in solution.history]
    if solution.status is Status.DIVERGED or deviances[-1] > 10 * start_deviance:
        return Status.DIVERGED
    if solution.status is Status.MAXITER and len(deviances) >= 8:
        # The schedule ran its course, which is enough if its last quarter changed little.
        is_flat = deviances[-1 - len(deviances) // 4] - deviances[-1] < 0.01 * abs(deviances[0])
        return Status.CONVERGED if is_flat else Status.MAXITER
    return solution.status
