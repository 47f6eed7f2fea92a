"""Quantile residuals, which are standard normal if the model is right (Dunn and Smyth 1996).

The residual of a response y is Φ⁻¹(P(Y < y) + U P(Y = y)), with U uniform on (0, 1).
"""

from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError


class TailChances(NamedTuple):
    """Each row's chances of a lower response, of the one observed, and of a higher one."""

    below: Floats
    at: Floats
    above: Floats

    @classmethod
    def of_counts(cls, distribution: Any, counts: Floats) -> "TailChances":
        """Read the chances from one of SciPy's discrete distributions."""
        return cls(distribution.cdf(counts - 1), distribution.pmf(counts), distribution.sf(counts))

    @classmethod
    def of_amounts(cls, distribution: Any, y: Floats) -> "TailChances":
        """Read the chances from one of SciPy's continuous distributions."""
        return cls(distribution.cdf(y), np.zeros(len(y)), distribution.sf(y))

    def residuals(self, rng: np.random.Generator) -> Floats:
        """Return the residuals, each from the smaller tail, which keeps its digits."""
        from scipy.special import ndtri

        share = rng.random(len(self.at))
        lower = self.below + share * self.at
        upper = self.above + (1 - share) * self.at
        return np.where(lower < upper, ndtri(lower), -ndtri(upper))


def whole_counts(counts: Floats) -> Floats:
    whole = np.rint(counts)
    if not np.allclose(counts, whole, rtol=1e-9, atol=1e-6):
        raise DataError(
            "Quantile residuals need the response times its weight, and any trials, to be whole "
            "numbers. Use resid_deviance."
        )
    return whole
