"""Gradient descent and L-BFGS: methods that see only the deviance and its slope."""

import math
from collections import deque

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import LAST_DIGITS, ROUNDING_FLOOR, Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants

_DIVERGED = 1e100  # an increase of the deviance
_FLAT_STEPS = 500  # since new units can take hundreds to come into use


def minimise(objective: Objective, start: Floats, control: Control, metric: Floats) -> Solution:
    """Descend until the distance left, judged from the curvature met on the way, is below `tol`.

    Parameters
    ----------
    metric : array
        What multiplies the score in a step of size 1. One over each column's sum of squares gives
        descent on the mean loss, with standardised columns.
    """
    with Progress(control.progress, "iteration") as progress:
        return FirstOrder(objective, start, control, metric).descend(progress)


class FirstOrder(Method):
    """Given `flat`, it also stops once many steps together gain less than so many dispersions."""

    def __init__(
        self, objective: Objective, start: Floats, control: Control, metric: Floats, flat: float = 0
    ) -> None:
        here = Point(start, objective.evaluate(start, Curvature.NONE))
        super().__init__(objective, here, control.limit)
        self._control, self._metric, self._distance = control, metric, math.inf
        self._lengths, self._secants = _BarzilaiBorwein(self._first_length()), Secants()
        self._flat = flat

    def propose(self) -> Step | Status:
        found, control, lengths = self.here.evaluation, self._control, self._lengths
        steepest = self._metric * found.score
        unit = self.objective.dispersion(found.deviance)
        self._distance = math.sqrt(lengths.longest * found.score.dot(steepest) / unit)
        if self._distance <= control.tol / 10 or self._is_flat(unit) or self._is_rounding(unit):
            return Status.CONVERGED
        if (rate := control.learning_rate) is not None:
            return Step(steepest, rate, armijo=-math.inf, trials=1, most_increase=_DIVERGED)
        if control.method == "gd":
            return Step(steepest, lengths.adaptive)
        return Step(self._secants.direction(found.score, (lengths.short * self._metric).__mul__))

    def learn(self, before: Point) -> None:
        self._lengths.observe(*before.secant(self.here), self._metric)
        self._secants.remember(before, self.here)

    def recover(self) -> Status:
        return Status.DIVERGED if self._control.learning_rate else stalled_at(self._distance)

    def solution(self, status: Status) -> Solution:
        first, last = self.history[0].deviance, self.history[-1].deviance
        worse = self._control.learning_rate and last > first + 1e-3 * abs(first)
        return super().solution(Status.DIVERGED if worse else status)

    def _is_flat(self, unit: float) -> bool:
        if len(self.history) <= _FLAT_STEPS:
            return False
        decrease = self.history[-1 - _FLAT_STEPS].deviance - self.history[-1].deviance
        return 0 <= decrease < self._flat * unit

    def _is_rounding(self, unit: float) -> bool:
        """Say whether the distance left is in the parameters' last digits, as with vast counts."""
        if self._distance > ROUNDING_FLOOR:
            return False
        params = self.here.params
        size = math.sqrt(params.dot(params / self._metric) / self._lengths.longest / unit)
        return self._distance <= LAST_DIGITS * size

    def _first_length(self) -> float:
        """Return the step that would, at the first slope, remove the whole deviance."""
        found = self.here.evaluation
        steepest = self._metric * found.score
        if (slope := found.score.dot(steepest)) == 0:
            return 1.0
        step = Step(steepest, abs(found.deviance) / (2 * slope))
        there = backtrack(self.objective, self.here, step)
        return 1.0 if there is None else there.size


class _BarzilaiBorwein:
    """Their two estimates of the inverse curvature along recent steps."""

    def __init__(self, first: float) -> None:
        self._long, self._short = deque([first], maxlen=50), deque([first], maxlen=5)

    def observe(self, step: Floats, change: Floats, metric: Floats) -> None:
        if (curvature := step.dot(change)) > 0:
            self._long.append(step.dot(step / metric) / curvature)
            self._short.append(curvature / change.dot(change * metric))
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
