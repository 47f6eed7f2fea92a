"""The language in which the file's schema is written.

A field turns a value into plain data and back. The schema alone decides what is built on reading,
so a file names no class, and its keys stay as they are whatever the classes come to be called.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from glmnet_bridge._typing import Functions, Plain


class Field(ABC):
    """One entry of a schema: how a value is written to a file, and read back."""

    #: Where a record finds the value, if not under its key or under "_" and its key.
    attribute: str | None = None

    @abstractmethod
    def write(self, value: Any) -> Plain: ...

    @abstractmethod
    def read(self, saved: Plain, functions: Functions) -> Any: ...

    @abstractmethod
    def describe(self) -> Plain:
        """Return the layout that this gives a file."""

    def at(self, attribute: str) -> "Field":
        """Return this field for a value whose `attribute` is not named as its key is."""
        moved = Converted(self, _same, _same)
        moved.attribute = attribute
        return moved


Schema = dict[str, Field]


@dataclass
class Leaf(Field):
    """A value that is plain already."""

    name: str
    types: type | tuple[type, ...]

    def write(self, value: Plain) -> Plain:
        return value

    def read(self, saved: Plain, functions: Functions) -> Plain:
        if not isinstance(saved, self.types):
            raise TypeError(f"{type(saved).__name__} in place of {self.name}")
        return saved

    def describe(self) -> str:
        return self.name


ARRAY = Leaf("array", np.ndarray)
FLAG = Leaf("flag", bool)
TEXT = Leaf("text", str)
INTEGER = Leaf("integer", int)
NUMBER = Leaf("number", Real)
VALUE = Leaf("value", object)


@dataclass
class Maybe(Field):
    """A field, or None."""

    field: Field

    def write(self, value: object) -> Plain:
        return None if value is None else self.field.write(value)

    def read(self, saved: Plain, functions: Functions) -> object:
        return None if saved is None else self.field.read(saved, functions)

    def describe(self) -> Plain:
        return {"null or": self.field.describe()}


@dataclass
class ArrayOr(Field):
    """An array, or a field that stands in for one."""

    field: Field

    def write(self, value: object) -> Plain:
        return value if isinstance(value, np.ndarray) else self.field.write(value)

    def read(self, saved: Plain, functions: Functions) -> object:
        return saved if isinstance(saved, np.ndarray) else self.field.read(saved, functions)

    def describe(self) -> Plain:
        return {"array or": self.field.describe()}


@dataclass
class Many(Field):
    """A list in the file, and a tuple once read."""

    field: Field

    def write(self, value: tuple[object, ...]) -> Plain:
        return list(map(self.field.write, value))

    def read(self, saved: Plain, functions: Functions) -> tuple[object, ...]:
        if not isinstance(saved, list | tuple):
            raise TypeError(f"{type(saved).__name__} in place of a list")
        return tuple(self.field.read(item, functions) for item in saved)

    def describe(self) -> Plain:
        return [self.field.describe()]


@dataclass
class Keyed(Field):
    """A dict whose keys are the user's."""

    field: Field

    def write(self, value: dict[str, object]) -> Plain:
        return {name: self.field.write(item) for name, item in value.items()}

    def read(self, saved: Plain, functions: Functions) -> dict[str, object]:
        return {name: self.field.read(item, functions) for name, item in saved.items()}

    def describe(self) -> Plain:
        return {"each name": self.field.describe()}


@dataclass
class Converted(Field):
    """A value that is saved as another. `restore` may also take the user's functions."""

    field: Field
    reduce: Callable[[Any], object]
    restore: Callable[..., object]
    takes_functions: bool = False

    def write(self, value: object) -> Plain:
        return self.field.write(self.reduce(value))

    def read(self, saved: Plain, functions: Functions) -> object:
        reduced = self.field.read(saved, functions)
        return self.restore(reduced, functions) if self.takes_functions else self.restore(reduced)

    def describe(self) -> Plain:
        return self.field.describe()


class Record(Field):
    """A dataclass, a named tuple or a dict. A key that an older file lacks takes its default."""

    def __init__(self, kind: type, /, **fields: Field) -> None:
        self.kind = kind
        self._fields = fields
        declared = getattr(kind, "_fields", ())
        if dataclasses.is_dataclass(kind):
            declared = tuple(declared_field.name for declared_field in dataclasses.fields(kind))
        self._attributes = {
            key: field.attribute or (f"_{key}" if f"_{key}" in declared else key)
            for key, field in fields.items()
        }

    def write(self, value: object) -> Plain:
        if isinstance(value, dict):
            return {key: self._fields[key].write(item) for key, item in value.items()}
        return {
            key: field.write(getattr(value, self._attributes[key]))
            for key, field in self._fields.items()
        }

    def read(self, saved: Plain, functions: Functions, **others: object) -> Any:
        arguments = {
            self._attributes[key]: self._fields[key].read(item, functions)
            for key, item in saved.items()
        }
        return self.kind(**arguments, **others)

    def describe(self) -> Plain:
        return {key: field.describe() for key, field in self._fields.items()}


@dataclass
class OneOf(Field):
    """One of several records, which the key "form" tells apart."""

    forms: Mapping[str, Record]

    def write(self, value: object) -> Plain:
        form = next(name for name, record in self.forms.items() if type(value) is record.kind)
        return {"form": form, **self.forms[form].write(value)}

    def read(self, saved: Plain, functions: Functions) -> object:
        rest = {key: item for key, item in saved.items() if key != "form"}
        return self.forms[saved["form"]].read(rest, functions)

    def describe(self) -> Plain:
        return {f"form {name}": record.describe() for name, record in self.forms.items()}


def _same(value: object) -> object:
    return value
