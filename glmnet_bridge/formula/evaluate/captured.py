"""Copies of the caller's variables that a formula reads, out of reach of later edits."""

import ast
import copy
from collections.abc import Iterable, Iterator, KeysView, ValuesView
from functools import reduce
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

from glmnet_bridge._typing import Operand
from glmnet_bridge.formula.data.encoding import is_encodable
from glmnet_bridge.formula.syntax.expressions import Expression, dotted_name

LIBRARIES = ("numpy", "pandas")


class Module(NamedTuple):
    """Stands for a module among the constants, as modules cannot be pickled."""

    name: str


class Attributes(SimpleNamespace):
    """Stands for an object, with only those of its attributes that the formula names."""

    @classmethod
    def of(cls, values: dict[str, object]) -> "Attributes":
        """Nest values by their dotted names. One that is named whole replaces its parts."""
        root = cls()
        for name in sorted(values, reverse=True):
            *path, last = name.split(".")
            holder = root
            for step in path:
                holder = vars(holder).setdefault(step, cls())
            vars(holder)[last] = values[name]
        return root


def flattened(name: str, value: object) -> dict[str, object]:
    """Return the values within an `Attributes` by their dotted names."""
    if not isinstance(value, Attributes):
        return {name: value}
    by_name: dict[str, object] = {}
    for attribute, inner in vars(value).items():
        by_name |= flattened(f"{name}.{attribute}", inner)
    return by_name


def capture(name: str, value: object, expressions: Iterable[Expression]) -> object:
    """Copy a variable. Of an object such as ``settings`` in ``settings.cutoff``, copy that part."""
    if isinstance(value, ModuleType) and value.__name__ in LIBRARIES:
        return Module(value.__name__)
    all_paths = (reference.split(".") for reference in _references(expressions))
    paths = [path for path in all_paths if path[0] == name]
    if paths and all(len(path) > 1 for path in paths) and not is_encodable(value):
        try:
            parts = {".".join(path[1:]): reduce(getattr, path[1:], value) for path in paths}
        except AttributeError:  # which is reported with its term, when that is computed
            return value
        return Attributes.of({key: _copied(part) for key, part in parts.items()})
    return Module(value.__name__) if isinstance(value, ModuleType) else _copied(value)


def _references(expressions: Iterable[Expression]) -> set[str]:
    """Return each name in the code, with the whole chain of attributes that follows it."""
    names: set[str] = set()
    codes: list[str | None] = []
    for expression in expressions:
        codes += [None if expression.bare else expression.code, expression.options]
    pending: list[ast.AST] = [ast.parse(code, mode="eval") for code in codes if code]
    while pending:
        if name := dotted_name(node := pending.pop()):
            names.add(name)
        else:
            pending += ast.iter_child_nodes(node)
    return names


def _copied(value: Operand) -> object:
    if isinstance(value, KeysView | ValuesView | Iterator):
        value = list(value)
    if type(value) is object:  # a marker, which equals only itself
        return value
    try:
        owner = getattr(value, "__self__", None)
        if owner is None or isinstance(owner, ModuleType):
            return copy.deepcopy(value)
        return getattr(copy.deepcopy(owner), value.__name__)
    except (TypeError, AttributeError, RuntimeError, ValueError, copy.Error):
        return value  # it holds a lock, a connection or the like
