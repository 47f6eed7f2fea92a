"""All that a formula learnt from its training rows, as plain data."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, DataWarning, FormulaError, listed, suggestion, warn
from glmnet_bridge.formula.factors import Factor, Variable
from glmnet_bridge.formula.layout import Layout, Term, assemble
from glmnet_bridge.formula.plan import columns_of
from glmnet_bridge.formula.response import Response
from glmnet_bridge.formula.rows import Rows, complete_rows, numeric_argument
from glmnet_bridge.formula.tables import Source, Table
from glmnet_bridge.linalg.design import Design

if TYPE_CHECKING:
    from glmnet_bridge.formula.frame import ModelFrame


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict for. `index` labels every input row; the design has those at `kept`."""

    design: Design
    offset: Floats | None
    index: pd.Index
    kept: Indices | None
    source: Source  # keeps the arrays that the design reads safe from later edits

    def in_place(self, values: Any, columns: Iterable[Any] | None = None) -> Any:
        """Return a Series or DataFrame with an entry for each input row, NaN if it was left out."""
        if np.ndim(values) == 1:
            result = pd.Series(values)
        else:
            result = pd.DataFrame(values, columns=None if columns is None else list(columns))
        if self.kept is not None:
            result = result.set_axis(self.kept).reindex(range(len(self.index)))
        return result.set_axis(self.index)


