"""IRLS and Newton-Raphson: one method, on the expected or the observed information."""

import math

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.linalg.information import Factorisation
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR, Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Evaluation, Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants

# Rates of convergence: the share of the distance that a step leaves.
_SLOW_RATE = 0.3
_RATE_TO_REUSE = 0.2  # an old information that does this well is good for another step
_FAR = 20.0  # standard errors, over which the information changes too much to reuse


def minimise(
    objective: Objective,
    start: Floats,
    control: Control,
    first: Evaluation | None = None,
    reuse: bool = False,
) -> Solution:
    """Step until the Newton decrement, the distance left in standard errors, is below `tol`.

    Parameters
    ----------
    first : Evaluation, optional
        The objective at `start`, if known. With `reuse`, its information may be approximate.
    reuse : bool
        Keep an information matrix for as long as it gives fast progress. This pays when the
        matrix costs far more than the score. The last one is always exact.
    """
    with Progress(control.progress, "iteration") as progress:
        return Newton(objective, start, control, first, reuse).descend(progress)


class Newton(Method):
    def __init__(
        self,
        objective: Objective,
        start: Floats,
        control: Control,
        first: Evaluation | None,
        reuse: bool,
    ) -> None:
        self._kind, self._tol, self._reuse = control.curvature, control.tol, reuse
        here = Point(start, first or objective.evaluate(start, self._kind))
        super().__init__(objective, here, control.limit)
        self._factor = self._factorise()
        self._exact = not (reuse and first)  # whether the factor belongs to this very point
        self._secants = Secants()  # which correct a factor kept from an earlier point
        self._keeps_factor, self._last_direction = False, start * 0
        self._distance = self._distance_before = math.inf

    def propose(self) -> Step | Status:
        if not self._factor.positive:
            return Status.STALLED
        direction = self._direction()
        rate = self._distance / self._distance_before if self._distance_before else 0.0
        if self._has_arrived(rate):
            if not self._exact:
                self._refresh()
                return self.propose()
            if self._distance <= ROUNDING_FLOOR:
                self._last_direction = direction
            return Status.CONVERGED
        if rate > _SLOW_RATE and len(self.history) > 5 and not self.is_spent:
            # Fisher scoring converges only linearly under a non-canonical link.
            self._kind = Curvature.OBSERVED
        self._keeps_factor = self._can_keep_factor(rate)
        return Step(direction, 1.0, Curvature.NONE if self._keeps_factor else self._kind)

    def learn(self, before: Point) -> None:
        self._exact, self._distance_before = False, self._distance
        if self._keeps_factor:
            self._secants.remember(before, self.here)
        else:
            self._refresh()

    def recover(self) -> Status | None:
        if self._exact:
            return stalled_at(self._distance)
        self._refresh()
        return None

    def solution(self, status: Status) -> Solution:
        params, kind = self.here.params + self._last_direction, self._kind
        curvature = kind if self._exact else Curvature.NONE
        return Solution(params, self.here.evaluation, status, tuple(self.history), curvature)

    def _direction(self) -> Floats:
        found, solve = self.here.evaluation, self._factor.solve
        score, unit = found.score, self.objective.dispersion(found.deviance)
        direction = solve(score) if self._exact else self._secants.direction(score, solve)
        self._distance = math.sqrt(abs(score.dot(direction)) / unit)
        return direction

    def _has_arrived(self, rate: float) -> bool:
        tol, distance = self._tol, self._distance
        if tol > ROUNDING_FLOOR:
            return distance <= tol
        # With few rows a standard error is a long way, and another step is cheap.
        near, nearer = (tol, tol / 10) if self._reuse else (tol / 10, tol / 1000)
        # The last direction is added too, which leaves about `rate` of the distance.
        if distance <= near and distance * rate <= nearer:
            return True
        return distance <= ROUNDING_FLOOR and rate > 0.95 and self._kind == Curvature.OBSERVED

    def _can_keep_factor(self, rate: float) -> bool:
        """Say whether the next point needs no new information, being neither far nor the last."""
        if not self._reuse or self._distance > _FAR or rate > _RATE_TO_REUSE:
            return False
        if self._exact:
            return self._distance > 100 * self._tol
        return 2 * self._distance * rate > self._tol

    def _refresh(self) -> None:
        """Factor the exact information at this point."""
        if self.here.evaluation.information is None or len(self.history) == 1:
            self._evaluate(self._kind)
        self._factor, self._exact, self._secants = self._factorise(), True, Secants()

    def _evaluate(self, kind: Curvature) -> None:
        self.here = self.here._replace(evaluation=self.objective.evaluate(self.here.params, kind))

    def _factorise(self) -> Factorisation:
        information = self.here.evaluation.matrix
        if (factor := information.factorise()).positive:
            return factor
        if self._kind == Curvature.OBSERVED:  # which can be indefinite, far from the optimum
            if (factor := information.factorise(1e-12)).positive:
                return factor
            self._evaluate(Curvature.EXPECTED)
        return self.here.evaluation.matrix.least_damped()
