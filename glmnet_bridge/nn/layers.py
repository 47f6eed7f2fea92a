"""Layers: immutable descriptions, which hold no parameters. Calling one joins it to its sources."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, TypeAlias

import numpy as np

from glmnet_bridge.errors import check_choice, check_count
from glmnet_bridge.families.links import LINK_NAMES

Shape: TypeAlias = tuple[int, ...]
Pair: TypeAlias = int | tuple[int, int]

ACTIVATIONS = (
    *("logistic", "tanh", "relu", "softplus", "silu"),
    *(name for name in LINK_NAMES if name != "identity"),
)


@dataclass(frozen=True)
class Layer:
    """What all layers share. Shapes are those of one row: (units,) or (height, width, channels)."""

    _merges: ClassVar[bool] = False

    def __call__(self, *sources: "Node", name: str | None = None) -> "Node":
        """Apply the layer to `sources`. Each call has parameters of its own."""
        kind = type(self).__name__
        if not all(isinstance(source, Node) for source in sources):
            raise TypeError(f"{kind} applies to an Input, or to what calling a layer returned.")
        count_is_right = len(sources) >= 2 if self._merges else len(sources) == 1
        if not count_is_right:
            wanted = "two or more sources" if self._merges else "one source"
            raise ValueError(f"{kind} takes {wanted}; got {len(sources)}.")
        return Node(self, sources, self._output_shape(*(s.shape for s in sources)), name)

    def _output_shape(self, *sources: Shape) -> Shape:
        return sources[0]

    def _param_shapes(self, source: Shape) -> dict[str, Shape]:
        return {}

    # These three check a setting, and store it in its standard form.

    def _check_count(self, field: str) -> None:
        object.__setattr__(self, field, check_count(field, getattr(self, field)))

    def _check_pair(self, field: str, least: int = 1) -> None:
        object.__setattr__(self, field, as_pair(field, getattr(self, field), least))

    def _check_flag(self, field: str) -> None:
        value = getattr(self, field)
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{field} must be True or False; got {value!r}.")
        object.__setattr__(self, field, bool(value))


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A layer applied to its sources: one vertex of a graph under construction."""

    layer: Layer | None
    sources: tuple["Node", ...]
    shape: Shape
    name: str | None

    def __repr__(self) -> str:
        return f"<{self.layer or 'Input'}, of shape {self.shape}>"


class Input(Node):
    """The start of a graph.

    Parameters
    ----------
    *shape : int
        The number of columns; or the height, width and, unless 1, the channels of an image.

    Examples
    --------
    >>> Input(10).shape, Input(28, 28).shape
    ((10,), (28, 28, 1))
    """

    def __init__(self, *shape: int, name: str | None = None) -> None:
        if not 1 <= len(shape) <= 3:
            raise ValueError("Write Input(columns), Input(height, width) or add the channels.")
        sizes = tuple(check_count("each size of an Input", size) for size in shape)
        super().__init__(None, (), (*sizes, 1) if len(sizes) == 2 else sizes, name)


@dataclass(frozen=True)
class Dense(Layer):
    """A linear predictor for each unit. Its weights have shape (units, inputs).

    Parameters
    ----------
    units : int
    bias : bool
        Whether each unit has an intercept.

    Examples
    --------
    >>> Dense(8)(Input(3)).shape
    (8,)
    """

    units: int
    bias: bool = True

    def __post_init__(self) -> None:
        self._check_count("units")
        self._check_flag("bias")

    def _output_shape(self, *sources: Shape) -> Shape:
        if len(sources[0]) != 1:
            raise ValueError(f"Dense got images of shape {sources[0]}; put Flatten() before it.")
        return (self.units,)

    def _param_shapes(self, source: Shape) -> dict[str, Shape]:
        return _with_bias((self.units, *source), self.bias)


@dataclass(frozen=True)
class Embedding(Layer):
    """The sum of a row of weights for each input, which is a position among its own `sizes` rows.

    A position between two rows interpolates them, and one beyond the ends takes the nearest. The
    weights have shape (sum of the sizes, units).

    Parameters
    ----------
    units : int
    sizes : tuple of int
        For each input, its number of levels or of knots.

    Examples
    --------
    >>> from glmnet_bridge import nn
    >>> line = nn.Graph.chain(Input(1), Embedding(1, (3,)))
    >>> line.predict([10.0, 20.0, 50.0], [[0], [1.5], [9]]).ravel()
    array([10., 35., 50.])
    """

    units: int
    sizes: tuple[int, ...]

    def __post_init__(self) -> None:
        self._check_count("units")
        if not isinstance(self.sizes, tuple | list):
            raise ValueError(f"sizes must be a tuple, with one for each input; got {self.sizes!r}.")
        sizes = tuple(check_count("each of sizes", size) for size in self.sizes)
        object.__setattr__(self, "sizes", sizes)

    def _output_shape(self, *sources: Shape) -> Shape:
        if sources[0] != (len(self.sizes),):
            raise ValueError(f"Embedding has {len(self.sizes)} sizes, for rows of {sources[0]}.")
        return (self.units,)

    def _param_shapes(self, source: Shape) -> dict[str, Shape]:
        return {"weights": (sum(self.sizes), self.units)}


@dataclass(frozen=True)
class Activation(Layer):
    """A nonlinear function of each entry.

    Parameters
    ----------
    function : str
        "logistic", "tanh", "relu", "softplus", "silu", or the name of a nonlinear link, whose
        inverse is applied. Beware that "inverse" has a pole at zero, and "inverse_squared" is NaN
        below it.

    Examples
    --------
    >>> Activation("tanh")(Input(3)).shape
    (3,)
    """

    function: str

    def __post_init__(self) -> None:
        check_choice("activation", self.function, ACTIVATIONS)


