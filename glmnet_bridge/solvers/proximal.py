"""Proximal Newton: each step minimises a quadratic model of the deviance, plus the true penalty.

The model's curvature may be old. The scores are always exact, so that changes no answer.
"""

import math
from typing import Protocol

from glmnet_bridge._typing import Floats
from glmnet_bridge.penalties import Penalty
from glmnet_bridge.solvers.coordinate import Minimum, Quadratic
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Proximal, Step
from glmnet_bridge.solvers.objective import Evaluation, Objective, Status

_SLOW_RATE = 0.01  # a step that leaves more of the gap than this calls for a fresh curvature
_INEXACTNESS = 1e-3  # the share of a step's gain that coordinate descent may leave
_ARMIJO, _TRIALS = 0.1, 40


class Modelled(Objective, Protocol):
    """A deviance, without its penalty, that can give a quadratic model of itself."""

    def quadratic(self, params: Floats, penalty: Penalty) -> Quadratic: ...

    def growth(self, before: Evaluation, after: Evaluation) -> float:
        """Estimate the factor by which the curvature has grown between two points."""


class ProximalNewton(Method):
    """Steps until one would lower the objective by less than `tol` of it, or of `floor`.

    `quadratic` may be left over from an earlier descent, and is left for the next. Once this one
    has converged, `minimum` is its last step, so short that it need not be evaluated.
    """

    objective: Modelled
    minimum: Minimum

    def __init__(
        self,
        objective: Modelled,
        here: Point,
        penalty: Penalty,
        tol: float,
        limit: int,
        floor: float = 0.0,
        quadratic: Quadratic | None = None,
    ) -> None:
        super().__init__(objective, here, limit)
        self.quadratic, self._penalty, self._tol, self._floor = quadratic, penalty, tol, floor
        self._age, self._turns, self._last_decrease = 2, 0, math.inf

    def propose(self) -> Step | Status:
        step = self.step()
        if self.minimum.solved and self.minimum.decrease <= self._tolerance:
            return Status.CONVERGED
        # If fresh curvatures have not helped, as on a deviance that is not convex, wait longer.
        stale = self._age > 1 + self._turns // 5
        self._turns += 1
        if stale and self.minimum.decrease > _SLOW_RATE * self._last_decrease:
            self.quadratic = None
            return self.propose()
        self._last_decrease = self.minimum.decrease
        return step

    def step(self) -> Step:
        """Return the step to the minimum of the penalised model."""
        params, found, _ = self.here
        self._age = 0 if self.quadratic is None else self._age + 1
        self.quadratic = self.quadratic or self.objective.quadratic(params, self._penalty)
        size = abs(found.deviance) + self._penalty.value(params)
        self._tolerance = self._tol * max(size, self._floor) + 1e-300
        enough = 1e-3 * self._tolerance, _INEXACTNESS
        self.minimum = self.quadratic.minimise(params, found.score, self._penalty, *enough)
        end, _, decrease, _ = self.minimum
        trials = _TRIALS if decrease > self._tolerance else 1
        proximal = Proximal(self._penalty, end, decrease)
        return Step(end - params, armijo=_ARMIJO, trials=trials, proximal=proximal)

    def learn(self, before: Point) -> None:
        assert self.quadratic is not None
        growth = self.objective.growth(before.evaluation, self.here.evaluation)
        if self.here.size < 1 or not self.quadratic.update(*before.secant(self.here), growth):
            self.quadratic = None

    def recover(self) -> Status | None:
        self.quadratic = None
        return None if self._age else Status.STALLED
