"""One column of any type, reduced to numbers or to codes and levels."""

import datetime
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from glmnet_bridge._typing import Array, ColumnLike, Floats, Indices, Label, Mask, Plain
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data.foreign import Unordered, from_foreign
from glmnet_bridge.formula.data.precision import NARROW, as_written, is_long

CODED = frozenset(["text", "dictionary", "category", "ordered"])
DECLARED = frozenset(["category", "ordered"])  # whose levels are in an order that someone chose
CATEGORICAL = CODED | {"bool"}
_BOOL_LEVELS: tuple[Label, ...] = (False, True)
_FLOAT64 = np.dtype(np.float64)
UNMATCHED = -2  # the code that `recode` gives a value that is none of the levels; -1 is missing
_FIRST_ROWS = 32_768  # rows that usually show every level

Times: TypeAlias = pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray


class Column(NamedTuple):
    """A column, whose `dtype` says what its `values` are.

    "float": numbers, NaN where missing. "integer" and "bool": as they are, missing where `gaps`
    says. "date": days since 1970, or of a duration, with the original in `dates`. Those in `CODED`:
    positions among `levels`, -1 where missing.

    `exact` holds what the floats or dates only stand for: Decimals, long integers or periods.
    `narrow` names a type of float, less precise than float64, in which the numbers are compared.
    """

    dtype: str
    values: Array
    levels: tuple[Label, ...] = ()
    gaps: Mask | None = None
    dates: Any = None
    exact: Any = None
    narrow: str = ""

    def take(self, positions: Indices) -> "Column":
        return Column(
            dtype=self.dtype,
            values=self.values[positions],
            levels=self.levels,
            gaps=None if self.gaps is None else self.gaps[positions],
            dates=None if self.dates is None else self.dates[positions],
            exact=None if self.exact is None else self.exact[positions],
            narrow=self.narrow,
        )

    def copy(self) -> "Column":
        dates = None if self.dates is None else self.dates.copy()
        exact = None if self.exact is None else self.exact.copy()
        return self._replace(values=self.values.copy(), dates=dates, exact=exact)

    @property
    def stored(self) -> str:
        """The type that new data are given where `dtype` leaves a choice, without any time zone."""
        if self.dates is None:
            return self.narrow
        if self.exact is not None:
            return str(self.exact.dtype)
        return f"{self.dates.dtype.kind}8[{self.dates.unit}]"

    def original(self) -> Array | ExtensionArray:
        """Return numbers or times in the type that decides which of them are equal."""
        if self.narrow and self.dtype == "float":
            return self.values.astype(self.narrow, copy=False)
        if self.exact is not None:
            return self.exact
        return self.values if self.dates is None else self.dates

    def group_codes(self) -> Indices:
        """Number the distinct labels, in the order in which they appear."""
        labels = self.values if self.narrow else self.original()
        return pd.factorize(labels)[0].astype(np.int64, copy=False)

    def with_numbers(self, numbers: Floats) -> "Column":
        """Return a column of this type with other numbers, which for times are days."""
        assert self.dtype not in CODED
        if self.dates is None:  # a step too small for a narrow type must not be rounded away
            fits = self.narrow and np.array_equal(numbers, numbers.astype(self.narrow))
            return Column("float", numbers, narrow=self.narrow if fits else "")
        shifted = _read_dates(self.dates + pd.to_timedelta(numbers - self.values, "D").array)
        if self.exact is None:
            return shifted
        return shifted._replace(exact=shifted.dates.to_period(self.exact.freq))

    def missing(self) -> Mask | None:
        """Mark the rows without a value, or return None if every row has one."""
        if self.dtype in CODED:
            return self.values < 0 if self.values.size and self.values.min() < 0 else None
        if self.dtype in ("integer", "bool"):
            return self.gaps if self.gaps is not None and self.gaps.any() else None
        is_missing = np.isnan(self.values)
        is_missing = is_missing if is_missing.ndim == 1 else np.asarray(is_missing.any(axis=1))
        return is_missing if is_missing.any() else None

    def floats(self) -> Floats:
        return np.asarray(self.values, dtype=np.float64)

    def coded(self) -> "Column":
        """Return the column as codes and levels, whatever it holds."""
        if self.dtype in CODED:
            return self
        if self.dtype == "bool":
            codes = self.values.view(np.int8)
            levels = _BOOL_LEVELS
        else:
            codes, levels = _factorise(self.original())
        if self.gaps is not None:
            codes = np.where(self.gaps, -1, codes)
        return Column("text", codes, levels, narrow=self.narrow)

    def used_levels(self) -> tuple[Label, ...]:
        """Return the levels that occur in a coded column that has no missing values."""
        size = len(self.levels)
        counts = np.bincount(self.values[:_FIRST_ROWS], minlength=size)
        if np.count_nonzero(counts) == size:
            return self.levels
        counts += np.bincount(self.values[_FIRST_ROWS:], minlength=size)
        return tuple(self.levels[at] for at in np.flatnonzero(counts))

    def to_pandas(self) -> Array | ExtensionArray:
        """Return the values as an array that pandas can hold, ignoring `gaps`."""
        if self.dtype in CODED - DECLARED:
            return np.fromiter((*self.levels, np.nan), object)[self.values]
        if self.dtype in CODED:
            ordered = self.dtype == "ordered"
            return pd.Categorical.from_codes(self.values, list(self.levels), ordered=ordered)
        return self.values if self.dates is None else self.dates


