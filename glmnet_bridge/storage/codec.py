"""Results as JSON values and a list of arrays, and back.

What JSON lacks is an object with a "$" key, which names its kind.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array
from glmnet_bridge.classic.kernels import Kernel
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.families import Custom, Family
from glmnet_bridge.formula import DesignSpec, encoding
from glmnet_bridge.models.results import Results
from glmnet_bridge.nn import Graph
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.storage.registry import FAMILIES, RECORDS, ROW_FIELDS

_NAMES = {kind: name for table in (RECORDS, FAMILIES) for name, kind in table.items()}
_OWN_FUNCTIONS = ("deviance", "variance")


def _fields(kind: Any) -> dict[str, str]:
    """Map the names of a record's fields in a file to their names in the class."""
    is_tuple = issubclass(kind, tuple)
    names = kind._fields if is_tuple else [each.name for each in dataclasses.fields(kind)]
    return {name if name in ROW_FIELDS else name.lstrip("_"): name for name in names}


class Encoder:
    """Turns values into JSON, and collects the `arrays` that it refers to by number."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
            self.arrays.append(value)
            return {"$": "array", "value": len(self.arrays) - 1}
        if type(value) is list:
            return [self(item) for item in value]
        if type(value) is dict and all(type(key) is str and key != "$" for key in value):
            return {key: self(item) for key, item in value.items()}
        kind, parts = _taken_apart(value)
        if kind == "value" and not isinstance(parts, dict):
            return parts
        return {"$": kind, "value": self(parts)}


def _taken_apart(value: Any) -> tuple[str, Any]:
    name = _NAMES.get(type(value))
    if isinstance(value, Family) and name:
        own = _OWN_FUNCTIONS if isinstance(value, Custom) else ()
        settings = {key: each for key, each in value._settings().items() if key not in own}
        return "family", [name, settings | {"link": value.link.name}]
    if name:
        fields = _fields(type(value)).items()
        parts = {key: getattr(value, field) for key, field in fields if field not in ROW_FIELDS}
        return name, parts | (
            {"statistics": value._statistics()} if isinstance(value, Results) else {}
        )
    for kind, (cls, take_apart) in _TAKEN_APART.items():
        if type(value) is cls:
            return kind, take_apart(value)
    try:
        return "value", encoding.encode(value)
    except TypeError:
        way_out = " Define the family with families.Custom." * isinstance(value, Family)
        raise DataError(f"A {type(value).__name__} cannot be saved.{way_out}") from None


def _frame_parts(frame: pd.DataFrame) -> dict[str, Any]:
    axes = [[axis.tolist(), axis.name] for axis in frame.axes]
    return {"axes": axes, "columns": [column.tolist() for _, column in frame.items()]}


def _frame(parts: dict[str, Any]) -> pd.DataFrame:
    index, labels = (
        pd.Index(items, name=name, tupleize_cols=False) for items, name in parts["axes"]
    )
    return pd.DataFrame(dict(enumerate(parts["columns"])), index).set_axis(labels, axis=1)


_TAKEN_APART: dict[str, tuple[type, Callable[[Any], Any]]] = {
    "tuple": (tuple, list),
    "dict": (dict, lambda items: [list(pair) for pair in items.items()]),
    "status": (Status, lambda status: status.name),
    "graph": (Graph, Graph.to_dict),
    "formula": (DesignSpec, DesignSpec.to_state),
    "frame": (pd.DataFrame, _frame_parts),
    "kernel": (Kernel, lambda kernel: [kernel.name, kernel.settings]),
}


class Decoder:
    """Undoes `Encoder`. It builds only what the registry lists, and calls no function by name."""

    def __init__(self, arrays: list[Array], functions: Mapping[str, Any]) -> None:
        self._functions = functions
        self._builders: dict[str, Callable[[Any], Any]] = {
            "array": arrays.__getitem__,
            "value": encoding.decode,
            "tuple": tuple,
            "dict": dict,
            "status": Status.__getitem__,
            "graph": Graph.from_dict,
            "formula": lambda state: DesignSpec.from_state(state, functions),
            "frame": _frame,
            "kernel": lambda pair: self._kernel(*pair),
            "family": lambda pair: self._family(*pair),
        }

    def __call__(self, state: Any) -> Any:
        if isinstance(state, list):
            return [self(item) for item in state]
        if not isinstance(state, dict):
            return state
        if "$" not in state:
            return {key: self(item) for key, item in state.items()}
        kind, parts = state["$"], self(state["value"])
        return self._builders[kind](parts) if kind in self._builders else _record(kind, parts)

    def _kernel(self, name: str, settings: dict[str, Any]) -> Kernel:
        if name == "callable" and "kernel" not in self._functions:
            raise FormulaError(
                "The kernel is a function of your own, which a saved model does not hold. Pass "
                "functions={'kernel': ...}."
            )
        return Kernel.of(self._functions["kernel"] if name == "callable" else name, 1, **settings)

    def _family(self, name: str, settings: dict[str, Any]) -> Family:
        if FAMILIES[name] is Custom:
            if any(f"family.{role}" not in self._functions for role in _OWN_FUNCTIONS):
                raise FormulaError(
                    f"The family {settings['name']!r} has functions of its own, which a saved "
                    "model does not hold. Pass functions={'family.deviance': ..., "
                    "'family.variance': ...}."
                )
            settings |= {role: self._functions[f"family.{role}"] for role in _OWN_FUNCTIONS}
        return FAMILIES[name](**settings)


def _record(name: str, parts: dict[str, Any]) -> Any:
    kind = RECORDS[name]
    statistics = parts.pop("statistics") if issubclass(kind, Results) else None
    fields = _fields(kind)
    given = {fields[key]: value for key, value in parts.items()}
    record = kind(**given | dict.fromkeys(ROW_FIELDS & fields.keys()))
    return record if statistics is None else record._knowing(statistics)
