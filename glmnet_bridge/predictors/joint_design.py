"""Fixed columns X beside grouped columns Z, and their products under a curvature W.

X is a `Design`, whose factors and splines stay coded. Z is sparse: each row has a few entries for
each grouping. With several linear predictors, each column of Z enters just one of them, and the
predictors that have any are stacked as in `linalg/stacked.py`.

Every row of Z has equally many nonzeros, its "slots": `(1 + x | a) + (1 | b)` has three. A "table"
here has the shape of the family's η: a vector, a column for each linear predictor, or the compact
vector of `linalg/parts.py`. To "pull back" a table is to multiply it by Xᵀ or Zᵀ, which turns a
gradient in η into one in the parameters. The "border" is ZᵀWX, the off-diagonal block of the
information.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.likelihoods.base import JointCurvature
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.absorption import (
    AbsorbedFactor,
    IterativeFactor,
    StackedFactor,
    indicator_products,
)
from glmnet_bridge.linalg.blocks import CodedBlock
from glmnet_bridge.linalg.bordered import DenseFactor, ExactFactor
from glmnet_bridge.linalg.crossed import CrossedFactor, Levels, Pattern
from glmnet_bridge.linalg.crossed_iterative import IterativeCrossedFactor, needs_iteration
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import LevelSums
from glmnet_bridge.linalg.parts import CompactParts, Parts
from glmnet_bridge.linalg.stacked import weigh
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.predictors.linear import LinearPredictor

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class GroupedBlock(NamedTuple):
    """The columns of one grouping: for each of its levels, a column for each of the `slopes`.

    A slope has a value for each row, or is None for an intercept. `predictors` says which linear
    predictor each enters.
    """

    codes: Indices
    n_levels: int
    slopes: tuple[Floats | None, ...]
    predictors: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.n_levels * len(self.slopes)


class GroupedColumns:
    """Z, from blocks of which the largest comes first."""

    def __init__(self, blocks: Sequence[GroupedBlock]) -> None:
        self.blocks = blocks
        self.n_rows = len(blocks[0].codes)
        self.size = sum(block.size for block in blocks)
        self.predictors = sorted({k for block in blocks for k in block.predictors})

    @cached_property
    def pattern(self) -> Pattern:
        return Pattern(self._levels)

    @cached_property
    def values(self) -> Floats:
        """The nonzeros of Z, by stacked row and slot. `pattern` says which columns they are in."""
        slopes = [slope for block in self.blocks for slope in block.slopes]
        predictors = [k for block in self.blocks for k in block.predictors]
        values = np.zeros((len(self.predictors), self.n_rows, len(slopes)))
        for slot, (slope, k) in enumerate(zip(slopes, predictors, strict=True)):
            values[self.predictors.index(k), :, slot] = 1 if slope is None else slope
        return values.reshape(-1, len(slopes))

    @cached_property
    def matrix(self) -> csr_array:
        return self.pattern.matrix(self.values)

    def add_to(self, table: Floats, effects: Floats) -> Floats:
        """Add Z times some effects to a table, in place."""
        stacked = self.pattern.times(self.values, effects)
        if table.ndim == 1:
            table[: self.n_rows] += stacked
        else:
            for k, values in zip(self.predictors, stacked.reshape(-1, self.n_rows), strict=True):
                table[:, k] += values
        return table

    def pull_back(self, table: Floats) -> Floats:
        """Return Zᵀ times a table."""
        return self.pattern.transpose_times(self.values, self.stacked(table))

    def stacked(self, table: Floats) -> Floats:
        """Return a table's entries in the predictors that have effects, as one long vector."""
        return table[: self.n_rows] if table.ndim == 1 else table.T[self.predictors].ravel()

    def coded_blocks(self) -> Iterator[CodedBlock]:
        """Yield Z as blocks of a `Design`, for a model of one linear predictor."""
        for block, start in zip(self.blocks, self.pattern.edges, strict=False):
            levels = np.arange(block.n_levels)
            for at, slope in enumerate(block.slopes):
                positions = start + at + len(block.slopes) * levels
                yield CodedBlock(positions, block.codes, block.n_levels, levels, None, slope)

    @property
    def _levels(self) -> list[Levels]:
        copies = len(self.predictors)
        return [
            Levels(codes if copies == 1 else np.tile(codes, copies), n_levels, len(slopes))
            for codes, n_levels, slopes, _ in self.blocks
        ]


class PredictorColumns(NamedTuple):
    """The columns of X that enter one linear predictor, and the places of their coefficients.

    The design is None for a lone intercept, such as a threshold.
    """

    predictor: int
    design: Design | None
    places: Indices


