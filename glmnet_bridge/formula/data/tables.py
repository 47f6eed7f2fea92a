"""Tables of any library, and the snapshot that a fit keeps of the columns it uses."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pandas as pd

from glmnet_bridge._typing import ColumnLike, Indices, RowValues, TableLike
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula.data.columns import Column, as_list, read_column
from glmnet_bridge.formula.data.foreign import (
    as_array,
    declared_categoricals,
    from_foreign,
    is_foreign,
)
from glmnet_bridge.formula.data.wide import SHORTEST_RUN, Run, WithRuns, plain_runs
from glmnet_bridge.linalg.threads import parallel_map

_ALWAYS_COPY_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3
_MANY_ROWS = 50_000
_LAZY_LIBRARIES = ("dask", "dask_expr", "pyspark", "duckdb", "_duckdb", "ibis")


@dataclass(frozen=True, eq=False)
class Source:
    """The columns and row arguments that a model uses, out of reach of later edits."""

    columns: Mapping[str, Column]
    arguments: dict[str, Column]
    index: pd.Index
    # While pandas sees this second user of its arrays, it copies them before any write.
    guard: object = None

    def take(self, positions: Indices) -> "Source":
        return Source(
            {name: column.take(positions) for name, column in self.columns.items()},
            {name: column.take(positions) for name, column in self.arguments.items()},
            self.index[positions],
        )

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Source, (self.columns, self.arguments, self.index)


class Table:
    """A pandas, Polars or PyArrow table or a dict of columns, read by name."""

    def __init__(self, data: TableLike) -> None:
        self._frame = data if isinstance(data, pd.DataFrame) else None
        self._added: dict[str, ColumnLike] = {}
        if isinstance(data, pd.DataFrame):
            labels = as_list(data.columns)
            self.index = data.index
            if isinstance(data.columns, pd.MultiIndex):
                raise DataError("The columns have several levels of names. Flatten them first.")
        else:
            if isinstance(data, np.ndarray) and data.dtype.names:
                data = {name: data[name] for name in data.dtype.names}
            self._mapping = data if isinstance(data, Mapping) else _foreign_columns(data)
            labels = list(self._mapping)
            self.index = _index_of(self._mapping.values())
        self.names = tuple(map(str, labels))
        self._labels = labels
        self._positions = dict(zip(self.names, count()))
        self._read_array = _array_reader(self._frame)

    def __contains__(self, name: str) -> bool:
        return name in self._positions or name in self._added

    def index_advice(self, name: str) -> str:
        """Return the way out if a name that is not a column belongs to the index."""
        return " It is in the index: pass data.reset_index()." * (name in self.index.names)

    def add(self, name: str, values: ColumnLike) -> None:
        """Treat one of the caller's arrays as a column."""
        self._added[name] = values
        self.names += (name,)

    def snapshot(
        self, names: Iterable[str], arguments: Mapping[str, RowValues], lasting: bool = True
    ) -> Source:
        """Read columns and row arguments. Unless `lasting`, later edits may show through."""
        named = [
            self._named(key, value) for key, value in arguments.items() if isinstance(value, str)
        ]
        names = tuple(names)
        runs = self._plain_runs(names)
        others = _outside(runs, names)
        raw_columns = {name: self._fetch(name) for name in dict.fromkeys([*others, *named])}
        columns = _read_columns(raw_columns, threaded=len(self.index) >= _MANY_ROWS)
        guarded = self._frame is not None and (
            _ALWAYS_COPY_ON_WRITE or pd.options.mode.copy_on_write is True
        )
        if lasting:
            for name in self._added.keys() & columns.keys() if guarded else columns:
                columns[name] = columns[name].copy()
            runs = runs if guarded else [run._replace(values=run.values.copy()) for run in runs]
        argument_columns = {
            key: columns[value]
            if isinstance(value, str)
            else read_column(key, self._aligned(f"{key}=", value)).copy()
            for key, value in arguments.items()
        }
        guard = None
        if self._frame is not None and guarded:
            guard = self._frame.copy(deep=False) if self._read_array or runs else raw_columns
        alone = {name: columns[name] for name in others}
        used = WithRuns(names, runs, alone, partial(read_column, "")) if runs else alone
        return Source(used, argument_columns, self.index, guard)

    def _plain_runs(self, names: tuple[str, ...]) -> list[Run]:
        """Return the runs of a wide frame's columns that can be read in blocks."""
        is_irregular = bool(self._added) or len(self._positions) < len(self.names)
        if self._frame is None or len(names) < SHORTEST_RUN or is_irregular:
            return []
        positions = np.fromiter(map(self._positions.__getitem__, names), np.int64, len(names))
        return plain_runs(self._frame, names, positions)

    def _named(self, argument: str, name: str) -> str:
        if name not in self:
            close = self.index_advice(name) or suggestion(name, self.names)
            raise DataError(f"{argument}={name!r} is not a column of the data.{close}")
        return name

    def _fetch(self, name: str) -> ColumnLike:
        """Return a column as its own library holds it, aligned with the rows."""
        if name in self._added:
            return self._aligned(repr(name), self._added[name])
        if len(self._positions) + len(self._added) < len(self.names) and self.names.count(name) > 1:
            raise DataError(f"The data have more than one column named {name!r}. Rename one.")
        position = self._positions[name]
        if self._read_array:
            return self._read_array(position)
        if self._frame is not None:
            return self._frame[self._labels[position]]
        return self._aligned(f"Column {name!r}", self._mapping[self._labels[position]])

    def _aligned(self, what: str, values: ColumnLike) -> ColumnLike:
        """Match a Series to the rows by its index, and anything else by position."""
        if isinstance(values, pd.Series | pd.DataFrame):
            if values.index.equals(self.index):
                return values
            advice = "To match by position, pass its .to_numpy()."
            if not values.index.is_unique:
                raise DataError(
                    f"{what} cannot be aligned with the data: its index differs from theirs and "
                    f"repeats labels. {advice}"
                )
            positions = values.index.get_indexer(self.index)
            if (positions < 0).any():
                absent = listed(self.index[positions < 0].tolist(), most=3)
                raise DataError(f"The index of {what} lacks the rows {absent}. {advice}")
            return values.iloc[positions]
        _refuse_lazy(values, what)
        if not pd.api.types.is_list_like(values):
            return pd.Series(values, index=self.index)
        if isinstance(values, Mapping | set) or not hasattr(values, "__len__"):
            raise DataError(f"{what} must be an array or a Series, not a {type(values).__name__}.")
        if len(values) != len(self.index):
            raise DataError(
                f"{what} has {len(values):,} values, but the data have {len(self.index):,} rows."
            )
        return from_foreign(values) if is_foreign(values) else values


