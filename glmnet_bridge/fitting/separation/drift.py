"""Coefficients that grow without bound, in a family whose limits have no simple form.

Such a coefficient *drifts*: its maximum likelihood estimate is infinite. A tiny diagonal
*stabilising ridge* R stops it where its rows are fitted to nine digits, and leaves the other
coefficients as they are. With H the information and V = (H + R)⁻¹,

    V = VHV + VRV,    and    dβ / d log(1/R) = VRβ.

A coefficient is *held* by the ridge if VRV is a noticeable share of its variance. It then tends to
infinity in the direction in which it moves as the ridge fades, or has no limit if it does not move.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.fitting.problem import Problem, owners_of, prior_gram
from glmnet_bridge.fitting.solve import Solved, solve
from glmnet_bridge.fitting.start import cold_start
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Solution

_RIDGE_SHARE = 1e-11  # of a column's sum of squares
_RIDGE_REDUCTION = 1e-3  # the factor on the ridge in a second fit, which confirms a drift
_MOST_REDUCTIONS = 6
_FADED = 1e-4  # a penalty, in units of deviance
_SINGULAR = 1e13  # a variance's inflation factor, at which it has no digits left to judge by
_HELD = 1e-3  # VRV / V is about 0.04 for a coefficient that drifts, and 1e-9 for the others
_MOVING = 0.01  # of a linear predictor, as the ridge shrinks by a factor of e
_THOROUGH = Control("newton", maxiter=300, progress=False)


def stabilising_ridge_of(data: Dataset, family: Family, size: int) -> Floats:
    """Return the diagonal of R, for rows in their working columns."""
    ridge = _RIDGE_SHARE * np.resize(data.total(prior_gram).diagonal(), size)
    if not family.link.has_units:
        return ridge
    scales = family.eta_scales(family.starting_eta(data.total(Totals.of, family))[None])
    if scales is None:
        return ridge
    if (owners := owners_of(data)) is None:
        owners = np.arange(size) * scales.size // size
    return ridge / scales[0, owners] ** 2


def follow_drift(first: Solved, family: Family, control: Control) -> Solved:
    """Return the limit of the `first` fit if it drifts, and otherwise that fit or a better one."""
    problem = first.problem
    totals = problem.data.total(Totals.of, family)
    deviance = Deviance.linear(problem.data, family, totals)
    ridge = stabilising_ridge_of(problem.data, family, len(first.solution.params))
    objective = Penalised(deviance, Ridge(ridge))
    # A mixture's likelihood may have several maxima, so start afresh as well as from the first fit.
    fresh, _ = cold_start(problem, family, totals, deviance, Curvature.NONE)
    starts = [fresh, first.solution.params]
    ends = (newton.minimise(objective, start, _THOROUGH) for start in starts)
    best = min(ends, key=lambda end: (not end.converged, end.evaluation.deviance))
    at_best = objective.evaluate(best.params, family.information_kind)
    if not best.converged or at_best.unpenalised is None:
        return first
    if (inverse := at_best.matrix.inverse()) is None:
        return first
    limits = limits_of(problem.data, problem.basis, best.params, inverse, ridge)
    if limits is not None:
        settled = _settled(deviance, problem, family, best.params, ridge)
        if settled is None:
            history = first.solution.history
            solution = replace(best, evaluation=at_best.unpenalised, history=history)
            return Solved(problem, solution, 1.0, at_best.matrix, inverse, limits=limits)
        best = settled
        at_best = settled.evaluation
    is_best = first.solution.converged and first.deviance < at_best.deviance + 1e-6
    # A user who chose the number of iterations, or a first-order solver, gets just that fit.
    if is_best or control.maxiter or not control.second_order:
        return first
    return solve(problem, family, control, best.params).after(first)


def _settled(
    deviance: Deviance, problem: Problem, family: Family, params: Floats, ridge: Floats
) -> Solution | None:
    """Return the optimum under a smaller ridge that holds no coefficient, or None if some drift.

    An outlier in a predictor inflates that column's sum of squares, and so its ridge, but adds no
    information if its row is fitted exactly. A finite coefficient can then seem to be held. One
    that truly drifts keeps about the same VRV / V however small the ridge, and its penalty βᵀRβ
    fades with the ridge. The penalty of a finite one grows until the ridge lets go of it.
    """
    for _ in range(_MOST_REDUCTIONS):
        last_penalty = float(ridge @ params**2)
        ridge = _RIDGE_REDUCTION * ridge
        objective = Penalised(deviance, Ridge(ridge))
        end = newton.minimise(objective, params, _THOROUGH)
        params = end.params
        information = objective.evaluate(params, family.information_kind).matrix
        inverse = information.inverse()
        # Under heavy tails the penalty fades so slowly that rounding stops the drift first.
        if not end.converged or inverse is None or information.inflation(inverse) > _SINGULAR:
            return None
        if limits_of(problem.data, problem.basis, params, inverse, ridge) is None:
            return end
        if float(ridge @ params**2) < min(last_penalty, _FADED):
            return None
    return None


def limits_of(
    data: Dataset, basis: Basis, params: Floats, inverse: Covariance, ridge: Floats
) -> Floats | None:
    """Return what to add to each of the design's own coefficients: 0, an infinity or NaN.

    `params` are the optimum under the stabilising `ridge`. If none drifts, return None.
    """
    covariances = basis.to_original(inverse.dense())
    # Rounding may make a vast variance negative.
    variances = np.abs(inverse.to_original(basis).diagonal())
    if not (is_held := covariances**2 @ ridge > _HELD * variances).any():
        return None
    velocity = covariances @ (ridge * params)
    rows = data.rebased(None)
    sums_of_squares = np.resize(rows.total(prior_gram).diagonal(), len(velocity))
    root_mean_squares = np.sqrt(sums_of_squares / rows.total(_total_weight))
    is_moving = np.abs(velocity) * root_mean_squares > _MOVING / np.sqrt(rows.n_rows)
    limits = np.where(is_moving, np.copysign(np.inf, velocity), np.nan)
    # In a model such as a two-part one, each column belongs to just one linear predictor k.
    if (predictor_of := owners_of(rows)) is not None:
        for k, intercept in rows.gather(_intercepts)[0].items():
            lows, highs = zip(
                *rows.gather(_shift_range, velocity * (predictor_of == k)), strict=True
            )
            # If ηₖ diverges the same way in every row, its intercept is infinite and its slopes are
            # not identified.
            if min(lows) > _MOVING or max(highs) < -_MOVING:
                limits[predictor_of == k] = np.nan
                limits[intercept] = np.copysign(np.inf, lows[0])
    return np.where(is_held, limits, 0.0)


def _total_weight(part: Observations) -> float:
    return float(part.weights_or_ones().sum())


def _intercepts(part: Observations) -> dict[int, int]:
    """Return the position of each linear predictor's intercept."""
    predictor_of = part.design.working_owners
    dense = part.design.dense
    return {int(predictor_of[position]): position for position, values in dense if values is None}


def _shift_range(part: Observations, direction: Floats) -> tuple[float, float]:
    shifts = part.design.matvec(direction)
    return shifts.min(initial=np.inf), shifts.max(initial=-np.inf)
