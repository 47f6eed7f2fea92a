"""A fit as a linear model of a few columns, from which its robust covariance is made.

A model may have thousands of effects: a wide factor's, absorbed ones or random ones. Its sandwich
needs only the other m columns, less what those effects hold of them (Frisch, Waugh and Lovell).
These are X L, for `loadings` L that say how all the coefficients move with the m. The covariance is

    V = L K Lᵀ + (what the effects vary by alone),

and only the m by m core K comes from the scores. Each class here has one kind of effects.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.cells import Cells, LevelCodes, less_overall_leverage
from glmnet_bridge.inference.covariance.cluster_df import LevelVariances
from glmnet_bridge.inference.covariance.working_rows import WorkingRows, unit_scores
from glmnet_bridge.linalg.covariance import (
    Covariance,
    DenseCovariance,
    LowRankCovariance,
    require_dense,
    sparse_diagonal,
)
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.observations import Dataset, first_rows

_SINGULAR = 1e-13  # an eigenvalue of a matrix that has a unit diagonal


class Clustered(NamedTuple):
    """The m columns' `rows` under one clustering, and what makes the `covariance` from a core.

    `most_df` is any limit that absorbed effects set on the degrees of freedom.
    """

    rows: Dataset
    covariance: Callable[[Floats], Covariance]
    levels: LevelVariances | None = None
    most_df: float = math.inf


@dataclass(frozen=True, eq=False)
class Linearised:
    """A model without such effects. `data` holds `WorkingRows`.

    Attributes
    ----------
    inverse : Covariance
        The inverse information on all the coefficients.
    ridge : array or None
        The diagonal of any penalty on them.
    bread : array
        The model's own core, at unit dispersion.
    loadings : array or None
        L, unless it is the identity.
    """

    data: Dataset
    inverse: Covariance
    ridge: Floats | None
    dispersion: float
    bread: Floats
    loadings: Floats | None = None

    def penalty(self) -> Floats:
        """Return the penalty matrix of any smooths, on the m columns."""
        if self.ridge is None:
            return np.zeros_like(self.bread)
        if self.loadings is None:
            return np.diag(self.ridge)
        return (self.loadings.T * self.ridge) @ self.loadings

    def smoothing_bias(self) -> Floats:
        """Return the part of the model's core that allows for the bias of smoothing."""
        if self.ridge is None:
            return np.zeros_like(self.bread)
        return self.dispersion * self.bread @ self.penalty() @ self.bread

    def clustered(self, data: Dataset, power: float) -> Clustered:
        """Take `data` under some clustering, and correct it for the effects' own leverage.

        The `power` is as in `spectra`. Zero makes no correction, and needs no clusters.
        """
        return Clustered(data, DenseCovariance)

    def joined(self, covariances: Sequence[Covariance], signs: Sequence[int]) -> Covariance:
        """Add and subtract the covariances of several clusterings."""
        require_dense(len(self.inverse.diagonal()), "Pass the largest factor as absorb=.")
        terms = zip(signs, covariances, strict=True)
        return DenseCovariance(
            np.sum([sign * covariance.dense() for sign, covariance in terms], axis=0)
        )


def linearised(data: Dataset, estimate: Estimate, dispersion: float) -> Linearised:
    """Linearise a model that has neither absorbed nor random effects."""
    inverse = estimate.inverse_information
    if isinstance(inverse, LowRankCovariance):
        return WithWideFactor(
            data, inverse, _ridge(estimate), dispersion, inverse.core, inverse.loadings
        )
    return Linearised(data, inverse, _ridge(estimate), dispersion, inverse.dense())


def _ridge(estimate: Estimate) -> Floats | None:
    return None if estimate.smoothing is None else estimate.smoothing.penalty


