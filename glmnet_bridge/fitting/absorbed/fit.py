"""The whole of a fit with absorbed effects. Its numbers are those of the dummy-variable fit."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family, NegativeBinomial
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.absorbed.levels import normalised, separated_levels
from glmnet_bridge.fitting.absorbed.start import Start, is_doubtful, start_of
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.mixed.fit import check_size
from glmnet_bridge.fitting.mixed.modes import Absorption, Modes, System
from glmnet_bridge.fitting.null import intercept_only
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.shape import ShapeLikelihood, has_free_shape
from glmnet_bridge.formula.layout import Layout
from glmnet_bridge.linalg.absorption import rank_of
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import LowRankCovariance, sparse_diagonal
from glmnet_bridge.linalg.crossed import Levels, Pattern
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Solution, Status

_FOR_ERRORS = Absorption(1.0, 1e-6, True)
_DOUBTFUL = 1e-5  # of a column's sum of squares: with so little left, it may be aliased after all
_SUSPICIOUS_SHRINKAGE = 1e8  # of the information on a coefficient, which separation drives to zero
_SHAPE_ROUNDS = 100


class Absorbed(NamedTuple):
    """`rank_is_exact` is false if the estimate's rank is only a bound above."""

    estimate: Estimate
    family: Family
    rank_is_exact: bool


def estimate_absorbed(
    rows: Observations, layout: Layout, family: ExponentialFamily, control: Control
) -> Absorbed:
    check_size(rows.n_rows, layout.n_fixed)
    blocks = rows.design.coded[-len(layout.grouped) :]
    groupings = [
        Levels(rows.design.used(b.codes).astype(np.int64), b.n_cells - 1, 1) for b in blocks
    ]
    order = sorted(range(len(groupings)), key=lambda at: -groupings[at].size)
    if free_shape := has_free_shape(family):
        family = NegativeBinomial(family.link, theta=math.inf)
    directions, left = separated_levels(rows, family, groupings)
    if not left.any():
        raise DataError(
            "Every row is in an absorbed group whose responses all lie at one limit, such as all "
            "zeros, so nothing is left to fit. Absorb larger groups."
        )
    # In order of the largest grouping, whose effects are then read and written in sequence.
    chosen = np.flatnonzero(left)
    chosen = np.sort(groupings[order[0]].codes[chosen] * rows.n_rows + chosen) % rows.n_rows
    used = intercept_only(rows).take(chosen)
    remaining = [each._replace(codes=each.codes[chosen]) for each in groupings]
    with serial_blas:
        dense = rows.design.select(np.arange(layout.n_fixed)).take(chosen).to_dense()
        dense -= (means := np.ones(len(dense)) @ dense / len(dense))
        pattern = Pattern([remaining[at] for at in order])
        for exact in (False, True):
            start = start_of(used, family, dense, pattern, exact)
            objective, solution, theta_se = _solve(start, control, free_shape)
            system = _exact_system(objective, solution)
            if start.is_exact or not is_doubtful(system.border.matrix, start.sizes, _DOUBTFUL):
                break
        rank, is_exact = rank_of([groupings[at] for at in order])
        places = _places(groupings, order)
        estimate = _estimate(start, system, solution, means, places, remaining)
    n_levels, separation = len(places), None
    if not left.all():
        direction = np.concatenate([np.zeros(layout.n_fixed), *directions])
        separation = Separation(direction, np.flatnonzero(direction), int(np.count_nonzero(~left)))
    estimate = replace(
        estimate, separation=separation, theta_se=theta_se, redundant=n_levels - rank
    )
    return Absorbed(estimate, objective.family, is_exact)


def _places(groupings: list[Levels], order: list[int]) -> Indices:
    """Return where each level, in the design's order, stands in the order of elimination."""
    edges = dict(zip(order, np.cumsum([0, *(groupings[at].size for at in order)]), strict=False))
    return np.concatenate([edges[at] + np.arange(each.size) for at, each in enumerate(groupings)])


def _solve(
    start: Start, control: Control, free_shape: bool
) -> tuple[Modes, Solution, float | None]:
    objective, theta, error = start.objective, math.inf, None
    solution = newton.minimise(objective, start.params, control)
    for _ in range(_SHAPE_ROUNDS * free_shape):
        eta, link = objective.offset + objective.times(solution.params), objective.family.link
        likelihood = ShapeLikelihood(replace(intercept_only(objective.rows), offset=eta), link)
        before, (theta, error) = theta, likelihood.maximise(np.zeros(1), theta)
        objective = replace(objective, family=NegativeBinomial(link, theta=theta))
        solution = newton.minimise(objective, solution.params, control).after(solution)
        if math.isclose(theta, before, rel_tol=control.tol):
            return objective, solution, error
    return objective, replace(solution, status=Status.MAXITER) if free_shape else solution, error


def _estimate(
    start: Start,
    system: System,
    solution: Solution,
    means: Floats,
    places: Indices,
    groupings: list[Levels],
) -> Estimate:
    kept, width, status = start.kept, len(means), solution.status
    core = system.corner.inverse().matrix if system.positive else np.full((len(kept),) * 2, np.nan)
    if solution.converged and _is_drifting(system, core):
        status = Status.DRIFTING
    is_first = np.arange(len(places)) < groupings[0].size  # whose effects undo the centring
    coefs, slopes = solution.params[: len(kept)], (start.slopes + system.border.slopes)[places]
    effects = (solution.params[len(kept) :] - start.slopes @ coefs)[places]
    edges = np.cumsum([each.size for each in groupings])[:-1]
    parts, probe = normalised(
        groupings, np.split(effects - is_first * (means[kept] @ coefs), edges)
    )
    blend = 1e4 * (2 + np.sin(np.arange(len(start.dependencies)))) @ start.dependencies
    probe = np.r_[blend[:width], probe + blend[width:][places] - is_first * (means @ blend[:width])]
    loadings = np.vstack([np.eye(len(kept)), -slopes - np.outer(is_first, means[kept])])
    basis = Basis.shifted(np.zeros(width + len(places)), None)
    basis = replace(basis, kept=np.r_[kept, width + np.arange(len(places))])
    levels, root = len(kept) + np.arange(len(places)), _level_errors(system, places)
    return Estimate(
        LinearPredictor(1, None, basis, np.concatenate([coefs, *parts])),
        LowRankCovariance(loadings, core, levels, sparse_diagonal(root)),
        solution.evaluation.deviance,
        status,
        solution.history,
        basis.aliased,
        probe if probe.any() else None,
    )


def _level_errors(system: System, places: Indices) -> Floats:
    """Return the errors of the largest grouping's effects given all else, and zero for the rest."""
    pattern = system.modes.pattern
    totals = np.bincount(pattern.first.codes, system.weights, pattern.edges[-1])[places]
    return np.divide(1, np.sqrt(np.abs(totals)), np.zeros(len(places)), where=totals > 0)


def _exact_system(objective: Modes, solution: Solution) -> System:
    eta = objective.offset + objective.times(solution.params)
    weights = objective.terms(eta, Curvature.EXPECTED).curvature
    return System(replace(objective, absorption=_FOR_ERRORS), weights)


def _is_drifting(system: System, covariance: Floats) -> bool:
    """Say whether the rows that inform some coefficient have all lost their weight."""
    gram = system.weights.mean() * (system.modes.dense.T @ system.modes.dense)
    return not np.trace(covariance @ gram) < _SUSPICIOUS_SHRINKAGE
