"""One rating table for the product of two log-linear models.

Each model is tabulated on the same levels and the same base, and the tables are multiplied. A
variable that both read has the coarsest levels that tell apart all that either does.

Severity is modelled given the counts, so the two models' errors are uncorrelated. The distances
from a log relativity to its limits therefore add in squares (Zou and Donner 2008, Construction of
confidence limits about effect measures).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula.data.columns import Column, read_column
from glmnet_bridge.formula.data.levels import MISSING, label
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.inference.rating.rating_factors import (
    Base,
    Grids,
    RatingFactor,
    evaluated,
    find_level,
    nearest_points,
    rating_factors,
    readers_by_variable,
    tabulated_values,
    value_labels,
)
from glmnet_bridge.inference.rating.relativities import index_by_variable, level_index

PARTS = "frequency", "severity"


class RatedRows(NamedTuple):
    """A model's training rows, and their exposures."""

    rows: Scenario
    volumes: Floats


def common_factors(
    frequency: RatedRows, severity: RatedRows, base: Base, at: Grids
) -> tuple[list[RatingFactor], list[RatingFactor]]:
    """Return each model's rating factors, with the same levels and base for those they share."""
    if not isinstance(at, Mapping | None):
        raise TypeError(
            "at must map numeric predictors to lists of values, as in {'age': [20, 40]}."
        )
    parts = frequency, severity
    readers = [readers_by_variable(part.rows) for part in parts]
    shared = [name for name in readers[0] if name in readers[1] and _is_raw(name, parts)]
    chosen = base if isinstance(base, Mapping) else {}
    grids = at or {}
    by_name = [_own_factors(part, base, grids, shared) for part in parts]
    for argument, names in ("base", chosen), ("at", grids):
        known = [*by_name[0], *by_name[1]]
        if unknown := [name for name in names if name not in known]:
            raise DataError(
                f"{argument}= names {unknown[0]!r}, but the variables are "
                f"{listed(dict.fromkeys(known), 20)}.{suggestion(unknown[0], known)}"
            )

    first, second = by_name
    for name in [name for name in first if name in second]:
        if name in shared:
            variable = _SharedVariable(name, parts, (first[name], second[name]))
            first[name], second[name] = variable.factors(base, grids.get(name))
        elif first[name].is_random and second[name].is_random:
            continue  # both are against a typical group
        elif first[name].levels == second[name].levels and not _has_random(first, second, name):
            second[name] = second[name]._replace(base=first[name].base)
        else:  # no levels suit both, so each keeps a table of its own
            second[name] = second[name]._replace(name=f"{name} (severity)")

    # In one order, so that an interaction has one name.
    order = list(dict.fromkeys([*first, *second]))
    return list(first.values()), [second[name] for name in order if name in second]


def multiplied(frequency: pd.DataFrame, severity: pd.DataFrame) -> pd.DataFrame:
    """Multiply two rating tables. A model that lacks a table has relativities of 1 there."""
    tables = [
        {name: own.droplevel(0) for name, own in table.groupby(level=0, sort=False)}
        for table in (frequency, severity)
    ]
    names = dict.fromkeys([*tables[0], *tables[1]])
    joint = {name: _multiplied([own.get(name) for own in tables]) for name in names}
    index = index_by_variable({name: table.index for name, table in joint.items()})
    return pd.concat(joint.values(), ignore_index=True).set_axis(index)


def _multiplied(tables: Sequence[pd.DataFrame | None]) -> pd.DataFrame:
    present = [table for table in tables if table is not None]
    levels = level_index(list(dict.fromkeys(level for table in present for level in table.index)))
    joint = pd.DataFrame(dict.fromkeys(PARTS, 1.0), levels)
    squares = np.zeros((len(levels), 2))
    for part, table in zip(PARTS, tables, strict=True):
        if table is None:
            continue
        # A group without claims has the typical severity, and no interval of its own.
        joint[part] = table["relativity"].reindex(levels, fill_value=1.0)
        limits = table[["conf_low", "conf_high"]].reindex(levels).to_numpy()
        with np.errstate(divide="ignore", invalid="ignore"):
            squares += np.log(limits / joint[[part]].to_numpy()) ** 2
    relativity = joint["frequency"] * joint["severity"]
    joint.insert(0, "relativity", relativity)
    joint.insert(1, "conf_low", relativity / np.exp(np.sqrt(squares[:, 0])))
    joint.insert(2, "conf_high", relativity * np.exp(np.sqrt(squares[:, 1])))
    return joint.assign(exposure=np.nan if tables[0] is None else tables[0]["exposure"])


