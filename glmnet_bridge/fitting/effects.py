"""Random and absorbed effects as the solvers hold them, and their places in an `Estimate`.

A solver holds effects u by grouping, largest first, and then by level. The coefficients of the
design's own columns are b = TΛu, level by level. Λ is the factor of the random effects' covariance
and T undoes the whitening of their slopes. For absorbed effects both are the identity.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS, LowRankCovariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.direct_sum import direct_sum
from glmnet_bridge.predictors.joint_design import GroupedBlock, GroupedColumns

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_BORDER_ENTRIES = 2**28  # of ZᵀWX, which is dense


class GroupingEffects(NamedTuple):
    """The effects of one grouping: their block of columns, and their penalty.

    Attributes
    ----------
    prior : array
        The diagonal of the penalty on u: 1 for random effects, and mostly 0 for absorbed ones.
    whitener : array
        T, over the block's slopes.
    columns : array of int
        The design's column for each level and slope.
    sets : array of int
        For each slope, which of the estimate's sets of coefficients it is in.
    """

    name: str
    is_random: bool
    block: GroupedBlock
    prior: Floats
    whitener: Floats
    columns: Indices
    sets: Indices


class Effects:
    """The effects of some groupings together."""

    def __init__(self, groupings: Sequence[GroupingEffects]) -> None:
        self.groupings = sorted(groupings, key=lambda grouping: -grouping.block.size)
        self.columns = GroupedColumns([grouping.block for grouping in self.groupings])
        self.size = self.columns.size
        self.prior = np.concatenate([grouping.prior for grouping in self.groupings])

    @cached_property
    def is_random(self) -> Mask:
        """Mark the random ones among the effects."""
        marks = [grouping.is_random for grouping in self.groupings]
        return np.repeat(marks, [grouping.block.size for grouping in self.groupings])

    def loadings(self, factor: Floats) -> Floats:
        """Return Λ over all of a row's slots, given its block among the random ones."""
        if self._random_slots.all():
            return factor
        loadings = np.eye(len(self._random_slots))
        loadings[np.ix_(self._random_slots, self._random_slots)] = factor
        return loadings

    def random_block(self, matrix: Floats) -> Floats:
        """Return the block among the random slots of a matrix over all of them."""
        if self._random_slots.all():
            return matrix
        return matrix[np.ix_(self._random_slots, self._random_slots)]

    def joined(self, random: Floats, absorbed: Floats) -> Floats:
        """Return all the effects, from those of each kind."""
        effects = np.empty(self.size)
        effects[self.is_random] = random
        effects[~self.is_random] = absorbed
        return effects

    def check_border(self, n_coefs: int) -> None:
        """Refuse so many fixed coefficients that their products with the effects would not fit."""
        if n_coefs > MOST_DENSE_COLUMNS:
            limit = f"their limit is {MOST_DENSE_COLUMNS:,}"
        elif n_coefs * self.size > _MOST_BORDER_ENTRIES:
            limit = f"the limit on the two numbers' product is {_MOST_BORDER_ENTRIES:,}"
        else:
            return
        raise DataError(
            f"{n_coefs:,} fixed coefficients are too many beside {self.size:,} effects of groups: "
            f"{limit}. Make a large factor a grouping too."
        )

    def check_factor(self) -> None:
        """Refuse absorbed groupings with too many effects to find the redundant ones among."""
        if (count := self.columns.pattern.n_corner) > MOST_DENSE_COLUMNS:
            raise DataError(
                f"The absorbed groupings that are crossed with {self.groupings[0].name!r} have "
                f"{count:,} effects between them. Beside a smooth or a random effect, the limit "
                f"is {MOST_DENSE_COLUMNS:,}. Merge their levels, or make one of them random."
            )

    @cached_property
    def whitener(self) -> Floats:
        """T, over all of a row's slots."""
        return direct_sum([grouping.whitener for grouping in self.groupings])

    @cached_property
    def _random_slots(self) -> Mask:
        marks = [grouping.is_random for grouping in self.groupings]
        return np.repeat(marks, [len(grouping.sets) for grouping in self.groupings])


