"""Gradient descent and L-BFGS: solvers that see only the deviance and its slope."""

import math
from collections import deque

from glmnet_bridge._typing import Floats
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Step, backtrack
from glmnet_bridge.solvers.newton import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Curvature, Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants


class _StepLengths:
    """Barzilai and Borwein's two estimates of the inverse curvature along recent moves."""

    def __init__(self, first: float) -> None:
        self._long, self._short = deque([first], maxlen=50), deque([first], maxlen=5)

    def observe(self, move: Floats, fall: Floats, metric: Floats) -> None:
        bend = move.dot(fall)
        if bend > 0:
            self._long.append(move.dot(move / metric) / bend)
            self._short.append(bend / fall.dot(fall * metric))
        else:
            self._long.append(2 * self._long[-1])
            self._short.append(self._long[-1])

    @property
    def longest(self) -> float:
        return max(self._long)

    @property
    def short(self) -> float:
        return self._short[-1]

    @property
    def adaptive(self) -> float:
        """Short steps clear the stiff directions, until a long one is safe."""
        return min(self._short) if self.short < 0.8 * self._long[-1] else self._long[-1]


def minimise(objective: Objective, start: Floats, control: Control, metric: Floats) -> Solution:
    """Descend until the distance left, judged from the curvature met on the way, is below `tol`.

    Parameters
    ----------
    metric : array
        What multiplies the score in a step of size 1. One over each column's sum of squares gives
        descent on the mean loss, with standardised columns.
    """
    here = Step(start, objective.evaluate(start, Curvature.NONE), math.nan)
    history, status = [here.record()], Status.MAXITER
    lengths, secants = _StepLengths(_first_length(objective, here, metric)), Secants()
    with Progress(control.progress, "iteration") as progress:
        while True:
            deviance, score, _ = here.evaluation
            worth = lengths.longest * score.dot(score * metric) / objective.dispersion(deviance)
            if math.sqrt(worth) <= control.tol / 10:
                status = Status.CONVERGED
                break
            if len(history) > control.limit:
                break
            if control.learning_rate is not None:
                step = _fixed_step(objective, here, metric * score, control.learning_rate)
            elif control.method == "gd":
                step = backtrack(objective, here, metric * score, lengths.adaptive)
            else:
                direction = secants.direction(score, (lengths.short * metric).__mul__)
                step = backtrack(objective, here, direction)
            if step is None:
                status = _failure(control, math.sqrt(worth))
                break
            move, fall = step.params - here.params, score - step.evaluation.score
            lengths.observe(move, fall, metric)
            secants.remember(move, fall)
            here = step
            history.append(here.record())
            progress.advance(f"deviance {here.evaluation.deviance:.8g}")
    if control.learning_rate is not None and history[-1].deviance > 1.001 * history[0].deviance:
        status = Status.DIVERGED
    return Solution(here.params, here.evaluation, status, tuple(history))


def _first_length(objective: Objective, here: Step, metric: Floats) -> float:
    """Return the step that would, at the first slope, remove the whole deviance."""
    deviance, score, _ = here.evaluation
    slope = score.dot(score * metric)
    if slope == 0:
        return 1.0
    step = backtrack(objective, here, metric * score, abs(deviance) / (2 * slope))
    return 1.0 if step is None else step.size


def _fixed_step(objective: Objective, here: Step, direction: Floats, rate: float) -> Step | None:
    params = here.params + rate * direction
    evaluation = objective.evaluate(params, Curvature.NONE)
    return Step(params, evaluation, rate) if evaluation.deviance < 1e100 else None


def _failure(control: Control, distance: float) -> Status:
    if control.learning_rate is not None:
        return Status.DIVERGED
    return Status.CONVERGED if distance <= ROUNDING_FLOOR else Status.STALLED
