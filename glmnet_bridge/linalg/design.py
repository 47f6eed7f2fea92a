"""A design matrix that is never formed: dense columns and coded factors, read where they lie."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.slots import SlotMap
from glmnet_bridge.linalg.threads import for_each, row_chunks, sum_over


class Design:
    """A matrix of `n_rows` by `n_columns`, in blocks.

    Parameters
    ----------
    dense, coded : sequences of blocks
        Together they give each column once.
    rows : array of int, optional
        An array longer than `n_rows` is read at these positions, which saves copying it.
    basis : Basis, optional
        Stand for the working columns of this basis, of which there may be fewer.
    """

    def __init__(
        self,
        n_rows: int,
        n_columns: int,
        dense: Sequence[DenseColumn],
        coded: Sequence[CodedBlock],
        rows: Indices | None = None,
        basis: Basis | None = None,
    ) -> None:
        self.n_rows, self.dense, self.coded = n_rows, dense, coded
        self.rows, self.basis, self._given_columns = rows, basis, n_columns
        n_derived = 0 if basis is None else len(basis.replaced)
        self.slots = SlotMap.of(n_columns, dense, coded, n_derived)
        shift, derived = np.zeros(len(dense) + n_derived), None
        if basis is not None:
            shift[: len(dense)] = basis.shift[[column.position for column in dense]]
            if n_derived:
                derived = np.ascontiguousarray(self.slots.spread(basis.recipes.T).T)
            if n_derived or len(basis.kept) < n_columns:
                self.slots = self.slots.with_derived(basis.replaced, len(dense), basis.kept)
        self.n_columns = len(self.slots.picks)
        self.native = native.Design(
            n_rows,
            [column.values for column in dense],
            [(block.codes, block.n_cells, block.multiplier) for block in coded],
            rows,
            shift,
            derived,
        )
        # A chunk must be worth the Gram that it fills and adds.
        self.chunks = row_chunks(n_rows, at_least=self.native.packed_size // (8 + len(dense)))

    @classmethod
    def from_array(cls, matrix: Array) -> "Design":
        """View the columns of a two-dimensional array."""
        dense = [DenseColumn(*column) for column in enumerate(matrix.T)]
        return cls(len(matrix), len(dense), dense, [])

    def __reduce__(self) -> tuple[Any, ...]:
        parts = (self.n_rows, self._given_columns, self.dense, self.coded, self.rows, self.basis)
        return Design, parts

    def rebased(self, basis: Basis | None) -> "Design":
        """Return the same rows in the working columns of `basis`."""
        return Design(self.n_rows, self._given_columns, self.dense, self.coded, self.rows, basis)

    def take(self, positions: Indices) -> "Design":
        """Return the rows at `positions`. Fewer rows than there were are views, not copies."""
        through = positions if self.rows is None else self.rows[positions]

        def narrow(values: Array) -> Array:
            if self.rows is not None and len(values) == self.n_rows:
                return values[positions]
            return values if len(values) > len(positions) else values[through]

        return self._with_arrays(narrow, len(positions), through)

    def compacted(self) -> "Design":
        """Return the same design, without its hold on rows that it does not use."""
        return self._with_arrays(self.used, self.n_rows, None)

    def _with_arrays(
        self, change: Callable[[Array], Array], n_rows: int, rows: Indices | None
    ) -> "Design":
        def changed(values: Array | None) -> Any:
            return None if values is None else change(values)

        dense = [DenseColumn(column.position, changed(column.values)) for column in self.dense]
        coded = [
            block._replace(codes=change(block.codes), multiplier=changed(block.multiplier))
            for block in self.coded
        ]
        return Design(n_rows, self._given_columns, dense, coded, rows, self.basis)

    def select(self, columns: Indices) -> "Design":
        """Return some of the design's own columns, in the order given, with factors still coded."""
        place = np.full(self._given_columns, -1)
        place[columns] = np.arange(len(columns))
        dense = [DenseColumn(int(place[j]), values) for j, values in self.dense if place[j] >= 0]
        coded = [
            block._replace(
                positions=place[block.positions[at]],
                cells=None if block.cells is None else block.cells[at],
                contrast=None if block.cells is not None else block.contrast[:, at],
            )
            for block in self.coded
            if len(at := np.flatnonzero(place[block.positions] >= 0))
        ]
        return Design(self.n_rows, len(columns), dense, coded, self.rows)

    def used(self, values: Array) -> Array:
        """Return one of the blocks' arrays on the design's own rows."""
        return values if len(values) == self.n_rows else values[self.rows]

    def matvec(self, coefs: Floats) -> Floats:
        """Return X times `coefs`."""
        slots, out = self.slots.spread(coefs), np.empty(self.n_rows)
        for_each(lambda at: self.native.matvec(at.start, at.stop, slots, out[at]), self.chunks)
        return out

    def transpose_matvec(self, values: Floats) -> Floats:
        """Return X' times `values`."""
        return self.accumulate(values, None)[0]

    def precise_transpose_matvec(self, values: Floats) -> Floats:
        """Return X' times `values`, correctly rounded however much its terms cancel."""
        halves = np.zeros((2, self.slots.n_slots))
        self.native.precise_transpose_matvec(values, halves)
        return self.slots.gather(halves[0] + halves[1])

    def sandwich(self, weights: Floats) -> Floats:
        """Return X' diag(`weights`) X."""
        return self.accumulate(None, weights)[1]

    def accumulate(self, values: Floats | None, weights: Floats | None) -> tuple[Floats, Any]:
        """Return `transpose_matvec` and `sandwich` (None without weights) from one pass."""
        if any(part is not None and len(part) != self.n_rows for part in (values, weights)):
            raise ValueError("A vector needs one value for each row.")

        def add_chunk(at: slice) -> Floats:
            sums = np.zeros(self.sums_size(weights is not None))
            v, w = (None if part is None else part[at] for part in (values, weights))
            self.native.accumulate(at.start, at.stop, v, w, sums)
            return sums

        return self.unpack(sum_over(add_chunk, self.chunks), weights is not None)

    def sums_size(self, with_gram: bool) -> int:
        """Return the length of the core's sums: one for each slot, then the packed Gram."""
        return self.slots.n_slots + (self.native.packed_size if with_gram else 0)

    def unpack(self, sums: Floats, with_gram: bool) -> tuple[Floats, Any]:
        """Turn the core's sums into a vector and a Gram (or None) over the coefficients."""
        slots = self.slots
        vector = slots.gather(sums[: slots.n_slots])
        if not with_gram:
            return vector, None
        picks = slots.picks if slots.matrix is None else np.arange(slots.n_slots)
        gram = np.empty((len(picks), len(picks)))
        self.native.unpack_gram(sums[slots.n_slots :], picks, gram)
        return vector, gram if slots.matrix is None else slots.gather(slots.gather(gram).T)

    def quadratic_forms(self, matrix: Floats) -> Floats:
        """Return x' `matrix` x for each row x. The matrix must be symmetric."""
        wide = np.ascontiguousarray(self.slots.spread(self.slots.spread(matrix).T))
        out = np.empty(self.n_rows)
        for_each(
            lambda at: self.native.quadratic_forms(at.start, at.stop, wide, out[at]), self.chunks
        )
        return out

    def to_dense(self, at: slice = slice(None)) -> Floats:
        """Form consecutive rows as an array."""
        start, stop, _ = at.indices(self.n_rows)
        slots = self.slots
        if slots.matrix is None:
            position, width = np.full(slots.n_slots, -1), self.n_columns
            position[slots.picks] = np.arange(width)
        else:
            position, width = np.arange(slots.n_slots), slots.n_slots
        out = np.zeros((stop - start, width))
        self.native.expand(start, stop, position, out)
        return out if slots.matrix is None else np.ascontiguousarray(out @ slots.matrix)
