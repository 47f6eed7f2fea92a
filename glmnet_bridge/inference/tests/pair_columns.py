"""The columns by which a pair of variables is tested for an interaction.

The columns are products of a basis for each variable: Legendre polynomials in the rank of a numeric
predictor, or indicators of a factor's commonest levels. No row then has much leverage, so the score
test's p-values stay accurate when they are tiny, as they must be to survive a search of many pairs.

The data support only so many columns: one for every 15 observations or expected events, and at most
one for every 5 clusters. That `budget` is shared among the rows in proportion to their information.
Its total over a level or a cell is the number of columns that the level or cell can support.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.matched import fitted_frame
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.goodness import pearson_chi2
from glmnet_bridge.inference.tests.hypotheses import JointTest
from glmnet_bridge.inference.tests.score import NullFit, score_tests
from glmnet_bridge.linalg.blocks import CodedBlock, DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Status

Pair = tuple[str, str]
Refit = Callable[[Observations], tuple[Estimate, Family]]
_MOST_DEGREE = 3
_MOST_LEVELS = 25  # beyond which a factor's rarer levels are pooled
_INFORMATION_PER_COLUMN = 15  # observations, or expected events
_CLUSTERS_PER_COLUMN = 5
_MOST_EVENTS_PER_ROW = 100  # that count towards the budget
# The least budget for a level to get a slope of its own, and for a cell of two factors to be used.
_LEAST_LEVEL_BUDGET = 0.5
_LEAST_CELL_BUDGET = 0.4
_CODED_PER_DENSE = 16  # in sizing a batch, so many coded columns count as one dense column
_COLUMNS_IN_A_PASS = 48
_MOST_ENTRIES = 2**24


class PairColumns:
    """The columns that stand for each pair's interaction, on the rows of a fit."""

    def __init__(self, fit: NullFit, frame: ModelFrame) -> None:
        frame = fitted_frame(frame)
        information = _information(fit, frame)
        budget = information.sum() / _INFORMATION_PER_COLUMN
        if robust.is_clustered(fit.cov_type):
            budget = min(budget, robust.count_clusters(fit.data) / _CLUSTERS_PER_COLUMN)
        self._row_budgets = information * budget / information.sum()
        self._margin = cache(partial(_Margin.of, Scenario.of(frame), row_budgets=self._row_budgets))

    def tests(self, fit: NullFit, pairs: Sequence[Pair]) -> list[JointTest]:
        batches = _batches(map(self._product, pairs), len(self._row_budgets))
        return [test for batch in batches for test in _test_batch(fit, batch)]

    def added(self, fit: NullFit, pair: Pair, refit: Refit) -> NullFit | None:
        """Return the fit with a pair's columns, or None if that fails."""
        product = self._product(pair)
        part = cast(Observations, fit.data)
        rows = replace(part, design=part.design.beside(list(product.blocks(0)), product.width))
        try:
            estimate, family = refit(rows)
        except DataError:  # nothing is left to fit
            return None
        if estimate.status is not Status.CONVERGED or estimate.on_boundary:
            return None
        fit = fit._replace(data=rows, family=family, estimate=estimate)
        if fit.pearson_chi2 is None or not family.has_variance_function:
            return fit
        return fit._replace(pearson_chi2=pearson_chi2(rows, family, estimate))

    def _product(self, pair: Pair) -> "_Product":
        return _product(self._margin(pair[0]), self._margin(pair[1]), self._row_budgets)


def _information(fit: NullFit, frame: ModelFrame) -> Floats:
    """Return each row's effective sample size: its observations, or its expected events."""
    part = frame.observations
    family = fit.family
    eta = fit.estimate.linear_predictor(cast(Observations, fit.data).design, part.offset)
    counts = part.frequencies_or_ones()
    if family.has_variance_function:
        mean = family.mean(eta)
        if family.mean_range[0] < 0:
            return counts
        # μ² / φV(μ), with μ measured from the nearer end of its range. It is the expected count of
        # a Poisson response, about that of the rarer binary outcome, and small if y is skewed.
        dispersion = 1.0 if fit.pearson_chi2 is None else fit.pearson_chi2 / fit.df_resid
        nearest = np.minimum(mean, family.mean_range[1] - mean)
        with np.errstate(all="ignore"):
            events = np.nan_to_num(nearest**2 / family.variance(mean) / dispersion)
        # Only a count, whose dispersion is 1, can hold more than one observation's information.
        most_per_row = _MOST_EVENTS_PER_ROW if dispersion == 1 else 1
        return np.minimum(events * part.weights_or_ones(), counts * most_per_row)
    if family.outcome_labels is None and not family.joint_likelihood.is_relative:
        return counts
    curvature = family.joint_likelihood.evaluate(eta, part.response).curvature.by_row()
    # Of the linear predictors that the new columns enter, take the one with the least information.
    entered = range(1 if fit.estimate.linear.has_own_columns else len(family.predictors))
    return min((curvature.entry(k, k) for k in entered), key=np.sum)


