"""The operations that a prediction is described in. Each gives `width` values for every row.

An operation means nothing outside its domain, where a database may raise an error. `where` guards
it, for the branch that is not chosen has no effect.

A prediction has two stages. A term's own arithmetic is NumPy's: it may pass through infinity and
NaN, and a comparison with NaN is false. Its result is then `checked`, so the model's arithmetic
(coefficients, splines, layers and the link) starts from finite numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Floats, Indices

Value: TypeAlias = "OpNode | float | Array"
#: What a value is matched with. None matches a missing one.
Key: TypeAlias = str | float | None
InputKind: TypeAlias = Literal["number", "flag", "text", "date", "duration", "image"]

MICROSECONDS_A_DAY = 86_400e6

_ELEMENTWISE: dict[str, Callable[..., Array]] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "pow": np.power},
    **{"max": np.maximum, "min": np.minimum, "neg": np.negative, "abs": np.abs, "floor": np.floor},
    **{"exp": np.exp, "log": np.log, "sqrt": np.sqrt, "tanh": np.tanh},
    **{"sin": np.sin, "cos": np.cos, "atan": np.arctan, "logistic": lambda x: 1 / (1 + np.exp(-x))},
    **{"single": lambda x: x.astype(np.float32), "zero_sign": lambda x: np.copysign(1.0, x)},
    **{"ieee_exp": np.exp, "ieee_pow": np.power},  # for any argument, unlike "exp" and "pow"
}
_CONDITIONS: dict[str, Callable[..., Array]] = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "and": np.logical_and, "or": np.logical_or, "not": np.logical_not},
}


@dataclass(frozen=True, eq=False, repr=False)
class OpNode:
    """An operation on `args`, with any tables or settings in `data`.

    It is `partial` if it may be infinite or NaN. In SQL, NULL also stands for NaN.
    """

    op: str
    args: tuple[OpNode, ...] = ()
    width: int = 1
    data: Any = None
    is_condition: bool = False
    partial: bool = False
    may_be_nan: bool = False

    __array_ufunc__ = None  # so that an array on the left leaves the arithmetic to this

    def __add__(self, other: Value) -> OpNode:
        return apply("add", self, other)

    def __radd__(self, other: Value) -> OpNode:
        return apply("add", other, self)

    def __sub__(self, other: Value) -> OpNode:
        return self if _is_number(other, 0) else apply("sub", self, other)

    def __rsub__(self, other: Value) -> OpNode:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> OpNode:
        if _is_number(self, 1):
            return node(other)
        return self if _is_number(other, 1) else apply("mul", self, other)

    def __rmul__(self, other: Value) -> OpNode:
        return node(other) * self

    def __truediv__(self, other: Value) -> OpNode:
        return self if _is_number(other, 1) else apply("div", self, other)

    def __rtruediv__(self, other: Value) -> OpNode:
        return apply("div", other, self)

    def __neg__(self) -> OpNode:
        return apply("neg", self)

    def __abs__(self) -> OpNode:
        return apply("abs", self)

    def __lt__(self, other: OpNode | float) -> OpNode:
        return apply("lt", self, other)

    def __le__(self, other: OpNode | float) -> OpNode:
        return apply("le", self, other)

    def __gt__(self, other: OpNode | float) -> OpNode:
        return apply("gt", self, other)

    def __ge__(self, other: OpNode | float) -> OpNode:
        return apply("ge", self, other)

    def __and__(self, other: OpNode) -> OpNode:
        return apply("and", self, other)

    def __or__(self, other: OpNode) -> OpNode:
        return apply("or", self, other)

    def __invert__(self) -> OpNode:
        return apply("not", self)

    def equals(self, other: Value) -> OpNode:
        return apply("eq", self, other)


class RawVariable(NamedTuple):
    """A raw variable. Dates and durations are read as days, and an image has a `shape`.

    Text is `padded` if some of its levels end in a space.
    """

    name: str
    kind: InputKind
    shape: tuple[int, ...] = ()
    padded: bool = False


class Pieces(NamedTuple):
    """Polynomials in x less an origin: one below the first of `edges`, and one from each.

    `coefs` is indexed by piece, then power from the highest, then output.
    """

    edges: Floats
    origins: Floats
    coefs: Floats


def constant(values: ArrayLike) -> OpNode:
    values = np.atleast_1d(values)
    values = values if values.dtype == bool else values.astype(np.float64)
    return _holding("constant", (), len(values), values)


def node(value: Value) -> OpNode:
    return value if isinstance(value, OpNode) else constant(value)


def apply(op: str, *operands: Value) -> OpNode:
    """Return an elementwise operation, or its result if the operands are constants."""
    args = tuple(map(node, operands))
    if all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant((_ELEMENTWISE | _CONDITIONS)[op](*(arg.data for arg in args)))
    width = max(arg.width for arg in args)
    if op in ("and", "or") and width == 1:
        for known, other in (args, args[::-1]):
            if known.op == "constant":
                return other if known.data[0] == (op == "and") else known
    if op in _CONDITIONS:
        return OpNode(op, args, width, is_condition=True)
    return derived(op, args, width)


def derived(op: str, args: Sequence[OpNode], width: int, data: object = None) -> OpNode:
    """Return an operation's node, marked by whether it can be infinite or NaN."""
    is_partial = op in ("ieee_exp", "ieee_pow", "single") or any(arg.partial for arg in args)
    may_be_nan = any(arg.may_be_nan for arg in args) or _makes_nan(op, args)
    return OpNode(op, tuple(args), width, data, partial=is_partial, may_be_nan=may_be_nan)


