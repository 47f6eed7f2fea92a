"""How crossed factors are held, so that they cost about what their columns would as numbers.

The core works on every cell of a coded block, and on every pair of blocks. Ten crossed flags have
1,024 cells for their one column. So cells without a column are pooled into one, and where codes
would save nothing a factor is spelt out: its coding's columns multiply the rest, as numbers do.
"""

import itertools
import math
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices, Matrix
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data.columns import code_type
from glmnet_bridge.formula.terms.blocks import Block, Cells, Numeric, Score
from glmnet_bridge.formula.terms.contrasts import MOST_DENSE_ENTRIES, Coding, indicators

_FEW_INDICATORS = 4  # are quicker as dense columns, of a byte for each row, than as a block
_MOST_CELLS_PER_CONTRAST = 4

Codings = dict[tuple[str, int], Coding]  # by each factor's name and number of levels


class Crossing(NamedTuple):
    """For each factor, its scores if it is spelt out, or else None; and the cells of the others."""

    scores: tuple[list[Score] | None, ...]
    coded: Cells | None

    @classmethod
    def of(cls, codings: Codings, with_numbers: bool, compact: bool) -> "Crossing":
        compact = compact and (with_numbers or len(codings) > 1)
        coded = _worth_coding(codings, with_numbers) if compact else codings
        scores = [
            None if (name, n_levels) in coded else _scores(name, n_levels, coding)
            for (name, n_levels), coding in codings.items()
        ]
        cells = _cells(coded) if coded else None
        return cls(tuple(scores), _pooled(cells) if cells and compact else cells)

    def blocks(self, grid: Indices, numeric: Numeric) -> list[Block]:
        """Return the blocks of the columns at `grid`, which has an axis for each factor."""
        choices: list[Iterable[tuple[slice | int, Score | None]]] = [
            [(slice(None), None)] if each is None else enumerate(each) for each in self.scores
        ]
        blocks = []
        for choice in itertools.product(*choices):
            at, scores = zip(*choice, strict=True)
            positions = grid[at].flatten(order="F") if self.coded else int(grid[at])
            blocks.append(Block(positions, numeric, tuple(filter(None, scores)), self.coded))
        return blocks


def _width(codings: Codings) -> int:
    return math.prod(len(coding.suffixes) for coding in codings.values())


def _count_cells(codings: Codings) -> int:
    return math.prod(size for _, size in codings)


def _are_indicators(codings: Codings) -> bool:
    return all(coding.cells is not None for coding in codings.values())


def _worth_coding(codings: Codings, with_numbers: bool) -> Codings:
    """Choose the factors to keep as codes. The others are spelt out."""
    if _are_indicators(codings):
        return codings if _width(codings) > (1 if with_numbers else _FEW_INDICATORS) else {}
    # Other contrasts use every cell, so none can be pooled.
    wide = {key: coding for key, coding in codings.items() if len(coding.suffixes) > 1}
    return wide if _count_cells(wide) <= _MOST_CELLS_PER_CONTRAST * _width(wide) else {}


def _scores(name: str, n_levels: int, coding: Coding) -> list[Score]:
    if coding.cells is not None:
        return [Score(name, np.arange(n_levels) == cell) for cell in coding.cells]
    matrix = coding.matrix if isinstance(coding.matrix, np.ndarray) else coding.matrix.toarray()
    return [Score(name, _narrowed(column)) for column in matrix.T]


def _narrowed(column: Array) -> Array:
    """Hold signs in bytes: their products cannot overflow."""
    return column.astype(np.int8 if set(column.tolist()) <= {-1, 0, 1} else np.float64)


def _cells(codings: Codings) -> Cells:
    """Return the cells that the product of some codings indicates, or else its contrast matrix."""
    if not _are_indicators(codings):
        return Cells(tuple(codings), _count_cells(codings), contrast=_contrast(codings))
    cells = np.zeros(1, np.int64)
    stride = 1
    for (_, size), coding in codings.items():
        cells = (np.c_[coding.cells] * stride + cells).ravel()
        stride = stride * size
    return Cells(tuple(codings), stride, cells)


def _contrast(codings: Codings) -> Matrix:
    from scipy import sparse

    matrices = [
        coding.matrix if coding.cells is None else indicators(coding.cells, size)
        for (_, size), coding in codings.items()
    ]
    if (entries := math.prod(matrix.size for matrix in matrices)) > MOST_DENSE_ENTRIES:
        term = ":".join(name for name, _ in codings)
        raise DataError(
            f"{term!r} has too many cells for its contrasts: they need {entries:,} entries, over "
            f"the limit of {MOST_DENSE_ENTRIES:,}. Use Treatment."
        )
    return reduce(lambda fast, slow: sparse.kron(slow, fast, format="csr"), matrices)


def _pooled(cells: Cells) -> Cells:
    """Give one code, the last, to all the cells that no column indicates."""
    if cells.indicated is None or cells.count <= len(cells.indicated) + 1:
        return cells
    width = len(cells.indicated)
    pooling: Array = np.full(cells.count, width, code_type(width + 1))
    pooling[cells.indicated] = np.arange(width)
    return Cells(cells.factors, width + 1, np.arange(width), pooling=pooling)
