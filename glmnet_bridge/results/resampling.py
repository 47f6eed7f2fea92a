"""Bootstrap samples of observations, clusters, groups, or a survey's sampling units."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data import sampling
from glmnet_bridge.formula.data.arguments import SUBJECT
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.formula.terms.layout import grouping_key
from glmnet_bridge.inference.covariance.totals import partitions
from glmnet_bridge.inference.scored import dense_ranks
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.results.folds import categories, in_one_fold, sole_levels_error, with_copies
from glmnet_bridge.results.held_out import training_rows


@dataclass(frozen=True, eq=False)
class Resampler:
    """Draws the units of a frame: its clusters, or else its observations.

    Of the n units in a stratum, n - 1 are drawn and then scaled up. That is Rao and Wu's bootstrap,
    whose variance is right even for two units.
    """

    frame: ModelFrame

    def __post_init__(self) -> None:
        if self.frame.strata is not None:
            rows = Rows(self.frame.source, self.frame.kept)
            sampling.refuse_lonely_units(rows, self.frame.strata)

    @classmethod
    def for_each_partition(cls, frame: ModelFrame) -> list["Resampler"]:
        """Return one for each clustering, and if there are several, one for their cells."""
        ways = partitions(frame.observations.clusterings)
        if len(ways) < 2:
            return [cls(frame)]
        return [cls(replace(frame, cluster=clusters)) for clusters in ways]

    @classmethod
    def for_refits(cls, frame: ModelFrame) -> list["Resampler"]:
        """Take a mixed model's groups as the units, and refuse units that a refit needs."""
        if frame.spec.layout.random:
            groups = _outermost_groups(frame)
            if frame.cluster is None:
                frame = replace(frame, cluster=groups)
        resamplers = cls.for_each_partition(frame)
        for resampler in resamplers:
            resampler._refuse_needed_units()
        return resamplers

    def _refuse_needed_units(self) -> None:
        frame = self.frame
        copies = frame.observations.frequencies_or_ones()
        for name, codes in categories([frame]):
            alone = in_one_fold(codes, self._units) & (self._copies is None or copies == 1)
            if copies[alone].sum() > copies.sum() / 2:
                raise sole_levels_error([frame], [name], frame.cluster is not None)

    @property
    def df(self) -> float:
        """The number of units, less the strata."""
        if self._copies is not None:
            return float(self._copies.sum()) - 1
        return float(self._sizes.sum() - len(self._sizes))

    def draw(self, rng: np.random.Generator) -> Indices:
        """Return how often each row, or one of its copies, is drawn."""
        if (copies := self._copies) is not None:
            return rng.multinomial(int(copies.sum()), copies / copies.sum())
        sizes = self._sizes
        starts = np.repeat(np.cumsum(sizes) - sizes, sizes - 1)
        drawn = starts + rng.integers(np.repeat(sizes, sizes - 1))
        return np.bincount(drawn, minlength=sizes.sum())[self._places]

    def draw_with_every_level(self, rng: np.random.Generator) -> Indices:
        """Add a unit for each level or class that was not drawn, or a refit could not score it."""
        counts = self.draw(rng)
        for _, codes in categories([self.frame]):
            lacking = rng.permutation(np.flatnonzero(np.bincount(codes, counts)[codes] == 0))
            if len(lacking):
                chosen = lacking[np.unique(codes[lacking], return_index=True)[1]]
                counts = counts + np.isin(self._units, self._units[chosen])
        return counts

    def multipliers(self, counts: Indices) -> Floats:
        """Return what a draw does to each row's weight."""
        return counts * self._scaling if self._copies is None else counts / self._copies

    def sample(self, counts: Indices) -> ModelFrame:
        """Return the rows of a draw, ready to be fitted."""
        if self._copies is not None:
            drawn = np.flatnonzero(counts)
            frame = with_copies(self.frame.take(drawn), counts[drawn].astype(np.float64))
            return training_rows(frame, np.arange(len(drawn)), None)
        frame = self.frame
        drawn = np.repeat(np.arange(len(counts)), counts)
        if frame.spec.layout.random or SUBJECT.name in frame.spec.arguments:
            repeats = np.arange(len(drawn)) - (np.cumsum(counts) - counts)[drawn]
            rows = _with_repeats_apart(frame.take(drawn), repeats).refit_on(slice(None))
        else:
            rows = training_rows(frame, drawn, None)
        if frame.strata is not None:
            scaled = self._scaling[drawn] * (1 if rows.weights is None else rows.weights)
            rows = replace(rows, weights=scaled / scaled.mean())
        # Tuning must hold a unit's repeats out together, or it would reward learning them by heart.
        return replace(rows, cluster=dense_ranks(self._units[drawn]))

    @cached_property
    def _copies(self) -> Floats | None:
        """The frequency weights, if each copy is a unit."""
        return self.frame.freq_weights if self.frame.cluster is None else None

    @cached_property
    def _units(self) -> Indices:
        cluster = self.frame.cluster
        return np.arange(len(self.frame.y)) if cluster is None else dense_ranks(cluster)

    @cached_property
    def _strata(self) -> Indices:
        strata = self.frame.strata
        return np.zeros_like(self._units) if strata is None else dense_ranks(strata[:, 0])

    @cached_property
    def _sizes(self) -> Indices:
        """The units in each stratum, with those of a survey that have no row in its domain."""
        sizes = np.zeros(self._strata.max() + 1, np.int64)
        strata = self.frame.strata
        sizes[self._strata] = self._units.max() + 1 if strata is None else strata[:, 1]
        return sizes

    @cached_property
    def _scaling(self) -> Floats:
        return (self._sizes / np.maximum(self._sizes - 1, 1))[self._strata]

    @cached_property
    def _places(self) -> Indices:
        """The place of each row's unit, when all of `_sizes` are listed by stratum."""
        order = dense_ranks(self._strata * (self._units.max() + 1) + self._units)
        firsts = np.full(len(self._sizes), order.max())
        np.minimum.at(firsts, self._strata, order)
        return order + (np.cumsum(self._sizes) - self._sizes - firsts)[self._strata]


