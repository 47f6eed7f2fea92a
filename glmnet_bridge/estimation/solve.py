"""One maximisation of a likelihood whose optimum is finite, by the solver asked for."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.boundary import follow_barrier, has_edges, may_be_jammed
from glmnet_bridge.estimation.firth import solve_firth
from glmnet_bridge.estimation.objective import GLMObjective, Totals, Yardstick
from glmnet_bridge.estimation.problem import Problem, prior_gram
from glmnet_bridge.estimation.start import cold_start, warm_start
from glmnet_bridge.families import Family
from glmnet_bridge.linalg.conditioning import inverse_or_none
from glmnet_bridge.solvers import first_order, newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Solution, Status


class Solved(NamedTuple):
    """A solution, with the expected information there and its inverse, if it has one."""

    problem: Problem
    objective: GLMObjective
    solution: Solution
    information: Floats
    inverse: Floats | None
    on_boundary: bool = False


def solve(
    problem: Problem,
    family: Family,
    control: Control,
    start: Floats | None = None,
    firth: bool = False,
) -> Solved:
    """Maximise the likelihood, from `start` or else from a point of our choosing."""
    totals = problem.data.total(Totals.of)
    if not totals.weight:  # separation left no rows
        return _nothing_to_solve(problem, family)
    objective = GLMObjective(problem.data, family, Yardstick.of(family, totals))
    on_boundary = False
    if firth:
        if start is None:
            start, _ = cold_start(problem, family, totals, objective, Curvature.NONE)
        solution = solve_firth(objective, family, start, control)
    else:
        solution = _descend(problem, family, totals, objective, control, start)
        cut_short = (
            solution.status is Status.MAXITER and control.limit < Control(control.method).limit
        )
        if has_edges(family) and not cut_short and may_be_jammed(objective, family, solution):
            inside, _ = cold_start(problem, family, totals, objective, Curvature.NONE)
            solution, on_boundary = follow_barrier(objective, family, inside)
            if not on_boundary:
                solution = continued(solution, newton.minimise(objective, solution.params, _POLISH))
    return _with_information(
        Solved(problem, objective, solution, _NO_MATRIX, None, on_boundary), family, control
    )


_POLISH = Control("newton", progress=False)
_NO_MATRIX = np.empty((0, 0))


def continued(first: Solution, second: Solution) -> Solution:
    """Return the second solution, with the first's history before its own."""
    return replace(second, history=first.history + second.history[1:])


def _nothing_to_solve(problem: Problem, family: Family) -> Solved:
    objective = GLMObjective(problem.data, family, Yardstick(0.0, 1.0))
    solution = Solution(np.empty(0), Evaluation(0.0, np.empty(0)), Status.CONVERGED, ())
    return Solved(problem, objective, solution, _NO_MATRIX, _NO_MATRIX)


def _descend(
    problem: Problem,
    family: Family,
    totals: Totals,
    objective: GLMObjective,
    control: Control,
    start: Floats | None,
) -> Solution:
    kind = {"irls": Curvature.EXPECTED, "newton": Curvature.OBSERVED}.get(
        control.method, Curvature.NONE
    )
    large, begun = problem.sample is not None, None
    if start is not None:
        begun = start, objective.evaluate(start, kind)
        if not math.isfinite(begun[1].deviance):
            begun = None
    elif large and control.second_order:
        begun = warm_start(problem, family, objective, kind)
    point, first = begun or cold_start(problem, family, totals, objective, kind)
    if control.second_order:
        solution = newton.minimise(objective, point, control, first, thrifty=large)
        if solution.status is Status.STALLED and kind == Curvature.EXPECTED:
            # A row far on the wrong side has a vast score, but may have no expected information.
            rescue = newton.minimise(objective, point, replace(control, method="newton"))
            return rescue if rescue.converged else solution
        return solution
    squares = problem.data.total(prior_gram).diagonal() if large else problem.gram.diagonal()
    return first_order.minimise(objective, point, control, 1 / squares)


def _with_information(solved: Solved, family: Family, control: Control) -> Solved:
    solution = solved.solution
    evaluation = solution.evaluation
    if not (
        solution.curvature == Curvature.EXPECTED or (solution.curvature and family._is_canonical)
    ):
        evaluation = solved.objective.evaluate(solution.params, Curvature.EXPECTED)
    deviance, score, information = evaluation
    assert information is not None
    inverse = inverse_or_none(information)
    if (
        solution.converged
        and not control.second_order
        and inverse is not None
        and not solved.on_boundary
    ):
        # A first-order solver can only guess how far it has left; now that can be checked.
        rest = inverse @ score
        distance = math.sqrt(abs(score.dot(rest)) / solved.objective.dispersion(deviance))
        if control.tol < distance <= newton.ROUNDING_FLOOR:  # too short to change the information
            solution = replace(solution, params=solution.params + rest)
        elif distance > max(1e3 * control.tol, newton.ROUNDING_FLOOR):
            solution = replace(solution, status=Status.STALLED)
    return solved._replace(solution=solution, information=information, inverse=inverse)
