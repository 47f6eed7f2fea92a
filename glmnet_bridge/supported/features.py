"""The features of a model that decide what it can be combined with, and what it can be asked."""

from enum import Enum
from typing import TypeAlias

from glmnet_bridge.families import Family
from glmnet_bridge.formula import DesignSpec


class Feature(Enum):
    """Something that a model has or lacks. Its value names it in the manual."""

    # The terms
    SMOOTHS = "smooths"
    RANDOM_EFFECTS = "random effects"
    ABSORBED_EFFECTS = "absorbed effects"
    MATCHED_SETS = "matched sets"

    # The predictor
    COEFFICIENTS = "unpenalised coefficients"
    ELASTIC_NET = "an elastic-net penalty"
    NETWORK = "hidden units"
    ENSEMBLE = "hidden='auto'"
    DISTILLED = "a formula from distil()"

    # The response
    VARIANCE_FUNCTION = "a variance function"
    ROW_VARIANCE = "one mean and one variance for each row"
    CLASSES = "a multinomial or ordinal response"
    THRESHOLDS = "an ordinal response"
    REFERENCE_CLASS = "a multinomial response"

    # The rows
    SURVEY = "a survey design"


#: Each feature that a model has, with a term that shows it, such as "(1 | g)", or else "".
Features: TypeAlias = dict[Feature, str]


def features_of(spec: DesignSpec, family: Family) -> Features:
    """Return the features that follow from a model's formula, rows and family."""
    layout = spec.layout
    features: Features = {}
    if layout.smooths:
        features[Feature.SMOOTHS] = layout.smooths[0].call.name
    if layout.random:
        features[Feature.RANDOM_EFFECTS] = layout.random[0].call.name
    if layout.absorbed:
        features[Feature.ABSORBED_EFFECTS] = layout.absorbed[0].call.name
    if layout.matched:
        features[Feature.MATCHED_SETS] = layout.matched.call.name
    if family.has_variance_function:
        features[Feature.VARIANCE_FUNCTION] = ""
    if family.has_variance_function or family.zero_part_argument:
        features[Feature.ROW_VARIANCE] = ""
    if family.outcome_labels:
        features[Feature.CLASSES] = ""
    if family.has_thresholds:
        features[Feature.THRESHOLDS] = ""
    if family.has_reference_class:
        features[Feature.REFERENCE_CLASS] = ""
    if spec.is_survey:
        features[Feature.SURVEY] = ""
    return features
