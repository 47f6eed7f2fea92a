"""The iteration of every full-batch solver. A method chooses the steps, and says when to stop."""

from abc import ABC, abstractmethod

from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress

# Within this many standard errors of the optimum, a lack of progress is rounding, not failure.
ROUNDING_FLOOR = 1e-5
# A step that is this share of the parameters changes only their last digits.
LAST_DIGITS = 1e-14


class Method(ABC):
    """One descent of an objective, which has got as far as `here` and may take `limit` steps."""

    def __init__(self, objective: Objective, here: Point, limit: int) -> None:
        self.objective, self.here, self.limit = objective, here, limit
        self.history = [here.record()]

    @abstractmethod
    def propose(self) -> Step | Status:
        """Return the next step, or the reason to stop."""

    @abstractmethod
    def recover(self) -> Status | None:
        """Meet a failed line search: return the reason to stop, or None to propose again."""

    @abstractmethod
    def learn(self, before: Point) -> None:
        """Take account of the step from `before` to `here`."""

    def solution(self, status: Status) -> Solution:
        return Solution(self.here.params, self.here.evaluation, status, tuple(self.history))

    @property
    def is_spent(self) -> bool:
        return len(self.history) > self.limit

    def take(self, step: Step) -> bool:
        """Search along a step, and say whether that found a better point."""
        before, found = self.here, backtrack(self.objective, self.here, step)
        if found is not None:
            self.here = found
            self.history.append(found.record())
            self.learn(before)
        return found is not None

    def descend(self, progress: Progress | None = None) -> Solution:
        while isinstance(step := self.propose(), Step):
            if self.is_spent:
                return self.solution(Status.MAXITER)
            if not self.take(step):
                if (status := self.recover()) is not None:
                    return self.solution(status)
            elif progress is not None:
                progress.advance(f"deviance {self.here.evaluation.deviance:.8g}")
        return self.solution(step)


def stalled_at(distance: float) -> Status:
    """Judge a failed line search, so many standard errors from the optimum."""
    return Status.CONVERGED if distance <= ROUNDING_FLOOR else Status.STALLED
