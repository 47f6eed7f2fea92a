"""Each term's part of a linear predictor, and how sure that is."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import SeparationWarning, warn
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec, NewRows, Term
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.linalg.directions import drift
from glmnet_bridge.linalg.observations import add_offset, first_offset
from glmnet_bridge.predictors.linear import LinearPredictor


def term_estimates(
    estimate: Estimate,
    inference: Inference,
    columns: Indices,
    values: Floats,
    means: Floats | None,
) -> tuple[Floats, Floats, Floats]:
    """Return rows of `values` times the coefficients of some columns, their errors and their df.

    Each has a row for each free predictor. Given all the columns' `means`, the errors include that
    of the overall level. A centred curve's band would otherwise close where the curve is zero, and
    cover too seldom there (Marra and Wood 2012).
    """
    basis = estimate.basis
    n_sets = estimate.linear.n_sets
    rows = np.zeros((len(values), basis.n_columns))
    rows[:, columns] = values
    coefs = basis.to_original(estimate.coefs).reshape(n_sets, -1)
    coefs.flat[estimate.separated] = np.nan
    lost = np.isnan(coefs[:, columns]) @ (values.T != 0)
    estimates = np.where(lost, np.nan, np.nan_to_num(coefs) @ rows.T)
    if means is not None:
        rows += means
    assert inference.covariance is not None
    errors = np.empty(estimates.shape)
    dfs = np.empty(estimates.shape)
    for k, unit in enumerate(np.eye(n_sets)):
        contrasts = basis.to_working_rows(np.hstack([on * rows for on in unit]))
        errors[k] = np.sqrt(inference.covariance.variances(contrasts))
        dfs[k] = inference.df(contrasts)
    return estimates, errors, dfs


def shown_terms(spec: DesignSpec, family: Family) -> dict[str, Term]:
    """Leave out the family's constants, and an intercept that stands for a threshold."""
    is_shown = [True, *(predictor.text is not None for predictor in spec.layout.further)]
    terms = ((name, term) for name, term in spec.terms.items() if is_shown[term.predictor])
    return {name: term for name, term in terms if term.factors or not family.has_thresholds}


def term_table(
    spec: DesignSpec, surface: Surface, linear: LinearPredictor, rows: NewRows
) -> pd.DataFrame:
    """Return a column for each term and for any offset. They add up to the linear predictor."""
    coefs = linear.params if linear.basis is None else linear.basis.to_original(linear.params)
    table = coefs if linear.has_own_columns else linear.table(coefs)
    parts = {}
    shape = (rows.design.n_rows, *table.shape[:-1])
    spans = {name: term.positions for name, term in shown_terms(spec, surface.family).items()}
    for name, positions in (
        spans | {t.call.name: t.positions for t in spec.layout.grouped if t.positions}
    ).items():
        columns = np.array(positions, np.int64)
        design = rows.design.select(columns)
        parts[name] = design.matvec(table[..., columns])
        if surface.separation is not None and len(columns):
            parts[name] = parts[name] + drift(design, surface.separation.direction[..., columns])
    if rows.offset is not None and spec.offset_names:
        parts["(offset)"] = add_offset(np.zeros(shape), first_offset(rows.offset))
    for number, predictor in enumerate(spec.layout.further, 1):
        if rows.offset is not None and predictor.n_offsets:
            parts[predictor.label("(offset)")] = rows.offset[:, number]
    values = np.stack(list(parts.values()), axis=-1) if parts else np.empty((*shape, 0))
    if ((values == np.inf).any(axis=-1) & (values == -np.inf).any(axis=-1)).any():
        warn(
            "Separation makes some terms infinite in opposite directions, so they do not add up. "
            "If a reference level is separated, choose another, as in C(g, Treatment('b')).",
            SeparationWarning,
        )
    if values.ndim == 2:
        return rows.in_place(values, parts)
    names = pd.MultiIndex.from_product([surface.family.predictors, parts], names=[None, "term"])
    return rows.in_place(values.reshape(len(values), len(names))).set_axis(names, axis=1)
