"""Absorbed effects in several stacked linear predictors, where each level has a block of them.

The effects go by grouping, then by predictor, then by level.
"""

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.mixed.stacking import weigh
from glmnet_bridge.linalg.conjugate import ConjugateGradients
from glmnet_bridge.linalg.crossed import Levels, Pattern

_SINGULAR = 1e-13  # an eigenvalue of a level's block, as a share of its largest


def stacked_pattern(pattern: Pattern, depth: int) -> Pattern:
    return Pattern(
        [
            Levels(np.add.outer(size * np.arange(depth), codes).ravel(), size * depth, 1)
            for codes, size, _ in pattern.groupings
        ]
    )


def by_predictor(pattern: Pattern, depth: int) -> Indices:
    """Return each effect's place, with a row for each predictor and a column for each level."""
    parts = np.split(np.arange(pattern.edges[-1]), pattern.edges[1:-1])
    return np.hstack([each.reshape(depth, -1) for each in parts])


def inverse_roots(own: Levels, weights: Floats) -> Floats:
    """Return R for each level of a grouping, where R R' is the pseudo-inverse of its block."""
    if weights.ndim == 1:
        sizes, axes = np.bincount(own.codes, weights, own.size)[:, None], np.ones((own.size, 1, 1))
    else:
        codes, count = own.codes[: weights.shape[-1]], own.size // len(weights)
        blocks = np.array([[np.bincount(codes, each, count) for each in row] for row in weights])
        sizes, axes = np.linalg.eigh(blocks.T)
    is_kept = sizes > _SINGULAR * np.abs(sizes[:, -1:])
    return axes * np.divide(1, np.sqrt(np.abs(sizes)), 0.0 * sizes, where=is_kept)[:, None]


class BlockFactor:
    """Solves as `AbsorbedFactor` does, with each level's block for a preconditioner."""

    def __init__(self, pattern: Pattern, weights: Floats) -> None:
        self._weights, self._places = weights, by_predictor(pattern, len(weights)).T
        self._indicators = pattern.matrix(np.ones(pattern.slots.shape))
        self._diagonal = self._indicators.T @ weights.diagonal().T.ravel()
        self.positive = bool(np.isfinite(self._diagonal).all() and (self._diagonal >= 0).all())
        if self.positive:
            roots = np.concatenate([inverse_roots(each, weights) for each in pattern.groupings])
            self._inverses = roots @ roots.transpose(0, 2, 1)

    def solve(self, rhs: Floats, tol: float) -> Floats:
        columns = rhs.reshape(len(rhs), -1)
        solution = np.zeros(columns.shape)
        solver = ConjugateGradients(self._multiply, self._precondition, self._diagonal)
        self.positive &= solver.improve(solution, columns, columns, tol)
        return solution.reshape(rhs.shape)

    def _multiply(self, direction: Floats) -> tuple[Floats, Floats]:
        return self._indicators.T @ weigh(self._weights, self._indicators @ direction), direction

    def _precondition(self, columns: Floats) -> Floats:
        guess = np.empty(columns.shape)
        guess[self._places] = self._inverses @ columns[self._places]
        return guess
