"""Cubic B-splines that go on as straight lines beyond their knots."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import factorial

import numpy as np

from glmnet_bridge._typing import Floats

ORDER = 4  # so many are nonzero at any point


@dataclass(frozen=True, eq=False)
class BSplines:
    """Those of some increasing `knots`. They add up to one everywhere."""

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
        return np.pad(self.unit_knots, ORDER - 1, "edge")

    @property
    def line(self) -> Floats:
        """The coefficients of the line from 0 to 1: Greville's abscissae."""
        return np.convolve(self.sequence[1:-1], np.full(ORDER - 1, 1 / (ORDER - 1)), "valid")

    def at(self, unit_points: Floats, derivative: int = 0) -> Floats:
        """Return a row for each point between the ends, and a column for each B-spline."""
        from scipy.interpolate import BSpline

        return BSpline(self.sequence, np.eye(len(self)), ORDER - 1)(unit_points, derivative)

    def refined(self, parts: int) -> BSplines:
        """Return those with each interval cut into equal parts."""
        count = len(self.knots)
        places = np.linspace(0, count - 1, parts * (count - 1) + 1)
        return BSplines(np.unique(np.interp(places, np.arange(count), self.knots)))

    @cached_property
    def pieces(self) -> Floats:
        """A row for each stretch that the knots cut the line into, as the core reads it.

        It holds an origin and a scale for x, then the nonzero B-splines' coefficients of each
        power, from the cube down.
        """
        unit = self.unit_knots
        count = len(self.knots)
        origin = np.r_[0, np.arange(count)]
        interval = np.minimum(origin, count - 2)
        nonzero = origin[:, None], interval[:, None] + np.arange(ORDER)
        widths = np.diff(unit)[interval, None]
        powers = [self.at(unit, m)[nonzero] * widths**m / factorial(m) for m in range(ORDER)]
        for curved in powers[2:]:
            curved[[0, -1]] = 0
        scales = 1 / np.diff(self.knots)[interval]
        return np.column_stack([self.knots[origin], scales, *powers[::-1]])
