"""Random vectors from N(0, V), for each form of covariance V.

A sum of covariances is drawn as a sum of independent vectors, so a factored V is never formed.
"""

from collections.abc import Callable

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance, LowRankCovariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.iterative_corner import IterativeInverse

Sampler = Callable[[np.random.Generator], Floats]


def matrix_root(matrices: Floats) -> Floats:
    """Return an L with LLᵀ = V for each matrix V, with any negative eigenvalue taken as zero.

    It is found for the correlations, so that variances of very different sizes keep their digits.
    """
    matrices = np.nan_to_num(matrices, nan=0.0, posinf=0.0, neginf=0.0)
    sds = np.sqrt(np.abs(np.einsum("...jj->...j", matrices)))
    units = np.where(sds > 0, sds, 1.0)
    values, axes = np.linalg.eigh(matrices / units[..., :, None] / units[..., None, :])
    root = (axes * np.sqrt(np.maximum(values, 0))[..., None, :]) @ axes.swapaxes(-1, -2)
    return units[..., :, None] * root


def normal_sampler(covariance: Covariance) -> Sampler:
    """Factorise a covariance once, and return what draws one vector. Unknown entries are zero."""
    if isinstance(covariance, CrossedCovariance):
        return _crossed_sampler(covariance)
    if isinstance(covariance, LowRankCovariance):
        return _low_rank_sampler(covariance)
    root = matrix_root(covariance.dense())
    return lambda rng: root @ rng.standard_normal(len(root))


def _low_rank_sampler(covariance: LowRankCovariance) -> Sampler:
    # A sandwich's core is indefinite, and has a meaningful positive part only on orthonormal axes.
    axes, triangle = np.linalg.qr(np.nan_to_num(covariance.loadings))
    values, turn = np.linalg.eigh(triangle @ np.nan_to_num(covariance.core) @ triangle.T)
    root = axes @ (turn * np.sqrt(np.maximum(values, 0)))

    def draw(rng: np.random.Generator) -> Floats:
        vector = root @ rng.standard_normal(root.shape[1])
        of_levels = rng.standard_normal(covariance.root.shape[0])
        vector[covariance.levels] += np.nan_to_num(covariance.root.T @ of_levels)
        return vector

    return draw


def _crossed_sampler(covariance: CrossedCovariance) -> Sampler:
    draw_low_rank = _low_rank_sampler(covariance.low_rank)
    if isinstance(covariance.inner, IterativeInverse):
        draw_inner: Sampler = covariance.inner.draw
    else:
        draw_inner = normal_sampler(DenseCovariance(covariance.inner))

    def draw(rng: np.random.Generator) -> Floats:
        vector = draw_low_rank(rng)
        inner = np.sqrt(covariance.factor) * draw_inner(rng)
        vector[covariance.low_rank.levels] += covariance.spread @ inner
        return vector

    return draw