def levels_of(distinct: Array | pd.Index) -> tuple[Label, ...]:
    """Return an array or Index of distinct values as plain Python values."""
    if distinct.dtype.kind == "f":
        return tuple(as_written(np.asarray(distinct, getattr(distinct.dtype, "numpy_dtype", None))))
    return tuple(as_list(distinct))


def as_list(values: Array | pd.Index) -> list[Plain]:
    """Return ``values.tolist()``, ten times as fast for text that Arrow holds."""
    if isinstance(array := getattr(values, "array", None), pd.arrays.ArrowStringArray):
        return array.__arrow_array__().to_pylist()
    return values.tolist()


def _factorise(values: Array | ExtensionArray) -> tuple[Array, tuple[Label, ...]]:
    if values.dtype == np.float16:  # which pandas cannot hash
        distinct, codes = np.unique(values, return_inverse=True)
        return np.where(np.isnan(values), -1, codes), levels_of(distinct[~np.isnan(distinct)])
    codes, distinct = pd.factorize(values)
    return codes, tuple(as_written(distinct)) if values.dtype == object else levels_of(distinct)


def code_type(n_levels: int) -> type:
    return np.int8 if n_levels < 2**7 else np.int16 if n_levels < 2**15 else np.int64


def recode(column: Column, levels: Sequence[Label]) -> tuple[Array, list[Label]]:
    """Return a coded column's positions among `levels`, and its values that are none of them."""
    if column.levels == levels:
        return column.values, []
    position = {level: at for at, level in enumerate(levels)}
    new_codes = [position.get(level, UNMATCHED) for level in column.levels]
    if UNMATCHED in new_codes:
        new_codes = _match_rounded(column, levels, new_codes)
    # A missing value has the code -1, and so reads the last entry.
    codes: Array = np.array([*new_codes, -1], dtype=code_type(len(levels)))[column.values]
    if UNMATCHED not in new_codes:
        return codes, []
    return codes, [column.levels[at] for at in np.unique(column.values[codes == UNMATCHED])]


def _match_rounded(column: Column, levels: Sequence[Label], new_codes: list[int]) -> list[int]:
    """Match the unmatched to levels that are floats, in the precision of the less precise side."""
    rounded: type = np.dtype(column.narrow or np.float64).type
    with np.errstate(over="ignore"):
        position = {rounded(level): at for at, level in enumerate(levels) if type(level) is float}
        return [
            position.get(rounded(level), code) if code == UNMATCHED and _is_real(level) else code
            for level, code in zip(column.levels, new_codes, strict=True)
        ]


def read_column(name: str, values: ColumnLike) -> Column:
    """Read a NumPy or pandas array, a Series or a list. Plain numbers are not copied."""
    if type(values) is np.ndarray:
        return _read_numpy(name, values)
    if isinstance(values, pd.Series | pd.Index):
        plain = isinstance(values.dtype, np.dtype)
        return read_column(name, values.to_numpy() if plain else values.array)
    if isinstance(values, pd.Categorical):
        dtype = "ordered" if values.ordered else "category"
        categories = values.categories
        return Column(dtype, values.codes, levels_of(categories), narrow=_narrow(categories.dtype))
    if isinstance(values, Unordered):
        return read_column(name, values.labels)._replace(dtype="dictionary")
    if isinstance(values, ExtensionArray):
        return _read_extension(name, values)
    if isinstance(values, list | tuple | range | np.ma.MaskedArray) and np.ndim(values[:1]) == 1:
        series = pd.Series(values)  # NumPy would turn [1, "a", nan] into text
        if series.dtype == np.float64 and is_long(series.dropna().to_numpy()):
            # A missing value has made floats of long integers, which would merge some.
            series = pd.Series(values, dtype=object)
        return read_column(name, series)
    return _read_numpy(name, np.asarray(values))


def _narrow(dtype: np.dtype | ExtensionDtype) -> str:
    return f"float{8 * dtype.itemsize}" if dtype.kind == "f" and dtype.itemsize < 8 else ""


