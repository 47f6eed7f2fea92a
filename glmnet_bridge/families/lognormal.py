"""Log-normal times, whose hazard rises and then falls.

In the notation of `lifetimes.py`, ε is standard normal. The mean is exp(η + σ² / 2).
"""

import math
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.lifetimes import AcceleratedFailureTime, Term


class LogNormal(AcceleratedFailureTime):
    """Times to an event whose log is normal. Write ``Surv(time, event)``.

    A coefficient is the log of a time ratio, and the exponential of the linear predictor is the
    median time. ``dispersion=`` models the log of the scale: the standard deviation of log time.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 0, 0, 1, 1, 1]}
    >>> gb.fit("Surv(t, died) ~ x", rows, family="lognormal").params["x"].round(3).item()
    0.693
    """

    name = "lognormal"

    def _log_density(self, z: Floats) -> Term:
        return Term(-(z**2 + math.log(2 * math.pi)) / 2, z, np.ones(len(z)))

    def _log_survivor(self, z: Floats) -> Term:
        from scipy.special import erfcx, log_ndtr

        hazard = math.sqrt(2 / math.pi) / erfcx(z / math.sqrt(2))
        return Term(log_ndtr(-z), hazard, np.clip(hazard * (hazard - z), 0, 1))

    def _partial_mean(self, z: Floats, scale: Floats) -> Floats:
        from scipy.special import log_ndtr

        return np.exp(scale**2 / 2 + log_ndtr(z - scale))

    def _frozen(self, location: Floats, scale: Floats) -> Any:
        from scipy import stats

        return stats.lognorm(scale, scale=np.exp(location))

    def mean_expression(self, algebra: Algebra) -> Expression:
        location, log_scale = algebra.predictors
        return algebra.exp(location + algebra.exp(2 * log_scale) / 2)
