"""What every family provides."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats
from glmnet_bridge.families.links import Link


class RowTerms(NamedTuple):
    """Each row's weighted deviance, and the derivatives of half of it in the linear predictor."""

    deviance: Floats
    score: Floats  # minus the first derivative
    curvature: Floats  # the second: expected (the IRLS weight) or observed


class Family(ABC):
    """A deviance, a variance function and a link.

    To define your own, see `Custom`.

    Examples
    --------
    >>> from glmnet_bridge import families
    >>> poisson = families.Poisson()
    >>> poisson.unit_deviance([0, 3], [2.0, 2.0]).round(3)
    array([4.   , 0.433])
    >>> poisson.kl([0, 3], [2.0, 2.0]).round(3)
    array([2.   , 0.216])
    """

    name: str
    link: Link
    #: Whether the dispersion is estimated (from Pearson's statistic) or is 1.
    estimates_scale: bool = True

    _default_link: ClassVar[str]
    _canonical_link: str | None = None
    _mean_range: tuple[float, float] = (0.0, np.inf)
    _support = "a positive response"

    def __init__(self, link: str | Link | None = None) -> None:
        link = self._default_link if link is None else link
        self.link = link if isinstance(link, Link) else Link(link)

    @abstractmethod
    def variance(self, mean: ArrayLike) -> Floats:
        """Return the variance at a mean, for a dispersion of 1."""

    @abstractmethod
    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        """Return the deviance of each observation from its mean, for a weight of 1."""

    def kl(self, y: ArrayLike, mean: ArrayLike, scale: ArrayLike = 1.0) -> Floats:
        """Return KL(P ‖ Q), where P has mean `y`, Q has mean `mean`, and both have `scale`.

        This comes from the distributions' own formula. That it equals the unit deviance over twice
        the scale is a theorem, which the summary of every fit puts to the test.
        """
        y, mean = np.asarray(y, dtype=np.float64), np.asarray(mean, dtype=np.float64)
        return self._kl(y, mean, Link("identity")) / np.asarray(scale)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__:  # results share their family, so it must not change under them
            raise AttributeError(f"A family's {name} cannot be changed. Make a new family.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Family) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        settings = {**self._settings(), "link": self.link.name}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), self._settings(), self.link.name)

    def _identity(self) -> tuple[Any, ...]:
        return type(self), self.link, *self._settings().values()

    def _settings(self) -> dict[str, Any]:
        """Return the constructor's arguments, but for the link."""
        return {}

    def _with_link(self, link: str | Link) -> "Family":
        return _rebuild(type(self), self._settings(), link)

    @property
    def _label(self) -> str:
        return self.name

    @property
    def _is_canonical(self) -> bool:
        return self.link.name == self._canonical_link

    @cached_property
    def _eta_range(self) -> tuple[float, float]:
        """The open interval of feasible linear predictors."""
        return self.link._eta_range(*self._mean_range)

    @property
    def _compiled(self) -> native.Likelihood | None:
        """The core's twin of this family, if it has one."""
        return None

    @abstractmethod
    def _row_terms(self, y: Floats, eta: Floats, weights: Floats | None, kind: int = 1) -> RowTerms:
        """Evaluate rows, with the curvature of `kind`: a `solvers.objective.Curvature`."""

    @abstractmethod
    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        """Return each row's KL divergence at unit dispersion."""

    def _kl_terms(self, y: Floats, eta: Floats, weights: Floats) -> Floats:
        return weights * self._kl(y, eta, self.link)

    def _residual_and_variance(
        self, y: Floats, eta: Floats, weights: Floats | None = None
    ) -> tuple[Floats, Floats]:
        mean = self.link.inverse(eta)
        return y - mean, self.variance(mean)

    def _supports(self, y: Floats) -> Any:
        """Return which responses the family can produce, as `_support` says in words."""
        return y > 0

    def _saturated_log_likelihood(self, y: Floats, weights: Floats, dispersion: float) -> Floats:
        """Return each row's log-likelihood when its mean is `y`: NaN if there is no likelihood."""
        return np.full(len(y), np.nan)

    def _likelihood_weights(self, weights: Floats) -> Floats:
        """Return how many observations each row counts for in the likelihood's dispersion."""
        return weights


def _rebuild(kind: type[Family], settings: dict[str, Any], link: str | Link) -> Family:
    return kind(**settings, link=link)


class CompiledFamily(Family):
    """A family whose deviance and derivatives the core computes."""

    _kernel: ClassVar[str]

    @property
    def _shape(self) -> float:
        return 0.0

    def _likelihood(self, link: str) -> native.Likelihood:
        return native.Likelihood(native.Family[self._kernel], self._shape, native.Link[link])

    @cached_property
    def _compiled(self) -> native.Likelihood:
        return self._likelihood(self.link.name)

    def _row_terms(self, y: Floats, eta: Floats, weights: Floats | None, kind: int = 1) -> RowTerms:
        out = np.empty((3, len(y)))
        self._compiled.row_terms(kind, y, weights, eta, out)
        return RowTerms(*out)

    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        """Return the deviance of each observation from its mean, for a weight of 1."""
        y, mean = np.broadcast_arrays(np.asarray(y, np.float64), np.asarray(mean, np.float64))
        out = np.empty((3, y.size))
        self._likelihood("identity").row_terms(0, y.flatten(), None, mean.flatten(), out)
        low, high = self._mean_range
        deviance = np.where(y == mean, 0.0, out[0].reshape(y.shape))
        return np.where(self._supports(y) & (mean >= low) & (mean <= high), deviance, np.nan)[()]
