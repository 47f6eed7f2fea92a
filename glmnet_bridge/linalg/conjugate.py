"""Preconditioned conjugate gradients for Mx = b, with several columns b at once.

M is symmetric and may be singular, provided that b lies in its range. With the residual r = b - Mx
and the preconditioner Q ≈ M⁻¹, each step is

    x ← x + a d,    a = rᵀQr / dᵀMd,    d ← Qr + (rᵀQr / its last value) d.

rᵀQr is about the squared error of x in the metric of M, and so measures convergence.

Reference: Hestenes and Stiefel (1952), Methods of conjugate gradients for solving linear systems.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats

_MOST_STEPS = 20_000
_ROUNDING = 1e-27  # of rᵀQr, as a share of bᵀQb
_FLAT = 1e-14  # dᵀMd, as a share of what the diagonal of M alone would give


class Target(NamedTuple):
    """When to stop: once rᵀQr is `tol`² times `scale`, or without one times its own first value.

    A residual with rᵀQr below `negligible` is left alone. It may be only rounding, which need not
    lie in the range of M, and then the iteration would diverge.
    """

    tol: float
    scale: Floats | None = None
    negligible: float = 0.0


class Iteration(NamedTuple):
    """For each column, the size a of a step, and rᵀQr over its last value. Both are 0 once done."""

    steps: Floats
    ratios: Floats


#: What is told of each iteration, with the residual that it leaves.
Observer = Callable[[Iteration, Floats], None]


class ConjugateGradients(NamedTuple):
    """`multiply` gives M times some directions, and how the solution moves along them.

    That move may cover unknowns that have been eliminated. `diagonal` is M's before that.
    """

    multiply: Callable[[Floats], tuple[Floats, Floats]]
    precondition: Callable[[Floats], Floats]
    diagonal: Floats

    def improve(
        self,
        solution: Floats,
        residual: Floats,
        rhs: Floats,
        target: Target,
        observe: Observer | None = None,
    ) -> bool:
        """Update a solution and its residual in place, and say whether the target was met."""
        direction = self.precondition(residual)
        errors = _column_products(direction, residual)
        enough = target.tol**2 * (errors if target.scale is None else target.scale)
        # What elimination leaves may be only the rounding of the whole right-hand side.
        enough = np.maximum(enough, _ROUNDING * _column_products(self.precondition(rhs), rhs))
        enough = np.maximum(enough, target.negligible)
        for _ in range(_MOST_STEPS):
            active = errors > enough
            if not active.any():
                return True
            product, moves = self.multiply(direction)
            curvatures = _column_products(direction, product)
            # A direction without curvature is rounding, in the null space of M.
            active &= curvatures > _FLAT * (self.diagonal @ direction**2)
            steps = np.divide(errors, curvatures, np.zeros(len(errors)), where=active)
            solution += steps * moves
            residual -= steps * product
            preconditioned = self.precondition(residual)
            last_errors = errors
            errors = active * _column_products(preconditioned, residual)
            ratios = np.divide(errors, last_errors, np.zeros(len(errors)), where=active)
            direction = preconditioned + ratios * direction
            if observe is not None:
                observe(Iteration(steps, ratios), residual)
        return False


def _column_products(left: Floats, right: Floats) -> Floats:
    return np.einsum("ij,ij->j", left, right)
