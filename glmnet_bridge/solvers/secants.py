"""Curvature learnt from recent steps."""

from collections import deque
from collections.abc import Callable

from glmnet_bridge._typing import Floats
from glmnet_bridge.solvers.line_search import Point


class Secants:
    """The last few steps, each with the change in the gradient that it caused: L-BFGS's memory."""

    def __init__(self, length: int = 20) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=length)

    def remember(self, start: Point, end: Point) -> None:
        step, change = start.secant(end)
        if (curvature := float(step.dot(change))) > 0:
            self._pairs.append((step, change, curvature))

    def direction(self, score: Floats, guess: Callable[[Floats], Floats]) -> Floats:
        """Apply the inverse curvature: `guess`, corrected to agree with what is remembered."""
        rest, shares = score.copy(), []
        for step, change, curvature in reversed(self._pairs):
            shares.append(step.dot(rest) / curvature)
            rest -= shares[-1] * change
        direction = guess(rest)
        for (step, change, curvature), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - change.dot(direction) / curvature) * step
        return direction
