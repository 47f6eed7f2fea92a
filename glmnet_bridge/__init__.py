"""Generalised linear models and neural networks from one formula, on one compiled core."""

from glmnet_bridge import nn
from glmnet_bridge.errors import (
    AliasingWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    SeparationWarning,
)

__all__ = [
    "AliasingWarning",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FormulaError",
    "SeparationWarning",
    "nn",
]
