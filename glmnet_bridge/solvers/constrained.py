"""Newton's method under linear constraints A β ≥ 0, as a monotone or convex smooth needs.

In the notation of `descent.py`, with V = I⁻¹, each step goes to the point of the feasible cone that
is nearest to the Newton point b = β + V s:

    minimise (x - b)ᵀ V⁻¹ (x - b),    with A x ≥ 0.

The solution is x = b + V Aᵀ ν. With V = L Lᵀ, the multipliers ν ≥ 0 minimise ‖Lᵀ Aᵀ ν + L⁻¹ b‖,
which is non-negative least squares. See Lawson and Hanson (1974), Solving Least Squares Problems,
chapter 23.
"""

import math

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import Method, stalled_at
from glmnet_bridge.solvers.line_search import Point, Step
from glmnet_bridge.solvers.objective import Objective, Status

_ROUNDING = 1e-13  # relative, of a slope along a projected step


def project(point: Floats, metric: Covariance, rows: Floats) -> tuple[Floats, Floats]:
    """Return the nearest x to `point` with ``rows @ x >= 0``, and the rows that bind there.

    Distances are in the standard errors of `metric`, which is V.
    """
    from scipy.optimize import nnls

    used = np.flatnonzero(rows.any(axis=0))
    if (rows @ point >= 0).all():
        return point, rows[:0]
    # Only the constrained coefficients enter the dual. L comes from their correlations.
    covariances = metric.columns(used)
    scales = np.sqrt(covariances[used].diagonal())
    eigenvalues, eigenvectors = eigh(covariances[used] / scales / scales[:, None])
    roots = np.sqrt(np.maximum(eigenvalues, 1e-15))
    normals = rows[:, used] * scales @ eigenvectors * roots  # A L
    lengths = np.linalg.norm(normals, axis=1)
    target = -(point[used] / scales) @ eigenvectors / roots  # -L⁻¹ b
    try:
        multipliers = nnls((normals / lengths[:, None]).T, target, maxiter=50 * len(rows))[0]
    except RuntimeError as error:
        raise DataError(
            "No curve of the shape asked for was found, since the search among its constraints "
            "did not finish. Give the smooth a smaller k=, or leave out shape=."
        ) from error
    multipliers /= lengths
    return point + covariances @ (multipliers @ rows[:, used]), rows[multipliers > 0]


class Constrained(Method):
    """Each step minimises the quadratic model within the constraints, which `start` must meet."""

    def __init__(self, objective: Objective, start: Floats, rows: Floats, control: Control) -> None:
        here = Point(start, objective.evaluate(start, Curvature.EXPECTED))
        super().__init__(objective, here, control.limit)
        self._rows = rows
        self._tol = control.tol
        self._distance = math.inf
        self.binding = rows[:0]
        self._is_below_rounding = False

    def propose(self) -> Step | Status:
        params = self.here.params
        evaluation = self.here.evaluation
        inverse = evaluation.matrix.inverse()
        if inverse is None:
            return Status.STALLED
        end, self.binding = project(params + inverse.times(evaluation.score), inverse, self._rows)
        direction = end - params
        decrease = abs(direction @ evaluation.matrix.times(direction))
        distance_before = self._distance
        self._distance = math.sqrt(decrease / self.objective.dispersion(evaluation.deviance))
        # The score does not vanish against a constraint, so its rounding hides a small decrease.
        rounding = _ROUNDING * np.linalg.norm(evaluation.score) * np.linalg.norm(end)
        self._is_below_rounding = decrease <= rounding
        has_stopped_improving = self._is_below_rounding and self._distance >= distance_before
        if self._distance <= self._tol or has_stopped_improving:
            return Status.CONVERGED
        return Step(direction, 1.0, Curvature.EXPECTED, trials=30)

    def take(self, step: Step) -> bool:
        """Take the whole of a step that is too short for a line search to judge."""
        if not self._is_below_rounding:
            return super().take(step)
        params = self.here.params + step.direction
        after = self.objective.evaluate(params, step.curvature)
        if not math.isfinite(after.deviance):
            return False
        self.here = Point(params, after, 1.0)
        self.history.append(self.here.record())
        return True

    def learn(self, before: Point) -> None:
        if self.here.evaluation.information is None:
            evaluation = self.objective.evaluate(self.here.params, Curvature.EXPECTED)
            self.here = self.here._replace(evaluation=evaluation)

    def recover(self) -> Status:
        return stalled_at(self._distance)
