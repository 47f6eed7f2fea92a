"""Which random effects can be integrated by quadrature, and the rows in their order.

Given everything else, the effects of one grouping are independent from group to group, so their
integral is a product of small ones. That still holds for groupings that are nested, such as pupils
in classes in schools. The innermost groups are called leaves, and a leaf's "path" is its own
effects followed by those of each group around it.
"""

from itertools import pairwise

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.effects import Effects, GroupingEffects
from glmnet_bridge.fitting.marginal.random_effects import RandomEffects
from glmnet_bridge.linalg.observations import run_starts

MOST_DIMENSIONS = 3  # of a path, since each multiplies the number of nodes
_MOST_LEAVES = 20  # in a typical outer group; with more, its effect's posterior is all but normal


class Nesting:
    """Nested `groupings`, from the innermost, with the rows sorted so that each group is a run.

    Attributes
    ----------
    order : array of int
        The sorted rows.
    leaf_starts : array of int
        Where each leaf begins among them, and last their number.
    leaves : array of int
        The leaf of each sorted row.
    owners : list of arrays of int
        For each grouping, the group of each leaf.
    widths : list of int
        For each grouping, the number of effects of a group.
    """

    def __init__(self, groupings: list[GroupingEffects]) -> None:
        self.groupings = groupings
        self.widths = [len(grouping.block.slopes) for grouping in groupings]
        self.order = np.lexsort([grouping.block.codes for grouping in groupings])
        starts = run_starts(groupings[0].block.codes[self.order])
        self.leaf_starts = np.append(starts, len(self.order))
        self.leaves = np.repeat(np.arange(len(starts)), np.diff(self.leaf_starts))
        self.owners = [_run_numbers(each.block.codes[self.order[starts]]) for each in groupings]
        self.predictors = [k for grouping in groupings for k in grouping.block.predictors]
        slopes = [slope for grouping in groupings for slope in grouping.block.slopes]
        self.slopes = [None if slope is None else slope[self.order] for slope in slopes]
        self._slot_owners = [
            owners
            for owners, width in zip(self.owners, self.widths, strict=True)
            for _ in range(width)
        ]
        #: For each leaf and each effect on its path, one over the number of leaves that have it.
        self.shares = np.column_stack([1 / np.bincount(at)[at] for at in self._slot_owners])

    @property
    def dimension(self) -> int:
        return sum(self.widths)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(grouping.name for grouping in self.groupings)

    def slots_among(self, effects: Effects) -> Indices:
        """Return the places of a path among a row's slots."""
        names = [(each.name, each.is_random) for each in effects.groupings]
        spans = [effects.columns.pattern.spans[names.index((name, True))] for name in self.names]
        return np.concatenate([np.arange(slots.start, slots.stop) for _, slots in spans])

    def leaf_sums(self, values: Floats) -> Floats:
        """Add up a value for each sorted row within the leaves."""
        return np.add.reduceat(values, self.leaf_starts[:-1])

    def pooled(self, values: Floats, slot: int) -> Floats:
        """Give each leaf the total of `values` over the leaves that share its effect in a slot."""
        if slot < self.widths[0]:
            return values
        owners = self._slot_owners[slot]
        return np.add.reduceat(values, run_starts(owners))[owners]

    def chunks(self, n_rows: int) -> list[slice]:
        """Cut the leaves, between outermost groups, into runs of about so many rows."""
        allowed = np.append(run_starts(self.owners[-1]), len(self.owners[-1]))
        wanted = np.append(np.arange(0, len(self.order), n_rows), len(self.order))
        cuts = np.unique(allowed[np.searchsorted(self.leaf_starts[allowed], wanted)])
        return [slice(start, stop) for start, stop in pairwise(cuts.tolist())]


def allows_quadrature(family: Family) -> bool:
    """Say whether the rows are independent given the effects, with no dispersion to estimate."""
    return family.joint_likelihood.row_loss is not None and not family.estimates_scale


def nested_groupings(random: RandomEffects) -> list[GroupingEffects]:
    """Return the grouping of most levels, then each of small groups that holds the one before."""
    chosen, *others = _by_levels(random)
    nested = [chosen]
    for grouping in others:
        dimension = sum(len(each.block.slopes) for each in [*nested, grouping])
        if dimension > MOST_DIMENSIONS or _outer_levels(nested[-1], grouping) is None:
            continue
        of_leaves = _outer_levels(chosen, grouping)
        assert of_leaves is not None
        if np.bincount(of_leaves)[of_leaves].mean() <= _MOST_LEAVES:
            nested.append(grouping)
    return nested


def _by_levels(random: RandomEffects) -> list[GroupingEffects]:
    return sorted(random.effects.groupings, key=lambda grouping: -grouping.block.n_levels)


def _outer_levels(inner: GroupingEffects, outer: GroupingEffects) -> Indices | None:
    """Return the outer level of each inner one that has rows, or None if they are not nested."""
    levels = np.full(inner.block.n_levels, -1)
    levels[inner.block.codes] = outer.block.codes
    if (levels[inner.block.codes] != outer.block.codes).any():
        return None
    return levels[levels >= 0]


def _run_numbers(codes: Indices) -> Indices:
    return np.cumsum(np.diff(codes, prepend=codes[0]) != 0)
