"""Actual against expected totals, by the levels or bands of one variable.

The interval for a level's ratio A / E treats the actual total A as a gamma variable with the
sandwich variance v, that is, with shape A² / v and scale v / A.

Reference: Fay and Feuer (1997), Confidence intervals for directly standardized rates.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, TableLike
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.columns import CATEGORICAL, DECLARED, UNMATCHED, Column, recode
from glmnet_bridge.formula.data.levels import MISSING, in_order
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.terms.filling import Fill
from glmnet_bridge.formula.terms.stacking import ORIGIN
from glmnet_bridge.inference.covariance.totals import variances_of_totals
from glmnet_bridge.inference.scored import Scored, equal_weight_bins
from glmnet_bridge.inference.tests.wald import critical_value


def one_way_table(
    frame: ModelFrame,
    columns: Sequence[Scored],
    variable: str,
    data: TableLike | None,
    bins: int,
    alpha: float,
) -> pd.DataFrame:
    """Tabulate by a column of `data`, or by a variable or factor of the model."""
    codes, labels = classified(column_of(frame, variable, data), columns[0].volumes, bins)
    index = pd.Index(labels, name=variable, tupleize_cols=False)
    tables = [_table(frame, scored, codes, alpha).set_axis(index) for scored in columns]
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=[scored.outcome for scored in columns], names=["class"])


def totals(scored: Scored, codes: Indices, count: int = 0) -> tuple[Floats, Floats, Floats]:
    """Return the exposure, the response and the prediction, each added up by code."""
    exposure = np.bincount(codes, scored.volumes, count).astype(float)
    actual = np.bincount(codes, scored.weights * scored.y, count).astype(float)
    expected = np.bincount(codes, scored.weights * scored.predicted, count).astype(float)
    return exposure, actual, expected


def column_of(frame: ModelFrame, name: str, data: TableLike | None) -> Column:
    if not isinstance(name, str):
        raise TypeError(f"variable must be the name of a column; got {type(name).__name__}.")
    factors = frame.spec.factors
    table = None if data is None else Table(data)
    if name in factors and factors[name].levels is not None:
        return _factor_column(frame, name, table)
    if name in frame.source.columns:
        return _with_missing_restored(
            Rows(frame.source, frame.kept), name, frame.spec.fills.get(name)
        )
    if table is None:
        for argument, column in frame.spec.arguments.items():
            if column == name and (values := Rows(frame.source, frame.kept).argument(argument)):
                return values
        known = frame.source.columns
        raise DataError(
            f"A fit keeps only the columns that it uses, which are {listed(known, 20)}. For "
            f"{name!r}, pass the table as data=.{suggestion(name, known)}"
        )
    if name not in table:
        close = table.index_advice(name) or suggestion(name, table.names)
        raise DataError(f"{name!r} is not a column of the data.{close}")
    return _from_table(frame, name, table)


def _factor_column(frame: ModelFrame, name: str, table: Table | None) -> Column:
    """Return a factor's levels. Unseen ones, predicted as the reference, keep their own labels."""
    factor = frame.spec.factors[name]
    codes = frame.observed_codes(name)
    levels = factor.levels or ()
    if table is None:
        return Column("category", codes, levels)
    written = factor.column(Rows(frame.source, frame.kept), frame.spec.constants)
    if factor.expression.bare and written.dtype == "ordered":  # which has lost its new labels
        written = _from_table(frame, factor.expression.columns[0], table)
    known, unseen = recode(written.coded(), levels)
    if unseen:
        levels = (*levels, *unseen)
        codes = np.where(known == UNMATCHED, recode(written.coded(), levels)[0], codes)
    return Column("category", codes, levels)


def _from_table(frame: ModelFrame, name: str, table: Table) -> Column:
    origins = Rows(frame.source, frame.kept).argument(ORIGIN)
    return Rows(table.snapshot([name], {}), origins.values if origins else frame.kept).column(name)


def _with_missing_restored(rows: Rows, name: str, fill: Fill | None) -> Column:
    """Undo the median of missing="level", which would hide those rows in a band."""
    column = rows.column(name)
    if fill is None or not fill.indicator or fill.value == MISSING:
        return column
    is_missing = rows.column(fill.indicator).values == 1
    if column.dtype == "ordered":
        return column._replace(values=np.where(is_missing, -1, column.values))
    if column.dtype in ("integer", "bool"):
        return column._replace(gaps=is_missing)
    return column._replace(values=np.where(is_missing, np.nan, column.values))


