"""The dispersion φ by maximum likelihood, with weights as precisions.

The log-likelihood is ℓ(φ) = ℓₛ(φ) - D / 2φ, where ℓₛ is that of the saturated model. So the
estimate solves

    D / φ = n(φ),    where n(φ) = -2 dℓₛ / d log φ.

For a Gaussian response n(φ) is the number of rows, so it is called the effective count.

Reference: Jørgensen (1997), The Theory of Dispersion Models.
"""

import math
from functools import cache

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.linalg.observations import Dataset, Observations

# In the log of the dispersion.
_STEP = 1e-3
_FURTHEST = 100.0


def saturated_log_likelihood(part: Observations, family: Family, dispersion: float) -> float:
    """Return ℓₛ(φ): the log-likelihood of the rows if each mean equalled its response."""
    if family.joint_likelihood.is_relative:
        return family.joint_likelihood.saturated(part.response)
    return float(saturated_by_row(part, family, dispersion).sum())


def saturated_by_row(part: Observations, family: Family, dispersion: float) -> Floats:
    """Return each row's share of ℓₛ(φ)."""
    weights = part.prior_weights()
    repeats = part.frequencies_or_ones()
    if family.estimates_scale:
        ones = np.ones(part.n_rows)
        return repeats * family.saturated_log_likelihood(part.y, ones, dispersion / weights)
    if part.trials is not None:  # weights then repeat whole groups, as in R
        repeats = repeats * weights / part.trials
        weights = part.trials
    return repeats * family.saturated_log_likelihood(part.y, weights, dispersion)


def effective_count(part: Observations, family: Family, dispersion: float) -> float:
    """Return n(φ) = -2 dℓₛ / d log φ, by a central difference."""
    below = saturated_log_likelihood(part, family, dispersion * math.exp(-_STEP))
    above = saturated_log_likelihood(part, family, dispersion * math.exp(_STEP))
    return (below - above) / _STEP


def likeliest_dispersion(
    data: Dataset, family: Family, deviance: float, guess: float, n_flat: float = 0
) -> float:
    """Return the dispersion that maximises the likelihood of a fit with a positive deviance.

    `n_flat` coefficients are integrated out of it under a flat prior, as in REML.
    """
    from scipy.optimize import brentq

    @cache
    def slope(log_dispersion: float) -> float:
        dispersion = math.exp(log_dispersion)
        return deviance / dispersion - data.total(effective_count, family, dispersion) + n_flat

    # Walk uphill in growing steps until the root is bracketed.
    near = far = math.log(guess)
    step = math.copysign(0.05, slope(near))
    while slope(far) * step > 0 and abs(step) < _FURTHEST:
        near = far
        far += step
        step *= 3
    if not slope(near) * slope(far) < 0:
        return math.exp(far)
    return math.exp(brentq(slope, near, far, xtol=1e-10))
