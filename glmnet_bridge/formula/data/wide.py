"""A wide frame's runs of numeric columns, each read and checked as one block.

With thousands of short columns the time goes on the steps taken for each, and not on their values.
So a run of *plain* columns stays one matrix from the table to the core. They hold one type of
integer or float, and their values are all finite and of a workable size. Any other column is read
on its own.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise, repeat
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Indices, Mask

# Sums of squares of anything within these bounds neither overflow nor vanish.
LARGEST = 1e100
SMALLEST = 1e-100
SHORTEST_RUN = 100  # columns
_MOST_ROWS = 5000  # beyond which the values take the time, and a scattered run might be copied
# The types that the core reads in place, numbered.
_TYPES = {np.dtype(code): at for at, code in enumerate("df" + np.typecodes["AllInteger"])}

T = TypeVar("T")


class Run(NamedTuple):
    """Plain columns, as the rows of a matrix."""

    names: tuple[str, ...]
    values: Array

    def part(self, start: int, stop: int) -> "Run":
        return Run(self.names[start:stop], self.values[start:stop])


class WithRuns(Mapping[str, T]):
    """A mapping of `names`, some of which are in `runs` and the rest among `others`.

    Runs are taken apart only if one of their entries is asked for: `wrap` makes it from a column.
    """

    def __init__(
        self,
        names: Sequence[str],
        runs: Sequence[Run],
        others: dict[str, T],
        wrap: Callable[[Array], T],
    ) -> None:
        self._names = names
        self.runs = runs
        self.others = others
        self._wrap = wrap

    @cached_property
    def plain(self) -> frozenset[str]:
        """The names in the runs."""
        return frozenset(chain.from_iterable(run.names for run in self.runs))

    @cached_property
    def _of_runs(self) -> dict[str, T]:
        entries = (zip(run.names, map(self._wrap, run.values), strict=True) for run in self.runs)
        return dict(chain.from_iterable(entries))

    def __getitem__(self, name: str) -> T:
        return self.others[name] if name in self.others else self._of_runs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (list(self.items()),)


def outside_runs(entries: Mapping[str, T]) -> Mapping[str, T]:
    return entries.others if isinstance(entries, WithRuns) else entries


def runs_of(entries: Mapping[str, T]) -> Sequence[Run]:
    return entries.runs if isinstance(entries, WithRuns) else ()


def plain_runs(frame: pd.DataFrame, names: tuple[str, ...], positions: Indices) -> list[Run]:
    """Return the long runs of plain columns among `names`, which the frame has at `positions`."""
    if not 0 < len(frame) <= _MOST_ROWS:
        return []
    dtypes = frame.dtypes.to_numpy()[positions]
    types = np.fromiter(map(_TYPES.get, dtypes, repeat(-1)), np.int64, len(names))
    follows = (np.diff(positions) == 1) & (np.diff(types) == 0) & (types[1:] >= 0)
    runs = []
    for start, stop in _long_spans(np.flatnonzero(~follows) + 1, len(names)):
        block = frame.iloc[:, positions[start] : positions[stop - 1] + 1].to_numpy().T
        if not block.flags.aligned:
            continue
        odd = np.flatnonzero(~_are_plain(block))
        run = Run(names[start:stop], block)
        runs += [run.part(*span) for span in _long_spans(np.union1d(odd, odd + 1), len(block))]
    return runs


def _are_plain(block: Array) -> Mask:
    """Mark the rows of a matrix that are certainly finite, and zero or of a workable size."""
    if block.dtype.kind != "f":
        return np.ones(len(block), bool)
    # A sum of squares is quick to find, is NaN if any value is, and bounds the largest value.
    with np.errstate(all="ignore"):
        squares = np.einsum("ij,ij->i", block, block).astype(np.float64)
    is_plain: Mask = squares < LARGEST**2
    is_tiny = squares <= block.shape[1] * SMALLEST**2
    is_plain[is_tiny] = ~block[is_tiny].any(axis=1)
    return is_plain


def _long_spans(cuts: Indices, length: int) -> list[tuple[int, int]]:
    """Cut a range before each of `cuts`, and return the ends of the pieces that are long enough."""
    spans = pairwise([0, *cuts.tolist(), length])
    return [(start, stop) for start, stop in spans if stop - start >= SHORTEST_RUN]
