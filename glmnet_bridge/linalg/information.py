"""Information matrices and Grams: dense, or with the diagonal block of one factor eliminated.

A row has one level of a factor, so the block of H = XᵀWX among its levels is a diagonal matrix D.
With the other columns first,

    H = | C  Bᵀ |,    G = D⁻¹B,    K = C - BᵀG.
        | B  D  |

C is the corner and B the border. The slopes G are the other columns' weighted means in each level,
and the Schur complement K is the Gram of what those means leave. Only K needs to be factored:

    log|H| = log|D| + log|K|,    H⁻¹ = | 0  0   | + L K⁻¹ Lᵀ,    L = |  I |
                                       | 0  D⁻¹ |                    | -G |.

Reference: Golub and Van Loan (2013), Matrix Computations, on block elimination.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.covariance import (
    Covariance,
    LowRankCovariance,
    require_dense,
    sparse_diagonal,
)

# The intercept differs from the sum of many levels by the reference level alone. That inflates its
# variance by the rows over the reference's rows, in a subtraction that is nearly exact.
_INTERCEPT_ALLOWANCE = 1e5


class Factorisation(Protocol):
    """A factored information matrix. Only one that is `positive` (definite) can solve."""

    @property
    def positive(self) -> bool: ...

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each row of a matrix."""

    def inverse(self) -> Covariance: ...


class Reduced(NamedTuple):
    """What is left once any levels are eliminated: the Schur complement of the columns `rest`.

    `slopes` are their regressions on the `levels`.
    """

    rest: Indices
    matrix: Floats
    levels: Indices
    slopes: Floats

    def lift(self, multiples: Floats) -> Floats:
        """Return L times `multiples`: coefficients of all the columns, from those of the `rest`."""
        lifted = np.empty((len(self.rest) + len(self.levels), *multiples.shape[1:]))
        lifted[self.rest] = multiples
        lifted[self.levels] = -self.slopes @ multiples
        return lifted

    def residual(self, sums: Floats) -> Floats:
        """Return Lᵀ times `sums`: a score of all the columns, with the levels profiled out."""
        return sums[self.rest] - self.slopes.T @ sums[self.levels]


class Information(ABC):
    """A symmetric matrix that is a sum over rows."""

    @abstractmethod
    def __add__(self, other: Information) -> Information:
        """Return the information of these rows and `other` rows of the same design together."""

    @abstractmethod
    def scaled(self, factor: float) -> Information: ...

    @abstractmethod
    def plus_diagonal(self, values: Floats | float) -> Information: ...

    @abstractmethod
    def among(self, chosen: Mask) -> Information:
        """Return the submatrix among the `chosen` coefficients."""

    @abstractmethod
    def diagonal(self) -> Floats: ...

    @abstractmethod
    def times(self, columns: Floats) -> Floats:
        """Return H times a vector or a matrix."""

    @abstractmethod
    def dense(self) -> Floats: ...

    @abstractmethod
    def reduced(self) -> Reduced:
        """Return the Schur complement K and the slopes G. A dense matrix eliminates nothing."""

    @abstractmethod
    def factorise(self, damping: float = 0.0) -> Factorisation:
        """Factor the matrix, with `damping` times its diagonal added."""

    @abstractmethod
    def inflation(self, inverse: Covariance) -> float:
        """Return the largest factor by which collinearity inflates a variance."""

    def least_damped(self) -> Factorisation:
        """Factor a matrix that rounding may have left short of positive definite."""
        for damping in (0.0, 1e-14, 1e-11, 1e-8, 1e-4, 1.0):
            if (factor := self.factorise(damping)).positive:
                break
        return factor

    def inverse(self) -> Covariance | None:
        """Return the inverse, or None unless the matrix is positive definite."""
        factor = self.factorise()
        return factor.inverse() if factor.positive else None

    def profiled(self, chosen: Mask) -> tuple[Reduced, Factorisation]:
        """Eliminate all the columns but those `chosen`. Also return the factor of the others."""
        rest = np.flatnonzero(chosen)
        others = np.flatnonzero(~chosen)
        units = np.zeros((len(chosen), len(rest)))
        units[rest, np.arange(len(rest))] = 1
        columns = self.times(units)
        factor = self.among(~chosen).least_damped()
        slopes = factor.solve(columns[others].T).T if factor.positive else columns[others] * np.nan
        matrix = columns[rest] - columns[others].T @ slopes
        return Reduced(rest, (matrix + matrix.T) / 2, others, slopes), factor

    def logdet(self) -> float:
        _, matrix, levels, _ = self.reduced()
        return float(np.log(self.diagonal()[levels]).sum() + np.linalg.slogdet(matrix)[1])


class DenseInformation(Information):
    """An information matrix that is stored in full."""

    def __init__(self, matrix: Floats) -> None:
        self._matrix = matrix

    def __add__(self, other: Information) -> DenseInformation:
        return DenseInformation(self._matrix + other.dense())

    def scaled(self, factor: float) -> DenseInformation:
        return self if factor == 1 else DenseInformation(factor * self._matrix)

    def plus_diagonal(self, values: Floats | float) -> DenseInformation:
        matrix = self._matrix.copy()
        matrix.flat[:: len(matrix) + 1] += values
        return DenseInformation(matrix)

    def among(self, chosen: Mask) -> DenseInformation:
        return DenseInformation(self._matrix[np.ix_(chosen, chosen)])

    def diagonal(self) -> Floats:
        return self._matrix.diagonal()

    def times(self, columns: Floats) -> Floats:
        return self._matrix @ columns

    def dense(self) -> Floats:
        return self._matrix

    def reduced(self) -> Reduced:
        columns = np.arange(len(self._matrix))
        return Reduced(columns, self._matrix, columns[:0], self._matrix[:0])

    def factorise(self, damping: float = 0.0) -> Cholesky:
        return Cholesky(self._matrix, damping)

    def inflation(self, inverse: Covariance) -> float:
        return max((self.diagonal() * inverse.diagonal()).tolist(), default=0.0)


