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
from glmnet_bridge.linalg.threads import parallel_map

_MOST_STEPS = 20_000
_MOST_FOR_EXACT_RANK = 1_500  # levels outside the first grouping


class AbsorbedFactor:
    """It stops being `positive` if a solve fails."""

    def __init__(self, pattern: Pattern, weights: Floats) -> None:
        self._pattern, n_others = pattern, pattern.rest.shape[1]
        self._inverse = _reciprocals(np.bincount(pattern.first.codes, weights, pattern.n_first))
        repeated = np.repeat(weights, n_others) if n_others != 1 else weights
        entries = np.bincount(pattern.pairs.ravel(), repeated, len(pattern.owners)).astype(float)
        self._border, self._weights = pattern.border(entries), weights
        self._diagonal = np.bincount(pattern.columns, entries, pattern.n_rest).astype(float)
        self._guess = _reciprocals(self._diagonal)
        self.positive = bool(np.isfinite(self._inverse).all() and (self._inverse >= 0).all())
        if n_others > 1:
            self._others = pattern.matrix(np.ones(pattern.slots.shape))[:, pattern.n_first :]

    def solve(self, rhs: Floats, tol: float) -> Floats:
        """Solve for a vector or for each column, to a relative residual of `tol`."""
        top, rest = np.split(rhs.reshape(len(rhs), -1), [self._pattern.n_first])
        top = self._inverse[:, None] * top
        if len(rest):
            rest = self._iterate(rest - self._border.T @ top, rest, tol)
            top -= self._inverse[:, None] * (self._border @ rest)
        return np.vstack([top, rest]).reshape(rhs.shape)

    def schur_times(self, columns: Floats) -> Floats:
        """Multiply by what is left of the matrix once the first grouping is eliminated."""
        if self._pattern.rest.shape[1] == 1:
            own = self._diagonal[:, None] * columns
        else:
            own = self._others.T @ (self._weights[:, None] * (self._others @ columns))
        return own - self._border.T @ (self._inverse[:, None] * (self._border @ columns))

    def _iterate(self, residual: Floats, whole: Floats, tol: float) -> Floats:
        guess, solution = self._guess[:, None], np.zeros(residual.shape)
        direction = guess * residual
        sizes = (direction * residual).sum(axis=0)
        # What elimination leaves may be only the rounding of the `whole` right-hand side.
        enough = np.maximum(tol**2 * sizes, 1e-27 * (guess * whole**2).sum(axis=0))
        for _ in range(_MOST_STEPS):
            if not (active := sizes > enough).any():
                return solution
            product = self.schur_times(direction)
            curvatures = (direction * product).sum(axis=0)
            # A direction without curvature is rounding, in a singular matrix's null space.
            active &= curvatures > 1e-14 * (self._diagonal[:, None] * direction**2).sum(axis=0)
            steps = np.divide(sizes, curvatures, np.zeros(len(sizes)), where=active)
            solution += steps * direction
            residual -= steps * product
            before, sizes = sizes, active * (guess * residual**2).sum(axis=0)
            direction = (
                guess * residual + np.divide(sizes, before, 0 * sizes, where=active) * direction
            )
        self.positive = False
        return solution


def indicator_products(pattern: Pattern, columns: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return X'WX and Z'WX."""
    width = columns.shape[1]

    def of_indicators() -> Floats:
        cross = np.zeros((pattern.edges[-1], width))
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
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    size, flags = one.size + other.size, np.ones(len(one.codes), bool)
    links = sparse.coo_array((flags, (one.codes, one.size + other.codes)), (size, size))
    labels = connected_components(links, directed=False)[1]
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
