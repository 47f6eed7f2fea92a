"""Xd: how far a direction d among the coefficients moves each row's linear predictor.

Under separation the estimate is β + td as t → ∞, so all that matters is whether xᵢᵀd is zero, and
its sign. Its terms may be large and cancel. So Xd is formed as a working column of a `Basis`, which
the core sums in twice the working precision.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design

# Directions are scaled so that a row which moves at all moves by at least 1.
LEAST_SHIFT = 1e-3


def along(design: Design, directions: Floats) -> Design:
    """Return the design times each of some directions."""
    count, width = directions.shape
    first = np.arange(count)
    return design.rebased(Basis(width, first, None, np.zeros(width), first, directions))


def displacement(design: Design, direction: Floats) -> Floats:
    """Return the design times a direction, or as columns times each row of a matrix."""
    if direction.ndim == 2:
        return np.column_stack([displacement(design, row) for row in direction])
    return along(design, direction[None]).matvec(np.ones(1))


def drift(design: Design, direction: Floats) -> Floats:
    """Return what following a direction for ever adds to each row: 0 or an infinity."""
    shifts = displacement(design, direction)
    return np.where(np.abs(shifts) > LEAST_SHIFT, np.copysign(np.inf, shifts), 0.0)
