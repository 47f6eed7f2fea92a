"""What the bias of smoothing adds to the covariance of an additive model's coefficients.

A curve's penalised coefficients β have the prior N(0, φ S⁻¹) and the posterior N(β̂, φ C), given
the estimated penalty S. In the coordinates z = Uᵀ S^½ β, where S^½ C S^½ = U diag(a) Uᵀ, the
coefficients are independent, each with the information h = 1 / a − 1 and the score u = ẑ / a. If
the penalty were divided by τ, they would have

    the variance φ c = φ / (h + 1 / τ),    the mean u c,    and Σ h c degrees of freedom.

The posterior allows for bias only on average along the curve. So it fails at a peak, and wherever a
faint feature was smoothed away. A band for the whole curve therefore takes the τ that gives three
more degrees of freedom, and the mean square of z − ẑ under that less smoothed posterior. Its excess
over φ a is carried to the other coefficients by their regression on β.

Reference for undersmoothing: Hall (1992), Effect of bias estimation on coverage accuracy of
bootstrap confidence intervals for a probability density.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.terms.smooths import SmoothTerm

_EXTRA_DF = 3.0
_MOST_RELEASED = 0.9  # of the degrees of freedom that the penalty holds, since some rest on no rows
_WIDEST_RATIO = 1e18  # of τ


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
    """Return E (z − ẑ)(z − ẑ)ᵀ under the less smoothed posterior, at unit dispersion."""
    from scipy.optimize import brentq

    information = 1 / shrinkage - 1

    def variances_at(log_ratio: float) -> Floats:
        return 1 / (information + math.exp(-log_ratio))

    def gained_df(log_ratio: float) -> float:
        return float(information @ (variances_at(log_ratio) - variances_at(0)))

    widest = math.log(_WIDEST_RATIO)
    wanted = min(_EXTRA_DF, _MOST_RELEASED * gained_df(widest))
    variances = variances_at(brentq(lambda log_ratio: gained_df(log_ratio) - wanted, 0, widest))
    moves = fitted / shrinkage * variances - fitted
    return np.diag(variances) + np.outer(moves, moves)
