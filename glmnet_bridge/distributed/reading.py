"""From a formula and a Dask frame to a spec learnt over all its partitions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import dask.dataframe as dd
import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Label, RowValues
from glmnet_bridge.distributed.categories import is_persisted, with_partitions_order
from glmnet_bridge.distributed.partitions import Partitions
from glmnet_bridge.errors import DataError, check_choice, listed, suggestion
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.levels import in_order
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.frame import MAX_COLUMNS, ConstantPredictors, Recipe
from glmnet_bridge.formula.gaps import refuse_unseen_gaps
from glmnet_bridge.formula.joining import resolve_all
from glmnet_bridge.formula.other_rows import model_frame
from glmnet_bridge.linalg.observations import Observations


class Census(NamedTuple):
    """A count of rows, in the order of a fit's `RowCounts`."""

    nobs: float
    n_rows: int
    n_missing: int
    n_zero_weight: int


def read_partitions(
    formula: str,
    frame: dd.DataFrame,
    *,
    response: str,
    namespace: Mapping[str, object],
    event: Label = None,
    missing: str = "drop",
    max_columns: int = MAX_COLUMNS,
    max_levels: int = 0,
    further: Mapping[str, str] | None = None,
    constant_predictors: ConstantPredictors = None,
    **row_arguments: RowValues,
) -> tuple[DesignSpec, Partitions, Census]:
    """Return the spec, the rows and their counts: for a Dask frame, the work of `build_frame`."""
    check_choice("missing", missing, ("drop", "raise"))
    named = column_arguments(frame, row_arguments)
    table = Table(frame._meta)
    reserved = tuple(named.values())
    plan, constants = resolve_all(
        formula, further or {}, table, reserved, namespace, max_columns, named
    )
    borrowed = [name for name in plan.columns if name not in map(str, frame.columns)]
    if borrowed:
        raise DataError(f"With a Dask frame, {listed(borrowed)} must be among its columns.")
    recipe = Recipe(
        plan,
        constants,
        dict(named),
        response,
        event,
        missing,
        max_columns,
        max_levels,
        constant_predictors,
    )
    frame, made_known = with_partitions_order(frame, plan.columns)
    sources = needed_columns(frame, [*plan.columns, *named.values()]).to_delayed()

    every_partition = Partitions(sources).apply(_rows, recipe)
    by_partition = every_partition.gather(_count_rows)
    counts, labels = zip(*by_partition, strict=True)
    census = Census(*map(sum, zip(*counts, strict=True)))
    if not census.n_rows:
        raise DataError(
            f"No rows are left to fit: {census.n_missing:,} have missing values and "
            f"{census.n_zero_weight:,} have no weight or trials."
        )
    sources = [source for source, count in zip(sources, counts, strict=True) if count.n_rows]
    spec = recipe.learn(Partitions(sources).apply(_rows, recipe).gather)
    if census.n_missing:
        refuse_unseen_gaps(spec, every_partition.gather)
    if event is None:
        _refuse_doubtful_event(frame, spec, made_known, Partitions(sources[:1]))
    clusters = pd.Index(np.concatenate(labels)).unique() if "cluster" in named else None
    return spec, Partitions(sources, ((_observe, (spec, clusters)),), census.n_rows), census


def _refuse_doubtful_event(
    frame: dd.DataFrame, spec: DesignSpec, made_known: set[str], first: Partitions
) -> None:
    """Refuse an event that was chosen by an order of categories that may be an accident."""
    response = spec.response.parts[0].expression
    classes = spec.classes or ()
    if spec.event is None or not response.bare or classes == in_order(classes):
        return
    name = response.columns[0]
    known = _column(frame._meta, name)
    if known.dtype != "category":
        return
    if name in made_known or spec.event not in known.levels:
        # A file's categories may have been declared, or only listed as they first appeared.
        if not first.gather(_follows_rows, name)[0]:
            return
        cause = "has unknown categories, which are in the order of its rows"
    elif is_persisted(frame):
        cause = "is in a persisted frame, which does not show whether its order was declared"
    else:
        return
    raise DataError(
        f"{name!r} {cause}, so it is not clear which of {listed(classes)} to model. Pass event=."
    )


def _follows_rows(partition: pd.DataFrame, name: str) -> bool:
    """Return whether a column's categories are listed in the order in which they first appear."""
    codes = _column(partition, name).values
    return pd.Index(pd.unique(codes[codes >= 0])).is_monotonic_increasing


def _column(table: pd.DataFrame, name: str) -> Column:
    return Table(table).snapshot([name], {}, lasting=False).columns[name]


def column_arguments(frame: dd.DataFrame, arguments: Mapping[str, Any]) -> dict[str, str]:
    """Return the row arguments that were given. Each must name a column."""
    named = {key: value for key, value in arguments.items() if value is not None}
    known = list(map(str, frame.columns))
    for key, value in named.items():
        if not isinstance(value, str):
            raise DataError(
                f"With a Dask frame, {key}= must be a column's name. Add it with frame.assign()."
            )
        if value not in known:
            raise DataError(
                f"{key}={value!r} is not a column of the data.{suggestion(value, known)}"
            )
    return named


def needed_columns(frame: dd.DataFrame, names: list[str]) -> dd.DataFrame:
    """Return the frame with only these columns, so that Dask reads no others from the files."""
    return frame[[label for label in frame.columns if str(label) in names]]


def _rows(partition: pd.DataFrame, recipe: Recipe) -> Rows:
    return recipe.rows(Table(partition).snapshot(recipe.plan.columns, recipe.arguments))


def _labels(column: Column) -> Array:
    return np.asarray(column.to_pandas() if column.exact is None else column.exact)


def _count_rows(rows: Rows) -> tuple[Census, Array | None]:
    """Return a partition's counts of rows, and its clusters' labels if there are any."""
    cluster = rows.argument("cluster")
    labels = None if cluster is None else pd.unique(_labels(cluster))
    return Census(rows.nobs, rows.n, rows.n_missing, rows.n_zero_weight), labels


def _observe(partition: pd.DataFrame, spec: DesignSpec, clusters: pd.Index | None) -> Observations:
    """Return a partition as observations, with clusters coded by their place in `clusters`."""
    frame = model_frame(spec, partition)
    part = frame.observations
    if clusters is None:
        return part
    # A cluster may span partitions, so its code must not depend on which it is in.
    labels = Rows(frame.source, frame.kept).argument("cluster")
    assert labels is not None
    return replace(part, cluster=clusters.get_indexer(_labels(labels)))
