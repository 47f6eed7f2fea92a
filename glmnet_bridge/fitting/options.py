"""What a fit of linear predictors was asked to do."""

from dataclasses import dataclass
from enum import Enum

from glmnet_bridge.families import Family
from glmnet_bridge.solvers.control import Control, method_for


class RobustCause(Enum):
    """Why the family's variance cannot hold. Each value completes a sentence of the summary."""

    FRACTIONAL_COUNTS = "the counts in the response are not whole numbers"
    OVERDISPERSION = "the response varies far more than Poisson counts can"
    SAMPLING_WEIGHTS = "weights= are sampling weights, and not counts"
    NOT_PRECISIONS = "the residuals show that weights= are not precisions"

    def __str__(self) -> str:
        return self.value


@dataclass(frozen=True)
class GLMOptions:
    """The options of `fit_linear`. `family` is as given, before any shape was estimated."""

    family: Family
    control: Control
    firth: bool = False
    cov_type: str = "nonrobust"
    reml: bool = False
    quadrature: int | None = None
    use_t: bool | None = None
    bias_correction: bool = False
    correlation: str | None = None  # the name of a structure
    #: Why the covariance is robust, if the user did not ask for that.
    robust_cause: RobustCause | None = None
    #: Whether the rows are a fold or a resample of some that have been accepted already.
    is_refit: bool = False

    @property
    def has_sampling_weights(self) -> bool:
        """Whether weights= turned out to say nothing of how precise each row is."""
        return self.robust_cause in (RobustCause.SAMPLING_WEIGHTS, RobustCause.NOT_PRECISIONS)

    @property
    def has_fractional_counts(self) -> bool:
        """Whether a family of counts was fitted to amounts, so that it gives their mean alone."""
        return self.robust_cause in (RobustCause.FRACTIONAL_COUNTS, RobustCause.OVERDISPERSION)


def default_method(family: Family) -> str:
    """Step on the curvature that gives the family's standard errors."""
    return method_for(family.information_kind)
