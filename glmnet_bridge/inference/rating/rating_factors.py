"""A model's variables as a tariff has them: each with a list of levels, and a base among them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask
from glmnet_bridge.errors import DataError, check_choice, listed, suggestion
from glmnet_bridge.formula.data.columns import Column, read_column
from glmnet_bridge.formula.data.levels import MISSING, label
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.layout import RandomTerm, grouping_key
from glmnet_bridge.inference.rating.fixed import neutral_level

_MOST_VALUES = 100  # of a number, for each to have its own row
_QUANTILES = np.linspace(0, 1, 21)

Base: TypeAlias = str | Mapping[str, Label]
Grids: TypeAlias = Mapping[str, Sequence[Label]] | None


class RatingFactor(NamedTuple):
    """A variable or a grouping.

    `values` has what some of the formula's factors are at each level, and `codes` each row's level.
    A random grouping's `base` is one past its last level: a group whose effects are zero.
    """

    name: str
    levels: list[Label]
    values: dict[str, Array]
    codes: Indices
    base: int = 0
    grouping: RandomTerm | None = None

    @property
    def is_random(self) -> bool:
        return self.grouping is not None and not self.grouping.call.absorbed


def rating_factors(rows: Scenario, volumes: Floats, base: Base, at: Grids) -> list[RatingFactor]:
    """Return the rating factors in the order of the formula. `volumes` is each row's exposure."""
    if not isinstance(base, Mapping):
        check_choice("base", base, ("largest", "reference"))
    if not isinstance(at, Mapping | None):
        raise TypeError(
            "at must map numeric predictors to lists of values, as in {'age': [20, 40]}."
        )
    chosen = base if isinstance(base, Mapping) else {}
    grids = dict(at or {})
    missing_by_name = {
        name: is_missing
        for name, fill in rows.spec.fills.items()
        if fill.indicator in rows.spec.factors and (is_missing := rows.gaps(name)) is not None
    }
    known_volumes = {name: volumes * ~is_missing for name, is_missing in missing_by_name.items()}
    factors = [
        _of_variable(rows, name, readers, known_volumes.get(name, volumes), grids, chosen.get(name))
        for name, readers in readers_by_variable(rows).items()
    ]
    if grids:
        raise DataError(
            f"at= is for the model's numeric predictors, and {listed(grids)} is not one."
            f"{suggestion(next(iter(grids)), {factor.name for factor in factors} - grids.keys())}"
        )
    factors += _groupings(rows, {factor.name for factor in factors})
    names = [factor.name for factor in factors if not factor.is_random]
    if unknown := [name for name in chosen if name not in names]:
        raise DataError(
            f"base= can choose a level of {listed(names, 20) or 'no variable'}, but not of "
            f"{unknown[0]!r}.{suggestion(unknown[0], names)}"
        )
    based = {
        factor.name: factor._replace(
            base=_base(rows, factor, known_volumes.get(factor.name, volumes), base)
        )
        for factor in factors
    }
    for name in missing_by_name.keys() & based.keys():
        indicator = based.pop(rows.spec.fills[name].indicator).name
        based[name] = _with_missing(based[name], rows, indicator, missing_by_name[name])
    return list(based.values())


def _with_missing(
    factor: RatingFactor, rows: Scenario, indicator: str, is_missing: Mask
) -> RatingFactor:
    """Make the rows whose number was filled in a level of their own."""
    count = len(factor.levels)
    first = [int(is_missing.argmax())]
    values = {
        key: np.concatenate([by_level, rows.values[key][first]])
        for key, by_level in factor.values.items()
    }
    values[indicator] = 1.0 * (np.arange(count + 1) == count)
    codes = np.where(is_missing, count, factor.codes)
    return factor._replace(levels=[*factor.levels, MISSING], values=values, codes=codes)


def readers_by_variable(rows: Scenario) -> dict[str, dict[str, Factor]]:
    """Gather the factors that read one column under its name. Any other stands for itself."""
    readers: dict[str, dict[str, Factor]] = {}
    for key, factor in rows.spec.factors.items():
        columns = factor.expression.columns
        readers.setdefault(columns[0] if len(columns) == 1 else key, {})[key] = factor
    return readers


def _of_variable(
    rows: Scenario,
    name: str,
    readers: dict[str, Factor],
    volumes: Floats,
    grids: dict[str, Sequence[Label]],
    base: Label,
) -> RatingFactor:
    """Take this variable's entry, if it has one, out of `grids`."""
    if all(factor.levels is not None for factor in readers.values()):
        return _of_levels(rows, name, readers)
    is_raw = name in rows.source.columns
    column = rows.source.columns[name] if is_raw else Column("float", rows.values[name])
    if column.values.ndim > 1:
        raise DataError(
            f"{name!r} has several columns, so no levels to list. Give them separately."
        )
    if is_raw and rows.spec.inputs[name].kind == "categorical":
        _, first_rows, codes = np.unique(column.values, return_index=True, return_inverse=True)
        levels = pd.Index(column.take(first_rows).to_pandas()).tolist()
        return RatingFactor(name, levels, {k: rows.values[k][first_rows] for k in readers}, codes)
    grid = tabulated_values(name, column, volumes, grids.pop(name, None), base)
    values = evaluated(rows, name, readers, grid) if is_raw else {name: grid.floats()}
    return RatingFactor(name, value_labels(grid), values, nearest_points(grid, column))


def value_labels(grid: Column) -> list[Label]:
    return [_whole(level) for level in pd.Index(grid.to_pandas()).tolist()]


