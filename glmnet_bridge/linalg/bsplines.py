"""Cubic B-splines that go on as straight lines beyond their knots.

K knots give K + 2 B-splines, of which four are nonzero at any x. Between knots tⱼ and tⱼ₊₁ each is
a cubic in u = (x - tⱼ) / (tⱼ₊₁ - tⱼ), by Taylor's expansion about tⱼ:

    B(x) = Σₘ B⁽ᵐ⁾(tⱼ) (tⱼ₊₁ - tⱼ)ᵐ uᵐ / m!,    m = 0, …, 3.

Outside the knots the expansion stops at m = 1.

Reference: de Boor (1978), A Practical Guide to Splines.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from math import factorial

import numpy as np

from glmnet_bridge._typing import Floats

ORDER = 4  # so many are nonzero at any point


@dataclass(frozen=True, eq=False)
class BSplines:
    """The cubic B-splines on some increasing `knots`. They add up to one everywhere."""

    knots: Floats

    def __len__(self) -> int:
        return len(self.knots) + ORDER - 2

    @property
    def unit_knots(self) -> Floats:
        """The knots on a scale from 0 to 1, which is the scale of all derivatives."""
        return (self.knots - self.knots[0]) / (self.knots[-1] - self.knots[0])

    @property
    def sequence(self) -> Floats:
        """The unit knots with the ends repeated, as SciPy takes them."""
        return np.concatenate([np.zeros(ORDER - 1), self.unit_knots, np.ones(ORDER - 1)])

    @property
    def line(self) -> Floats:
        """The coefficients of the line from 0 to 1: Greville's abscissae."""
        return np.convolve(self.sequence[1:-1], np.full(ORDER - 1, 1 / (ORDER - 1)), "valid")

    def at(self, unit_points: Floats, derivative: int = 0) -> Floats:
        """Return a row for each point between the ends, and a column for each B-spline."""
        return self._functions(unit_points, derivative)

    @cached_property
    def _functions(self) -> Callable[[Floats, int], Floats]:
        from scipy.interpolate import BSpline

        return BSpline.construct_fast(self.sequence, np.eye(len(self)), ORDER - 1)

    def refined(self, parts: int) -> BSplines:
        """Return the B-splines whose knots cut each of these intervals into equal `parts`."""
        count = len(self.knots)
        places = np.linspace(0, count - 1, parts * (count - 1) + 1)
        return BSplines(np.unique(np.interp(places, np.arange(count), self.knots)))

    @cached_property
    def pieces(self) -> Floats:
        """A row for each stretch that the knots cut the line into, as the core reads it.

        It holds an origin and a scale for x, then the nonzero B-splines' coefficients of each
        power, from the cube down.
        """
        unit_knots = self.unit_knots
        n_knots = len(self.knots)
        # The stretch below the first knot is expanded about that knot, as is the one above it.
        origin = np.maximum(np.arange(-1, n_knots), 0)
        interval = np.minimum(origin, n_knots - 2)
        nonzero = origin[:, None], interval[:, None] + np.arange(ORDER)
        widths = np.diff(unit_knots)[interval, None]
        powers = [self.at(unit_knots, m)[nonzero] * widths**m / factorial(m) for m in range(ORDER)]
        for curved in powers[2:]:
            curved[[0, -1]] = 0  # the two outer stretches are straight
        scales = 1 / np.diff(self.knots)[interval]
        return np.column_stack([self.knots[origin], scales, *powers[::-1]])
