"""Families for proportions and counts."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.exponential import CompiledFamily, ExponentialFamily
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import log_factorial_excess, x_log_ratio


def _failure_share(y: Floats, weights: Floats | None) -> Floats:
    """Return 1 - y, from a whole number of failures if the weights give one, as the core does."""
    plain = 1 - y
    if weights is None:
        return plain
    counted = np.rint(plain * weights) / weights
    return np.where(np.abs(counted - plain) <= 1.2e-16, counted, plain)


class Binomial(CompiledFamily):
    """Binary outcomes, and proportions of trials. The default link is the logit.

    Examples
    --------
    >>> from glmnet_bridge.families import Binomial
    >>> Binomial(link="probit").kl([1, 0], [0.8, 0.8]).round(3)
    array([0.223, 1.609])
    """

    name = "binomial"
    estimates_scale = False
    _kernel = "binomial"
    _default_link = _canonical_link = "logit"
    _mean_range = (0.0, 1.0)
    _response = "binomial"
    _support = "a response from 0 to 1"

    def variance(self, mean: ArrayLike) -> Floats:
        mean = np.asarray(mean, dtype=np.float64)
        return mean * (1 - mean)

    def _residual_and_variance(
        self, y: Floats, eta: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        mean, rest = self.link.inverse(eta), np.exp(self.link.log_complement(eta))
        return y * rest - _failure_share(y, weights) * mean, mean * rest

    def _supports(self, y: Floats) -> Any:
        return (y >= 0) & (y <= 1)

    def _kl(self, y: Floats, eta: Floats, link: Link, weights: Floats | None = None) -> Floats:
        log_mean, log_rest = link.log_mean(eta), link.log_complement(eta)
        mean, rest, other = link.inverse(eta), np.exp(log_rest), _failure_share(y, weights)
        # The rarer outcome's gap is the accurate one, and serves the commoner's term too.
        gap = np.where(mean < 0.5, y - mean, rest - other)
        return x_log_ratio(y, mean, log_mean, gap) + x_log_ratio(other, rest, log_rest, -gap)

    def _kl_terms(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return weights * self._kl(y, eta, self.link, weights)

    def _saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        # Here `weights` are the trials. Rows with one kind of outcome have likelihood 1.
        out = np.zeros(len(y))
        mixed = (y > 0) & (y < 1)
        trials, share = weights[mixed], y[mixed]
        counts = trials * share, trials * _failure_share(share, trials)
        outcomes = log_factorial_excess(counts[0]) + log_factorial_excess(counts[1])
        out[mixed] = log_factorial_excess(trials) - outcomes
        return out


class QuasiBinomial(Binomial):
    """The binomial's mean and variance with an estimated dispersion, and no likelihood.

    Examples
    --------
    >>> from glmnet_bridge.families import QuasiBinomial
    >>> QuasiBinomial().estimates_scale
    True
    """

    name = "quasibinomial"
    estimates_scale = True
    _saturated_log_likelihood = ExponentialFamily._saturated_log_likelihood


class _Counts(CompiledFamily):
    estimates_scale = False
    _default_link = "log"
    _support = "a response of zero or more"

    def _supports(self, y: Floats) -> Any:
        return y >= 0


class Poisson(_Counts):
    """Counts whose variance equals their mean. The default link is the log.

    Examples
    --------
    >>> from glmnet_bridge.families import Poisson
    >>> Poisson().variance([1.0, 4.0])
    array([1., 4.])
    """

    name = "poisson"
    _kernel = "power"
    _canonical_link = "log"
    _shape = 1.0

    def variance(self, mean: ArrayLike) -> Floats:
        return np.array(mean, dtype=np.float64)

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        mean = link.inverse(eta)
        return x_log_ratio(y, mean, link.log_mean(eta), y - mean) - (y - mean)

    def _saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        return -weights * log_factorial_excess(y)


class QuasiPoisson(Poisson):
    """The Poisson's mean and variance with an estimated dispersion, and no likelihood.

    Examples
    --------
    >>> from glmnet_bridge.families import QuasiPoisson
    >>> QuasiPoisson().link
    Link(name='log')
    """

    name = "quasipoisson"
    estimates_scale = True
    _saturated_log_likelihood = ExponentialFamily._saturated_log_likelihood


class NegativeBinomial(_Counts):
    """Counts with variance mean + mean² / theta. The default link is the log.

    Parameters
    ----------
    link : str, optional
    theta : float, optional
        The shape, estimated by maximum likelihood unless given. Infinity is the Poisson.
    alpha : float, optional
        statsmodels' name for 1 / theta. Give one or the other.

    Examples
    --------
    >>> from glmnet_bridge.families import NegativeBinomial
    >>> NegativeBinomial(theta=2).variance([1.0, 4.0])
    array([ 1.5, 12. ])
    """

    name = "negative_binomial"
    _kernel = "negative_binomial"

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        theta: float | None = None,
        alpha: float | None = None,
    ) -> None:
        if isinstance(link, Real):
            raise ValueError(
                f"The first argument is the link. Write NegativeBinomial(theta={link}) for R's "
                f"shape, or NegativeBinomial(alpha={link}) for statsmodels', which is 1 / theta."
            )
        super().__init__(link)
        if theta is not None and alpha is not None:
            raise ValueError("Give theta or alpha (which is 1 / theta), not both.")
        if alpha is not None:
            if not (isinstance(alpha, Real) and 0 <= alpha < np.inf):
                raise ValueError(f"alpha must be a number of zero or more; got {alpha!r}.")
            theta = 1 / alpha if alpha else np.inf
        if theta is not None and not (isinstance(theta, Real) and theta > 0):
            raise ValueError(f"theta must be positive, or None to estimate it; got {theta!r}.")
        self.theta = None if theta is None else float(theta)

    @property
    def alpha(self) -> float | None:
        """1 / theta."""
        return None if self.theta is None else 1 / self.theta

    @property
    def _shape(self) -> float:
        if self.theta is None:
            raise ValueError("This needs a shape: pass theta=, or use the family of a result.")
        return self.theta

    @property
    def _label(self) -> str:
        return self.name if self.theta is None else f"{self.name}({self.theta:.5g})"

    def _settings(self) -> dict[str, Any]:
        return {"theta": self.theta}

    def _likelihood(self, link: str) -> Any:
        return Poisson()._likelihood(link) if self._shape == np.inf else super()._likelihood(link)

    def variance(self, mean: ArrayLike) -> Floats:
        mean = np.asarray(mean, dtype=np.float64)
        return mean + mean**2 / self._shape

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        theta, mean = self._shape, link.inverse(eta)
        if theta == np.inf:
            return Poisson()._kl(y, eta, link)
        return negative_binomial_kl(y, mean, link.log_mean(eta), theta)

    def _saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        if self._shape == np.inf:
            return -weights * log_factorial_excess(y)
        return weights * negative_binomial_saturated(y, self._shape)


def negative_binomial_kl(
    y: Floats, mean: Floats, log_mean: Floats, theta: Floats | float
) -> Floats:
    """Return θ log(p / p') + y log((1 - p) / (1 - p')), for p = θ / (θ + y), p' = θ / (θ + μ)."""
    log_p_ratio = np.log1p((mean - y) / (y + theta))
    with np.errstate(all="ignore"):
        gap = theta * (y - mean) / ((y + theta) * mean)
        far = np.log(y) - log_mean + log_p_ratio
        failures = y * np.where(np.abs(gap) < 0.5, np.log1p(gap), far)
    return theta * log_p_ratio + np.where(y == 0, 0.0, failures)


def negative_binomial_saturated(y: Floats, theta: Floats | float) -> Floats:
    """Return the log-likelihood of each count where the mean equals it."""
    mixing = log_factorial_excess(y + theta) - log_factorial_excess(np.asarray(theta))
    return -log_factorial_excess(y) + mixing - np.log1p(y / theta)


def theta_residual_terms(y: Floats, mean: Floats, theta: Floats | float) -> tuple[Floats, Floats]:
    """Return the parts of the log-likelihood's first two derivatives in θ that involve the mean.

    With r = (y - μ) / (μ + θ), they are log(1 + r) - r and r² / (y + θ). The other parts are
    `digamma_excess` at y + θ less that at θ.
    """
    gap = (y - mean) / (mean + theta)
    log_ratio = np.log1p(np.maximum(gap, -0.5))
    far = np.flatnonzero(gap < -0.5)  # where 1 + gap loses its digits, and at last is 0
    log_ratio[far] = np.log(((y + theta) / (mean + theta))[far])
    return log_ratio - gap, gap**2 / (y + theta)
