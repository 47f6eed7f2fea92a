"""Running a term's code on rows of data."""

import ast
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from types import CodeType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.columns import CATEGORICAL, CODED, Column, read_column
from glmnet_bridge.formula.expressions import Expression, column_of, columns_in, dotted_name
from glmnet_bridge.formula.extent import observe_within
from glmnet_bridge.formula.namespace import ELEMENTWISE, scope_of
from glmnet_bridge.formula.operations import OPERATIONS
from glmnet_bridge.formula.rows import Rows
from glmnet_bridge.formula.transforms import TRANSFORMS, Custom, State, Statistic

_QUANTILES = frozenset(["quantile", "percentile", "nanquantile", "nanpercentile"])
_PLAIN_STATISTICS = ("mean", "median", "std", "var", "min", "max", "sum")
STATISTICS = _QUANTILES | {
    *_PLAIN_STATISTICS,
    *(f"nan{name}" for name in _PLAIN_STATISTICS),
    *("average", "ptp", "count", "nunique", "len"),
}
_WINDOWS = frozenset(["groupby", "rolling", "expanding", "ewm", "str"])
_PROBED_ROWS = 50
# The filters are the whole process's: two threads that swap them at once can leave them swapped.
_ONE_AT_A_TIME = threading.RLock()


class Program(NamedTuple):
    """A term's code, with each call that learns from the data replaced by a numbered step."""

    code: CodeType
    steps: tuple[tuple[str | None, CodeType], ...]  # the transform (None: a statistic), arguments
    elementwise: bool  # known to treat each row on its own, and to need nothing from pandas


def _call(name: str, *arguments: ast.expr, keywords: list[ast.keyword] | None = None) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), keywords or [])


def _compile(node: ast.expr) -> CodeType:
    return compile(ast.fix_missing_locations(ast.Expression(node)), "<formula>", "eval")


class _NumberSteps(ast.NodeTransformer):
    def __init__(self, callers: frozenset[str], stateful: frozenset[str]) -> None:
        self._callers = callers
        self._stateful = stateful | (TRANSFORMS.keys() - callers)
        self.steps: list[tuple[str | None, CodeType]] = []
        self.elementwise = True

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp):
            self.elementwise = False
            return node
        if isinstance(node, ast.Subscript | ast.MatMult):
            self.elementwise = False
        return super().generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.elementwise &= dotted_name(node.value) == "np"
        return self.generic_visit(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Add | ast.Sub):
            node.left = _call("_counted", node.left)
        elif isinstance(node.op, ast.Pow):
            node.left = _call("_real", node.left)
        elif isinstance(node.op, ast.Mod) and column_of(node.left) is not None:
            node.left = _call("_exact", node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _call("_counted", node.operand)
        return _call("_negated", node.operand) if isinstance(node.op, ast.Invert) else node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if column_of(node.left) is not None:
            node.comparators[0] = _call("_like", node.left, node.comparators[0])
        elif column_of(node.comparators[0]) is not None:
            node.left = _call("_like", node.comparators[0], node.left)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if column_of(node) is not None:
            return node
        name = dotted_name(node.func) or ""
        is_statistic = name not in self._callers and _is_statistic(node)
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Attribute(owner, "isin" | "between")) if column_of(owner) is not None:
                node.args[:2] = [_call("_like", owner, each) for each in node.args[:2]]
        step = ast.Constant(len(self.steps))
        if name in self._stateful:
            self.elementwise &= name not in self._callers
            self.steps.append((name, _compile(_call("_see", *node.args, keywords=node.keywords))))
            return _call("_step", step, *node.args, keywords=node.keywords)
        if is_statistic:
            self.elementwise = False
            self.steps.append((None, _compile(_call("_see", node))))
            return _call("_step", step)
        function = getattr(np, name[3:], None) if name.startswith("np.") else ELEMENTWISE.get(name)
        if name.partition(".")[0] in self._callers:
            function = None
        if isinstance(function, np.ufunc):
            _check_arguments(name, function, len(node.args))
            # Of conditions, NumPy's exp() is good to three digits and its add() is an 'or'.
            if function in (np.add, np.subtract) or not function.types[0].startswith("?"):
                node.args = [
                    each if isinstance(each, ast.Starred) else _call("_counted", each)
                    for each in node.args
                ]
        self.elementwise &= function is ELEMENTWISE["I"] or (
            isinstance(function, np.ufunc) and function.signature is None
        )
        return node


def _check_arguments(name: str, function: np.ufunc, count: int) -> None:
    """Refuse an extra argument, which NumPy would take for a place to write the answer."""
    if count > function.nin:
        advice = "For another base, write I(log(x) / log(base))" * (function is np.log)
        raise FormulaError(
            f"{name}() takes {function.nin} argument{'s' * (function.nin > 1)}, not {count}. "
            f"{advice or 'Nest the calls, or leave the rest out'}."
        )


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


@lru_cache(maxsize=1024)
def _program(code: str, callers: frozenset[str], stateful: frozenset[str]) -> Program:
    numberer = _NumberSteps(callers, stateful)
    tree = numberer.visit(ast.parse(code, mode="eval").body)
    return Program(_compile(tree), tuple(numberer.steps), numberer.elementwise)


