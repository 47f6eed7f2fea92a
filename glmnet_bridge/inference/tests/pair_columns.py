"""The columns by which a pair of variables is tested for an interaction.

Each number enters by low polynomials of its rank, and each factor by its commonest levels. No row
then has much leverage, which keeps the far tails right, and a search is judged by those.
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
_MOST_DEGREE, _MOST_LEVELS = 3, 25
_INFORMATION_FOR_EACH = 15  # column of a test, in rows or in events
_CLUSTERS_FOR_EACH = 5
_COLUMNS_IN_A_PASS = 48
_MOST_ENTRIES = 2**24


class PairColumns:
    """The columns that stand for each pair's interaction, on the rows of a fit."""

    def __init__(self, fit: NullFit, frame: ModelFrame) -> None:
        frame = fitted_frame(frame)
        information = _information(fit, frame)
        budget = information.sum() / _INFORMATION_FOR_EACH
        if robust.is_clustered(fit.cov_type):
            budget = min(budget, robust.count_clusters(fit.data) / _CLUSTERS_FOR_EACH)
        self._unit = information * budget / information.sum()  # one is enough for a column
        self._side = cache(partial(_Side.of, Scenario.of(frame), unit=self._unit))

    def tests(self, fit: NullFit, pairs: Sequence[Pair]) -> list[JointTest]:
        batches = _batches(map(self._product, pairs), len(self._unit))
        return [test for batch in batches for test in _test_batch(fit, batch)]

    def added(self, fit: NullFit, pair: Pair, refit: Refit) -> NullFit | None:
        """Return the fit with a pair's columns, or None if that fails."""
        product, part = self._product(pair), cast(Observations, fit.data)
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
        return _product(self._side(pair[0]), self._side(pair[1]), self._unit)


def _information(fit: NullFit, frame: ModelFrame) -> Floats:
    """Return what each row is worth: its observations or, if events are rare, those expected."""
    part, family = frame.observations, fit.family
    eta = fit.estimate.linear_predictor(cast(Observations, fit.data).design, part.offset)
    counts = part.frequencies_or_ones()
    if family.has_variance_function:
        mean = family.mean(eta)
        if family.mean_range[0] < 0:
            return counts
        # The square of the mean over its standard error: a skewed response has little of that.
        dispersion = 1.0 if fit.pearson_chi2 is None else fit.pearson_chi2 / fit.df_resid
        nearest = np.minimum(mean, family.mean_range[1] - mean)
        with np.errstate(all="ignore"):
            worth = np.nan_to_num(nearest**2 / family.variance(mean) / dispersion)
        return np.minimum(worth * part.weights_or_ones(), counts * (1 + 99 * (dispersion == 1)))
    if family.outcome_labels is None and not family.joint_likelihood.is_relative:
        return counts
    curvature = family.joint_likelihood.evaluate(eta, part.response).curvature.by_row()
    entered = range(1 if fit.estimate.linear.has_own_columns else len(family.predictors))
    return min((curvature.entry(k, k) for k in entered), key=np.sum)


class _Side(NamedTuple):
    """A number as `ranks` from -1 to 1, or a factor as `codes`, with its count of either."""

    ranks: Floats | None
    codes: Indices | None
    size: int

    @classmethod
    def of(cls, rows: Scenario, name: str, unit: Floats) -> "_Side":
        column = rows.source.columns[name]
        is_factor = rows.variable(name).kind == "categorical"
        values = column.coded().values if is_factor else column.floats()
        codes = np.unique(values, return_inverse=True)[1]
        totals = np.bincount(codes, unit)
        if not is_factor and len(totals) > 2:
            middles = (np.cumsum(totals) - totals / 2) / totals.sum()
            # Ties leave less to estimate a bend from than there are rows.
            degree = min(_MOST_DEGREE, len(totals) - 1, math.isqrt(int(unit.sum() - totals.max())))
            return cls((2 * middles - 1)[codes], None, max(degree, 1))
        order = np.argsort(-totals, kind="stable")
        count = min(max(int(np.count_nonzero(totals >= 1)), 1), _MOST_LEVELS)
        merged = np.minimum(np.argsort(order), count)
        return cls(None, merged[codes], int(merged.max()) + 1)

    def polynomials(self, degree: int) -> Array:
        assert self.ranks is not None
        return np.polynomial.legendre.legvander(self.ranks, degree).T[1:]


class _Product(NamedTuple):
    """Each of some `numbers`, or None for 1, within each of the `cells` of any `codes`."""

    numbers: Sequence[Floats | None]
    codes: Array | None = None
    cells: Indices | None = None

    @property
    def width(self) -> int:
        return len(self.numbers) * (1 if self.cells is None else len(self.cells))

    def blocks(self, first: int) -> Iterator[DenseColumn | CodedBlock]:
        for at, values in enumerate(self.numbers):
            if self.codes is None or self.cells is None:
                yield DenseColumn(first + at, values)
            elif count := len(self.cells):
                positions = first + at * count + np.arange(count)
                n_cells = int(self.codes.max()) + 1
                yield CodedBlock(positions, self.codes, n_cells, self.cells, None, values)


def _product(one: _Side, other: _Side, unit: Floats) -> _Product:
    """Return a pair's columns, of which there are only as many as the information supports."""
    one, other = sorted((one, other), key=lambda side: side.codes is not None)
    if other.codes is None:
        left, right = one.polynomials(one.size), other.polynomials(other.size)
        return _Product([a * b for a in left for b in right])
    if one.codes is None:
        totals = np.bincount(other.codes, unit)
        cells = np.flatnonzero(totals >= 0.5)
        degree = int(np.clip(totals[cells].min(initial=_MOST_DEGREE), 1, one.size))
        return _Product(list(one.polynomials(degree)), other.codes, _but_largest(cells, totals))
    codes = one.codes * other.size + other.codes
    totals = np.bincount(codes, unit, one.size * other.size).reshape(one.size, other.size)
    # A cell is compared with those of the commonest levels, so all four need information.
    ample = totals >= 0.4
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
        if sum(len(each.numbers) + each.width // 16 for each in batch) >= most:
            yield batch
            batch = []
    if batch:
        yield batch


def _test_batch(fit: NullFit, batch: list[_Product]) -> list[JointTest]:
    widths = [each.width for each in batch]
    firsts = itertools.accumulate(widths, initial=0)
    blocks = [
        block for each, first in zip(batch, firsts, strict=False) for block in each.blocks(first)
    ]
    if fit.family.joint_likelihood.is_relative:
        blocks = _within_sets(fit, blocks, sum(widths))
    return score_tests(fit, lambda design: blocks, widths)


def _within_sets(
    fit: NullFit, blocks: list[DenseColumn | CodedBlock], width: int
) -> list[DenseColumn | CodedBlock]:
    """Keep only what varies within sets, so that a product which does not is exactly zero."""
    rows = cast(Observations, fit.data)
    design = Design(rows.n_rows, 0, [], []).beside(blocks, width)
    within = fit.family.joint_likelihood.identifiable(replace(rows, design=design)).design
    return [*within.dense, *within.coded]
