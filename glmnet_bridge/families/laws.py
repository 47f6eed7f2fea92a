"""Distributions of a mean and a dispersion, from which `dispersed.py` and `zeros/` make families.

Each is made for some rows, from their linear predictor η, the log of any dispersion parameter, and
any third parameter. Derivatives are in those, in that order. The counts here have μ = exp(η), and
log-likelihoods

    Poisson             y η - μ - log y!
    negative binomial   -θ log(1 + μ/θ) + y (η - log(1 + μ/θ)) + Σ log(1 + k/θ) - log y!,

where the sum is over k = 0, ..., y - 1. In that form no term grows with θ, so the Poisson is
reached without cancellation (Lawless 1987).
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import combinations_with_replacement
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import listed
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.discrete import (
    Poisson,
    negative_binomial_kl,
    negative_binomial_saturated,
    theta_residual_terms,
)
from glmnet_bridge.families.distributions import Counted, RowDistribution
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import digamma_excess, log_factorial_excess
from glmnet_bridge.families.wording import Explained, Section
from glmnet_bridge.likelihoods.base import RowTerms
from glmnet_bridge.likelihoods.curvature import EntryCurvature, RowCurvature

#: The name of the dispersion's linear predictor, and of the argument that gives its formula.
DISPERSION = "dispersion"
#: The entries (j, k) of each row's symmetric matrix, for j <= k.
Entries = dict[tuple[int, int], Floats]
_MOST_TABULATED = 20_000
_NEARLY_NORMAL = 1e3  # a theta from which a normal approximation gives its information
_NEARLY_POISSON = 1e8  # times the mean: a theta beyond which SciPy loses digits
_LOG_THETA_STEP = 0.5
_LOG_THETAS = (-14.0, 12.0)
_LOG_MEANS = np.arange(-10, 16.05, 0.1)


class Derivatives(NamedTuple):
    """Each row's log-likelihood, its gradient, and minus its Hessian if that was asked for."""

    value: Floats
    score: list[Floats]
    curvature: Entries


def weighted_terms(
    terms: Derivatives, weights: Floats | None, places: Sequence[int]
) -> RowTerms[RowCurvature]:
    """Return what a fit needs of rows whose parameters have these `places` among the predictors."""
    value, score, entries = terms
    table = np.array([-2 * value, *score, *entries.values()])
    if not np.isfinite(table.sum()):
        is_infeasible = ~np.isfinite(table).all(axis=0)
        table[0, is_infeasible] = np.inf
        table[1:, is_infeasible] = 0.0
    if weights is not None:
        table[0, weights == 0] = 0
        table *= weights
    pairs = (tuple(sorted((places[j], places[k]))) for j, k in entries)
    by_pair = dict(zip(pairs, table[1 + len(score) :], strict=True))
    curvature = EntryCurvature(lambda j, k: by_pair[j, k], len(places))
    return RowTerms(table[0], table[1 + np.argsort(places)].T, curvature)


def one_if_constant(values: Floats) -> Floats:
    """Return one number in place of equal ones, so that functions of it are computed once."""
    return values[0] if len(values) and not np.ptp(values) else values


