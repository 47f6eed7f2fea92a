"""Which results a linear predictor's terms call for."""

from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.models.glm.absorbed import AbsorbedMultinomialResults, AbsorbedResults
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.conditional import ConditionalResults
from glmnet_bridge.models.glm.mixed import MixedMultinomialResults, MixedResults
from glmnet_bridge.models.glm.results import GLMResults


def glm_kind(spec: DesignSpec) -> type[GLMResults]:
    if not spec.layout.grouped:
        return GLMResults
    if spec.layout.matched:
        return ConditionalResults
    return MixedResults if spec.layout.random else AbsorbedResults


def multinomial_kind(spec: DesignSpec) -> type[MultinomialResults]:
    if not spec.layout.grouped:
        return MultinomialResults
    return MixedMultinomialResults if spec.layout.random else AbsorbedMultinomialResults
