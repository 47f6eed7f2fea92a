"""Newton's method where some linear functions of the parameters may not be negative."""

import math

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status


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
    multipliers = nnls((normals / lengths[:, None]).T, target, maxiter=50 * len(rows))[0] / lengths
    return point + columns @ (multipliers @ rows[:, used]), rows[multipliers > 0]


class Constrained(Method):
    """Each step minimises the quadratic model within the constraints, which `start` must meet."""

    def __init__(self, objective: Objective, start: Floats, rows: Floats, control: Control) -> None:
        here = Point(start, objective.evaluate(start, Curvature.EXPECTED))
        super().__init__(objective, here, control.limit)
        self._rows, self._tol, self._distance = rows, control.tol, math.inf
        self.binding = rows[:0]

    def propose(self) -> Step | Status:
        params, found, _ = self.here
        if (inverse := found.matrix.inverse()) is None:
            return Status.STALLED
        end, self.binding = project(params + inverse.times(found.score), inverse, self._rows)
        direction, unit = end - params, self.objective.dispersion(found.deviance)
        self._distance = math.sqrt(abs(direction @ found.matrix.times(direction)) / unit)
        if self._distance <= self._tol:
            return Status.CONVERGED
        return Step(direction, 1.0, Curvature.EXPECTED, trials=30)

    def learn(self, before: Point) -> None:
        if self.here.evaluation.information is None:
            found = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
            self.here = self.here._replace(evaluation=found)

    def recover(self) -> Status:
        return stalled_at(self._distance)
