"""A mini-batch run in training mode: dropout is on, and normalisation uses the batch's moments.

Batch normalisation maps a channel's N values x to y = γ x̂ + β, with x̂ = (x - m) / σ and σ² = v +
ε, for their mean m and variance v. Since m and v depend on every row, a loss L has the gradient

    ∂L/∂x = (γ / σ) (∂L/∂y - (∂L/∂β + x̂ ∂L/∂γ) / N).

So the chunks of a batch must wait for each other at every such layer, to pool m and v going
forwards, and ∂L/∂β and ∂L/∂γ going backwards. The operations between two of these pauses are a
*stage*. See Ioffe and Szegedy (2015), "Batch normalization", ICML.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array
from glmnet_bridge.linalg.threads import for_each
from glmnet_bridge.nn.graph import Graph
from glmnet_bridge.nn.program import VARIANCE_FLOOR, Pause
from glmnet_bridge.nn.tape import cotangent_features, from_features, new_tape, to_features

Loss: TypeAlias = Callable[[Array, slice], tuple[float, ArrayLike]]

_CHUNK_PRODUCTS = 12_000_000  # enough work to be worth handing to a thread
_MOST_CHUNKS = 16


class Backprop:
    """Backpropagation over mini-batches, which reuses its memory from one batch to the next.

    A batch is cut into chunks for the threads, in a way that does not depend on their number.
    Use an instance from one thread at a time.

    Examples
    --------
    >>> from glmnet_bridge import nn
    >>> line = nn.Graph.chain(nn.Input(1), nn.Dense(1))
    >>> x, y = np.array([[1.0], [2.0]]), np.array([[3.0], [5.0]])
    >>> def squared_error(output, rows):
    ...     return np.sum((output - y[rows]) ** 2), 2 * (output - y[rows])
    >>> nn.Backprop(line).run(np.array([2.0, 0.0]), x, squared_error)
    (2.0, array([-6., -4.]))
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        program = graph._program

        @lru_cache(maxsize=2 * _MOST_CHUNKS)
        def tape_for(start: int, stop: int, dtype: np.dtype) -> native.Tape64:
            return new_tape(program, stop - start, dtype, staged=bool(program.pauses))

        self._tape_for = tape_for

    def run(
        self, params: ArrayLike, x: ArrayLike, loss: Loss, noise: int = 0
    ) -> tuple[float, Array]:
        """Return a loss summed over the rows `x`, and its gradient in the parameters.

        ``loss(output, rows)`` is called, perhaps from several threads, for each slice of the
        batch. It returns a number and a cotangent, as for `Tape`. `noise` is the random seed of
        the dropout masks.
        """
        batch = self._start(params, x, noise)
        batch.normalise()
        return batch.backpropagate(loss)

    def state(self, params: ArrayLike, x: ArrayLike, batch_size: int = 128) -> Array:
        """Return the means and variances that `BatchNorm` predicts with, from the rows `x`."""
        rows = self._graph._checked_rows(x)
        pauses = self._graph._program.pauses
        if not pauses:
            return np.empty(0)
        parts = np.array_split(rows, max(round(len(rows) / batch_size), 1))
        states = np.array([self._start(params, part, None).normalise() for part in parts], float)
        # The whole variance is the mean of the batches' variances plus the variance of their means.
        pooled = states.mean(axis=0)
        for pause in pauses:
            pooled[pause.variance] += states[:, pause.mean].var(axis=0)
        return pooled

    def _start(self, params: ArrayLike, x: ArrayLike, seed: int | None) -> "_Batch":
        params = self._graph._checked_params(params)
        x = self._graph._checked_rows(x)
        if len(x) == 0:
            raise ValueError("A batch needs at least one row.")
        program = self._graph._program
        rows_worth_a_thread = _CHUNK_PRODUCTS / max(program.products_per_row, 1)
        least_rows = max(rows_worth_a_thread, len(x) / _MOST_CHUNKS)
        size = 16 * math.ceil(least_rows / 16)  # whole tiles
        spans = [slice(start, min(start + size, len(x))) for start in range(0, len(x), size)]
        chunks = [(rows, self._tape_for(rows.start, rows.stop, params.dtype)) for rows in spans]
        return _Batch(self._graph, params, x, seed, chunks)


