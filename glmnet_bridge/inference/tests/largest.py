"""The distribution of the largest of several correlated t statistics, in absolute value.

Let Z be standard normal statistics, and T = Z / s, where ν s² is chi-squared on ν degrees of
freedom. With G(c) = P(max |Z| > c),

    P(max |T| > c) = E G(c s).

G is tabulated once. It is known as an integral for all the differences among k means (Tukey). For
any other correlation matrix R = A Aᵀ of rank r, write Z = A u ρ, with u uniform on the sphere and
ρ² chi-squared on r degrees of freedom. Then G(c) = E P(ρ > c / max |A u|), which is averaged over
a fixed quasi-random set of directions. That gives Dunnett's test, and simultaneous bands.

Reference: Genz and Bretz (2009), Computation of Multivariate Normal and t Probabilities.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.tests.wald import critical_value, two_sided_pvalues

_KNOTS = np.linspace(0, 36, 721)  # beyond which a normal tail underflows
_N_DIRECTIONS = 2**15
_DIRECTIONS_AT_ONCE = 2**11
_N_BINS = 512
_N_SCALES = 600
_NEGLIGIBLE_SHARE = 1e-7  # of the variance, in an axis that is left out
_AS_GOOD_AS_NORMAL = 1e8  # degrees of freedom


@dataclass(frozen=True)
class LargestT:
    """The largest of `count` statistics.

    `log_excess` gives log G(c) less the log of one statistic's tail, and is smooth and bounded.
    """

    count: float
    log_excess: Callable[[Floats], Floats]

    @classmethod
    def of_pairs(cls, count: int) -> Self:
        """Take the statistics to be all the differences among some independent, equal means."""
        from scipy.special import ndtr

        n_means = (1 + math.sqrt(1 + 8 * count)) / 2
        ranges = math.sqrt(2) * _KNOTS[:, None]
        # Integrate over the highest mean. Some other is then more than the range below it.
        steps, width = np.linspace(-9, 9, 361, retstep=True)
        highest = ranges / 2 + steps
        below = ndtr(highest)
        with np.errstate(divide="ignore"):
            log_all_near = (n_means - 1) * np.log1p(-ndtr(highest - ranges) / below)
        normal = np.exp(-(highest**2) / 2) / math.sqrt(2 * math.pi)
        density = n_means * normal * below ** (n_means - 1)
        return cls._of_tails(count, width * np.sum(-density * np.expm1(log_all_near), axis=1))

    @classmethod
    def of_covariance(cls, covariance: Floats) -> Self:
        """Take the statistics of estimates with this covariance, whose variances are positive."""
        from scipy.special import chdtrc

        errors = np.sqrt(covariance.diagonal())
        variances, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
        is_kept = variances > _NEGLIGIBLE_SHARE * variances[-1]
        root = (axes[:, is_kept] * np.sqrt(variances[is_kept]))[:, ::-1]
        rank = root.shape[1]
        reaches = _reaches(root)
        # Directions of nearly the same reach are taken together.
        counts, _ = np.histogram(np.round(reaches, 9), _N_BINS)
        sums, _ = np.histogram(np.round(reaches, 9), _N_BINS, weights=reaches)
        typical = sums[counts > 0] / counts[counts > 0]
        tails = chdtrc(rank, (_KNOTS[:, None] / typical) ** 2) @ counts[counts > 0] / len(reaches)
        return cls._of_tails(len(errors), tails)

    @classmethod
    def _of_tails(cls, count: int, tails: Floats) -> Self:
        from scipy.interpolate import PchipInterpolator

        # The far tail of a finite set of directions is too light. Bonferroni's bound holds there.
        excess = tails / two_sided_pvalues(_KNOTS)
        excess = np.maximum.accumulate(np.clip(excess, 1, count))
        return cls(count, PchipInterpolator(_KNOTS, np.log(excess)))

    def pvalue(self, statistic: float, df: float) -> float:
        """Return the chance that the largest statistic exceeds this one, in absolute value."""
        scales, weights = _scales(df)
        normal = abs(statistic) * scales
        excess = np.exp(self.log_excess(np.minimum(normal, _KNOTS[-1])))
        mixed = float(weights @ (excess * two_sided_pvalues(normal)))
        single = float(two_sided_pvalues(np.array(statistic), df))
        return min(max(mixed, single), self.count * single, 1.0)

    def critical_value(self, alpha: float, df: float) -> float:
        from scipy.optimize import brentq

        if not df > 0:
            return math.nan
        # The answer lies between that for one statistic and Bonferroni's.
        low = 0.99 * critical_value(alpha, df)
        high = 1.01 * critical_value(alpha / self.count, df)
        return float(brentq(lambda value: self.pvalue(value, df) - alpha, low, high))

    def critical_values(self, alpha: float, dfs: Floats) -> Floats:
        distinct, places = np.unique(dfs, return_inverse=True)
        return np.array([self.critical_value(alpha, df) for df in distinct.tolist()])[places]


def _reaches(root: Floats) -> Floats:
    """Return max |A u| for each of the directions u."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    points = qmc.Sobol(root.shape[1], seed=0)
    reaches = []
    for _ in range(_N_DIRECTIONS // _DIRECTIONS_AT_ONCE):
        normal = ndtri(np.clip(points.random(_DIRECTIONS_AT_ONCE), 1e-12, 1 - 1e-12))
        reaches.append(np.abs(normal @ root.T).max(axis=1) / np.linalg.norm(normal, axis=1))
    return np.concatenate(reaches)


def _scales(df: float) -> tuple[Floats, Floats]:
    """Return nodes and weights for a mean over s, by the trapezoidal rule in log s."""
    from scipy.special import gammainccinv, gammaincinv

    if df > _AS_GOOD_AS_NORMAL:
        return np.ones(1), np.ones(1)
    lowest = max(gammaincinv(df / 2, 1e-30), 1e-60)
    highest = gammainccinv(df / 2, 1e-16)
    log_squares = np.linspace(math.log(2 * lowest / df), math.log(2 * highest / df), _N_SCALES)
    weights = np.exp(df / 2 * (log_squares - np.expm1(log_squares)))
    return np.exp(log_squares / 2), weights / weights.sum()
