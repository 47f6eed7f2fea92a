"""A response of counts by class, as a row for each class with the count as its frequency."""

import ast
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Label
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.rows import Gather, Rows
from glmnet_bridge.formula.data.sampling import is_survey
from glmnet_bridge.formula.syntax.expressions import column_of
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.response import CLASS, ResponseSpec

#: The row argument that says which row of the user's table a stacked row came from.
ORIGIN = "origin"


def stacked(rows: Rows, response: ResponseSpec, constants: Mapping[str, object]) -> Rows:
    if is_survey(rows.source.arguments):
        raise DataError(f"A survey needs a row for each person, not the counts {response.name!r}.")
    counts = response.table(rows, constants) if rows.n else np.empty((0, 0))
    if (odd := ((counts < 0) | (counts != np.rint(counts))).any(axis=1)).any():
        raise DataError(
            f"The counts {response.name!r} must be whole numbers of zero or more, but are not in "
            f"{rows.where(odd)}. Multiply shares by their totals."
        )
    used, classes = np.nonzero(counts)
    origins = rows.positions(used)
    repeats = counts[used, classes]
    source = rows.source.take(origins)
    if "freq_weights" in source.arguments:
        repeats = repeats * source.arguments["freq_weights"].floats()
    added = {CLASS: Column("integer", classes), ORIGIN: Column("integer", origins)}
    added["freq_weights"] = Column("float", repeats)
    found = Rows(replace(source, arguments=source.arguments | added))
    found.n_missing = rows.n_missing
    found.n_zero_weight = rows.n_zero_weight + int(np.count_nonzero(~counts.any(axis=1)))
    return found


def counted_classes(response: ResponseSpec, gather: Gather) -> tuple[Label, ...]:
    """Name the classes after their columns, and refuse one that is never seen."""
    names = tuple(name for part in response.parts for name in _names(part))
    seen = set().union(*gather(_codes_seen))
    if empty := [name for code, name in enumerate(names) if code not in seen]:
        raise DataError(f"The counts of {listed(empty)} are all zero. Leave that class out.")
    if len(set(names)) < len(names):
        raise DataError(f"The response {response.name!r} names a class twice.")
    return names


def _names(part: Factor) -> list[str]:
    name = part.expression.columns[0] if part.expression.bare else part.expression.name
    match ast.parse(part.expression.code, mode="eval").body:
        case ast.Call(ast.Name("cbind"), arguments) if len(arguments) == part.width:
            return [column_of(each) or f"{name}[{at}]" for at, each in enumerate(arguments)]
    return [name] if part.width == 1 else [f"{name}[{at}]" for at in range(part.width)]


def _codes_seen(rows: Rows) -> set[int]:
    column = rows.argument(CLASS)
    assert column is not None
    return set(np.unique(column.values).tolist())


def by_origin(rows: Rows, values: Floats, add: bool = False) -> Floats:
    """Average values of stacked rows by their frequencies, or `add` them, for each first row."""
    starts = first_rows(rows)
    column = rows.argument("freq_weights")
    assert column is not None
    if add:
        return np.add.reduceat(values, starts)
    sums = np.add.reduceat(values.T * column.values, starts, axis=-1)
    return (sums / np.add.reduceat(column.values, starts)).T


def first_rows(rows: Rows) -> Indices:
    column = rows.argument(ORIGIN)
    assert column is not None
    return np.flatnonzero(np.diff(column.values, prepend=-1))
