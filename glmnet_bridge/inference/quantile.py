"""Dunn and Smyth's quantile residuals, which are standard normal if the model is right."""

import math

import numpy as np

from glmnet_bridge._typing import Floats, Seed
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Custom, Family
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.inference.goodness import residuals
from glmnet_bridge.linalg.observations import Observations

#: The chances of a lower value, of the value observed, and of a higher value.
_Chances = tuple[Floats, Floats, Floats]
_POWERS = {"gamma": 2, "inverse_gaussian": 3}
_MOST_CLAIMS = 1e6


def quantile_residuals(
    rows: Observations, family: ExponentialFamily, eta: Floats, scale: float, seed: Seed
) -> Floats:
    """Return a residual for each row. A response that has a chance of its own is spread over it."""
    from scipy.special import ndtri

    if isinstance(family, Custom) or family.name.startswith("quasi"):
        raise ValueError(
            f"The {family.name} family has no distribution, so no quantile residuals. "
            "Use resid_deviance."
        )
    if family.name == "gaussian":
        with np.errstate(invalid="ignore", divide="ignore"):
            return residuals(rows, family, eta, "pearson") / math.sqrt(scale)
    mean, precision = family.link.inverse(eta), rows.prior_weights() / (scale or math.nan)
    chances = _amount_chances if family.estimates_scale else _count_chances
    below, at, above = chances(family, rows.y, mean, precision)
    share = np.random.default_rng(seed).random(rows.n_rows)
    lower, upper = below + share * at, above + (1 - share) * at
    return np.where(lower < upper, ndtri(lower), -ndtri(upper))


def _count_chances(family: Family, y: Floats, mean: Floats, weights: Floats) -> _Chances:
    """A row of weight w is the mean of w counts."""
    from scipy import stats

    counts, theta = _whole(y * weights), family._settings().get("theta", math.inf)
    if family.name == "binomial":
        law = stats.binom(_whole(weights), np.clip(mean, 0, 1))
    elif theta == math.inf:
        law = stats.poisson(weights * mean)
    else:
        law = stats.nbinom(weights * theta, theta / (theta + mean))
    return law.cdf(counts - 1), law.pmf(counts), law.sf(counts)


def _whole(counts: Floats) -> Floats:
    whole = np.rint(counts)
    if not np.allclose(counts, whole, rtol=1e-9, atol=1e-6):
        raise DataError(
            "Quantile residuals need the response times its weight, and any trials, to be whole "
            "numbers. Use resid_deviance."
        )
    return whole


def _amount_chances(family: Family, y: Floats, mean: Floats, precision: Floats) -> _Chances:
    from scipy import stats

    power = _POWERS.get(family.name) or family._settings()["var_power"]
    if 1 < power < 2:
        return _compound_chances(y, mean, precision, power)
    if power == 2:
        law = stats.gamma(precision, scale=mean / precision)
    elif power == 3:
        law = stats.invgauss(mean / precision, scale=precision)
    else:
        raise ValueError("Quantile residuals need a var_power above 1 and at most 2, or of 3.")
    return law.cdf(y), np.zeros(len(y)), law.sf(y)


def _compound_chances(y: Floats, mean: Floats, precision: Floats, power: float) -> _Chances:
    """A Tweedie amount is the sum of a Poisson number of gamma claims."""
    from scipy.special import gammainc, gammaincc, gammaln, xlogy

    rate = precision * mean ** (2 - power) / (2 - power)
    some = y > 0
    shape = (2 - power) / (power - 1)
    size = np.divide(y * precision / (power - 1), mean ** (power - 1), np.zeros(len(y)), where=some)
    # In the tails, the numbers that matter lie between the usual one and the one that y suggests.
    likely = precision * y ** (2 - power) / (2 - power)
    least, most = np.minimum(rate, likely), np.maximum(rate, likely)
    if not most.max() < _MOST_CLAIMS:
        raise DataError("The dispersion is too small for the Tweedie series. Use resid_deviance.")
    claims = np.maximum(np.floor(least - 9 * np.sqrt(least)), 1)
    last = np.where(some, most + 9 * np.sqrt(most) + 12, 0)
    none = np.exp(-rate)
    below, above = np.where(some, none, 0.0), np.where(some, 0.0, -np.expm1(-rate))
    while len(at := np.flatnonzero(claims <= last)):
        chance = np.exp(xlogy(claims[at], rate[at]) - rate[at] - gammaln(claims[at] + 1))
        below[at] += chance * gammainc(claims[at] * shape, size[at])
        above[at] += chance * gammaincc(claims[at] * shape, size[at])
        claims += 1
    return below, np.where(some, 0.0, none), above
