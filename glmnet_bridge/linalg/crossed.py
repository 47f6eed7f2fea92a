"""The Cholesky factor of M = ZᵀWZ + P, for crossed or nested groupings.

Z has a few columns for each level of each grouping, W holds the working weights, and the diagonal
P is the effects' prior precision. A row lies in one level of each grouping. So with the largest
grouping first,

    M = | A   B |
        | Bᵀ  D |,    where A is block diagonal, with a small block for each level.

Let R be the inverse of A's Cholesky factor, so that A⁻¹ = RᵀR, and let F = RB. Only the Schur
complement K = D - FᵀF is dense, and

    log|M| = log|K| - 2 log|R|,
    M⁻¹ = | RᵀR  0 | + S K⁻¹ Sᵀ,    S = | -RᵀF |
          | 0    0 |                    |   I  |.

The code calls R the whitener, F the border and K the corner.

Reference: Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using lme4.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.linalg.cholesky import Cholesky

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_DEPENDENT = 1e-10  # a pivot, as a share of its diagonal entry


class Levels(NamedTuple):
    """Each row's level of a grouping, which has `size` of them and `width` columns for each."""

    codes: Indices
    size: int
    width: int


class Pattern:
    """Where Z has its nonzeros. Its columns go by grouping, then by level.

    Every row has equally many nonzeros, its *slots*: `(1 + x | a) + (1 | b)` has three. Z is stored
    as a table of rows by slots. The columns after the first grouping's are called the *rest*.

    Attributes
    ----------
    edges : array of int
        The first column of each grouping, and last the number of columns.
    slots : array of int
        For each row and slot, the column of Z.
    """

    def __init__(self, groupings: Sequence[Levels]) -> None:
        self.groupings = groupings
        self.first = groupings[0]
        self.edges = np.cumsum([0, *(levels.size * levels.width for levels in groupings)])
        self.size = int(self.edges[-1])
        self.n_first = int(self.edges[1])
        self.n_rest = self.size - self.n_first
        self.slots = np.hstack(
            [
                edge + levels.codes[:, None] * levels.width + np.arange(levels.width)
                for edge, levels in zip(self.edges, groupings, strict=False)
            ]
        )

    @cached_property
    def rest(self) -> Indices:
        """The slots beyond the first grouping's, counted from the second's first column."""
        return self.slots[:, self.first.width :] - self.n_first

    @cached_property
    def row_starts(self) -> Indices:
        """Where each level of the first grouping begins, if the rows are in its order."""
        return np.searchsorted(self.first.codes, np.arange(self.first.size + 1))

    @cached_property
    def spans(self) -> list[tuple[slice, slice]]:
        """For each grouping, its columns of Z and its columns of `slots`."""
        edges = self.edges.tolist()
        slot_edges = np.cumsum([0, *(levels.width for levels in self.groupings)]).tolist()
        of_columns = map(slice, edges, edges[1:])
        return list(zip(of_columns, map(slice, slot_edges, slot_edges[1:]), strict=True))

    def matrix(self, values: Floats) -> csr_array:
        """Return Z, from each row's values in its `slots`."""
        from scipy import sparse

        n_rows, width = values.shape
        starts = np.arange(n_rows + 1) * width
        return sparse.csr_array((values.ravel(), self.slots.ravel(), starts), (n_rows, self.size))

    def by_level(self, matrix: Floats, effects: Floats) -> Floats:
        """Multiply each level's effects by its grouping's block of a matrix over the slots.

        `effects` is a vector, or has a column for each of several.
        """
        product = np.empty(effects.shape)
        for levels, (columns, slots) in zip(self.groupings, self.spans, strict=True):
            block = matrix[slots, slots]
            if levels.width == 1:
                np.multiply(block[0, 0], effects[columns], out=product[columns])
            else:
                table = effects[columns].reshape(levels.size, levels.width, effects[:1].size)
                product[columns] = (block @ table).reshape(product[columns].shape)
        return product

    def outer_by_level(self, left: Floats, right: Floats) -> Floats:
        """Return Σ aₗbₗᵀ over the levels l, as a block-diagonal matrix over the slots.

        aₗ and bₗ are the level's rows of `left` and `right`, which are vectors or matrices.
        """
        total = np.zeros((self.slots.shape[1],) * 2)
        for levels, (columns, slots) in zip(self.groupings, self.spans, strict=True):
            shape = levels.size, levels.width, left[:1].size
            total[slots, slots] = np.einsum(
                "ljp,lkp->jk", left[columns].reshape(shape), right[columns].reshape(shape)
            )
        return total


