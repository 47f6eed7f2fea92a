"""The root of an estimating equation: a score that need not be the slope of any deviance."""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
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
        self._tol, self._most_increase = tol, most_increase
        self._secants, self._distance = Secants(memory), math.inf

    def propose(self) -> Step | Status:
        found = self.here.evaluation
        if not (math.isfinite(found.deviance) and (factor := found.matrix.factorise()).positive):
            return Status.STALLED
        direction, unit = factor.solve(found.score), self.objective.dispersion(found.deviance)
        self._distance = math.sqrt(abs(found.score.dot(direction)) / unit)
        size = math.sqrt(np.abs(found.matrix.diagonal()) @ self.here.params**2 / unit)
        if self._distance <= max(self._tol, min(LAST_DIGITS * size, ROUNDING_FLOOR)):
            return Status.CONVERGED
        if self._distance < _NEAR:
            direction = self._secants.direction(found.score, factor.solve)
        return Step(direction, 1.0, Curvature.EXPECTED, _ARMIJO, 50, self._most_increase)

    def learn(self, before: Point) -> None:
        if self._distance < _NEAR:
            self._secants.remember(before, self.here)

    def recover(self) -> Status:
        return stalled_at(self._distance)
