"""Iterated GLMs: networks whose every unit is a GLM."""

from glmnet_bridge.models.iterated.classes import IteratedMultinomialResults
from glmnet_bridge.models.iterated.model import IteratedGLM
from glmnet_bridge.models.iterated.results import IteratedGLMResults

__all__ = ["IteratedGLM", "IteratedGLMResults", "IteratedMultinomialResults"]
