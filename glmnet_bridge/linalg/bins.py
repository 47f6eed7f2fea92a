"""Sums of rows in bins, where a row may be added to several bins with different multipliers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.threads import row_chunks, sum_over

if TYPE_CHECKING:
    from scipy.sparse import csc_array

Table: TypeAlias = "Floats | csc_array"
_MOST_CELLS_FORMED = 64  # of a design's factors, beyond which its sums are sparse
_TILE_ENTRIES = 2**15  # which stay in cache between being formed and being added


class Bins(NamedTuple):
    """The bin to which each row is added, and what it is multiplied by."""

    codes: Indices
    multipliers: Floats


def as_table(values: Floats) -> Floats:
    """View a vector as a matrix of one column."""
    return np.ascontiguousarray(values[:, None] if values.ndim == 1 else values, np.float64)


def binned(layers: Sequence[Bins], n_bins: int, values: Floats | None = None) -> Floats:
    """Add up the rows' `values`, or ones, in bins."""
    if values is None:
        totals = np.zeros(n_bins)
        for codes, multipliers in layers:
            totals += np.bincount(codes, multipliers, n_bins)[:n_bins]
        return totals
    table = as_table(values)
    sums = np.zeros((max(n_bins, 1), table.shape[1]))
    _add(layers, slice(None), table, sums)
    return sums[:n_bins, 0] if values.ndim == 1 else sums[:n_bins]


def from_bins(layers: Sequence[Bins], by_bin: Floats) -> Floats:
    """Return the transpose of `binned` times some values."""
    if not len(by_bin):
        return np.zeros((len(layers[0].codes), *by_bin.shape[1:]))

    def spread(layer: Bins) -> Floats:
        by_row = by_bin.take(layer.codes, axis=0)
        by_row *= layer.multipliers if by_row.ndim == 1 else layer.multipliers[:, None]
        return by_row

    first, *others = map(spread, layers)
    for other in others:
        first += other
    return first


def binned_design(layers: Sequence[Bins], n_bins: int, design: Design) -> Table:
    """Do as `binned` does with a design's rows. With factors of many levels the sums are sparse."""
    if not n_bins:
        return np.zeros((0, design.n_columns))
    if sum(block.n_cells for block in design.coded) > _MOST_CELLS_FORMED:
        first, *others = (
            GroupSums.of(design, multipliers[None], codes, n_bins).matrix()
            for codes, multipliers in layers
        )
        return sum(others, first).tocsc()
    tile_rows = max(_TILE_ENTRIES // max(design.slots.n_slots, 1), 256)

    def add_chunk(chunk: slice) -> Floats:
        sums = np.zeros((n_bins, design.n_columns))
        for start in range(chunk.start, chunk.stop, tile_rows):
            at = slice(start, min(start + tile_rows, chunk.stop))
            _add(layers, at, design.to_dense(at), sums)
        return sums

    # Each chunk fills a table over all the bins, so it should have more rows than that.
    return sum_over(add_chunk, row_chunks(design.n_rows, at_least=4 * n_bins))


def columns_of(table: Table, at: slice) -> Floats:
    return table[:, at] if isinstance(table, np.ndarray) else table[:, at].toarray()


def _add(layers: Sequence[Bins], at: slice, rows: Floats, sums: Floats) -> None:
    for codes, multipliers in layers:
        native.add_slot_sums(codes[at, None], rows, multipliers[at], sums)
