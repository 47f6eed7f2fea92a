"""The graph that joins layers. Parameters live apart from it, in one flat vector."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, DTypeLike

from glmnet_bridge._typing import Array, Plain, Seed
from glmnet_bridge.errors import check_choice
from glmnet_bridge.linalg.threads import for_each, row_chunks
from glmnet_bridge.nn import layers
from glmnet_bridge.nn.layers import Input, Layer, Node, Shape
from glmnet_bridge.nn.program import CoreProgram, Vertex
from glmnet_bridge.nn.tape import Tape

_MOST_ENTRIES = 2**28
_CHUNK_FEATURES = 200_000  # about what the second-level cache holds
_LAYERS = {kind.__name__: kind for kind in Layer.__subclasses__()}


class Graph:
    """An immutable directed acyclic graph of layers, with one input and one output.

    Parameters
    ----------
    output : Node
        What calling the last layer returned. Layers without a name are named by kind: "dense_1".

    Examples
    --------
    >>> from glmnet_bridge import nn
    >>> x = nn.Input(3)
    >>> hidden = nn.Activation("tanh")(nn.Dense(8)(x))
    >>> graph = nn.Graph(nn.Dense(1)(nn.Concatenate()(x, hidden), name="eta"))
    >>> params = graph.initial_params(seed=0)
    >>> graph.n_params, graph.unpack(params)["eta"]["weights"].shape
    (44, (1, 11))
    >>> graph.predict(params, np.ones((5, 3))).shape
    (5, 1)
    """

    def __init__(self, output: Node) -> None:
        if not isinstance(output, Node):
            raise TypeError("Graph takes what calling the last layer returned; see Graph.chain.")
        self._vertices = _lay_out(_in_order(output))
        widest = max(math.prod(vertex.shape) for vertex in self._vertices)
        if max(widest, self.n_params) > _MOST_ENTRIES:
            raise ValueError(
                f"A graph may have {_MOST_ENTRIES:,} parameters, and as many values in a layer; "
                f"this has {self.n_params:,} and {widest:,}."
            )

    @classmethod
    def chain(cls, start: Node, *layers: Layer) -> "Graph":
        """Return the graph that applies `layers` in turn to `start`, usually an `Input`."""
        if not (isinstance(start, Node) and all(isinstance(layer, Layer) for layer in layers)):
            raise TypeError("Write Graph.chain(Input(...), layer, layer, ...).")
        for layer in layers:
            start = layer(start)
        return cls(start)

    @property
    def input_shape(self) -> Shape:
        """The shape of one row of input."""
        return self._vertices[0].shape

    @property
    def output_shape(self) -> Shape:
        """The shape of one row of output."""
        return self._vertices[-1].shape

    @property
    def n_params(self) -> int:
        """The length of the parameter vector."""
        return int(self._vertices[-1].params.stop)

    @property
    def n_state(self) -> int:
        """The number of means and variances that the `BatchNorm` layers predict with."""
        return self._program.n_state

    @property
    def layers(self) -> dict[str, Layer]:
        """The layers after the input, by name, in the order in which they run."""
        return {vertex.name: vertex.layer for vertex in self._vertices if vertex.layer is not None}

    def table(self) -> pd.DataFrame:
        """Return each layer's settings, sources, output shape and number of parameters."""
        rows = {
            vertex.name: (
                str(vertex.layer or "Input"),
                ", ".join(self._vertices[source].name for source in vertex.sources),
                vertex.shape,
                vertex.params.stop - vertex.params.start,
            )
            for vertex in self._vertices
        }
        columns = ["layer", "sources", "shape", "n_params"]
        return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="name"), columns)

    def unpack(self, params: Array) -> dict[str, dict[str, Array]]:
        """Return views of a flat vector by layer and part: ``["dense_1"]["weights"]``.

        Unpacking ``np.arange(n_params)`` gives each parameter's position.
        """
        params = self._flat(params)
        views: dict[str, dict[str, Array]] = {}
        for vertex in self._vertices[1:]:
            start = vertex.params.start
            for part, shape in _param_shapes_of(
                vertex.layer, self._vertices[vertex.sources[0]].shape
            ).items():
                stop = start + math.prod(shape)
                views.setdefault(vertex.name, {})[part] = params[start:stop].reshape(shape)
                start = stop
        return views

    def initial_params(self, seed: Seed = 0, dtype: DTypeLike = np.float64) -> Array:
        """Return weights of variance 1 / inputs, with biases and shifts of 0 and scales of 1."""
        rng = np.random.default_rng(seed)
        params = np.zeros(self.n_params, dtype)
        for parts in self.unpack(params).values():
            if "weights" in parts:
                bound = math.sqrt(3 / parts["weights"][0].size)
                parts["weights"][...] = rng.uniform(-bound, bound, parts["weights"].shape)
            else:
                parts["scale"][...] = 1
        return params

    def forward(self, params: ArrayLike, x: ArrayLike, state: ArrayLike | None = None) -> Tape:
        """Run the rows `x` on this thread, as for prediction, and keep them for backpropagation.

        Arithmetic is in float32 if `params` is, else in float64. Only a graph with `BatchNorm`
        has a `state`; `Backprop.state` makes it.
        """
        params = self._checked_params(params)
        x = self._checked_rows(x)
        state = np.ascontiguousarray(() if state is None else state, params.dtype)
        if state.shape != (self.n_state,):
            raise ValueError(
                f"state must hold the {self.n_state} means and variances of the graph's "
                f"BatchNorm layers, as Backprop.state returns them; got {state.size}."
            )
        return Tape(self._program, (self.input_shape, self.output_shape), params, state, x)

    def predict(self, params: ArrayLike, x: ArrayLike, state: ArrayLike | None = None) -> Array:
        """Return the output for any number of rows, which are shared among the threads."""
        params = self._checked_params(params)
        rows = self._checked_rows(x)
        output = np.empty((len(rows), *self.output_shape), params.dtype)

        def fill(chunk: slice) -> None:
            output[chunk] = self.forward(params, rows[chunk], state).output

        for_each(fill, self.chunks(len(rows)))
        return output

    def chunks(self, n_rows: int) -> list[slice]:
        """Return chunks of rows whose tapes stay in cache, whatever the number of threads."""
        size = max(_CHUNK_FEATURES // self._program.n_features, 32)
        if size >= 1024:
            return row_chunks(n_rows, at_most=size)
        size -= size % 16  # whole tiles
        return [slice(row, min(row + size, n_rows)) for row in range(0, max(n_rows, 1), size)]

    def values_at(
        self, name: str, params: ArrayLike, x: ArrayLike, state: ArrayLike | None = None
    ) -> Array:
        """Return the values of the layer `name`, such as hidden units or feature maps."""
        nodes = _rebuild(self.to_dict()["layers"])
        check_choice("layer", name, nodes)
        subgraph = Graph(nodes[name])
        # Where each of the subgraph's parameters lies in this graph's vector.
        param_positions = np.zeros(subgraph.n_params, np.int64)
        all_positions = self.unpack(np.arange(self.n_params))
        for layer, parts in subgraph.unpack(param_positions).items():
            for key, positions in parts.items():
                positions[...] = all_positions[layer][key]
        if state is not None:
            spans = state_positions(self)
            state = np.asarray(state)[
                [i for layer in state_positions(subgraph) for i in spans[layer]]
            ]
        return subgraph.predict(self._checked_params(params)[param_positions], x, state)

    def to_dict(self) -> dict[str, Plain]:
        """Return a description of the graph in JSON values."""
        first = self._vertices[0]
        entries = [{"name": first.name, "kind": "Input", "shape": list(first.shape)}]
        for name, layer, sources, *_ in self._vertices[1:]:
            assert layer is not None
            settings = {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(layer).items()}
            names = [self._vertices[source].name for source in sources]
            entries.append(
                {"name": name, "kind": type(layer).__name__, "sources": names} | settings
            )
        return {"layers": entries}

    @classmethod
    def from_dict(cls, description: Mapping[str, Plain]) -> "Graph":
        """Rebuild a graph from what `to_dict` returned."""
        try:
            *_, output = _rebuild(description["layers"]).values()
        except (KeyError, TypeError) as error:
            raise ValueError(f"This does not describe a graph: {error!r}.") from error
        return cls(output)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._vertices == other._vertices

    def __hash__(self) -> int:
        # The last field, a slice, cannot be hashed, and follows from the others.
        return hash(tuple(vertex[:-1] for vertex in self._vertices))

    def __reduce__(self) -> tuple[Callable[..., "Graph"], tuple[dict[str, Plain]]]:
        return Graph.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return (
            f"<Graph of {len(self._vertices) - 1} layers and {self.n_params:,} parameters, "
            f"{self.input_shape} to {self.output_shape}>"
        )

    @cached_property
    def _program(self) -> CoreProgram:
        return CoreProgram(self._vertices)

    def _flat(self, params: ArrayLike) -> Array:
        params = np.asarray(params)
        if params.shape != (self.n_params,):
            raise ValueError(f"params must have shape ({self.n_params},); got {params.shape}.")
        return params

    def _checked_params(self, params: ArrayLike) -> Array:
        params = self._flat(params)
        # A copy, so that a tape is unaffected when a solver updates its vector in place.
        return params.astype(np.float32 if params.dtype == np.float32 else np.float64)

    def _checked_rows(self, x: ArrayLike) -> Array:
        x = np.asarray(x)
        shape = self.input_shape
        if x.ndim == 3 and shape == (*x.shape[1:], 1):
            x = x[..., None]
        if x.shape[1:] != shape:
            raise ValueError(f"The graph takes rows of shape {shape}; got an array of {x.shape}.")
        return x


def vertices_of(graph: Graph) -> tuple[Vertex, ...]:
    """Return the input and then each layer, with its sources, shape and slice of the parameters."""
    return graph._vertices


def state_positions(graph: Graph) -> dict[str, range]:
    """Return where each `BatchNorm` layer's means and variances lie in the state."""
    names = [name for name, layer in graph.layers.items() if isinstance(layer, layers.BatchNorm)]
    spans = [range(pause.mean.start, pause.variance.stop) for pause in graph._program.pauses]
    return dict(zip(names, spans, strict=True))


def _param_shapes_of(layer: Layer | None, source: Shape) -> dict[str, Shape]:
    return {} if layer is None else layer._param_shapes(source)


def _in_order(output: Node) -> list[Node]:
    """Return the nodes that `output` depends on, each after its sources."""
    ordered: dict[Node, None] = {}
    pending = [output]
    while pending:
        waiting = [source for source in pending[-1].sources if source not in ordered]
        if waiting:
            pending.append(waiting[0])
        else:
            ordered[pending.pop()] = None
    if sum(node.layer is None for node in ordered) > 1:
        raise ValueError("A graph has one Input; put all the columns or channels in it.")
    return list(ordered)


def _lay_out(nodes: list[Node]) -> tuple[Vertex, ...]:
    """Return the nodes as vertices, each with a name and its slice of the parameter vector."""
    positions = {node: position for position, node in enumerate(nodes)}
    seen: Counter[str] = Counter()
    vertices: dict[str, Vertex] = {}
    start = 0
    for node in nodes:
        kind = type(node.layer).__name__.lower()
        seen[kind] += 1
        default = "input" if node.layer is None else f"{kind}_{seen[kind]}"
        name = default if node.name is None else node.name
        if not isinstance(name, str) or name in vertices:
            raise ValueError(f"Each layer needs a string of its own as a name; {name!r} is not.")
        parts = _param_shapes_of(node.layer, node.sources[0].shape if node.sources else ())
        stop = start + sum(math.prod(shape) for shape in parts.values())
        sources = tuple(positions[source] for source in node.sources)
        vertices[name] = Vertex(name, node.layer, sources, node.shape, slice(start, stop))
        start = stop
    return tuple(vertices.values())


def _rebuild(entries: Sequence[Mapping[str, Plain]]) -> dict[str, Node]:
    """Return the nodes that `Graph.to_dict` described, by name."""
    nodes: dict[str, Node] = {}
    for entry in entries:
        settings = dict(entry)
        name = settings.pop("name")
        kind = settings.pop("kind")
        if kind == "Input":
            nodes[name] = Input(*settings["shape"], name=name)
        else:
            sources = [nodes[source] for source in settings.pop("sources")]
            nodes[name] = _LAYERS[kind](**settings)(*sources, name=name)
    return nodes
