"""A GLM fitted again with some coefficients held fixed, for likelihood-ratio inference."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.estimation.estimate import Estimate
from glmnet_bridge.estimation.firth import firth_adjustment
from glmnet_bridge.estimation.fit import estimate_glm
from glmnet_bridge.estimation.objective import evaluate_part
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.estimation.softmax.estimate import SoftmaxEstimate
from glmnet_bridge.estimation.softmax.fit import estimate_softmax
from glmnet_bridge.estimation.softmax.objective import class_weights
from glmnet_bridge.families import Family
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Curvature, Evaluation, Status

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


def select_columns(part: Observations, columns: Indices) -> Observations:
    return replace(part, design=part.design.select(columns))


def fit_columns(fit: Fitted, columns: Indices) -> Submodel:
    """Fit only these columns. After Firth's method, the deviance keeps the whole fit's penalty."""
    basis = fit.estimate.basis
    if fit.firth:
        rows = basis.to_working_rows(np.eye(basis.n_columns)[np.setdiff1d(basis.kept, columns)])
        deviance = penalised_deviance(fit, rows, -rows @ fit.estimate.coefs)
        return Submodel(deviance, len(basis.kept) - len(rows))
    if len(columns) == basis.n_columns:
        return Submodel(fit.estimate.deviance, fit.estimate.rank)
    if not len(columns):
        nothing = np.zeros(basis.n_columns)
        return Submodel(fit.data.total(evaluate_part, fit.family, nothing, Curvature.NONE)[0], 0)
    intercept = fit.intercept if columns[0] == fit.intercept else None
    rows_of = fit.data.apply(select_columns, columns)
    found, _ = estimate_glm(rows_of, len(columns), intercept, fit.family, Control(progress=False))
    return Submodel(found.deviance if found.status is Status.CONVERGED else math.nan, found.rank)


def fit_class_columns(
    data: Dataset, found: SoftmaxEstimate, intercept: int | None, columns: Indices
) -> Submodel:
    """Fit a multinomial to only these columns, in every class."""
    if not len(columns):
        total = data.total(class_weights, found.classes.n_classes).sum()
        return Submodel(2 * total * math.log(found.classes.n_classes), 0)
    if len(columns) < found.basis.n_columns:
        intercept = intercept if columns[0] == intercept else None
        rows, control = data.apply(select_columns, columns), Control(progress=False)
        found = estimate_softmax(rows, len(columns), intercept, found.classes, control)
    return Submodel(found.deviance if found.status is Status.CONVERGED else math.nan, found.rank)


@dataclass(frozen=True)
class _Penalised:
    """The deviance less the log-determinant of the information, on ``origin + axes @ params``."""

    data: Dataset
    family: Family
    origin: Floats
    axes: Floats

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        coefs, family = self.origin + self.axes @ params, self.family
        deviance, score, information = self.data.total(
            evaluate_part, family, coefs, Curvature.EXPECTED
        )
        assert information is not None
        if not (math.isfinite(deviance) and (factor := Cholesky(information)).positive):
            return Evaluation(math.inf, 0 * params, np.zeros((len(params), len(params))))
        score = score + self.data.total(firth_adjustment, family, coefs, factor.inverse())
        deviance -= np.linalg.slogdet(information)[1]
        return Evaluation(deviance, score @ self.axes, self.axes.T @ information @ self.axes)

    def dispersion(self, deviance: float) -> float:
        return 1.0


def penalised_deviance(fit: Fitted, rows: Floats, moves: Floats) -> float:
    """Return Firth's least penalised deviance when `rows` times the working coefficients move."""
    estimate = fit.estimate
    root = np.linalg.cholesky(estimate.inverse_information)
    turn, upper = qr((rows @ root).T)
    held, free = np.split(root @ turn, [len(rows)], axis=1)
    origin = estimate.coefs
    if len(rows):
        origin = origin + held @ solve_triangular(upper[: len(rows)], moves, trans="T")
    data = fit.data.rebased(estimate.basis)
    objective, start = _Penalised(data, fit.family, origin, free), np.zeros(free.shape[1])
    with serial_blas:
        if not len(start):
            return objective.evaluate(start, Curvature.NONE).deviance
        solution = newton.minimise(objective, start, FOR_DEVIANCE)
    return solution.evaluation.deviance if solution.converged else math.nan
