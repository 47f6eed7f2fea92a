"""The negative binomial whose variance is linear in its mean: μ (1 + φ).

It is the usual negative binomial with θ = μ / φ. So log θ = η - log φ under the log link, and its
derivatives follow from that law's by the chain rule.

Reference: Cameron and Trivedi (1986), Econometric models based on count data.
"""

import math
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.dispersed import Dispersed
from glmnet_bridge.families.distributions import RowDistribution
from glmnet_bridge.families.laws import CountLaw, Derivatives, Entries, NegativeBinomialLaw
from glmnet_bridge.families.links import Link

_STEP = 0.5  # of the trapezoid rule in log t, which leaves errors of about 1e-8
_REACH = 18.0  # in log t, below the integrand's scale


class NegativeBinomial1Law(CountLaw):
    name = "negative_binomial_1"
    variance_text = "mean (1 + dispersion)"
    simpler_name = "poisson"
    simpler_limit = (
        -np.inf,
        "the counts show no overdispersion, so the dispersion is zero and they are Poisson. Pass "
        "family='poisson'.",
    )

    @cached_property
    def _quadratic(self) -> NegativeBinomialLaw:
        return NegativeBinomialLaw(self.link, self.eta, self.eta - np.log(self.dispersion))

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        return _restated(self._quadratic.observed(y, with_curvature))

    def at_zero(self, with_curvature: bool) -> Derivatives:
        return _restated(self._quadratic.at_zero(with_curvature))

    def expected(self) -> Entries:
        return _restated_entries(self._quadratic.expected())

    @property
    def variance(self) -> Floats:
        return self.mean * (1 + self.dispersion)

    def distribution(self) -> RowDistribution:
        return self._quadratic.distribution()

    def kl(self, y: Floats) -> Floats:
        """With a = y / φ, b = μ / φ and G the generating function at the mean y, it is

            (b - a) log(1 + φ) + ∫ (exp(-bt) - exp(-at)) (1 - G(exp(-t))) / (1 - exp(-t)) dt / t,

        over t > 0, by Malmstén's integral for log Γ.
        """
        own = y / self.dispersion
        fitted = self.mean / self.dispersion
        divergence = (fitted - own) * np.log1p(self.dispersion)
        if not len(at := np.flatnonzero(y)):
            return divergence
        own = own[at]
        fitted = fitted[at]
        dispersion = np.broadcast_to(self.dispersion, len(y))[at]
        least = np.maximum(np.minimum(own, fitted), 1e-30)
        gap = np.abs(own - fitted)
        scale = (1 + np.maximum(own, fitted)) * (1 + dispersion)
        t = 40 / least
        integral = np.zeros(len(at))
        for _ in range(math.ceil(min(np.log(t * scale).max() + _REACH, 150) / _STEP)):
            one_less_s = -np.expm1(-t)
            one_less_generating = -np.expm1(-own * np.log1p(dispersion * one_less_s))
            integral -= np.exp(-least * t) * np.expm1(-gap * t) * one_less_generating / one_less_s
            t *= math.exp(-_STEP)
        divergence[at] += _STEP * np.sign(own - fitted) * integral
        return divergence

    def log_dispersion_for(self, variance: float) -> float:
        return math.log(max(variance / self.mean[0] - 1, 0.1))

    @classmethod
    def positive_expression(
        cls, algebra: Algebra, mean: Expression, dispersion: Expression
    ) -> Expression:
        return algebra.one_less_exp_of_minus(mean * (algebra.log1p(dispersion) / dispersion))


def _restated(terms: Derivatives) -> Derivatives:
    """Turn derivatives in (η, log θ) into ones in (η, log φ)."""
    of_mean, of_theta = terms.score
    return Derivatives(
        terms.value, [of_mean + of_theta, -of_theta], _restated_entries(terms.curvature)
    )


def _restated_entries(entries: Entries) -> Entries:
    if not entries:
        return entries
    return {
        (0, 0): entries[0, 0] + 2 * entries[0, 1] + entries[1, 1],
        (0, 1): -entries[0, 1] - entries[1, 1],
        (1, 1): entries[1, 1],
    }


class NegativeBinomial1(Dispersed):
    """Counts with variance mean (1 + dispersion), under the log link.

    It has the quasi-Poisson's variance, and also a likelihood.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> counts = {"y": [0, 4, 1, 9, 2, 14], "x": [0, 0, 0, 1, 1, 1]}
    >>> gb.fit("y ~ x", counts, family="negative_binomial_1").params.round(2).to_dict()
    {'Intercept': 0.62, 'x': 1.48, 'dispersion:Intercept': 0.75}
    """

    name = "negative_binomial_1"
    default_link = "log"

    def __init__(self, link: str | Link | None = None) -> None:
        super().__init__(link)

    def family_to_try(self, example: float) -> str:
        return "family='quasipoisson'" if example > 0 else super().family_to_try(example)
