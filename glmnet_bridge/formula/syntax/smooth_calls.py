"""What a call of ``s()`` asks for."""

import ast
import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import pandas as pd

from glmnet_bridge.errors import FormulaError, listed, suggestion
from glmnet_bridge.formula.data.times import in_days
from glmnet_bridge.penalties.curvature import SHAPE_CONSTRAINTS

MOST_KNOTS = 1_000
_OPTIONS = ("k", "period", "shape")
_FROM_MGCV = {
    "bs": "The spline is always cubic: for bs='cc' give period=, and for bs='re' write (1 | g)",
    "df": "k= only bounds the degrees of freedom. To fix them, write ns(x, df)",
    "fx": "To fix the degrees of freedom, write ns(x, df)",
}


class SmoothCall(NamedTuple):
    """The factors that a smooth reads, by name, and its options. Each input has a size."""

    name: str
    inputs: tuple[str, ...]
    by: str | None = None
    sizes: tuple[int, ...] = ()
    periods: tuple[float | None, ...] = ()
    shapes: tuple[str, ...] = ()
    predictor: int = 0  # the linear predictor that it enters

    @property
    def factors(self) -> tuple[str, ...]:
        return self.inputs if self.by is None else (*self.inputs, self.by)

    def with_options(self, given: Mapping[str, Any]) -> "SmoothCall":
        count = len(self.inputs)
        periods = tuple(map(self._period, self._for_each("period", given.get("period"))))
        if count > 1 and None not in periods and not pd.api.types.is_list_like(given["period"]):
            raise self._error("period= needs a value for each variable, as in period=(24, None)")
        sizes = self._for_each("k", given.get("k", 10 if count == 1 else 5))
        for size in sizes:
            if not (isinstance(size, Integral) and 3 <= int(size) <= MOST_KNOTS):
                raise self._error(
                    f"k= must be a whole number from 3 to {MOST_KNOTS:,}; got {size!r}"
                )
        shapes = self._shapes(given.get("shape"))
        if shapes and (count > 1 or any(periods)):
            raise self._error("shape= is for a curve in one variable that has no period")
        return self._replace(sizes=tuple(map(int, sizes)), periods=periods, shapes=shapes)

    def _for_each(self, option: str, value: Any) -> tuple[Any, ...]:
        values = tuple(value) if pd.api.types.is_list_like(value) else (value,) * len(self.inputs)
        if len(values) != len(self.inputs):
            raise self._error(f"{option}= takes one value for each variable; got {len(values)}")
        return values

    def _period(self, value: Any) -> float | None:
        if value is None:
            return None
        days = in_days(value)
        if isinstance(days, bool) or not (isinstance(days, Real) and 0 < float(days) < math.inf):
            raise self._error(
                f"period= must be a positive number, of days for dates; got {value!r}"
            )
        return float(days)

    def _shapes(self, value: Any) -> tuple[str, ...]:
        shapes = (
            tuple(value) if pd.api.types.is_list_like(value) else (value,) * (value is not None)
        )
        for shape in shapes:
            if not (isinstance(shape, str) and shape in SHAPE_CONSTRAINTS):
                raise self._error(
                    f"shape= must be one of {listed(SHAPE_CONSTRAINTS)}; got {shape!r}"
                )
        if len({SHAPE_CONSTRAINTS[shape][0] for shape in shapes}) < len(shapes):
            raise self._error("shape= takes at most one direction and one curvature")
        return tuple(map(str, shapes))

    def _error(self, message: str) -> FormulaError:
        return FormulaError(f"In {self.name}, {message}.")


def split_call(call: ast.Call) -> tuple[list[ast.expr], ast.expr | None, list[ast.keyword]]:
    """Return the variables of a smooth, its by= and its other options."""
    if any(isinstance(each, ast.Constant) for each in call.args):
        raise FormulaError("s() takes variables, and then options by name, as in s(x, k=20).")
    if not 1 <= len(call.args) <= 2 or any(isinstance(each, ast.Starred) for each in call.args):
        raise FormulaError("s() takes one variable or two: s(x), or s(x, z) for a surface.")
    for name in (str(each.arg) for each in call.keywords):
        if name not in (*_OPTIONS, "by"):
            advice = f" {_FROM_MGCV[name]}." if name in _FROM_MGCV else suggestion(name, _OPTIONS)
            raise FormulaError(f"s() takes k=, by=, period= and shape=, not {name}=.{advice}")
    by = next((each.value for each in call.keywords if each.arg == "by"), None)
    if isinstance(by, ast.Constant) and by.value is not None:
        raise FormulaError("by= takes a variable without quotes, as in s(x, by=group).")
    options = [each for each in call.keywords if each.arg != "by"]
    return call.args, None if isinstance(by, ast.Constant) else by, options
