"""Gradient descent and L-BFGS: methods that see only the deviance and its slope.

In the notation of `descent.py`, the steepest direction is M s, for a diagonal `metric` M. A step δ
that changes the gradient by y gives two estimates of the inverse curvature, and so of the step
size:

    long = δᵀ M⁻¹ δ / δᵀy,    short = δᵀy / yᵀ M y.

See Barzilai and Borwein (1988), "Two-point step size gradient methods", IMA J. Numer. Anal. 8.
Gradient descent switches between the two, and L-BFGS starts from short × M. With no information to
hand, the distance is estimated with the longest recent size × M in place of I⁻¹.
"""

import math
from collections import deque

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import LAST_DIGITS, ROUNDING_FLOOR, Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants

_DIVERGED = 1e100  # an increase of the deviance
_FLAT_STEPS = 500  # since new units can take hundreds to come into use


def minimise(objective: Objective, start: Floats, control: Control, metric: Floats) -> Solution:
    """Return the minimum, to within an estimated distance of `control.tol` standard errors.

    Parameters
    ----------
    metric : array
        What multiplies the score in a step of size 1. One over each column's sum of squares gives
        descent on the mean loss, with standardised columns.
    """
    with Progress(control.progress, "iteration") as progress:
        return FirstOrder(objective, start, control, metric).descend(
            progress, control.keeps_iterates
        )


class FirstOrder(Method):
    """Gradient descent or L-BFGS, as `control` says.

    Given `flat`, the descent also stops once many steps together gain less than so many
    dispersions.
    """

    def __init__(
        self, objective: Objective, start: Floats, control: Control, metric: Floats, flat: float = 0
    ) -> None:
        here = Point(start, objective.evaluate(start, Curvature.NONE))
        super().__init__(objective, here, control.limit)
        self._control = control
        self._metric = metric
        self._distance = math.inf
        self._step_sizes = _BarzilaiBorwein(self._first_step_size())
        self._secants = Secants()
        self._flat = flat

    def propose(self) -> Step | Status:
        score = self.here.evaluation.score
        control = self._control
        sizes = self._step_sizes
        steepest = self._metric * score
        dispersion = self.objective.dispersion(self.here.evaluation.deviance)
        self._distance = math.sqrt(sizes.longest * score.dot(steepest) / dispersion)
        is_near = self._distance <= control.tol / 10  # a margin, as the distance is an estimate
        if is_near or self._is_flat(dispersion) or self._is_rounding(dispersion):
            return Status.CONVERGED
        if control.learning_rate is not None:  # a fixed step, taken unless it diverges
            return Step(
                steepest, control.learning_rate, armijo=-math.inf, trials=1, most_increase=_DIVERGED
            )
        if control.method == "gd":
            return Step(steepest, sizes.adaptive)
        initial_inverse = sizes.short * self._metric
        return Step(self._secants.direction(score, lambda vector: initial_inverse * vector))

    def learn(self, before: Point) -> None:
        step, change = before.secant(self.here)
        self._step_sizes.observe(step, change, self._metric)
        self._secants.remember(before, self.here)

    def recover(self) -> Status:
        return Status.DIVERGED if self._control.learning_rate else stalled_at(self._distance)

    def solution(self, status: Status) -> Solution:
        first = self.history[0].deviance
        last = self.history[-1].deviance
        worse = self._control.learning_rate and last > first + 1e-3 * abs(first)
        return super().solution(Status.DIVERGED if worse else status)

    def _is_flat(self, dispersion: float) -> bool:
        if len(self.history) <= _FLAT_STEPS:
            return False
        decrease = self.history[-1 - _FLAT_STEPS].deviance - self.history[-1].deviance
        return 0 <= decrease < self._flat * dispersion

    def _is_rounding(self, dispersion: float) -> bool:
        """Return whether the distance left is in the parameters' last digits (vast counts)."""
        if self._distance > ROUNDING_FLOOR:
            return False
        params = self.here.params
        size = math.sqrt(params.dot(params / self._metric) / self._step_sizes.longest / dispersion)
        return self._distance <= LAST_DIGITS * size

    def _first_step_size(self) -> float:
        """Return the size found by a search from the step that would remove the whole deviance."""
        evaluation = self.here.evaluation
        steepest = self._metric * evaluation.score
        slope = evaluation.score.dot(steepest)
        if slope == 0:
            return 1.0
        step = Step(steepest, abs(evaluation.deviance) / (2 * slope))
        end = backtrack(self.objective, self.here, step)
        return 1.0 if end is None else end.size


class _BarzilaiBorwein:
    """The long and the short step sizes that recent steps suggest."""

    def __init__(self, first: float) -> None:
        self._long = deque([first], maxlen=50)
        self._short = deque([first], maxlen=5)

    def observe(self, step: Floats, change: Floats, metric: Floats) -> None:
        curvature = step.dot(change)
        if curvature > 0:
            self._long.append(step.dot(step / metric) / curvature)
            self._short.append(curvature / change.dot(change * metric))
        else:  # the deviance is concave along this step, so try a longer one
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
        """The next size: short, to clear the stiff directions, until the two nearly agree."""
        return min(self._short) if self.short < 0.8 * self._long[-1] else self._long[-1]