class _Batch:
    """One batch's passes forwards and backwards, stage by stage. `k` numbers a chunk."""

    def __init__(
        self,
        graph: Graph,
        params: Array,
        x: Array,
        seed: int | None,
        chunks: list[tuple[slice, native.Tape64]],
    ) -> None:
        self._program = graph._program
        self._output_shape = graph.output_shape
        self._params = params
        self._x = to_features(x, params.dtype)
        self._seed = seed
        self._chunks = chunks
        self._state = np.zeros(self._program.n_state, params.dtype)
        self._bounds = [0, *(pause.op for pause in self._program.pauses), self._program.n_ops]

    def normalise(self) -> Array:
        """Run up to the last pause, and return the batch's means and variances."""
        sums = np.zeros((len(self._chunks), len(self._state)))
        for stage, pause in enumerate(self._program.pauses):
            self._each_chunk(lambda k, stage=stage: self._forward(k, stage, None, sums[k]))
            moments = sums.sum(axis=0) / (len(self._x) * pause.pixels)
            mean = moments[pause.mean]
            self._state[pause.mean] = mean
            self._state[pause.variance] = np.maximum(moments[pause.variance] - mean**2, 0)
        return self._state

    def backpropagate(self, loss: Loss) -> tuple[float, Array]:
        """Run the last stage forwards and all of them backwards. Return the loss and gradient."""
        dtype = self._params.dtype
        last_stage = len(self._program.pauses)
        losses = [0.0] * len(self._chunks)
        gradients = np.empty((len(self._chunks), len(self._params)), dtype)
        moment_terms = np.zeros_like(self._state)

        def run_last_stage(k: int) -> None:
            rows, _ = self._chunks[k]
            features = np.empty((rows.stop - rows.start, math.prod(self._output_shape)), dtype)
            self._forward(k, last_stage, outputs=features, moments=None)
            output = from_features(features, self._output_shape)
            losses[k], cotangent = loss(output, rows)
            gradients[k] = 0
            self._backward(k, last_stage, cotangent_features(cotangent, output), gradients[k], None)

        self._each_chunk(run_last_stage)
        for stage in reversed(range(last_stage)):
            self._fill_moment_terms(self._program.pauses[stage], gradients, moment_terms)
            self._each_chunk(
                lambda k, stage=stage: self._backward(k, stage, None, gradients[k], moment_terms)
            )
        return float(sum(losses)), gradients.sum(axis=0)

    def _fill_moment_terms(self, pause: Pause, gradients: Array, terms: Array) -> None:
        """Set the part of ∂L/∂x that passes through m and v: a constant, and a slope in x - m."""
        inverse_sd = 1 / np.sqrt(self._state[pause.variance] + VARIANCE_FLOOR)
        factor = -self._params[pause.scale] * inverse_sd / (len(self._x) * pause.pixels)
        terms[pause.mean] = factor * gradients[:, pause.shift].sum(axis=0)
        terms[pause.variance] = factor * inverse_sd * gradients[:, pause.scale].sum(axis=0)

    def _each_chunk(self, work: Callable[..., None]) -> None:
        for_each(work, list(range(len(self._chunks))))

    def _dropout_seed(self, k: int) -> int | None:
        """Return the seed of a chunk's dropout masks, which both passes must share."""
        return None if self._seed is None else (int(self._seed) * _MOST_CHUNKS + k) % 2**64

    def _forward(self, k: int, stage: int, outputs: Array | None, moments: Array | None) -> None:
        rows, tape = self._chunks[k]
        begin, end = self._bounds[stage : stage + 2]
        inputs = self._x[rows] if stage == 0 else None
        seed = self._dropout_seed(k)
        tape.forward(self._params, self._state, begin, end, seed, inputs, outputs, moments)

    def _backward(
        self,
        k: int,
        stage: int,
        cotangent: Array | None,
        gradient: Array,
        moment_terms: Array | None,
    ) -> None:
        _, tape = self._chunks[k]
        begin, end = self._bounds[stage : stage + 2]
        seed = self._dropout_seed(k)
        tape.backward(
            self._params, self._state, begin, end, seed, cotangent, gradient, moment_terms
        )
