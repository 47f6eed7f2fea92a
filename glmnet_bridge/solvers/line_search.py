"""The line search of every full-batch solver: halve a step until it meets Armijo's condition.

In the notation of `descent.py`, a step t d promises to lower the deviance by 2 t sᵀd, to first
order. It is accepted if it achieves a share c of that:

    D(β) - D(β + t d) ≥ c × 2 t sᵀd.

Near the optimum the two deviances differ by less than their rounding. The decrease is then found
from the scores at both ends, by the trapezoid rule: t (s(β) + s(β + t d))ᵀd. See Nocedal and Wright
(2006), Numerical Optimization, section 3.1.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.penalties import Penalty
from glmnet_bridge.solvers.objective import Evaluation, Iteration, Objective

_RESOLVED = 1e-7  # a change of the deviance, relative to itself, that rounding cannot fake


class Point(NamedTuple):
    """Parameters, the objective there, and the size of the step that reached them."""

    params: Floats
    evaluation: Evaluation
    size: float = math.nan

    def record(self) -> Iteration:
        score = self.evaluation.score
        with np.errstate(over="ignore"):  # a start may give a far row a vast mean
            return Iteration(self.evaluation.deviance, math.sqrt(score.dot(score)), self.size)

    def secant(self, end: "Point") -> tuple[Floats, Floats]:
        """Return the step to another point, and the change in the gradient of half the deviance."""
        return end.params - self.params, self.evaluation.score - end.evaluation.score


class Proximal(NamedTuple):
    """Where a full step ends, and the decrease that it promises in deviance plus `penalty`."""

    penalty: Penalty
    end: Floats
    decrease: float


class Step(NamedTuple):
    """A direction, and how to search along it.

    Attributes
    ----------
    curvature : Curvature
        What the first trial, which is usually taken, is evaluated with.
    armijo : float
        The share of the promised decrease that a trial must achieve.
    most_increase : float, optional
        Set if the score is not the deviance's slope. Trials are then judged by their scores, as
        long as the deviance increases by no more than this.
    proximal : Proximal, optional
        Set if the objective leaves out a penalty that has no slope.
    """

    direction: Floats
    size: float = 1.0
    curvature: Curvature = Curvature.NONE
    armijo: float = 1e-4
    trials: int = 100
    most_increase: float | None = None
    proximal: Proximal | None = None


def backtrack(objective: Objective, here: Point, step: Step) -> Point | None:
    """Return the first acceptable trial of `size`, `size` / 2, ..., or None if there is none."""
    direction, size, curvature, armijo, trials, most_increase, proximal = step
    before = here.evaluation
    slope = float(before.score.dot(direction))
    for _ in range(trials):
        # The full proximal step is taken as given, since rounding could carry it past a bound.
        params = proximal.end if proximal and size == 1 else here.params + size * direction
        after = objective.evaluate(params, curvature)
        promised = size * (proximal.decrease if proximal else 2 * slope)
        decrease = before.deviance - after.deviance
        if most_increase is None:
            by_scores = max(promised, abs(decrease)) <= _RESOLVED * abs(before.deviance)
        else:
            by_scores = -decrease <= most_increase
        if by_scores:  # the trapezoid rule gives what cannot be read from two deviances
            decrease = size * (slope + float(after.score.dot(direction)))
        if proximal:
            decrease -= proximal.penalty.change(here.params, params)
        if decrease >= armijo * promised and (by_scores or most_increase is None):
            return Point(params, after, size)
        if (params == here.params).all():
            break
        size /= 2
        if most_increase is None:
            curvature = Curvature.NONE
    return None
