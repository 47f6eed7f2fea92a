"""What a formula does to its response, which decides what a ratio of its means is a ratio of."""

import ast
import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from glmnet_bridge.formula.evaluate.captured import Module
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.expressions import column_of, columns_in, dotted_name

_LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
#: Functions and methods whose results are in the units of what they are given.
_KEEP_UNITS = frozenset(
    {"I", "abs", "absolute", "astype", "float", "int", "round", "rint", "floor", "ceil"}
    | {"clip", "minimum", "maximum", "fmin", "fmax", "where", "fillna", "nan_to_num"}
)


class ResponseScale(NamedTuple):
    """Whether the response is in other units than the data, and its base if it is a logarithm.

    The logarithm of a shifted value, as in log1p(y), has no base here, since a ratio of the
    geometric means of y + 1 changes with the units of y.
    """

    name: str
    is_transformed: bool = False
    log_base: float | None = None


def response_scale(spec: DesignSpec) -> ResponseScale:
    """Read the scale off the response's code, which is parsed and never run."""
    expression = spec.response.parts[0].expression
    if spec.response.kind != "numeric" or expression.bare:
        return ResponseScale(spec.response_name)

    node = _unwrapped(ast.parse(expression.code, mode="eval").body)
    if isinstance(node, ast.Call) and len(node.args) == 1:
        base = _LOG_BASES.get(_function_name(node, spec.constants))
        argument = node.args[0]
        if base and _keeps_units(argument, spec.constants) and not _is_shifted(argument):
            return ResponseScale(spec.response_name, True, base)
    return ResponseScale(spec.response_name, not _keeps_units(node, spec.constants))


def _unwrapped(node: ast.expr) -> ast.expr:
    match node:
        case ast.Call(ast.Name("I"), [inner], []):
            return _unwrapped(inner)
    return node


def _function_name(call: ast.Call, constants: Mapping[str, object]) -> str:
    """Name the NumPy function or the method that is called. A user's own has no name here."""
    if (name := dotted_name(call.func)) is None:
        return call.func.attr if isinstance(call.func, ast.Attribute) else ""
    root = name.partition(".")[0]
    value = constants.get(root)
    if value is None or (isinstance(value, Module) and value.name == "numpy"):
        return name.rpartition(".")[2]
    return value.__name__ if isinstance(value, np.ufunc) else ""


def _is_shifted(node: ast.expr) -> bool:
    """Say whether a constant is added to the data anywhere in an expression."""
    return any(
        isinstance(part, ast.BinOp)
        and isinstance(part.op, ast.Add | ast.Sub)
        and bool(columns_in(part.left)) != bool(columns_in(part.right))
        for part in ast.walk(node)
    )


def _keeps_units(node: ast.expr, constants: Mapping[str, object]) -> bool:
    """Say whether this is a quantity in its own right, as a sum, a rate or an indicator is."""
    if column_of(node) or not columns_in(node):
        return True
    match node:
        case ast.Call(function, arguments):
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            is_known = _function_name(node, constants) in _KEEP_UNITS
            return is_known and all(_keeps_units(part, constants) for part in (*owner, *arguments))
        case ast.BinOp(_, ast.Pow()):
            return False
        case ast.BinOp(left, ast.Div()) if not columns_in(left):  # a reciprocal
            return False
        case ast.BinOp(left, _, right):
            return _keeps_units(left, constants) and _keeps_units(right, constants)
        case ast.UnaryOp(_, operand):
            return _keeps_units(operand, constants)
    return True
