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
from scipy.linalg import cholesky, qr, svd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.linalg.bsplines import ORDER, BSplines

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
    """Return the B-spline coefficients of the spline that is 1 at each knot alone, and R."""
    from scipy.interpolate import CubicSpline, make_interp_spline

    knots = splines.unit_knots
    n_values = len(knots) - 1 if cyclic else len(knots)
    values = np.eye(n_values)[np.arange(len(knots)) % n_values]
    curve = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")
    slopes = [[(1, curve(end, 1))] for end in (0.0, 1.0)]
    coefs = make_interp_spline(knots, values, ORDER - 1, bc_type=slopes).c
    # f″ is linear between knots, so ∫ f″² = mᵀ M m exactly, for its values m at the knots and a
    # tridiagonal M. The Cholesky factorisation reads only M's upper triangle.
    widths = np.diff(knots)
    mass = np.diag(np.r_[widths, 0] + np.r_[0, widths]) / 3 + np.diag(widths / 6, 1)
    return coefs, cholesky(mass) @ curve(knots, 2)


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
