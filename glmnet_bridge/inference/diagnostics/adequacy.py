"""One-number checks of a fit: overdispersion, and pseudo R².

The score test of overdispersion sums, over counts y with means μ and variances V,

    (y - μ)² - V′(μ)(y - μ) - V,

which has a mean of zero under the model. Fitting shrinks a squared residual by its leverage times
V, so that is added back. The sum is referred to a chi-squared distribution of matching moments.

Reference: Dean (1992), Testing for overdispersion in Poisson and binomial regression models.
"""

import math
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.leverage import glm_leverages, score_and_weight
from glmnet_bridge.inference.goodness import Goodness
from glmnet_bridge.inference.summary import format_pvalue
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.inference.tests.submodels import FullModel
from glmnet_bridge.linalg.observations import Observations

_SHORT_NAMES = {"cs": "cox-snell", "mcf": "mcfadden"}
# Beyond these, the Pearson ratio and the p-value may seem to disagree.
_SMALL_RATIO = 1.1
_LARGE_RATIO = 1.2
_LEVEL = 0.05


@dataclass(frozen=True, repr=False)
class Overdispersion:
    """Whether counts vary more than the Poisson or the binomial allows.

    Attributes
    ----------
    ratio : float
        Pearson's statistic over the residual degrees of freedom: about 1 if they do not.
    statistic, df, pvalue : float
        Dean's score test, corrected for leverage and referred to a matching chi-squared
        distribution. Unlike a test of `ratio`, it holds when the means are small. Where the two
        seem to disagree, the printed result says why.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> gb.fit("y ~ 1", {"y": [0, 1, 9, 2, 0, 12]}, family="poisson").overdispersion_test()
    <Overdispersion: Pearson chi2 / df = 6.7, score test p = 3.0e-06>
    """

    ratio: float
    statistic: float
    df: float
    pvalue: float

    def __repr__(self) -> str:
        return (
            f"<Overdispersion: Pearson chi2 / df = {self.ratio:.3g}, "
            f"score test p = {format_pvalue(self.pvalue)}{self._disagreement()}>"
        )

    def _disagreement(self) -> str:
        if self.ratio > _LARGE_RATIO and self.pvalue > _LEVEL:
            return (
                ". The p-value is not a test of the ratio, which chance or a few events in rows "
                "with tiny means can inflate. See resid_pearson for such rows; cov_type='HC1' "
                "allows for them"
            )
        if self.ratio < _SMALL_RATIO and self.pvalue < _LEVEL:
            return (
                ". The p-value is not a test of the ratio, which counts all rows alike: the "
                "score test looks most at the rows with large means"
            )
        return ""


def overdispersion(fit: FullModel, pearson_chi2: float, df_resid: float) -> Overdispersion:
    if not fit.family.has_overdispersion_test:
        raise ValueError(
            f"The {fit.family.name} family has its own parameter for spread. This test is for "
            "Poisson and grouped binomial fits."
        )
    excess, mean, half_variance = fit.data.total(_excess_variance, fit.family, fit.estimate)
    if not half_variance > 0 or df_resid <= 0:
        raise DataError(
            "Overdispersion cannot be seen in single binary outcomes, or with no residual "
            "degrees of freedom. For correlated outcomes, pass cluster= to the fit."
        )
    df = mean**2 / half_variance
    statistic = max(df * (1 + excess / mean), 0.0)
    return Overdispersion(pearson_chi2 / df_resid, statistic, df, float(upper_tail(statistic, df)))


def _excess_variance(part: Observations, family: Family, estimate: Estimate) -> Floats:
    """Return the score's sum, and the mean and half the variance of the chi-squared it matches."""
    eta = estimate.linear_predictor(part.design, part.offset)
    size = part.prior_weights()
    residual, variance = family.residual_and_variance(part.y, eta)
    residual = size * residual
    variance = size * variance
    variance_slope, informative = np.ones((2, part.n_rows))
    if family.response_kind == "binomial":
        variance_slope = 1 - 2 * family.link.inverse(eta)
        informative = np.maximum(1 - 1 / size, 0)
    _, weight = score_and_weight(part, family, estimate)
    leverages = glm_leverages(part, estimate, weight)
    excess = np.where(informative > 0, residual**2 - variance_slope * residual - variance, 0)
    expected = variance * informative
    terms = [excess + leverages * expected, expected * (1 - leverages)]
    return np.array([*terms, terms[1] * variance]) @ part.frequencies_or_ones()


def pseudo_rsquared(
    kind: str, deviance: float, sums: Goodness, nobs: float, family: Family
) -> float:
    check_choice("kind", kind, (*_SHORT_NAMES, *_SHORT_NAMES.values(), "nagelkerke", "deviance"))
    kind = _SHORT_NAMES.get(kind, kind)
    discrete = not family.estimates_scale
    saturates = family.has_saturated_model
    if kind != "deviance" and (math.isnan(sums.llf) or not (discrete or kind == "cox-snell")):
        raise ValueError(
            f"kind={kind!r} needs the likelihood of {'a' if kind == 'cox-snell' else 'a discrete'} "
            "response, which this family lacks. Use kind='deviance'."
        )
    has_kind = saturates or (kind == "deviance" and family.has_divergence_at_dispersion)
    if kind != "cox-snell" and not has_kind:
        raise ValueError(f"kind={kind!r} needs a family with a saturated model. Use kind='cs'.")
    if not sums.null_deviance:
        return math.nan
    if kind == "deviance":
        return 1 - deviance / sums.null_deviance
    if kind == "mcfadden":
        return 1 - sums.llf / sums.llnull
    with np.errstate(over="ignore"):
        cox_snell, largest_possible = -np.expm1(
            2 / nobs * np.array([sums.llnull - sums.llf, sums.llnull])
        )
    return float(cox_snell / largest_possible if kind == "nagelkerke" else cox_snell)
