"""Each row's K by K curvature in its linear predictors, however a family finds it best to hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from glmnet_bridge._typing import Floats


class RowCurvature(ABC):
    """A symmetric matrix for each row."""

    @abstractmethod
    def entry(self, j: int, k: int) -> Floats:
        """Return one entry of every row's matrix, as a contiguous vector."""

    @abstractmethod
    def roots(self) -> Iterator[Floats]:
        """Yield vectors for each row, whose outer products add up to its matrix."""

    @abstractmethod
    def for_coordinates(self) -> tuple[Floats, Floats | None]:
        """Return c and s, with a row for each predictor, for the coordinate kernel.

        It takes a row's matrix to be diag(c) - c s', or without s to be diag(c).
        """


@dataclass(frozen=True, eq=False)
class DenseCurvature(RowCurvature):
    """An array of shape (rows, K, K)."""

    matrices: Floats

    def entry(self, j: int, k: int) -> Floats:
        return np.ascontiguousarray(self.matrices[:, j, k])

    def roots(self) -> Iterator[Floats]:
        if self.matrices.shape[1] == 1:
            return iter([np.sqrt(self.matrices[:, 0])])
        sizes, axes = np.linalg.eigh(self.matrices)
        return iter(np.moveaxis(axes * np.sqrt(np.maximum(sizes, 0))[:, None], 2, 0))

    def for_coordinates(self) -> tuple[Floats, None]:
        # The diagonal alone is a cruder model of the deviance, which the line search allows for.
        return np.ascontiguousarray(self.matrices.diagonal(axis1=1, axis2=2).T), None


@dataclass(frozen=True, eq=False)
class EntryCurvature(RowCurvature):
    """A function that gives each entry (j, k) with j <= k, of matrices of a `size`."""

    upper: Callable[[int, int], Floats]
    size: int

    def entry(self, j: int, k: int) -> Floats:
        return self.upper(min(j, k), max(j, k))

    def roots(self) -> Iterator[Floats]:
        # The columns of Cholesky's factor. A pivot that is only rounding gives none.
        columns: list[Floats] = []
        for k in range(self.size):
            diagonal = self.upper(k, k)
            column = np.zeros((self.size, len(diagonal)))
            column[k:] = [self.upper(k, later) for later in range(k, self.size)]
            for earlier in columns:
                column[k:] -= earlier[k:] * earlier[k]
            is_sound = column[k] > 1e-12 * np.abs(diagonal)
            columns.append(column * is_sound / np.sqrt(np.where(is_sound, column[k], 1.0)))
            yield columns[-1].T

    def for_coordinates(self) -> tuple[Floats, None]:
        return np.array([self.upper(k, k) for k in range(self.size)]), None


def as_matrices(curvature: Floats | RowCurvature) -> RowCurvature:
    """Give the curvature of a family of one predictor, which is a vector, the general form."""
    if isinstance(curvature, RowCurvature):
        return curvature
    return DenseCurvature(curvature[:, None, None])


def pairs_of(predictors: Sequence[int]) -> list[tuple[int, int]]:
    return list(combinations_with_replacement(predictors, 2))


def block_matrix(predictors: Sequence[int], block_of: Callable[[int, int], Floats]) -> Floats:
    """Join a block for each pair of linear predictors into one symmetric matrix."""
    if len(predictors) == 1:
        return block_of(predictors[0], predictors[0])
    blocks = {pair: block_of(*pair) for pair in pairs_of(predictors)}
    return np.block(
        [[blocks[j, k] if j <= k else blocks[k, j].T for k in predictors] for j in predictors]
    )
