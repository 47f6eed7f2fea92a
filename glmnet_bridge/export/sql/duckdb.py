"""DuckDB's SQL."""

import math

from glmnet_bridge.export.graph import OpNode, RawVariable
from glmnet_bridge.export.sql.writer import Writer


class DuckDBWriter(Writer):
    """Its arithmetic is IEEE's, except that NaN sorts above every number."""

    dialect = "duckdb"
    bytewise_collation = "C"

    def _microseconds(self, source: RawVariable) -> str:
        """EPOCH would give a duration's twelve months of 30 days 365.25."""
        return self._cast(f"EPOCH_US({self._name(source)})")

    def _is_single(self, node: OpNode, at: int) -> str:
        tests = [f"(TYPEOF({self._name(column.data)}) = 'FLOAT')" for column in node.args]
        return self._chain("AND", tests)

    def _rounded_to_single(self, x: str) -> str:
        overflowed = f"{x} * {self._number(math.inf)}"
        return f"COALESCE({self._cast(f'TRY_CAST({x} AS REAL)')}, {overflowed})"
