"""The missing-indicator method, for ``missing="level"``.

The missing values of a categorical predictor become one more level. Those of a numeric predictor x
are replaced by its median, and the model gains a 0/1 term ``x_missing`` that marks them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import DataError, listed, quoted
from glmnet_bridge.formula.data.columns import CATEGORICAL, CODED, Column, read_column, recode
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source, Table
from glmnet_bridge.formula.evaluate.coarsening import OTHER
from glmnet_bridge.formula.syntax.expressions import Expression, bare_column
from glmnet_bridge.formula.syntax.operators import Factors
from glmnet_bridge.formula.syntax.plan import Plan, columns_of
from glmnet_bridge.formula.terms.factors import Factor


class Fill(NamedTuple):
    """The value that replaces a column's missing values, and the name of their indicator if any."""

    value: Label
    indicator: str = ""

    def applied(self, name: str, column: Column) -> Column:
        if (is_missing := column.missing()) is None:
            return column
        if self.value == MISSING or column.dtype in CODED:
            coded = column.coded()
            levels = tuple(dict.fromkeys((*coded.levels, self.value)))
            known = recode(coded, levels)[0].astype(np.int64)
            codes = np.where(is_missing, levels.index(self.value), known)
            return coded._replace(values=codes, levels=levels)
        if is_missing.all():  # so its type says nothing
            return read_column(name, [self.value]).take(np.zeros(len(is_missing), np.int64))
        if column.dates is not None:
            dated = read_column(name, column.dates.fillna(_in_zone_of(column, self.value)))
            periods = column.exact  # set if the dates stand for pandas Periods
            return dated._replace(exact=periods if periods is None else _periods(dated, periods))
        # `narrow` is a type such as float32, to which the median is rounded like the other values.
        values = np.where(is_missing, np.asarray(self.value, column.narrow or None), column.values)
        dtype = "float" if values.dtype.kind == "f" else column.dtype
        return Column(dtype, values, column.levels, narrow=column.narrow)


def _in_zone_of(column: Column, time: Label) -> Label:
    """Return a date in a column's time zone. An older saved model may not have recorded one."""
    if not isinstance(time, pd.Timestamp):
        return time
    instant = time.tz_localize("UTC") if time.tz is None else time
    return instant.tz_convert(column.dates.tz)


def _periods(column: Column, like: pd.arrays.PeriodArray) -> pd.arrays.PeriodArray:
    return column.dates.to_period(like.freq)


def indicator_of(name: str) -> str:
    return f"{name}_missing"


def filled(source: Source, fills: Mapping[str, Fill]) -> Source:
    """Return the source with its missing values filled, and their indicators added."""
    columns = dict(source.columns)
    for name in fills.keys() & columns.keys():
        if indicator := fills[name].indicator:
            is_missing = columns[name].missing()
            marks = np.zeros(len(source.index), bool) if is_missing is None else is_missing
            columns[indicator] = Column("integer", marks.astype(np.int8))
        columns[name] = fills[name].applied(name, columns[name])
    return replace(source, columns=columns)


def offer_indicators(table: Table, formulas: str) -> tuple[str, ...]:
    """Add to the table each ``x_missing`` that the formulas mention, and return the names x.

    A fitted model's formula includes its indicators, so this lets that formula be fitted again.
    """
    if not formulas:
        return ()
    offered = {indicator_of(name): name for name in table.names if indicator_of(name) in formulas}
    offered = {indicator: name for indicator, name in offered.items() if indicator not in table}
    for indicator, name in offered.items():
        column = table.snapshot([name], {}, lasting=False)
        table.add(
            indicator, filled(column, {name: Fill(MISSING, indicator)}).columns[indicator].values
        )
    return tuple(offered.values())


def fillable(plan: Plan, source: Source) -> list[str]:
    """Name the predictors with missing values, unless a response, offset or grouping uses them."""
    others = columns_of(plan.response + plan.offsets + plan.groups)
    names = (name for name in columns_of(plan.factors) if name not in others)
    return [name for name in names if source.columns[name].missing() is not None]


