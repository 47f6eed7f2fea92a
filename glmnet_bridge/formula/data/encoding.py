"""Typed values as JSON values and numeric arrays, and back."""

import datetime
import decimal
import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from glmnet_bridge._typing import Array, Operand, Plain
from glmnet_bridge.formula.data.foreign import as_array

_TEXTUAL = (datetime.date, datetime.time)


def encode(value: object) -> Plain:
    """Encode as `encode_typed` does, but a NumPy number or string as Python's own."""
    if isinstance(value, np.generic) and value.dtype.kind in "fiubUS":
        value = float(value) if value.dtype.kind == "f" else value.item()
    return encode_typed(value)


def is_encodable(value: object) -> bool:
    try:
        encode_typed(value)
    except TypeError:
        return False
    return True


def encode_typed(value: Operand) -> Plain:
    """Encode a level, a constant or a transform's state. Anything else is a TypeError.

    What JSON lacks becomes ``{"type": ..., "value": ...}``.
    """
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else _tagged("float", repr(value))
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _parts("numpy time", value.dtype.name, int(value.astype(np.int64)))
    if isinstance(value, np.generic):
        return _tagged("numpy scalar", _encode_numpy(np.array([value])))
    if isinstance(value, np.ndarray):
        return _encode_numpy(value)
    if isinstance(value, list):
        return [encode_typed(item) for item in value]
    if type(value) in (tuple, set, frozenset):
        return _parts("tuple" if type(value) is tuple else "set", *value)
    if type(value) is dict:
        return _parts("dict", *map(list, value.items()))
    if type(value) is range:
        return _parts("range", value.start, value.stop, value.step)
    if isinstance(value, pd.Series | pd.Index | pd.CategoricalDtype | ExtensionArray):
        return _encode_pandas(value)
    return _encode_special(value)


def _encode_numpy(array: Array) -> Plain:
    kind = array.dtype.kind
    if isinstance(array, np.ma.MaskedArray):
        return _parts("masked", array.data, np.ma.getmaskarray(array))
    if kind in "fiub":
        return np.array(array)
    if kind in "mM":
        return _parts("numpy times", array.dtype.name, array.astype(np.int64))
    if kind not in "OUS":
        raise TypeError(f"an array of {array.dtype} cannot be saved")
    return _parts("numpy objects", kind, list(array.shape), array.ravel().tolist())


def _encode_pandas(value: pd.Series | pd.Index | pd.CategoricalDtype | ExtensionArray) -> Plain:
    if isinstance(value, pd.Series):
        return _parts("typed series", value.array, value.index, value.name)
    if isinstance(value, pd.MultiIndex):
        return _parts("multi-index", *map(value.get_level_values, range(value.nlevels)))
    if isinstance(value, pd.Index):
        return _parts("typed index", value.array, value.name)
    if isinstance(value, pd.CategoricalDtype):
        return _parts("categories", value.categories, value.ordered)
    if isinstance(value, pd.Categorical):
        return _parts("categorical", value.codes, value.dtype)
    if isinstance(value.dtype, pd.IntervalDtype):
        return _parts("intervals", value.left, value.right, value.closed)
    if isinstance(value.dtype, pd.PeriodDtype):
        return _parts("periods", value.asi8, value.freqstr)
    if isinstance(value.dtype, pd.DatetimeTZDtype):
        return _parts("zoned", np.asarray(value.tz_convert(None)), pd.Timestamp(0, tz=value.tz))
    if isinstance(value.dtype, pd.ArrowDtype) and value.dtype.kind not in "fiub":
        return encode_typed(as_array(value.__arrow_array__()))
    if value.dtype.kind in "fiub" and getattr(value.dtype, "na_value", None) is pd.NA:
        numpy_dtype = value.dtype.numpy_dtype
        return _parts(
            "nullable", value.to_numpy(numpy_dtype, na_value=numpy_dtype.type(0)), value.isna()
        )
    return _parts("pandas array", np.asarray(value))


