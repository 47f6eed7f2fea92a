"""Degrees of freedom for a model whose dispersion has coefficients, fitted by maximum likelihood.

Such a fit's standard errors are uncertain, since the dispersion is estimated, and too small, since
the residuals are. Let V be the covariance, and Eᵢ row i's expected information on the coefficients.
The row's leverage tr(V Eᵢ) has a part mᵢ from the mean and a part sᵢ from the dispersion. Row i
supplies the share

    aᵢ = c V Eᵢ V cᵀ / Σⱼ c V Eⱼ V cᵀ

of the variance v of a contrast c. With r = 1 - Σ mᵢ / n, averaging over the rows gives

    1 / d = Σ aᵢ sᵢ / r,          v's degrees of freedom, as Satterthwaite's but cautious,
    b = Σ aᵢ mᵢ / r + bias² / v,  the share by which v falls short of the squared error.

The bias is that of the dispersion's coefficients. The Wald statistic over 1 + b is referred to F on
d degrees of freedom. For the mean of a balanced Gaussian of constant variance, d = n - p and
1 + b = n / (n - p), so that test is exact. Elsewhere it is cautious. A single contrast keeps its
conventional standard error, and gets the t distribution that has the same 95% limits.

Reference: Smyth and Verbyla (1999), Adjusted likelihood methods for modelling dispersion in
generalized linear models, for the leverages.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.reference import Reference
from glmnet_bridge.likelihoods.curvature import EntryCurvature
from glmnet_bridge.likelihoods.independent import BlockDiagonal
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.parts import Parts

_GREATEST_LEVERAGE = 0.9  # beyond which a row's residual says too little for these expansions
_LEVEL = 0.975
_TYPICAL_WEIGHTS = np.array([0.7, 1.3])  # of a coefficient of the mean, and of the dispersion
# The information on a dispersion hardly depends on its estimate, so sᵢ counts for less there. This
# share is set by simulation.
_NOISE_BEYOND_MEAN = 0.25


class DispersionRule(NamedTuple):
    """Matrices among the working coefficients, whose quadratic forms are v, v / d and v b."""

    variance: Floats
    noise: Floats
    shortfall: Floats

    @classmethod
    def of(cls, data: Dataset, family: Family, estimate: Estimate) -> "DispersionRule":
        covariance = estimate.inverse_information.dense()
        sums = data.total(_weighted_information, family, estimate, covariance)
        *grams, score_bias, (n_fitted, nobs) = sums
        variance, noise, shortfall = (covariance @ gram @ covariance for gram in grams)
        bias = covariance @ score_bias
        left = 1 - n_fitted / nobs  # r
        return cls(variance, noise / left, shortfall / left + np.outer(bias, bias))

    def each(self, contrasts: Floats) -> Floats:
        """Return each contrast's degrees of freedom, or NaN if it has no variance."""
        from scipy.special import stdtrit

        variance, noise, shortfall = ((contrasts @ each * contrasts).sum(axis=1) for each in self)
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs = np.maximum(variance / np.abs(noise), 1)
            limits = stdtrit(dfs, _LEVEL) * np.sqrt(1 + np.abs(shortfall) / variance)
            return 1 / np.interp(np.log(limits), *_reciprocal_dfs_by_log_limit())

    def joint(self, contrasts: Floats) -> Reference:
        """Return the distribution of the Wald statistic of some independent contrasts."""
        if len(contrasts) == 1:
            return Reference(float(self.each(contrasts)[0]))
        reciprocal_df, shortfall = self._averages(contrasts)
        if not reciprocal_df > 0:
            return Reference(np.nan)
        return Reference(max(1 / reciprocal_df, 1.0), 1 / (1 + shortfall))

    def bartlett_factor(self) -> float:
        """Return about how many times too large a likelihood-ratio statistic is.

        For the mean of a Gaussian of constant variance, it is 1 + b + 1 / (2d) to first order.
        Here b and 1 / d are averages over all the coefficients.
        """
        is_informed = self.variance.diagonal() > 0
        reciprocal_df, shortfall = self._averages(np.eye(len(is_informed))[is_informed])
        factor = 1 + shortfall + reciprocal_df / 2
        return 1.0 if np.isnan(factor) else factor

    def _averages(self, contrasts: Floats) -> tuple[float, float]:
        """Return the means of 1 / d and of b, over independent contrasts that span these."""
        variance, noise, shortfall = (contrasts @ each @ contrasts.T for each in self)
        if not (variance.size and np.isfinite(variance).all() and (variance.diagonal() > 0).all()):
            return np.nan, np.nan
        sizes = np.sqrt(np.outer(variance.diagonal(), variance.diagonal()))
        averaging = np.linalg.pinv(variance / sizes, hermitian=True) / sizes / len(contrasts)
        return float(np.sum(averaging * noise)), float(np.sum(averaging * shortfall))