class FixedColumns:
    """X: the coefficients of a design's working columns, or only those `chosen` among them.

    If it `is_compact`, so are its tables.
    """

    def __init__(
        self,
        design: Design,
        linear: LinearPredictor,
        chosen: Mask | None = None,
        is_compact: bool = False,
    ) -> None:
        self.is_compact = is_compact
        self.design = design
        self.linear = linear
        self.n_coefs = linear.n_params(design)
        self.chosen = np.arange(self.n_coefs) if chosen is None else np.flatnonzero(chosen)
        self.size = len(self.chosen)

    def among(self, chosen: Mask) -> FixedColumns:
        """Keep some of the coefficients, and drop from the design the columns that have none."""
        if chosen.all():
            return self
        marks = np.zeros(self.n_coefs, bool)
        marks[self.chosen[chosen]] = True
        by_predictor = marks.reshape(-1, self.design.n_columns)
        is_used = by_predictor.any(axis=0)
        basis = self.design.basis
        columns = np.flatnonzero(is_used) if basis is None else basis.kept[is_used]
        if basis is not None and np.isin(columns, basis.replaced).any():
            # A replaced column is a residual on earlier columns, so none of them can be dropped.
            return FixedColumns(self.design, self.linear, marks, self.is_compact)
        design = self.design.select(columns).rebased(basis and basis.among(columns))
        return FixedColumns(design, self.linear, by_predictor[:, is_used].ravel(), self.is_compact)

    def times(self, coefs: Floats) -> Floats:
        """Return X times some coefficients, as a new table."""
        n_predictors = self.linear.n_predictors
        if not self.size:
            n_rows = self.design.n_rows
            if n_predictors == 1 or self.is_compact:
                return np.zeros(n_rows + n_predictors - 1)
            return np.zeros((n_predictors, n_rows)).T
        if self.size < self.n_coefs:
            padded = np.zeros(self.n_coefs)
            padded[self.chosen] = coefs
            coefs = padded
        if self.is_compact:
            return self.compact_parts.matvec(coefs)
        if self.design.owners is not None:
            return self._parts.matvec(coefs)
        return self.design.matvec(self.linear.table(coefs))

    def pull_back(self, table: Floats) -> Floats:
        """Return Xᵀ times a table."""
        if not self.size:
            return np.empty(0)
        if self.is_compact:
            return self.compact_parts.transpose_matvec(table)[self.chosen]
        by_predictor = np.atleast_2d(table.T)
        if self.design.owners is not None:
            return self._parts.transpose_matvec(by_predictor)[self.chosen]
        return self.linear.from_rows(self.design, by_predictor)[self.chosen]

    @cached_property
    def by_predictor(self) -> list[PredictorColumns]:
        if self.design.owners is not None:
            parts = self._parts
            return [
                PredictorColumns(k, parts.designs.get(k), at) for k, at in parts.positions.items()
            ]
        places = np.arange(self.n_coefs).reshape(len(self.linear.free), -1)
        pairs = zip(self.linear.free, places, strict=True)
        return [PredictorColumns(k, self.design, at) for k, at in pairs]

    @cached_property
    def compact_parts(self) -> CompactParts:
        return CompactParts(self.design, self.linear.n_predictors)

    @cached_property
    def _parts(self) -> Parts:
        return Parts(self.design, self.linear.n_predictors)


class JointDesign:
    """[X Z], whose parameters are the fixed coefficients and then the effects."""

    def __init__(self, fixed: FixedColumns, groups: GroupedColumns) -> None:
        self.fixed = fixed
        self.groups = groups
        self._level_sums: dict[tuple[Design, int], LevelSums] = {}

    def level_sums(self, design: Design, grouping: int) -> LevelSums:
        """Return what adds up one predictor's design within a grouping's levels."""
        if (design, grouping) not in self._level_sums:
            block = self.groups.blocks[grouping]
            self._level_sums[design, grouping] = LevelSums(design, block.codes, block.n_levels)
        return self._level_sums[design, grouping]

    @cached_property
    def dense_fixed(self) -> Floats | None:
        """X as an array, if it is all numeric and Z is the indicators of several groupings.

        One pass then gives its sums within all the groupings, where `level_sums` takes one each.
        """
        fixed = self.fixed
        blocks = self.groups.blocks
        is_numeric = not (fixed.design.coded or fixed.design.splines)
        are_indicators = all(block.slopes[0] is None and len(block.slopes) == 1 for block in blocks)
        is_whole = fixed.linear.n_predictors == 1 and fixed.size == fixed.n_coefs
        if is_numeric and are_indicators and is_whole and len(blocks) > 1:
            return fixed.design.to_dense()
        return None

    @cached_property
    def as_design(self) -> Design:
        """[X Z] as one design, with all of X's columns, for a model of one linear predictor."""
        return self.fixed.design.beside(list(self.groups.coded_blocks()), self.groups.size)