def _is_raw(name: str, parts: Sequence[RatedRows]) -> bool:
    indicators = {fill.indicator for part in parts for fill in part.rows.spec.fills.values()}
    return name not in indicators and all(name in part.rows.source.columns for part in parts)


def _has_random(
    first: Mapping[str, RatingFactor], second: Mapping[str, RatingFactor], name: str
) -> bool:
    return first[name].is_random or second[name].is_random


def _own_factors(
    part: RatedRows, base: Base, grids: Mapping[str, Sequence[Label]], shared: Sequence[str]
) -> dict[str, RatingFactor]:
    """Return a model's factors, with the user's choices for those that it does not share."""
    names = {*readers_by_variable(part.rows), *part.rows.spec.groupings}.difference(shared)
    if isinstance(base, Mapping):
        base = {name: level for name, level in base.items() if name in names}
    own_grids = {name: grid for name, grid in grids.items() if name in names}
    factors = rating_factors(part.rows, part.volumes, base, own_grids)
    return {factor.name: factor for factor in factors}


class _SharedVariable:
    """A column that both models read, and their `own` rating factors of it.

    Each joint level is known by one raw value in it, at which both models are evaluated.
    """

    def __init__(self, name: str, parts: Sequence[RatedRows], own: Sequence[RatingFactor]) -> None:
        self.name = name
        self.parts = parts
        self.own = own
        self.readers = [readers_by_variable(part.rows)[name] for part in parts]
        rows, self.volumes = parts[0]
        self.column = rows.source.columns[name]
        self.is_missing = np.zeros(len(self.volumes), bool)
        if MISSING in own[0].levels:
            self.is_missing = own[0].codes == own[0].levels.index(MISSING)

    def factors(self, base: Base, grid: Sequence[Label] | None) -> list[RatingFactor]:
        chosen = base.get(self.name) if isinstance(base, Mapping) else None
        if self._is_numeric():
            points = tabulated_values(self.name, self.column, self._known_volumes, grid, chosen)
            codes = nearest_points(points, self.column)
            levels = value_labels(points)
        elif grid is not None:
            raise DataError(
                f"at= is for numeric predictors, and both models read {self.name!r} as levels."
            )
        else:
            points, codes, levels = self._common_levels()
        values = [self._values(number, points) for number in range(len(self.parts))]
        if self.is_missing.any():
            codes = np.where(self.is_missing, len(levels), codes)
            levels = [*levels, MISSING]
        values = [
            self._completed(number, own, len(points.values)) for number, own in enumerate(values)
        ]

        frequency = RatingFactor(self.name, levels, values[0], codes)
        position = self._base(frequency, values, base, chosen)
        unused_codes = np.zeros(len(self.parts[1].volumes), np.int64)
        severity = RatingFactor(self.name, levels, values[1], unused_codes)
        return [frequency._replace(base=position), severity._replace(base=position)]

    @property
    def _known_volumes(self) -> Floats:
        return self.volumes * ~self.is_missing

    def _is_numeric(self) -> bool:
        """Say whether either model reads the column as a number, and neither as labels."""
        if any(part.rows.spec.inputs[self.name].kind == "categorical" for part in self.parts):
            return False
        return any(factor.levels is None for own in self.readers for factor in own.values())

    def _values(self, number: int, points: Column) -> dict[str, Array]:
        """Return what one model's factors are at some raw values."""
        try:
            return evaluated(self.parts[number].rows, self.name, self.readers[number], points)
        except DataError as error:
            raise DataError(
                f"The {PARTS[number]} has no relativity for some values of {self.name!r}, as when "
                f"a level has no claims. Merge that with another by band() or lump(). {error}"
            ) from error

    def _common_levels(self) -> tuple[Column, Indices, list[Label]]:
        """Return a value in each cell of the models' levels, each row's cell, and the labels."""
        known = np.flatnonzero(~self.is_missing)
        _, firsts, ranks = np.unique(self.column.values[known], True, True)
        distinct = self.column.take(known[firsts])
        values = [self._values(number, distinct) for number in range(len(self.parts))]
        table = np.column_stack([each for own in values for each in own.values()])
        _, examples, cells = np.unique(table, axis=0, return_index=True, return_inverse=True)
        codes = np.zeros(len(self.is_missing), np.int64)
        codes[known] = cells.ravel()[ranks]

        points = distinct.take(examples)
        namings = []
        for readers, own in zip(self.readers, values, strict=True):
            for key, factor in readers.items():
                if factor.levels is None:
                    return points, codes, value_labels(points)
                namings.append((factor, [factor.levels[code] for code in own[key][examples]]))
        return points, codes, _cell_labels(namings)

    def _completed(self, number: int, values: dict[str, Array], count: int) -> dict[str, Array]:
        """Add a model's indicator of missing values, and its entries for those rows."""
        own = self.own[number]
        values = {key: values.get(key, np.zeros(count)) for key in own.values}
        if not self.is_missing.any():
            return values
        if MISSING in own.levels:
            at = [own.levels.index(MISSING)]
            of_missing = {key: by_level[at] for key, by_level in own.values.items()}
        elif self.name in self.parts[number].rows.spec.fills:  # which lump() has pooled
            of_missing = self._values(number, read_column(self.name, [MISSING]))
        else:
            raise DataError(
                f"The severity has no relativity for missing values of {self.name!r}. Fit it with "
                "missing='level', to claims that have some."
            )
        return {key: np.concatenate([values[key], of_missing[key]]) for key in values}

    def _base(
        self, joint: RatingFactor, values: Sequence[dict[str, Array]], base: Base, chosen: Label
    ) -> int:
        count = len(joint.levels)
        volumes = np.bincount(joint.codes, self._known_volumes, count)
        if base == "reference":
            own = self.own[0]
            is_reference = np.bincount(joint.codes, own.codes == own.base, count) > 0
            return int(is_reference.argmax())
        if chosen is None:
            return int(volumes.argmax())
        if label(chosen) in map(label, joint.levels) or isinstance(chosen, str):
            return find_level(self.parts[0].rows, joint, chosen)
        is_match = np.ones(count, bool)
        for number, by_key in enumerate(values):
            for key, at_chosen in self._values(number, read_column(self.name, [chosen])).items():
                is_match &= by_key[key] == at_chosen
        if not is_match.any():
            raise DataError(f"{chosen!r} lies in no level of {self.name!r} that has any rows.")
        return int(is_match.argmax())


