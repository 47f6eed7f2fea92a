"""Absorbed effects α: their columns A, and how a solution is restated for users.

The solver works with columns X - AU, where U sweeps out means and near collinearity with A (see
`columns.py`). Since (X - AU)β + Aα = Xβ + A(α - Uβ), the effects that go with X itself are α - Uβ.

A constant can move from one grouping to another. Users see the first grouping hold it, and each
other grouping measured from its first level in each connected set. An ordinal model keeps its
intercept, which is minus its first threshold. That then takes the effect of a reference cell, cᵀα,
as it does in the fit with dummy variables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.levels import LevelLimits, normalised, reference_levels
from glmnet_bridge.fitting.effects import Effects, GroupingEffects
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.linalg.absorption import AbsorbedFactor
from glmnet_bridge.linalg.covariance import LowRankCovariance
from glmnet_bridge.linalg.crossed import Levels, redundant_columns
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.stacked import diagonal_weights, weigh
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.joint_design import GroupedBlock

_EXACT = 1e-11  # a relative residual
_SPANNED = 1e-7  # the relative norm of a residual, below which a column is in the span of A

_CHUNK_LEVELS = 4096  # so that a matrix over all the levels is not copied twice more
GroupedCovariance = TypeVar("GroupedCovariance", LowRankCovariance, CrossedCovariance)


def absorbed_effects(
    terms: Sequence[RandomTerm], groupings: Sequence[Levels], predictors: Sequence[int], held: Mask
) -> Effects:
    """Give each level an effect in each of some linear predictors.

    The levels marked `held` have no finite estimate (see `LevelLimits`). An offset stands in for
    their effects, which a prior of precision 1 keeps at zero.
    """
    edges = np.cumsum([levels.size for levels in groupings])[:-1]
    width = len(predictors)
    return Effects(
        [
            GroupingEffects(
                name=term.call.name,
                is_random=False,
                block=GroupedBlock(levels.codes, levels.size, (None,) * width, tuple(predictors)),
                prior=np.repeat(is_held, width).astype(np.float64),
                whitener=np.eye(width),
                columns=np.repeat(term.positions, width).reshape(-1, width),
                sets=np.arange(width),
            )
            for term, levels, is_held in zip(terms, groupings, np.split(held, edges), strict=True)
        ]
    )


def predictors_with_absorbed_effects(family: Family) -> list[int]:
    """Return the linear predictors that the main formula gives, and so the effects enter."""
    return [0] if family.has_own_columns else family.free_predictors


@dataclass(frozen=True, eq=False)
class AbsorbedLevels:
    """The absorbed groupings on the rows of one fit. The rows are sorted by the largest grouping.

    Values for each level are in the design's order, with one grouping after another.

    Attributes
    ----------
    groupings : list of Levels
        On the rows that say anything of the effects, which are those marked `informative`.
    effects : Effects
        An effect for each level, in each linear predictor that has effects.
    indicators : Effects
        One effect for each level, whose columns are A. With one linear predictor it is `effects`.
    limits : LevelLimits or None
        The levels that are held at a limit while their rows stay in the fit.
    intercept : int or None
        The place of an intercept that the estimate keeps.
    """

    groupings: list[Levels]
    informative: Mask
    effects: Effects
    indicators: Effects
    limits: LevelLimits | None
    intercept: int | None

    @cached_property
    def solver_places(self) -> Indices:
        """Where each level stands among the `indicators`."""
        columns = [grouping.columns.ravel() for grouping in self.indicators.groupings]
        return np.argsort(np.concatenate(columns))

    def spans(self, values: Floats) -> bool:
        """Say whether some values of the rows are a sum of absorbed effects."""
        residuals = values - self.indicators.columns.matrix @ self._least_squares(values)
        sizes = [np.linalg.norm(column[self.informative]) for column in (residuals, values)]
        return bool(sizes[0] <= _SPANNED * sizes[1])

    def identified(self, weights: Floats) -> Effects:
        """Return the effects with a prior on each that is redundant, so that AᵀWA + P is regular.

        A prior on a redundant effect holds it at zero, and changes neither the fitted values nor
        the determinant of the other effects' information.
        """
        self.effects.check_factor()
        columns = self.effects.columns
        weights = weights * self.informative
        is_redundant = redundant_columns(
            columns.pattern, columns.values, weigh(weights, columns.values)
        )
        prior = is_redundant * np.abs(diagonal_weights(weights)).mean()
        priors = np.split(prior, columns.pattern.edges[1:-1])
        pairs = zip(self.effects.groupings, priors, strict=True)
        return Effects([grouping._replace(prior=prior) for grouping, prior in pairs])

    @cached_property
    def reference(self) -> Floats:
        """c: the indicator of the reference cell's levels."""
        edges = np.cumsum([0, *(levels.size for levels in self.groupings)])
        cell = np.zeros(edges[-1])
        cell[edges[:-1] + reference_levels(self.groupings)] = 1
        if len(self.groupings) > 2 and not self._is_estimable(cell):
            cell[:] = 0
            cell[edges[:-1] + [levels.codes[0] for levels in self.groupings]] = 1
        return cell

    def _is_estimable(self, cell: Floats) -> bool:
        """Say whether cᵀα is estimable, that is, whether c is orthogonal to the null space of A.

        Arbitrary effects α, less a least squares solution for Aα, are a generic null vector. Sines
        serve as arbitrary values that need no seed.
        """
        arbitrary = np.sin(np.arange(self.indicators.size))
        null_vector = arbitrary - self._least_squares(self.indicators.columns.matrix @ arbitrary)
        return bool(abs(cell @ null_vector[self.solver_places]) < _SPANNED)

    def _least_squares(self, values: Floats) -> Floats:
        columns = self.indicators.columns
        factor = AbsorbedFactor(columns.pattern, self.informative.astype(np.float64))
        return factor.solve(columns.pull_back(values * self.informative), _EXACT)


