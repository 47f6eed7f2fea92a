"""The hypotheses of type III tests, which do not depend on how factors are coded.

A term is tested in the linear predictor averaged over the levels of all other factors, with equal
weights, and with all other numeric predictors at zero. Let X̄ be the design so averaged, on a grid
of the term's own factors. It lies in the span of the columns of the term and of its margins:

    X̄ = X_margins A + X_term L.

The hypothesis is L β = 0. Under sum-to-zero contrasts, L picks out the term's own coefficients.

Reference: Searle (1987), Linear Models for Unbalanced Data.
"""

import itertools
import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.linalg import matrix_rank

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.formula import DesignSpec, Term
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.reference_grid import combinations
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.layout import assemble
from glmnet_bridge.inference.tests.submodels import Submodels
from glmnet_bridge.linalg.covariance import require_dense

_ROUNDING = 1e-10


def type_three_contrasts(spec: DesignSpec, term: Term) -> Floats:
    """Return L, with a row for each of the term's columns, over all the parametric columns."""
    layout = spec.layout
    require_dense(layout.n_parametric, "Pass type=2.")
    peers = [
        other for other in layout.parametric_terms.values() if other.predictor == term.predictor
    ]
    own = set(term.factors)
    margins = [other for other in peers if set(other.factors) < own]
    spanned = {frozenset(margin.factors) for margin in margins}

    # The average of any other term is zero, or is a function of one margin alone.
    contributing = [
        other
        for other in peers
        if other is not term
        and frozenset(own.intersection(other.factors)) not in spanned
        and all(spec.factors[name].levels for name in set(other.factors) - own)
    ]
    contrasts = np.zeros((len(term.positions), layout.n_parametric))
    contrasts[:, term.positions] = np.eye(len(term.positions))
    if not contributing:
        return contrasts
    span = np.hstack([_averaged_columns(spec, other, term) for other in (term, *margins)])
    span = _with_unwritten_margins(spec, term, span, spanned)
    for other in contributing:
        weights = np.linalg.lstsq(span, _averaged_columns(spec, other, term), rcond=None)[0]
        contrasts[:, other.positions] = weights[: len(term.positions)]
    return np.where(np.abs(contrasts) < _ROUNDING, 0.0, contrasts)


def type_three(spec: DesignSpec, refit: Submodels) -> pd.DataFrame:
    """Return the `df` and `statistic` of each term's likelihood-ratio test."""
    whole = refit(np.arange(spec.layout.n_parametric))
    rows = {}
    for name, term in spec.layout.parametric_terms.items():
        if term.factors:
            columns = np.array(term.positions, np.int64)
            small = refit.constrained(columns, type_three_contrasts(spec, term))
            rows[name] = whole.rank - small.rank, small.deviance - whole.deviance
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="term"), ["df", "statistic"])


def _with_unwritten_margins(
    spec: DesignSpec, term: Term, span: Floats, written: set[frozenset[str]]
) -> Floats:
    """Add the margins that the formula lacks, unless the term's own columns stand in for them.

    Other terms hold those, as the columns of a hold the intercept in ``0 + a * b``.
    """
    sizes = {name: _n_settings(spec.factors[name]) for name in term.factors}
    settings = combinations(sizes)
    n_own = len(term.positions)
    for count in range(len(term.factors)):
        for names in itertools.combinations(term.factors, count):
            if frozenset(names) in written:
                continue
            cells = np.zeros(len(span), np.int64)
            for name in names:
                cells = cells * sizes[name] + settings[name]
            wider = np.hstack([span, np.eye(cells.max() + 1)[cells]])
            if matrix_rank(wider) == n_own + matrix_rank(wider[:, n_own:]):
                span = wider
    return span


def _averaged_columns(spec: DesignSpec, other: Term, term: Term) -> Floats:
    """Return another term's columns on a term's grid, averaged over its further factors."""
    further = [name for name in other.factors if name not in term.factors]
    sizes = {name: _n_settings(spec.factors[name]) for name in (*term.factors, *further)}
    count = math.prod(sizes.values())
    values = _values(spec, combinations(sizes), count)
    names = spec.layout.column_names[: spec.layout.n_parametric]
    parametric = spec.layout._replace(column_names=names, smooths=(), grouped=(), further=())
    rows = Rows(Source({}, {}, pd.RangeIndex(count)))
    design = assemble(parametric, values, rows, any_size=True)
    columns = design.select(np.array(other.positions, np.int64)).to_dense()
    n_averaged = math.prod(sizes[name] for name in further)
    return columns.reshape(count // n_averaged, n_averaged, -1).mean(axis=1)


def _n_settings(factor: Factor) -> int:
    """Count a factor's levels. A numeric one is set to zero, and to one in each column in turn."""
    return len(factor.levels) if factor.levels else factor.width + 1


def _values(spec: DesignSpec, settings: Mapping[str, Indices], count: int) -> dict[str, Array]:
    values: dict[str, Array] = {}
    for name, factor in spec.factors.items():
        codes = settings.get(name, np.zeros(count, np.int64))
        if factor.levels:
            values[name] = codes
        else:
            units = np.eye(factor.width + 1, factor.width, -1)[codes]
            values[name] = units if factor.width > 1 else units[:, 0]
    return values