class CrossedPattern(Pattern):
    """A pattern that also knows the nonzeros of the border B, in compressed rows.

    Nonzero e joins level `first_levels[e]` of the first grouping with `columns[e]` of the rest.
    Row i of the data adds to nonzero `pairs[i, s]` through its slot s among the rest.
    """

    def __init__(self, groupings: Sequence[Levels]) -> None:
        super().__init__(groupings)
        keys = self.first.codes[:, None] * self.n_rest + self.rest
        keys, pairs = np.unique(keys, return_inverse=True)
        self.pairs = pairs.reshape(self.rest.shape)
        self.first_levels, self.columns = np.divmod(keys, max(self.n_rest, 1))
        self.starts = np.searchsorted(self.first_levels, np.arange(self.first.size + 1))

    def border(self, values: Floats) -> csr_array:
        from scipy import sparse

        return sparse.csr_array((values, self.columns, self.starts), (self.first.size, self.n_rest))


class CrossedFactor:
    """The factor of M, from each row's `values` of Z and of WZ. Use it only if it is `positive`."""

    def __init__(
        self,
        pattern: CrossedPattern,
        values: Floats,
        weighted_values: Floats,
        prior: Floats | float = 1.0,
    ) -> None:
        self.pattern = pattern
        self._values = values
        prior = np.broadcast_to(prior, pattern.size)
        whitener = _inverse_factors(_first_blocks(pattern, values, weighted_values, prior))
        self.positive = whitener is not None
        if whitener is None:
            return
        self._whitener = whitener
        self._border = _whitened_border(pattern, values, weighted_values, whitener)
        self._corner = Cholesky(_corner(pattern, values, weighted_values, prior, self._border))
        self.positive = self._corner.positive

    def logdet(self) -> float:
        pivots = self._whitener.diagonal(axis1=1, axis2=2)
        return self._corner.logdet() - 2 * float(np.log(pivots).sum())

    def solve(self, rhs: Floats) -> Floats:
        """Return M⁻¹ times a vector, or times each column of a matrix."""
        pattern = self.pattern
        columns = rhs.reshape(len(rhs), -1)
        n_columns = columns.shape[1]
        first = columns[: pattern.n_first].reshape(*self._whitener.shape[:2], n_columns)
        rest = columns[pattern.n_first :]
        first = _times_blocks(self._whitener, first)
        if pattern.n_rest:
            rest = rest - sum(part.T @ first[:, j] for j, part in enumerate(self._borders))
            rest = self._corner.solve(rest.T).T
            first -= np.stack([part @ rest for part in self._borders], axis=1)
        first = _times_blocks(self._whitener.transpose(0, 2, 1), first)
        return np.vstack([first.reshape(pattern.n_first, n_columns), rest]).reshape(rhs.shape)

    def row_products(self) -> Floats:
        """Return M⁻¹z for each row z of Z, but only its entries in that row's slots."""
        # Subscripts: i is a row, j and k are the first grouping's slots, e and f the other slots.
        pattern = self.pattern
        codes, _, width = pattern.first
        first = self._values[:, :width]
        rest = self._values[:, width:]
        blocks, border = self._selected_inverse
        of_first = np.einsum("ijk,ik->ij", blocks[codes], first)
        if not pattern.n_rest:
            return of_first
        between = border[pattern.pairs]
        among_rest = self.corner_inverse[pattern.rest[:, :, None], pattern.rest[:, None]]
        of_first += np.einsum("iej,ie->ij", between, rest)
        of_rest = np.einsum("iej,ij->ie", between, first) + np.einsum(
            "ief,if->ie", among_rest, rest
        )
        return np.hstack([of_first, of_rest])

    def inverse_diagonal(self) -> Floats:
        blocks, _ = self._selected_inverse
        return np.r_[blocks.diagonal(axis1=1, axis2=2).ravel(), self.corner_inverse.diagonal()]

    def inverse_parts(self) -> tuple[csr_array, csr_array]:
        """Return R and S, where M⁻¹ = RᵀR + S K⁻¹ Sᵀ and K⁻¹ is `corner_inverse`."""
        from scipy import sparse

        pattern = self.pattern
        _, n_levels, width = pattern.first
        root = block_diagonal(self._whitener, pattern.size)
        if not pattern.n_rest:
            return root, sparse.csr_array((pattern.size, 0))
        by_level = np.arange(n_levels * width).reshape(width, n_levels).T.ravel()
        border = sparse.vstack(self._borders, format="csr")[by_level]
        slopes = block_diagonal(self._whitener.transpose(0, 2, 1), pattern.n_first) @ border
        return root, sparse.vstack([-slopes, sparse.eye_array(pattern.n_rest)], format="csr")

    @cached_property
    def corner_inverse(self) -> Floats:
        return self._corner.inverse().matrix

    @cached_property
    def _borders(self) -> list[csr_array]:
        """F, as a matrix for each of the first grouping's slots."""
        return list(map(self.pattern.border, self._border))

    @cached_property
    def _selected_inverse(self) -> tuple[Floats, Floats]:
        """M⁻¹ where A and B have entries: the blocks Rᵀ(I + FK⁻¹Fᵀ)R, and those of -RᵀFK⁻¹."""
        pattern = self.pattern
        whitener = self._whitener
        if not pattern.n_rest:
            return _times_blocks(whitener.transpose(0, 2, 1), whitener), self._border.T
        solved = np.empty(self._border.shape)  # FK⁻¹, computed only where F is nonzero
        for entries, out in zip(self._border, solved, strict=True):
            native.sampled_product(
                pattern.starts, pattern.columns, entries, self.corner_inverse, out
            )
        products = np.einsum("je,ke->ejk", solved, self._border)
        inner = sums_by_code(pattern.first_levels, products, len(whitener)) + np.eye(len(solved))
        blocks = whitener.transpose(0, 2, 1) @ inner @ whitener
        return blocks, -np.einsum("ekj,ke->ej", whitener[pattern.first_levels], solved)


