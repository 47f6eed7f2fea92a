"""All that a formula learnt from its training rows, as plain data."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress, filterfalse, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.extensions import ExtensionArray

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask, RowValues, TableLike
from glmnet_bridge.errors import DataError, FormulaError, listed, suggestion
from glmnet_bridge.families.laws import DISPERSION
from glmnet_bridge.formula.data.arguments import EXPOSURE, OFFSET
from glmnet_bridge.formula.data.columns import CODED
from glmnet_bridge.formula.data.levels import MISSING
from glmnet_bridge.formula.data.rows import Rows, complete_rows, numeric_argument
from glmnet_bridge.formula.data.sampling import is_survey
from glmnet_bridge.formula.data.tables import Source, Table
from glmnet_bridge.formula.data.wide import WithRuns
from glmnet_bridge.formula.syntax.exposure import count_summands, divisors, reads_exposure
from glmnet_bridge.formula.syntax.plan import columns_of
from glmnet_bridge.formula.syntax.predictors import MEAN
from glmnet_bridge.formula.terms.factors import Factor, UnseenLevelError, Variable
from glmnet_bridge.formula.terms.filling import Fill, filled
from glmnet_bridge.formula.terms.groupings import Grouping
from glmnet_bridge.formula.terms.layout import Layout, RandomTerm, Term, assemble, grouping_key
from glmnet_bridge.formula.terms.response import ResponseSpec
from glmnet_bridge.formula.terms.smooths import SmoothTerm
from glmnet_bridge.formula.terms.unseen import (
    AS_BASE,
    Unseen,
    apply_policy,
    check_unseen,
    meet_first_missing,
    without_unordered,
)
from glmnet_bridge.linalg.design import Design


@dataclass(frozen=True, eq=False)
class NewRows:
    """Rows to predict for. `index` labels every input row; the design has those at `kept`."""

    design: Design
    offset: Floats | None
    index: pd.Index
    kept: Indices | None
    source: Source  # keeps the arrays that the design reads safe from later edits

    def in_place(
        self, values: ArrayLike | ExtensionArray, columns: Iterable[Label] | None = None
    ) -> pd.Series | pd.DataFrame:
        """Return a Series or DataFrame with an entry for each input row, NaN if it was left out."""
        if np.ndim(values) == 1:
            result = pd.Series(values)
        else:
            result = pd.DataFrame(values, columns=None if columns is None else list(columns))
        if self.kept is not None:
            result = result.set_axis(self.kept).reindex(range(len(self.index)))
        return result.set_axis(self.index)

    def without(self, marked: Mask) -> "NewRows":
        """Leave out some of the design's rows, whose predictions are then NaN."""
        rest = np.flatnonzero(~marked)
        offset = None if self.offset is None else self.offset[rest]
        kept = rest if self.kept is None else self.kept[rest]
        return replace(self, design=self.design.take(rest), offset=offset, kept=kept)


class PredictorTerms(NamedTuple):
    """All that one linear predictor adds up.

    Attributes
    ----------
    terms : dict
        Its parametric terms and its smooths, by name.
    smooths, grouped, offsets : tuple
        Its smooths, its random and absorbed effects, and its own offset() terms.
    """

    terms: dict[str, Term]
    smooths: tuple[SmoothTerm, ...]
    grouped: tuple[RandomTerm, ...]
    offsets: tuple[Factor, ...]


