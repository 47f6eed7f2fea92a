"""Translates a graph's layers to the few operations that the core runs (see network.hpp).

The core holds one long vector of *features* for each row, in which each layer's values have a
*slot*. An image's features are numbered channel by channel, then line by line. Dense layers and
convolutions are one operation:

    target[u, p] = bias[u] + Σₖ weight[u, k] × source[corners[p] + patch[k]],

where `corners` holds each window's first feature and `patch` the offsets within a window. A dense
layer has one window, which covers its whole source.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Indices
from glmnet_bridge.nn import layers
from glmnet_bridge.nn.layers import Layer, Shape, as_pair

VARIANCE_FLOOR = 1e-5

_Kind = native.OpKind
_NO_TABLE = np.empty(0, np.int64)
# Their gradients do not need their own outputs, so an activation may overwrite those.
_OVERWRITABLE = (layers.Dense, layers.Convolution, layers.Embedding, layers.Add, layers.BatchNorm)


class Vertex(NamedTuple):
    """A layer in its place in a graph. `sources` are earlier vertices; the input has no layer."""

    name: str
    layer: Layer | None
    sources: tuple[int, ...]
    shape: Shape
    params: slice


class Slot(NamedTuple):
    """A stretch of a row's features."""

    start: int
    size: int


class Op(NamedTuple):
    """One operation of the core. network.hpp describes the fields."""

    kind: native.OpKind
    source: Slot
    target: Slot
    units: int = 1
    params: int = 0
    state: int = 0
    corners: Indices = _NO_TABLE
    patch: Indices = _NO_TABLE
    function: native.Nonlinearity = native.Nonlinearity.relu
    link: native.Link = native.Link.identity
    rate: float = 0.0
    biased: bool = False
    first_write: bool = False
    last_read: bool = False
    fixed_source: bool = False


class Pause(NamedTuple):
    """A batch normalisation, before operation `op`, where training needs the whole batch's moments.

    `mean` and `variance` are slices of the state, and `scale` and `shift` of the parameters.
    """

    op: int
    pixels: int
    mean: slice
    variance: slice
    scale: slice
    shift: slice


def windows(shape: Shape, size: Shape, stride: Shape) -> tuple[Indices, Indices]:
    """Return the features at each window's corner, and in the first window (a row a channel)."""
    height, width, channels = shape
    down = np.arange(0, height - size[0] + 1, stride[0], dtype=np.int64)
    across = np.arange(0, width - size[1] + 1, stride[1], dtype=np.int64)
    first = _numbered(shape)[:, : size[0], : size[1]]
    return np.add.outer(down * width, across).ravel(), first.reshape(channels, -1).copy()


def pad(shape: Shape, padding: Shape) -> tuple[Shape, Indices]:
    """Return a padded image's shape, and where each of the original's features lies in it."""
    height, width, channels = shape
    down, across = padding
    padded = (height + 2 * down, width + 2 * across, channels)
    return padded, _numbered(padded)[:, down : down + height, across : across + width].ravel()


def _numbered(shape: Shape) -> Indices:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape[2], *shape[:2])


