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
