"""The labels that a file leaves out, and their recovery from rows that are given later.

Prediction needs the levels of terms, but not every label of the columns behind them: not those that
``lump`` pooled or that ``I(name == "x")`` tells from "x", and not the labels of matched sets.
"""

import ast
from collections import defaultdict
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Label
from glmnet_bridge.formula.data.columns import DECLARED
from glmnet_bridge.formula.data.encoding import is_encodable
from glmnet_bridge.formula.data.levels import in_order
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.syntax.expressions import Expression
from glmnet_bridge.formula.terms.factors import Variable
from glmnet_bridge.formula.terms.filling import MISSING
from glmnet_bridge.formula.terms.groupings import Grouping

# Methods whose answer for a label does not depend on what other categories its column declares.
_BLIND_METHODS = frozenset(
    ["isin", "str", "startswith", "endswith", "contains", "lower", "upper", "strip", "slice"]
)
_NAMES_NOBODY = (MISSING, "")


def without_spare_labels(spec: DesignSpec) -> DesignSpec:
    """Return a spec that predicts the same, with only the labels that its terms have as levels."""
    groupings = dict(spec.groupings)
    if (matched := spec.layout.matched) is not None:
        sets = groupings[matched.call.grouping]
        no_cells = np.empty((len(sets.cells), 0), np.int64)  # which still counts the sets
        groupings[matched.call.grouping] = sets._replace(levels=(), cells=no_cells)

    readers: dict[str, list[Expression]] = defaultdict(list)
    needed: dict[str, set[Label]] = defaultdict(lambda: set(_NAMES_NOBODY))
    with_levels = [(factor, factor.levels) for factor in (*spec.factors.values(), *spec.offsets)]
    with_levels += [(part, spec.classes) for part in spec.response.parts]
    for grouping in groupings.values():
        with_levels += zip(grouping.parts, grouping.levels, strict=False)
    for factor, levels in with_levels:
        for name in factor.expression.columns:
            readers[name].append(factor.expression)
            needed[name].update(levels or ())
            for state in factor.states:  # what lump() kept, even if it is inside another call
                needed[name].update(state["levels"] if "pooled" in state else ())

    inputs = {
        name: _with_only(needed[name], variable, readers[name], spec)
        for name, variable in spec.inputs.items()
    }
    return replace(spec, inputs=inputs, groupings=groupings)


def _with_only(
    needed: set[Label], variable: Variable, readers: list[Expression], spec: DesignSpec
) -> Variable:
    if variable.kind != "categorical" or variable.dtype == "bool":
        return variable
    if variable.categories and any(_sees_categories(each, variable, spec) for each in readers):
        return variable
    if needed.isdisjoint(variable.levels):
        # An export tells numbers from text by the labels, and takes them for text if it has none.
        needed = needed | {level for level in variable.levels[:1] if not isinstance(level, str)}
    levels = tuple(level for level in variable.levels if level in needed)
    categories = tuple(level for level in variable.categories if level in needed)
    # An ordered column refuses labels that it does not list, and no reader uses its order.
    is_cut_short = variable.dtype == "ordered" and len(categories) < len(variable.categories)
    return variable._replace(
        dtype="category" if is_cut_short else variable.dtype,
        levels=levels,
        categories=categories,
        withheld=variable.withheld or len(levels) < len(variable.levels),
    )


def _sees_categories(expression: Expression, variable: Variable, spec: DesignSpec) -> bool:
    """Whether a term's values could depend on a Categorical's list, as ``g.cat.codes`` does."""
    is_ordered = variable.dtype == "ordered"
    if expression.bare:
        return is_ordered
    for node in ast.walk(ast.parse(expression.code, mode="eval")):
        match node:
            case ast.Compare() if is_ordered:
                return True
            case ast.Attribute(attr=method) if method not in _BLIND_METHODS:
                return True
            case ast.Name(name) if name in spec.constants:
                if not is_encodable(spec.constants[name]):  # the user's own function
                    return True
            case ast.Name(name) if name not in ("Q", "I", "lump"):
                return True
    return False


def with_labels_of(rows: Rows, spec: DesignSpec) -> DesignSpec:
    """Give a loaded spec the labels that it lacks, as far as some rows have them."""
    if not rows.n:
        return spec
    inputs = {
        name: _with_labels(variable, rows)
        for name, variable in spec.inputs.items()
        if variable.withheld
    }
    groupings = {
        name: Grouping.learn(grouping.parts, spec.constants, lambda find: [find(rows)], wary=False)
        for name, grouping in spec.groupings.items()
        if grouping.parts and not grouping.levels and _has_every_set(grouping, rows, spec)
    }
    if not (inputs or groupings):
        return spec
    return replace(spec, inputs=spec.inputs | inputs, groupings=spec.groupings | groupings)


def _with_labels(variable: Variable, rows: Rows) -> Variable:
    labels = tuple(dict.fromkeys((*variable.levels, *rows.coded(variable.name).used_levels())))
    if variable.dtype in DECLARED:
        places = {label: at for at, label in enumerate(rows.coded(variable.name).levels)}
        labels = tuple(sorted(labels, key=lambda label: places.get(label, len(places))))
    else:
        labels = in_order(labels)
    missing_last = tuple(sorted(labels, key=lambda label: label == MISSING))
    return variable._replace(levels=missing_last, withheld=False)


def _has_every_set(sets: Grouping, rows: Rows, spec: DesignSpec) -> bool:
    """Whether rows have as many matched sets as the fit had, and so may be its own."""
    codes = [part.column(rows, spec.constants).coded().values for part in sets.parts]
    return len(np.unique(np.column_stack(codes), axis=0)) == len(sets.cells)