def _outside(runs: list[Run], names: tuple[str, ...]) -> list[str]:
    """Return the `names` that are not in the `runs`, which are stretches of them, in order."""
    outside: list[str] = []
    passed = 0
    for run in runs:
        start = names.index(run.names[0], passed)
        outside += names[passed:start]
        passed = start + len(run.names)
    return [*outside, *names[passed:]]


def _array_reader(frame: pd.DataFrame | None) -> Callable[[int], ColumnLike] | None:
    """Return a quick way to the arrays of a short frame, if this version of pandas has one."""
    # The method is private. The public frame[name] makes a Series of each column, which measured
    # 23% more time for a fit of 1,000 rows by 10 columns.
    read = getattr(type(frame), "_get_column_array", None)
    if frame is None or read is None or len(frame) >= _MANY_ROWS:
        return None
    return partial(read, frame)


def _read_columns(raw_columns: dict[str, ColumnLike], threaded: bool) -> dict[str, Column]:
    """Read each column. Text and nullable columns take a pass, so they are worth a thread."""
    read: dict[str, Column] = {}
    if threaded:
        slow = [
            name
            for name in raw_columns
            if not isinstance(getattr(raw_columns[name], "dtype", 0), np.dtype)
        ]
        slow_columns = list(parallel_map(lambda name: read_column(name, raw_columns[name]), slow))
        read = dict(zip(slow, slow_columns, strict=True))
    return {
        name: read.get(name) or read_column(name, values) for name, values in raw_columns.items()
    }


def _index_of(columns: Collection[ColumnLike]) -> pd.Index:
    """Return the index of the first Series, or else count the rows of the first array."""
    arrays = [values for values in columns if pd.api.types.is_list_like(values)]
    for values in arrays:
        if isinstance(values, pd.Series):
            return values.index
    return pd.RangeIndex(len(arrays[0]) if arrays else min(len(columns), 1))


def _refuse_lazy(data: object, what: str) -> None:
    library = type(data).__module__.partition(".")[0]
    kind = type(data).__name__
    if library in _LAZY_LIBRARIES or kind == "LazyFrame":
        raise DataError(
            f"{what} is a lazy {library} {kind}, which is never collected for you. "
            "If it fits in memory, pass the result of its .compute() or .collect()."
        )


def _foreign_columns(data: TableLike) -> dict[str, ColumnLike]:
    import narwhals

    _refuse_lazy(data, "data")
    try:
        frame = narwhals.from_native(data, eager_only=True, pass_through=True)
    except narwhals.exceptions.DuplicateError as error:
        raise DataError(f"Rename the columns that share a name. {error}") from error
    if not isinstance(frame, narwhals.DataFrame):
        advice = " For one row, use data.iloc[[i]]." if isinstance(data, pd.Series) else ""
        raise DataError(
            "data must be a pandas, Polars or PyArrow table or a dict of columns, "
            f"not {type(data).__name__}.{advice}"
        )
    columns = {name: frame[name].to_native() for name in frame.columns}
    return columns | {
        name: as_array(columns[name]) for name in declared_categoricals(data) & columns.keys()
    }
