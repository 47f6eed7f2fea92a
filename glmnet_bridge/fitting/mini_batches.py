"""Mini-batch gradient descent for a GLM.

Each epoch deals the n rows into batches. With s the score of a batch of b rows, and M one over each
column's sum of squares, the step is

    β ← β + α M s n / b,

which is gradient descent on the batch's mean loss, with standardised columns. The learning rate α
falls to zero along a cosine (`solvers/stochastic.py`), and the batches' noise with it.

A batch's gradient does not vanish at the optimum, so cannot say when to stop. Every epoch is run,
and the score and information of all the rows then measure the distance that is left.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Point
from glmnet_bridge.solvers.objective import Evaluation, Objective, Solution, Status

_BATCHES = 20  # in an epoch, by default
_SMALLEST_BATCH = 8
_RATES_TRIED = 6  # each a quarter of the last, if the default one diverges
_POWER_STEPS = 20


def minimise(
    on_rows: Callable[[Observations], Objective],
    rows: Observations,
    start: Floats,
    control: Control,
    metric: Floats,
) -> Solution:
    """Descend from `start`. `on_rows` gives the objective of any of the rows, and `metric` is M."""
    batch_size = control.batch_size or max(math.ceil(rows.n_rows / _BATCHES), _SMALLEST_BATCH)
    batches = _Batches(on_rows, rows, scales=np.sqrt(metric * rows.n_rows))
    if control.learning_rate is not None:
        return _descend(batches, start, control, batch_size, control.learning_rate)
    information = on_rows(rows).evaluate(start, Curvature.EXPECTED).matrix
    rate = _stable_rate(information, metric, min(batch_size, rows.n_rows))
    for _ in range(_RATES_TRIED):  # the curvature may be far greater along the way
        solution = _descend(batches, start, control, batch_size, rate)
        if solution.status is not Status.DIVERGED:
            break
        rate /= 4
    return solution


@dataclass(frozen=True, eq=False)
class _Batches:
    """The objective in standardised coefficients, which `scales` turn into the working ones."""

    on_rows: Callable[[Observations], Objective]
    rows: Observations
    scales: Floats

    @property
    def n_rows(self) -> int:
        return self.rows.n_rows

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        batch = self.on_rows(self.rows.take(rows)).evaluate(self.scales * params, Curvature.NONE)
        return replace(batch, score=self.scales * batch.score)

    def held_out(self, params: Array) -> None:
        return None


def _stable_rate(information: Information, metric: Floats, batch_size: int) -> float:
    """Return one over a batch's greatest curvature: about that of all rows, plus the trace / b."""
    if not len(metric):  # nothing is estimated, so any rate will do
        return 1.0
    roots = np.sqrt(metric)
    vector = np.cos(np.arange(len(metric)))
    for _ in range(_POWER_STEPS):
        vector = roots * information.times(roots * vector / np.linalg.norm(vector))
    return float(1 / (np.linalg.norm(vector) + metric @ information.diagonal() / batch_size))


def _descend(
    batches: _Batches, start: Floats, control: Control, batch_size: int, rate: float
) -> Solution:
    """Run every epoch. The history is of all the rows' deviance, at the end of each."""
    objective = batches.on_rows(batches.rows)
    here = Point(start, objective.evaluate(start, Curvature.NONE))
    history = [here.record()]
    iterates = [start]

    def record(standardised: Array, epoch: stochastic.Epoch) -> None:
        nonlocal here
        params = batches.scales * standardised
        evaluation = objective.evaluate(params, Curvature.NONE)
        if math.isfinite(evaluation.deviance):
            here = Point(params, evaluation, epoch.step_size)
            history.append(here.record())
            iterates.append(params)

    schedule = stochastic.Schedule("sgd", control.limit, batch_size, rate, 0.0, patience=None)
    run = stochastic.minimise(
        batches,
        start / batches.scales,
        schedule,
        control.seed or 0,
        control.progress,
        sets=batches.rows.sets,
        after_epoch=record,
    )
    end = objective.evaluate(here.params, Curvature.EXPECTED)
    factor = end.matrix.least_damped()
    decrease = abs(end.score @ factor.solve(end.score)) if factor.positive else math.inf
    dispersion = objective.dispersion(end.deviance)
    status = Status.CONVERGED if decrease <= control.tol**2 * dispersion else Status.MAXITER
    if run.status is Status.DIVERGED or end.deviance > history[0].deviance + dispersion:
        status = Status.DIVERGED
    kept = tuple(iterates) if control.keeps_iterates else ()
    return Solution(here.params, end, status, tuple(history), Curvature.EXPECTED, kept)