def _read_numpy(name: str, values: Array) -> Column:
    if values.dtype is _FLOAT64 and values.ndim == 1 and values.flags.aligned:
        return Column("float", values)
    kind = values.dtype.kind
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim == 2 and kind in "fiub":
        return Column("float", values.astype(np.float64, copy=False))
    if values.ndim != 1:
        raise DataError(f"{name!r} must have one value for each row; its shape is {values.shape}.")
    if not (values.dtype.isnative and values.flags.aligned):
        values = values.astype(values.dtype.newbyteorder("="))
    if kind == "f":
        if values.itemsize == 8:
            return Column("float", values)
        usable = values if values.itemsize == 4 else values.astype(np.float64)
        return Column("float", usable, narrow=_narrow(values.dtype))
    if kind in "iu":
        return Column("integer", values)
    if kind == "b":
        return Column("bool", values, _BOOL_LEVELS)
    if kind in "mM":
        return _read_dates(pd.Series(values).array)
    if kind in "OUST":
        return _read_objects(name, values.astype(object, copy=False))
    raise DataError(f"{name!r} holds {values.dtype} values. Use real numbers, dates or labels.")


def _read_extension(name: str, values: ExtensionArray) -> Column:
    dtype = values.dtype
    kind = values.dtype.kind
    if isinstance(dtype, pd.PeriodDtype):
        return _read_dates(values.to_timestamp())._replace(exact=values)
    if isinstance(dtype, pd.SparseDtype) or type(values) is pd.arrays.NumpyExtensionArray:
        return _read_numpy(name, np.asarray(values))
    if isinstance(dtype, pd.ArrowDtype) and (kind in "mM" or dtype.name.startswith("dictionary")):
        return read_column(name, from_foreign(values.__arrow_array__()))
    if kind in "mM":
        return _read_dates(values)
    if kind == "f":
        return _read_numpy(name, values.to_numpy(dtype=dtype.numpy_dtype, na_value=np.nan))
    if kind in "iub":
        filled = values.to_numpy(dtype=dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _read_numpy(name, filled)._replace(gaps=np.array(values.isna()))
    return _read_objects(name, values)


def instants(dates: Times) -> Array:
    """Return pandas' durations or dates as NumPy's, which are in UTC."""
    return np.asarray(dates if getattr(dates, "tz", None) is None else dates.tz_convert(None))


def _read_dates(dates: Times) -> Column:
    elapsed = instants(dates)
    if dates.dtype.kind == "M":
        elapsed = elapsed - np.datetime64(0, "s")
    return Column("date", elapsed / np.timedelta64(1, "D"), dates=dates)


def _read_objects(name: str, values: Array | ExtensionArray) -> Column:
    """Code the values, then see from the distinct ones whether they are labels after all."""
    try:
        codes, distinct = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise DataError(f"{name!r} must hold one number, date or label in each row.") from error
    distinct = np.asarray(distinct, dtype=object)
    inferred_type = pd.api.types.infer_dtype(distinct)
    if inferred_type == "boolean" or (
        inferred_type == "integer" and np.abs(distinct).max() < 2**63
    ):
        filled = np.append(distinct, 0).astype(bool if inferred_type == "boolean" else np.int64)
        return _read_numpy(name, filled[codes])._replace(gaps=codes < 0)
    if inferred_type != "string" and all(map(_is_real, distinct)):
        return _read_reals(name, distinct, codes)
    if inferred_type != "string" and all(
        isinstance(v, datetime.date | np.datetime64) for v in distinct
    ):
        zones = {getattr(value, "tzinfo", None) for value in distinct}
        dates = pd.to_datetime(distinct, utc=len(zones) > 1).array
        return _read_dates(dates.take(codes, allow_fill=True))
    if inferred_type in ("timedelta", "timedelta64"):
        return _read_dates(pd.to_timedelta(distinct).array.take(codes, allow_fill=True))
    if inferred_type != "string" or isinstance(distinct[0], np.generic):
        distinct = [value.item() if isinstance(value, np.generic) else value for value in distinct]
    return Column("text", codes.astype(code_type(len(distinct))), tuple(distinct))


def _read_reals(name: str, distinct: Array, codes: Array) -> Column:
    types = set(map(type, distinct))
    padded = np.append(distinct, np.nan)
    if len(types) == 1 and (type_name := types.pop().__name__) in NARROW:
        return _read_numpy(name, padded.astype(type_name)[codes])
    floats = padded.astype(np.float64)
    is_rounded = is_long(floats[:-1]) or any(isinstance(number, Decimal) for number in distinct)
    return Column("float", floats[codes], exact=padded[codes] if is_rounded else None)


def _is_real(value: object) -> bool:
    return pd.api.types.is_number(value) and not pd.api.types.is_complex(value)
