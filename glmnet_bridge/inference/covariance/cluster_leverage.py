"""The leverage of clusters, for score tests.

Variables that are constant within clusters fit part of each cluster's shared error, so its mean
residual is too small. With t a cluster's total of WX, w its total of W, and H the information, that
part is h = tᵀH⁻¹t / w. CR2 would divide the cluster's mean score by √(1 − h). But a score test's
statistic is bounded, since its variance holds the very departure that it tests, and it could then
hardly ever reject. Half of that correction, on the log scale, keeps its size in simulations.
"""

import numpy as np
from scipy.sparse import csc_array

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import row_chunks

_MANY_CLUSTERS = 300  # with which no correction is needed
# The least sum of h that is corrected. The intercept gives 1, and each variable adds the share of
# its variance that lies between clusters.
_LEAST_TOTAL = 1.4
_MOST_LEVERAGE = 0.95
_ROWS_AT_ONCE = 4096


def with_cluster_leverages(
    part: Observations, design: Design, score: Floats, weight: Floats, inverse: Covariance
) -> Floats:
    """Return the rows' corrected scores. `design` is X, `weight` is W, and `inverse` is H⁻¹."""
    if len(part.clusterings) != 1 or part.strata is not None:
        return score
    labels, codes = np.unique(part.clusterings[0], return_inverse=True)
    if len(labels) >= _MANY_CLUSTERS:
        return score
    members = csc_array((weight, (codes, np.arange(len(codes)))))
    totals = np.zeros((len(labels), design.n_columns))
    for at in row_chunks(design.n_rows, at_most=_ROWS_AT_ONCE):
        totals += members[:, at] @ design.to_dense(at)
    sizes = np.maximum(np.bincount(codes, weight), np.finfo(float).tiny)
    leverages = inverse.variances(totals) / sizes
    if not leverages.sum() >= _LEAST_TOTAL:
        return score
    inflation = (1 - np.minimum(leverages, _MOST_LEVERAGE)) ** -0.25 - 1  # CR2's power is -0.5
    added_per_weight = inflation * np.bincount(codes, score) / sizes
    return score + weight * added_per_weight[codes]
