"""The groupings of random effects: their levels, and each row's among them."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label
from glmnet_bridge.errors import DataError, DataWarning, FormulaError, listed, warn
from glmnet_bridge.formula.data.columns import DECLARED, Column, recode
from glmnet_bridge.formula.data.levels import in_order
from glmnet_bridge.formula.data.rows import Gather, Rows
from glmnet_bridge.formula.terms.factors import Factor


class Grouping(NamedTuple):
    """Crossed `parts`, each with its `levels`. A row of `cells` is a crossing that had rows.

    Matched sets from a file have no `levels`, and their `cells` have no columns.
    """

    parts: tuple[Factor, ...]
    levels: tuple[tuple[Label, ...], ...]
    cells: Indices

    @classmethod
    def learn(
        cls, parts: tuple[Factor, ...], constants: Mapping[str, object], gather: Gather, wary: bool
    ) -> "Grouping":
        if not parts:  # as for a Cox model's one baseline hazard
            return cls((), (), np.empty((1, 0), np.int64))
        name = ":".join(part.expression.name for part in parts)
        if any(part.width > 1 for part in parts):
            raise FormulaError(f"The grouping {name!r} must be one label for each row.")
        levels = tuple(_levels(part, constants, gather) for part in parts)
        grouping = cls(parts, levels, np.arange(len(levels[0]))[:, None])
        if len(parts) > 1:
            found = gather(lambda rows: _distinct(grouping._of_parts(rows, constants)))
            grouping = grouping._replace(cells=_distinct(np.vstack(found)))
        if len(grouping.cells) < 2:
            raise DataError(
                f"The grouping {name!r} has one level in the rows used, so there is nothing to "
                "compare it with. Remove it from the model."
            )
        if wary and (count := sum(gather(partial(_count_gaps, parts)))):
            warn(
                f"The grouping {name!r} is missing in {count:,} of the rows, which are dropped. To "
                "keep them, fill it in: with one label if they are one group, or else one each.",
                DataWarning,
            )
        return grouping

    @property
    def index(self) -> pd.Index:
        """The label of each level."""
        names = [part.expression.name for part in self.parts]
        pairs = zip(self.levels, self.cells.T, names, strict=True)
        each = [pd.Index(own, name=name, tupleize_cols=False).take(at) for own, at, name in pairs]
        return each[0] if len(each) == 1 else pd.MultiIndex.from_arrays(each)

    def codes(self, rows: Rows, constants: Mapping[str, object]) -> Indices:
        """Return each row's level, or one past the last if it was not seen in training."""
        count = len(self.cells)
        if not (self.parts and rows.n):
            return np.full(rows.n, count)
        if not self.levels:  # matched sets have no effects, so any one of them will do
            return np.zeros(rows.n, np.int64)
        found = self._of_parts(rows, constants)
        if len(self.parts) == 1:
            codes = found[:, 0]
        else:
            # The known cells come first, so they are numbered in their own order.
            numbers, _ = pd.factorize(_keys(np.vstack([self.cells, found])))
            codes = np.minimum(numbers[count:], count)
        return np.where(codes < 0, count, codes)

    def _of_parts(self, rows: Rows, constants: Mapping[str, object]) -> Indices:
        found = []
        for part, levels in zip(self.parts, self.levels, strict=True):
            codes, unseen = recode(_coded(part, rows, constants), levels)
            others = [level for level in unseen if not isinstance(level, str)]
            if others and all(isinstance(level, str) for level in levels):
                raise DataError(
                    f"{part.expression.name!r} was text when the model was fitted, but now holds "
                    f"{listed(others, most=3)}. Convert it with .astype(str)."
                )
            found.append(codes)
        return np.column_stack(found).astype(np.int64)


def _keys(cells: Indices) -> Indices:
    """Return a number for each row of codes, which sorts as the rows do."""
    keys = np.zeros(len(cells), np.int64)
    for codes in cells.T:
        codes = codes - codes.min(initial=0)  # an unseen level's is negative
        size = int(codes.max(initial=0)) + 1
        if int(keys.max(initial=0)) * size >= 2**62:
            keys = np.unique(keys, return_inverse=True)[1]
        keys = keys * size + codes
    return keys


def _distinct(cells: Indices) -> Indices:
    """Return the distinct rows of codes, in order."""
    numbers, keys = pd.factorize(_keys(cells))
    examples = np.empty(len(keys), np.int64)
    examples[numbers] = np.arange(len(cells))
    return cells[examples[np.argsort(keys)]]


def _coded(part: Factor, rows: Rows, constants: Mapping[str, object]) -> Column:
    if part.expression.bare:
        return rows.coded(part.expression.columns[0])
    return part.column(rows, constants).coded()


def _levels(part: Factor, constants: Mapping[str, object], gather: Gather) -> tuple[Label, ...]:
    def used(rows: Rows) -> tuple[bool, tuple[Label, ...]]:
        is_declared = part.column(rows, constants).dtype in DECLARED
        return is_declared, _coded(part, rows, constants).used_levels()

    declared, found = zip(*gather(used), strict=True)
    levels = tuple(dict.fromkeys(level for each in found for level in each))
    return levels if declared[0] else in_order(levels)


def _count_gaps(parts: tuple[Factor, ...], rows: Rows) -> int:
    columns = (rows.source.columns[name] for part in parts for name in part.expression.columns)
    masks = [gaps for column in columns if (gaps := column.missing()) is not None]
    return int(np.any(masks, axis=0).sum())
