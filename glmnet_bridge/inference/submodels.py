"""A GLM fitted again with some coefficients held fixed, for likelihood-ratio inference."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.base import Curvature, Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.firth import Adjusted
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.null import deviance_of_offset
from glmnet_bridge.fitting.objective import Deviance, Dispersion
from glmnet_bridge.linalg.covariance import require_dense
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Dataset, select_columns
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation, Status

#: Only the deviance is wanted, and its error is the square of this tolerance.
FOR_DEVIANCE = Control(tol=1e-5, maxiter=1000, progress=False)


class Fitted(NamedTuple):
    """A GLM with its rows. The family's shape, if it has one, stays as it was estimated."""

    data: Dataset
    family: Family
    estimate: Estimate
    intercept: int | None
    firth: bool


class Submodel(NamedTuple):
    """The least deviance, which is NaN if it was not found, and how many coefficients it took."""

    deviance: float
    rank: int


def fit_columns(fit: Fitted, columns: Indices) -> Submodel:
    """Fit only these columns. After Firth's method, the deviance keeps the whole fit's penalty."""
    basis = fit.estimate.basis
    if fit.firth:
        require_dense(basis.n_columns)
        rows = basis.to_working_rows(np.eye(basis.n_columns)[np.setdiff1d(basis.kept, columns)])
        deviance = penalised_deviance(fit, rows, -rows @ fit.estimate.coefs)
        return Submodel(deviance, len(basis.kept) - len(rows))
    if len(columns) == basis.n_columns:
        return Submodel(fit.estimate.deviance, fit.estimate.rank)
    if not len(columns):
        return Submodel(fit.data.total(deviance_of_offset, fit.family), 0)
    intercept = fit.intercept if columns[0] == fit.intercept else None
    rows_of = fit.data.apply(select_columns, columns)
    found, _ = estimate_glm(rows_of, len(columns), intercept, fit.family)
    return Submodel(found.deviance if found.status is Status.CONVERGED else math.nan, found.rank)


@dataclass(frozen=True)
class _Jeffreys:
    """The deviance less the log-determinant of the information, on ``origin + axes @ params``."""

    adjusted: Adjusted
    origin: Floats
    axes: Floats

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        found = self.adjusted.evaluate(self.origin + self.axes @ params, curvature)
        if not math.isfinite(found.deviance):
            return Evaluation(math.inf, 0 * params, DenseInformation(np.diag(0 * params)))
        information = DenseInformation(self.axes.T @ found.matrix.times(self.axes))
        return Evaluation(
            found.deviance - found.matrix.logdet(), found.score @ self.axes, information
        )

    def dispersion(self, deviance: float) -> float:
        return 1.0


def penalised_deviance(fit: Fitted, rows: Floats, changes: Floats) -> float:
    """Return Firth's least penalised deviance when `rows` times the working coefficients change."""
    estimate = fit.estimate
    root = np.linalg.cholesky(estimate.inverse_information.dense())
    turn, upper = qr((rows @ root).T)
    held, free = np.split(root @ turn, [len(rows)], axis=1)
    origin = estimate.coefs
    if len(rows):
        origin = origin + held @ solve_triangular(upper[: len(rows)], changes, trans="T")
    plain = Deviance(
        fit.data.rebased(estimate.basis), fit.family, estimate.linear, Dispersion(0, 1)
    )
    objective, start = _Jeffreys(Adjusted(plain, fit.family), origin, free), np.zeros(free.shape[1])
    with serial_blas:
        if not len(start):
            return objective.evaluate(start, Curvature.NONE).deviance
        solution = newton.minimise(objective, start, FOR_DEVIANCE)
    return solution.evaluation.deviance if solution.converged else math.nan
