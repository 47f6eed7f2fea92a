"""The rows of a fit as they would be if some raw variables had other values."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.formula.data.arguments import Role, declaration_of
from glmnet_bridge.formula.data.columns import Column, read_column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.frame import ModelFrame
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.terms.factors import Factor, Variable
from glmnet_bridge.formula.terms.layout import assemble
from glmnet_bridge.linalg.design import Design

_PROBED_ROWS = 3
_PROBED_POINTS = 257


@dataclass(frozen=True, eq=False)
class Scenario:
    """Rows without gaps. A change computes again only the factors that read what changed."""

    spec: DesignSpec
    source: Source
    values: Mapping[str, Array]
    offset: Floats | None

    @classmethod
    def of(cls, frame: ModelFrame) -> "Scenario":
        whole = frame if frame.kept is None else frame.take(slice(None))
        return cls(frame.spec, whole.source, whole._values, whole.offset)

    def design(self) -> Design:
        return assemble(self.spec.layout, self.values, Rows(self.source), any_size=True)

    def variable(self, name: str) -> Variable:
        """Return a variable of the terms, and refuse any other name."""
        known = self.spec.variables
        if isinstance(name, str) and name not in known and name in self.spec.groupings:
            way_out = "See the fit's random_effects or fixed_effects"
            if (strata := self.spec.layout.strata) and name == strata.call.grouping:
                way_out = "To compare strata, give survival() a row in each, or pass it as by="
            raise DataError(f"{name!r} is a grouping, and not a variable of the model. {way_out}.")
        if not isinstance(name, str) or name not in known:
            raise DataError(
                f"{name!r} is not a variable of the model, which has {listed(known, 20) or 'none'}."
                f"{suggestion(name, known)}"
            )
        for factor in self.readers(name).values():
            if factor.expression.bare and factor.levels and known[name].kind != "categorical":
                # As in C(x) + x:z, where x can take no value between its levels.
                return known[name]._replace(kind="categorical", levels=factor.levels)
        return known[name]

    def coarse_factor(self, name: str) -> Factor | None:
        """Return the band() or lump() of a variable, if the model knows it by nothing else."""
        readers = list(self.readers(name).values())
        if not readers or self.feeds_offset(name):
            return None
        first = readers[0]
        function = first.expression.coarsening
        if function is None or function in self.spec.constants:  # the caller's own, of that name
            return None
        is_only_view = all(
            factor.expression.code == first.expression.code and factor.levels == first.levels
            for factor in readers
        )
        return first if is_only_view else None

    def levels(self, name: str) -> tuple[Label, ...]:
        """Return a variable's levels as the summary has them, reference first, if it has any."""
        variable = self.variable(name)
        if (coarse := self.coarse_factor(name)) is not None:
            levels = coarse.levels or ()
            reference = _reference_of(coarse)
        else:
            levels = variable.levels
            readers = self.readers(name).values()
            lumped = [factor for factor in readers if factor.expression.coarsening == "lump"]
            if not lumped or any(factor.expression.bare for factor in readers):
                return levels
            reference = _reference_of(lumped[0])
        return tuple(sorted(levels, key=lambda level: level != reference))

    def numbers(self, name: str) -> Floats:
        """Return a numeric variable, or a date as days."""
        return self.source.columns[name].floats()

    def is_computed_with(self, name: str) -> bool:
        """Say whether a variable goes through some function, which may have a limited domain."""
        bare = all(factor.expression.bare for factor in self.readers(name).values())
        return not bare or self.feeds_offset(name)

    def with_value(self, name: str, value: object) -> "Scenario":
        """Give every row the same value of a variable, as the data or the summary write it."""
        is_offset = name not in self.spec.variables and self.feeds_offset(name)
        variable = self.spec.inputs.get(name) if is_offset else self.variable(name)
        if not pd.api.types.is_scalar(value) or pd.isna(value):
            raise DataError(f"{name!r} must be set to one value at a time; got {value!r}.")
        coarse = self.coarse_factor(name)
        if coarse is not None and coarse.levels and value in coarse.levels:
            # A label such as "(other)" or "25 to <40" is no value of the column.
            codes = np.full(len(self.source.index), coarse.levels.index(value))
            return self.with_factors(dict.fromkeys(self.readers(name), codes))._without_gaps(name)
        column = read_column(name, [value])
        column = column if variable is None else variable.conform(column)
        rows = self._with_one(name, column)
        for owner, fill in self.spec.fills.items():  # a value is given, or missing and filled
            if name == fill.indicator and value and owner in self.source.columns:
                filled = self.spec.inputs[owner].conform(read_column(owner, [fill.value]))
                return rows._with_one(owner, filled)
        return rows._without_gaps(name)

    def gaps(self, name: str) -> Mask | None:
        """Mark the rows whose value of a variable was filled in, if an indicator says so."""
        indicator = self._indicator(name)
        return None if indicator is None else self.numbers(indicator) == 1

    def _indicator(self, name: str) -> str | None:
        fill = self.spec.fills.get(name)
        return fill.indicator if fill and fill.indicator in self.source.columns else None

    def _without_gaps(self, name: str) -> "Scenario":
        indicator = self._indicator(name)
        return self if indicator is None else self._with_one(indicator, read_column(indicator, [0]))

    def _with_one(self, name: str, column: Column) -> "Scenario":
        return self.with_column(name, column.take(np.zeros(len(self.source.index), np.int64)))

    def with_number(self, name: str, number: float) -> "Scenario":
        """Give every row the same value of a numeric variable, or of a date in days."""
        if self.source.columns[name].dates is None:
            return self.with_value(name, number)
        return self.with_numbers(name, np.full(len(self.source.index), number))._without_gaps(name)

    def with_numbers(self, name: str, numbers: Floats) -> "Scenario":
        """Give each row its own value of a numeric variable, or of a date in days."""
        return self.with_column(name, self.source.columns[name].with_numbers(numbers))

    def with_factors(self, values: Mapping[str, Array]) -> "Scenario":
        """Give some factors other numbers or codes, whatever the variables that they read."""
        return replace(self, values={**self.values, **values})

    def shuffled(self, name: str, order: Array) -> "Scenario":
        """Give each row the value of a variable that the row at `order` has."""
        rows = self.with_column(name, self.source.columns[name].take(order))
        return rows.shuffled(marks, order) if (marks := self._indicator(name)) else rows

    def evaluate(self, factor: Factor, name: str, at: Indices, column: Column) -> Floats:
        """Return a factor's columns on some rows, with a variable replaced."""
        source = self.source.take(at)
        rows = Rows(replace(source, columns={**source.columns, name: column}))
        return factor.values(rows, self.spec.constants, any_size=True).reshape(len(at), -1) * 1.0

    def probe(self, factor: Factor, name: str, at: Indices, numbers: Floats) -> Floats:
        """Do as `evaluate` does, with numbers or a date's days."""
        column = self.source.columns[name].take(at).with_numbers(numbers)
        return self.evaluate(factor, name, at, column)

    def sharpness(self, name: str) -> float:
        """Return how much of a term's steepest rise is left in a far narrower stretch.

        That is all of a step, a sixteenth of the root of a zero, and 1/256 of a finite slope.
        """
        numbers = self.numbers(name)
        rows = np.linspace(0, len(numbers) - 1, _PROBED_ROWS).astype(np.int64)
        ends = float(numbers.min()), float(numbers.max())
        return max(
            self._sharpness(factor, name, row, *ends)
            for factor in self.readers(name).values()
            for row in rows[: 1 if len(factor.expression.columns) == 1 else None]
        )

    def _sharpness(self, factor: Factor, name: str, row: int, low: float, high: float) -> float:
        """Zoom in on the steepest rise three times, and compare the last two heights."""
        heights = []
        for _ in range(4):
            grid = np.linspace(low, high, _PROBED_POINTS)
            try:
                values = self.probe(factor, name, np.full(_PROBED_POINTS, row), grid)
            except DataError:  # this row cannot take the others' values
                return 0.0
            rises = np.abs(np.diff(values, axis=0)).max(axis=1)
            steepest = int(rises.argmax())
            low, high = grid[steepest : steepest + 2]
            heights.append(rises[steepest])
        return float(heights[-1] / heights[-2]) if min(heights[-2:]) > 1e-6 * heights[0] else 0.0

    def readers(self, name: str) -> dict[str, Factor]:
        """Return the factors that are computed from a variable."""
        factors = self.spec.factors.items()
        return {key: factor for key, factor in factors if name in factor.expression.columns}

    def feeds_offset(self, name: str) -> bool:
        offsets = self.spec.offsets
        return bool(self._arguments(name)) or any(name in f.expression.columns for f in offsets)

    def _arguments(self, name: str) -> list[str]:
        """List the offset arguments that a variable's name stands for.

        An argument that was given as values goes by its own name, unless a column has that.
        """
        arguments = []
        for argument, column in self.spec.arguments.items():
            if declaration_of(argument).role is not Role.OFFSET:
                continue
            goes_by_own_name = column is None and name not in self.spec.inputs
            if column == name or (goes_by_own_name and argument == name):
                arguments.append(argument)
        return arguments

    def per_unit(self) -> tuple["Scenario", Floats]:
        """Return the scenario with one unit of exposure in each row, and the actual exposures."""
        spec = self.spec.per_unit("per=")
        exposures = np.exp(self.spec.log_exposure(Rows(self.source)))
        arguments = self.source.arguments.items()
        kept = {name: column for name, column in arguments if name in spec.arguments}
        source = replace(self.source, arguments=kept)
        return Scenario(spec, source, self.values, spec.offset_of(Rows(source))), exposures

    def with_column(self, name: str, column: Column) -> "Scenario":
        """Replace a variable, and compute again the factors and the offset that read it."""
        spec = self.spec
        readers = self.readers(name)
        spec.require_row_wise(readers.values())
        named = dict.fromkeys(self._arguments(name), column)
        columns = {**self.source.columns, name: column}
        arguments = self.source.arguments | named
        rows = Rows(replace(self.source, columns=columns, arguments=arguments))
        changed = {key: each.values(rows, spec.constants, True) for key, each in readers.items()}
        offset = spec.offset_of(rows) if self.feeds_offset(name) else self.offset
        return Scenario(spec, rows.source, {**self.values, **changed}, offset)


def _reference_of(factor: Factor) -> Label:
    position = factor.contrast.reference if factor.contrast.kind == "treatment" else 0
    return factor.levels[position] if factor.levels else None