def _outermost_groups(frame: ModelFrame) -> Indices:
    """Return the grouping within which all the others lie."""
    spec = frame.spec
    names = [t.call.grouping for t in sorted(spec.layout.random, key=lambda term: term.n_levels)]
    outer, *inner = (frame._values[grouping_key(name)] for name in names)
    if not all(in_one_fold(codes, outer).all() for codes in inner):
        raise DataError(
            f"The groupings {listed(dict.fromkeys(names))} are crossed, so no set of rows can be "
            "resampled as a whole. Pass new rows as data=, or use compare()."
        )
    for name in names:
        if not _label_columns(frame).intersection(columns_read_by(spec.groupings[name].parts)):
            raise DataError(
                f"To resample the groups of {name!r}, they must be a column that no other term "
                "reads. Copy them to one, or pass new rows as data=."
            )
    return outer


def _label_columns(frame: ModelFrame) -> set[str]:
    """Name the columns that do nothing but label groups."""
    spec = frame.spec
    parts = [part for grouping in spec.groupings.values() for part in grouping.parts]
    computed = [part for part in parts if not part.expression.bare]
    others = [*spec.factors.values(), *spec.offsets, *spec.response.parts, *computed]
    return set(columns_read_by(parts)) - set(columns_read_by(others))


def _with_repeats_apart(frame: ModelFrame, repeats: Indices) -> ModelFrame:
    """Label each repeat of a group or a subject as a new one, which is independent of the rest."""

    def relabelled(columns: dict[str, Column], names: set[str]) -> dict[str, Column]:
        columns = dict(columns)
        for name in names & columns.keys():
            codes = crossed_codes(columns[name].group_codes(), repeats)
            columns[name] = Column("text", codes, tuple(map(str, range(codes.max() + 1))))
        return columns

    source = replace(
        frame.source,
        columns=relabelled(dict(frame.source.columns), _label_columns(frame)),
        arguments=relabelled(frame.source.arguments, {SUBJECT.name}),
    )
    return replace(frame, source=source)
