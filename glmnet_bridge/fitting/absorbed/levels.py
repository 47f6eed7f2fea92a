"""The levels of absorbed groupings: which have no finite effect, and which the rows tie together.

A level whose responses all lie at one limit, such as all zeros, is fitted exactly by an infinite
effect. Its rows then say nothing of the other groupings' levels, which may leave some of those at a
limit in turn. Such levels are found by counting, with no fit and no linear program.

Reference: Correia, Guimarães and Zylkin (2021), Verifying the existence of maximum likelihood
estimates for generalized linear models.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.means import sides_of
from glmnet_bridge.linalg.absorption import AbsorbedFactor, connected_sets
from glmnet_bridge.linalg.crossed import Levels, Pattern
from glmnet_bridge.linalg.directions import LEAST_SHIFT
from glmnet_bridge.linalg.observations import Observations

# Of a linear predictor, and the probability that it may leave.
_LEAST_REACH = 40.0
_TAIL = 1e-12

_PROBE_TOLERANCE = 1e-12
_PROBE_SIZE = 1e3  # far above LEAST_SHIFT, which rounding must stay below
_LEAST_DEPENDENCE = 1e-5


class LevelLimits(NamedTuple):
    """The levels without a finite effect, in a family that keeps their rows in the fit.

    Such rows may still inform another linear predictor, as zeros do in a two-part model.

    Attributes
    ----------
    effects : array
        For each level at a limit, an effect so large as to give it. Otherwise zero.
    is_held : array of bool
        Those levels, and the ones that no row informs, as when a hurdle's level has only zeros.
    offset : array
        For each row, what stands in for those effects during the fit.
    """

    effects: Floats
    is_held: Mask
    offset: Floats

    def limits(self) -> Floats:
        """Return for each level 0, an infinity or NaN, as `Estimate.limits` has them."""
        unknown = np.where(self.is_held, np.nan, 0.0)
        return np.where(self.effects == 0, unknown, np.copysign(np.inf, self.effects))

    def imposed_on(self, effects: Floats, n_first: int) -> Floats:
        """Give the held levels their limits, measured from the first grouping's typical effect."""
        typical = np.zeros(len(effects))
        typical[:n_first] = effects[:n_first][~self.is_held[:n_first]].mean()
        return np.where(self.is_held, typical + self.effects, effects)


class SeparatedLevels(NamedTuple):
    """Any `separation`, whose rows leave the fit, or else any `limits`, whose rows stay in it.

    The rows that are `informative` are those that say anything of the finite effects.
    """

    informative: Mask
    separation: Separation | None = None
    limits: LevelLimits | None = None


def separate_levels(
    rows: Observations, family: Family, groupings: Sequence[Levels], columns: range
) -> SeparatedLevels:
    """Find the effects that have no finite estimate. `columns` are the levels' in the design."""
    if family.has_own_columns:
        return _held_levels(rows, family, groupings)
    padding = columns.start, rows.design.n_columns - columns.stop
    if family.separation_kind == "by rivals":
        return _absent_classes(rows, family, groupings, padding)
    if not (family.has_variance_function and family.separation_kind):
        return SeparatedLevels(np.ones(rows.n_rows, bool))
    everywhere = np.ones(rows.n_rows, bool)
    directions, remaining = _levels_at_limits(sides_of(rows, family), everywhere, groupings)
    if remaining.all():
        return SeparatedLevels(remaining)
    direction = np.pad(np.concatenate(directions), padding)
    n_separated = int(np.count_nonzero(~remaining))
    return SeparatedLevels(remaining, Separation(direction, np.flatnonzero(direction), n_separated))


def _held_levels(
    rows: Observations, family: Family, groupings: Sequence[Levels]
) -> SeparatedLevels:
    sides = family.limit_sides(rows.y)
    directions, remaining = _levels_at_limits(np.nan_to_num(sides), ~np.isnan(sides), groupings)
    counts = [np.bincount(levels.codes[remaining], minlength=levels.size) for levels in groupings]
    is_held = np.concatenate(counts) == 0
    if not is_held.any():
        return SeparatedLevels(remaining)
    direction = np.concatenate(directions)
    reach = max(_LEAST_REACH, abs(float(family.link(_TAIL)))) if direction.any() else 0.0
    shifts = sum(ways[levels.codes] for ways, levels in zip(directions, groupings, strict=True))
    limits = LevelLimits(reach * direction, is_held, reach * np.sign(shifts))
    return SeparatedLevels(remaining, limits=limits)


