"""Logarithms that the families' formulas need to full accuracy."""

import numpy as np

from glmnet_bridge._typing import Floats


def x_log_ratio(x: Floats, other: Floats, log_other: Floats, excess: Floats) -> Floats:
    """Return x log(x / other), with 0 log 0 = 0, whether `other` is next to x or underflows.

    `excess` is x - other.
    """
    with np.errstate(all="ignore"):
        gap = excess / other
        logs = np.where(np.abs(gap) < 0.5, np.log1p(gap), np.log(x) - log_other)
        return np.where(x == 0, 0.0, x * logs)


def log_factorial_excess(x: Floats) -> Floats:
    """Return log(x!) - (x log x - x), whose terms cancel for large x."""
    from scipy.special import gammaln, xlogy

    large = np.maximum(x, 30.0)
    z = large**-2.0
    series = (1 / 12 - z * (1 / 360 - z * (1 / 1260 - z / 1680))) / large
    stirling = 0.5 * np.log(2 * np.pi * large) + series
    return np.where(x < 30, gammaln(x + 1) - xlogy(x, x) + x, stirling)


def digamma_excess(x: Floats) -> Floats:
    """Return digamma(x) - log(x) and its slope, whose terms cancel for large x."""
    from scipy.special import digamma, polygamma

    r = 1 / np.maximum(x, 50.0)
    z = r * r
    value = -r / 2 - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    slope = z / 2 + r * z * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z / 30)))
    return np.where(x < 50, [digamma(x) - np.log(x), polygamma(1, x) - 1 / x], [value, slope])
