"""The rows of a fit, and the few things that a fit may ask of them."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.threads import TILE_ROWS

T = TypeVar("T")


class Response(NamedTuple):
    """The named columns that a likelihood reads. Any but `y` may be None.

    `weights` multiply the rows' deviances. `sets` numbers the groups of rows that depend on one
    another, such as matched sets. These are never cut, thinned or dealt into folds apart. They are
    quickest to evaluate when each set's rows are consecutive.

    `sizes` are the factor of the weights that says how precise each row is: its trials, or else its
    prior weight. The rest of a weight only repeats the row. Few families tell the two apart.

    `visits` numbers the occasions of repeated measures, whose sets are the subjects.

    `follow_up` has the times of a ``Surv`` response, whose `y` is 1 for an event of any cause.
    `frequencies` are the factor of the weights that counts copies, which Efron's ties need to know.
    """

    y: Array
    weights: Floats | None = None
    sets: Indices | None = None
    sizes: Floats | None = None
    visits: Indices | None = None
    follow_up: FollowUp | None = None
    frequencies: Floats | None = None

    def take(self, at: slice | Indices) -> "Response":
        if isinstance(at, slice) and at == slice(0, len(self.y)):  # as a small fit's one chunk is
            return self
        return Response._make(None if column is None else column[at] for column in self)

    def whole_sets(self, chunks: list[slice]) -> list[slice]:
        """Move each cut between some chunks on to the start of a set."""
        if self.sets is None or len(chunks) == 1:
            return chunks
        if not is_grouped(self.sets):
            return [slice(0, len(self.sets))]
        allowed = np.append(run_starts(self.sets), len(self.sets))
        wanted = [at.start for at in chunks] + [len(self.sets)]
        cuts = np.unique(allowed[np.searchsorted(allowed, wanted)]).tolist()
        return list(map(slice, cuts, cuts[1:]))


def run_starts(codes: Indices) -> Indices:
    """Return the first position of each run of equal codes."""
    is_start = np.ones(len(codes), bool)
    np.not_equal(codes[1:], codes[:-1], out=is_start[1:])
    return np.flatnonzero(is_start)


def is_grouped(codes: Indices) -> bool:
    """Say whether each code's positions are consecutive."""
    if (codes[1:] >= codes[:-1]).all():
        return True
    return bool(np.bincount(codes[run_starts(codes)]).max() == 1)


def first_rows(codes: Indices) -> Indices:
    """Return, for each position, the first that has the same code."""
    firsts = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(firsts, codes, np.arange(len(codes)))
    return firsts[codes]


