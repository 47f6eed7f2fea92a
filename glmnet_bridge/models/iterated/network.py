"""A network's shape, and a network with weights as a predictor of any rows."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import check_choice, check_count, check_flag
from glmnet_bridge.families import Link
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.models.iterated.inputs import Scaling
from glmnet_bridge.models.sizes import check_class_coefficients
from glmnet_bridge.nn.layers import ACTIVATIONS

_MOST_LAYERS = 100
_MOST_PARAMS = 5_000_000


def hidden_sizes(hidden: Any) -> tuple[int, ...]:
    """Read `hidden=`. None, 0 and () all mean no hidden layer."""
    if hidden is None or (isinstance(hidden, Integral) and hidden is not False and hidden == 0):
        return ()
    sizes = hidden if isinstance(hidden, tuple | list | range | np.ndarray) else [hidden]
    if len(sizes) > _MOST_LAYERS:
        raise ValueError(f"hidden may list up to {_MOST_LAYERS} layers; got {len(sizes):,}.")
    return tuple(check_count("hidden (the units in a layer)", size) for size in sizes)


@dataclass(frozen=True)
class Architecture:
    """The units in each hidden layer, their activation, and whether there is a direct path."""

    hidden: tuple[int, ...]
    activation: str = "tanh"
    skip: bool = True

    @classmethod
    def read(cls, hidden: Any, activation: Any, skip: Any) -> "Architecture":
        if not (sizes := hidden_sizes(hidden)):
            raise ValueError(
                "A network needs hidden units, such as hidden=8. For none, use gb.GLM."
            )
        activation = activation.name if isinstance(activation, Link) else activation
        check_choice("activation", activation, ACTIVATIONS)
        return cls(sizes, activation, check_flag("skip", skip))

    def count_params(self, n_inputs: int, n_outputs: int) -> int:
        sizes = (n_inputs, *self.hidden, n_outputs)
        return sum((a + 1) * b for a, b in pairwise(sizes)) + self.skip * n_inputs * n_outputs

    def check_size(self, spec: DesignSpec, of_classes: bool) -> None:
        """Refuse a network that is too large, or whose baseline is, before either is fitted."""
        n_inputs = len(spec.column_names) - (spec.intercept is not None)
        n_outputs = len(spec.classes or ()) - 1 if of_classes else 1
        if (n_params := self.count_params(n_inputs, n_outputs)) > _MOST_PARAMS:
            raise ValueError(
                f"This network has {n_params:,} weights, and the limit is {_MOST_PARAMS:,}. "
                "Use fewer hidden units."
            )
        if of_classes:
            check_class_coefficients(spec)


@lru_cache(maxsize=32)
def _graph(architecture: Architecture, n_inputs: int, n_outputs: int, biased: bool) -> nn.Graph:
    inputs = nn.Input(n_inputs)
    if not architecture.hidden:
        return nn.Graph(nn.Dense(n_outputs, biased)(inputs, name="direct"))
    values: Any = inputs
    for depth, units in enumerate(architecture.hidden, 1):
        values = nn.Dense(units)(values, name=f"hidden_{depth}")
        values = nn.Activation(architecture.activation)(values, name=f"units_{depth}")
    output = nn.Dense(n_outputs, not architecture.skip)(values, name="output")
    if not architecture.skip:
        return nn.Graph(output)
    return nn.Graph(nn.Add()(output, nn.Dense(n_outputs, biased)(inputs, name="direct")))


@dataclass(frozen=True, eq=False)
class Network:
    """The linear predictor ``offset + level + graph(inputs) @ gain``.

    `level` and `gain` keep the weights near 1 whatever the response's units. For classes they
    also turn the graph's outputs, which treat all classes alike, into log odds against the first.
    """

    architecture: Architecture
    scaling: Scaling
    level: Floats
    gain: Floats
    params: Floats

    @property
    def graph(self) -> nn.Graph:
        biased = self.scaling.basis.intercept is not None
        return _graph(self.architecture, len(self.scaling.spread), len(self.gain), biased)

    @property
    def positions(self) -> dict[str, dict[str, Indices]]:
        """Where each layer's weights and biases are in `params`."""
        return self.graph.unpack(np.arange(self.graph.n_params))

    def eta(self, outputs: Floats, offset: Floats | None) -> Floats:
        """Turn the graph's outputs into linear predictors, a column for each."""
        eta = outputs * self.gain if self.gain.size == 1 else outputs @ self.gain
        eta += self.level
        if offset is not None:
            eta += offset if offset.ndim == 2 else offset[:, None]
        return eta

    def seed(self, cotangent: Floats) -> Floats:
        """Carry slopes in the linear predictors back to the graph's outputs."""
        return cotangent * self.gain if self.gain.size == 1 else cotangent @ self.gain.T

    def on_inputs(self, inputs: Floats, offset: Floats | None) -> Floats:
        return self.eta(self.graph.predict(self.params, inputs), offset)

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        eta = self.on_inputs(self.scaling.inputs(design), offset)
        return eta[:, 0] if eta.shape[1] == 1 else eta

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return the gradient in `params` of ``sum(cotangent * linear_predictor)``."""
        graph, inputs = self.graph, self.scaling.inputs(design)
        seed = self.seed(cotangent.reshape(design.n_rows, len(self.level)))
        return sum_over(
            lambda at: graph.forward(self.params, inputs[at]).gradient(seed[at]),
            graph.chunks(design.n_rows),
        )
