"""The map S between a design's coefficients and the slots that the core works on.

The core sees a matrix U of numeric columns, indicators of cells and B-splines, and the design is
X = US. For a factor of three levels under treatment coding, U has three indicators, and S picks the
last two. Under another coding, S holds the contrast matrix.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.blocks import CodedBlock, SplineBlock

_Contrasts = list[tuple[int, CodedBlock | SplineBlock]]  # each with its first slot


class SlotMap:
    """A linear map S from coefficients to slots: the design is (a column for each slot) times S.

    Slots are the dense columns, then any derived ones, then every cell of every coded block, then
    every B-spline. Usually each coefficient has one slot, listed in `picks`, and `matrix` is None.
    Splines, and contrasts such as Helmert's, need S in full, as a sparse `matrix`.
    """

    def __init__(self, n_slots: int, picks: Indices, matrix: Any = None) -> None:
        self.n_slots = n_slots
        self.picks = picks
        self.matrix = matrix

    @classmethod
    def of(
        cls,
        n_columns: int,
        dense_positions: Indices,
        coded: Sequence[CodedBlock],
        splines: Sequence[SplineBlock],
        n_derived: int,
    ) -> "SlotMap":
        """Number the slots of some blocks, leaving `n_derived` for a basis's replaced columns."""
        picks = np.full(n_columns, -1, dtype=np.int64)
        picks[dense_positions] = np.arange(len(dense_positions))
        next_slot = len(dense_positions) + n_derived
        contrasts: _Contrasts = []
        for block in coded:
            if block.cells is None:
                contrasts.append((next_slot, block))
            else:
                picks[block.positions] = next_slot + block.cells
            next_slot += block.n_cells
        for spline in splines:
            contrasts.append((next_slot, spline))
            next_slot += spline.n_slots
        return cls(
            next_slot, picks, _sparse_map(next_slot, picks, contrasts) if contrasts else None
        )

    def with_derived(self, columns: Indices, first_slot: int, kept: Indices) -> "SlotMap":
        """Point `columns` at consecutive derived slots, then keep only the columns `kept`."""
        picks = self.picks.copy()
        picks[columns] = first_slot + np.arange(len(columns))
        if self.matrix is None:
            return SlotMap(self.n_slots, picks[kept])
        contrasts = self.matrix.multiply(picks < 0)
        matrix = (contrasts + _sparse_map(self.n_slots, picks, [])).tocsc()
        return SlotMap(self.n_slots, picks[kept], matrix[:, kept])

    def among(self, columns: Indices) -> "SlotMap":
        """Keep only some of the coefficients."""
        matrix = None if self.matrix is None else self.matrix[:, columns]
        return SlotMap(self.n_slots, self.picks[columns], matrix)

    def without(self, unused: slice) -> "SlotMap":
        """Close up a run of slots that no coefficient has."""
        left = np.r_[: unused.start, unused.stop : self.n_slots]
        matrix = None if self.matrix is None else self.matrix[left]
        return SlotMap(len(left), np.searchsorted(left, self.picks), matrix)

    @cached_property
    def read(self) -> Indices:
        """The slots that some coefficient has."""
        return self.picks if self.matrix is None else np.unique(self.matrix.indices).astype(int)

    def combine(self, of_read: Floats) -> Floats:
        """Return Sᵀ times a vector or matrix that has rows only for the slots that are `read`."""
        return of_read if self.matrix is None else self._of_read @ of_read

    @cached_property
    def _of_read(self) -> Any:
        return self.matrix[self.read].T

    def spread(self, coefs: Floats) -> Floats:
        """Return S times a vector or matrix."""
        if self.matrix is not None:
            return self.matrix @ coefs
        slots = np.zeros((self.n_slots, *coefs.shape[1:]))
        slots[self.picks] = coefs
        return slots

    def gather(self, slots: Floats) -> Floats:
        """Return S' times a vector or matrix."""
        return slots[self.picks] if self.matrix is None else self.matrix.T @ slots


def _sparse_map(n_slots: int, picks: Indices, contrasts: _Contrasts) -> Any:
    """Return S in full: a one for each coefficient that picks a slot, and each block's contrast."""
    from scipy import sparse

    picked = np.flatnonzero(picks >= 0)
    pieces = [(np.ones(len(picked)), picks[picked], picked)]
    for first, block in contrasts:
        rows, columns, values = _nonzero_entries(block.contrast)
        pieces.append((values, first + rows, block.positions[columns]))
    values, slots, columns = map(np.concatenate, zip(*pieces, strict=True))
    # SciPy would take longer to compress the columns than a small fit takes to use them.
    order = np.lexsort((slots, columns))
    starts = np.searchsorted(columns[order], np.arange(len(picks) + 1))
    return sparse.csc_array((values[order], slots[order], starts), shape=(n_slots, len(picks)))


def _nonzero_entries(matrix: Any) -> tuple[Indices, Indices, Floats]:
    """Return the row, column and value of each nonzero entry of a dense or sparse matrix."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    entries = matrix.tocoo()
    return entries.row, entries.col, entries.data
