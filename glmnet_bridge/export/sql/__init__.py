"""A description as one SQL expression, without subqueries."""

from glmnet_bridge.export.description import Description
from glmnet_bridge.export.sql.duckdb import DuckDBWriter
from glmnet_bridge.export.sql.postgres import PostgresWriter
from glmnet_bridge.export.sql.sqlite import SQLiteWriter
from glmnet_bridge.export.sql.writer import Writer

_WRITERS: dict[str, type[Writer]] = {
    writer.dialect: writer for writer in (DuckDBWriter, PostgresWriter, SQLiteWriter)
}


def to_sql(description: Description, dialect: str) -> str:
    writer = _WRITERS[dialect](description)
    try:
        return writer.expression()
    except RecursionError:
        raise writer.too_deep() from None
