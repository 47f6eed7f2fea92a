"""Lasso, ridge and elastic-net paths."""

from glmnet_bridge.models.path.model import fit_path
from glmnet_bridge.models.path.results import PathResults

__all__ = ["PathResults", "fit_path"]
