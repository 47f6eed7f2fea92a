"""Lowers a graph's layers to the few operations that the core runs (see network.hpp).

Inside the core an image's features are numbered channel by channel, then line by line.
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


class Step(NamedTuple):
    """One layer of a graph. `sources` are earlier steps; the input has no layer."""

    name: str
    layer: Layer | None
    sources: tuple[int, ...]
    shape: Shape
    params: slice


class Slot(NamedTuple):
    start: int
    size: int


class Op(NamedTuple):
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
    """A point, before operation `op`, at which training needs the whole batch's moments."""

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
    """Return a padded image's shape, and where in it each of the image's own features lies."""
    (height, width, channels), (down, across) = shape, padding
    padded = (height + 2 * down, width + 2 * across, channels)
    return padded, _numbered(padded)[:, down : down + height, across : across + width].ravel()


def _numbered(shape: Shape) -> Indices:
    return np.arange(math.prod(shape), dtype=np.int64).reshape(shape[2], *shape[:2])


class Program:
    """A graph's operations, checked by the core and ready for tapes."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.n_features = 0
        self.n_state = 0
        self.pauses: list[Pause] = []
        self._steps = steps
        self._readers = Counter(source for step in steps for source in step.sources)
        self._ops: list[Op] = []
        self._slots = [self._allocate(steps[0].shape)]
        for step in steps[1:]:
            self._slots.append(self._lower(step))
        self.n_ops = len(self._ops)
        self.products_per_row = sum(op.target.size * max(len(op.patch), 1) for op in self._ops)
        self.native = native.Program(
            self._with_flags(),
            self.n_features,
            steps[-1].params.stop,
            self.n_state,
            self._slots[0],
            self._slots[-1],
        )

    def _allocate(self, shape: Shape) -> Slot:
        slot = Slot(self.n_features, math.prod(shape))
        self.n_features += slot.size
        return slot

    def _emit(self, kind: native.OpKind, source: Slot, target: Slot, **fields: Any) -> Slot:
        self._ops.append(Op(kind, source, target, **fields))
        return target

    def _lower(self, step: Step) -> Slot:
        layer, source = step.layer, self._slots[step.sources[0]]
        shape = self._steps[step.sources[0]].shape
        match layer:
            case layers.Dense():
                everything = np.arange(source.size, dtype=np.int64)
                return self._linear(step, source, np.zeros(1, np.int64), everything, layer.bias)
            case layers.Embedding():
                starts, target = np.cumsum((0, *layer.sizes)), self._allocate(step.shape)
                table = {"units": layer.units, "params": step.params.start, "corners": starts}
                return self._emit(_Kind.embed, source, target, **table)
            case layers.Convolution():
                return self._convolution(step, layer, source, shape)
            case layers.MaxPool():
                return self._max_pool(step, layer, source, shape)
            case layers.Activation():
                return self._activation(step, layer, source)
            case layers.Add() | layers.Concatenate():
                return self._merge(step, side_by_side=isinstance(layer, layers.Concatenate))
            case layers.Dropout():
                return self._emit(_Kind.dropout, source, self._allocate(shape), rate=layer.rate)
            case layers.BatchNorm():
                return self._batch_norm(step, source)
            case layers.Flatten():
                return source
        raise TypeError(f"The core has no kernel for the layer {layer!r}.")

    def _linear(
        self, step: Step, source: Slot, corners: Indices, patch: Indices, biased: bool
    ) -> Slot:
        return self._emit(
            _Kind.linear,
            source,
            self._allocate(step.shape),
            units=step.shape[-1],
            params=step.params.start,
            corners=corners,
            patch=patch,
            biased=biased,
        )

    def _convolution(
        self, step: Step, layer: layers.Convolution, source: Slot, shape: Shape
    ) -> Slot:
        padding = as_pair("padding", layer.padding, 0)
        if any(padding):
            shape, places = pad(shape, padding)
            padded = self._allocate(shape)
            source = self._emit(_Kind.place, source, padded, corners=places, first_write=True)
        corners, patch = windows(
            shape, as_pair("size", layer.size), as_pair("stride", layer.stride)
        )
        return self._linear(step, source, corners, patch.ravel(), layer.bias)

    def _max_pool(self, step: Step, layer: layers.MaxPool, source: Slot, shape: Shape) -> Slot:
        corners, patch = windows(
            shape, as_pair("size", layer.size), as_pair("stride", layer.stride)
        )
        corners = np.add.outer(patch[:, 0], corners).ravel()
        target = self._allocate(step.shape)
        return self._emit(_Kind.max_pool, source, target, corners=corners, patch=patch[0])

    def _activation(self, step: Step, layer: layers.Activation, source: Slot) -> Slot:
        if layer.function in native.Link.__members__:
            link = {"function": native.Nonlinearity.link, "link": native.Link[layer.function]}
            return self._emit(_Kind.activate, source, self._allocate(step.shape), **link)
        before = step.sources[0]
        spare = self._readers[before] == 1 and isinstance(self._steps[before].layer, _OVERWRITABLE)
        target = source if spare and layer.function != "silu" else self._allocate(step.shape)
        function = native.Nonlinearity[layer.function]
        return self._emit(_Kind.activate, source, target, function=function)

    def _merge(self, step: Step, side_by_side: bool) -> Slot:
        target, start = self._allocate(step.shape), 0
        for order, position in enumerate(step.sources):
            source = self._slots[position]
            places = np.arange(start, start + source.size, dtype=np.int64)
            self._emit(_Kind.place, source, target, corners=places, first_write=order == 0)
            start += source.size if side_by_side else 0
        return target

    def _batch_norm(self, step: Step, source: Slot) -> Slot:
        channels, state, params = step.shape[-1], self.n_state, step.params.start
        shared = {"units": channels, "state": state, "rate": VARIANCE_FLOOR}
        self._emit(_Kind.moments, source, source, **shared)
        halves = [
            slice(start, start + channels)
            for start in (state, state + channels, params, params + channels)
        ]
        self.pauses.append(Pause(len(self._ops), source.size // channels, *halves))
        self.n_state += 2 * channels
        target = self._allocate(step.shape)
        return self._emit(_Kind.normalise, source, target, params=params, **shared)

    def _with_flags(self) -> list[Op]:
        """Mark where going backwards must clear an adjoint, and where it may stop."""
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
