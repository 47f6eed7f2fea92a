"""Damped IRLS, for a deviance that is not convex: Gauss-Newton with the Jacobian as the design.

With J = ∂η/∂β and W the rows' expected curvature, the information is I = Jᵀ W J, plus any ridge. In
the notation of `descent.py`, the direction solves

    (I + μ m 1) d = s,

where 1 is the identity, m the median of I's diagonal and μ the damping. As in the
Levenberg-Marquardt method, μ falls after a full step and rises after a shortened one. See Nocedal
and Wright (2006), Numerical Optimization, section 10.3.

I leaves out the curvature of η itself, so plain steps converge slowly near the optimum. Each
factorisation therefore serves for several steps, corrected by secants.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import Factorisation, Information
from glmnet_bridge.solvers.descent import Method
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status
from glmnet_bridge.solvers.secants import Secants

STEPS_A_FACTOR = 5  # steps that one factorisation serves
FIRST_DAMPING = 1e-2  # of the median curvature
_LEAST_DAMPING = 1e-12
_MOST_DAMPING = 1e6
_FLAT_STEPS = 10
_FLAT_DECREASE = 3  # times `tol`, in dispersions, over those steps


class GaussNewton(Method):
    """Steps until the optimum is within `tol` standard errors, or the deviance is flat.

    Flat means that ten steps have lowered it by under 3 `tol` dispersions. That ends a descent at a
    kink, or along a valley with no lowest point. The `damping` is the same in every direction, so
    the parameters should be on like scales. A later descent may go on from where it ends.
    """

    _damped: Information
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
        self.damping = damping
        self._tol = tol
        self._steps_left = 0
        self._dispersion = 1.0
        self._secants = Secants()

    def propose(self) -> Step | Status:
        if self.is_spent:
            return Status.MAXITER
        if self._steps_left == 0:
            status = self._refresh()
            if status is not None:
                return status
        return Step(self._direction(self._damped, self._factor, self._secants))

    def learn(self, before: Point) -> None:
        self._secants.remember(before, self.here)
        size = self.here.size
        change = 0.7 if size == 1 else min(1 / size, 30)
        self.damping = min(max(self.damping * change, _LEAST_DAMPING), _MOST_DAMPING)
        self._steps_left = 0 if size < 0.5 else self._steps_left - 1

    def recover(self) -> Status:
        near = self._promises_at_most(
            self._damped, self._factor, self._tol
        )  # where failure is rounding
        return Status.CONVERGED if near else Status.STALLED

    def _direction(
        self, information: Information, factor: Factorisation, secants: Secants
    ) -> Floats:
        """Return the step to the minimum of the quadratic model, whose matrix has this `factor`."""
        return secants.direction(self.here.evaluation.score, factor.solve)

    def _refresh(self) -> Status | None:
        """Factor the damped information here. Return a status if the descent is over."""
        evaluation = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
        information = evaluation.matrix
        median_curvature = float(np.median(information.diagonal()))
        self._damped = information.plus_diagonal(self.damping * median_curvature)
        self._factor = self._damped.least_damped()
        self._dispersion = self.objective.dispersion(evaluation.deviance)
        self._steps_left = STEPS_A_FACTOR
        self._secants = Secants()
        if not self._factor.positive:
            return Status.STALLED

        # Damping understates the distance, so confirm without it before stopping.
        seems_near = self._promises_at_most(self._damped, self._factor, self._tol**2)
        if seems_near and self._promises_at_most(
            information, information.least_damped(), self._tol**2
        ):
            return Status.CONVERGED
        if len(self.history) <= _FLAT_STEPS:
            return None
        decrease = self.history[-1 - _FLAT_STEPS].deviance - evaluation.deviance
        is_flat = decrease <= _FLAT_DECREASE * self._tol * self._dispersion
        return Status.CONVERGED if is_flat else None

    def _promises_at_most(
        self, information: Information, factor: Factorisation, dispersions: float
    ) -> bool:
        """Return whether a step by `factor` promises a decrease of at most so many dispersions."""
        if not factor.positive:
            return False
        direction = self._direction(information, factor, Secants())
        decrease = abs(self.here.evaluation.score.dot(direction))
        return bool(decrease <= dispersions * self._dispersion)
