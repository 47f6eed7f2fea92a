"""Weibull times, whose hazard is a power of time.

In the notation of `lifetimes.py`, ε has the extreme-value distribution, with log S(z) = -exp(z).
The Weibull's shape is 1 / σ, and its mean is exp(η) Γ(1 + σ).
"""

import math
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.lifetimes import AcceleratedFailureTime, Term

#: Stirling's series for log Γ(x) has these coefficients of 1 / x, 1 / x³ and so on.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680)
_SHIFT = 10  # of x, from which they give twelve digits


class Weibull(AcceleratedFailureTime):
    """Times whose hazard rises or falls as a power of time. Write ``Surv(time, event)``.

    A coefficient is the log of a time ratio. ``dispersion=`` models the log of the scale, which is
    one over the Weibull's shape. Where the scale is constant, hazards are proportional too, and a
    log hazard ratio is minus the coefficient over the scale.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 0, 0, 1, 1, 1]}
    >>> gb.fit("Surv(t, died) ~ x", rows, family="weibull").params["x"].round(3).item()
    0.693
    """

    name = "weibull"

    def _log_density(self, z: Floats) -> Term:
        hazard = np.exp(z)
        return Term(z - hazard, hazard - 1, hazard)

    def _log_survivor(self, z: Floats) -> Term:
        hazard = np.exp(z)
        return Term(-hazard, hazard, hazard)

    def _partial_mean(self, z: Floats, scale: Floats) -> Floats:
        from scipy.special import gamma, gammainc

        return gamma(1 + scale) * gammainc(1 + scale, np.exp(z))

    def _frozen(self, location: Floats, scale: Floats) -> Any:
        from scipy import stats

        return stats.weibull_min(1 / scale, scale=np.exp(location))

    def mean_expression(self, algebra: Algebra) -> Expression:
        """Write out the gamma function too, which few databases have."""
        location, log_scale = algebra.predictors
        scale = algebra.exp(log_scale)
        x = scale + _SHIFT
        series = _STIRLING[-1]
        for coefficient in _STIRLING[-2::-1]:
            series = coefficient + series / (x * x)
        log_gamma = (x - 0.5) * algebra.log1p(x - 1) - x + math.log(2 * math.pi) / 2 + series / x
        # Γ(σ + 10) = (σ + 9) ... (σ + 1) Γ(σ + 1)
        rising = math.prod((scale + k for k in range(2, _SHIFT)), start=scale + 1)
        return algebra.exp(location + log_gamma) / rising
