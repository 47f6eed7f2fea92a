"""Formulas written for a model's own variables, as a user would write them."""

import keyword
from collections.abc import Mapping

import pandas as pd

from glmnet_bridge._typing import Array
from glmnet_bridge.formula.frame import ModelFrame
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.spec import DesignSpec
from glmnet_bridge.formula.terms.factors import Factor

_GLANCE = 20_000  # rows, which nearly always show that a numeric column has many values


def quoted(column: str) -> str:
    if column.isidentifier() and not keyword.iskeyword(column):
        return column
    return f"Q({column!r})" if "`" in column else f"`{column}`"


def written(factor: Factor) -> str:
    expression = factor.expression
    is_column = expression.bare and expression.name == expression.columns[0]
    return quoted(expression.name) if is_column else expression.name


def right_side(spec: DesignSpec) -> list[str]:
    """Return the terms, with '.' and every product multiplied out. The first is 1 or 0."""
    parametric = filter(None, spec.layout.planned_terms)
    terms = [":".join(written(spec.factors[name]) for name in term) for term in parametric]
    smooths = [term.call.name for term in spec.layout.smooths if not term.call.predictor]
    return ["0" if spec.intercept is None else "1", *terms, *smooths]


def usable_variables(frame: ModelFrame) -> list[str]:
    """List the raw variables that are single columns."""
    return [name for name in frame.spec.variables if frame.source.columns[name].values.ndim == 1]


def count_values(numbers: Array, enough: int) -> int:
    """Count distinct values, as far as `enough`."""
    count = len(pd.unique(numbers[:_GLANCE]))
    return min(count if count >= enough else len(pd.unique(numbers)), enough)


def with_curves(frame: ModelFrame, sizes: Mapping[str, int]) -> ModelFrame:
    """Return the rows under their formula, with a main effect of any shape for each variable.

    `sizes` gives some variables, as written, a curve of so many knots, whatever terms they have.
    """
    spec = frame.spec
    rows = Scenario.of(frame)
    alone = [t.factors[0] for t in spec.terms.values() if len(t.factors) == 1 and not t.predictor]
    free = [
        name for name in alone if spec.factors[name].expression.bare and spec.factors[name].levels
    ]
    calls = (term.call for term in spec.layout.smooths if not term.call.predictor)
    free += [call.inputs[0] for call in calls if len(call.factors) == 1]
    settled = [spec.factors[name].expression.columns for name in free]
    settled += [(name,) for name in usable_variables(frame) if quoted(name) in sizes]
    added = [f"s({text}, k={size})" for text, size in sizes.items()]
    for name in (each for each in usable_variables(frame) if (each,) not in settled):
        if rows.variable(name).kind == "categorical":
            added.append(f"C({quoted(name)})")
        elif count_values(rows.numbers(name), 3) > 2:
            added.append(f"s({quoted(name)})")
        elif name not in alone:
            added.append(quoted(name))
    return frame.reformulated(" + ".join(right_side(spec) + added)) if added else frame
