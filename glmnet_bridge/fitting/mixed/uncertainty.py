"""The errors of a mixed model, which allow for its estimated variances by the delta method."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.fitting.mixed.laplace import Laplace, Point
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import LowRankCovariance
from glmnet_bridge.linalg.crossed import sparse_forms
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.solvers.objective import Evaluation

_FORWARD_STEP, _CENTRAL_STEP = 1e-3, 0.2  # of the differences, in standard errors
_ROUNDING_FOR_FORWARD, _ROUNDING_FOR_CENTRAL = 1e-8, 1e-3  # the most that each can bear
_FLAT = 1e-6  # an eigenvalue of the Hessian, as a share of its approximation


class Figures(NamedTuple):
    """What is reported at one point. The `coefs` are the dense ones, then the random effects.

    `variances` ends with the dispersion, and `inner` is the covariance of the inner coefficients.
    """

    coefs: Floats
    variances: Floats
    inner: Floats
    shape: Floats

    @classmethod
    def at(cls, laplace: Laplace, point: Point) -> Figures:
        params, count, dense = point.params, int(laplace.inner.sum()), np.empty(len(laplace.inner))
        dense[laplace.inner], dense[~laplace.inner] = point.modes[:count], params.coefs
        coefs = np.r_[dense, laplace.effects.to_effects(params.factors) @ point.modes[count:]]
        relative = [each.diagonal() for each in laplace.effects.covariances(params.factors)]
        variances = point.dispersion * np.concatenate([*relative, [1.0]])
        inner = point.dispersion * point.system.corner.inverse().matrix
        return cls(coefs, variances, inner, params.shape)


def perturbations(
    laplace: Laplace, params: Floats, found: Evaluation, varied: Mask
) -> tuple[Figures, bool]:
    """Return each figure's change with independent errors of one unit in the `varied` parameters.

    Also say whether the Hessian is positive, as it is at a maximum of the likelihood.
    """
    point, sizes = laplace.latest, found.matrix.diagonal()[varied] ** -0.5
    assert point is not None
    here = Figures.at(laplace, point)

    def evaluate_at(move: Floats) -> tuple[Floats, Figures]:
        score = laplace.evaluate(params + move, Curvature.NONE).score
        assert laplace.latest is not None
        figures, laplace.latest = Figures.at(laplace, laplace.latest), point
        return score, figures

    # A gradient with much rounding needs a long step, which is accurate only if it is central.
    is_central = point.rounding > _ROUNDING_FOR_FORWARD
    step = _CENTRAL_STEP if is_central else _FORWARD_STEP
    span = 2 * step if is_central else step
    hessian, changes = [], []
    for at, size in zip(np.flatnonzero(varied), sizes, strict=True):
        move = step * size * (np.arange(len(params)) == at)
        score_above, above = evaluate_at(move)
        score_below, below = evaluate_at(-move) if is_central else (found.score, here)
        hessian.append((score_below - score_above)[varied] * sizes / span)
        changes.append([(high - low) / span for low, high in zip(below, above, strict=True)])
    matrix = np.reshape(hessian, (len(sizes), len(sizes)))
    approximation = found.matrix.among(varied).dense() * np.outer(sizes, sizes)
    if point.rounding > _ROUNDING_FOR_CENTRAL:  # with rows so precise, it is the better of the two
        matrix = approximation
    # On the scale of the approximation, since strong collinearity would magnify the differences.
    whitener = np.linalg.inv(np.linalg.cholesky(approximation))
    values, axes = np.linalg.eigh(whitener @ (matrix + matrix.T) / 2 @ whitener.T)
    root = (axes[:, values > _FLAT] / np.sqrt(values[values > _FLAT])).T @ whitener
    stacks = (
        np.reshape([each[k] for each in changes], (len(sizes), *own.shape))
        for k, own in enumerate(here)
    )
    return Figures(*(np.tensordot(root, each, 1) for each in stacks)), bool((values > -0.01).all())


def joint_covariance(
    laplace: Laplace, point: Point, changes: Floats, places: Indices, size: int
) -> CrossedCovariance:
    """Return it over the dispersion. The dense, then the random coefficients are at `places`."""
    system, inner = point.system, laplace.inner
    to_effects = laplace.effects.to_effects(point.params.factors)
    root, spread = system.crossed.inverse_parts()
    lifted = np.vstack([np.eye(len(inner))[:, inner], -(to_effects @ system.border.slopes)])
    core = block_diag(system.corner.inverse().matrix, np.eye(len(changes)) / point.dispersion)
    loadings = np.zeros((size, len(core)))
    loadings[places] = np.hstack([lifted, changes.T])
    low = LowRankCovariance(loadings, core, places[len(inner) :], (root @ to_effects.T).tocsr())
    return CrossedCovariance(low, (to_effects @ spread).tocsr(), system.crossed.corner_inverse)


def conditional_errors(covariance: CrossedCovariance, dispersion: float) -> Floats:
    """Return each random effect's error with all the other parameters taken as known, as lme4's."""
    alone = covariance.low_rank.root.power(2).sum(axis=0)
    return np.sqrt(dispersion * (alone + sparse_forms(covariance.spread, covariance.inner)))
