"""How often the default tests reject, and the default intervals cover, over a grid of designs.

Run ``python -m benchmarks.calibration [area ...] [--runs N] [--match TEXT]`` for the table of
``docs/benchmarks/calibration.md``.

Each other module here is an area, with a list of `Design` named ``DESIGNS``. The first line of its
docstring heads its rows.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Measure(Enum):
    """What a design counts. Tests are at the 5% level, and intervals are 95% ones."""

    SIZE = "rejects"  # a true hypothesis
    POWER = "detects"  # a false one
    COVERAGE = "covers"

    def meets_goal(self, rate: float) -> bool:
        if self is Measure.SIZE:
            return rate <= 0.075
        return self is Measure.POWER or rate >= 0.92


class Design(NamedTuple):
    """One row of the table.

    Attributes
    ----------
    name : str
        The model, the data and the quantity, for a reader of the manual.
    measure : Measure
    simulate : callable
        Takes a random generator, and returns one sample.
    default : callable
        Takes a sample, and says whether the default test rejects or the default interval covers.
        It may answer for several tests or intervals, which are averaged. NaN, or one of the
        package's errors, counts as a refusal.
    conventional : callable, optional
        The same for R's default, through the arguments that the tests show to give R's numbers.
    runs : int
        How many samples. A design should take under about 20 seconds.
    """

    name: str
    measure: Measure
    simulate: Callable[[np.random.Generator], Any]
    default: Callable[[Any], ArrayLike]
    conventional: Callable[[Any], ArrayLike] | None = None
    runs: int = 1000


def rejects(pvalues: ArrayLike) -> np.ndarray:
    """Say whether each test rejects at the 5% level: NaN where there is no p-value."""
    pvalues = np.asarray(pvalues, float)
    return np.where(np.isnan(pvalues), np.nan, pvalues < 0.05)


def covers(low: ArrayLike, high: ArrayLike, truth: ArrayLike) -> np.ndarray:
    """Say whether each interval holds the truth: NaN where there is no interval."""
    low, high, truth = (np.asarray(values, float) for values in (low, high, truth))
    return np.where(np.isnan(low) | np.isnan(high), np.nan, (low <= truth) & (truth <= high))
