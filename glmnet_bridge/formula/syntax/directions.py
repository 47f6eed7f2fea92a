"""Whether an expression rises or falls with one column, for every value of all its columns.

The answer comes from the expression's form, since no set of rows could show it. A sum of parts that
all rise also rises, and a composition takes the product of its parts' directions.
"""

import ast
from collections.abc import Mapping
from enum import Enum
from numbers import Real

from glmnet_bridge.formula.syntax.expressions import Expression, column_of, columns_in, dotted_name


class Direction(Enum):
    """How an expression moves as a column rises. RISING and FALLING allow flat stretches."""

    RISING = 1
    FALLING = -1
    CONSTANT = 0
    UNKNOWN = None

    def times(self, multiplier: float | None) -> "Direction":
        """Return the direction after multiplying by a number, which None says is not known."""
        if self.value is None or multiplier is None:
            return Direction.UNKNOWN
        return Direction(self.value * (int(multiplier > 0) - int(multiplier < 0)))

    def plus(self, other: "Direction") -> "Direction":
        directions = {self, other} - {Direction.CONSTANT} or {Direction.CONSTANT}
        return directions.pop() if len(directions) == 1 else Direction.UNKNOWN


_MATHS = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt")
_MORE_MATHS = ("cbrt", "tanh", "arctan", "arcsinh", "floor", "ceil", "round", "sign")
#: Functions that never fall as their first argument rises.
_RISING_IN_FIRST = {
    *("I", "center", "scale", "standardize", "band", "pd.cut", *_MATHS),
    *(f"np.{name}" for name in (*_MATHS, *_MORE_MATHS)),
}
#: Functions that never fall as any argument rises.
_RISING_IN_ALL = {"np.minimum", "np.maximum", "np.clip"}
_RISING_METHODS = ("clip", "round", "fillna")
#: Summaries, which a formula holds at their values in the training rows.
_STATISTICS = ("mean", "median", "min", "max", "std")


def direction_of(expression: Expression, column: str, constants: Mapping[str, object]) -> Direction:
    """Return how an expression moves with a column. `constants` are the caller's own names."""
    return _Reader(column, constants).direction(ast.parse(expression.code, mode="eval").body)


class _Reader:
    def __init__(self, column: str, constants: Mapping[str, object]) -> None:
        self._column = column
        self._constants = constants

    def direction(self, node: ast.expr) -> Direction:
        if self._column not in columns_in(node):
            return Direction.CONSTANT
        if column_of(node) is not None:
            return Direction.RISING
        match node:
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.direction(operand)
            case ast.UnaryOp(ast.USub() | ast.Invert(), operand):
                return self.direction(operand).times(-1)
            case ast.BinOp(left, ast.Add(), right):
                return self.direction(left).plus(self.direction(right))
            case ast.BinOp(left, ast.Sub(), right) | ast.Compare(
                left, [ast.Gt() | ast.GtE()], [right]
            ):
                return self.direction(left).plus(self.direction(right).times(-1))
            case ast.Compare(left, [ast.Lt() | ast.LtE()], [right]):
                return self.direction(right).plus(self.direction(left).times(-1))
            case ast.BinOp(left, ast.Mult(), right) if self._sign(left) is not None:
                return self.direction(right).times(self._sign(left))
            case ast.BinOp(left, ast.Mult() | ast.Div(), right):
                return self.direction(left).times(self._sign(right))
            case ast.BinOp(base, ast.Pow(), exponent):
                return self.direction(base).times(_slope_of_power(self._number(exponent)))
            case ast.Call():
                return self._of_call(node)
        return Direction.UNKNOWN

    def _of_call(self, call: ast.Call) -> Direction:
        name = dotted_name(call.func) or ""
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
        if name.partition(".")[0] in self._constants:  # the caller's, which could do anything
            return Direction.UNKNOWN
        if name in _RISING_IN_ALL:
            total = Direction.CONSTANT
            for argument in arguments:
                total = total.plus(self.direction(argument))
            return total
        match call.func:
            case _ if name in _RISING_IN_FIRST and call.args:
                first, *others = arguments
            case ast.Attribute(receiver, method) if method in _RISING_METHODS:
                first = receiver
                others = arguments
            case ast.Attribute(receiver, method) if method in _STATISTICS and column_of(receiver):
                return Direction.CONSTANT
            case _:
                return Direction.UNKNOWN
        if any(self.direction(other) is not Direction.CONSTANT for other in others):
            return Direction.UNKNOWN
        return self.direction(first)

    def _number(self, node: ast.expr) -> float | None:
        match node:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name(name) if isinstance(constant := self._constants.get(name), Real):
                return float(constant)
            case ast.UnaryOp(ast.USub(), operand) if (value := self._number(operand)) is not None:
                return -value
            case ast.BinOp(left, ast.Div(), right):
                above = self._number(left)
                below = self._number(right)
                return above / below if above is not None and below else None
        return None

    def _sign(self, node: ast.expr) -> float | None:
        """Return a number with the sign that a multiplier has in every row, if that is known."""
        match node:
            case ast.Call(ast.Attribute(receiver, "std")) if column_of(receiver):
                return 1.0
        return self._number(node)


def _slope_of_power(exponent: float | None) -> float | None:
    """Return a number with the sign of a power's slope, unless the power turns or has a pole."""
    if exponent is None:
        return None
    if not exponent.is_integer():  # so a negative base has no value
        return exponent
    return exponent if exponent > 0 and exponent % 2 else None
