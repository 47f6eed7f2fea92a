"""A network fitted to images."""

import os
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Label
from glmnet_bridge.errors import check_choice
from glmnet_bridge.export.description import describe_images
from glmnet_bridge.inference.summary import Summary
from glmnet_bridge.models.images import summary
from glmnet_bridge.models.images.labels import LabelCoding
from glmnet_bridge.models.images.objective import (
    SOFTMAX,
    ImageScore,
    Sample,
    linear_predictors,
    score_predictors,
)
from glmnet_bridge.models.images.pixels import PixelScale, as_images
from glmnet_bridge.models.images.schema import SCHEMA
from glmnet_bridge.nn import Convolution, Graph
from glmnet_bridge.results.exportable import save_onnx
from glmnet_bridge.results.prediction import Which, check_which, on_scale
from glmnet_bridge.results.refusing import RefusesTheRest
from glmnet_bridge.results.savable import Savable
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.stochastic import Epoch, Schedule, epoch_frame
from glmnet_bridge.storage.schema import Schema


@dataclass(frozen=True, eq=False, repr=False)
class ImageResults(Savable, RefusesTheRest):
    """What `fit_images` returns. It holds no training image.

    Attributes
    ----------
    graph : nn.Graph
        The layers. They take pixels standardised by `pixel_scale`.
    params, state : ndarray
        The graph's parameters (see ``graph.unpack``), and its moments for batch normalisation.
    best_epoch : int
        The epoch whose parameters were kept.
    null_deviance : float
        The training deviance of predicting the observed shares, whatever the image.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> images, labels = gb.character_images(600, length=1, alphabet="OX")
    >>> result = gb.fit_images(images, labels, epochs=5, batch_size=32)
    >>> result.predict(images[:3], which="mean").columns.tolist()
    ['O', 'X']
    >>> result.filters().shape, result.feature_maps(images[:3]).shape
    ((6, 5, 5, 1), (3, 24, 24, 6))
    """

    network: str
    graph: Graph
    params: Array
    state: Array
    pixel_scale: PixelScale
    coding: LabelCoding
    schedule: Schedule
    status: Status
    epochs: tuple[Epoch, ...]
    best_epoch: int
    null_deviance: float
    training: ImageScore
    held_out: ImageScore | None

    _kind = "images"
    _schema: ClassVar[Schema] = SCHEMA

    def __post_init__(self) -> None:
        for array in (self.params, self.state, self.pixel_scale.mean, self.pixel_scale.deviation):
            array.flags.writeable = False

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.__post_init__()  # a copy's arrays are writable

    @property
    def classes(self) -> tuple[Label, ...]:
        """The classes, or the characters of labels that are read by character."""
        return self.coding.classes

    @property
    def nobs(self) -> int:
        """The number of training images, without those held out."""
        return self.training.nobs

    @property
    def deviance(self) -> float:
        """The multinomial deviance, summed over the training images and their labels' positions."""
        return self.training.deviance

    @property
    def kl_divergence(self) -> float:
        """The summed KL divergence of the fit from the saturated model: half the deviance."""
        return self.training.kl_divergence

    @property
    def llf(self) -> float:
        """The log-likelihood of the training labels."""
        return -self.deviance / 2

    @property
    def held_out_error(self) -> float:
        """The share of held-out labels that are not wholly right; NaN if none were held out."""
        return np.nan if self.held_out is None else self.held_out.error

    @property
    def n_iter(self) -> int:
        """The number of epochs that ran."""
        return len(self.epochs)

    @property
    def history(self) -> pd.DataFrame:
        """By epoch: deviance for each image, gradient norm, step size and held-out scores."""
        return epoch_frame(self.epochs)

    def predict(self, images: ArrayLike, which: Which = "class") -> pd.Series | pd.DataFrame:
        """Return each image's label ("class"), probabilities ("mean") or predictors ("linear").

        The last two have a column for each class, or for each (position, character).
        """
        check_which(which, has_classes=True)
        eta = self._predictors(as_images(images, self.graph.input_shape))
        values = on_scale(eta.reshape(len(eta), *self.coding.shape), which, SOFTMAX)
        if which == "class":
            return self.coding.decode(values)
        return pd.DataFrame(values.reshape(eta.shape), columns=self.coding.columns())

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the network as an ONNX model, in single precision. It needs the package onnx.

        The input, "images", is float32 pixels in the training images' units, of shape (n, height,
        width), with the channels last if there are several. The output, "mean", has the columns
        of ``predict(images, which="mean")``.

        Examples
        --------
        >>> import tempfile
        >>> import onnxruntime
        >>> import glmnet_bridge as gb
        >>> images, labels = gb.character_images(100, length=1, alphabet="OX")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gb.fit_images(images, labels, epochs=1).to_onnx(f"{folder}/letters.onnx")
        ...     runtime = onnxruntime.InferenceSession(f"{folder}/letters.onnx")
        >>> runtime.run(["mean"], {"images": images[:3].astype("float32")})[0].shape
        (3, 2)
        """
        scale = self.pixel_scale
        n_positions, _ = self.coding.shape
        description = describe_images(
            self.graph,
            self.params,
            self.state,
            (scale.mean, scale.deviation),
            tuple(self.coding.columns()),
            n_positions,
        )
        save_onnx(description, path)

    def evaluate(self, images: ArrayLike, labels: ArrayLike) -> pd.Series:
        """Return the summed `deviance` and `kl_divergence` of labelled images, and their `error`.

        That is the share of labels not wholly right. Strings also have a `character_error`.
        """
        sample = Sample.of(images, labels, self.graph.input_shape, self.coding)
        score = score_predictors(self._predictors(sample.images), sample.codes)
        figures = {
            "nobs": score.nobs,
            "deviance": score.deviance,
            "kl_divergence": score.kl_divergence,
            "error": score.error,
        }
        if self.coding.length is not None:
            figures["character_error"] = score.character_error
        return pd.Series(figures)

    def summary(self) -> Summary:
        """Return the layers, their shapes and parameter counts, the deviance and error rates."""
        facts = {
            "Network": self.network,
            "Parameters": self.graph.n_params,
            "Training images": self.nobs,
            "Deviance": self.deviance,
            "Null deviance": self.null_deviance,
            "KL divergence": self.kl_divergence,
            **summary.training_facts(self.schedule, self.status, self.n_iter, self.best_epoch),
        }
        tables = (
            summary.layers(self.graph),
            summary.scores(self.coding, self.training, self.held_out),
        )
        notes = summary.notes(self.coding, self.held_out, self.best_epoch)
        return summary.LAYOUT.filled(facts, tables, notes)

    def filters(self, layer: str | None = None) -> Array:
        """Return a convolution's weights as (filters, height, width, channels).

        `layer` is a name from ``graph.layers``; by default the first convolution.
        """
        name = self._convolutions()[0] if layer is None else layer
        check_choice("convolution", name, self._convolutions())
        return self.graph.unpack(self.params)[name]["weights"].transpose(0, 2, 3, 1)

    def feature_maps(self, images: ArrayLike, layer: str | None = None) -> Array:
        """Return a layer's values, as (n, height, width, channels) or (n, units).

        `layer` is a name from ``graph.layers``; by default the first convolution.
        """
        pixels = as_images(images, self.graph.input_shape)
        self.pixel_scale.check_alike(pixels)
        x = self.pixel_scale.apply(pixels, np.arange(len(pixels)))
        name = self._convolutions()[0] if layer is None else layer
        return self.graph.values_at(name, self.params, x, self.state)

    def _instead(self) -> str:
        return "An image network has no formula. Use predict(), score() and summary()."

    def __repr__(self) -> str:
        return (
            f"<ImageResults: {self.network}, {self.graph.n_params:,} parameters, "
            f"{self.nobs:,} images; see summary()>"
        )

    def _convolutions(self) -> list[str]:
        names = [key for key, layer in self.graph.layers.items() if isinstance(layer, Convolution)]
        if not names:
            raise ValueError("The network has no convolution; graph.layers lists what it has.")
        return names

    def _predictors(self, pixels: Array) -> Array:
        scale = self.pixel_scale
        rows = np.arange(len(pixels))
        scale.check_alike(pixels)
        return linear_predictors(self.graph, self.params, self.state, scale, pixels, rows)
