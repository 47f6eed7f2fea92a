"""The levels of absorbed groupings: which are separated, and which the rows tie together."""

from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.separation.means import sides_of
from glmnet_bridge.linalg.absorption import connected_sets
from glmnet_bridge.linalg.crossed import Levels
from glmnet_bridge.linalg.observations import Observations


def separated_levels(
    rows: Observations, family: ExponentialFamily, groupings: Sequence[Levels]
) -> tuple[list[Floats], Mask]:
    """Return a direction that fits exactly each level whose rows all lie at one limit.

    Also mark the rows left. Setting some aside can leave other levels at a limit, in turn.
    """
    directions, left = [np.zeros(each.size) for each in groupings], np.ones(rows.n_rows, bool)
    sides, quiet = sides_of(rows, family), 0 if family._separates else len(groupings)
    for turn in range(len(groupings) * rows.n_rows):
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
        if np.ptp(of_first[first.codes]):
            probes[0] += of_first * np.sqrt(at + 1)
            probes[at] -= of_other * np.sqrt(at + 1)
    return effects, np.concatenate(probes)
