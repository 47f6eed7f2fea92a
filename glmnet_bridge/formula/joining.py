"""One plan from the main formula and those of further linear predictors, such as ``zero=``."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.absorbed import with_strata
from glmnet_bridge.formula.expressions import Expression
from glmnet_bridge.formula.namespace import resolve
from glmnet_bridge.formula.parts import Part
from glmnet_bridge.formula.plan import Plan, columns_of, response_text
from glmnet_bridge.formula.smooth_calls import SmoothCall
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.tables import Table


def resolve_all(
    formula: str,
    further: Mapping[str, str],
    table: Table,
    reserved: tuple[str, ...],
    namespace: Mapping[str, object],
    most_terms: int,
) -> tuple[Plan, dict[str, object]]:
    """Do as `resolve` does, and add a part for the right side of each `further` argument."""
    plan, constants = resolve(formula, table, reserved, namespace, most_terms)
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
            own, more = resolve(whole, table, reserved, namespace, most_terms)
        except FormulaError as error:
            raise FormulaError(f"In {name}=: {error}") from None
        if refused := [each.name for each in own.offsets] + [call.name for call in own.random]:
            raise FormulaError(f"{name}= cannot hold {refused[0]}. Only the main formula can.")
        part, number = Part(name, own.terms, text.strip()), len(plan.parts) + 1
        smooths = (call._replace(name=part.label(call.name), part=number) for call in own.smooths)
        plan, constants = _joined(plan, [part], own.factors, smooths), constants | more
    return plan, constants


def with_parts_of(plan: Plan, spec: DesignSpec) -> Plan:
    """Give another main formula the further linear predictors of a spec."""
    layout = spec.layout
    read = (name for term in layout.terms.values() if term.part for name in term.factors)
    smooths = (term.call for term in layout.smooths if term.call.part)
    return _joined(plan, layout.parts, (spec.factors[name].expression for name in read), smooths)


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