def redundant_columns(pattern: CrossedPattern, values: Floats, weighted_values: Floats) -> Mask:
    """Mark as few columns as must be left out for ZᵀWZ to have full rank."""
    no_prior = np.zeros(pattern.size)
    blocks = _first_blocks(pattern, values, weighted_values, no_prior)
    in_first = _dependent_in_blocks(blocks)
    in_rest = np.ones(pattern.n_rest, bool)
    if pattern.n_rest:
        # A ridge on just the redundant columns of A makes it invertible, and gives the same Schur
        # complement as dropping them.
        scales = np.maximum(blocks.diagonal(axis1=1, axis2=2), blocks.mean())
        whitener = _inverse_factors(blocks + (in_first * scales)[:, None] * np.eye(len(blocks.T)))
        assert whitener is not None
        border = _whitened_border(pattern, values, weighted_values, whitener)
        corner = _corner(pattern, values, weighted_values, no_prior, border)
        products = (values * weighted_values)[:, pattern.first.width :]
        sizes = np.sqrt(np.bincount(pattern.rest.ravel(), products.ravel(), pattern.n_rest))
        sizes[sizes == 0] = 1
        corner /= np.outer(sizes, sizes)
        if corner.diagonal().max() > _DEPENDENT:  # LAPACK takes any positive first pivot
            _, order, rank, _ = dpstrf(corner, tol=_DEPENDENT)
            in_rest[order[:rank] - 1] = False
    return np.r_[in_first.ravel(), in_rest]


def sparse_forms(rows: csr_array, matrix: Floats) -> Floats:
    """Return xᵀ `matrix` x for each row x. The matrix must be symmetric."""
    products = np.empty(rows.nnz)
    starts = rows.indptr.astype(np.int64)
    native.sampled_product(starts, rows.indices.astype(np.int64), rows.data, matrix, products)
    row_of_entry = np.repeat(np.arange(rows.shape[0]), np.diff(starts))
    return np.bincount(row_of_entry, products * rows.data, rows.shape[0]).astype(np.float64)


