"""The response ``Surv(time, event)`` or ``Surv(start, stop, event)``."""

import ast
import re
from dataclasses import replace

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.syntax.expressions import Expression, Uses, read_argument
from glmnet_bridge.formula.syntax.plan import Plan

USAGE = "Write Surv(time, event) or Surv(start, stop, event) as the whole response"
#: Each spelling of the arguments' names, R's among them.
_SIGNATURES = (("time", "event"), ("start", "stop", "event"), ("time", "time2", "event"))

_OPENS_WITH_SURV = re.compile(r"[\s(]*Surv\s*\(")


def starts_with_surv(formula: object) -> bool:
    """Say, before a formula is read, whether its response is a time to an event."""
    return isinstance(formula, str) and _OPENS_WITH_SURV.match(formula) is not None


def calls_surv(plan: Plan) -> bool:
    return any(part.code.startswith("Surv(") for part in plan.response)


def with_follow_up(plan: Plan) -> Plan:
    """Replace the call of Surv() by its arguments: any start, then the stop, then the event."""
    if not calls_surv(plan):
        raise FormulaError(f"This model is for a time to an event. {USAGE}.")
    call = ast.parse(plan.response[0].code, mode="eval").body
    if len(plan.response) > 1 or not isinstance(call, ast.Call) or ast.unparse(call.func) != "Surv":
        raise FormulaError(f"{USAGE}.")
    parts = tuple(_part(node, plan) for node in _in_order(call))
    names = {part.name for part in parts}
    if len(names) < len(parts):
        raise FormulaError(f"{plan.response[0].name} reads one variable twice. {USAGE}.")
    # The start of an interval may be a predictor too, as it is known before the outcome.
    for part in parts[-2:]:
        if any(factor.code == part.code for factor in plan.factors):
            raise FormulaError(f"The response {part.name!r} is also on the right of the '~'.")
    _refuse_terms_in_stop(parts, plan)
    return replace(plan, response=parts)


def _refuse_terms_in_stop(parts: tuple[Expression, ...], plan: Plan) -> None:
    """Refuse a term such as x:log(time), which looks like an effect that changes with time."""
    stop = parts[-2]
    if not stop.bare:
        return
    for factor in plan.factors + plan.offsets:
        if stop.columns[0] in factor.columns:
            raise FormulaError(
                f"{factor.name} uses {stop.name!r}, the time at which each row ended, so it would "
                "predict the outcome from itself. For an effect that changes with time, split the "
                "follow-up into Surv(start, stop, event), and write the term with the start. To "
                "test for one, use proportional_hazards_test()."
            )


def _in_order(call: ast.Call) -> list[ast.expr]:
    named = {keyword.arg: keyword.value for keyword in call.keywords}
    for signature in _SIGNATURES:
        rest = signature[len(call.args) :]
        if len(call.args) <= len(signature) and set(rest) == named.keys():
            return [*call.args, *(named[name] for name in rest)]
    raise FormulaError(
        f"{USAGE}. The event is true or 1 where it happened, and false or 0 where the row was "
        "censored. Left and interval censoring are not supported."
    )


def _part(node: ast.expr, plan: Plan) -> Expression:
    part = read_argument(node, plan.columns, Uses(set(), set(), set()))
    if not part.columns:
        raise FormulaError(f"In Surv(), {part.name} uses no column of the data.")
    return part
