"""Plain values as JSON and a list of arrays, and back.

What JSON lacks is an object with a "$" key, which says what its "value" stands for.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from glmnet_bridge._typing import Array, Plain
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data import encoding

Readers = Mapping[str, Callable[[Any], Plain]]


def to_json(value: Plain, arrays: list[Array]) -> Plain:
    """Encode a value, adding to `arrays` those that it refers to by number."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        arrays.append(value)
        return {"$": "array", "value": len(arrays) - 1}
    if type(value) is list:
        return [to_json(item, arrays) for item in value]
    if type(value) is dict and all(type(key) is str and key != "$" for key in value):
        return {key: to_json(item, arrays) for key, item in value.items()}
    if type(value) is dict:
        return {"$": "dict", "value": to_json([list(pair) for pair in value.items()], arrays)}
    if type(value) is tuple:
        return {"$": "tuple", "value": to_json(list(value), arrays)}
    try:
        encoded = encoding.encode(value)
    except TypeError:
        raise DataError(f"A {type(value).__name__} cannot be saved.") from None
    return {"$": "value", "value": to_json(encoded, arrays)} if type(encoded) is dict else encoded


def from_json(document: Plain, arrays: list[Array], others: Readers) -> Plain:
    """Undo `to_json`. `others` read the further kinds of object that an older format had."""
    built_in: Readers = {"array": arrays.__getitem__, "value": encoding.decode}
    known: Readers = {**built_in, "tuple": tuple, "dict": dict, **others}

    def read(item: Plain) -> Plain:
        if isinstance(item, list):
            return list(map(read, item))
        if not isinstance(item, dict):
            return item
        if "$" in item:
            return known[item["$"]](read(item["value"]))
        return {key: read(value) for key, value in item.items()}

    return read(document)