def sums_by_code(codes: Indices, values: Array, n_codes: int) -> Floats:
    """Add up the entries of `values`, along its first axis, that have each code."""
    columns = values.reshape(len(codes), int(np.prod(values.shape[1:]))).T
    sums = np.empty((n_codes, len(columns)))
    for column, out in zip(columns, sums.T, strict=True):
        out[:] = np.bincount(codes, column, n_codes)
    return sums.reshape(n_codes, *values.shape[1:])


def block_diagonal(blocks: Floats, n_columns: int) -> csr_array:
    """Return square blocks as one sparse matrix, with empty columns after them."""
    from scipy import sparse

    n_blocks, width, _ = blocks.shape
    columns = np.repeat(np.arange(n_blocks * width).reshape(n_blocks, width), width, axis=0)
    starts = width * np.arange(n_blocks * width + 1)
    return sparse.csr_array((blocks.ravel(), columns.ravel(), starts), (len(columns), n_columns))


def _first_blocks(pattern: Pattern, values: Floats, weighted: Floats, prior: Floats) -> Floats:
    """Return the blocks of A."""
    codes, n_levels, width = pattern.first
    blocks = sums_by_code(codes, weighted[:, :width, None] * values[:, None, :width], n_levels)
    blocks.reshape(n_levels, -1)[:, :: width + 1] += prior[: pattern.n_first].reshape(-1, width)
    return blocks


def _inverse_factors(blocks: Floats) -> Floats | None:
    """Return the inverse of each block's Cholesky factor, or None if some block has none."""
    if not np.isfinite(blocks).all():
        return None
    if blocks.shape[1] == 1:
        return blocks**-0.5 if (blocks > 0).all() else None
    try:
        return np.linalg.inv(np.linalg.cholesky(blocks))
    except np.linalg.LinAlgError:
        return None


def _times_blocks(blocks: Floats, operands: Floats) -> Floats:
    return blocks * operands if blocks.shape[1] == 1 else blocks @ operands


def _whitened_border(
    pattern: CrossedPattern, values: Floats, weighted: Floats, whitener: Floats
) -> Floats:
    """Return the nonzeros of F, with a row for each of the first grouping's slots."""
    width = pattern.first.width
    if not pattern.n_rest:
        return np.empty((width, 0))
    products = values[:, width:, None] * weighted[:, None, :width]
    border = sums_by_code(
        pattern.pairs.ravel(), products.reshape(-1, width), len(pattern.first_levels)
    )
    return np.einsum("ejk,ek->je", whitener[pattern.first_levels], border, order="C")


def _corner(
    pattern: CrossedPattern, values: Floats, weighted: Floats, prior: Floats, border: Floats
) -> Floats:
    """Return K = D - FᵀF."""
    size = pattern.n_rest
    if not size:
        return np.empty((0, 0))
    width = pattern.first.width
    places = pattern.rest[:, :, None] * size + pattern.rest[:, None]
    products = weighted[:, width:, None] * values[:, None, width:]
    entries = np.bincount(places.ravel(), products.ravel(), size**2).astype(np.float64, copy=False)
    entries[:: size + 1] += prior[pattern.n_first :]
    corner = entries.reshape(size, size)
    for row in border:
        native.subtract_sparse_gram(pattern.starts, pattern.columns, row, corner)
    return corner


def _dependent_in_blocks(blocks: Floats) -> Mask:
    """Mark the columns of each block that are combinations of its earlier ones."""
    remainder = blocks.copy()
    is_dependent = np.empty(blocks.shape[:2], bool)
    for j in range(blocks.shape[1]):
        pivots = remainder[:, j, j]
        is_dependent[:, j] = pivots <= _DEPENDENT * blocks[:, j, j]
        multiples = remainder[:, :, j] / np.where(is_dependent[:, j], np.inf, pivots)[:, None]
        remainder -= multiples[:, :, None] * remainder[:, None, j]
    return is_dependent