class Evaluator:
    """Runs one expression.

    Integers reach the code as floats, which cannot overflow, and dates as days, unless `native`
    names their dtype.
    """

    def __init__(
        self,
        expression: Expression,
        constants: Mapping[str, Any],
        native: tuple[str, ...],
        max_columns: int | None = None,
    ) -> None:
        self._max_columns = max_columns
        self.expression, self._constants, self._native = expression, constants, native
        stateful = frozenset(key for key in constants if _patsy.transform_class(constants[key]))
        self.program = _program(expression.code, frozenset(constants), stateful)

    def transform(self, step: int) -> Any:
        name = self.program.steps[step][0]
        if name is None:
            return Statistic()
        return Custom(self._constants[name]) if name in self._constants else TRANSFORMS[name]

    def guarded(self, work: Callable[..., Any], *arguments: Any) -> Any:
        """Do some of the expression's work, naming it in any error."""
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported later, with its rows
                return work(*arguments)
        except (MemoryError, Warning):
            raise
        except Exception as error:
            own = isinstance(error, FormulaError)
            reason = str(error) if own else f"{error} ({type(error).__name__})"
            if "truth value" in reason:
                reason = "on columns, use (a) & (b), (a) | (b), np.where, np.maximum or np.minimum"
            raise FormulaError(f"{self.expression.name} cannot be computed: {reason}.") from error

    def observe(self, states: tuple[State, ...], rows: Rows) -> Any:
        """Return what the first step without a state finds in these rows."""
        step = len(states)
        code = self.program.steps[step][1]
        see = partial(observe_within, self._max_columns, self.transform(step))
        return self._run(code, states, rows, _see=see)

    def options(self, rows: Rows) -> tuple[Any, Any]:
        """Return the contrast and levels given to C()."""

        def arguments(data: None, contrast: Any = None, levels: Any = None) -> tuple[Any, Any]:
            return contrast, None if levels is None else tuple(pd.Index(levels).tolist())

        code = compile(self.expression.options or "C(None)", "<formula>", "eval")
        return self._run(code, (), rows, C=arguments)

    def evaluate(self, states: tuple[State, ...], rows: Rows) -> Column:
        key = (self.expression.code, self._native)
        if key not in rows.computed or rows.computed[key][0] is not states:
            name = self.expression.name
            result = self._run(self.program.code, states, rows)
            if not pd.api.types.is_list_like(result) or len(result) != rows.n:
                raise FormulaError(f"{name} does not give one value for each row.")
            if isinstance(result, pd.Series) and not result.index.equals(pd.RangeIndex(rows.n)):
                _refuse_reordering(name, result)
            column = read_column(name, result)
            if column.dtype not in ("float", "date") and (gaps := column.missing()) is not None:
                raise DataError(
                    f"{name!r} has no value in {rows.where(gaps)}, where no input is missing. "
                    "Make it cover them, or remove those rows."
                )
            rows.computed[key] = states, column
        return rows.computed[key][1]

    def is_row_wise(self, states: tuple[State, ...], rows: Rows) -> bool:
        """Test whether a row's value is the same whichever other rows come with it."""
        if self.program.elementwise:
            return True
        whole = self.evaluate(states, rows)
        first = whole.values.reshape(rows.n, -1)[:, 0]
        scattered = np.arange(rows.n - 1, -1, -max(rows.n // _PROBED_ROWS, 2))
        extremes = np.array([first.argmin(), first.argmax()])
        for sample in (scattered, extremes[:1], extremes[1:], extremes[[0, 0, 1]]):
            try:
                with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
                    part = self.evaluate(states, Rows(rows.source, rows.positions(sample)))
            except (FormulaError, DataError):
                return False
            if not _agree(whole.take(sample), part):
                return False
        return True

    def _run(self, code: CodeType, states: tuple[State, ...], rows: Rows, **extra: Any) -> Any:
        def step(number: int, /, *arguments: Any, **options: Any) -> Any:
            return self.transform(number).apply(states[number], *arguments, **options)

        columns = {name: rows.column(name) for name in self.expression.columns}
        plain = code is self.program.code and self.program.elementwise
        plain = plain and not any(c.dtype in CODED or c.dtype == "date" for c in columns.values())
        shown = {name: self._shown(name, column, plain) for name, column in columns.items()}
        helpers = OPERATIONS | {"Q": shown.__getitem__, "_step": step}
        return self.guarded(eval, code, scope_of(self._constants) | helpers | extra)

    def _shown(self, name: str, column: Column, plain: bool) -> Any:
        """Return a column as the code sees it. The code cannot write to the caller's data."""
        values: Array
        if column.dtype == "integer" and "integer" in self._native:
            fits = column.values.dtype != np.uint64 or column.values.max(initial=0) < 2**63
            values = column.values.astype(np.int64 if fits else np.uint64)
        elif column.dtype in CATEGORICAL or column.dtype in self._native:
            values = column.to_pandas()
        else:
            values = column.floats()
        if plain or values.ndim > 1:
            values = values.view()
            values.flags.writeable = False
            return values
        return pd.Series(values, name=name, copy=True)


def _refuse_reordering(name: str, result: pd.Series) -> None:
    """Refuse a shuffle of the rows. Any other index comes from a look-up, and is ignored."""
    is_shuffle = result.index.dtype.kind == "i" and result.index.sort_values().equals(
        pd.RangeIndex(len(result))
    )
    if is_shuffle:
        raise FormulaError(f"{name} reorders the rows. Compute it as a column of the data.")


def _agree(left: Column, right: Column) -> bool:
    if left.dtype in CODED or right.dtype in CODED:
        return list(left.to_pandas()) == list(right.to_pandas())
    return left.values.shape == right.values.shape and np.allclose(
        left.floats(), right.floats(), rtol=1e-9, atol=1e-12 * np.abs(left.floats()).max()
    )
