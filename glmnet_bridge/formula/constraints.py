"""Linear constraints on coefficients, written as patsy reads them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import FormulaError, listed
from glmnet_bridge.formula import _patsy


def read_constraints(given: Any, names: Sequence[str]) -> tuple[Floats, Floats]:
    """Return R and q, of R times the coefficients = q.

    Examples
    --------
    >>> read_constraints("a = 2 * b + 1, b", ["a", "b"])
    (array([[ 1., -2.], [ 0.,  1.]]), array([1., 0.]))
    """
    if isinstance(given, tuple) and all(isinstance(each, str) for each in given):
        given = list(given)
    try:
        if isinstance(given, tuple) and len(given) == 2:
            given = _by_name(given[0], names), given[1]
        found = _patsy.linear_constraint(_by_name(given, names), list(names))
    except (_patsy.PatsyError, ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise FormulaError(
            f"Cannot read the hypothesis: {error}\nWrite it as in 'a = 0, b = 2 * c', or give a "
            f"matrix with a column for each coefficient. They are {listed(names, 20)}."
        ) from None
    rows, values = found.coefs, found.constants[:, 0] + 0.0  # without negative zeros
    if not (np.isfinite(rows).all() and np.isfinite(values).all()):
        raise FormulaError("The numbers in a hypothesis must be finite.")
    if not rows.any(axis=1).all():
        raise FormulaError("Each constraint of a hypothesis must involve a coefficient.")
    return rows, values


def _by_name(given: Any, names: Sequence[str]) -> Any:
    """Line labelled multipliers up with the coefficients, which patsy would take by position."""
    table = given.to_frame().T if isinstance(given, pd.Series) else given
    if not isinstance(table, pd.DataFrame) or isinstance(table.columns, pd.RangeIndex):
        return given
    if unknown := [label for label in table.columns if label not in names]:
        raise ValueError(f"there is no coefficient {listed(unknown)}")
    return table.reindex(columns=list(names), fill_value=0).to_numpy()
