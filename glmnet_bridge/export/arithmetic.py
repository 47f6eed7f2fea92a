"""NumPy's functions for any argument: infinite or NaN where a database would raise an error."""

import math
from math import inf, nan

from glmnet_bridge.export.graph import OpNode, Value, apply, bounded, derived, finite, where

_TO_WHOLE = 1.5 * 2.0**52  # a sum with this has no digits after the point
#: With s = x times this, s - (s - x) is x rounded to 24 binary digits (Veltkamp's splitting).
SPLITTER = 2.0**29 + 1
# Below this, three terms of a series are good to twelve digits. Above it, so is the plain formula.
_SMALL = 1e-4
_ROUNDING = 1e-15  # the relative error of a computed logarithm or root
_MODERATE = 1e100  # products and quotients of such numbers neither overflow nor underflow


def maximum(a: Value, b: Value) -> OpNode:
    return apply("max", a, b)


def minimum(a: Value, b: Value) -> OpNode:
    return apply("min", a, b)


def divide(a: OpNode, b: OpNode) -> OpNode:
    return where(b.equals(0.0), a * (apply("zero_sign", b) * inf), a / b)


def exp(x: OpNode) -> OpNode:
    return apply("ieee_exp", x)


def expm1(x: OpNode) -> OpNode:
    small = bounded(x, _SMALL)
    return where(abs(x) < _SMALL, small + small * small * (0.5 + small / 6.0), exp(x) - 1.0)


def log(x: OpNode) -> OpNode:
    return where(x > 0.0, apply("log", x), where(x.equals(0.0), -inf, nan))


def log1p(x: OpNode) -> OpNode:
    small = bounded(x, _SMALL)
    return where(abs(x) < _SMALL, small - small * small * (0.5 - small / 3.0), log(1.0 + x))


def log_to(base: float, x: OpNode) -> OpNode:
    """Return the logarithm, exact at whole powers, on which a floor or a comparison may rest."""
    approximate = bounded(apply("log", x), 745.0) / math.log(base)
    whole = nearest_whole(approximate)
    exact = where(abs(approximate - whole) < _ROUNDING * abs(approximate), whole, approximate)
    return where(x > 0.0, where(finite(x), exact, inf), where(x.equals(0.0), -inf, nan))


def sqrt(x: OpNode) -> OpNode:
    return where(x >= 0.0, apply("sqrt", x), nan)


def cbrt(x: OpNode) -> OpNode:
    """Return the cube root, exact at whole cubes although 1 / 3 is rounded."""
    approximate = apply("ieee_pow", abs(x), 1 / 3)
    modest = bounded(approximate, 1e103)
    whole = nearest_whole(modest)
    root = where(finite(x) & (abs(modest - whole) < _ROUNDING * modest), whole, approximate)
    return apply("zero_sign", x) * root


def arcsinh(x: OpNode) -> OpNode:
    small = bounded(x, _SMALL)
    middle = bounded(abs(x), 1e8)
    plain = apply("log", middle + apply("sqrt", middle * middle + 1.0))
    size = where(abs(x) < 1e8, plain, apply("log", abs(x)) + math.log(2))
    return where(abs(x) < _SMALL, small - small * small * small / 6.0, where(x < 0.0, -size, size))


def power(x: OpNode, y: OpNode) -> OpNode:
    if y.op == "constant" and y.data[0] == 0.5:  # as NumPy does
        return sqrt(x)
    raised = apply("ieee_pow", x, y)
    is_whole = y.equals(floor(y))
    if _is_always(x >= 0.0) or _is_always(is_whole):
        result = raised
    else:
        of_negative = where(x.equals(-inf), apply("ieee_pow", inf, y), nan)
        result = where((x >= 0.0) | is_whole, raised, of_negative)
    # NaN to the power 0 is 1, and so is 1 to the power NaN.
    if x.may_be_nan:
        result = where(y.equals(0.0), 1.0, result)
    return where(x.equals(1.0), 1.0, result) if y.may_be_nan else result


def _is_always(condition: OpNode) -> bool:
    return condition.op == "constant" and bool(condition.data.all())


def periodic(op: str, x: OpNode) -> OpNode:
    return where(finite(x), apply(op, x), nan)


def floor(x: OpNode) -> OpNode:
    return apply("floor", x)


def ceil(x: OpNode) -> OpNode:
    return -floor(-x)


def trunc(x: OpNode) -> OpNode:
    return apply("zero_sign", x) * floor(abs(x))


def sign(x: OpNode) -> OpNode:
    otherwise = where(x.equals(0.0), 0.0, nan) if x.may_be_nan else 0.0
    return where(x < 0.0, -1.0, where(x > 0.0, 1.0, otherwise))


def nearest_whole(x: OpNode) -> OpNode:
    """Round halves to even, which SQL's ROUND does not. Zero loses its sign."""
    return (x + _TO_WHOLE) - _TO_WHOLE


def rint(x: OpNode) -> OpNode:
    return apply("zero_sign", x) * ((abs(x) + 2.0**52) - 2.0**52)


def single(x: OpNode, of_singles: bool = False) -> OpNode:
    """Round to the nearest float32. `of_singles` says that x is one operation on float32s."""
    if x.op == "constant" or not of_singles:
        return apply("single", x)
    return derived("single", [x], x.width, x.op)


def floor_divide(a: OpNode, b: OpNode) -> OpNode:
    approximate = floor(divide(a, b))
    if _is_short(b):
        return where(finite(a), approximate, nan)
    # A negative quotient may have underflowed to zero.
    extreme = where(approximate.equals(0.0) & _signs_differ(a, b), -1.0, approximate)
    extreme = where(finite(a) | b.equals(0.0), extreme, nan)
    return where(_is_moderate(a) & _is_moderate(b), _divmod(a, b)[0], extreme)


def remainder(a: OpNode, b: OpNode) -> OpNode:
    plain = a - b * floor(divide(a, b))
    if _is_short(b):
        return plain
    extreme = where(abs(a) < abs(b), where(_signs_differ(a, b), a + b, a), plain)
    return where(_is_moderate(a) & _is_moderate(b), _divmod(a, b)[1], extreme)


def _divmod(a: OpNode, b: OpNode) -> tuple[OpNode, OpNode]:
    """Return a // b and a % b, allowing for a quotient that rounds up, as 1 / 0.1 does.

    The divisor is split into two short parts, whose products with the quotient are exact.
    """
    a = bounded(a, _MODERATE)
    b = bounded(b, _MODERATE)
    spread = b * SPLITTER
    high = spread - (spread - b)
    quotient = floor(a / b)
    rest = (a - quotient * high) - quotient * (b - high)
    excess = where(rest * apply("zero_sign", b) < 0.0, 1.0, 0.0)
    return quotient - excess, rest + excess * b


def _is_short(divisor: OpNode) -> bool:
    """Say whether a divisor is a constant whose multiples are exact, as 7 is and 0.1 is not."""
    if divisor.op != "constant" or divisor.partial:
        return False
    return bool(single(divisor).data[0] == divisor.data[0])


def _is_moderate(x: OpNode) -> OpNode:
    return (abs(x) > 1 / _MODERATE) & (abs(x) < _MODERATE)


def _signs_differ(a: OpNode, b: OpNode) -> OpNode:
    return ((a < 0.0) & (b > 0.0)) | ((a > 0.0) & (b < 0.0))


def wrapped(x: OpNode, start: float, period: float) -> OpNode:
    """Move a value by whole periods, to lie within one of `start`."""
    return x - period * floor((x - start) / period)
