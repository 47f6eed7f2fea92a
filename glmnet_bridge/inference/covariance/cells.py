"""What a grouping's own effects take from the clusters' scores.

A cell is the rows that a level shares with a cluster. If it has the share λ of its level's
information, then fitting the level's effect gives the cell's mean residual the leverage λ. So, in
the notation of `spectra`, that mean is multiplied by (1 - λ)^(-power). This costs one pass over the
rows, however many levels there are.

A level that is nested in a cluster has λ = 1 and a mean residual of zero. It needs no correction,
and takes nothing from the other coefficients' variances (Pustejovsky and Tipton 2018).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.linalg.observations import Dataset

_NESTED = 1 - 1e-7


class LevelCodes(NamedTuple):
    """`codes` gives each row's level, counting from zero, or `n_levels` if it has no effect."""

    codes: Callable[[WorkingRows], Indices]
    n_levels: int


class Cells(NamedTuple):
    """Each cell's key and level, and its sums of W's diagonal and of u in each linear predictor."""

    grouping: LevelCodes
    keys: Indices
    levels: Indices
    weights: Floats
    scores: Floats

    @classmethod
    def of(cls, data: Dataset, grouping: LevelCodes) -> "Cells":
        parts = data.gather(_cells_of_part, grouping)
        if len(parts) == 1:
            return cls(grouping, *parts[0])
        return cls(grouping, *_added_up(*map(np.concatenate, zip(*parts, strict=True))))

    @property
    def clusters(self) -> Indices:
        return self.keys // (self.grouping.n_levels + 1)

    def shares(self) -> Floats:
        """Return λ, which is zero for the cells that have no effect or no information."""
        totals = _sums(self.levels, self.weights, self.grouping.n_levels + 1)
        totals[-1] = 0
        return _ratios(self.weights, totals[self.levels])

    def is_nested(self) -> Mask:
        return self.shares().max(axis=1) > _NESTED

    def nested_share(self) -> float:
        """Return the share of the information that is in levels nested in the clusters."""
        return float(_ratios(self.weights[self.is_nested()].sum(), self.weights.sum()))

    def level_dfs(self) -> Floats:
        """Return one less than each level's effective number of clusters: zero if it is nested."""
        count = self.grouping.n_levels
        squares = np.bincount(self.levels, self.shares()[:, 0] ** 2, count + 1)[:count]
        return np.where(squares > _NESTED, 0, np.maximum(_ratios(1.0, squares) - 1, 1))

    def most_df(self) -> float:
        """Return the degrees of freedom that the levels leave to a comparison of clusters.

        Shared levels link the G clusters into B blocks, such as the pairs of a paired trial. The
        residuals add up to zero in each, which leaves G - B - 1. One block sets no such limit.
        """
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        is_shared = (self.levels < self.grouping.n_levels) & ~self.is_nested()
        if not is_shared.any():
            return math.inf
        codes, labels = pd.factorize(self.clusters)
        n_clusters = len(labels)
        clusters = codes[is_shared]
        levels = self.levels[is_shared]
        # Linking each cell's cluster to one cluster of its level links them all.
        hubs = np.zeros(self.grouping.n_levels, np.int64)
        hubs[levels] = clusters
        edges = np.ones(len(levels)), (clusters, hubs[levels])
        links = sparse.coo_array(edges, shape=(n_clusters, n_clusters))
        sizes = np.bincount(connected_components(links, directed=False)[1])
        n_blocks = np.count_nonzero(sizes > 1)
        return max(n_clusters - int(n_blocks) - 1, 1) if n_blocks > 1 else math.inf

    def corrected(self, data: Dataset, power: float, has_effects: Mask) -> Dataset:
        """Inflate the cells' mean residuals, in the linear predictors that `has_effects` marks."""
        shares = self.shares() * has_effects
        shares[shares > _NESTED] = 0
        if not shares.any():
            return data
        shifts = _ratios(self.scores, self.weights) * ((1 - shares) ** -power - 1)
        return data.apply(_shifted, self.grouping, self.keys, shifts)


def less_overall_leverage(
    original: WorkingRows, rows: WorkingRows, groupings: Sequence[Cells], power: float
) -> WorkingRows:
    """Undo the part of the corrections in `rows` that is due to the effects' overall level.

    A cluster with the share λ of all the information has that leverage on the overall level, which
    each grouping's cells have counted. If it holds a nested level, it gets back the `original` sum.
    """
    codes, labels = pd.factorize(rows.cluster)
    weights = original.own_weights()
    totals = _sums(codes, weights, len(labels))
    shares = _ratios(totals, totals.sum(axis=0))
    sums = _sums(codes, rows.scores, len(labels))
    original_sums = _sums(codes, original.scores, len(labels))
    wanted = sums * (1 - shares) ** (power * len(groupings))
    is_restored = sums == original_sums  # as in a linear predictor that has no effects
    for cells in groupings:
        is_restored[np.isin(labels, cells.clusters[cells.is_nested()])] = True
    shifts = _ratios(np.where(is_restored, original_sums, wanted) - sums, totals)
    return replace(rows, scores=rows.scores + weights * shifts[codes])


def _keys(rows: WorkingRows, grouping: LevelCodes) -> tuple[Indices, Indices]:
    assert rows.cluster is not None
    levels = grouping.codes(rows)
    return rows.cluster.astype(np.int64) * (grouping.n_levels + 1) + levels, levels


def _cells_of_part(
    rows: WorkingRows, grouping: LevelCodes
) -> tuple[Indices, Indices, Floats, Floats]:
    return _added_up(*_keys(rows, grouping), rows.own_weights(), rows.scores)


def _added_up(
    keys: Indices, levels: Indices, weights: Floats, scores: Floats
) -> tuple[Indices, Indices, Floats, Floats]:
    codes, keys = pd.factorize(keys)
    of_cells = np.empty(len(keys), np.int64)
    of_cells[codes] = levels
    return keys, of_cells, _sums(codes, weights, len(keys)), _sums(codes, scores, len(keys))


def _shifted(rows: WorkingRows, grouping: LevelCodes, keys: Indices, shifts: Floats) -> WorkingRows:
    cells = pd.Index(keys).get_indexer(_keys(rows, grouping)[0])
    return replace(rows, scores=rows.scores + rows.own_weights() * shifts[cells])


def _sums(codes: Indices, values: Floats, count: int) -> Floats:
    return np.column_stack([np.bincount(codes, column, count) for column in values.T]).astype(float)


def _ratios(tops: Floats | float, bottoms: Array) -> Floats:
    """Divide, and give zero where there is nothing to divide by."""
    return tops / np.where(bottoms > 0, bottoms, np.inf)
