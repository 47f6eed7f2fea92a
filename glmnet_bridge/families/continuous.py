"""Families for measurements and amounts, whose variance functions are powers: V(μ) = μᵖ.

The Gaussian has p = 0, the gamma 2 and the inverse Gaussian 3. Between 1 and 2 the response is a
Poisson number of gamma amounts, and can be exactly zero. For p other than 1 and 2,

    KL(y ‖ μ) = y (y¹⁻ᵖ - μ¹⁻ᵖ) / (1 - p) - (y²⁻ᵖ - μ²⁻ᵖ) / (2 - p)

at unit dispersion, which is half the deviance (Jørgensen 1997, chapter 4).
"""

import math
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.discrete import Poisson
from glmnet_bridge.families.distributions import CompoundPoisson, Continuous, RowDistribution
from glmnet_bridge.families.exponential import CompiledFamily
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.logs import log_factorial_excess
from glmnet_bridge.families.shape import ShapeParameter
from glmnet_bridge.families.tweedie_density import log_density_at_mean

_USUAL_POWER = 1.5
#: The range in which a power is estimated. Nearer to 1 the density is a comb of spikes, and nearer
#: to 2 its series is very long.
POWERS = (1.01, 1.99)


class Gaussian(CompiledFamily):
    """Constant variance: least squares. The default link is the identity.

    Examples
    --------
    >>> from glmnet_bridge.families import Gaussian
    >>> Gaussian().kl([3.0], [1.0], scale=4.0)
    array([0.5])
    """

    name = "gaussian"
    _kernel = "gaussian"
    default_link = _canonical_link = "identity"
    mean_range = (-np.inf, np.inf)
    support_text = "a finite response"

    def variance(self, mean: ArrayLike) -> Floats:
        return np.ones(np.shape(mean))

    @property
    def is_least_squares(self) -> bool:
        return self.link.name == "identity"

    def quantile_residuals(
        self, y: Floats, eta: Floats, precision: Floats, rng: np.random.Generator
    ) -> Floats:
        return (y - self.mean(eta)) * np.sqrt(precision)

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        from scipy import stats

        return Continuous(stats.norm(self.mean(eta), precision**-0.5))

    def supports_response(self, y: Floats) -> Any:
        return np.isfinite(y)

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        return (y - link.inverse(eta)) ** 2 / 2

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        return -0.5 * np.log(2 * np.pi * dispersion / weights)

    def likelihood_weights(self, weights: Floats) -> Floats:
        return np.ones(len(weights))


class _PowerVariance(CompiledFamily):
    _kernel = "power"

    def variance(self, mean: ArrayLike) -> Floats:
        return np.asarray(mean, dtype=np.float64) ** self.shape_value

    @property
    def has_distribution(self) -> bool:
        shape = self.shape_parameter
        if shape is not None and shape.is_free:
            return True
        return 1 < self.shape_value <= 2 or self.shape_value == 3

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        from scipy import stats

        mean = self.mean(eta)
        power = self.shape_value
        if 1 < power < 2:
            return CompoundPoisson(mean, precision, power)
        if power == 2:
            return Continuous(stats.gamma(precision, scale=mean / precision))
        if power == 3:
            return Continuous(stats.invgauss(mean / precision, scale=precision))
        raise ValueError("Quantile residuals need a var_power above 1 and at most 2, or of 3.")


class Gamma(_PowerVariance):
    """Positive amounts with a constant coefficient of variation. The default link is the inverse.

    Examples
    --------
    >>> from glmnet_bridge.families import Gamma
    >>> Gamma(link="log").variance([3.0])
    array([9.])
    """

    name = "gamma"
    default_link = _canonical_link = "inverse"
    shape_value = 2.0

    def family_to_try(self, example: float) -> str:
        advice = super().family_to_try(example)
        return f"{advice}, or hurdle='~ 1' to model them apart" if example == 0 else advice

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        ratio = y / link.inverse(eta)
        return ratio - 1 - np.log(ratio)

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        shape = np.array(1 / dispersion)
        return weights * (np.log(shape / y) - log_factorial_excess(shape))


class InverseGaussian(_PowerVariance):
    """Positive amounts with variance mean³. The default link is the inverse square.

    Examples
    --------
    >>> from glmnet_bridge.families import InverseGaussian
    >>> InverseGaussian().unit_deviance([1.0], [2.0])
    array([0.25])
    """

    name = "inverse_gaussian"
    default_link = _canonical_link = "inverse_squared"
    shape_value = 3.0

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        return y * (1 / link.inverse(eta) - 1 / y) ** 2 / 2

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        return -0.5 * weights * (np.log(2 * np.pi * dispersion) + 3 * np.log(y))


