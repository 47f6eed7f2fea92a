"""One maximisation of a likelihood whose optimum is finite, by the solver asked for.

It chooses a start (`start.py`), descends, follows a barrier if the descent has jammed against the
edge of the link's range (`boundary.py`), and inverts the information at the end.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting import mini_batches
from glmnet_bridge.fitting.boundary import follow_barrier, has_edges, may_be_jammed
from glmnet_bridge.fitting.firth import solve_firth
from glmnet_bridge.fitting.objective import Deviance, Restricted
from glmnet_bridge.fitting.problem import Problem, prior_gram
from glmnet_bridge.fitting.start import cold_start, warm_start
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers import first_order, newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Evaluation, Objective, Solution, Status

_POLISH = Control("newton", progress=False)


class Solved(NamedTuple):
    """A solution, with the dispersion and the information there, and its inverse if any.

    `limits` and `iterates` are as in `Estimate`.
    """

    problem: Problem
    solution: Solution
    dispersion: float
    information: Information
    inverse: Covariance | None
    on_boundary: bool = False
    limits: Floats | None = None
    iterates: tuple[tuple[Basis, Floats], ...] = ()

    @property
    def deviance(self) -> float:
        return self.solution.evaluation.deviance

    def after(self, earlier: "Solved") -> "Solved":
        iterates = earlier.iterates + self.iterates[1:]
        return self._replace(solution=self.solution.after(earlier.solution), iterates=iterates)


def solve(
    problem: Problem,
    family: Family,
    control: Control,
    start: Floats | None = None,
    firth: bool = False,
) -> Solved:
    """Maximise the likelihood, from `start` or else from a point of our choosing."""
    totals = problem.data.total(Totals.of, family)
    if not totals.weight:  # separation left no rows
        return _without_coefficients(problem, 0.0)
    objective = Deviance.linear(problem.data, family, totals)
    on_boundary = False
    if problem.free is not None:
        return _solve_restricted(problem, family, objective, control)
    if firth:
        if start is None:
            start, _ = cold_start(problem, family, totals, objective, Curvature.NONE)
        solution = solve_firth(objective, family, start, control)
    else:
        start, first = _begin(problem, family, totals, objective, control, start)
        solution = _descend(problem, family, objective, control, start, first)
        has_low_limit = control.limit < Control(control.method).limit
        cut_short = solution.status is Status.MAXITER and has_low_limit
        if has_edges(family) and not cut_short and may_be_jammed(objective, family, solution):
            inside, _ = cold_start(problem, family, totals, objective, Curvature.NONE)
            solution, on_boundary = follow_barrier(objective, family, inside)
            if not on_boundary:
                solution = newton.minimise(objective, solution.params, _POLISH).after(solution)
    return _with_information(problem, family, objective, control, solution, on_boundary)


def _without_coefficients(problem: Problem, deviance: float) -> Solved:
    nothing = np.empty((0, 0))
    solution = Solution(np.empty(0), Evaluation(deviance, np.empty(0)), Status.CONVERGED, ())
    return Solved(problem, solution, 1.0, DenseInformation(nothing), DenseCovariance(nothing))


def _solve_restricted(
    problem: Problem, family: Family, whole: Deviance, control: Control
) -> Solved:
    """Fit the coefficients that are free. The others are zero, with no variance."""
    free = problem.free
    assert free is not None
    objective = Restricted(whole, np.zeros(len(free)), free)
    start = np.zeros(free.sum())
    first = objective.evaluate(start, control.curvature)
    if free.any():
        solution = _descend(problem, family, objective, control, start, first)
        solved = _with_information(problem, family, objective, control, solution, on_boundary=False)
    else:
        solved = _without_coefficients(problem, first.deviance)
    solution = replace(solved.solution, params=objective.filled(solved.solution.params))
    iterates = tuple((basis, objective.filled(params)) for basis, params in solved.iterates)
    solved = solved._replace(iterates=iterates)
    if solved.inverse is None:
        return solved._replace(solution=solution)
    inverse = np.zeros((len(free), len(free)))
    inverse[np.ix_(free, free)] = solved.inverse.dense()
    return solved._replace(solution=solution, inverse=DenseCovariance(inverse))


def _begin(
    problem: Problem,
    family: Family,
    totals: Totals,
    objective: Deviance,
    control: Control,
    start: Floats | None,
) -> tuple[Floats, Evaluation]:
    """Return a feasible start and the objective there: the user's, a sample's fit, or a guess."""
    curvature = control.curvature
    if start is not None:
        if math.isfinite((first := objective.evaluate(start, curvature)).deviance):
            return start, first
    elif (
        problem.sample is not None
        and curvature
        and (warm := warm_start(problem, family, objective, curvature))
    ):
        return warm
    return cold_start(problem, family, totals, objective, curvature)


def _descend(
    problem: Problem,
    family: Family,
    objective: Objective,
    control: Control,
    start: Floats,
    first: Evaluation,
) -> Solution:
    """Run the solver from `start`, where the objective's evaluation is `first`."""
    is_large = problem.sample is not None
    if not control.second_order:
        gram = problem.data.total(prior_gram) if is_large else problem.gram
        # Scale each coefficient by its column's sum of squares, in every linear predictor.
        n_coefs = len(start if problem.free is None else problem.free)
        metric = np.resize(1 / gram.diagonal(), n_coefs)
        if problem.free is not None:
            metric = metric[problem.free]
        if control.method == "sgd":
            assert isinstance(problem.data, Observations)
            if family.has_own_columns:  # whose linear predictors need not have like units
                metric = 1 / objective.evaluate(start, Curvature.EXPECTED).matrix.diagonal()
            on_rows = partial(_on_rows, objective)
            return mini_batches.minimise(on_rows, problem.data, start, control, metric)
        return first_order.minimise(objective, start, control, metric)
    solution = newton.minimise(objective, start, control, first, reuse=is_large)
    if solution.status is Status.STALLED and control.method == "irls":
        # A row far on the wrong side has a vast score, but may have no expected information.
        rescue = newton.minimise(objective, start, replace(control, method="newton"))
        return rescue if rescue.converged else solution
    return solution


