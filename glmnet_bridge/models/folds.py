"""Dealing rows, groups and a row's copies into folds."""

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, check_count

_MOST_SHARES = 2**28  # one for each row in each fold


def deal(keys: Array, n_folds: int, rng: np.random.Generator) -> Indices:
    """Deal in order of `keys`, one to each fold in a round, so that every fold gets its share."""
    shuffled = rng.permutation(len(keys))
    order = shuffled[np.argsort(keys[shuffled], kind="stable")]
    rounds = np.tile(np.arange(n_folds), (-(-len(keys) // n_folds), 1))
    # Ties are already in random order. Distinct keys need each round shuffled.
    if np.count_nonzero(np.diff(keys[order])) > len(keys) / 2:
        rounds = rng.permuted(rounds, axis=1)
    folds = np.empty(len(keys), np.int64)
    folds[order] = rounds.ravel()[: len(keys)]
    return folds


def assign_rows(
    strata: Array,
    groups: Indices | None,
    n_folds: int,
    rng: np.random.Generator,
    copies: Floats | None = None,
) -> Indices:
    """Return each row's fold: whole groups balanced by size if there are any, or else by strata."""
    if groups is None:
        require_enough(len(strata), "rows", n_folds)
        return deal(strata, n_folds, rng)
    sizes = np.bincount(groups, copies)
    require_enough(len(sizes), "groups", n_folds)
    return deal(sizes, n_folds, rng)[groups]


def share_copies(copies: Floats, n_folds: int, rng: np.random.Generator) -> Floats:
    """Return how many of each row's copies each fold gets.

    Holding them all out together would remove a whole cell of a table, and sharing them evenly
    would make the held-out table a copy of the training one.
    """
    check_count("folds", n_folds, most=max(_MOST_SHARES // len(copies), 100))
    shares = rng.multinomial(copies.astype(np.int64), np.full(n_folds, 1 / n_folds))
    return shares.astype(np.float64)


def require_enough(count: int, what: str, n_folds: int) -> None:
    if count < n_folds:
        raise DataError(f"folds={n_folds} needs at least as many {what}, but there are {count:,}.")
