"""Generalised estimating equations: the coefficients of a mean, under a working correlation R.

Two steps alternate. R is estimated from the Pearson residuals, and the coefficients take one step
of Fisher scoring on the equation of `likelihoods/correlated.py`. They are consistent whatever R is,
which only decides their efficiency. See Liang and Zeger (1986), Biometrika 73.

R is estimated by moments, which need not give a positive definite matrix if visits are missing or
subjects are few. It is then the estimate that would be likeliest if the residuals of the fit of
independent rows were Gaussian (Crowder 1985, Gaussian estimation for correlated binomial data).
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.correlated.reml import fit_gaussian
from glmnet_bridge.fitting.correlated.smoothness import Smoothness
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.correlated import CorrelatedRows, standardised
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects, Unstructured
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Evaluation, Iteration, Status

_MOST_HALVINGS = 20
_LONGEST_STEP = 1.0  # in the log of a dispersion or a shape


class EquationsFit(NamedTuple):
    """The working coefficients, with the correlation and the inverse information there."""

    coefs: Floats
    correlation: Correlation
    inverse_information: Covariance
    status: Status
    history: tuple[Iteration, ...]
    smoothness: Smoothness


@dataclass(frozen=True, eq=False)
class Equations:
    """The equations of some working `rows`, which start from the fit of `independent` ones."""

    rows: Observations
    family: Family
    independent: Estimate
    kind: type[Correlation]
    n_visits: int
    control: Control

    def solve(self, new_smoothness: Callable[[], Smoothness]) -> EquationsFit | None:
        """Return None if no valid correlation solves them."""
        if (fit := self._iterate(new_smoothness(), None)) is not None:
            return fit
        likeliest = self._gaussian_correlation()
        return None if likeliest is None else self._iterate(new_smoothness(), likeliest)

    def _iterate(self, smoothness: Smoothness, held: Correlation | None) -> EquationsFit | None:
        control = self.control
        subjects = Subjects.of(self.rows.response)
        coefs = self.independent.coefs
        history: list[Iteration] = []
        step_size = 0.0
        distance_before = math.inf
        while True:
            eta = self._eta(coefs)
            residuals = self._residuals(eta)
            dispersion = float(np.mean(residuals**2))
            if not 0 < dispersion < math.inf:
                return None
            residuals /= math.sqrt(dispersion)
            correlation = held or self.kind.from_residuals(subjects, residuals, self.n_visits)
            if not correlation.is_valid(subjects):
                return None

            evaluation = self._evaluate(eta, correlation)
            smoothness.update(coefs, evaluation)
            score = evaluation.score - smoothness.penalty * coefs
            inverse = evaluation.matrix.plus_diagonal(smoothness.penalty).inverse()
            if inverse is None:
                return None
            history.append(Iteration(self._deviance(eta), math.hypot(*score), step_size))

            step = inverse.times(score) * self._is_free
            distance = math.sqrt(abs(score @ step) / dispersion)
            is_solved = distance <= control.tol or distance_before <= distance <= ROUNDING_FLOOR
            if is_solved or len(history) > control.limit:
                if not is_solved and control.limit >= Control().limit:
                    return None
                status = Status.CONVERGED if is_solved else Status.MAXITER
                return EquationsFit(coefs, correlation, inverse, status, tuple(history), smoothness)
            step_size = self._feasible_size(eta, self._eta(coefs + step) - eta)
            if not step_size:
                return None
            coefs = coefs + step_size * step
            distance_before = distance

    @property
    def _is_free(self) -> Floats | float:
        """Zero for a dispersion's coefficients if some are at a limit, where they are to stay."""
        if self.independent.limits is None:
            return 1.0
        return 1.0 * (self.rows.design.working_owners == 0)

    def _eta(self, coefs: Floats) -> Floats:
        return self.independent.linear.on_working(self.rows, coefs)

    def _residuals(self, eta: Floats) -> Floats:
        return standardised(self.family, eta, self.rows.response).residuals

    def _evaluate(self, eta: Floats, correlation: Correlation) -> Evaluation:
        """Use the observed information on any dispersion, unless that is indefinite."""
        design = self.rows.design
        likelihood = CorrelatedRows(self.family, correlation)
        terms = likelihood.evaluate(eta, self.rows.response, Curvature.OBSERVED)
        information = terms.curvature.gram(design)
        if eta.ndim > 1 and not information.factorise().positive:
            information = likelihood.evaluate(eta, self.rows.response).curvature.gram(design)
        score = self.independent.linear.from_rows(design, np.atleast_2d(terms.score.T))
        return Evaluation(float(terms.deviance.sum()), score, information)

    def _deviance(self, eta: Floats) -> float:
        terms = self.family.joint_likelihood.evaluate(eta, self.rows.response, Curvature.NONE)
        return float(terms.deviance.sum())

    def _feasible_size(self, eta: Floats, change: Floats) -> float:
        """Halve a step until the family allows every row. Return zero if it never does."""
        low, high = self.family.eta_range
        for size in 0.5 ** np.arange(_MOST_HALVINGS):
            moved = eta + size * change
            if eta.ndim == 1:
                is_feasible = low < moved.min() and moved.max() < high
            else:
                is_short = size * np.abs(change[:, 1:]).max() <= _LONGEST_STEP
                is_feasible = is_short and math.isfinite(self._deviance(moved))
            if is_feasible:
                return float(size)
        return 0.0

    def _gaussian_correlation(self) -> Correlation | None:
        rows = self.rows
        residuals = replace(
            rows,
            design=Design(rows.n_rows, 0, [], []),
            y=self._residuals(self._eta(self.independent.coefs)),
            weights=None,
            offset=None,
        )
        fit = fit_gaussian(residuals, np.zeros(0), self.kind.name, self.n_visits, True, Control())
        if fit is None:
            return None
        if isinstance(fit.correlation, Unstructured):
            return Unstructured(fit.correlation.correlations)
        return fit.correlation
