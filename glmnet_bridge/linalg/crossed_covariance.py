"""The covariance of fixed and random effects together, kept as the factor that gave it.

Block inversion of the information, first in `bordered` and then in `crossed`, gives

    V = L C Lᵀ + RᵀR + φ S K⁻¹ Sᵀ.

The first two terms are a `LowRankCovariance`. The last comes from any crossed groupings:
the sparse S is `spread`, K⁻¹ is `inner`, and the dispersion φ is `factor`. If K was too large to
factor, products with V are still exact, but its diagonal and the variances of rows are estimates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance, LowRankCovariance
from glmnet_bridge.linalg.crossed import sparse_forms
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.iterative_corner import IterativeInverse
from glmnet_bridge.linalg.threads import row_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_ROWS = 16_384


@dataclass(frozen=True, eq=False)
class CrossedCovariance(Covariance):
    """A `low_rank` one, plus ``factor * spread @ inner @ spread.T`` among its `levels`."""

    low_rank: LowRankCovariance
    spread: csr_array
    inner: Floats | IterativeInverse
    factor: float = 1.0

    def diagonal(self) -> Floats:
        return self._diagonal

    def times(self, columns: Floats) -> Floats:
        """Return V times a vector or a matrix, without forming V."""
        product = self.low_rank.times(columns)
        levels = self.low_rank.levels
        product[levels] += (
            self.factor * self.spread @ (self.inner @ (self.spread.T @ columns[levels]))
        )
        return product

    def block(self, columns: Indices) -> Floats:
        matrix = self.low_rank.block(columns)
        _, among, places = np.intersect1d(columns, self.low_rank.levels, return_indices=True)
        spread = self.spread[places]
        matrix[np.ix_(among, among)] += self.factor * self._among(spread)
        return matrix

    def dense(self) -> Floats:
        return self.block(np.arange(len(self.low_rank.loadings)))

    def scaled(self, factor: float) -> CrossedCovariance:
        return replace(self, low_rank=self.low_rank.scaled(factor), factor=self.factor * factor)

    def plus_outer(self, root: Floats) -> CrossedCovariance:
        return replace(self, low_rank=self.low_rank.plus_outer(root))

    def to_original(self, basis: Basis) -> CrossedCovariance:
        return replace(self, low_rank=self.low_rank.to_original(basis))

    def of_rows(self, design: Design) -> Floats:
        """Return the variance of each row of a design times the coefficients."""
        return sparse_row_variances(design, self)

    def _among(self, spread: csr_array) -> Floats:
        """Return S K⁻¹ Sᵀ for some rows of S."""
        if not isinstance(self.inner, IterativeInverse):
            return spread @ (spread @ self.inner).T
        return spread @ (self.inner @ spread.T.toarray())

    @cached_property
    def _diagonal(self) -> Floats:
        variances = self.low_rank.diagonal()
        variances[self.low_rank.levels] += self.factor * sparse_forms(self.spread, self.inner)
        return variances


def sparse_row_variances(
    design: Design, covariance: LowRankCovariance | CrossedCovariance
) -> Floats:
    """Return the variance of each row times the coefficients, however many groupings it has."""
    low_rank = covariance.low_rank if isinstance(covariance, CrossedCovariance) else covariance
    variances = np.empty(design.n_rows)
    for at in row_chunks(design.n_rows, at_most=_CHUNK_ROWS):
        chunk = design.take(np.arange(at.start, at.stop))
        rows = GroupSums.of_rows(chunk).matrix()
        loadings = rows @ low_rank.loadings
        of_levels = rows[:, low_rank.levels]
        variances[at] = np.einsum("ij,ij->i", loadings @ low_rank.core, loadings)
        variances[at] += (of_levels @ low_rank.root.T).power(2).sum(axis=1)
        if isinstance(covariance, CrossedCovariance):
            spread_rows = (of_levels @ covariance.spread).tocsr()
            variances[at] += covariance.factor * sparse_forms(spread_rows, covariance.inner)
    return variances
