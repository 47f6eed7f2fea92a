"""The beta distribution, for proportions that are not counts of trials.

With mean μ and precision φ, its shapes are a = μφ and b = (1 - μ)φ, and

    log f(y) = (a - 1) log y + (b - 1) log(1 - y) - log B(a, b).

That is an exponential family in (a, b). So with ψ the digamma function, the scores in them are
log y - ψ(a) + ψ(φ) and log(1 - y) - ψ(b) + ψ(φ), and their curvature does not depend on y.

Reference: Ferrari and Cribari-Neto (2004), Beta regression for modelling rates and proportions.
"""

import math
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.dispersed import Dispersed
from glmnet_bridge.families.distributions import Continuous, RowDistribution
from glmnet_bridge.families.laws import Derivatives, Entries, Law
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import trigamma


class BetaLaw(Law):
    """A row's size multiplies its precision."""

    name = "beta"
    is_positive = True
    reads_sizes = True
    mean_range = (0.0, 1.0)
    support_text = "a response strictly between 0 and 1"
    beyond_hurdle = "family='quasibinomial' without hurdle=, for shares that reach 1"
    dispersion_name = "precision"
    variance_text = "mean (1 - mean) / (1 + precision)"

    @cached_property
    def _precision(self) -> Floats:
        return self.sizes * self.dispersion

    @cached_property
    def _shapes(self) -> tuple[Floats, Floats]:
        return self.mean * self._precision, self.complement * self._precision

    @cached_property
    def _shape_slope(self) -> Floats:
        """The slope of a in η, which is minus that of b."""
        return self._precision * self.link.inverse_derivative(self.eta)

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        from scipy.special import digamma, gammaln

        a, b = self._shapes
        log_y = np.log(y)
        log_rest = np.log1p(-y)
        log_beta = gammaln(a) + gammaln(b) - gammaln(self._precision)
        value = np.where((a > 0) & (b > 0), (a - 1) * log_y + (b - 1) * log_rest - log_beta, np.nan)
        of_total = digamma(self._precision)
        of_a = log_y - digamma(a) + of_total
        of_b = log_rest - digamma(b) + of_total
        score = [self._shape_slope * (of_a - of_b), a * of_a + b * of_b]
        if not with_curvature:
            return Derivatives(value, score, {})
        curvature = self.expected()
        curvature[0, 0] -= score[0] * self.link.log_slope_derivative(self.eta)
        curvature[0, 1] -= score[0]
        curvature[1, 1] -= score[1]
        return Derivatives(value, score, curvature)

    def expected(self) -> Entries:
        a, b = self._shapes
        of_a = trigamma(a)
        of_b = trigamma(b)
        return {
            (0, 0): self._shape_slope**2 * (of_a + of_b),
            (0, 1): self._shape_slope * (a * of_a - b * of_b),
            (1, 1): a**2 * of_a + b**2 * of_b - self._precision**2 * trigamma(self._precision),
        }

    @property
    def variance(self) -> Floats:
        return self.mean * self.complement / (1 + self._precision)

    def distribution(self) -> RowDistribution:
        from scipy import stats

        return Continuous(stats.beta(*self._shapes))

    def kl(self, y: Floats) -> Floats:
        from scipy.special import betaln, digamma

        a, b = self._shapes
        own_a = y * self._precision
        own_b = (1 - y) * self._precision
        return betaln(a, b) - betaln(own_a, own_b) + (own_a - a) * (digamma(own_a) - digamma(own_b))

    def log_dispersion_for(self, variance: float) -> float:
        return math.log(max(self.mean[0] * self.complement[0] / variance - 1, 0.1))


class Beta(Dispersed):
    """Proportions strictly between 0 and 1. The default link is the logit.

    The variance is mean (1 - mean) / (1 + precision), and ``dispersion=`` models the log precision.

    If there are zeros, add ``hurdle=``. If there are ones, do the same for 1 minus the response. If
    there are both, model the mean with the quasi-binomial.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> shares = {"y": [0.12, 0.31, 0.25, 0.52, 0.44, 0.71], "x": [1, 2, 3, 4, 5, 6]}
    >>> gb.fit("y ~ x", shares, family="beta").params.round(2).to_dict()
    {'Intercept': -2.14, 'x': 0.47, 'dispersion:Intercept': 3.64}
    """

    name = "beta"
    default_link = "logit"

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)

    @property
    def ratio_name(self) -> str | None:
        return "Ratio of mean / (1 - mean)" if self.link.name == "logit" else super().ratio_name

    def family_to_try(self, example: float) -> str:
        if example == 0:
            return "hurdle='~ 1' to model the zeros apart"
        if example == 1:
            return (
                "family='quasibinomial', which allows zeros and ones. If there are no zeros, one "
                "less the response can also be fitted with hurdle='~ 1'"
            )
        return "the response as a share of its upper limit, such as I(percent / 100)"
