"""Dealing rows, groups and a row's copies into folds, for every model that holds some out."""

from typing import NamedTuple, TypeVar

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.linalg.observations import Dataset, Observations

Rows = TypeVar("Rows", bound=Observations)
_MOST_SHARES = 2**28  # one for each row in each fold


class Split(NamedTuple):
    """The fold of each of `rows`. A row recurs for each fold that has some of its `copies`."""

    rows: Indices
    folds: Indices
    copies: Floats | None

    def counts(self, chosen: Mask) -> Floats:
        """Count each row's observations among some of the entries."""
        counts = chosen if self.copies is None else chosen * self.copies
        return np.bincount(self.rows, counts).astype(np.float64)


class Folds(NamedTuple):
    """A division into `n_folds`: of whole clusters or sets, or failing those of observations.

    With `stratify`, single rows are dealt so that every fold has a like spread of the response.
    """

    n_folds: int
    seed: int
    of_clusters: Indices | None = None
    stratify: bool = True

    @classmethod
    def over(cls, data: Dataset, n_folds: int, seed: int) -> "Folds":
        """Balance any clusters by size. If they are few, there are fewer folds."""
        parts = data.gather(_cluster_sizes)
        sizes = np.zeros(max(map(len, parts)))
        for part in parts:
            sizes[: len(part)] += part
        if len(sizes) < 2:
            return cls(n_folds, seed)
        n_folds = min(n_folds, len(sizes))
        return cls(n_folds, seed, _deal(sizes, n_folds, np.random.default_rng(seed)))

    @classmethod
    def exactly(cls, rows: Observations, n_folds: int, seed: int) -> "Folds":
        """Refuse more folds than the rows can fill."""
        count = int(rows.frequencies_or_ones().sum())
        unit_name = "rows"
        if rows.units is not None:
            count = int(rows.units.max()) + 1
            unit_name = "sets" if rows.cluster is None else "groups"
        if count < n_folds:
            raise DataError(
                f"folds={n_folds} needs at least as many {unit_name}, but there are {count:,}."
            )
        return cls.over(rows, n_folds, seed)

    def within_strata(self, rows: Observations) -> "Folds":
        """Deal a survey's units stratum by stratum, if it has several."""
        if self.of_clusters is None or rows.strata is None or not np.ptp(rows.strata[:, 0]):
            return self
        strata = np.zeros(len(self.of_clusters), np.int64)
        rng = np.random.default_rng(self.seed)
        strata[rows.cluster] = rows.strata[:, 0]
        return self._replace(of_clusters=_deal(strata, self.n_folds, rng))

    def split(self, part: Observations) -> Split:
        """Return the fold of each row, or of each share of a row's copies."""
        rng = np.random.default_rng(self.seed)
        rows = np.arange(part.n_rows)
        if self.of_clusters is not None:
            return Split(rows, self.of_clusters[part.units], part.frequencies)
        if part.frequencies is None:
            return Split(rows, _deal(part.y * self.stratify, self.n_folds, rng), None)
        # Holding a row's copies out together would remove a whole cell of a table, and sharing them
        # evenly would make the held-out table a copy of the training one.
        check_count("folds", self.n_folds, most=max(_MOST_SHARES // max(part.n_rows, 1), 100))
        chances = np.full(self.n_folds, 1 / self.n_folds)
        shares = rng.multinomial(part.frequencies.astype(np.int64), chances)
        rows, folds = np.nonzero(shares)
        return Split(rows, folds, shares[rows, folds].astype(np.float64))


def fold_of(part: Rows, folds: Folds, fold: int, held_out: bool) -> Rows:
    """Return the observations in a fold, or those outside it."""
    split = folds.split(part)
    return part.with_frequencies(split.counts((split.folds == fold) == held_out))


def hold_out(strata: Indices, share: float, rng: np.random.Generator) -> Mask:
    """Choose one fold of any share of each stratum, leaving at least one of each to train on."""
    order = _by_stratum(strata, rng.random(len(strata)).argsort())
    chosen = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    _, starts = np.unique(strata[order], return_index=True)
    chosen[starts[np.logical_and.reduceat(chosen, starts)]] = False
    return chosen[np.argsort(order)]


def _by_stratum(strata: Array, shuffled: Indices) -> Indices:
    """Sort some shuffled positions by stratum, keeping their random order within each."""
    return shuffled[np.argsort(strata[shuffled], kind="stable")]


def _deal(keys: Array, n_folds: int, rng: np.random.Generator) -> Indices:
    """Deal in order of `keys`, one to each fold in a round, so that every fold gets its share."""
    order = _by_stratum(keys, rng.permutation(len(keys)))
    rounds = np.tile(np.arange(n_folds), (-(-len(keys) // n_folds), 1))
    # Ties are already in random order. Distinct keys need each round shuffled.
    if np.count_nonzero(np.diff(keys[order])) > len(keys) / 2:
        rounds = rng.permuted(rounds, axis=1)
    folds = np.empty(len(keys), np.int64)
    folds[order] = rounds.ravel()[: len(keys)]
    return folds


def _cluster_sizes(part: Observations) -> Floats:
    if part.units is None:
        return np.empty(0)
    return np.bincount(part.units, part.frequencies_or_ones()).astype(np.float64)
