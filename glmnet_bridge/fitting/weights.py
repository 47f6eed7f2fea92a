"""What a fit's ``weights=`` and responses can mean, judged from their values.

Every family takes a row of weight w to have 1 / w times the variance of a row of weight 1. That
holds for precisions, trials, exposures and copies. It does not hold for sampling or propensity
weights, under which a row's score has w times the variance that the family assumes.

Where the dispersion is fixed, the weights must count something, and their values show whether they
can. Where it is estimated, only the residuals tell precisions from sampling weights.
"""

import math
from enum import Enum
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.linalg.observations import Dataset, Observations, first_offset

# Whole weights are counts if their mean is below the first of these. Above it, so many observations
# to a row would not all have the same response. Above the others, they look like a survey's.
_SMALL_COUNT = 20.0
_LARGE_COUNT = 100.0
_LARGE_COUNT_IN_A_TABLE = 1000.0
_CELLS_OF_A_TABLE = 100
_FEW_ROWS = 30
_MOSTLY = 0.9  # the share of rows that differ in their predictors, if they are single people

_COUNT_TOL = 0.01
_DECIMALS = (2, 3, 4)  # to which a published proportion may be rounded
_CRITICAL_Z = 2.0


class Weights(Enum):
    """What the weights of a count or a class are."""

    COUNTS = "trials, exposures or copies"
    SAMPLING = "sampling weights"
    UNCLEAR = "either"


class _Census(NamedTuple):
    """Sums over the parts of a dataset. Each flag counts the parts in which it holds."""

    nobs: float
    weight: float
    fractional_weights: int
    fractional_responses: int
    fractional_totals: int


def kind_of_weights(data: Dataset) -> Weights:
    """Judge the weights of a response that is a count or a class."""
    census = _Census(*data.total(_census))
    if census.fractional_responses:  # a proportion or a rate, with its trials or its exposure
        return Weights.COUNTS
    if census.fractional_weights:
        return Weights.SAMPLING
    mean = census.weight / census.nobs
    if mean < _SMALL_COUNT or data.n_rows < _FEW_ROWS:
        return Weights.COUNTS
    n_patterns, n_cells = data.total(_count_patterns)
    if n_patterns > _MOSTLY * data.n_rows:
        return Weights.SAMPLING
    large = _LARGE_COUNT_IN_A_TABLE if data.n_rows < _CELLS_OF_A_TABLE else _LARGE_COUNT
    return Weights.COUNTS if n_cells == data.n_rows or mean <= large else Weights.UNCLEAR


def mean_weight(data: Dataset) -> float:
    census = _Census(*data.total(_census))
    return census.weight / census.nobs


def has_fractional_counts(data: Dataset) -> bool:
    """Say whether the response is neither a count nor a count divided by its weight."""
    return bool(_Census(*data.total(_census)).fractional_totals)


def variance_ratios(rows: Observations) -> Floats:
    """Return the variance of each row's score over its information: 1, or a sampling weight."""
    is_sampled = rows.strata is not None or kind_of_weights(rows) is Weights.SAMPLING
    return given_weights(rows) if is_sampled else np.ones(rows.n_rows)


def given_weights(part: Observations) -> Floats:
    """Return ``weights=`` alone, without the trials and the frequencies."""
    weights = part.prior_weights()
    return weights if part.trials is None else weights / part.trials


def contradicts_precisions(data: Dataset, family: Family, estimate: Estimate) -> bool:
    """Say whether the rows of more weight have significantly larger Pearson residuals.

    Squared Pearson residuals e have the same mean whatever a row's precision w, but their mean is
    in proportion to a sampling weight. This is the test of the correlation of e with log w
    (Koenker 1981), one-sided.
    """
    count, logs, squares, log_squares, products, fourths = data.total(_moments, family, estimate)
    covariance = products - logs * squares / count
    spread = (log_squares - logs**2 / count) * (fourths - squares**2 / count)
    return bool(spread > 0 and covariance > _CRITICAL_Z * math.sqrt(spread / count))


def understatement(data: Dataset, family: Family, estimate: Estimate) -> float:
    """Return how many times too small the model's standard error of a weighted mean is.

    Its variance is in proportion to Σwe, which the model takes for Σw times the mean of e.
    """
    count, weights, squares, products = data.total(_weighted_moments, family, estimate)
    return math.sqrt(count * products / (weights * squares))


def _squared_residuals(
    part: Observations, family: Family, estimate: Estimate
) -> tuple[Floats, Floats, Floats]:
    """Return e, w and the frequency of each row that is not separated."""
    eta = estimate.linear_predictor(part.design, part.offset)
    is_finite = np.isfinite(eta)
    residuals = family.pearson_residuals(part.y[is_finite], eta[is_finite])
    squares = part.prior_weights()[is_finite] * residuals**2
    return squares, given_weights(part)[is_finite], part.frequencies_or_ones()[is_finite]


def _weighted_moments(part: Observations, family: Family, estimate: Estimate) -> Floats:
    squares, weights, frequencies = _squared_residuals(part, family, estimate)
    return np.array([np.ones(len(weights)), weights, squares, weights * squares]) @ frequencies


def _moments(part: Observations, family: Family, estimate: Estimate) -> Floats:
    squares, weights, frequencies = _squared_residuals(part, family, estimate)
    logs = np.log(weights)
    columns = [np.ones(len(logs)), logs, squares, logs**2, logs * squares, squares**2]
    return np.array(columns) @ frequencies


def _census(part: Observations) -> _Census:
    weights = given_weights(part)
    repeats = part.frequencies_or_ones()
    is_fractional = _any_fraction(part.y if part.trials is None else part.y * part.trials)
    is_average = is_fractional and part.trials is None and _are_totals_whole(part.y, weights)
    return _Census(
        nobs=float(repeats.sum()),
        weight=float(repeats.dot(weights)),
        fractional_weights=int(_any_fraction(weights)),
        fractional_responses=int(is_fractional),
        fractional_totals=int(is_fractional and not is_average),
    )


def _count_patterns(part: Observations) -> tuple[int, int]:
    """Count the distinct rows of predictors, and the distinct rows of those with the response."""
    keys = part.design.matvec(np.sin(np.arange(1.0, part.design.n_columns + 1)))
    if (offset := first_offset(part.offset)) is not None:
        keys = keys + offset
    patterns, codes = np.unique(keys, return_inverse=True)
    return len(patterns), len(np.unique(codes + 1j * part.y))


def _are_totals_whole(averages: Floats, weights: Floats) -> bool:
    """Say whether each average times its weight is whole, but for the averages' rounding."""
    totals = averages * weights
    tolerance = _COUNT_TOL + 1e-9 * np.abs(totals)
    if averages.max() <= 1:  # rounding would let any amount of money pass for a rate
        for decimals in _DECIMALS:
            if not _any_fraction(averages * 10**decimals):
                tolerance += weights * 10.0**-decimals / 2
                break
    return bool((np.abs(totals - np.rint(totals)) <= tolerance).all())


def _any_fraction(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) > 1e-12 * np.abs(values)).any())
