"""What a saved formula may run: an allow-list, checked on the syntax tree.

Nothing on it writes files, imports, or looks up an attribute from text, as pandas'
``apply``, ``agg`` and ``eval`` do.
"""

import ast
from collections.abc import Collection, Mapping

import numpy as np

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.evaluate.namespace import FUNCTIONS
from glmnet_bridge.formula.evaluate.program import STATISTICS
from glmnet_bridge.formula.evaluate.transforms import TRANSFORMS
from glmnet_bridge.formula.syntax.expressions import column_of, dotted_name

_SYNTAX = (
    *(ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.Subscript, ast.Slice, ast.Load),
    *(ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Compare, ast.unaryop, ast.cmpop),
    *(ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.MatMult),
    *(ast.BitAnd, ast.BitOr),
)
#: What these names mean, unless the caller has variables of the same names.
LIBRARY_ALIASES = {"np": "numpy", "pd": "pandas"}
_MODULES = {
    "numpy": STATISTICS
    | {name for name, value in vars(np).items() if isinstance(value, np.ufunc)}
    | {"pi", "e", "inf", "nan", "float32", "float64", "int32", "int64", "datetime64", "timedelta64"}
    | {"where", "select", "clip", "round", "isin", "digitize", "interp", "sinc", "isclose"}
    | {"array", "asarray", "c_", "column_stack", "nan_to_num"},
    "pandas": {"cut", "Categorical", "Timestamp", "Timedelta", "to_datetime", "to_numeric"}
    | {"Period", "to_timedelta"},
}
_ATTRIBUTES = STATISTICS | {
    *("abs", "astype", "between", "clip", "fillna", "isin", "map", "mask", "replace", "round"),
    *("where", "values", "to_numpy", "eq", "ne", "lt", "le", "gt", "ge", "pow", "cat", "codes"),
    *("dt", "year", "quarter", "month", "day", "hour", "minute", "second", "days", "weekday"),
    *("dayofweek", "day_of_week", "dayofyear", "day_of_year", "day_name", "month_name"),
    *("total_seconds", "str", "lower", "upper", "title", "casefold", "strip", "lstrip", "rstrip"),
    *("qyear", "start_time", "end_time", "to_period", "to_timestamp", "date", "normalize"),
    *("startswith", "endswith", "contains", "slice"),
}


def outside_names(
    code: str, modules: Mapping[str, str], data: Collection[str], user_names: Collection[str]
) -> set[str]:
    """Return the names, dotted if need be, that the user must supply. Refuse what is not allowed.

    `modules` maps the names that stand for NumPy or pandas to those, and `data` names constants.
    The names in `user_names`, and any other that is not a formula function, are the user's.
    """
    needed: set[str] = set()

    def refuse(node: ast.AST) -> FormulaError:
        return FormulaError(
            f"A saved model may not run {ast.unparse(node) or type(node).__name__} (in {code}). "
            "Move it into a function of your own, and pass that by name when loading."
        )

    def visit(node: ast.AST) -> None:
        if column_of(node) is not None:
            return
        name = dotted_name(node) or ""
        root, _, rest = name.partition(".")
        if any(part.startswith("__") for part in name.split(".")):
            raise refuse(node)
        if root in modules:
            if rest not in _MODULES[modules[root]]:
                raise refuse(node)
        elif root in user_names or (root and root not in data and not _is_ours(root)):
            needed.add(name)
        elif isinstance(node, ast.Attribute):
            if node.attr not in _ATTRIBUTES:
                raise refuse(node)
            visit(node.value)
        elif not root:
            if not isinstance(node, _SYNTAX) or _repeats_a_literal(node):
                raise refuse(node)
            for child in ast.iter_child_nodes(node):
                visit(child)

    visit(ast.parse(code, mode="eval").body)
    return needed


def _is_ours(name: str) -> bool:
    return name in FUNCTIONS or name in TRANSFORMS


def _repeats_a_literal(node: ast.AST) -> bool:
    """Spot ``[0] * n`` and ``"%999d" % n``, which make much from little."""
    return (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Mult | ast.Mod)
        and any(
            isinstance(side, ast.List | ast.Tuple)
            or isinstance(getattr(side, "value", None), str | bytes)
            for side in (node.left, node.right)
        )
    )
