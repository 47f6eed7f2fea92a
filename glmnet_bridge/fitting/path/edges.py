"""Paths under links that allow only some linear predictors, such as log for a risk.

Halved steps jam against such an edge. As for a GLM, a barrier that is lowered by stages follows the
interior instead.
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.fitting.boundary import Barrier, closes_in
from glmnet_bridge.fitting.path.descent import Descent, Solved
from glmnet_bridge.fitting.path.loss import PathEvaluation, WorkingSet
from glmnet_bridge.solvers.coordinate import Minimum

_HEIGHTS = 0.1 ** np.arange(3, 10)  # as shares of half the deviance
_MOST_INFEASIBLE_TRIALS = 8


class _Jammed(Exception):
    """Steps keep running into the edge."""


class _WatchedSet(WorkingSet):
    infeasible_trials = -math.inf  # counted only while there is no barrier

    def evaluate(self, params: Floats, curvature: Curvature = Curvature.NONE) -> PathEvaluation:
        found = super().evaluate(params)
        self.infeasible_trials += math.isinf(found.deviance)
        if self.infeasible_trials > _MOST_INFEASIBLE_TRIALS:
            raise _Jammed
        return found


class EdgeDescent(Descent):
    """A descent that turns to the barrier whenever the edge is in its way."""

    _kind_of_set = _WatchedSet
    set: _WatchedSet

    def _converge(self, lam: float) -> Solved:
        if self.rows.barrier is None:
            self.set.infeasible_trials = 0
            try:
                return super()._converge(lam)
            except _Jammed:
                pass
            finally:
                self.set.infeasible_trials = -math.inf
        return self._follow_barrier(lam)

    def _finish(self, minimum: Minimum) -> Solved:
        if self._clearance(minimum.point) > 0:
            return super()._finish(minimum)
        if self.rows.barrier is not None:
            return self._solved(True)
        raise _Jammed

    def _follow_barrier(self, lam: float) -> Solved:
        tol, clearances = self._tol, []
        # Newton's steps leave a barrier slowly, so back away from it towards the first point.
        self.point = 0.98 * self.point + 0.02 * self._first_coefs[self.set.chosen]
        for share in _HEIGHTS / len(self.rows.y):
            self._use_barrier(Barrier(self.rows.family, share * self._first_deviance / 2))
            self._tol = min(tol, 0.01 * share)
            converged = super()._converge(lam).converged
            clearances.append(self._clearance(self.point))
        self._tol, last = tol, self.rows.barrier
        self._use_barrier(None)
        solved = self._solved(converged)
        if closes_in(clearances):
            assert isinstance(last, Barrier)
            self._use_barrier(last)
        return solved._replace(on_boundary=closes_in(clearances))

    def _use_barrier(self, barrier: Barrier | None) -> None:
        self.rows = self.set.rows = replace(self.rows, barrier=barrier)
        self.here, self._quadratic = self.set.evaluate(self.point), None

    def _clearance(self, point: Floats) -> float:
        eta = self.set.linear_predictor(point)[0, self.rows.weights > 0]
        low, high = self.rows.family._eta_range
        return float(min(eta.min() - low, high - eta.max()))
