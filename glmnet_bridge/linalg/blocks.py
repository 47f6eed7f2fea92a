"""The kinds of block that a design is made of.

The core reads their arrays in place: one-dimensional, of any stride, and of type float64, float32,
bool or any integer, in native byte order.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.linalg.bsplines import BSplines


class DenseColumn(NamedTuple):
    """One numeric column, at `position` among the coefficients. `values=None` is the intercept."""

    position: int
    values: Array | None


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
