"""Cubic splines in a basis where their roughness is a weighted sum of squares.

A natural or periodic cubic spline f is fixed by its values v at the knots, and its roughness is

    ∫ f″(x)² dx = ‖R v‖²,

for a matrix R. Constants, and lines unless f is periodic, have no roughness. On the rest, the
singular value decomposition of R gives functions fⱼ, with singular values dⱼ, such that

    ∫ (Σⱼ βⱼ fⱼ″)² dx ∝ Σⱼ dⱼ² βⱼ².

That makes the penalty of every smooth a ridge, tensor products included. See Wood (2017),
Generalized Additive Models, second edition, chapter 5.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, svd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.linalg.bsplines import BSplines

#: The derivative that each value of `shape=` bounds, and its sign.
SHAPE_CONSTRAINTS = {
    "increasing": (1, 1),
    "decreasing": (1, -1),
    "convex": (2, 1),
    "concave": (2, -1),
}


class SmoothBasis(NamedTuple):
    """Functions as `columns` of B-spline coefficients, and their `roughness` in each variable."""

    columns: Floats
    roughness: Floats

    @classmethod
    def of(cls, splines: BSplines, cyclic: bool) -> "SmoothBasis":
        """Return the natural or periodic splines: the constant, any line, then ever rougher ones.

        Their values at the knots are orthogonal and of one size.
        """
        knots = splines.unit_knots
        n_values = len(knots) - 1 if cyclic else len(knots)  # a period's two ends share a value
        n_unpenalised = 1 if cyclic else 2
        cardinal, penalty_root = _cardinal_splines(splines, cyclic)

        straight = np.column_stack([np.ones(n_values), knots[:n_values]])[:, :n_unpenalised]
        curved = qr(straight)[0][:, n_unpenalised:]  # the orthogonal complement
        _, singular_values, rotation = svd(penalty_root @ curved, full_matrices=False)
        penalised = np.sqrt(n_values) * cardinal @ curved @ rotation[::-1].T  # the smoothest first
        relative_roughness = (singular_values[::-1] / singular_values[-1:]) ** 2

        # The line is written down and not solved for, so that x + s(x) is aliased exactly.
        line = (splines.line - knots.mean()) / knots.std()
        unpenalised = np.column_stack([np.ones(len(splines)), line])[:, :n_unpenalised]
        roughness = np.r_[np.zeros(n_unpenalised), relative_roughness]
        return cls(np.hstack([unpenalised, penalised]), roughness[None])

    def centred(self, means: Floats) -> "SmoothBasis":
        """Return the basis with every function's mean zero, given the `means` of the B-splines."""
        return self._replace(columns=self.columns - means @ self.columns)

    def without_constant(self) -> "SmoothBasis":
        return SmoothBasis(self.columns[:, 1:], self.roughness[:, 1:])


def tensor_product(margins: Sequence[SmoothBasis]) -> SmoothBasis:
    """Return all the products of the margins' functions, with the first varying fastest."""
    columns: Array = margins[0].columns
    for slower in margins[1:]:
        columns = np.kron(slower.columns, columns)
    grids = np.meshgrid(*(margin.roughness[0] for margin in margins))
    return SmoothBasis(columns, np.array([grid.ravel() for grid in grids]))


def _cardinal_splines(splines: BSplines, cyclic: bool) -> tuple[Floats, Floats]:
    """Return the B-spline coefficients of the spline that is 1 at each knot alone, and R.

    Let hⱼ be the width of the interval after knot j, and m the values of f″ at the knots. Then f″
    is linear between knots, so ∫ f″² = mᵀ M m for a tridiagonal M. The slope is continuous where
    (M m)ⱼ is the change, at knot j, in the slope of the chords through the values v.
    """
    widths = np.diff(splines.unit_knots)
    n_knots = len(widths) + 1
    n_values = n_knots - 1 if cyclic else n_knots
    values = np.eye(n_values)[np.arange(n_knots) % n_values]
    before = np.append(0, widths)
    after = np.append(widths, 0)
    mass = np.diag(before + after) / 3 + np.diag(widths / 6, 1) + np.diag(widths / 6, -1)
    chords = np.diff(values, axis=0) / widths[:, None]
    changes = np.diff(chords, axis=0, prepend=0, append=0)
    # A periodic spline's ends share their f″, and a natural spline's have none.
    free = values if cyclic else values[:, 1:-1]
    curvatures = free @ np.linalg.solve(free.T @ mass @ free, free.T @ changes)
    return _bspline_coefs(widths, values, curvatures), np.linalg.cholesky(mass).T @ curvatures


def _bspline_coefs(widths: Floats, values: Floats, curvatures: Floats) -> Floats:
    """Return the coefficients of cubic splines, from columns of f and of f″ at the knots.

    The B-spline centred on knot j has f + (hⱼ - hⱼ₋₁) f′ / 3 - hⱼ₋₁ hⱼ f″ / 6, all at that knot (de
    Boor and Fix 1973). The first and the last have the values at the ends.
    """
    h = widths[:, None]
    chords = np.diff(values, axis=0) / h
    at_starts = chords - h * (2 * curvatures[:-1] + curvatures[1:]) / 6
    at_ends = chords + h * (curvatures[:-1] + 2 * curvatures[1:]) / 6
    # Either interval gives a knot's slope. The narrower gives it with less cancellation.
    inner = np.where(h[1:] < h[:-1], at_starts[1:], at_ends[:-1])
    slopes = np.vstack([at_starts[0], inner, at_ends[-1]])
    before = np.append(0, widths)[:, None]
    after = np.append(widths, 0)[:, None]
    centred = values + (after - before) * slopes / 3 - before * after * curvatures / 6
    return np.vstack([values[0], centred, values[-1]])


def constraint_rows(splines: BSplines, shape: str, n_levels: int | None = None) -> Floats:
    """Return a matrix A such that A c ≥ 0 gives `shape` to a natural spline of coefficients c.

    For a factor, only the spline's values at the levels are constrained.
    """
    order, sign = SHAPE_CONSTRAINTS[shape]
    if n_levels is not None:
        return sign * np.diff(splines.at(np.linspace(0, 1, n_levels)), order, axis=0)
    if order == 2:
        return sign * splines.at(splines.unit_knots[1:-1], 2)
    return sign * np.diff(np.eye(len(splines))[1:-1], axis=0)  # the ends repeat their neighbours
