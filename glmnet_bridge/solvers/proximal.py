"""Proximal Newton: each step minimises a quadratic model of the deviance, plus the true penalty.

With the score s, a curvature G and the penalty P, the direction d minimises

    -2 sᵀd + dᵀ G d + P(β + d),

and a line search along it follows. G may be old, or updated by secants. The score is always exact,
so that changes only the speed. See Lee, Sun and Saunders (2014), "Proximal Newton-type methods for
minimizing composite functions", SIAM J. Optim. 24.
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
_ARMIJO = 0.1  # the share of its promised decrease that a step must achieve
_TRIALS = 40  # of the line search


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
        self.quadratic = quadratic
        self._penalty = penalty
        self._tol = tol
        self._floor = floor
        self._quadratic_age = 2  # in steps; one from an earlier descent counts as stale
        self._n_proposals = 0
        self._last_decrease = math.inf

    def propose(self) -> Step | Status:
        step = self.step()
        if self.minimum.solved and self.minimum.decrease <= self._tolerance:
            return Status.CONVERGED
        # If fresh curvatures have not helped, as on a deviance that is not convex, wait longer.
        stale = self._quadratic_age > 1 + self._n_proposals // 5
        self._n_proposals += 1
        if stale and self.minimum.decrease > _SLOW_RATE * self._last_decrease:
            self.quadratic = None
            return self.propose()
        self._last_decrease = self.minimum.decrease
        return step

    def step(self) -> Step:
        """Return the step to the minimum of the penalised model."""
        params = self.here.params
        evaluation = self.here.evaluation
        if self.quadratic is None:
            self.quadratic = self.objective.quadratic(params, self._penalty)
            self._quadratic_age = 0
        else:
            self._quadratic_age += 1
        objective_size = abs(evaluation.deviance) + self._penalty.value(params)
        self._tolerance = self._tol * max(objective_size, self._floor) + 1e-300
        self.minimum = self.quadratic.minimise(
            params,
            evaluation.score,
            self._penalty,
            absolute=1e-3 * self._tolerance,
            relative=_INEXACTNESS,
        )
        end = self.minimum.point
        trials = _TRIALS if self.minimum.decrease > self._tolerance else 1
        proximal = Proximal(self._penalty, end, self.minimum.decrease)
        return Step(end - params, armijo=_ARMIJO, trials=trials, proximal=proximal)

    def learn(self, before: Point) -> None:
        assert self.quadratic is not None
        if self.here.size < 1:  # the model overshot
            self.quadratic = None
            return
        growth = self.objective.growth(before.evaluation, self.here.evaluation)
        step, score_change = before.secant(self.here)
        if not self.quadratic.update(step, score_change, growth):
            self.quadratic = None

    def recover(self) -> Status | None:
        self.quadratic = None
        return None if self._quadratic_age else Status.STALLED
