"""The two kinds of block that a design is made of.

The core reads their arrays in place: one-dimensional, of any stride, and of type float64, float32,
bool or any integer, in native byte order.
"""

from typing import Any, NamedTuple

from glmnet_bridge._typing import Array, Indices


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
