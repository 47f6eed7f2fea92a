"""Generalised linear models."""

from glmnet_bridge.models.glm.model import GLM
from glmnet_bridge.models.glm.results import GLMResults

__all__ = ["GLM", "GLMResults"]
