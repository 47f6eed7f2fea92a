"""IRLS and Newton-Raphson: one iteration, on the expected or the observed information."""

import math

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.cholesky import Cholesky, least_damped
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Step, backtrack
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress
from glmnet_bridge.solvers.secants import Secants

# Within this many standard errors of the optimum, a lack of progress is rounding, not failure.
ROUNDING_FLOOR = 1e-5
_CRAWL = 0.3  # a step that leaves more of the distance than this is slow
_BRISK = 0.2  # an old information that leaves less is good for another step
_FAR = 20.0  # standard errors, over which the information changes too much to keep


def minimise(
    objective: Objective,
    start: Floats,
    control: Control,
    first: Evaluation | None = None,
    thrifty: bool = False,
) -> Solution:
    """Step until the Newton decrement, the distance left in standard errors, is below `tol`.

    Parameters
    ----------
    first : Evaluation, optional
        The objective at `start`, if known. With `thrifty`, its information may be approximate.
    thrifty : bool
        Keep an information matrix for as long as it gives fast progress. This pays when the
        matrix costs far more than the score. The last one is always exact.
    """
    with Progress(control.progress, "iteration") as progress:
        return _Newton(objective, start, control, first, thrifty).run(progress)


class _Newton:
    def __init__(
        self,
        objective: Objective,
        start: Floats,
        control: Control,
        first: Evaluation | None,
        thrifty: bool,
    ) -> None:
        self.objective, self.control, self.thrifty = objective, control, thrifty
        self.kind = Curvature.OBSERVED if control.method == "newton" else Curvature.EXPECTED
        self.here = Step(start, first or objective.evaluate(start, self.kind), math.nan)
        self.history = [self.here.record()]
        self.factor = self._factorise()
        self.exact = not (thrifty and first)  # whether the factor belongs to this very point
        self.secants = Secants()  # which correct a factor kept from an earlier point
        self.distance = math.inf

    def run(self, progress: Progress) -> Solution:
        while self.factor.positive:
            before = self.distance
            direction = self._direction()
            ratio = self.distance / before if before else 0.0
            if self._arrived(ratio):
                if self.exact:
                    return self._solution(Status.CONVERGED, direction)
                self._refresh(before)
                continue
            if len(self.history) > self.control.limit:
                return self._solution(Status.MAXITER)
            if ratio > _CRAWL and len(self.history) > 5:
                # Fisher scoring converges only linearly under a non-canonical link.
                self.kind = Curvature.OBSERVED
            if self._advance(direction, self._can_keep_factor(ratio)):
                progress.advance(f"deviance {self.here.evaluation.deviance:.8g}")
            elif self.exact:
                near = self.distance <= ROUNDING_FLOOR
                return self._solution(Status.CONVERGED if near else Status.STALLED)
            else:
                self._refresh(before)
        return self._solution(Status.STALLED)

    def _direction(self) -> Floats:
        deviance, score, _ = self.here.evaluation
        solve = self.factor.solve
        direction = solve(score) if self.exact else self.secants.direction(score, solve)
        self.distance = math.sqrt(abs(score.dot(direction)) / self.objective.dispersion(deviance))
        return direction

    def _arrived(self, ratio: float) -> bool:
        tol = self.control.tol
        if tol > ROUNDING_FLOOR:
            return self.distance <= tol
        # With few rows a standard error is a long way, and another step is cheap.
        near, nearer = (tol, tol / 10) if self.thrifty else (tol / 10, tol / 1000)
        # The last direction is added too, which leaves about `ratio` of the distance.
        if self.distance <= near and self.distance * ratio <= nearer:
            return True
        return self.distance <= ROUNDING_FLOOR and ratio > 0.95 and self.kind == Curvature.OBSERVED

    def _can_keep_factor(self, ratio: float) -> bool:
        """Say whether the next point needs no new information, being neither far nor the last."""
        if not self.thrifty or self.distance > _FAR or ratio > _BRISK:
            return False
        if self.exact:
            return self.distance > 100 * self.control.tol
        return 2 * self.distance * ratio > self.control.tol

    def _advance(self, direction: Floats, keep_factor: bool) -> bool:
        wanted = Curvature.NONE if keep_factor else self.kind
        step = backtrack(self.objective, self.here, direction, 1.0, wanted)
        if step is None:
            return False
        if keep_factor:
            fall = self.here.evaluation.score - step.evaluation.score
            self.secants.remember(step.params - self.here.params, fall)
        self.here, self.exact = step, False
        self.history.append(step.record())
        if not keep_factor:
            self._refresh(self.distance)
        return True

    def _refresh(self, distance: float) -> None:
        """Factor the exact information at this point."""
        if self.here.evaluation.information is None or len(self.history) == 1:
            self._evaluate(self.kind)
        self.factor, self.exact, self.distance = self._factorise(), True, distance
        self.secants = Secants()

    def _evaluate(self, kind: Curvature) -> Floats:
        evaluation = self.objective.evaluate(self.here.params, kind)
        self.here = self.here._replace(evaluation=evaluation)
        assert evaluation.information is not None
        return evaluation.information

    def _factorise(self) -> Cholesky:
        information = self.here.evaluation.information
        assert information is not None
        factor = Cholesky(information)
        if factor.positive:
            return factor
        if self.kind == Curvature.OBSERVED:  # which can be indefinite, far from the optimum
            factor = Cholesky(information, 1e-12)
            if factor.positive:
                return factor
            information = self._evaluate(Curvature.EXPECTED)
        return least_damped(information)

    def _solution(self, status: Status, last_direction: Floats | None = None) -> Solution:
        params, evaluation, _ = self.here
        if last_direction is not None and self.distance <= ROUNDING_FLOOR:
            params = params + last_direction
        curvature = self.kind if self.exact else Curvature.NONE
        return Solution(params, evaluation, status, tuple(self.history), curvature)
