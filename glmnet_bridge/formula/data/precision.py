"""Numbers that float64 would misrepresent: those with fewer digits, and those with more."""

from decimal import Decimal

import numpy as np

from glmnet_bridge._typing import Array, Operand

LONG = 2**53  # from here on, float64 skips whole numbers
NARROW = ("float32", "float16")


def as_written(values: Array) -> list[float | Decimal]:
    """Return distinct numbers as levels: the float32 nearest to 0.1 is 0.1."""
    if values.dtype == object:
        return list(map(plain_number, values))
    if values.dtype.kind == "f" and values.itemsize < 8:
        is_whole = values == np.rint(values)  # every digit of an identifier counts
        values = np.where(is_whole, values, values.astype(str).astype(np.float64))
    return values.tolist()


def plain_number(value: Operand) -> float | Decimal:
    """Return a number as a float, unless that would merge it with its neighbours."""
    if isinstance(value, np.generic):
        value = as_written(np.array([value]))[0]
    rounded = float(value)
    if isinstance(value, float) or not np.isfinite(rounded):
        return rounded
    if value == int(value):
        return int(value) if abs(rounded) >= LONG else rounded
    is_lost = isinstance(value, Decimal) and value not in (rounded, Decimal(repr(rounded)))
    return value if is_lost else rounded


def is_long(values: Array) -> bool:
    """Say whether any of these numbers is so large that float64 skips whole numbers there."""
    return bool(values.size) and bool(values.max() >= LONG or values.min() <= -LONG)
