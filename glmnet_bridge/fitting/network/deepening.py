"""A network of one layer restated as a deep one, with penalties under which it stays an optimum.

Small weights keep the later units where their activation is nearly straight, and large output
weights undo the shrinking.
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network

_GAIN = 0.1  # of each later layer
_STRAIGHT_WITHIN = 0.15
_LEAST_GAIN_IN_ALL = 1e-4  # or the weights would be too unlike in size
_LEAST_SIZE = 0.1  # of the output weights
_NOT_STRAIGHT_AT_ZERO = ("relu", "sqrt")


def can_pass_on(network: Network) -> bool:
    """Say whether each output has a unit in every later layer, and an intercept if it needs one."""
    architecture = network.architecture
    if architecture.has_pole or min(architecture.hidden[1:]) < len(network.gain):
        return False
    return architecture.activation == "tanh" or "bias" in _with_intercept(network, network.params)


def passed_on(layer: Task, learnt: Floats, penalties: Floats, deep: Task) -> tuple[Floats, Floats]:
    """Return weights and penalties for `deep`, whose first layer has the units of `layer`."""
    network, params = deep.network, np.zeros(deep.n_params)
    old, new = layer.network.graph.unpack(learnt), network.graph.unpack(params)
    for name, parts in old.items():
        for key, values in parts.items():
            if (name, key) != ("output", "weights"):
                new[name][key][...] = values
    point, level, slope = _tangent(network.architecture.activation)
    later, reader = network.architecture.hidden[1:], old["output"]["weights"]
    size = max(float(np.linalg.norm(reader)), _LEAST_SIZE)
    intercept = _with_intercept(network, params).get("bias")
    low, high = _signal_range(layer, learnt)
    middle = (low + high) / 2 * (intercept is not None)
    reach = max(np.max(high - middle), np.max(middle - low), size) / size
    gain = max(min(_GAIN, _STRAIGHT_WITHIN / reach), _LEAST_GAIN_IN_ALL ** (1 / len(later)))
    # At every depth, the units add `middle + scale * (reader @ units - resting)` to the outputs.
    reader, scale, resting, squares = reader / size, size, middle / size, 0.0
    for depth, units in enumerate(later, 2):
        carries = np.arange(units)[:, None] % len(reader) == np.arange(len(reader))
        spread = carries / np.sqrt(carries.sum(axis=0))
        weights, bias = new[f"hidden_{depth}"].values()
        weights[...] = gain / slope * spread @ reader
        bias[...] = point - gain / slope * spread @ resting
        reader, scale, resting = spread.T, scale / gain, level * spread.sum(axis=0)
        squares += np.sum(weights**2)
    output = new["output"]["weights"]
    output[...] = scale * reader
    if intercept is not None:
        intercept += middle - scale * resting
    # At an optimum of a product, each factor bears the same penalty: that of the old weights.
    borne, penalties = penalties[-2] * size**2, penalties.copy()
    penalties[-3] = borne * len(later) / max(squares, (gain / slope) ** 2)
    penalties[-2] = borne / np.sum(output**2)
    return _feasible(deep, params), penalties


def _with_intercept(network: Network, params: Floats) -> dict[str, Floats]:
    return network.graph.unpack(params)["direct" if network.architecture.skip else "output"]


def _signal_range(layer: Task, learnt: Floats) -> tuple[Floats, Floats]:
    """Return the least and the most that the units add to each output."""
    units_alone = replace(layer.network, params=learnt * (layer.groups >= 0))
    lows, highs = zip(*layer.data.gather(_output_range, units_alone), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _output_range(part: ScaledRows, network: Network) -> tuple[Floats, Floats]:
    outputs = network.graph.predict(network.params, part.inputs)
    return outputs.min(axis=0, initial=np.inf), outputs.max(axis=0, initial=-np.inf)


def _tangent(activation: str) -> tuple[float, float, float]:
    """Return a point about which the activation is nearly straight, and its value and slope."""
    point, graph = (
        float(activation in _NOT_STRAIGHT_AT_ZERO),
        nn.Activation(activation)(nn.Input(1)),
    )
    inputs = point + np.array([[-1e-4], [0], [1e-4]])
    below, level, above = nn.Graph(graph).predict(np.empty(0), inputs).ravel()
    return point, float(level), float(above - below) / 2e-4


def _feasible(deep: Task, params: Floats) -> Floats:
    """Move towards the GLM if the slight bend has taken a row beyond what the link allows."""
    linear = deep.groups < 0
    linear[deep.network.positions["output"]["weights"]] = True
    for share in (0.0, 0.01, 0.1, 0.5, 1.0):
        moved = params + share * linear * (deep.network.params - params)
        if math.isfinite(deep.deviance(moved)):
            break
    return moved
