"""What a prediction does with the levels that a fit has not seen."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataWarning, listed, warn
from glmnet_bridge.formula.columns import recode
from glmnet_bridge.formula.factors import Variable
from glmnet_bridge.formula.tables import Source

Unseen: TypeAlias = Literal["raise", "nan", "base"]


def without_unordered(
    source: Source, inputs: Mapping[str, Variable]
) -> tuple[Source, dict[str, Mask]]:
    """Give the reference level to labels that have no place in an ordered column, and mark them."""
    columns, marks = dict(source.columns), {}
    for name, column in source.columns.items():
        if (variable := inputs.get(name)) is not None and variable.dtype == "ordered":
            codes, unseen = recode(column.coded(), variable.categories)
            if unseen:
                marks[name] = codes == -2
                codes = np.where(marks[name], variable.categories.index(variable.levels[0]), codes)
                columns[name] = type(column)("ordered", codes, variable.categories)
    return replace(source, columns=columns), marks


def announced(marks: Mapping[str, Mask], policy: Unseen, n_rows: int) -> Mask:
    """Warn of the rows that any factor marks, and return them."""
    marked: Mask = np.logical_or.reduce(list(marks.values()))
    outcome = "are NaN" if policy == "nan" else "use the reference level"
    warn(
        f"{np.count_nonzero(marked):,} of {n_rows:,} rows have a level of {listed(marks)} "
        f"that the model has not seen, so their predictions {outcome}.",
        DataWarning,
    )
    return marked