class Law(ABC):
    """A distribution for each of some rows.

    Parameters
    ----------
    link, eta
        These give the mean.
    log_dispersion, third
        Each is an array if it is estimated, and a number if it is given. A third parameter that is
        estimated comes as its log.
    sizes
        Each row's trials or prior weight, for a law that `reads_sizes`.
    """

    #: That of the family, by which `named` finds the law.
    name: ClassVar[str]
    is_count: ClassVar[bool] = False
    #: Whether it is continuous and above zero, so that a hurdle can add zeros to it.
    is_positive: ClassVar[bool] = False
    #: Whether a row's size changes its distribution. Otherwise its weight only repeats it.
    reads_sizes: ClassVar[bool] = False
    mean_range: ClassVar[tuple[float, float]] = (0.0, np.inf)
    support_text: ClassVar[str] = "a positive response"
    #: What to try if a hurdle's positive response lies outside that.
    beyond_hurdle: ClassVar[str] = "family='gamma' with hurdle= for amounts"
    #: What the dispersion parameter is called, if there is one, and the variance in terms of it.
    dispersion_name: ClassVar[str | None] = DISPERSION
    variance_text: ClassVar[str | None] = None
    #: The log dispersion at which the law becomes a simpler one, and what to say if a fit is there.
    simpler_limit: ClassVar[tuple[float, str] | None] = None
    #: The name of the family that the law becomes there.
    simpler_name: ClassVar[str | None] = None
    third_name: ClassVar[str | None] = None
    first_log_third: ClassVar[float] = 0.0

    _by_name: ClassVar[dict[str, type["Law"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Law._by_name[cls.name] = cls

    @staticmethod
    def named(name: str) -> type["Law"]:
        return Law._by_name[name]

    @staticmethod
    def every() -> list[type["Law"]]:
        return list(Law._by_name.values())

    def __init__(
        self,
        link: Link,
        eta: Floats,
        log_dispersion: Floats | float | None,
        third: Floats | float | None = None,
        sizes: Floats | None = None,
    ) -> None:
        self.link = link
        self.eta = eta
        self.mean = link.inverse(eta)
        self.third = third
        self.sizes = 1.0 if sizes is None else sizes
        self._log_dispersion = log_dispersion
        #: How many parameters are estimated.
        self.n_parameters = 1 + sum(isinstance(x, np.ndarray) for x in (log_dispersion, third))
        if isinstance(log_dispersion, np.ndarray):
            log_dispersion = one_if_constant(log_dispersion)
        self.dispersion = np.exp(np.inf if log_dispersion is None else log_dispersion)

    def at(self, eta: Floats) -> Self:
        """Return the same distribution, with the same dispersion, at other linear predictors."""
        return type(self)(self.link, eta, self._log_dispersion, self.third)

    @abstractmethod
    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Return the log-likelihood of these responses, with its derivatives."""

    @abstractmethod
    def expected(self) -> Entries:
        """Return the expected information, or a close positive approximation.

        It guides the steps of a fit. The standard errors of coefficients use the observed one.
        """

    @property
    @abstractmethod
    def variance(self) -> Floats: ...

    @abstractmethod
    def distribution(self) -> RowDistribution: ...

    @abstractmethod
    def kl(self, y: Floats) -> Floats:
        """Return KL(P ‖ Q), where Q is this law, and P differs from it only in having mean y."""

    def mean_equation(self, y: Floats) -> tuple[Floats, Floats]:
        """Return the quasi-score in η, which needs only the mean to be right, and its variance."""
        slope = self.link.inverse_derivative(self.eta)
        return slope * (y - self.mean) / self.variance, slope**2 / self.variance

    def equations(self, y: Floats, is_observed: bool) -> Derivatives:
        """Return the `mean_equation`, and the other parameters' scores made orthogonal to η.

        With I the expected information, the score uₖ becomes uₖ - u₀ I₀ₖ / I₀₀. To first order, an
        error in the mean then leaves its expectation at zero.
        """
        value, score, observed = self.observed(y, is_observed)
        expected = self.expected()
        curvature = observed if is_observed else expected
        of_mean, information = self.mean_equation(y)
        scores = [of_mean]
        entries = {(0, 0): information}
        for j in range(1, self.n_parameters):
            slope = expected[0, j] / expected[0, 0]
            scores.append(score[j] - slope * score[0])
            entries[0, j] = np.zeros(len(y))
            for k in range(j, self.n_parameters):
                entries[j, k] = curvature[j, k] - slope * curvature[0, k]
        return Derivatives(value, scores, entries)

    def log_dispersion_for(self, variance: float) -> float:
        """Return a log dispersion at which the first row has roughly this variance."""
        return 0.0

    def at_zero(self, with_curvature: bool) -> Derivatives:
        """Do as `observed` does, for a response of zero, to which an amount gives no chance."""
        zeros = np.zeros(len(self.eta))
        pairs = combinations_with_replacement(range(self.n_parameters), 2)
        return Derivatives(zeros - np.inf, [zeros] * self.n_parameters, dict.fromkeys(pairs, zeros))

    @cached_property
    def complement(self) -> Floats:
        """1 - μ, with its own digits."""
        return np.exp(self.link.log_complement(self.eta))

    @property
    def eta_scale(self) -> Floats | float:
        """A change in η that matters to a row: 1, unless η is in the response's units."""
        if not self.link.has_units:
            return 1.0
        if self.link.name == "identity" and self.mean_range[0] < 0:
            return self._spread
        return np.abs(self.eta)

    @property
    def _spread(self) -> Floats:
        return np.sqrt(self.variance)

    # What a family needs to know before it has any rows

    @classmethod
    def supports(cls, y: Floats) -> Mask:
        low, high = cls.mean_range
        return (y > low) & (y < high)

    @classmethod
    def measure(cls) -> str:
        """Say what the likelihood is of. Those of the same thing can be compared."""
        return "measurements"

    @classmethod
    def check_settings(cls, link: Link, third: float | None) -> None:
        """Refuse a link or a given third parameter for which the law is not written."""
        return

    @classmethod
    def is_fitted_by_equations(cls, link: Link) -> bool:
        """Say whether GEE is the model that ``correlation=`` stands for."""
        return True

    @classmethod
    def parameter_name(cls) -> str:
        """Return the last word of `dispersion_name`, as `variance_text` has it."""
        return str(cls.dispersion_name).split()[-1]

    @classmethod
    def dispersion_section(cls, rows: Indices) -> Section:
        return Section(f"Log of the {cls.dispersion_name}", rows, has_ratios=False)

    @classmethod
    def variance_notes(cls) -> list[str]:
        return [f"The {cls.name} variance is {cls.variance_text}."] if cls.variance_text else []

    @classmethod
    def explain_limits(cls, limits: Mapping[str, float]) -> Explained:
        """Account for dispersion coefficients that drift towards the `simpler_limit`."""
        names = [name for name in limits if name.startswith(f"{DISPERSION}:")]
        if cls.simpler_limit is None or not names:
            return Explained()
        limit, reason = cls.simpler_limit
        has_no_slopes = all(math.isnan(limits[name]) for name in names[1:])
        if limits.get(f"{DISPERSION}:Intercept") == limit and has_no_slopes:
            return Explained([reason], names)
        in_some_rows = (
            f"some rows show no overdispersion, so {listed(names)} cannot be estimated. The other "
            "coefficients keep their limiting values. Use fewer terms in dispersion=."
        )
        return Explained([in_some_rows], names)


class CountLaw(Law):
    """A distribution of whole numbers, under the log link."""

    is_count = True
    support_text = "whole numbers of zero or more"

    @classmethod
    def supports(cls, y: Floats) -> Mask:
        return (y >= 0) & (y == np.rint(y))

    @classmethod
    def measure(cls) -> str:
        return "counts"

    @classmethod
    def check_settings(cls, link: Link, third: float | None) -> None:
        if link.name != "log":
            raise ValueError(f"This {cls.name} model needs the log link. Leave link= out.")

    @classmethod
    @abstractmethod
    def positive_expression(
        cls, algebra: Algebra, mean: Expression, dispersion: Expression
    ) -> Expression:
        """Write out the probability of a positive count."""


class PoissonLaw(CountLaw):
    name = "poisson"
    dispersion_name = None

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

    def distribution(self) -> RowDistribution:
        from scipy import stats

        return Counted(stats.poisson(self.mean))

    def kl(self, y: Floats) -> Floats:
        return Poisson()._kl(y, self.eta, self.link)

    @classmethod
    def positive_expression(
        cls, algebra: Algebra, mean: Expression, dispersion: Expression
    ) -> Expression:
        return algebra.one_less_exp_of_minus(mean)


class NegativeBinomialLaw(CountLaw):
    """Its formulas keep their digits as theta grows towards the Poisson."""

    name = "negative_binomial"
    dispersion_name = "shape theta"
    variance_text = "mean + mean^2 / theta"
    simpler_name = "poisson"
    simpler_limit: ClassVar[tuple[float, str]] = (
        np.inf,
        "the counts show no overdispersion, so theta is infinite and they are Poisson. Pass "
        "family='poisson'.",
    )

    def observed(self, y: Floats, with_curvature: bool) -> Derivatives:
        if np.ndim(self.dispersion) == 0 and y.max(initial=0) <= _MOST_TABULATED:
            return self._from_table(y, with_curvature)
        return self._from_saturated(y, with_curvature)

    def _from_saturated(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Measure from the fit whose means are the counts, so that no large terms cancel."""
        theta = self.dispersion
        mean = self.mean
        share, rest, _ = self._shares
        value = negative_binomial_saturated(y, theta)
        value -= negative_binomial_kl(y, mean, self.eta, theta)
        gains = digamma_excess(y + theta) - digamma_excess(np.atleast_1d(theta))
        slope, second = gains + theta_residual_terms(y, mean, theta)
        score = [(y - mean) * rest, theta * slope][: self.n_parameters]
        curvature = {}
        if with_curvature:
            curvature[0, 0] = (y + theta) * share * rest
        if with_curvature and self.n_parameters > 1:
            curvature[0, 1] = -score[0] * share
            curvature[1, 1] = -score[1] - theta**2 * second
        return Derivatives(value, score, curvature)

    def _from_table(self, y: Floats, with_curvature: bool) -> Derivatives:
        """Build up from a count of zero, which is quick for small counts and one theta."""
        zero = self.at_zero(with_curvature)
        share, rest, log_ratio = self._shares
        rising, rising_slope, rising_curvature = _rising_sums(y, self.dispersion)
        value = zero.value + y * (self.eta - log_ratio) + rising - _log_factorials(y)
        score = [zero.score[0] + y * rest]
        if self.n_parameters > 1:
            score.append(zero.score[1] + y * share - rising_slope)
        if not with_curvature:
            return Derivatives(value, score, {})
        spread = y * share * rest
        added = {(0, 0): spread, (0, 1): -spread, (1, 1): spread - rising_curvature}
        curvature = {pair: entry + added[pair] for pair, entry in zero.curvature.items()}
        return Derivatives(value, score, curvature)

    def expected(self) -> Entries:
        share, rest, _ = self._shares
        if self.n_parameters == 1:
            return {(0, 0): self.mean * rest}
        log_means = np.clip(self.eta, _LOG_MEANS[0], _LOG_MEANS[-1])
        if np.ndim(self.dispersion) == 0:
            ratios = _information_ratio(float(self.dispersion))(log_means)
        else:
            log_thetas = np.clip(np.log(self.dispersion), *_LOG_THETAS)
            ratios = np.exp(_log_information_ratio().ev(log_thetas, log_means))
        return {(0, 0): self.mean * rest, (0, 1): np.zeros(len(share)), (1, 1): ratios * share**2}

    def at_zero(self, with_curvature: bool) -> Derivatives:
        share, rest, log_ratio = self._shares
        value = -self.dispersion * log_ratio
        slope = self.mean * rest  # minus the derivative of that in η
        score = [-slope, value + slope][: self.n_parameters]
        curvature = {}
        if with_curvature:
            curvature[0, 0] = slope * rest
        if with_curvature and self.n_parameters > 1:
            curvature[0, 1] = slope * share
            curvature[1, 1] = -score[1] - curvature[0, 1]
        return Derivatives(value, score, curvature)

    @property
    def variance(self) -> Floats:
        return self.mean + self.mean**2 / self.dispersion

    def distribution(self) -> RowDistribution:
        from scipy import stats

        theta = np.minimum(self.dispersion, _NEARLY_POISSON * (1 + self.mean))
        return Counted(stats.nbinom(theta, theta / (theta + self.mean)))

    def kl(self, y: Floats) -> Floats:
        return negative_binomial_kl(y, self.mean, self.eta, self.dispersion)

    @classmethod
    def positive_expression(
        cls, algebra: Algebra, mean: Expression, dispersion: Expression
    ) -> Expression:
        return algebra.one_less_exp_of_minus(dispersion * algebra.log1p(mean / dispersion))

    @cached_property
    def _shares(self) -> tuple[Floats, Floats, Floats]:
        """μ / (μ + θ), θ / (μ + θ) and log(1 + μ / θ)."""
        ratio = self.mean / self.dispersion
        rest = 1 / (1 + ratio)
        return ratio * rest, rest, np.log1p(ratio)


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


@lru_cache(maxsize=1)
def _log_information_ratio() -> Any:
    """Return the log of `_information_ratio`, as a spline in log θ and log μ."""
    from scipy.interpolate import RectBivariateSpline

    log_thetas = np.arange(_LOG_THETAS[0], _LOG_THETAS[1] + _LOG_THETA_STEP, _LOG_THETA_STEP)
    log_means = _LOG_MEANS[::5]
    ratios = np.array([_information_ratio(theta)(log_means) for theta in np.exp(log_thetas)])
    return RectBivariateSpline(log_thetas, log_means, np.log(np.maximum(ratios, 1e-30)))
