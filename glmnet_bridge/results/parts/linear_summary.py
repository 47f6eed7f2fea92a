"""The title, head and notes of a linear predictor's summary."""

import math

from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Variances
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.summary import (
    COVARIANCE,
    DEVIANCES,
    DIVERGENCE,
    FAMILY,
    RESPONSE,
    ROWS,
    SETS,
    SummaryHeader,
)
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.supported.features import Feature, Features

REML_NOTE = "REML's likelihood and AIC compare only models with the same fixed effects."
#: The facts that open the summary of any linear predictor.
MODEL = (*RESPONSE, "Reference Class", *FAMILY, "Method", "Converged", "No. Iterations")
_CRITERIA = ("AIC", "BIC")
_SMALL_GROUPS = 10  # observations of classes, below which Laplace's approximation is biased


def linear_layout(features: Features) -> SummaryHeader:
    """Name the model as statisticians do, and choose the facts that mean something for it."""
    is_additive = Feature.SMOOTHS in features
    linear = "Additive" if is_additive else "Linear"
    logistic = "Additive" if is_additive else "Logistic"
    if Feature.RANDOM_EFFECTS in features:
        return SummaryHeader(
            f"Generalized {linear} Mixed Model Results",
            (*MODEL, *ROWS),
            (*SETS, "Effective Df", "Scale", "Log-Likelihood", *_CRITERIA, "Deviance", *DIVERGENCE),
        )
    if Feature.MATCHED_SETS in features:
        return SummaryHeader(
            f"Conditional {logistic} Regression Results",
            (*MODEL, *COVARIANCE, *ROWS),
            (*SETS, "Df Model", *DEVIANCES, *_CRITERIA),
        )
    if Feature.REFERENCE_CLASS in features:
        return SummaryHeader(
            f"Multinomial {logistic} Regression Results",
            (*MODEL, *COVARIANCE),
            (*ROWS, "Df Residuals", "Df Model", *DEVIANCES, *_CRITERIA),
        )
    return SummaryHeader(
        f"Generalized {linear} Model Regression Results",
        (*MODEL, *COVARIANCE, *ROWS),
        ("Df Residuals", "Df Model", *DEVIANCES, "Pearson chi2", *_CRITERIA),
    )


def method_name(
    options: GLMOptions, random_effects: RandomEffectsPart | None, family: Family
) -> str:
    """Name the solver or, with random effects, the likelihood that it maximised."""
    if random_effects is None:
        solver = METHOD_NAMES[options.control.method]
        return f"{solver}, Firth" if options.firth else solver
    if family.is_least_squares:
        return "REML" if options.reml else "ML"
    n_nodes = options.quadrature or random_effects.variances.n_nodes
    return "ML, Laplace" if n_nodes == 1 else f"ML, {n_nodes} nodes"


def marginal_likelihood_notes(
    options: GLMOptions, variances: Variances, fit: FittedModel
) -> list[str]:
    """Say how far the likelihood of a model with random effects can be trusted."""
    notes = []
    if options.reml and variances.integrated_llf is None:
        notes.append(REML_NOTE)
    if options.quadrature is not None or not fit._spec.classes or fit._spec.layout.baselines:
        return notes
    for term in fit._spec.layout.random:
        group_size = fit.nobs / term.n_levels
        if group_size < _SMALL_GROUPS and term.call.grouping not in variances.by_quadrature:
            notes.append(
                f"Quadrature is not applied to {term.call.name}. With {group_size:.1f} "
                "observations to a group, Laplace's approximation may bias its variances."
            )
    return notes


def estimated_shape_notes(family: Family, error: float | None) -> list[str]:
    shape = family.shape_parameter
    if shape is None or error is None or math.isnan(error):
        return []
    return [shape.describe(error)]
