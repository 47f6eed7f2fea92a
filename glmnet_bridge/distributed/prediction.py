"""Lazy predictions for a Dask frame."""

from collections.abc import Callable

import dask.dataframe as dd
import pandas as pd

from glmnet_bridge._typing import RowValues
from glmnet_bridge.distributed.reading import column_arguments, needed_columns
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.threads import single_threaded


def predict_lazily(
    predict: Callable[..., pd.Series | pd.DataFrame],
    spec: DesignSpec,
    frame: dd.DataFrame,
    which: str,
    **row_arguments: RowValues,
) -> dd.Series | dd.DataFrame:
    """Return `predict` mapped over the partitions. A missing column is reported at once."""
    named = column_arguments(frame, row_arguments)
    wanted = [*spec.inputs, *spec.fills, *filter(None, spec.arguments.values()), *named.values()]
    frame = needed_columns(frame, wanted)
    # Missing rows would otherwise give partitions of classes different types.
    class_type = pd.CategoricalDtype(spec.classes) if which == "class" else None

    def on_partition(partition: pd.DataFrame) -> pd.Series | pd.DataFrame:
        with single_threaded():
            predicted = predict(partition, which, **named)
        return predicted if class_type is None else predicted.astype(class_type)

    return frame.map_partitions(on_partition, meta=on_partition(frame._meta))
