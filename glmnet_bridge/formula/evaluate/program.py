"""A term's code, rewritten to learn from the data in steps and to guard its operations."""

import ast
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

import numpy as np

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.evaluate.namespace import ELEMENTWISE
from glmnet_bridge.formula.evaluate.operations import METHODS
from glmnet_bridge.formula.evaluate.transforms import TRANSFORMS
from glmnet_bridge.formula.syntax.expressions import column_of, columns_in, dotted_name

_QUANTILES = frozenset(["quantile", "percentile", "nanquantile", "nanpercentile"])
_PLAIN_STATISTICS = ("mean", "median", "std", "var", "min", "max", "sum")
STATISTICS = _QUANTILES | {
    *_PLAIN_STATISTICS,
    *(f"nan{name}" for name in _PLAIN_STATISTICS),
    *("average", "ptp", "count", "nunique", "len"),
}
_WINDOWS = frozenset(["groupby", "rolling", "expanding", "ewm", "str"])

_SMOOTH_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.MatMult)
_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Eq: "eq", ast.NotEq: "ne"},
    **{ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
_JUMPING_UFUNCS = frozenset(
    ["floor", "ceil", "rint", "trunc", "sign", "signbit", "heaviside", "floor_divide", "remainder"]
) | {"fmod", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}
_SMOOTH_FUNCTIONS = (
    STATISTICS
    | TRANSFORMS.keys() - {"band", "lump"}
    | {"I", "cbind", "column_stack", "where", "mask", "select", "clip", "interp", "abs", "pow"}
    | {"add", "sub", "mul", "div", "truediv"}
)


class Code(NamedTuple):
    """Compiled code, with the text that it came from, by which `gate.run` judges it."""

    text: str
    compiled: CodeType


class Program(NamedTuple):
    """A term's code, with each call that learns from the data replaced by a numbered step."""

    code: Code
    steps: tuple[tuple[str | None, Code], ...]  # the transform (None: a statistic), arguments
    elementwise: bool  # known to treat each row on its own, and to need nothing from pandas


@lru_cache(maxsize=1024)
def compile_term(
    code: str, is_factor: bool, callers: frozenset[str], stateful: frozenset[str]
) -> Program:
    """Compile code in which `callers` name the user's variables, some of them `stateful`."""
    rewriter = _Rewriter(callers, stateful, smooth=not is_factor)
    tree = rewriter.visit(ast.parse(code, mode="eval").body)
    steps = tuple((name, Code(code, compiled)) for name, compiled in rewriter.steps)
    return Program(Code(code, _compile(tree)), steps, rewriter.elementwise)


def compile_options(text: str) -> Code:
    """Compile the options of C() or s(), which learn nothing and need no guards."""
    return Code(text, _compile(ast.parse(text, mode="eval").body))


def spelling(name: str) -> str:
    """Give a helper a name that no formula can write, so that a saved one cannot call it."""
    return f"<{name}>" if name.startswith("_") else name


def _call(name: str, *arguments: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.Call:
    return ast.Call(ast.Name(spelling(name), ast.Load()), list(arguments), keywords or [])


def _compile(node: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


class _Rewriter(ast.NodeTransformer):
    """Numbers the steps, and sends each operation through `Operations`.

    A part is smooth if only arithmetic lies between it and the design. It can then be computed in
    float64 and in days. Anywhere else the last digit or the type may decide a condition or a level,
    so columns keep their own.
    """

    def __init__(self, callers: frozenset[str], stateful: frozenset[str], smooth: bool) -> None:
        self._callers = callers
        self._smooth = smooth
        self._stateful = stateful | (TRANSFORMS.keys() - callers)
        self.steps: list[tuple[str | None, CodeType]] = []
        self.elementwise = True

    def visit(self, node: ast.AST) -> ast.expr:
        smooth = self._smooth
        if (column := column_of(node)) is not None:
            return _call("_smooth" if smooth else "Q", ast.Constant(column))
        inside = smooth and self._is_smooth(node)
        self._smooth = inside
        rewritten = super().visit(node)
        self._smooth = smooth
        ends_here = smooth and not inside and isinstance(node, ast.Call | ast.BinOp)
        return _call("_widened", rewritten) if ends_here else rewritten

    def _is_smooth(self, node: ast.AST) -> bool:
        match node:
            case ast.BinOp(op=op):
                return isinstance(op, _SMOOTH_OPERATORS)
            case ast.Call(function):
                name = dotted_name(function)
                if name and name.partition(".")[0] in self._callers:
                    return False
                if isinstance(known := self._known(name or ""), np.ufunc):
                    return known.__name__ not in _JUMPING_UFUNCS
                return getattr(function, "attr", name) in _SMOOTH_FUNCTIONS
            case ast.Attribute(attr=name):
                return name in _SMOOTH_FUNCTIONS
            case ast.Subscript(value):
                return dotted_name(value) == "np.c_"
        return isinstance(node, ast.UnaryOp | ast.List | ast.Tuple | ast.keyword)

    def _known(self, name: str) -> object:
        """Return the function that a name means, if it is NumPy's or an elementwise one of ours."""
        if name.partition(".")[0] in self._callers:
            return None
        return getattr(np, name[3:], None) if name.startswith("np.") else ELEMENTWISE.get(name)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp):
            self.elementwise = False
            return node
        if isinstance(node, ast.Subscript | ast.MatMult):
            self.elementwise = False
        return super().generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.elementwise &= dotted_name(node.value) == "np"
        is_computed = isinstance(node.value, ast.Call | ast.BinOp) and not column_of(node.value)
        self.generic_visit(node)
        if node.attr == "dt" and is_computed:
            node.value = _call("_elapsed", node.value)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if dotted_name(node.value) == "np.c_":
            node.slice = _call("_stacked", node.slice)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = _call("_counted", node.left)
        elif isinstance(node.op, ast.Mod):
            node.left = _call("_exact", node.left)
        return self._guarded(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _call("_signed", node.operand)
        return _call("_negated", node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return node
        return self._guarded(node, node.ops[0], node.left, node.comparators[0])

    def _guarded(self, node: ast.AST, op: ast.AST, left: ast.expr, right: ast.expr) -> ast.AST:
        if type(op) not in _OPERATORS:
            return node
        name = ast.Constant(_OPERATORS[type(op)])
        smooth = ast.Constant(self._smooth)
        return _call("_operator", name, smooth, left, right)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        name = dotted_name(node.func) or ""
        is_statistic = name not in self._callers and _is_statistic(node)
        self.generic_visit(node)
        step = ast.Constant(len(self.steps))
        if name in self._stateful:
            self.elementwise &= name not in self._callers
            self.steps.append((name, _compile(_call("_see", *node.args, keywords=node.keywords))))
            return _call("_step", step, *node.args, keywords=node.keywords)
        if is_statistic:
            self.elementwise = False
            self.steps.append((None, _compile(_call("_see", node))))
            return _call("_step", step)
        function = self._known(name)
        if isinstance(function, np.ufunc):
            _prepare_ufunc(name, function, node)
        self.elementwise &= function is ELEMENTWISE["I"] or (
            isinstance(function, np.ufunc) and function.signature is None
        )
        return self._guarded_call(node, name)

    def _guarded_call(self, node: ast.Call, name: str) -> ast.AST:
        smooth = ast.Constant(self._smooth)
        keywords = node.keywords
        match node.func:
            case ast.Attribute(owner, method) if method in METHODS and not name:
                return _call(
                    "_method", owner, ast.Constant(method), smooth, *node.args, keywords=keywords
                )
        if name == "cbind" and name not in self._callers:
            columns = _call("_stacked", ast.Tuple(node.args, ast.Load()))
            return _call(name, ast.Starred(columns, ast.Load()), keywords=keywords)
        return _call("_function", node.func, smooth, *node.args, keywords=keywords)


def _prepare_ufunc(name: str, function: np.ufunc, call: ast.Call) -> None:
    n_arguments = len(call.args)
    if n_arguments > function.nin:  # NumPy would take the next for a place to write the answer
        advice = "For another base, write I(log(x) / log(base))" * (function is np.log)
        raise FormulaError(
            f"{name}() takes {function.nin} argument{'s' * (function.nin > 1)}, not {n_arguments}. "
            f"{advice or 'Nest the calls, or leave the rest out'}."
        )
    # Of conditions, NumPy's exp() is good to three digits and its add() is an 'or'.
    if function in (np.add, np.subtract) or not function.types[0].startswith("?"):
        call.args = [
            argument if isinstance(argument, ast.Starred) else _call("_counted", argument)
            for argument in call.args
        ]


def _is_statistic(call: ast.Call) -> bool:
    """Whether a call sums up whole columns, as opposed to groups of rows or the values in a row."""
    name = call.func.attr if isinstance(call.func, ast.Attribute) else dotted_name(call.func)
    if name not in STATISTICS or not columns_in(call):
        return False
    is_method = not dotted_name(call.func)
    return (
        len(call.args) + is_method == 1 + (name in _QUANTILES)
        and all(keyword.arg != "axis" for keyword in call.keywords)
        and not any(getattr(node, "attr", None) in _WINDOWS for node in ast.walk(call))
    )
