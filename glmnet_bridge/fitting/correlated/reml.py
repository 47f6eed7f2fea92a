"""The mixed model for repeated measures: a Gaussian response whose covariance Σ(θ) is estimated.

G(θ) and L(θ) are as in `products.py`. Let V be the inverse of G's block for X. The coefficients
are β = V G_xy, and with b = (-β, 1), minus twice the restricted log-likelihood is

    f(θ) = L + bᵀGb - log|V| + (n - p) log 2π.

Let M = bbᵀ + V, with V padded by zeros, and let subscripts be derivatives in θ. Then

    f_k  = L_k + tr(M G_k),
    f_kl = L_kl + tr(M G_kl) - 2 (G_k b)ᵀ V (G_l b) - tr(V G_k V G_l).

Maximum likelihood leaves out -log|V|, p, the V in M, and the last trace. Newton's method minimises
f. See Jennrich and Schluchter (1986), Biometrics 42.

A curve's penalty is a normal prior of precision P. It adds to G as further rows of variance 1
would, and adds -log|P|₊ to f. Then p counts only the unpenalised coefficients.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.correlated.products import Products, Weighted, reduce_rows
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Evaluation, Solution, Status

_FLAT = 1e-7  # the least share of its information that θ keeps once β is estimated too
_EXACT = 1e-13  # residuals of this size, relative to the response, are rounding


class Profiled(NamedTuple):
    """G and L at some θ, with V, b and -log|V| there."""

    weighted: Weighted
    covariance: Floats
    combination: Floats
    logdet_information: float


@dataclass(frozen=True, eq=False)
class Criterion:
    """f(θ) without its constant, as an objective for the solvers. `prior` is what P adds to G."""

    products: Products
    reml: bool
    prior: Floats | float = 0.0

    def profiled(self, theta: Floats) -> Profiled | None:
        weighted = self.products.at(theta)
        if weighted is None:
            return None
        weighted = weighted._replace(gram=weighted.gram + self.prior)
        try:
            factor = np.linalg.cholesky(weighted.gram)[:-1, :-1]
        except np.linalg.LinAlgError:
            return None
        root = np.linalg.inv(factor)
        covariance = root.T @ root
        combination = np.append(-covariance @ weighted.gram[:-1, -1], 1)
        return Profiled(weighted, covariance, combination, 2 * np.log(factor.diagonal()).sum())

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        profiled = self.profiled(params)
        if profiled is None:
            return Evaluation(math.inf, np.zeros_like(params))
        weighted, covariance, combination, logdet_information = profiled
        value = weighted.logdet + combination @ weighted.gram @ combination
        weights = np.outer(combination, combination)
        if self.reml:
            value += logdet_information
            weights[:-1, :-1] += covariance
        gradient = weighted.logdet_gradient + np.tensordot(weighted.gram_gradient, weights)
        information = None
        if curvature == Curvature.EXPECTED:
            information = DenseInformation(weighted.expected_hessian() / 2)
        elif curvature == Curvature.OBSERVED:
            information = DenseInformation(self._hessian(profiled, weights) / 2)
        return Evaluation(float(value), -gradient / 2, information)

    def dispersion(self, deviance: float) -> float:
        return 1.0

    def _hessian(self, profiled: Profiled, weights: Floats) -> Floats:
        """Return f_kl, where `weights` is M."""
        weighted, covariance, combination, _ = profiled
        pulls = weighted.gram_gradient[:, :-1] @ combination
        hessian = weighted.hessian(weights) - 2 * pulls @ covariance @ pulls.T
        if self.reml:
            changes = covariance @ weighted.gram_gradient[:, :-1, :-1]
            hessian -= np.tensordot(changes, changes, ((1, 2), (2, 1)))
        return (hessian + hessian.T) / 2


class GaussianFit(NamedTuple):
    """What `fit_gaussian` found, in the working columns.

    The errors' covariance is `dispersion` times `correlation`. `sensitivities` are V, and then its
    change with each independent error of θ. `dispersion_df` is Satterthwaite's, for the variance
    that is least well known.
    """

    coefs: Floats
    dispersion: float
    dispersion_df: float
    correlation: Correlation
    sensitivities: Floats
    llf: float
    solution: Solution


def fit_gaussian(
    rows: Observations,
    start: Floats,
    structure: str,
    n_visits: int,
    reml: bool,
    control: Control,
    precisions: Floats | None = None,
) -> GaussianFit | None:
    """Fit rows by subject, from nearby coefficients. None means θ has no estimate.

    `precisions` is the diagonal of P.
    """
    subjects = Subjects.of(rows.response)
    roots = np.sqrt(rows.weights_or_ones())
    residuals = roots * (rows.y - rows.linear_predictor(start))
    unit = math.sqrt(np.mean(residuals**2))
    if not unit > _EXACT * np.abs(roots * rows.y).max():
        return None
    # Standardised residuals stand in for the response, so that its level and units cost no digits.
    columns = np.column_stack([roots[:, None] * rows.design.to_dense(), residuals / unit])
    products = reduce_rows(structure, subjects, columns, n_visits)
    precisions = np.zeros(len(start)) if precisions is None else precisions
    prior_rows = np.sqrt(precisions)[:, None] * np.column_stack([unit * np.eye(len(start)), -start])
    criterion = Criterion(products, reml, prior_rows.T @ prior_rows)
    if criterion.profiled(products.start) is None:
        return None
    solution = newton.minimise(criterion, products.start, replace(control, method="newton"))

    profiled = criterion.profiled(solution.params)
    variance, correlation = products.covariance(solution.params)
    if profiled is None or not correlation.is_valid(subjects):
        return None
    error_root = _error_root(criterion, solution, profiled.weighted, control)
    if error_root is None:
        return None
    covariance = profiled.covariance
    changes = -covariance @ profiled.weighted.gram_gradient[:, :-1, :-1] @ covariance
    sensitivities = np.concatenate([covariance[None], np.tensordot(error_root.T, changes, 1)])

    log_errors = products.log_variance_errors(solution.params, np.linalg.norm(error_root, axis=1))
    n_free = rows.n_rows - reml * np.count_nonzero(precisions == 0)
    constant = n_free * math.log(2 * math.pi * unit**2) - 2 * np.log(roots).sum()
    constant -= np.log(unit**2 * precisions[precisions > 0]).sum()
    history = tuple(each._replace(deviance=each.deviance + constant) for each in solution.history)
    return GaussianFit(
        coefs=start - unit * profiled.combination[:-1],
        dispersion=unit**2 * variance,
        dispersion_df=float(2 / log_errors.max() ** 2),
        correlation=correlation,
        sensitivities=unit**2 * sensitivities,
        llf=-float(solution.evaluation.deviance + constant) / 2,
        solution=replace(solution, history=history),
    )


def _error_root(
    criterion: Criterion, solution: Solution, weighted: Weighted, control: Control
) -> Floats | None:
    """Return a root of the covariance of θ, or None if the search found no proper optimum."""
    try:
        whitener = np.linalg.inv(np.linalg.cholesky(weighted.expected_hessian() / 2)).T
    except np.linalg.LinAlgError:
        return None
    if solution.status is Status.MAXITER and control.limit < Control().limit:
        return whitener  # the user stopped it early, and is told so
    evaluation = criterion.evaluate(solution.params, Curvature.OBSERVED)
    shares, axes = np.linalg.eigh(whitener.T @ evaluation.matrix.dense() @ whitener)
    # Beside a flat ridge that bends, the curvature is not zero but less than the distance to it.
    distance = np.linalg.norm(evaluation.score @ whitener)
    if not (solution.converged and shares[0] > max(_FLAT, distance)):
        return None
    return whitener @ axes / np.sqrt(shares)