@dataclass(frozen=True, eq=False)
class SchurInformation(Information):
    """A matrix whose block among the columns `levels` is diagonal, since a row has only one.

    `corner` is the block among the `rest`, and `border` has a row for each level. Work and memory
    grow with the number of levels, and not with its square.
    """

    rest: Indices
    levels: Indices
    corner: Floats
    border: Floats
    level_diagonal: Floats

    def __add__(self, other: Information) -> SchurInformation:
        assert isinstance(other, SchurInformation)
        return self._with_entries(
            corner=self.corner + other.corner,
            border=self.border + other.border,
            diagonal=self.level_diagonal + other.level_diagonal,
        )

    def scaled(self, factor: float) -> SchurInformation:
        return self._with_entries(
            corner=factor * self.corner,
            border=factor * self.border,
            diagonal=factor * self.level_diagonal,
        )

    def plus_diagonal(self, values: Floats | float) -> SchurInformation:
        values = np.broadcast_to(values, self._size)
        corner = self.corner + np.diag(values[self.rest])
        return self._with_entries(corner, self.border, self.level_diagonal + values[self.levels])

    def among(self, chosen: Mask) -> SchurInformation:
        place = np.cumsum(chosen) - 1
        rest = chosen[self.rest]
        levels = chosen[self.levels]
        return SchurInformation(
            place[self.rest[rest]],
            place[self.levels[levels]],
            self.corner[np.ix_(rest, rest)],
            self.border[np.ix_(levels, rest)],
            self.level_diagonal[levels],
        )

    def diagonal(self) -> Floats:
        return self._joined(self.corner.diagonal(), self.level_diagonal)

    def times(self, columns: Floats) -> Floats:
        """Return H times a vector or a matrix, block by block."""
        of_rest = columns[self.rest]
        of_levels = columns[self.levels]
        return self._joined(
            self.corner @ of_rest + self.border.T @ of_levels,
            self.border @ of_rest + (self.level_diagonal * of_levels.T).T,
        )

    def dense(self) -> Floats:
        require_dense(self._size)
        matrix = np.diag(self.diagonal())
        matrix[:, self.rest] = self._joined(self.corner, self.border)
        matrix[self.rest] = matrix[:, self.rest].T
        return matrix

    def reduced(self) -> Reduced:
        slopes = self.border / np.where(self.level_diagonal == 0, 1, self.level_diagonal)[:, None]
        return Reduced(self.rest, self.corner - self.border.T @ slopes, self.levels, slopes)

    def factorise(self, damping: float = 0.0) -> Factorisation:
        sizes = np.abs(self.diagonal())
        with np.errstate(all="ignore"):  # the sums of an infeasible trial
            damped = self.plus_diagonal(damping * np.where(sizes == 0, 1, sizes))
            return _SchurFactor(damped.reduced(), damped.level_diagonal)

    def inflation(self, inverse: Covariance) -> float:
        factors = (self.diagonal() * inverse.diagonal())[self.rest]
        return float((factors / np.where(self.rest == 0, _INTERCEPT_ALLOWANCE, 1)).max(initial=0))

    @property
    def _size(self) -> int:
        return len(self.rest) + len(self.levels)

    def _with_entries(self, corner: Floats, border: Floats, diagonal: Floats) -> SchurInformation:
        return replace(self, corner=corner, border=border, level_diagonal=diagonal)

    def _joined(self, of_rest: Floats, of_levels: Floats) -> Floats:
        """Interleave values for the rest and for the levels, in the order of the coefficients."""
        joined = np.empty((self._size, *of_rest.shape[1:]))
        joined[self.rest] = of_rest
        joined[self.levels] = of_levels
        return joined


class _SchurFactor:
    """Block elimination of the levels, and a Cholesky factor of what that leaves."""

    def __init__(self, reduced: Reduced, level_diagonal: Floats) -> None:
        self._reduced = reduced
        self._pivots = level_diagonal
        self._factor = Cholesky(reduced.matrix)
        sound = (level_diagonal > 0) & (level_diagonal < np.inf)
        self.positive = self._factor.positive and bool(sound.all())

    def solve(self, rhs: Floats) -> Floats:
        rest, _, levels, slopes = self._reduced
        of_rest = self._factor.solve(rhs[..., rest] - rhs[..., levels] @ slopes)
        solution = self._reduced.lift(of_rest.T).T
        solution[..., levels] += rhs[..., levels] / self._pivots
        return solution

    def inverse(self) -> LowRankCovariance:
        loadings = self._reduced.lift(np.eye(len(self._reduced.rest)))
        root = sparse_diagonal(self._pivots**-0.5)
        return LowRankCovariance(
            loadings, self._factor.inverse().matrix, self._reduced.levels, root
        )
