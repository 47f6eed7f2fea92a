"""Weights for several linear predictors that are stacked into one long vector.

The vector holds every row of the first predictor, then every row of the next. The weights W are an
array of shape (predictors, predictors, rows). With one predictor they are a plain vector.
"""

import numpy as np

from glmnet_bridge._typing import Floats


def weigh(weights: Floats, columns: Floats) -> Floats:
    """Return W times a long vector, or times each column of a long matrix."""
    if weights.ndim == 1:
        return (columns.T * weights).T
    by_predictor = columns.reshape(*weights.shape[1:], columns.size // len(columns))
    return np.einsum("jki,kip->jip", weights, by_predictor).reshape(columns.shape)


def diagonal_weights(weights: Floats) -> Floats:
    """Return the diagonal of W, as a long vector."""
    return weights if weights.ndim == 1 else weights.diagonal().T.ravel()


def paired(left: Floats, right: Floats, n_predictors: int) -> Floats:
    """Return the inner products of two long matrices' rows, for each pair of a row's predictors.

    The result has the shape (predictors, predictors, rows).
    """
    shape = n_predictors, len(left) // n_predictors, left.shape[1]
    return np.einsum("jip,kip->jki", left.reshape(shape), right.reshape(shape))
