"""What stands for a column while a term's code is traced."""

from __future__ import annotations

import datetime
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, Operand
from glmnet_bridge.export import arithmetic, graph
from glmnet_bridge.export.graph import Key, OpNode
from glmnet_bridge.formula.data.times import TIMES, in_days, kinds_in
from glmnet_bridge.formula.data.zones import named_zone

# A part of a term is rounded on its own only if it has so few columns. Each further column of a
# long sum would otherwise repeat the sum so far.
_MOST_COLUMNS_ROUNDED_APART = 3


class UntraceableError(Exception):
    """A term does something that has no description. The message says what."""


class Symbol:
    __array_ufunc__ = None

    def among(self, levels: Sequence[Label]) -> OpNode:
        """Return the code of the value among some levels, or else their number."""
        raise NotImplementedError

    def is_in(self, levels: Sequence[Label]) -> OpNode:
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


class Precisions(NamedTuple):
    """A number is `single` if the database holds all its `columns` so, and otherwise `double`.

    `predict` compares a float32 column in its own precision, whatever the fit had.
    """

    columns: tuple[OpNode, ...]
    single: OpNode
    double: OpNode

    def choose(self, single: OpNode, double: OpNode) -> OpNode:
        if single is double:
            return double
        return graph.where(graph.is_single(self.columns), single, double)


@dataclass(frozen=True, eq=False)
class Number(Symbol):
    """Numbers, days or a condition. If they are `narrow`, NumPy would compute in float32.

    They have `precisions` if that depends on the database. Dates may have a time `zone`.
    """

    node: OpNode
    narrow: bool = False
    timed: bool = False
    zone: str = ""
    precisions: Precisions | None = None

    @property
    def value(self) -> OpNode:
        return graph.where(self.node, 1.0, 0.0) if self.node.is_condition else self.node

    @property
    def truth(self) -> OpNode:
        return self.node if self.node.is_condition else ~self.node.equals(0.0)

    def among(self, levels: Sequence[Label]) -> OpNode:
        if self.node.is_condition:
            return coded(graph.where(self.node, 1.0, 0.0), (False, True)).among(levels)
        keys = [self._key(level) for level in levels]
        return self.in_precision(matched, keys)

    def _key(self, level: Label) -> Key | Unmatched:
        if level is None:
            return None
        if isinstance(level, str) and not self.timed:
            return Unmatched()
        return as_number(level, self.timed, self.zone)

    def in_precision(self, find: Callable[[OpNode, list], OpNode], marks: list) -> OpNode:
        """Find the value among levels or edges, which are first rounded to its precision."""
        with np.errstate(over="ignore"):
            rounded = [float(np.float32(mark)) if is_number(mark) else mark for mark in marks]
        if (precisions := self.precisions) is None:
            return find(self.value, rounded if self.narrow else marks)
        if rounded == marks:
            return find(self.value, marks)
        return precisions.choose(find(precisions.single, rounded), find(precisions.double, marks))

    def __neg__(self) -> Number:
        return computed(operator.neg, self, rounds=False)

    def __pos__(self) -> Number:
        return self

    def __and__(self, other: Operand) -> Number:
        return Number(_condition(self) & _condition(other))

    def __or__(self, other: Operand) -> Number:
        return Number(_condition(self) | _condition(other))

    __rand__ = __and__
    __ror__ = __or__


@dataclass(frozen=True, eq=False)
class Labels(Symbol):
    """Labels, known by how they are found among any levels. Categories have an `order`."""

    find: Callable[[Sequence[Label]], OpNode]
    order: tuple[Label, ...] = ()

    def among(self, levels: Sequence[Label]) -> OpNode:
        return self.find(levels)


class Unmatched:
    """Stands for a level of another type than the column, which no row can have."""


def matched(x: OpNode, keys: Sequence[Key | Unmatched]) -> OpNode:
    places = {key: at for at, key in enumerate(keys) if not isinstance(key, Unmatched)}
    return graph.take(graph.match(x, list(places)), [*places.values(), len(keys)])


def text(x: OpNode, order: tuple[Label, ...] = ()) -> Labels:
    def find(levels: Sequence[Label]) -> OpNode:
        return matched(
            x, [level if isinstance(level, str | None) else Unmatched() for level in levels]
        )

    return Labels(find, order)


def coded(code: OpNode, labels: Sequence[Label], order: Sequence[Label] = ()) -> Labels:
    """Return the labels that a code picks."""

    def find(levels: Sequence[Label]) -> OpNode:
        places = {level: at for at, level in enumerate(levels)}
        return graph.take(code, [places.get(label, len(levels)) for label in labels])

    return Labels(find, tuple(order))


def replaced(x: Symbol, changes: Mapping[Label, Label], order: Sequence[Label] = ()) -> Labels:
    def find(levels: Sequence[Label]) -> OpNode:
        before = list(dict.fromkeys([*levels, *changes]))
        after = [*(changes.get(label, label) for label in before), Unmatched()]
        return coded(x.among(before), after).among(levels)

    return Labels(find, tuple(order))


