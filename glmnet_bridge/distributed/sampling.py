"""A few rows of a Dask frame, for questions about the kind of values that it holds."""

import dask.dataframe as dd
import numpy as np
import pandas as pd

from glmnet_bridge.distributed.reading import needed_columns
from glmnet_bridge.formula import DesignSpec

_ROWS = 20_000  # from which effects learn each variable's kind and bands


def sample_with_extremes(spec: DesignSpec, frame: dd.DataFrame) -> pd.DataFrame:
    """Return complete rows from every partition, with each numeric predictor's extremes."""
    frame = needed_columns(frame, [*spec.inputs, *filter(None, spec.arguments.values())])
    numeric = {name for name, variable in spec.variables.items() if variable.kind != "categorical"}
    count = max(_ROWS // frame.npartitions, 10)
    return frame.map_partitions(_sample, numeric, count, meta=frame._meta).compute()


def _sample(partition: pd.DataFrame, numeric: set[str], count: int) -> pd.DataFrame:
    rows = partition.dropna()
    if len(rows) <= count:
        return rows
    chosen = np.random.default_rng(0).choice(len(rows), count, replace=False)
    columns = [rows[name] for name in rows if str(name) in numeric]
    extremes = [at for column in columns for at in (column.argmin(), column.argmax())]
    return rows.iloc[np.unique([*chosen, *extremes])]
