"""What each row gives a GLM fit: its score, its working weight and its leverage."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.interval_rows import IntervalRows
from glmnet_bridge.inference.covariance.robust import Scores
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.observations import Observations


def score_and_weight(
    part: Observations, family: Family, estimate: Estimate
) -> tuple[Floats, Floats]:
    """Return each row's score and weight, for one linear predictor. Separated rows get zeros."""
    eta = estimate.linear_predictor(part.design, part.offset)
    _, score, curvature = family.row_terms(part.y, eta, part.weights)
    weight = as_matrices(curvature).entry(0, 0)
    if estimate.separation is not None:
        score[np.isinf(eta)] = weight[np.isinf(eta)] = 0
    return score, weight


def glm_scores(
    part: Observations, family: Family, estimate: Estimate, with_leverages: bool
) -> Scores:
    """Return the scores of the working coefficients. A leverage is of one of a row's copies."""
    if family.joint_likelihood.takes_compact(part):
        return IntervalRows.at_fit(part, family, estimate, Curvature.NONE).unit_scores()
    design = part.design.rebased(estimate.basis)
    if len(family.predictors) > 1:
        eta = estimate.linear_predictor(part.design, part.offset)
        terms = family.given_response(part.response).row_terms(
            part.y, eta, part.weights, Curvature.NONE
        )
        return Scores(design, terms.score.T[family.free_predictors])
    score, weight = score_and_weight(part, family, estimate)
    if not with_leverages:
        return Scores(design, score[None])
    spread = design.variances(estimate.inverse_information)
    return Scores(design, score[None], spread * weight / part.frequencies_or_ones())
