"""What a convolutional network looks for, and what it finds."""

import math

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Array
from glmnet_bridge.models.images import ImageResults
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import Axes, Panels

_WANTED = "what gb.fit_images returns"
_MOST_TICKS = 16
_LEAST_SIDE = 12  # smaller tiles are enlarged, or the line between them would look like a value


def filters(result: ImageResults, layer: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Draw a convolution's weights as tiles: for several channels, a column for each filter.

    Parameters
    ----------
    result : ImageResults
    layer : str, optional
        A name from ``result.graph.layers``. By default the first convolution.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> result = gb.fit_images(*gb.character_images(100, length=1, alphabet="OX"), epochs=1)
    >>> gb.plots.filters(result).get_xlabel()
    'Filter'
    """
    canvas.require(result, ImageResults, _WANTED)
    weights = result.filters(layer)
    count, *_, channels = weights.shape
    tiles = weights.transpose(3, 0, 1, 2).reshape(-1, *weights.shape[1:3])
    columns = count if channels > 1 else min(count, 8)
    height = np.clip(1.3 + 5.4 * len(tiles) / columns**2, 2.2, 9)
    ax = canvas.one_axes(ax, (7.0, height))
    _mosaic(ax, tiles, columns, "Weight", row_step=1 if channels > 1 else columns)
    is_wrapped = channels == 1 and count > columns
    x_label, y_label = _wrapped_labels("Filter") if is_wrapped else ("Filter", "Input channel")
    return canvas.label(ax, x_label, y_label, f"Filters of {layer or result._convolutions()[0]}")


def feature_maps(
    result: ImageResults, image: ArrayLike, layer: str | None = None, *, ax: Panels = None
) -> Array:
    """Draw one image, and beside it a layer's response in each channel.

    Parameters
    ----------
    result : ImageResults
    image : array
        Of shape (height, width) or (height, width, channels).
    layer : str, optional
        A name from ``result.graph.layers``. By default the first convolution.
    ax : sequence of two Axes, optional

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> images, labels = gb.character_images(100, length=1, alphabet="OX")
    >>> len(gb.plots.feature_maps(gb.fit_images(images, labels, epochs=1), images[0]))
    2
    """
    canvas.require(result, ImageResults, _WANTED)
    image = np.asarray(image)
    shape = result.graph.input_shape
    if image.shape not in (shape, shape[:2] if shape[2:] == (1,) else shape):
        raise ValueError(f"Pass one image, of shape {shape}; got an array of {image.shape}.")
    maps = result.feature_maps(image[None], layer)[0]
    if maps.ndim != 3:
        raise ValueError(f"The layer {layer!r} is flat, so it has no maps. Choose an earlier one.")
    axes = canvas.panels(ax, 2, size=(4.6, 3.8))
    if ax is None:
        axes[0].get_gridspec().set_width_ratios([1, 2.4])
    pixels = image.reshape(shape).astype(np.float64)
    pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
    axes[0].imshow(pixels if shape[2] == 3 else pixels.mean(axis=2), cmap="gray")
    canvas.label(axes[0], "Column", "Row", "Image")
    height, width, count = maps.shape
    columns = min(math.ceil(math.sqrt(count * height / width)), count)
    _mosaic(axes[1], maps.transpose(2, 0, 1), columns, "Value", row_step=columns)
    title = f"Feature maps of {layer or result._convolutions()[0]}"
    canvas.label(axes[1], *_wrapped_labels("Channel"), title)
    return axes


def _wrapped_labels(noun: str) -> tuple[str, str]:
    """Label tiles that run on from row to row."""
    return f"{noun} number: add this to the row's", f"{noun} number at the row's start"


def _mosaic(ax: Axes, tiles: Array, columns: int, quantity: str, row_step: int) -> None:
    """Draw tiles row by row as one image, a thin line apart, on one colour scale."""
    from matplotlib import colormaps

    zoom = -(-_LEAST_SIDE // max(tiles.shape[1:]))
    tiles = tiles.repeat(zoom, axis=1).repeat(zoom, axis=2)
    count, height, width = tiles.shape
    rows = -(-count // columns)
    padded = np.full((rows * columns, height + 1, width + 1), np.nan)
    padded[:count, :height, :width] = tiles
    sheet = padded.reshape(rows, columns, height + 1, width + 1).swapaxes(1, 2)
    sheet = sheet.reshape(rows * (height + 1), -1)[:-1, :-1]
    reach = float(abs(tiles).max()) or 1.0
    is_signed = tiles.min() < 0
    colours = colormaps["RdBu_r" if is_signed else "viridis"].with_extremes(
        bad="0.2" if is_signed else "white"
    )
    drawn = ax.imshow(sheet, colours, vmin=-reach * is_signed, vmax=reach, interpolation="nearest")
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=quantity)
    for axis, number, size, step in (
        (ax.xaxis, columns, width, 1),
        (ax.yaxis, rows, height, row_step),
    ):
        at = np.arange(0, number, -(-number // _MOST_TICKS))
        axis.set_ticks(at * (size + 1) + (size - 1) / 2, at * step)
    ax.spines[:].set_visible(False)
