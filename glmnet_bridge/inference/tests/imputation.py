"""Rubin's rules, which pool the estimates from several imputations of one table."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.wald import critical_value, critical_values


class Pooled(NamedTuple):
    """`share` is the part of each variance that is due to the missing values."""

    estimates: Floats
    errors: Floats
    dfs: Floats
    share: Floats

    @property
    def missing_information(self) -> Floats:
        return self.share + (1 - self.share) * 2 / (self.dfs + 3)


def rubin(estimates: Floats, variances: Floats, complete_df: Floats | float) -> Pooled:
    """Pool a row of estimates and variances for each imputation, with Barnard and Rubin's df."""
    count = len(estimates)
    with np.errstate(divide="ignore", invalid="ignore"):
        between = (1 + 1 / count) * estimates.var(axis=0, ddof=1)
        total = variances.mean(axis=0) + between
        share = np.where(total == 0, 0.0, between / total)
        dfs = 1 / (share**2 / (count - 1) + _over_observed_df(share, complete_df))
        return Pooled(estimates.mean(axis=0), np.sqrt(total), dfs, share)


def pooled_wald_test(gaps: Floats, within: Floats, complete_df: float) -> JointTest:
    """Return Li, Raghunathan and Rubin's (1991) test, D1, that some rows of estimates are zero.

    `within` is their average covariance. The denominator's degrees of freedom are limited by the
    complete data's, in the way that Barnard and Rubin limit those of one estimate.
    """
    (count, size) = gaps.shape
    mean = gaps.mean(axis=0)
    scale = np.sqrt(within.diagonal())
    stacked = np.vstack([mean, gaps - mean]) / scale
    squares = np.sum(
        stacked.T * solve(within / np.outer(scale, scale), stacked.T, assume_a="pos"), 0
    )
    total = size * (count - 1)
    increase = (1 + 1 / count) * squares[1:].sum() / total
    share = increase / (1 + increase)
    with np.errstate(divide="ignore"):
        if total > 4 and size > 1:
            df = 4 + (total - 4) * (1 + (1 - 2 / total) / increase) ** 2
        else:
            df = total * (1 + 1 / size) / (2 * share**2)
        df = 1 / (1 / df + _over_observed_df(share, complete_df))
    return JointTest("Pooled Wald test", squares[0] / (size * (1 + increase)), size, float(df))


def pooled_pvalues(pvalues: Floats, size: float) -> JointTest:
    """Pool the imputations' tests, each on about `size` degrees of freedom, by the rule D2.

    It needs no common coefficients, which smooths lack. Each p-value is read as that of a
    chi-squared statistic d, and the spread of √d estimates the relative increase r in variance.

    Reference: Li, Meng, Raghunathan and Rubin (1991), Significance levels from repeated p-values
    with multiply-imputed data.
    """
    from scipy.special import chdtri

    count = len(pvalues)
    statistics = chdtri(size, np.maximum(pvalues, np.finfo(float).tiny))
    increase = (1 + 1 / count) * np.sqrt(statistics).var(ddof=1)
    excess = statistics.mean() / size - (count + 1) / (count - 1) * increase
    # Identical imputations have r = 0, and F then has a vast denominator.
    df = size ** (-3 / count) * (count - 1) * (1 + 1 / max(increase, 1e-6)) ** 2
    return JointTest("Pooled test", float(np.maximum(excess / (1 + increase), 0)), size, float(df))


def _over_observed_df(share: Floats, complete_df: Floats | float) -> Floats:
    return (1 + 2 / (complete_df + 1)) / (complete_df * (1 - share))


def pooled_limits(centre: Floats, intervals: Floats, alpha: float) -> Floats:
    """Pool intervals that need not be symmetric, about a `centre`.

    `intervals` is indexed by imputation, quantity, and then the estimate and its two limits. Each
    side gives a standard error, which already allows for the complete data's degrees of freedom.
    """
    estimates = intervals[:, :, 0]
    limits = []
    for column, sign in ((1, -1), (2, 1)):
        errors = (intervals[:, :, column] - estimates) / critical_value(alpha)
        pooled = rubin(estimates, errors**2, math.inf)
        limits.append(centre + sign * critical_values(alpha, pooled.dfs) * pooled.errors)
    return np.column_stack(limits)
