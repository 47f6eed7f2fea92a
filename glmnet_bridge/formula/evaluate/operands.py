"""The arguments of a transform, as numbers."""

from glmnet_bridge._typing import Floats, Operand
from glmnet_bridge.formula.data.columns import CODED, read_column
from glmnet_bridge.formula.data.times import TIMES, in_days, kinds_in


def numbers_of(x: Operand) -> Floats:
    column = read_column("its argument", x)
    if column.dtype in CODED:
        raise TypeError("it needs numbers, not labels")
    return column.floats()


def days_of(option: Operand) -> Operand:
    """Read knots and bounds that are times as their column is read."""
    return option if TIMES.isdisjoint(kinds_in(option)) else in_days(option)
