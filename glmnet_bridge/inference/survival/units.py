"""The robust covariance of totals of influences, over rows, clusters or a survey's sampling units.

An estimate's error is, to first order, a total Σ aᵢ of the rows' influences. With A_g the sum over
unit g, the covariance of two such totals is Σ k_g (A_g - Ā_g) B_g, where

    for clusters,  Ā_g = h_g Σ aᵢ and k_g = 1 / (1 - h_g), with h_g the share of the weight;
    for a survey,  Ā_g is the mean of the stratum's n units, and k_g = (1 - f) n / (n - 1).

That is Σ mᵢ bᵢ, with the multiplier mᵢ = k_g (A_g - Ā_g) for each row of the unit. So the second
total's influences are never needed by row, but only in one weighted sum.

See `covariance/totals.py` for the correction for few clusters, and for several ways of clustering.
"""

import math

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.covariance.totals import (
    counting_cells_once,
    partitions,
    variances_of_totals,
)
from glmnet_bridge.inference.tests.hypotheses import upper_tail
from glmnet_bridge.linalg.observations import Observations


def sums_by(codes: Indices, values: Floats, count: int = 0) -> Floats:
    """Add up the rows of a vector or a matrix that have each code."""
    if values.ndim == 1:
        return np.bincount(codes, values, count).astype(np.float64)
    return np.column_stack([sums_by(codes, column, count) for column in values.T])


def multipliers(influences: Floats, rows: Observations) -> Floats:
    """Return m, for influences that have a column for each total and include the weights."""
    if rows.strata is not None:
        return _of_survey(influences, rows)
    shares = rows.weights_or_ones() / rows.weights_or_ones().sum()
    centred = influences - np.outer(shares, influences.sum(axis=0))
    if rows.cluster is None:
        return centred / rows.frequencies_or_ones()[:, None]
    by_partition = []
    for clusters in partitions(rows.clusterings):
        rest = 1 - sums_by(clusters, shares)
        rest[rest < 1e-12] = np.nan  # one cluster says nothing of a variance
        by_partition.append((sums_by(clusters, centred) / rest[:, None])[clusters])
    return counting_cells_once(np.array(by_partition))


def _of_survey(influences: Floats, rows: Observations) -> Floats:
    assert rows.strata is not None
    assert rows.cluster is not None
    strata, sizes = rows.strata.T
    means = sums_by(strata, influences)[strata] / sizes[:, None]
    unsampled = 1.0 if rows.sampling_fractions is None else 1 - rows.sampling_fractions
    factors = unsampled * sizes / np.maximum(sizes - 1, 1)
    return factors[:, None] * (sums_by(rows.cluster, influences)[rows.cluster] - means)


def degrees_of_freedom(rows: Observations) -> float:
    """Return the df of a variance from `multipliers`: infinite for independent rows."""
    if rows.cluster is None:
        return math.inf
    if rows.strata is not None:
        return max(len(np.unique(rows.cluster)) - len(np.unique(rows.strata[:, 0])), 1)
    weights = rows.weights_or_ones()
    return float(variances_of_totals(weights, weights, weights, rows.clusterings).dfs[0])


def score_test(score: Floats, covariance: Floats, df: float = math.inf) -> tuple[float, int, float]:
    """Return the statistic uᵀV⁻u, the rank of V, and the p-value.

    If V is estimated on `df` degrees of freedom, the statistic is referred to Hotelling's T².
    """
    if not np.isfinite(covariance).all():
        return math.nan, len(score), math.nan
    scales = np.sqrt(np.abs(covariance.diagonal()))
    scales[scales == 0] = 1
    sizes, axes = np.linalg.eigh(covariance / scales / scales[:, None])
    is_free = sizes > 1e-9
    rank = int(is_free.sum())
    statistic = float(((score / scales) @ axes[:, is_free]) ** 2 @ (1 / sizes[is_free]))
    if not rank or df <= rank - 1:
        return math.nan, rank, math.nan
    if df == math.inf:
        return statistic, rank, float(upper_tail(statistic, rank))
    df_left = df - rank + 1
    return statistic, rank, float(upper_tail(statistic * df_left / (df * rank), rank, df_left))