def classified(column: Column, volumes: Floats, bins: int) -> tuple[Indices, list[Label]]:
    """Return each row's level or band, and their labels. Missing values are a level."""
    if column.values.ndim > 1:
        raise DataError("The variable has several columns. Name one with one value for each row.")
    is_missing = column.missing()
    known = np.arange(len(volumes)) if is_missing is None else np.flatnonzero(~is_missing)
    known_codes = known
    labels = list[Label]()
    if len(known):
        column = column.take(known)
        is_labelled = column.dtype in CATEGORICAL
        known_codes, labels = (
            _levels(column) if is_labelled else _bands(column, volumes[known], bins)
        )
    codes = np.full(len(volumes), len(labels))
    codes[known] = known_codes
    return codes, labels + [MISSING] * (is_missing is not None)


def _levels(column: Column) -> tuple[Indices, list[Label]]:
    coded = column.coded()
    used = coded.used_levels()
    levels = used if column.dtype in DECLARED else in_order(used)
    return recode(coded, levels)[0], list(levels)


def _bands(column: Column, volumes: Floats, bins: int) -> tuple[Indices, list[Label]]:
    """Keep few values as they are, and cut many into bands of about equal exposure."""
    _, first_rows, ranks = np.unique(column.values, return_index=True, return_inverse=True)
    if len(first_rows) <= bins:
        return ranks, pd.Index(column.take(first_rows).to_pandas()).tolist()
    codes = equal_weight_bins(ranks, volumes, bins)
    firsts = np.flatnonzero(np.diff(codes[first_rows], prepend=-1))
    lasts = np.append(firsts[1:], len(first_rows)) - 1
    texts = _written(column.take(first_rows[np.concatenate([firsts, lasts])]).to_pandas())
    ends = zip(texts[: len(firsts)], texts[len(firsts) :], strict=True)
    return codes, [" to ".join(dict.fromkeys(pair)) for pair in ends]


def _written(values: Array) -> list[str]:
    """Write the ends of bands, with the fewest digits that keep the bands apart."""
    if values.dtype.kind != "f":
        return pd.Index(values).astype(str).tolist()
    count = len(values) // 2
    for digits in range(3, 18):
        texts = [np.format_float_positional(v, digits, False, False, "-") for v in values]
        if len(set(texts[:count])) == count:
            break
    return texts


def _table(frame: ModelFrame, scored: Scored, codes: Indices, alpha: float) -> pd.DataFrame:
    exposure, actual, expected = totals(scored, codes)
    table = pd.DataFrame({"exposure": exposure, "actual": actual, "expected": expected})
    table = table.assign(actual_rate=actual / exposure, expected_rate=expected / exposure)
    if (scored.y < 0).any() or (expected < 0).any():  # so that a ratio means nothing
        return table
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = actual / expected
        fitted = np.nan_to_num(ratios, posinf=0)[codes] * scored.predicted
        variances, dfs = variances_of_totals(
            residuals=scored.weights * (scored.y - fitted),
            volumes=scored.weights * scored.predicted,
            copies=frame.observations.frequencies_or_ones(),
            clusterings=frame.observations.clusterings,
            levels=codes,
        )
        low, high = _gamma_limits(actual, variances, dfs, alpha) / expected
    return table.assign(ratio=ratios, conf_low=low, conf_high=high)


def _gamma_limits(actual: Floats, variances: Floats, dfs: Floats, alpha: float) -> Floats:
    """Return Fay and Feuer's limits for a total, which for Poisson counts are the exact ones.

    The upper limit allows for one more typical claim, so a level that has none still gets one.
    """
    from scipy.special import gammaincinv, ndtr, stdtrit

    critical_value(alpha)  # refuses a bad alpha
    tail = ndtr(stdtrit(dfs, alpha / 2))
    typical = np.nansum(variances) / actual[~np.isnan(variances)].sum()
    low = variances / actual * gammaincinv(actual**2 / variances, tail)
    mean = actual + typical
    variance = variances + typical**2
    high = variance / mean * gammaincinv(mean**2 / variance, 1 - tail)
    return np.array([np.where((variances == 0) | (actual == 0), actual, low), high])
