"""A GLM fitted again with some coefficients held fixed, for likelihood-ratio inference."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.firth import Adjusted
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.null import deviance_of_offset
from glmnet_bridge.fitting.objective import Deviance, Dispersion, Restricted
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import require_dense
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.information import DenseInformation, Information
from glmnet_bridge.linalg.observations import Dataset, Observations, select_columns
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Point
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.quasi_newton import QuasiNewton

#: Only the deviance is wanted, and its error is the square of this tolerance.
FOR_DEVIANCE = Control(tol=1e-5, maxiter=1000, progress=False)
_MANY_ROWS = 20_000
_MOST_STEPS = 12
_NEAR_ENOUGH = 3e-4  # standard errors. The quadratic model then gives the rest of the way


class FullModel(NamedTuple):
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


class Submodels:
    """Fits some of the columns at a time. On many rows, it goes on from the whole fit."""

    def __init__(self, fit: FullModel) -> None:
        self._fit = fit
        estimate = fit.estimate
        self._basis = basis = estimate.basis
        is_odd = fit.firth or has_edges(fit.family) or len(estimate.separated)
        is_plain = not (is_odd or len(basis.aliased) or len(basis.replaced))
        self._goes_on = is_plain and fit.data.n_rows >= _MANY_ROWS

    def __call__(self, columns: Indices) -> Submodel:
        if self._goes_on and 0 < len(columns) < self._basis.n_columns:
            kept = np.isin(np.arange(self._basis.n_columns), columns)
            free = np.tile(kept, self._fit.estimate.linear.n_sets)
            if (deviance := self._least_deviance(free)) is not None:
                return Submodel(deviance, int(free.sum()))
        return fit_columns(self._fit, columns)

    def constrained(self, columns: Indices, contrasts: Floats) -> Submodel:
        """Fit under the hypothesis that `contrasts` are zero. They are the identity in `columns`.

        So those coefficients are a function of the others, which is substituted into the design.
        """
        kept = np.setdiff1d(np.arange(self._basis.n_columns), columns)
        if not contrasts[:, kept].any():
            return self(kept)
        if self._fit.firth:
            rows = self._basis.to_working_rows(contrasts)
            deviance = penalised_deviance(self._fit, rows, -rows @ self._fit.estimate.coefs)
            return Submodel(deviance, len(kept))
        data = self._fit.data.apply(_substituted, columns, contrasts)
        return fit_columns(self._fit._replace(data=data), kept)

    def _least_deviance(self, free: Mask) -> float | None:
        """Start where the quadratic model is least, and keep its curvature, which is the cost."""
        whole, information = self._whole
        unit = whole.dispersion(self._fit.estimate.deviance)
        free_information = information.among(free)
        factor = free_information.least_damped()
        start = factor.solve(information.times(self._fit.estimate.coefs)[free])
        objective = _FixedCurvature(
            Restricted(whole, np.zeros(len(free)), free), free_information, unit
        )
        here = Point(start, objective.evaluate(start, Curvature.NONE))
        if not math.isfinite(here.evaluation.deviance):
            return None
        solution = QuasiNewton(objective, here, _NEAR_ENOUGH, _MOST_STEPS).descend()
        evaluation = solution.evaluation
        rest = unit * float(evaluation.score @ factor.solve(evaluation.score))
        return unit * (evaluation.deviance - rest) if solution.converged else None

    @cached_property
    def _whole(self) -> tuple[Deviance, Information]:
        data = self._fit.data.rebased(self._basis)
        family = self._fit.family
        whole = Deviance.linear(data, family, data.total(Totals.of, family))
        return whole, whole.evaluate(self._fit.estimate.coefs, Curvature.OBSERVED).matrix


def _substituted(part: Observations, columns: Indices, contrasts: Floats) -> Observations:
    """Take from each other column in the `contrasts` its multiples of `columns`."""
    design = part.design
    moved = np.setdiff1d(np.flatnonzero(contrasts.any(axis=0)), columns)
    taken = design.select(columns).to_dense() @ contrasts[:, moved]
    values = np.asfortranarray(design.select(moved).to_dense() - taken)
    owners = 0 if design.owners is None else design.owners[moved]
    widened = design.beside(Design.from_array(values).dense, len(moved), owners)
    order = np.arange(design.n_columns)
    order[moved] = design.n_columns + np.arange(len(moved))
    return replace(part, design=widened.select(order))


class _FixedCurvature(NamedTuple):
    """A deviance in units of a dispersion, which always reports one `information`."""

    plain: Restricted
    information: Information
    unit: float

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        evaluation = self.plain.evaluate(params, Curvature.NONE)
        per_unit = 1 / self.unit
        information = self.information.scaled(per_unit)
        return Evaluation(per_unit * evaluation.deviance, per_unit * evaluation.score, information)

    def dispersion(self, deviance: float) -> float:
        return 1.0


def fit_columns(fit: FullModel, columns: Indices) -> Submodel:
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
    estimate, _ = estimate_glm(rows_of, len(columns), intercept, fit.family)
    return Submodel(
        estimate.deviance if estimate.status is Status.CONVERGED else math.nan, estimate.rank
    )


@dataclass(frozen=True)
class _Jeffreys:
    """The deviance less the log-determinant of the information, on ``origin + axes @ params``."""

    adjusted: Adjusted
    origin: Floats
    axes: Floats

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        """Return the penalised deviance, with the score and information along the `axes`."""
        evaluation = self.adjusted.evaluate(self.origin + self.axes @ params, curvature)
        if not math.isfinite(evaluation.deviance):
            return Evaluation(math.inf, 0 * params, DenseInformation(np.diag(0 * params)))
        information = DenseInformation(self.axes.T @ evaluation.matrix.times(self.axes))
        return Evaluation(
            evaluation.deviance - evaluation.matrix.logdet(),
            evaluation.score @ self.axes,
            information,
        )

    def dispersion(self, deviance: float) -> float:
        return 1.0


def penalised_deviance(fit: FullModel, rows: Floats, changes: Floats) -> float:
    """Return Firth's least penalised deviance when `rows` times the working coefficients change."""
    estimate = fit.estimate
    root = np.linalg.cholesky(estimate.inverse_information.dense())
    turn, upper = qr((rows @ root).T)
    held, free = np.split(root @ turn, [len(rows)], axis=1)
    origin = estimate.coefs
    if len(rows):
        origin = origin + held @ solve_triangular(upper[: len(rows)], changes, trans="T")
    plain = Deviance(
        fit.data.rebased(estimate.basis),
        fit.family.joint_likelihood,
        estimate.linear,
        Dispersion(0, 1),
    )
    objective = _Jeffreys(Adjusted(plain, fit.family), origin, free)
    start = np.zeros(free.shape[1])
    with serial_blas:
        if not len(start):
            return objective.evaluate(start, Curvature.NONE).deviance
        solution = newton.minimise(objective, start, FOR_DEVIANCE)
    return solution.evaluation.deviance if solution.converged else math.nan
