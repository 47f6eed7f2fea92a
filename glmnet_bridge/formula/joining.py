"""One plan from the main formula and those of further linear predictors, such as ``zero=``."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate import gate
from glmnet_bridge.formula.evaluate.namespace import resolve
from glmnet_bridge.formula.evaluate.program import compile_options
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.exposure import reads_exposure
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.syntax.plan import Plan, columns_of, response_text
from glmnet_bridge.formula.syntax.predictors import Part
from glmnet_bridge.formula.syntax.smooth_calls import SmoothCall
from glmnet_bridge.formula.terms.absorbed import with_strata


def resolve_all(
    formula: str,
    further: Mapping[str, str],
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int,
    arguments: Mapping[str, str | None],
) -> tuple[Plan, dict[str, object]]:
    """Do as `resolve` does, and add a part for the right side of each `further` argument."""
    plan, constants = _resolve_typed(formula, table, reserved, namespace, most_terms)
    plan = plan if "strata" in constants else with_strata(plan)
    reserved += columns_of(plan.offsets + plan.groups)
    for name, text in further.items():
        if not (isinstance(text, str) and text.lstrip().startswith("~")):
            raise FormulaError(
                f"{name}= takes the right side of a formula, such as '~ x', or '~ 1' for a "
                f"constant; got {text!r}."
            )
        try:
            whole = f"{response_text(formula)} {text.strip()}"
            own, more = _resolve_typed(whole, table, reserved, namespace, most_terms)
        except FormulaError as error:
            raise FormulaError(f"In {name}=: {error}") from None
        if refused := [each.name for each in own.offsets] + [call.name for call in own.random]:
            raise FormulaError(f"{name}= cannot hold {refused[0]}. Only the main formula can.")
        # A longer exposure makes a zero less likely, unless the user models that with a term.
        has_offset = name == "hurdle" and not reads_exposure(own.factors, plan.offsets, arguments)
        part, number = Part(name, own.terms, text.strip(), has_offset), len(plan.parts) + 1
        smooths = (call._replace(name=part.label(call.name), part=number) for call in own.smooths)
        plan = _joined(plan, [part], own.factors, smooths)
        constants = gate.Constants(constants | more, typed=constants.typed | more.typed)
    return plan, constants


def _resolve_typed(
    formula: str,
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int,
) -> tuple[Plan, gate.Constants]:
    """Read a formula that the caller passed as an argument, and whose code may therefore run."""
    plan, values = resolve(formula, table, reserved, namespace, most_terms)
    texts = (text for each in plan.expressions for text in (each.code, each.options) if text)
    constants = gate.Constants(values, typed=texts)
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


def with_parts_of(plan: Plan, spec: DesignSpec) -> Plan:
    """Give another main formula the further linear predictors of a spec."""
    layout = spec.layout
    read = (name for term in layout.terms.values() if term.part for name in term.factors)
    smooths = (term.call for term in layout.smooths if term.call.part)
    return _joined(plan, layout.parts, (spec.factors[name].expression for name in read), smooths)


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


def _joined(
    plan: Plan, parts: Iterable[Part], factors: Iterable[Expression], smooths: Iterable[SmoothCall]
) -> Plan:
    every = {each.name: each for each in (*plan.factors, *factors)}
    return replace(
        plan,
        factors=tuple(every.values()),
        smooths=(*plan.smooths, *smooths),
        parts=(*plan.parts, *parts),
    )
