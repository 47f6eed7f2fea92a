"""Images as users give them, and as a network takes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, DataWarning, warn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.standardiser import Standardiser

_SAMPLE_VALUES = 2_000_000  # pixel values that are enough to estimate a mean and a range
_WANTED = "(n, height, width) or (n, height, width, channels)"


def as_images(images: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    """Return a view of shape (n, height, width, channels). An array is neither read nor copied."""
    if isinstance(images, list | tuple):
        _check_one_size(images)
    if np.ma.is_masked(images):
        raise DataError("Some pixels are masked; fill them first, with images.filled(value).")
    array = np.asarray(images)
    given_shape = array.shape
    if array.dtype.kind not in "buif":
        raise DataError(f"images must hold numbers, such as uint8 or float; got {array.dtype}.")
    if array.ndim == 3:
        array = array[..., None]
    if shape is not None and array.shape[1:] != shape:
        single = " For one image, pass images[None]." if given_shape in (shape, shape[:2]) else ""
        raise DataError(
            f"The network takes images of {describe(shape)}; got an array of shape "
            f"{given_shape}.{single}"
        )
    if array.ndim != 4 or 0 in array.shape[1:]:
        flat = (
            " Reshape rows of pixels: x.reshape(-1, height, width)."
            if len(given_shape) == 2
            else ""
        )
        raise DataError(f"images must have shape {_WANTED}; got {given_shape}.{flat}")
    return array


def describe(shape: tuple[int, ...]) -> str:
    """Return an image's shape in words."""
    height, width, channels = shape
    return f"{height}×{width} pixels in {channels} channel{'s' if channels != 1 else ''}"


def _check_one_size(images: Sequence[ArrayLike]) -> None:
    shapes = [np.shape(image) for image in images]
    for position, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise DataError(
                f"Image {position} has shape {shape} and image 0 has {shapes[0]}; "
                "resize them all to one shape."
            )


@dataclass(frozen=True)
class PixelScale:
    """Each channel's mean and standard deviation, and the range of all, in the training images."""

    mean: Floats
    deviation: Floats
    low: float
    high: float

    @classmethod
    def learn(cls, images: Array, rows: Indices) -> "PixelScale":
        """Return the scale of an evenly spread sample of `rows`."""
        sample = _sample(images, rows).astype(np.float64).reshape(-1, images.shape[-1])
        moments = Standardiser.of(Design.from_array(sample), np.ones(len(sample)))
        deviation = np.where(moments.variance > 0, moments.deviation, 1.0)
        return cls(moments.mean.copy(), deviation, float(sample.min()), float(sample.max()))

    def apply(self, images: Array, rows: Indices) -> Array:
        """Return the images at `rows`, standardised, as float32."""
        block = _read(images, rows).transpose(0, 3, 1, 2)  # the core's order: no later copy
        dtype = np.result_type(block.dtype, np.float32)
        scaled = block.astype(dtype, order="C")
        scaled -= self.mean.astype(dtype)[:, None, None]
        scaled *= (1 / self.deviation).astype(dtype)[:, None, None]
        return scaled.astype(np.float32, copy=False).transpose(0, 2, 3, 1)

    def check_alike(self, images: Array) -> None:
        """Warn of images in other units than the training images, such as 0 to 1 for 0 to 255."""
        if len(images) == 0:
            return
        sample = _sample(images, np.arange(len(images)))
        low = float(sample.min())
        high = float(sample.max())
        narrower, wider = sorted([high - low, self.high - self.low])
        if narrower > 0 and wider > 30 * narrower:
            warn(
                f"These pixels run from {low:.3g} to {high:.3g}, and the training images' ran from "
                f"{self.low:.3g} to {self.high:.3g}. Give both in the same units.",
                DataWarning,
            )


def _sample(images: Array, rows: Indices) -> Array:
    count = min(len(rows), max(_SAMPLE_VALUES // images[0].size, 32))
    return _read(images, rows[np.linspace(0, len(rows) - 1, count).astype(np.int64)])


def _read(images: Array, rows: Indices) -> Array:
    block = images[rows]
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        first = rows[np.isfinite(block).all(axis=(1, 2, 3)).argmin()]
        raise DataError(f"Image {first} has NaN or infinite pixels; fill them, or leave it out.")
    return block
