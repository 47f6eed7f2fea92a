"""Damped IRLS, for a deviance that is not convex: Gauss-Newton with the Jacobian as the design.

The information leaves out the curvature of the predictor itself, so plain steps crawl near the
optimum. Each factor therefore serves for several steps, corrected by the slopes met on the way.
"""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.cholesky import Cholesky, least_damped
from glmnet_bridge.solvers.first_order import Secants
from glmnet_bridge.solvers.line_search import Step, backtrack
from glmnet_bridge.solvers.objective import Curvature, Objective, Solution, Status
from glmnet_bridge.solvers.progress import Progress

STEPS_A_FACTOR = 5
_FIRST_DAMPING, _LEAST_DAMPING, _MOST_DAMPING = 1e-2, 1e-12, 1e6  # of the mean curvature
_FLAT_STEPS, _FLAT_FALL = 10, 3


class GaussNewton:
    """A descent that remembers its damping, so that it can go on after the objective changes.

    Damping is the same in every direction, so the parameters should be on like scales.
    """

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._damping = _FIRST_DAMPING

    def minimise(self, objective: Objective, start: Floats, tol: float, limit: int) -> Solution:
        """Step until the optimum is within `tol` standard errors, or the deviance is flat.

        Flat means that ten steps have lowered it by under 3 `tol` dispersions. That ends a
        descent at a kink, or along a valley with no lowest point.
        """
        here = Step(start, objective.evaluate(start, Curvature.NONE), math.nan)
        history = [here.record()]

        def finished(status: Status) -> Solution:
            return Solution(here.params, here.evaluation, status, tuple(history))

        while len(history) <= limit:
            deviance, score, information = objective.evaluate(here.params, Curvature.EXPECTED)
            assert information is not None
            unit = objective.dispersion(deviance)
            factor = self._factorise(information)
            if not factor.positive:
                return finished(Status.STALLED)
            if _within(factor, score, tol**2 * unit) and _within(
                least_damped(information), score, tol**2 * unit
            ):
                return finished(Status.CONVERGED)
            if len(history) > _FLAT_STEPS and (
                history[-1 - _FLAT_STEPS].deviance - deviance <= _FLAT_FALL * tol * unit
            ):
                return finished(Status.CONVERGED)
            secants = Secants()
            for _ in range(min(STEPS_A_FACTOR, limit + 1 - len(history))):
                score = here.evaluation.score
                step = backtrack(objective, here, secants.direction(score, factor.solve))
                if step is None:  # which so near the optimum is rounding
                    near = _within(factor, score, tol * unit)
                    return finished(Status.CONVERGED if near else Status.STALLED)
                secants.remember(step.params - here.params, score - step.evaluation.score)
                here = step
                history.append(step.record())
                self._progress.advance()
                self._adapt(step.size)
                if step.size < 0.5:
                    break
        return finished(Status.MAXITER)

    def _factorise(self, information: Floats) -> Cholesky:
        size = len(information)
        damped = information.copy()
        damped.flat[:: size + 1] += self._damping * np.median(information.diagonal())
        return least_damped(damped)

    def _adapt(self, step_size: float) -> None:
        change = 0.7 if step_size == 1 else min(1 / step_size, 30)
        self._damping = min(max(self._damping * change, _LEAST_DAMPING), _MOST_DAMPING)


def _within(factor: Cholesky, score: Floats, fall: float) -> bool:
    return factor.positive and abs(score.dot(factor.solve(score))) <= fall
