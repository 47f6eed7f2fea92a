"""Curvature learnt from recent steps, by the two-loop recursion of L-BFGS.

Each step δ, with the change y that it caused in the gradient, updates an inverse curvature H to

    H ← (1 - δ yᵀ / δᵀy) H (1 - y δᵀ / δᵀy) + δ δᵀ / δᵀy,

with 1 the identity matrix, so that H y = δ. L-BFGS never forms H. See Nocedal and Wright
(2006), Numerical Optimization, section 7.2.
"""

from collections import deque
from collections.abc import Callable

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.solvers.line_search import Point


class Secants:
    """The last few steps, each with the change in the gradient that it caused: L-BFGS's memory."""

    def __init__(self, length: int = 20) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=length)

    def remember(self, start: Point, end: Point) -> None:
        step, change = start.secant(end)
        curvature = float(step.dot(change))
        if curvature > 0:  # or H would no longer be positive definite
            self._pairs.append((step, change, curvature))

    def direction(self, score: Floats, initial_inverse: Callable[[Floats], Floats]) -> Floats:
        """Return H times `score`, where `initial_inverse` multiplies by H before any update."""
        remainder = score.copy()
        alphas = []
        for step, change, curvature in reversed(self._pairs):
            alpha = step.dot(remainder) / curvature
            remainder -= alpha * change
            alphas.append(alpha)
        direction = initial_inverse(remainder)
        for (step, change, curvature), alpha in zip(self._pairs, reversed(alphas), strict=True):
            direction += (alpha - change.dot(direction) / curvature) * step
        return direction

    def updated(self, curvature_matrix: Floats) -> Floats:
        """Return H⁻¹ as a matrix, from what it was before any update."""
        matrix: Floats = curvature_matrix
        for step, change, curvature in self._pairs:
            image = matrix @ step
            if (before := step @ image) > 0:
                vectors = np.array([change, image])
                matrix = matrix + vectors.T / np.array([curvature, -before]) @ vectors
        return matrix
