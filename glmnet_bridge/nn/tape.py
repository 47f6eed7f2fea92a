"""One chunk of rows run forwards, with what backpropagation needs kept.

For row i, let fᵢ(w) be the graph's output and cᵢ a *cotangent*: a vector of the output's shape. A
backward pass (reverse-mode differentiation) gives Jᵢ = ∂(cᵢᵀ fᵢ)/∂w, and from it

    gradient = Σᵢ Jᵢ,    jacobian = the Jᵢ as rows,    gram = Σᵢ Jᵢ Jᵢᵀ.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array
from glmnet_bridge.nn.layers import Shape
from glmnet_bridge.nn.program import CoreProgram


class Tape:
    """A forward pass, from which any number of backward passes can start. See `Graph.forward`.

    A backward pass starts from a cotangent of the output's shape, the argument `seed`, and
    differentiates each row's ``sum(cotangent[i] * output[i])``. So the rows' scores give the score
    of the parameters, and square-root working weights give the weighted Jacobian and Fisher's
    information. With one output the cotangent may be a vector. The passes release the GIL; use a
    tape from one thread.

    Attributes
    ----------
    output : ndarray
        The last layer's values, a row for each row of input.

    Examples
    --------
    >>> from glmnet_bridge import nn
    >>> line = nn.Graph.chain(nn.Input(1), nn.Dense(1))
    >>> tape = line.forward(np.array([2.0, 1.0]), [[3.0], [4.0]])
    >>> tape.output.ravel(), tape.gradient([1.0, 1.0])
    (array([7., 9.]), array([7., 2.]))
    """

    def __init__(
        self,
        program: CoreProgram,
        shapes: tuple[Shape, Shape],
        params: Array,
        state: Array,
        x: Array,
    ) -> None:
        self._input_shape, self._output_shape = shapes
        self._params = params
        self._state = state
        self._n_ops = program.n_ops
        self._native = new_tape(program, len(x), params.dtype)
        output = np.empty((len(x), math.prod(self._output_shape)), params.dtype)
        inputs = to_features(x, params.dtype)
        self._native.forward(params, state, 0, program.n_ops, None, inputs, output)
        self.output = from_features(output, self._output_shape)

    def gradient(self, seed: ArrayLike) -> Array:
        """Return the gradient in the parameters, summed over rows."""
        gradient = np.zeros(len(self._params), self._params.dtype)
        self._backward(seed, gradient=gradient)
        return gradient

    def input_gradient(self, seed: ArrayLike) -> Array:
        """Return each row's gradient in its own inputs."""
        slopes = np.empty((len(self.output), math.prod(self._input_shape)), self._params.dtype)
        self._backward(seed, input_gradient=slopes)
        return from_features(slopes, self._input_shape)

    def jacobian(self, seed: ArrayLike) -> Array:
        """Return each row's gradient in the parameters, as (rows, parameters) in Fortran order."""
        jacobian = np.empty((len(self._params), len(self.output)), self._params.dtype)
        self._backward(seed, jacobian=jacobian)
        return jacobian.T

    def gram(self, seed: ArrayLike) -> Array:
        """Return ``J.T @ J`` for ``J = jacobian(seed)``, without holding `J`."""
        gram = np.zeros((len(self._params),) * 2, self._params.dtype)
        self._backward(seed, gram=gram)
        return gram

    def _backward(self, cotangent: ArrayLike, **results: Array) -> None:
        """Run all the operations backwards, with no dropout, and fill in the named `results`."""
        features = cotangent_features(cotangent, self.output)
        self._native.backward(self._params, self._state, 0, self._n_ops, None, features, **results)


def new_tape(
    program: CoreProgram, n_rows: int, dtype: DTypeLike, staged: bool = False
) -> native.Tape64:
    """Return the core's working memory for a chunk of rows."""
    tape_class = native.Tape32 if dtype == np.float32 else native.Tape64
    return tape_class(program.native, n_rows, staged)


def cotangent_features(cotangent: ArrayLike, output: Array) -> Array:
    """Return a cotangent laid out for the core, after checking it against its output."""
    cotangent = np.asarray(cotangent)
    if cotangent.ndim == 1 and output.shape == (len(cotangent), 1):
        cotangent = cotangent[:, None]
    if cotangent.shape != output.shape:
        raise ValueError(f"seed has shape {cotangent.shape}, and the output has {output.shape}.")
    return to_features(cotangent, output.dtype)


def to_features(rows: Array, dtype: DTypeLike) -> Array:
    """Return rows as the core numbers their features. Tables of the right type are not copied."""
    if rows.ndim == 4:
        by_channel = np.ascontiguousarray(rows.transpose(0, 3, 1, 2), dtype)
        rows = by_channel.reshape(len(rows), math.prod(rows.shape[1:]))
    return rows.astype(dtype, copy=not rows.flags.aligned)


def from_features(features: Array, shape: Shape) -> Array:
    """Return rows of the given shape: the inverse of `to_features`."""
    if len(shape) == 1:
        return features
    return features.reshape(len(features), shape[2], *shape[:2]).transpose(0, 2, 3, 1)
