"""The title, head and notes of a linear predictor's summary."""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.summary import Table
from glmnet_bridge.results.summary import (
    COVARIANCE,
    DEVIANCES,
    DIVERGENCE,
    FAMILY,
    RESPONSE,
    ROWS,
    SETS,
    Layout,
)
from glmnet_bridge.solvers.control import METHOD_NAMES
from glmnet_bridge.supported.features import Feature, Features

_SOLVER = ("Method", "Converged", "No. Iterations")
_CRITERIA = ("AIC", "BIC")
_SMALL_GROUPS = 10  # observations of classes, below which Laplace's approximation is biased


def linear_layout(features: Features) -> Layout:
    """Name the model as statisticians do, and choose the facts that mean something for it."""
    is_additive = Feature.SMOOTHS in features
    linear = "Additive" if is_additive else "Linear"
    logistic = "Additive" if is_additive else "Logistic"
    model = (*RESPONSE, "Reference Class", *FAMILY, *_SOLVER)
    if Feature.RANDOM_EFFECTS in features:
        return Layout(
            f"Generalized {linear} Mixed Model Results",
            (*model, *ROWS),
            (*SETS, "Effective Df", "Scale", "Log-Likelihood", *_CRITERIA, "Deviance", *DIVERGENCE),
        )
    if Feature.MATCHED_SETS in features:
        return Layout(
            f"Conditional {logistic} Regression Results",
            (*model, *COVARIANCE, *ROWS),
            (*SETS, "Df Model", *DEVIANCES, *_CRITERIA),
        )
    if Feature.REFERENCE_CLASS in features:
        return Layout(
            f"Multinomial {logistic} Regression Results",
            (*model, *COVARIANCE),
            (*ROWS, "Df Residuals", "Df Model", *DEVIANCES, *_CRITERIA),
        )
    return Layout(
        f"Generalized {linear} Model Regression Results",
        (*model, *COVARIANCE, *ROWS),
        ("Df Residuals", "Df Model", *DEVIANCES, "Pearson chi2", *_CRITERIA),
    )


def method_name(options: GLMOptions, features: Features, family: Family) -> str:
    """Name the solver or, with random effects, the likelihood that it maximised."""
    if Feature.RANDOM_EFFECTS not in features:
        solver = METHOD_NAMES[options.control.method]
        return f"{solver}, Firth" if options.firth else solver
    if family.is_least_squares:
        return "REML" if options.reml else "ML"
    return "ML, Laplace" if options.quadrature == 1 else f"ML, {options.quadrature} nodes"


def with_df_column(table: Table, dfs: Floats | float) -> Table:
    """Put each coefficient's degrees of freedom after its standard error."""
    by_row = np.broadcast_to(dfs, len(table.rows))
    rows = [(*row[:3], f"{df:.1f}", *row[3:]) for row, df in zip(table.rows, by_row, strict=True)]
    return Table((*table.headings[:3], "df", *table.headings[3:]), rows, table.caption)


def marginal_likelihood_notes(
    options: GLMOptions, spec: DesignSpec, family: Family, nobs: float
) -> list[str]:
    """Say how far the likelihood of a model with random effects can be trusted."""
    notes = []
    if options.reml:
        notes.append("REML's likelihood and AIC compare only models with the same fixed effects.")
    group_size = nobs / max(term.n_levels for term in spec.layout.random)
    if spec.classes and group_size < _SMALL_GROUPS and options.quadrature == 1:
        observations = "observations" if spec.event is None else "binary observations"
        note = (
            f"With {group_size:.1f} {observations} to a group, Laplace's approximation can "
            "misjudge the variances."
        )
        if not family.has_reference_class:
            note += " For a single random effect, pass quadrature=15."
        notes.append(note)
    return notes


def estimated_shape_notes(family: Family, error: float | None) -> list[str]:
    shape = family.shape_parameter
    if shape is None or error is None or math.isnan(error):
        return []
    return [shape.describe(error)]
