"""What a fit's ``weights=`` and responses can mean, judged from their values.

A family whose dispersion is fixed takes a row of weight w for w observations: so many trials, so
much exposure, or so many copies. That is true only if the weights count something. Sampling and
propensity weights do not, and a row's score then has w times the variance that the family assumes.
Nor does the family's variance hold for a response that counts nothing, such as an amount of money.
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.observations import Dataset, Observations

# Whole weights that average more than this are a survey's, unless the rows are a table's cells.
_LARGE_COUNT = 100.0
_LARGE_COUNT_IN_A_TABLE = 1000.0
_CELLS_OF_A_TABLE = 100
_COUNT_TOL = 0.01
_DECIMALS = (2, 3, 4)  # to which a published proportion or rate may be rounded


class _Census(NamedTuple):
    """Sums over the parts of a dataset. Each flag counts the parts in which it holds."""

    nobs: float
    weight: float
    fractional_weights: int
    fractional_responses: int
    fractional_totals: int


def has_sampling_weights(data: Dataset) -> bool:
    """Say whether the weights of a count or a class can be neither trials, exposures nor copies."""
    census = _Census(*data.total(_census))
    if census.fractional_responses:  # a proportion or a rate, with its trials or its exposure
        return False
    if census.fractional_weights:
        return True
    is_table = data.n_rows < _CELLS_OF_A_TABLE
    return census.weight / census.nobs > (_LARGE_COUNT_IN_A_TABLE if is_table else _LARGE_COUNT)


def has_fractional_counts(data: Dataset) -> bool:
    """Say whether the response is neither a count nor a count divided by its weight."""
    census = _Census(*data.total(_census))
    return bool(census.fractional_responses and census.fractional_totals)


def variance_ratios(rows: Observations) -> Floats:
    """Return the variance of each row's score over its information: 1, or a sampling weight."""
    is_sampled = rows.strata is not None or has_sampling_weights(rows)
    return given_weights(rows) if is_sampled else np.ones(rows.n_rows)


def given_weights(part: Observations) -> Floats:
    """Return ``weights=`` alone, without the trials and the frequencies."""
    weights = part.prior_weights()
    return weights if part.trials is None else weights / part.trials


def _census(part: Observations) -> _Census:
    weights = given_weights(part)
    repeats = part.frequencies_or_ones()
    responses = part.y if part.trials is None else part.y * part.trials
    is_fractional = _any_fraction(responses)
    has_totals = part.trials is None and _are_totals_whole(part.y, weights)
    return _Census(
        nobs=float(repeats.sum()),
        weight=float(repeats.dot(weights)),
        fractional_weights=int(_any_fraction(weights)),
        fractional_responses=int(is_fractional),
        fractional_totals=int(is_fractional and not has_totals),
    )


def _are_totals_whole(averages: Floats, weights: Floats) -> bool:
    """Say whether each average times its weight is whole, but for the averages' rounding."""
    totals = averages * weights
    tolerance = _COUNT_TOL + 1e-9 * np.abs(totals)
    for decimals in _DECIMALS:
        if not _any_fraction(averages * 10**decimals):
            tolerance = np.maximum(tolerance, weights * 10.0**-decimals / 2)
            break
    return bool((np.abs(totals - np.rint(totals)) <= tolerance).all())


def _any_fraction(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) > 1e-12 * np.abs(values)).any())
