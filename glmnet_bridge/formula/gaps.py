"""Refusing a term that was written to deal with missing values, which it never sees."""

import ast
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataError, FormulaError, listed
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.rows import Gather, Rows
from glmnet_bridge.formula.data.sampling import in_subset
from glmnet_bridge.formula.evaluate.captured import flattened
from glmnet_bridge.formula.evaluate.evaluation import Evaluator, probing
from glmnet_bridge.formula.evaluate.operations import is_library_function
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.expressions import GAP_FUNCTIONS, columns_in, dotted_name
from glmnet_bridge.formula.terms.factors import Factor

_GAP_NAMES = GAP_FUNCTIONS | {
    *("nan", "NA", "NaT", "isnat", "isfinite", "interpolate", "combine_first", "fmax", "fmin"),
    *("nanmean", "nanmedian", "nansum", "nanmax", "nanmin"),
}
_COLLECTIONS = (dict, list, tuple, set)
_COMPANY = 100  # complete rows, for a function that fills gaps from the others


def refuse_unseen_gaps(spec: DesignSpec, gather: Gather) -> None:
    """Refuse a term that would have given a value for rows that were dropped for a missing one.

    The function may fill them on purpose, or by accident, as ``x > 0`` does by being false.
    """
    factors = (*spec.response.parts, *spec.design_parts, *spec.offsets)
    constants = spec.constants
    handed = [_handed_columns(each, constants) for each in factors]
    # A row that lacks one of these would be dropped whatever the functions did.
    needed = {
        name
        for factor, names in zip(factors, handed, strict=True)
        for name in factor.expression.columns
        if not names
    }
    for factor, columns in zip(factors, handed, strict=True):
        if not (names := [name for name in columns if name not in needed]):
            continue
        count = sum(gather(partial(_count_filled, factor, names, needed, constants)))
        if count:
            raise DataError(
                f"{factor.expression.name} gives a value where {listed(names)} is missing, but "
                f"rows with missing values are dropped before any term is computed, so {count:,} "
                "such rows would be left out. To keep them, compute the term as a column of the "
                f"data. To leave them out, drop them first, as with data.dropna(subset={names})."
            )


def _handed_columns(factor: Factor, constants: Mapping[str, object]) -> tuple[str, ...]:
    """Name the columns that go to a function of the user's, or to one that looks for gaps."""
    if factor.expression.bare:
        return ()
    values: dict[str, object] = {}
    for name, constant in constants.items():
        values |= flattened(name, constant)

    def may_see_gaps(node: ast.AST) -> bool:
        """Say whether a node is code of the user's, or names or maps missing values."""
        value = values.get(dotted_name(node) or "")
        return (
            isinstance(node, ast.Lambda)
            or getattr(node, "attr", None) in _GAP_NAMES
            or (isinstance(node, ast.Dict) and any(map(_is_gap, node.keys)))
            or (isinstance(node, ast.List | ast.Tuple | ast.Set) and any(map(_is_gap, node.elts)))
            or (isinstance(value, _COLLECTIONS) and pd.Series(list(value), dtype=object).hasnans)
            or (callable(value) and not is_library_function(value))
        )

    tree = ast.parse(factor.expression.code, mode="eval")
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    seeing = [
        call
        for call in calls
        if any(map(may_see_gaps, (call.func, *call.args, *(k.value for k in call.keywords))))
        and dotted_name(call.func) not in ("np.where", "np.select")
    ]
    return tuple(dict.fromkeys(name for call in seeing for name in columns_in(call)))


def _is_gap(key: ast.AST | None) -> bool:
    return getattr(key, "attr", None) in _GAP_NAMES or getattr(key, "value", 0) is None


def _count_filled(
    factor: Factor, names: list[str], needed: set[str], constants: Mapping[str, object], rows: Rows
) -> int:
    """Count the rows that lack only some of `names`, and for which the term has a value."""
    if not rows.n_missing:
        return 0
    source = rows.source
    size = len(rows.source.index)
    others = [*(source.columns[name] for name in needed), *source.arguments.values()]
    lost = _any_missing([source.columns[name] for name in names], size)
    if (chosen := in_subset(source)) is not None:
        lost &= chosen
    at = np.flatnonzero(lost & ~_any_missing(others, size))
    if not len(at):
        return 0
    sample = source.take(np.r_[at, rows.positions(np.arange(min(rows.n, _COMPANY)))])
    columns = {name: _showing_gaps(column) for name, column in sample.columns.items()}
    evaluator = Evaluator(factor.expression, constants, factor.native)
    try:
        with probing():
            result = evaluator.compute(factor.states, Rows(replace(sample, columns=columns)))
    except (FormulaError, DataError):  # so it was not written for them
        return 0
    return int(np.count_nonzero(~_any_missing([result], len(sample.index))[: len(at)]))


def _any_missing(columns: list[Column], size: int) -> Mask:
    masks = [gaps for column in columns if (gaps := column.missing()) is not None]
    return np.logical_or.reduce([np.zeros(size, bool), *masks])


def _showing_gaps(column: Column) -> Column:
    """Hold gaps as pandas does by default: among integers, as NaN."""
    if column.gaps is None or not column.gaps.any():
        return column
    if column.dtype == "bool":
        return column.coded()
    return Column("float", np.where(column.gaps, np.nan, column.floats()))
