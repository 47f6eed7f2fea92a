"""The terms that stand in for a missing intercept, and so compare nothing.

In ``y ~ 0 + a:b``, exp(coefficient) is the odds, risk or rate of a cell, and not a ratio of two.
"""

import math
from collections.abc import Collection

from glmnet_bridge.formula import DesignSpec, Term


def baseline_terms(spec: DesignSpec, indicators: Collection[str] = ()) -> list[str]:
    """Name the terms whose coefficients are the linear predictor of a group of rows.

    Those are the terms with a column for every cell. If a model has neither that nor an intercept,
    they are its `indicators`: the columns that are only 0 or 1.
    """
    if spec.layout.absorbs_intercept:  # the absorbed effects hold the overall level
        return []
    terms = spec.layout.parametric_terms
    names = [name for name, term in terms.items() if _has_every_cell(spec, term)]
    if spec.intercept is None and all(terms[name].predictor for name in names):
        names += [name for name in indicators if name in terms]
    return names


def _has_every_cell(spec: DesignSpec, term: Term) -> bool:
    n_cells = math.prod(len(spec.factors[name].levels or ()) for name in term.factors)
    return bool(term.factors) and 0 < n_cells == len(term.positions)


def baseline_notes(spec: DesignSpec) -> list[str]:
    """Say which exponentiated coefficients of a summary are not ratios."""
    return [
        f"With no intercept, exp(coef) of {name} is each level's own baseline, and not a ratio."
        for name in baseline_terms(spec)
    ]