def is_number(value: object) -> bool:
    return isinstance(value, Real | Decimal | np.bool_)


def as_number(value: Operand, timed: bool, zone: str = "") -> float:
    """Read a constant. Times are days, and so is text that meets a time. Integers stay whole."""
    if timed and isinstance(value, str):
        value = pd.Timedelta(value) if _is_duration(value) else pd.Timestamp(value)
    value = as_days(value, zone)
    if not is_number(value):
        raise UntraceableError(f"it computes with {value!r}, which is not one number")
    return int(value) if isinstance(value, int | np.integer | np.bool_) else float(value)


def as_days(constants: Operand, zone: str) -> Operand:
    """Turn any times into days. A date without a time zone is in `zone`, as it is in a fit."""
    if TIMES.isdisjoint(kinds_in(constants)):
        return constants
    return in_days(constants, time_zone(zone))


def time_zone(name: str) -> datetime.tzinfo | None:
    if not name:
        return None
    if (zone := named_zone(name)) is None:
        raise UntraceableError(f"its time zone, {name}, has no standard name")
    return zone


def number_of(operand: Operand, timed: bool = False, zone: str = "") -> Number:
    if isinstance(operand, Number):
        return operand
    if isinstance(operand, Attribute):
        raise operand.unknown()
    if isinstance(operand, Labels):
        raise UntraceableError("it computes with labels")
    return Number(graph.constant(float(as_number(operand, timed, zone))))


def computed(function: Callable[..., OpNode], *operands: Operand, rounds: bool = True) -> Number:
    """Apply a function of nodes, in the precision that NumPy would.

    A function that only picks among its operands, or changes a sign, never `rounds`.
    """
    columns = [x for x in operands if isinstance(x, Number) and not x.node.is_condition]
    timed = any(column.timed for column in columns)
    zone = next((column.zone for column in columns if column.zone), "")
    numbers = [number_of(operand, timed, zone) for operand in operands]
    values = [number.value for number in numbers]
    if not columns or not all(column.narrow or column.precisions for column in columns):
        result = Number(function(*values))
    elif all(column.narrow for column in columns):
        result = Number(_in_single(function, values, rounds), narrow=True)
    else:
        result = _in_either_precision(function, numbers, rounds)
    if result.node.is_condition:
        return Number(result.node)
    return replace(result, timed=timed, zone=zone)


def _in_single(function: Callable[..., OpNode], values: list[OpNode], rounds: bool) -> OpNode:
    singles = tuple(arithmetic.single(x) if x.op == "constant" else x for x in values)
    result = function(*singles)
    if result.is_condition or not rounds:
        return result
    return arithmetic.single(result, of_singles=result.args == singles)


def _in_either_precision(
    function: Callable[..., OpNode], numbers: list[Number], rounds: bool
) -> Number:
    """Compute both in float32 and in float64, for the database's types to choose between."""
    undecided = [number.precisions for number in numbers if number.precisions]
    columns = tuple(dict.fromkeys(column for part in undecided for column in part.columns))
    singles = []
    doubles = []
    for number in numbers:
        part = number.precisions
        singles.append(part.single if part else number.value)
        # Where some columns are doubles, a part that reads only the others may still be single.
        if part is None or len(part.columns) < min(len(columns), _MOST_COLUMNS_ROUNDED_APART + 1):
            doubles.append(number.value)
        else:
            doubles.append(part.double)
    double = function(*doubles)
    constants = [x.data for x in singles if x.op == "constant"]
    with np.errstate(over="ignore"):
        is_exact = all(np.array_equal(x, np.float32(x), equal_nan=True) for x in constants)
    is_alike = is_exact and singles == doubles and (double.is_condition or not rounds)
    single = double if is_alike else _in_single(function, singles, rounds)
    precisions = Precisions(columns, single, double)
    return Number(precisions.choose(single, double), precisions=precisions)


def looked_up(code: OpNode, values: Sequence[Label], order: Sequence[Label] = ()) -> Symbol:
    """Return what a code picks from some values, among which None is a missing value."""
    if all(value is None or is_number(value) for value in values):
        numbers = [math.nan if value is None else as_number(value, False) for value in values]
        return Number(graph.take(code, np.array(numbers, np.float64)))
    return coded(code, values, order)


def _is_duration(written: str) -> bool:
    try:
        pd.Timedelta(written)
    except ValueError:
        return False
    return not written.isdecimal()  # which is a year


def _condition(operand: Operand) -> OpNode:
    if isinstance(operand, bool | np.bool_):
        return graph.constant(operand)
    if not number_of(operand).node.is_condition:
        raise UntraceableError("it uses '&' or '|' on numbers, not on conditions such as (x == 1)")
    return operand.node
