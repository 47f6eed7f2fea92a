"""Which model predicts better? Cross-validation on shared folds, with a verdict."""

from glmnet_bridge.comparison.compare import compare
from glmnet_bridge.comparison.results import Comparison

__all__ = ["Comparison", "compare"]
