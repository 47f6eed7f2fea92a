"""Which rows are held out together."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.columns import Column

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
    if groups is not None:
        sizes = np.bincount(groups, copies)
        _require(len(sizes), "groups", n_folds)
        return Split(rows, _balanced(sizes, n_folds, rng)[groups], copies, groups)
    if copies is not None:
        # Holding all of a row's copies out together would remove a whole cell of a table.
        _require(int(copies.sum()), "rows", n_folds)
        shares = rng.multinomial(copies.astype(np.int64), np.full(n_folds, 1 / n_folds))
        rows, folds = np.nonzero(shares)
        return Split(rows, folds, shares[rows, folds].astype(np.float64), None)
    _require(len(rows), "rows", n_folds)
    return Split(rows, _balanced(frame.y, n_folds, rng), None, None)


def _require(count: int, what: str, n_folds: int) -> None:
    if count < n_folds:
        raise DataError(f"folds={n_folds} needs at least as many {what}, but there are {count:,}.")


def _balanced(keys: Array, n_folds: int, rng: np.random.Generator) -> Indices:
    """Deal in order of `keys`, one to each fold in a round, so that every fold gets its share."""
    shuffled = rng.permutation(len(keys))
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    rounds = np.tile(np.arange(n_folds), (-(-len(keys) // n_folds), 1))
    # Ties are already in random order. Distinct keys need each round shuffled.
    if np.count_nonzero(np.diff(keys[order])) > len(rounds) / 2:
        rounds = rng.permuted(rounds, axis=1)
    folds = np.empty(len(keys), np.int64)
    folds[order] = rounds.ravel()[: len(keys)]
    return folds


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
