"""A solution in demeaned columns, carried back to the design's own columns and levels."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.absorbed.levels import normalised
from glmnet_bridge.fitting.absorbed.start import Start
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.mixed.blocks import by_predictor, inverse_roots
from glmnet_bridge.fitting.mixed.modes import System
from glmnet_bridge.fitting.mixed.stacking import own_weights
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import LowRankCovariance
from glmnet_bridge.linalg.crossed import Levels
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.objective import Solution, Status

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SUSPICIOUS_SHRINKAGE = 1e8  # of the information on a coefficient, which separation drives to zero


def tabulated(
    start: Start,
    system: System,
    solution: Solution,
    means: Floats,
    places: Indices,
    groupings: list[Levels],
) -> Estimate:
    """`places` has each level's position in the order of elimination, and `means` the centring."""
    kept, width, family = start.kept, len(means), system.modes.family
    coefs, effects = np.split(solution.params, [count := len(system.modes.penalty)])
    is_first = np.arange(len(places)) < groupings[0].size  # whose effects undo the centring
    undone = start.slopes[places] + np.outer(is_first, means[kept])
    slots = by_predictor(system.modes.pattern, depth := len(family.free_predictors))[:, places]
    edges, params, loadings = np.cumsum([each.size for each in groupings])[:-1], [], []
    for own, at in zip(np.split(np.eye(count), depth), slots, strict=True):
        parts, probe = normalised(groupings, np.split(effects[at] - undone @ (own @ coefs), edges))
        params += [own @ coefs, *parts]
        loadings += [own, -undone @ own - system.border.slopes[at]]
    blend = 1e4 * (2 + np.sin(np.arange(len(start.dependencies)))) @ start.dependencies
    probe = np.r_[blend[:width], probe + blend[width:][places] - is_first * (means @ blend[:width])]
    basis = Basis.shifted(np.zeros(width + len(places)), None)
    basis = replace(basis, kept=np.r_[kept, width + np.arange(len(places))])
    levels = np.arange(depth * len(basis.kept)).reshape(depth, -1)[:, len(kept) :].ravel()
    core = system.corner.inverse().matrix if system.positive else np.full((count, count), np.nan)
    may_drift = solution.converged or family.separation_kind
    return Estimate(
        replace(LinearPredictor.of(family), basis=basis, params=np.concatenate(params)),
        LowRankCovariance(np.vstack(loadings), core, levels, _level_root(system, slots)),
        solution.evaluation.deviance,
        Status.DRIFTING if may_drift and _is_drifting(system, core) else solution.status,
        solution.history,
        basis.aliased,
        probe if probe.any() else None,
    )


def _level_root(system: System, slots: Indices) -> csr_array:
    """Return a root of the covariance of the largest grouping's effects given all else."""
    from scipy import sparse

    roots = inverse_roots(system.modes.pattern.first, system.weights)
    places = np.empty(slots.size, np.int64)
    places[slots.ravel()] = np.arange(slots.size)
    at = places[: system.modes.pattern.n_first].reshape(len(slots), -1).T
    values, columns, rows = map(np.ravel, np.broadcast_arrays(roots, at[:, :, None], at[:, None]))
    return sparse.csr_array((values, (rows, columns)), (slots.size, slots.size))


def _is_drifting(system: System, covariance: Floats) -> bool:
    """Say whether the rows that inform some coefficient have all lost their weight."""
    gram = own_weights(system.weights).mean() * (system.modes.dense.T @ system.modes.dense)
    return not np.trace(covariance @ gram) < _SUSPICIOUS_SHRINKAGE