def _on_rows(objective: Objective, rows: Observations) -> Objective:
    """Return the same deviance, of other rows."""
    if isinstance(objective, Restricted):
        return replace(objective, whole=_on_rows(objective.whole, rows))
    assert isinstance(objective, Deviance)
    return replace(objective, data=rows)


def _with_information(
    problem: Problem,
    family: Family,
    objective: Objective,
    control: Control,
    solution: Solution,
    on_boundary: bool,
) -> Solved:
    """Return a solution with the information that the family's standard errors use."""
    evaluation = solution.evaluation
    curvature = solution.curvature
    if not (curvature == family.information_kind or (curvature and family.is_canonical)):
        evaluation = objective.evaluate(solution.params, family.information_kind)
    inverse = evaluation.matrix.inverse()
    dispersion = objective.dispersion(evaluation.deviance)
    if solution.converged and not control.second_order and inverse is not None and not on_boundary:
        # A first-order solver can only guess how far it has left; now that can be checked.
        newton_step = inverse.times(evaluation.score)
        distance = math.sqrt(abs(evaluation.score.dot(newton_step)) / dispersion)
        if control.tol < distance <= ROUNDING_FLOOR:  # too short to change the information
            solution = replace(solution, params=solution.params + newton_step)
        elif distance > max(1e3 * control.tol, ROUNDING_FLOOR):
            solution = replace(solution, status=Status.STALLED)
    iterates = tuple((problem.basis, params) for params in solution.iterates)
    return Solved(
        problem, solution, dispersion, evaluation.matrix, inverse, on_boundary, iterates=iterates
    )
