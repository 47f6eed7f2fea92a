"""The Tweedie distribution for powers p between 1 and 2: a Poisson number of gamma claims.

The claims number λ = μ²⁻ᵖ / (φ (2 - p)) on average, and each has the shape α = (2 - p) / (p - 1).
So for y > 0 the density is the series of Dunn and Smyth (2005),

    f(y) = Σ Poisson(n; λ) Gamma(y; nα, scale φ (p - 1) μᵖ⁻¹),    over n = 1, 2, ...

A likelihood needs it only at μ = y, since the deviance gives the rest. There y f(y) depends only on
α and λ, so for many rows it is interpolated in log λ.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.logs import log_factorial_excess
from glmnet_bridge.families.quantiles import TailChances

_REACH = 9  # standard deviations of the number of claims, over which the series is summed
_GRID_STEP = 0.03  # in the log of that number, over 1 + shape, which leaves errors of 1e-9
_MOST_TERMS = 2**20  # held at once
_MOST_CLAIMS = 1000  # for a tail's series, beyond which the saddlepoint has four digits
_LOG_CLAIMS = (-40.0, 25.0)  # beyond which the log of the series is a straight line


def log_density_at_mean(y: Floats, dispersion: Floats, power: float) -> Floats:
    """Return log f(y) at μ = y, for positive amounts."""
    from scipy.interpolate import CubicSpline

    if not len(y):
        return y
    logs = np.log(y)
    shape = (2 - power) / (power - 1)
    log_claims = (2 - power) * logs - np.log((2 - power) * dispersion)
    step = _GRID_STEP / (1 + shape)
    low = math.floor(log_claims.min() / step) - 8
    high = math.ceil(log_claims.max() / step) + 8
    if high - low > len(y):
        return _series(log_claims, shape) - logs
    grid = step * np.arange(low, high + 1)
    return CubicSpline(grid, _series(grid, shape))(log_claims) - logs


def log_series(log_claims: Floats, power: float) -> Floats:
    """Return log(y f(y)) at μ = y, and its first two derivatives in log λ, as three rows."""
    spline = _series_spline(power)
    within = np.clip(log_claims, *_LOG_CLAIMS)
    slope = spline(within, 1)
    return np.array([spline(within) + slope * (log_claims - within), slope, spline(within, 2)])


@lru_cache(maxsize=8)
def _series_spline(power: float) -> Any:
    """Return a quintic spline, whose third derivative is still smooth enough for a mixed model."""
    from scipy.interpolate import PPoly, make_interp_spline

    shape = (2 - power) / (power - 1)
    # The series bends most where there are few claims, and so the knots are closest there.
    low, high = np.arcsinh(_LOG_CLAIMS)
    grid = np.sinh(np.linspace(low, high, math.ceil((high - low) * (1 + shape) / _GRID_STEP * 2)))
    return PPoly.from_spline(make_interp_spline(grid, _series(grid, shape), k=5))


def _series(log_claims: Floats, shape: float) -> Floats:
    """Sum over the numbers of claims that matter. Where they are many, a few evenly spaced do."""
    claims = np.exp(np.minimum(log_claims, 50))
    spreads = np.sqrt(claims / (1 + shape))
    strides = np.maximum(np.floor(spreads / 3), 1)
    reach = math.ceil(_REACH * (spreads / strides).max()) + 8
    firsts = np.maximum(np.rint(claims) - reach * strides, 1)
    log_sums = np.empty(len(claims))
    for start in range(0, len(claims), size := _MOST_TERMS // (2 * reach)):
        at = slice(start, start + size)
        counts = firsts[at] + strides[at] * np.arange(2 * reach + 1)[:, None]
        terms = _log_terms(counts, claims[at], log_claims[at], shape)
        most = terms.max(axis=0)
        log_sums[at] = most + np.log(strides[at] * np.exp(terms - most).sum(axis=0))
    # With countless claims the density is normal, and grows as their square root.
    return log_sums + np.maximum(log_claims - 50, 0) / 2


def _log_terms(counts: Floats, claims: Floats, log_claims: Floats, shape: float) -> Floats:
    """Write each Poisson chance and gamma density by Stirling's formula, so nothing cancels."""
    gaps = counts - claims
    near = np.log1p(gaps / np.maximum(claims, 1))
    divergences = counts * np.where(claims > 1, near, np.log(counts) - log_claims) - gaps
    is_few = counts.max() < counts.size
    n = np.arange(1.0, counts.max() + 1) if is_few else counts  # tabulated, if that is less work
    constants = np.log(n * shape) - log_factorial_excess(n) - log_factorial_excess(n * shape)
    if is_few:
        constants = constants[counts.astype(np.int64) - 1]
    return constants - (1 + shape) * divergences


def tail_chances(y: Floats, mean: Floats, precision: Floats, power: float) -> TailChances:
    """Sum P(n claims) times the gamma's tails over n, for a power between 1 and 2."""
    from scipy.special import gammainc, gammaincc, gammaln, ndtr, xlogy

    is_positive = y > 0
    rate = precision * mean ** (2 - power) / (2 - power)
    shape = (2 - power) / (power - 1)
    scaled = np.zeros(len(y))  # the amount, in units of a claim's scale
    np.divide(y * precision / (power - 1), mean ** (power - 1), scaled, where=is_positive)

    # In the tails, the numbers that matter lie between the usual one and the one that y suggests.
    suggested = precision * y ** (2 - power) / (2 - power)
    least = np.minimum(rate, suggested)
    most = np.maximum(rate, suggested)
    has_many = is_positive & (most > _MOST_CLAIMS)
    claims = np.maximum(np.floor(least - _REACH * np.sqrt(least)), 1)
    last = np.where(is_positive & ~has_many, most + _REACH * np.sqrt(most) + 12, 0)

    chance_of_none = np.exp(-rate)
    below = np.where(is_positive, chance_of_none, 0.0)
    above = np.where(is_positive, 0.0, -np.expm1(-rate))
    while len(at := np.flatnonzero(claims <= last)):
        chance = np.exp(xlogy(claims[at], rate[at]) - rate[at] - gammaln(claims[at] + 1))
        below[at] += chance * gammainc(claims[at] * shape, scaled[at])
        above[at] += chance * gammaincc(claims[at] * shape, scaled[at])
        claims += 1
    scores = _saddlepoint_scores(y[has_many], mean[has_many], precision[has_many], power)
    below[has_many] = ndtr(scores)
    above[has_many] = ndtr(-scores)
    return TailChances(below, np.where(is_positive, 0.0, chance_of_none), above)


def _saddlepoint_scores(y: Floats, mean: Floats, precision: Floats, power: float) -> Floats:
    """Return Barndorff-Nielsen's r + log(u / r) / r, which is very nearly Φ⁻¹(P(Y ≤ y)).

    r is the signed root of the deviance, and u is Wald's statistic in the canonical parameter.
    """
    log_ratio = np.log(mean / y)
    first = np.expm1((1 - power) * log_ratio) / (1 - power)
    second = np.expm1((2 - power) * log_ratio) / (2 - power)
    size = np.sqrt(precision * y ** (2 - power))
    root = -np.sign(log_ratio) * size * np.sqrt(2 * np.maximum(second - first, 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        correction = np.log(-size * first / root) / root
    # At the mean, that tends to a sixth of the skewness.
    return root + np.where(np.abs(log_ratio) < 1e-5, power / (6 * size), correction)
