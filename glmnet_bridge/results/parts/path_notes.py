"""What a user must be told about a path. Each caution is a warning and a note in the summary."""

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.errors import ConvergenceWarning, SeparationWarning
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.path.options import PathOptions
from glmnet_bridge.fitting.path.trace import Trace
from glmnet_bridge.fitting.path.validation import Validation
from glmnet_bridge.fitting.shape import shape_name, shape_of
from glmnet_bridge.results.cautions import Caution


def penalty_name(options: PathOptions) -> str:
    l1_ratio = options.l1_ratio
    name = {0.0: "ridge", 1.0: "lasso"}.get(l1_ratio, f"elastic net ({l1_ratio:g})")
    return f"group {name}" if options.by_term else name


def trace_cautions(trace: Trace) -> list[Caution]:
    cautions = []
    if not trace.converged.all():
        message = (
            f"The solver stopped short of the optimum at {_some(trace.lambdas, ~trace.converged)}. "
            "Raise maxiter, or use larger lambdas."
        )
        cautions.append(Caution(message, ConvergenceWarning))
    if trace.on_boundary.any():
        message = (
            f"At {_some(trace.lambdas, trace.on_boundary)} some fitted means are at the limit of "
            "what the link allows. Those are the best fits within that limit, but another link "
            "may suit the data better."
        )
        cautions.append(Caution(message, ConvergenceWarning))
    if trace.separated.any():
        message = (
            f"At {_some(trace.lambdas, trace.separated)} coefficients without a penalty predict "
            "some rows perfectly, so have no finite estimate and their values are arbitrary. "
            "Give them a penalty."
        )
        cautions.append(Caution(message, SeparationWarning))
    return cautions


def validation_cautions(validation: Validation, lambdas: Floats) -> list[Caution]:
    if validation.converged.all():
        return []
    message = (
        f"In some folds the solver stopped short at {_some(lambdas, ~validation.converged)}, so "
        "the cross-validated deviance is unreliable there. Raise maxiter, or use larger lambdas."
    )
    return [Caution(message, ConvergenceWarning)]


def shape_notes(asked: Family, fitted: Family) -> list[str]:
    if asked == fitted:
        return []
    shape = f"{shape_name(fitted)} = {shape_of(fitted):.6g}"
    return [f"{shape} was estimated without a penalty, and is held at every lambda."]


def _some(lambdas: Floats, which: Mask) -> str:
    largest = lambdas[which].max()
    count = np.count_nonzero(which)
    return f"lambda {largest:.4g}" + (f" and {count - 1:,} below it" if count > 1 else "")
