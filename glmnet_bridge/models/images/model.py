"""Fitting a network to labelled images."""

from numbers import Real
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.errors import ConvergenceWarning, DataError, check_count, warn
from glmnet_bridge.fitting.folds import hold_out
from glmnet_bridge.models.images.labels import LabelCoding, as_labels
from glmnet_bridge.models.images.networks import build_graph
from glmnet_bridge.models.images.objective import ImageObjective, Sample, null_deviance
from glmnet_bridge.models.images.pixels import PixelScale, as_images
from glmnet_bridge.models.images.results import ImageResults
from glmnet_bridge.nn import Graph
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.stochastic import Schedule, minimise

Validation: TypeAlias = float | tuple[ArrayLike, ArrayLike] | None


def fit_images(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    network: str | Graph = "lenet5",
    epochs: int = 10,
    batch_size: int = 128,
    method: str = "adam",
    learning_rate: float | None = None,
    validation: Validation = 0.1,
    patience: int | None = 5,
    by_character: bool | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> ImageResults:
    """Fit a convolutional network by minimising the multinomial deviance.

    Parameters
    ----------
    images : array_like
        Of shape (n, height, width) or (n, height, width, channels); uint8 or float. They are read
        and standardised a batch at a time, so a memory-mapped array works.
    labels : array_like
        A class for each image, or strings of one length, which get a softmax for each position.
    network : {"lenet5", "lenet3"} or nn.Graph
        A graph ends in the linear predictors: one for each class, position after position.
    epochs : int
        Passes over the training images. The learning rate falls to zero over them.
    batch_size : int
        The most images in a step.
    method : {"adam", "sgd"}
    learning_rate : float, optional
        At the start; by default 0.003 for Adam, and 0.03 for SGD, whose momentum is 0.9.
    validation : float, (images, labels) or None
        The share of images to hold out, or other images. The epoch of lowest held-out deviance
        is kept.
    patience : int or None
        Stop after this many epochs without a lower held-out deviance.
    by_character : bool, optional
        Whether strings are read character by character or name classes. By default they are read
        by character if most are unique, or if that needs fewer outputs.
    seed : int
        Fixes the split, the starting weights, the batches and dropout.
    progress : bool, optional
        By default a terminal or notebook gets a bar after two seconds.

    Returns
    -------
    ImageResults

    Notes
    -----
    "lenet5" has 6 and then 16 filters of 5×5, each with ReLU and 2×2 pooling, and dense layers of
    120 and 84. It needs images of at least 12×12. "lenet3" has 32, 64 and 64 padded filters of 3×3,
    each with ReLU, pooling and batch normalisation, and a dense layer of 200. It needs at least
    8×8.

    Training is in single precision. A seed gives the same fit on one machine, with any number of
    threads. A Categorical of labels always names classes.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> images, labels = gb.character_images(600, length=1, alphabet="OX")
    >>> result = gb.fit_images(images, labels, epochs=5, batch_size=32)
    >>> result.classes, result.held_out_error < 0.1
    (('O', 'X'), True)
    """
    schedule = Schedule(method, epochs, batch_size, learning_rate, patience=patience)
    if by_character not in (None, True, False):
        raise ValueError(f"by_character must be True, False or None; got {by_character!r}.")
    rng = np.random.default_rng(check_count("seed", seed, least=0))
    pixels = as_images(images)
    if len(pixels) < 2:
        raise DataError(f"At least two images are needed; got {len(pixels)}.")
    label_series = as_labels(labels, len(pixels))
    coding = LabelCoding.learn(label_series, by_character)
    graph = build_graph(network, pixels.shape[1:], coding)
    training, held_out = _split(pixels, coding.encode(label_series), coding, validation, rng)
    if held_out is None and patience not in (None, Schedule.patience):
        raise ValueError("patience needs held-out images; give validation, or leave patience out.")
    scale = PixelScale.learn(pixels, training.rows)
    if held_out is not None and held_out.images is not pixels:
        scale.check_alike(held_out.images)

    objective = ImageObjective(graph, scale, training, held_out, rng)
    solution = minimise(objective, graph.initial_params(rng, np.float32), schedule, rng, progress)
    params = solution.params
    state = objective.state(solution.params)
    result = ImageResults(
        network=network if isinstance(network, str) else "custom",
        graph=graph,
        params=params,
        state=state,
        pixel_scale=scale,
        coding=coding,
        schedule=schedule,
        status=solution.status,
        epochs=solution.history,
        best_epoch=solution.best_epoch,
        null_deviance=null_deviance(training.codes),
        training=objective.score(params, state, training),
        held_out=None if held_out is None else objective.score(params, state, held_out),
    )
    _warn_of_failure(result)
    return result


def _split(
    pixels: Array,
    codes: Indices,
    coding: LabelCoding,
    validation: Validation,
    rng: np.random.Generator,
) -> tuple[Sample, Sample | None]:
    """Return the training images, and the held-out ones if there are any."""
    everything = Sample(pixels, np.arange(len(pixels)), codes)
    if isinstance(validation, tuple | list) and len(validation) == 2:
        try:
            return everything, Sample.of(validation[0], validation[1], pixels.shape[1:], coding)
        except DataError as error:
            raise DataError(f"In validation: {error}") from None
    if validation is None:
        return everything, None
    if not (isinstance(validation, Real) and 0 <= float(validation) < 1):
        raise ValueError("validation must be a share below 1, a pair (images, labels), or None.")
    is_held_out = hold_out(codes[:, 0], float(validation), rng)
    if not is_held_out.any():
        return everything, None
    training = Sample(pixels, np.flatnonzero(~is_held_out), codes[~is_held_out])
    held_out = Sample(pixels, np.flatnonzero(is_held_out), codes[is_held_out])
    return training, held_out


def _warn_of_failure(result: ImageResults) -> None:
    kept = f"epoch {result.best_epoch}'s" if result.best_epoch else "the untrained"
    if result.status is Status.DIVERGED:
        message = f"The solver {result.status.value}. These are {kept} weights."
    elif result.best_epoch == 0:
        message = (
            f"No epoch lowered the held-out deviance, so these are {kept} weights. Check that the "
            "labels match the images, or try more images or a lower learning_rate."
        )
    elif not result.deviance < 2 * result.null_deviance:
        message = (
            "The network fits far worse than ignoring the images would; lower learning_rate, or "
            "raise epochs."
        )
    else:
        return
    warn(message, ConvergenceWarning)
