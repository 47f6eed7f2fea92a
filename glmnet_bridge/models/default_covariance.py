"""When the default standard errors are robust ones, because the family's variance cannot hold."""

from dataclasses import replace

from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import RobustCause
from glmnet_bridge.fitting.weights import (
    Weights,
    contradicts_precisions,
    has_fractional_counts,
    kind_of_weights,
    mean_weight,
    understatement,
)
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.combinations import conflict_in
from glmnet_bridge.supported.features import Feature, Features

_CONVENTIONAL = "cov_type='nonrobust' gives the conventional fit."
#: With a standard error this many times too small, a 95% interval covers 93%.
_MATERIAL = 1.08
#: Smoothness is chosen as if each row were this many times as precise as it is, at the most.
_FAR_FROM_ONE = 3.0
#: A Poisson deviance of this many times its degrees of freedom is that of amounts, not of counts.
_GROSS_DISPERSION = 20.0
#: With fewer degrees of freedom, it may be that of a contingency table which lacks some term.
_LEAST_DF = 30


def doubt_of_variance(model: Model, firth: bool = False) -> RobustCause | None:
    """Say why the values of the weights or the response rule out the family's variance, if they do.

    Refuse a model that robust standard errors would not mend.
    """
    cause = _doubt_of_counts(model) or _doubt_of_weights(model)
    if cause and firth:
        raise DataError(
            f"firth=True needs the family's own variance, but {cause}. Leave it out. "
            f"{_CONVENTIONAL}"
        )
    return cause


def _doubt_of_counts(model: Model) -> RobustCause | None:
    family = model.family
    spec = model.spec
    is_binomial = family.response_kind == "binomial"
    if family.estimates_scale or spec.classes or not (is_binomial or family.models_counts):
        return None
    if not has_fractional_counts(model.training.data):
        return None
    cause = RobustCause.FRACTIONAL_COUNTS
    if spec.layout.random:
        raise DataError(
            f"Random effects need the {family.name} family's own variance, but {cause}. Pass "
            "counts with their exposure= or trials, or a family with a dispersion, such as "
            f"'gamma' or 'tweedie'. {_CONVENTIONAL}"
        )
    return cause


def _doubt_of_weights(model: Model) -> RobustCause | None:
    family = model.family
    data = model.training.data
    if family.estimates_scale or "weights" not in model.spec.arguments:
        return None
    if family.response_kind == "numeric" and not family.models_counts:
        if not family.zero_part_argument:
            return None
        data = data.apply(_whether_positive)
    if (kind := kind_of_weights(data)) is Weights.COUNTS:
        return None
    _check_sampling_weights(model, kind)
    return RobustCause.SAMPLING_WEIGHTS


def _whether_positive(part: Observations) -> Observations:
    """Keep the binary part of a hurdle for amounts, whose weights must count rows."""
    return replace(part, y=1.0 * (part.y > 0))


def _check_sampling_weights(model: Model, kind: Weights) -> None:
    layout = model.spec.layout
    mean = mean_weight(model.training.data)
    if kind is Weights.UNCLEAR:
        raise DataError(
            f"weights= average {mean:,.5g}, and could be counts or a survey's, which give very "
            "different standard errors. Pass counts of observations as freq_weights=, and sampling "
            f"weights as survey_weights=. {_CONVENTIONAL}"
        )
    if layout.random:
        raise DataError(
            "weights= are not counts, and random effects do not allow for sampling weights. Leave "
            f"those terms out, and pass survey_weights= with cluster=. {_CONVENTIONAL}"
        )
    if layout.smooths and not 1 / _FAR_FROM_ONE <= mean <= _FAR_FROM_ONE:
        raise DataError(
            f"weights= average {mean:,.5g}, so smoothness would be chosen as if each row were that "
            f"many observations. Pass sampling weights as survey_weights=. {_CONVENTIONAL}"
        )


def robust_cov_type(model: Model) -> str:
    """Return HC3, which allows for the leverage of heavy rows, or HC1 if the model lacks it."""
    wanted: Features = {Feature.LEVERAGES: "", Feature.ROW_SANDWICH: "", Feature.ROBUST: ""}
    features = model.features | wanted
    return "HC1" if conflict_in(features) else "HC3"


def with_default_covariance(fit: Results, model: Model) -> Results:
    """Finish the choice of a fit that was given no ``cov_type=``, now that it has residuals."""
    if fit._linear.options.robust_cause is not None:
        return _with_finite_leverages(fit)
    if _is_grossly_overdispersed(fit, model):
        return _made_robust(fit, model, RobustCause.OVERDISPERSION)
    family = fit.family
    may_be_sampled = "weights" in model.spec.arguments and fit.cov_type == "nonrobust"
    if not (may_be_sampled and family.estimates_scale and family.has_variance_function):
        return fit
    if model.correlation:
        return fit
    if not contradicts_precisions(model.training.data, family, fit._linear.estimate):
        return fit
    cause = RobustCause.NOT_PRECISIONS
    if model.spec.layout.random:
        if understatement(model.training.data, family, fit._linear.estimate) <= _MATERIAL:
            return fit
        raise DataError(
            f"The standard errors of this mixed model would be wrong, since {cause}. For sampling "
            f"or propensity weights, pass the groups as cluster= too. {_CONVENTIONAL}"
        )
    robust = _made_robust(fit, model, cause)
    is_material = robust._coefficients.errors > _MATERIAL * fit._coefficients.errors
    return robust if is_material.any() else fit


def _is_grossly_overdispersed(fit: Results, model: Model) -> bool:
    """Say whether a Poisson fit is of amounts that happen to be whole, such as dollars."""
    family = fit.family
    is_poisson = (
        family.has_overdispersion_test and family.models_counts and not family.estimates_scale
    )
    if not is_poisson or fit.cov_type != "nonrobust" or not fit.converged:
        return False
    if model.spec.layout.random or fit._linear.options.firth:  # which have no robust errors by row
        return False
    if fit.df_resid < _LEAST_DF or fit.deviance <= _GROSS_DISPERSION * fit.df_resid:
        return False
    # Counts in units of φ have the dispersion φ, and are at least φ unless they are zero. Where
    # most are smaller, the deviance comes from a wrong offset or a few outliers.
    n_large, n_positive = model.training.data.total(_count_large_responses)
    return n_large > n_positive / 2


def _count_large_responses(part: Observations) -> tuple[float, float]:
    """Count the observations whose response could be an amount, and those that are not zero."""
    copies = part.frequencies_or_ones()
    return float(copies @ (part.y >= _GROSS_DISPERSION)), float(copies @ (part.y > 0))


def _made_robust(fit: Results, model: Model, cause: RobustCause) -> Results:
    return _with_finite_leverages(with_covariance(fit, robust_cov_type(model), cause))


def _with_finite_leverages(fit: Results) -> Results:
    """Fall back on HC1 if a row is fitted exactly, which leaves HC3 undefined."""
    sandwich = fit._inference.sandwich
    if sandwich is None or not sandwich.n_full_leverage:
        return fit
    return with_covariance(fit, "HC1", fit._linear.options.robust_cause)


def with_covariance(fit: Results, cov_type: str, cause: RobustCause | None) -> Results:
    options = replace(fit._linear.options, cov_type=cov_type, robust_cause=cause)
    return replace(fit, _main=replace(fit._linear, options=options))