def _cell_labels(namings: Sequence[tuple[Factor, list[Label]]]) -> list[Label]:
    """Name cells by the factor that tells them all apart, or else by all the factors."""
    for _, labels in namings:
        if len(set(labels)) == len(labels):
            return labels
    cells = zip(*(labels for _, labels in namings), strict=True)
    if all(factor.expression.coarsening == "band" for factor, _ in namings):
        return _overlaps_of_bands([list(map(str, cell)) for cell in cells])
    return [" & ".join(dict.fromkeys(map(label, cell))) for cell in cells]


def _overlaps_of_bands(cells: Sequence[Sequence[str]]) -> list[Label]:
    """Label the overlaps, in rising order, as bands are: "25 to <40" and ">=30" as "30 to <40".

    A cell begins where a band that the cell before was not in begins, and ends likewise.
    """
    labels: list[Label] = []
    for at, bands in enumerate(cells):
        starts = [band for band in bands if at and band not in cells[at - 1]]
        ends = [band for band in bands if at + 1 < len(cells) and band not in cells[at + 1]]
        low = starts[0].partition(" to ")[0].removeprefix(">=") if starts else ""
        high = ends[0].rpartition(" to ")[2] if ends else ""
        if not low:
            labels.append(high if high.startswith("<") else f"<={high}")
        elif not high:
            labels.append(low if low.startswith(">") else f">={low}")
        else:
            labels.append(f"{low} to {high.removeprefix('<=')}")
    return labels
