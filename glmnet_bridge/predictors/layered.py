"""A graph of layers as a predictor, whatever its inputs.

With J = ∂η/∂(weights), and the likelihood's score u and curvature W in η (`likelihoods/base.py`),
the score in the weights is Jᵀu, by backpropagation. The information is Gauss-Newton's JᵀWJ, which
leaves out the second derivatives of η and so is never indefinite (Schraudolph 2002).
"""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, reduce

import numpy as np

from glmnet_bridge import nn
from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations, add_offset
from glmnet_bridge.linalg.threads import row_chunks, sum_of_trial, sum_over
from glmnet_bridge.nn import Tape
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.solvers.objective import Evaluation

_ROWS_AT_ONCE = 131_072
_Terms = RowTerms[JointCurvature]


class LayeredPredictor(ABC):
    """The linear predictor ``offset + level + graph(inputs) @ gain``.

    `level` and `gain` keep the weights near 1 whatever the response's units. There is an output
    for each of the family's free predictors.

    If the inputs have `owners`, each enters only that linear predictor. The hidden units serve the
    first, except that about every second one serves the `spread_output`, if there is one. The
    weights that would break this are read as zero.
    """

    level: Floats
    gain: Floats
    params: Floats
    owners: Indices | None
    spread_output: int | None

    @property
    @abstractmethod
    def graph(self) -> nn.Graph: ...

    @abstractmethod
    def inputs(self, design: Design) -> Array: ...

    @property
    def positions(self) -> dict[str, dict[str, Indices]]:
        """Where each layer's weights and biases are in `params`."""
        return self.graph.unpack(np.arange(self.graph.n_params))

    @cached_property
    def wiring(self) -> Mask | None:
        """Mark the weights that count, unless they all do."""
        if self.owners is None:
            return None
        wiring = np.ones(self.graph.n_params, bool)
        owners = self._owners_of_rows(self.owners)
        layers = self.graph.unpack(wiring)
        self.by_input(layers["direct"])[...] = owners[:, None] == np.arange(len(self.gain))
        sources = owners
        for name in (name for name in layers if name.startswith("hidden_")):
            is_first = name == "hidden_1"
            weights = self.by_input(layers[name]) if is_first else layers[name]["weights"].T
            served = self.outputs_served(weights.shape[1], is_first)
            weights[...] = sources[:, None] == served
            sources = served
        if "output" in layers:
            layers["output"]["weights"][...] = np.arange(len(self.gain))[:, None] == sources
        return wiring

    def outputs_served(self, n_units: int, is_first_layer: bool) -> Indices:
        """Return the output that each unit of a layer serves.

        In later layers the units take the outputs in turn, as they do when a network is deepened.
        """
        units = np.arange(n_units)
        if self.spread_output is None:
            return np.zeros_like(units)
        if is_first_layer:
            return self.spread_output * (units % 2)
        return self.spread_output * (units % len(self.gain) == self.spread_output)

    def _owners_of_rows(self, owners: Indices) -> Indices:
        return owners

    def by_input(self, layer: dict[str, Array]) -> Array:
        """Return a view of a first layer's weights, with the inputs down its rows."""
        return layer["weights"].T

    def wired(self, values: Array) -> Array:
        """Zero the weights that do not count, or the slopes in them."""
        return values if self.wiring is None else np.where(self.wiring, values, 0)

    def eta(self, outputs: Floats, offset: Floats | None) -> Floats:
        """Turn the graph's outputs into linear predictors."""
        eta = outputs[:, 0] * self.gain[0] if self.gain.size == 1 else outputs @ self.gain
        eta += self.level
        return add_offset(eta, offset)

    def to_outputs(self, cotangent: Floats) -> Floats:
        """Carry slopes in the linear predictors back to the graph's outputs."""
        return cotangent * self.gain[0] if self.gain.size == 1 else cotangent @ self.gain.T

    def on_inputs(self, inputs: Array, offset: Floats | None) -> Floats:
        return self.eta(self.graph.predict(self.wired(self.params), inputs), offset)

    def on_rows(self, part: ScaledRows) -> Floats:
        return self.on_inputs(part.inputs, part.offset)

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        return add_offset(mean_linear_predictor([self], design), offset)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        graph = self.graph
        inputs = self.inputs(design)
        slopes = self.to_outputs(cotangent)
        params = self.wired(self.params)
        chunks = graph.chunks(design.n_rows)
        return self.wired(
            sum_over(lambda at: graph.forward(params, inputs[at]).gradient(slopes[at]), chunks)
        )

    def evaluate(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        """Sum the deviance and its derivatives over rows that have their inputs."""

        def work(tape: Tape, terms: _Terms) -> Floats:
            gradient = tape.gradient(self.to_outputs(terms.score))
            return np.concatenate([[terms.deviance.sum()], gradient])

        sums = self._sum(part, likelihood, params, Curvature.NONE, work)
        information = self.information(part, likelihood, params) if kind else None
        return Evaluation(float(sums[0]), self.wired(sums[1:]), information)

    def evaluate_batch(
        self, part: ScaledRows, likelihood: Likelihood, params: Array, batch: Indices, pace: float
    ) -> Evaluation:
        """Evaluate a few rows, in the precision of `params`. `pace` brings the score near 1."""
        tape, terms = self._forward(part, likelihood, params, Curvature.NONE, batch)
        score = tape.gradient(pace * self.to_outputs(terms.score))
        return Evaluation(float(terms.deviance.sum()), self.wired(score))

    def information(
        self, part: Observations, likelihood: Likelihood, params: Floats
    ) -> DenseInformation:
        """Return JᵀWJ, under the expected curvature."""

        def work(tape: Tape, terms: _Terms) -> Floats:
            if likelihood.row_loss is None:  # which has one linear predictor
                jacobian = tape.jacobian(self.to_outputs(np.ones(len(terms.score))))
                jacobian = jacobian.astype(np.float64, copy=False)
                return jacobian.T @ terms.curvature.times(jacobian)
            # With each row's W = Σ rrᵀ, the core sums (rᵀJ)ᵀ(rᵀJ) without holding J.
            roots = terms.curvature.by_row().roots()
            return reduce(operator.iadd, (tape.gram(self.to_outputs(root)) for root in roots))

        gram = self._sum(part, likelihood, params, Curvature.EXPECTED, work)
        return DenseInformation(self.wired(self.wired(gram).T).T.astype(np.float64, copy=False))

    def deviance(self, part: Observations, likelihood: Likelihood, params: Floats) -> float:
        total = self._sum(
            part, likelihood, params, Curvature.NONE, lambda _, rows: rows.deviance.sum()
        )
        return math.inf if math.isnan(total) else float(total)

    def _sum(
        self,
        part: Observations,
        likelihood: Likelihood,
        params: Floats,
        kind: Curvature,
        work: Callable[[Tape, _Terms], Floats],
    ) -> Floats:
        """Run each chunk of rows forwards, and add up what `work` makes of it."""
        assert isinstance(part, ScaledRows)

        def run(at: slice) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):  # as in an infeasible trial
                return work(*self._forward(part, likelihood, params, kind, at))

        return sum_of_trial(run, likelihood.chunks(part.response, self.graph.chunks(part.n_rows)))

    def _forward(
        self,
        part: ScaledRows,
        likelihood: Likelihood,
        params: Array,
        kind: Curvature,
        at: slice | Indices,
    ) -> tuple[Tape, _Terms]:
        tape = self.graph.forward(self.wired(params), part.inputs[at])
        eta = self.eta(tape.output, None if part.offset is None else part.offset[at])
        return tape, likelihood.evaluate(eta, part.response.take(at), kind)


def mean_linear_predictor(networks: Sequence[LayeredPredictor], design: Design) -> Floats:
    """Return the mean η, with no offset, of networks that read the same inputs."""
    means = []
    for at in row_chunks(design.n_rows, at_least=_ROWS_AT_ONCE):
        inputs = networks[0].inputs(design.take(np.arange(at.start, at.stop)))
        total = reduce(operator.iadd, (network.on_inputs(inputs, None) for network in networks))
        means.append(total / len(networks))
    return np.concatenate(means)
