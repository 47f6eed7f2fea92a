"""One plan from the main formula and those of further linear predictors, such as ``zero=``."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate import gate
from glmnet_bridge.formula.evaluate.namespace import resolve
from glmnet_bridge.formula.evaluate.program import compile_options
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.exposure import reads_exposure
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.syntax.plan import Plan, columns_of, response_text
from glmnet_bridge.formula.syntax.predictors import FurtherPredictor
from glmnet_bridge.formula.syntax.smooth_calls import SmoothCall
from glmnet_bridge.formula.terms.absorbed import with_strata

_Reader = Callable[..., tuple[Plan, gate.Constants]]


def resolve_all(
    formula: str,
    further: Mapping[str, str],
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int,
    arguments: Mapping[str, str | None],
) -> tuple[Plan, dict[str, object]]:
    """Do as `resolve` does, and add a linear predictor for each of the `further` formulas."""
    read = partial(_resolve_typed, table=table, namespace=namespace, most_terms=most_terms)
    plan, constants = read(formula, reserved=reserved)
    plan = plan if "strata" in constants else with_strata(plan)
    if not further:
        return plan, constants
    mean_offsets = plan.offsets

    # '.' leaves out the offsets and groupings of every formula.
    not_in_dot = reserved + columns_of(plan.offsets + plan.groups)
    plans = {
        name: _read_further(name, text, formula, read, not_in_dot) for name, text in further.items()
    }
    of_further = tuple(
        column for alone, _ in plans.values() for column in columns_of(alone.offsets + alone.groups)
    )
    if of_further and "." in formula:
        plan, constants = read(formula, reserved=reserved + of_further)
        plan = plan if "strata" in constants else with_strata(plan)

    for name, (alone, more) in plans.items():
        # A longer exposure makes a zero less likely, unless the user's formula models that.
        has_own_exposure = reads_exposure(alone.factors + alone.offsets, mean_offsets, arguments)
        predictor = FurtherPredictor(
            name,
            alone.terms,
            further[name].strip(),
            shares_offset=name == "hurdle" and not has_own_exposure,
            n_offsets=len(alone.offsets),
        )
        plan = _with_predictor(plan, predictor, alone)
        constants = gate.Constants(constants | more, typed=constants.typed | more.typed)
    return plan, constants


def _read_further(
    name: str, text: str, formula: str, read: _Reader, reserved: tuple[str, ...]
) -> tuple[Plan, gate.Constants]:
    """Read the `text` of the argument `name`, under the response of the main `formula`."""
    if not (isinstance(text, str) and text.lstrip().startswith("~")):
        raise FormulaError(
            f"{name}= takes the right side of a formula, such as '~ x', or '~ 1' for a "
            f"constant; got {text!r}."
        )
    try:
        return read(f"{response_text(formula)} {text.strip()}", reserved=reserved)
    except FormulaError as error:
        raise FormulaError(f"In {name}=: {error}") from None


def _with_predictor(plan: Plan, predictor: FurtherPredictor, alone: Plan) -> Plan:
    """Add a further linear predictor, given the plan of its formula `alone`."""
    number = len(plan.further) + 1
    smooths = (
        call._replace(name=predictor.label(call.name), predictor=number) for call in alone.smooths
    )
    random = (
        call._replace(name=predictor.label(call.name), predictor=number) for call in alone.random
    )
    return replace(
        plan,
        factors=_distinct(plan.factors, alone.factors),
        offsets=plan.offsets + alone.offsets,
        smooths=(*plan.smooths, *smooths),
        random=(*plan.random, *random),
        groups=_distinct(plan.groups, alone.groups),
        further=(*plan.further, predictor),
    )


def _resolve_typed(
    formula: str,
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int,
) -> tuple[Plan, gate.Constants]:
    """Read a formula that the caller passed as an argument, and whose code may therefore run."""
    plan, values = resolve(formula, table, reserved, namespace, most_terms)
    constants = gate.Constants(values, typed=plan.codes)
    return with_smooth_options(plan, constants), constants


def with_smooth_options(
    plan: Plan, constants: Mapping[str, object], known: Iterable[SmoothCall] = ()
) -> Plan:
    """Compute the options of each s(), unless a call of the same name is `known` already."""
    if not plan.smooths:
        return plan
    by_name = {call.name: call for call in known}
    calls = []
    for call, expression in zip(plan.smooths, plan.smooth_code, strict=True):
        if (same := by_name.get(call.name)) is not None:
            calls.append(call._replace(sizes=same.sizes, periods=same.periods, shapes=same.shapes))
            continue
        try:
            options = gate.run(compile_options(str(expression.options)), constants, {"s": dict})
        except Exception as error:
            raise FormulaError(
                f"The options of {call.name} cannot be computed: {error}."
            ) from error
        calls.append(call.with_options(options))
    return replace(plan, smooths=tuple(calls))


def with_further_predictors_of(plan: Plan, spec: DesignSpec) -> Plan:
    """Give another main formula the further linear predictors of a spec, less their groupings."""
    for predictor in list(spec.predictors.values())[1:]:
        read = (name for term in predictor.terms.values() for name in term.factors)
        plan = replace(
            plan,
            factors=_distinct(plan.factors, (spec.factors[name].expression for name in read)),
            offsets=(*plan.offsets, *(offset.expression for offset in predictor.offsets)),
            smooths=(*plan.smooths, *(term.call for term in predictor.smooths)),
        )
    return replace(plan, further=spec.layout.further)


def with_groupings_of(plan: Plan, other: Plan) -> Plan:
    """Give a plan another's random, absorbed or matched groupings, less slopes that it lacks."""
    known = {each.name for each in plan.factors}
    calls = (
        call._replace(terms=tuple(term for term in call.terms if known.issuperset(term)))
        for call in other.random
    )
    kept = tuple(call for call in calls if call.terms)
    groups = tuple(g for g in other.groups if any(g.name in call.groups for call in kept))
    return replace(plan, random=kept, groups=groups)


def _distinct(first: Iterable[Expression], second: Iterable[Expression]) -> tuple[Expression, ...]:
    return tuple({expression.name: expression for expression in (*first, *second)}.values())
