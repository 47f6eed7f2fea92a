"""The groupings that ``absorb=`` names."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from glmnet_bridge.errors import FormulaError
from glmnet_bridge.formula.expressions import bare_column, unknown_column
from glmnet_bridge.formula.plan import Plan, columns_of
from glmnet_bridge.formula.random_calls import RandomCall


def absorbed_calls(absorb: Sequence[str], columns: Collection[str]) -> tuple[RandomCall, ...]:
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
        call = RandomCall(":".join(groups), ((),), groups, absorbed=True)
        calls.setdefault(frozenset(groups), call)
    return tuple(calls.values())


def with_absorbed(plan: Plan, calls: tuple[RandomCall, ...]) -> Plan:
    if others := [call.name for call in plan.smooths] + [call.name for call in plan.random]:
        raise FormulaError(
            f"absorb= cannot be combined with {others[0]}. Write the groupings in the "
            "formula, as factors or as random effects, or use ns(x, df) for a curve."
        )
    names = dict.fromkeys(name for call in calls for name in call.groups)
    for name in names.keys() & columns_of(plan.response):
        raise FormulaError(f"The response {name!r} is also in absorb=.")
    terms = ((), *filter(None, plan.terms))
    return replace(plan, terms=terms, random=calls, groups=tuple(map(bare_column, names)))
