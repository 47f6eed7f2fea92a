"""Newton's method on an approximate information, which the steps so far correct.

In the notation of `descent.py`, the direction is H s, where H is I⁻¹ at the present point after the
BFGS updates of `secants.py`. Secants are kept only near the optimum, where the curvature changes
little from one point to the next.
"""

import math

from glmnet_bridge.likelihoods.base import Curvature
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
        self._tol = tol
        self._secants = Secants()
        self._has_no_secants = True
        self.distance = math.inf

    def propose(self) -> Step | Status:
        evaluation = self.here.evaluation
        factor = evaluation.matrix.least_damped()
        if not factor.positive:
            return Status.STALLED
        score = evaluation.score
        direction = self._secants.direction(score, factor.solve)
        uncorrected = factor.solve(score)
        # Either curvature may be too large, so trust the one that gives the longer distance.
        self.distance = math.sqrt(max(abs(score @ direction), abs(score @ uncorrected)))
        if self.distance <= max(self._tol, self.rounding):
            return Status.CONVERGED
        return Step(direction, 1.0, Curvature.EXPECTED, trials=20)

    def learn(self, before: Point) -> None:
        # Where the objective is concave, as beside a saddle, earlier secants would shorten steps.
        step, change = before.secant(self.here)
        self._has_no_secants = self.distance >= _NEAR or float(step @ change) <= 0
        if self._has_no_secants:
            self._secants = Secants()
        else:
            self._secants.remember(before, self.here)
        if self.here.evaluation.information is None:
            evaluation = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
            self.here = self.here._replace(evaluation=evaluation)

    def recover(self) -> Status | None:
        if self._has_no_secants:
            return Status.CONVERGED if self.distance <= _NOISE else Status.STALLED
        self._secants = Secants()
        self._has_no_secants = True
        return None