@dataclass(frozen=True, eq=False)
class DesignSpec:
    """A formula with its levels, contrasts and transforms fixed."""

    formula: str
    response: ResponseSpec
    factors: dict[str, Factor]
    offsets: tuple[Factor, ...]  # the offset() terms of every linear predictor, in their order
    layout: Layout
    inputs: dict[str, Variable]  # every raw column, the response's and offsets' included
    arguments: dict[str, str | None]  # the row arguments given: a column, or None for an array
    constants: dict[str, object]
    groupings: dict[str, Grouping] = field(default_factory=dict)  # of random effects
    fills: dict[str, Fill] = field(default_factory=dict)  # of gaps, under missing="level"
    keeps_missing: bool = False  # fitted with missing="level", whether or not anything was filled

    @property
    def design_parts(self) -> tuple[Factor, ...]:
        """The design's inputs: the factors, then the groupings' parts."""
        grouped = (part for each in self.groupings.values() for part in each.parts)
        return *self.factors.values(), *grouped

    @property
    def predictors(self) -> dict[str, PredictorTerms]:
        """The linear predictors by name: "mean", and then any such as "zero"."""
        layout = self.layout
        names = [MEAN, *(predictor.name for predictor in layout.further)]
        predictors = {}
        for number, (name, offsets) in enumerate(zip(names, self._offsets_of_each, strict=True)):
            predictors[name] = PredictorTerms(
                {key: term for key, term in layout.terms.items() if term.predictor == number},
                tuple(term for term in layout.smooths if term.call.predictor == number),
                tuple(term for term in layout.grouped if term.call.predictor == number),
                offsets,
            )
        return predictors

    @property
    def mean_offsets(self) -> tuple[Factor, ...]:
        """The offset() terms of the main formula, among which may be an exposure."""
        return self._offsets_of_each[0] if self.layout.further else self.offsets

    @cached_property
    def _offsets_of_each(self) -> list[tuple[Factor, ...]]:
        counts = [predictor.n_offsets for predictor in self.layout.further]
        ends = accumulate(counts, initial=len(self.offsets) - sum(counts))
        return [self.offsets[start:stop] for start, stop in pairwise([0, *ends])]

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.layout.column_names

    @property
    def parametric_names(self) -> tuple[str, ...]:
        """The names of the columns that come before any smooths'."""
        return self.layout.column_names[: self.layout.n_parametric]

    @property
    def terms(self) -> dict[str, Term]:
        """The terms by name, in order, "Intercept" included."""
        return dict(self.layout.terms)

    @property
    def intercept(self) -> int | None:
        first = next(iter(self.layout.terms.values()), None)
        return None if first is None or first.factors or first.predictor else 0

    @property
    def slopes(self) -> Mask:
        """Mark the columns that are not intercepts."""
        marks = np.ones(len(self.column_names), bool)
        marks[self.layout.intercepts] = False
        return marks

    @property
    def slope_names(self) -> tuple[str, ...]:
        return tuple(compress(self.parametric_names, self.slopes))

    @property
    def is_survey(self) -> bool:
        return is_survey(self.arguments)

    @property
    def response_name(self) -> str:
        return self.response.name

    @property
    def classes(self) -> tuple[Label, ...] | None:
        """The response's values by code; for a two-valued binomial, (the other, the event)."""
        return self.response.classes

    @property
    def event(self) -> Label:
        """The value modelled, or None unless the response is a two-valued binomial."""
        return self.classes[1] if self.classes and self.response.kind == "binomial" else None

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The raw columns that the terms read."""
        return {name: self.inputs[name] for name in columns_read_by(self.factors.values())}

    @property
    def mean_variables(self) -> list[str]:
        """The names of the `variables`, less those that only the dispersion's terms read."""
        predictors = self.predictors
        if predictors.pop(DISPERSION, None) is None:
            return list(self.variables)
        terms = [term.factors for each in predictors.values() for term in each.terms.values()]
        for predictor in predictors.values():
            terms += [slope for grouped in predictor.grouped for slope in grouped.call.terms]
        read = set(columns_read_by(self.factors[name] for term in terms for name in term))
        return [name for name in self.variables if name in read]

    def new_rows(
        self,
        data: TableLike,
        *,
        offset: RowValues = None,
        exposure: RowValues = None,
        unseen: Unseen = "raise",
    ) -> NewRows:
        """Build the design and offset of rows to predict for."""
        check_unseen(unseen)
        parts = (*self.design_parts, *self.offsets)
        self.require_row_wise(parts)
        arguments = self.row_arguments({"offset": offset, "exposure": exposure})
        source = self._snapshot(data, columns_read_by(parts), arguments)
        kept = None
        try:
            if unseen == "raise":
                source = self._as_trained(source)
            else:
                source, marks = self.find_unseen(source, unseen)
                source, kept = apply_policy(source, marks, unseen, "their predictions are NaN")
            if self.keeps_missing:
                meet_first_missing(source, columns_read_by(self.design_parts), unseen)
            return self._built(complete_rows(source, among=kept))
        except UnseenLevelError as error:
            raise DataError(f"{error} To go on, pass unseen='nan'.") from None

    def _built(self, rows: Rows) -> NewRows:
        design = assemble(self.layout, self.factor_values(rows, True), rows, any_size=True)
        return NewRows(design, self.offset_of(rows), rows.source.index, rows.kept, rows.source)

    def find_unseen(self, source: Source, policy: Unseen) -> tuple[Source, dict[str, Mask]]:
        """Return a source as in training, and a mask of each factor's rows of unseen levels."""
        predictors = columns_read_by((*self.design_parts, *self.offsets))
        if self.keeps_missing and policy == "base":  # a first missing label is then an unseen one
            labels = (name for name, variable in self.variables.items() if variable.dtype in CODED)
            source = filled(source, {k: Fill(MISSING) for k in labels if k not in self.fills})
        source, marks = without_unordered(source, {name: self.inputs[name] for name in predictors})
        rows = complete_rows(self._as_trained(source))
        rows.unseen = {}
        for factor in self.factors.values():
            if factor.levels is not None:
                factor.values(rows, self.constants)
        self._grouping_codes(rows)
        for name, among_used in rows.unseen.items():
            mask = marks.setdefault(name, np.zeros(len(source.index), bool))
            mask[rows.positions(np.flatnonzero(among_used))] = True
        absorbed = [term.call.grouping for term in self.layout.absorbed]
        if policy == "base" and (new := [name for name in absorbed if name in marks]):
            raise DataError(f"The absorbed {new[0]!r} has no base level. Pass unseen='nan'.")
        return rows.source, marks

    @property
    def offset_names(self) -> tuple[str, ...]:
        """The offset() terms and the arguments that add up to the mean's offset."""
        arguments = (f"{name}=" for name in ("offset", "exposure") if name in self.arguments)
        return *(factor.expression.name for factor in self.mean_offsets), *arguments

    @property
    def shares_offset(self) -> bool:
        """Whether the mean's offset enters further linear predictors too."""
        return any(predictor.shares_offset for predictor in self.layout.further)

    @property
    def hurdle_reads_exposure(self) -> bool:
        """Whether a further formula has terms or offsets of its own in the exposure."""
        read: list[Factor] = []
        for predictor in list(self.predictors.values())[1:]:
            read += (
                self.factors[name] for term in predictor.terms.values() for name in term.factors
            )
            read += predictor.offsets
        offsets = [factor.expression for factor in self.mean_offsets]
        return reads_exposure([factor.expression for factor in read], offsets, self.arguments)

    def by_predictor(self, offset: Floats) -> Floats:
        """Give the mean's offset a column for each linear predictor, if it enters any other."""
        if not self.shares_offset:
            return offset
        return np.outer(offset, [True, *(each.shares_offset for each in self.layout.further)])

    @property
    def is_weighted_rate(self) -> bool:
        """Whether the response is divided by the weights, which are then its exposure."""
        if "exposure" in self.arguments:
            return False
        if self.response.measure == "rate":
            return True
        return self.arguments.get("weights") in divisors(self.response.parts[0].expression)

    @property
    def exposure_is_ambiguous(self) -> bool:
        """Whether there are several offsets, and nothing says which is the exposure."""
        if "exposure" in self.arguments or self.is_weighted_rate:
            return False
        count = sum(count_summands(factor.expression) for factor in self.mean_offsets)
        return count + ("offset" in self.arguments) > 1

    @property
    def which_offset(self) -> str:
        """End a message that begins with what needs to know the exposure."""
        return (
            f"which part of {' + '.join(self.offset_names)} is the exposure. Fit with that as "
            "exposure=, and the rest as offsets."
        )

    def require_one_exposure(self, asker: str) -> None:
        if self.exposure_is_ambiguous:
            raise ValueError(f"{asker} needs to know {self.which_offset}")

    def not_reading(self, groupings: Collection[str]) -> "DesignSpec":
        """Return this spec for rows that lack some groupings, and so belong to no level of them."""
        unread = {name: self.groupings[name]._replace(parts=()) for name in groupings}
        return replace(self, groupings=self.groupings | unread)

    def per_unit(self, asker: str) -> "DesignSpec":
        """Return this spec for rows of one unit of exposure: exposure=, or else the offset."""
        self.require_one_exposure(asker)
        if self.is_weighted_rate:
            raise ValueError(
                f"{asker} is for a total with exposure=. The mean of {self.response_name} is "
                "already a rate."
            )
        dropped = "exposure" if "exposure" in self.arguments else "offset"
        if dropped not in self.arguments and not self.mean_offsets:
            raise ValueError(
                f"{asker} needs a fit with exposure=, or with its log as an offset. Without one, "
                "the mean is already per row."
            )
        arguments = {name: each for name, each in self.arguments.items() if name != dropped}
        offsets = self.offsets if dropped == "exposure" else self.offsets[len(self.mean_offsets) :]
        return replace(self, arguments=arguments, offsets=offsets)

    def log_exposure(self, rows: Rows) -> Floats:
        """Return the part of the offset that `per_unit` leaves out."""
        parts = self.offset_parts(rows)
        return parts["exposure="] if "exposure=" in parts else sum(parts.values(), np.zeros(rows.n))

    def design_for(self, data: TableLike) -> Design:
        """Build the design alone, for rows without gaps. It reads `data` in place."""
        self.require_row_wise(self.design_parts)
        source = self.read(data, columns_read_by(self.design_parts), {}, lasting=False)
        rows = complete_rows(source, "raise")
        return assemble(self.layout, self.factor_values(rows, True), rows, any_size=True)

    def factor_values(self, rows: Rows, any_size: bool = False) -> Mapping[str, Array]:
        if AS_BASE in rows.source.arguments:
            rows.unseen = {}
        columns = rows.source.columns
        in_runs = columns.plain if isinstance(columns, WithRuns) and rows.n else frozenset()
        values = {
            name: self.factors[name].values(rows, self.constants, any_size)
            for name in filterfalse(in_runs.__contains__, self.factors)
        }
        codes = self._grouping_codes(rows)
        if isinstance(columns, WithRuns) and in_runs:
            return WithRuns([*self.factors, *codes], columns.runs, values | codes, np.asarray)
        return values | codes

    def _grouping_codes(self, rows: Rows) -> dict[str, Array]:
        values = {
            grouping_key(name): grouping.codes(rows, self.constants)
            for name, grouping in self.groupings.items()
        }
        for term in self.layout.absorbed:
            name = term.call.grouping
            unseen = values[grouping_key(name)] == term.n_levels
            if unseen.any() and rows.unseen is not None:
                rows.unseen[name] = unseen
            elif unseen.any():
                raise UnseenLevelError(
                    f"The absorbed {name!r} has levels that the model has not seen, and so has no "
                    f"effects for, in {rows.where(unseen)}. Remove those rows."
                )
        return values

    @property
    def has_row_means(self) -> bool:
        """Whether a row's mean is what predicts it: not so for times, or in matched sets."""
        return not (self.response.is_survival or self.layout.conditioned)

    def strata_of(self, rows: Rows) -> Indices:
        """Return each row's baseline hazard in a Cox model: one past the last, if it is unseen."""
        if (strata := self.layout.strata) is None:
            return np.zeros(rows.n, np.int64)
        return self.groupings[strata.call.grouping].codes(rows, self.constants)

    def offset_of(self, rows: Rows) -> Floats | None:
        """Add up the offsets: in a column for each linear predictor, unless all are the mean's."""
        if not (self.offsets or rows.source.arguments.keys() & {OFFSET.name, EXPOSURE.name}):
            return None
        summands = self.offset_parts(rows)
        offset = self.by_predictor(sum(summands.values(), np.zeros(rows.n)))
        if len(self.mean_offsets) == len(self.offsets):
            return offset
        if offset.ndim == 1:
            offset = np.pad(offset[:, None], [(0, 0), (0, len(self.layout.further))])
        for number, factors in enumerate(self._offsets_of_each[1:], 1):
            for factor in factors:
                offset[:, number] += self._offset_values(factor, rows)
        return offset

    def _offset_values(self, factor: Factor, rows: Rows) -> Floats:
        values = factor.values(rows, self.constants, any_size=True)
        return values if len(values) == rows.n else values[rows.kept]

    def offset_parts(self, rows: Rows) -> dict[str, Floats]:
        """Return what adds up to the mean's offset: its offset() terms, offset= and exposure=."""
        parts = {
            factor.expression.name: self._offset_values(factor, rows)
            for factor in self.mean_offsets
        }
        if (offset := numeric_argument(rows, OFFSET, self.arguments)) is not None:
            parts["offset="] = offset
        if (exposure := numeric_argument(rows, EXPOSURE, self.arguments)) is not None:
            parts["exposure="] = np.log(exposure)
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
        columns = {
            name: self.inputs[name].conform(each) if name in self.inputs else each
            for name, each in source.columns.items()
        }
        return Source(columns, source.arguments, source.index, source.guard)

    def row_arguments(self, given: dict[str, RowValues]) -> dict[str, RowValues]:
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

    def read(
        self,
        data: TableLike,
        names: tuple[str, ...],
        arguments: dict[str, RowValues],
        lasting: bool = True,
    ) -> Source:
        return self._as_trained(self._snapshot(data, names, arguments, lasting))

    def _as_trained(self, source: Source) -> Source:
        source = self.conformed(source)
        if not self.fills:
            return source
        source = self.conformed(filled(source, self.fills))
        return replace(
            source, columns={k: v for k, v in source.columns.items() if k in self.inputs}
        )

    def _snapshot(
        self,
        data: TableLike,
        names: tuple[str, ...],
        arguments: dict[str, RowValues],
        lasting: bool = True,
    ) -> Source:
        table = Table(data)
        marked = {fill.indicator: name for name, fill in self.fills.items()}
        names = tuple(dict.fromkeys(marked.get(name, name) for name in names))
        if absent := [name for name in names if name not in table]:
            close = suggestion(absent[0], set(table.names) - self.inputs.keys())
            raise DataError(f"The data lack {listed(absent)}, which the model needs.{close}")
        return table.snapshot(names, arguments, lasting)


def columns_read_by(factors: Iterable[Factor]) -> tuple[str, ...]:
    return columns_of(tuple(factor.expression for factor in factors))
