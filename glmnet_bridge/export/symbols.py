"""What stands for a column while a term's code is traced."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, Operand
from glmnet_bridge.export import arithmetic, graph
from glmnet_bridge.export.graph import Key, Node
from glmnet_bridge.formula.times import TIMES, in_days, kinds_in


class UntraceableError(Exception):
    """A term does something that has no description. The message says what."""


class Symbol:
    __array_ufunc__ = None

    def among(self, levels: Sequence[Label]) -> Node:
        """Return the code of the value among some levels, or else their number."""
        raise NotImplementedError

    def is_in(self, levels: Sequence[Label]) -> Node:
        return graph.take(self.among(levels), np.arange(len(levels) + 1) < len(levels))

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise UntraceableError("it needs a whole column")

    __bool__ = __iter__ = __len__ = __array__

    def __getitem__(self, _: object) -> NoReturn:
        raise UntraceableError("it uses [ ]")

    def __getattr__(self, name: str) -> Operand:
        if name.startswith("__"):
            raise AttributeError(name)
        return Attribute(self, name)


@dataclass(frozen=True, eq=False)
class Attribute(Symbol):
    """A method that has yet to be called, or an accessor such as ``.str``."""

    owner: Symbol
    name: str

    def __getattr__(self, name: str) -> Operand:
        if name.startswith("__"):
            raise AttributeError(name)
        return Attribute(self.owner, f"{self.name}.{name}")

    def __getitem__(self, _: object) -> NoReturn:
        raise self.unknown()

    def among(self, levels: Sequence[Label]) -> NoReturn:
        raise self.unknown()

    def unknown(self) -> UntraceableError:
        return UntraceableError(f"it uses .{self.name}")


@dataclass(frozen=True, eq=False)
class Number(Symbol):
    """Numbers, days or a condition. If they are `narrow`, NumPy would compute in float32."""

    node: Node
    narrow: bool = False
    timed: bool = False

    @property
    def value(self) -> Node:
        return graph.where(self.node, 1.0, 0.0) if self.node.is_condition else self.node

    @property
    def truth(self) -> Node:
        return self.node if self.node.is_condition else ~self.node.equals(0.0)

    def among(self, levels: Sequence[Label]) -> Node:
        if self.node.is_condition:
            return coded(graph.where(self.node, 1.0, 0.0), (False, True)).among(levels)
        return matched(self.node, [self._key(level) for level in levels])

    def _key(self, level: Label) -> Key | Unmatched:
        if level is None:
            return None
        if isinstance(level, str) and not self.timed:
            return Unmatched()
        number = as_number(level, self.timed)
        return float(np.float32(number)) if self.narrow else number

    def __neg__(self) -> Number:
        return Number(-self.value, self.narrow, self.timed)

    def __pos__(self) -> Number:
        return self

    def __and__(self, other: Operand) -> Number:
        return Number(_condition(self) & _condition(other))

    def __or__(self, other: Operand) -> Number:
        return Number(_condition(self) | _condition(other))

    __rand__, __ror__ = __and__, __or__


@dataclass(frozen=True, eq=False)
class Labels(Symbol):
    """Labels, known by how they are found among any levels. Categories have an `order`."""

    find: Callable[[Sequence[Label]], Node]
    order: tuple[Label, ...] = ()

    def among(self, levels: Sequence[Label]) -> Node:
        return self.find(levels)


class Unmatched:
    """Stands for a level of another type than the column, which no row can have."""


def matched(x: Node, keys: Sequence[Key | Unmatched]) -> Node:
    places = {key: at for at, key in enumerate(keys) if not isinstance(key, Unmatched)}
    return graph.take(graph.match(x, list(places)), [*places.values(), len(keys)])


def text(x: Node, order: tuple[Label, ...] = ()) -> Labels:
    def find(levels: Sequence[Label]) -> Node:
        return matched(
            x, [each if isinstance(each, str | None) else Unmatched() for each in levels]
        )

    return Labels(find, order)


def coded(code: Node, labels: Sequence[Label], order: Sequence[Label] = ()) -> Labels:
    """Return the labels that a code picks."""

    def find(levels: Sequence[Label]) -> Node:
        places = {level: at for at, level in enumerate(levels)}
        return graph.take(code, [places.get(label, len(levels)) for label in labels])

    return Labels(find, tuple(order))


def replaced(x: Symbol, changes: Mapping[Label, Label], order: Sequence[Label] = ()) -> Labels:
    def find(levels: Sequence[Label]) -> Node:
        before = list(dict.fromkeys([*levels, *changes]))
        after = [*(changes.get(each, each) for each in before), Unmatched()]
        return coded(x.among(before), after).among(levels)

    return Labels(find, tuple(order))


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_)


def as_number(value: Operand, timed: bool) -> float:
    """Read a constant. Times are days, and so is text that meets a time. Integers stay whole."""
    if timed and isinstance(value, str):
        value = pd.Timedelta(value) if _is_duration(value) else pd.Timestamp(value)
    if not TIMES.isdisjoint(kinds_in(value)):
        value = in_days(value)
    if not is_number(value):
        raise UntraceableError(f"it computes with {value!r}, which is not one number")
    return int(value) if isinstance(value, int | np.integer | np.bool_) else float(value)


def number_of(operand: Operand, timed: bool = False) -> Number:
    if isinstance(operand, Number):
        return operand
    if isinstance(operand, Attribute):
        raise operand.unknown()
    if isinstance(operand, Labels):
        raise UntraceableError("it computes with labels")
    return Number(graph.constant(float(as_number(operand, timed))))


def computed(function: Callable[..., Node], *operands: Operand) -> Number:
    """Apply a function of nodes, in the precision that NumPy would."""
    columns = [each for each in operands if isinstance(each, Number) and not each.node.is_condition]
    narrow = bool(columns) and all(each.narrow for each in columns)
    timed = any(each.timed for each in columns)
    values = [number_of(each, timed).value for each in operands]
    if narrow:
        values = [graph.constant(np.float32(v.data)) if v.op == "constant" else v for v in values]
    result = function(*values)
    if result.is_condition:
        return Number(result)
    return Number(arithmetic.single(result) if narrow else result, narrow, timed)


def looked_up(code: Node, values: Sequence[Label], order: Sequence[Label] = ()) -> Symbol:
    """Return what a code picks from some values, of which any that are None are gaps."""
    if all(each is None or is_number(each) for each in values):
        numbers = [math.nan if each is None else as_number(each, False) for each in values]
        return Number(graph.take(code, np.array(numbers, np.float64)))
    return coded(code, values, order)


def _is_duration(written: str) -> bool:
    try:
        pd.Timedelta(written)
    except ValueError:
        return False
    return not written.isdecimal()  # which is a year


def _condition(operand: Operand) -> Node:
    if isinstance(operand, bool | np.bool_):
        return graph.constant(operand)
    if not number_of(operand).node.is_condition:
        raise UntraceableError("it uses '&' or '|' on numbers, not on conditions such as (x == 1)")
    return operand.node
