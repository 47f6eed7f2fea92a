"""What each row gives a GLM fit: its score, its working weight and its leverage."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.observations import Observations
from glmnet_bridge.families import Family
from glmnet_bridge.inference.robust import Scores


def score_and_weight(
    part: Observations, family: Family, estimate: Estimate
) -> tuple[Floats, Floats]:
    """Return each row's score and working weight. Both are zero where it is separated."""
    eta = estimate.linear_predictor(part.design, part.offset)
    _, score, weight = family._row_terms(part.y, eta, part.weights)
    if estimate.separation is not None:
        score[np.isinf(eta)] = weight[np.isinf(eta)] = 0
    return score, weight


def glm_scores(
    part: Observations, family: Family, estimate: Estimate, with_leverages: bool
) -> Scores:
    """Return the scores of the working coefficients. A leverage is of one of a row's copies."""
    design = part.design.rebased(estimate.basis)
    score, weight = score_and_weight(part, family, estimate)
    if not with_leverages:
        return Scores(design, score[None])
    spread = design.quadratic_forms(estimate.inverse_information)
    return Scores(design, score[None], spread * weight / part.frequencies_or_ones())
