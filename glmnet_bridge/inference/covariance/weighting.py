"""Sampling weights, which a family of fixed dispersion would take for so many observations."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.observations import Dataset, Observations

_FAR_FROM_ONE = 3.0
_LARGE_COUNT = 100.0
_CELLS_OF_A_TABLE, _LARGE_COUNT_IN_A_TABLE = 100, 1000.0


def mean_sampling_weight(data: Dataset) -> float | None:
    """Return the mean of `weights=`, if they look like a survey's and not like counts."""
    nobs, total, fractional_weights, averages = data.total(_weight_sums)
    if averages:  # a proportion or a rate, whose weights are its trials or exposure
        return None
    mean = float(total / nobs)
    if fractional_weights:
        return None if 1 / _FAR_FROM_ONE <= mean <= _FAR_FROM_ONE else mean
    is_table = data.n_rows < _CELLS_OF_A_TABLE
    return mean if mean > (_LARGE_COUNT_IN_A_TABLE if is_table else _LARGE_COUNT) else None


def _weight_sums(part: Observations) -> Floats:
    weights, counts = part.prior_weights(), part.frequencies_or_ones()
    if part.trials is not None:
        weights = weights / part.trials
    averages = part.trials is None and _any_fraction(part.y)
    return np.array([counts.sum(), counts @ weights, _any_fraction(weights), averages])


def _any_fraction(values: Floats) -> bool:
    return bool((np.abs(values - np.rint(values)) > 1e-12 * np.abs(values)).any())
