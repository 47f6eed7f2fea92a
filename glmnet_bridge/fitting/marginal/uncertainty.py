"""The standard errors of a mixed model, which allow for its estimated variances.

Given the outer parameters ψ, the modes have the covariance φH⁻¹. ψ itself has the covariance Σ, the
inverse of half the Hessian of L, which comes from differences of the exact gradient. By the delta
method, anything q that is reported has the covariance

    Cov(q) = Cov(q | ψ) + JΣJᵀ,        J = dq/dψ.

The same evaluations give J, by differences too. The code holds JΣ^½: the change in q with each of
some independent errors of one unit.

Reference: Kass and Steffey (1989), Approximate Bayesian inference in conditionally independent
hierarchical models.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import VarianceChanges
from glmnet_bridge.fitting.marginal.laplace import Laplace
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.crossed import sparse_forms
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.solvers.objective import Evaluation

# Of the differences, in standard errors.
_FORWARD_STEP = 1e-3
_CENTRAL_STEP = 0.2
# The most that each can bear.
_ROUNDING_FOR_FORWARD = 1e-8
_ROUNDING_FOR_CENTRAL = 1e-3
_FLAT = 1e-6  # an eigenvalue of the Hessian, as a share of its approximation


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
        Any root of the family's shape.
    """

    coefs: Floats
    variances: Floats
    covariances: Floats
    inner_covariance: Floats
    shape: Floats

    @classmethod
    def at(cls, modes: Modes, placement: Placement) -> "Reported":
        random = modes.problem.random
        loadings = modes.problem.effects.loadings(random.factor(modes.outer.theta))
        relative = [matrix.diagonal() for matrix in random.covariances(modes.outer.theta)]
        inverse = modes.information.factorise().corner.inverse()
        return cls(
            coefs=placement.coefs(np.concatenate([modes.coefs, modes.effects]), loadings),
            variances=modes.dispersion * np.concatenate([*relative, [1.0]]),
            covariances=block_diag(
                *random.covariances_by_term(modes.outer.theta, modes.dispersion)
            ),
            inner_covariance=modes.dispersion * inverse.matrix,
            shape=modes.outer.shape,
        )


class Sensitivity(NamedTuple):
    """JΣ^½, with a first axis for the independent errors, and whether L is at a minimum."""

    changes: Reported
    is_minimum: bool


def sensitivity(
    laplace: Laplace, params: Floats, at_optimum: Evaluation, varied: Mask, placement: Placement
) -> Sensitivity:
    """Move the `varied` parameters from the optimum that `laplace` is at.

    The moves are orthonormal under the approximate information. Between moves of one parameter at a
    time, strong collinearity would magnify the errors of the differences.
    """
    optimum = laplace.latest
    assert optimum is not None
    here = Reported.at(optimum, placement)
    moves = np.zeros((np.count_nonzero(varied), len(params)))
    errors = at_optimum.matrix.diagonal()[varied] ** -0.5
    approximation = at_optimum.matrix.among(varied).dense() * np.outer(errors, errors)
    moves[:, varied] = np.linalg.inv(np.linalg.cholesky(approximation)) * errors

    def evaluate_at(move: Floats) -> tuple[Floats, Reported]:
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
    jacobian = [np.empty((len(moves), *values.shape)) for values in here]
    for row, move in enumerate(moves):
        score_above, above = evaluate_at(step * move)
        score_below, below = evaluate_at(-step * move) if is_central else (at_optimum.score, here)
        hessian[row] = moves @ (score_below - score_above) / span
        for slopes, low, high in zip(jacobian, below, above, strict=True):
            slopes[row] = (high - low) / span

    if optimum.rounding > _ROUNDING_FOR_CENTRAL:
        hessian = np.eye(len(moves))  # with rows so precise, the approximation is the better
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
    is_curved = curvatures > _FLAT
    root = (axes[:, is_curved] / np.sqrt(curvatures[is_curved])).T
    changes = Reported._make(np.tensordot(root, slopes, 1) for slopes in jacobian)
    return Sensitivity(changes, bool((curvatures > -0.01).all()))


def log_errors_at(modes: Modes, here: Reported, changes: Reported) -> Floats:
    """Return the standard error of the log of each standard deviation: NaN for one of zero."""
    of_dispersion = np.sqrt(2 / modes.df_resid)  # the error of its log, given the rest
    with np.errstate(divide="ignore", invalid="ignore"):
        relative_errors = np.linalg.norm(changes.variances, axis=0) / here.variances
    return np.hypot(relative_errors, of_dispersion) / 2


def sensitivities_at(modes: Modes, here: Reported, changes: Reported) -> Floats:
    """Return the inner coefficients' covariance, then its change with each independent error."""
    covariance = here.inner_covariance
    of_dispersion = np.sqrt(2 / modes.df_resid) * covariance
    return np.concatenate([[covariance, of_dispersion], changes.inner_covariance])


def variance_changes(modes: Modes, here: Reported, changes: Reported) -> VarianceChanges:
    """Return how the covariances and all the coefficients move with the errors of the variances."""
    of_dispersion = np.sqrt(2 / modes.df_resid) * here.covariances  # which moves no coefficient
    of_covariances = np.concatenate([changes.covariances, [of_dispersion]])
    of_coefs = np.vstack([changes.coefs, np.zeros(len(here.coefs))])

    # Each outer coefficient has an error too. A rotation gathers what moves the variances in a few.
    entries = of_covariances.reshape(len(of_coefs), -1)
    sizes = np.abs(entries).max(axis=0, initial=np.finfo(float).tiny)
    axes = np.linalg.svd(entries / sizes, full_matrices=False)[0]
    rotation = axes.T[: len(modes.outer.theta) + 1]
    of_covariances = np.tensordot(rotation, of_covariances, 1)

    by_term = modes.problem.random.covariances_by_term(modes.outer.theta, modes.dispersion)
    edges = pairwise(np.cumsum([0, *map(len, by_term)]))
    of_terms = tuple(of_covariances[:, start:stop, start:stop] for start, stop in edges)
    return VarianceChanges(by_term, of_terms, rotation @ of_coefs)


def joint_covariance(modes: Modes, placement: Placement, changes: Floats) -> CrossedCovariance:
    """Return the covariance of all the coefficients, divided by φ: H⁻¹ + JΣJᵀ / φ.

    `changes` is JΣ^½ for them, with a row for each independent error.
    """
    problem = modes.problem
    conditional = modes.conditional.factorise().inverse()
    assert isinstance(conditional, CrossedCovariance)
    low_rank = conditional.low_rank
    n_inner = modes.predictor.n_fixed
    of_fixed = np.eye(len(problem.is_inner))[:, problem.is_inner]  # outer ones are fixed, given ψ
    low_rank = replace(low_rank, loadings=np.vstack([of_fixed, low_rank.loadings[n_inner:]]))
    loadings = problem.effects.loadings(problem.random.factor(modes.outer.theta))
    placed = placement.covariance(replace(conditional, low_rank=low_rank), loadings)
    low_rank = replace(
        placed.low_rank,
        loadings=np.hstack([placed.low_rank.loadings, changes.T]),
        core=block_diag(low_rank.core, np.eye(len(changes)) / modes.dispersion),
    )
    return replace(placed, low_rank=low_rank)


def conditional_errors(given_the_rest: CrossedCovariance, dispersion: float) -> Floats:
    """Return each random effect's error with all the other parameters taken as known, as lme4's."""
    within = given_the_rest.low_rank.root.power(2).sum(axis=0)
    between = sparse_forms(given_the_rest.spread, given_the_rest.inner)
    return np.sqrt(dispersion * (within + between))
