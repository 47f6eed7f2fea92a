"""The multinomial deviance, as a function of one linear predictor for each class."""

import numpy as np

from glmnet_bridge._typing import Array


def _shifted_exponentials(eta: Array) -> tuple[Array, Array, Array]:
    shifted = eta - eta.max(axis=-1, keepdims=True)
    exponentials = np.exp(shifted)
    return shifted, exponentials, exponentials.sum(axis=-1, keepdims=True)


def softmax(eta: Array) -> Array:
    """Return class probabilities along the last axis."""
    _, exponentials, total = _shifted_exponentials(eta)
    return exponentials / total


def softmax_terms(eta: Array, codes: Array, weights: Array | None = None) -> tuple[Array, Array]:
    """Return each row's weighted deviance, and minus the gradient of half of it in `eta`."""
    shifted, score, total = _shifted_exponentials(eta)
    observed = np.arange(len(codes)), codes
    # The other classes' share is summed, not taken from 1, so that it survives when tiny.
    own = score[observed]
    score[observed] = 0
    others = score.sum(axis=-1)
    deviance = 2 * (np.log1p(np.minimum(own, others) + (np.maximum(own, others) - 1)))
    deviance -= 2 * shifted[observed]
    score[observed] = -others
    score /= -total
    if weights is not None:
        deviance *= weights
        score *= weights[:, None]
    return deviance, score
