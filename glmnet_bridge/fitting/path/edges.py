"""Paths under links that allow only some linear predictors η, as the log of a risk needs η < 0.

When the optimum lies on such an edge, halved steps jam against it. As for a GLM
(`fitting/boundary.py`), we then add a logarithmic barrier to the deviance and lower it by stages,
which approaches the edge from the interior. See Boyd and Vandenberghe (2004), Convex Optimization,
chapter 11.
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.boundary import Barrier, closes_in
from glmnet_bridge.fitting.path.descent import LambdaSolution, PathDescent
from glmnet_bridge.fitting.path.loss import PathEvaluation, WorkingSet
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.solvers.coordinate import Minimum

_BARRIER_HEIGHTS = 0.1 ** np.arange(3, 10)  # as shares of half the deviance
_MOST_INFEASIBLE_TRIALS = 8


class _Jammed(Exception):
    """Steps keep running into the edge."""


class _WatchedSet(WorkingSet):
    """A working set that raises `_Jammed` once too many trial steps have crossed the edge."""

    infeasible_trials = -math.inf  # counted only while there is no barrier

    def evaluate(self, params: Floats, curvature: Curvature = Curvature.NONE) -> PathEvaluation:
        evaluation = super().evaluate(params)
        if math.isinf(evaluation.deviance):
            self.infeasible_trials += 1
        if self.infeasible_trials > _MOST_INFEASIBLE_TRIALS:
            raise _Jammed
        return evaluation


class EdgeDescent(PathDescent):
    """A descent that turns to the barrier whenever the edge is in its way."""

    _working_set_class = _WatchedSet
    working_set: _WatchedSet

    def _step_by_extrapolation(self, lam: float) -> None:
        """Take none, since it could end hard against the edge."""

    def _converge(self, lam: float) -> LambdaSolution:
        if self.rows.barrier is None:
            self.working_set.infeasible_trials = 0
            try:
                return super()._converge(lam)
            except _Jammed:
                pass
            finally:
                self.working_set.infeasible_trials = -math.inf
        return self._follow_barrier(lam)

    def _finish(self, minimum: Minimum) -> LambdaSolution:
        if self._clearance(minimum.point) > 0:
            return super()._finish(minimum)
        if self.rows.barrier is not None:
            return self._current_solution(converged=True)
        raise _Jammed

    def _follow_barrier(self, lam: float) -> LambdaSolution:
        """Return the solution at `lam` as the limit of solutions under ever lower barriers."""
        # Newton's steps leave a barrier slowly, so first back away from it towards the start.
        self.params = 0.98 * self.params + 0.02 * self._start_coefs[self.working_set.chosen]
        usual_tol = self._tol
        clearances = []
        for share in _BARRIER_HEIGHTS / len(self.rows.y):
            barrier = Barrier(self.rows.family, share * self._start_deviance / 2)
            self._use_barrier(barrier)
            self._tol = min(usual_tol, 0.01 * share)
            converged = super()._converge(lam).converged
            clearances.append(self._clearance(self.params))
        self._tol = usual_tol

        self._use_barrier(None)  # so that the deviance reported is the family's own
        solution = self._current_solution(converged)
        on_boundary = closes_in(clearances)
        if on_boundary:
            self._use_barrier(barrier)  # the next λ will very likely need it too
        return solution._replace(on_boundary=on_boundary)

    def _use_barrier(self, barrier: Barrier | None) -> None:
        self.rows = replace(self.rows, barrier=barrier)
        self.working_set.rows = self.rows
        self.evaluation = self.working_set.evaluate(self.params)
        self._quadratic = None

    def _clearance(self, params: Floats) -> float:
        """Return the least distance of any row's η from an edge, negative if one is beyond it."""
        eta = self.working_set.linear_predictor(params)[0, self.rows.weights > 0]
        low, high = self.rows.family.eta_range
        return float(min(eta.min() - low, high - eta.max()))