def pooled_df(df_resid: float, n_of_mean: int, n_of_dispersion: int) -> float:
    """Return what `DispersionRule.each` gives a typical contrast, from counts of coefficients.

    To first order, the rule's 1 / df is 1 / d + 2b / (z² + 1), with z the normal quantile. A
    contrast leans on rows of high leverage, so its averages of sᵢ and mᵢ exceed the plain ones.
    """
    return max(df_resid / (_TYPICAL_WEIGHTS @ [n_of_mean, n_of_dispersion]), 1.0)


@cache
def _reciprocal_dfs_by_log_limit() -> tuple[Floats, Floats]:
    from scipy.special import stdtrit

    reciprocals = np.geomspace(1e-9, 1, 2000)
    return np.log(stdtrit(1 / reciprocals, _LEVEL)), reciprocals


def _weighted_information(
    part: Observations, family: Family, estimate: Estimate, covariance: Floats
) -> tuple[Floats, ...]:
    """Return Σ Eᵢ, Σ sᵢEᵢ, Σ mᵢEᵢ, the bias of the score, and the pair Σ mᵢ and n."""
    dispersion = family.dispersion_predictor
    assert dispersion is not None
    count = len(family.predictors)
    design = part.design.rebased(estimate.basis)
    parts = Parts(design, count)
    eta = estimate.linear.linear_predictor(part.design, part.offset)
    entry = family.joint_likelihood.evaluate(eta, part.response).curvature.by_row().entry
    frequencies = part.frequencies_or_ones()

    leverages = np.zeros((count, part.n_rows))
    for (j, k), of_rows in parts.covariances(covariance).items():
        half = of_rows * entry(j, k) / (2 * frequencies)
        leverages[j] += half
        leverages[k] += half
    of_mean = np.clip(leverages[0], 0, _GREATEST_LEVERAGE)
    of_dispersion = np.clip(leverages[dispersion:].sum(axis=0), 0, _GREATEST_LEVERAGE)

    def gram(weights: Floats | float, of_others: float = 1.0) -> Floats:
        roots = np.sqrt([1.0] + [of_others] * (count - 1))
        weighted = EntryCurvature(lambda j, k: weights * roots[j] * roots[k] * entry(j, k), count)
        return BlockDiagonal(weighted, count, None).gram(design).dense()

    # A squared residual falls short by the row's leverage, and has the variance 2 if it is normal.
    score_bias = np.zeros((count, part.n_rows))
    score_errors = np.sqrt(np.abs(entry(dispersion, dispersion)) * frequencies / 2)
    score_bias[dispersion] = score_errors * (of_mean + of_dispersion)
    return (
        gram(1.0),
        gram(of_dispersion, of_others=_NOISE_BEYOND_MEAN),
        gram(of_mean),
        parts.transpose_matvec(score_bias),
        np.array([frequencies @ of_mean, frequencies.sum()]),
    )
