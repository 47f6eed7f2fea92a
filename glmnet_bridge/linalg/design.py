"""A design matrix X that is never formed: dense columns, coded factors and splines, read in place.

The compiled core knows a matrix U with a column for each *slot*: a numeric column, a cell of a
factor, or a B-spline. Contrasts and constraints are a sparse map S from coefficients to slots, so
that X = US (see `slots`). Each product is then one pass over the rows, and a small step outside it:

    Xβ = U(Sβ),    Xᵀv = Sᵀ(Uᵀv),    XᵀWX = Sᵀ(UᵀWU)S,    xᵢᵀVxᵢ = uᵢᵀ(SVSᵀ)uᵢ.

A row of U has one nonzero for each factor, so a pass costs no more for many levels than for few.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import (
    CodedBlock,
    DenseColumn,
    SplineBlock,
    pieces_of,
    positions_of,
)
from glmnet_bridge.linalg.bsplines import ORDER
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.information import DenseInformation, Information, SchurInformation
from glmnet_bridge.linalg.slots import SlotMap
from glmnet_bridge.linalg.threads import for_each, row_chunks, sum_over

LEAST_LEVELS_ELIMINATED = 400  # with fewer, a dense matrix costs little beside a pass over the rows


class WideFactor(NamedTuple):
    """A coded `block` and its `slots`, the columns that are its `levels`, and the `rest`."""

    block: int
    slots: slice
    levels: Indices
    rest: Indices


class Design:
    """A matrix of `n_rows` by `n_columns`, in blocks.

    Parameters
    ----------
    dense, coded, splines : sequences of blocks
        Together they give each column once.
    rows : array of int, optional
        An array longer than `n_rows` is read at these positions, which saves copying it.
    basis : Basis, optional
        Stand for the working columns of this basis, of which there may be fewer.
    owners : array of int, optional
        The one linear predictor that each column enters. Without them, all share every column.
    """

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        dense: Sequence[DenseColumn],
        coded: Sequence[CodedBlock],
        rows: Indices | None = None,
        basis: Basis | None = None,
        splines: Sequence[SplineBlock] = (),
        owners: Indices | None = None,
    ) -> None:
        self.n_rows = n_rows
        self.dense = dense
        self.coded = coded
        self.splines = splines
        self.rows = rows
        self.basis = basis
        self._n_original_columns = n_columns
        self.owners = owners
        self._designs_by_owner: dict[tuple[int, ...], Design] = {}
        n_derived = 0 if basis is None else len(basis.replaced)
        self.dense_positions = positions_of(dense)
        self.slots = SlotMap.of(n_columns, self.dense_positions, coded, splines, n_derived)
        shift = np.zeros(len(dense) + n_derived)
        derived = None
        if basis is not None:
            shift[: len(dense)] = basis.shift[self.dense_positions]
            if n_derived:
                derived = np.ascontiguousarray(self.slots.spread(basis.combinations.T).T)
            if n_derived or len(basis.kept) < n_columns:
                self.slots = self.slots.with_derived(basis.replaced, len(dense), basis.kept)
        self.n_columns = len(self.slots.picks)
        self.n_dense_slots = len(shift)
        self.native = native.Design(
            n_rows,
            [piece.values for piece in pieces_of(dense)],
            [(block.codes, block.n_cells, block.multiplier) for block in coded],
            [
                (_margins(spline), spline.codes, spline.n_cells, spline.multiplier)
                for spline in splines
            ],
            rows,
            shift,
            derived,
        )
        # A chunk must be worth the Gram that it fills and adds.
        work_per_row = (
            8 + len(dense) + sum(ORDER ** len(spline.bases) for spline in splines) ** 2 // 8
        )
        self.chunks = row_chunks(n_rows, at_least=self.native.packed_size // work_per_row)

    @classmethod
    def from_array(cls, matrix: Array) -> "Design":
        """View the columns of a two-dimensional array."""
        dense = [DenseColumn(*column) for column in enumerate(matrix.T)]
        return cls(len(matrix), len(dense), dense, [])

    def __reduce__(self) -> tuple[object, ...]:
        return Design, (
            self.n_rows,
            self._n_original_columns,
            self.dense,
            self.coded,
            self.rows,
            self.basis,
            self.splines,
            self.owners,
        )

    def rebased(self, basis: Basis | None) -> "Design":
        """Return the same rows in the working columns of `basis`."""
        return Design(
            self.n_rows,
            self._n_original_columns,
            self.dense,
            self.coded,
            rows=self.rows,
            basis=basis,
            splines=self.splines,
            owners=self.owners,
        )

    def with_coded(self, coded: Sequence[CodedBlock]) -> "Design":
        """Return the same columns, with other values in the coded blocks."""
        return Design(
            self.n_rows,
            self._n_original_columns,
            self.dense,
            coded,
            rows=self.rows,
            basis=self.basis,
            splines=self.splines,
            owners=self.owners,
        )

    @property
    def working_owners(self) -> Indices:
        """The linear predictor of each working column."""
        assert self.owners is not None
        return self.owners if self.basis is None else self.owners[self.basis.kept]

    def owned_by(self, *predictors: int) -> "Design":
        """Return the working columns that enter some linear predictors, as a plain design."""
        assert self.owners is not None
        if predictors not in self._designs_by_owner:
            columns = (self.owners[:, None] == predictors).nonzero()[0]
            basis = self.basis and self.basis.among(columns)
            self._designs_by_owner[predictors] = self._of_columns(columns, basis, owners=None)
        return self._designs_by_owner[predictors]

    def beside(
        self,
        blocks: Sequence[DenseColumn | CodedBlock | SplineBlock],
        n: int,
        owners: Indices | int = 0,
    ) -> "Design":
        """Add `n` columns after the design's own, in blocks whose positions count from zero."""
        n_before = self._n_original_columns
        dense = list(self.dense)
        coded = list(self.coded)
        splines = list(self.splines)
        for block in blocks:
            if isinstance(block, DenseColumn):
                dense.append(block._replace(position=n_before + block.position))
            elif isinstance(block, CodedBlock):
                coded.append(block._replace(positions=n_before + block.positions))
            else:
                splines.append(block._replace(positions=n_before + block.positions))
        basis = self.basis and self.basis.embedded(np.arange(n_before), n_before + n)
        all_owners = None if self.owners is None else np.r_[self.owners, np.broadcast_to(owners, n)]
        return Design(
            self.n_rows, n_before + n, dense, coded, self.rows, basis, splines, all_owners
        )

    def take(self, positions: Indices) -> "Design":
        """Return the rows at `positions`. Fewer rows than there were are views, not copies."""
        source_rows = positions if self.rows is None else self.rows[positions]

        def narrow(values: Array) -> Array:
            # The core reads an array through `rows` only if it is longer than the design.
            if self.rows is not None and len(values) == self.n_rows:
                return values[positions]
            return values if len(values) > len(positions) else values[source_rows]

        return self._with_arrays(narrow, len(positions), source_rows)

    def compacted(self) -> "Design":
        """Return the same design, without its hold on rows that it does not use."""
        return self._with_arrays(self.used, self.n_rows, None)

    def with_curves_stored(self, most_entries: int) -> "Design":
        """Return the same design with its splines as numeric columns, which are quicker to read.

        They stay as they are if some are by a factor, or if they would take more than
        `most_entries` numbers.
        """
        if not self.splines or any(block.n_cells > 1 for block in self.splines):
            return self
        positions = np.unique(np.concatenate([block.positions for block in self.splines]))
        if self.n_rows * len(positions) > most_entries:
            return self
        columns = np.asfortranarray(self.select(positions).to_dense())
        dense = [*self.dense, *map(DenseColumn, positions.tolist(), columns.T)]
        return Design(
            self.n_rows,
            self._n_original_columns,
            dense,
            self.coded,
            self.rows,
            self.basis,
            (),
            self.owners,
        )

    def _with_arrays(
        self, change: Callable[[Array], Array], n_rows: int, rows: Indices | None
    ) -> "Design":
        """Return the design that has `change` applied to every array with a value for each row."""

        def changed(values: Array | None) -> Array | None:
            return None if values is None else change(values)

        dense = [DenseColumn(column.position, changed(column.values)) for column in self.dense]
        coded = [
            block._replace(codes=change(block.codes), multiplier=changed(block.multiplier))
            for block in self.coded
        ]
        splines = [
            block._replace(
                variables=tuple(map(change, block.variables)),
                codes=changed(block.codes),
                multiplier=changed(block.multiplier),
            )
            for block in self.splines
        ]
        n_columns = self._n_original_columns
        return Design(n_rows, n_columns, dense, coded, rows, self.basis, splines, self.owners)

    def select(self, columns: Indices) -> "Design":
        """Return some of the design's own columns, in the order given, with factors still coded."""
        owners = None if self.owners is None else self.owners[columns]
        return self._of_columns(columns, None, owners)

    def _of_columns(
        self, columns: Indices, basis: Basis | None, owners: Indices | None
    ) -> "Design":
        new_position = np.full(self._n_original_columns, -1)
        new_position[columns] = np.arange(len(columns))
        dense = [
            DenseColumn(int(new_position[j]), values)
            for j, values in self.dense
            if new_position[j] >= 0
        ]
        coded = [
            block._replace(
                positions=new_position[block.positions[kept]],
                cells=None if block.cells is None else block.cells[kept],
                contrast=None if block.cells is not None else block.contrast[:, kept],
            )
            for block in self.coded
            if len(kept := np.flatnonzero(new_position[block.positions] >= 0))
        ]
        splines = [
            block._replace(
                positions=new_position[block.positions[kept]], contrast=block.contrast[:, kept]
            )
            for block in self.splines
            if len(kept := np.flatnonzero(new_position[block.positions] >= 0))
        ]
        return Design(self.n_rows, len(columns), dense, coded, self.rows, basis, splines, owners)

    def used(self, values: Array) -> Array:
        """Return one of the blocks' arrays on the design's own rows."""
        return values if len(values) == self.n_rows else values[self.rows]

    def matvec(self, coefs: Floats) -> Floats:
        """Return Xβ. For a matrix with a β in each row, return a contiguous column for each."""
        slots = self.spread(coefs)
        out = np.empty((*coefs.shape[:-1], self.n_rows))
        for_each(lambda at: self.multiply(at, slots, out[..., at]), self.chunks)
        return out.T

    def spread(self, coefs: Floats) -> Floats:
        """Return Sβ, the coefficient of each slot, for a vector or for each row of a matrix."""
        return np.ascontiguousarray(self.slots.spread(coefs.T).T)

    def multiply(self, at: slice, slots: Floats, out: Floats) -> None:
        """Write some rows' products with `spread` coefficients to `out`."""
        if slots.ndim == 1:
            return self.native.matvec(at.start, at.stop, slots, out)
        for slot_coefs, products in zip(slots, out, strict=True):
            if slot_coefs.any():
                self.native.matvec(at.start, at.stop, slot_coefs, products)
            else:
                products[:] = 0

    def transpose_matvec(self, values: Floats) -> Floats:
        """Return X' times `values`."""
        return self.slots.gather(self._accumulate(values, None))

    def precise_transpose_matvec(self, values: Floats) -> Floats:
        """Return X' times `values`, correctly rounded however much its terms cancel."""
        halves = np.zeros((2, self.slots.n_slots))
        self.native.precise_transpose_matvec(values, halves)
        return self.slots.gather(halves[0] + halves[1])

    def sandwich(self, weights: Floats) -> Floats:
        """Return X' diag(`weights`) X, as an array."""
        return self.dense_gram(self._accumulate(None, weights))

    def gram(self, weights: Floats) -> Information:
        """Return X' diag(`weights`) X, in whichever form suits the design."""
        return self.unpack_gram(self._accumulate(None, weights))

    def normal_equations(self, values: Floats, weights: Floats) -> tuple[Floats, Information]:
        """Return `transpose_matvec` and `gram` from one pass."""
        sums = self._accumulate(values, weights)
        return self.unpack_vector(sums), self.unpack_gram(sums)

    def _accumulate(self, values: Floats | None, weights: Floats | None) -> Floats:
        """Return Uᵀv and then the packed UᵀWU, as one vector. Either argument may be None."""
        if any(part is not None and len(part) != self.n_rows for part in (values, weights)):
            raise ValueError("A vector needs one value for each row.")

        def add_chunk(at: slice) -> Floats:
            sums = np.zeros(self.sums_size(weights is not None))
            chunk_values = None if values is None else values[at]
            chunk_weights = None if weights is None else weights[at]
            self.native.accumulate(at.start, at.stop, chunk_values, chunk_weights, sums)
            return sums

        return sum_over(add_chunk, self.chunks)

    def sums_size(self, with_gram: bool) -> int:
        """Return the length of the core's sums: one for each slot, then the packed Gram."""
        return self.slots.n_slots + (self.native.packed_size if with_gram else 0)

    def unpack_vector(self, sums: Floats) -> Floats:
        """Return Xᵀv from the core's sums."""
        return self.slots.gather(sums[: self.slots.n_slots])

    def dense_gram(self, sums: Floats) -> Floats:
        """Return XᵀWX as an array, from the core's sums."""
        return self.gram_block(sums, self.slots, self.slots)

    def unpack_gram(self, sums: Floats) -> Information:
        """Return XᵀWX from the core's sums, in blocks if there is a wide factor."""
        if (wide := self.wide_factor) is None:
            return DenseInformation(self.dense_gram(sums))
        rest = self.slots.among(wide.rest)
        squares = np.empty(self.slots.n_slots)
        self.native.unpack_diagonal(sums[len(squares) :], squares)
        levels = SlotMap(len(squares), self.slots.picks[wide.levels])
        corner = self.gram_block(sums, rest, rest)
        border = self.gram_block(sums, levels, rest)
        return SchurInformation(wide.rest, wide.levels, corner, border, levels.gather(squares))

    def gram_block(self, sums: Floats, down: SlotMap, across: SlotMap) -> Floats:
        """Return the Gram's entries between two sets of coefficients, from the core's sums."""
        rows = down.read
        columns = across.read
        block = np.empty((len(rows), len(columns)))
        self.native.unpack_gram(sums[down.n_slots :], rows, columns, block)
        return block if across.matrix is None else across.combine(down.combine(block).T).T

    @cached_property
    def wide_factor(self) -> WideFactor | None:
        """The factor of most levels, if it has so many that a Gram should eliminate them."""
        # Only plain indicators have a diagonal Gram, so other blocks count as having no size.
        sizes = [
            len(block.positions) * (block.cells is not None and block.multiplier is None)
            for block in self.coded
        ]
        if max(sizes, default=0) < LEAST_LEVELS_ELIMINATED or self.owners is not None:
            return None
        block = sizes.index(max(sizes))
        picks = self.slots.picks
        first = self.n_dense_slots + sum(earlier.n_cells for earlier in self.coded[:block])
        slots = slice(first, first + self.coded[block].n_cells)
        inside = (picks >= slots.start) & (picks < slots.stop)
        return WideFactor(block, slots, np.flatnonzero(inside), np.flatnonzero(~inside))

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """Return x' `matrix` x for each row x. The matrix must be symmetric."""
        return self._slot_quadratic_forms(self.slots.spread(self.slots.spread(matrix).T))

    def variances(self, covariance: Covariance) -> Floats:
        """Return the variance of each row times the coefficients."""
        if isinstance(covariance, DenseCovariance) or (wide := self.wide_factor) is None:
            return self.quadratic_forms(covariance.dense())
        # A row has one level, so the covariances between different levels are never needed.
        units = np.zeros((self.n_columns, len(wide.rest)))
        units[wide.rest, np.arange(len(wide.rest))] = 1
        others = self.slots.among(wide.rest).without(wide.slots)
        border = self.slots.spread(others.spread(covariance.times(units).T).T)
        diagonal = np.zeros(self.slots.n_slots)
        diagonal[self.slots.picks[wide.levels]] = covariance.diagonal()[wide.levels]
        return self._slot_quadratic_forms(border, wide.block, diagonal[wide.slots])

    def _slot_quadratic_forms(
        self, matrix: Floats, block: int = -1, diagonal: Floats | None = None
    ) -> Floats:
        """Return uᵀ `matrix` u for each row u of U. One `block` may give only its `diagonal`."""
        matrix = np.ascontiguousarray(matrix)
        out = np.empty(self.n_rows)

        def fill(at: slice) -> None:
            self.native.quadratic_forms(at.start, at.stop, matrix, out[at], block, diagonal)

        for_each(fill, self.chunks)
        return out

    def to_dense(self, at: slice = slice(None)) -> Floats:
        """Form consecutive rows as an array."""
        start, stop, _ = at.indices(self.n_rows)
        slots = self.slots
        if slots.matrix is None:
            position = np.full(slots.n_slots, -1)
            width = self.n_columns
            position[slots.picks] = np.arange(width)
        else:
            position = np.arange(slots.n_slots)
            width = slots.n_slots
        out = np.zeros((stop - start, width))
        self.native.expand(start, stop, position, out)
        return out if slots.matrix is None else np.ascontiguousarray(out @ slots.matrix)


def _margins(block: SplineBlock) -> list[tuple[Array, Floats, Floats]]:
    """Return the values, knots and polynomial pieces of each of a spline's variables."""
    pairs = zip(block.variables, block.bases, strict=True)
    return [(values, basis.knots, basis.pieces) for values, basis in pairs]
