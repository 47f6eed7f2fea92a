"""The one mask that says which rows are used, and the checks on the numbers in them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula.data.arguments import RowArgument
from glmnet_bridge.formula.data.columns import CODED, Column
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.data.wide import LARGEST, SMALLEST, outside_runs
from glmnet_bridge.linalg.threads import parallel_map

_WORTH_A_THREAD = 100_000  # rows


class ColumnSummary(NamedTuple):
    """How many values are NaN or infinite, and the largest finite magnitude."""

    n_missing: int
    n_infinite: int
    largest: float


def summarise(arrays: Sequence[Array]) -> list[ColumnSummary]:
    """Summarise each of some numeric arrays."""
    is_long = bool(arrays) and len(arrays[0]) >= _WORTH_A_THREAD
    mapper = parallel_map if is_long else map
    return [ColumnSummary(*summary) for summary in mapper(native.summarise, arrays)]


class Rows:
    """The rows of a source that are used: those at `kept`, or all if that is None."""

    def __init__(self, source: Source, kept: Indices | None = None) -> None:
        self.source = source
        self.kept = kept
        self.n = len(source.index) if kept is None else len(kept)
        self.n_missing = 0
        self.n_zero_weight = 0
        self.ordinary: set[str] = set()  # columns known to be finite and of a workable size
        self.computed: dict[object, Any] = {}  # shared by learning and building
        #: If levels that a factor has not seen are to pass as its reference, where each had them.
        self.unseen: dict[str, Mask] | None = None

    def column(self, name: str) -> Column:
        return self._used(self.source.columns[name])

    def coded(self, name: str) -> Column:
        if name not in self.computed:
            self.computed[name] = self.column(name).coded()
        return self.computed[name]

    def argument(self, name: str) -> Column | None:
        column = self.source.arguments.get(name)
        return None if column is None else self._used(column)

    def _used(self, column: Column) -> Column:
        return column if self.kept is None else column.take(self.kept)

    def positions(self, among_used: Array) -> Indices:
        """Turn positions among the used rows into positions in the source."""
        return among_used if self.kept is None else self.kept[among_used]

    @property
    def nobs(self) -> float:
        """The number of observations that the rows stand for."""
        repeats = self.argument("freq_weights")
        return self.n if repeats is None else float(repeats.floats().sum())

    def repeated(self) -> "Rows":
        """Return each row as often as its frequency weight says."""
        repeats = self.argument("freq_weights")
        if repeats is None:
            return self
        positions = np.repeat(np.arange(self.n), repeats.floats().astype(np.int64))
        return Rows(self.source, self.positions(positions))

    def drop_weightless(self, weightless: Mask) -> None:
        if weightless.any():
            self.kept = self.positions(np.flatnonzero(~weightless))
            self.n_zero_weight += self.n - len(self.kept)
            self.n = len(self.kept)
            self.computed.clear()

    def where(self, marked: Mask) -> str:
        """Say which of the used rows are marked, for a message."""
        at = self.positions(np.flatnonzero(marked))
        labels = ", ".join(map(repr, self.source.index[at[:3]].tolist()))
        if len(at) == 1:
            return f"row {labels}"
        return f"{len(at):,} rows ({labels}{', ...' * (len(at) > 3)})"


#: Runs a function on the rows of each partition, and lists the findings.
Gather = Callable[[Callable[[Rows], Any]], list[Any]]


def complete_rows(source: Source, missing: str = "drop", among: Mask | None = None) -> Rows:
    """Find the rows, `among` some or all, that have a value in every column and row argument."""
    unchecked = outside_runs(source.columns)
    floats = {
        name: column.values
        for name, column in unchecked.items()
        if column.dtype == "float" and column.values.ndim == 1
    }
    summaries = dict(zip(floats, summarise(list(floats.values())), strict=True))
    is_incomplete: Mask | None = None
    incomplete_names = []
    for group in (unchecked, source.arguments):
        for name, column in group.items():
            if group is unchecked and name in summaries and not summaries[name].n_missing:
                continue
            is_missing = column.missing()
            if is_missing is not None and among is not None:
                is_missing = is_missing & among
                is_missing = is_missing if is_missing.any() else None
            if is_missing is not None:
                is_incomplete = is_missing if is_incomplete is None else is_incomplete | is_missing
                incomplete_names.append(name)
    if is_incomplete is not None and missing == "raise":
        raise DataError(
            f"Values of {listed(incomplete_names)} are missing in "
            f"{Rows(source).where(is_incomplete)}. Fill them in, or pass missing='drop'."
        )
    unused = is_incomplete
    if among is not None:
        unused = ~among if is_incomplete is None else is_incomplete | ~among
    rows = Rows(source, None if unused is None else np.flatnonzero(~unused))
    rows.n_missing = 0 if is_incomplete is None else int(np.count_nonzero(is_incomplete))
    rows.ordinary = {name for name, summary in summaries.items() if _is_ordinary(summary)}
    return rows


def _is_ordinary(summary: ColumnSummary) -> bool:
    largest = summary.largest
    return not summary.n_infinite and (SMALLEST <= largest <= LARGEST or largest == 0)


def check_numbers(name: str, values: Array, rows: Rows, any_size: bool = False) -> None:
    """Refuse values on the used rows that are not finite, or too large or small to fit with."""
    if values.dtype.kind != "f":
        return
    parts: Iterable[Array] = [values] if values.ndim == 1 else values.T
    for part, summary in zip(parts, summarise(list(parts)), strict=True):
        if summary.n_missing or summary.n_infinite:
            what = "NaN" if summary.n_missing else "infinite"
            where = rows.where(np.isnan(part) if summary.n_missing else np.isinf(part))
            raise DataError(
                f"{name!r} is {what} in {where}, where no value is missing. "
                "Change the term, or correct or remove those rows."
            )
        if not (any_size or _is_ordinary(summary)):
            raise DataError(
                f"The largest magnitude in {name!r} is {summary.largest:.3g}, outside the range "
                f"{SMALLEST:g} to {LARGEST:g} that can be fitted. Rescale it."
            )


def numeric_argument(
    rows: Rows, argument: RowArgument, columns: Mapping[str, str | None]
) -> Floats | None:
    """Return a numeric row argument on the used rows, once checked, or None if it was not given.

    `columns` names the column that each argument came from, for messages.
    """
    column = rows.argument(argument.name)
    if column is None:
        return None
    column_name = columns.get(argument.name)
    label = f"{argument.name}={column_name!r}" if column_name else argument.name
    is_instant = column.dates is not None and column.dates.dtype.kind == "M"
    if rows.n and (column.dtype in CODED or column.values.ndim > 1 or is_instant):
        held = f", not labels such as {listed(column.levels[:3])}" if column.levels else ""
        raise DataError(f"{label} must be one number for each row{held}.")
    values = np.ascontiguousarray(column.values, dtype=np.float64)
    check_numbers(column_name or argument.name, values, rows, argument.any_size)
    for requirement in argument.requirements:
        invalid = requirement.is_invalid(values)
        if invalid.any():
            raise DataError(requirement.message.format(argument=label, rows=rows.where(invalid)))
    return values
