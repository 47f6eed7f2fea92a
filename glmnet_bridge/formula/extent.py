"""Refuses a basis that is too large, from its arguments, before any of it is computed."""

from typing import Any, NamedTuple

from glmnet_bridge.errors import FormulaError

# A path may have far more columns than this, but a basis, unlike a factor, is formed in full.
_WIDE = 10_000
_MOST_WIDE_ENTRIES = 2**28


class Extent(NamedTuple):
    """The least size of a basis, and whether making it takes a matrix of its columns `squared`."""

    n_rows: int
    n_columns: int
    squared: bool = False

    def check(self, max_columns: int) -> None:
        width, way_out = self.n_columns, "Use a lower df, or fewer knots"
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


def observe_within(
    max_columns: int | None, transform: Any, /, *arguments: Any, **options: Any
) -> Any:
    """Let a transform observe its arguments, once any basis that it makes is known to fit."""
    if max_columns is not None and hasattr(transform, "extent"):
        transform.extent(*arguments, **options).check(max_columns)
    return transform.observe(*arguments, **options)
