"""Which rows are held out together."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.fitting.folds import Folds
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.columns import Column
from glmnet_bridge.formula.layout import grouping_key

#: The fold of rows that are never held out.
NEVER = -1


class SharedSplit(NamedTuple):
    """A `Split`, with the rows' `groups` and the variables that had a level in only one fold.

    The rows of such a level are in fold `NEVER`.
    """

    rows: Indices
    folds: Indices
    copies: Floats | None
    groups: Indices | None
    sole: tuple[str, ...]

    def arrange(self, frame: ModelFrame) -> ModelFrame:
        """Return a frame with an entry for each of `rows`."""
        frame = frame.take(self.rows)
        if self.copies is None:
            return frame
        arguments = frame.source.arguments | {"freq_weights": Column("float", self.copies)}
        source = replace(frame.source, arguments=arguments)
        return replace(frame, freq_weights=self.copies, source=source)


def split_rows(
    frames: list[ModelFrame], n_folds: int, groups: Indices | None, seed: int
) -> SharedSplit:
    """Deal the rows into folds, so that every training set has every level and class."""
    rows = replace(frames[0].observations, cluster=groups)
    split = Folds.exactly(rows, n_folds, seed).split(rows)
    folds = split.folds.copy()
    sole: dict[str, None] = {}
    for name, codes in _categories(frames):
        alone = _in_one_fold(codes[split.rows], split.folds)
        if alone.any():
            folds[alone if groups is None else np.isin(groups, groups[alone])] = NEVER
            sole[name] = None
    copies = np.ones(len(folds)) if split.copies is None else split.copies
    if copies[folds == NEVER].sum() > copies.sum() / 2 or len(set(folds[folds != NEVER])) < 2:
        raise DataError(
            f"Too few rows can be held out: most have a level of {listed(sole)} that no other fold "
            "has, so no model could predict them. Merge rare levels, or leave that term out."
        )
    return SharedSplit(split.rows, folds, split.copies, groups, tuple(sole))


def _categories(frames: list[ModelFrame]) -> Iterable[tuple[str, Array]]:
    for frame in frames:
        if frame.spec.classes is not None:
            yield frame.spec.response_name, frame.y.astype(np.intp)
        for name, factor in frame.spec.factors.items():
            if factor.levels is not None:
                yield name, frame._values[name]
        for term in frame.spec.layout.absorbed:
            yield term.call.name, frame._values[grouping_key(term.call.grouping)]


def _in_one_fold(codes: Array, folds: Indices) -> Array:
    """Mark the rows whose code occurs in their own fold alone."""
    some_fold = np.zeros(int(codes.max()) + 1, np.int64)
    some_fold[codes] = folds
    return np.bincount(codes, some_fold[codes] != folds)[codes] == 0
