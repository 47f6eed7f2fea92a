"""Profile-likelihood limits: where holding a coefficient raises the least deviance by so much."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.problem import centred, identify
from glmnet_bridge.fitting.separation.means import unseparated
from glmnet_bridge.fitting.solve import solve
from glmnet_bridge.inference.tests.submodels import (
    FOR_DEVIANCE,
    FullModel,
    fit_columns,
    penalised_deviance,
    select_columns,
)
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.standardiser import Standardiser
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers.progress import Progress

#: The rise in deviance when a coefficient is moved by so much.
Rise = Callable[[float], float]
_MOST_DOUBLINGS = 40


def profile_limits(fit: FullModel, columns: Indices, height: float) -> Floats:
    """Return both limits for each column: NaN if it is aliased, or if a refit fails."""
    estimate = fit.estimate
    limits = np.full((len(columns), 2), np.nan)
    params = estimate.params()
    finite = fit
    if estimate.separation is not None:
        finite = fit._replace(data=fit.data.apply(unseparated, estimate.separation.direction))
    with serial_blas, Progress(None, "coefficient", len(columns)) as progress:
        for at, j in enumerate(columns):
            if j in estimate.separated:
                limits[at] = _separated_limits(fit, j, params[j], height)
            elif j not in estimate.aliased:
                rise, step = _profile(finite, j, params[j], height)
                limits[at] = [params[j] + _crossing(rise, way * step, height) for way in (-1, 1)]
            progress.advance()
    return limits


def _profile(fit: FullModel, j: int, centre: float, height: float) -> tuple[Rise, float]:
    """Return the profile of a finite coefficient, and a guess at how far off its limits are."""
    estimate = fit.estimate
    if estimate.on_boundary:
        step = 1 / (_spread(fit, j) * math.sqrt(fit.data.n_rows))
        return lambda change: _rise_at(fit, j, centre + change), step
    row = estimate.basis.to_working_rows(np.arange(estimate.basis.n_columns) == j)
    line = estimate.inverse_information.times(row)
    variance = row @ line
    step = math.sqrt(height * variance)
    if fit.firth:
        held = partial(penalised_deviance, fit, row[None])
        least = held(np.zeros(1))
        return lambda change: held(np.array([change])) - least, step
    return _finite_rise(fit, j, line / variance), step


def _finite_rise(fit: FullModel, j: int, line: Floats) -> Rise:
    """Move along the line that a quadratic deviance would follow, then free the other columns.

    That point enters as an offset, formed in the working basis, so that no large terms cancel.
    """
    estimate = fit.estimate
    basis = fit.estimate.basis
    others = basis.kept[basis.kept != j]
    intercept = None if j == basis.intercept else basis.intercept
    if len(others):
        problem = identify(fit.data, centred(fit.data, basis.n_columns, intercept, others))

    def rise(change: float) -> float:
        point = estimate.coefs + change * line
        if not len(others):
            moved = fit._replace(data=fit.data.apply(_with_offset, basis, point))
            return fit_columns(moved, others).deviance - estimate.deviance
        held = replace(problem, data=problem.data.apply(_with_offset, basis, point))
        try:
            solution = solve(held, fit.family, FOR_DEVIANCE, np.zeros(held.size)).solution
        except DataError:  # no coefficients are feasible
            return math.inf
        return solution.evaluation.deviance - estimate.deviance if solution.converged else math.nan

    return rise


def _with_offset(part: Observations, basis: Basis | None, coefs: Floats) -> Observations:
    return replace(part, offset=part.rebased(basis).linear_predictor(coefs))


def _rise_at(fit: FullModel, j: int, value: float) -> float:
    """Refit from nothing, which copes with separation and with edges."""
    everything = np.arange(fit.estimate.basis.n_columns)
    held = fit._replace(data=fit.data.apply(_with_offset, None, value * (everything == j)))
    try:
        submodel = fit_columns(held, np.setdiff1d(everything, [j, *fit.estimate.aliased]))
    except DataError:
        return math.inf
    return submodel.deviance - fit.estimate.deviance


def _separated_limits(fit: FullModel, j: int, estimate: float, height: float) -> list[float]:
    """The profile only falls towards the infinite estimate, and is flat if others can separate."""
    rise = cache(partial(_rise_at, fit, j))
    if math.isnan(estimate) or rise(0.0) <= 1e-9 * height:
        return [-math.inf, math.inf]
    step = math.copysign(1 / _spread(fit, j), estimate)
    inside = 0.0
    for _ in range(_MOST_DOUBLINGS):
        if rise(inside) < height:
            break
        inside = 2 * inside or step
    else:
        return [math.nan, math.nan]
    limit = inside + _crossing(
        lambda change: rise(inside + change), -(inside / 2 or step), height, False
    )
    return [limit, estimate] if estimate > 0 else [estimate, limit]


def _spread(fit: FullModel, j: int) -> float:
    """Return a column's standard deviation, or its size if it is constant."""
    moments = Standardiser.learn(fit.data.apply(select_columns, np.array([j])))
    return float(moments.deviation[0] or abs(moments.mean[0]))


def _crossing(rise: Rise, step: float, height: float, from_optimum: bool = True) -> float:
    """Return the change, in the direction of `step`, at which the rise reaches `height`."""
    from scipy.optimize import brentq

    if step == 0 or math.isnan(step):
        return step

    @cache
    def excess(steps: float) -> float:
        risen = 0.0 if from_optimum and not steps else rise(steps * step)
        if math.isnan(risen):
            raise FloatingPointError
        return math.sqrt(min(max(risen / height, 0), 100)) - 1  # nearly straight in the change

    inside = 0.0
    outside = 1.0
    try:
        for _ in range(_MOST_DOUBLINGS):
            if excess(outside) >= 0:
                return step * brentq(excess, inside, outside, xtol=1e-7 * outside)
            inside = outside
            outside = outside * 1.1 / max(1 + excess(outside), 0.5)
    except FloatingPointError:
        return math.nan
    return math.copysign(math.inf, step)
