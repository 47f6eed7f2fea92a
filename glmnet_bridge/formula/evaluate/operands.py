"""The arguments of a transform: as numbers, and the size of the basis that they ask for."""

from typing import NamedTuple

from glmnet_bridge._typing import Floats, Operand
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data.columns import CODED, read_column
from glmnet_bridge.formula.data.times import TIMES, in_days, kinds_in

# A path may have far more columns than this, but a basis, unlike a factor, is formed in full.
_WIDE = 10_000
_MOST_WIDE_ENTRIES = 2**28


def numbers_of(x: Operand) -> Floats:
    column = read_column("its argument", x)
    if column.dtype in CODED:
        raise TypeError("it needs numbers, not labels")
    return column.floats()


def days_of(option: Operand) -> Operand:
    """Read knots and bounds that are times as their column is read."""
    return option if TIMES.isdisjoint(kinds_in(option)) else in_days(option)


class Extent(NamedTuple):
    """The least size of a basis, and whether making it takes a matrix of its columns `squared`."""

    n_rows: int
    n_columns: int
    squared: bool = False

    def check(self, max_columns: int) -> None:
        """Refuse a basis that is too large, before any of it is computed."""
        width = self.n_columns
        way_out = "Use a lower df, or fewer knots"
        if width > max_columns:
            raise FormulaError(
                f"it needs {width:,} columns, over the limit of {max_columns:,} coefficients. "
                f"{way_out}"
            )
        entries = width * max(self.n_rows, width * self.squared)
        if width > _WIDE and entries > _MOST_WIDE_ENTRIES:
            raise FormulaError(
                f"its {width:,} columns need {entries:,} numbers, over the limit of "
                f"{_MOST_WIDE_ENTRIES:,} for a basis of more than {_WIDE:,} columns. {way_out}"
            )
