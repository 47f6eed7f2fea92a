"""Families of one mean with a variance function: exponential dispersion models (Jørgensen 1997).

With Var(y) = φ V(μ) / w, and μ′ and μ″ the derivatives of the mean in η,

    deviance             d = 2 ∫ (y - t) / V(t) dt, from t = μ to y
    score                w (y - μ) μ′ / V(μ)
    expected curvature   w μ′² / V(μ)
    observed curvature   the expected, less the score times (μ″ / μ′ - μ′ V′(μ) / V(μ)).

Under the canonical link μ′ is proportional to V(μ), and the two curvatures agree.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.families.links import PROBABILITY_LINKS, Link
from glmnet_bridge.likelihoods.base import Curvature, RowTerms


class ExponentialFamily(Family):
    """A deviance, a variance function and a link."""

    estimates_scale = True
    has_variance_function = True

    _canonical_link: str | None = None
    mean_range = (0.0, np.inf)
    support_text = "a positive response"
    has_saturated_model = True

    def terms(self, y: Floats, eta: Floats) -> tuple[Floats, Floats, Floats]:
        """Return each row's deviance, score and expected information, for a weight of 1."""
        return self.row_terms(np.array(y, np.float64), np.array(eta, np.float64), None)

    def kl(self, y: ArrayLike, mean: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
        y = np.asarray(y, dtype=np.float64)
        mean = np.asarray(mean, dtype=np.float64)
        return self._kl(y, mean, Link("identity")) / np.asarray(scale)

    def __reduce__(self) -> tuple[object, ...]:
        return _rebuild, (type(self), self.constructor_arguments(), self.link.name)

    def constructor_arguments(self) -> dict[str, Any]:
        return {}

    def with_link(self, link: str | Link) -> Self:
        return type(self)(**self.constructor_arguments(), link=link)

    @abstractmethod
    def row_terms(
        self, y: Floats, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats]: ...

    @abstractmethod
    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        """Return each row's KL divergence at unit dispersion."""

    @property
    def is_canonical(self) -> bool:
        return self.link.name == self._canonical_link

    @cached_property
    def eta_range(self) -> tuple[float, float]:
        return self.link.eta_range(*self.mean_range)

    @cached_property
    def mean_limits(self) -> dict[int, float]:
        """The finite means that a linear predictor can tend to, by the sign of its infinity."""
        if self.link.name == "inverse" and self.eta_range[0] < 0:
            return {}  # the mean passes through zero at infinity, and comes back on the other side
        ends = zip((-1, 1), self.eta_range, strict=True)
        limits = {side: float(self.link.inverse(end)) for side, end in ends if math.isinf(end)}
        return {side: limit for side, limit in limits.items() if math.isfinite(limit)}

    @property
    def separation_kind(self) -> Literal["by means"] | None:
        is_reachable = any(
            self.supports_response(np.array(limit)) for limit in self.mean_limits.values()
        )
        return "by means" if is_reachable else None

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        if self.link.has_units:
            return np.sqrt(null_deviance / curvatures())[None], null_deviance
        return np.ones((1, 1)), weight if self.response_kind == "binomial" else float(
            curvatures()[0]
        )

    def supports_response(self, y: Floats) -> Mask:
        return y > 0

    def response_sums(self, y: Floats, weights: Floats | None) -> Floats:
        return np.array([y.sum() if weights is None else weights.dot(y)])

    def typical_mean(self, totals: Totals) -> float:
        """Return the mean response, moved if need be to where the link is finite."""
        mean = totals.mean
        low, high = self.eta_range
        if low < self.link(mean) < high and self.variance(mean) > 0:
            return mean
        margin = 0.5 / (totals.nobs + 1)  # as if half an observation were off the edge
        if self.link.name in PROBABILITY_LINKS or self.mean_range[1] == 1:
            return min(max(mean, margin), 1 - margin)
        return abs(mean) or margin

    def starting_eta(self, totals: Totals) -> Floats:
        return self.link([self.typical_mean(totals)])

    def least_dispersion(self, totals: Totals) -> float:
        if not self.estimates_scale:
            return min(1.0, abs(float(totals.sums[0])) or totals.weight)
        # An exact fit has no dispersion to measure by, only the rounding of its means.
        mean = totals.mean
        variance = float(self.variance(mean))
        signal = mean**2 / variance if mean and variance > 0 else 1e-20
        return 1e-18 * signal * totals.weight / totals.nobs

    def mean_gradients(
        self, eta: Floats, weights: Floats, pull_back: Callable[[Floats], Floats]
    ) -> Floats:
        slopes = np.where(np.isinf(eta), 0.0, self.link.inverse_derivative(eta))
        return pull_back(weights * slopes)[None]

    def kl_by_row(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return weights * self._kl(y, eta, self.link)

    def residual_and_variance(
        self, y: Floats, eta: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        mean = self.link.inverse(eta)
        return y - mean, self.variance(mean)

    def pearson_statistic(self, y: Floats, eta: Floats, weights: Floats | None) -> float:
        residual, variance = self.residual_and_variance(y, eta, weights)
        # A zero whose mean is so small that its variance underflows is fitted exactly.
        is_exact = (residual == 0) | ((y == 0) & (variance == 0) & (np.abs(residual) < 1e-100))
        with np.errstate(divide="ignore", over="ignore"):
            scaled = np.divide(residual, variance, out=np.zeros(len(residual)), where=~is_exact)
        return float(scaled.dot(residual if weights is None else residual * weights))

    def saturated_log_likelihood(
        self, y: Floats, weights: Floats, dispersion: float | Floats
    ) -> Floats:
        return np.full(len(y), np.nan)


def _rebuild(kind: type[Family], settings: dict[str, Any], link: str) -> Family:
    return kind(**settings, link=link)


class CompiledFamily(ExponentialFamily):
    """A family whose deviance and derivatives the core computes."""

    _kernel: ClassVar[str]

    @property
    def shape_value(self) -> float:
        """The one number that the core's kernel takes: a power of the mean, or θ."""
        return 0.0

    def _likelihood(self, link: str) -> native.Likelihood:
        return native.Likelihood(native.Family[self._kernel], self.shape_value, native.Link[link])

    @cached_property
    def compiled(self) -> native.Likelihood:
        return self._likelihood(self.link.name)

    def row_terms(
        self, y: Floats, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats]:
        out = np.empty((3, len(y)))
        self.compiled.row_terms(kind, y, weights, eta, out)
        return RowTerms(*out)

    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        """Return the deviance of each observation from its mean, for a weight of 1."""
        y, mean = np.broadcast_arrays(np.asarray(y, np.float64), np.asarray(mean, np.float64))
        out = np.empty((3, y.size))
        self._likelihood("identity").row_terms(0, y.flatten(), None, mean.flatten(), out)
        low, high = self.mean_range
        deviance = np.where(y == mean, 0.0, out[0].reshape(y.shape))
        return np.where(
            self.supports_response(y) & (mean >= low) & (mean <= high), deviance, np.nan
        )[()]
