"""The standard errors of a mixed model, which allow for its estimated variances.

Given the outer parameters ψ, the modes have the covariance φH⁻¹. ψ itself has the covariance Σ, the
inverse of half the Hessian of L, which comes from differences of the exact gradient. By the delta
method, anything q that is reported has the covariance

    Cov(q) = Cov(q | ψ) + JΣJᵀ,        J = dq/dψ.

The same evaluations give J, by differences too. Write ψ = ψ̂ + Σ^½e, where the whitened parameters e
are independent with variance 1. The code holds dq/de = JΣ^½ under the name `changes`, transposed so
that its first axis runs over e.

Reference: Kass and Steffey (1989), Approximate Bayesian inference in conditionally independent
hierarchical models.
"""

import math
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import VarianceChanges
from glmnet_bridge.fitting.marginal.laplace import Laplace
from glmnet_bridge.fitting.marginal.modes import MixedProblem, Modes, OuterParameters
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import column_squares
from glmnet_bridge.linalg.crossed import sparse_forms
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.direct_sum import direct_sum
from glmnet_bridge.solvers.objective import Evaluation

# The steps of the finite differences, in standard errors.
_FORWARD_STEP = 1e-3
_CENTRAL_STEP = 0.2
# The largest `Modes.rounding` at which each kind of difference is accurate.
_ROUNDING_FOR_FORWARD = 1e-8
_ROUNDING_FOR_CENTRAL = 1e-3
# Eigenvalues of the Hessian, relative to the approximate information.
_FLAT = 1e-6  # below this, a direction is left out of Σ
_SADDLE = -0.01  # below this, the curvature is truly negative, and L is not at a minimum


class Reported(NamedTuple):
    """q: what is reported at some modes.

    Attributes
    ----------
    coefs : array
        All the coefficients, in the estimate's order.
    variances : array
        Of each random slope, and last the dispersion.
    covariances : array
        Of all the random slopes: a block for each term.
    inner_covariance : array
        Of the inner fixed coefficients, given ψ.
    shape : array
        Any shape parameter of the family, on its unconstrained scale.
    """

    coefs: Floats
    variances: Floats
    covariances: Floats
    inner_covariance: Floats
    shape: Floats

    @classmethod
    def at(cls, modes: Modes, placement: Placement) -> "Reported":
        params = np.concatenate([modes.coefs, modes.effects])
        inverse = modes.information.factorise().corner.inverse().matrix
        return cls.of(modes.problem, modes.outer, params, modes.dispersion, inverse, placement)

    @classmethod
    def of(
        cls,
        problem: MixedProblem,
        outer: OuterParameters,
        params: Floats,
        dispersion: float,
        inverse: Floats,
        placement: Placement,
    ) -> "Reported":
        """`params` are all of (β, u), and `inverse` is H⁻¹ among the inner fixed coefficients."""
        random = problem.random
        loadings = problem.effects.loadings(random.factor(outer.theta))
        covariances = dispersion * direct_sum(random.covariances(outer.theta))
        return cls(
            coefs=placement.coefs(params, loadings),
            variances=np.append(covariances.diagonal(), dispersion),
            covariances=covariances,
            inner_covariance=dispersion * inverse,
            shape=outer.shape,
        )


class Sensitivity(NamedTuple):
    """dq/de, with a first axis for the whitened parameters e, and whether L is at a minimum."""

    changes: Reported
    is_minimum: bool


def sensitivity(
    laplace: Laplace, params: Floats, at_optimum: Evaluation, varied: Mask, placement: Placement
) -> Sensitivity:
    """Return dq/de, by finite differences in the `varied` parameters about `laplace.latest`.

    The directions are orthonormal under the approximate information. If one parameter moved at a
    time, strong collinearity would magnify the errors of the differences.
    """
    optimum = laplace.latest
    assert optimum is not None
    at_estimate = Reported.at(optimum, placement)
    moves = np.zeros((np.count_nonzero(varied), len(params)))
    errors = at_optimum.matrix.diagonal()[varied] ** -0.5
    approximation = at_optimum.matrix.among(varied).dense() * np.outer(errors, errors)
    moves[:, varied] = np.linalg.inv(np.linalg.cholesky(approximation)) * errors

    def evaluate_at(move: Floats) -> tuple[Floats, Reported]:
        if (compiled := laplace.compiled) is not None:
            evaluation, modes, dispersion, inverse, is_accurate = compiled.modes(params + move)
            if is_accurate:
                problem = laplace.problem
                outer = problem.split(params + move)
                reported = Reported.of(problem, outer, modes, dispersion, inverse, placement)
                return evaluation.score, reported
        score = laplace.evaluate(params + move, Curvature.NONE).score
        assert laplace.latest is not None
        reported = Reported.at(laplace.latest, placement)
        laplace.latest = optimum
        return score, reported

    # A gradient with much rounding needs a long step, which is accurate only if it is central.
    is_central = optimum.rounding > _ROUNDING_FOR_FORWARD
    step = _CENTRAL_STEP if is_central else _FORWARD_STEP
    span = 2 * step if is_central else step
    hessian = np.empty((len(moves), len(moves)))
    jacobian = [np.empty((len(moves), *values.shape)) for values in at_estimate]
    for row, move in enumerate(moves):
        score_above, above = evaluate_at(step * move)
        score_below, below = (
            evaluate_at(-step * move) if is_central else (at_optimum.score, at_estimate)
        )
        hessian[row] = moves @ (score_below - score_above) / span
        for slopes, low, high in zip(jacobian, below, above, strict=True):
            slopes[row] = (high - low) / span

    if optimum.rounding > _ROUNDING_FOR_CENTRAL:
        hessian = np.eye(len(moves))  # with rows so precise, the approximation is the better
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    is_curved = curvatures > _FLAT
    root = (axes[:, is_curved] / np.sqrt(curvatures[is_curved])).T
    changes = Reported._make(_combined(root, slopes) for slopes in jacobian)
    return Sensitivity(changes, bool((curvatures > _SADDLE).all()))