def _makes_nan(op: str, args: Sequence[OpNode]) -> bool:
    """Say whether an operation may be ∞ - ∞, 0 * ∞ or ∞ / ∞."""
    if op in ("add", "sub"):
        return all(arg.partial for arg in args)
    if op in ("mul", "div"):
        is_scaling = any(a.op == "constant" and not a.partial and a.data.all() for a in args)
        return any(arg.partial for arg in args) and not is_scaling
    return False


def where(condition: OpNode, chosen: Value, otherwise: Value) -> OpNode:
    branches = node(chosen), node(otherwise)
    if condition.op == "constant" and condition.width == 1:
        return branches[not condition.data[0]]
    args = condition, *branches
    width = max(arg.width for arg in args)
    if all(branch.is_condition for branch in branches):
        return OpNode("where", args, width, is_condition=True)
    return derived("where", args, width)


def present(x: OpNode) -> OpNode:
    """Return the condition that a number or a text is not missing."""
    return OpNode("present", (x,), x.width, is_condition=True)


def finite(x: OpNode) -> OpNode:
    return OpNode("finite", (x,), x.width, is_condition=True)


def is_text(x: OpNode) -> bool:
    return x.op == "input" and x.data.kind == "text"


def is_single(inputs: Sequence[OpNode]) -> OpNode:
    """Return the condition that a database holds some columns in single precision."""
    return OpNode("is_single", tuple(inputs), is_condition=True)


def checked(x: OpNode) -> OpNode:
    """Mark a value that is used only in rows where `finite(x)` has been found true."""
    unguarded = x
    while unguarded.op == "where" and _is_never_finite(unguarded.args[2]):
        unguarded = unguarded.args[1]
    return OpNode("checked", (unguarded,), x.width, data=x)


def bounded(x: OpNode, size: float) -> OpNode:
    """Mark a value that is used only in a branch where it is no larger than `size`."""
    return x if x.op == "constant" else OpNode("bounded", (x,), x.width, data=size)


def _is_never_finite(x: OpNode) -> bool:
    if x.op == "where":
        return all(map(_is_never_finite, x.args[1:]))
    return x.op == "constant" and not np.isfinite(x.data).any()