def _absent_classes(
    rows: Observations, family: Family, groupings: Sequence[Levels], padding: tuple[int, int]
) -> SeparatedLevels:
    """Rule a class out of each level where no row has it, but those that have no other choice."""
    n_classes = len(family.predictors)
    observed = rows.y.astype(np.int64)
    directions = [np.zeros((n_classes, levels.size)) for levels in groupings]
    is_open = np.ones((n_classes, rows.n_rows), bool)
    n_unchanged = 0
    for grouping in itertools.cycle(range(len(groupings))):
        if n_unchanged == len(groupings):
            break
        codes, size, _ = groupings[grouping]
        has_choice = is_open.sum(axis=0) > 1
        chosen = np.bincount(observed * size + codes, has_choice, n_classes * size)
        offered = np.array([np.bincount(codes, to_row & has_choice, size) for to_row in is_open])
        is_absent = (chosen.reshape(n_classes, size) == 0) & (offered > 0)
        n_unchanged = 0 if is_absent.any() else n_unchanged + 1
        if is_absent.any():
            directions = [2 * earlier for earlier in directions]
            directions[grouping] -= is_absent
            is_open &= ~(is_absent[:, codes] & has_choice)
    has_choice = is_open.sum(axis=0) > 1
    if is_open.all():
        return SeparatedLevels(has_choice)
    direction = np.pad(np.hstack(directions), [(0, 0), padding])
    of_reference = direction[family.held_predictor]
    lost = np.flatnonzero(direction[family.free_predictors] + of_reference)
    n_separated = int((~is_open).any(axis=0).sum())
    return SeparatedLevels(has_choice, Separation(direction - of_reference, lost, n_separated))


def _levels_at_limits(
    sides: Array, counted: Mask, groupings: Sequence[Levels]
) -> tuple[list[Floats], Mask]:
    """Return a direction that fits exactly each level whose `counted` rows all lie at one limit.

    Also mark the counted rows that remain. `sides` is -1 or 1 for a row at a limit, otherwise 0.
    """
    directions = [np.zeros(levels.size) for levels in groupings]
    remaining = counted.copy()
    n_unchanged = 0
    for grouping in itertools.cycle(range(len(groupings))):
        if n_unchanged == len(groupings):
            break
        codes, size, _ = groupings[grouping]
        totals = np.bincount(codes, sides * remaining, size)
        ways = np.sign(totals) * (np.abs(totals) == np.bincount(codes, remaining, size))
        n_unchanged = 1 if ways.any() else n_unchanged + 1
        if ways.any():
            # Earlier levels go to their limits faster, so that these cannot turn their rows back.
            directions = [2 * earlier for earlier in directions]
            directions[grouping] += ways
            remaining &= ways[codes] == 0
    return directions, remaining


def normalised(groupings: Sequence[Levels], effects: Floats) -> Floats:
    """Give the first level of each later grouping, in each connected set, an effect of zero."""
    first, *later = groupings
    of_first, *of_later = np.split(effects.copy(), np.cumsum([g.size for g in groupings])[:-1])
    for levels, of_levels in zip(later, of_later, strict=True):
        sets_of_first, sets_of_levels = connected_sets(first, levels)
        labels, references = np.unique(sets_of_levels, return_index=True)
        shifts = np.zeros(first.size + levels.size)
        shifts[labels] = of_levels[references]
        of_first += shifts[sets_of_first]
        of_levels -= shifts[sets_of_levels]
    return np.concatenate([of_first, *of_later])


def reference_levels(groupings: Sequence[Levels]) -> Indices:
    """Return the first grouping's first level that has rows, and the first joined to it in each."""
    first, *later = groupings
    references = [first.codes.min()]
    for levels in later:
        sets_of_first, sets_of_levels = connected_sets(first, levels)
        references.append(np.argmax(sets_of_levels == sets_of_first[references[0]]))
    return np.array(references)


def connection_probe(groupings: Sequence[Levels]) -> Floats:
    """Return multiples of the levels that add up to zero only where the rows determine the sum."""
    probes = [np.zeros(levels.size) for levels in groupings]
    for count, (one, other) in enumerate(itertools.combinations(range(len(groupings)), 2)):
        sets_of_one, sets_of_other = connected_sets(groupings[one], groupings[other])
        if np.ptp(sets_of_one[groupings[one].codes]):
            weight = 2 + np.sin(count + 1)  # unrelated, so that none cancel
            probes[one] += weight * sets_of_one
            probes[other] -= weight * sets_of_other
    probe = np.concatenate(probes)
    return probe + _joint_dependence(groupings) if len(groupings) > 2 else probe


def _joint_dependence(groupings: Sequence[Levels]) -> Floats:
    """Return effects that cancel in every row, though the groupings may be connected in pairs.

    Age, period and cohort are the usual case. With A the indicators and r random, any solution x
    of AᵀAx = AᵀAr leaves r - x in the null space of A, and in no special direction within it.
    """
    order = np.argsort(groupings[0].codes, kind="stable")
    pattern = Pattern([levels._replace(codes=levels.codes[order]) for levels in groupings])
    has_rows = np.bincount(pattern.slots.ravel(), minlength=pattern.size) > 0
    random = np.random.default_rng(0).normal(size=pattern.size) * has_rows
    row_sums = random[pattern.slots].sum(axis=1)
    level_sums = np.bincount(pattern.slots.ravel(), row_sums.repeat(len(groupings)), pattern.size)
    factor = AbsorbedFactor(pattern, np.ones(len(order)))
    solution = factor.solve(np.asarray(level_sums, np.float64), _PROBE_TOLERANCE)
    dependence = normalised(groupings, random - solution) * has_rows
    size = np.abs(dependence).max()
    error = np.abs(dependence[pattern.slots].sum(axis=1)).max()
    if size <= max(_LEAST_DEPENDENCE, _PROBE_SIZE * error / LEAST_SHIFT):
        return np.zeros(pattern.size)
    return _PROBE_SIZE / 2 * dependence / size