class CoreProgram:
    """A graph's operations, checked by the core and ready for tapes."""

    def __init__(self, vertices: Sequence[Vertex]) -> None:
        self.n_features = 0
        self.n_state = 0
        self.pauses: list[Pause] = []
        self._vertices = vertices
        self._n_readers = Counter(source for vertex in vertices for source in vertex.sources)
        self._ops: list[Op] = []
        self._slots = [self._allocate(vertices[0].shape)]
        for vertex in vertices[1:]:
            self._slots.append(self._translate(vertex))
        self.n_ops = len(self._ops)
        self.products_per_row = sum(op.target.size * max(len(op.patch), 1) for op in self._ops)
        self.native = native.Program(
            self._with_flags(),
            self.n_features,
            vertices[-1].params.stop,
            self.n_state,
            self._slots[0],
            self._slots[-1],
        )

    def _allocate(self, shape: Shape) -> Slot:
        slot = Slot(self.n_features, math.prod(shape))
        self.n_features += slot.size
        return slot

    def _emit(self, kind: native.OpKind, source: Slot, target: Slot, **fields: Any) -> Slot:
        """Append an operation, and return its target."""
        self._ops.append(Op(kind, source, target, **fields))
        return target

    def _translate(self, vertex: Vertex) -> Slot:
        """Append a layer's operations, and return the slot that holds its values."""
        layer = vertex.layer
        source = self._slots[vertex.sources[0]]
        shape = self._vertices[vertex.sources[0]].shape
        match layer:
            case layers.Dense():
                everything = np.arange(source.size, dtype=np.int64)
                return self._linear(vertex, source, np.zeros(1, np.int64), everything, layer.bias)
            case layers.Embedding():
                return self._emit(
                    _Kind.embed,
                    source,
                    self._allocate(vertex.shape),
                    units=layer.units,
                    params=vertex.params.start,
                    corners=np.cumsum((0, *layer.sizes)),
                )
            case layers.Convolution():
                return self._convolution(vertex, layer, source, shape)
            case layers.MaxPool():
                return self._max_pool(vertex, layer, source, shape)
            case layers.Activation():
                return self._activation(vertex, layer, source)
            case layers.Add() | layers.Concatenate():
                return self._merge(vertex, side_by_side=isinstance(layer, layers.Concatenate))
            case layers.Dropout():
                return self._emit(_Kind.dropout, source, self._allocate(shape), rate=layer.rate)
            case layers.BatchNorm():
                return self._batch_norm(vertex, source)
            case layers.Flatten():
                return source
        raise TypeError(f"The core has no kernel for the layer {layer!r}.")

    def _linear(
        self, vertex: Vertex, source: Slot, corners: Indices, patch: Indices, biased: bool
    ) -> Slot:
        return self._emit(
            _Kind.linear,
            source,
            self._allocate(vertex.shape),
            units=vertex.shape[-1],
            params=vertex.params.start,
            corners=corners,
            patch=patch,
            biased=biased,
        )

    def _convolution(
        self, vertex: Vertex, layer: layers.Convolution, source: Slot, shape: Shape
    ) -> Slot:
        padding = as_pair("padding", layer.padding, 0)
        if any(padding):
            shape, places = pad(shape, padding)
            padded = self._allocate(shape)
            source = self._emit(_Kind.place, source, padded, corners=places, first_write=True)
        corners, patch = windows(
            shape, as_pair("size", layer.size), as_pair("stride", layer.stride)
        )
        return self._linear(vertex, source, corners, patch.ravel(), layer.bias)

    def _max_pool(self, vertex: Vertex, layer: layers.MaxPool, source: Slot, shape: Shape) -> Slot:
        corners, patch = windows(
            shape, as_pair("size", layer.size), as_pair("stride", layer.stride)
        )
        corners = np.add.outer(patch[:, 0], corners).ravel()
        target = self._allocate(vertex.shape)
        return self._emit(_Kind.max_pool, source, target, corners=corners, patch=patch[0])

    def _activation(self, vertex: Vertex, layer: layers.Activation, source: Slot) -> Slot:
        if layer.function in native.Link.__members__:
            return self._emit(
                _Kind.activate,
                source,
                self._allocate(vertex.shape),
                function=native.Nonlinearity.link,
                link=native.Link[layer.function],
            )
        # Work in place if backpropagation will not need the source. SiLU's slope does need it.
        previous = vertex.sources[0]
        in_place = (
            self._n_readers[previous] == 1
            and isinstance(self._vertices[previous].layer, _OVERWRITABLE)
            and layer.function != "silu"
        )
        target = source if in_place else self._allocate(vertex.shape)
        function = native.Nonlinearity[layer.function]
        return self._emit(_Kind.activate, source, target, function=function)

    def _merge(self, vertex: Vertex, side_by_side: bool) -> Slot:
        target = self._allocate(vertex.shape)
        start = 0
        for order, position in enumerate(vertex.sources):
            source = self._slots[position]
            places = np.arange(start, start + source.size, dtype=np.int64)
            self._emit(_Kind.place, source, target, corners=places, first_write=order == 0)
            if side_by_side:
                start += source.size
        return target

    def _batch_norm(self, vertex: Vertex, source: Slot) -> Slot:
        channels = vertex.shape[-1]
        state = self.n_state
        params = vertex.params.start
        shared = {"units": channels, "state": state, "rate": VARIANCE_FLOOR}
        self._emit(_Kind.moments, source, source, **shared)
        pause = Pause(
            op=len(self._ops),
            pixels=source.size // channels,
            mean=slice(state, state + channels),
            variance=slice(state + channels, state + 2 * channels),
            scale=slice(params, params + channels),
            shift=slice(params + channels, params + 2 * channels),
        )
        self.pauses.append(pause)
        self.n_state += 2 * channels
        target = self._allocate(vertex.shape)
        return self._emit(_Kind.normalise, source, target, params=params, **shared)

    def _with_flags(self) -> list[Op]:
        """Return the operations, marked where backpropagation clears a gradient or may stop."""
        last_reader = {op.source: position for position, op in enumerate(self._ops)}
        trainable: set[Slot] = set()  # those that depend on some parameter
        flagged = []
        for position, op in enumerate(self._ops):
            last_read = last_reader[op.source] == position and op.source != op.target
            fixed_source = op.source not in trainable
            flagged.append(op._replace(last_read=last_read, fixed_source=fixed_source))
            if op.source in trainable or op.kind in (_Kind.linear, _Kind.embed, _Kind.normalise):
                trainable.add(op.target)
        return flagged
