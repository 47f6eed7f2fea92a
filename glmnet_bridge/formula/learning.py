"""Learns what a formula needs from the training data: levels, contrasts and transforms' parameters.

The `Plan` is the parsed formula, and what is learnt goes into the `DesignSpec` that codes new data,
as R's xlevels and predvars do. As in patsy, a `Factor` is any one variable of a term, such as
``log(x)``, and need not be categorical.

Rows are reached only through `gather`, which runs a function on each partition that has any
and returns the findings. Those are merged here.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import NamedTuple

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import DataError, DataWarning, FormulaError, listed, warn
from glmnet_bridge.formula.data.columns import CATEGORICAL, CODED, DECLARED, Column, read_column
from glmnet_bridge.formula.data.levels import (
    MISSING,
    common_order,
    in_order,
    refuse_false_factor,
    warn_of_lookalikes,
)
from glmnet_bridge.formula.data.rows import Gather, Rows
from glmnet_bridge.formula.data.times import UnknownMeaningError
from glmnet_bridge.formula.data.wide import outside_runs, runs_of
from glmnet_bridge.formula.data.zones import zone_name
from glmnet_bridge.formula.evaluate.evaluation import Evaluator
from glmnet_bridge.formula.evaluate.transforms import Finding, State
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.syntax.plan import Plan
from glmnet_bridge.formula.syntax.smooth_calls import SmoothCall
from glmnet_bridge.formula.terms.contrasts import TREATMENT, as_level, is_implicit, read_contrast
from glmnet_bridge.formula.terms.factors import Factor, Variable
from glmnet_bridge.formula.terms.filling import Fill
from glmnet_bridge.formula.terms.forecast import check_stated_widths
from glmnet_bridge.formula.terms.groupings import Grouping
from glmnet_bridge.formula.terms.layout import too_wide
from glmnet_bridge.formula.terms.smooths import Smooth, SmoothLearner

_MOST_ROWS_COLLECTED = 1_000_000  # of one column, from partitions, to place a spline's knots
_MOST_REPEATS = 10_000_000  # beyond which a transform sees each row once, whatever its frequency
# A transform is taken to keep every value if it returns an array with one entry for each row. In a
# partition this small, a summary could have that length by chance.
_FEW_ROWS = 100


class Contents(NamedTuple):
    """What a column holds."""

    dtype: str
    width: int = 1
    used: tuple[Label, ...] | None = None  # its levels, if it is to be a factor
    declared: tuple[Label, ...] = ()  # the categories of a Categorical, used or not
    stored: str = ""  # the precision of its floats or times, as in `Column.stored`
    zone: str = ""  # its time zone

    def levels(self) -> tuple[Label, ...]:
        if self.dtype == "bool":
            return (False, True)
        if not self.declared:
            return in_order(self.used or ())
        used = set(self.used or ())
        return tuple(level for level in self.declared if level in used)


_PLAIN = {dtype: Contents(dtype) for dtype in ("float", "integer")}


def _describe(name: str, column: Column, coded: Callable[[], Column] | None) -> Contents:
    if column.values.ndim > 1:
        if coded:
            raise FormulaError(f"{name} must be a single column to be a factor.")
        return Contents(column.dtype, column.values.shape[1])
    if coded is None and column.dates is None and not column.narrow:
        return _PLAIN[column.dtype]
    zone = zone_name(column.dates)
    if coded is None:
        return Contents(column.dtype, stored=column.stored, zone=zone)
    declared = column.levels if column.dtype in DECLARED else ()
    return Contents(column.dtype, 1, coded().used_levels(), declared, column.stored, zone)


def _describe_partition(plan: Plan, rows: Rows) -> tuple[int, float, dict[str, Contents]]:
    """Count one partition's rows and observations, and describe each column that is read."""
    contents = dict.fromkeys(plan.columns, _PLAIN["float"])
    # The columns of a run are all alike, unless the formula makes factors of them.
    for run in runs_of(rows.source.columns):
        first = run.names[0]
        alike = _describe(first, read_column(first, run.values[0]), None)
        if alike is not _PLAIN["float"]:
            contents.update(zip(filter(contents.__contains__, run.names), repeat(alike)))
    outside = outside_runs(rows.source.columns)
    for name in filter({*outside, *plan.factor_columns}.__contains__, plan.columns):
        column = rows.source.columns[name]
        is_factor = column.dtype in CATEGORICAL or name in plan.factor_columns
        contents[name] = _describe(name, column, partial(rows.coded, name) if is_factor else None)
    return rows.n, rows.nobs, contents