@dataclass(frozen=True, eq=False)
class Restatement:
    """Turns a solution, once it is in an estimate's order, into what users are shown.

    `fixed` and `levels` are the positions of β and α, with a row for each set of coefficients, such
    as a multinomial model's for one class. `swept_out` is U, with a row for each level.
    """

    absorbed: AbsorbedLevels
    fixed: Indices
    levels: Indices
    swept_out: Floats

    def coefs(self, coefs: Floats) -> Floats:
        return self.normalised(self._in_own_columns(coefs))

    def normalised(self, coefs: Floats) -> Floats:
        """Move constants between the groupings and the intercept, in place, as users see them."""
        absorbed = self.absorbed
        for places in self.levels:
            coefs[places] = normalised(absorbed.groupings, coefs[places])
        if absorbed.limits is not None:
            places = self.levels[0]
            coefs[places] = absorbed.limits.imposed_on(coefs[places], absorbed.groupings[0].size)
        if absorbed.intercept is not None:
            coefs += self._intercept_move(len(coefs)) * (absorbed.reference @ coefs[self.levels[0]])
        return coefs

    def covariance(
        self, covariance: GroupedCovariance, left_out: Floats | None = None
    ) -> GroupedCovariance:
        """Return the covariance of `coefs`, up to constants that move between the groupings.

        With m the move that gives the intercept one unit from the first grouping, and v = Vc,

            V ← V + mvᵀ + vmᵀ + (cᵀv) mmᵀ.

        An iterative fit's V has the block of M⁻¹ for the largest grouping only. `left_out` is then
        what the rest of M⁻¹ would add to v.
        """
        low_rank = covariance if isinstance(covariance, LowRankCovariance) else covariance.low_rank
        low_rank = replace(low_rank, loadings=self._in_own_columns(low_rank.loadings))
        if self.absorbed.intercept is not None:
            cell = np.zeros(len(low_rank.loadings))
            cell[self.levels[0]] = self.absorbed.reference
            cell_covariances = _with_low_rank(covariance, low_rank).times(cell)
            cell_covariances += 0 if left_out is None else left_out
            low_rank = replace(
                low_rank,
                loadings=np.column_stack(
                    [low_rank.loadings, self._intercept_move(len(cell)), cell_covariances]
                ),
                core=block_diag(low_rank.core, [[cell @ cell_covariances, 1], [1, 0]]),
            )
        return _with_low_rank(covariance, low_rank)

    def _in_own_columns(self, values: Floats) -> Floats:
        """Return α - Uβ in place of α, for a vector of coefficients or for each column of them."""
        values = values.copy()
        for fixed, levels in zip(self.fixed, self.levels, strict=True):
            for at in row_chunks(len(levels), at_most=_CHUNK_LEVELS):
                values[levels[at]] -= self.swept_out[at] @ values[fixed]
        return values

    def _intercept_move(self, n_coefs: int) -> Floats:
        """Return m: 1 for the intercept and -1 for the first grouping, which leaves η unchanged."""
        move = np.zeros(n_coefs)
        move[self.absorbed.intercept] = 1
        move[self.levels[0, : self.absorbed.groupings[0].size]] = -1
        return move


def _with_low_rank(covariance: GroupedCovariance, low_rank: LowRankCovariance) -> GroupedCovariance:
    if isinstance(covariance, LowRankCovariance):
        return low_rank
    return replace(covariance, low_rank=low_rank)
