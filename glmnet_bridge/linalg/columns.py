"""One fast look at whole numeric columns."""

from collections.abc import Sequence
from typing import NamedTuple

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array
from glmnet_bridge.linalg.threads import parallel_map

_WORTH_A_THREAD = 100_000  # rows


class ColumnSummary(NamedTuple):
    """How many values are NaN or infinite, and the largest finite magnitude."""

    n_missing: int
    n_infinite: int
    largest: float


def summarise(arrays: Sequence[Array]) -> list[ColumnSummary]:
    """Summarise each of some numeric arrays."""
    each = parallel_map if arrays and len(arrays[0]) >= _WORTH_A_THREAD else map
    return list(map(ColumnSummary._make, each(native.summarise, arrays)))
