"""The levels of absorbed groupings: which are separated, and which the rows tie together."""

import itertools
from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Array, Floats, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.means import sides_of
from glmnet_bridge.linalg.absorption import connected_sets
from glmnet_bridge.linalg.crossed import Levels
from glmnet_bridge.linalg.observations import Observations


def separate_levels(
    rows: Observations, family: Family, groupings: Sequence[Levels], n_fixed: int
) -> tuple[Separation | None, Mask]:
    """Find the effects that have no finite estimate, and mark the rows that are left to fit."""
    if family.separation_kind == "by rivals":
        return _absent_classes(rows, family, groupings, n_fixed)
    if not (isinstance(family, ExponentialFamily) and family.separation_kind):
        return None, np.ones(rows.n_rows, bool)
    directions, left = _levels_at_limits(sides_of(rows, family), groupings)
    direction, count = np.concatenate([np.zeros(n_fixed), *directions]), np.count_nonzero(~left)
    return Separation(direction, np.flatnonzero(direction), int(count)) if count else None, left


def _absent_classes(
    rows: Observations, family: Family, groupings: Sequence[Levels], n_fixed: int
) -> tuple[Separation | None, Mask]:
    """Rule a class out of each level where no row has it, but those that have no other choice."""
    count, own = len(family.predictors), rows.y.astype(np.int64)
    directions = [np.zeros((count, each.size)) for each in groupings]
    is_open, quiet = np.ones((count, rows.n_rows), bool), 0
    for turn in itertools.count():
        if quiet == len(groupings):
            break
        codes, size, _ = groupings[at := turn % len(groupings)]
        left = is_open.sum(axis=0) > 1
        chosen = np.bincount(own * size + codes, left, count * size).reshape(count, size)
        offered = np.array([np.bincount(codes, each & left, size) for each in is_open])
        absent = (chosen == 0) & (offered > 0)
        quiet = 0 if absent.any() else quiet + 1
        if absent.any():
            directions = [2 * each for each in directions]
            directions[at] -= absent
            is_open &= ~(absent[:, codes] & left)
    direction, left = np.hstack([np.zeros((count, n_fixed)), *directions]), is_open.sum(axis=0) > 1
    if is_open.all():
        return None, left
    held = direction[family.held_predictor]
    lost, n_rows = (
        np.flatnonzero(direction[family.free_predictors] + held),
        (~is_open).any(axis=0).sum(),
    )
    return Separation(direction - held, lost, int(n_rows)), left


def _levels_at_limits(sides: Array, groupings: Sequence[Levels]) -> tuple[list[Floats], Mask]:
    """Return a direction that fits exactly each level whose rows all lie at one limit.

    Also mark the rows left. Setting some aside can leave other levels at a limit, in turn.
    """
    directions, left = [np.zeros(each.size) for each in groupings], np.ones(len(sides), bool)
    quiet = 0
    for turn in itertools.count():
        if quiet == len(groupings):
            break
        codes, count, _ = groupings[at := turn % len(groupings)]
        totals = np.bincount(codes, sides * left, count)
        ways = np.sign(totals) * (np.abs(totals) == np.bincount(codes, left, count))
        quiet = 1 if ways.any() else quiet + 1
        if ways.any():
            # Earlier levels go to their limits faster, so that these cannot turn their rows back.
            directions = [2 * each for each in directions]
            directions[at] += ways
            left &= ways[codes] == 0
    return directions, left


def normalised(groupings: Sequence[Levels], effects: list[Floats]) -> tuple[list[Floats], Floats]:
    """Give the first level of each later grouping, in each connected set, an effect of zero.

    Also return multiples of all the levels that add up to zero only within a connected set.
    """
    first, probes = groupings[0], [np.zeros(each.size) for each in groupings]
    for at, other in enumerate(groupings[1:], 1):
        of_first, of_other = connected_sets(first, other)
        shifts = np.zeros(first.size + other.size)
        labels, references = np.unique(of_other, return_index=True)
        shifts[labels] = effects[at][references]
        effects[0], effects[at] = effects[0] + shifts[of_first], effects[at] - shifts[of_other]
    for count, (one, other) in enumerate(itertools.combinations(range(len(groupings)), 2)):
        of_one, of_other = connected_sets(groupings[one], groupings[other])
        if np.ptp(of_one[groupings[one].codes]):
            weight = 2 + np.sin(count + 1)  # unrelated, so that none cancel
            probes[one] += weight * of_one
            probes[other] -= weight * of_other
    return effects, np.concatenate(probes)
