"""Rows so far out that they hide the optimum, such as a fill value of 1e37 in a predictor.

Each Newton step fits such a row a little better. Its deviance is soon nothing, yet it still holds
all the information on its column, so the distance left looks like nothing too and the solver stops
with that coefficient near zero. The optimum is that of the other rows, if it suits this one too.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.problem import Problem, identified, working_weights
from glmnet_bridge.fitting.separation.means import fitted_exactly
from glmnet_bridge.fitting.solve import Solved, solve
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control

_NOTHING = 1e-9  # a row's deviance, in units of dispersion
_LEVERAGE = 0.1  # of all such rows together, below which they hide nothing
_ROUNDS = 10


def unmask(solved: Solved, family: Family, control: Control) -> Solved:
    """Return a better solution than one that has converged, if such rows were hiding it."""
    if not solved.solution.converged:
        return solved
    data = solved.problem.data
    basis = solved.problem.basis
    coefs = solved.solution.params
    least_deviance = _NOTHING * max(solved.dispersion, 1e-6)
    if solved.inverse is not None:
        leverage = data.total(_leverage, family, coefs, least_deviance, solved.inverse)
        if abs(leverage) < _LEVERAGE:
            return solved
    points = [(basis, coefs)]
    n_rows = 0
    for _ in range(_ROUNDS):  # a row that a trial does not suit is put back for the next
        others = data.apply(_informative, family, points, least_deviance)
        if others.n_rows == data.n_rows or not others.n_rows:
            return solved
        if others.n_rows == n_rows:
            break
        problem = identified(others, basis)
        n_rows = others.n_rows
        if problem.size < solved.problem.size:
            return solved
        trial = solve(problem, family, Control(progress=False))
        points.append((problem.basis, trial.solution.params))
    all_rows = Problem(
        data.rebased(problem.basis), problem.basis, problem.gram, conditioned=problem.conditioned
    )
    refitted = solve(all_rows, family, control, trial.solution.params)
    return (
        refitted.after(solved) if refitted.deviance < solved.deviance - least_deviance else solved
    )


def _leverage(
    part: Observations, family: Family, coefs: Floats, least_deviance: float, inverse: Covariance
) -> float:
    """Return the total leverage Σ wᵢxᵢᵀVxᵢ of the rows that are fitted exactly."""
    part = part.take(np.flatnonzero(fitted_exactly(part, family, coefs, least_deviance)))
    weights = working_weights(part, family, coefs)
    return float(weights.dot(part.design.variances(inverse)))


def _informative(
    part: Observations, family: Family, points: list[tuple[Basis, Floats]], least_deviance: float
) -> Observations:
    """Return the rows that at least one of the fits in `points` does not fit exactly."""
    exact = [
        fitted_exactly(part.rebased(basis), family, coefs, least_deviance)
        for basis, coefs in points
    ]
    return part.take(np.flatnonzero(~np.all(exact, axis=0)))
