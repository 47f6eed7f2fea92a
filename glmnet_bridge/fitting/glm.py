"""Maximum likelihood for fixed terms: η = Xβ + offset, with β minimising the deviance D.

The columns are first made well conditioned, and the aliased ones dropped (`problem.py`). Newton's
method then runs (`solve.py`). If its end shows signs of separation, that is settled and the rest of
the rows are fitted (`separation/`). Last come any shape parameter (`alternation.py`) and the final
digits of an ill-conditioned solution (`polish.py`). A small problem takes the first steps
in one call of the core (`small.py`).

Reference: McCullagh and Nelder (1989), Generalized Linear Models.
"""

import math
from dataclasses import replace

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.alternation import alternate_with_shape
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.polish import polish
from glmnet_bridge.fitting.problem import Problem, predictors_have_own_columns, prepare
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.resolve import is_drifting, solve_to_limit, to_limit
from glmnet_bridge.fitting.shape import has_free_shape, shape_likelihood, with_first_shape
from glmnet_bridge.fitting.small import solve_small
from glmnet_bridge.fitting.solve import Solved, solve
from glmnet_bridge.fitting.start import given_start
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import undefined_covariance
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.base import FittedPredictor
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Status

QUIETLY = Control(progress=False)


def estimate_glm(
    data: Dataset,
    n_columns: int,
    intercept: int | None,
    family: Family,
    control: Control = QUIETLY,
    firth: bool = False,
    start_params: Floats | None = None,
) -> tuple[Estimate, Family]:
    """Fit a GLM, silently. Return the estimate, and the family with any shape filled in."""
    with serial_blas:
        if free_shape := has_free_shape(family):
            family = with_first_shape(family)
        separation = shape_error = None
        solved = None if firth else solve_small(data, intercept, family, control, start_params)
        if solved is not None:
            whole = solved.problem
            separation, solved = to_limit(whole, family, control, (None, solved))
        else:
            whole = prepare(data, n_columns, intercept)
            start = None if start_params is None else _checked_start(whole, family, start_params)
            if firth:
                solved = solve(whole, family, control, start, firth)
            else:
                separation, solved = solve_to_limit(whole, family, control, start)
        if family.checks_fitted_means:
            solved.problem.data.gather(_check_means, family, solved.solution.params)
        if free_shape:
            family, shape_error, solved = _estimate_shape(solved, family, control)
        if family.has_variance_function:
            solved = polish(solved, family, control, firth)
        estimate = _estimate(whole, family, solved, separation, shape_error)
        if separation is not None:  # a response beyond the mean's limit keeps some deviance there
            estimate = replace(estimate, deviance=data.total(deviance_of, family, estimate))
        return estimate, family


def row_deviances(part: Observations, family: Family, predictor: FittedPredictor) -> Floats:
    likelihood = family.joint_likelihood
    if isinstance(predictor, Estimate) and likelihood.takes_compact(part):
        eta = predictor.linear.compact(part.design, part.offset)
    else:
        eta = predictor.linear_predictor(part.design, part.offset)
    return likelihood.evaluate(eta, part.response, Curvature.NONE).deviance


def deviance_of(part: Observations, family: Family, predictor: FittedPredictor) -> float:
    return float(row_deviances(part, family, predictor).sum())


def _estimate(
    whole: Problem,
    family: Family,
    solved: Solved,
    separation: Separation | None,
    shape_error: float | None,
) -> Estimate:
    solution = solved.solution
    inverse = solved.inverse
    status = solution.status
    has_unknown_limits = not (family.has_saturated_model or family.separation_kind)
    if inverse is None and solution.converged and not solved.on_boundary:
        status = Status.STALLED
    elif solution.converged and has_unknown_limits and is_drifting(solved):
        status = Status.DRIFTING
    if inverse is None or solved.on_boundary:
        inverse = undefined_covariance(len(solution.params))
    linear = LinearPredictor.of(family, predictors_have_own_columns(whole.data, family))
    return Estimate(
        linear=replace(linear, basis=solved.problem.basis, params=solution.params),
        inverse_information=inverse,
        deviance=solved.deviance,
        status=status,
        history=solution.history,
        aliased_columns=whole.basis.aliased,
        alias_probe=whole.alias_probe(),
        separation=separation,
        on_boundary=solved.on_boundary,
        shape_error=shape_error,
        limits=solved.limits,
        iterates=solved.iterates,
    )


def _checked_start(problem: Problem, family: Family, params: Floats) -> Floats:
    """Return the user's starting values as working coefficients, or refuse infeasible ones."""
    start = given_start(problem, params)
    predictor = replace(LinearPredictor.of(family), basis=problem.basis, params=start)
    if not math.isfinite(problem.data.total(deviance_of, family, predictor)):
        raise DataError(
            f"start_params gives some rows a mean that the {family.name} family does not allow. "
            "Leave it out, and a feasible start is found."
        )
    return start


def _check_means(part: Observations, family: Family, coefs: Floats) -> None:
    family.check_fitted_means(part.y, family.mean(part.linear_predictor(coefs)))


def _estimate_shape(
    solved: Solved, family: Family, control: Control
) -> tuple[Family, float, Solved]:
    """Return the family at its likeliest shape, that shape's error, and the fit there."""
    if not solved.problem.data.n_rows:
        return family, math.nan, solved
    likelihood = shape_likelihood(solved.problem.data, family)

    def refit(before: Solved, family: Family) -> Solved:
        return solve(before.problem, family, control, before.solution.params).after(before)

    alternated = alternate_with_shape(
        solved,
        family,
        likeliest=lambda fit, family: likelihood.maximise(fit.solution.params, family),
        refit=refit,
        tol=control.tol,
    )
    solved = alternated.fit
    if not alternated.converged:
        solved = solved._replace(solution=replace(solved.solution, status=Status.MAXITER))
    return alternated.family, alternated.error, solved
