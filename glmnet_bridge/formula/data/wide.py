"""A wide frame's runs of float columns, each read and checked as one block.

With thousands of short columns the time goes on the steps taken for each, and not on their values.
So the columns of a block that needs no attention are marked as `plain`, and later stages pass over
them. Any other column is read on its own, as in a narrow table.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge.formula.data.columns import Column

# Sums of squares of anything within these bounds neither overflow nor vanish.
LARGEST = 1e100
SMALLEST = 1e-100
SHORTEST_RUN = 100  # columns
_MOST_ROWS = 5000  # beyond which the values take the time, and a scattered run might be copied

Record = TypeVar("Record", bound=tuple[Any, ...])


class WideColumns(dict[str, Column]):
    """Columns by name, of which the `plain` hold float64 values, all finite and of a workable size.

    A copy with some columns changed is an ordinary dict, and so makes no such promise.
    """

    plain: frozenset[str] = frozenset()


def plain_names(columns: dict[str, Column]) -> frozenset[str]:
    return columns.plain if isinstance(columns, WideColumns) else frozenset()


def plain_columns(
    frame: pd.DataFrame, names: Sequence[str], positions: Iterable[int]
) -> dict[str, Column]:
    """Return the plain columns among those at `positions`. The frame's columns have `names`."""
    if len(frame) > _MOST_ROWS or not len(frame):
        return {}
    is_wanted = np.zeros(len(names), dtype=bool)
    is_wanted[np.fromiter(positions, np.int64)] = True
    is_wanted &= frame.dtypes.to_numpy() == np.dtype(np.float64)
    edges = np.flatnonzero(np.diff(is_wanted, prepend=False, append=False))
    columns: dict[str, Column] = {}
    for start, stop in edges.reshape(-1, 2).tolist():
        if stop - start < SHORTEST_RUN:
            continue
        block = frame.iloc[:, start:stop].to_numpy().T
        if not block.flags.aligned:
            continue
        # A sum of squares is quick to find, is NaN if any value is, and bounds the largest value.
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", block, block)
        is_plain = (len(frame) * SMALLEST**2 < squares) & (squares < LARGEST**2)
        defaults = map(repeat, Column._field_defaults.values())
        read = records(Column, repeat("float"), block, *defaults)
        columns.update(zip(names[start:stop], read, strict=True))
        for at in np.flatnonzero(~is_plain).tolist():
            del columns[names[start + at]]
    return columns


def records(kind: type[Record], *fields: Iterable[Any]) -> Iterator[Record]:
    """Yield named tuples from the values of every field, without a Python call for each."""
    return map(partial(tuple.__new__, kind), zip(*fields, strict=False))
