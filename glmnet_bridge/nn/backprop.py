"""A mini-batch run in training mode: dropout is on, and normalisation uses the batch's moments."""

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
        pooled = states.mean(axis=0)
        for pause in pauses:
            pooled[pause.variance] += states[:, pause.mean].var(axis=0)
        return pooled

    def _start(self, params: ArrayLike, x: ArrayLike, seed: int | None) -> "_Batch":
        params, x = self._graph._checked_params(params), self._graph._checked_rows(x)
        if len(x) == 0:
            raise ValueError("A batch needs at least one row.")
        program = self._graph._program
        least = max(_CHUNK_PRODUCTS / max(program.products_per_row, 1), len(x) / _MOST_CHUNKS)
        size = 16 * math.ceil(least / 16)
        spans = [(start, min(start + size, len(x))) for start in range(0, len(x), size)]
        chunks = [(slice(*span), self._tape_for(*span, params.dtype)) for span in spans]
        return _Batch(self._graph, params, x, seed, chunks)


class _Batch:
    """One batch's walk. The chunks wait for each other at every pause, forwards and backwards."""

    def __init__(
        self,
        graph: Graph,
        params: Array,
        x: Array,
        seed: int | None,
        chunks: list[tuple[slice, native.Tape64]],
    ) -> None:
        self._program, self._output_shape = graph._program, graph.output_shape
        self._params, self._x, self._seed = params, to_features(x, params.dtype), seed
        self._chunks = chunks
        self._state = np.zeros(self._program.n_state, params.dtype)
        self._bounds = [0, *(pause.op for pause in self._program.pauses), self._program.n_ops]

    def normalise(self) -> Array:
        """Run up to the last pause, finding the batch's moments on the way."""
        sums = np.zeros((len(self._chunks), len(self._state)))
        for stage, pause in enumerate(self._program.pauses):
            self._each_chunk(lambda k, stage=stage: self._forward(k, stage, None, sums[k]))
            moments = sums.sum(axis=0) / (len(self._x) * pause.pixels)
            self._state[pause.mean] = mean = moments[pause.mean]
            self._state[pause.variance] = np.maximum(moments[pause.variance] - mean**2, 0)
        return self._state

    def backpropagate(self, loss: Loss) -> tuple[float, Array]:
        """Finish going forwards, and come all the way back."""
        dtype, last = self._params.dtype, len(self._program.pauses)
        losses = [0.0] * len(self._chunks)
        gradients = np.empty((len(self._chunks), len(self._params)), dtype)
        pull = np.zeros_like(self._state)

        def turn_round(k: int) -> None:
            rows, tape = self._chunks[k]
            features = np.empty((rows.stop - rows.start, math.prod(self._output_shape)), dtype)
            self._forward(k, last, features, None)
            output = from_features(features, self._output_shape)
            losses[k], cotangent = loss(output, rows)
            gradients[k] = 0
            tape.backward(*self._walk(k, last), cotangent_features(cotangent, output), gradients[k])

        def go_back(k: int, stage: int) -> None:
            self._chunks[k][1].backward(*self._walk(k, stage), None, gradients[k], pull)

        self._each_chunk(turn_round)
        for stage in reversed(range(last)):
            self._find_pull(self._program.pauses[stage], gradients, pull)
            self._each_chunk(lambda k, stage=stage: go_back(k, stage))
        return float(sum(losses)), gradients.sum(axis=0)

    def _find_pull(self, pause: Pause, gradients: Array, pull: Array) -> None:
        """The gradient through the mean and variance follows from the shift's and the scale's."""
        precision = 1 / np.sqrt(self._state[pause.variance] + VARIANCE_FLOOR)
        factor = -self._params[pause.scale] * precision / (len(self._x) * pause.pixels)
        pull[pause.mean] = factor * gradients[:, pause.shift].sum(axis=0)
        pull[pause.variance] = factor * precision * gradients[:, pause.scale].sum(axis=0)

    def _each_chunk(self, work: Callable[..., None]) -> None:
        for_each(work, list(range(len(self._chunks))))

    def _walk(self, k: int, stage: int) -> tuple[Array, Array, int, int, int | None]:
        seed = None if self._seed is None else (int(self._seed) * _MOST_CHUNKS + k) % 2**64
        return self._params, self._state, self._bounds[stage], self._bounds[stage + 1], seed

    def _forward(self, k: int, stage: int, outputs: Array | None, moments: Array | None) -> None:
        rows, tape = self._chunks[k]
        inputs = self._x[rows] if stage == 0 else None
        tape.forward(*self._walk(k, stage), inputs, outputs, moments)
