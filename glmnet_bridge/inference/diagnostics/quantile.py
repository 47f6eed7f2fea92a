"""Dunn and Smyth's quantile residuals, which are standard normal if the model is right."""

import numpy as np

from glmnet_bridge._typing import Floats, Seed
from glmnet_bridge.families import Family
from glmnet_bridge.linalg.observations import Observations


def quantile_residuals(
    rows: Observations, family: Family, eta: Floats, scale: Floats | float, seed: Seed
) -> Floats:
    """Return a residual for each row. A response that has a chance of its own is spread over it."""
    precision = rows.prior_weights() / np.where(scale == 0, np.nan, scale)
    family = family.given_response(rows.response)
    return family.quantile_residuals(rows.y, eta, precision, np.random.default_rng(seed))
