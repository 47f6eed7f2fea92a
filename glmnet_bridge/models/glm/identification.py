"""What is settled once a fit has shown which coefficients the data cannot identify."""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Indices
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.separation.extremes import extreme_directions
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.references import with_references_last
from glmnet_bridge.results.parts.linear import fit_coefficients
from glmnet_bridge.results.results import Results


def with_named_references(results: Results) -> Results:
    """Fit again if a level was left out as aliased where the named reference could be instead."""
    spec = with_references_last(results._spec, results._linear.estimate.aliased_columns.tolist())
    if spec is None:
        return results
    training = results._rows().reordered(spec)
    options = results._linear.options
    refit = Results._of(training, fit_coefficients(Model(training, options.family), options))
    return results if set(refit.aliased) == set(results.aliased) else refit


def with_extreme_directions(results: Results) -> Results:
    """Record how else a separation could run, which tells the new rows that it leaves open."""
    separation = results._linear.estimate.separation
    if separation is None or results._spec.layout.conditioned:
        return results
    if _is_among_levels(results._spec, separation.design_columns):
        return results
    extremes = extreme_directions(results._rows().data, separation)
    if extremes is None:
        return results
    separation = replace(separation, extremes=extremes)
    estimate = replace(results._linear.estimate, separation=separation)
    return replace(results, _main=results._linear.with_linear_estimate(estimate))


def _is_among_levels(spec: DesignSpec, columns: Indices) -> bool:
    """Say whether columns are those of one factor or of groupings, with nothing between levels."""
    involved = [term for term in spec.terms.values() if np.isin(term.positions, columns).any()]
    factors = {name for term in involved for name in term.factors}
    return len(factors) <= 1 and all(spec.factors[name].levels is not None for name in factors)
