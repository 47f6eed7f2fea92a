"""Newton's method on an approximate information, which the steps so far correct."""

import math

from glmnet_bridge.families.base import Curvature
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status
from glmnet_bridge.solvers.secants import Secants

_NEAR = 3.0  # standard errors, within which the curvature changes little over a step
_NOISE = 0.01  # standard errors, within which a failed search is put down to rounding


class QuasiNewton(Method):
    """Steps until the optimum is within `tol` standard errors, or within the score's `rounding`."""

    rounding = 0.0

    def __init__(self, objective: Objective, here: Point, tol: float, limit: int) -> None:
        super().__init__(objective, here, limit)
        self._tol, self._secants, self._is_plain = tol, Secants(), True
        self.distance = math.inf

    def propose(self) -> Step | Status:
        found = self.here.evaluation
        if not (factor := found.matrix.least_damped()).positive:
            return Status.STALLED
        direction = self._secants.direction(found.score, factor.solve)
        plain = factor.solve(found.score)
        self.distance = math.sqrt(max(abs(found.score @ each) for each in (direction, plain)))
        if self.distance <= max(self._tol, self.rounding):
            return Status.CONVERGED
        return Step(direction, 1.0, Curvature.EXPECTED, trials=20)

    def learn(self, before: Point) -> None:
        # Where the objective is concave, as beside a saddle, earlier secants would shorten steps.
        step, change = before.secant(self.here)
        self._is_plain = self.distance >= _NEAR or float(step @ change) <= 0
        if self._is_plain:
            self._secants = Secants()
        else:
            self._secants.remember(before, self.here)
        if self.here.evaluation.information is None:
            found = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
            self.here = self.here._replace(evaluation=found)

    def recover(self) -> Status | None:
        if self._is_plain:
            return Status.CONVERGED if self.distance <= _NOISE else Status.STALLED
        self._secants, self._is_plain = Secants(), True
        return None
