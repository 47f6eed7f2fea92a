"""The part of a likelihood that depends on the dispersion alone, with weights as precisions."""

import math
from functools import cache

import numpy as np

from glmnet_bridge.families import Family
from glmnet_bridge.linalg.observations import Dataset, Observations

# In the log of the dispersion.
_STEP = 1e-3
_FURTHEST = 100.0


def saturated_log_likelihood(part: Observations, family: Family, dispersion: float) -> float:
    weights = part.prior_weights()
    repeats = part.frequencies_or_ones()
    if family.estimates_scale:
        each = dispersion / weights
        return float(repeats @ family.saturated_log_likelihood(part.y, np.ones(part.n_rows), each))
    if part.trials is not None:  # weights then repeat whole groups, as in R
        weights, repeats = part.trials, repeats * weights / part.trials
    return float(repeats @ family.saturated_log_likelihood(part.y, weights, dispersion))


def effective_count(part: Observations, family: Family, dispersion: float) -> float:
    """Return minus twice its slope in the log of the dispersion: for a Gaussian, the rows."""
    below, above = (
        saturated_log_likelihood(part, family, dispersion * math.exp(step))
        for step in (-_STEP, _STEP)
    )
    return (below - above) / _STEP


def likeliest_dispersion(data: Dataset, family: Family, deviance: float, guess: float) -> float:
    """Return the dispersion that maximises the likelihood of a fit with a positive deviance."""
    from scipy.optimize import brentq

    @cache
    def slope(log: float) -> float:
        return deviance / math.exp(log) - data.total(effective_count, family, math.exp(log))

    ends = [math.log(guess)] * 2
    reach = math.copysign(0.05, slope(math.log(guess)))
    while slope(ends[1]) * reach > 0 and abs(reach) < _FURTHEST:
        ends = [ends[1], ends[1] + reach]
        reach = 3 * reach
    if not slope(ends[0]) * slope(ends[1]) < 0:
        return math.exp(ends[1])
    return math.exp(brentq(slope, *ends, xtol=1e-10))
