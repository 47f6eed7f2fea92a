"""M = ZᵀWZ + P for crossed groupings whose corner is too large to factor.

The notation is that of `crossed.py`, with the first grouping alone in A. That is eliminated
exactly, and `iterative_corner.py` stands in for the factor of K. So solves are exact, while the
determinant and the selected inverse are estimates.
"""

from __future__ import annotations

from functools import cached_property
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS, column_squares, sparse_diagonal
from glmnet_bridge.linalg.crossed import CrossedFactor, Pattern
from glmnet_bridge.linalg.iterative_corner import IterativeInverse, probed_forms
from glmnet_bridge.linalg.threads import for_each, row_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_ROWS = 2048  # whose probes stay in cache


def needs_iteration(pattern: Pattern) -> bool:
    return pattern.n_corner > MOST_DENSE_COLUMNS


class IterativeCrossedFactor:
    """Does what a `CrossedFactor` does. It stops being `positive` if a solve fails."""

    def __init__(
        self, pattern: Pattern, values: Floats, weighted_values: Floats, prior: Floats
    ) -> None:
        self.pattern = pattern
        self._values = values
        n_first = pattern.n_first
        width = pattern.first.width
        self._first = CrossedFactor(
            pattern.of_first,
            np.ascontiguousarray(values[:, :width]),
            np.ascontiguousarray(weighted_values[:, :width]),
            prior[:n_first],
        )
        self.positive = self._first.positive
        if not self.positive:
            return
        self._root, _ = self._first.inverse_parts()
        with_rest = pattern.matrix(values).T.tocsr() @ pattern.matrix(weighted_values)[:, n_first:]
        self.corner_inverse = IterativeInverse(
            gram=with_rest[n_first:] + sparse_diagonal(prior[n_first:]),
            border=self._root @ with_rest[:n_first],
        )
        self.positive = self.corner_inverse.has_positive_diagonal

    def logdet(self) -> float:
        return self._first.logdet() + self.corner_inverse.for_search.logdet

    def solve(self, rhs: Floats) -> Floats:
        """Return M⁻¹ times a vector, or times each column of a matrix."""
        n_first = self.pattern.n_first
        solution = self._spread @ (self.corner_inverse @ (self._spread.T @ rhs))
        solution[:n_first] += self._first.solve(rhs[:n_first])
        self.positive &= bool(np.isfinite(solution).all() or not np.isfinite(rhs).all())
        return solution

    def row_products(self) -> Floats:
        """Estimate M⁻¹z for each row z of Z, but only in its slots, where z can be nonzero."""
        pattern = self.pattern
        values = self._values
        products = np.zeros(values.shape)
        products[:, : pattern.first.width] = self._first.row_products()
        # Label each slot by the first column of its grouping.
        groupings = np.repeat(pattern.edges[:-1], [levels.width for levels in pattern.groupings])
        for s, t in combinations_with_replacement(range(len(groupings)), 2):
            down = pattern.slots[:, s]
            across = pattern.slots[:, t]
            if groupings[s] == groupings[t]:  # the entry is the same in all the rows of a level
                columns = np.flatnonzero(np.bincount(down))
                by_column = np.zeros(pattern.size)
                by_column[columns] = self._corner_entries(columns, columns + t - s)
                entries = by_column[down]
            else:
                entries = self._corner_entries(down, across)
            products[:, s] += entries * values[:, t]
            if s != t:
                products[:, t] += entries * values[:, s]
        return products

    def inverse_diagonal(self) -> Floats:
        root, spread = self.inverse_parts()
        return column_squares(root) + probed_forms(spread, self.corner_inverse.for_search)

    def inverse_parts(self) -> tuple[csr_array, csr_array]:
        """Return R and S, where M⁻¹ = RᵀR + S K⁻¹ Sᵀ and K⁻¹ is `corner_inverse`."""
        root = self._root.copy()
        root.resize((self.pattern.n_first, self.pattern.size))
        return root, self._spread

    @cached_property
    def _spread(self) -> csr_array:
        """S, which is -RᵀF above an identity matrix."""
        from scipy import sparse

        of_first = -(self._root.T.tocsr() @ self.corner_inverse.border)
        spread = sparse.vstack([of_first, sparse_diagonal(np.ones(self.pattern.n_rest))], "csr")
        spread.sort_indices()
        return spread

    @cached_property
    def _spread_probes(self) -> tuple[Floats, Floats]:
        probed = self.corner_inverse.for_search
        return self._spread @ probed.left, self._spread @ probed.right

    def _corner_entries(self, down: Indices, across: Indices) -> Floats:
        """Estimate the entries of S K⁻¹ Sᵀ at the rows `down` and the columns `across`.

        They must be on or above the diagonal, with all the columns in one grouping.
        """
        spread = self._spread
        diagonal = self.corner_inverse.for_search.diagonal
        if across[0] < self.pattern.n_first:
            entries = spread[down].multiply(spread[across]) @ diagonal
        else:  # where the rows of S are unit vectors
            in_corner = across - self.pattern.n_first
            entries = spread[down, in_corner] * diagonal[in_corner]
        left, right = self._spread_probes

        def add_low_rank(at: slice) -> None:
            entries[at] += np.einsum("ij,ij->i", left[down[at]], right[across[at]]) / 2
            entries[at] += np.einsum("ij,ij->i", right[down[at]], left[across[at]]) / 2

        for_each(add_low_rank, row_chunks(len(down), at_most=_CHUNK_ROWS))
        return entries


#: The factors of M for independent rows, which also give `row_products`.
RowFactor = CrossedFactor | IterativeCrossedFactor
