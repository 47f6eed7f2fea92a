"""Scans of the source that keep families and row arguments each in one place."""

import ast
import inspect
from pathlib import Path

import pytest

import glmnet_bridge as gb
from glmnet_bridge.families.lookup import SAVED_FAMILIES

PACKAGE = Path(gb.__file__).parent
FAMILY_CLASSES = {
    ancestor.__name__
    for kind in SAVED_FAMILIES.values()
    for ancestor in inspect.getmro(kind)
    if issubclass(ancestor, gb.families.Family) and ancestor is not gb.families.Family
}
FAMILY_NAMES = set(SAVED_FAMILIES)
CAPABILITIES = {"response_kind", "zero_part_argument"}  # whose answers are spelt as families are


def _last_name(node):
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _names_a_class(node, classes):
    return any(_last_name(each) in classes for each in ast.walk(node))


def _is_about_a_family(node):
    return "family" in ast.unparse(node).lower()


def type_tests(source):
    """Yield the line of each test of which family something is."""
    tree = ast.parse(source)
    # The model gb.Multinomial shares a family's name.
    models = {
        alias.name
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and ".models" in (node.module or "")
        for alias in node.names
    }
    classes = FAMILY_CLASSES - models
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, kinds]):
                if _names_a_class(kinds, classes):
                    yield node.lineno
            case ast.MatchClass(kind) if _names_a_class(kind, classes):
                yield node.lineno
            case ast.Compare(left, _, others):
                operands = [left, *others]
                texts = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
                is_named = any(
                    _is_about_a_family(each) and _last_name(each) not in CAPABILITIES
                    for each in operands
                )
                if _names_a_class(node, classes) or (is_named and texts & FAMILY_NAMES):
                    yield node.lineno


@pytest.mark.parametrize(
    "source",
    [
        "isinstance(x, families.Ordinal)",
        "isinstance(x, Hurdle | TwoPart)",
        "x == Gaussian()",
        "type(x) is Poisson",
        "fit.family.name in ('gamma', 'tweedie')",
        "family.base == 'poisson'",
        "match x:\n case Binomial(): pass",
    ],
)
def test_the_scan_finds_each_way_to_test_a_family(source):
    assert list(type_tests(source))


def test_code_outside_families_asks_what_a_family_can_do():
    found = [
        f"{path.relative_to(PACKAGE)}:{line}"
        for path in sorted(PACKAGE.rglob("*.py"))
        if path.relative_to(PACKAGE).parts[0] != "families"
        for line in type_tests(path.read_text(encoding="utf-8"))
    ]
    assert not found


@pytest.mark.parametrize("name", ["survey_strata", "survey_fpc"])
def test_a_row_argument_is_keyed_by_its_name_in_one_place(name):
    found = [
        path.relative_to(PACKAGE).as_posix()
        for path in sorted(PACKAGE.rglob("*.py"))
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if (isinstance(node, ast.Constant) and node.value == name)
        or (isinstance(node, ast.keyword) and node.arg == name)
    ]
    assert found == ["formula/data/arguments.py"]