def nearest_points(grid: Column, column: Column) -> Indices:
    points = grid.floats()
    return np.searchsorted((points[1:] + points[:-1]) / 2, column.floats())


def _of_levels(rows: Scenario, name: str, readers: dict[str, Factor]) -> RatingFactor:
    """List a factor's levels or, for several factors of one column, the pairings that occur."""
    levels = [factor.levels or () for factor in readers.values()]
    if len(readers) == 1:
        (key,) = readers
        values = {key: np.arange(len(levels[0]))}
        return RatingFactor(name, list(levels[0]), values, rows.values[key].astype(np.int64))
    table = np.column_stack([rows.values[key] for key in readers])
    cells, codes = np.unique(table, axis=0, return_inverse=True)
    names: list[Label] = [
        " & ".join(label(factor_levels[at]) for factor_levels, at in zip(levels, cell, strict=True))
        for cell in cells
    ]
    return RatingFactor(name, names, dict(zip(readers, cells.T.copy(), strict=True)), codes.ravel())


def tabulated_values(
    name: str, column: Column, volumes: Floats, requested: Sequence[Label] | None, base: Label
) -> Column:
    """Return the values at which to tabulate a number or a date, in rising order."""
    values = (
        _default_grid(column, volumes)
        if requested is None
        else pd.Index(np.ravel(np.asarray(requested))).tolist()
    )
    grid = read_column(name, [*values, *[base] * (base is not None)])
    is_alike = grid.dtype in (("date",) if column.dtype == "date" else ("float", "integer"))
    if not (is_alike and len(grid.values) and np.isfinite(grid.values).all()):
        kind = "dates" if column.dtype == "date" else "numbers"
        raise DataError(f"The values of {name!r} in at= and base= must be {kind}, none missing.")
    return grid.take(np.unique(grid.values, return_index=True)[1])


def _default_grid(column: Column, volumes: Floats) -> list[Label]:
    """Return every value if they are few, or else the ends and round numbers near the quantiles."""
    _, first_rows, ranks = np.unique(column.values, return_index=True, return_inverse=True)
    if len(first_rows) <= _MOST_VALUES:
        return pd.Index(column.take(first_rows).to_pandas()).tolist()
    running = np.cumsum(np.bincount(ranks, volumes))
    marks = np.searchsorted(running, _QUANTILES[1:-1] * running[-1])
    grid = column.take(first_rows[np.unique([0, *marks, len(first_rows) - 1])])
    if grid.dates is not None:
        return list(grid.dates)
    points = grid.floats()
    gaps = np.minimum(np.diff(points)[1:], np.diff(points)[:-1])
    digits = (-np.floor(np.log10(gaps))).astype(int).tolist()
    return [points[0], *map(round, points[1:-1].tolist(), digits), points[-1]]


def evaluated(
    rows: Scenario, name: str, readers: Mapping[str, Factor], column: Column
) -> dict[str, Array]:
    """Return the factors that read a variable, at some values of it."""
    rows.spec.require_row_wise(readers.values())
    source = rows.source.take(np.zeros(len(column.values), np.int64))
    columns = {**source.columns, name: rows.spec.inputs[name].conform(column)}
    at_values = Rows(replace(source, columns=columns))
    return {
        key: factor.values(at_values, rows.spec.constants, True) for key, factor in readers.items()
    }


def _whole(value: Label) -> Label:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _groupings(rows: Scenario, taken: set[str]) -> list[RatingFactor]:
    by_key: dict[str, RatingFactor] = {}
    for term in rows.spec.layout.grouped:
        name = term.call.grouping
        key = grouping_key(term.call.grouping)
        index = rows.spec.groupings[name].index
        levels = [":".join(map(label, parts)) for parts in index] if index.nlevels > 1 else [*index]
        shown = term.call.name if taken.issuperset(term.call.groups) else name
        values = {key: np.arange(term.n_levels + 1)}
        by_key.setdefault(key, RatingFactor(shown, levels, values, rows.values[key], 0, term))
    return list(by_key.values())


def _base(rows: Scenario, factor: RatingFactor, volumes: Floats, base: Base) -> int:
    count = len(factor.levels)
    if factor.is_random:
        return count
    if isinstance(base, Mapping) and factor.name in base:
        return find_level(rows, factor, base[factor.name])
    if (neutral := neutral_level(rows, factor.values)) is not None:
        return neutral
    if base != "reference":
        return int(np.bincount(factor.codes, volumes, count).argmax())
    key, *others = factor.values
    formula_factor = None if others else rows.spec.factors.get(key)
    is_treatment = (
        formula_factor is not None
        and formula_factor.levels is not None
        and formula_factor.contrast.kind == "treatment"
    )
    return formula_factor.contrast.reference if formula_factor is not None and is_treatment else 0


def find_level(rows: Scenario, factor: RatingFactor, level: Label) -> int:
    """Find a level by its value, by its label or, for bands, by a value in it."""
    if level in factor.levels:
        return factor.levels.index(level)
    labels = list(map(label, factor.levels))
    if label(level) in labels:
        return labels.index(label(level))
    variable = rows.spec.variables.get(factor.name)
    if variable is not None and variable.kind != "categorical" and not isinstance(level, str):
        readers = {key: rows.spec.factors[key] for key in factor.values}
        at_level = evaluated(rows, factor.name, readers, read_column(factor.name, [level]))
        matches = np.all([factor.values[key] == at_level[key] for key in readers], axis=0)
        if matches.ndim == 1 and matches.any():
            return int(matches.argmax())
    raise DataError(
        f"{level!r} is not a level of {factor.name!r}, which has {listed(factor.levels)}."
        f"{suggestion(level, factor.levels)}"
    )
