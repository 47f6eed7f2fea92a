"""The features of a model that decide what it can be combined with, and what it can be asked."""

from collections.abc import Collection
from enum import StrEnum
from typing import TypeAlias

from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.arguments import SUBJECT, declaration_of


class Feature(StrEnum):
    """Something that a model has or lacks. Its value names it in the manual."""

    # The terms
    SMOOTHS = "smooths"
    SHAPED_SMOOTHS = "a smooth with shape="
    RANDOM_EFFECTS = "random effects"
    ABSORBED_EFFECTS = "absorbed effects"
    MATCHED_SETS = "matched sets"
    FURTHER_RANDOM_EFFECTS = "random effects in zero=, hurdle= or dispersion="
    SEVERAL_PARTS = "zero=, hurdle= or dispersion="
    DISPERSION_FORMULA = "dispersion="
    PART_WITHOUT_INTERCEPT = "a part without an intercept"

    # The predictor
    COEFFICIENTS = "unpenalised coefficients"
    ELASTIC_NET = "an elastic-net penalty"
    NETWORK = "hidden units"
    ENSEMBLE = "hidden='auto'"
    DISTILLED = "a formula from distil()"
    NO_DIRECT_PATH = "skip=False"
    MONOTONE = "monotone="
    CLASSIC = "a classic model"

    # The response
    VARIANCE_FUNCTION = "a variance function"
    DIRECTED_MEAN = "a mean, hazard or ordered class that one linear predictor moves"
    MEAN_EQUATION = "a model for repeated measures in its family"
    PROFILE = "a variance function, or a Cox model of one cause"
    ROW_VARIANCE = "one mean and one variance for each row"
    DISTRIBUTION = "a whole distribution for each row"
    CLASSES = "a multinomial or ordinal response"
    THRESHOLDS = "an ordinal response"
    REFERENCE_CLASS = "a multinomial response"
    RISK_SETS = "a Cox model"
    COMPETING_CAUSES = "competing causes"
    TIME_TO_EVENT = "a time to an event"
    DEVIANCE_RESIDUALS = "a variance function or a time to an event"
    CHOSEN_REFERENCE = "reference="
    CONDITIONAL_LIKELIHOOD = "the binomial family under the logit link"
    LEAST_SQUARES = "the Gaussian family under the identity link"
    FIRTH_CORRECTION = "the binomial or Poisson family"
    MARGINAL_LIKELIHOOD = "random effects or Gaussian repeated measures"
    QUASI_LIKELIHOOD = "a quasi-likelihood"
    DISPERSION_PREDICTOR = "a likelihood with a dispersion or a shape"
    DISPERSION = "a dispersion to estimate"

    # The rows
    SURVEY = "a survey design"
    WEIGHTS = "weights="
    FREQ_WEIGHTS = "freq_weights="
    EXPOSURE = "exposure="
    OFFSET = "an offset"
    WHOLE_TABLE_ARGUMENT = "subset= or a survey design"
    SEVERAL_CLUSTERINGS = "cluster= with a list of columns"
    MISSING_AS_LEVEL = "missing='level'"
    DASK = "a Dask frame"

    # Repeated measures
    CORRELATION = "correlation="
    ESTIMATING_EQUATIONS = "estimating equations (GEE)"
    VISIT_VARIANCES = "a variance for each visit"

    # The options of a fit
    ROBUST = "robust standard errors"
    ROBUST_NETWORK = "a network's robust standard errors"
    ROW_SANDWICH = "an HC cov_type"
    LEVERAGES = "cov_type='HC2' or 'HC3'"
    FIRTH = "firth=True"
    FIRST_ORDER = "a first-order method"
    MINI_BATCHES = "method='sgd'"
    OTHER_METHOD = "a method other than 'irls'"
    START = "start_params="
    REML_OPTION = "reml="
    MIXED_OPTION = "reml= or quadrature="
    REML = "reml=True"
    QUADRATURE = "quadrature="


#: Each feature that a model has, with the term or argument that shows it, such as "(1 | g)".
Features: TypeAlias = dict[Feature, str]

_OF_ROW_ARGUMENTS = {
    "weights": Feature.WEIGHTS,
    "freq_weights": Feature.FREQ_WEIGHTS,
    "exposure": Feature.EXPOSURE,
}