class WeightedDesign:
    """Products of X and Z under the curvature W of independent rows. Each is found only once."""

    def __init__(self, design: JointDesign, curvature: JointCurvature) -> None:
        self.design = design
        self.curvature = curvature

    @cached_property
    def weights(self) -> Floats:
        """W among the stacked predictors."""
        entry = self.curvature.by_row().entry
        predictors = self.design.groups.predictors
        if len(predictors) == 1:
            return entry(predictors[0], predictors[0])
        return np.array([[entry(min(j, k), max(j, k)) for k in predictors] for j in predictors])

    @cached_property
    def blocks(self) -> tuple[Floats, Floats]:
        """XᵀWX and ZᵀWX."""
        fixed = self.design.fixed
        groups = self.design.groups
        if not fixed.size:
            return np.empty((0, 0)), np.empty((groups.size, 0))
        if self.design.dense_fixed is not None:
            return indicator_products(groups.pattern, self.design.dense_fixed, self.weights)
        border = np.empty((groups.size, fixed.n_coefs))
        slots = [
            (grouping, slot)
            for grouping, block in enumerate(groups.blocks)
            for slot in range(len(block.slopes))
        ]
        parts = fixed.by_predictor
        if isinstance(self.curvature, Intervals):  # one pass serves all the thresholds
            parts = [part for part in parts if part.predictor == 0]
            for grouping, slot in slots:
                self._fill_gaps(border, self.curvature, grouping, slot)
        tasks = [(part, grouping, slot) for part in parts for grouping, slot in slots]
        grams = list(parallel_map(lambda task: self._fill_border(border, *task), tasks))
        gram = next((matrix for matrix in grams if matrix is not None), None)
        if gram is None:
            gram = self.curvature.gram(fixed.design).dense()
        if fixed.size == fixed.n_coefs:
            return gram, border
        return gram[np.ix_(fixed.chosen, fixed.chosen)], border[:, fixed.chosen]

    @cached_property
    def effects_gram(self) -> csr_array | Floats:
        """ZᵀWZ."""
        groups = self.design.groups
        return groups.matrix.T.tocsr() @ groups.pattern.matrix(weigh(self.weights, groups.values))

    def exact_factor(self, loadings: Floats | None, values: Floats, prior: Floats) -> ExactFactor:
        """Factor ΛᵀZᵀWZΛ + P, given Λ's block of `loadings` and each row's `values` of ZΛ."""
        groups = self.design.groups
        factor = IterativeCrossedFactor if needs_iteration(groups.pattern) else CrossedFactor
        return factor(groups.pattern, values, weigh(self.weights, values), prior)

    def iterative_factor(self, prior: Floats) -> IterativeFactor:
        """Prepare to solve with ZᵀWZ + P, where Z holds only indicators."""
        groups = self.design.groups
        if self.weights.ndim == 1:
            return AbsorbedFactor(groups.pattern, self.weights, prior)
        return StackedFactor(groups.pattern, groups.matrix, self.weights, prior)

    def _fill_gaps(self, border: Floats, intervals: Intervals, grouping: int, slot: int) -> None:
        """Write the block of ZᵀWX for one slope of a grouping and the gaps between thresholds."""
        parts = self.design.fixed.compact_parts
        if not len(parts.constants):
            return
        block = self.design.groups.blocks[grouping]
        columns, _ = self.design.groups.pattern.spans[grouping]
        out = border[columns][slot :: len(block.slopes)]
        of_gaps = intervals.level_border(block.codes, block.n_levels, block.slopes[slot])
        out[:, parts.of_constants] = of_gaps[:, parts.constants]

    def _fill_border(
        self, border: Floats, part: PredictorColumns, grouping: int, slot: int
    ) -> Floats | None:
        """Write the block of ZᵀWX for one slope of a grouping and one predictor's columns.

        With one linear predictor, an intercept's sums within levels also give XᵀWX, which is then
        returned to save a pass over the rows. Otherwise return None.
        """
        block = self.design.groups.blocks[grouping]
        slope = block.slopes[slot]
        weights = self.curvature.by_row().entry(*sorted([block.predictors[slot], part.predictor]))
        weights = weights if slope is None else weights * slope
        columns, _ = self.design.groups.pattern.spans[grouping]
        out = border[columns][slot :: len(block.slopes)]
        if part.design is None:
            out[:, part.places[0]] = np.bincount(block.codes, weights, block.n_levels)
            return None
        level_sums = self.design.level_sums(part.design, grouping)
        sums = level_sums.sums(weights)
        if self.design.fixed.linear.n_predictors > 1:
            out[:, part.places] = level_sums.border(sums)
            return None
        out[:] = level_sums.border(sums)
        return level_sums.gram(sums) if slope is None else None


class DenselyWeightedDesign(WeightedDesign):
    """The same for rows that depend on one another. W then links levels, so ZᵀWZ is dense."""

    @cached_property
    def blocks(self) -> tuple[Floats, Floats]:
        fixed = self.design.fixed
        columns = self._gram[:, fixed.chosen]
        return columns[fixed.chosen], columns[fixed.n_coefs :]

    @cached_property
    def effects_gram(self) -> Floats:
        n_coefs = self.design.fixed.n_coefs
        return self._gram[n_coefs:, n_coefs:]

    def exact_factor(self, loadings: Floats | None, values: Floats, prior: Floats) -> ExactFactor:
        by_level = self.design.groups.pattern.by_level
        gram = self.effects_gram
        if loadings is not None:
            gram = by_level(loadings.T, by_level(loadings.T, gram).T)
        return DenseFactor(gram + np.diag(prior))

    @cached_property
    def _gram(self) -> Floats:
        return self.curvature.gram(self.design.as_design).dense()
