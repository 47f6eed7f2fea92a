"""PostgreSQL's SQL, in which overflow, underflow and division by zero abort the whole query.

In a term's own arithmetic, an operand is multiplied by ∞ or 0 where the result would be out of
range: PostgreSQL then returns what NumPy does. That writes the operand twice, which a model's many
products cannot afford. There `limits` rules out overflow, and adding and subtracting a tiny number
turns a negligible factor into zero.

Only immutable functions are used, so that the expression can define a generated column.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.export import graph
from glmnet_bridge.export.graph import Key, OpNode, RawVariable
from glmnet_bridge.export.sql.writer import SINGLE_OVERFLOW, Writer

_LOG_RANGE = -745.0, 709.78  # of the positive doubles
_LOG_RANGE_OF_CHAIN = -740.0, 709.0  # with room for the rounding of earlier products
_SMALLEST = math.ulp(0.0)
_SINGLE_UNDERFLOW = math.nextafter(2.0**-150, 1.0)
_LEAST_PRODUCT = 1e-300
_LEAST_FACTOR = math.sqrt(_LEAST_PRODUCT)


class PostgresWriter(Writer):
    dialect = "postgres"
    bytewise_collation = '"C"'
    ignores_case_of_names = False

    def _finite_number(self, digits: str) -> str:
        return f"{digits}::float8"

    def _input(self, node: OpNode, at: int) -> str:
        if node.data.kind != "flag":
            return super()._input(node, at)
        # A boolean has no cast to a double, and one through an integer would round 0.6 to 1.
        text = self._cast(self._name(node.data), "TEXT")
        return f"CASE {text} WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {self._cast(text)} END"

    def _microseconds(self, source: RawVariable) -> str:
        return self._cast(f"ROUND(EXTRACT(EPOCH FROM {self._name(source)}) * 1000000)")

    def _text(self, source: RawVariable, keys: Sequence[Key]) -> str:
        """A cast strips a char(n) of its padding, which levels that were read from one have."""
        if source.padded or any(str(key).endswith(" ") for key in keys):
            return f"TEXTIN(BPCHAROUT(CAST({self._name(source)} AS BPCHAR)))"
        return super()._text(source, keys)

    def _is_single(self, node: OpNode, at: int) -> str:
        """A CASE takes the column's type, and of the numeric types only REAL rounds 2²⁴ + 1."""
        names = (self._name(column.data) for column in node.args)
        tests = [f"(CASE WHEN FALSE THEN {x} ELSE 16777217 END = 16777216)" for x in names]
        return self._chain("AND", tests)

    def _rounded_to_single(self, x: str) -> str:
        in_range = self._saturated(x, _SINGLE_UNDERFLOW, SINGLE_OVERFLOW)
        return self._cast(self._cast(in_range, "FLOAT"))

    def _saturation(self, size: str, low: float | None, high: float | None) -> str:
        """Write a multiplier: 0 if a size is below `low`, ∞ from `high` on, and otherwise 1."""
        infinity = self._number(math.inf)
        if low is None:
            assert high is not None
            return f"CASE WHEN {size} >= {self._number(high)} THEN {infinity} ELSE 1 END"
        if high is None:
            return f"CASE WHEN {size} < {self._number(low)} THEN 0 ELSE 1 END"
        return (
            f"CASE {self._bucket(size, low, high)} WHEN 0 THEN 0 WHEN 2 THEN {infinity} ELSE 1 END"
        )

    def _bucket(self, size: str, low: float, high: float) -> str:
        """Write 0 below a range, 1 inside it, and 2 above it or for NaN."""
        return f"WIDTH_BUCKET({size}, ARRAY[{self._number(low)}, {self._number(high)}])"

    def _saturated(self, x: str, low: float | None, high: float | None) -> str:
        return f"({x} * {self._saturation(f'ABS({x})', low, high)})"

    def _flushed(self, x: str, least: float) -> str:
        """Round a value so that it is zero or at least `least` in size."""
        shift = self._number(float(f"1e{math.ceil(math.log10(least)) + 17}"))
        return f"({x} + {shift} - {shift})"

    def _log_size(self, node: OpNode, at: int) -> str:
        return f"LN(ABS(NULLIF({self._value(node, at)}, 0)))"

    def _summands(self, nodes: list[OpNode], at: int, largest: float) -> list[str]:
        """A sum overflows only if two of its parts are huge."""
        texts = super()._summands(nodes, at, largest)
        is_modest = [x.op == "constant" and np.abs(x.data).max() < 1e-20 * largest for x in nodes]
        if is_modest.count(False) < 2:
            return texts
        return [
            self._saturated(text, None, 0.4 * largest / len(nodes)) if node.partial else text
            for node, text in zip(nodes, texts, strict=True)
        ]

    def _weighted(self, weight: float, x: str) -> str:
        return super()._weighted(weight, self._before_scaling(x, abs(weight)))

    def _before_scaling(self, x: str, scale: float) -> str:
        """Prepare a value of the model for multiplication by `scale` or more."""
        return x if scale >= 1 else self._flushed(x, max(_LEAST_PRODUCT, 1e-320 / scale))

    def _step(self, x: str, origin: float, coefs: Floats) -> str:
        step = super()._step(x, origin, coefs)
        sizes = np.abs(coefs[::-1]).tolist()
        leasts = [(1e-280 / size) ** (1 / k) for k, size in enumerate(sizes) if k and size]
        least = max([_LEAST_PRODUCT, *leasts])
        return step if abs(origin) > 1e17 * least else self._flushed(step, least)

    def _mul(self, node: OpNode, at: int) -> str:
        if node.partial:
            return self._product_in_term(graph.operands(node), at)
        left, right = node.args
        texts = self._factor_in_model(left, right, at), self._factor_in_model(right, left, at)
        return self._chain("*", texts)

    def _factor_in_model(self, node: OpNode, other: OpNode, at: int) -> str:
        text = self._value(node, at)
        least = _least_size(other)
        if _least_size(node) is not None:
            return text
        if least is None:
            return self._flushed(text, _LEAST_FACTOR)
        return self._before_scaling(text, least)

    def _product_in_term(self, factors: list[OpNode], at: int) -> str:
        first, second, *rest = factors
        if first.op == "constant":
            second, first, *rest = factors
        text = self._value(first, at)
        following = self._value(second, at)
        log_size = f"{self._log_size(first, at)} + {self._log_size(second, at)}"
        if second.op == "constant":
            text = self._scalable(text, float(np.abs(second.data).max()))
        elif not (_is_sign(first) or _is_sign(second)):
            text += f" * {self._saturation(log_size, *_LOG_RANGE)}"
        text += f" * {following}"
        for factor in rest:
            log_size += f" + {self._log_size(factor, at)}"
            saturation = self._saturation(log_size, *_LOG_RANGE_OF_CHAIN)
            text = self._limited(f"{text} * {saturation} * {self._value(factor, at)}")
        return f"({text})"

    def _scalable(self, x: str, scale: float) -> str:
        """Prepare a value in a term for multiplication by a constant."""
        if 1 < scale < math.inf:
            return self._saturated(x, None, sys.float_info.max / scale)
        if 0 < scale <= 0.5:
            return self._saturated(x, _SMALLEST / scale, None)
        return x

    def _div(self, node: OpNode, at: int) -> str:
        top, bottom = node.args
        numerator, denominator = self._operands(node.args, at)
        if bottom.op == "constant" and bottom.data.all():
            prepare = self._scalable if node.partial else self._before_scaling
            numerator = prepare(numerator, 1 / float(np.abs(bottom.data).max()))
        elif node.partial:
            log_size = f"{self._log_size(top, at)} - {self._log_size(bottom, at)}"
            numerator += f" * {self._saturation(log_size, *_LOG_RANGE)}"
        return f"({numerator} / {denominator})"

    def _pow(self, node: OpNode, at: int) -> str:
        x, exponent = self._operands(node.args, at)
        least = _LEAST_PRODUCT ** (1 / float(node.args[1].data[0]))
        return f"POWER({self._saturated(x, least, None)}, {exponent})"

    def _ieee_exp(self, node: OpNode, at: int) -> str:
        x = self._argument(node, at)
        infinity = self._number(math.inf)
        bucket = self._bucket(x, *_LOG_RANGE)
        return f"CASE {bucket} WHEN 0 THEN 0 WHEN 2 THEN {x} * {infinity} ELSE EXP({x}) END"

    def _ieee_pow(self, node: OpNode, at: int) -> str:
        base, exponent = node.args
        x, y = self._operands(node.args, at)
        if exponent.op == "constant" and 0 <= (power := float(exponent.data[0])) < math.inf:
            if power > 1:
                low, high = (math.exp(end / power) for end in _LOG_RANGE)
                x = self._saturated(x, low, high)
            return f"POWER({x}, {y})"
        # The result's logarithm is y ln|x|, which must not itself go out of range.
        moderate = self._flushed(self._clamped(y, -1e300, 1e300), 1e-280)
        log_size = f"NULLIF({moderate} * {self._log_size(base, at)}, 'NaN')"
        sign = f"POWER(SIGN({x}), {y})"
        infinity = self._number(math.inf)
        text = (
            f"CASE {self._bucket(log_size, *_LOG_RANGE)} WHEN 0 THEN {sign} * 0 "
            f"WHEN 2 THEN {sign} * {infinity} ELSE POWER({x}, {y}) END"
        )
        if base.op != "constant" or not base.data.all():
            at_zero = f"ATAN2(POWER({x}, -{y}), -1) * {infinity}"  # with the sign of the zero
            text = f"CASE WHEN {x} = 0 AND {y} < 0 THEN {at_zero} ELSE {text} END"
        return self._keeping_nan(text, [exponent], at)


def _is_sign(node: OpNode) -> bool:
    """Say whether every value is 0, 1 or ∞ in size, so that a product with it stays in range."""
    if node.op in ("constant", "take"):
        return bool(np.isin(np.abs(node.data), (0, 1, math.inf)).all())
    if node.op in ("where", "mul"):
        return all(map(_is_sign, node.args[-2:]))
    return node.op == "zero_sign"


def _least_size(node: OpNode) -> float | None:
    """Return the smallest size other than zero that a value can have, if that is known."""
    if node.op in ("constant", "take"):
        return float(np.abs(node.data[node.data != 0]).min(initial=1.0))
    return 1.0 if _is_sign(node) else None