def present(has: dict[Feature, bool]) -> Features:
    """Return the features that a model has, each shown by its own name."""
    return {feature: str(feature) for feature, is_present in has.items() if is_present}


def features_of(spec: DesignSpec, family: Family) -> Features:
    """Return the features that follow from a model's formula, rows and family."""
    return family_features(family) | spec_features(spec)


def spec_features(spec: DesignSpec) -> Features:
    return argument_features(spec.arguments) | _term_features(spec)


def family_features(family: Family) -> Features:
    is_survival = family.response_kind == "survival"
    return present(
        {
            Feature.VARIANCE_FUNCTION: family.has_variance_function,
            Feature.DIRECTED_MEAN: _has_direction(family),
            Feature.MEAN_EQUATION: family.has_estimating_terms,
            Feature.PROFILE: family.has_variance_function
            or (family.has_baseline_hazard and len(family.predictors) == 1),
            Feature.ROW_VARIANCE: family.has_variance_function or family.has_row_distribution,
            Feature.DISPERSION_PREDICTOR: family.dispersion_predictor is not None,
            Feature.DISTRIBUTION: family.has_distribution,
            Feature.CLASSES: bool(family.outcome_labels),
            Feature.TIME_TO_EVENT: is_survival,
            Feature.DEVIANCE_RESIDUALS: family.has_variance_function or is_survival,
            Feature.THRESHOLDS: family.has_thresholds,
            Feature.REFERENCE_CLASS: family.has_reference_class,
            Feature.CHOSEN_REFERENCE: family.chosen_reference is not None,
            Feature.CONDITIONAL_LIKELIHOOD: family.given_set_totals() is not None,
            Feature.RISK_SETS: family.has_baseline_hazard,
            Feature.LEAST_SQUARES: family.is_least_squares,
            Feature.FIRTH_CORRECTION: family.has_firth_correction,
        }
    )


def _has_direction(family: Family) -> bool:
    """Say whether the response rises or falls with the first linear predictor, the others held."""
    if family.response_kind == "survival":
        return True
    has_zero_part = family.zero_part_argument is not None
    return family.mean_follows_link or family.has_thresholds or has_zero_part


def argument_features(names: Collection[str]) -> Features:
    """Return the features that follow from the names of the row arguments that were given."""
    if not names:
        return {}
    features = {each: f"{name}=" for name, each in _OF_ROW_ARGUMENTS.items() if name in names}
    for argument in map(declaration_of, names):
        if argument.makes_survey:
            features[Feature.SURVEY] = f"{argument.name}="
        if not argument.works_on_dask:
            features[Feature.WHOLE_TABLE_ARGUMENT] = f"{argument.name}="
    # The second and later ways of clustering have numbers after their names.
    has_several = any(name.startswith("cluster") and name != "cluster" for name in names)
    others = {Feature.SEVERAL_CLUSTERINGS: has_several, Feature.CORRELATION: SUBJECT.name in names}
    return features | present(others)


def _term_features(spec: DesignSpec) -> Features:
    layout = spec.layout
    features: Features = {}
    if layout.smooths:
        features[Feature.SMOOTHS] = layout.smooths[0].call.name
    if shaped := [term for term in layout.smooths if term.call.shapes]:
        features[Feature.SHAPED_SMOOTHS] = shaped[0].call.name
    if layout.random:
        features[Feature.RANDOM_EFFECTS] = layout.random[0].call.name
    if further := [term for term in layout.random if term.call.predictor]:
        features[Feature.FURTHER_RANDOM_EFFECTS] = further[0].call.name
    if layout.absorbed:
        features[Feature.ABSORBED_EFFECTS] = layout.absorbed[0].call.name
    if layout.matched:
        features[Feature.MATCHED_SETS] = layout.matched.call.name
    if len(spec.response.causes) > 1:
        features[Feature.COMPETING_CAUSES] = spec.response.parts[-1].expression.name
    if spec.offset_names:
        features[Feature.OFFSET] = spec.offset_names[0]
    if layout.further:
        features[Feature.SEVERAL_PARTS] = f"{layout.further[0].name}="
        if len(layout.intercepts) <= len(layout.further):
            features[Feature.PART_WITHOUT_INTERCEPT] = f"{layout.further[0].name}="
    return features
