"""A network of one layer restated as a deep one, with penalties under which it stays an optimum.

The first layer's units h add the signal V h to the outputs. Near a point x₀ the activation is
nearly linear, a(x₀ + t) ≈ a₀ + a₁ t. So a later layer can carry a small signal u unharmed:

    a(x₀ + (g / a₁) S u) ≈ a₀ + g S u,

where g is a small gain, and S, with SᵀS = I, copies each output's signal to some of the layer's
units. Multiplying by Sᵀ and taking off Sᵀ a₀ recovers g u. Each later layer does this in turn, and
large output weights undo the product of the gains. (`Network.gain` is another thing: it scales the
outputs, and has a row for each.)
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.monotone import polarities
from glmnet_bridge.fitting.network.task import DEEP_WEIGHTS, OUTPUT_WEIGHTS, Task
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network

_GAIN = 0.1  # of each later layer
_LINEAR_WITHIN = 0.15  # how far a unit's signal may stray from x₀
_LEAST_PRODUCT_OF_GAINS = 1e-4  # the output weights grow by its reciprocal
_LEAST_OUTPUT_NORM = 0.1  # of the output weights
_NOT_LINEAR_AT_ZERO = ("relu", "sqrt")


def can_deepen(network: Network) -> bool:
    """Return whether each output has a unit in every later layer, and an intercept if needed.

    The intercept takes off a₀. An activation with a pole, such as 1/x, is never deepened.
    """
    architecture = network.architecture
    if architecture.has_pole or min(architecture.hidden[1:]) < len(network.gain):
        return False
    return architecture.activation == "tanh" or "bias" in _intercept_layer(network, network.params)


def deepened(shallow: Task, learnt: Floats, penalties: Floats, deep: Task) -> tuple[Floats, Floats]:
    """Return weights and penalties for `deep`, which then predicts as `shallow` does with `learnt`.

    The two have the same units in their first layer.
    """
    network = deep.network
    params = np.zeros(deep.n_params)
    old_layers = shallow.network.graph.unpack(learnt)
    new_layers = network.graph.unpack(params)
    for name, parts in old_layers.items():
        for key, values in parts.items():
            if (name, key) != ("output", "weights"):
                new_layers[name][key][...] = values

    # Choose the gain so that the signal, centred if an intercept can undo that, stays near x₀.
    x0, a0, a1 = _tangent(network.architecture.activation)
    later_layers = network.architecture.hidden[1:]
    old_output = old_layers["output"]["weights"]
    norm = max(float(np.linalg.norm(old_output)), _LEAST_OUTPUT_NORM)
    intercept = _intercept_layer(network, params).get("bias")
    low, high = _signal_range(shallow, learnt)
    centre = np.zeros_like(low) if intercept is None else (low + high) / 2
    largest_signal = max(np.max(high - centre), np.max(centre - low), norm) / norm
    least_gain = _LEAST_PRODUCT_OF_GAINS ** (1 / len(later_layers))
    gain = max(min(_GAIN, _LINEAR_WITHIN / largest_signal), least_gain)

    # At every depth, the signal is `centre + scale * (readout @ units - baseline)`.
    readout = old_output / norm
    scale = norm
    baseline = centre / norm
    deep_squares = 0.0
    n_outputs = len(readout)
    for depth, n_units in enumerate(later_layers, 2):
        carries = np.arange(n_units)[:, None] % n_outputs == np.arange(n_outputs)
        copier = carries / np.sqrt(carries.sum(axis=0))  # S
        if deep.bounds is not None:  # a unit of negative polarity carries the signal's negative
            copier *= polarities(n_units)[:, None]
        weights, bias = new_layers[f"hidden_{depth}"].values()
        weights[...] = gain / a1 * copier @ readout
        bias[...] = x0 - gain / a1 * copier @ baseline
        readout = copier.T
        scale = scale / gain
        baseline = a0 * copier.sum(axis=0)
        deep_squares += np.sum(weights**2)
    output = new_layers["output"]["weights"]
    output[...] = scale * readout
    if intercept is not None:
        intercept += centre - scale * baseline

    # Scaling one layer up and the next down leaves the fit unchanged. So at an optimum every layer
    # has the same λ ‖w‖², which must be that of the old output weights.
    cost_of_layer = penalties[OUTPUT_WEIGHTS] * norm**2
    penalties = penalties.copy()
    penalties[DEEP_WEIGHTS] = (
        cost_of_layer * len(later_layers) / max(deep_squares, (gain / a1) ** 2)
    )
    penalties[OUTPUT_WEIGHTS] = cost_of_layer / np.sum(output**2)
    return _feasible(deep, params), penalties


def _intercept_layer(network: Network, params: Floats) -> dict[str, Floats]:
    """Return the parameters of the layer whose bias, if it has one, is the intercept."""
    return network.graph.unpack(params)["direct" if network.architecture.skip else "output"]


def _signal_range(shallow: Task, learnt: Floats) -> tuple[Floats, Floats]:
    """Return the least and the most that the units add to each output."""
    units_alone = replace(shallow.network, params=learnt * (shallow.groups >= 0))
    lows, highs = zip(*shallow.data.gather(_output_range, units_alone), strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)


def _output_range(part: ScaledRows, network: Network) -> tuple[Floats, Floats]:
    outputs = network.graph.predict(network.params, part.inputs)
    return outputs.min(axis=0, initial=np.inf), outputs.max(axis=0, initial=-np.inf)


def _tangent(activation: str) -> tuple[float, float, float]:
    """Return x₀, about which the activation is nearly linear, and its value a₀ and slope a₁."""
    x0 = 1.0 if activation in _NOT_LINEAR_AT_ZERO else 0.0
    graph = nn.Graph(nn.Activation(activation)(nn.Input(1)))
    inputs = x0 + np.array([[-1e-4], [0], [1e-4]])
    below, a0, above = graph.predict(np.empty(0), inputs).ravel()
    return x0, float(a0), float(above - below) / 2e-4


def _feasible(deep: Task, params: Floats) -> Floats:
    """Return `params`, moved towards the GLM if the approximation gave a row an invalid mean."""
    is_last_layer = deep.groups < 0
    is_last_layer[deep.network.positions["output"]["weights"]] = True
    for share in (0.0, 0.01, 0.1, 0.5, 1.0):
        moved = params + share * is_last_layer * (deep.network.params - params)
        if math.isfinite(deep.deviance(moved)):
            break
    return moved