class Dataset(Protocol):
    """Rows, held here or in partitions elsewhere. Each function takes one part, then `args`."""

    @property
    def n_rows(self) -> int:
        """How many rows there are in all."""

    def total(self, function: Callable[..., T], *args: object) -> T:
        """Add up anything that adds, or a tuple of such (None stays None), over the parts."""

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        """List a small result from each part."""

    def apply(self, function: Callable[..., "Observations"], *args: object) -> "Dataset":
        """Make a new part from each part."""

    def rebased(self, basis: Basis | None) -> "Dataset":
        """Return the same rows in other working columns."""

    def thinned(self, factor: int) -> "Dataset":
        """Return one row in `factor`, to be passed over many times."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows in memory: a dataset of one part.

    Attributes
    ----------
    design, y
        The columns, and the response. All that follow have an entry for each row, or are None.
    weights
        The product of the prior weights, the `trials` and the `frequencies`.
    offset
        Added to the first linear predictor, unless it has a column for each.
    trials, frequencies
        A binomial's number of trials, and the number of observations that the row stands for.
    cluster, other_clusters
        The row's cluster, and a column for each further way of clustering or crossing of ways.
    strata
        Two columns: a survey's stratum, and the number of clusters sampled from it.
    sampling_fractions
        That number over the number of clusters in the stratum's population.
    sets, sizes, visits, follow_up
        As in `Response`.
    """

    design: Design
    y: Array
    weights: Floats | None = None
    offset: Floats | None = None
    trials: Floats | None = None
    frequencies: Floats | None = None
    cluster: Indices | None = None
    other_clusters: Indices | None = None
    strata: Indices | None = None
    sets: Indices | None = None
    sampling_fractions: Floats | None = None
    sizes: Floats | None = None
    visits: Indices | None = None
    follow_up: FollowUp | None = None

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    @property
    def response(self) -> Response:
        return Response(
            self.y,
            self.weights,
            self.sets,
            self.sizes,
            self.visits,
            self.follow_up,
            self.frequencies,
        )

    @property
    def units(self) -> Indices | None:
        """The group in which each row is sampled: its cluster or set, or None if it is alone."""
        return self.whole_groups if self.cluster is None else self.cluster

    @property
    def whole_groups(self) -> Indices | None:
        """The groups that a fold must not divide: sets, or a Cox model's small strata."""
        if self.follow_up is not None and self.follow_up.has_small_strata:
            return self.follow_up.strata
        return self.sets

    @property
    def clusterings(self) -> list[Indices]:
        """Each way in which the rows are clustered, without the crossings of those ways."""
        if self.cluster is None:
            return []
        if self.other_clusters is None:
            return [self.cluster]
        n_ways = (self.other_clusters.shape[1] + 1).bit_length()
        return [self.cluster, *(self.other_clusters[:, 2**way - 2] for way in range(1, n_ways))]

    def total(self, function: Callable[..., T], *args: object) -> T:
        return function(self, *args)

    def gather(self, function: Callable[..., T], *args: object) -> list[T]:
        return [function(self, *args)]

    def apply(self, function: Callable[..., "Observations"], *args: object) -> "Observations":
        return function(self, *args)

    def weights_or_ones(self) -> Floats:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def frequencies_or_ones(self) -> Floats:
        return np.ones(self.n_rows) if self.frequencies is None else self.frequencies

    def prior_weights(self) -> Floats:
        """Return the weight of one observation: a row stands for `frequencies` of them."""
        weights = self.weights_or_ones()
        return weights if self.frequencies is None else weights / self.frequencies

    def linear_predictor(self, coefs: Floats) -> Floats:
        """Return η = Xβ + offset. For a matrix with a β in each row, return a column for each."""
        return add_offset(self.design.matvec(coefs), self.offset)

    def rebased(self, basis: Basis | None) -> "Observations":
        return replace(self, design=self.design.rebased(basis))

    def take(self, positions: Indices) -> Self:
        """Return the rows at `positions`."""
        taken = {
            name: values[positions]
            for name in _ROW_ARRAYS
            if (values := getattr(self, name)) is not None
        }
        return replace(self, design=self.design.take(positions), **taken)

    def with_frequencies(self, counts: Floats) -> Self:
        """Let each row stand for `counts` observations, and drop those that stand for none."""
        kept = np.flatnonzero(counts)
        if self.frequencies is None and counts.max(initial=0) <= 1:
            return self.take(kept)
        weights = (self.prior_weights() * counts)[kept]
        return replace(self.take(kept), weights=weights, frequencies=counts[kept])

    def take_whole_sets(self, kept: Mask) -> Self:
        """Return the rows that are `kept`, less those of any set that would lose a row."""
        if self.sets is not None:
            kept = ~np.isin(self.sets, self.sets[~kept])
        return self.take(np.flatnonzero(kept))

    def compacted(self) -> "Observations":
        return replace(self, design=self.design.compacted())

    def thinned(self, factor: int) -> "Observations":
        """Return one row in `factor`, in whole tiles, since scattered rows are slow to read."""
        starts = np.arange(0, self.n_rows, TILE_ROWS * factor)
        positions = (starts[:, None] + np.arange(TILE_ROWS)).ravel()
        positions = positions[positions < self.n_rows]
        if (sets := self.whole_groups) is not None:
            # Keep the sets that start in the tiles, so that a large set is no likelier to be kept.
            positions = np.flatnonzero(np.isin(first_rows(sets), positions))
        return self.take(positions)


_ROW_ARRAYS = tuple(field.name for field in fields(Observations) if field.name != "design")


def select_columns(part: Observations, columns: Indices) -> Observations:
    return replace(part, design=part.design.select(columns))


def first_offset(offset: Floats | None) -> Floats | None:
    """Return the offset of the first linear predictor, whether or not the others have any."""
    return offset if offset is None or offset.ndim == 1 else offset[:, 0]


def add_offset(eta: Floats, offset: Floats | None) -> Floats:
    """Add an offset in place: to the first of several linear predictors, unless it has them all."""
    if offset is not None:
        # A compact η (see `parts`) goes on beyond the rows.
        target = eta[: len(offset)] if offset.ndim == eta.ndim else eta[:, 0]
        target += offset
    return eta
