"""Solves with M = AᵀWA + P for the indicators A of several groupings, without forming M.

W holds the working weights. The diagonal prior P is zero, but for effects that are held in place.
The first grouping's block of M is diagonal, so it is eliminated exactly, and conjugate gradients
solve for the other groupings. One product with their Schur complement is one sweep over the rows.

M is singular, since a constant can move from one grouping to another. A solution is then one of
many, all of which give the rows the same values.

Reference: Gaure (2013), OLS with multiple high dimensional category variables.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.conjugate import ConjugateGradients, Target
from glmnet_bridge.linalg.crossed import (
    Levels,
    Pattern,
    block_diagonal,
    redundant_columns,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.stacked import diagonal_weights, weigh
from glmnet_bridge.linalg.threads import parallel_map, row_chunks, sum_over

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK_ROWS = 250_000
_MOST_FOR_EXACT_RANK = 1_500  # levels outside the first grouping
_SINGULAR = 1e-13  # an eigenvalue of a level's block, as a share of its largest


class Approximation(NamedTuple):
    """A `solution` x of Mx = b, and its `residual` b - Mx."""

    solution: Floats
    residual: Floats


class IterativeFactor(ABC):
    """Stands in for a factor of M. It stops being `positive` if a solve fails.

    Solves take in every grouping. The determinant and the inverse would cost far more, so they are
    those of the first grouping's block alone, as if the other groupings' effects were known.
    """

    positive: bool

    def __init__(self, pattern: Pattern, weights: Floats, prior: Floats | None = None) -> None:
        self.pattern = pattern
        self._weights = weights
        self._prior = np.zeros(pattern.size) if prior is None else prior

    @abstractmethod
    def approximate(self, rhs: Floats, target: Target, start: Floats | None) -> Approximation:
        """Solve for each column of a matrix, from `start` or from zero."""

    def solve(self, rhs: Floats, tol: float, negligible: float = 0.0) -> Floats:
        """Solve for a vector or for each column, to a relative residual of `tol`."""
        columns = rhs.reshape(len(rhs), -1)
        target = Target(tol, negligible=negligible)
        return self.approximate(columns, target, None).solution.reshape(rhs.shape)

    def logdet(self) -> float:
        squares = (self._first_roots**2).sum(axis=2)
        return -float(np.log(squares[squares > 0]).sum())

    def row_products(self) -> Floats:
        """Return M⁻¹a for each row a of A, in that row's own slots."""
        codes, _, width = self.pattern.first
        inverses = self._first_roots.transpose(0, 2, 1) @ self._first_roots
        predictors = np.repeat(np.arange(width), len(codes) // width)
        products = np.zeros(self.pattern.slots.shape)
        products[:, :width] = inverses[codes, predictors]
        return products

    def inverse_root(self) -> csr_array:
        """Return R, where RᵀR is the inverse."""
        return block_diagonal(self._first_roots, self.pattern.size)

    @cached_property
    def _first_roots(self) -> Floats:
        return self._inverse_roots(0)

    def _inverse_roots(self, grouping: int) -> Floats:
        """Return R for each level of a grouping, where RᵀR is the pseudo-inverse of its block."""
        codes, n_levels, width = self.pattern.groupings[grouping]
        prior = self._prior[self.pattern.spans[grouping][0]].reshape(n_levels, width)
        if width == 1:
            eigenvalues = np.bincount(codes, self._weights, n_levels)[:, None] + prior
            eigenvectors = np.ones((n_levels, 1, 1))
        else:
            codes = codes[: self._weights.shape[-1]]
            # Each level has a small block, with a row and a column for each linear predictor.
            sums = [[np.bincount(codes, entry, n_levels) for entry in row] for row in self._weights]
            eigenvalues, eigenvectors = np.linalg.eigh(
                np.array(sums).T + prior[:, None] * np.eye(width)
            )
        is_kept = eigenvalues > _SINGULAR * np.abs(eigenvalues[:, -1:])
        scales = np.divide(
            1, np.sqrt(np.abs(eigenvalues)), np.zeros(eigenvalues.shape), where=is_kept
        )
        return scales[:, :, None] * eigenvectors.transpose(0, 2, 1)


class AbsorbedFactor(IterativeFactor):
    """For effects in one linear predictor. The rows are in order of the first grouping."""

    def __init__(self, pattern: Pattern, weights: Floats, prior: Floats | None = None) -> None:
        super().__init__(pattern, weights, prior)
        codes = pattern.first.codes
        chunks = row_chunks(len(codes), at_least=max(_CHUNK_ROWS, 8 * pattern.n_rest))
        cuts = [0, *(int(codes[at.start]) for at in chunks[1:]), pattern.n_first]
        self._level_chunks = list(map(slice, cuts, cuts[1:]))
        first_prior = self._prior[: pattern.n_first]
        self._rest_prior = self._prior[pattern.n_first :]
        self._first_inverse = _reciprocals(
            np.bincount(codes, weights, len(first_prior)) + first_prior
        )
        self._rest_diagonal = self._rest_prior.copy()
        for slots in pattern.rest.T:
            self._rest_diagonal += np.bincount(slots, weights, pattern.n_rest)
        self._rest_inverse = _reciprocals(self._rest_diagonal)[:, None]
        self.positive = _is_nonnegative(self._first_inverse) and _is_nonnegative(self._rest_inverse)

    def approximate(self, rhs: Floats, target: Target, start: Floats | None) -> Approximation:
        n_first = self.pattern.n_first
        residual = np.zeros(rhs.shape)
        if not self.pattern.n_rest:
            return Approximation(self._first_inverse[:, None] * rhs, residual)
        solution = np.empty(rhs.shape)
        solution[:n_first] = rhs[:n_first]
        solution[n_first:] = 0 if start is None else start[n_first:]
        residual[n_first:] = rhs[n_first:] - self._sweep(solution[n_first:], solution[:n_first])
        solver = ConjugateGradients(self._multiply, self._precondition, self._rest_diagonal)
        self.positive &= solver.improve(solution, residual[n_first:], rhs[n_first:], target)
        return Approximation(solution, residual)

    def _sweep(self, rest: Floats, first: Floats) -> Floats:
        """Solve the first grouping's equations in place, and return the others' left-hand sides.

        `first` comes in as its right-hand side, and `rest` has the other groupings' effects.
        """
        pattern = self.pattern

        def add_chunk(levels: slice) -> Floats:
            out = np.zeros(rest.shape)
            starts = pattern.row_starts[levels.start : levels.stop + 1]
            inverse = self._first_inverse[levels]
            native.sweep(starts, pattern.rest, self._weights, inverse, rest, first[levels], out)
            return out

        return sum_over(add_chunk, self._level_chunks) + self._rest_prior[:, None] * rest

    def _multiply(self, direction: Floats) -> tuple[Floats, Floats]:
        moves = np.zeros((self.pattern.size, direction.shape[1]))
        moves[self.pattern.n_first :] = direction
        return self._sweep(direction, moves[: self.pattern.n_first]), moves

    def _precondition(self, residual: Floats) -> Floats:
        return self._rest_inverse * residual


class StackedFactor(IterativeFactor):
    """For effects in several stacked linear predictors. Each level's block preconditions it."""

    def __init__(
        self, pattern: Pattern, indicators: csr_array, weights: Floats, prior: Floats | None = None
    ) -> None:
        super().__init__(pattern, weights, prior)
        self._indicators = indicators
        self._diagonal = indicators.T @ diagonal_weights(weights) + self._prior
        self.positive = _is_nonnegative(self._diagonal)
        if self.positive:
            others = map(self._inverse_roots, range(1, len(pattern.groupings)))
            roots = np.concatenate([self._first_roots, *others])
            self._inverses = roots.transpose(0, 2, 1) @ roots

    def approximate(self, rhs: Floats, target: Target, start: Floats | None) -> Approximation:
        solution = np.zeros(rhs.shape) if start is None else start.copy()
        residual = rhs.copy() if start is None else rhs - self._multiply(start)[0]
        solver = ConjugateGradients(self._multiply, self._precondition, self._diagonal)
        self.positive &= solver.improve(solution, residual, rhs, target)
        return Approximation(solution, residual)

    def _multiply(self, direction: Floats) -> tuple[Floats, Floats]:
        weighted = weigh(self._weights, self._indicators @ direction)
        return self._indicators.T @ weighted + self._prior[:, None] * direction, direction

    def _precondition(self, residual: Floats) -> Floats:
        by_level = residual.reshape(*self._inverses.shape[:2], residual.shape[1])
        return (self._inverses @ by_level).reshape(residual.shape)


def indicator_products(pattern: Pattern, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return XᵀWX and AᵀWX for numeric columns X, with one pass for all the groupings."""

    def of_indicators() -> Floats:
        border = np.zeros((pattern.size, columns.shape[1]))
        native.add_slot_sums(pattern.slots, columns, weights, border)
        return border

    def of_columns() -> Floats:
        return Design.from_array(columns).sandwich(weights)

    gram, border = parallel_map(lambda work: work(), [of_columns, of_indicators])
    return gram, border


def connected_sets(one: Levels, other: Levels) -> tuple[Indices, Indices]:
    """Label the levels of two groupings alike where some chain of rows joins them."""
    lowest = np.empty(one.size + other.size, np.int64)
    native.lowest_connected(one.codes, one.size + other.codes, lowest)
    labels = np.unique(lowest, return_inverse=True)[1]
    return labels[: one.size], labels[one.size :]


def rank_of(groupings: Sequence[Levels]) -> tuple[int, bool]:
    """Return the rank of some groupings' indicators, and whether it is exact or an upper bound.

    Two groupings lose one column for each connected set (Abowd, Creecy and Kramarz 2002). More may
    lose others too, which only a factorisation shows.
    """
    n_levels = sum(levels.size for levels in groupings)
    if len(groupings) > 2 and n_levels - groupings[0].size <= _MOST_FOR_EXACT_RANK:
        pattern = Pattern(groupings)
        ones = np.ones(pattern.slots.shape)
        return n_levels - int(redundant_columns(pattern, ones, ones).sum()), True
    lost = np.zeros(len(groupings), np.int64)
    for j, k in itertools.combinations(range(len(groupings)), 2):
        labels, _ = connected_sets(groupings[j], groupings[k])
        lost[k] = max(lost[k], labels.max() + 1)
    return n_levels - int(lost.sum()), len(groupings) <= 2


def _reciprocals(values: Array) -> Floats:
    return np.divide(1, values, np.zeros(len(values)), where=values != 0)


def _is_nonnegative(diagonal: Floats) -> bool:
    """Say whether every entry is finite and at least zero."""
    return bool(np.isfinite(diagonal).all() and (diagonal >= 0).all())