class WithWideFactor(Linearised):
    """The levels' variances come from their scores too, which are sparse."""

    def clustered(self, data: Dataset, power: float) -> Clustered:
        inverse = self.inverse
        assert isinstance(inverse, LowRankCovariance)
        cells = Cells.of(data, LevelCodes(_wide_levels, len(inverse.levels)))
        data = cells.corrected(data, power, np.ones(1, bool))
        levels = LevelVariances(*np.zeros((2, len(inverse.loadings))))
        levels.variances[inverse.levels] = inverse.root.diagonal() ** 2
        levels.dfs[inverse.levels] = cells.level_dfs()
        rows = data.apply(WorkingRows.formed, self.loadings)
        return Clustered(rows, partial(self._covariance, data, levels), levels)

    def _covariance(self, data: Dataset, levels: LevelVariances, core: Floats) -> Covariance:
        from scipy import sparse

        scores, _ = robust.cluster_meat(data, unit_scores, True, attrgetter("cluster"))
        whole = robust.around(self.inverse, scores, None)
        assert isinstance(whole, LowRankCovariance)
        whole_core = whole.core.copy()
        whole_core[: len(core), : len(core)] = core
        # A level that is nested in a cluster has no score, and so keeps the model's variance.
        lone = (self.dispersion * levels.variances * (levels.dfs == 0))[whole.levels]
        of_lone = sparse_diagonal(np.sqrt(lone))[np.flatnonzero(lone)]
        root = sparse.vstack([whole.root, of_lone], format="csr")
        return replace(whole, core=whole_core, root=root)


def _wide_levels(rows: WorkingRows) -> Indices:
    design = rows.design
    wide = design.wide_factor
    assert wide is not None
    block = design.coded[wide.block]
    level_of_cell = np.full(block.n_cells, len(wide.levels))
    level_of_cell[design.slots.picks[wide.levels] - wide.slots.start] = np.arange(len(wide.levels))
    return level_of_cell[design.used(block.codes)]


