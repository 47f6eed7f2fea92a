"""Damped IRLS, for a deviance that is not convex: Gauss-Newton with the Jacobian as the design.

The information leaves out the curvature of the predictor itself, so plain steps converge slowly
near the optimum. Each factor therefore serves for several steps, corrected by secants.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.linalg.information import Factorisation
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status
from glmnet_bridge.solvers.secants import Secants

STEPS_A_FACTOR = 5
FIRST_DAMPING = 1e-2  # of the median curvature
_LEAST_DAMPING, _MOST_DAMPING = 1e-12, 1e6
_FLAT_STEPS, _FLAT_DECREASE = 10, 3


class GaussNewton(Method):
    """Steps until the optimum is within `tol` standard errors, or the deviance is flat.

    Flat means that ten steps have lowered it by under 3 `tol` dispersions. That ends a descent at a
    kink, or along a valley with no lowest point. The `damping` is the same in every direction, so
    the parameters should be on like scales. A later descent may go on from where it ends.
    """

    _factor: Factorisation

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        tol: float,
        limit: int,
        damping: float = FIRST_DAMPING,
    ) -> None:
        super().__init__(objective, Point(start, objective.evaluate(start, Curvature.NONE)), limit)
        self.damping, self._tol = damping, tol
        self._steps_left, self._unit, self._secants = 0, 1.0, Secants()

    def propose(self) -> Step | Status:
        if self.is_spent:
            return Status.MAXITER
        if not self._steps_left and (status := self._refresh()) is not None:
            return status
        return Step(self._secants.direction(self.here.evaluation.score, self._factor.solve))

    def learn(self, before: Point) -> None:
        self._secants.remember(before, self.here)
        size = self.here.size
        change = 0.7 if size == 1 else min(1 / size, 30)
        self.damping = min(max(self.damping * change, _LEAST_DAMPING), _MOST_DAMPING)
        self._steps_left = 0 if size < 0.5 else self._steps_left - 1

    def recover(self) -> Status:
        near = self._promises_at_most(self._factor, self._tol)  # where failure is rounding
        return Status.CONVERGED if near else Status.STALLED

    def _refresh(self) -> Status | None:
        """Factor the damped information here, unless it shows that the descent is over."""
        found = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
        information, tol = found.matrix, self._tol
        damped = information.plus_diagonal(self.damping * float(np.median(information.diagonal())))
        self._factor, self._unit = damped.least_damped(), self.objective.dispersion(found.deviance)
        self._steps_left, self._secants = STEPS_A_FACTOR, Secants()
        if not self._factor.positive:
            return Status.STALLED
        if self._promises_at_most(self._factor, tol**2) and self._promises_at_most(
            information.least_damped(), tol**2
        ):
            return Status.CONVERGED
        if len(self.history) <= _FLAT_STEPS:
            return None
        decrease = self.history[-1 - _FLAT_STEPS].deviance - found.deviance
        return Status.CONVERGED if decrease <= _FLAT_DECREASE * tol * self._unit else None

    def _promises_at_most(self, factor: Factorisation, dispersions: float) -> bool:
        score = self.here.evaluation.score
        return factor.positive and abs(score.dot(factor.solve(score))) <= dispersions * self._unit
