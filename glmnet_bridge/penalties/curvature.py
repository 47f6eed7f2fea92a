"""Cubic splines in a basis where their integrated squared curvature is a weighted sum of squares.

That makes the penalty of every smooth a ridge, tensor products included.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, qr, svd

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.linalg.bsplines import ORDER, BSplines

#: The derivative that each shape bounds, and its sign.
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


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
        count = len(knots) - cyclic
        cardinal, root = _cardinal_splines(splines, cyclic)
        straight = np.column_stack([np.ones(count), knots[:count]])[:, : 2 - cyclic]
        curved = qr(straight)[0][:, straight.shape[1] :]
        _, sizes, turn = svd(root @ curved, full_matrices=False)
        # The line is written down and not solved for, so that x + s(x) is aliased exactly.
        line = (splines.line - knots.mean()) / knots.std()
        exact = np.column_stack([np.ones(len(splines)), line])[:, : 2 - cyclic]
        columns = np.hstack([exact, np.sqrt(count) * cardinal @ curved @ turn[::-1].T])
        roughness = np.r_[np.zeros(exact.shape[1]), (sizes[::-1] / sizes[-1:]) ** 2]
        return cls(columns, roughness[None])

    def centred(self, means: Floats) -> "SmoothBasis":
        """Give every function a mean of zero, from the `means` of the B-splines."""
        return self._replace(columns=self.columns - means @ self.columns)

    def without_constant(self) -> "SmoothBasis":
        return SmoothBasis(self.columns[:, 1:], self.roughness[:, 1:])


def tensor_product(margins: Sequence[SmoothBasis]) -> SmoothBasis:
    """Return all the products of the margins' functions, with the first varying fastest."""
    columns: Array = margins[0].columns
    for slower in margins[1:]:
        columns = np.kron(slower.columns, columns)
    grids = np.meshgrid(*(each.roughness[0] for each in margins))
    return SmoothBasis(columns, np.array([grid.ravel() for grid in grids]))


def _cardinal_splines(splines: BSplines, cyclic: bool) -> tuple[Floats, Floats]:
    """Return the spline that is 1 at each knot and 0 at the rest, and a root of their penalty."""
    from scipy.interpolate import CubicSpline, make_interp_spline

    knots = splines.unit_knots
    values = np.eye(len(knots) - cyclic)[np.arange(len(knots)) % (len(knots) - cyclic)]
    curve = CubicSpline(knots, values, bc_type="periodic" if cyclic else "natural")
    slopes = [[(1, curve(end, 1))] for end in (0.0, 1.0)]
    coefs = make_interp_spline(knots, values, ORDER - 1, bc_type=slopes).c
    # The second derivative is linear between knots, so its square has an exact integral.
    widths = np.diff(knots)
    mass = np.diag(np.r_[widths, 0] + np.r_[0, widths]) / 3 + np.diag(widths / 6, 1)
    return coefs, cholesky(mass) @ curve(knots, 2)


def shape_rows(splines: BSplines, shape: str, n_levels: int | None = None) -> Floats:
    """Return multiples of a natural spline's coefficients that give it a shape if none is negative.

    For a factor, the shape is only that of its values at the levels.
    """
    order, sign = SHAPES[shape]
    if n_levels is not None:
        return sign * np.diff(splines.at(np.linspace(0, 1, n_levels)), order, axis=0)
    if order == 2:
        return sign * splines.at(splines.unit_knots[1:-1], 2)
    return sign * np.diff(np.eye(len(splines))[1:-1], axis=0)  # the ends repeat their neighbours
