"""The contrasts whose design-based variance a model's own terms force towards zero.

With an effect for a stratum of two units, their residuals are equal and opposite. So are their
values of a unit-level predictor, about the stratum's mean. Their scores are then equal, and show
no spread within the stratum whatever the data.

Let U_g be the whitened design, with zeros outside unit g, and H the hat matrix. If the model is
right, that unit's score has the covariance S_g = U_gᵀ(I - H)U_g. Define S_h likewise for a stratum
of n units. The design's meat, before any correction for a finite population, has the mean

    M = Σ n / (n - 1) (Σ S_g - S_h / n).

That is about Σ S_g, but for such contrasts. They are found as generalised eigenvectors of the two.

With an effect for a stratum of more units, the scores keep some spread, but M is only
(n - 2) / (n - 1) for a unit-level predictor. So where the model has the strata's effects, the meat
is divided by M along each of its axes on which M is below 1.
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
_LARGE_STRATUM = 25  # and beyond which their own effects cost it under 5%
_LEAST_MEAN = 0.25  # of M, that is corrected for
_FITTED = 0.999  # of the sum of squares of a stratum's indicator
_RIDGE = 1e-4  # so that what no unit's score shows has a share of 1


def allowing_for_strata(design: Sandwich, model: Linearised, corrects_bias: bool) -> Sandwich:
    """Return a survey's sandwich, with no test of the contrasts that the strata leave no spread.

    Its rule must be that of the units as clusters.
    """
    rows = model.data
    if design.rule is None or not (isinstance(rows, WorkingRows) and rows.scores.shape[1] == 1):
        return design
    [way] = design.rule.ways
    assert design.n_clusters is not None
    assert design.n_strata is not None
    mean_size = design.n_clusters / design.n_strata
    may_have_effects = 1 < design.n_strata <= len(way.whitener) and mean_size <= _LARGE_STRATUM
    if not (mean_size <= _SMALL_STRATUM or (corrects_bias and may_have_effects)):
        return design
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
    if (is_lost := shares < _LEAST_SHARE).any():
        lone_axes = np.linalg.qr(axes[:, is_lost]).Q.T
        design = design._replace(rule=ClusterRule((way.with_lone_axes(lone_axes),)))
    if not (corrects_bias and may_have_effects and scores.has_effects_of(strata)):
        return design

    means, axes = eigh(stratified)
    shortfalls = np.sqrt(1 / np.clip(means, _LEAST_MEAN, 1) - 1)
    by_row = rows.scores * scores.centred @ axes * shortfalls
    deviations = _sums_by_row(by_row, rows.cluster) - _sums_by_row(by_row, strata) / sizes[:, None]
    if rows.sampling_fractions is not None:
        factors = factors * (1 - rows.sampling_fractions)
    _, first_rows = np.unique(rows.cluster, return_index=True)
    root = np.linalg.qr((deviations * np.sqrt(factors)[:, None])[first_rows]).R
    return design._replace(covariance=design.covariance.plus_outer(way.whitener @ axes @ root.T))


class _Scores:
    """The scores of some whitened `columns`, beside the effects of any absorbed `levels`."""

    def __init__(self, columns: Floats, weights: Floats, levels: Indices | None) -> None:
        self._columns = columns
        self._weights = weights
        self._weighted = weights[:, None] * columns
        self._levels = levels
        self.centred = columns
        if levels is not None:
            totals = np.bincount(levels, weights)[levels]
            self._totals = np.where(totals > 0, totals, np.inf)
            self.centred = columns - _sums_by_row(self._weighted, levels) / self._totals[:, None]

    def has_effects_of(self, strata: Indices) -> bool:
        """Say whether the model can fit each stratum's indicator exactly."""
        if self._levels is not None:
            return True
        totals = pd.DataFrame(self._weighted).groupby(strata).sum().to_numpy()
        weights = pd.Series(self._weights).groupby(strata).sum().to_numpy()
        return bool(((totals**2).sum(axis=1) >= _FITTED * weights).all())

    def covariance(self, groups: Indices, factors: Floats) -> Floats:
        """Add up each group's S times its factor, which is given for each row."""
        weighted = self._weighted * np.sqrt(factors)[:, None]
        total = (self._weighted.T * factors) @ self._columns
        order = np.argsort(groups, kind="stable")
        for at in np.split(order, np.flatnonzero(np.diff(groups[order])) + 1):
            fitted = self.centred[at].T @ weighted[at]
            total -= fitted.T @ fitted
        if self._levels is not None:
            of_cells = _sums_by_row(weighted, crossed_codes(self._levels, groups))
            total -= (weighted.T / self._totals) @ of_cells
        return total


def _sums_by_row(values: Floats, groups: Indices) -> Floats:
    return pd.DataFrame(values).groupby(groups).transform("sum").to_numpy()


def _count(codes: Indices) -> int:
    return len(pd.unique(codes))
