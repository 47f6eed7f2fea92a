"""The kinds of block that a design is made of.

The core reads their arrays in place: one-dimensional, of any stride, and of type float64, float32,
bool or any integer, in native byte order.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.linalg.bsplines import BSplines


class DenseColumn(NamedTuple):
    """One numeric column, at `position` among the coefficients. `values=None` is the intercept."""

    position: int
    values: Array | None


class DenseRun(NamedTuple):
    """Numeric columns at consecutive positions from `position`, as the rows of a matrix."""

    position: int
    values: Array


class DenseColumns(Sequence[DenseColumn]):
    """Numeric columns in order of position, of which many are held together in runs."""

    def __init__(self, pieces: Iterable[DenseColumn | DenseRun]) -> None:
        self.pieces = sorted(pieces, key=lambda piece: piece.position)
        widths = [len(piece.values) if isinstance(piece, DenseRun) else 1 for piece in self.pieces]
        self._firsts = [0, *accumulate(widths)]
        shifts = np.subtract([piece.position for piece in self.pieces], self._firsts[:-1])
        self.positions: Indices = np.arange(len(self)) + np.repeat(shifts, widths)

    def __len__(self) -> int:
        return self._firsts[-1]

    def __iter__(self) -> Iterator[DenseColumn]:
        for piece in self.pieces:
            if isinstance(piece, DenseRun):
                yield from map(DenseColumn, count(piece.position), piece.values)
            else:
                yield piece

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return list(self)[at]
        at = range(len(self))[at]
        number = bisect_right(self._firsts, at) - 1
        piece = self.pieces[number]
        if isinstance(piece, DenseColumn):
            return piece
        within = at - self._firsts[number]
        return DenseColumn(piece.position + within, piece.values[within])


def pieces_of(dense: Sequence[DenseColumn]) -> Sequence[DenseColumn | DenseRun]:
    """Return some columns with their runs, if they have any, left whole."""
    return dense.pieces if isinstance(dense, DenseColumns) else dense


def positions_of(dense: Sequence[DenseColumn]) -> Indices:
    if isinstance(dense, DenseColumns):
        return dense.positions
    return np.array([column.position for column in dense], dtype=np.int64)


class CodedBlock(NamedTuple):
    """The columns of a factor, or of an interaction with factors, kept as one code for each row.

    Row i of the block is ``coding[codes[i]] * multiplier[i]``. The coding is either `cells` (column
    j indicates cell ``cells[j]``, as with treatment and full codings) or, when that is None,
    `contrast`: a dense or SciPy sparse matrix with a row for each cell.
    """

    positions: Indices
    codes: Array
    n_cells: int
    cells: Indices | None = None
    contrast: Any = None
    multiplier: Array | None = None


class SplineBlock(NamedTuple):
    """The columns of a spline, kept as its one or two `variables`.

    Row i of the block is the products of each variable's `bases`, the first varying fastest, within
    the cell ``codes[i]``, times `contrast` and ``multiplier[i]``. They are never stored.
    """

    positions: Indices
    variables: tuple[Array, ...]
    bases: tuple[BSplines, ...]
    contrast: Any
    codes: Array | None = None
    n_cells: int = 1
    multiplier: Array | None = None

    @property
    def n_slots(self) -> int:
        return self.n_cells * math.prod(map(len, self.bases))

    def as_bsplines(self, first: int) -> "SplineBlock":
        """Return the block with a column for each product of B-splines, from position `first`."""
        from scipy import sparse

        positions = first + np.arange(self.n_slots)
        return self._replace(
            positions=positions, contrast=sparse.eye_array(self.n_slots, format="csc")
        )
