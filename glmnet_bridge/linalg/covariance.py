"""The covariance V of some coefficients, as a full matrix or in a factored form.

Beside a factor of many levels V is too large to store. Block inversion of the information (see
`information`) gives it as

    V = L C Lᵀ + RᵀR,

where the loadings L have few columns, the core C is small and dense, and the sparse root R has
entries only among the levels.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, public_call
from glmnet_bridge.linalg.basis import Basis

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_DENSE_COLUMNS = 10_000  # a fit holds about five matrices of this size squared: 4 GB


def require_dense(size: int, way_out: str = "") -> None:
    """Refuse work that needs a full matrix over too many coefficients."""
    if size > MOST_DENSE_COLUMNS:
        raise DataError(
            f"{public_call()} needs a matrix over all {size:,} coefficients, and its limit is "
            f"{MOST_DENSE_COLUMNS:,}. {way_out or 'Merge rare levels of the largest factor.'}"
        )


def valid_variances(variances: Floats) -> Floats:
    """Return variances with each negative one set to zero if it is rounding, and otherwise to NaN.

    Multiway clustering subtracts one sandwich from others, and can give a truly negative variance.
    """
    if not (is_negative := variances < 0).any():
        return variances
    is_rounding = variances > -1e-14 * np.nanmax(np.abs(variances))
    return np.where(is_negative, np.where(is_rounding, 0.0, np.nan), variances)


class Covariance(ABC):
    """A symmetric matrix, of which only the entries that are asked for are formed."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def times(self, columns: Floats) -> Floats:
        """Return V times a vector or a matrix."""

    @abstractmethod
    def block(self, columns: Indices) -> Floats:
        """Return the entries among some of the coefficients."""

    @abstractmethod
    def dense(self) -> Floats: ...

    @abstractmethod
    def scaled(self, factor: float) -> Covariance: ...

    @abstractmethod
    def plus_outer(self, root: Floats) -> Covariance:
        """Return ``V + root @ root.T``."""

    @abstractmethod
    def to_original(self, basis: Basis) -> Covariance:
        """Carry a covariance of working coefficients over to the design's own."""

    def among(self, chosen: Indices) -> DenseCovariance:
        """Return the covariance of some of the coefficients."""
        return DenseCovariance(self.block(chosen))

    def columns(self, chosen: Indices) -> Floats:
        """Return the covariances of every coefficient with some of them."""
        units = np.zeros((len(self.diagonal()), len(chosen)))
        units[chosen, np.arange(len(chosen))] = 1
        return self.times(units)

    def variances(self, rows: Floats) -> Floats:
        """Return the variance of each of `rows` times the coefficients."""
        return valid_variances(np.einsum("ij,ji->i", rows, self.times(rows.T)))


@dataclass(frozen=True, eq=False)
class DenseCovariance(Covariance):
    """A covariance that is stored in full."""

    matrix: Floats

    def diagonal(self) -> Floats:
        return self.matrix.diagonal()

    def times(self, columns: Floats) -> Floats:
        return self.matrix @ columns

    def block(self, columns: Indices) -> Floats:
        return self.matrix[np.ix_(columns, columns)]

    def dense(self) -> Floats:
        return self.matrix

    def scaled(self, factor: float) -> DenseCovariance:
        return self if factor == 1 else DenseCovariance(factor * self.matrix)

    def plus_outer(self, root: Floats) -> DenseCovariance:
        return DenseCovariance(self.matrix + root @ root.T)

    def embedded(self, places: Indices, size: int) -> DenseCovariance:
        """Put the coefficients at some places among `size`, of which the others do not vary."""
        matrix = np.zeros((size, size))
        matrix[np.ix_(places, places)] = self.matrix
        return DenseCovariance(matrix)

    def to_original(self, basis: Basis) -> DenseCovariance:
        return DenseCovariance(basis.to_original(basis.to_original(self.matrix).T))


