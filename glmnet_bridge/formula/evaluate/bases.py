"""R's natural splines and orthogonal polynomials, as transforms that give R's own columns.

A natural spline is a combination Bc of cubic B-splines whose second derivative is zero at both
boundary knots. With C those two derivatives of each B-spline, the basis is BN, where the columns of
N span the null space of C, from a QR decomposition of Cᵀ.

Polynomials that are orthonormal over the training rows satisfy the three-term recurrence

    bₖ₊₁ pₖ₊₁(x) = (x - aₖ) pₖ(x) - bₖ pₖ₋₁(x),    p₀ = 1 / b₀.

The state holds the aₖ as "middles" and the bₖ as "sizes", which give the columns of any new rows.

References: Hastie, Tibshirani and Friedman (2009), The Elements of Statistical Learning, chapter 5;
Golub and Welsch (1969), Calculation of Gauss quadrature rules.
"""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats, Operand, Plain
from glmnet_bridge.formula.evaluate.operands import Extent, days_of, numbers_of
from glmnet_bridge.linalg.bsplines import BSplines

_MOST_DEGREE = 30


def _whole_number(name: str, value: object, most: float = np.inf) -> int:
    if not (isinstance(value, Integral) and 1 <= int(value) <= most):
        limit = "at least 1" if most == np.inf else f"from 1 to {most}"
        raise ValueError(f"{name} must be a whole number, {limit}; got {value!r}")
    return int(value)


def _finite_column(x: Operand) -> Floats:
    values = numbers_of(x)
    if values.ndim > 1 or not np.isfinite(values).all():
        raise ValueError("its argument must be one finite number in every row")
    return values


class NaturalSpline:
    """``ns(x, df=None, knots=None, intercept=False, boundary_knots=None)``."""

    def extent(
        self, x: Operand, df: Operand = None, knots: Operand = None, *_: object, **__: object
    ) -> Extent:
        return Extent(
            np.size(x), _whole_number("df", np.size(knots) if df is None else df), squared=True
        )

    def observe(
        self,
        x: Operand,
        df: Operand = None,
        knots: Operand = None,
        intercept: bool = False,
        boundary_knots: Operand = None,
    ) -> tuple[Floats, dict[str, Any]]:
        if df is not None and knots is not None:
            raise ValueError("give df or knots, not both")
        x = _finite_column(x)
        n_inner_knots = 0 if df is None else _whole_number("df", df) - 1 - bool(intercept)
        options = {"count": max(n_inner_knots, 0), "intercept": bool(intercept)}
        options |= {"knots": days_of(knots), "ends": days_of(boundary_knots)}
        return (x if n_inner_knots > 0 else np.array([x.min(), x.max()])), options

    def merge(self, findings: list[tuple[Floats, dict[str, Any]]]) -> dict[str, Plain]:
        x = np.concatenate([values for values, _ in findings])
        options = findings[0][1]
        ends = np.sort((x.min(), x.max()) if options["ends"] is None else options["ends"])
        if ends.shape != (2,) or not ends[0] < ends[1]:
            raise ValueError("its argument is constant, or boundary_knots is not two numbers")
        inner = options["knots"]
        if inner is None:
            shares = np.linspace(0, 1, options["count"] + 2)[1:-1]
            inner = np.quantile(x[(x >= ends[0]) & (x <= ends[1])], shares)
        elif not ((ends[0] < np.asarray(inner)) & (np.asarray(inner) < ends[1])).all():
            raise ValueError(f"knots must lie between {ends[0]:g} and {ends[1]:g}")
        inner = np.sort(np.ravel(inner)).astype(np.float64)
        # Ties can put a quantile on an end, where it would add nothing to the basis.
        knots = np.r_[ends[0], inner[(inner > ends[0]) & (inner < ends[1])], ends[1]]
        splines = BSplines(knots)
        n_dropped = 1 - options["intercept"]
        curvatures = splines.at(np.array([0.0, 1.0]), 2)[:, n_dropped:]
        columns = np.linalg.qr(curvatures.T, "complete")[0][:, 2:]
        return {"knots": knots, "columns": np.pad(columns, [(n_dropped, 0), (0, 0)])}

    def apply(self, state: dict[str, Plain], x: Operand, *_: object, **__: object) -> Floats:
        from scipy.interpolate import BSpline

        knots = state["knots"]
        unit = (numbers_of(x) - knots[0]) / (knots[-1] - knots[0])
        curve = BSpline(BSplines(knots).sequence, state["columns"].copy(), 3)
        inside = np.clip(unit, 0, 1)
        values = curve(inside)
        # Beyond the boundary knots, follow the tangent.
        outside = np.flatnonzero(unit != inside)
        values[outside] += (unit - inside)[outside, None] * curve(inside[outside], 1)
        return _as_columns(values)


