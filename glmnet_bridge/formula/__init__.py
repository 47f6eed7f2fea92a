"""From a formula and a frame to a design: the only layer that imports patsy."""

from glmnet_bridge.formula.evaluate.caller import caller_namespace
from glmnet_bridge.formula.frame import ModelFrame, build_frame
from glmnet_bridge.formula.spec import DesignSpec, NewRows
from glmnet_bridge.formula.terms.factors import Variable
from glmnet_bridge.formula.terms.layout import Term

__all__ = [
    "DesignSpec",
    "ModelFrame",
    "NewRows",
    "Term",
    "Variable",
    "build_frame",
    "caller_namespace",
]
