"""The identity plus a weighted Gram of grouped columns: Z'WZ + I, for crossed or nested groupings.

Each row has one level of a grouping, so the first grouping's part is block diagonal. It is
eliminated, and only the Schur complement of the others is dense (Bates and others 2015).
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.cholesky import Cholesky

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Levels(NamedTuple):
    """Each row's level of a grouping, which has `size` of them and `width` columns for each."""

    codes: Indices
    size: int
    width: int


class Pattern:
    """Where Z has its nonzeros. Its columns go by grouping, then by level.

    `slots` has the columns of each row, and `rest` those beyond the first grouping's.
    """

    def __init__(self, groupings: Sequence[Levels]) -> None:
        self.groupings, self.first = groupings, (first := groupings[0])
        self.edges = np.cumsum([0, *(each.size * each.width for each in groupings)])
        self.slots = np.hstack(
            [
                edge + each.codes[:, None] * each.width + np.arange(each.width)
                for edge, each in zip(self.edges, groupings, strict=False)
            ]
        )
        self.n_first, self.n_rest = int(self.edges[1]), int(self.edges[-1] - self.edges[1])
        self.rest = self.slots[:, first.width :] - self.n_first

    @cached_property
    def row_starts(self) -> Indices:
        """Where each level of the first grouping begins, if the rows are in its order."""
        return np.searchsorted(self.first.codes, np.arange(self.first.size + 1))

    def matrix(self, values: Floats) -> csr_array:
        """Return Z, from each row's values in its `slots`."""
        from scipy import sparse

        starts = np.arange(len(values) + 1) * values.shape[1]
        shape = len(values), self.n_first + self.n_rest
        return sparse.csr_array((values.ravel(), self.slots.ravel(), starts), shape)


class CrossedPattern(Pattern):
    """`pairs` numbers each of `rest` among the nonzeros of the border, in compressed rows."""

    def __init__(self, groupings: Sequence[Levels]) -> None:
        super().__init__(groupings)
        keys = self.first.codes[:, None] * self.n_rest + self.rest
        keys, pairs = np.unique(keys, return_inverse=True)
        self.pairs = pairs.reshape(self.rest.shape)
        self.owners, self.columns = np.divmod(keys, max(self.n_rest, 1))
        self.starts = np.searchsorted(self.owners, np.arange(self.first.size + 1))

    def border(self, values: Floats) -> csr_array:
        from scipy import sparse

        return sparse.csr_array((values, self.columns, self.starts), (self.first.size, self.n_rest))


