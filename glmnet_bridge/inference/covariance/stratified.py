"""The contrasts whose design-based variance a model's own terms force towards zero.

With an effect for a stratum of two units, their residuals are equal and opposite. So are their
values of a unit-level predictor, about the stratum's mean. Their scores are then equal, and show
no spread within the stratum whatever the data.

Let U_g be the whitened design, with zeros outside unit g, and H the hat matrix. If the model is
right, that unit's score has the covariance S_g = U_gᵀ(I - H)U_g. Define S_h likewise for a stratum
of n units. The design's meat, before any correction for a finite population, has the mean

    M = Σ n / (n - 1) (Σ S_g - S_h / n).

That is about Σ S_g, but for such contrasts. They are found as generalised eigenvectors of the two.
"""

import numpy as np
import pandas as pd
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.inference.covariance.cluster_df import ClusterRule
from glmnet_bridge.inference.covariance.linearised import Linearised, WithAbsorbedEffects
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.linalg.grouped import crossed_codes

_LEAST_SHARE = 0.5  # of Σ S_g, that M must keep
_SMALL_STRATUM = 3  # units, on average, beyond which M keeps far more
_RIDGE = 1e-4  # so that what no unit's score shows has a share of 1


def allowing_for_strata(rule: ClusterRule, model: Linearised, design: Sandwich) -> ClusterRule:
    """Return the units' `rule`, with no test of the contrasts that the strata leave no spread."""
    rows = model.data
    [way] = rule.ways
    assert design.n_clusters is not None
    assert design.n_strata is not None
    has_small_strata = design.n_clusters <= _SMALL_STRATUM * design.n_strata
    if not (has_small_strata and isinstance(rows, WorkingRows) and rows.scores.shape[1] == 1):
        return rule
    assert rows.strata is not None
    assert rows.cluster is not None
    strata = rows.strata[:, 0]
    sizes = rows.strata[:, 1]
    groupings = []
    if isinstance(model, WithAbsorbedEffects):
        groupings = [level_codes(rows.design, term.positions[0]) for term in model.terms]
    nested = [codes for codes in groupings if _count(crossed_codes(codes, strata)) == _count(codes)]
    levels = max(nested, key=_count, default=None)

    weights = rows.own_weights()[:, 0]
    columns = rows.along(way.whitener)[:, 0]
    scores = _Scores(columns, weights, levels)
    factors = sizes / np.maximum(sizes - 1, 1)
    unstratified = scores.covariance(rows.cluster, (sizes > 1).astype(np.float64))
    stratified = scores.covariance(rows.cluster, factors)
    stratified -= scores.covariance(strata, factors / sizes)
    ridge = _RIDGE * np.eye(columns.shape[1])
    shares, axes = eigh(stratified + ridge, unstratified + ridge)
    is_lost = shares < _LEAST_SHARE
    if not is_lost.any():
        return rule
    return ClusterRule((way.with_lone_axes(np.linalg.qr(axes[:, is_lost]).Q.T),))


class _Scores:
    """The scores of some whitened `columns`, beside the effects of any absorbed `levels`."""

    def __init__(self, columns: Floats, weights: Floats, levels: Indices | None) -> None:
        self._columns = columns
        self._weighted = weights[:, None] * columns
        self._levels = levels
        self._centred = columns
        if levels is not None:
            totals = np.bincount(levels, weights)[levels]
            self._totals = np.where(totals > 0, totals, np.inf)
            self._centred = columns - _sums_by_row(self._weighted, levels) / self._totals[:, None]

    def covariance(self, groups: Indices, factors: Floats) -> Floats:
        """Add up each group's S times its factor, which is given for each row."""
        weighted = self._weighted * np.sqrt(factors)[:, None]
        total = (self._weighted.T * factors) @ self._columns
        order = np.argsort(groups, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            fitted = self._centred[at].T @ weighted[at]
            total -= fitted.T @ fitted
        if self._levels is not None:
            of_cells = _sums_by_row(weighted, crossed_codes(self._levels, groups))
            total -= (weighted.T / self._totals) @ of_cells
        return total


def _sums_by_row(values: Floats, groups: Indices) -> Floats:
    return pd.DataFrame(values).groupby(groups).transform("sum").to_numpy()


def _count(codes: Indices) -> int:
    return len(pd.unique(codes))
