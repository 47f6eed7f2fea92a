"""What becomes of new rows that have a level or a missing value which a fit has not seen."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal, TypeAlias, get_args

import numpy as np

from glmnet_bridge._typing import Mask
from glmnet_bridge.errors import DataError, DataWarning, check_choice, listed, warn
from glmnet_bridge.formula.data.columns import Column, recode
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Source
from glmnet_bridge.formula.terms.factors import Variable

Unseen: TypeAlias = Literal["raise", "nan", "base"]
#: The row argument that marks the rows whose unseen levels are to pass as the reference.
AS_BASE = "as base"


def without_unordered(
    source: Source, inputs: Mapping[str, Variable]
) -> tuple[Source, dict[str, Mask]]:
    """Give the reference level to labels that have no place in an ordered column, and mark them."""
    columns = dict(source.columns)
    marks = {}
    for name, column in source.columns.items():
        if (variable := inputs.get(name)) is not None and variable.dtype == "ordered":
            codes, unseen = recode(column.coded(), variable.categories)
            if unseen:
                marks[name] = codes == -2
                codes = np.where(marks[name], variable.categories.index(variable.levels[0]), codes)
                columns[name] = type(column)("ordered", codes, variable.categories)
    return replace(source, columns=columns), marks


def check_unseen(policy: Unseen) -> None:
    check_choice("unseen", policy, get_args(Unseen))


def apply_policy(
    source: Source, marks: Mapping[str, Mask], policy: Unseen, fate: str
) -> tuple[Source, Mask | None]:
    """Warn of the rows that any factor marks. Return the source, and the rows to keep if not all.

    `fate` says what becomes of the rows that are not kept.
    """
    if not marks:
        return source, None
    marked: Mask = np.logical_or.reduce(list(marks.values()))
    outcome = fate if policy == "nan" else "their predictions use the reference level"
    warn(
        f"{np.count_nonzero(marked):,} of {len(marked):,} rows have a level of {listed(marks)} "
        f"that the model has not seen, so {outcome}.",
        DataWarning,
    )
    if policy == "nan":
        return source, ~marked
    return with_flags(source, AS_BASE, marked), None


def meet_first_missing(source: Source, names: Iterable[str], policy: Unseen) -> None:
    """Refuse or count the missing values that ``missing="level"`` had no rows to learn about."""
    gaps = {name: gap for name in names if (gap := source.columns[name].missing()) is not None}
    if not gaps:
        return
    where = Rows(source).where(np.logical_or.reduce(list(gaps.values())))
    finding = (
        f"Values of {listed(gaps)} are missing in {where}. None were missing in the rows that "
        "were fitted, so missing='level' has no estimate for them"
    )
    if policy != "nan":
        raise DataError(f"{finding}. Fill them in, or pass unseen='nan' to predict the other rows.")
    warn(f"{finding}, and their predictions are NaN.", DataWarning)


def with_flags(source: Source, argument: str, flags: Mask) -> Source:
    """Give a source one more row argument, of True and False."""
    column = Column("bool", flags, (False, True))
    return replace(source, arguments=source.arguments | {argument: column})
