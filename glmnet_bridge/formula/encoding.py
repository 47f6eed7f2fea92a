"""Typed values as JSON values and numeric arrays, and back."""

import datetime
import decimal
import math
from typing import Any

import numpy as np
import pandas as pd

_TEXTUAL = (datetime.date, datetime.time)


def encode(value: Any) -> Any:
    """Encode a level, a constant or a transform's state. Anything else is a TypeError.

    What JSON lacks becomes ``{"type": ..., "value": ...}``.
    """
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _tagged("numpy time", [value.dtype.name, int(value.astype(np.int64))])
    if isinstance(value, np.generic) and value.dtype.kind in "fiubUS":
        value = float(value) if value.dtype.kind == "f" else value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float:
        return value if math.isfinite(value) else _tagged("float", repr(value))
    if isinstance(value, np.ndarray):
        is_numeric = value.dtype.kind in "fiub"
        return np.array(value) if is_numeric else _tagged("objects", encode(list(value)))
    if isinstance(value, list):
        return [encode(item) for item in value]
    if type(value) in (tuple, set, frozenset):
        return _tagged("tuple" if type(value) is tuple else "set", encode(list(value)))
    if type(value) is dict:
        return _tagged("dict", encode([list(pair) for pair in value.items()]))
    if type(value) is range:
        return _tagged("range", [value.start, value.stop, value.step])
    return _encode_special(value)


def _encode_special(value: Any) -> Any:
    if isinstance(value, pd.Series):
        return _tagged("series", encode([value.tolist(), value.index.tolist()]))
    if isinstance(value, pd.Index):
        return _tagged("index", encode(value.tolist()))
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


def _tagged(tag: str, value: Any) -> dict[str, Any]:
    return {"type": tag, "value": value}


def _timestamp(text: str, zone: str | None) -> pd.Timestamp:
    import zoneinfo

    # pandas would read a zone named "dateutil/..." from any file.
    return pd.Timestamp(text).tz_convert(zoneinfo.ZoneInfo(zone)) if zone else pd.Timestamp(text)


_DECODERS: dict[str, Any] = {
    "numpy time": lambda pair: np.int64(pair[1]).astype(_time_type(pair[0])),
    "float": float,
    "objects": lambda items: np.fromiter(items, object),
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "range": lambda bounds: range(*bounds),
    "series": lambda pair: pd.Series(pair[0], index=pair[1]),
    "index": pd.Index,
    "interval": lambda parts: pd.Interval(*parts),
    "period": lambda pair: pd.Period(ordinal=pair[0], freq=pair[1]),
    "timestamp": lambda pair: _timestamp(*pair),
    "timedelta": pd.Timedelta,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "decimal": decimal.Decimal,
    "bytes": bytes.fromhex,
}


def _time_type(name: str) -> np.dtype[Any]:
    if not name.startswith(("datetime64", "timedelta64")):
        raise ValueError(f"{name!r} is not a type of time")
    return np.dtype(name)


def decode(state: Any) -> Any:
    """Undo `encode`."""
    if isinstance(state, list):
        return [decode(item) for item in state]
    if isinstance(state, dict):
        return _DECODERS[state["type"]](decode(state["value"]))
    return state
