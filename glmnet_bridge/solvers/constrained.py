"""Newton's method where some linear functions of the parameters may not be negative."""

import math

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status

_ROUNDING = 1e-13  # relative, of a slope along a projected step


def project(point: Floats, metric: Covariance, rows: Floats) -> tuple[Floats, Floats]:
    """Return the nearest point at which no row's product is negative, and the rows that bind.

    Distances are in the standard errors of `metric`. The dual is non-negative least squares.
    """
    from scipy.optimize import nnls

    used = np.flatnonzero(rows.any(axis=0))
    if (rows @ point >= 0).all():
        return point, rows[:0]
    columns = metric.columns(used)
    scales = np.sqrt(columns[used].diagonal())
    sizes, axes = eigh(columns[used] / scales / scales[:, None])
    roots = np.sqrt(np.maximum(sizes, 1e-15))
    normals = rows[:, used] * scales @ axes * roots
    lengths = np.linalg.norm(normals, axis=1)
    target = -(point[used] / scales) @ axes / roots
    try:
        multipliers = nnls((normals / lengths[:, None]).T, target, maxiter=50 * len(rows))[0]
    except RuntimeError as error:
        raise DataError(
            "No curve of the shape asked for was found, since the search among its constraints "
            "did not finish. Give the smooth a smaller k=, or leave out shape=."
        ) from error
    multipliers /= lengths
    return point + columns @ (multipliers @ rows[:, used]), rows[multipliers > 0]


class Constrained(Method):
    """Each step minimises the quadratic model within the constraints, which `start` must meet."""

    def __init__(self, objective: Objective, start: Floats, rows: Floats, control: Control) -> None:
        here = Point(start, objective.evaluate(start, Curvature.EXPECTED))
        super().__init__(objective, here, control.limit)
        self._rows, self._tol, self._distance = rows, control.tol, math.inf
        self.binding, self._is_hidden = rows[:0], False

    def propose(self) -> Step | Status:
        params, found, _ = self.here
        if (inverse := found.matrix.inverse()) is None:
            return Status.STALLED
        end, self.binding = project(params + inverse.times(found.score), inverse, self._rows)
        direction, unit = end - params, self.objective.dispersion(found.deviance)
        decrease, before = abs(direction @ found.matrix.times(direction)), self._distance
        self._distance = math.sqrt(decrease / unit)
        # The score does not vanish against a constraint, so its rounding hides a small decrease.
        self._is_hidden = decrease <= _ROUNDING * np.linalg.norm(found.score) * np.linalg.norm(end)
        if self._distance <= self._tol or (self._is_hidden and self._distance >= before):
            return Status.CONVERGED
        return Step(direction, 1.0, Curvature.EXPECTED, trials=30)

    def take(self, step: Step) -> bool:
        """Take the whole of a step that is too short for a line search to judge."""
        if not self._is_hidden:
            return super().take(step)
        params = self.here.params + step.direction
        if not math.isfinite((after := self.objective.evaluate(params, step.curvature)).deviance):
            return False
        self.here = Point(params, after, 1.0)
        self.history.append(self.here.record())
        return True

    def learn(self, before: Point) -> None:
        if self.here.evaluation.information is None:
            found = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
            self.here = self.here._replace(evaluation=found)

    def recover(self) -> Status:
        return stalled_at(self._distance)
