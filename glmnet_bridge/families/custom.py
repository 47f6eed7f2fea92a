"""A family defined by its deviance and variance alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.families.links import Link
from glmnet_bridge.likelihoods.base import Curvature, RowTerms


class Custom(ExponentialFamily):
    """A quasi-likelihood family of your own.

    Parameters
    ----------
    deviance : callable
        ``deviance(y, mean)`` gives the unit deviance of each row, for arrays.
    variance : callable
        ``variance(mean)`` gives the variance function. The deviance's slope in the mean must be
        ``-2 (y - mean) / variance(mean)``, and a fit checks that it is.
    link : str, default "identity"
    name : str, default "custom"
    estimates_scale : bool, default True
        False fixes the dispersion at 1.

    Notes
    -----
    With no distribution to consult, the KL divergence is defined as the deviance over twice the
    dispersion, and there is no log-likelihood.

    Examples
    --------
    >>> import numpy as np
    >>> from glmnet_bridge.families import Custom
    >>> gamma_like = Custom(
    ...     deviance=lambda y, mean: 2 * ((y - mean) / mean - np.log(y / mean)),
    ...     variance=lambda mean: mean**2,
    ...     link="log",
    ... )
    >>> gamma_like.unit_deviance([1.0], [2.0]).round(3)
    array([0.386])
    """

    checks_fitted_means = True
    default_link = "identity"
    mean_range = (-np.inf, np.inf)
    support_text = "a finite response"

    def __init__(
        self,
        deviance: Callable[[Floats, Floats], Floats],
        variance: Callable[[Floats], Floats],
        link: str | Link | None = None,
        *,
        name: str = "custom",
        estimates_scale: bool = True,
    ) -> None:
        super().__init__(link)
        if not (callable(deviance) and callable(variance)):
            raise TypeError("Pass functions: deviance(y, mean) and variance(mean).")
        self._deviance = deviance
        self._variance = variance
        self.name = name
        self.estimates_scale = estimates_scale

    def constructor_arguments(self) -> dict[str, Any]:
        return {
            "deviance": self._deviance,
            "variance": self._variance,
            "name": self.name,
            "estimates_scale": self.estimates_scale,
        }

    def variance(self, mean: ArrayLike) -> Floats:
        mean = np.asarray(mean, dtype=np.float64)
        return self._variance(mean) + np.zeros(mean.shape)

    def unit_deviance(self, y: ArrayLike, mean: ArrayLike) -> Floats:
        with np.errstate(all="ignore"):  # a line search may try any mean
            return self._deviance(np.asarray(y, np.float64), np.asarray(mean, np.float64))

    def supports_response(self, y: Floats) -> Any:
        return np.isfinite(y)

    def _kl(self, y: Floats, eta: Floats, link: Link) -> Floats:
        return self.unit_deviance(y, link.inverse(eta)) / 2

    def row_terms(
        self, y: Floats, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats]:
        mean = self.link.inverse(eta)
        slope = self.link.inverse_derivative(eta)
        low, high = self.eta_range
        with np.errstate(all="ignore"):
            deviance = self.unit_deviance(y, mean)
            variance = self.variance(mean)
            score = (y - mean) * slope / variance
            curvature = slope**2 / variance
            if kind == Curvature.OBSERVED:
                variance_slope = self._slope(self.variance, mean, 1e-6 * np.abs(mean) + 1e-100)
                curvature -= score * (
                    self.link.log_slope_derivative(eta) - slope * variance_slope / variance
                )
        feasible = np.isfinite(deviance) & (variance > 0) & (eta > low) & (eta < high)
        terms = np.where(feasible, [deviance, score, curvature], [[np.inf], [0.0], [0.0]])
        if weights is not None:
            terms = np.where(weights > 0, terms, 0.0) * weights
        return RowTerms(*terms)

    @staticmethod
    def _slope(function: Callable[[Floats], Floats], at: Floats, step: Floats) -> Floats:
        return (function(at + step) - function(at - step)) / (2 * step)

    def check_fitted_means(self, y: Floats, mean: Floats) -> None:
        """Refuse a deviance that is not the variance's own: estimates would minimise neither."""
        with np.errstate(all="ignore"):
            step = 1e-5 * np.minimum(np.abs(mean), np.abs(y - mean))
            slope = self._slope(lambda at: self.unit_deviance(y, at), mean, step)
            ratio = slope * self.variance(mean) / (-2 * (y - mean))
        ratio = ratio[np.isfinite(ratio)]
        if len(ratio) and np.median(np.abs(ratio - 1)) > 1e-3:
            raise ValueError(
                f"The deviance and variance of family {self.name!r} disagree: the deviance's slope "
                f"in the mean must be -2 (y - mean) / variance(mean), but is about "
                f"{np.median(ratio):.3g} times that. Correct one of them."
            )
