"""What the rows add to the marginal likelihood: at the modes, or over nodes about them.

For one scalar effect u in each group, with mode û and curvature h, adaptive Gauss-Hermite
quadrature puts nodes at uₖ = û + zₖ / √h. It replaces the group's penalised deviance at the mode by

    -2 log Σₖ wₖ exp(zₖ²/2) exp(-Dₚ(uₖ)/2),

where zₖ and wₖ are the nodes and weights for a standard normal. With one node that is Laplace's
approximation. Its derivatives are means under each node's share of the sum.

Reference: Liu and Pierce (1994), A note on Gauss-Hermite quadrature.
"""

from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.likelihoods.base import Curvature


class Integral(NamedTuple):
    """What stands for the penalised `deviance`, and the parts of its gradient.

    Attributes
    ----------
    score : array
        Each row's score, averaged over the nodes.
    mode_gradient : array
        The derivative of `deviance` in each of the modes.
    loading_gradient : float
        What the nodes' distances from the modes add to its derivative in Λ.
    logdet_shares : array or None
        For each group, the criterion's derivative in log h: 1, and more as h places the nodes.
    """

    deviance: float
    score: Floats
    mode_gradient: Floats
    loading_gradient: float = 0.0
    logdet_shares: Floats | None = None


def integral_at(modes: Modes) -> Integral:
    if modes.problem.n_nodes > 1:
        return _by_quadrature(modes)
    return Integral(modes.deviance, modes.terms.score, -2 * modes.score)


def _by_quadrature(modes: Modes) -> Integral:
    from scipy.special import logsumexp, softmax

    predictor = modes.predictor
    groups = predictor.design.groups
    codes, n_groups, _, _ = groups.blocks[0]
    likelihood = modes.family.joint_likelihood
    nodes, masses = np.polynomial.hermite_e.hermegauss(modes.problem.n_nodes)
    steps = np.outer(nodes, np.sqrt(modes.information.effects.inverse_diagonal()))

    terms = [
        likelihood.evaluate(
            modes.eta + predictor.times(step), modes.problem.rows.response, Curvature.NONE
        )
        for step in steps
    ]
    deviances = np.array([np.bincount(codes, at_node.deviance, n_groups) for at_node in terms])
    log_masses = np.log(masses / masses.sum()) + nodes**2 / 2
    logs = log_masses[:, None] - (deviances + (modes.params + steps) ** 2) / 2

    score = np.zeros_like(modes.eta)
    mode_score = np.zeros(n_groups)
    spread_score = np.zeros(n_groups)
    loading_score = 0.0
    # Subtracting large totals would leave shares that do not quite add up to 1.
    for shares, step, at_node in zip(softmax(logs, axis=0), steps, terms, strict=True):
        row_shares = shares[codes]
        weighted = (np.where(row_shares > 0, at_node.score.T, 0.0) * row_shares).T
        score += weighted
        of_groups = groups.pull_back(weighted)
        penalised = predictor.loaded(of_groups, transposed=True) - shares * (modes.params + step)
        mode_score += penalised
        spread_score += penalised * step
        loading_score += float(of_groups @ step)
    return Integral(
        deviance=-2 * float(logsumexp(logs, axis=0).sum()),
        score=score,
        mode_gradient=-2 * mode_score,
        loading_gradient=-2 * loading_score,
        logdet_shares=1 + spread_score,
    )
