"""The whole of a GLM fit: identify the columns, solve, then meet whatever the solution shows."""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.masking import unmask
from glmnet_bridge.estimation.objective import evaluate_part
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.estimation.polish import polish
from glmnet_bridge.estimation.problem import Problem, prepare
from glmnet_bridge.estimation.separation import Separation, can_separate, find_separation
from glmnet_bridge.estimation.shape import ShapeLikelihood
from glmnet_bridge.estimation.solve import Solved, continued, solve
from glmnet_bridge.estimation.start import given_start
from glmnet_bridge.families import Custom, Family, NegativeBinomial
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Curvature, Solution, Status

# Separation shrinks the information in some direction to about the square of the tolerance.
_SUSPICIOUS_VARIANCE = 1e8
_SHAPE_ROUNDS = 100


def estimate_glm(
    data: Dataset,
    n_columns: int,
    intercept: int | None,
    family: Family,
    control: Control,
    firth: bool = False,
    start_params: Floats | None = None,
) -> tuple[Estimate, Family]:
    """Fit a GLM, silently. Return the estimate, and the family with any shape filled in."""
    with serial_blas:
        whole = prepare(data, n_columns, intercept)
        free_shape = isinstance(family, NegativeBinomial) and family.theta is None
        if free_shape:
            family = NegativeBinomial(family.link, theta=math.inf)
        start = None if start_params is None else _checked_start(whole, family, start_params)
        solved = solve(whole, family, control, start, firth)
        if isinstance(family, Custom):
            data.gather(_check_custom, family, whole.basis, solved.solution.params)
        separation = theta_se = None
        squares = whole.gram.diagonal()
        if not firth and may_be_separated(solved.solution, solved.inverse, squares, control):
            separation, solved = _resolve_exact_rows(solved, family, control)
        if free_shape:
            family, theta_se, solved = _estimate_shape(solved, family, control)
        solved = polish(solved, family, control, firth)
        estimate = _estimate(whole, solved, separation, theta_se)
        if separation is not None:  # a response beyond the mean's limit keeps some deviance there
            estimate = replace(estimate, deviance=data.total(_deviance, family, estimate))
        return estimate, family


def _deviance(part: Observations, family: Family, estimate: Estimate) -> float:
    eta = estimate.linear_predictor(part.design, part.offset)
    return float(family._row_terms(part.y, eta, part.weights, 0).deviance.sum())


def _estimate(
    whole: Problem, solved: Solved, separation: Separation | None, theta_se: float | None
) -> Estimate:
    solution, inverse, status = solved.solution, solved.inverse, solved.solution.status
    if inverse is None and solution.converged and not solved.on_boundary:
        status = Status.STALLED
    if inverse is None or solved.on_boundary:
        inverse = np.full_like(solved.information, np.nan)
    return Estimate(
        solved.problem.basis,
        solution.params,
        inverse,
        solution.evaluation.deviance,
        status,
        solution.history,
        whole.basis.aliased,
        alias_probe(whole),
        separation,
        solved.on_boundary,
        theta_se,
    )


def alias_probe(problem: Problem) -> Floats | None:
    """Blend the dependencies into one, scaled so that breaking any gives a large value."""
    if problem.found is None or not len(problem.found.dependencies):
        return None
    _, _, dependencies, sizes = problem.found
    typical = np.abs(dependencies) @ sizes / math.sqrt(problem.data.n_rows or 1)
    blend = 1e5 * (2 + np.sin(np.arange(len(typical))))  # unrelated, so that none cancel
    return blend / np.where(typical > 0, typical, 1.0) @ dependencies


def _checked_start(problem: Problem, family: Family, params: Floats) -> Floats:
    start = given_start(problem, params)
    if not math.isfinite(problem.data.total(evaluate_part, family, start, Curvature.NONE).deviance):
        raise DataError(
            f"start_params gives some rows a mean that the {family.name} family does not allow. "
            "Leave it out, and a feasible start is found."
        )
    return start


def _check_custom(part: Observations, family: Custom, basis: Basis, coefs: Floats) -> None:
    family._check_consistent(
        part.y, family.link.inverse(part.rebased(basis).linear_predictor(coefs))
    )


def may_be_separated(
    solution: Solution, inverse: Floats | None, squares: Floats, control: Control
) -> bool:
    """Say whether a fit looks at all as a separated one would. It costs nothing to ask."""
    if inverse is None or not solution.converged or control.tol > Control.tol:
        return True
    # A converging Newton iteration doubles its digits; a drifting one gains one in five steps.
    slow = len(solution.history) > 15
    return slow or (inverse.diagonal() * squares).max(initial=0) > _SUSPICIOUS_VARIANCE


def _resolve_exact_rows(
    solved: Solved, family: Family, control: Control
) -> tuple[Separation | None, Solved]:
    """Meet rows that are fitted exactly: they are separated, or hide the optimum, or neither."""
    if not can_separate(family):
        return None, solved
    separation, solved = _resolve_separation(solved, family, control)
    if not solved.problem.size:
        return separation, solved
    better = unmask(polish(solved, family, control, firth=False), family, control)
    if separation is None and better.problem is not solved.problem:  # that may have been hidden too
        return _resolve_separation(better, family, control)
    return separation, better


def _resolve_separation(
    solved: Solved, family: Family, control: Control
) -> tuple[Separation | None, Solved]:
    """If there is separation, fit the rows that it leaves: they give the limits of the rest."""
    thorough, pushed = Control(progress=control.progress), solved
    if control != thorough:
        pushed = solve(solved.problem, family, thorough)
    unit = pushed.objective.dispersion(pushed.solution.evaluation.deviance)
    found = find_separation(solved.problem, family, pushed.solution.params, max(unit, 1e-6))
    if found is None:
        return None, solved
    separation, rest = found
    limit = solve(rest, family, control)
    if not limit.solution.history:
        limit = limit._replace(solution=replace(limit.solution, history=solved.solution.history))
    return replace(separation, probe=alias_probe(rest)), limit


def _estimate_shape(
    solved: Solved, family: Family, control: Control
) -> tuple[Family, float, Solved]:
    """Alternate between theta and the coefficients, which are nearly independent."""
    theta, error = math.inf, math.nan
    if not solved.problem.data.n_rows:
        return family, error, solved
    likelihood = ShapeLikelihood(solved.problem.data, family.link)
    for _ in range(_SHAPE_ROUNDS):
        before, (theta, error) = theta, likelihood.maximise(solved.solution.params, theta)
        if theta == before == math.inf:
            return family, error, solved
        family = NegativeBinomial(family.link, theta=theta)
        again = solve(solved.problem, family, control, solved.solution.params)
        solved = again._replace(solution=continued(solved.solution, again.solution))
        if math.isclose(theta, before, rel_tol=control.tol):
            return family, error, solved
    return family, error, solved._replace(solution=replace(solved.solution, status=Status.MAXITER))
