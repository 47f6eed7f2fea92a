"""The part of a likelihood that depends on the dispersion alone, with weights as precisions."""

import math

import numpy as np

from glmnet_bridge.families import Family
from glmnet_bridge.linalg.observations import Observations


def saturated_log_likelihood(part: Observations, family: Family, dispersion: float) -> float:
    weights, repeats = part.prior_weights(), part.frequencies_or_ones()
    if family.estimates_scale:
        each = dispersion / weights
        return float(repeats @ family._saturated_log_likelihood(part.y, np.ones(part.n_rows), each))
    if part.trials is not None:  # weights then repeat whole groups, as in R
        weights, repeats = part.trials, repeats * weights / part.trials
    return float(repeats @ family._saturated_log_likelihood(part.y, weights, dispersion))


def effective_count(part: Observations, family: Family, dispersion: float) -> float:
    """Return minus twice its slope in the log of the dispersion: for a Gaussian, the rows."""
    below, above = (
        saturated_log_likelihood(part, family, dispersion * math.exp(step))
        for step in (-0.001, 0.001)
    )
    return 1000 * (below - above)
