"""What each row gives a fit: its score, its working weight and its leverage.

Fitting pulls a row's residual towards zero. HC2 and HC3 undo that, by dividing its score u by
(1 - h) to the power ½ or 1, where h is its leverage (MacKinnon and White 1985).

With K linear predictors the leverage is a K by K matrix. In the notation of `working_rows` and
`cluster_spectra`, it is H = W X R RᵀXᵀ, and the corrected score is (I - H)^(-power) u. That is CR2
or CR3 with each observation as a cluster. Few rows have enough leverage to need decomposing as a
cluster is, and the others take the binomial series of that power.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.cluster_spectra import row_spectra
from glmnet_bridge.inference.covariance.interval_rows import IntervalRows
from glmnet_bridge.inference.covariance.robust import FULL_LEVERAGE, Scores
from glmnet_bridge.inference.covariance.working_rows import WorkingRows
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.observations import Observations

# Up to this leverage, so many terms of the series leave a relative error of about 1e-12.
_LIGHT_LEVERAGE = 0.02
_N_TERMS = 6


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


def glm_leverages(part: Observations, estimate: Estimate, weight: Floats) -> Floats:
    """Return the leverage of one copy of each row, for one linear predictor."""
    spread = part.design.rebased(estimate.basis).variances(estimate.inverse_information)
    return spread * weight / part.frequencies_or_ones()


def glm_scores(part: Observations, family: Family, estimate: Estimate, power: float) -> Scores:
    """Return the scores of the working coefficients. A `power` needs one linear predictor."""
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
    if not power:
        return Scores(design, score[None])
    leverages = glm_leverages(part, estimate, weight)
    n_full = np.count_nonzero(leverages > FULL_LEVERAGE)
    return Scores(design, (score * inflations(leverages, power))[None], int(n_full))


def inflations(leverages: Floats, power: float) -> Floats:
    """Return (1 - h)^(-power), which is kept finite."""
    return (1 - np.minimum(leverages, FULL_LEVERAGE)) ** -power


def scores_given_leverages(rows: WorkingRows, leverages: Floats, power: float) -> Scores:
    """Correct the scores for `leverages`, which have a column for each linear predictor."""
    n_full = np.count_nonzero(leverages.max(axis=1) > FULL_LEVERAGE)
    corrected = replace(rows, scores=rows.scores * inflations(leverages, power))
    return corrected.unit_scores()._replace(n_full_leverage=int(n_full))


def scores_of_several_predictors(rows: WorkingRows, root: Floats, power: float) -> Scores:
    """Correct the scores for each row's matrix H, where R is `root`."""
    scores = []
    n_full = 0
    for piece in rows.pieces(width=rows.scores.shape[1]):
        hats = piece.weigh(piece.predictor_covariances(root))
        hats /= piece.frequencies_or_ones()[:, None, None]
        corrected = _by_series(hats, piece.scores, power)
        squared_leverages = np.einsum("ijk,ikj->i", hats, hats)  # added over the eigenvalues
        heavy = np.flatnonzero(squared_leverages > _LIGHT_LEVERAGE**2)
        if len(heavy):
            parts = [_by_eigenvalues(part, root, power) for part in piece.take(heavy).pieces()]
            corrected[heavy] = np.concatenate([of_part for of_part, _ in parts])
            n_full += sum(count for _, count in parts)
        scores.append(corrected)
    corrected_rows = replace(rows, scores=np.concatenate(scores))
    return corrected_rows.unit_scores()._replace(n_full_leverage=n_full)


def _by_series(hats: Floats, scores: Floats, power: float) -> Floats:
    """Return u + power Hu + power (power + 1) H²u / 2 + ..."""
    total = scores.copy()
    term = scores
    for order in range(_N_TERMS):
        term = np.einsum("ijk,ik->ij", hats, term) * ((power + order) / (order + 1))
        total += term
    return total


def _by_eigenvalues(rows: WorkingRows, root: Floats, power: float) -> tuple[Floats, int]:
    """Return the corrected scores, and how many rows have a leverage of 1.

    They are u + WXR g(B) s, where g(λ) = ((1 - λ)^(-power) - 1) / λ, and W and B are of one copy.
    """
    copies = rows.frequencies_or_ones()[:, None]
    spectra = row_spectra(rows, root)
    leverages = spectra.leverages / copies
    gains = (inflations(leverages, power) - 1) / np.where(leverages > 0, leverages, np.inf)
    steps = spectra.times(gains, spectra.scores)
    changes = np.einsum("ikj,ij->ik", rows.columns(root).weighted, steps) / copies
    n_full = np.count_nonzero(leverages.max(axis=1) > FULL_LEVERAGE)
    return rows.scores + changes, int(n_full)
