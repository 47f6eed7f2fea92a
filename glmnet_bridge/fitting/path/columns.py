"""A design's columns, standardised as they are read, and products with a few of them.

The standardised column is zⱼ = (xⱼ - centreⱼ) × scaleⱼ. The matrix Z is never formed: a path needs
only Z β, Zᵀ r and Zᵀ W Z, for the columns in its working set.

A *position* numbers a column of the whole design, and a *place* numbers it within a selection. A
*dense* column is stored as numbers. A *coded block* is a factor or interaction, stored as each
row's *cell* (level). Compiled code works on a matrix U of *slots*, one for each dense column and
each cell. With S the contrasts and scales, Z = US, and the methods of a `Selection` are

    spread: Sβ,    combine: U(Sβ),    correlate: Uᵀr,    gather: Sᵀ(Uᵀr).

The *fused pass* finds η, the deviance and Zᵀr together, on one small *tile* of rows at a time, so
it reads the data from memory only once.
"""

from functools import cached_property

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn, DenseColumns, DenseRun, pieces_of
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.differences import centred_within, varies_within
from glmnet_bridge.linalg.slots import SlotMap
from glmnet_bridge.linalg.standardiser import Standardiser
from glmnet_bridge.linalg.threads import parallel_map, row_chunks, sum_over

_CACHED_VALUES = 1 << 19  # a chunk is read twice in a row, the second time from cache
_WORTH_A_THREAD = 1 << 19  # values
_TILE_COLUMNS = 500  # the most whose tile of rows stays in cache
_ROWS_FOR_A_COLUMN = 4  # the fewest that repay setting up the fused pass
_SMALL_BLOCK = 64  # cells


class Columns:
    """Each column of a design, less its `centres` and times its `scales`.

    A scale is the `units` of the column's linear predictor over its standard deviation under
    `weights`. Constant columns have a scale of zero, and the intercept of one. Only dense columns
    are centred, and only beside an intercept, which absorbs the difference.

    `groups` are strata or matched sets, whose own intercepts cancel from the likelihood. Dense
    columns are centred within them, and a column that varies within none counts as constant. The
    scales are still those of the columns as given, as in glmnet's stratified Cox model.
    """

    def __init__(
        self,
        design: Design,
        intercept: int | None,
        weights: Floats,
        groups: Indices | None = None,
        units: Floats | float = 1.0,
    ) -> None:
        self.design = design
        self.intercept = intercept
        dense_positions = design.dense_positions
        #: For each column, its slot if it is dense or its block if it is coded, and otherwise -1.
        self.slot_of = np.full(design.n_columns, -1)
        self.block_of = np.full(design.n_columns, -1)
        self.slot_of[dense_positions] = np.arange(len(dense_positions))
        for block_number, block in enumerate(design.coded):
            self.block_of[block.positions] = block_number
        moments = Standardiser.of(design, weights)
        self.scales = moments.scales * units
        if groups is not None:
            self.scales *= varies_within(design, groups, weights > 0)
            self.design = centred_within(design, groups)
            moments = Standardiser.of(self.design, weights)
        self.centres = np.where((self.slot_of >= 0) & (intercept is not None), moments.mean, 0.0)
        if intercept is not None:
            self.scales[intercept] = 1.0
            self.centres[intercept] = 0.0
        #: The root mean square of each standardised column.
        self.norms = self.scales * moments.spread_about(self.centres)
        n_cells = [block.n_cells for block in design.coded]
        self.first_slots = len(dense_positions) + np.cumsum([0, *n_cells])

    @property
    def plain(self) -> "Columns":
        """The columns that have one original coefficient each. These do, unlike `TermColumns`."""
        return self

    def select(self, positions: Indices, rows: Design | None = None) -> "Selection":
        return Selection(self, positions, rows)

    def sources(self, positions: Indices) -> Indices:
        """Return `positions`, with those of any other columns that theirs are made from."""
        return positions

    def to_original(self, coefs: Floats, positions: Indices) -> Floats:
        """Return the original coefficients of the columns at `positions`, led by any intercept."""
        original = coefs * self.scales[positions]
        if self.intercept is not None:
            original[..., 0] -= original @ self.centres[positions]
        return original

    def from_original(self, original: Floats, positions: Indices) -> Floats:
        """Return the standardised coefficients: the inverse of `to_original`."""
        coefs = original / self.scales[positions]
        if self.intercept is not None:
            coefs[..., 0] += original @ self.centres[positions]
        return coefs


