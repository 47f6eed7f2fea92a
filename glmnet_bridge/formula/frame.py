"""From a formula and a table to everything that a fit needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, Label, Mask, RowValues, TableLike
from glmnet_bridge.errors import DataError, FormulaError, check_choice, listed
from glmnet_bridge.formula.data import sampling
from glmnet_bridge.formula.data.arguments import (
    FREQ_WEIGHTS,
    WEIGHTS,
    Role,
    row_arguments_among,
    with_role,
)
from glmnet_bridge.formula.data.rows import Gather, Rows, complete_rows, numeric_argument
from glmnet_bridge.formula.data.tables import Source, Table
from glmnet_bridge.formula.gaps import refuse_unseen_gaps
from glmnet_bridge.formula.joining import (
    resolve_all,
    with_further_predictors_of,
    with_groupings_of,
    with_smooth_options,
)
from glmnet_bridge.formula.learning import Learner
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.plan import Plan, make_plan, response_text
from glmnet_bridge.formula.syntax.predictors import FurtherPredictor
from glmnet_bridge.formula.syntax.survival_calls import calls_surv, with_follow_up
from glmnet_bridge.formula.terms import filling
from glmnet_bridge.formula.terms.absorbed import (
    absorbed_calls,
    set_codes,
    with_absorbed,
    with_baseline_hazards,
)
from glmnet_bridge.formula.terms.factors import Factor
from glmnet_bridge.formula.terms.layout import (
    RandomTerm,
    assemble,
    grouping_key,
    lay_out,
    with_random,
)
from glmnet_bridge.formula.terms.response import ResponseSpec, refuse_event
from glmnet_bridge.formula.terms.stacking import counted_classes, stacked
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.design import LEAST_LEVELS_ELIMINATED, Design
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.observations import Observations

MAX_COLUMNS = MOST_DENSE_COLUMNS
ResponseKind = Literal["numeric", "binomial", "classes", "survival"]
#: Names the linear predictors that are constants, given the classes of the response.
ConstantPredictors = Callable[[tuple[Label, ...] | None], tuple[str, ...]] | None
#: The fields of a model frame that have an entry for each used row.
_BY_ROW = (
    *("y", "trials", "follow_up", "weights", "freq_weights", "offset"),
    *sampling.SamplingDesign._fields,
)


@dataclass(frozen=True, eq=False)
class Recipe:
    """What was asked for, before anything is learnt. It holds no rows.

    Attributes
    ----------
    constants : dict
        The caller's variables and functions that the formula uses.
    arguments : dict
        The column of each row argument that was given, or None if it was given as values.
    response : str
        The `ResponseKind` that the family reads.
    fills : dict
        What stands in for each predictor's missing values, under ``missing="level"``.
    """

    plan: Plan
    constants: dict[str, object]
    arguments: dict[str, str | None]
    response: str
    event: Label
    missing: str
    max_columns: int
    max_levels: int = 0  # of one factor, whose columns then do not count towards the others' limit
    constant_predictors: ConstantPredictors = None
    fills: dict[str, filling.Fill] = field(default_factory=dict)

    def rows(self, source: Source) -> Rows:
        """Choose the rows of one partition."""
        rows = _weighted_rows(source, self.missing, self.arguments)
        parts = self.plan.response
        first = source.columns[parts[0].columns[0]]
        may_be_grouped = len(parts) > 1 or not parts[0].bare or first.values.ndim > 1
        if rows.n and self.response in ("binomial", "classes") and may_be_grouped:
            learner = self._learner(_gather_from(rows))
            response = ResponseSpec(self.response, tuple(map(learner.numbers, parts)))
            return _as_counted(rows, response, self.constants)
        return rows

    def with_fills(self, source: Source) -> "Recipe":
        """Learn what stands in for the predictors' gaps, from the rows that lack nothing else."""
        names = filling.fillable(self.plan, source)
        fillable = set(names)
        others = {name: column for name, column in source.columns.items() if name not in fillable}
        kept = _weighted_rows(replace(source, columns=others), "drop", self.arguments).kept
        rows = Rows(source, kept)
        fills = filling.learn_fills(self.plan, names, rows)
        return replace(self, plan=filling.with_indicators(self.plan, fills), fills=fills)

    def learn(self, gather: Gather, like: DesignSpec | None = None) -> DesignSpec:
        """Learn a spec from the partitions that `gather` reaches, keeping the classes of `like`."""
        plan = self.plan
        learner = self._learner(gather, wary=like is None)
        response = ResponseSpec(self.response, tuple(map(learner.numbers, plan.response)))
        if like is None:
            response = self._with_classes(response, gather)
        else:
            response = response._replace(classes=like.classes, measure=like.response.measure)
        factors = learner.predictors()
        offsets = tuple(map(learner.numbers, plan.offsets))
        for offset in offsets:
            if offset.width > 1:
                raise FormulaError(f"{offset.expression.name} must be one number for each row.")
        smooths = learner.smooths(plan.smooths, factors)
        constant = self.constant_predictors(response.classes) if self.constant_predictors else ()
        further = (*plan.further, *map(FurtherPredictor, constant))
        most_columns = self._most_columns(factors)
        layout = lay_out(plan.terms, factors, most_columns, smooths=smooths, further=further)
        groupings = learner.groupings(plan)
        n_levels = {name: len(each.cells) for name, each in groupings.items()}
        layout = with_random(layout, plan.random, factors, n_levels)
        read = set(plan.columns if self.fills else ())
        fills = {name: fill for name, fill in self.fills.items() if read & {name, fill.indicator}}
        return DesignSpec(
            formula=plan.formula,
            response=response,
            factors=factors,
            offsets=offsets,
            layout=layout,
            inputs=learner.variables(factors),
            arguments=self.arguments,
            constants=self.constants,
            groupings=groupings,
            fills=fills,
        )

    def _with_classes(self, response: ResponseSpec, gather: Gather) -> ResponseSpec:
        """Learn the classes of a response that has any, and which of two is the event."""
        if response.grouped or response.kind not in ("binomial", "survival"):
            refuse_event(self.event, f"{response.name!r} is not read as two values")
        if response.counts_classes:
            return response._replace(classes=counted_classes(response, gather))
        if response.grouped or response.kind == "numeric":
            return response
        constants = self.constants  # so that the whole recipe need not travel to each partition
        return response.learn(gather(lambda rows: response.observe(rows, constants)), self.event)

    def _learner(self, gather: Gather, wary: bool = True) -> Learner:
        return Learner(
            self.plan, self.constants, gather, self.max_columns, self.max_levels, wary, self.fills
        )

    def _most_columns(self, factors: Mapping[str, Factor]) -> int:
        """Return the limit on the columns, which is higher if a large factor can be eliminated.

        The fit then holds that factor's levels times the other columns, and not the square of all.
        """
        if not self.max_levels:
            return self.max_columns
        alone = [factors[term[0]] for term in self.plan.terms if len(term) == 1]
        indicated = [f.levels for f in alone if f.levels and f.contrast.kind == "treatment"]
        n_levels = max(map(len, indicated), default=0)
        if n_levels < LEAST_LEVELS_ELIMINATED + 1:
            return self.max_columns
        return n_levels + min(self.max_columns, self.max_columns**2 // n_levels) - 1


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The design, response and row arguments on the rows used, which are at `kept` in `source`."""

    spec: DesignSpec
    design: Design
    y: Array
    trials: Floats | None
    weights: Floats | None
    freq_weights: Floats | None
    offset: Floats | None
    kept: Indices | None
    n_missing: int
    n_zero_weight: int
    source: Source
    _values: Mapping[str, Array] = field(repr=False)
    cluster: Indices | None = None
    other_clusters: Indices | None = None
    strata: Indices | None = None
    sampling_fractions: Floats | None = None
    follow_up: FollowUp | None = None

    @property
    def index(self) -> pd.Index:
        """The labels of the rows used, in an index of their own, which a caller may rename."""
        return self.source.index.view() if self.kept is None else self.source.index[self.kept]

    @property
    def observations(self) -> Observations:
        """The rows as a fit reads them."""
        weights = None
        for part in (self.weights, self.trials, self.freq_weights):
            if part is not None:
                weights = np.ascontiguousarray(part) if weights is None else weights * part
        return Observations(
            self.design,
            self.y,
            weights,
            offset=self.offset,
            trials=self.trials,
            frequencies=self.freq_weights,
            cluster=self.cluster,
            other_clusters=self.other_clusters,
            strata=self.strata,
            sets=self.sets,
            sampling_fractions=self.sampling_fractions,
            sizes=self.sizes,
            follow_up=self.follow_up,
        )

    @property
    def sizes(self) -> Floats | None:
        """Each row's trials, or else its prior weight. A survey's weights only repeat rows."""
        if self.trials is not None or "survey_weights" in self.spec.arguments:
            return self.trials
        return self.weights

    @property
    def sets(self) -> Indices | None:
        """Each row's matched set."""
        if (matched := self.spec.layout.matched) is None:
            return None
        return _conditioned_codes(matched, self._values, Rows(self.source, self.kept))

    @property
    def variables(self) -> pd.DataFrame:
        """A copy of the raw predictor columns on the rows used."""
        rows = Rows(self.source, self.kept)
        columns = {name: rows.column(name).to_pandas() for name in self.spec.variables}
        if matrices := [name for name, values in columns.items() if values.ndim > 1]:
            raise DataError(f"{listed(matrices)} must be given as separate columns for this.")
        return pd.DataFrame(columns, index=self.index)

    def observed_codes(self, name: str) -> Array:
        """Return a factor's codes, but -1 where they are of a number that was filled in."""
        codes = self.design.used(self._values[name])
        fills = self.spec.fills
        for column in self.spec.factors[name].expression.columns:
            if column in fills and (indicator := fills[column].indicator):
                is_filled = Rows(self.source, self.kept).column(indicator).values == 1
                codes = np.where(is_filled, -1, codes)
        return codes

    def take(self, positions: Indices | Mask | slice) -> "ModelFrame":
        """Return some of the used rows, by position, under the same spec."""
        at, in_source = self._locate(positions)
        rows = Rows(self.source.take(in_source))
        values = {
            name: each[at if len(each) == len(self.y) else in_source]
            for name, each in self._values.items()
        }
        columns = {name: getattr(self, name) for name in _BY_ROW}
        vectors = {name: column[at] for name, column in columns.items() if column is not None}
        vectors["cluster"] = sampling.cluster_codes(rows)  # numbered afresh, with none left empty
        return replace(
            self,
            design=assemble(self.spec.layout, values, rows, any_size=True),
            kept=None,
            n_missing=0,
            n_zero_weight=0,
            source=rows.source,
            _values=values,
            **vectors,
        )

    def refit_on(self, positions: Indices | Mask | slice) -> "ModelFrame":
        """Return some of the used rows, with levels and transforms learnt afresh from them."""
        rows = Rows(self.source.take(self._locate(positions)[1]))
        recipe = _recipe_of(self.spec)
        spec = recipe.learn(lambda find: [find(rows)] if rows.n else [], like=self.spec)
        return _build(spec, rows)

    def reformulated(self, right_side: str, grouped: bool = False) -> "ModelFrame":
        """Return the same rows under other terms, with the same response and row arguments.

        If `grouped`, they keep their groupings, and the random slopes that the terms still read.
        """
        spec = self.spec
        rows = Rows(self.source, self.kept)
        rows.n_missing = self.n_missing
        rows.n_zero_weight = self.n_zero_weight
        offsets = (each.expression.name for each in spec.mean_offsets)
        formula = " + ".join([f"{response_text(spec.formula)} ~ {right_side}", *offsets])
        plan = make_plan(formula, tuple(self.source.columns), ())
        plan = with_follow_up(plan) if spec.response.is_survival else plan
        known = [term.call for term in spec.layout.smooths]
        plan = with_further_predictors_of(with_smooth_options(plan, spec.constants, known), spec)
        recipe = _recipe_of(spec)
        plan = with_groupings_of(plan, recipe.plan) if grouped else plan
        recipe = replace(recipe, plan=filling.with_indicators(plan, spec.fills))
        learnt = recipe.learn(_gather_from(rows), like=spec)
        columns = {name: self.source.columns[name] for name in learnt.inputs}
        rows.source = replace(self.source, columns=columns)
        return _build(learnt, rows)

    def under(self, spec: DesignSpec) -> "ModelFrame":
        """Return the same rows under the spec of a refit, as for scoring a held-out fold."""
        spec.require_row_wise((*spec.design_parts, *spec.offsets, *spec.response.parts))
        return _build(spec, Rows(spec.conformed(self.source), self.kept))

    def _locate(self, positions: Indices | Mask | slice) -> tuple[Indices, Indices]:
        at = np.arange(len(self.y))[positions]
        return at, at if self.kept is None else self.kept[at]


def build_frame(
    formula: str,
    data: TableLike,
    *,
    response: ResponseKind,
    event: Label = None,
    missing: str = "drop",
    namespace: Mapping[str, object],
    max_columns: int = MAX_COLUMNS,
    max_levels: int = 0,
    absorb: Sequence[str] = (),
    absorb_intercept: bool = True,
    baseline_hazards: bool = False,
    further: Mapping[str, str] | None = None,
    constant_predictors: ConstantPredictors = None,
    **row_arguments: RowValues,
) -> ModelFrame:
    """Learn a formula's levels and transforms from a table, and build its design.

    Examples
    --------
    >>> data = {"y": ["no", "yes", "yes"], "g": ["a", "b", None]}
    >>> frame = build_frame("y ~ g", data, response="binomial", namespace={})
    >>> frame.spec.column_names, frame.spec.event, frame.n_missing
    (('Intercept', 'g[T.b]'), 'yes', 1)
    """
    if not isinstance(formula, str):
        raise FormulaError(
            f"The formula must be text such as 'y ~ x', not {type(formula).__name__}. "
            "It comes first, and the data second."
        )
    check_choice("missing", missing, ("drop", "raise", "level"))
    table = Table(data)
    given = sampling.with_ways(row_arguments_among(row_arguments), table)
    named = {name: value if isinstance(value, str) else None for name, value in given.items()}
    sampling.check_design(named)
    if len(table.index) == 0:
        raise DataError("The data are empty: there are no rows to fit.")

    # The columns that '.' leaves out.
    reserved = tuple(filter(None, named.values()))
    absorbed = absorbed_calls(absorb, table.names, beside_intercept=not absorb_intercept)
    reserved += tuple(name for call in absorbed for name in call.groups)
    written = f"{formula} {further}" if missing == "level" else ""
    offered = filling.offer_indicators(table, written)
    reserved += tuple(map(filling.indicator_of, offered))
    plan, constants = resolve_all(
        formula, further or {}, table, reserved, namespace, max_columns, named
    )
    if response == "survival":
        plan = with_follow_up(plan)
    elif calls_surv(plan) and "Surv" not in constants:
        raise FormulaError(
            "Surv() is a time to an event, which this model does not describe. Pass family='cox', "
            "'weibull' or 'lognormal'."
        )
    plan = with_baseline_hazards(plan) if baseline_hazards else plan
    plan = with_absorbed(plan, absorbed) if absorbed else plan
    recipe = Recipe(
        plan,
        constants,
        named,
        response=response,
        event=event,
        missing=missing,
        max_columns=max_columns,
        max_levels=max_levels,
        constant_predictors=constant_predictors,
    )

    source = table.snapshot(plan.columns, given)
    if missing == "level":
        recipe = recipe.with_fills(source)
        filling.refuse_taken_names(recipe.fills, table, offered)
        source = filling.filled(source, recipe.fills)
    rows = recipe.rows(source)
    _require_rows(rows)
    spec = recipe.learn(_gather_from(rows))
    if rows.n_missing:
        refuse_unseen_gaps(spec, _gather_from(rows))
    if missing == "level":
        spec = replace(spec, keeps_missing=True)
    frame = _build(spec, rows)
    sampling.check_population_sizes(rows, frame.strata, frame.sampling_fractions)
    sampling.refuse_lonely_units(rows, frame.strata, frame.sampling_fractions)
    return frame


def frame_under(spec: DesignSpec, source: Source, missing: str, allow_empty: bool) -> ModelFrame:
    """Choose rows as a fit does, and build them under a spec already learnt."""
    check_choice("missing", missing, ("drop", "raise"))
    rows = _weighted_rows(source, missing, spec.arguments)
    rows = _as_counted(rows, spec.response, spec.constants)
    if not allow_empty:
        _require_rows(rows)
    return _build(spec, rows)


def _recipe_of(spec: DesignSpec) -> Recipe:
    """Recover the plan behind a spec, with '.' and the caller's variables as they were."""
    factors = tuple(factor.expression for factor in spec.factors.values())
    plan = Plan(
        spec.formula,
        tuple(part.expression for part in spec.response.parts),
        factors,
        tuple(offset.expression for offset in spec.offsets),
        spec.layout.planned_terms,
        smooths=tuple(term.call for term in spec.layout.smooths),
        random=tuple(term.call for term in spec.layout.grouped),
        groups=tuple(part.expression for part in spec.design_parts[len(factors) :]),
        further=spec.layout.further,
    )
    limit = max(MAX_COLUMNS, len(spec.column_names))
    recipe = Recipe(plan, spec.constants, spec.arguments, spec.response.kind, None, "drop", limit)
    return replace(recipe, fills=spec.fills)


def _gather_from(rows: Rows) -> Gather:
    """Treat rows in memory as the only partition."""
    return lambda find: [find(rows)]


def _weighted_rows(source: Source, missing: str, named: Mapping[str, str | None]) -> Rows:
    """Choose the rows that are complete, in any subset, and of some weight."""
    rows = complete_rows(source, missing, sampling.in_subset(source))
    for argument in with_role(Role.WEIGHT) if source.arguments else ():
        if (weights := numeric_argument(rows, argument, named)) is not None:
            rows.drop_weightless(weights == 0)
    return rows


def _as_counted(rows: Rows, response: ResponseSpec, constants: Mapping[str, object]) -> Rows:
    """Drop the groups that count nobody, and give counts by class a row each."""
    if response.counts_classes:
        return stacked(rows, response, constants)
    if rows.n and response.grouped:
        rows.drop_weightless(response.counts(rows, constants)[1] == 0)
    return rows


def _require_rows(rows: Rows) -> None:
    if rows.n:
        return
    columns = {**rows.source.columns, **rows.source.arguments}
    masks = {name: column.missing() for name, column in columns.items()}
    gaps = {name: int(mask.sum()) for name, mask in masks.items() if mask is not None}
    worst = sorted(gaps, key=gaps.__getitem__, reverse=True)
    counts = ", ".join(f"{gaps[name]:,} in {name!r}" for name in worst[:5])
    raise DataError(
        f"No rows are left to fit: {rows.n_missing:,} have missing values"
        f"{f' ({counts})' if counts else ''} and {rows.n_zero_weight:,} have no weight or trials."
    )


def _conditioned_codes(term: RandomTerm, values: Mapping[str, Array], rows: Rows) -> Indices:
    """Return each row's set or stratum. Those that are new are numbered after the spec's own."""
    codes = values[grouping_key(term.call.grouping)]
    if not (is_new := codes == term.n_levels).any():
        return codes
    return np.where(is_new, term.n_levels + set_codes(term.call, rows), codes)


def _build(spec: DesignSpec, rows: Rows) -> ModelFrame:
    follow_up = spec.response.follow_up(rows, spec.constants)
    if follow_up is None:
        y, trials = spec.response.values(rows, spec.constants)
    else:
        y = (follow_up.event > 0).astype(np.float64)
        trials = None
    values = spec.factor_values(rows)
    if follow_up is not None and (strata := spec.layout.strata) is not None:
        follow_up = follow_up.stratified(_conditioned_codes(strata, values, rows))
    drawn = sampling.sampling_design(rows, spec.arguments)
    weights = sampling.survey_weights(rows, spec.arguments, drawn.sampling_fractions)
    if weights is None:
        weights = numeric_argument(rows, WEIGHTS, spec.arguments)
    return ModelFrame(
        spec=spec,
        design=assemble(spec.layout, values, rows),
        y=y,
        trials=trials,
        weights=weights,
        freq_weights=numeric_argument(rows, FREQ_WEIGHTS, spec.arguments),
        offset=spec.offset_of(rows),
        kept=rows.kept,
        n_missing=rows.n_missing,
        n_zero_weight=rows.n_zero_weight,
        source=rows.source,
        _values=values,
        follow_up=follow_up,
        **drawn._asdict(),
    )
