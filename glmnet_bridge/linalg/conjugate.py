"""Preconditioned conjugate gradients, for several columns at once and a matrix that is singular."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats

_MOST_STEPS = 20_000


class ConjugateGradients(NamedTuple):
    """`multiply` gives the matrix times some directions, and how the solution moves along them.

    That move may cover unknowns that have been eliminated. `diagonal` is the matrix's before that.
    """

    multiply: Callable[[Floats], tuple[Floats, Floats]]
    precondition: Callable[[Floats], Floats]
    diagonal: Floats

    def improve(self, solution: Floats, residual: Floats, whole: Floats, tol: float) -> bool:
        """Move a solution in place, and say whether its residual has fallen by a factor `tol`."""
        direction = self.precondition(residual)
        sizes = (direction * residual).sum(axis=0)
        # What elimination leaves may be only the rounding of the `whole` right-hand side.
        enough = np.maximum(tol**2 * sizes, 1e-27 * (self.precondition(whole) * whole).sum(axis=0))
        for _ in range(_MOST_STEPS):
            if not (active := sizes > enough).any():
                return True
            product, moves = self.multiply(direction)
            curvatures = (direction * product).sum(axis=0)
            # A direction without curvature is rounding, in the matrix's null space.
            active &= curvatures > 1e-14 * (self.diagonal @ direction**2)
            steps = np.divide(sizes, curvatures, np.zeros(len(sizes)), where=active)
            solution += steps * moves
            residual = residual - steps * product
            guess = self.precondition(residual)
            before, sizes = sizes, active * (guess * residual).sum(axis=0)
            direction = guess + np.divide(sizes, before, 0 * sizes, where=active) * direction
        return False
