"""The log-rank test, and the test of proportional hazards. Both are score tests in a Cox model.

The log-rank test is of the groups' indicators, where every η is zero. With tied events, each time's
variance is the hypergeometric's, which is less by the factor (n - d) / (n - 1).

The test of proportional hazards adds γ x g(t) to η, for some function g of time, and tests γ = 0.
With u and I the score and information, and β the fitted coefficients, the efficient score is

    u_γ - I_γβ I_ββ⁻¹ u_β,   with the variance   I_γγ - I_γβ I_ββ⁻¹ I_βγ.

A robust test takes the variance from the rows' score residuals instead. A row that is the share h
of its risk sets pulls their means towards itself, so the log-rank test divides its residual by
√(1 - h), as HC2 does. That makes the variance unbiased for equal weights, even in strata of two.

References: Mantel (1966); Grambsch and Therneau (1994), Proportional hazards tests and diagnostics
based on weighted residuals.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.inference.covariance.totals import variances_of_totals
from glmnet_bridge.inference.survival import units
from glmnet_bridge.inference.survival.counting import EventCounts
from glmnet_bridge.inference.survival.product_limit import ProductLimit
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.ties import earliest_tie

TEST_COLUMNS = ["statistic", "df", "pvalue"]
TRANSFORMS = ("km", "identity", "log")
_NO_VARIANCE = 1e-10  # of a group's score, for each event, which is zero but for rounding
_GREATEST_SHARE = 0.99


def logrank_test(
    rows: Observations, groups: Indices, cause: int, is_robust: bool
) -> tuple[float, int, float]:
    """Return the statistic, df and p-value for equal hazards of a cause, within each stratum."""
    counts = EventCounts(rows, np.zeros(rows.n_rows), cause, "breslow")
    indicators = 1.0 * (groups[:, None] == np.arange(1, groups.max() + 1))
    ones = np.ones(len(counts.at_risk))
    score = counts.score(indicators, ones)
    if is_robust:
        residuals = counts.score_residuals(indicators, ones)
        residuals /= np.sqrt(1 - _shares_of_risk_sets(counts, rows))[:, None]
        covariance, df = _robust(residuals, rows)
        return units.score_test(score, covariance, df)
    for_ties = (counts.at_risk - counts.event_totals) / np.maximum(counts.at_risk - 1, 1)
    covariance = counts.information(indicators, for_ties)
    # Leave out any group that is never at risk beside another, since its score has no variance.
    is_seen = covariance.diagonal() > _NO_VARIANCE * counts.event_totals.sum()
    return units.score_test(score[is_seen], covariance[np.ix_(is_seen, is_seen)])


def _shares_of_risk_sets(counts: EventCounts, rows: Observations) -> Floats:
    """Return h for one copy of each row: its mean share, with its expected events as weights."""
    of_copy = rows.weights_or_ones() / rows.frequencies_or_ones()
    # A row that is alone at risk has no residual, so such times do not count.
    n_at_risk = counts.sets.weighted(np.zeros(rows.n_rows), rows.frequencies_or_ones()).at_risk()
    has_company = (n_at_risk > 1).astype(np.float64)
    expected = counts.expected(has_company)
    weighted_shares = of_copy * counts.expected(has_company / counts.at_risk)
    shares = weighted_shares / np.where(expected > 0, expected, np.inf)
    return np.minimum(shares, _GREATEST_SHARE)


def transformed_times(rows: Observations, times: Floats, cause: int, transform: str) -> Floats:
    """Return g(t). For "km", that is one less the Kaplan-Meier curve of all rows, just before t."""
    if transform == "identity":
        return times
    if transform == "log":
        if not times.all():
            raise DataError("Some events are at time 0, which has no log. Leave out transform=.")
        return np.log(times)
    assert rows.follow_up is not None
    of_cause = replace(rows.follow_up, event=1 * (rows.follow_up.event == cause + 1))
    curve = ProductLimit(of_cause, rows.frequencies_or_ones(), 1)
    return 1 - curve.curve()[np.searchsorted(curve.times, earliest_tie(times, curve.times))]


def proportional_hazards_test(
    counts: EventCounts,
    columns: Floats,
    terms: Mapping[str, Indices],
    clock: Floats,
    sampling: Observations | None,
) -> pd.DataFrame:
    """Test each term's `columns`, and then all. `clock` is g at each event time.

    The tests are robust if the rows' `sampling` is given.
    """
    columns = columns - columns.mean(axis=0)
    columns /= np.abs(columns).max(axis=0)
    clock = clock - np.average(clock, weights=counts.event_totals)
    ones = np.ones(len(clock))
    of_fitted = counts.information(columns, ones)  # I_ββ
    crossed = counts.information(columns, clock)  # I_βγ
    of_added = counts.information(columns, clock**2)  # I_γγ
    regression = np.linalg.pinv(of_fitted, hermitian=True) @ crossed
    score = counts.score(columns, clock) - counts.score(columns, ones) @ regression
    covariance = of_added - crossed @ regression
    df = math.inf
    if sampling is not None:
        residuals = counts.score_residuals(columns, clock)
        residuals -= counts.score_residuals(columns, ones) @ regression
        covariance, df = _robust(residuals, sampling)
    tested = {**terms, "GLOBAL": np.arange(len(score))}
    tests = [units.score_test(score[at], covariance[np.ix_(at, at)], df) for at in tested.values()]
    return pd.DataFrame(tests, pd.Index(tested, name="term"), TEST_COLUMNS)


def _robust(residuals: Floats, rows: Observations) -> tuple[Floats, float]:
    """Return the covariance of a score, and its degrees of freedom.

    Every observation gives up an equal part of the residuals' total. Parts in proportion to weight,
    which suit an estimate, would take most from heavy rows just when they made the score large.
    """
    unweighted = replace(rows, weights=rows.frequencies)
    covariance = units.multipliers(residuals, unweighted).T @ residuals
    covariance = (covariance + covariance.T) / 2
    if rows.cluster is not None:
        return covariance, units.degrees_of_freedom(rows)
    # Each observation is then as a cluster of its own.
    weights = rows.weights_or_ones()
    copies = rows.frequencies_or_ones()
    df = variances_of_totals(weights, weights, copies, clusterings=[]).dfs[0]
    return covariance * copies.sum() / max(copies.sum() - 1, 1), float(df)
