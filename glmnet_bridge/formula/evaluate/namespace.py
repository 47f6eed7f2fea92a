"""The names in a formula that are not columns: our functions, and the caller's own."""

import builtins
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Operand
from glmnet_bridge.errors import FormulaError, suggestion
from glmnet_bridge.formula import _patsy
from glmnet_bridge.formula.data.foreign import is_foreign
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate.captured import capture
from glmnet_bridge.formula.evaluate.transforms import TRANSFORMS
from glmnet_bridge.formula.syntax import idioms
from glmnet_bridge.formula.syntax.expressions import unknown_column
from glmnet_bridge.formula.syntax.operators import MOST_TERMS
from glmnet_bridge.formula.syntax.plan import Plan, make_plan

_MAY_BORROW_COLUMNS = ContextVar("may_borrow_columns", default=True)
_MATHS = ("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "abs", "sin", "cos", "tan")
_BUILTINS = ("bool", "float", "int", "len", "max", "min", "round", "str", "sum")


def _identity(x: Operand) -> Operand:
    return x


def _side_by_side(*columns: Operand) -> Array:
    return np.column_stack(columns)


def _categorical(data: Operand) -> pd.Categorical:
    """C() inside another call. The outermost C() is taken off when the formula is read."""
    return pd.Categorical(data)


def _strata(*_: Operand) -> None:
    raise FormulaError("strata() takes the names of columns, and must be a term of its own")


def _surv(*_: Operand, **__: Operand) -> None:
    raise FormulaError("Surv() must be the whole response, on the left of the '~'")


ELEMENTWISE: dict[str, object] = {"I": _identity} | {name: getattr(np, name) for name in _MATHS}
FUNCTIONS: dict[str, object] = (
    ELEMENTWISE
    | {name: getattr(builtins, name) for name in _BUILTINS}
    | _patsy.CONTRASTS
    | {"np": np, "pd": pd, "C": _categorical, "cbind": _side_by_side, "strata": _strata}
    | {"Surv": _surv}
)


@contextmanager
def columns_from_data_alone() -> Iterator[None]:
    """Refuse the caller's arrays as columns: folds do not split them, and one may be y."""
    token = _MAY_BORROW_COLUMNS.set(False)
    try:
        yield
    finally:
        _MAY_BORROW_COLUMNS.reset(token)


def resolve(
    formula: str,
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int = MOST_TERMS,
) -> tuple[Plan, dict[str, object]]:
    """Read a formula, and copy what it uses from the caller. Nothing is run yet.

    An array of the caller's with a value for each row joins the table as a column, so that it is
    masked with the rest and must be supplied for prediction.
    """
    smooths = not callable(namespace.get("s"))
    plan = make_plan(formula, table.names, reserved, most_terms, smooths)
    borrowed = sorted(name for name in plan.uses.values if _is_column(namespace.get(name), table))
    if borrowed and not _MAY_BORROW_COLUMNS.get():
        raise plan.error_at(
            borrowed[0],
            f"X has no column {borrowed[0]!r}, and an estimator reads its columns from X alone. "
            "Add it to X, or leave it out of the formula.",
        )
    if borrowed:
        for name in borrowed:
            table.add(name, namespace[name])
        plan = make_plan(formula, table.names, (*reserved, *borrowed), most_terms, smooths)
    constants: dict[str, object] = {}
    for name in sorted(set().union(*plan.uses)):
        if name in namespace and not _means_ours(name, namespace[name], plan):
            constants[name] = _captured(name, namespace[name], plan, table)
        elif name in plan.uses.called and hasattr(builtins, name):
            continue
        elif name not in FUNCTIONS and name not in TRANSFORMS:
            error = plan.error_at(name, _unknown(name, plan, table))
            raise idioms.explain_syntax(formula, table.names) or error
    for part in plan.without_columns:
        raise plan.error_at(part.name, _without_columns(part.code, table))
    return plan, constants


def _is_column(value: Operand, table: Table) -> bool:
    if isinstance(value, np.ndarray | list | pd.Categorical | pd.Index) or is_foreign(value):
        return getattr(value, "ndim", 1) > 0 and len(value) == len(table.index)
    if not isinstance(value, pd.Series):
        return False
    # A shorter Series is a table to look values up in; a longer one is aligned.
    return len(value) == len(table.index) or bool(table.index.isin(value.index).all())


def _means_ours(name: str, value: object, plan: Plan) -> bool:
    """Whether the formula means our function, although the caller has a variable of that name."""
    if name not in FUNCTIONS and name not in TRANSFORMS:  # R's c(), say, beside a number c
        known = name in idioms.FUNCTIONS or name == "s"
        return known and name in plan.uses.called and not callable(value)
    if name in plan.uses.called and (name in ("C", "I") or not callable(value)):
        return True
    library = (getattr(value, "__module__", None) or "").partition(".")[0]
    return value is FUNCTIONS.get(name) or library in ("patsy", "math", "sksurv")


def _captured(name: str, value: object, plan: Plan, table: Table) -> object:
    if isinstance(value, pd.DataFrame) and len(value) >= len(table.index):
        message = f"{name!r} is a whole table. Name its columns alone, and pass it as data=."
        raise plan.error_at(name, message)
    return capture(name, value, plan.expressions)


def _unknown(name: str, plan: Plan, table: Table) -> str:
    if name not in plan.uses.called:
        from_r = (
            f" For R's {name}, write {idioms.CONSTANTS[name]}." if name in idioms.CONSTANTS else ""
        )
        return unknown_column(name, table.names) + table.index_advice(name) + from_r
    if name == "s":
        return "s() must be a term of its own. Transform its variable instead, as in s(log(x))."
    if name in idioms.FUNCTIONS:
        return f"There is no function {name!r}. Write {idioms.FUNCTIONS[name]}."
    if hasattr(np, name):
        return f"There is no function {name!r}. Write np.{name}."
    return f"There is no function {name!r}.{suggestion(name, [*FUNCTIONS, *TRANSFORMS, 'offset'])}"


def _without_columns(code: str, table: Table) -> str:
    if code.isidentifier():
        return (
            f"{unknown_column(code, table.names)} The variable of that name does not have "
            f"one value for each of the {len(table.index):,} rows."
        )
    return f"{code} uses no column of the data. Put a name that holds symbols in `backticks`."
