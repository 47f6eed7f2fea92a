"""Generalised estimating equations: the coefficients of a mean, under a working correlation R.

Two steps alternate. R is estimated from the Pearson residuals, and the coefficients take one step
of Fisher scoring on the equation of `likelihoods/correlated.py`. They are consistent whatever R is,
which only decides their efficiency. See Liang and Zeger (1986), Biometrika 73.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.correlated import CorrelatedRows, standardised
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.descent import ROUNDING_FLOOR
from glmnet_bridge.solvers.objective import Iteration, Status

_MOST_HALVINGS = 20


class EquationsFit(NamedTuple):
    """The working coefficients, with the correlation and the inverse information there."""

    coefs: Floats
    correlation: Correlation
    inverse_information: Covariance
    status: Status
    history: tuple[Iteration, ...]


def solve_equations(
    rows: Observations,
    family: Family,
    start: Floats,
    kind: type[Correlation],
    n_visits: int,
    control: Control,
) -> EquationsFit | None:
    """Go on from the fit of independent rows. None means that no valid R solves the equations."""
    response = rows.response
    subjects = Subjects.of(response)
    coefs = start
    history: list[Iteration] = []
    step_size = 0.0
    distance_before = math.inf
    while True:
        eta = rows.linear_predictor(coefs)
        _, residuals = standardised(family, eta, response)
        dispersion = float(np.mean(residuals**2))
        if not 0 < dispersion < math.inf:
            return None
        correlation = kind.from_residuals(subjects, residuals / math.sqrt(dispersion), n_visits)
        if not correlation.is_valid(subjects):
            return None

        terms = CorrelatedRows(family, correlation).evaluate(eta, response)
        score = rows.design.transpose_matvec(terms.score)
        inverse = terms.curvature.gram(rows.design).inverse()
        if inverse is None:
            return None
        history.append(Iteration(_deviance(rows, family, eta), math.hypot(*score), step_size))

        step = inverse.times(score)
        distance = math.sqrt(abs(score @ step) / dispersion)
        if distance <= control.tol or distance_before <= distance <= ROUNDING_FLOOR:
            return EquationsFit(coefs, correlation, inverse, Status.CONVERGED, tuple(history))
        if len(history) > control.limit:
            if control.limit >= Control().limit:
                return None
            return EquationsFit(coefs, correlation, inverse, Status.MAXITER, tuple(history))
        step_size = _feasible_size(rows, family, eta, rows.design.matvec(step))
        if not step_size:
            return None
        coefs = coefs + step_size * step
        distance_before = distance


def _deviance(rows: Observations, family: Family, eta: Floats) -> float:
    return float(family.row_terms(rows.y, eta, rows.weights, Curvature.NONE).deviance.sum())


def _feasible_size(rows: Observations, family: Family, eta: Floats, change: Floats) -> float:
    """Halve a step until the link allows every mean. Return zero if it never does."""
    low, high = family.eta_range
    for size in 0.5 ** np.arange(_MOST_HALVINGS):
        moved = eta + size * change
        if low < moved.min() and moved.max() < high:
            return float(size)
    return 0.0
