"""IRLS and Newton-Raphson: one method, on the expected or the observed information.

In the notation of `descent.py`, the direction is d = I⁻¹ s. With the expected information that is
Fisher scoring, or IRLS (McCullagh and Nelder 1989, Generalized Linear Models, section 2.5).

Forming I can cost far more than the score. So, if asked, the method keeps a factorisation for as
long as it gives fast progress, and corrects it by L-BFGS updates (`secants.py`).

The *distance* is the Newton decrement √(sᵀ I⁻¹ s / φ): how many standard errors remain to go.
The *rate* of a step is the distance after it over the distance before.
"""

import math

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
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
    """Return the minimum, to within a distance of `control.tol` standard errors.

    Parameters
    ----------
    first : Evaluation, optional
        The objective at `start`, if known. With `reuse`, its information may be approximate.
    reuse : bool
        Keep an information matrix for as long as it gives fast progress. This pays when the
        matrix costs far more than the score. The last one is always exact.
    """
    with Progress(control.progress, "iteration") as progress:
        return Newton(objective, start, control, first, reuse).descend(
            progress, control.keeps_iterates
        )


class Newton(Method):
    """Newton's method with a line search. `minimise` describes the arguments.

    `Method.descend` calls `propose` for each step, then `learn` if the line search succeeds and
    `recover` if it fails. The method `is_spent` once it has reached the limit on iterations.
    """

    def __init__(
        self,
        objective: Objective,
        start: Floats,
        control: Control,
        first: Evaluation | None,
        reuse: bool,
    ) -> None:
        self._curvature = control.curvature
        self._tol = control.tol
        self._reuse = reuse
        here = Point(start, first or objective.evaluate(start, self._curvature))
        super().__init__(objective, here, control.limit)
        self._factor = self._factorise()
        self._factor_is_current = not (reuse and first)
        self._secants = Secants()  # which correct a factor kept from an earlier point
        self._keeps_factor = False
        self._final_step = start * 0
        self._distance = math.inf
        self._distance_before = math.inf

    def propose(self) -> Step | Status:
        if not self._factor.positive:
            return Status.STALLED
        direction = self._direction()
        rate = self._distance / self._distance_before if self._distance_before else 0.0
        if self._has_arrived(rate):
            if not self._factor_is_current:
                self._refresh()
                return self.propose()
            if self._distance <= ROUNDING_FLOOR:
                self._final_step = direction  # too short to need evaluating
            return Status.CONVERGED
        if rate > _SLOW_RATE and len(self.history) > 5 and not self.is_spent:
            # Fisher scoring converges only linearly under a non-canonical link.
            self._curvature = Curvature.OBSERVED
        self._keeps_factor = self._can_keep_factor(rate)
        return Step(direction, 1.0, Curvature.NONE if self._keeps_factor else self._curvature)

    def learn(self, before: Point) -> None:
        self._factor_is_current = False
        self._distance_before = self._distance
        if self._keeps_factor:
            self._secants.remember(before, self.here)
        else:
            self._refresh()

    def recover(self) -> Status | None:
        if self._factor_is_current:
            return stalled_at(self._distance)
        self._refresh()
        return None

    def solution(self, status: Status) -> Solution:
        params = self.here.params + self._final_step
        curvature = self._curvature if self._factor_is_current else Curvature.NONE
        return Solution(params, self.here.evaluation, status, tuple(self.history), curvature)

    def _direction(self) -> Floats:
        """Return I⁻¹ s, and record the distance that is left."""
        evaluation = self.here.evaluation
        score = evaluation.score
        if self._factor_is_current:
            direction = self._factor.solve(score)
        else:
            direction = self._secants.direction(score, self._factor.solve)
        dispersion = self.objective.dispersion(evaluation.deviance)
        self._distance = math.sqrt(abs(score.dot(direction)) / dispersion)
        return direction

    def _has_arrived(self, rate: float) -> bool:
        """Return whether the distance is within the tolerance, or as small as rounding allows."""
        tol = self._tol
        distance = self._distance
        if tol > ROUNDING_FLOOR:  # a rough fit was asked for
            return distance <= tol
        # Without `reuse` the problem is small. Its standard errors are then large and its steps
        # cheap, so aim well within the tolerance, to get more digits of the coefficients.
        tol_now = tol if self._reuse else tol / 10
        tol_after_step = tol / 10 if self._reuse else tol / 1000
        # The final step is added too, which leaves about `rate` of the distance.
        if distance <= tol_now and distance * rate <= tol_after_step:
            return True
        # If the exact Hessian makes no progress this close, only rounding is left.
        return distance <= ROUNDING_FLOOR and rate > 0.95 and self._curvature == Curvature.OBSERVED

    def _can_keep_factor(self, rate: float) -> bool:
        """Return whether the next point needs no new information: it is not far, nor the last."""
        if not self._reuse or self._distance > _FAR or rate > _RATE_TO_REUSE:
            return False
        if self._factor_is_current:
            return self._distance > 100 * self._tol
        return 2 * self._distance * rate > self._tol

    def _refresh(self) -> None:
        """Factor the exact information at this point."""
        # Before the first step, the information may be the caller's approximation.
        if self.here.evaluation.information is None or len(self.history) == 1:
            self._evaluate(self._curvature)
        self._factor = self._factorise()
        self._factor_is_current = True
        self._secants = Secants()

    def _evaluate(self, curvature: Curvature) -> None:
        self.here = self.here._replace(
            evaluation=self.objective.evaluate(self.here.params, curvature)
        )

    def _factorise(self) -> Factorisation:
        """Return the information's factorisation, falling back on a positive definite one."""
        information = self.here.evaluation.matrix
        factor = information.factorise()
        if factor.positive:
            return factor
        if self._curvature == Curvature.OBSERVED:  # which can be indefinite, far from the optimum
            factor = information.factorise(1e-12)
            if factor.positive:
                return factor
            self._evaluate(Curvature.EXPECTED)
        return self.here.evaluation.matrix.least_damped()
