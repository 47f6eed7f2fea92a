"""The Gaussian, gamma, inverse Gaussian and Tweedie distributions, with a dispersion for each row.

Let τ be the log of a row's precision: its size over its dispersion φ. With d the unit deviance and
A(y, τ) the log-density where the mean equals y,

    log f(y) = A(y, τ) - exp(τ) d / 2.

The family of one mean supplies d and its derivatives in η, and each law here supplies A. The mean
and the precision are orthogonal: their expected cross-derivative is zero.

Reference: Smyth (1989), Generalized linear models with varying dispersion.
"""

import math
from abc import abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families.continuous import Gamma, Gaussian, InverseGaussian, Tweedie
from glmnet_bridge.families.distributions import RowDistribution
from glmnet_bridge.families.exponential import CompiledFamily
from glmnet_bridge.families.laws import Derivatives, Entries, Law
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import digamma_excess, log_factorial_excess
from glmnet_bridge.families.tweedie_density import log_series
from glmnet_bridge.likelihoods.base import Curvature

#: A, its slope in τ, and minus its second derivative.
_AtMean = tuple[Floats, Floats | float, Floats | float]


class ExponentialLaw(Law):
    """An exponential dispersion model."""

    reads_sizes = True
    #: The slope of τ in the log of the dispersion parameter.
    _precision_slope: ClassVar[float] = -1.0

    @property
    @abstractmethod
    def _family(self) -> CompiledFamily:
        """The family of one mean that has this law's deviance."""

    @abstractmethod
    def _at_mean(self, y: Floats) -> _AtMean: ...

    @property
    def _precision_information(self) -> Floats | float:
        """The expected information on τ."""
        return 0.5

    @cached_property
    def _precision(self) -> Floats:
        return self.sizes * self.dispersion**self._precision_slope

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        deviance, slope, curvature = self._family.row_terms(y, self.eta, None, Curvature.OBSERVED)
        at_mean, at_mean_slope, at_mean_curvature = self._at_mean(y)
        misfit = self._precision * deviance / 2
        factor = self._precision_slope
        score = [self._precision * slope, factor * (at_mean_slope - misfit)]
        entries = {
            (0, 0): self._precision * curvature,
            (0, 1): -factor * score[0],
            (1, 1): factor**2 * (at_mean_curvature + misfit),
        }
        return Derivatives(at_mean - misfit, score, entries)

    def expected(self) -> Entries:
        zeros = np.zeros(len(self.eta))
        return {
            (0, 0): self.link.inverse_derivative(self.eta) ** 2 / self.variance,
            (0, 1): zeros,
            (1, 1): zeros + self._precision_slope**2 * self._precision_information,
        }

    @property
    def variance(self) -> Floats:
        return self._family.variance(self.mean) / self._precision

    def distribution(self) -> RowDistribution:
        precision = np.broadcast_to(self._precision, len(self.eta))
        return self._family.distribution(self.eta, precision)

    def kl(self, y: Floats) -> Floats:
        return self._family.kl_by_row(y, self.eta, self._precision)

    def log_dispersion_for(self, variance: float) -> float:
        at_unit_dispersion = float(self._family.variance(self.mean)[0])
        return math.log(at_unit_dispersion / variance) / self._precision_slope


class GaussianLaw(ExponentialLaw):
    name = "gaussian"
    mean_range = (-np.inf, np.inf)
    support_text = "a finite response"
    dispersion_name = "standard deviation"
    _precision_slope = -2.0

    @property
    def _family(self) -> CompiledFamily:
        return Gaussian(self.link)

    def _at_mean(self, y: Floats) -> _AtMean:
        return np.log(self._precision / (2 * np.pi)) / 2, 0.5, 0.0

    @classmethod
    def is_fitted_by_equations(cls, link: Link) -> bool:
        """Repeated measures are fitted by REML, which unlike GEE allows for dropout at random."""
        return link.name != "identity"


class GammaLaw(ExponentialLaw):
    name = "gamma"
    is_positive = True
    dispersion_name = "shape"
    variance_text = "mean^2 / shape"
    _precision_slope = 1.0

    @property
    def _family(self) -> CompiledFamily:
        return Gamma(self.link)

    def _at_mean(self, y: Floats) -> _AtMean:
        shape = self._precision
        excess, excess_slope = digamma_excess(shape)
        slope = -shape * excess
        value = np.log(shape / y) - log_factorial_excess(shape)
        return value, slope, shape**2 * excess_slope - slope

    @property
    def _precision_information(self) -> Floats:
        return self._precision**2 * digamma_excess(self._precision)[1]


class InverseGaussianLaw(ExponentialLaw):
    name = "inverse_gaussian"
    is_positive = True
    variance_text = "dispersion x mean^3"

    @property
    def _family(self) -> CompiledFamily:
        return InverseGaussian(self.link)

    def _at_mean(self, y: Floats) -> _AtMean:
        return np.log(self._precision / (2 * np.pi * y**3)) / 2, 0.5, 0.0


class TweedieLaw(ExponentialLaw):
    """Its third parameter is the power, which is given, and lies between 1 and 2."""

    name = "tweedie"
    support_text = "a response of zero or more"
    variance_text = "dispersion x mean^power"
    third_name = "power"

    @classmethod
    def supports(cls, y: Floats) -> Mask:
        return y >= 0

    @classmethod
    def measure(cls) -> str:
        return "amounts with zeros"

    @classmethod
    def check_settings(cls, link: Link, third: float | str | None) -> None:
        if third == "auto":
            raise ValueError(
                "dispersion= needs a given power. Estimate it in a fit without dispersion=, and "
                "pass that fit's family."
            )
        if not (isinstance(third, float) and 1 < third < 2):
            raise ValueError(
                f"dispersion= needs a Tweedie power between 1 and 2; got {third}. For 2, pass "
                "family='gamma', and for 3, family='inverse_gaussian'."
            )

    @property
    def _power(self) -> float:
        assert isinstance(self.third, float)
        return self.third

    @property
    def _family(self) -> CompiledFamily:
        return Tweedie(self.link, power=self._power)

    def _claim_rate(self, mean: Floats) -> Floats:
        return self._precision * mean ** (2 - self._power) / (2 - self._power)

    def _at_mean(self, y: Floats) -> _AtMean:
        is_positive = y > 0  # at a mean of zero, a zero is certain
        value, slope, second = np.zeros((3, len(y)))
        log_claims = np.log(self._claim_rate(y)[is_positive])
        series = log_series(log_claims, self._power)
        value[is_positive] = series[0] - np.log(y[is_positive])
        slope[is_positive] = series[1]
        second[is_positive] = series[2]
        return value, slope, -second

    @property
    def _precision_information(self) -> Floats:
        """An approximation that is exact for very few claims, and for very many."""
        return 1 / (2 + (self._power - 1) / self._claim_rate(self.mean))
