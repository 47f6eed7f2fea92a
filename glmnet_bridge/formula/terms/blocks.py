"""The blocks of a layout, and their values on some rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Indices, Matrix
from glmnet_bridge.formula.data.columns import code_type
from glmnet_bridge.formula.data.rows import Rows, check_numbers
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn

Numeric = tuple[tuple[str, int | None], ...]  # factors, each with a column unless it has only one


@dataclass(frozen=True, eq=False)
class Score:
    """One column of a factor's coding, used as a number: its value at each level."""

    factor: str
    by_level: Array


@dataclass(frozen=True, eq=False)
class Cells:
    """Crossed factors with their numbers of levels, and their coding as in a `CodedBlock`.

    If there is a `pooling`, it gives the code of each cell of the crossing.
    """

    factors: tuple[tuple[str, int], ...]
    count: int
    indicated: Indices | None = None
    contrast: Matrix = None
    pooling: Array | None = None


class Block(NamedTuple):
    """A product of numeric columns and scores, alone or within the cells of `coded` factors."""

    positions: Any  # one position if nothing is coded, else an array
    numeric: Numeric
    scores: tuple[Score, ...] = ()
    coded: Cells | None = None


class BlockValues:
    """Computes blocks from each factor's numbers or codes, sharing what they have in common."""

    def __init__(self, values: Mapping[str, Array], rows: Rows, any_size: bool) -> None:
        self._values = values
        self._rows = rows
        self._any_size = any_size
        self._codes: dict[object, Array] = {}
        self._scores: dict[tuple[str, bytes], Array] = {}

    def dense(self, block: Block) -> DenseColumn:
        values = self._product(block) if block.scores else self._numbers(block.numeric)
        return DenseColumn(block.positions, values)

    def coded(self, block: Block) -> CodedBlock:
        cells = block.coded
        assert cells is not None
        return CodedBlock(
            block.positions,
            codes=self._cell_codes(cells),
            n_cells=cells.count,
            cells=cells.indicated,
            contrast=cells.contrast,
            multiplier=self._product(block),
        )

    def _product(self, block: Block) -> Array | None:
        numbers = self._numbers(block.numeric)
        if not block.scores:
            return numbers
        scores = reduce(np.multiply, map(self._score, block.scores))
        if numbers is None:
            return scores
        return np.multiply(self._on_used_rows(numbers), scores, dtype=np.float64)

    def _numbers(self, numeric: Numeric) -> Array | None:
        values = self._values
        if len(numeric) == 1 and numeric[0][1] is None:
            return values[numeric[0][0]]
        columns = [values[name] if at is None else values[name][:, at] for name, at in numeric]
        if len(columns) < 2:
            return columns[0] if columns else None
        result = np.ones(self._rows.n)
        with np.errstate(all="ignore"):
            for column in columns:
                result *= self._on_used_rows(column)
        check_numbers(":".join(name for name, _ in numeric), result, self._rows, self._any_size)
        return result

    def _on_used_rows(self, column: Array) -> Array:
        return column if len(column) == self._rows.n else column[self._rows.kept]

    def _score(self, score: Score) -> Array:
        key = score.factor, score.by_level.tobytes()
        if key not in self._scores:
            self._scores[key] = score.by_level[self._values[score.factor]]
        return self._scores[key]

    def _cell_codes(self, cells: Cells) -> Array:
        key = cells.factors if cells.pooling is None else cells
        if key not in self._codes:
            wide_enough = code_type(math.prod(size for _, size in cells.factors))
            codes = self._values[cells.factors[-1][0]]
            for name, size in cells.factors[-2::-1]:
                codes = codes.astype(wide_enough, copy=False) * size + self._values[name]
            self._codes[key] = codes if cells.pooling is None else cells.pooling[codes]
        return self._codes[key]