@dataclass(frozen=True)
class Add(Layer):
    """The sum of sources of one shape, as where a direct path rejoins a hidden one.

    Examples
    --------
    >>> x = Input(3)
    >>> Add()(x, Dense(3)(x)).shape
    (3,)
    """

    _merges = True

    def _output_shape(self, *sources: Shape) -> Shape:
        if len(set(sources)) > 1:
            raise ValueError(f"Add needs sources of one shape; got {list(sources)}.")
        return sources[0]


@dataclass(frozen=True)
class Concatenate(Layer):
    """Sources side by side: their columns, or the channels of images of one size.

    Examples
    --------
    >>> x = Input(3)
    >>> Concatenate()(x, Dense(8)(x)).shape
    (11,)
    """

    _merges = True

    def _output_shape(self, *sources: Shape) -> Shape:
        if len({shape[:-1] for shape in sources}) > 1:
            raise ValueError(
                f"Concatenated shapes may differ only in their last size; got {list(sources)}."
            )
        return (*sources[0][:-1], sum(shape[-1] for shape in sources))


@dataclass(frozen=True)
class Convolution(Layer):
    """Filters slid over an image, unflipped. Weights have shape (filters, channels, height, width).

    Parameters
    ----------
    filters : int
    size, stride : int or (int, int)
        The height and width of a filter, and of its steps.
    padding : int or (int, int)
        Zeros added on each side. ``size // 2`` keeps an image's size under an odd filter.
    bias : bool
        Whether each filter has an intercept.

    Examples
    --------
    >>> Convolution(6, 5, padding=2)(Input(28, 28)).shape
    (28, 28, 6)
    """

    filters: int
    size: Pair
    stride: Pair = 1
    padding: Pair = 0
    bias: bool = True

    def __post_init__(self) -> None:
        self._check_count("filters")
        self._check_pair("size")
        self._check_pair("stride")
        self._check_pair("padding", least=0)
        self._check_flag("bias")

    def _output_shape(self, *sources: Shape) -> Shape:
        return (*_count_positions(self, sources[0], self.padding), self.filters)

    def _param_shapes(self, source: Shape) -> dict[str, Shape]:
        return _with_bias((self.filters, source[-1], *as_pair("size", self.size)), self.bias)


@dataclass(frozen=True)
class MaxPool(Layer):
    """The largest value in each window of each channel. Pixels that fill no window are left out.

    Parameters
    ----------
    size : int or (int, int)
    stride : int or (int, int), optional
        By default `size`, so that windows do not overlap.

    Examples
    --------
    >>> MaxPool(2)(Input(28, 28, 6)).shape
    (14, 14, 6)
    """

    size: Pair = 2
    stride: Pair | None = None

    def __post_init__(self) -> None:
        self._check_pair("size")
        if self.stride is None:
            object.__setattr__(self, "stride", self.size)
        self._check_pair("stride")

    def _output_shape(self, *sources: Shape) -> Shape:
        return (*_count_positions(self, sources[0], 0), sources[0][-1])


@dataclass(frozen=True)
class Flatten(Layer):
    """An image as a row of columns: channel by channel, and within a channel line by line.

    Examples
    --------
    >>> Flatten()(Input(5, 5, 16)).shape
    (400,)
    """

    def _output_shape(self, *sources: Shape) -> Shape:
        return (math.prod(sources[0]),)


@dataclass(frozen=True)
class Dropout(Layer):
    """In training, zero each entry with probability `rate` and scale up the rest to keep the mean.

    Examples
    --------
    >>> Dropout(0.25)(Input(3)).shape
    (3,)
    """

    rate: float

    def __post_init__(self) -> None:
        if not (isinstance(self.rate, Real) and 0 <= self.rate < 1):
            raise ValueError(f"rate must be at least 0 and below 1; got {self.rate!r}.")
        object.__setattr__(self, "rate", float(self.rate))


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardise each channel or column, then give it a learnt scale and shift.

    Training uses the mean and variance of the batch, with 1e-5 added to the variance. Prediction
    uses those held in the graph's `state`.

    Examples
    --------
    >>> BatchNorm()(Input(8, 8, 3)).shape
    (8, 8, 3)
    """

    def _param_shapes(self, source: Shape) -> dict[str, Shape]:
        return {"scale": source[-1:], "shift": source[-1:]}


def as_pair(argument: str, value: object, least: int = 1) -> tuple[int, int]:
    """Return (down, across), from one whole number or two."""
    both = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    return check_count(argument, both[0], least), check_count(argument, both[1], least)


def _with_bias(weights: Shape, bias: bool) -> dict[str, Shape]:
    return {"weights": weights, "bias": weights[:1]} if bias else {"weights": weights}


def _count_positions(layer: Convolution | MaxPool, source: Shape, padding: Pair) -> Shape:
    """Return the number of a window's positions down and across."""
    kind = type(layer).__name__
    if len(source) != 3:
        raise ValueError(f"{kind} needs images, and got rows of shape {source}.")
    size = as_pair("size", layer.size)
    stride = as_pair("stride", layer.stride)
    margins = as_pair("padding", padding, least=0)
    padded = [pixels + 2 * margin for pixels, margin in zip(source[:2], margins, strict=True)]
    if padded[0] < size[0] or padded[1] < size[1]:
        raise ValueError(
            f"The {size[0]}×{size[1]} window of {kind} does not fit in "
            f"{padded[0]}×{padded[1]} pixels; use larger images, padding or fewer layers."
        )
    return tuple((padded[axis] - size[axis]) // stride[axis] + 1 for axis in (0, 1))
