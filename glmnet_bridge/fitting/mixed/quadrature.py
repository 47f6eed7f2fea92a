"""What the rows add to the likelihood of their groups: at the modes, or over nodes about them."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.mixed.modes import System
from glmnet_bridge.likelihoods.base import Curvature


class Integral(NamedTuple):
    """What stands for the penalised `deviance`, and the parts of its gradient.

    `score` is each row's mean score, and `moments` its mean product with the row's spherical
    effects. `mode_slopes` and `logdet_shares` are the criterion's slopes in each mode and in each
    row's group's log curvature, through the placing of the nodes.
    """

    deviance: float
    score: Floats
    moments: Floats
    mode_slopes: Floats | float = 0.0
    logdet_shares: Floats | float = 1.0


def by_quadrature(system: System, eta: Floats, modes: Floats, n_nodes: int) -> Integral:
    """Integrate one scalar effect for each group by adaptive Gauss-Hermite quadrature."""
    from scipy.special import logsumexp, softmax

    objective, (codes, count, _) = system.modes, system.modes.pattern.first
    loadings, spreads = objective.values[:, 0], np.sqrt(system.crossed.inverse_diagonal())
    nodes, masses = np.polynomial.hermite_e.hermegauss(n_nodes)
    steps, by_row = np.outer(nodes, spreads), codes[: objective.rows.n_rows]
    terms = [objective.terms(eta + loadings * step[codes], Curvature.NONE) for step in steps]
    deviances = np.array([np.bincount(by_row, each.deviance, count) for each in terms])
    priors = np.log(masses / masses.sum()) + nodes**2 / 2
    logs = priors[:, None] - (deviances + (modes + steps) ** 2) / 2
    totals = logsumexp(logs, axis=0)
    score, moments, slopes = np.zeros(len(eta)), np.zeros(len(eta)), np.zeros((2, count))
    # Subtracting large totals would leave shares that do not quite add up to 1.
    for shares, step, found in zip(softmax(logs, axis=0), steps, terms, strict=True):
        own = np.where(shares[codes] > 0, found.score, 0.0)
        score += shares[codes] * own
        moments += (shares * (modes + step))[codes] * own
        slope = shares * (np.bincount(codes, loadings * own, count) - modes - step)
        slopes += [slope, slope * step]
    return Integral(
        -2 * totals.sum(), score, moments[:, None], -2 * slopes[0], 1 + slopes[1][codes]
    )