def _merge(name: str, findings: list[Contents]) -> Contents:
    first = findings[0]
    if len(findings) == 1:
        return first
    dtypes = {contents.dtype for contents in findings}
    if (len(dtypes) > 1 and dtypes != {"integer", "float"}) or len({f.width for f in findings}) > 1:
        raise DataError(f"{name!r} differs in type between partitions: {listed(sorted(dtypes))}.")
    used = tuple(dict.fromkeys(level for contents in findings for level in contents.used or ()))
    declared = common_order(
        name, [contents.declared for contents in findings], first.dtype == "ordered"
    )
    return first._replace(dtype=min(dtypes), used=first.used and used, declared=declared)


def _most_levels_alone(plan: Plan, n_levels: Mapping[str, int]) -> int:
    """Count the levels of the largest column that is a term by itself."""
    return max(map(n_levels.__getitem__, n_levels.keys() & _columns_alone(plan)), default=0)


@lru_cache(maxsize=8)
def _columns_alone(plan: Plan) -> frozenset[str]:
    terms = set(plan.terms)
    return frozenset(f.columns[0] for f in plan.factors if f.bare and (f.name,) in terms)


class Learner:
    """Learns the factors of a plan.

    If `wary`, it also warns of, or refuses, data that could be fitted but look like a mistake, such
    as levels that are spelt nearly alike.
    """

    def __init__(
        self,
        plan: Plan,
        constants: Mapping[str, object],
        gather: Gather,
        max_columns: int,
        max_levels: int = 0,
        wary: bool = True,
        fills: Mapping[str, Fill] | None = None,
    ) -> None:
        self._fills = fills or {}
        self._constants = constants
        self._gather = gather
        self._wary = wary
        self._max_columns = max_columns
        partitions = gather(partial(_describe_partition, plan))
        if not partitions:
            raise DataError("There are no rows to fit.")
        counts, nobs, columns = zip(*partitions, strict=True)
        self._n_rows = sum(counts)
        self._repeat = sum(nobs) <= _MOST_REPEATS  # whether transforms see rows by their frequency
        n_seen = sum(nobs) if self._repeat else self._n_rows
        self._may_collect = len(partitions) == 1 or n_seen <= _MOST_ROWS_COLLECTED
        self._stride = 1 if len(partitions) == 1 else -(-self._n_rows // _MOST_ROWS_COLLECTED)
        self._unordered: set[str] = set()
        self._columns = columns[0]
        if len(partitions) > 1:
            self._columns = {
                name: _merge(name, [contents[name] for contents in columns])
                for name in plan.columns
            }
        # All that is to be learnt of a float64 column that no function reads is in the plan.
        self._plan = plan
        self._others = {
            name: contents
            for name, contents in self._columns.items()
            if contents is not _PLAIN["float"]
        }
        # Any other single column of numbers differs only in the type that its `Variable` records.
        self._not_numbers = {
            name: contents
            for name, contents in self._others.items()
            if contents.used is not None or contents.width != 1
        }
        n_levels = {name: len(each.used) for name, each in self._not_numbers.items() if each.used}
        # With nearly a level for each row, a factor is an identifier.
        self._max_levels = max(min(max_levels, int(0.9 * self._n_rows)), max_columns + 1)
        levels_eliminated = min(_most_levels_alone(plan, n_levels), max_levels)
        check_stated_widths(plan, constants, n_levels, max_columns + levels_eliminated)

    def numbers(self, expression: Expression) -> Factor:
        """Learn a response, offset or grouping: an expression that is given no contrasts."""
        return self._compute(expression)[0]

    def predictors(self) -> dict[str, Factor]:
        """Learn the factors of the terms."""
        factors = _as_numbers(self._plan)[0].copy()
        to_learn = {*self._not_numbers, *(each.name for each in self._plan.computed_factors)}
        for name in filter(to_learn.__contains__, tuple(factors)):
            factors[name] = self._predictor(factors[name].expression)
        return factors

    def _predictor(self, expression: Expression) -> Factor:
        """Learn a factor of the terms, with its levels and contrast if it is categorical."""
        factor, contents = self._compute(expression)
        if contents.used is None or not (
            contents.dtype in CATEGORICAL or expression.wrapper == "C"
        ):
            return factor
        name = expression.name
        if self._wary and expression.bare and not expression.wrapper and contents.dtype == "text":
            refuse_false_factor(expression.columns[0], contents.used, self._n_rows)
        if len(contents.used) > self._max_levels:
            raise too_wide(
                name, len(contents.used) - 1, len(contents.used) - 1, self._max_levels - 1
            )
        levels = self._levels(contents, expression.columns)
        contrast = None
        given = None
        if expression.options:
            evaluator = Evaluator(expression, self._constants, ("integer", "date", "period"))
            contrast, given = self._gather(evaluator.options)[0]
            if given is not None:
                levels = _given_levels(name, given, contents.used, is_implicit(contrast))
        if contents.dtype in CODED and contents.dtype != "ordered" and given is None:
            self._unordered.add(name)
        if self._wary and contents.dtype in CODED:
            warn_of_lookalikes(name, levels)
        if self._wary and len(levels) == 1:
            warn(
                f"{name!r} is always {levels[0]!r} in the rows used, so it has no effect to "
                "estimate.",
                DataWarning,
            )
        contrast = read_contrast(name, contrast, levels)
        return factor._replace(levels=levels, contrast=contrast, width=1)

    def _levels(self, contents: Contents, columns: tuple[str, ...]) -> tuple[Label, ...]:
        """Return the levels, with that of missing values last so that it is not the reference."""
        if self._fills.keys().isdisjoint(columns):
            return contents.levels()
        return tuple(sorted(contents.levels(), key=lambda level: level == MISSING))

    def smooths(
        self, calls: Sequence[SmoothCall], factors: Mapping[str, Factor]
    ) -> tuple[Smooth, ...]:
        """Learn the smooths of factors that are learnt already."""
        if not calls:
            return ()
        for call in calls:
            if wide := [name for name in call.factors if factors[name].width > 1]:
                raise FormulaError(f"{call.name} needs {wide[0]!r} to be a single column.")
            if labels := [name for name in call.inputs if name in self._unordered]:
                raise DataError(
                    f"{call.name} needs numbers, dates or an ordered Categorical, but "
                    f"{labels[0]!r} holds labels in no order. Give its levels an order, or for a "
                    f"curve in each of them write s(x, by={labels[0]})."
                )
        return SmoothLearner(calls, factors, self._constants, self._gather, self._stride).learn()

    def groupings(self, plan: Plan) -> dict[str, Grouping]:
        parts = {each.name: self.numbers(each) for each in plan.groups}
        crossed = {
            call.grouping: tuple(map(parts.__getitem__, call.groups)) for call in plan.random
        }
        return {
            name: Grouping.learn(own, self._constants, self._gather, self._wary)
            for name, own in crossed.items()
        }

    def variables(self, factors: Mapping[str, Factor]) -> dict[str, Variable]:
        """Describe every raw column, in the light of the factors that it feeds."""
        alone: dict[str, tuple[Label, ...]] = {}  # used as a factor: its levels, reference first
        stepwise: set[str] = set()  # feeds some categorical factor
        computed: set[str] = set()  # is used as a number, or goes through a function
        # A numeric column that stands alone matters here only if it is a factor elsewhere.
        plan = self._plan
        computed_names = (factor.name for factor in plan.computed_factors)
        telling = {*self._not_numbers, *plan.factor_columns, *computed_names}
        for factor in map(factors.__getitem__, filter(telling.__contains__, factors)):
            expression = factor.expression
            levels = factor.levels
            if levels is not None:
                stepwise.update(expression.columns)
            if levels is not None and expression.bare:
                at = factor.contrast.reference if factor.contrast.kind == "treatment" else 0
                alone.setdefault(
                    expression.columns[0], (levels[at], *levels[:at], *levels[at + 1 :])
                )
            elif not expression.bare and expression.lumps and "lump" not in self._constants:
                alone.setdefault(expression.columns[0], ())
            else:
                computed.update(expression.columns)
        variables = _as_numbers(self._plan)[1].copy()
        for name in {*self._others, *alone, *stepwise}:
            contents = self._columns[name]
            if contents.dtype in CATEGORICAL or (name in alone and name not in computed):
                variable = Variable(
                    name,
                    "categorical",
                    contents.dtype,
                    levels=alone.get(name) or self._levels(contents, (name,)),
                    categories=contents.declared,
                    stored=contents.stored,
                    zone=contents.zone,
                )
            else:
                variable = Variable(
                    name,
                    "date" if contents.dtype == "date" else "numeric",
                    contents.dtype,
                    stepwise=name in stepwise,
                    stored=contents.stored,
                    zone=contents.zone,
                )
            variables[name] = variable
        return variables

    def _compute(self, expression: Expression) -> tuple[Factor, Contents]:
        """Learn an expression, trying its inputs in each of their types until it can be evaluated.

        Integers, dates and periods are passed as floats, unless `native` names their type.
        """
        if expression.bare:
            contents = self._columns[expression.columns[0]]
            return Factor(expression, None, TREATMENT, contents.width), contents
        inputs = [self._columns[name] for name in expression.columns]
        dtypes = frozenset("period" if "period" in each.stored else each.dtype for each in inputs)
        failures = []
        for native in _attempts(expression, dtypes):
            try:
                evaluator = Evaluator(expression, self._constants, native, self._max_columns)
                return self._run(evaluator, native)
            except FormulaError as error:
                if isinstance(error.__cause__, UnknownMeaningError):
                    raise
                failures.append(error)
        text = [name for name in expression.columns if self._columns[name].dtype in CODED]
        if text and isinstance(failures[0].__cause__, TypeError):
            held = listed((self._columns[text[0]].used or ())[:3])
            raise DataError(f"{failures[0]} {text[0]!r} holds labels: {held}.") from failures[0]
        raise failures[0]

    def _run(self, evaluator: Evaluator, native: tuple[str, ...]) -> tuple[Factor, Contents]:
        """Learn each stateful transform in turn, inner ones first, and describe the result."""
        expression = evaluator.expression
        states: tuple[State, ...] = ()
        for step, (name, _) in enumerate(evaluator.program.steps):
            # Rows that were given the median would crowd the quantiles around it.
            fills = (self._fills.get(each) for each in expression.columns if name == "band")
            missing_indicators = tuple(fill.indicator for fill in fills if fill and fill.indicator)
            observe = partial(
                _observe, evaluator, states, self._repeat, self._may_collect, missing_indicators
            )
            findings = self._gather(observe)
            states += (evaluator.guarded(evaluator.transform(step).merge, findings),)
        findings = self._gather(partial(_try_out, evaluator, states))
        row_wise = all(each for _, each in findings)
        if not row_wise and len(findings) > 1:
            raise DataError(
                f"{expression.name} depends on other rows, so it cannot be partitioned."
            )
        contents = _merge(expression.name, [each for each, _ in findings])
        factor = Factor(expression, width=contents.width, states=states, native=native)
        return factor._replace(row_wise=row_wise), contents


@lru_cache(maxsize=8)
def _as_numbers(plan: Plan) -> tuple[dict[str, Factor], dict[str, Variable]]:
    """Return the factors and the variables as they are if each is just a column of floats."""
    factors = {expression.name: Factor(expression) for expression in plan.factors}
    variables = {name: Variable(name, "numeric", "float", zone="") for name in plan.columns}
    return factors, variables


def _observe(
    evaluator: Evaluator,
    states: tuple[State, ...],
    repeat: bool,
    may_collect: bool,
    missing_indicators: tuple[str, ...],
    rows: Rows,
) -> Finding:
    """Return what the next transform learns from one partition, without its imputed rows."""
    for indicator in missing_indicators:
        rows = Rows(rows.source, rows.positions((rows.column(indicator).values == 0).nonzero()[0]))
    frequencies = None
    if repeat:
        rows = rows.repeated()
    elif (freq_weights := rows.argument("freq_weights")) is not None:
        frequencies = freq_weights.floats()
    finding = evaluator.observe(states, rows, frequencies)
    if not may_collect and rows.n > _FEW_ROWS and _holds_rows(finding, rows.n):
        raise DataError(
            f"{evaluator.expression.name} learns from every value of a column, which over "
            f"partitions is limited to {_MOST_ROWS_COLLECTED:,} rows. Give band() its edges, or "
            "a spline knots= in place of df= and no centring constraint."
        )
    return finding


def _holds_rows(finding: object, n_rows: int) -> bool:
    if isinstance(finding, tuple):
        return any(_holds_rows(part, n_rows) for part in finding)
    return getattr(finding, "shape", ())[:1] == (n_rows,)


def _try_out(evaluator: Evaluator, states: tuple[State, ...], rows: Rows) -> tuple[Contents, bool]:
    expression = evaluator.expression
    column = evaluator.evaluate(states, rows)
    is_factor = column.dtype in CATEGORICAL or expression.wrapper == "C"
    if is_factor and (is_missing := column.missing()) is not None:
        raise DataError(
            f"{expression.name!r} is NaN in {rows.where(is_missing)}, where no input is missing."
        )
    contents = _describe(expression.name, column, column.coded if is_factor else None)
    return contents, evaluator.is_row_wise(states, rows)


@lru_cache(maxsize=1024)
def _attempts(expression: Expression, dtypes: frozenset[str]) -> list[tuple[str, ...]]:
    """List the dtypes to leave as they are, best first.

    Integers are best as floats, except where they become labels: 1 and not 1.0.
    """
    integers: list[tuple[str, ...]] = [(), ("integer",)] if "integer" in dtypes else [()]
    if expression.wrapper == "C" or any(s in expression.code for s in ("(str", "('str", "lump(")):
        integers.reverse()
    dates: list[tuple[str, ...]] = [("date",), ()] if dtypes & {"date", "period"} else [()]
    if "period" in dtypes:
        dates.insert(0, ("date", "period"))
    return [first + second for first in dates for second in integers]


def _given_levels(
    name: str, given: tuple[Label, ...], used: tuple[Label, ...], drop_unused: bool
) -> tuple[Label, ...]:
    present = set(used)
    given = tuple(level if level in present else as_level(level, used) for level in given)
    known = set(given)
    if len(known) < len(given):
        raise FormulaError(f"The levels in {name} repeat a value.")
    if unlisted := [level for level in used if level not in known]:
        raise DataError(f"The data have {listed(unlisted)}, which {name} does not list.")
    return tuple(level for level in given if level in present or not drop_unused)
