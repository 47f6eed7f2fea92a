"""The groupings that ``absorb=`` and ``strata()`` name."""

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import reduce

from glmnet_bridge._typing import Indices
from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.syntax.expressions import (
    Expression,
    bare_column,
    column_of,
    unknown_column,
)
from glmnet_bridge.formula.syntax.plan import Plan, columns_of
from glmnet_bridge.formula.syntax.random_calls import RandomCall
from glmnet_bridge.linalg.grouped import crossed_codes


def absorbed_calls(
    absorb: Sequence[str], columns: Collection[str], beside_intercept: bool = False
) -> tuple[RandomCall, ...]:
    """Read names of columns, and of their interactions as in "firm:year"."""
    calls: dict[frozenset[str], RandomCall] = {}
    for name in absorb:
        if not isinstance(name, str):
            raise TypeError(
                f"absorb= takes names of columns, as in ['firm', 'year']; got {name!r}."
            )
        groups = (name,) if name in columns else tuple(each.strip() for each in name.split(":"))
        for unknown in (each for each in groups if each not in columns):
            raise FormulaError(f"In absorb=: {unknown_column(unknown, columns)}")
        call = RandomCall(
            ":".join(groups), ((),), groups, absorbed=True, beside_intercept=beside_intercept
        )
        calls.setdefault(frozenset(groups), call)
    return tuple(calls.values())


def with_strata(plan: Plan) -> Plan:
    """Turn the terms that are strata() into one grouping, whose sets cross all their columns."""
    found = {each.name: each.columns for each in plan.computed_factors if _is_strata(each)}
    if not found:
        return plan
    name = " + ".join(found)
    terms = tuple(t for t in plan.terms if found.keys().isdisjoint(t))
    if len(terms) + len(found) != len(plan.terms) or not all((k,) in plan.terms for k in found):
        raise FormulaError(f"{name} must be a term of its own, in the main formula.")
    if not (any(terms) or plan.smooths or plan.random):
        raise FormulaError(f"{name} leaves nothing to estimate. Add a term.")
    groups = tuple(dict.fromkeys(column for columns in found.values() for column in columns))
    factors = tuple(each for each in plan.factors if each.name not in found)
    call = RandomCall(name, ((),), groups, absorbed=True, conditional=True)
    return with_absorbed(replace(plan, terms=terms, factors=factors), (call,))


def with_baseline_hazards(plan: Plan) -> Plan:
    """Put a baseline hazard in the intercept's place: one for each level of any strata()."""
    has_random_effects = any(not call.absorbed for call in plan.random)
    if not (any(plan.terms) or plan.smooths or plan.offsets or has_random_effects):
        raise FormulaError(
            "A Cox model has no intercept, so this formula leaves nothing to estimate. Add a term, "
            "or for a survival curve use gb.kaplan_meier."
        )
    if not any(call.conditional for call in plan.random):
        call = RandomCall("the baseline hazard", ((),), (), absorbed=True, conditional=True)
        plan = with_absorbed(plan, (call,))
    calls = tuple(call._replace(baseline=call.conditional) for call in plan.random)
    return replace(plan, random=calls)


def set_codes(call: RandomCall, rows: Rows) -> Indices:
    """Number the matched sets or strata of any rows, in the order in which they appear."""
    return reduce(crossed_codes, (rows.column(name).group_codes() for name in call.groups))


def _is_strata(factor: Expression) -> bool:
    if not factor.code.startswith("strata("):
        return False
    match ast.parse(factor.code, mode="eval").body:
        case ast.Call(ast.Name("strata"), arguments, []):
            return all(column_of(each) is not None for each in arguments)
    return False


def with_absorbed(plan: Plan, calls: tuple[RandomCall, ...]) -> Plan:
    """Put absorbed or matched groupings before any random ones."""
    own = calls[0].name if calls[0].conditional else "absorb="
    names = dict.fromkeys(name for call in calls for name in call.groups)
    for name in names.keys() & columns_of(plan.response):
        raise FormulaError(f"The response {name!r} is also in {own}.")
    terms = ((), *filter(None, plan.terms))
    groups = {each.name: each for each in (*map(bare_column, names), *plan.groups)}
    return replace(plan, terms=terms, random=(*calls, *plan.random), groups=tuple(groups.values()))