@dataclass(frozen=True, eq=False)
class WithAbsorbedEffects(Linearised):
    """The effects keep the model's variances, but for their overall level.

    The last `n_overall` of the m columns carry that level: a constant in each linear predictor with
    effects. So the band of a curve, which averages over the effects, follows the clusters.
    """

    terms: Sequence[RandomTerm] = ()
    n_overall: int = 0

    @classmethod
    def of(
        cls, rows: WorkingRows, estimate: Estimate, dispersion: float, terms: Sequence[RandomTerm]
    ) -> "WithAbsorbedEffects":
        inverse = estimate.inverse_information
        assert isinstance(inverse, LowRankCovariance)
        if rows.family.has_thresholds:  # the first threshold already carries the overall level
            return cls(
                rows, inverse, _ridge(estimate), dispersion, inverse.core, inverse.loadings, terms
            )
        n_sets = estimate.linear.n_sets
        largest = max(terms, key=attrgetter("n_levels"))
        places = estimate.working_positions(np.array(largest.positions)).reshape(n_sets, -1)
        overall = np.zeros((len(estimate.coefs), n_sets))
        overall[places, np.arange(n_sets)[:, None]] = 1
        root = inverse_root(rows.formed(overall).information())
        bread = block_diag(inverse.core, root @ root.T)
        loadings = np.hstack([inverse.loadings, overall])
        return cls(rows, inverse, _ridge(estimate), dispersion, bread, loadings, terms, n_sets)

    def clustered(self, data: Dataset, power: float) -> Clustered:
        original = cast(WorkingRows, data)
        has_effects = _has_effects(original)
        groupings = []
        for term in self.terms if original.cluster is not None else ():
            cells = Cells.of(data, LevelCodes(partial(_levels_of, term), term.n_levels))
            groupings.append(cells)
            data = cells.corrected(data, power, has_effects) if power else data
        rows = cast(WorkingRows, data)
        if rows is not original and self.n_overall:  # whose columns have that part of the leverage
            rows = less_overall_leverage(original, rows, groupings, power)
        nested_share = max((cells.nested_share() for cells in groupings), default=0.0)
        most_df = min((cells.most_df() for cells in groupings if power), default=math.inf)
        assert self.loadings is not None
        covariance = partial(self._covariance, nested_share)
        return Clustered(rows.formed(self.loadings), covariance, most_df=most_df)

    def joined(self, covariances: Sequence[Covariance], signs: Sequence[int]) -> Covariance:
        return _with_cores_joined(covariances, signs)

    def leverages(self) -> Floats:
        """Return the leverage h of one copy of each row, in each linear predictor.

        With one grouping, h = λ + hₓ: the row's share of its level's information, and its leverage
        on the other columns. Each further grouping multiplies 1 - h by its own 1 - λ, which is
        exact for the effects of a balanced panel. A row that is alone in a level has no score, so
        it is given no leverage. With several linear predictors hₓ is a matrix, and is left out.
        """
        rows = cast(WorkingRows, self.data)
        weights = rows.own_weights() * _has_effects(rows)
        of_copy = weights / rows.frequencies_or_ones()[:, None]
        of_terms = []
        for term in self.terms:
            codes = _levels_of(term, rows)
            totals = np.column_stack([np.bincount(codes, column) for column in weights.T])[codes]
            of_terms.append(of_copy / np.where(totals > 0, totals, np.inf))
        shares = np.sort(of_terms, axis=0)
        left = 1 - shares[-1]
        if weights.shape[1] == 1:
            inverse = cast(LowRankCovariance, self.inverse)
            columns = rows.along(inverse.loadings)[:, 0]
            left -= of_copy * np.einsum("ij,ij->i", columns @ inverse.core, columns)[:, None]
        left *= np.prod(1 - shares[:-1], axis=0)
        return np.where(shares[-1] > robust.FULL_LEVERAGE, 0, 1 - left)

    def n_singletons(self) -> int:
        """Count the rows that are alone in a level, or would be without other such rows."""
        rows = cast(WorkingRows, self.data)
        counts = rows.frequencies_or_ones()
        groupings = [_levels_of(term, rows) for term in self.terms]
        is_alone = np.zeros(rows.n_rows, bool)
        while True:
            left = counts * ~is_alone
            is_only_row = np.any(
                [np.bincount(codes, left)[codes] == 1 for codes in groupings], axis=0
            )
            if not (is_only_row & ~is_alone).any():
                return int(is_alone.sum())
            is_alone |= is_only_row

    def _covariance(self, nested_share: float, core: Floats) -> Covariance:
        # The effects' own variances include the model's for the overall level. The scores replace
        # that, except in levels that are nested in the clusters, where they add up to zero.
        core = core.copy()
        overall = slice(len(core) - self.n_overall, None)
        core[overall, overall] -= (
            (1 - nested_share) * self.dispersion * self.bread[overall, overall]
        )
        model_based = self.inverse.scaled(self.dispersion)
        assert isinstance(model_based, LowRankCovariance)
        assert self.loadings is not None
        return replace(model_based, loadings=self.loadings, core=core)


def _has_effects(rows: WorkingRows) -> Mask:
    """Mark the linear predictors that have absorbed effects."""
    has_effects = np.ones(rows.scores.shape[1], bool)
    if rows.design.owners is not None:  # only the main formula has them
        has_effects[1:] = False
    return has_effects


def _levels_of(term: RandomTerm, rows: WorkingRows) -> Indices:
    return level_codes(rows.design, term.positions[0])