class _Unread(Response):
    """A response that needs no columns."""

    @property
    def grouped(self) -> bool:
        return False

    def values(self, rows: Rows, constants: Mapping[str, Any]) -> tuple[Array, Floats | None]:
        return np.full(rows.n, np.nan), None


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """A formula with its levels, contrasts and transforms fixed."""

    formula: str
    response: Response
    factors: dict[str, Factor]
    offsets: tuple[Factor, ...]
    layout: Layout
    inputs: dict[str, Variable]  # every raw column, the response's and offsets' included
    arguments: dict[str, str | None]  # the row arguments given: a column, or None for an array
    constants: dict[str, Any]

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.layout.column_names

    @property
    def terms(self) -> dict[str, Term]:
        """The terms by name, in order, "Intercept" included."""
        return dict(self.layout.terms)

    @property
    def intercept(self) -> int | None:
        return None if next(iter(self.layout.terms.values())).factors else 0

    @property
    def response_name(self) -> str:
        return self.response.name

    @property
    def classes(self) -> tuple[Any, ...] | None:
        """The response's values by code; for a two-valued binomial, (the other, the event)."""
        return self.response.classes

    @property
    def event(self) -> Any:
        """The value modelled, or None unless the response is a two-valued binomial."""
        return self.classes[1] if self.classes and self.response.kind == "binomial" else None

    @property
    def variables(self) -> dict[str, Variable]:
        """The raw columns that the terms read."""
        return {name: self.inputs[name] for name in _columns(self.factors.values())}

    def new_rows(self, data: Any, *, offset: Any = None, exposure: Any = None) -> NewRows:
        """Build the design and offset of rows to predict for."""
        parts = (*self.factors.values(), *self.offsets)
        self.require_row_wise(parts)
        arguments = self._row_arguments({"offset": offset, "exposure": exposure})
        rows = complete_rows(self._read(data, _columns(parts), arguments))
        design = assemble(self.layout, self.factor_values(rows, True), rows, any_size=True)
        return NewRows(design, self.offset_of(rows), rows.source.index, rows.kept, rows.source)

    def design_for(self, data: Any) -> Design:
        """Build the design alone, for rows without gaps. It reads `data` in place."""
        self.require_row_wise(self.factors.values())
        source = self._read(data, _columns(self.factors.values()), {}, lasting=False)
        rows = complete_rows(source, "raise")
        return assemble(self.layout, self.factor_values(rows, True), rows, any_size=True)

    def model_frame(
        self,
        data: Any,
        *,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
        exposure: Any = None,
        cluster: Any = None,
        missing: str = "drop",
        allow_empty: bool = False,
    ) -> "ModelFrame":
        """Build a model frame without learning anything. Named row arguments are read again."""
        from glmnet_bridge.formula.frame import frame_under

        given = {"weights": weights, "freq_weights": freq_weights, "cluster": cluster}
        arguments = self._row_arguments(given | {"offset": offset, "exposure": exposure})
        source = self._read(data, tuple(self.inputs), arguments)
        return frame_under(self, source, missing, allow_empty)

    def other_rows(self, data: Any) -> "ModelFrame":
        """Build rows to score, which need a response but no clusters."""
        named = {name: column for name, column in self.arguments.items() if name != "cluster"}
        for name, column in named.items():
            if column is None:
                raise DataError(
                    f"The fit had {name}= as values, so data= has none. Fit with {name}= as a "
                    f"column's name, or for the training rows use fit.with_data(data, {name}=...)."
                )
        return replace(self, arguments=named).model_frame(data)

    def rows_to_average(self, data: Any) -> "ModelFrame":
        """Build rows as `other_rows` does, whether or not they have a response. `y` is void."""
        needed = _columns((*self.factors.values(), *self.offsets))
        response = _Unread(*self.response)
        inputs = {name: self.inputs[name] for name in needed}
        frame = replace(self, response=response, inputs=inputs).other_rows(data)
        table = Table(data)
        if self.response.grouped and all(name in table for name in _columns(self.response.parts)):
            with suppress(DataError):  # no row has trials
                if (counted := self.other_rows(data)).n_missing == frame.n_missing:
                    return counted
            message = f"{self.response_name!r} lacks trials in some rows, so all count alike."
            warn(message, DataWarning)
        return replace(frame, spec=replace(frame.spec, response=self.response))

    def to_state(self) -> dict[str, Any]:
        """Return the spec as nested dicts and lists of JSON values and numeric arrays."""
        from glmnet_bridge.formula.state import to_state

        return to_state(self)

    @staticmethod
    def from_state(state: Any, functions: Mapping[str, Any] | None = None) -> "DesignSpec":
        """Rebuild a spec, running no code but allowed formula functions and `functions`."""
        from glmnet_bridge.formula.state import from_state

        return from_state(state, functions or {})

    def factor_values(self, rows: Rows, any_size: bool = False) -> dict[str, Array]:
        return {
            name: factor.values(rows, self.constants, any_size)
            for name, factor in self.factors.items()
        }

    def offset_of(self, rows: Rows) -> Floats | None:
        """Add up the offset() terms, offset= and the log of exposure=."""
        parts = self.offset_parts(rows)
        return sum(parts.values(), np.zeros(rows.n)) if parts else None

    def offset_parts(self, rows: Rows) -> dict[str, Floats]:
        parts = {}
        for factor in self.offsets:
            values = factor.values(rows, self.constants, any_size=True)
            parts[factor.expression.name] = values if len(values) == rows.n else values[rows.kept]
        for name in ("offset", "exposure"):
            given = numeric_argument(rows, name, self.arguments.get(name))
            if given is not None:
                parts[f"{name}="] = given if name == "offset" else np.log(given)
        return parts

    def require_row_wise(self, factors: Iterable[Factor]) -> None:
        for factor in factors:
            if not factor.row_wise:
                raise FormulaError(
                    f"{factor.expression.name} depends on the other rows of the data, so on new "
                    "rows it would not mean what it did in the fit. Use center(), scale() or "
                    "fixed numbers, or compute it as a column of the data."
                )

    def conformed(self, source: Source) -> Source:
        columns = {name: self.inputs[name].conform(each) for name, each in source.columns.items()}
        return Source(columns, source.arguments, source.index, source.guard)

    def _row_arguments(self, given: dict[str, Any]) -> dict[str, Any]:
        arguments = {}
        for name, value in given.items():
            if name not in self.arguments:
                if value is not None:
                    raise DataError(f"The model was fitted without {name}=, so leave it out.")
            elif value is None and self.arguments[name] is None:
                raise DataError(
                    f"The model was fitted with {name}= given as values, not as a column's name. "
                    f"Pass {name}= for these rows too."
                )
            else:
                arguments[name] = self.arguments[name] if value is None else value
        return arguments

    def _read(
        self, data: Any, names: tuple[str, ...], arguments: dict[str, Any], lasting: bool = True
    ) -> Source:
        table = Table(data)
        if absent := [name for name in names if name not in table]:
            close = suggestion(absent[0], set(table.names) - self.inputs.keys())
            raise DataError(f"The data lack {listed(absent)}, which the model needs.{close}")
        return self.conformed(table.snapshot(names, arguments, lasting))


def _columns(factors: Iterable[Factor]) -> tuple[str, ...]:
    return columns_of(tuple(factor.expression for factor in factors))
