"""The multinomial deviance of a network on images, summed over the positions of their labels.

The network gives image i a linear predictor ηᵢₚₖ for each position p of the label and each class k.
A label that names a class has one position. With yᵢₚ the class observed,

    deviance = -2 Σᵢ Σₚ log softmax(ηᵢₚ)[yᵢₚ].

A saturated model has a deviance of zero, so half of this is the summed Kullback-Leibler divergence.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Multinomial
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.threads import for_each
from glmnet_bridge.models.images.labels import LabelCoding, as_labels
from glmnet_bridge.models.images.pixels import PixelScale, as_images
from glmnet_bridge.nn import Backprop, Graph
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.stochastic import HeldOutLoss

SOFTMAX = Multinomial()  # of each position in a label
_CALIBRATION_IMAGES = 1024  # from which batch normalisation's moments are measured


class Sample(NamedTuple):
    """Some `rows` of an array of images, and the codes of those rows' labels."""

    images: Array
    rows: Indices
    codes: Indices

    @classmethod
    def of(
        cls, images: ArrayLike, labels: ArrayLike, shape: tuple[int, ...], coding: LabelCoding
    ) -> "Sample":
        """Return new labelled images, checked against the shape and classes of a network."""
        pixels = as_images(images, shape)
        if len(pixels) == 0:
            raise DataError("There are no images to score.")
        return cls(pixels, np.arange(len(pixels)), coding.encode(as_labels(labels, len(pixels))))


class ImageScore(NamedTuple):
    """The summed deviance of a sample, and the shares of labels and of characters read wrongly."""

    nobs: int
    deviance: float
    error: float
    character_error: float

    @property
    def kl_divergence(self) -> float:
        return self.deviance / 2


def linear_predictors(
    graph: Graph, params: Array, state: Array, scale: PixelScale, images: Array, rows: Indices
) -> Array:
    """Return the network's output for `rows`, reading a few images at a time."""
    eta = np.empty((len(rows), *graph.output_shape))

    def fill(chunk: slice) -> None:
        eta[chunk] = graph.forward(params, scale.apply(images, rows[chunk]), state).output

    for_each(fill, graph.chunks(len(rows)))
    return eta


def score_predictors(eta: Array, codes: Indices) -> ImageScore:
    """Return the deviance and error rates of linear predictors, given the labels' codes."""
    eta = eta.reshape(codes.size, -1)
    wrong = eta.argmax(axis=1).reshape(codes.shape) != codes
    deviance, _ = _deviance_and_score(eta, codes)
    return ImageScore(
        nobs=len(codes),
        deviance=deviance,
        error=float(wrong.any(axis=1).mean()),
        character_error=float(wrong.mean()),
    )


def null_deviance(codes: Indices) -> float:
    """Return the deviance of predicting each position's observed shares, whatever the image."""
    counts = np.concatenate([np.unique(column, return_counts=True)[1] for column in codes.T])
    return float(2 * counts @ np.log(len(codes) / counts))


def _deviance_and_score(eta: Array, codes: Indices) -> tuple[float, Array]:
    """Return the summed deviance, and the score of each linear predictor."""
    terms = SOFTMAX.row_terms(codes.ravel(), eta.reshape(codes.size, -1), None, Curvature.NONE)
    with np.errstate(over="ignore", invalid="ignore"):  # the solver reports divergence
        return float(terms.deviance.sum()), terms.score.reshape(eta.shape)


class ImageObjective:
    """What the stochastic solver sees."""

    def __init__(
        self,
        graph: Graph,
        scale: PixelScale,
        training: Sample,
        held_out: Sample | None,
        rng: np.random.Generator,
    ) -> None:
        self.n_rows = len(training.rows)
        self._graph = graph
        self._scale = scale
        self._training = training
        self._held_out = held_out
        self._backprop = Backprop(graph)
        self._calibration = rng.permutation(training.rows)[:_CALIBRATION_IMAGES]

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        training = self._training
        x = self._scale.apply(training.images, training.rows[rows])
        codes = training.codes[rows]

        def loss(eta: Array, chunk: slice) -> tuple[float, Array]:
            return _deviance_and_score(eta, codes[chunk])

        deviance, score = self._backprop.run(params, x, loss, seed)
        return Evaluation(deviance, score)

    def held_out(self, params: Array) -> HeldOutLoss | None:
        if self._held_out is None:
            return None
        score = self.score(params, self.state(params), self._held_out)
        return HeldOutLoss(score.deviance / score.nobs, score.error)

    def state(self, params: Array) -> Array:
        """Return batch normalisation's moments, found afresh: running averages lag the weights."""
        if not self._graph.n_state:
            return np.empty(0)
        x = self._scale.apply(self._training.images, self._calibration)
        return self._backprop.state(params, x)

    def score(self, params: Array, state: Array, sample: Sample) -> ImageScore:
        eta = linear_predictors(self._graph, params, state, self._scale, sample.images, sample.rows)
        return score_predictors(eta, sample.codes)
