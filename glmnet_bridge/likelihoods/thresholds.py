"""Ordered classes whose thresholds are the same in every row, at a cost that the rows alone set.

An ordinal model of K classes has K - 1 linear predictors (`families/ordinal.py`): the regression's
η, and the logs γₖ of the gaps gₖ between the thresholds. Only η differs between rows, so they are
held as a compact vector (`linalg/parts.py`). A row of class c depends on just two numbers,

    a = η - (g₁ + ... + g꜀₋₁),    w = g꜀,        since P(Y = c) = F(w - a) - F(-a).

The first class is open below, where w = 0, and the last is open above. The core gives each row's
derivatives in a and w. With J = ∂(a, w)/∂(η, γ), the chain rule turns a row's score s and curvature
C in those into

    u = Jᵀs,    W = JᵀCJ - diag(u_γ).

The last term arises because gₖ = exp(γₖ) is its own second derivative. Rows of one class share J,
so the sums over rows are taken within the classes first.

Reference: McCullagh (1980), Regression models for ordinal data.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Loss, RowTerms
from glmnet_bridge.likelihoods.curvature import EntryCurvature, RowCurvature
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import LevelSums
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Observations, Response
from glmnet_bridge.linalg.parts import CompactParts, as_table, is_compact, summed
from glmnet_bridge.linalg.threads import for_each, row_chunks


class ThresholdRows(IndependentRows):
    """The likelihood of an ordinal model. Its linear predictors may be a table, or compact."""

    __slots__ = ("link",)

    def __init__(self, row_loss: Loss, link: native.Link) -> None:
        super().__init__(row_loss)
        self.link = link

    def takes_compact(self, rows: Observations) -> bool:
        has_table_of_offsets = rows.offset is not None and rows.offset.ndim > 1
        return not has_table_of_offsets and CompactParts.suit(rows.design)

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        n_rows = len(response.y)
        if not is_compact(eta, n_rows):
            return super().evaluate(eta, response, kind)
        if kind == Curvature.EXPECTED:
            # The expectation is over all the classes, so it links each row to every threshold.
            terms = super().evaluate(as_table(eta, n_rows), response, kind)
            curvature = _TabledCurvature(terms.curvature, n_rows)
            return RowTerms(terms.deviance, summed(terms.score), curvature)
        intervals = Intervals(self.link, eta, response, order=2 if kind else 1)
        return RowTerms(intervals.deviance, intervals.score, intervals)


class Intervals(JointCurvature):
    """The rows' terms in a and w at a compact η, up to the derivatives of some `order`.

    As a curvature, it is the observed W. The vectors that it takes and returns are compact.
    """

    def __init__(self, link: native.Link, eta: Floats, response: Response, order: int) -> None:
        self._link = link
        self._eta = eta
        self._response = response
        self._n_rows = n_rows = len(response.y)
        self._classes = np.asarray(response.y, np.intp)
        self._gaps = np.exp(eta[n_rows:])
        self._n_classes = len(self._gaps) + 2
        tables = self._tables(order)
        self.deviance = tables[0]
        self.scores = tables[1:3]  # in a, and in w
        self._second = tables[3:6]  # in aa, aw and ww

    @property
    def score(self) -> Floats:
        """u, which is made anew at each call."""
        return np.concatenate([self.scores[0], self.gap_scores])

    @cached_property
    def gap_scores(self) -> Floats:
        """u in the log gaps."""
        return self._to_gaps(*map(self._by_class, self.scores))

    @cached_property
    def jacobian(self) -> Floats:
        """J for each class, with the shape (a or w, linear predictor, class)."""
        n_gaps = len(self._gaps)
        jacobian = np.zeros((2, 1 + n_gaps, self._n_classes))
        jacobian[0, 0] = 1
        jacobian[0, 1:] = -self._gaps[:, None] * np.tri(self._n_classes, n_gaps, -2).T
        jacobian[1, 1:] = self._gaps[:, None] * np.eye(n_gaps, self._n_classes, 1)
        return jacobian

    @property
    def in_ends(self) -> Floats:
        """C, with the shape (rows, 2, 2)."""
        return self._second.T[:, [[0, 1], [1, 2]]]

    def of_other_rows(self, first: Floats, response: Response) -> "Intervals":
        """Return the deviances and scores under the same thresholds, given the rows' `first` η."""
        eta = np.concatenate([first, self._eta[self._n_rows :]])
        return Intervals(self._link, eta, response, order=1)

    def moved(self, move: Floats) -> tuple[Floats, Floats]:
        """Return J times a `move` of the linear predictors: the changes in each row's a and w."""
        of_widths = np.zeros(self._n_classes)
        of_widths[1:-1] = self._gaps * move[self._n_rows :]
        of_starts = np.cumsum(of_widths) - of_widths
        return move[: self._n_rows] - of_starts[self._classes], of_widths[self._classes]

    def pulled_back(self, in_a: Floats, in_w: Floats) -> Floats:
        """Return Jᵀ times each row's derivatives in a and in w."""
        return np.concatenate([in_a, self._to_gaps(self._by_class(in_a), self._by_class(in_w))])

    def times(self, values: Floats) -> Floats:
        n_rows = self._n_rows
        if not values[n_rows:].any():  # as when only the effects of groups move
            aa, aw, _ = self._second
            return self.pulled_back(aa * values[:n_rows], aw * values[:n_rows])
        products = self._through_ends(*self.moved(values))
        products[n_rows:] -= self.gap_scores * values[n_rows:]
        return products

    def gram(self, design: Design) -> Information:
        parts = CompactParts(design, self._n_classes - 1)
        aa, aw, _ = self._second
        gaps = parts.of_constants
        matrix = np.empty((design.n_columns, design.n_columns))
        matrix[np.ix_(gaps, gaps)] = self._corner()[np.ix_(parts.constants, parts.constants)]
        if parts.first is not None:
            by_class = LevelSums(parts.first, self._classes, self._n_classes)
            sums = by_class.sums(aa)
            border = self._to_gaps(by_class.border(sums).T, by_class.border(by_class.sums(aw)).T)
            matrix[np.ix_(parts.of_first, parts.of_first)] = by_class.gram(sums)
            matrix[np.ix_(parts.of_first, gaps)] = border[:, parts.constants]
            matrix[np.ix_(gaps, parts.of_first)] = border[:, parts.constants].T
        return DenseInformation(matrix)

    def level_border(self, codes: Indices, n_levels: int, slope: Floats | None) -> Floats:
        """Return the information between the gaps and an effect, or a `slope`, in each level."""
        cells = codes.astype(np.intp) * self._n_classes + self._classes

        def by_cell(values: Floats) -> Floats:
            values = values if slope is None else values * slope
            sums = np.bincount(cells, values, n_levels * self._n_classes)
            return np.asarray(sums, np.float64).reshape(n_levels, -1)

        aa, aw, _ = self._second
        return self._to_gaps(by_cell(aa), by_cell(aw))

    def by_row(self) -> RowCurvature:
        return EntryCurvature(self._entry, self._n_classes - 1)

    def trace_gradient(self, variances: Floats, moves: Iterable[Floats]) -> Floats:
        """Return the gradient of tr(VW), where V = diag(`variances`, 0) + Σ mmᵀ over the `moves`.

        Write d for the diagonal of V in the gaps, so that tr(VW) = tr(JVJᵀC) - dᵀu. Its gradient
        has a term through each of C, J and u:

            Jᵀ ∂tr(JVJᵀC)/∂(a, w)  +  2 diag(VJᵀCJ) in the gaps  +  Wd.
        """
        n_rows = self._n_rows
        of_aa = variances.copy()
        of_aw = np.zeros(n_rows)
        of_ww = np.zeros(n_rows)
        diagonal = np.zeros(len(self._eta))
        through_jacobian = np.zeros(len(self._gaps))
        for move in moves:
            if not (of_gaps := move[n_rows:]).any():
                of_aa += move[:n_rows] ** 2
                continue
            in_a, in_w = self.moved(move)
            of_aa += in_a**2
            of_aw += in_a * in_w
            of_ww += in_w**2
            diagonal[n_rows:] += of_gaps**2
            through_jacobian += 2 * of_gaps * self._through_ends(in_a, in_w)[n_rows:]

        aaa, aaw, aww, www = self._tables(order=3)[6:]
        if not diagonal.any():
            return self.pulled_back(of_aa * aaa, of_aa * aaw)
        gradient = self.pulled_back(
            of_aa * aaa + 2 * of_aw * aaw + of_ww * aww, of_aa * aaw + 2 * of_aw * aww + of_ww * www
        )
        gradient[n_rows:] += through_jacobian
        return gradient + self.times(diagonal)

    def _tables(self, order: int) -> Floats:
        """Return rows of deviances, of scores, and of each higher derivative of half the former."""
        y = np.ascontiguousarray(self._response.y, np.float64)
        weights = self._response.weights
        first = self._eta[: self._n_rows]
        log_gaps = self._eta[self._n_rows :]
        out = np.empty(((order + 1) * (order + 2) // 2, self._n_rows))

        def fill(at: slice) -> None:
            native.interval_terms(
                self._link, order, at.start, at.stop, y, weights, first, log_gaps, out
            )

        for_each(fill, row_chunks(self._n_rows))
        return out

    def _by_class(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._classes, values, self._n_classes), np.float64)

    def _to_gaps(self, in_a: Floats, in_w: Floats) -> Floats:
        """Turn derivatives with a last axis for the classes into those in the log gaps."""
        above = np.cumsum(in_a[..., :1:-1], axis=-1)[..., ::-1]
        return self._gaps * (in_w[..., 1:-1] - above)

    def _through_ends(self, in_a: Floats, in_w: Floats) -> Floats:
        """Return JᵀC times changes in a and w."""
        aa, aw, ww = self._second
        return self.pulled_back(aa * in_a + aw * in_w, aw * in_a + ww * in_w)

    def _corner(self) -> Floats:
        """Return the information among the log gaps."""
        aa, aw, ww = map(self._by_class, self._second)
        of_a, of_w = self.jacobian[:, 1:]
        corner = self._to_gaps(aa * of_a + aw * of_w, aw * of_a + ww * of_w)
        return (corner + corner.T) / 2 - np.diag(self.gap_scores)

    def _entry(self, j: int, k: int) -> Floats:
        aa, aw, ww = self._second
        if k == 0:
            return aa
        a_j, w_j = self.jacobian[:, j, self._classes]
        a_k, w_k = self.jacobian[:, k, self._classes]
        entry = a_j * (aa * a_k + aw * w_k) + w_j * (aw * a_k + ww * w_k)
        return entry - (a_k * self.scores[0] + w_k * self.scores[1]) if j == k else entry


@dataclass(frozen=True, eq=False)
class _TabledCurvature(JointCurvature):
    """A curvature of tables, for compact vectors."""

    of_tables: JointCurvature
    n_rows: int

    def gram(self, design: Design) -> Information:
        return self.of_tables.gram(design)

    def times(self, values: Floats) -> Floats:
        return summed(self.of_tables.times(as_table(values, self.n_rows)))

    def by_row(self) -> RowCurvature:
        return self.of_tables.by_row()
