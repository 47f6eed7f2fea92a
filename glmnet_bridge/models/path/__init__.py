"""Lasso, ridge and elastic-net paths."""

from glmnet_bridge.models.path.model import fit_path
from glmnet_bridge.models.path.point import PenalisedMultinomialResults, PenalisedResults
from glmnet_bridge.models.path.results import PathResults

__all__ = ["PathResults", "PenalisedMultinomialResults", "PenalisedResults", "fit_path"]
