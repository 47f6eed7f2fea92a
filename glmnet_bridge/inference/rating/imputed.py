"""Actual against expected totals, pooled over the imputations of a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.columns import Column, read_column
from glmnet_bridge.inference.rating.one_way import classified, column_of, one_way_table
from glmnet_bridge.inference.scored import Scored
from glmnet_bridge.inference.tests.imputation import pooled_limits

_SHARED = "(shared levels)"


def pooled_one_way_table(
    imputations: Sequence[tuple[ModelFrame, Sequence[Scored]]],
    variable: str,
    bins: int,
    alpha: float,
) -> pd.DataFrame:
    """Average the totals by levels or bands that all imputations share, and pool the intervals."""
    parts = [_as_series(column_of(frame, variable, None)) for frame, _ in imputations]
    stacked = read_column(variable, pd.concat(parts, ignore_index=True))
    volumes = np.concatenate([columns[0].volumes for _, columns in imputations])
    codes, labels = classified(stacked, volumes, bins)
    own_codes = np.split(codes, np.cumsum([len(part) for part in parts])[:-1])
    tables = [
        _by_codes(frame, columns, own, labels, alpha)
        for (frame, columns), own in zip(imputations, own_codes, strict=True)
    ]

    # A level that some imputation lacks has totals of zero there, and no interval.
    totals = [own[["exposure", "actual", "expected"]].fillna(0) for own in tables]
    table = sum(totals[1:], totals[0]) / len(totals)
    table["actual_rate"] = table["actual"] / table["exposure"]
    table["expected_rate"] = table["expected"] / table["exposure"]
    if all("ratio" in own for own in tables):
        table["ratio"] = table["actual"] / table["expected"]
        intervals = np.array([own[["ratio", "conf_low", "conf_high"]] for own in tables])
        limits = pooled_limits(table["ratio"].to_numpy(), intervals, alpha)
        table[["conf_low", "conf_high"]] = np.maximum(limits, 0)
    return table.rename_axis([*table.index.names[:-1], variable])


def _as_series(column: Column) -> pd.Series:
    values = pd.Series(column.to_pandas())
    return values if column.gaps is None else values.mask(column.gaps)


def _by_codes(
    frame: ModelFrame, columns: Sequence[Scored], codes: Indices, labels: list[Label], alpha: float
) -> pd.DataFrame:
    """Tabulate one imputation, with a row for each of the labels."""
    frame = frame.take(slice(None))
    shared = Column("category", codes, tuple(labels))
    source = replace(frame.source, columns={**frame.source.columns, _SHARED: shared})
    table = one_way_table(replace(frame, source=source), columns, _SHARED, None, len(labels), alpha)
    if len(columns) == 1:
        return table.reindex(pd.Index(labels, tupleize_cols=False))
    classes = [column.outcome for column in columns]
    return table.reindex(pd.MultiIndex.from_product([classes, labels], names=table.index.names))