class CrossedFactor:
    """The factor of Z'WZ + I, from the `values` of Z and of WZ. Use it only if it is `positive`."""

    def __init__(self, pattern: CrossedPattern, values: Floats, weighted_values: Floats) -> None:
        self.pattern, self._values, (codes, count, width) = pattern, values, pattern.first
        own, others = values[:, :width], values[:, width:]
        weighted = weighted_values[:, :width]
        blocks = _sums(codes, weighted[:, :, None] * own[:, None], count) + np.eye(width)
        self.positive = bool(np.isfinite(blocks).all()) and self._whiten(blocks)
        if not self.positive:
            return
        products = others[:, :, None] * weighted[:, None]
        border = _sums(pattern.pairs.ravel(), products.reshape(-1, width), len(pattern.owners))
        # The border in the first grouping's whitened columns: a row of entries for each of them.
        self._border = np.einsum("ejk,ek->je", self._whitener[pattern.owners], border, order="C")
        corner = _corner(pattern, others, weighted_values[:, width:])
        for entries in self._border:
            native.subtract_sparse_gram(pattern.starts, pattern.columns, entries, corner)
        self._corner = Cholesky(corner)
        self.positive = self._corner.positive

    def _whiten(self, blocks: Floats) -> bool:
        """Invert each block's Cholesky factor, if it has one."""
        if blocks.shape[1] == 1:
            self._whitener = np.abs(blocks) ** -0.5
            return bool((blocks > 0).all())
        try:
            self._whitener = np.linalg.inv(np.linalg.cholesky(blocks))
        except np.linalg.LinAlgError:
            return False
        return True

    def logdet(self) -> float:
        pivots = self._whitener.diagonal(axis1=1, axis2=2)
        return self._corner.logdet() - 2 * float(np.log(pivots).sum())

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        pattern, columns = self.pattern, rhs.reshape(len(rhs), -1)
        top, rest = np.split(columns, [pattern.n_first])
        top = self._whitener @ top.reshape(*self._whitener.shape[:2], columns.shape[1])
        if pattern.n_rest:
            rest = rest - sum(each.T @ top[:, j] for j, each in enumerate(self._borders))
            rest = self._corner.solve(rest.T).T
            top -= np.stack([each @ rest for each in self._borders], axis=1)
        top = self._whitener.transpose(0, 2, 1) @ top
        return np.vstack([top.reshape(pattern.n_first, columns.shape[1]), rest]).reshape(rhs.shape)

    def row_products(self) -> Floats:
        """Return the inverse times each row of Z, in that row's own slots."""
        pattern, (codes, _, width) = self.pattern, self.pattern.first
        own, others = self._values[:, :width], self._values[:, width:]
        blocks, border = self._selected
        mixed, corner = border[pattern.pairs], self.corner_inverse
        of_own = np.einsum("ijk,ik->ij", blocks[codes], own) + np.einsum(
            "iej,ie->ij", mixed, others
        )
        among = corner[pattern.rest[:, :, None], pattern.rest[:, None]]
        of_others = np.einsum("iej,ij->ie", mixed, own) + np.einsum("ief,if->ie", among, others)
        return np.hstack([of_own, of_others])

    def inverse_diagonal(self) -> Floats:
        blocks = self._selected[0].diagonal(axis1=1, axis2=2)
        return np.r_[blocks.ravel(), self.corner_inverse.diagonal()]

    def inverse_parts(self) -> tuple[csr_array, csr_array]:
        """Return R and S, where the inverse is R'R + S `corner_inverse` S'."""
        from scipy import sparse

        pattern, (_, count, width) = self.pattern, self.pattern.first
        root = sparse.bsr_array((self._whitener, np.arange(count), np.arange(count + 1))).tocsr()
        by_level = np.arange(count * width).reshape(width, count).T.ravel()
        slopes = root.T @ sparse.vstack(self._borders, format="csr")[by_level]
        spread = sparse.vstack([-slopes, sparse.eye_array(pattern.n_rest)], format="csr")
        root.resize(pattern.n_first, spread.shape[0])
        return root, spread

    @cached_property
    def corner_inverse(self) -> Floats:
        return self._corner.inverse().matrix

    @cached_property
    def _borders(self) -> list[csr_array]:
        return list(map(self.pattern.border, self._border))

    @cached_property
    def _selected(self) -> tuple[Floats, Floats]:
        """The inverse's blocks for the first grouping, and its entries where the border has any."""
        pattern, whitener, pulled = self.pattern, self._whitener, np.empty(self._border.shape)
        for entries, out in zip(self._border, pulled, strict=True):
            native.sampled_product(
                pattern.starts, pattern.columns, entries, self.corner_inverse, out
            )
        inner = _sums(pattern.owners, np.einsum("je,ke->ejk", pulled, self._border), len(whitener))
        blocks = whitener.transpose(0, 2, 1) @ (inner + np.eye(len(pulled))) @ whitener
        return blocks, -np.einsum("ekj,ke->ej", whitener[pattern.owners], pulled)


def _sums(codes: Indices, values: Array, count: int) -> Floats:
    """Add up the entries of `values` that have each code."""
    columns = values.reshape(len(codes), int(np.prod(values.shape[1:]))).T
    sums = np.column_stack([np.bincount(codes, each, count) for each in columns])
    return sums.reshape(count, *values.shape[1:]).astype(np.float64, copy=False)


def _corner(pattern: Pattern, values: Floats, weighted: Floats) -> Floats:
    size, rest = pattern.n_rest, pattern.rest
    places = rest[:, :, None] * size + rest[:, None]
    products = weighted[:, :, None] * values[:, None]
    corner = np.bincount(places.ravel(), products.ravel(), size**2).astype(np.float64, copy=False)
    corner[:: size + 1] += 1
    return corner.reshape(size, size)


def sparse_forms(rows: csr_array, matrix: Floats) -> Floats:
    """Return x' `matrix` x for each row x. The matrix must be symmetric."""
    pulled, starts = np.empty(rows.nnz), rows.indptr.astype(np.int64)
    native.sampled_product(starts, rows.indices.astype(np.int64), rows.data, matrix, pulled)
    owners = np.repeat(np.arange(rows.shape[0]), np.diff(starts))
    return np.bincount(owners, pulled * rows.data, rows.shape[0]).astype(np.float64)