def _combined(weights: Floats, arrays: Floats) -> Floats:
    """Return a weighted sum over the first axis of `arrays`, for each row of `weights`."""
    shape = arrays.shape[1:]
    return (weights @ arrays.reshape(len(arrays), math.prod(shape))).reshape(len(weights), *shape)


def log_errors_at(modes: Modes, at_estimate: Reported, changes: Reported) -> Floats:
    """Return the standard error of the log of each standard deviation: NaN for one of zero."""
    of_dispersion = np.sqrt(2 / modes.df_resid)  # the error of its log, given the rest
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_errors = np.linalg.norm(changes.variances, axis=0) / at_estimate.variances
    return np.hypot(relative_errors, of_dispersion) / 2


def sensitivities_at(modes: Modes, at_estimate: Reported, changes: Reported) -> Floats:
    """Return the inner coefficients' covariance C, stacked on its derivatives Cₖ = dC/deₖ.

    The first derivative is in the whitened log dispersion. Satterthwaite's degrees of freedom for a
    contrast l are 2(lᵀCl)² / Σₖ(lᵀCₖl)².
    """
    covariance = at_estimate.inner_covariance
    of_dispersion = np.sqrt(2 / modes.df_resid) * covariance
    return np.concatenate([[covariance, of_dispersion], changes.inner_covariance])


def variance_changes(modes: Modes, at_estimate: Reported, changes: Reported) -> VarianceChanges:
    """Return how the covariances and all the coefficients move with the errors of the variances."""
    of_dispersion = (
        np.sqrt(2 / modes.df_resid) * at_estimate.covariances
    )  # which moves no coefficient
    of_covariances = np.concatenate([changes.covariances, [of_dispersion]])
    of_coefs = np.vstack([changes.coefs, np.zeros(len(at_estimate.coefs))])

    # Each outer coefficient has an error too. A rotation gathers what moves the variances in a few.
    entries = of_covariances.reshape(len(of_coefs), -1)
    sizes = np.abs(entries).max(axis=0, initial=np.finfo(float).tiny)
    axes = np.linalg.svd(entries / sizes, full_matrices=False)[0]
    rotation = axes.T[: len(modes.outer.theta) + 1]
    of_covariances = _combined(rotation, of_covariances)

    by_term = modes.problem.random.covariances_by_term(modes.outer.theta, modes.dispersion)
    edges = pairwise(np.cumsum([0, *map(len, by_term)]))
    of_terms = tuple(of_covariances[:, start:stop, start:stop] for start, stop in edges)
    return VarianceChanges(by_term, of_terms, rotation @ of_coefs)


def joint_covariance(modes: Modes, placement: Placement, changes: Floats) -> CrossedCovariance:
    """Return the covariance of all the coefficients, divided by φ: H⁻¹ + JΣJᵀ / φ.

    `changes` is JΣ^½ for them, with a row for each whitened parameter.
    """
    problem = modes.problem
    conditional = modes.conditional.factorise().inverse()
    assert isinstance(conditional, CrossedCovariance)
    low_rank = conditional.low_rank
    if not problem.is_inner.all():  # outer coefficients are fixed, given ψ
        of_fixed = np.eye(len(problem.is_inner))[:, problem.is_inner]
        of_effects = low_rank.loadings[modes.predictor.n_fixed :]
        low_rank = replace(low_rank, loadings=np.vstack([of_fixed, of_effects]))
    loadings = problem.effects.loadings(problem.random.factor(modes.outer.theta))
    placed = placement.covariance(replace(conditional, low_rank=low_rank), loadings)
    low_rank = replace(
        placed.low_rank,
        loadings=np.hstack([placed.low_rank.loadings, changes.T]),
        core=direct_sum([low_rank.core, np.eye(len(changes)) / modes.dispersion]),
    )
    return replace(placed, low_rank=low_rank)


def conditional_errors(given_the_rest: CrossedCovariance, dispersion: float) -> Floats:
    """Return each random effect's error with all the other parameters taken as known, as lme4's."""
    # The diagonals of the two terms of M⁻¹ = RᵀR + SK⁻¹Sᵀ, as in `linalg/crossed.py`.
    of_sparse = column_squares(given_the_rest.low_rank.root)
    of_corner = sparse_forms(given_the_rest.spread, given_the_rest.inner)
    return np.sqrt(dispersion * (of_sparse + of_corner))