class Selection:
    """The standardised columns at `positions`, which ascend, on their own rows or on `rows`.

    Vectors come as the rows of a matrix.
    """

    def __init__(self, columns: Columns, positions: Indices, rows: Design | None = None) -> None:
        self._columns = columns
        self._design = rows or columns.design
        self.positions = positions
        self._read = positions  # the design's columns, which a subclass may combine into others
        self.scales = columns.scales[positions]
        self._is_dense = columns.slot_of[positions] >= 0
        dense = positions[self._is_dense]
        self._slots = columns.slot_of[dense]
        self._blocks = np.unique(columns.block_of[positions[~self._is_dense]])
        self.native = native.Selection(
            self._design.native, self._slots, columns.centres[dense], self._blocks
        )
        self._map = self._slot_map()
        # The rough work for one row, in dense columns: a factor is 4, and the overhead is 8.
        self.row_cost = len(dense) + 4 * len(self._blocks) + 8
        chunk_rows = max(_CACHED_VALUES // self.row_cost, 2048, self._map.n_slots - len(dense))
        self.chunks = row_chunks(self._design.n_rows, at_most=chunk_rows)

    @cached_property
    def suits_fused_pass(self) -> bool:
        """Whether a tile of rows fits in cache, and the rows repay setting the columns up."""
        most_columns = min(_TILE_COLUMNS, self._design.n_rows // _ROWS_FOR_A_COLUMN)
        return len(self.positions) > 0 and self.row_cost <= most_columns

    def unscaled(self, coefs: Floats) -> Floats:
        """Return the coefficients of the `narrowed` design, from those of Z."""
        return coefs * self.scales

    def standardised(self, products: Floats) -> Floats:
        """Return products with Z, from those with the `narrowed` design."""
        return products * self.scales

    def spread(self, coefs: Floats) -> Floats:
        """Return the coefficient of each slot, as `combine` takes them, from those of Z."""
        return np.ascontiguousarray(self._map.spread(self.unscaled(coefs).T).T)

    def gather(self, sums: Floats) -> Floats:
        """Return Zᵀ r from the sums for each slot, as `correlate` gives them."""
        return self.standardised(self._map.gather(sums.T).T)

    def combine(self, at: slice, spread: Floats) -> Floats:
        """Return Z β for the rows `at`, where `spread` is ``self.spread(β)``."""
        out = np.zeros((len(spread), at.stop - at.start))
        self.native.combine(at.start, at.stop, spread, out)
        return out

    def correlate(self, at: slice, values: Floats) -> Floats:
        """Return each slot's sum of products with `values`, over the rows `at`."""
        out = np.zeros((len(values), self._map.n_slots))
        self.native.correlate(at.start, at.stop, values, out)
        return out

    def products(self, values: Floats) -> Floats:
        """Return Zᵀ r for each row r of `values`."""
        n_pieces = min(len(self._slots) * self._design.n_rows // _WORTH_A_THREAD, 4)
        if len(self.chunks) == 1 and n_pieces > 1 and len(self._blocks) < n_pieces:
            # Wide data have too few rows to share among threads, so share out the columns.
            split = np.array_split(self._read, n_pieces)
            parts = [Selection(self._columns, positions, self._design) for positions in split]
            pieces = parallel_map(lambda part: part._unscaled_products(values), parts)
            return self.standardised(np.hstack(list(pieces)))
        return self.standardised(self._unscaled_products(values))

    def _unscaled_products(self, values: Floats) -> Floats:
        sums = sum_over(lambda at: self.correlate(at, values[:, at]), self.chunks)
        return self._map.gather(sums.T).T

    def to_dense(self) -> Floats:
        return self.standardised(self.narrowed.to_dense())

    def gram(self, weights: Floats) -> Floats:
        """Return Z' diag(`weights`) Z."""
        return self.scaled(self.narrowed.sandwich(weights))

    def scaled(self, gram: Floats) -> Floats:
        """Turn a Gram of the `narrowed` design into that of the standardised columns, in place."""
        gram *= self.scales
        gram *= self.scales[:, None]
        return gram

    @cached_property
    def dense_first_index(self) -> Indices:
        """Where each column comes when the dense ones are put before the coded ones."""
        return np.argsort(np.argsort(~self._is_dense, kind="stable"))

    @cached_property
    def sparse(self) -> tuple[Indices, Indices, Floats]:
        """The coded columns, unscaled and compressed: their starts, rows and values."""
        if not len(self._blocks):
            return np.zeros(1, np.int64), np.zeros(0, np.int64), np.zeros(0)
        from scipy import sparse

        design = self._design
        n_rows = self._design.n_rows
        by_cell = [sparse.csc_array((n_rows, len(self._slots)))]
        for block in (design.coded[number] for number in self._blocks):
            values = np.ones(n_rows) if block.multiplier is None else design.used(block.multiplier)
            entries = values.astype(np.float64), (np.arange(n_rows), design.used(block.codes))
            by_cell.append(sparse.csc_array(entries, shape=(n_rows, block.n_cells)))
        matrix = self._map.gather(sparse.hstack(by_cell, format="csc").T)
        coded = sparse.csr_array(matrix)[np.flatnonzero(~self._is_dense)]
        return coded.indptr.astype(np.int64), coded.indices.astype(np.int64), coded.data

    def _slot_map(self) -> SlotMap:
        """Return the map between these columns and the slots that they use."""
        design_map = self._design.slots
        first_slots = self._columns.first_slots
        if not len(self._blocks):
            return SlotMap(len(self._slots), np.arange(len(self._slots)))
        cells = [np.arange(first_slots[block], first_slots[block + 1]) for block in self._blocks]
        slots = np.concatenate([self._slots, *cells])
        picks = np.searchsorted(slots, design_map.picks[self.positions])
        picks[self._is_dense] = np.arange(len(self._slots))
        matrix = None if design_map.matrix is None else design_map.matrix[:, self.positions][slots]
        return SlotMap(len(slots), picks, matrix)

    @cached_property
    def narrowed(self) -> Design:
        """These columns as a design: centred, but not scaled."""
        design = self._design
        positions = self._read
        places = np.flatnonzero(self._is_dense).tolist()
        dense = [
            DenseColumn(place, design.dense[slot].values)
            for place, slot in zip(places, self._slots.tolist(), strict=True)
        ]
        coded = [_narrow(design.coded[at], positions) for at in self._blocks]
        basis = Basis.shifted(self._columns.centres[positions], None)
        return Design(design.n_rows, len(positions), dense, coded, design.rows, basis)


def packed(design: Design) -> Design:
    """Return the design with its strided columns, or those with rows to skip, made contiguous.

    A path reads each column many times, which repays the copy.
    """

    def is_scattered(values: Array | None) -> bool:
        if values is None:
            return False
        return values.shape[-1] > design.n_rows or values.strides[-1] != values.itemsize

    def pack(piece: DenseColumn | DenseRun) -> DenseColumn | DenseRun:
        if piece.values is None or not is_scattered(piece.values):
            return piece
        return piece._replace(values=np.ascontiguousarray(design.used(piece.values.T).T))

    pieces = pieces_of(design.dense)
    if not any(is_scattered(piece.values) for piece in pieces):
        return design
    map_pieces = parallel_map if len(design.chunks) > 1 else map
    dense = DenseColumns(map_pieces(pack, pieces))
    return Design(design.n_rows, design.n_columns, dense, design.coded, design.rows)


def _narrow(block: CodedBlock, positions: Indices) -> CodedBlock:
    """Return the block with only its columns among `positions`, numbered by their places there."""
    kept = np.flatnonzero(np.isin(block.positions, positions))
    block = block._replace(positions=np.searchsorted(positions, block.positions[kept]))
    if block.cells is None:
        return block._replace(contrast=block.contrast[:, kept])
    if block.n_cells <= max(2 * len(kept), _SMALL_BLOCK):
        return block._replace(cells=block.cells[kept])
    # Pool the other cells, or two large factors would still be crossed in full.
    pooled = np.full(block.n_cells, len(kept), dtype=np.int32)
    pooled[block.cells[kept]] = np.arange(len(kept))
    codes = pooled.take(block.codes, mode="clip")  # rows that are not used may hold any code
    return block._replace(codes=codes, n_cells=len(kept) + 1, cells=np.arange(len(kept)))
