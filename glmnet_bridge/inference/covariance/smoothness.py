"""What the choice of smoothness adds to the covariance of an additive model's coefficients.

A curve's penalised coefficients β have the prior N(0, φ S⁻¹) and the posterior N(β̂, φ C), given
the estimated penalty S. In the coordinates z = Uᵀ S^½ β, where S^½ C S^½ = U diag(a) Uᵀ, the
coefficients are independent, each with the information h = 1 / a − 1 and the score u = ẑ / a. If
the prior variance were τ times as large, they would have

    the variance φ c(τ) = φ / (h + 1 / τ),    the mean u c(τ),

and τ has the log marginal likelihood ½ Σ [u² c(τ) / φ − log(1 + τ h)]. Averaging over τ, under a
flat prior on its square root, gives the mean square of z − ẑ. Its excess over φ a is carried to
the other coefficients by their regression on β.

A correction by the delta method (Wood, Pya and Säfken 2016) vanishes when a curve is shrunk to a
straight line, which is when it is most needed. This average does not.

Reference for the prior: Gelman (2006), Prior distributions for variance parameters in
hierarchical models.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.terms.smooths import SmoothTerm

_N_NODES = 200
_WIDEST_RATIO = 1e3  # of τ, either way


def smoothness_root(estimate: Estimate, smooths: Sequence[SmoothTerm], scale: float) -> Floats:
    """Return a matrix whose product with its transpose is the addition to the covariance."""
    roots = [np.empty((len(estimate.coefs), 0))]
    if 0 < scale < math.inf:
        roots += [_of_curve(estimate, at, scale) for at in _penalised_positions(estimate, smooths)]
    return np.hstack(roots)


def _penalised_positions(estimate: Estimate, smooths: Sequence[SmoothTerm]) -> Iterator[Indices]:
    """Yield the positions in `coefs` of each curve's penalised coefficients, in each predictor."""
    assert estimate.smoothing is not None
    for term in smooths:
        for columns in term.curves.values():
            kept = np.intersect1d(columns, estimate.basis.kept)
            for positions in np.split(estimate.working_positions(kept), estimate.linear.n_sets):
                penalised = positions[estimate.smoothing.penalty[positions] > 0]
                if len(penalised):
                    yield penalised


def _of_curve(estimate: Estimate, positions: Indices, scale: float) -> Floats:
    assert estimate.smoothing is not None
    root_penalty = np.sqrt(estimate.smoothing.penalty[positions])
    with_all = estimate.inverse_information.columns(positions) * root_penalty
    if not np.isfinite(with_all).all():  # the fit has no standard errors to add to
        return with_all[:, :0]
    shrinkage, axes = np.linalg.eigh(root_penalty[:, None] * with_all[positions])
    shrinkage = np.clip(shrinkage, 1e-15, 1 - 1e-15)
    fitted = axes.T @ (root_penalty * estimate.coefs[positions]) / math.sqrt(scale)

    # In units of the posterior's standard deviations, the excess is the mean square less one.
    errors = np.sqrt(shrinkage)
    relative = _mean_square(fitted, shrinkage) / np.outer(errors, errors)
    sizes, directions = np.linalg.eigh(relative)
    excess = directions[:, sizes > 1] * np.sqrt(sizes[sizes > 1] - 1)
    return math.sqrt(scale) * (with_all @ axes / errors) @ excess


def _mean_square(fitted: Floats, shrinkage: Floats) -> Floats:
    """Return E (z − ẑ)(z − ẑ)ᵀ over τ, at unit dispersion."""
    information = 1 / shrinkage - 1
    score = fitted / shrinkage
    # For a straight line, the range must reach the τ at which the data begin to count.
    largest = _WIDEST_RATIO * max(1, 1 / information.max())
    ratios = np.geomspace(1 / _WIDEST_RATIO, largest, _N_NODES)[:, None]
    variances = 1 / (information + 1 / ratios)
    # The likelihood is taken relative to that at τ = 1, or a strong signal would lose its digits.
    gains = score**2 * variances * shrinkage * (1 - 1 / ratios)
    log_likelihoods = np.sum(gains - np.log1p(ratios * information), axis=1) / 2
    log_weights = log_likelihoods + np.log(ratios[:, 0]) / 2
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    moves = score * variances - fitted
    return np.diag(weights @ variances) + (moves.T * weights) @ moves
