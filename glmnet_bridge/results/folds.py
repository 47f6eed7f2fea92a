"""Which rows are held out together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.fitting.folds import Folds
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.evaluate.coarsening import OTHER
from glmnet_bridge.formula.terms.layout import grouping_key
from glmnet_bridge.linalg.observations import first_rows

#: The fold of rows that are never held out.
NEVER = -1


class SharedSplit(NamedTuple):
    """A `Split`, with the rows' clusterings and the variables that had a level in only one fold.

    The rows of such a level are in fold `NEVER`. The `folds` keep the first clustering's groups
    whole. Any `crossing_folds` do so for another clustering, and then each block of the two
    divisions is predicted from the rows that share neither of its folds (Chiang and others 2022).
    """

    rows: Indices
    folds: Indices
    copies: Floats | None
    clusterings: tuple[Indices, ...]
    sole: tuple[str, ...]
    crossing_folds: Indices | None = None

    @property
    def groups(self) -> Indices | None:
        return self.clusterings[0] if self.clusterings else None

    @property
    def n_refits(self) -> int:
        return len(self._blocks())

    def training_and_held_out(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield the positions of the rows that each refit is fitted to, and of those it scores."""
        for fold, crossing_fold in self._blocks():
            is_training = self.folds != fold
            is_held_out = ~is_training
            if self.crossing_folds is not None:
                is_training &= self.crossing_folds != crossing_fold
                is_training |= self.folds == NEVER
                is_held_out &= self.crossing_folds == crossing_fold
            yield np.flatnonzero(is_training), np.flatnonzero(is_held_out)

    def _blocks(self) -> list[tuple[int, int]]:
        crossing = np.zeros_like(self.folds) if self.crossing_folds is None else self.crossing_folds
        is_scored = self.folds != NEVER
        blocks = pd.MultiIndex.from_arrays([self.folds[is_scored], crossing[is_scored]])
        return sorted(blocks.unique())

    def arrange(self, frame: ModelFrame) -> ModelFrame:
        """Return a frame with an entry for each of `rows`."""
        frame = frame.take(self.rows)
        return frame if self.copies is None else with_copies(frame, self.copies)


def with_copies(frame: ModelFrame, copies: Floats) -> ModelFrame:
    """Give other frequency weights to a frame that uses all its rows."""
    arguments = frame.source.arguments | {"freq_weights": Column("float", copies)}
    return replace(frame, freq_weights=copies, source=replace(frame.source, arguments=arguments))


def keeping_sets_whole(clusterings: Sequence[Indices], frame: ModelFrame) -> list[Indices]:
    """Return the clusterings that divide no matched set or, failing those, the sets themselves."""
    sets = frame.observations.whole_groups
    if sets is None:
        return list(clusterings)
    firsts = first_rows(sets)
    whole = [clusters for clusters in clusterings if np.array_equal(clusters, clusters[firsts])]
    if frame.sets is None and clusterings:  # a stratum may be divided, but a subject may not
        return whole or list(clusterings)
    return whole or [pd.factorize(sets)[0].astype(np.int64)]


def split_rows(
    frames: list[ModelFrame], n_folds: int, clusterings: Sequence[Indices], seed: int
) -> SharedSplit:
    """Deal the rows into folds, so that every training set has every level and class."""
    groups = clusterings[0] if clusterings else None
    rows = replace(frames[0].observations, cluster=groups)
    split = Folds.exactly(rows, n_folds, seed).split(rows)
    folds = split.folds.copy()
    sole: dict[str, None] = {}
    for name, codes in categories(frames):
        alone = in_one_fold(codes[split.rows], split.folds)
        if alone.any():
            folds[alone if groups is None else np.isin(groups, groups[alone])] = NEVER
            sole[name] = None
    copies = np.ones(len(folds)) if split.copies is None else split.copies
    if copies[folds == NEVER].sum() > copies.sum() / 2 or len(set(folds[folds != NEVER])) < 2:
        raise sole_levels_error(frames, list(sole), groups is not None)
    shared = SharedSplit(split.rows, folds, split.copies, tuple(clusterings), tuple(sole))
    return _with_crossing_folds(shared, frames, n_folds, seed)


