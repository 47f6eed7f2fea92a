"""The whole of a fit with absorbed effects. Its numbers are those of the dummy-variable fit."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.estimate import tabulated
from glmnet_bridge.fitting.absorbed.levels import separate_levels
from glmnet_bridge.fitting.absorbed.regressors import at_limit, unfitted_rows
from glmnet_bridge.fitting.absorbed.start import Start, is_doubtful, start_of
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.mixed.fit import check_size
from glmnet_bridge.fitting.mixed.modes import Absorption, Modes, System
from glmnet_bridge.fitting.null import intercept_only
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.shape import has_free_shape, shape_likelihood, shape_of, with_first_shape
from glmnet_bridge.formula.layout import Layout
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.absorption import rank_of
from glmnet_bridge.linalg.crossed import Levels, Pattern
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Solution, Status

_FOR_ERRORS = 1e-6  # a relative residual
_DOUBTFUL = 1e-5  # of a column's sum of squares: with so little left, it may be aliased after all
_SHAPE_ROUNDS = 100
_ROUGH_STEPS, _CAREFUL = 20, Absorption(1e-8, 1e-10, False)


class Absorbed(NamedTuple):
    """`rank_is_exact` is false if the estimate's rank is only a bound above."""

    estimate: Estimate
    family: Family
    rank_is_exact: bool


def estimate_absorbed(
    rows: Observations, layout: Layout, family: Family, control: Control
) -> Absorbed:
    check_size(rows.n_rows, layout.n_fixed * len(family.free_predictors) ** 2)
    blocks = rows.design.coded[-len(layout.grouped) :]
    groupings = [
        Levels(rows.design.used(b.codes).astype(np.int64), b.n_cells - 1, 1) for b in blocks
    ]
    separation, left = separate_levels(rows, family, groupings, layout.n_fixed)
    if not left.any():
        raise DataError(
            "Every row is in an absorbed group whose responses all lie at one limit, such as all "
            "zeros, so nothing is left to fit. Absorb larger groups."
        )
    fit_rows = partial(_fit_rows, rows, groupings, layout.n_fixed, family, control, separation)
    with serial_blas:
        estimate, fitted = fit_rows(left)
        if (rest := unfitted_rows(rows, fitted, estimate, left)) is not None:
            again, refitted = fit_rows(rest)
            if (limit := at_limit(rows, fitted, estimate, again, left, rest)) is not None:
                estimate, fitted = limit, refitted
        rank, is_exact = rank_of(sorted(groupings, key=lambda each: -each.size))
    redundant = sum(each.size for each in groupings) - rank
    return Absorbed(replace(estimate, redundant=redundant), fitted, is_exact)


def _fit_rows(
    rows: Observations,
    groupings: list[Levels],
    n_fixed: int,
    family: Family,
    control: Control,
    separation: Separation | None,
    left: Mask,
) -> tuple[Estimate, Family]:
    order = sorted(range(len(groupings)), key=lambda at: -groupings[at].size)
    if free_shape := has_free_shape(family):
        family = with_first_shape(family)
    # In order of the largest grouping, whose effects are then read and written in sequence.
    chosen = np.flatnonzero(left)
    chosen = np.sort(groupings[order[0]].codes[chosen] * rows.n_rows + chosen) % rows.n_rows
    used = intercept_only(rows).take(chosen)
    if separation is not None and separation.direction.ndim > 1:
        used = replace(used, offset=separation.limits(rows.design)[chosen])
    remaining = [each._replace(codes=each.codes[chosen]) for each in groupings]
    dense = rows.design.select(np.arange(n_fixed)).take(chosen).to_dense()
    dense -= (means := np.ones(len(dense)) @ dense / len(dense))
    pattern = Pattern([remaining[at] for at in order])
    for exact in (False, True):
        start = start_of(used, family, dense, pattern, exact)
        objective, solution, shape_error = _solve(start, control, free_shape)
        system = _exact_system(objective, solution)
        if start.is_exact or not is_doubtful(system.border.matrix, start.sizes, _DOUBTFUL):
            break
    estimate = tabulated(start, system, solution, means, _places(groupings, order), remaining)
    return replace(estimate, separation=separation, shape_error=shape_error), objective.family


def _places(groupings: list[Levels], order: list[int]) -> Indices:
    """Return where each level, in the design's order, stands in the order of elimination."""
    edges = dict(zip(order, np.cumsum([0, *(groupings[at].size for at in order)]), strict=False))
    return np.concatenate([edges[at] + np.arange(each.size) for at, each in enumerate(groupings)])


def _solve(
    start: Start, control: Control, free_shape: bool
) -> tuple[Modes, Solution, float | None]:
    objective, error = start.objective, None
    limit = min(control.limit, _ROUGH_STEPS)
    solution = newton.minimise(objective, start.params, replace(control, maxiter=limit))
    if solution.status is Status.MAXITER and limit < control.limit:
        # Rough solves hide a coefficient whose information is vanishing.
        objective, rest = replace(objective, absorption=_CAREFUL), control.limit - limit
        later = newton.minimise(objective, solution.params, replace(control, maxiter=rest))
        solution = later.after(solution)
    for _ in range(_SHAPE_ROUNDS * free_shape):
        eta, before = objective.offset + objective.times(solution.params), objective.family
        likelihood = shape_likelihood(replace(intercept_only(objective.rows), offset=eta), before)
        family, error = likelihood.maximise(np.zeros(1), before)
        objective = replace(objective, family=family)
        solution = newton.minimise(objective, solution.params, control).after(solution)
        if math.isclose(shape_of(family), shape_of(before), rel_tol=control.tol):
            return objective, solution, error
    return objective, replace(solution, status=Status.MAXITER) if free_shape else solution, error


def _exact_system(objective: Modes, solution: Solution) -> System:
    eta = objective.offset + objective.times(solution.params)
    weights = objective.terms(eta, Curvature.EXPECTED).curvature
    absorption = cast(Absorption, objective.absorption)
    absorption = absorption._replace(border=min(absorption.border, _FOR_ERRORS))
    return System(replace(objective, absorption=absorption), weights)
