"""A network's shape, and a network with weights as a predictor of any rows."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import pairwise
from numbers import Integral

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import check_choice, check_count, check_flag
from glmnet_bridge.families import Link
from glmnet_bridge.families.base import Curvature, Loss, RowTerms
from glmnet_bridge.families.curvature import RowCurvature, as_matrices
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.nn import Tape
from glmnet_bridge.nn.layers import ACTIVATIONS, Node
from glmnet_bridge.predictors.inputs import ScaledRows, Scaling
from glmnet_bridge.solvers.objective import Evaluation

_MOST_LAYERS, _MOST_PARAMS = 100, 5_000_000
_Terms = RowTerms[Floats | RowCurvature]


def hidden_sizes(hidden: int | Sequence[int] | None) -> tuple[int, ...]:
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
    def read(
        cls, hidden: int | Sequence[int] | None, activation: str | Link, skip: bool
    ) -> "Architecture":
        if not (sizes := hidden_sizes(hidden)):
            raise ValueError(
                "A network needs hidden units, such as hidden=8. For none, use gb.GLM."
            )
        activation = activation.name if isinstance(activation, Link) else activation
        check_choice("activation", activation, ACTIVATIONS)
        return cls(sizes, activation, check_flag("skip", skip))

    def check_size(self, n_inputs: int, n_outputs: int) -> None:
        sizes = (n_inputs, *self.hidden, n_outputs)
        count = sum((a + 1) * b for a, b in pairwise(sizes)) + self.skip * n_inputs * n_outputs
        if count > _MOST_PARAMS:
            raise ValueError(
                f"This network has {count:,} weights, and the limit is {_MOST_PARAMS:,}. "
                "Use fewer hidden units."
            )


@lru_cache(maxsize=32)
def _graph(architecture: Architecture, n_inputs: int, n_outputs: int, biased: bool) -> nn.Graph:
    inputs = nn.Input(n_inputs)
    if not architecture.hidden:
        return nn.Graph(nn.Dense(n_outputs, biased)(inputs, name="direct"))
    values: Node = inputs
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

    `level` and `gain` keep the weights near 1 whatever the response's units. There is an output
    for each of the family's free predictors.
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
        """Turn the graph's outputs into linear predictors."""
        eta = outputs[:, 0] * self.gain[0] if self.gain.size == 1 else outputs @ self.gain
        eta += self.level
        return add_offset(eta, offset)

    def to_outputs(self, cotangent: Floats) -> Floats:
        """Carry slopes in the linear predictors back to the graph's outputs."""
        return cotangent * self.gain[0] if self.gain.size == 1 else cotangent @ self.gain.T

    def on_inputs(self, inputs: Floats, offset: Floats | None) -> Floats:
        return self.eta(self.graph.predict(self.params, inputs), offset)

    def on_rows(self, part: ScaledRows) -> Floats:
        return self.on_inputs(part.inputs, part.offset)

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        return self.on_inputs(self.scaling.inputs(design), offset)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        graph, inputs, slopes = self.graph, self.scaling.inputs(design), self.to_outputs(cotangent)
        return sum_over(
            lambda at: graph.forward(self.params, inputs[at]).gradient(slopes[at]),
            graph.chunks(design.n_rows),
        )

    def evaluate(
        self,
        part: Observations,
        loss: Loss,
        params: Floats,
        kind: Curvature,
        batch: Indices | None = None,
    ) -> Evaluation:
        """Sum a loss and its derivatives over rows with their inputs, or a `batch` of them."""

        def work(tape: Tape, terms: _Terms) -> Floats:
            gradient = tape.gradient(self.to_outputs(terms.score))
            return np.concatenate([[terms.deviance.sum()], gradient])

        sums = self._sum(part, loss, params, Curvature.NONE, work, batch)
        information = self.information(part, loss, params) if kind else None
        return Evaluation(float(sums[0]), sums[1:], information)

    def information(self, part: Observations, loss: Loss, params: Floats) -> DenseInformation:
        """Return Gauss-Newton's: the Gram of the Jacobian, under the rows' expected curvatures."""

        def work(tape: Tape, terms: _Terms) -> Floats:
            roots = as_matrices(terms.curvature).roots()
            return reduce(operator.iadd, (tape.gram(self.to_outputs(root)) for root in roots))

        return DenseInformation(self._sum(part, loss, params, Curvature.EXPECTED, work))

    def deviance(self, part: Observations, loss: Loss, params: Floats) -> float:
        total = self._sum(part, loss, params, Curvature.NONE, lambda _, rows: rows.deviance.sum())
        return math.inf if math.isnan(total) else float(total)

    def _sum(
        self,
        part: Observations,
        loss: Loss,
        params: Floats,
        kind: Curvature,
        work: Callable[[Tape, _Terms], Floats],
        batch: Indices | None = None,
    ) -> Floats:
        """Run each chunk of rows forwards, and add up what `work` makes of it."""
        assert isinstance(part, ScaledRows)
        graph, inputs = self.graph, part.inputs

        def run(at: slice | Indices) -> Floats:
            tape = graph.forward(params, inputs[at])
            offset, weights = (None if v is None else v[at] for v in (part.offset, part.weights))
            with np.errstate(over="ignore", invalid="ignore"):  # as in an infeasible trial
                eta = self.eta(tape.output, offset)
                return work(tape, loss._row_terms(part.y[at], eta, weights, kind))

        with np.errstate(over="ignore", invalid="ignore"):
            return sum_over(run, graph.chunks(part.n_rows)) if batch is None else run(batch)
