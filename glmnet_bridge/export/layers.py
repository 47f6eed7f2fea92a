"""A graph of layers, as it predicts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.export import graph
from glmnet_bridge.export.graph import OpNode
from glmnet_bridge.export.library import interpolated
from glmnet_bridge.export.means import ACTIVATIONS
from glmnet_bridge.export.products import column, times
from glmnet_bridge.nn.graph import state_positions, vertices_of
from glmnet_bridge.nn.layers import Layer, Shape, as_pair
from glmnet_bridge.nn.program import VARIANCE_FLOOR, Vertex

#: Gives a layer that reads the input, from its weights (a row an input) and its bias.
FirstLayer = Callable[[Floats, Floats], OpNode]


class Window(NamedTuple):
    """The window of a convolution or a pooling. Each pair is down, then across."""

    size: tuple[int, int]
    stride: tuple[int, int]
    padding: tuple[int, int] = (0, 0)


def network_output(
    network: nn.Graph, params: Array, source: OpNode | FirstLayer, state: Array | None = None
) -> OpNode:
    """Describe the output. An image's width is its number of channels, which come first."""
    unpacked = network.unpack(np.asarray(params, np.float64))
    steps = vertices_of(network)
    moments = {name: np.asarray(state)[at] for name, at in state_positions(network).items()}
    values: dict[int, OpNode] = {0: source} if isinstance(source, OpNode) else {}
    for at, step in enumerate(steps[1:], 1):
        layer_params = unpacked.get(step.name, {})
        if step.name in moments:
            mean, variance = np.split(moments[step.name].astype(np.float64), 2)
            layer_params = _as_scale_and_shift(layer_params, mean, variance)
        if not isinstance(source, OpNode) and step.sources == (0,):
            values[at] = source(*_weights_and_bias(step, layer_params))
        else:
            sources = [values[source_number] for source_number in step.sources]
            values[at] = _layer(step, layer_params, sources, steps[step.sources[0]].shape)
    return values[len(steps) - 1]


def _weights_and_bias(step: Vertex, layer_params: dict[str, Floats]) -> tuple[Floats, Floats]:
    weights = (
        layer_params["weights"]
        if isinstance(step.layer, nn.Embedding)
        else layer_params["weights"].T
    )
    return weights, layer_params.get("bias", np.zeros(step.shape[-1]))


def _as_scale_and_shift(
    layer_params: dict[str, Floats], mean: Floats, variance: Floats
) -> dict[str, Floats]:
    """Fold a batch normalisation's running moments into its scale and shift."""
    scale = layer_params["scale"] / np.sqrt(variance + VARIANCE_FLOOR)
    return {"scale": scale, "shift": layer_params["shift"] - scale * mean}


def by_channel(x: OpNode, scale: Floats, shift: Floats, shape: Shape) -> OpNode:
    if len(shape) == 1:
        return x * scale + shift
    return graph.derived("by_channel", [x], x.width, (scale, shift))


def _layer(
    step: Vertex, layer_params: dict[str, Floats], sources: list[OpNode], shape: Shape
) -> OpNode:
    layer: Layer | None = step.layer
    x = sources[0]
    width = step.shape[-1]
    match layer:
        case nn.Dense():
            weights, bias = _weights_and_bias(step, layer_params)
            return graph.total([graph.constant(bias), times(x, weights)], width)
        case nn.Embedding():
            tables = enumerate(np.split(layer_params["weights"], np.cumsum(layer.sizes)[:-1]))
            rows = (
                interpolated(column(x, at), np.arange(len(t), dtype=float), t) for at, t in tables
            )
            return graph.total(rows, width)
        case nn.Activation():
            return ACTIVATIONS[layer.function](x)
        case nn.Add():
            return graph.total(sources, width)
        case nn.Concatenate():
            return graph.derived("stack" if len(shape) == 1 else "channels", sources, width)
        case nn.Convolution():
            window = _window(layer)._replace(padding=as_pair("padding", layer.padding, 0))
            filters = layer_params["weights"], layer_params.get("bias", np.zeros(width)), window
            return graph.derived("convolution", [x], width, filters)
        case nn.MaxPool():
            return graph.derived("max_pool", [x], width, _window(layer))
        case nn.BatchNorm():
            return by_channel(x, layer_params["scale"], layer_params["shift"], shape)
        case nn.Flatten():
            return graph.derived("flatten", [x], width)
        case nn.Dropout():
            return x
    raise ValueError(f"The layer {step.name!r} cannot be exported: {layer!r} has no translation.")


def _window(layer: nn.Convolution | nn.MaxPool) -> Window:
    return Window(as_pair("size", layer.size), as_pair("stride", layer.stride))