def walk(*roots: OpNode, stop_at: Sequence[str] = ()) -> Iterator[OpNode]:
    """Yield each node once, after its arguments. Those of an operation in `stop_at` are skipped."""
    pending = [(root, False) for root in reversed(roots)]
    seen = set()
    while pending:
        current, is_expanded = pending.pop()
        if is_expanded:
            yield current
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            if current.op not in stop_at:
                pending += [(arg, False) for arg in reversed(current.args)]


def chained(last: OpNode, ops: Sequence[str]) -> tuple[OpNode, list[OpNode]]:
    """Unwind ((a + b) - c) into its first operand, a, and its operations in order."""
    steps = []
    while last.op in ops:
        steps.append(last)
        last = last.args[0]
    return last, steps[::-1]


def operands(last: OpNode, *ops: str) -> list[OpNode]:
    """List a, b and c in ((a * b) * c)."""
    first, steps = chained(last, ops or (last.op,))
    return [first, *(arg for step in steps for arg in step.args[1:])]


def every(conditions: Iterable[OpNode]) -> OpNode:
    kept = tuple(
        condition
        for condition in conditions
        if not (condition.op == "constant" and condition.data.all())
    )
    return OpNode("and", kept, is_condition=True) if kept else constant(True)


def product(factors: Iterable[OpNode]) -> OpNode:
    return reduce(OpNode.__mul__, factors, constant(1.0))


def total(parts: Iterable[OpNode], width: int) -> OpNode:
    """Add up parts of one width, in whatever order."""
    flat = [summand for part in parts for summand in (part.args if part.op == "sum" else [part])]
    fixed = sum((summand.data for summand in flat if summand.op == "constant"), np.zeros(width))
    rest = [summand for summand in flat if summand.op != "constant"]
    args = [constant(fixed), *rest] if fixed.any() or not rest else rest
    return args[0] if len(args) == 1 else derived("sum", args, width)


def stack(parts: Sequence[OpNode]) -> OpNode:
    return parts[0] if len(parts) == 1 else derived("stack", parts, sum(p.width for p in parts))


def softmax(x: OpNode, n_groups: int = 1) -> OpNode:
    return derived("softmax", [x], x.width, n_groups)


def piecewise(x: OpNode, pieces: Pieces) -> OpNode:
    return derived("piecewise", [x], pieces.coefs.shape[-1], pieces)


# A code is a whole number from zero, which picks a row of a table.


def match(x: OpNode, keys: Sequence[Key]) -> OpNode:
    """Return the code of a value among distinct keys, or else their number."""
    return OpNode("match", (x,), data=tuple(keys)) if keys else constant(0.0)


def interval(x: OpNode, edges: Floats, right: bool = False) -> OpNode:
    """Count the edges that a value has reached or, if intervals are closed on the right, passed.

    NaN has passed them all, as in `np.searchsorted`.
    """
    return OpNode("interval", (x,), data=(edges, right)) if len(edges) else constant(0.0)


def cell(codes: Sequence[OpNode], cells: Indices) -> OpNode:
    """Return the row of `cells` that holds some codes, or else the number of rows."""
    return OpNode("cell", tuple(codes), data=cells)


def take(code: OpNode, table: ArrayLike) -> OpNode:
    """Return a row of a table of numbers or of truths."""
    table = np.asarray(table)
    table = table.reshape(len(table), -1).astype(bool if table.dtype == bool else np.float64)
    if code.op == "take":
        return take(code.args[0], table[code.data[:, 0].astype(np.int64)])
    if code.op == "constant":
        return constant(table[int(code.data[0])])
    if (table == table[0]).all():
        return constant(table[0])
    return _holding("take", (code,), table.shape[1], table)


def _holding(op: str, args: tuple[OpNode, ...], width: int, values: Array) -> OpNode:
    is_partial = not np.isfinite(values).all()
    has_nan = bool(np.isnan(values).any())
    return OpNode(op, args, width, values, values.dtype == bool, is_partial, has_nan)


def _is_number(value: Value, number: float) -> bool:
    value = node(value)
    return value.op == "constant" and value.width == 1 and value.data[0] == number
