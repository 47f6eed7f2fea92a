"""The Cholesky factor of M = ZᵀWZ + P, for crossed or nested groupings.

Z has a few columns for each level of each grouping, W holds the working weights, and the diagonal
P is the effects' prior precision. A row lies in one level of each grouping, so the largest
grouping's block of M is block diagonal, and eliminating it is cheap. So is eliminating a grouping
that it is nested in, such as schools after classes, which fills in nothing, or one that is crossed
with it only in small blocks. With all those groupings first,

    M = | A   B |
        | Bᵀ  D |,    where A has a sparse Cholesky factor.

Let R be the inverse of that factor, so that A⁻¹ = RᵀR, and let F = RB. Only the Schur complement
K = D - FᵀF, called the corner, is dense. If all the groupings are nested, it is empty. Then

    log|M| = log|K| - 2 log|R|,
    M⁻¹ = | RᵀR  0 | + S K⁻¹ Sᵀ,    S = | -RᵀF |
          | 0    0 |                    |   I  |.

A gradient needs only the "selected inverse": the entries of M⁻¹ where the factor has its own, which
cost as much again as the factor. The core (`bindings/crossed.hpp`) chooses the groupings of A, and
does the arithmetic.

References: Bates, Mächler, Bolker and Walker (2015), Fitting linear mixed-effects models using
lme4. Erisman and Tinney (1975), On computing certain elements of the inverse of a sparse matrix.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.linalg.iterative_corner import IterativeInverse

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

    @cached_property
    def structure(self) -> native.CrossedStructure:
        """The order of elimination, and where the factor of M has its nonzeros."""
        n_levels = np.array([levels.size for levels in self.groupings])
        widths = np.array([levels.width for levels in self.groupings])
        return native.CrossedStructure(self.slots, n_levels, widths)

    @cached_property
    def of_first(self) -> Pattern:
        """The pattern of the first grouping alone."""
        return Pattern([self.first])

    @property
    def n_corner(self) -> int:
        return self.size - self.structure.n_sparse

    def matrix(self, values: Floats) -> csr_array:
        """Return Z, from each row's values in its `slots`."""
        from scipy import sparse

        n_rows, width = values.shape
        starts = np.arange(n_rows + 1) * width
        return sparse.csr_array((values.ravel(), self.slots.ravel(), starts), (n_rows, self.size))

    def times(self, values: Floats, effects: Floats) -> Floats:
        """Return Z times a vector, from each row's `values` of Z."""
        product = np.empty(len(values))
        native.slots_times(self.slots, values, effects, product)
        return product

    def transpose_times(self, values: Floats, vector: Floats) -> Floats:
        """Return Zᵀ times a vector, from each row's `values` of Z."""
        sums = np.zeros(self.size)
        native.slots_transpose_times(self.slots, values, vector, sums)
        return sums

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


class CrossedFactor:
    """The factor of M, from each row's `values` of Z and of WZ. Use it only if it is `positive`."""

    def __init__(
        self, pattern: Pattern, values: Floats, weighted_values: Floats, prior: Floats
    ) -> None:
        self.pattern = pattern
        self._values = values
        self._factor = native.CrossedFactor(pattern.structure, values, weighted_values, prior)
        self.positive = self._factor.positive

    def logdet(self) -> float:
        return self._factor.logdet()

    def solve(self, rhs: Floats) -> Floats:
        """Return M⁻¹ times a vector, or times each column of a matrix."""
        solution = np.array(rhs, dtype=np.float64, order="C")
        self._factor.solve(solution.reshape(len(rhs), -1))
        return solution

    def row_products(self) -> Floats:
        """Return M⁻¹z for each row z of Z, but only its entries in that row's slots."""
        products = np.empty(self._values.shape)
        self._factor.row_products(self._values, products)
        return products

    def inverse_diagonal(self) -> Floats:
        diagonal = np.empty(self.pattern.size)
        self._factor.inverse_diagonal(diagonal)
        return diagonal

    def inverse_parts(self) -> tuple[csr_array, csr_array]:
        """Return R and S, where M⁻¹ = RᵀR + S K⁻¹ Sᵀ and K⁻¹ is `corner_inverse`."""
        from scipy import sparse

        pattern = self.pattern
        root_columns, spread_rows = self._factor.inverse_parts()
        root = sparse.csc_array(root_columns, (pattern.structure.n_sparse, pattern.size))
        return root.tocsr(), sparse.csr_array(spread_rows, (pattern.size, pattern.n_corner))

    @cached_property
    def corner_inverse(self) -> Floats:
        inverse = np.empty((self.pattern.n_corner,) * 2)
        self._factor.corner_inverse(inverse)
        return inverse


def redundant_columns(pattern: Pattern, values: Floats, weighted_values: Floats) -> Mask:
    """Mark as few columns as must be left out for ZᵀWZ to have full rank."""
    structure = pattern.structure
    is_redundant = np.ones(pattern.size, bool)
    corner = np.empty((pattern.n_corner,) * 2)
    structure.eliminate_singular(values, weighted_values, _DEPENDENT, is_redundant, corner)
    if not pattern.n_corner:
        return is_redundant
    columns = structure.columns()[structure.n_sparse :]
    squares = np.bincount(pattern.slots.ravel(), (values * weighted_values).ravel(), pattern.size)
    sizes = np.sqrt(squares[columns])
    sizes[sizes == 0] = 1
    corner /= np.outer(sizes, sizes)
    if corner.diagonal().max() > _DEPENDENT:  # LAPACK takes any positive first pivot
        _, order, rank, _ = dpstrf(corner, tol=_DEPENDENT)
        is_redundant[columns[order[:rank] - 1]] = False
    return is_redundant


def sparse_forms(rows: csr_array, matrix: Floats | IterativeInverse) -> Floats:
    """Return xᵀ `matrix` x for each row x. The matrix must be symmetric."""
    if isinstance(matrix, IterativeInverse):
        return matrix.forms(rows)
    if not rows.nnz:
        return np.zeros(rows.shape[0])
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
