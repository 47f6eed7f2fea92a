"""What a term's operands pass through, where NumPy or pandas would silently mean something else."""

import datetime
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge.errors import FormulaError


def _counted(value: Any) -> Any:
    """Make True + True equal 2, where NumPy would give True."""
    return value.astype(np.int64) if getattr(value, "dtype", None) == np.bool_ else value


def _negated(value: Any) -> Any:
    """Make ~ mean 'not' on a flag of 0s and 1s too, which NumPy would turn into -1s and -2s."""
    if np.asarray(value).dtype.kind == "b":
        return np.logical_not(value)
    if not np.isin(value, (0, 1)).all():
        raise FormulaError("'~' means 'not', so it needs a condition, such as ~(x > 0)")
    return 1 - value


def _real(value: Any) -> Any:
    """Keep a power of Python integers from growing without bound."""
    return float(value) if type(value) is int else value


def _exact(value: Any) -> Any:
    """Refuse the remainder of rounded numbers. A column of integers is then tried as it is."""
    if value.dtype.kind == "f" and (np.abs(value) >= 2**53).any():
        raise FormulaError("numbers beyond 2**53 have no remainder unless they are integers")
    return value


def _like(column: Any, other: Any) -> Any:
    """Give what dates or durations are compared with their type: else it would equal none."""
    kind = column.dtype.kind
    if kind not in "mM":
        return other
    if isinstance(other, list | tuple | set):
        return [_like(column, each) for each in other]
    if kind == "m":
        is_days = isinstance(other, Real) and not isinstance(other, np.timedelta64)
        return pd.Timedelta(days=float(other)) if is_days else other
    if not isinstance(other, str | datetime.date | np.datetime64):
        return other
    instant = pd.Timestamp(other)
    return instant.tz_localize(column.dt.tz) if instant.tz is None else instant


OPERATIONS: dict[str, Any] = {
    each.__name__: each for each in (_counted, _exact, _like, _negated, _real)
}
