"""Laplace's approximation to the posterior of a network's weights.

With H the Gauss-Newton information at the fit, and R the diagonal of the ridge penalty,

    Cov(weights) / φ = (H + R)⁻¹,    effective degrees of freedom = tr((H + R)⁻¹H).

A weight whose penalty is infinite is held at zero, and has no variance.

Reference: MacKay (1992), A practical Bayesian framework for backpropagation networks.
"""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.restarts import MOST_COST_FOR_IRLS
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import DenseCovariance

MOST_PARAMS_FOR_MATRICES = 3_000
# Beyond the size that IRLS takes, a sample of very many rows gives the information.
_MOST_PRODUCTS = 1e11


def inverse_information(
    task: Task, params: Floats, penalties: Floats
) -> tuple[DenseCovariance | None, float]:
    """Return (H + R)⁻¹ and the effective degrees of freedom: None and NaN, if H is too large."""
    if task.n_params > MOST_PARAMS_FOR_MATRICES:
        return None, math.nan
    thinning = 1
    if task.gram_cost > MOST_COST_FOR_IRLS:
        thinning = int(task.data.n_rows * task.gram_cost / _MOST_PRODUCTS)
    objective = task.unpenalised_objective(min(thinning, task.thinning))
    information = objective.evaluate(params, Curvature.EXPECTED).matrix
    ridge = ridge_of(task, penalties)
    live = np.isfinite(ridge)
    factor = information.among(live).plus_diagonal(ridge[live]).least_damped()
    inverse = np.zeros((len(live), len(live)))
    inverse[np.ix_(live, live)] = factor.inverse().dense() if factor.positive else np.nan
    return DenseCovariance(inverse), float(np.sum(inverse * information.dense()))


def ridge_of(task: Task, penalties: Floats) -> Floats:
    """Return R, with a floor: without a penalty, some directions of the weights change nothing."""
    ridge = task.penalty(penalties).quadratic
    return np.where(task.groups < 0, ridge, np.maximum(ridge, 1e-9 * task.information_scale))
