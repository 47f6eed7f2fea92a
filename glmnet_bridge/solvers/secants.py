"""Curvature learnt from recent moves."""

from collections import deque
from collections.abc import Callable

from glmnet_bridge._typing import Floats


class Secants:
    """The last few moves, each with the fall in the score that it caused: L-BFGS's memory."""

    def __init__(self, length: int = 20) -> None:
        self._pairs: deque[tuple[Floats, Floats, float]] = deque(maxlen=length)

    def remember(self, move: Floats, fall: Floats) -> None:
        bend = float(move.dot(fall))
        if bend > 0:
            self._pairs.append((move, fall, bend))

    def direction(self, score: Floats, guess: Callable[[Floats], Floats]) -> Floats:
        """Apply the inverse curvature: `guess`, corrected to agree with what is remembered."""
        rest, shares = score.copy(), []
        for move, fall, bend in reversed(self._pairs):
            shares.append(move.dot(rest) / bend)
            rest -= shares[-1] * fall
        direction = guess(rest)
        for (move, fall, bend), share in zip(self._pairs, reversed(shares), strict=True):
            direction += (share - fall.dot(direction) / bend) * move
        return direction
