"""What a family can do, as plain facts. Code outside this folder asks these, never for its type."""

import math
from typing import ClassVar, Literal

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.links import PROBABILITY_LINKS, Link

#: The variance of the noise that, added to η and cut at a threshold, gives each link.
_LATENT_VARIANCES = {
    "logit": math.pi**2 / 3,
    "probit": 1.0,
    "cloglog": math.pi**2 / 6,
    "loglog": math.pi**2 / 6,
}

ResponseKind = Literal["numeric", "binomial", "classes", "survival"]

#: When glmnet ends a path, by the gain in the share of deviance explained: in one step, in one
#: step relative to that share, or in four steps relative to it.
PathStop = Literal["absolute", "relative", "relative over four"]


class Capabilities:
    """The answers for a family that offers only `terms`. Others override what they can do."""

    link: Link
    estimates_scale: bool
    response_kind: ClassVar[ResponseKind]

    # The response

    #: Whether the response counts events, so that a mean under the log link is a rate.
    models_counts: bool = False
    #: Whether the response's classes are ordered, and thresholds stand in for the intercept.
    has_thresholds: bool = False
    #: Whether each class has a linear predictor under the softmax, of which one is held at zero.
    has_reference_class: bool = False
    #: The argument that gave the zeros their own linear predictor, on which the mean also depends.
    zero_part_argument: str | None = None

    #: Whether the linear predictors multiply a baseline hazard, which takes the intercept's place.
    has_baseline_hazard: bool = False

    # The linear predictors

    #: Whether each linear predictor has its own columns of the design. Otherwise they share all.
    has_own_columns: bool = False
    #: The position of the linear predictor that ``dispersion=`` gives terms to, if there is one.
    dispersion_predictor: int | None = None

    @property
    def mean_follows_link(self) -> bool:
        """Whether the mean is the inverse link of the first linear predictor, and of no other."""
        return self.has_variance_function

    # Variances and distributions

    #: Whether there is one linear predictor, and the variance is a function of the mean. That
    #: gives working residuals, influence, a Pearson dispersion, and means that can be separated.
    has_variance_function: bool = False
    #: Whether `pearson_residuals` and `distribution` are defined without such a function.
    has_row_distribution: bool = False
    #: Whether the variance is the Poisson's or the binomial's, which a score test can check.
    has_overdispersion_test: bool = False

    # Fitting

    #: Whether `check_fitted_means` has anything to check.
    checks_fitted_means: bool = False

    def limit_sides(self, y: Array) -> Floats:
        """Say of each response where the first of several linear predictors would fit it best.

        That is -1 or 1 for an infinity of that sign, 0 for some finite value, and NaN if the
        predictor does not enter the response's likelihood.
        """
        return np.zeros(len(y))

    @property
    def is_least_squares(self) -> bool:
        """Whether the deviance is a sum of squares in η, so that its curvature is constant."""
        return False

    @property
    def has_residual_variance(self) -> bool:
        """Whether a variance is estimated that a random effect for each row would duplicate."""
        return self.estimates_scale

    @property
    def has_incidental_bias(self) -> bool:
        """Whether the response is a class, whose coefficients many absorbed effects would bias.

        Under the log and identity links, a binomial's have no bias of the first order.
        """
        if self.response_kind in ("numeric", "survival"):
            return False
        return self.link.name in PROBABILITY_LINKS or self.has_reference_class

    @property
    def has_firth_correction(self) -> bool:
        """Whether Firth's adjusted score is known to give finite estimates."""
        return False

    @property
    def deviance_gives_dispersion(self) -> bool:
        """Whether the log-likelihood takes the mean deviance as its dispersion, as R's does."""
        return True

    @property
    def path_stop(self) -> PathStop:
        return "relative" if self.is_least_squares else "absolute"

    @property
    def latent_variance(self) -> float:
        """The residual variance of a latent response whose thresholds give the classes, or NaN."""
        return math.nan

    def _latent_variance_of_link(self) -> float:
        return _LATENT_VARIANCES.get(self.link.name, math.nan)
