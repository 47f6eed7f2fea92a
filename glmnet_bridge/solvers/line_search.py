"""The step rule that all full-batch solvers share: halve until the deviance falls."""

import math
from typing import NamedTuple

from glmnet_bridge._typing import Floats
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Iteration, Objective

_MOST_HALVINGS = 100
_SUFFICIENT = 1e-4  # of the fall that the slope promises
_RESOLVED = 1e-7  # a change of the deviance, relative to itself, that rounding cannot fake


class Step(NamedTuple):
    """A point reached by moving `size` times a direction."""

    params: Floats
    evaluation: Evaluation
    size: float

    def record(self) -> Iteration:
        score = self.evaluation.score
        return Iteration(self.evaluation.deviance, math.sqrt(score.dot(score)), self.size)


def backtrack(
    objective: Objective,
    here: Step,
    direction: Floats,
    size: float = 1.0,
    curvature: Curvature = Curvature.NONE,
) -> Step | None:
    """Return the first acceptable step of `size`, `size` / 2, ..., or None if there is none.

    Only the first trial, which is usually taken, is evaluated with `curvature`.
    """
    before = here.evaluation
    slope = before.score.dot(direction)
    for _ in range(_MOST_HALVINGS):
        params = here.params + size * direction
        after = objective.evaluate(params, curvature)
        promised, fall = 2 * size * slope, before.deviance - after.deviance
        if max(promised, abs(fall)) <= _RESOLVED * abs(before.deviance):
            # Too small to read from two deviances, but their slopes still give it.
            fall = size * (slope + after.score.dot(direction))
        if fall >= _SUFFICIENT * promised:
            return Step(params, after, size)
        if (params == here.params).all():
            break
        size, curvature = size / 2, Curvature.NONE
    return None
