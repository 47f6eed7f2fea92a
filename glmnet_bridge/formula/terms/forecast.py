"""Refuses splines that fit one by one but not together, from the formula's text alone."""

import ast
import math
from collections.abc import Mapping
from numbers import Integral

from glmnet_bridge.formula.syntax.plan import Plan
from glmnet_bridge.formula.terms.layout import check_widths

_SPLINES = ("bs", "cr", "cc", "ns")
_OPENINGS = tuple(f"{name}(" for name in (*_SPLINES, "te"))


def check_stated_widths(
    plan: Plan, constants: Mapping[str, object], n_levels: Mapping[str, int], max_columns: int
) -> None:
    """Count the columns that each ``df`` promises, crossed with the levels of plain factors."""
    widths = {
        each.name: _stated_width(ast.parse(each.code, mode="eval").body, constants)
        for each in plan.computed_factors
        if each.wrapper is None and each.code.startswith(_OPENINGS)
    }
    if not widths:
        return
    for each in plan.factors:
        # A number that is a factor elsewhere has levels, and a contrast may have any width.
        is_factor = each.wrapper == "C" or each.columns[0] not in plan.factor_columns
        if each.bare and is_factor and not each.options:
            widths[each.name] = n_levels.get(each.columns[0], 2) - 1
    least = [math.prod(widths.get(name, 1) for name in term) for term in plan.terms]
    check_widths(plan.terms, least, max_columns)


def _stated_width(node: ast.expr, constants: Mapping[str, object]) -> int:
    """Return a lower bound on the columns of an expression: 1, if the text does not say."""
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        return 1
    name = node.func.id
    options = {each.arg: each.value for each in node.keywords}
    if name in constants:  # the caller's own function
        return 1
    if name == "te" and not options:
        return math.prod(_stated_width(basis, constants) for basis in node.args)
    df = options.get("df", node.args[1] if len(node.args) > 1 else None)
    value = constants.get(df.id) if isinstance(df, ast.Name) else getattr(df, "value", None)
    return max(int(value), 1) if name in _SPLINES and isinstance(value, Integral) else 1