def _with_crossing_folds(
    split: SharedSplit, frames: list[ModelFrame], n_folds: int, seed: int
) -> SharedSplit:
    """Also hold out the groups of the coarsest other clustering that the models can do without.

    Otherwise a model could gain by learning, say, each year's luck from the other firms. A model
    with a term for each year needs them all, and is scored on new firms in the same years.
    """
    needed = [codes for _, codes in categories(frames)]
    for clusters in sorted(split.clusterings[1:], key=np.max):
        rows = replace(frames[0].observations, cluster=clusters)
        crossing_folds = Folds.over(rows, n_folds, seed).split(rows).folds
        crossed = split._replace(crossing_folds=crossing_folds)
        trainings = (training for training, _ in crossed.training_and_held_out())
        if all(_has_every_level(needed, training) for training in trainings):
            return crossed
    return split


def _has_every_level(needed: list[Array], positions: Indices) -> bool:
    has_level = (len(pd.unique(codes[positions])) == len(pd.unique(codes)) for codes in needed)
    return len(positions) > 0 and all(has_level)


def sole_levels_error(frames: list[ModelFrame], names: list[str], by_groups: bool) -> DataError:
    """Explain why most rows cannot be left out of a refit: no others have their levels."""
    terms = (term for frame in frames for term in frame.spec.layout.absorbed)
    if by_groups and (absorbed := [term.call.name for term in terms if term.call.name in names]):
        return DataError(
            f"Whole groups are left out of each refit, by groups= or the fit's cluster=, and each "
            f"takes its levels of the absorbed {absorbed[0]!r} with it. A refit has no effect for "
            f"those, so cannot predict their rows. To predict for new groups, write (1 | "
            f"{absorbed[0]}) in place of absorb=. To predict new rows of the same groups, leave "
            "out groups= and cluster=, or score rows that you held out."
        )
    return DataError(
        f"Too few rows can be held out: most have a level of {listed(names)} that no other fold "
        "has, so no model could predict them. Merge rare levels, or leave that term out."
    )


def categories(frames: list[ModelFrame]) -> Iterable[tuple[str, Array]]:
    """Yield the codes of whatever a refit must see every level of."""
    for frame in frames:
        if frame.follow_up is not None:
            yield frame.spec.response_name, frame.follow_up.event
        elif frame.spec.classes is not None:
            yield frame.spec.response_name, frame.y.astype(np.intp)
        for name, factor in frame.spec.factors.items():
            if factor.levels is not None:
                yield name, frame._values[name]
            if factor.expression.coarsening == "lump" and OTHER in (factor.levels or ()):
                yield name, _rare_rows(frame, name)
        for term in frame.spec.layout.absorbed:
            yield term.call.name, frame._values[grouping_key(term.call.grouping)]


def _rare_rows(frame: ModelFrame, name: str) -> Indices:
    """Code as 1 the rows that lump() pooled, less those of the commonest label among them.

    That label may have been pooled only to make up the numbers. A refit that saw none of the others
    would then have no pool, and could not predict them.
    """
    factor = frame.spec.factors[name]
    is_pooled = frame._values[name] == (factor.levels or ()).index(OTHER)
    labels = Rows(frame.source, frame.kept).column(factor.expression.columns[0]).group_codes()
    counts = np.bincount(labels, frame.observations.frequencies_or_ones() * is_pooled)
    return (is_pooled & (labels != counts.argmax())).astype(np.int64)


def in_one_fold(codes: Array, folds: Indices) -> Array:
    """Mark the rows whose code occurs in their own fold alone."""
    some_fold = np.zeros(int(codes.max()) + 1, np.int64)
    some_fold[codes] = folds
    return np.bincount(codes, some_fold[codes] != folds)[codes] == 0