class Tweedie(_PowerVariance):
    """Amounts whose variance is a power of the mean. The default link is the log.

    Powers between 1 and 2 allow exact zeros, as in insurance claims. They have a likelihood, as do
    the powers 2 and 3.

    A response with exact zeros is the sum of a Poisson number of gamma amounts. With a time t and
    the power p, ``exposure=t`` makes its variance proportional to t^p, and gives its rate the
    weight t^(2 - p). A model of the rate with ``weights=t`` makes both proportional to t, which
    suits amounts that accrue over time. Its fitted total is exact for a single factor.

    Parameters
    ----------
    link : str, optional
    power : float or "auto", default 1.5
        At least 1. "auto" estimates it between 1 and 2, by profile likelihood. A fit's `family`
        then has the estimate, and its ``power_interval()`` the interval.
    var_power
        statsmodels' name for the same. Give one or the other.

    Examples
    --------
    >>> from glmnet_bridge.families import Tweedie
    >>> Tweedie(power=1.5).unit_deviance([0.0], [4.0]).round(6)
    array([8.])
    """

    name = "tweedie"
    default_link = "log"

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        var_power: float | Literal["auto"] = _USUAL_POWER,
        power: float | Literal["auto"] | None = None,
    ) -> None:
        if isinstance(link, Real) or link == "auto":
            raise ValueError(f"The first argument is the link. Write Tweedie(var_power={link!r}).")
        super().__init__(link)
        if power is not None and var_power is not _USUAL_POWER:
            raise ValueError("Give power or var_power (which is the same), not both.")
        name = "var_power" if power is None else "power"
        given = var_power if power is None else power
        is_auto = isinstance(given, str) and given == "auto"
        if not (is_auto or (isinstance(given, Real) and 1 <= given < np.inf)):
            raise ValueError(
                f"{name} must be at least 1, or 'auto'; got {given!r}. For 0, use "
                "family='gaussian'."
            )
        self.var_power: float | Literal["auto"] = "auto" if is_auto else float(given)
        if self._allows_zero:
            self.support_text = "a response of zero or more"

    @property
    def power(self) -> float | Literal["auto"]:
        """The power of the mean that the variance goes as."""
        return self.var_power

    @property
    def shape_parameter(self) -> "Power":
        return Power(self)

    @property
    def deviance_gives_dispersion(self) -> bool:
        return not 1 < self.shape_value < 2  # where exact zeros make the mean deviance far too low

    @property
    def imbalance_advice(self) -> str:
        if self.link.name != "log":
            return ""
        return (
            "An offset gives short exposures more than their share of weight: for amounts that "
            "accrue with exposure, model amount / exposure, with the exposure as weights=."
        )

    @property
    def shape_value(self) -> float:
        if self.var_power == "auto":
            raise ValueError("This needs a power: pass a number, or use the family of a result.")
        return self.var_power

    @property
    def _allows_zero(self) -> bool:
        return self.var_power == "auto" or self.var_power < 2

    @property
    def display_name(self) -> str:
        return self.name if self.var_power == "auto" else f"{self.name}({self.var_power:g})"

    def constructor_arguments(self) -> dict[str, Any]:
        return {"var_power": self.var_power}

    def supports_response(self, y: Floats) -> Any:
        return y >= 0 if self._allows_zero else y > 0

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        """Below 2, a weight divides the dispersion, as an exposure does for a rate."""
        power = self.shape_value
        if power in (2, 3):
            twin = Gamma() if power == 2 else InverseGaussian()
            return twin.saturated_log_likelihood(y, weights, dispersion)
        if not 1 < power < 2:
            return np.full(len(y), np.nan)
        log_likelihood = np.zeros(len(y))  # at a mean of zero, a zero is certain
        positive = np.flatnonzero(y)
        dispersions = (dispersion / weights)[positive]
        log_likelihood[positive] = log_density_at_mean(y[positive], dispersions, power)
        return log_likelihood

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        if self.shape_value in (1, 2):
            return (Poisson() if self.shape_value == 1 else Gamma())._kl(y, eta, link)
        # The natural parameter is mean^a / a, and the cumulant function mean^b / b.
        a = 1 - self.shape_value
        b = 2 - self.shape_value
        log_mean = link.log_mean(eta)
        with np.errstate(all="ignore"):
            natural = np.where(y == 0, 0.0, y * (y**a - np.exp(a * log_mean)) / a)
        return natural - (y**b - np.exp(b * log_mean)) / b


class Power(ShapeParameter[Tweedie]):
    """The Tweedie power. For a root r, it is sin²(r) of the way down through `POWERS`."""

    name = "power"
    _SPAN = POWERS[1] - POWERS[0]

    @property
    def is_free(self) -> bool:
        return self.family.power == "auto"

    @property
    def value(self) -> float:
        return self.family.shape_value

    def at(self, value: float) -> Tweedie:
        return Tweedie(self.family.link, power=value)

    def first_family(self) -> Tweedie:
        return Tweedie(self.family.link)

    def at_root(self, root: float) -> Tweedie:
        return self.at(POWERS[1] - self._SPAN * math.sin(root) ** 2)

    def first_root(self) -> float:
        share = (POWERS[1] - self.value) / self._SPAN
        return math.asin(math.sqrt(min(max(share, 0.1), 0.9)))

    def error_from_root(self, root: float, error: float) -> float:
        slope = self._SPAN * abs(math.sin(2 * root))
        return slope * error if slope > 1e-3 else math.nan

    def includes(self, other: object) -> bool:
        return isinstance(other, Tweedie) and 1 < other.shape_value < 2

    def interval(self, error: float, critical: float) -> tuple[float, float]:
        """Take the profile likelihood to be quadratic in the logit of power - 1."""
        power = self.value
        logit = Link("logit")
        margin = critical * error / ((power - 1) * (2 - power))
        low, high = 1 + logit.inverse(logit(power - 1) + np.array([-margin, margin]))
        return float(low), float(high)

    def describe(self, error: float) -> str:
        low, high = self.interval(error, critical=float(Link("probit")(0.975)))
        return (
            f"Variance = scale x mean^power, with the power estimated as {self.value:.4f} (95% "
            f"interval {low:.4f} to {high:.4f})."
        )

    def boundary_message(self, error: float) -> str | None:
        if not math.isnan(error):
            return None
        other = "gamma" if self.value > 1.5 else "quasipoisson"
        return (
            f"The likelihood has no maximum in the power between 1 and 2, so it is left at "
            f"{self.value:.3g}, with no interval. Give a power, or try family={other!r}."
        )
