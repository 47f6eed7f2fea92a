"""Polars and PyArrow data, as NumPy and pandas hold them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, ColumnLike


class Unordered(NamedTuple):
    """Labels whose categories are in no order that anyone chose: usually that of the rows."""

    labels: pd.Categorical

    def __array__(self, *_: object, **__: object) -> Array:
        return np.asarray(self.labels)


def is_foreign(values: object) -> bool:
    """Whether something is a column of Polars or PyArrow."""
    kind = type(values)
    library = kind.__module__.partition(".")[0]
    return library in ("polars", "pyarrow") and kind.__name__.endswith(("Series", "Array"))


def as_array(values: ColumnLike) -> ColumnLike:
    """Return a Polars or PyArrow column as an array or a list, and anything else as it is."""
    if not is_foreign(values):
        return values
    converted = from_foreign(values)
    return converted.labels if isinstance(converted, Unordered) else converted


def from_foreign(values: ColumnLike) -> ColumnLike:
    """Convert a Polars or PyArrow column."""
    is_arrow = type(values).__module__.startswith("pyarrow")
    return _from_arrow(values) if is_arrow else _from_polars(values)


def declared_categoricals(table: object) -> set[str]:
    """Name the dictionaries of an Arrow table that were Categoricals, and are in their order."""
    metadata = getattr(getattr(table, "schema", None), "pandas_metadata", None) or {}
    columns = metadata.get("columns", ())
    return {column["field_name"] for column in columns if column["pandas_type"] == "categorical"}


def _from_arrow(values: ColumnLike) -> ColumnLike:
    import pyarrow

    if pyarrow.types.is_dictionary(values.type):
        labels = _from_dictionary(values)
        return labels if labels.ordered else Unordered(labels)
    # As floats, which is how to_pandas() holds a null, long identifiers would be merged.
    exact = values.null_count and pyarrow.types.is_integer(values.type)
    return values.to_pandas(
        types_mapper=pd.ArrowDtype if exact else None, date_as_object=False
    ).array


def _from_dictionary(values: ColumnLike) -> pd.Categorical:
    """Return one Categorical from chunks whose dictionaries differ, and hold nulls and repeats."""
    import pyarrow

    chunks = getattr(values, "chunks", [values])
    entries = pyarrow.chunked_array([chunk.dictionary for chunk in chunks], values.type.value_type)
    entry_codes, categories = pd.factorize(pd.Series(as_array(entries)))
    codes = [np.empty(0, np.int64)]
    start = 0
    for chunk in chunks:
        size = len(chunk.dictionary)
        positions = chunk.indices.cast(pyarrow.int64()).fill_null(size).to_numpy()
        codes.append(np.append(entry_codes[start : start + size], -1)[positions])
        start += size
    return pd.Categorical.from_codes(np.concatenate(codes), categories, values.type.ordered)


def _from_polars(values: ColumnLike) -> ColumnLike:
    """Return a Polars column as an array. Polars' own to_pandas() would need PyArrow."""
    import narwhals

    series = narwhals.from_native(values, series_only=True)
    if series.dtype in (narwhals.Int128, narwhals.UInt128):
        return series.to_list()
    if zone := getattr(series.dtype, "time_zone", None):  # NumPy's dates are all in UTC
        return pd.DatetimeIndex(series.to_numpy(), tz="UTC").tz_convert(zone).array
    if series.dtype == narwhals.Enum:
        return pd.Categorical(series.to_numpy(), list(series.dtype.categories), True)
    if series.dtype.is_integer() and series.null_count():
        return pd.arrays.IntegerArray(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    return series.to_numpy()
