"""The values at which each term is drawn, and its estimates there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.levels import plain_level
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.smooths import SmoothTerm
from glmnet_bridge.inference.effects.terms import term_estimates
from glmnet_bridge.results.results import Results

_POINTS = {1: 200, 2: 50}  # along a number, by how many of them a term has
_MOST_LEVELS = 200


class Axis(NamedTuple):
    """A `grid` of numbers, or of positions among `levels`, and the same for the rows `observed`."""

    name: str
    grid: Array
    observed: Array
    levels: Sequence[str] | None = None
    is_date: bool = False


class TermGrid(NamedTuple):
    """Estimates, errors and df by free predictor and then by axis, or the `reason` for none."""

    title: str
    axes: Sequence[Axis] = ()
    estimates: Floats = np.empty(0)
    errors: Floats = np.empty(0)
    dfs: Floats = np.empty(0)
    reason: str = ""
    multiplies: str | None = None  # the variable whose coefficient this is
    predictor: int = 0  # which linear predictor, if each has its own terms


class TermGrids:
    """The terms of a fit that has its rows. Those that read the same variables are added up."""

    def __init__(self, fit: Results) -> None:
        self._fit = fit
        self._frame = fit._rows().representative_rows()
        self._rows = Scenario.of(self._frame)
        counts = self._frame.observations.frequencies_or_ones()
        self._means = self._frame.design.transpose_matvec(counts / counts.sum())

    def of(self, names: Sequence[str]) -> Iterator[TermGrid]:
        spec = self._fit._spec
        groups = dict[tuple[int, frozenset[str]], list[str]]()
        for name, term in spec.layout.parametric_terms.items():
            if term.factors and term.positions:
                groups.setdefault((term.predictor, frozenset(self._variables(name))), []).append(
                    name
                )
        smooths = (term for term in spec.layout.smooths if term.call.name in names)
        yield from map(self._smooth, smooths)
        yield from (self._parametric(group) for group in groups.values() if set(group) & set(names))

    def _variables(self, term: str) -> list[str]:
        spec = self._fit._spec
        read = (spec.factors[name].expression.columns for name in spec.terms[term].factors)
        return list(dict.fromkeys(name for columns in read for name in columns))

    def _smooth(self, term: SmoothTerm) -> TermGrid:
        call = term.call
        count = _POINTS[len(term.call.inputs)]
        axes = list(map(self._factor_axis, call.inputs, call.periods, [count] * 2))
        if term.levels is not None and call.by is not None:
            axes.append(self._factor_axis(call.by, None, count))
        grids = _crossed([axis.grid for axis in axes])
        values = dict(zip((axis.name for axis in axes), grids, strict=True))
        varies = call.by is not None and term.levels is None
        if varies:
            values[str(call.by)] = np.ones(len(grids[0]))
        rows = self._copies(len(grids[0])).with_factors(values)
        columns = np.array(term.positions)
        matrix = rows.design().select(columns).to_dense()
        means = None if varies else np.where(np.isin(self._all, columns), 0, self._means)
        grid = self._estimated(call.name, axes, columns, matrix, means)
        return grid._replace(multiplies=call.by if varies else None)

    def _parametric(self, names: list[str]) -> TermGrid:
        terms = self._fit._spec.terms
        title = " + ".join(names)
        variables = self._variables(names[0])
        sources = [self._rows.source.columns[name] for name in variables]
        if len(variables) > 2 or any(source.values.ndim > 1 for source in sources):
            return TermGrid(title, reason="More than two variables")
        n_numbers = sum(not self._has_reference_level(name) for name in variables)
        axes, options = zip(*(self._variable_axis(n, n_numbers) for n in variables), strict=True)
        if np.prod([len(axis.levels or "1") for axis in axes]) > _MOST_LEVELS:
            return TermGrid(title, reason="Too many levels to draw")
        places = _crossed([np.arange(len(axis.grid)) for axis in axes])
        rows = self._copies(len(places[0]))
        try:
            with probing():
                for name, column, at in zip(variables, options, places, strict=True):
                    rows = rows.with_column(name, column.take(at))
        except (DataError, FormulaError):
            return TermGrid(title, reason="Not defined between the rows' values")
        columns = np.array([j for name in names for j in terms[name].positions])
        matrix = rows.design().select(columns).to_dense()
        if n_numbers < len(variables):  # a factor is measured from its reference level
            return self._estimated(title, axes, columns, matrix, None)
        return self._estimated(title, axes, columns, matrix - self._means[columns], self._means)

    def _estimated(
        self, title: str, axes: Sequence[Axis], columns: Indices, rows: Floats, means: Floats | None
    ) -> TermGrid:
        fit = self._fit
        shape = [-1, *(len(axis.grid) for axis in axes)]
        predictor = 0
        owners = fit._spec.layout.owners
        if owners is not None:
            predictor = int(owners[columns[0]])
            means = None if means is None else means * (owners == predictor)
        if fit._spec.layout.conditioned:  # each set has its own level, which is not estimated
            means = None
        estimates, errors, dfs = term_estimates(
            fit._linear.estimate, fit._inference, columns, rows, means
        )
        return TermGrid(
            title,
            axes,
            estimates.reshape(shape),
            errors.reshape(shape),
            dfs.reshape(shape),
            predictor=predictor,
        )

    def _factor_axis(self, name: str, period: float | None, count: int) -> Axis:
        factor = self._fit._spec.factors[name]
        values = self._rows.values[name]
        if factor.levels is not None:
            levels = list(map(str, factor.levels))
            return Axis(name, np.arange(len(levels)), values, levels)
        if period is not None:
            return Axis(name, np.linspace(0, period, count), values % period)
        is_date = factor.expression.bare and self._is_date(factor.expression.columns[0])
        return Axis(name, np.linspace(values.min(), values.max(), count), values, None, is_date)

    def _variable_axis(self, name: str, n_numbers: int) -> tuple[Axis, Column]:
        """Return an axis, and a column that has the variable's value at each point of it."""
        variable = self._rows.variable(name)
        column = self._rows.source.columns[name]
        if variable.kind == "categorical":
            coded = column.coded()
            places = pd.Index(variable.levels, tupleize_cols=False).get_indexer(list(coded.levels))
            present, first_rows = np.unique(places[coded.values], return_index=True)
            levels = [str(plain_level(variable.levels[at])) for at in present]
            observed = np.searchsorted(present, places[coded.values])
            return Axis(name, np.arange(len(levels)), observed, levels), column.take(first_rows)
        values = column.floats()
        grid, first_rows = np.unique(values, return_index=True)
        chosen = column.take(first_rows)
        if len(grid) == 2 and not self._is_date(name):  # nothing is known between the two values
            levels = [f"{value:.12g}" for value in grid]
            return Axis(name, np.arange(2), np.searchsorted(grid, values), levels), chosen
        if len(grid) > 2:
            grid = np.linspace(grid[0], grid[-1], _POINTS[n_numbers])
            chosen = column.take(np.zeros(len(grid), np.int64)).with_numbers(grid)
        return Axis(name, grid, values, None, self._is_date(name)), chosen

    def _has_reference_level(self, name: str) -> bool:
        """Say whether a variable is a factor, or a flag that is only 0 or 1."""
        if self._rows.variable(name).kind == "categorical":
            return True
        return np.unique(self._rows.source.columns[name].floats()).tolist() == [0, 1]

    def _is_date(self, name: str) -> bool:
        dates = self._rows.source.columns[name].dates
        return dates is not None and dates.dtype.kind == "M"

    def _copies(self, count: int) -> Scenario:
        return Scenario.of(self._frame.take(np.zeros(count, np.int64)))

    @property
    def _all(self) -> Indices:
        return np.arange(len(self._means))


def _crossed(grids: Sequence[Array]) -> list[Array]:
    return [mesh.ravel() for mesh in np.meshgrid(*grids, indexing="ij")]