def learn_fills(plan: Plan, names: list[str], rows: Rows) -> dict[str, Fill]:
    """Return a `Fill` for each of the named columns that has missing values in `rows`."""
    fills = {}
    freq_weights = rows.argument("freq_weights")
    expressions_using = defaultdict(list)
    for factor in plan.factors:
        for name in factor.columns:
            expressions_using[name].append(factor)
    for name in names:
        column = rows.column(name)
        if (is_missing := column.missing()) is None:
            continue
        if is_missing.all() or column.values.ndim > 1:
            what = "missing in every row" if is_missing.all() else "a matrix with missing values"
            raise DataError(f"{name!r} is {what}, so cannot be filled. Leave it out.")
        if _has_own_levels(plan, expressions_using[name], column):
            fills[name] = Fill(MISSING)
        elif column.dtype in CODED - {"ordered"}:
            fills[name] = Fill(MISSING, indicator_of(name))
        else:
            counts = np.ones(rows.n) if freq_weights is None else freq_weights.floats()
            present = np.flatnonzero(~is_missing)
            fills[name] = Fill(_median(column.take(present), counts[present]), indicator_of(name))
    return fills


def _has_own_levels(plan: Plan, expressions_using: list[Expression], column: Column) -> bool:
    """Say whether a column's missing values can be a level, with no need of an indicator.

    A column of labels (`CODED`) needs only one term to use it as a factor. Any other column must be
    a factor in every term, since a level cannot enter arithmetic.
    """
    smoothed = {each for call in plan.smooths for each in call.inputs}
    is_used_as_factor = [
        each.name not in smoothed
        and (each.lumps or (each.bare and (each.wrapper == "C" or column.dtype in CATEGORICAL)))
        for each in expressions_using
    ]
    return any(is_used_as_factor) if column.dtype in CODED else all(is_used_as_factor)


def _median(column: Column, counts: np.ndarray) -> Label:
    order = np.argsort(column.values, kind="stable")
    running = np.cumsum(counts[order])
    low, high = (
        order[np.searchsorted(running, running[-1] / 2, side)] for side in ("left", "right")
    )
    if column.dates is not None:
        return column.dates[low]
    if column.dtype == "ordered":
        return column.levels[column.values[low]]
    first = column.values[low].item()
    second = column.values[high].item()
    return first if first == second or column.dtype == "bool" else (first + second) / 2


def refuse_taken_names(fills: Mapping[str, Fill], table: Table, offered: tuple[str, ...]) -> None:
    for name, fill in fills.items():
        if fill.indicator in table and name not in offered:
            raise DataError(
                f"missing='level' marks the missing values in {name!r} with a column "
                f"{fill.indicator!r}, but the data have one of that name. Rename it."
            )


def with_indicators(plan: Plan, fills: Mapping[str, Fill]) -> Plan:
    """Add each indicator as a term, to every linear predictor that reads its column."""
    by_name = {each.name: each for each in plan.factors}

    def extended(terms: tuple[Factors, ...], predictor: int) -> tuple[Factors, ...]:
        read = [*terms, *(call.factors for call in plan.smooths if call.predictor == predictor)]
        random = (call for call in plan.random if call.predictor == predictor)
        read += [term for call in random for term in call.terms]
        names = columns_of(tuple(by_name[name] for term in read for name in term))
        added = [fills[name].indicator for name in names if name in fills and fills[name].indicator]
        by_name.update({name: bare_column(name) for name in added})
        return tuple(dict.fromkeys([*terms, *((name,) for name in added)]))

    terms = extended(plan.terms, 0)
    further = tuple(
        predictor._replace(terms=extended(predictor.terms, number))
        for number, predictor in enumerate(plan.further, 1)
    )
    factors = tuple(by_name.values())
    return replace(plan, terms=terms, further=further, factors=factors)


def filling_notes(fills: Mapping[str, Fill], factors: Iterable[Factor]) -> list[str]:
    notes = []
    with_level = {
        name
        for factor in factors
        if factor.expression.coarsening != "lump" or MISSING in (factor.levels or ())
        for name in factor.expression.columns
    }
    as_labels = [name for name, fill in fills.items() if not fill.indicator]
    if own := [name for name in as_labels if name in with_level]:
        notes.append(f"Missing values of {listed(own, 20, quoted)} are the level {MISSING}.")
    if pooled := [name for name in as_labels if name not in with_level]:
        notes.append(f"Missing values of {listed(pooled, 20, quoted)} are pooled into {OTHER}.")
    shown = (
        f"{name} = {fill.value:.6g}" if isinstance(fill.value, float) else f"{name} = {fill.value}"
        for name, fill in fills.items()
        if fill.indicator
    )
    if values := ", ".join(shown):
        notes.append(f"Terms ending in _missing compare rows that lack a value with {values}.")
    return notes
