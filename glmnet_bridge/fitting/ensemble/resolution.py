"""Gives more knots to the numeric predictors whose effects are too rough for a few.

Prices change from one week to the next, and a number may be a code for a place. Extra knots for
every predictor would cost time and add noise, so each is put to a score test of lack of fit.

Let sᵢ and wᵢ be row i's score and information under the GLM, and f the curve, linear between the
coarse knots, that one Newton step adds. Group the rows by the nearest of the fine knots. With Rₖ
group k's total of the residual scores sᵢ - wᵢ f(xᵢ), and Vₖ the variance of that total,

    Q = Σₖ Rₖ² / Vₖ

is about χ² if the coarse knots suffice, on as many degrees of freedom as there are extra groups.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.encoding import Encoding

_MOST_BINS = 256
_FEWEST_ROWS_IN_A_BIN = 12
_LEVEL = 0.001  # of the test


def refined(
    encoding: Encoding, rows: Observations, scores: Floats, information: Floats
) -> Encoding:
    """Return the encoding with fine knots for each predictor that needs them.

    `scores` and `information` are each row's under the GLM, in a column for each linear predictor.
    """
    n_bins = min(rows.n_rows // _FEWEST_ROWS_IN_A_BIN, _MOST_BINS)
    if n_bins < 2:
        return encoding
    knots = list(encoding.knots)
    for at, (values, fine) in enumerate(encoding.at_resolution(rows, n_bins)):
        by_predictor = zip(scores.T, information.T, strict=True)
        if len(fine) > len(knots[at]) and any(
            _lacks_fit(values, knots[at], fine, rows, *terms) for terms in by_predictor
        ):
            knots[at] = fine
    return replace(encoding, knots=tuple(knots))


def _lacks_fit(
    values: Floats,
    coarse: Floats,
    fine: Floats,
    rows: Observations,
    scores: Floats,
    information: Floats,
) -> bool:
    """Return whether Q is significant, and also pays for the extra knots by AIC."""
    groups = np.searchsorted((fine[1:] + fine[:-1]) / 2, values)
    group_information = np.bincount(groups, information)
    is_used = group_information > 0
    df = is_used.sum() - len(coarse)
    if df < 1:
        return False
    group_information = group_information[is_used]
    means = np.bincount(groups, information * values)[is_used] / group_information

    hats = np.column_stack([np.interp(means, coarse, unit) for unit in np.eye(len(coarse))])
    gram = hats.T @ (group_information[:, None] * hats)
    at_knots = np.linalg.lstsq(gram, hats.T @ np.bincount(groups, scores)[is_used], rcond=None)[0]
    residuals = scores - information * np.interp(values, coarse, at_knots)

    variances = _score_variances(groups, residuals, rows)[is_used]
    if not variances.any():
        return False
    # A group with no events would understate its own variance, so the pooled one is a floor.
    pooled = variances.sum() / group_information.sum() * group_information
    statistic = np.sum(np.bincount(groups, residuals)[is_used] ** 2 / np.maximum(variances, pooled))
    return bool(statistic > max(2 * df, chdtri(df, _LEVEL)))


def _score_variances(groups: Indices, scores: Floats, rows: Observations) -> Floats:
    """Return each group's sum of squared scores, taken by cluster or set if there are any."""
    if rows.units is None:
        return np.asarray(np.bincount(groups, scores**2 / rows.frequencies_or_ones()), float)
    n_groups = groups.max() + 1
    cells, cell_of_row = np.unique(np.asarray(rows.units) * n_groups + groups, return_inverse=True)
    return np.asarray(np.bincount(cells % n_groups, np.bincount(cell_of_row, scores) ** 2), float)
