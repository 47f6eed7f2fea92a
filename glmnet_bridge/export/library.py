"""The operators, functions and methods that a term may use, on symbols."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, Operand
from glmnet_bridge.export import arithmetic, graph, symbols
from glmnet_bridge.export.graph import OpNode, Pieces
from glmnet_bridge.export.symbols import (
    Labels,
    Number,
    Symbol,
    UntraceableError,
    computed,
    number_of,
)
from glmnet_bridge.formula.data.times import kinds_in, of_one_type
from glmnet_bridge.formula.evaluate.namespace import FUNCTIONS as FORMULA_FUNCTIONS

Traced = Callable[..., Operand]

_NEVER_ROUNDING = (
    *(abs, operator.neg, arithmetic.maximum, arithmetic.minimum, arithmetic.sign),
    *(arithmetic.floor, arithmetic.ceil, arithmetic.trunc, arithmetic.rint),
)


def _numeric(function: Callable[..., OpNode]) -> Traced:
    return partial(computed, function, rounds=function not in _NEVER_ROUNDING)


def _equal(a: Operand, b: Operand) -> Number:
    a, b = (a, b) if isinstance(a, Symbol) else (b, a)
    if isinstance(a, Labels) and isinstance(b, Symbol):
        raise UntraceableError("it compares two columns of labels")
    return computed(OpNode.equals, a, b) if isinstance(b, Symbol) else Number(a.is_in([b]))


def _ordering(compare: Callable[[Operand, Operand], Operand], a: Operand, b: Operand) -> Number:
    """Compare numbers, or ordered categories with one of them."""
    labels = next(
        (operand for operand in (a, b) if isinstance(operand, Labels) and operand.order), None
    )
    if labels is None:
        return computed(compare, a, b)
    places = np.arange(len(labels.order))
    sides = (places if operand is labels else labels.order.index(operand) for operand in (a, b))
    return Number(graph.take(labels.among(labels.order), [*compare(*sides), False]))


def _isin(x: Symbol, values: Operand, invert: bool = False) -> Number:
    is_member = x.is_in(list(dict.fromkeys(values)))
    return Number(~is_member if invert else is_member)


def _between(x: Symbol, left: Operand, right: Operand, inclusive: str = "both") -> Number:
    above = operator.ge if inclusive in ("both", "left") else operator.gt
    below = operator.le if inclusive in ("both", "right") else operator.lt
    return _ordering(above, x, left) & _ordering(below, x, right)


def _where(condition: Operand, chosen: Operand, otherwise: Operand = math.nan) -> Symbol:
    return _select([condition], [chosen], otherwise)


def _select(condlist: Sequence[Operand], choicelist: Operand, default: Operand = 0) -> Symbol:
    def first_chosen(*choices: OpNode) -> OpNode:
        *others, result = choices
        for condition, choice in zip(condlist[::-1], others[::-1], strict=True):
            result = graph.where(number_of(condition).truth, choice, result)
        return result

    choices = [*choicelist, default]
    if not any(isinstance(choice, Labels | str) for choice in choices):
        return computed(first_chosen, *choices, rounds=False)
    labels = [
        choice if isinstance(choice, Symbol) else symbols.coded(graph.constant(0), [choice])
        for choice in choices
    ]
    return Labels(lambda levels: first_chosen(*(choice.among(levels) for choice in labels)))


def _clip(x: Operand, lower: Operand = None, upper: Operand = None, **named: Operand) -> Operand:
    lower = named.pop("a_min", named.pop("min", lower))
    upper = named.pop("a_max", named.pop("max", upper))
    if named:
        raise UntraceableError(f"it gives clip() {next(iter(named))}=")
    x = x if lower is None else computed(arithmetic.maximum, x, lower, rounds=False)
    return x if upper is None else computed(arithmetic.minimum, x, upper, rounds=False)


def _round(x: Operand, decimals: int = 0) -> Number:
    if decimals == 0:
        return computed(arithmetic.rint, x, rounds=False)
    scale = operator.truediv if decimals < 0 else operator.mul
    undo = operator.mul if decimals < 0 else operator.truediv
    whole = _round(computed(scale, x, 10.0 ** abs(decimals)))
    return computed(undo, whole, 10.0 ** abs(decimals))


def _astype(x: Operand, dtype: Operand) -> Operand:
    if isinstance(dtype, str) and dtype == "category":
        return x
    number = number_of(x)
    wanted = pd.api.types.pandas_dtype(dtype)
    if number.timed or wanted.kind not in "bif" or (wanted.kind == "f" and wanted.itemsize < 8):
        raise UntraceableError(f"it converts to {wanted}")
    if wanted.kind == "b":
        return Number(number.truth)
    is_whole = wanted.kind == "f" or number.node.is_condition
    return Number(number.value if is_whole else arithmetic.trunc(number.value))


def _map(x: Symbol, table: Operand) -> Symbol:
    if not isinstance(table, pd.Series | Mapping) or hasattr(table, "__missing__"):
        raise UntraceableError("it maps by a function, not by a plain table")
    keys, values = zip(*table.items(), strict=True)
    return symbols.looked_up(x.among(keys), [*values, None])


def _replace(x: Symbol, to_replace: Operand, value: Operand = None) -> Symbol:
    keys = to_replace if pd.api.types.is_list_like(to_replace) else [to_replace]
    values = value if pd.api.types.is_list_like(value) else [value] * len(keys)
    changes = dict(keys if isinstance(keys, Mapping) else zip(keys, values, strict=True))
    if isinstance(x, Number) and all(map(symbols.is_number, changes.values())):
        return _where(_isin(x, changes), _map(x, changes), x)
    return symbols.replaced(x, changes)


def _fillna(x: Symbol, value: Label) -> Symbol:
    if isinstance(x, Labels):
        return symbols.replaced(x, {None: value})
    return _where(Number(graph.present(number_of(x).value)), x, value)


def _edges(bins: Operand, x: Operand) -> Floats:
    edges = np.asarray(symbols.as_days(bins, number_of(x).zone), np.float64)
    if edges.ndim != 1 or (np.diff(edges) <= 0).any():
        raise UntraceableError("its edges are not a list of rising numbers")
    return edges


def _cut(
    x: Operand,
    bins: Operand,
    right: bool = True,
    labels: Operand = None,
    include_lowest: bool = False,
    **options: Operand,
) -> Symbol:
    edges = _edges(bins, x)
    if (zone := number_of(x).zone) and kinds_in(bins) == {"date"}:  # which the labels show
        column = pd.Series([pd.Timestamp(0, tz=symbols.time_zone(zone))])
        bins = pd.DatetimeIndex(of_one_type([column, list(bins)], matching=True)[1])
    inside = pd.Index(bins)[1:] if right else pd.Index(bins)[:-1]
    names = list(pd.cut(inside, bins, right, labels, include_lowest=include_lowest, **options))
    if include_lowest and right:
        edges = np.r_[np.nextafter(edges[0], -np.inf), edges[1:]]
    code = graph.interval(number_of(x).value, edges, right)
    return symbols.looked_up(code, [None, *names, None], names)


def _digitize(x: Operand, bins: Operand, right: bool = False) -> Number:
    edges = _edges(bins, x)
    code = graph.interval(number_of(x).value, edges, right)
    return Number(graph.take(code, np.arange(len(edges) + 1)))


def interpolated(x: OpNode, knots: Floats, table: Floats) -> OpNode:
    """Join the rows of a table by straight lines, and stay level beyond the knots."""
    slopes = np.pad(np.diff(table, axis=0) / np.diff(knots)[:, None], [(1, 1), (0, 0)])
    starts = np.r_[0, np.arange(len(knots))]
    return graph.piecewise(x, Pieces(knots, knots[starts], np.stack([slopes, table[starts]], 1)))


def _interp(x: Operand, xp: Operand, fp: Operand) -> Number:
    knots = _edges(xp, x)
    value = number_of(x).value
    inside = arithmetic.minimum(arithmetic.maximum(value, knots[0]), knots[-1])
    inside = graph.bounded(inside, float(np.abs(knots).max()))
    result = interpolated(inside, knots, np.array(fp, np.float64)[:, None])
    return Number(graph.where(graph.present(value), result, math.nan))


def side_by_side(*columns: Operand) -> Number:
    return Number(graph.stack([number_of(column).value for column in columns]))


def _logical(op: str, *operands: Operand) -> Number:
    return Number(graph.apply(op, *(number_of(operand).truth for operand in operands)))


def _same(x: Operand) -> Operand:
    return x


OPERATORS: dict[str, Traced] = {
    **{name: _numeric(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{name: partial(_ordering, getattr(operator, name)) for name in ("lt", "le", "gt", "ge")},
    "truediv": _numeric(arithmetic.divide),
    "pow": _numeric(arithmetic.power),
    "floordiv": _numeric(arithmetic.floor_divide),
    "mod": _numeric(arithmetic.remainder),
    "eq": _equal,
    "ne": lambda a, b: Number(~_equal(a, b).node),
}
METHODS: dict[str, Traced] = {
    **OPERATORS,
    "isin": _isin,
    "between": _between,
    "clip": _clip,
    "round": _round,
    "astype": _astype,
    "map": _map,
    "replace": _replace,
    "fillna": _fillna,
    "to_numpy": _same,
    "div": OPERATORS["truediv"],
    "abs": _numeric(abs),
    "where": lambda x, cond, other=math.nan: _where(cond, x, other),
    "mask": lambda x, cond, other=math.nan: _where(cond, other, x),
}
_UFUNC_OPERATORS = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "equal": "eq", "not_equal": "ne"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
}
_OF_NUMBERS: dict[object, Callable[..., OpNode]] = {
    np.log: arithmetic.log,
    np.log2: partial(arithmetic.log_to, 2),
    np.log10: partial(arithmetic.log_to, 10),
    np.log1p: arithmetic.log1p,
    np.exp: arithmetic.exp,
    np.expm1: arithmetic.expm1,
    np.sqrt: arithmetic.sqrt,
    np.cbrt: arithmetic.cbrt,
    np.square: lambda x: graph.apply("ieee_pow", x, 2.0),
    np.reciprocal: partial(arithmetic.divide, graph.constant(1.0)),
    np.abs: abs,
    np.negative: operator.neg,
    np.sign: arithmetic.sign,
    np.floor: arithmetic.floor,
    np.ceil: arithmetic.ceil,
    np.trunc: arithmetic.trunc,
    np.rint: arithmetic.rint,
    np.maximum: arithmetic.maximum,
    np.minimum: arithmetic.minimum,
    np.sin: partial(arithmetic.periodic, "sin"),
    np.cos: partial(arithmetic.periodic, "cos"),
    np.tan: lambda x: arithmetic.periodic("sin", x) / arithmetic.periodic("cos", x),
    np.arctan: partial(graph.apply, "atan"),
    np.tanh: partial(graph.apply, "tanh"),
    np.arcsinh: arithmetic.arcsinh,
}
FUNCTIONS: dict[object, Traced] = {
    **{getattr(np, ufunc): OPERATORS[name] for ufunc, name in _UFUNC_OPERATORS.items()},
    **{function: _numeric(traced) for function, traced in _OF_NUMBERS.items()},
    np.where: _where,
    np.select: _select,
    np.clip: _clip,
    np.round: _round,
    round: _round,
    np.isin: _isin,
    np.digitize: _digitize,
    np.interp: _interp,
    pd.cut: _cut,
    **{getattr(np, f"logical_{op}"): partial(_logical, op) for op in ("and", "or", "not")},
    **{FORMULA_FUNCTIONS["I"]: _same, FORMULA_FUNCTIONS["C"]: _same},
    np.column_stack: lambda columns: side_by_side(*columns),
}
