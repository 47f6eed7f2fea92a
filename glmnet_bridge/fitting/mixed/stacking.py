"""Several linear predictors as one long vector: every row of the first, then of the next.

The weights are then an array of shape (predictors, predictors, rows), or for one a vector.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.smoothing.tilt import difference_steps
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.linalg.observations import Observations, add_offset


def stacked_offset(rows: Observations, family: Family) -> Floats | float:
    """Return one predictor's offset. That of several is added as their terms are found."""
    return rows.offset if rows.offset is not None and len(family.predictors) == 1 else 0.0


def stacked_terms(
    rows: Observations, family: Family, eta: Floats, kind: Curvature
) -> RowTerms[Floats]:
    if len(family.predictors) == 1:
        return family.row_terms(rows.y, eta, rows.weights, kind)  # type: ignore[return-value]
    free, table = family.free_predictors, np.zeros((rows.n_rows, len(family.predictors)))
    table[:, free] = eta.reshape(len(free), -1).T
    found = family.row_terms(rows.y, add_offset(table, rows.offset), rows.weights, kind)
    weights = np.empty(0)
    if kind:
        entry = as_matrices(found.curvature).entry
        weights = np.array([[entry(min(j, k), max(j, k)) for k in free] for j in free])
        weights = weights[0, 0] if len(free) == 1 else weights
    return RowTerms(found.deviance, found.score[:, free].T.ravel(), weights)


def weigh(weights: Floats, columns: Floats) -> Floats:
    """Multiply a long vector, or each column of a long matrix, by the weights."""
    if weights.ndim == 1:
        return (columns.T * weights).T
    by_predictor = columns.reshape(*weights.shape[1:], columns.size // len(columns))
    return np.einsum("jki,kip->jip", weights, by_predictor).reshape(columns.shape)


def own_weights(weights: Floats) -> Floats:
    """Return the weight of each entry of a long vector with itself."""
    return weights if weights.ndim == 1 else weights.diagonal().T.ravel()


def paired(left: Floats, right: Floats, like: Floats) -> Floats:
    """Multiply two long matrices' rows, for each pair of a row's predictors, `like` the weights."""
    if like.ndim == 1:
        return np.einsum("ij,ij->i", left, right)
    shape = *like.shape[1:], left.shape[1]
    return np.einsum("jip,kip->jki", left.reshape(shape), right.reshape(shape))


def weight_slopes(rows: Observations, family: Family, eta: Floats, covariances: Floats) -> Floats:
    """Return the slope in each entry of `eta` of the observed weights times some `covariances`."""
    steps, slopes = difference_steps(eta, family), []
    for own in np.eye(len(family.free_predictors)):
        move = steps if len(own) == 1 else steps * np.repeat(own, rows.n_rows)
        below, above = (
            stacked_terms(rows, family, eta + way * move, Curvature.OBSERVED).curvature
            for way in (-1, 1)
        )
        slopes.append((covariances * (above - below)).reshape(-1, rows.n_rows).sum(axis=0))
    return np.concatenate(slopes) / (2 * steps)
