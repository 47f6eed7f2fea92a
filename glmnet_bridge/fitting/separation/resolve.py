"""Solves a problem whose optimum may be infinite, by fitting what any separation leaves.

Most fits are not separated, so the ordinary fit comes first. Only if it converges slowly, or has a
vast variance, is a separating direction looked for. The likelihood is then maximised again over
what that direction leaves undecided, which gives the finite coefficients their limits.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.polish import polish
from glmnet_bridge.fitting.problem import Problem
from glmnet_bridge.fitting.separation import classes, means
from glmnet_bridge.fitting.separation.base import Separation
from glmnet_bridge.fitting.separation.drift import follow_drift
from glmnet_bridge.fitting.separation.masking import unmask
from glmnet_bridge.fitting.solve import Solved, solve
from glmnet_bridge.fitting.start import given_start
from glmnet_bridge.solvers.control import Control

# Separation shrinks the information in some direction to about the square of the tolerance.
_SUSPICIOUS_VARIANCE = 1e8
# A converging Newton iteration doubles its digits; a drifting one gains one in five steps.
_SLOW = 15

Resolved = tuple[Separation | None, Solved]


def solve_to_limit(
    whole: Problem, family: Family, control: Control, start: Floats | None
) -> Resolved:
    """Return any separation, and the solution of what it leaves, which gives the others' limits."""
    separation = None
    problem = whole
    if (direction := means.separated_levels(whole, family)) is not None:
        separation, problem = means.limit_along(whole, direction)
        if start is not None and problem.size:
            start = given_start(problem, whole.basis.to_original(start))
    return to_limit(whole, family, control, (separation, solve(problem, family, control, start)))


def to_limit(whole: Problem, family: Family, control: Control, so_far: Resolved) -> Resolved:
    """Go on from an ordinary fit, if it shows signs of a separation that is not yet known."""
    separation, solved = so_far
    if not (solved.problem.size and _may_be_separated(solved, control) and family.separation_kind):
        return separation, solved
    if family.separation_kind == "by drifting":
        return None, follow_drift(solved, family, control)
    if family.has_variance_function:
        return _resolve_exact_rows(whole, family, control, (separation, solved))
    coefs = _fully_converged(solved, family, control).solution.params
    limit = classes.find_limit(whole, family, coefs)
    if limit is None:
        return None, solved
    separation, rest = limit
    return _at_limit(separation, rest, family, control, solved)


def _may_be_separated(solved: Solved, control: Control) -> bool:
    """Say whether a fit looks at all as a separated one would. It costs nothing to ask."""
    if solved.inverse is None or not solved.solution.converged or control.tol > Control.tol:
        return True
    slow = len(solved.solution.history) > _SLOW
    variances = solved.inverse.diagonal().reshape(-1, solved.problem.size)
    return slow or (variances * solved.problem.gram.diagonal() > _SUSPICIOUS_VARIANCE).any().item()


def is_drifting(solved: Solved) -> bool:
    """Say whether a step that is worth nothing would still change some coefficients greatly.

    That is the sign of separation in a family whose limits are not known.
    """
    if solved.inverse is None or len(solved.solution.history) <= _SLOW:
        return False
    step = solved.inverse.times(solved.solution.evaluation.score)
    decrement = abs(step.dot(solved.solution.evaluation.score)) / solved.dispersion
    sizes = np.sqrt(solved.problem.gram.diagonal())
    steps = np.abs(step.reshape(-1, len(sizes))) * sizes
    params = np.abs(solved.solution.params.reshape(-1, len(sizes))) * sizes
    return bool(decrement < 1e-10 and np.any(steps.max(axis=1) > 1e-3 * params.max(axis=1)))


def _fully_converged(solved: Solved, family: Family, control: Control) -> Solved:
    """Return where Newton's method ends, which shows best the rows that may be separated."""
    thorough = Control(progress=control.progress)
    return solved if control == thorough else solve(solved.problem, family, thorough)


def _at_limit(
    separation: Separation, rest: Problem, family: Family, control: Control, first: Solved
) -> Resolved:
    """Return a separation with the fit of the `rest`, which may borrow the first fit's history."""
    limit = solve(rest, family, control)
    if not limit.solution.history:
        solution = replace(limit.solution, history=first.solution.history)
        limit = limit._replace(solution=solution, iterates=first.iterates)
    return separation, limit


def _resolve_exact_rows(
    whole: Problem, family: Family, control: Control, so_far: Resolved
) -> Resolved:
    """Meet rows that are fitted exactly: they are separated, or hide the optimum, or neither."""
    separation, solved = _separate_further(whole, family, control, so_far)
    if not solved.problem.size:
        return separation, solved
    better = unmask(polish(solved, family, control, firth=False), family, control)
    # The rows that hid the optimum may have hidden a separation too.
    if separation is so_far[0] and better.problem is not solved.problem:
        return _separate_further(whole, family, control, (separation, better))
    return separation, better


def _separate_further(
    whole: Problem, family: Family, control: Control, so_far: Resolved
) -> Resolved:
    """Look for separation among the rows that are left."""
    known, solved = so_far
    converged = _fully_converged(solved, family, control)
    dispersion = max(converged.dispersion, 1e-6)
    direction = means.find_direction(solved.problem, family, converged.solution.params, dispersion)
    if direction is None:
        return so_far
    if known is not None:
        direction = means.combined(whole, known.direction, direction)
    separation, rest = means.limit_along(whole, direction)
    return _at_limit(separation, rest, family, control, solved)
