"""Families for proportions and counts.

    family              V(μ)           KL(y ‖ μ), which is half the deviance
    binomial            μ (1 - μ)      y log(y / μ) + (1 - y) log((1 - y) / (1 - μ))
    Poisson             μ              y log(y / μ) - (y - μ)
    negative binomial   μ + μ² / θ     y log(y / μ) - (y + θ) log((y + θ) / (μ + θ))

A binomial response is a proportion, whose weight is its number of trials. The quasi families keep V
and estimate a dispersion (Wedderburn 1974). The core computes the deviances and their derivatives.
The KL divergences here are written from the distributions, and so are an independent check on it.
"""

import math
from abc import abstractmethod
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.capabilities import PathStop
from glmnet_bridge.families.conditional import ConditionalBinomial
from glmnet_bridge.families.distributions import Counted, RowDistribution
from glmnet_bridge.families.exponential import CompiledFamily, ExponentialFamily
from glmnet_bridge.families.links import PROBABILITY_LINKS, Link
from glmnet_bridge.families.logs import log_factorial_excess, x_log_ratio
from glmnet_bridge.families.quantiles import whole_counts
from glmnet_bridge.families.shape import ShapeParameter

_GIVEN_SET_TOTALS = ConditionalBinomial()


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
    has_overdispersion_test = True
    _kernel = "binomial"
    default_link = _canonical_link = "logit"
    mean_range = (0.0, 1.0)
    response_kind = "binomial"
    support_text = "a response from 0 to 1"

    def variance(self, mean: ArrayLike) -> Floats:
        mean = np.asarray(mean, dtype=np.float64)
        return mean * (1 - mean)

    @property
    def has_firth_correction(self) -> bool:
        return not self.estimates_scale and self.link.name in PROBABILITY_LINKS

    @property
    def latent_variance(self) -> float:
        return self._latent_variance_of_link()

    def given_set_totals(self) -> Family | None:
        is_logistic = self.link.name == "logit" and not self.estimates_scale
        return _GIVEN_SET_TOTALS if is_logistic else None

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        from scipy import stats

        trials = whole_counts(precision)
        return Counted(stats.binom(trials.astype(np.int64), np.clip(self.mean(eta), 0, 1)), trials)

    def residual_and_variance(
        self, y: Floats, eta: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Write y - μ as y (1 - μ) - (1 - y) μ, which keeps its digits as μ rounds to 1."""
        mean = self.link.inverse(eta)
        complement = np.exp(self.link.log_complement(eta))
        return y * complement - _failure_share(y, weights) * mean, mean * complement

    def supports_response(self, y: Floats) -> Any:
        return (y >= 0) & (y <= 1)

    def _kl(self, y: Floats, eta: Floats, link: Link, weights: Floats | None = None) -> Floats:
        mean = link.inverse(eta)
        log_complement = link.log_complement(eta)
        complement = np.exp(log_complement)
        failures = _failure_share(y, weights)
        # The rarer outcome's gap is the accurate one, and serves the commoner's term too.
        gap = np.where(mean < 0.5, y - mean, complement - failures)
        of_successes = x_log_ratio(y, mean, link.log_mean(eta), gap)
        return of_successes + x_log_ratio(failures, complement, log_complement, -gap)

    def kl_by_row(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return weights * self._kl(y, eta, self.link, weights)

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        # Here `weights` are the trials. Rows with one kind of outcome have likelihood 1.
        out = np.zeros(len(y))
        mixed = (y > 0) & (y < 1)
        trials = weights[mixed]
        share = y[mixed]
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
    distribution = Family.distribution
    saturated_log_likelihood = ExponentialFamily.saturated_log_likelihood


class _Counts(CompiledFamily):
    estimates_scale = False
    models_counts = True
    default_link = "log"
    support_text = "a response of zero or more"

    @abstractmethod
    def _distribution_of_sum(self, mean: Floats, n_counts: Floats | float) -> Any:
        """Return SciPy's distribution of the sum of some independent counts of this mean."""

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        """A row of weight w is the mean of w counts."""
        return Counted(self._distribution_of_sum(self.mean(eta), precision), precision)

    def count_chances(self, eta: Floats, n_counts: int) -> Iterator[Floats]:
        """Go by P(k + 1) / P(k) = μ (θ + k) / ((θ + μ) (k + 1)), in logs. The Poisson's θ is ∞."""
        mean = np.maximum(self.mean(eta), 1e-300)
        alpha = 0.0 if (shape := self.shape_parameter) is None else 1 / shape.value
        log_spread = np.log1p(alpha * mean)
        log_chance = -log_spread / alpha if alpha else -mean
        log_ratio = np.log(mean) - log_spread
        for count in range(n_counts):
            yield np.exp(log_chance)
            log_chance = log_chance + log_ratio + math.log((1 + alpha * count) / (count + 1))

    def supports_response(self, y: Floats) -> Any:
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
    has_overdispersion_test = True
    _kernel = "power"
    _canonical_link = "log"
    shape_value = 1.0

    def variance(self, mean: ArrayLike) -> Floats:
        return np.array(mean, dtype=np.float64)

    @property
    def has_firth_correction(self) -> bool:
        return not self.estimates_scale and self.link.name == "log"

    @property
    def path_stop(self) -> PathStop:
        return "absolute" if self.estimates_scale else "relative over four"

    def _distribution_of_sum(self, mean: Floats, n_counts: Floats | float) -> Any:
        from scipy import stats

        return stats.poisson(n_counts * mean)

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        mean = link.inverse(eta)
        return x_log_ratio(y, mean, link.log_mean(eta), y - mean) - (y - mean)

    def saturated_log_likelihood(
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
    distribution = Family.distribution
    saturated_log_likelihood = ExponentialFamily.saturated_log_likelihood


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
    def shape_parameter(self) -> "Theta":
        return Theta(self)

    def _distribution_of_sum(self, mean: Floats, n_counts: Floats | float) -> Any:
        from scipy import stats

        if (theta := self.shape_value) == math.inf:
            return stats.poisson(n_counts * mean)
        return stats.nbinom(n_counts * theta, theta / (theta + mean))

    @property
    def shape_value(self) -> float:
        if self.theta is None:
            raise ValueError("This needs a shape: pass theta=, or use the family of a result.")
        return self.theta

    @property
    def display_name(self) -> str:
        return self.name if self.theta is None else f"{self.name}({self.theta:.5g})"

    def constructor_arguments(self) -> dict[str, Any]:
        return {"theta": self.theta}

    def _likelihood(self, link: str) -> Any:
        return (
            Poisson()._likelihood(link) if self.shape_value == np.inf else super()._likelihood(link)
        )

    def variance(self, mean: ArrayLike) -> Floats:
        mean = np.asarray(mean, dtype=np.float64)
        return mean + mean**2 / self.shape_value

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        theta = self.shape_value
        mean = link.inverse(eta)
        if theta == np.inf:
            return Poisson()._kl(y, eta, link)
        return negative_binomial_kl(y, mean, link.log_mean(eta), theta)

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        if self.shape_value == np.inf:
            return -weights * log_factorial_excess(y)
        return weights * negative_binomial_saturated(y, self.shape_value)


class Theta(ShapeParameter[NegativeBinomial]):
    """The negative binomial's θ. Its root is 1 / √θ, which is zero for the Poisson."""

    name = "theta"

    @property
    def is_free(self) -> bool:
        return self.family.theta is None

    @property
    def value(self) -> float:
        return self.family.shape_value

    def at(self, value: float) -> NegativeBinomial:
        return NegativeBinomial(self.family.link, theta=value)

    def first_family(self) -> NegativeBinomial:
        return self.at(math.inf)

    def at_root(self, root: float) -> NegativeBinomial:
        return self.at(root**-2 if abs(root) > 1e-8 else math.inf)

    def first_root(self) -> float:
        return max(self.value**-0.5 / 2, 0.1)

    def error_from_root(self, root: float, error: float) -> float:
        return 2 * error / abs(root) ** 3 if root else math.nan

    def small_root(self, y: Array) -> float:
        """The extra variance is μ² r², which matters from r = 1 / √μ."""
        return 0.01 / math.sqrt(max(y.mean() / 100, 1.0))

    def includes(self, other: object) -> bool:
        return type(other) in (Poisson, NegativeBinomial)

    def has_at_boundary(self, other: object) -> bool:
        return not isinstance(other, NegativeBinomial) or other.theta == math.inf

    def interval(self, error: float, critical: float) -> tuple[float, float]:
        """Take the estimate of 1 / θ to be normal, as that of a variance is."""
        alpha = 1 / self.value
        margin = critical * error * alpha**2
        return 1 / (alpha + margin), 1 / (alpha - margin) if margin < alpha else math.inf

    def describe(self, error: float) -> str:
        return (
            f"Variance = mean + mean^2 / theta, with theta estimated as {self.value:.6g} (standard "
            f"error {error:.4g}; alpha = 1 / theta = {1 / self.value:.6g})."
        )

    def boundary_message(self, error: float) -> str | None:
        if self.value < math.inf:
            return None
        return (
            "The optimum lies on the boundary: the counts show no overdispersion, so theta is "
            "infinite and this is the Poisson fit. Pass family='poisson'."
        )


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
