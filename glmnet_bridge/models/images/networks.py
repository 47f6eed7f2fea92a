"""The ready networks, and the checks on a user's own."""

from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.models.images.labels import LabelCoding
from glmnet_bridge.models.images.pixels import describe
from glmnet_bridge.nn import (
    Activation,
    BatchNorm,
    Convolution,
    Dense,
    Flatten,
    Graph,
    Input,
    MaxPool,
)
from glmnet_bridge.nn.layers import Layer, Node

_RELU = Activation("relu")


def _convolution_block(filters: int) -> list[Layer]:
    return [Convolution(filters, 3, padding=1), _RELU, MaxPool(2), BatchNorm()]


# Each network's layers before the output, and the least height and width that they fit.
_READY: dict[str, tuple[list[Layer], int]] = {
    "lenet5": (
        [
            Convolution(6, 5, padding=2),
            _RELU,
            MaxPool(2),
            Convolution(16, 5),
            _RELU,
            MaxPool(2),
            Flatten(),
            Dense(120),
            _RELU,
            Dense(84),
            _RELU,
        ],
        12,
    ),
    "lenet3": (
        [
            *_convolution_block(32),
            *_convolution_block(64),
            *_convolution_block(64),
            Flatten(),
            Dense(200),
            _RELU,
        ],
        8,
    ),
}


def build_graph(network: str | Graph, shape: tuple[int, ...], coding: LabelCoding) -> Graph:
    """Return a graph from images of `shape` to a linear predictor for each class and position."""
    positions, classes = coding.shape
    if isinstance(network, Graph):
        _check_ends(network, shape, positions, classes)
        return network
    if not isinstance(network, str):
        raise TypeError(f"network must be a name or an nn.Graph; got {type(network).__name__}.")
    check_choice("network", network, _READY)
    layers, least_side = _READY[network]
    if min(shape[:2]) < least_side:
        channels_first = shape[0] <= 4 < shape[2]
        way_out = (
            "If the channels come first, pass images.transpose(0, 2, 3, 1)."
            if channels_first
            else "Enlarge them, or pass an nn.Graph of your own."
        )
        raise DataError(
            f"{network!r} needs at least {least_side}×{least_side} pixels, and the images have "
            f"{describe(shape)}. {way_out}"
        )
    features: Node = Input(*shape)
    for layer in layers:
        features = layer(features)
    return Graph(Dense(positions * classes)(features, name="output"))


def _check_ends(graph: Graph, shape: tuple[int, ...], positions: int, classes: int) -> None:
    if graph.input_shape != shape:
        raise DataError(
            f"The network takes rows of shape {graph.input_shape}, and the images have "
            f"{describe(shape)}; start it with nn.Input{shape}."
        )
    if graph.output_shape != (positions * classes,):
        at_positions = f" at each of {positions} positions" if positions > 1 else ""
        raise DataError(
            f"The network's output has shape {graph.output_shape}, and the labels have {classes} "
            f"classes{at_positions}; end it with nn.Dense({positions * classes})."
        )
