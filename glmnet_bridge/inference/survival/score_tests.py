"""The log-rank test, and the test of proportional hazards. Both are score tests in a Cox model.

The log-rank test is of the groups' indicators, where every η is zero. With tied events, each time's
variance is the hypergeometric's, which is less by the factor (n - d) / (n - 1).

The test of proportional hazards adds γ x g(t) to η, for some function g of time, and tests γ = 0.
With u and I the score and information, and β the fitted coefficients, the efficient score is

    u_γ - I_γβ I_ββ⁻¹ u_β,   with the variance   I_γγ - I_γβ I_ββ⁻¹ I_βγ.

A robust test takes the variance from the rows' score residuals instead.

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
from glmnet_bridge.inference.survival import units
from glmnet_bridge.inference.survival.counting import EventCounts
from glmnet_bridge.inference.survival.product_limit import ProductLimit
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.ties import earliest_tie

TEST_COLUMNS = ["statistic", "df", "pvalue"]
TRANSFORMS = ("km", "identity", "log")
_NO_VARIANCE = 1e-10  # of a group's score, for each event, which is zero but for rounding


def logrank_test(
    rows: Observations, groups: Indices, cause: int, is_robust: bool
) -> tuple[float, int, float]:
    """Return the statistic, df and p-value for equal hazards of a cause, within each stratum."""
    counts = EventCounts(rows, np.zeros(rows.n_rows), cause, "breslow")
    indicators = 1.0 * (groups[:, None] == np.arange(1, groups.max() + 1))
    ones = np.ones(len(counts.at_risk))
    score = counts.score(indicators, ones)
    if is_robust:
        covariance, df = _robust(counts.score_residuals(indicators, ones), rows)
        return units.score_test(score, covariance, df)
    for_ties = (counts.at_risk - counts.event_totals) / np.maximum(counts.at_risk - 1, 1)
    covariance = counts.information(indicators, for_ties)
    # Leave out any group that is never at risk beside another, since its score has no variance.
    is_seen = covariance.diagonal() > _NO_VARIANCE * counts.event_totals.sum()
    return units.score_test(score[is_seen], covariance[np.ix_(is_seen, is_seen)])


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
    """Return the covariance of a score, and its degrees of freedom."""
    covariance = units.multipliers(residuals, rows).T @ residuals
    return (covariance + covariance.T) / 2, units.degrees_of_freedom(rows)
