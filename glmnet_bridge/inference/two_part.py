"""Predictions of a model whose zeros have a linear predictor of their own."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import mean_slopes
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.linalg.covariance import Covariance, valid_variances
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.parts import Parts


def log_mean_errors(
    design: Design, eta: Floats, family: Family, estimate: Estimate, covariance: Covariance
) -> Floats:
    """Return the standard error of the log of each row's mean, by the delta method."""
    slopes = mean_slopes(family, eta).T / family.mean(eta)
    pairs = Parts(design.rebased(estimate.basis), len(slopes)).covariances(covariance.dense())
    variances = np.sum([slopes[j] * slopes[k] * each for (j, k), each in pairs.items()], axis=0)
    return np.sqrt(valid_variances(variances))
