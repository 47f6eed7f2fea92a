"""A description as an ONNX model. Every value is a matrix, with a row for each row of data."""

import json
import math
from collections.abc import Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from glmnet_bridge._version import __version__
from glmnet_bridge.errors import DataError
from glmnet_bridge.export import graph
from glmnet_bridge.export.description import Description
from glmnet_bridge.export.graph import OpNode, RawVariable
from glmnet_bridge.export.layers import Window
from glmnet_bridge.export.limits import magnitude_limits, requirements

OUTPUT = "mean"
_OPSETS = {"": 19, "ai.onnx.ml": 4}
_IR_VERSION = 9  # that of those opsets: a runtime refuses any newer than itself
_OPERATORS = {
    **{op: op.title() for op in ("add", "sub", "mul", "div", "pow", "and", "or")},
    **{"sum": "Add", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"},
    **{"eq": "Equal", "ieee_pow": "Pow"},
}
_FUNCTIONS = {
    **{op: op.title() for op in ("neg", "abs", "floor", "exp", "log", "sqrt", "tanh")},
    **{op: op.title() for op in ("sin", "cos", "not", "where", "flatten")},
    **{"checked": "Identity", "bounded": "Identity", "ieee_exp": "Exp"},
}


def write_onnx(description: Description, path: Path) -> None:
    inputs = [node.data for node in description.inputs]
    if any(source.name in (OUTPUT, "") for source in inputs):
        raise DataError(
            f"An input may not be named {OUTPUT!r}, as the output is. Rename the column."
        )
    writer = _OnnxWriter(description)
    width = description.mean.width
    limits = magnitude_limits(description.valid, description.mean)
    has_mean = graph.every(requirements(description.valid, limits)) & graph.finite(description.mean)
    writer.output(graph.where(has_mean, description.mean, math.nan))
    shape = ["n" if inputs else 1, *[width] * (width > 1)]
    output = helper.make_tensor_value_info(OUTPUT, writer.element_type, shape)
    declared = list(map(_declared, inputs))
    body = helper.make_graph(writer.nodes, "glmnet_bridge", declared, [output], writer.tensors)
    model = helper.make_model(
        body,
        opset_imports=[helper.make_opsetid(domain, number) for domain, number in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="glmnet_bridge",
        producer_version=__version__,
    )
    if description.classes:
        helper.set_model_props(model, {"classes": json.dumps(description.classes, default=str)})
    path.write_bytes(model.SerializeToString())


def _declared(source: RawVariable) -> onnx.ValueInfoProto:
    element = {"text": TensorProto.STRING, "image": TensorProto.FLOAT}.get(source.kind)
    shape = source.shape[:2] if source.shape[2:] == (1,) else source.shape
    return helper.make_tensor_value_info(source.name, element or TensorProto.DOUBLE, ["n", *shape])


class _OnnxWriter:
    """Collects `nodes` and `tensors`, each once however many parts of a model need it."""

    def __init__(self, description: Description) -> None:
        inputs: list[RawVariable] = [node.data for node in description.inputs]
        self.nodes: list[onnx.NodeProto] = []
        self.tensors: list[TensorProto] = []
        self._names: dict[object, str] = {}
        # So long a prefix that no generated name can be an input's.
        lengths = [len(source.name) for source in inputs if source.name[0] == "_"]
        self._prefix = "_" * max(lengths, default=1)
        self._first_input = inputs[0].name if inputs else None
        # Runtimes convolve only in single precision, which is how image networks are trained.
        self._dtype = np.dtype(np.float32 if inputs and inputs[0].shape else np.float64)
        self.element_type = helper.np_dtype_to_tensor_dtype(self._dtype)
        nodes = graph.walk(description.valid, description.mean)
        matches = (node for node in nodes if node.op == "match")
        self._with_blank_level = {match.args[0] for match in matches if "" in match.data}
        self.value = cache(self._write)

    def output(self, node: OpNode) -> None:
        for part in graph.walk(node):  # in order, so that a deep term needs no deep recursion
            if part.op != "constant":
                self.value(part)
        shape = [-1, node.width] if node.width > 1 else [-1]
        inputs = [self._for_each_row(node), self._integers(shape)]
        self.nodes.append(helper.make_node("Reshape", inputs, [OUTPUT]))

    def _write(self, node: OpNode) -> str:
        if node.op in _OPERATORS:
            operator = _OPERATORS[node.op]
            return reduce(lambda a, b: self._emit(operator, a, b), map(self.value, node.args))
        if node.op in _FUNCTIONS:
            return self._emit(_FUNCTIONS[node.op], *map(self.value, node.args))
        return getattr(self, f"_{node.op}")(node, *node.args)

    def _emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        made = helper.make_node(operator, inputs, [], **attributes)
        if (key := made.SerializeToString()) not in self._names:
            made.output.append(self._new_name(key))
            self.nodes.append(made)
        return self._names[key]

    def _tensor(self, values: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array = np.asarray(values)
        array = array.astype(dtype or (bool if array.dtype == bool else self._dtype))
        if (key := (array.dtype, array.shape, array.tobytes())) not in self._names:
            self.tensors.append(numpy_helper.from_array(array, self._new_name(key)))
        return self._names[key]

    def _integers(self, values: ArrayLike) -> str:
        return self._tensor(values, np.int64)

    def _new_name(self, key: object) -> str:
        return self._names.setdefault(key, f"{self._prefix}{len(self._names)}")

    def _as_numbers(self, name: str) -> str:
        return self._emit("Cast", name, to=self.element_type)

    def _as_index(self, code: OpNode) -> str:
        return self._emit("Cast", self._for_each_row(code), to=TensorProto.INT64)

    def _for_each_row(self, node: OpNode) -> str:
        """Give a constant, which elsewhere is broadcast, all its rows."""
        if node.op != "constant":
            return self.value(node)
        first = self._first_input
        count = self._integers([1]) if first is None else self._emit("Shape", first, end=1)
        shape = self._emit("Concat", count, self._integers([1]), axis=0)
        return self._emit("Expand", self.value(node), shape)

    def _input(self, node: OpNode) -> str:
        name = node.data.name
        shape = node.data.shape
        if shape[2:] in ((), (1,)):
            return self._emit("Unsqueeze", name, self._integers([1]))
        return self._emit("Transpose", name, perm=[0, 3, 1, 2])

    def _constant(self, node: OpNode) -> str:
        return self._tensor(node.data)

    def _present(self, node: OpNode, x: OpNode) -> str:
        if not graph.is_text(x):
            return self._emit("Not", self._emit("IsNaN", self.value(x)))
        return self.value(graph.match(x, [None]).equals(1.0))

    def _finite(self, node: OpNode, x: OpNode) -> str:
        return self.value(abs(x) < math.inf)

    def _max(self, node: OpNode, *args: OpNode) -> str:
        """Runtimes differ in what these make of NaN."""
        result = self._emit(node.op.title(), *map(self.value, args))
        for arg in (arg for arg in args if arg.may_be_nan):
            is_nan = self._emit("IsNaN", self.value(arg))
            result = self._emit("Where", is_nan, self._tensor([math.nan]), result)
        return result

    _min = _max

    def _zero_sign(self, node: OpNode, x: OpNode) -> str:
        return self.value(graph.where(x + 1.0 / x < 0.0, -1.0, 1.0))

    def _single(self, node: OpNode, x: OpNode) -> str:
        return self._as_numbers(self._emit("Cast", self.value(x), to=TensorProto.FLOAT))

    def _logistic(self, node: OpNode, x: OpNode) -> str:
        """Sigmoid's smaller tail has few correct digits."""
        return self.value(1.0 / (1.0 + graph.apply("exp", -x)))

    def _atan(self, node: OpNode, x: OpNode) -> str:
        """ONNX Runtime has none for doubles. Halve the angle thrice, and sum Taylor's series."""
        x = graph.apply("min", graph.apply("max", x, -1e18), 1e18)
        for _ in range(3):
            x = x / (1.0 + graph.apply("sqrt", 1.0 + x * x))
        series = reduce(lambda rest, k: 1.0 / k - x * x * rest, range(21, 0, -2), graph.constant(0))
        return self.value(8.0 * x * series)

    def _stack(self, node: OpNode, *parts: OpNode) -> str:
        return self._emit("Concat", *map(self._for_each_row, parts), axis=1)

    _channels = _stack

    def _matmul(self, node: OpNode, x: OpNode) -> str:
        return self._emit("MatMul", self.value(x), self._tensor(node.data))

    def _softmax(self, node: OpNode, x: OpNode) -> str:
        shape = self._integers([-1, node.data, node.width // node.data])
        shares = self._emit("Softmax", self._emit("Reshape", self._for_each_row(x), shape), axis=-1)
        return self._emit("Flatten", shares)

    def _piecewise(self, node: OpNode, x: OpNode) -> str:
        edges, origins, coefs = node.data
        code = graph.interval(x, edges)
        step = x - graph.take(code, origins)
        powers = (graph.take(code, table) for table in coefs.transpose(1, 0, 2))
        return self._for_each_row(reduce(lambda high, low: high * step + low, powers))

    def _take(self, node: OpNode, code: OpNode) -> str:
        return self._emit("GatherND", self._tensor(node.data), self._as_index(code))

    def _interval(self, node: OpNode, x: OpNode) -> str:
        edges, right = node.data
        is_short_of = graph.apply("le" if right else "lt", x, edges)  # which NaN is of no edge
        passed = self._as_numbers(self.value(~is_short_of))
        return self._emit("ReduceSum", passed, self._integers([1]))

    def _match(self, node: OpNode, x: OpNode) -> str:
        """A tensor has no nulls. A missing number is NaN, and missing text is empty."""
        places = {key: at for at, key in enumerate(node.data)}
        if (missing_code := places.pop(None, None)) is not None and x not in self._with_blank_level:
            places["" if graph.is_text(x) else math.nan] = missing_code
        keys = np.array(list(places), object if graph.is_text(x) else np.float64)
        if lost := [key for key in places if isinstance(key, int) and float(key) != key]:
            name = repr(x.data.name) if x.op == "input" else "A term"
            raise DataError(
                f"{name} has the level {lost[0]}, which a double would round. Fit it as text."
            )
        return self._encoded(self.value(x), keys, list(places.values()), len(node.data))

    def _cell(self, node: OpNode, *codes: OpNode) -> str:
        cells = node.data
        # A code above all those among the cells is capped, or it would carry into the next.
        sizes = cells.max(axis=0) + 2
        strides = np.cumprod(np.r_[1.0, sizes[:-1]])
        capped = (
            graph.apply("min", code, cap) for code, cap in zip(codes, sizes - 1.0, strict=True)
        )
        index = graph.total((a * b for a, b in zip(capped, strides, strict=True)), 1)
        return self._encoded(
            self._for_each_row(index), cells @ strides, range(len(cells)), len(cells)
        )

    def _encoded(self, name: str, keys: np.ndarray, codes: Sequence[int], default: int) -> str:
        if not len(keys):
            return self._for_each_row(graph.constant(default))
        tables = {"keys_tensor": keys, "values_tensor": np.array(codes, np.int64)}
        tables["default_tensor"] = np.array([default], np.int64)
        attributes = {key: numpy_helper.from_array(table) for key, table in tables.items()}
        return self._as_numbers(self._emit("LabelEncoder", name, domain="ai.onnx.ml", **attributes))

    def _by_channel(self, node: OpNode, x: OpNode) -> str:
        scale, shift = (self._tensor(values[:, None, None]) for values in node.data)
        return self._emit("Add", self._emit("Mul", self.value(x), scale), shift)

    def _convolution(self, node: OpNode, x: OpNode) -> str:
        weights, bias, window = node.data
        attributes = _window_attributes(window)
        return self._emit(
            "Conv", self.value(x), self._tensor(weights), self._tensor(bias), **attributes
        )

    def _max_pool(self, node: OpNode, x: OpNode) -> str:
        return self._emit("MaxPool", self.value(x), **_window_attributes(node.data))


def _window_attributes(window: Window) -> dict[str, tuple[int, ...]]:
    return {"kernel_shape": window.size, "strides": window.stride, "pads": 2 * window.padding}
