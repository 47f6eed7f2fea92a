"""The linear predictor without a penalty: GLMs and multinomials."""

from glmnet_bridge.models.glm.absorbed import AbsorbedMultinomialResults, AbsorbedResults
from glmnet_bridge.models.glm.classes import MultinomialResults
from glmnet_bridge.models.glm.conditional import ConditionalResults
from glmnet_bridge.models.glm.mixed import MixedMultinomialResults, MixedResults
from glmnet_bridge.models.glm.model import GLM, Multinomial
from glmnet_bridge.models.glm.results import GLMResults

__all__ = [
    "GLM",
    "AbsorbedMultinomialResults",
    "AbsorbedResults",
    "ConditionalResults",
    "GLMResults",
    "MixedMultinomialResults",
    "MixedResults",
    "Multinomial",
    "MultinomialResults",
]