class Polynomial:
    """``poly(x, degree=1, raw=False)``.

    A partition reports the Gaussian quadrature of its values: a few points that have their moments.
    """

    def extent(self, x: Operand, *others: Operand, **options: Operand) -> Extent:
        degree = others[0] if others else options.get("degree", 1)
        if np.ndim(degree):
            raise ValueError("it takes one variable. For two, write poly(x, 2) * poly(z, 2)")
        return Extent(np.size(x), _whole_number("degree", degree, _MOST_DEGREE))

    def observe(self, x: Operand, degree: int = 1, raw: bool = False) -> tuple[Any, ...]:
        from scipy.linalg import eigh_tridiagonal

        x = _finite_column(x)
        centre = x.mean()
        middles, sizes = _recurrence(x - centre, np.ones(len(x)), 0 if raw else degree)
        points, vectors = eigh_tridiagonal(middles, sizes[1:])
        return points + centre, len(x) * vectors[0] ** 2, degree, raw

    def merge(self, findings: Sequence[tuple[Any, ...]]) -> dict[str, Plain]:
        points, weights, (degree, *_), (raw, *_) = zip(*findings, strict=True)
        if raw:
            return {"degree": int(degree)}
        x = np.concatenate(points)
        counts = np.concatenate(weights)
        centre = float(np.average(x, weights=counts))
        middles, sizes = _recurrence(x - centre, counts, degree)
        if len(sizes) <= degree:
            raise ValueError("degree must be less than the number of distinct values")
        return {"middles": middles + centre, "sizes": sizes}

    def apply(self, state: dict[str, Plain], x: Operand, *_: object, **__: object) -> Floats:
        x = numbers_of(x)
        if "degree" in state:
            return _as_columns(x[:, None] ** np.arange(1, state["degree"] + 1))
        middles = state["middles"]
        sizes = state["sizes"]
        rows = [np.zeros(len(x)), np.full(len(x), 1 / sizes[0])]
        for at in range(len(sizes) - 1):
            rows.append(((x - middles[at]) * rows[-1] - sizes[at] * rows[-2]) / sizes[at + 1])
        return _as_columns(np.array(rows[2:]).T)


def _recurrence(x: Floats, weights: Floats, degree: int) -> tuple[Floats, Floats]:
    """Return the recurrence's aₖ and bₖ, as far as the distinct values of `x` allow."""
    rows = [np.sqrt(weights / weights.sum())]
    sizes = [np.sqrt(weights.sum())]
    middles = []
    while True:
        following = x * rows[-1]
        middles.append(following @ rows[-1])
        if len(rows) > degree:
            break
        before = np.linalg.norm(following)
        for row in rows + rows:  # twice, or rounding would undo their orthogonality
            following -= (following @ row) * row
        if (size := np.linalg.norm(following)) <= 1e-9 * before:
            break
        rows.append(following / size)
        sizes.append(size)
    return np.array(middles), np.array(sizes)


def _as_columns(columns: Floats) -> Floats:
    """Return a basis with contiguous columns, or as a vector if it has only one."""
    return columns[:, 0] if columns.shape[1] == 1 else np.asfortranarray(columns)
