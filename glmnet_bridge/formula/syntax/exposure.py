"""What the text of a formula says about its exposure."""

import ast
from collections.abc import Mapping, Sequence

from glmnet_bridge.formula.syntax.expressions import Expression, columns_in


def divisors(expression: Expression) -> set[str]:
    """Return the columns that an expression divides by, as `years` in ``I(claims / years)``."""
    return {
        column
        for node in ast.walk(ast.parse(expression.code, mode="eval"))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
        for column in columns_in(node.right)
    }


def reads_exposure(
    factors: Sequence[Expression],
    offsets: Sequence[Expression],
    arguments: Mapping[str, str | None],
) -> bool:
    """Say whether some factors read the column of exposure=, or without it, of every offset.

    With no offset at all there is nothing left to read, so they do.
    """
    columns = {column for factor in factors for column in factor.columns}
    if "exposure" in arguments:
        return arguments["exposure"] in columns
    if "offset" in arguments and arguments["offset"] not in columns:
        return False
    return all(not columns.isdisjoint(offset.columns) for offset in offsets)


def count_summands(expression: Expression) -> int:
    """Count the offsets within one: two in ``offset(log(years) + log(discount))``."""
    return _count_summands(ast.parse(expression.code, mode="eval").body)


def _count_summands(node: ast.expr) -> int:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return _count_summands(left) + _count_summands(right)
    return int(bool(columns_in(node)))


def may_hold_exposure(score: Expression) -> bool:
    """Say whether a score reads several columns, and adds a log that has no coefficient."""
    return len(score.columns) > 1 and _adds_logarithm(ast.parse(score.code, mode="eval").body)


def _adds_logarithm(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub(), right):
            return _adds_logarithm(left) or _adds_logarithm(right)
    return _is_logarithm(node) and bool(columns_in(node))


def is_logarithm(expression: Expression) -> bool:
    """Say whether an expression is a call of log(), however that is spelt."""
    return _is_logarithm(ast.parse(expression.code, mode="eval").body)


def _is_logarithm(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Name("log") | ast.Attribute(_, "log")):
            return True
    return False


def logged_column(expression: Expression) -> str | None:
    """Return `claims` for ``log(claims)``, and None for anything but the log of a bare column."""
    match ast.parse(expression.code, mode="eval").body:
        case ast.Call(_, [ast.Call(ast.Name("Q"))]) if is_logarithm(expression):
            return expression.columns[0]
    return None
