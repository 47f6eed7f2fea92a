"""Link functions. Their inverses are also the activations of hidden units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_choice


def _normal_quantile(mean: Floats) -> Floats:
    from scipy.special import ndtri

    return ndtri(mean)


def _cauchy_quantile(mean: Floats) -> Floats:
    return np.sign(mean - 0.5) / np.tan(np.pi * np.minimum(mean, 1 - mean))


_LINKS: dict[str, Callable[[Floats], Floats]] = {
    "logit": lambda mean: np.log(mean) - np.log1p(-mean),
    "probit": _normal_quantile,
    "cloglog": lambda mean: np.log(-np.log1p(-mean)),
    "loglog": lambda mean: -np.log(-np.log(mean)),
    "cauchit": _cauchy_quantile,
    "log": np.log,
    "identity": np.positive,
    "inverse": np.reciprocal,
    "inverse_squared": lambda mean: mean**-2.0,
    "sqrt": np.sqrt,
}
LINK_NAMES = tuple(_LINKS)
PROBABILITY_LINKS = LINK_NAMES[:5]
#: The links under which an offset multiplies a rate: a mean, or the hazard of an event.
RATE_LINKS = ("log", "cloglog")
#: The links under which the exponential of a coefficient is a ratio, and what it is called.
RATIO_LINKS = {"logit": "Odds ratio", "cloglog": "Hazard ratio", "log": "Ratio of means"}


@dataclass(frozen=True)
class Link:
    """A link function g, which takes the mean to the linear predictor.

    Parameters
    ----------
    name : str
        "logit", "probit", "cloglog", "loglog", "cauchit", "log", "identity", "inverse",
        "inverse_squared" or "sqrt".

    Examples
    --------
    >>> from glmnet_bridge.families import Link
    >>> Link("logit").inverse([0.0, 2.0]).round(3)
    array([0.5  , 0.881])
    """

    name: str

    def __post_init__(self) -> None:
        check_choice("link", self.name, LINK_NAMES)

    @property
    def has_units(self) -> bool:
        """Whether the linear predictor changes its scale with the units of the response."""
        return self.name != "log" and self.name not in PROBABILITY_LINKS

    def __call__(self, mean: ArrayLike) -> Floats:
        """Return the linear predictor of a mean."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return _LINKS[self.name](np.asarray(mean, dtype=np.float64))

    def inverse(self, eta: ArrayLike) -> Floats:
        """Return the mean of a linear predictor."""
        return self._values("mean", eta)

    def inverse_derivative(self, eta: ArrayLike) -> Floats:
        """Return the slope of the mean in the linear predictor."""
        return self._values("slope", eta)

    def log_mean(self, eta: ArrayLike) -> Floats:
        """Return the log of the mean, accurately where the mean itself underflows."""
        return self._values("log_mean", eta)

    def log_complement(self, eta: ArrayLike) -> Floats:
        """Return log(1 - mean), accurately where the mean rounds to 1."""
        return self._values("log_rest", eta)

    def log_slope_derivative(self, eta: ArrayLike) -> Floats:
        """Return μ″(η) / μ′(η)."""
        return self._values("turn", eta)

    def _values(self, quantity: str, eta: ArrayLike) -> Floats:
        eta = np.asarray(eta, dtype=np.float64)
        out = np.empty(eta.size)
        native.link_values(native.Link[self.name], native.LinkQuantity[quantity], eta.ravel(), out)
        return out.reshape(eta.shape)[()]

    def eta_range(self, lowest_mean: float, highest_mean: float) -> tuple[float, float]:
        """Return the open interval of linear predictors whose means lie in a range."""
        return _eta_range(self.name, lowest_mean, highest_mean)


@lru_cache
def _eta_range(link: str, lowest_mean: float, highest_mean: float) -> tuple[float, float]:
    if lowest_mean == -np.inf and link in ("identity", "inverse"):
        return -np.inf, np.inf
    top = min(highest_mean, 1.0) if link in PROBABILITY_LINKS else highest_mean
    bottom = lowest_mean if link == "identity" else max(lowest_mean, 0.0)
    low, high = sorted(Link(link)([bottom, top]).tolist())
    return low, high
