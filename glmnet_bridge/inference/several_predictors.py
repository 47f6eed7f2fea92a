"""Standard errors of means that rest on several linear predictors, by the delta method.

Intervals are made for the log odds of a probability or a share, for the log of any other two-part
mean, or for the first linear predictor if that alone gives the mean. With s the slopes of such a
quantity in a row's linear predictors η, its variance is that of

    Σⱼ sⱼ ηⱼ.

`slopes` is indexed by row, then quantity, then linear predictor.
"""

from itertools import combinations_with_replacement

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.families.base import mean_slopes
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.multiway import largest_variances
from glmnet_bridge.linalg.covariance import Covariance, valid_variances
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.parts import Parts
from glmnet_bridge.supported.requests import refuse


def linked_means(family: Family, eta: Floats) -> tuple[Floats, Floats]:
    """Return the quantities that intervals are made for, as columns, and their slopes."""
    if family.mean_follows_link:
        return eta[:, :1], np.broadcast_to(np.eye(1, eta.shape[1]), (len(eta), 1, eta.shape[1]))
    if family.mean_range[0] < 0:  # as for a family of the user's own
        refuse(
            "get_prediction()",
            f"The {family.name} family has no variance function, and its mean may be negative. Use "
            "effect_curve() for intervals.",
        )
    means = family.mean(eta)
    with np.errstate(divide="ignore", invalid="ignore"):  # as at the limits of a separation
        slopes = mean_slopes(family, eta)
        if means.ndim == 1:
            link = family.interval_link
            linked = link(means)[:, None]
            return linked, (slopes / link.inverse_derivative(linked))[:, None]
        # The other classes' sum keeps the digits that one less the probability would lose.
        others = 1 - np.eye(means.shape[1])
        rest = means @ others
        log_odds = np.log(means) - np.log(rest)
        return log_odds, slopes / means[:, :, None] - others @ slopes / rest[:, :, None]


def along(slopes: Floats, eta: Floats) -> Floats:
    """Return Σⱼ sⱼ ηⱼ for each row and quantity."""
    return np.einsum("iqj,ij->iq", slopes, eta.reshape(len(slopes), slopes.shape[2]))


def variances_along(
    design: Design, slopes: Floats, estimate: Estimate, covariance: Covariance
) -> Floats:
    """Return the variances of `along`, for predictors that are linear in the coefficients."""

    def under(candidate: Covariance) -> Floats:
        variances = np.zeros(slopes.shape[:2])
        for (j, k), pair in _covariances(design, estimate, candidate).items():
            variances += slopes[:, :, j] * slopes[:, :, k] * pair[:, None]
        return variances

    return valid_variances(largest_variances(covariance, under))


def dfs_along(design: Design, slopes: Floats, estimate: Estimate, inference: Inference) -> Floats:
    """Return the degrees of freedom of each row and quantity."""
    working = design.rebased(estimate.basis)
    dfs = np.empty(slopes.shape[:2])
    for quantity, own in enumerate(slopes.swapaxes(0, 1)):

        def gradients(batch: slice, own: Floats = own) -> Floats:
            columns = working.to_dense(batch)
            if working.owners is not None:
                return columns * own[batch][:, working.working_owners]
            return np.hstack([columns * own[batch, k, None] for k in estimate.linear.free])

        dfs[:, quantity] = inference.for_many_rows().df_of_many(len(own), gradients)
    return dfs


def _covariances(
    design: Design, estimate: Estimate, covariance: Covariance
) -> dict[tuple[int, int], Floats]:
    """Return each row's covariance of each pair of predictors, doubled if the two differ."""
    working = design.rebased(estimate.basis)
    if working.owners is not None:
        return Parts(working, estimate.linear.n_predictors).covariances(covariance.dense())
    free = estimate.linear.free
    blocks = covariance.dense().reshape(len(free), working.n_columns, len(free), working.n_columns)
    pairs = {}
    for j, k in combinations_with_replacement(range(len(free)), 2):
        block = blocks[j, :, k]
        pairs[free[j], free[k]] = working.quadratic_forms(block if j == k else block + block.T)
    return pairs
