"""Bounds on a network's weights, under which it is monotone in some of its inputs.

Each constrained input has a sign s, which is the way that the output must move with it. Each hidden
unit has a *polarity* p of 1 or -1, and is to move that way whenever a constrained input moves the
output's way. If the activation never falls, that holds by induction when every weight w from a
source of sign or polarity s into a unit of polarity p has

    s p w ≥ 0,

with p = 1 for the output. Weights from the other inputs, and biases, are free. Units of both
polarities are needed: with a convex activation, those of one alone give only convex functions. A
unit of polarity 0 reads nothing that depends on a constrained input, so its own effects are free.

See Daniels and Velikova (2010), "Monotone and partially monotone neural networks", IEEE
Transactions on Neural Networks 21.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.predictors.layered import LayeredPredictor
from glmnet_bridge.solvers.bounds import Bounds

#: The activations that fall somewhere. The inverse of the "sqrt" link is the square.
NOT_MONOTONE = ("silu", "sqrt", "inverse", "inverse_squared")


def polarities(n_units: int) -> Floats:
    """Return 1, -1, -1, 1, 1, ...: both signs occur among the first two, and among every second."""
    return np.resize([1.0, -1.0, -1.0, 1.0], n_units)


def weight_bounds(network: LayeredPredictor, input_signs: Floats, free_share: float = 0) -> Bounds:
    """Return the bounds. In each hidden layer, a `free_share` of the units have polarity 0.

    `input_signs` has an entry for each input or, if those are embedded, for each row of the table.
    The bounds are then on the table's increments.
    """
    bounds = Bounds.of_signs(np.zeros(network.graph.n_params))
    positions = network.positions

    def bound(weights: np.ndarray, sources: Floats, units: Floats) -> None:
        signs = np.outer(sources, units)
        is_unread = np.outer(sources != 0, units == 0)
        bounds.lower[weights[(signs > 0) | is_unread]] = 0
        bounds.upper[weights[(signs < 0) | is_unread]] = 0

    outputs = np.eye(1, len(network.gain))[0]
    sources = input_signs
    for name in (name for name in positions if name.startswith("hidden_")):
        is_first = name == "hidden_1"
        weights = network.by_input(positions[name]) if is_first else positions[name]["weights"].T
        n_units = weights.shape[1]
        units = polarities(n_units) * (network.outputs_served(n_units, is_first) == 0)
        units[: int(free_share * n_units)] = 0
        bound(weights, sources, units)
        sources = units
    bound(positions["output"]["weights"].T, sources, outputs)
    if "direct" in positions:
        bound(network.by_input(positions["direct"]), input_signs, outputs)
    if network.wiring is not None:  # the weights that it leaves out are read as zero already
        bounds.lower[~network.wiring] = -np.inf
        bounds.upper[~network.wiring] = np.inf
    return bounds
