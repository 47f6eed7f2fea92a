"""Averages of a function of the linear predictors η over normal random effects.

A row's random effects add b ~ N(0, Ω) to some of its linear predictors. With L the symmetric root
of Ω, and nodes zₘ with weights wₘ for the standard normal distribution,

    E f(η + b) ≈ Σₘ wₘ f(η + L zₘ).

However many groupings and slopes there are, Ω has only a row for each linear predictor with random
effects, so the integral usually has one dimension. A change dΩ moves the average by

    Σₘ wₘ ∇f(η + L zₘ)ᵀ dL zₘ,        where L dL + dL L = dΩ.

The nodes are Gauss-Hermite's, or in many dimensions a fixed sample of Sobol's points.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Floats, Indices

#: Takes the linear predictors of some rows. Its values have a row, or one number, for each.
RowFunction: TypeAlias = Callable[[Floats], Floats]

_MOST_NODES = 2048
_MOST_ON_AXIS = 400
_FEWEST_ON_AXIS = 5
_LEAST_WEIGHT = 1e-15
_POINTS_AT_ONCE = 2**15


class Averaged(NamedTuple):
    """Averages by row, and then by the function's column.

    `slopes` has a last axis for the linear predictors, and `changes` one for the changes of Ω.
    Both are empty along it if no derivative was given.
    """

    values: Floats
    slopes: Floats
    changes: Floats


class NormalEffects(NamedTuple):
    """Each row's Ω among the linear `predictors`, and some `changes` of it, by row and change."""

    predictors: list[int]
    covariances: Floats
    changes: Floats

    def average(
        self,
        function: RowFunction,
        derivative: RowFunction | None,
        eta: Floats,
        n_nodes: int | None = None,
    ) -> Averaged:
        """Average a function, with `n_nodes` on each axis or as many as each row's spread needs.

        `derivative` is by the function's column, then row, then linear predictor.
        """
        table = eta.reshape(len(eta), -1)
        roots, root_changes, largest_sds = self._roots()
        counts = _node_counts(largest_sds) if n_nodes is None else np.full(len(eta), n_nodes)
        n_columns = function(eta[:1]).size
        n_slopes = 0 if derivative is None else table.shape[1]
        n_changes = 0 if derivative is None else self.changes.shape[1]
        values = np.empty((len(eta), n_columns))
        slopes = np.empty((*values.shape, n_slopes))
        changes = np.empty((*values.shape, n_changes))

        for count in np.unique(counts):
            nodes, weights = normal_rule(int(count), len(self.predictors))
            rows = np.flatnonzero(counts == count)
            for at in np.array_split(rows, -(-len(rows) * len(nodes) // _POINTS_AT_ONCE)):
                points = np.repeat(table[at, None], len(nodes), axis=1)
                points[:, :, self.predictors] += nodes @ roots[at]
                stacked = points.reshape(-1, *eta.shape[1:])
                values[at] = weights @ function(stacked).reshape(len(at), len(nodes), n_columns)
                if derivative is None:
                    continue
                gradients = derivative(stacked).reshape(n_columns, *points.shape).swapaxes(0, 1)
                slopes[at] = weights @ gradients
                in_root = (weights * nodes.T) @ gradients[..., self.predictors]
                changes[at] = np.einsum("icjk,iljk->icl", in_root, root_changes[at])
        return Averaged(values, slopes, changes)

    def nodes(self, steepness: float) -> Iterator[tuple[float, Floats, Floats]]:
        """Yield each node's weight, with every row's L z and its changes dL z.

        There are enough for a function that is so many times as steep as the logistic curve.
        """
        roots, root_changes, largest_sds = self._roots()
        (count,) = _node_counts(steepness * largest_sds.max(keepdims=True))
        for node, weight in zip(*normal_rule(int(count), len(self.predictors)), strict=True):
            yield weight, roots @ node, root_changes @ node

    def average_exponential(
        self, function: RowFunction, derivative: RowFunction | None, eta: Floats
    ) -> Averaged:
        """Do as `average` does, for a multiple of exp(η). Then E f(η + b) = f(η + Ω / 2)."""
        shifted = eta + self.covariances[:, 0, 0] / 2
        values = function(shifted)[:, None]
        if derivative is None:
            return Averaged(values, np.empty((len(eta), 1, 0)), np.empty((len(eta), 1, 0)))
        slopes = derivative(shifted).reshape(len(eta), 1, 1)
        return Averaged(values, slopes, slopes * self.changes[:, None, :, 0, 0] / 2)

    def _roots(self) -> tuple[Floats, Floats, Floats]:
        """Return each row's L, each dL, and the largest standard deviation."""
        if len(self.predictors) == 1:
            roots = np.sqrt(np.maximum(self.covariances, 0))
            return roots, _divided(self.changes, 2 * roots[:, None]), roots[:, 0, 0]
        variances, axes = np.linalg.eigh(self.covariances)
        # Rounding leaves a singular Ω with tiny eigenvalues, whose roots would be far from tiny.
        sds = np.sqrt(np.where(variances > 1e-13 * variances[:, -1:], variances, 0))
        roots = (axes * sds[:, None]) @ axes.swapaxes(1, 2)
        axes = axes[:, None]
        on_axes = axes.swapaxes(2, 3) @ self.changes @ axes
        on_axes = _divided(on_axes, sds[:, None, :, None] + sds[:, None, None, :])
        return roots, axes @ on_axes @ axes.swapaxes(2, 3), sds[:, -1]


def _divided(changes: Floats, sds: Floats) -> Floats:
    """A variance of zero is at its minimum, so it has no change."""
    return np.divide(changes, sds, out=np.zeros(changes.shape), where=sds > 0)


def _node_counts(sds: Floats) -> Indices:
    """Return enough nodes for about seven digits of a logistic curve, in a few distinct counts."""
    with np.errstate(divide="ignore"):
        rounded = 2 ** (np.ceil(3 * np.log2(np.fmax(sds, 0.1))) / 3)
    return np.minimum(np.ceil(4 + 8 * rounded + 8 * rounded**2), _MOST_ON_AXIS).astype(np.int64)


@cache
def normal_rule(count: int, n_dimensions: int) -> tuple[Floats, Floats]:
    """Return nodes, as rows, and their weights: `count` on each axis, if that is affordable."""
    from scipy.special import roots_hermitenorm

    count = min(count, int(_MOST_NODES ** (1 / n_dimensions)))
    if count < _FEWEST_ON_AXIS:
        return _sobol_rule(n_dimensions)
    on_axis, axis_weights = roots_hermitenorm(count)
    grid = np.indices((count,) * n_dimensions).reshape(n_dimensions, -1).T
    weights = np.prod(axis_weights[grid] / axis_weights.sum(), axis=1)
    is_kept = weights > _LEAST_WEIGHT
    return on_axis[grid[is_kept]], weights[is_kept] / weights[is_kept].sum()


def _sobol_rule(n_dimensions: int) -> tuple[Floats, Floats]:
    """Return equally weighted points whose first three moments are exactly the normal's."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    half = ndtri(qmc.Sobol(n_dimensions, seed=0).random(_MOST_NODES // 2))
    nodes = np.vstack([half, -half])
    root = np.linalg.cholesky(nodes.T @ nodes / len(nodes))
    return np.linalg.solve(root, nodes.T).T, np.full(len(nodes), 1 / len(nodes))
