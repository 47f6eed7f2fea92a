"""SQLite's SQL."""

import math
import sqlite3
from contextlib import closing
from decimal import Decimal

from sqlglot import exp

from glmnet_bridge.export.arithmetic import SPLITTER
from glmnet_bridge.export.graph import OpNode, RawVariable
from glmnet_bridge.export.sql.writer import Writer


class SQLiteWriter(Writer):
    """A column can hold anything, NaN is NULL, and there is no single precision."""

    dialect = "sqlite"
    bytewise_collation = "BINARY"
    bounds = {"max": "MAX", "min": "MIN"}  # noqa: RUF012

    def expression(self) -> str:
        text = super().expression()
        # A view is parsed without being compiled.
        with closing(sqlite3.connect(":memory:")) as database:
            try:
                database.execute(f"CREATE VIEW scored AS SELECT {text}")
            except sqlite3.OperationalError as error:
                raise self.too_deep() from error
        return text

    def _readable(self, source: RawVariable) -> list[str]:
        """A cast makes any text a zero, and 'now', '12:30' and 30 February all pass for dates."""
        name = self._name(source)
        if source.kind == "text":
            return []
        if source.kind != "date":
            return [f"(CAST({name} AS NUMERIC) IS {name})"]
        day = f"SUBSTR({name}, 1, 10)"
        is_date = f"DATE({day}, '+0 days') = {day} AND {self._microseconds(source)} IS NOT NULL"
        return [f"(COALESCE({name}, '') = '' OR {is_date})"]

    def _name(self, source: RawVariable) -> str:
        """SQLite takes an unknown name in double quotes for text, but refuses one in backticks."""
        return exp.column(source.name, quoted=True).sql("mysql")

    def _input(self, node: OpNode, at: int) -> str:
        if node.data.kind == "duration":
            return self._cast(self._name(node.data))
        return super()._input(node, at)

    def _microseconds(self, source: RawVariable) -> str:
        """The date functions round to milliseconds, so the fraction of a second is read apart."""
        name = self._name(source)
        rest = f"SUBSTR({name}, 20)"
        seconds = f"STRFTIME('%s', SUBSTR({name}, 1, 19) || LTRIM({rest}, '.0123456789'))"
        return f"({seconds} * 1e6 + ROUND(('0' || {rest}) * 1e6))"

    def _long_integer(self, source: RawVariable) -> str:
        return f"CAST({self._name(source)} AS NUMERIC)"

    def _number(self, value: float) -> str:
        if math.isinf(value):
            return "9e999" if value > 0 else "(-9e999)"
        return super()._number(value)

    def _exact_number(self, value: float) -> str:
        """Some releases read a decimal as a neighbouring double, but all divide correctly."""
        if not math.isfinite(value):
            return self._number(value)
        written = Decimal(repr(float(value)))
        if written == Decimal(value) and len(written.as_tuple().digits) <= 15:
            return self._number(value)
        places = -int(written.as_tuple().exponent)
        digits = int(written.scaleb(places))
        if abs(digits) < 2**53 and 0 < places <= 18:
            return f"({digits} / 1e{places})"
        exponent = max(math.frexp(value)[1] - 53, -1074)
        return f"({int(math.ldexp(value, -exponent))} * POWER(2, {exponent}))"

    def _neg(self, node: OpNode, at: int) -> str:
        """A minus sign would subtract from zero, which never gives a negative zero."""
        return f"({self._argument(node, at)} * -1)"

    def _nan_as_null(self, node: OpNode, at: int) -> str:
        return self._value(node, at)

    def _keeping_nan(self, text: str, args: list[OpNode], at: int) -> str:
        return text

    def _single(self, node: OpNode, at: int) -> str:
        return self._rounded_to_single(self._argument(node, at))

    def _rounded_to_single(self, x: str) -> str:
        """Keep 24 binary digits, then overflow and underflow where a float32 would."""
        spread = f"{x} * {self._number(SPLITTER)}"
        digits = f"COALESCE({spread} - ({spread} - {x}), {x})"  # the first is NULL for ∞
        up = f"POWER(2, {1024 - 128})"
        down = f"POWER(2, {1074 - 149})"
        return f"({digits} * {up} / {up} / {down} * {down})"
