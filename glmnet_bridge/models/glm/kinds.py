"""Which results a linear predictor's terms call for."""

from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.models.glm.absorbed import AbsorbedResults
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.mixed import MixedMultinomialResults, MixedResults
from glmnet_bridge.models.glm.results import GLMResults


def glm_kind(spec: DesignSpec) -> type[GLMResults]:
    if not spec.layout.grouped:
        return GLMResults
    return MixedResults if spec.layout.random else AbsorbedResults


def multinomial_kind(spec: DesignSpec) -> type[MultinomialResults]:
    return MixedMultinomialResults if spec.layout.random else MultinomialResults
