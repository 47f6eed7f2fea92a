"""What the search asks of a strategy, and the parts that its strategies share."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy.linalg import orth

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate, Smoothing, Variances
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.solvers.constrained import project
from glmnet_bridge.solvers.objective import Objective
from glmnet_bridge.solvers.progress import Progress


class Optimum(NamedTuple):
    """The fit at the chosen penalties. `variances` are set if there are random effects."""

    estimate: Estimate
    family: Family
    variances: Variances | None = None


class Strategy(Protocol):
    """A way to minimise the criterion of `search.py`. It keeps the best point so far."""

    @property
    def coefs(self) -> Floats:
        """The working fixed coefficients β at that point."""

    def minimise(self, progress: Progress) -> None:
        """Choose the penalties and any shape parameter of the family."""

    def constrain(self, constraints: Floats, progress: Progress) -> None:
        """Fit again with Rβ ≥ 0, where R is `constraints`, and the smoothing parameters held."""

    def conclude(self) -> Optimum: ...


def feasible_start(
    objective: Objective,
    constraints: Floats,
    information: Information,
    points: list[Floats],
    family: Family,
) -> Floats:
    """Return the nearest point to the first of `points` that meets the constraints.

    If that takes some mean out of its range, try each of the points with flat curves instead.
    """
    starts = [np.where(constraints.any(axis=0), 0.0, point) for point in points]
    if (inverse := information.inverse()) is not None:
        nearest, _ = project(points[0], inverse, constraints)
        starts.insert(0, nearest)
    for start in starts:
        if math.isfinite(objective.evaluate(start, Curvature.NONE).deviance):
            return start
    raise DataError(
        f"No curves of the shapes asked for were found that keep every mean within the "
        f"{family.name} family's range. Choose a link that needs no bounds, such as the log."
    )


def smoothing_of(
    penalty: Floats, inverse: Covariance | None, binding: Floats, extra_df: float
) -> Smoothing:
    """Count what a diagonal penalty S takes from each coefficient's degree of freedom.

    With V the inverse of the penalised information, the effective degrees of freedom are the
    diagonal of F = I - VS, and those of a test are that of 2F - F² = I - VSVS (Wood 2017, section
    6.1.2). Constraints R that are `binding` replace V by V - VRᵀ(RVRᵀ)⁻¹RV in F = V(V⁻¹ - S).
    """
    if inverse is None:
        return Smoothing(penalty, penalty * np.nan, penalty * np.nan, math.nan)
    penalised = np.flatnonzero(penalty)
    shrinkage = inverse.diagonal() * penalty
    test_shrinkage = np.zeros(len(penalty))
    squares = inverse.block(penalised) ** 2
    test_shrinkage[penalised] = penalty[penalised] * (squares @ penalty[penalised])
    extra_df = min(extra_df, float(shrinkage.sum() - test_shrinkage.sum()))
    if len(binding):
        normals = orth(binding.T)
        covariances = inverse.times(normals)
        slopes = covariances @ np.linalg.pinv(normals.T @ covariances, rcond=1e-15, hermitian=True)
        shrinkage = shrinkage + (slopes * (normals - penalty[:, None] * covariances)).sum(axis=1)
    return Smoothing(penalty, shrinkage, test_shrinkage, extra_df)
