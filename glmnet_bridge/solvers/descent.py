"""The iteration of every full-batch solver. A method chooses the steps, and says when to stop.

The solvers share this notation. D(β) is the deviance, with any smooth penalty, and φ its
dispersion.

    score        s = -½ ∇D
    information  I ≈ ½ ∇²D
    step         β ← β + t d,  for a direction d and a size t from the line search
    distance     √(sᵀ I⁻¹ s / φ)

The distance, which is the Newton decrement, says how many standard errors remain to the optimum. So
a tolerance on it does not depend on any units. See Nocedal and Wright (2006), Numerical
Optimization, chapter 3.
"""

from abc import ABC, abstractmethod
from dataclasses import replace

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
        self.objective = objective
        self.here = here
        self.limit = limit
        self.history = [here.record()]

    @abstractmethod
    def propose(self) -> Step | Status:
        """Return the next step, or the reason to stop."""

    @abstractmethod
    def recover(self) -> Status | None:
        """Return the reason to stop after a failed line search, or None to propose again."""

    @abstractmethod
    def learn(self, before: Point) -> None:
        """Take account of the step from `before` to `here`."""

    def solution(self, status: Status) -> Solution:
        return Solution(self.here.params, self.here.evaluation, status, tuple(self.history))

    @property
    def is_spent(self) -> bool:
        """Whether all the steps allowed have been taken."""
        return len(self.history) > self.limit

    def take(self, step: Step) -> bool:
        """Search along a step and move there. Return whether a better point was found."""
        before = self.here
        after = backtrack(self.objective, before, step)
        if after is None:
            return False
        self.here = after
        self.history.append(after.record())
        self.learn(before)
        return True

    def descend(self, progress: Progress | None = None, keeps_iterates: bool = False) -> Solution:
        """Return the solution, after stepping until the method stops or runs out of steps."""
        iterates = [self.here.params]
        while (status := self._step(progress)) is None:
            if keeps_iterates and len(iterates) < len(self.history):
                iterates.append(self.here.params)
        solution = self.solution(status)
        return replace(solution, iterates=tuple(iterates)) if keeps_iterates else solution

    def _step(self, progress: Progress | None) -> Status | None:
        """Try one step. Return the reason to stop, if there is one."""
        proposal = self.propose()
        if not isinstance(proposal, Step):
            return proposal
        if self.is_spent:
            return Status.MAXITER
        if not self.take(proposal):
            return self.recover()
        if progress is not None:
            progress.advance(f"deviance {self.here.evaluation.deviance:.8g}")
        return None


def stalled_at(distance: float) -> Status:
    """Return the status after a line search that failed at this distance from the optimum."""
    return Status.CONVERGED if distance <= ROUNDING_FLOOR else Status.STALLED
