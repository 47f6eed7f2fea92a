"""Which rows are held out together."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.columns import Column
from glmnet_bridge.models.folds import assign_rows, require_enough, share_copies

#: The fold of rows that are never held out.
NEVER = -1


class Split(NamedTuple):
    """The fold of each of `rows`. A row appears again for each fold that has some of its `copies`.

    `sole` names the variables with a level that only one fold held. Its rows are in fold `NEVER`.
    """

    rows: Indices
    folds: Indices
    copies: Floats | None
    groups: Indices | None
    sole: tuple[str, ...] = ()

    def arrange(self, frame: ModelFrame) -> ModelFrame:
        """Return a frame with an entry for each of `rows`."""
        frame = frame.take(self.rows)
        if self.copies is None:
            return frame
        arguments = frame.source.arguments | {"freq_weights": Column("float", self.copies)}
        source = replace(frame.source, arguments=arguments)
        return replace(frame, freq_weights=self.copies, source=source)


def split_rows(frames: list[ModelFrame], n_folds: int, groups: Indices | None, seed: int) -> Split:
    """Deal the rows into folds, so that every training set has every level and class."""
    split = _deal(frames[0], n_folds, groups, np.random.default_rng(seed))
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
    return split._replace(folds=folds, sole=tuple(sole))


def _deal(
    frame: ModelFrame, n_folds: int, groups: Indices | None, rng: np.random.Generator
) -> Split:
    rows, copies = np.arange(len(frame.y)), frame.freq_weights
    if copies is None or groups is not None:
        return Split(rows, assign_rows(frame.y, groups, n_folds, rng, copies), copies, groups)
    require_enough(int(copies.sum()), "rows", n_folds)
    shares = share_copies(copies, n_folds, rng)
    rows, folds = np.nonzero(shares)
    return Split(rows, folds, shares[rows, folds], None)


def _categories(frames: list[ModelFrame]) -> Iterable[tuple[str, Array]]:
    for frame in frames:
        if frame.spec.classes is not None:
            yield frame.spec.response_name, frame.y.astype(np.intp)
        for name, factor in frame.spec.factors.items():
            if factor.levels is not None:
                yield name, frame._values[name]


def _in_one_fold(codes: Array, folds: Indices) -> Array:
    """Mark the rows whose code occurs in their own fold alone."""
    some_fold = np.zeros(int(codes.max()) + 1, np.int64)
    some_fold[codes] = folds
    return np.bincount(codes, some_fold[codes] != folds)[codes] == 0
