"""The last digits of an ill-conditioned solution. A well-conditioned one is left as it is.

There are two remedies. The working columns were chosen under the prior weights, and may be nearly
collinear under the final working weights; they are then chosen again, and the model refitted. And
an estimate far below its standard error shows the rounding of the score; it then gets one step of
iterative refinement, β ← β + H⁻¹U, with the score U summed in twice the working precision.

Reference: Björck (1996), Numerical Methods for Least Squares Problems, chapter 2.
"""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.problem import (
    Problem,
    centred,
    least_squares,
    prior_gram,
    working_weights,
)
from glmnet_bridge.fitting.solve import Solved, solve
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.conditioning import condition, is_well_conditioned
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR

_HARMLESS_INFLATION = 100.0


def polish(solved: Solved, family: Family, control: Control, firth: bool) -> Solved:
    """Return the solution with whichever of the two remedies it needs."""
    harmless = solved.problem.conditioned is None and _inflation(solved) < _HARMLESS_INFLATION
    if harmless or solved.on_boundary:
        return solved
    if not is_well_conditioned(solved.information, solved.inverse):
        solved = _recondition(solved, family, control, firth)
    if solved.solution.converged and not firth and _has_tiny_estimate(solved):
        solved = _refine(solved, family)
    return solved


def _inflation(solved: Solved) -> float:
    return math.inf if solved.inverse is None else solved.information.inflation(solved.inverse)


def _reweighted(part: Observations, family: Family, coefs: Floats) -> Observations:
    """Return the last step's regression: the linear predictor, under the working weights."""
    return Observations(
        part.design, part.design.matvec(coefs), working_weights(part, family, coefs)
    )


def _recondition(solved: Solved, family: Family, control: Control, firth: bool) -> Solved:
    """Find a basis that suits the working weights, which can differ vastly from the prior ones."""
    old = solved.problem.basis
    data = solved.problem.data
    squares = solved.information.diagonal()
    if not (np.isfinite(squares).all() and squares.all()):
        return solved
    if not solved.solution.converged and (control.maxiter or control.learning_rate):
        return solved  # these are the steps that the user asked for
    weighted = data.apply(_reweighted, family, solved.solution.params)
    shifted = centred(weighted, old.n_columns, old.intercept, old.kept)
    basis = condition(
        shifted, lambda basis: weighted.total(prior_gram, basis), may_drop=False
    ).basis
    start = least_squares(weighted.rebased(basis))
    rebased = data.rebased(basis)
    refitted = solve(
        Problem(rebased, basis, rebased.total(prior_gram)), family, control, start, firth
    )
    return refitted.after(solved)


def _has_tiny_estimate(solved: Solved) -> bool:
    """Say whether an estimate is so far below its error that rounding in the score shows."""
    if solved.inverse is None:
        return False
    basis = solved.problem.basis
    solution = solved.solution
    variances = solved.dispersion * solved.inverse.to_original(basis).diagonal()
    rounding = 1e-12 * _inflation(solved) * variances
    return bool((basis.to_original(solution.params) ** 2 < rounding).any())


def _precise_score(part: Observations, family: Family, coefs: Floats) -> Floats:
    eta = part.linear_predictor(coefs)
    scores = family.row_terms(part.y, eta, part.weights, Curvature.NONE).score
    return part.design.rebased(None).precise_transpose_matvec(scores)


def _refine(solved: Solved, family: Family) -> Solved:
    """Take one more step, on a score summed in twice the precision from the unshifted columns."""
    solution = solved.solution
    problem = solved.problem
    assert solved.inverse is not None
    original_score = problem.data.total(_precise_score, family, solution.params)
    score = problem.basis.to_working_rows(original_score)
    step = solved.inverse.times(score)
    if math.sqrt(abs(step.dot(score)) / solved.dispersion) > ROUNDING_FLOOR:
        return solved  # the user's tolerance is the limit, not rounding
    return solved._replace(solution=replace(solution, params=solution.params + step))
