"""The whole of a multinomial fit: identify the columns, solve, and look for separation."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.fit import alias_probe, may_be_separated
from glmnet_bridge.estimation.observations import Dataset
from glmnet_bridge.estimation.problem import Problem, prepare, prior_gram
from glmnet_bridge.estimation.softmax.estimate import SoftmaxEstimate
from glmnet_bridge.estimation.softmax.objective import Classes, SoftmaxObjective, class_weights
from glmnet_bridge.estimation.softmax.separation import Limit, find_separation
from glmnet_bridge.estimation.start import Ridged, given_start, level_columns
from glmnet_bridge.linalg.conditioning import inverse_or_none
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers import first_order, newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Solution, Status


class _Solved(NamedTuple):
    objective: SoftmaxObjective
    solution: Solution
    inverse: Floats | None


def estimate_softmax(
    data: Dataset,
    n_columns: int,
    intercept: int | None,
    classes: Classes,
    control: Control,
    start_params: Floats | None = None,
) -> SoftmaxEstimate:
    """Fit a multinomial, silently. `start_params` has a row for each class but the reference."""
    with serial_blas:
        problem = prepare(data, n_columns, intercept)
        totals = data.total(class_weights, classes.n_classes)
        size = problem.size * (classes.n_classes - 1)
        # Tiny weights make standard errors huge, and so too easy a target.
        unit = min(1.0, totals[totals > 0].min())
        objective = SoftmaxObjective(problem.data, classes, size, np.arange(size), unit)
        start = cold = _marginal_start(problem, classes, totals)
        if start_params is not None:
            start = np.concatenate([given_start(problem, each) for each in start_params])
        elif problem.sample is not None and control.second_order:
            start = _warm_start(problem, objective, cold, totals)
        solved, limit = _solve(problem, objective, control, start), None
        squares = np.tile(problem.gram.diagonal(), classes.n_classes - 1)
        if may_be_separated(solved.solution, solved.inverse, squares, control):
            limit, solved = _resolve_separation(problem, solved, control, cold)
        return _estimate(problem, solved, limit)


def _marginal_start(problem: Problem, classes: Classes, totals: Floats) -> Floats:
    """Return the coefficients that give every row the overall shares of the classes."""
    start = np.zeros((classes.n_classes - 1, problem.size))
    if problem.basis.intercept is not None:
        logs = np.log(np.maximum(totals, totals[totals > 0].min() / 2))
        start[:, 0] = logs[classes.others] - logs[classes.reference]
    return start.ravel()


def _warm_start(
    problem: Problem, objective: SoftmaxObjective, cold: Floats, totals: Floats
) -> Floats:
    """Fit the sample roughly, with the worth of one row holding each coefficient near zero."""
    sample = problem.sample
    assert sample is not None
    levels = sample.gather(level_columns)[0][problem.basis.kept]
    squares = problem.gram.diagonal() / sample.n_rows
    ridge = np.where(levels, totals.sum() / problem.data.n_rows, squares)
    pilot = Ridged(replace(objective, data=sample), np.tile(ridge, len(totals) - 1))
    rough = newton.minimise(pilot, cold, Control(tol=1.0, maxiter=12, progress=False)).params
    # A sample of sorted rows, say, may not stand for the rest.
    return min(cold, rough, key=lambda point: objective.evaluate(point, Curvature.NONE).deviance)


def _solve(
    problem: Problem, objective: SoftmaxObjective, control: Control, start: Floats
) -> _Solved:
    if not len(start):  # separation left nothing to estimate
        deviance = objective.evaluate(start, Curvature.NONE).deviance
        solution = Solution(start, Evaluation(deviance, start), Status.CONVERGED, ())
        return _Solved(objective, solution, np.empty((0, 0)))
    if control.second_order:
        solution = newton.minimise(objective, start, control, thrifty=problem.sample is not None)
    else:
        squares = np.tile(problem.data.total(prior_gram).diagonal(), len(objective.classes.others))
        solution = first_order.minimise(objective, start, control, 1 / squares[objective.free])
    evaluation = solution.evaluation
    if not solution.curvature:
        evaluation = objective.evaluate(solution.params, Curvature.EXPECTED)
    _, score, information = evaluation
    assert information is not None
    inverse = inverse_or_none(information)
    if solution.converged and (inverse is None or not control.second_order):
        # A first-order solver can only guess how far it has left; now that can be checked.
        left = math.inf if inverse is None else abs(score @ inverse @ score) / objective.unit
        if math.sqrt(left) > max(1e3 * control.tol, newton.ROUNDING_FLOOR):
            solution = replace(solution, status=Status.STALLED)
    return _Solved(objective, solution, inverse)


def _resolve_separation(
    problem: Problem, solved: _Solved, control: Control, cold: Floats
) -> tuple[Limit | None, _Solved]:
    """If there is separation, fit the choices that it leaves: they give the limits of the rest."""
    thorough, pushed = Control(progress=control.progress), solved
    if control != thorough:
        pushed = _solve(problem, solved.objective, thorough, cold)
    limit = find_separation(problem, solved.objective.classes, pushed.solution.params)
    if limit is None:
        return None, solved
    objective = replace(solved.objective, data=limit.data, free=limit.free)
    rest = _solve(problem, objective, control, np.zeros(len(limit.free)))
    if not rest.solution.history:
        rest = rest._replace(solution=replace(rest.solution, history=solved.solution.history))
    return limit, rest


def _estimate(problem: Problem, solved: _Solved, limit: Limit | None) -> SoftmaxEstimate:
    objective, solution, inverse = solved
    return SoftmaxEstimate(
        objective.classes,
        problem.basis,
        objective.widened(solution.params),
        _widened_matrix(inverse, objective.free, objective.size),
        solution.evaluation.deviance,
        solution.status,
        solution.history,
        alias_probe(problem),
        None if limit is None else limit.separation,
    )


def _widened_matrix(matrix: Floats | None, free: Indices, size: int) -> Floats:
    if matrix is None:
        return np.full((size, size), np.nan)
    if len(free) == size:
        return matrix
    wide = np.zeros((size, size))
    wide[np.ix_(free, free)] = matrix
    return wide
