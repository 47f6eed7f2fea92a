"""Dates, periods and durations among the operands of one operation.

NumPy takes a number beside a duration for ticks of its resolution, and pandas finds a date unequal
to the same date held in another type. So operands are first given one type, or become days.
"""

import datetime
import re
from collections.abc import Callable, Iterable, KeysView, ValuesView
from decimal import Decimal
from functools import lru_cache, partial
from numbers import Real
from types import UnionType

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from glmnet_bridge._typing import Array, Mask, Operand
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data.columns import instants, read_column
from glmnet_bridge.formula.data.foreign import as_array, is_foreign

TIMES = frozenset(["date", "period", "duration"])
_COLLECTIONS = (list, tuple, set, frozenset, KeysView, ValuesView)
_ARRAYS = (np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
_KINDS_OF_DTYPE = {"M": "date", "m": "duration", "U": "text"} | dict.fromkeys("fiu", "number")
_KINDS_OF_TYPE: tuple[tuple[type | UnionType, str | None], ...] = (
    (bool | type(pd.NaT), None),
    (datetime.timedelta | np.timedelta64, "duration"),  # which NumPy counts among the integers
    (datetime.date | np.datetime64, "date"),
    (pd.Period, "period"),
    (str, "text"),
    (Decimal, "decimal"),
    (Real | range, "number"),
)
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[/.-](\d\d?)[/.-]")
_Conversion = Callable[[Operand], Operand]


class UnknownMeaningError(FormulaError):
    """What was meant cannot be known, so the term is not tried in any other way."""


@lru_cache(maxsize=256)
def _kind_of_type(value_type: type) -> str | None:
    return next((kind for types, kind in _KINDS_OF_TYPE if issubclass(value_type, types)), None)


def kinds_in(value: Operand) -> set[str | None]:
    """Say what a value or a container holds: "number", "decimal", "text", or one of `TIMES`."""
    if isinstance(value, _ARRAYS):
        dtype = value.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            return kinds_in(dtype.categories)
        if dtype.kind != "O":
            return {_KINDS_OF_DTYPE.get(dtype.kind)}
        if not pd.api.types.is_object_dtype(dtype):
            return {_kind_of_type(dtype.type)}
        return _kinds_among(np.ravel(value))
    if isinstance(value, _COLLECTIONS):
        return _kinds_among(value)
    if isinstance(value, dict):
        return _kinds_among([*value, *value.values()])
    if isinstance(value, float) and np.isnan(value):  # a missing value, even among times
        return set()
    return kinds_in(as_array(value)) if is_foreign(value) else {_kind_of_type(value.__class__)}


def _kinds_among(items: Iterable[Operand]) -> set[str | None]:
    types: set[type] = set(map(type, items))
    # A container says nothing by its type, and a float among other things may be missing.
    unclear = {
        item_type
        for item_type in types
        if hasattr(item_type, "__len__") and not _kind_of_type(item_type)
    }
    unclear |= types & {float} if len(types) > 1 else set()
    inner = (kinds_in(item) for item in items if type(item) in unclear) if unclear else ()
    return set(map(_kind_of_type, types - unclear)).union(*inner)


def converted(value: Operand, convert: _Conversion) -> Operand:
    """Convert each single value and typed array in an operand, however it is nested."""
    value = as_array(value)
    if isinstance(value, _COLLECTIONS):
        return [converted(item, convert) for item in value]
    if isinstance(value, dict):
        return {converted(key, convert): converted(item, convert) for key, item in value.items()}
    if not isinstance(value, _ARRAYS):
        return convert(value)
    if np.ndim(value) == 0:
        return convert(value[()])
    if np.ndim(value) > 1:
        return np.array([converted(row, convert) for row in value])
    array = (value if isinstance(value, pd.Series) else pd.Series(value)).array
    if array.dtype.kind in "fiub":
        return value
    if isinstance(array, pd.Categorical):
        result = _converted_at(array.categories.array, array.codes, convert)
    elif array.dtype.kind in "mM" or isinstance(array.dtype, pd.PeriodDtype):
        is_arrow = isinstance(array.dtype, pd.ArrowDtype)
        result = convert(read_column("An operand", array).dates if is_arrow else array)
    else:
        codes, distinct = pd.factorize(np.asarray(array, object))
        result = _converted_at(list(distinct), codes, convert)
    if result is array:
        return value
    return pd.Series(result, value.index) if isinstance(value, pd.Series) else result


def _converted_at(distinct: Operand, codes: Array, convert: _Conversion) -> ExtensionArray:
    return pd.Series(converted(distinct, convert)).array.take(codes, allow_fill=True)


def _leaves(operands: Operand) -> list[Operand]:
    """List the leaves of some nested operands: their single values and typed arrays."""
    leaves: list[Operand] = []

    def note(leaf: Operand) -> Operand:
        leaves.append(leaf)
        return leaf

    converted(operands, note)
    return leaves


def _kind(leaf: Operand) -> str | None:
    return next(iter(kinds_in(leaf)), None)


def in_days(operands: Operand, zone: datetime.tzinfo | None = None) -> Operand:
    """Turn durations into days, and dates and periods into days since 1970."""

    def days(leaf: Operand) -> Operand:
        if _kind(leaf) not in TIMES:
            return np.nan if leaf is pd.NaT else leaf
        leaf = _as_date(leaf, zone) if _kind(leaf) == "date" else leaf
        if isinstance(leaf, _ARRAYS):
            return read_column("An operand", leaf).values
        return read_column("An operand", pd.Series([leaf])).values[0]

    return converted(operands, days)


def of_one_type(operands: list[Operand], matching: bool) -> list[Operand]:
    """Give times, and text that spells times, the type and time zone of the first operand.

    If they are `matching`, as for ``==``, what could equal nothing is refused.
    """
    leaves = _leaves(operands)
    times = [leaf for leaf in leaves if _kind(leaf) in TIMES]
    kinds = set(map(_kind, times))
    if matching and "duration" in kinds and len(kinds) > 1:
        raise UnknownMeaningError("a duration cannot equal a date. Subtract a date from the date")
    _refuse_mixed_orders([leaf for leaf in leaves if isinstance(leaf, str)])
    read = _reader(operands, times, matching)

    def convert(leaf: Operand) -> Operand:
        if isinstance(leaf, str):
            return _parsed(leaf, read) if matching or re.search(r"\d", leaf) else leaf
        if _kind(leaf) == "duration":
            return _as_duration(leaf)
        return read(leaf) if _kind(leaf) in TIMES else leaf

    return converted(operands, convert)


def _reader(operands: list[Operand], times: list[Operand], matching: bool) -> _Conversion:
    """Choose the type of some times. Periods meet what is not of their calendar as their starts."""
    by_name = {time.freqstr: time.freq for time in times if _kind(time) == "period"}
    frequencies = list(by_name.values())
    has_dates = "date" in map(_kind, times)
    if matching and len(frequencies) > 1:
        raise UnknownMeaningError(
            "periods of different frequencies are never equal. Convert them with .asfreq()"
        )
    if matching and frequencies and has_dates:
        _require_starts(times, frequencies[0])
    if has_dates or len(frequencies) > 1:
        return partial(_as_date, zone=_common_zone(operands, times))
    return partial(_as_period, frequency=frequencies[0]) if frequencies else _as_duration


def _parsed(text: str, read: _Conversion) -> Operand:
    try:
        return read(text)
    except ValueError as error:
        raise UnknownMeaningError(
            f"{text!r} is not a time like the others. Convert it with pd.to_datetime, pd.Period "
            "or pd.to_timedelta"
        ) from error


def _as_duration(leaf: Operand) -> Operand:
    return leaf if isinstance(leaf, _ARRAYS) else pd.Timedelta(leaf)


def _as_period(leaf: Operand, frequency: pd.DateOffset) -> Operand:
    return pd.Period(leaf, frequency) if isinstance(leaf, str) else leaf


def _as_date(leaf: Operand, zone: datetime.tzinfo | None) -> Operand:
    if _kind(leaf) == "period":
        leaf = leaf.to_timestamp()
    elif not isinstance(leaf, _ARRAYS):
        leaf = pd.Timestamp(str(leaf) if isinstance(leaf, str) else leaf)
    if zone is None or leaf is pd.NaT:
        return leaf
    if leaf.tz is None:  # where the clocks skip midnight, the day starts an hour later
        return leaf.tz_localize(zone, nonexistent="shift_forward")
    return leaf.tz_convert(zone)


def _common_zone(operands: list[Operand], times: list[Operand]) -> datetime.tzinfo | None:
    """Return the time zone of the dates. Constants without one take it; a column cannot."""
    zones = [getattr(time, "tzinfo", None) or getattr(time, "tz", None) for time in times]
    zone = next(filter(None, zones), None)
    if zone is None or str(zone) == "UTC":
        return zone
    for column in (operand for operand in operands if isinstance(operand, pd.Series)):
        if column.dtype.kind == "M" and column.dt.tz is None:
            raise UnknownMeaningError(
                f"some dates are in the time zone {zone}, and a column is in none. "
                "Give it one with .dt.tz_localize()"
            )
    return zone


def _require_starts(times: list[Operand], frequency: pd.DateOffset) -> None:
    """A period is read as its start, but a date inside it may be meant to match it too."""
    for leaf in times:
        if _kind(leaf) == "date":
            dates = pd.DatetimeIndex(leaf if isinstance(leaf, _ARRAYS) else [leaf])
            dates = dates.dropna().tz_localize(None)
            if not (dates.to_period(frequency).to_timestamp() == dates).all():
                raise UnknownMeaningError(
                    "dates cannot equal periods. Convert the dates with pd.to_datetime and "
                    ".to_period()"
                )


def _refuse_mixed_orders(texts: list[str]) -> None:
    """pandas would read 13/02/2020 day first, and 01/02/2020 beside it month first."""
    pairs = [tuple(map(int, m.groups())) for m in map(_DAY_AND_MONTH.match, texts) if m]
    if any(a > 12 for a, _ in pairs) and any(a <= 12 and a != b for a, b in pairs):
        raise UnknownMeaningError(
            "its dates are text with the day first. Convert them with "
            "pd.to_datetime(..., dayfirst=True)"
        )


def for_numpy(operands: Operand) -> Operand:
    """Give single times NumPy's types: beside an array, it would make objects of pandas' own."""

    def convert(leaf: Operand) -> Operand:
        is_single = isinstance(leaf, pd.Timestamp | pd.Timedelta)
        return leaf.to_numpy() if is_single and getattr(leaf, "tz", None) is None else leaf

    return converted(operands, convert)


def among(column: Operand, values: Operand) -> Mask:
    """Say which times of a column are among others of their type, whatever the resolutions."""
    column_times = pd.Index(column)
    wanted_times = pd.Index(values)
    if wanted_times.dropna().empty:
        return np.zeros(len(column_times), bool)
    if isinstance(column_times, pd.PeriodIndex):
        return column_times.isin(wanted_times)
    return np.isin(instants(column_times), instants(wanted_times))
