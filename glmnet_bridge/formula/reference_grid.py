"""The grids of values that marginal means and type III tests average over, with equal weights."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Label
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula.data.columns import read_column
from glmnet_bridge.formula.domains import Domain
from glmnet_bridge.formula.frame import ModelFrame
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.spec import DesignSpec, columns_read_by
from glmnet_bridge.formula.terms.factors import Variable
from glmnet_bridge.formula.terms.layout import Layout, grouping_key

#: The values that each variable takes. The grid has every combination of them.
Grid: TypeAlias = Mapping[str, Sequence[Label]]
_MOST_ROWS = 200_000


def typical_values(
    spec: DesignSpec, domains: Mapping[str, Domain], given: Grid
) -> dict[str, Label]:
    """Return each factor's first level, and each numeric variable's mean."""
    values: dict[str, Label] = {}
    indicators = {fill.indicator for fill in spec.fills.values()}
    for name, variable in spec.variables.items():
        if name in indicators:
            continue
        if variable.kind == "categorical":
            values[name] = variable.levels[0]
        elif name not in domains:
            raise DataError(f"{name!r} has several columns. Give them separately, for means.")
        elif (mean := domains[name].mean) is not None:
            values[name] = _as_value(variable, mean)
        elif name in given:
            values[name] = given[name][0]
        else:
            raise DataError(
                f"This file does not hold the mean of {name!r}. Give a value in at=, or pass the "
                "training rows as data= to load()."
            )
    return values


def _as_value(variable: Variable, number: float) -> Label:
    """Turn a number back into a variable's own type. Dates and durations are held as days."""
    if variable.kind != "date":
        return number
    duration = pd.to_timedelta(number, unit="D").round("us")
    if variable.stored.startswith("m8"):
        return duration
    return pd.Timestamp(0, tz="UTC" if variable.zone else None) + duration


def one_row(spec: DesignSpec, values: Mapping[str, Label]) -> ModelFrame:
    """Build a row that has no offset and no random effects, in the first of any absorbed groups."""
    spec = replace(spec, arguments={}, offsets=())
    table = {name: [value] for name, value in values.items()}
    for factor in spec.factors.values():
        if factor.expression.bare and factor.levels:  # as in C(x), which cannot take its mean
            (name,) = factor.expression.columns
            if name in table:
                table[name] = [factor.levels[0]]
    ungrouped = replace(spec, groupings={}, layout=_without_groups(spec.layout))
    frame = rows_to_average(ungrouped, pd.DataFrame(table, index=range(1)))
    codes = {
        grouping_key(term.call.grouping): np.array([0 if term.call.absorbed else term.n_levels])
        for term in spec.layout.grouped
    }
    return replace(frame, spec=spec, _values={**frame._values, **codes})


def _without_groups(layout: Layout) -> Layout:
    return layout._replace(column_names=layout.column_names[: layout.n_fixed], grouped=())


def reference_grid(
    row: Scenario,
    domains: Mapping[str, Domain],
    typical: Mapping[str, Label],
    given: Grid,
    shown: Sequence[str],
) -> Grid:
    """List each variable's levels, or its two values, or else its mean, unless it is `given`."""
    grid: dict[str, Sequence[Label]] = {}
    for name, value in typical.items():
        if levels := row.levels(name):
            grid[name] = levels
        elif row.variable(name).kind == "numeric" and domains[name].two_valued:
            grid[name] = domains[name].low, domains[name].high
        else:
            grid[name] = [value]
    for name in (*shown, *given):
        row.variable(name)  # refuses any other name
        grid.setdefault(name, [0, 1])  # an indicator of missing values, which is otherwise zero
    return grid | dict(given)


def rows_of_grid(row: ModelFrame, grid: Grid, is_additive: bool) -> tuple[Scenario, Floats]:
    """Return rows, and weights whose sum of predictions is the average over the grid.

    If the prediction is a sum of terms, variables that share no term can vary one set at a time.
    The rows are then as many as the sum of those sets' sizes, and not their product.
    """
    sizes = {name: len(values) for name, values in grid.items()}
    varied = [name for name, size in sizes.items() if size > 1]
    sets = _joined_by_terms(row.spec, varied) if is_additive else [varied]
    counts = [math.prod(sizes[name] for name in names) for names in sets]
    if sum(counts) > _MOST_ROWS:
        raise DataError(
            f"The levels of {listed(varied)} have {sum(counts):,} combinations, over the limit of "
            f"{_MOST_ROWS:,}. Hold some fixed with at=, or average over the rows by effect_curve()."
        )
    # The last row has every variable's first value. Each set's rows count it once more.
    weights = np.append(np.repeat(1 / np.array(counts, float), counts), 1 - len(sets))
    codes = {name: np.zeros(len(weights), np.int64) for name in grid}
    start = 0
    for names, count in zip(sets, counts, strict=True):
        for name, own in combinations({name: sizes[name] for name in names}).items():
            codes[name][start : start + count] = own
        start += count
    rows = Scenario.of(row.take(np.zeros(len(weights), np.int64)))
    for name, values in grid.items():
        rows = _with_values(rows, Scenario.of(row), name, values, codes[name])
    return rows, weights


def combinations(sizes: Mapping[str, int]) -> dict[str, Indices]:
    """Return each name's code in every combination of codes. The last name varies fastest."""
    count = math.prod(sizes.values())
    codes = np.indices(tuple(sizes.values())).reshape(len(sizes), count)
    return dict(zip(sizes, codes, strict=True))


def _joined_by_terms(spec: DesignSpec, names: Iterable[str]) -> list[list[str]]:
    """Split variables into sets, so that no term reads two sets."""
    sets = [[name] for name in names]
    for term in spec.layout.terms.values():
        read = set(columns_read_by(spec.factors[factor] for factor in term.factors))
        joined = [name for members in sets if read.intersection(members) for name in members]
        sets = [members for members in sets if read.isdisjoint(members)]
        if joined:
            sets.append(joined)
    return sets


def _with_values(
    rows: Scenario, row: Scenario, name: str, values: Sequence[Label], codes: Indices
) -> Scenario:
    if len(values) == 1:
        return rows.with_value(name, values[0])
    if row.coarse_factor(name) is None:
        column = row.variable(name).conform(read_column(name, list(values)))
        return rows.with_column(name, column.take(codes))
    # The label of a band is no value of its column, so the factor's codes are set instead.
    singles = [row.with_value(name, value).values for value in values]
    by_factor = {key: np.concatenate([one[key] for one in singles]) for key in row.readers(name)}
    return rows.with_factors({key: own[codes] for key, own in by_factor.items()})
