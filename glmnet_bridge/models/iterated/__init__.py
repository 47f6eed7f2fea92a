"""Iterated GLMs: networks with a GLM's vocabulary."""

from glmnet_bridge.models.iterated.mixed import IteratedMixedResults
from glmnet_bridge.models.iterated.model import IteratedGLM
from glmnet_bridge.models.iterated.results import IteratedGLMResults, IteratedMultinomialResults

__all__ = [
    "IteratedGLM",
    "IteratedGLMResults",
    "IteratedMixedResults",
    "IteratedMultinomialResults",
]
