"""The order of a Dask column's categories, which may look declared although nobody chose it.

``.cat.as_known()`` lists the categories in whatever order a shuffle leaves them. That order would
decide the reference level, or the event that is modelled. Only the frame's graph tells it from an
order that was declared.
"""

from collections.abc import Collection, Iterator
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.dask_expr import new_collection

from glmnet_bridge._typing import Label
from glmnet_bridge.formula.data.columns import levels_of
from glmnet_bridge.formula.data.levels import common_order


def with_partitions_order(
    frame: dd.DataFrame, names: Collection[str]
) -> tuple[dd.DataFrame, set[str]]:
    """Give categories that were made known the order that they had while they were unknown.

    Returns the frame, and those of `names` whose categories were made known.
    """
    made_known = dict(_calls_of_as_known(frame))
    restored = set()
    for column, dtype in frame.dtypes.items():
        if str(column) not in names or not isinstance(dtype, pd.CategoricalDtype):
            continue
        categories = levels_of(dtype.categories)
        if categories not in made_known:
            continue
        partitions = made_known[categories].to_delayed()
        orders = dask.compute(*map(dask.delayed(_categories_of), partitions))
        order = common_order(str(column), list(orders), is_ordered=False)
        if set(order) != set(categories):  # so they were declared, and not collected
            continue
        frame = frame.copy()
        frame[column] = frame[column].cat.reorder_categories(list(order))
        restored.add(str(column))
    return frame, restored


def is_persisted(frame: dd.DataFrame) -> bool:
    """Return whether a frame has lost the record of how its columns were made."""
    return any(type(step).__name__ == "FromGraph" for step in frame.expr.walk())


def _calls_of_as_known(frame: dd.DataFrame) -> Iterator[tuple[tuple[Label, ...], dd.Series]]:
    """Yield the categories that each call collected, and the column that it was made on."""
    for step in frame.expr.walk():
        if type(step).__name__ != "FunctionMap":
            continue
        match step.operands:
            case [before, "cat", "set_categories", (categories,), options] if not options:
                column = new_collection(before)
                if _is_collected(categories) and not column.cat.known:
                    yield levels_of(pd.Index(categories)), column


def _is_collected(categories: Any) -> bool:
    """Return whether ``as_known`` gave these categories.

    That method passes the values of a Series, where people write a list.
    """
    if isinstance(categories, np.ndarray):
        return categories.dtype.kind != "U"
    return isinstance(categories, pd.api.extensions.ExtensionArray)


def _categories_of(partition: pd.Series) -> tuple[Label, ...]:
    return levels_of(partition.cat.categories)