class Placement:
    """Carries a solver's fixed coefficients and effects to their places among an estimate's.

    `fixed` has the place of each fixed coefficient, `places` that of each effect, and `levels` the
    same places in rising order.
    """

    def __init__(self, estimate: Estimate, fixed: Indices, effects: Effects) -> None:
        self.fixed = fixed
        self._effects = effects
        self._n_coefs = len(estimate.coefs)
        kept = estimate.basis.kept
        n_aliased = estimate.basis.n_columns - len(kept)  # all of them before the groupings
        self.places = np.concatenate(
            [
                (grouping.sets * len(kept) + grouping.columns - n_aliased).ravel()
                for grouping in effects.groupings
            ]
        )
        self.levels = np.sort(self.places)

    def placed(self, values: Floats) -> Floats:
        """Place a value, or a row of them, for each of the solver's parameters. Others get zero."""
        placed = np.zeros((self._n_coefs, *values.shape[1:]))
        placed[self.fixed] = values[: len(self.fixed)]
        placed[self.places] = values[len(self.fixed) :]
        return placed

    def coefs(self, params: Floats, loadings: Floats) -> Floats:
        """Return the estimate's coefficients for a vector of (β, u), or for each column of them."""
        n_fixed = len(self.fixed)
        pattern = self._effects.columns.pattern
        coefs = np.zeros((self._n_coefs, *params.shape[1:]))
        coefs[self.fixed] = params[:n_fixed]
        coefs[self.places] = pattern.by_level(self._effects.whitener @ loadings, params[n_fixed:])
        return coefs

    def covariance(self, covariance: CrossedCovariance, loadings: Floats) -> CrossedCovariance:
        """Return the covariance of the estimate's coefficients, from that of (β, u)."""
        to_levels = self._transposed_loadings(loadings)
        low_rank = covariance.low_rank
        low_rank = LowRankCovariance(
            self.coefs(low_rank.loadings, loadings),
            low_rank.core,
            self.levels,
            low_rank.root @ to_levels,
        )
        spread = covariance.spread
        if spread.nnz:
            spread = to_levels.T.tocsr() @ spread
        return replace(covariance, low_rank=low_rank, spread=spread)

    def reordered(self, covariance: LowRankCovariance) -> LowRankCovariance:
        """Return the covariance of the estimate's coefficients, where all effects are absorbed."""
        from scipy import sparse

        root = covariance.root
        ranks = np.searchsorted(self.levels, self.places)
        root = sparse.csr_array((root.data, ranks[root.indices], root.indptr), root.shape)
        return LowRankCovariance(
            self.placed(covariance.loadings), covariance.core, self.levels, root
        )

    def _transposed_loadings(self, loadings: Floats) -> csr_array:
        """Return (TΛ)ᵀ as a sparse matrix, with its columns in the order of `levels`."""
        from scipy import sparse

        pattern = self._effects.columns.pattern
        root = self._effects.whitener @ loadings
        ranks = np.searchsorted(self.levels, self.places)
        entries = []
        for levels, (span, slots) in zip(pattern.groupings, pattern.spans, strict=True):
            block = root[slots, slots].T
            down, across = np.nonzero(block)
            values = np.tile(block[down, across], levels.size)
            columns = ranks[span].reshape(levels.size, levels.width)[:, across].ravel()
            counts = np.tile(np.bincount(down, minlength=levels.width), levels.size)
            entries.append((values, columns, counts))
        values, columns, counts = map(np.concatenate, zip(*entries, strict=True))
        starts = np.concatenate([[0], np.cumsum(counts)])
        return sparse.csr_array((values, columns, starts), (pattern.size, pattern.size))


def level_codes(design: Design, column: int) -> Indices:
    """Return each row's level of the factor or grouping that has some column."""
    block = next(block for block in design.coded if column in block.positions)
    return design.used(block.codes).astype(np.int64)
