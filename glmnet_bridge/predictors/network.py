"""A network's shape, and a network with weights as a predictor of any rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from numbers import Integral
from typing import Literal, TypeAlias

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import check_choice, check_count, check_flag
from glmnet_bridge.families import Link
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.nn.layers import ACTIVATIONS, Node
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import Scaling
from glmnet_bridge.predictors.layered import LayeredPredictor

Hidden: TypeAlias = int | Sequence[int] | Literal["auto"]
_MOST_LAYERS = 100
_MOST_PARAMS = 5_000_000


def is_auto(argument: object) -> bool:
    return isinstance(argument, str) and argument == "auto"


def hidden_sizes(hidden: Hidden | None) -> tuple[int, ...]:
    """Read `hidden=`. None, 0 and () all mean no hidden layer."""
    if hidden is None or (isinstance(hidden, Integral) and hidden is not False and hidden == 0):
        return ()
    if isinstance(hidden, str):
        raise ValueError(f"hidden must be 'auto', or the units in each layer; got {hidden!r}.")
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
    def read(cls, hidden: Hidden | None, activation: str | Link, skip: bool) -> "Architecture":
        if not (sizes := hidden_sizes(hidden)):
            raise ValueError(
                "A network needs hidden units, such as hidden=8. For none, use gb.GLM."
            )
        activation = activation.name if isinstance(activation, Link) else activation
        check_choice("activation", activation, ACTIVATIONS)
        return cls(sizes, activation, check_flag("skip", skip))

    @property
    def has_pole(self) -> bool:
        """Whether the activation is infinite at zero."""
        return self.activation in ("inverse", "inverse_squared")

    def count(self, n_inputs: int, n_outputs: int) -> int:
        """Return the number of weights."""
        sizes = (n_inputs, *self.hidden, n_outputs)
        return sum((a + 1) * b for a, b in pairwise(sizes)) + self.skip * n_inputs * n_outputs

    def check_size(self, n_inputs: int, n_outputs: int) -> None:
        if (count := self.count(n_inputs, n_outputs)) > _MOST_PARAMS:
            raise ValueError(
                f"This network has {count:,} weights, and the limit is {_MOST_PARAMS:,}. "
                "Use fewer hidden units."
            )


@lru_cache(maxsize=32)
def _graph(
    architecture: Architecture, reads: int | tuple[int, ...], n_outputs: int, biased: bool
) -> nn.Graph:
    """`reads` is the number of inputs or, if they are to be embedded, their sizes."""
    inputs = nn.Input(reads if isinstance(reads, int) else len(reads))

    def from_inputs(units: int, bias: bool, name: str) -> Node:
        layer = nn.Dense(units, bias) if isinstance(reads, int) else nn.Embedding(units, reads)
        return layer(inputs, name=name)

    if not architecture.hidden:
        return nn.Graph(from_inputs(n_outputs, biased, "direct"))
    values = from_inputs(architecture.hidden[0], True, "hidden_1")
    for depth, units in enumerate(architecture.hidden, 1):
        values = values if depth == 1 else nn.Dense(units)(values, name=f"hidden_{depth}")
        values = nn.Activation(architecture.activation)(values, name=f"units_{depth}")
    has_bias = not (architecture.skip and isinstance(reads, int))
    output = nn.Dense(n_outputs, has_bias)(values, name="output")
    if not architecture.skip:
        return nn.Graph(output)
    return nn.Graph(nn.Add()(output, from_inputs(n_outputs, biased, "direct")))


@dataclass(frozen=True, eq=False)
class Network(LayeredPredictor):
    """A network whose inputs are the design's columns, standardised."""

    architecture: Architecture
    scaling: Scaling
    level: Floats
    gain: Floats
    params: Floats
    owners: Indices | None = None
    spread_output: int | None = None

    @cached_property
    def graph(self) -> nn.Graph:
        biased = self.scaling.basis.intercept is not None
        return _graph(self.architecture, len(self.scaling.spread), len(self.gain), biased)

    def inputs(self, design: Design) -> Floats:
        return self.scaling.inputs(design)


@dataclass(frozen=True, eq=False)
class EncodedNetwork(LayeredPredictor):
    """A network whose first layer and direct path are embeddings of the design's columns."""

    architecture: Architecture
    encoding: Encoding
    level: Floats
    gain: Floats
    params: Floats
    owners: Indices | None = None
    spread_output: int | None = None

    @cached_property
    def graph(self) -> nn.Graph:
        return _graph(self.architecture, self.encoding.sizes, len(self.gain), False)

    def inputs(self, design: Design) -> Floats:
        return self.encoding.inputs(design)

    def _owners_of_rows(self, owners: Indices) -> Indices:
        return np.repeat(owners, self.encoding.sizes)

    def by_input(self, layer: dict[str, Array]) -> Array:
        return layer["weights"]
