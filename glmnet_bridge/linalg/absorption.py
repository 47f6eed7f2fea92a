"""Z'WZ for the indicators of several groupings, solved without being formed.

The first grouping is eliminated, and conjugate gradients solve for the others. The matrix is
singular, so a solution is one of many, all of which give the rows the same values.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.linalg.crossed import Levels, Pattern
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import parallel_map, row_chunks, sum_over

_MOST_STEPS, _CHUNK_ROWS = 20_000, 250_000
_MOST_FOR_EXACT_RANK = 1_500  # levels outside the first grouping


class AbsorbedFactor:
    """The rows are in order of the first grouping. It stops being `positive` if a solve fails."""

    def __init__(self, pattern: Pattern, weights: Floats) -> None:
        self._pattern, self._weights, codes = pattern, weights, pattern.first.codes
        self._starts = pattern.row_starts
        chunks = row_chunks(len(codes), at_least=max(_CHUNK_ROWS, 8 * pattern.n_rest))
        cuts = [0, *(int(codes[at.start]) for at in chunks[1:]), pattern.n_first]
        self._chunks = list(map(slice, cuts, cuts[1:]))
        self._inverse = _reciprocals(np.bincount(codes, weights, pattern.n_first))
        totals = (np.bincount(each, weights, pattern.n_rest) for each in pattern.rest.T)
        self._diagonal = sum(totals, np.zeros(pattern.n_rest))
        self._guess = _reciprocals(self._diagonal)
        self.positive = bool(np.isfinite(self._inverse).all() and (self._inverse >= 0).all())

    def solve(self, rhs: Floats, tol: float) -> Floats:
        """Solve for a vector or for each column, to a relative residual of `tol`."""
        top, rest = np.split(rhs.reshape(len(rhs), -1), [self._pattern.n_first])
        if not len(rest):
            return (self._inverse[:, None] * top).reshape(rhs.shape)
        first, found = top.copy(), np.zeros(rest.shape)
        self._iterate(found, first, rest - self._sweep(found, first), rest, tol)
        return np.vstack([first, found]).reshape(rhs.shape)

    def _sweep(self, others: Floats, first: Floats) -> Floats:
        """Solve the `first` grouping's equations in place, and return the left of the `others`'."""

        def add_chunk(at: slice) -> Floats:
            out, rows = np.zeros(others.shape), (self._pattern.rest, self._weights)
            starts = self._starts[at.start : at.stop + 1]
            native.sweep(starts, *rows, self._inverse[at], others, first[at], out)
            return out

        return sum_over(add_chunk, self._chunks)

    def _iterate(
        self, solution: Floats, first: Floats, residual: Floats, whole: Floats, tol: float
    ) -> None:
        """Move the `solution`, and with it the `first` grouping's effects."""
        guess = self._guess[:, None]
        direction = guess * residual
        sizes = (direction * residual).sum(axis=0)
        # What elimination leaves may be only the rounding of the `whole` right-hand side.
        enough = np.maximum(tol**2 * sizes, 1e-27 * (guess * whole**2).sum(axis=0))
        for _ in range(_MOST_STEPS):
            if not (active := sizes > enough).any():
                return
            product = self._sweep(direction, follows := np.zeros(first.shape))
            curvatures = (direction * product).sum(axis=0)
            # A direction without curvature is rounding, in a singular matrix's null space.
            active &= curvatures > 1e-14 * (self._diagonal[:, None] * direction**2).sum(axis=0)
            steps = np.divide(sizes, curvatures, np.zeros(len(sizes)), where=active)
            solution += steps * direction
            first += steps * follows
            residual -= steps * product
            before, sizes = sizes, active * (guess * residual**2).sum(axis=0)
            direction = (
                guess * residual + np.divide(sizes, before, 0 * sizes, where=active) * direction
            )
        self.positive = False


def indicator_products(pattern: Pattern, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return X'WX and Z'WX."""

    def of_indicators() -> Floats:
        cross = np.zeros((pattern.edges[-1], columns.shape[1]))
        native.add_slot_sums(pattern.slots, columns, weights, cross)
        return cross

    def of_columns() -> Floats:
        return Design.from_array(columns).sandwich(weights)

    gram, cross = parallel_map(lambda work: work(), [of_columns, of_indicators])
    return gram, cross


def _reciprocals(values: Array) -> Floats:
    return np.divide(1, values, np.zeros(len(values)), where=values != 0)


def connected_sets(one: Levels, other: Levels) -> tuple[Indices, Indices]:
    """Label the levels of two groupings alike where some chain of rows joins them."""
    lowest = np.empty(one.size + other.size, np.int64)
    native.lowest_connected(one.codes, one.size + other.codes, lowest)
    labels = np.unique(lowest, return_inverse=True)[1]
    return labels[: one.size], labels[one.size :]


def rank_of(groupings: Sequence[Levels]) -> tuple[int, bool]:
    """Return the rank of some groupings' indicators, and whether that is exact or a bound above."""
    rank = sum(each.size for each in groupings)
    if len(groupings) > 2 and rank - groupings[0].size <= _MOST_FOR_EXACT_RANK:
        return groupings[0].size + _schur_rank(groupings), True
    shared = np.zeros(len(groupings), np.int64)
    for j, k in itertools.combinations(range(len(groupings)), 2):
        shared[k] = max(shared[k], connected_sets(groupings[j], groupings[k])[0].max() + 1)
    return rank - int(shared.sum()), len(groupings) <= 2


def _schur_rank(groupings: Sequence[Levels]) -> int:
    from scipy import sparse

    pattern = Pattern(groupings)
    whole = pattern.matrix(np.ones(pattern.slots.shape))
    first, others = whole[:, : pattern.n_first], whole[:, pattern.n_first :]
    corner, border = (others.T @ others).toarray(), first.T @ others
    matrix = corner - (border.T @ sparse.diags_array(1 / first.sum(axis=0)) @ border).toarray()
    sizes = np.sqrt(corner.diagonal())
    return int(np.count_nonzero(np.linalg.eigvalsh(matrix / sizes / sizes[:, None]) > 1e-10))
