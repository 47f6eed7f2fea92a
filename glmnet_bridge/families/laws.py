"""The distributions that a two-part family can have beside its zeros.

Each is made for some rows, from their linear predictor η and the log of any shape. Derivatives are
in those two, in that order. The counts have μ = exp(η), and log-likelihoods

    Poisson             y η - μ - log y!
    negative binomial   -θ log(1 + μ/θ) + y (η - log(1 + μ/θ)) + Σ log(1 + k/θ) - log y!,

where the sum is over k = 0, ..., y - 1. In that form no term grows with θ, so the Poisson is
reached without cancellation (Lawless 1987). A gamma of shape ν, with unit deviance d, has

    ν (log ν - 1 - d/2) - log Γ(ν) - log y.
"""

import math
from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.continuous import Gamma
from glmnet_bridge.families.discrete import (
    Poisson,
    negative_binomial_kl,
    negative_binomial_saturated,
    theta_residual_terms,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import digamma_excess, log_factorial_excess
from glmnet_bridge.likelihoods.base import Curvature

#: The entries (j, k) of each row's symmetric matrix, for j <= k.
Entries = dict[tuple[int, int], Floats]
_MOST_TABULATED = 20_000
_NEARLY_NORMAL = 1e3  # a theta from which a normal approximation gives its information
_LOG_MEANS = np.arange(-10, 16.05, 0.1)


class Derivatives(NamedTuple):
    """Each row's log-likelihood, its gradient, and minus its Hessian if that was asked for."""

    value: Floats
    score: list[Floats]
    curvature: Entries


class Law(ABC):
    """A distribution for each of some rows. `size` counts the parameters that are estimated."""

    def __init__(self, link: Link, eta: Floats, log_shape: Floats | float | None) -> None:
        """`log_shape` is an array if it is estimated, and a number if it is given."""
        self.link = link
        self.eta = eta
        self.mean = link.inverse(eta)
        self._log_shape = log_shape
        self.size = 1 + isinstance(log_shape, np.ndarray)
        if isinstance(log_shape, np.ndarray) and len(eta) and not np.ptp(log_shape):
            log_shape = log_shape[0]  # as it always is, unless rows of several fits are pooled
        self.shape = np.exp(np.inf if log_shape is None else log_shape)

    def at(self, eta: Floats) -> "Law":
        """Return the same distribution, with the same shape, at other linear predictors."""
        return type(self)(self.link, eta, self._log_shape)

    @abstractmethod
    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Return the log-likelihood of these responses, with its derivatives."""

    @abstractmethod
    def expected(self) -> Entries:
        """Return the expected information."""

    @abstractmethod
    def at_zero(self, with_curvature: bool) -> Derivatives:
        """Do as `observed` does, for a response of zero."""

    @property
    @abstractmethod
    def variance(self) -> Floats: ...

    @abstractmethod
    def frozen(self) -> Any:
        """Return SciPy's distribution."""


class PoissonLaw(Law):
    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        value = y * self.eta - self.mean - _log_factorials(y)
        if len(large := np.flatnonzero(y > _MOST_TABULATED)):  # whose terms above would cancel
            divergence = Poisson()._kl(y[large], self.eta[large], self.link)
            value[large] = -divergence - log_factorial_excess(y[large])
        return Derivatives(value, [y - self.mean], self.expected())

    def expected(self) -> Entries:
        return {(0, 0): self.mean}

    def at_zero(self, with_curvature: bool) -> Derivatives:
        return Derivatives(-self.mean, [-self.mean], self.expected())

    @property
    def variance(self) -> Floats:
        return self.mean

    def frozen(self) -> Any:
        from scipy import stats

        return stats.poisson(self.mean)


class NegativeBinomialLaw(Law):
    """Its formulas keep their digits as theta grows towards the Poisson."""

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        if np.ndim(self.shape) == 0 and y.max(initial=0) <= _MOST_TABULATED:
            return self._from_table(y, with_curvature)
        return self._from_saturated(y, with_curvature)

    def _from_saturated(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Measure from the fit whose means are the counts, so that no large terms cancel."""
        theta = self.shape
        mean = self.mean
        share, rest, _ = self._shares
        value = negative_binomial_saturated(y, theta)
        value -= negative_binomial_kl(y, mean, self.eta, theta)
        gains = digamma_excess(y + theta) - digamma_excess(np.atleast_1d(theta))
        slope, second = gains + theta_residual_terms(y, mean, theta)
        score = [(y - mean) * rest, theta * slope][: self.size]
        curvature = {}
        if with_curvature:
            curvature[0, 0] = (y + theta) * share * rest
        if with_curvature and self.size > 1:
            curvature[0, 1] = -score[0] * share
            curvature[1, 1] = -score[1] - theta**2 * second
        return Derivatives(value, score, curvature)

    def _from_table(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Build up from a count of zero, which is quick for small counts and one theta."""
        zero = self.at_zero(with_curvature)
        share, rest, log_ratio = self._shares
        rising, rising_slope, rising_curvature = _rising_sums(y, self.shape)
        value = zero.value + y * (self.eta - log_ratio) + rising - _log_factorials(y)
        score = [zero.score[0] + y * rest]
        if self.size > 1:
            score.append(zero.score[1] + y * share - rising_slope)
        if not with_curvature:
            return Derivatives(value, score, {})
        spread = y * share * rest
        added = {(0, 0): spread, (0, 1): -spread, (1, 1): spread - rising_curvature}
        curvature = {pair: entry + added[pair] for pair, entry in zero.curvature.items()}
        return Derivatives(value, score, curvature)

    def expected(self) -> Entries:
        share, rest, _ = self._shares
        if self.size == 1:
            return {(0, 0): self.mean * rest}
        thetas = np.broadcast_to(self.shape, len(share))
        ratios = np.full(len(share), np.nan)
        log_means = np.clip(self.eta, _LOG_MEANS[0], _LOG_MEANS[-1])
        for theta in np.unique(self.shape).tolist():
            at = slice(None) if np.ndim(self.shape) == 0 else thetas == theta
            ratios[at] = _information_ratio(theta)(log_means[at])
        return {(0, 0): self.mean * rest, (0, 1): np.zeros(len(share)), (1, 1): ratios * share**2}

    def at_zero(self, with_curvature: bool) -> Derivatives:
        share, rest, log_ratio = self._shares
        value = -self.shape * log_ratio
        slope = self.mean * rest  # minus the derivative of that in η
        score = [-slope, value + slope][: self.size]
        curvature = {}
        if with_curvature:
            curvature[0, 0] = slope * rest
        if with_curvature and self.size > 1:
            curvature[0, 1] = slope * share
            curvature[1, 1] = -score[1] - curvature[0, 1]
        return Derivatives(value, score, curvature)

    @property
    def variance(self) -> Floats:
        return self.mean + self.mean**2 / self.shape

    def frozen(self) -> Any:
        from scipy import stats

        return stats.nbinom(self.shape, self._shares[1])

    @cached_property
    def _shares(self) -> tuple[Floats, Floats, Floats]:
        """μ / (μ + θ), θ / (μ + θ) and log(1 + μ / θ)."""
        ratio = self.mean / self.shape
        rest = 1 / (1 + ratio)
        return ratio * rest, rest, np.log1p(ratio)


class GammaLaw(Law):
    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        from scipy.special import digamma, gammaln

        y = np.where(y > 0, y, self.mean)  # zeros are the hurdle's to score
        shape = self.shape
        deviance, slope, curvature = Gamma(self.link).row_terms(
            y, self.eta, None, Curvature.OBSERVED
        )
        value = shape * (np.log(shape) - 1 - deviance / 2) - gammaln(shape) - np.log(y)
        score = [shape * slope, shape * (np.log(shape) - digamma(shape) - deviance / 2)]
        of_shape = self._shape_information - score[1]
        return Derivatives(
            value, score, {(0, 0): shape * curvature, (0, 1): -score[0], (1, 1): of_shape}
        )

    def expected(self) -> Entries:
        rate = self.link.inverse_derivative(self.eta) / self.mean
        zeros = np.zeros(len(self.eta))
        return {
            (0, 0): self.shape * rate**2,
            (0, 1): zeros,
            (1, 1): zeros + self._shape_information,
        }

    def at_zero(self, with_curvature: bool) -> Derivatives:
        zeros = np.zeros(len(self.eta))
        return Derivatives(
            zeros - np.inf, [zeros] * 2, dict.fromkeys([(0, 0), (0, 1), (1, 1)], zeros)
        )

    @property
    def variance(self) -> Floats:
        return self.mean**2 / self.shape

    def frozen(self) -> Any:
        from scipy import stats

        return stats.gamma(self.shape, scale=self.mean / self.shape)

    @property
    def _shape_information(self) -> Floats:
        from scipy.special import polygamma

        return self.shape * (self.shape * polygamma(1, self.shape) - 1)


def _log_factorials(y: Floats) -> Floats:
    from scipy.special import gammaln

    if (most := y.max(initial=0)) >= len(y):
        return gammaln(y + 1)
    return gammaln(np.arange(1, most + 2))[y.astype(np.intp)]


def _rising_sums(y: Floats, theta: Floats) -> Floats:
    """Add up log(1 + k / theta), k / (theta + k) and k theta / (theta + k)² over k below y."""
    ratios = np.arange(y.max(initial=0)) / theta
    terms = np.log1p(ratios), ratios / (1 + ratios), ratios / (1 + ratios) ** 2
    table = np.cumsum(np.pad(terms, [(0, 0), (1, 0)]), axis=1)
    return table.take(y.astype(np.intp), 1, mode="clip")


@lru_cache(maxsize=16)
def _information_ratio(theta: float) -> Any:
    """Return the information on log theta over (μ / (μ + θ))², as a function of log μ.

    With G(s) = E[sʸ] the generating function, the information on θ is

        ∫ exp(-θt) [t (1 - G(exp(-t))) / (1 - exp(-t)) - (1 - exp(-μt))] dt, over t > 0,

    which the trapezoid rule in log t gives to full precision.
    """
    from scipy.interpolate import CubicSpline

    if not 1e-100 < theta < _NEARLY_NORMAL:
        return lambda log_means: np.full(len(log_means), 0.5 / (1 + 1 / theta) if theta else 0.0)
    step = 0.25
    means = np.exp(_LOG_MEANS)[:, None]
    t = np.exp(np.arange(-_LOG_MEANS[-1] - 16, math.log(45 / theta), step))
    one_less_s = -np.expm1(-t)
    one_less_generating = -np.expm1(-theta * np.log1p(means * one_less_s / theta))
    integrands = t / one_less_s * one_less_generating + np.expm1(-means * t)
    integrals = integrands @ (step * t * np.exp(-theta * t))
    return CubicSpline(_LOG_MEANS, integrals * (theta * (1 + theta / means[:, 0])) ** 2)