@dataclass(frozen=True, eq=False)
class WithRandomEffects(Linearised):
    """The m columns are the fixed ones, and each level of a grouping lies within one cluster.

    With C the effects' covariance given the fixed coefficients, the effects move with those by
    -C ZᵀWX. A cluster's information is then X_gᵀW_g(X L)_g. In a linear mixed model that is exactly
    X_gᵀ Var(y_g)⁻¹ X_g, and in any other it is the working model's at the modes.
    """

    @classmethod
    def of(
        cls, rows: WorkingRows, estimate: Estimate, dispersion: float, terms: Sequence[RandomTerm]
    ) -> "WithRandomEffects":
        _require_nesting(rows, terms)
        inverse = estimate.inverse_information
        assert isinstance(inverse, CrossedCovariance)
        low_rank = inverse.low_rank
        fixed = np.setdiff1d(np.arange(len(estimate.coefs)), low_rank.levels)
        units = np.zeros((len(estimate.coefs), len(fixed)))
        units[fixed, np.arange(len(fixed))] = 1
        weighted = rows.columns(units).weighted
        pulled = np.zeros_like(units)  # the information's fixed columns, which include ZᵀWX
        for j in range(len(fixed)):
            pulled[:, j] = rows.pull_back(weighted[:, :, j])
        # Without its core, the inverse information is C.
        of_effects = replace(inverse, low_rank=replace(low_rank, core=0 * low_rank.core))
        loadings = units - of_effects.times(pulled)
        formed = rows.formed(units, partners=loadings)

        ridge = _ridge(estimate)
        if ridge is not None:  # the random effects' own is in the information
            ridge = ridge * units.any(axis=1)
        unfinished = cls(formed, inverse, ridge, dispersion, np.eye(len(fixed)), loadings)
        penalty = unfinished.penalty()
        root = inverse_root(formed.information() + penalty)
        bread = root @ root.T
        # Laplace's approximation has a term that the rows' scores lack, so they must be centred.
        total = formed.pull_back(formed.scores) - penalty @ estimate.coefs[fixed]
        return replace(unfinished, data=formed.stepped(bread @ total), bread=bread)

    def clustered(self, data: Dataset, power: float) -> Clustered:
        return Clustered(data, self._covariance)

    def joined(self, covariances: Sequence[Covariance], signs: Sequence[int]) -> Covariance:
        crossed = cast(Sequence[CrossedCovariance], covariances)
        low_rank = _with_cores_joined([covariance.low_rank for covariance in crossed], signs)
        return replace(crossed[0], low_rank=low_rank)

    def _covariance(self, core: Floats) -> Covariance:
        model_based = self.inverse.scaled(self.dispersion)
        assert isinstance(model_based, CrossedCovariance)
        assert self.loadings is not None
        low_rank = model_based.low_rank
        if not cast(WorkingRows, self.data).family.is_least_squares:
            # Under a link the coefficients move with the estimated variances, which the working
            # model takes as known. What that adds is kept from the model's covariance.
            fixed = np.setdiff1d(np.arange(len(self.loadings)), low_rank.levels)
            core = core + model_based.block(fixed) - self.dispersion * self.bread
        return replace(model_based, low_rank=replace(low_rank, loadings=self.loadings, core=core))


def _require_nesting(rows: WorkingRows, terms: Sequence[RandomTerm]) -> None:
    clusterings = robust.clusterings(rows)
    for term in terms:
        if (clusterings != clusterings[first_rows(_levels_of(term, rows))]).any():
            raise DataError(
                f"Some levels of {term.call.name!r} have rows in several clusters. Beside random "
                "effects, each level of a grouping must lie within one cluster. Cluster by a "
                "coarser grouping, write that one as a factor, or leave cluster= out."
            )


def _with_cores_joined(
    covariances: Sequence[Covariance], signs: Sequence[int]
) -> LowRankCovariance:
    """Add and subtract covariances that differ only in their cores. The signs add up to 1."""
    low_ranks = cast(Sequence[LowRankCovariance], covariances)
    cores = [sign * low_rank.core for sign, low_rank in zip(signs, low_ranks, strict=True)]
    return replace(low_ranks[0], core=np.sum(cores, axis=0))


def inverse_root(information: Floats) -> Floats:
    """Return R, such that RRᵀ is the inverse in the directions that have any information."""
    diagonal = information.diagonal()
    scales = np.sqrt(np.where(diagonal > 0, diagonal, np.inf))
    sizes, axes = np.linalg.eigh(information / scales / scales[:, None])
    is_kept = sizes > _SINGULAR * len(sizes)
    return axes[:, is_kept] / np.sqrt(sizes[is_kept]) / scales[:, None]