def _encode_special(value: Operand) -> Plain:
    if value is pd.NA:
        return _parts("NA")
    if isinstance(value, pd.Interval):
        return _tagged("interval", encode([value.left, value.right, value.closed]))
    if isinstance(value, pd.Period):
        return _tagged("period", [value.ordinal, value.freqstr])
    if isinstance(value, datetime.datetime):
        zone = getattr(value.tzinfo, "key", None) or getattr(value.tzinfo, "zone", None)
        return _tagged("timestamp", [value.isoformat(), zone])
    if isinstance(value, datetime.timedelta):
        return _tagged("timedelta", encode(pd.Timedelta(value).to_timedelta64()))
    if type(value) in _TEXTUAL:
        return _tagged(type(value).__name__, value.isoformat())
    if isinstance(value, decimal.Decimal):
        return _tagged("decimal", str(value))
    if isinstance(value, bytes):
        return _tagged("bytes", value.hex())
    raise TypeError(f"a value of type {type(value).__name__} cannot be saved")


def _tagged(tag: str, value: Plain) -> dict[str, Plain]:
    return {"type": tag, "value": value}


def _parts(tag: str, *parts: object) -> dict[str, Plain]:
    return _tagged(tag, encode_typed(list(parts)))


def _objects(kind: str, shape: list[int], items: list[object]) -> Array:
    dtype = {"O": object, "U": str, "S": bytes}[kind]
    return np.fromiter(items, object).astype(dtype).reshape(shape)


def _nullable(values: Array, is_missing: Array) -> ExtensionArray:
    array = pd.array(values)
    array[is_missing] = pd.NA
    return array


def _zoned(instants: Array, example: pd.Timestamp) -> ExtensionArray:
    return pd.DatetimeIndex(instants, tz="UTC").tz_convert(example.tz).array


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    import zoneinfo

    # pandas would read a zone named "dateutil/..." from any file.
    return pd.Timestamp(text).tz_convert(zoneinfo.ZoneInfo(zone)) if zone else pd.Timestamp(text)


_DECODERS: dict[str, Callable[[Plain], object]] = {
    "float": float,
    "NA": lambda _: pd.NA,
    "numpy scalar": lambda array: array[0],
    "numpy times": lambda pair: pair[1].astype(_time_type(pair[0])),
    "numpy objects": lambda parts: _objects(*parts),
    "masked": lambda pair: np.ma.MaskedArray(pair[0], pair[1]),
    "pandas array": lambda parts: pd.Series(parts[0]).array,
    "nullable": lambda pair: _nullable(*pair),
    "categories": lambda pair: pd.CategoricalDtype(pair[0], pair[1]),
    "categorical": lambda pair: pd.Categorical.from_codes(pair[0], dtype=_categories(pair[1])),
    "intervals": lambda parts: pd.arrays.IntervalArray.from_arrays(parts[0], parts[1], parts[2]),
    "periods": lambda pair: pd.PeriodIndex.from_ordinals(pair[0], freq=pair[1]).array,
    "zoned": lambda pair: _zoned(*pair),
    "typed series": lambda parts: pd.Series(parts[0], parts[1], name=parts[2]),
    "typed index": lambda pair: pd.Index(pair[0], name=pair[1], tupleize_cols=False),
    "multi-index": pd.MultiIndex.from_arrays,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "range": lambda bounds: range(*bounds),
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda pair: pd.Period(ordinal=pair[0], freq=pair[1]),
    "timestamp": lambda pair: _timestamp(*pair),
    "timedelta": pd.Timedelta,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
    "numpy time": lambda pair: np.int64(pair[1]).astype(_time_type(pair[0])),
    # Read, but no longer written.
    "objects": lambda items: np.fromiter(items, object),
    "series": lambda pair: pd.Series(pair[0], index=pair[1]),
    "index": pd.Index,
}


def _categories(dtype: object) -> pd.CategoricalDtype:
    if not isinstance(dtype, pd.CategoricalDtype):  # pandas would look up any type by its name
        raise TypeError(f"{dtype!r} are not categories")
    return dtype


def _time_type(name: str) -> np.dtype:
    if not name.startswith(("datetime64", "timedelta64")):
        raise ValueError(f"{name!r} is not a type of time")
    return np.dtype(name)


def decode(state: Plain) -> Plain:
    """Undo `encode`."""
    if isinstance(state, list):
        return [decode(item) for item in state]
    if isinstance(state, dict):
        return _DECODERS[state["type"]](decode(state["value"]))
    return state