@dataclass(frozen=True, eq=False)
class LowRankCovariance(Covariance):
    """``loadings @ core @ loadings.T``, plus ``root.T @ root`` among the coefficients `levels`.

    The root is sparse, and usually diagonal: each level varies alone, and with a few others.
    """

    loadings: Floats
    core: Floats
    levels: Indices
    root: csr_array

    def diagonal(self) -> Floats:
        variances = np.einsum("ij,ij->i", self.loadings @ self.core, self.loadings)
        variances[self.levels] += column_squares(self.root)
        return variances

    def times(self, columns: Floats) -> Floats:
        """Return L C Lᵀ x + RᵀR x, multiplying from the right so that V is never formed."""
        product = self.loadings @ (self.core @ (self.loadings.T @ columns))
        product[self.levels] += self.root.T @ (self.root @ columns[self.levels])
        return product

    def block(self, columns: Indices) -> Floats:
        """Return the entries of L C Lᵀ + RᵀR among some of the coefficients."""
        require_dense(len(columns), "Ask about fewer of them, as t_test() and bse do.")
        loadings = self.loadings[columns]
        matrix = loadings @ self.core @ loadings.T
        _, among, places = np.intersect1d(columns, self.levels, return_indices=True)
        root = self.root[:, places]
        entries = (root.T @ root).tocoo()
        matrix[among[entries.row], among[entries.col]] += entries.data
        return matrix

    def dense(self) -> Floats:
        return self.block(np.arange(len(self.loadings)))

    def scaled(self, factor: float) -> LowRankCovariance:
        root = copy.copy(self.root)  # which shares its pattern, and so need not check it
        root.data = root.data * np.sqrt(factor)
        return replace(self, core=factor * self.core, root=root)

    def plus_outer(self, root: Floats) -> LowRankCovariance:
        core = block_diag(self.core, np.eye(root.shape[1]))
        return replace(self, loadings=np.hstack([self.loadings, root]), core=core)

    def to_original(self, basis: Basis) -> LowRankCovariance:
        # A level's working column is its own, so only the loadings are mixed.
        predictor, place = np.divmod(self.levels, len(basis.kept))
        levels = predictor * basis.n_columns + basis.kept[place]
        return replace(self, loadings=basis.to_original(self.loadings), levels=levels)

    def around(self, meat_loadings: Floats, level_root: csr_array) -> LowRankCovariance:
        """Return the sandwich V M V, where V is this inverse information and M is the meat.

        With D = RᵀR, which must be diagonal,

            V M V = L (C LᵀML C) Lᵀ + L C (DML)ᵀ + (DML) C Lᵀ + D M D,

        which has the same form as V, with the loadings [L  DML]. `meat_loadings` is ML, and
        `level_root` is a root of M's block among the levels.
        """
        level_variances = self.root.diagonal() ** 2
        new_loadings = np.zeros_like(meat_loadings)
        new_loadings[self.levels] = level_variances[:, None] * meat_loadings[self.levels]
        # LᵀML is symmetric. The lower triangle's first column keeps the most digits.
        lower = np.tril(self.loadings.T @ meat_loadings)
        inner = self.core @ (lower + np.tril(lower, -1).T) @ self.core
        core = np.block([[(inner + inner.T) / 2, self.core], [self.core, 0 * inner]])
        root = level_root.multiply(level_variances).tocsr()
        return LowRankCovariance(np.hstack([self.loadings, new_loadings]), core, self.levels, root)


def column_squares(matrix: csr_array) -> Floats:
    """Return the sum of squares of each column, of a matrix that stores no entry twice."""
    matrix = matrix.tocsr()
    squares = np.bincount(matrix.indices, matrix.data**2, matrix.shape[1])
    return squares.astype(np.float64, copy=False)


def sparse_diagonal(values: Floats) -> csr_array:
    from scipy import sparse

    return sparse.diags_array(values, format="csr", shape=(len(values), len(values)))


def undefined_covariance(size: int) -> Covariance:
    """Return a covariance that is NaN throughout, however many coefficients there are."""
    return LowRankCovariance(
        loadings=np.full((size, 1), np.nan),
        core=np.ones((1, 1)),
        levels=np.empty(0, np.int64),
        root=sparse_diagonal(np.empty(0)),
    )
