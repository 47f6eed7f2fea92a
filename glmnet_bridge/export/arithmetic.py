"""NumPy's functions for any argument: infinite or NaN where a database would raise an error."""

import math
from math import inf, nan

from glmnet_bridge.export.graph import Node, Value, apply, finite, node, present, where

_LARGEST_EXPONENT = 709.0
_TO_WHOLE = 1.5 * 2.0**52  # a sum with this has no digits after the point
_TO_SINGLE = 2.0**29 + 1  # Veltkamp's factor, for 24 binary digits


def keeping_gaps(op: str, *operands: Value) -> Node:
    """Apply an operation that in SQL would turn NULL into a number."""
    result = apply(op, *operands)
    for each in map(node, operands):
        if each.partial and each.op != "constant":
            result = where(present(each), result, nan)
    return result


def maximum(a: Value, b: Value) -> Node:
    return keeping_gaps("max", a, b)


def minimum(a: Value, b: Value) -> Node:
    return keeping_gaps("min", a, b)


def divide(a: Node, b: Node) -> Node:
    return where(b.equals(0.0), a * inf, a / b)


def exp(x: Node) -> Node:
    return where(x < _LARGEST_EXPONENT, apply("exp", x), x * inf)


def log(x: Node) -> Node:
    return where(x > 0.0, apply("log", x), where(x.equals(0.0), -inf, nan))


def log_to(base: float, x: Node) -> Node:
    """It is exact at whole powers, which a floor or a comparison may rest on."""
    rough = log(x) / math.log(base)
    whole = rint(rough)
    return where(abs(rough - whole) < 1e-14, whole, rough)


def sqrt(x: Node) -> Node:
    return where(x >= 0.0, apply("sqrt", x), nan)


def power(x: Node, y: Node) -> Node:
    raised, is_whole = apply("pow", x, y), y.equals(apply("floor", y))
    at_zero = where(y > 0.0, 0.0, inf)
    others = where(x.equals(0.0), at_zero, where((x > 0.0) | is_whole, raised, nan))
    return where(is_whole & (y >= 0.0), raised, others)


def periodic(op: str, x: Node) -> Node:
    return where(finite(x), apply(op, x), nan)


def floor(x: Node) -> Node:
    return apply("floor", x)


def trunc(x: Node) -> Node:
    return where(x < 0.0, -floor(-x), floor(x))


def sign(x: Node) -> Node:
    return where(x < 0.0, -1.0, where(x > 0.0, 1.0, x))


def rint(x: Node) -> Node:
    """Round halves to even, which SQL's ROUND does not."""
    return (x + _TO_WHOLE) - _TO_WHOLE


def single(x: Node) -> Node:
    """Round to the digits of a float32, a type that SQLite lacks."""
    spread = x * _TO_SINGLE
    return spread - (spread - x)


def floor_divide(a: Node, b: Node) -> Node:
    """Allow for a quotient that was rounded up to a whole number, as 1 / 0.1 is."""
    quotient, high = floor(divide(a, b)), single(b)
    excess = (quotient * high - a) + quotient * (b - high)
    return where(high.equals(b), quotient, quotient - where(excess * b > 0.0, 1.0, 0.0))


def remainder(a: Node, b: Node) -> Node:
    return a - b * floor_divide(a, b)


def wrapped(x: Node, start: float, period: float) -> Node:
    """Move a value by whole periods, to lie within one of `start`."""
    return x - period * floor((x - start) / period)