class _Margin(NamedTuple):
    """One variable of a pair.

    A numeric predictor has mid-`ranks` from -1 to 1, and `size` is its highest degree. A factor, or
    a predictor with two values, has `codes` from the commonest level down, and `size` levels.
    """

    ranks: Floats | None
    codes: Indices | None
    size: int

    @classmethod
    def of(cls, rows: Scenario, name: str, row_budgets: Floats) -> "_Margin":
        column = rows.source.columns[name]
        is_factor = rows.variable(name).kind == "categorical"
        values = column.coded().values if is_factor else column.floats()
        codes = np.unique(values, return_inverse=True)[1]
        totals = np.bincount(codes, row_budgets)
        if not is_factor and len(totals) > 2:
            middles = (np.cumsum(totals) - totals / 2) / totals.sum()
            # Two margins of degree d give d² columns. Rows tied at the commonest value say nothing
            # of a curve's shape, so only the others' budget counts.
            degree = min(
                _MOST_DEGREE, len(totals) - 1, math.isqrt(int(row_budgets.sum() - totals.max()))
            )
            return cls((2 * middles - 1)[codes], None, max(degree, 1))
        order = np.argsort(-totals, kind="stable")
        count = min(max(int(np.count_nonzero(totals >= 1)), 1), _MOST_LEVELS)
        merged = np.minimum(np.argsort(order), count)
        return cls(None, merged[codes], int(merged.max()) + 1)

    def polynomials(self, degree: int) -> Array:
        assert self.ranks is not None
        return np.polynomial.legendre.legvander(self.ranks, degree).T[1:]


class _Product(NamedTuple):
    """The interaction columns of one pair: each of the `polynomials` times each cell's indicator.

    Attributes
    ----------
    polynomials : sequence of arrays or None
        Polynomials, with a value for each row. Two factors have just None, which stands for 1.
    codes : array or None
        Each row's level, or its cell of two factors. It is None for two numeric predictors.
    cells : array or None
        The codes that get an indicator.
    """

    polynomials: Sequence[Floats | None]
    codes: Array | None = None
    cells: Indices | None = None

    @property
    def width(self) -> int:
        return len(self.polynomials) * (1 if self.cells is None else len(self.cells))

    def blocks(self, first: int) -> Iterator[DenseColumn | CodedBlock]:
        for at, values in enumerate(self.polynomials):
            if self.codes is None or self.cells is None:
                yield DenseColumn(first + at, values)
            elif count := len(self.cells):
                positions = first + at * count + np.arange(count)
                n_cells = int(self.codes.max()) + 1
                yield CodedBlock(positions, self.codes, n_cells, self.cells, None, values)


def _product(one: _Margin, other: _Margin, row_budgets: Floats) -> _Product:
    """Return a pair's columns, of which there are only as many as the information supports."""
    one, other = sorted((one, other), key=lambda margin: margin.codes is not None)
    if other.codes is None:
        left = one.polynomials(one.size)
        right = other.polynomials(other.size)
        return _Product([a * b for a in left for b in right])
    if one.codes is None:
        totals = np.bincount(other.codes, row_budgets)
        cells = np.flatnonzero(totals >= _LEAST_LEVEL_BUDGET)
        degree = int(np.clip(totals[cells].min(initial=_MOST_DEGREE), 1, one.size))
        return _Product(list(one.polynomials(degree)), other.codes, _but_largest(cells, totals))
    codes = one.codes * other.size + other.codes
    totals = np.bincount(codes, row_budgets, one.size * other.size).reshape(one.size, other.size)
    # A cell is compared with those of the commonest levels, so all four need information.
    ample = totals >= _LEAST_CELL_BUDGET
    tested = ample & ample[0] & ample[:, :1]
    tested[0] = tested[:, 0] = False
    return _Product([None], codes, np.flatnonzero(tested))


def _but_largest(cells: Indices, totals: Array) -> Indices:
    return cells[cells != totals.argmax()]


def _batches(products: Iterator[_Product], n_rows: int) -> Iterator[list[_Product]]:
    batch: list[_Product] = []
    most = min(_COLUMNS_IN_A_PASS, _MOST_ENTRIES // n_rows)
    for product in products:
        batch.append(product)
        if (
            sum(len(member.polynomials) + member.width // _CODED_PER_DENSE for member in batch)
            >= most
        ):
            yield batch
            batch = []
    if batch:
        yield batch


def _test_batch(fit: NullFit, batch: list[_Product]) -> list[JointTest]:
    widths = [member.width for member in batch]
    firsts = itertools.accumulate(widths, initial=0)
    blocks = [
        block
        for member, first in zip(batch, firsts, strict=False)
        for block in member.blocks(first)
    ]
    if fit.family.joint_likelihood.is_relative:
        blocks = _within_sets(fit, blocks, sum(widths))
    return score_tests(fit, lambda design: blocks, widths)


def _within_sets(
    fit: NullFit, blocks: list[DenseColumn | CodedBlock], width: int
) -> list[DenseColumn | CodedBlock]:
    """Subtract each matched set's first row, so a column that is constant in sets is exactly 0."""
    rows = cast(Observations, fit.data)
    design = Design(rows.n_rows, 0, [], []).beside(blocks, width)
    within = fit.family.joint_likelihood.identifiable(replace(rows, design=design)).design
    return [*within.dense, *within.coded]
