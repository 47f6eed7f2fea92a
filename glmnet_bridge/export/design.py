"""A formula's design, described only through its products with coefficients."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import reduce

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.export import arithmetic, graph
from glmnet_bridge.export.graph import OpNode, Pieces
from glmnet_bridge.export.products import column, outer, times
from glmnet_bridge.export.tracing import FactorTracer
from glmnet_bridge.export.variables import Variables
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.terms.blocks import Block, Cells
from glmnet_bridge.formula.terms.groupings import Grouping
from glmnet_bridge.formula.terms.layout import Layout, RandomTerm
from glmnet_bridge.formula.terms.smooths import SmoothTerm
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.bsplines import ORDER, BSplines

# A column whose mean adds more than this would lose digits to the intercept, so it is centred.
_MOST_CANCELLED = 1e3


class SymbolicDesign:
    """Each factor's numbers or codes, and each grouping's codes."""

    def __init__(self, spec: DesignSpec, variables: Variables) -> None:
        self._spec = spec
        self._variables = variables
        self.n_columns = len(spec.column_names)
        self.owners = spec.layout.owners
        self._factors: dict[str, OpNode] = {}
        for name, factor in spec.factors.items():
            tracer = FactorTracer(factor, spec, variables)
            levels = factor.levels
            self._factors[name] = tracer.numbers() if levels is None else tracer.codes(levels, True)
        with_columns = {
            name: grouping for name, grouping in spec.groupings.items() if grouping.parts
        }
        self._groupings = {
            name: self._grouping(grouping) for name, grouping in with_columns.items()
        }
        for term in spec.layout.absorbed:
            is_seen = np.arange(term.n_levels + 1) < term.n_levels
            variables.require(term.call, graph.take(self._groupings[term.call.grouping], is_seen))
        self._columns: dict[int, OpNode] = {}

    def times(self, coefs: Floats, shift: Floats | None = None) -> OpNode:
        """Multiply the first columns, less any `shift`, by a matrix with a row for each."""
        coefs = np.pad(coefs, [(0, self.n_columns - len(coefs)), (0, 0)])
        return self._times(self._spec.layout, coefs, shift)

    def working_times(self, basis: Basis, coefs: Floats) -> OpNode:
        """Multiply the working columns of a basis by a matrix with a row for each."""
        original = basis.to_original(coefs)
        is_large = np.abs(basis.shift[:, None] * original).max(axis=1, initial=0) > _MOST_CANCELLED
        if not is_large.any():
            return self.times(original)
        shift = np.where(is_large, basis.shift, 0.0)
        combinations = basis.combinations.copy()
        # Move the shift into each recipe's intercept in exact arithmetic, since its terms cancel.
        for combination in combinations:
            moved = (
                Fraction(combination[at]) * Fraction(shift[at]) for at in np.flatnonzero(shift)
            )
            combination[basis.intercept] = sum(moved, Fraction(combination[basis.intercept]))
        rest = replace(basis, shift=basis.shift - shift, combinations=combinations)
        return self.times(rest.to_original(coefs), shift)

    def column(self, at: int) -> OpNode:
        if at not in self._columns:
            self._columns[at] = self.times(np.eye(at + 1, 1, -at))
        return self._columns[at]

    def _times(self, layout: Layout, coefs: Floats, shift: Floats | None = None) -> OpNode:
        used = np.count_nonzero(coefs, axis=1)
        blocks = [block for block in layout.blocks if used[block.positions].any()]
        parts = [
            *self._dense([block for block in blocks if block.coded is None], coefs, shift),
            *(self._coded(block, block.coded, coefs) for block in blocks if block.coded),
            *(self._smooth(term, coefs) for term in layout.smooths if used[term.positions].any()),
            *(part for term in layout.grouped for part in self._grouped(term, coefs)),
        ]
        return graph.total(parts, coefs.shape[1])

    def _dense(self, blocks: list[Block], coefs: Floats, shift: Floats | None) -> Iterator[OpNode]:
        """Yield the numeric blocks' products. The columns of one factor are multiplied at once."""
        by_factor: dict[str, Floats] = {}
        columns = []
        rows = []
        for block in blocks:
            row = coefs[block.positions]
            centre = 0 if shift is None else shift[block.positions]
            match block.numeric:
                case [(name, int(at))] if not (block.scores or centre):
                    shape = self._factors[name].width, len(row)
                    by_factor.setdefault(name, np.zeros(shape))[at] += row
                case _:
                    columns.append(self._multiplier(block) - centre)
                    rows.append(row)
        if columns:
            yield times(graph.stack(columns), np.array(rows))
        yield from (
            times(self._factors[name], factor_coefs) for name, factor_coefs in by_factor.items()
        )

    def _multiplier(self, block: Block) -> OpNode:
        numbers = [column(self._factors[name], at or 0) for name, at in block.numeric]
        scores = [_of_level(self._factors[score.factor], score.by_level) for score in block.scores]
        return graph.product(numbers + scores)

    def _coded(self, block: Block, cells: Cells, coefs: Floats) -> OpNode:
        """Return a coded block's product, as one look-up in a table of its cells' effects."""
        block_coefs = coefs[block.positions]
        if cells.indicated is None:
            table = cells.contrast @ block_coefs
        else:
            table = np.zeros((cells.count, block_coefs.shape[1]))
            table[cells.indicated] = block_coefs
        table = table if cells.pooling is None else table[cells.pooling]
        names, sizes = zip(*cells.factors, strict=True)
        code = self._factors[names[0]]
        if len(names) > 1:
            used = np.flatnonzero(table.any(axis=1))
            crossed = np.column_stack(np.unravel_index(used, sizes, order="F"))
            code = graph.cell([self._factors[name] for name in names], crossed)
            table = table[used]
        return self._multiplier(block) * _of_level(code, table)

    def _smooth(self, term: SmoothTerm, coefs: Floats) -> OpNode:
        call = term.call
        smooth = term.smooth
        margins = []
        for name, knots, period in zip(call.inputs, smooth.knots, call.periods, strict=True):
            x = self._factors[name]
            x = x if period is None else arithmetic.wrapped(x, 0.0, period)
            margins.append(graph.piecewise(x, _pieces(BSplines(knots))))
        basis = times(reduce(outer, reversed(margins)), smooth.basis.columns)
        curves = [times(basis, coefs[positions]) for positions in term.curves.values()]
        if call.by is None:
            return curves[0]
        by = self._factors[call.by]
        if term.levels is None:
            return by * curves[0]
        indicators = np.eye(len(curves), len(curves) + 1, dtype=bool)
        zeros = np.zeros(coefs.shape[1])
        chosen = (
            graph.where(graph.take(by, is_level), curve, zeros)
            for is_level, curve in zip(indicators, curves, strict=True)
        )
        return graph.total(chosen, coefs.shape[1])

    def _grouping(self, grouping: Grouping) -> OpNode:
        tracers = (FactorTracer(part, self._spec, self._variables) for part in grouping.parts)
        pairs = zip(tracers, grouping.levels, strict=True)
        codes = [tracer.codes(levels, all_seen=False) for tracer, levels in pairs]
        return codes[0] if len(codes) == 1 else graph.cell(codes, grouping.cells)

    def _grouped(self, term: RandomTerm, coefs: Floats) -> Iterator[OpNode]:
        count = len(term.slopes.column_names)
        span = term.positions
        for at, effects in enumerate(np.split(coefs[span.start : span.stop], count)):
            if effects.any():
                slope = self._times(term.slopes, np.eye(count, 1, -at))
                yield slope * _of_level(self._groupings[term.call.grouping], effects)


def _of_level(code: OpNode, table: Floats) -> OpNode:
    """Look up a level's row. One that was not seen has zeros."""
    return graph.take(code, np.concatenate([table, np.zeros((1, *table.shape[1:]))]))


def _pieces(splines: BSplines) -> Pieces:
    """Restate the table that the core reads, with a column for every B-spline."""
    origins, scales, *_ = splines.pieces.T
    count = len(origins)
    nonzero = splines.pieces[:, 2:].reshape(count, ORDER, ORDER)
    nonzero = nonzero * scales[:, None, None] ** np.arange(ORDER - 1, -1, -1)[:, None]
    coefs = np.zeros((count, ORDER, len(splines)))
    for piece, first in enumerate(np.clip(np.arange(count) - 1, 0, count - 3)):
        coefs[piece, :, first : first + ORDER] = nonzero[piece]
    return Pieces(splines.knots, origins, coefs)
