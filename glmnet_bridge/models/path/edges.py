"""Paths under links that allow only some linear predictors, such as log for a risk.

Halved steps jam against such an edge. As for a GLM, a barrier that is lowered by stages follows the
interior instead.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.boundary import Barrier
from glmnet_bridge.families.base import RowTerms
from glmnet_bridge.models.path.descent import Descent, Solved
from glmnet_bridge.models.path.losses import Evaluated, MeanLoss
from glmnet_bridge.solvers.coordinate import Proposal

_HEIGHTS = 0.1 ** np.arange(3, 10)  # as shares of the loss
_MOST_TRESPASSES = 8


@dataclass(frozen=True, eq=False)
class _BarrierLoss(MeanLoss):
    height: float

    def _terms(self, at: slice, eta: Floats, kind: int) -> RowTerms:
        used, terms = self.weights[at] > 0, np.zeros((3, len(eta)))
        barrier = Barrier(self.family, self.height)
        terms[:, used] = barrier._row_terms(
            self.y[at][used], eta[used], self.weights[at][used], kind
        )
        return RowTerms(*terms)


class _Jammed(Exception):
    """Steps keep running into the edge."""


class EdgeDescent(Descent):
    """A descent that turns to the barrier whenever the edge is in its way."""

    loss: MeanLoss
    _trespasses = -math.inf  # counted only while there is no barrier

    def _converge(self, lam: float) -> Solved:
        if not isinstance(self.loss, _BarrierLoss):
            self._trespasses = 0
            try:
                return super()._converge(lam)
            except _Jammed:
                pass
            finally:
                self._trespasses = -math.inf
        return self._follow_barrier(lam)

    def _evaluate(self, point: Floats) -> Evaluated:
        evaluated = super()._evaluate(point)
        self._trespasses += math.isinf(evaluated.value)
        if self._trespasses > _MOST_TRESPASSES:
            raise _Jammed
        return evaluated

    def _finish(self, proposal: Proposal) -> Solved:
        if self._clearance(proposal.point) > 0:
            return super()._finish(proposal)
        if isinstance(self.loss, _BarrierLoss):
            return self._solved(True)
        raise _Jammed

    def _follow_barrier(self, lam: float) -> Solved:
        rows = self.loss.y, self.loss.weights, self.loss.offset, self.loss.family
        plain, tol, n_rows = MeanLoss(*rows), self._tol, len(self.loss.y)
        clearances = []
        # Newton's steps leave a barrier slowly, so back away from it towards the first point.
        self.point = 0.98 * self.point + 0.02 * self._first_coefs[self.set.chosen]
        for share in _HEIGHTS / n_rows:
            self._change_loss(_BarrierLoss(*rows, share * self._first_loss))
            self._tol = min(tol, 0.01 * share)
            converged = super()._converge(lam).converged
            clearances.append(self._clearance(self.point))
        self._tol = tol
        # An interior optimum stops moving; one on the edge keeps closing in as the barrier falls.
        if clearances[-1] > 0.5 * clearances[-3]:
            self._change_loss(plain)
            return self._solved(converged)
        loss = plain.evaluate(self.set.selection, self.set.by_column(self.point)).value
        return self._solved(converged)._replace(loss=loss, on_boundary=True)

    def _change_loss(self, loss: MeanLoss) -> None:
        self.loss, self._quadratic = loss, None
        self._move_to(self.point, self._evaluate(self.point))

    def _clearance(self, point: Floats) -> float:
        eta = self._linear_predictor(point)[0, self.loss.weights > 0]
        low, high = self.loss.family._eta_range
        return float(min(eta.min() - low, high - eta.max()))
