"""A clustered covariance of many levels, in a form from which the clusters cannot be read.

Under a wide factor, a clustered sandwich holds its block among the levels as S'S, where row g of S
is made from the scores of cluster g. A file must not hold S, but needs only S'S. The levels that
clusters link fall into connected components, over which S'S is block diagonal. Each block is kept
in the smaller of two forms, and both are functions of the block alone:

- its nonzero entries, which number at most the pairs of levels, however many clusters there are;
- if clusters are few, its principal components U'S, where SS' = U Λ U'. The rows of U'S are the
  eigenvectors of S'S, times the roots of its eigenvalues.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS, Covariance, LowRankCovariance

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_ENTRIES = MOST_DENSE_COLUMNS**2


@dataclass(frozen=True, eq=False)
class LevelCovariance(Covariance):
    """A `low_rank` one, plus a symmetric matrix among its levels, given by its `upper` triangle."""

    low_rank: LowRankCovariance
    upper: csr_array

    def diagonal(self) -> Floats:
        variances = self.low_rank.diagonal()
        variances[self.low_rank.levels] += self.upper.diagonal()
        return variances

    def times(self, columns: Floats) -> Floats:
        product = self.low_rank.times(columns)
        levels = self.low_rank.levels
        product[levels] += self._among_levels @ columns[levels]
        return product

    def block(self, columns: Indices) -> Floats:
        matrix = self.low_rank.block(columns)
        _, among, places = np.intersect1d(columns, self.low_rank.levels, return_indices=True)
        entries = self._among_levels[places][:, places].tocoo()
        matrix[among[entries.row], among[entries.col]] += entries.data
        return matrix

    def dense(self) -> Floats:
        return self.block(np.arange(len(self.low_rank.loadings)))

    def scaled(self, factor: float) -> LevelCovariance:
        return LevelCovariance(self.low_rank.scaled(factor), self.upper * factor)

    def plus_outer(self, root: Floats) -> LevelCovariance:
        return replace(self, low_rank=self.low_rank.plus_outer(root))

    def to_original(self, basis: Basis) -> LevelCovariance:
        return replace(self, low_rank=self.low_rank.to_original(basis))

    @cached_property
    def _among_levels(self) -> csr_array:
        from scipy import sparse

        return (self.upper + sparse.triu(self.upper, k=1).T).tocsr()


def without_clusters(covariance: LowRankCovariance) -> LevelCovariance:
    """Return the same covariance, with nothing in it by cluster."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    scores = covariance.root.tocsr()
    n_clusters, n_levels = scores.shape
    links = sparse.block_array([[None, scores], [scores.T, None]])
    n_components, component = connected_components(links, directed=False)
    of_cluster = component[:n_clusters]
    of_level = component[n_clusters:]

    cluster_counts = np.bincount(of_cluster, minlength=n_components).astype(float)
    level_counts = np.bincount(of_level, minlength=n_components).astype(float)
    levels_touched = np.diff(scores.indptr).astype(float)
    pairs_touched = np.bincount(of_cluster, levels_touched**2, n_components)
    size_as_entries = np.minimum(pairs_touched, level_counts**2) / 2
    size_as_components = cluster_counts * level_counts
    if (size := np.minimum(size_as_entries, size_as_components).sum()) > _MOST_ENTRIES:
        raise DataError(
            f"The clustered covariance of {n_levels:,} levels needs {size:,.0f} numbers in a file, "
            f"over the limit of {_MOST_ENTRIES:,}. Pass the largest factor as absorb=."
        )

    is_rotated = size_as_components < size_as_entries
    rotated = [
        _principal_components(scores[np.flatnonzero(of_cluster == number)])
        for number in _by_first_level(of_level)
        if is_rotated[number]
    ]
    root = sparse.vstack([sparse.csr_array((0, n_levels)), *rotated], format="csr")
    rest = scores[np.flatnonzero(~is_rotated[of_cluster])]
    upper = sparse.csr_array(sparse.triu(rest.T @ rest))
    return LevelCovariance(replace(covariance, root=root), upper)


def _by_first_level(of_level: Indices) -> Indices:
    """List the components in an order that owes nothing to that of the clusters."""
    return of_level[np.sort(np.unique(of_level, return_index=True)[1])]


def _principal_components(scores: csr_array) -> csr_array:
    """Return U'S, with each row's largest entry positive."""
    from scipy import sparse

    used = np.unique(scores.indices)
    rows = scores[:, used].toarray()
    rows = np.linalg.eigh(rows @ rows.T)[1].T @ rows
    largest = rows[np.arange(len(rows)), np.abs(rows).argmax(axis=1)]
    rows[largest < 0] *= -1
    starts = len(used) * np.arange(len(rows) + 1)
    return sparse.csr_array((rows.ravel(), np.tile(used, len(rows)), starts), scores.shape)
