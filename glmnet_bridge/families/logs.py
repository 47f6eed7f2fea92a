"""Logarithms that the families' formulas need to full accuracy."""

import numpy as np

from glmnet_bridge._typing import Floats

_SHIFT = 9  # steps of the recurrence, after which the series for trigamma has all its digits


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


def trigamma(x: Floats) -> Floats:
    """Return the slope of digamma. This is many times as fast as SciPy's `polygamma`."""
    shifted = x + _SHIFT
    return sum(1 / (x + k) ** 2 for k in range(_SHIFT)) + 1 / shifted + _trigamma_excess(shifted)


def _trigamma_excess(x: Floats) -> Floats:
    """Return trigamma(x) - 1 / x by its asymptotic series, for x of at least `_SHIFT`."""
    r = 1 / x
    z = r * r
    tail = 1 / 30 - z * (5 / 66 - z * (691 / 2730 - z * 7 / 6))
    return z / 2 + r * z * (1 / 6 - z * (1 / 30 - z * (1 / 42 - z * tail)))


def digamma_excess(x: Floats) -> Floats:
    """Return digamma(x) - log(x) and its slope, whose terms cancel for large x."""
    from scipy.special import digamma

    large = np.maximum(x, 50.0)
    r = 1 / large
    z = r * r
    value = -r / 2 - z * (1 / 12 - z * (1 / 120 - z * (1 / 252 - z / 240)))
    direct = [digamma(x) - np.log(x), trigamma(x) - 1 / x]
    return np.where(x < 50, direct, [value, _trigamma_excess(large)])


def log_rising_excess(x: Floats, k: Floats | float) -> Floats:
    """Return log Γ(x + k) - log Γ(x) - k log x, which tends to zero as x grows."""
    stirling = (x + k - 1) * np.log1p(k / x) - k
    return np.where(k == 0, 0.0, stirling + log_factorial_excess(x + k) - log_factorial_excess(x))


def rising_excess_slopes(x: Floats, k: Floats | float) -> tuple[Floats, Floats]:
    """Return the first two derivatives of `log_rising_excess` in log x."""
    after = digamma_excess(x + k)
    before = digamma_excess(x)
    first = x * (np.log1p(k / x) + (after[0] - before[0])) - k
    return first, first + k**2 / (x + k) + x**2 * (after[1] - before[1])
