"""Counts the missing and infinite values of numeric columns, in one pass over each."""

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
    is_long = bool(arrays) and len(arrays[0]) >= _WORTH_A_THREAD
    mapper = parallel_map if is_long else map
    return [ColumnSummary(*summary) for summary in mapper(native.summarise, arrays)]
