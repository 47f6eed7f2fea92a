"""A convolution as the matrix that it multiplies by."""

import math

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_count
from glmnet_bridge.nn.layers import Convolution, Input, Pair, as_pair
from glmnet_bridge.nn.program import pad, windows

_MOST_ENTRIES = 2**28


def convolution_matrix(
    weights: ArrayLike,
    shape: Pair,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    circular: bool = False,
) -> Floats:
    """Return the matrix that takes a flattened signal or image to its flattened convolution.

    It is a Toeplitz matrix for a signal, and a block Toeplitz matrix for an image: a convolution
    is a dense layer whose rows share their coefficients. As in `Convolution`, the filter is not
    flipped. Rows and columns are in the order of `Flatten`.

    Parameters
    ----------
    weights : array_like
        A filter for a signal (length,) or an image (height, width), or a `Convolution` layer's
        weights (filters, channels, height, width).
    shape : int or (int, int)
        The signal's length, or the image's height and width.
    stride, padding : int or (int, int)
        As in `Convolution`.
    circular : bool
        Wrap round the edges, with a window starting at every position: a circulant matrix.

    Examples
    --------
    >>> convolution_matrix([1, 2], 4)
    array([[1., 2., 0., 0.],
           [0., 1., 2., 0.],
           [0., 0., 1., 2.]])
    >>> convolution_matrix([1, 2], 3, circular=True)
    array([[1., 2., 0.],
           [0., 1., 2.],
           [2., 0., 1.]])
    """
    filters = np.asarray(weights, dtype=np.float64)
    if filters.ndim not in (1, 2, 4):
        raise ValueError(f"weights must have 1, 2 or 4 dimensions; got shape {filters.shape}.")
    if filters.ndim == 1:  # a signal is an image one pixel high
        shape = (1, check_count("shape", shape))
        stride = (1, check_count("stride", stride))
        padding = (0, check_count("padding", padding, least=0))
    filters = filters.reshape((1,) * (4 - filters.ndim) + filters.shape)
    height, width = as_pair("shape", shape)
    padding = as_pair("padding", padding, least=0)
    if circular and any(padding):
        raise ValueError("A circular convolution wraps round the edges, so it takes no padding.")

    _, channels, filter_height, filter_width = filters.shape
    size = (filter_height, filter_width)
    image = (height, width, channels)
    # Extend the image by what wraps round, or by the padding on both sides.
    margin = (size[0] - 1, size[1] - 1) if circular else (2 * padding[0], 2 * padding[1])
    extended = (height + margin[0], width + margin[1], channels)
    n_rows = math.prod(Convolution(len(filters), size, stride)(Input(*extended)).shape)
    n_columns = math.prod(image)
    if n_rows * math.prod(extended) > _MOST_ENTRIES:
        raise ValueError(
            f"A {n_rows:,} by {n_columns:,} matrix is too large: with its padding, the limit is "
            f"{_MOST_ENTRIES:,} entries. Use a smaller shape."
        )

    # The column that each feature of the extended image stands for; zeros go to a spare one.
    if circular:
        numbered = np.arange(n_columns).reshape(-1, height, width)
        column_of = np.pad(numbered, [(0, 0), (0, margin[0]), (0, margin[1])], "wrap").ravel()
    else:
        column_of = np.full(math.prod(extended), n_columns)
        column_of[pad(image, padding)[1]] = np.arange(n_columns)
    corners, patch = windows(extended, size, as_pair("stride", stride))
    matrix = np.zeros((n_rows, n_columns + 1))
    rows = np.arange(n_rows).reshape(len(filters), -1, 1)
    columns = column_of[np.add.outer(corners, patch.ravel())]
    np.add.at(matrix, (rows, columns), filters.reshape(len(filters), 1, -1))
    return matrix[:, :-1]
