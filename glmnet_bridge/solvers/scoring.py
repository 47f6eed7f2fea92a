"""The root of an estimating equation s(β) = 0, where s need not be the slope of any deviance.

In the notation of `descent.py`, the direction is d = I⁻¹ s, for an I that approximates -∂s/∂β. With
no deviance to judge it, a step t d is accepted if s(β + t d)ᵀd ≥ -½ s(β)ᵀd. So it may overshoot the
root along its line by half.
"""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.solvers.descent import LAST_DIGITS, ROUNDING_FLOOR, Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status
from glmnet_bridge.solvers.secants import Secants

_NEAR = 0.3  # standard errors, within which secants can be trusted
_ARMIJO = 0.25  # so a step may overshoot the root along its line by half


class Scoring(Method):
    """Scoring steps, until the root is within `tol` standard errors.

    The information need only approximate the score's slope: the last `memory` secants correct it.
    The deviance serves only to refuse wild steps, which increase it by more than `most_increase`.
    """

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        tol: float,
        limit: int,
        memory: int = 0,
        most_increase: float = 0.0,
    ) -> None:
        here = Point(start, objective.evaluate(start, Curvature.EXPECTED))
        super().__init__(objective, here, limit)
        self._tol = tol
        self._most_increase = most_increase
        self._secants = Secants(memory)
        self._distance = math.inf

    def propose(self) -> Step | Status:
        evaluation = self.here.evaluation
        if not math.isfinite(evaluation.deviance):
            return Status.STALLED
        factor = evaluation.matrix.factorise()
        if not factor.positive:
            return Status.STALLED
        direction = factor.solve(evaluation.score)
        dispersion = self.objective.dispersion(evaluation.deviance)
        self._distance = math.sqrt(abs(evaluation.score.dot(direction)) / dispersion)
        # The parameters' own length in standard errors says what distance rounding allows.
        length = math.sqrt(np.abs(evaluation.matrix.diagonal()) @ self.here.params**2 / dispersion)
        if self._distance <= max(self._tol, min(LAST_DIGITS * length, ROUNDING_FLOOR)):
            return Status.CONVERGED
        if self._distance < _NEAR:
            direction = self._secants.direction(evaluation.score, factor.solve)
        return Step(
            direction,
            curvature=Curvature.EXPECTED,
            armijo=_ARMIJO,
            trials=50,
            most_increase=self._most_increase,
        )

    def learn(self, before: Point) -> None:
        if self._distance < _NEAR:
            self._secants.remember(before, self.here)

    def recover(self) -> Status:
        return stalled_at(self._distance)
