"""The interval for the log of a mean that is averaged over groups, under the log link.

That log is about η + σ² / 2. With few groups the estimate of σ² is skewed, so a symmetric interval
falls short. Let D be the variances' share of the log, with the standard error s. As a multiple of
chi-squared on ν degrees of freedom, it has the margins

    s √(ν / 2) |ν / χ²ᵥ − 1|,

at the two quantiles of χ²ᵥ. They lie about REML's estimate of D. On each side, the margin of D and
that of the rest are added in squares.

Reference: Zou and Donner (2008), Construction of confidence limits about effect measures: a general
approach.
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats

_AS_NORMAL = 1e6  # degrees of freedom


class VarianceSkew(NamedTuple):
    """The variances' share D of each of some log means.

    Attributes
    ----------
    fitted, restricted : array
        D as the fit estimates it, and as REML does.
    errors : array
        Its standard error s.
    n_groups : int
        The number of groups in the grouping that has fewest.
    """

    fitted: Floats
    restricted: Floats
    errors: Floats
    n_groups: int

    def log_margins(
        self, log_errors: Floats, dfs: Floats | float, tails: Floats | float
    ) -> tuple[Floats, Floats]:
        """Return how far the limits lie below and above logs that have these standard errors.

        Each limit leaves out the probability in `tails`.
        """
        from scipy.special import chdtri, stdtrit

        dfs = np.minimum(dfs, _AS_NORMAL)
        of_rest = stdtrit(dfs, tails) ** 2 * np.maximum(log_errors**2 - self.errors**2, 0)
        with np.errstate(divide="ignore", invalid="ignore"):  # Satterthwaite's ν = 2 (D / s)²
            by_moments = np.where(self.errors > 0, 2 * (self.restricted / self.errors) ** 2, 0)
        # Near zero, a variance errs as the groups' mean square does, which has more df than it.
        between_groups = np.clip(dfs, 1, max(self.n_groups - 1, 1))
        df = np.minimum(np.maximum(by_moments, between_groups), _AS_NORMAL)
        size = self.errors * np.sqrt(df / 2)
        shortfall = self.restricted - self.fitted
        below = size * (1 - df / chdtri(df, tails)) - shortfall
        above = size * (df / chdtri(df, 1 - tails) - 1) + shortfall
        return np.sqrt(of_rest + np.maximum(below, 0) ** 2), np.sqrt(of_rest + above**2)
