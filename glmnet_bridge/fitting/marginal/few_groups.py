"""What few groups do to the standard errors of a mixed model that is not Gaussian.

Maximum likelihood takes the fitted coefficients for the true ones. With G groups and p coefficients
that only they inform, it understates a variance by about (G - p) / G. REML integrates the
coefficients out, which adds log|K(θ)| to the criterion, where K is their information. Its minimum
θᵣ gives them the covariance Cᵣ = φK(θᵣ)⁻¹, and its curvature gives Satterthwaite's degrees of
freedom, just as for a Gaussian model. In a balanced design those are G - p.

The estimates and the likelihood stay those of maximum likelihood, at θ̂. Their covariance gains
Cᵣ - φK(θ̂)⁻¹, unless the two are so close that the conventional standard errors will do.

Reference: Li and Redden (2015), Comparing denominator degrees of freedom approximations for the
generalized linear mixed model in analyzing binary outcome in small sample cluster-randomized
trials.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import VarianceChanges
from glmnet_bridge.fitting.marginal.laplace import Laplace, descend
from glmnet_bridge.fitting.marginal.modes import MixedProblem, Modes
from glmnet_bridge.fitting.marginal.node_choice import is_nearly_normal
from glmnet_bridge.fitting.marginal.uncertainty import (
    Reported,
    log_errors_at,
    sensitivities_at,
    sensitivity,
    variance_changes,
)
from glmnet_bridge.likelihoods.base import Curvature

_MANY_GROUPS = 200  # with which t is as good as normal
# The least relative increase in a variance that is corrected for. Ignoring a smaller one leaves the
# size of a 5% test under 6%.
_LEAST_INFLATION = 0.06
# With fewer degrees of freedom between groups, a 5% test that ignores a variance of zero rejects
# up to 13% of true hypotheses. With more it rejects under 6%, and the conventional test stands.
_SCANT_DF = 2.5
# A group whose responses all lie at one limit does not count against a large variance. If the
# other groups do not outnumber the coefficients between groups, REML's criterion has no minimum.
# So θᵣ is held within this multiple of the largest entry of θ̂, or of the first θ.
_MOST_GROWTH = 20.0
_TOL = 0.02  # standard errors
_MOST_STEPS = 50


class FewGroups(NamedTuple):
    """What the tests and intervals of a mixed model need beyond its estimates.

    Attributes
    ----------
    changes : array
        A matrix R with a column for each coefficient of the estimate. Their covariance gains RᵀR.
    sensitivities : array or None
        Cᵣ over the problem's fixed coefficients, then its derivatives in the whitened variance
        parameters, for Satterthwaite's degrees of freedom (see `sensitivities_at`).
    log_errors : array
        The standard error of the log of each standard deviation.
    restricted_sds : array or None
        REML's standard deviations, about which their intervals lie.
    restricted : VarianceChanges or None
        How the estimates move with REML's errors, if its variances differ enough to matter.
    """

    changes: Floats
    sensitivities: Floats | None
    log_errors: Floats
    restricted_sds: Floats | None = None
    restricted: VarianceChanges | None = None


def has_few_groups(problem: MixedProblem) -> bool:
    n_groups = min(term.n_levels for term in problem.random.terms)
    # The gaps between thresholds cost the variances nothing.
    n_gaps = len(problem.family.predictors) - 1 if problem.family.has_thresholds else 0
    return n_groups < max(_MANY_GROUPS, (problem.fixed.size - n_gaps) / _LEAST_INFLATION)


def correct_for_few_groups(
    fitted: Laplace, integrated: Mask, first_theta: Floats, placement: Placement
) -> FewGroups | None:
    """Integrate out some coefficients of a search that is at its optimum.

    Return None if they have no proper information. A variance of zero is stationary for REML too,
    so its search starts from `first_theta` instead.
    """
    assert fitted.latest is not None
    laplace, params = _restricted(fitted, fitted.latest, integrated)
    problem = laplace.problem
    laplace.evaluate(params, Curvature.NONE)
    if (ml_modes := laplace.latest) is None:
        return None

    is_theta = np.arange(len(params)) < len(first_theta)
    start = params.copy()
    start[is_theta] = np.where(params[is_theta] == 0, first_theta, params[is_theta])
    solution = descend(laplace, start, _TOL, _MOST_STEPS, is_free=is_theta)
    if solution is None:
        return None
    params = solution.params
    at_optimum = solution.evaluation
    bound = _MOST_GROWTH * max(np.abs(start[is_theta]).max(), np.abs(first_theta).max())
    if (is_far := is_theta & (np.abs(params) > bound)).any():
        params = np.where(is_far, np.sign(params) * bound, params)
        laplace.latest = ml_modes  # the far modes are no start for these
        at_optimum = laplace.evaluate(params, Curvature.EXPECTED)
        if math.isinf(at_optimum.deviance):
            return None
    information = at_optimum.matrix
    distances = np.abs(params) * np.sqrt(information.diagonal())
    if (is_zero := is_theta & ~is_far & (distances < 2 * _TOL)).any():
        params = np.where(is_zero, 0.0, params)
        at_optimum = laplace.evaluate(params, Curvature.NONE)
        at_optimum.information = information
    changes, _ = sensitivity(laplace, params, at_optimum, is_theta & ~is_zero, placement)
    assert laplace.latest is not None
    reported = Reported.at(laplace.latest, placement)
    sensitivities = sensitivities_at(laplace.latest, reported, changes)
    sensitivities = with_zero_variances(sensitivities, laplace, params, first_theta)
    sensitivities = widened(sensitivities, problem.is_inner)
    added = changes.coefs[:0]
    restricted = None
    if not _are_close(ml_modes, laplace.latest):
        restricted = variance_changes(laplace.latest, reported, changes)
        added = _added_covariance_root(ml_modes, reported.inner_covariance, placement)
    log_errors = log_errors_at(laplace.latest, reported, changes)
    return FewGroups(added, sensitivities, log_errors, np.sqrt(reported.variances), restricted)


def with_zero_variances(
    sensitivities: Floats, laplace: Laplace, params: Floats, first_theta: Floats
) -> Floats:
    """Keep the degrees of freedom between a very few groups whose variance is estimated at zero.

    At zero the delta method gives a variance no error, so every contrast would have the degrees of
    freedom of the rows. The contrasts that rest on the groups are those whose variances grow when
    θ moves to `first_theta`. On the axes that diagonalise both covariances, each gets the error of
    a variance on 2 (G - p) degrees of freedom, times the share of it that the groups would then
    make. G - p would be too cautious, since the bound at zero has raised the variance already.
    """
    problem = laplace.problem
    random = problem.random
    theta = problem.split(params).theta
    pairs = zip(random.components, random.covariances(theta), strict=True)
    at_zero = [component for component, covariance in pairs if not covariance.any()]
    if not at_zero:
        return sensitivities
    fewest = min(at_zero, key=lambda component: random.terms[component.term].n_levels)
    n_groups = random.terms[fewest.term].n_levels
    covariance = sensitivities[0]
    if n_groups - len(covariance) >= _SCANT_DF or not len(covariance):
        return sensitivities

    moved = params.copy()
    positions = np.flatnonzero(np.isin(random.entries[0], fewest.slots))
    moved[positions] = first_theta[positions]
    there = replace(laplace)
    if math.isinf(there.evaluate(moved, Curvature.NONE).deviance):
        return sensitivities
    assert there.latest is not None
    assert laplace.latest is not None
    information = there.latest.information.reduced().matrix / laplace.latest.dispersion
    root = np.linalg.cholesky(covariance)
    kept, axes = eigh(root.T @ information @ root)
    shares = np.maximum(1 - kept, 0)
    if shares.max() < _LEAST_INFLATION:
        return sensitivities
    shares /= shares.max()
    if n_groups - shares.sum() >= _SCANT_DF:
        return sensitivities

    df = 2 * max(n_groups - shares.sum(), 1)
    if not problem.reml:
        df += shares.sum()  # maximum likelihood counts the coefficients' too
    of_rows = math.sqrt(2 / laplace.latest.df_resid)  # the relative error that is there already
    loadings = root @ axes * np.sqrt(shares * max(math.sqrt(2 / df) - of_rows, 0))
    sensitivities = sensitivities.copy()
    sensitivities[1] += loadings @ loadings.T
    return sensitivities


def widened(matrices: Floats, chosen: Mask) -> Floats:
    """Give matrices among some `chosen` coefficients rows and columns of zeros for the others."""
    places = np.flatnonzero(chosen)
    wide = np.zeros((len(matrices), len(chosen), len(chosen)))
    wide[:, places[:, None], places] = matrices
    return wide


def _restricted(fitted: Laplace, modes: Modes, integrated: Mask) -> tuple[Laplace, Floats]:
    """Return REML's objective and its ψ at the maximum likelihood estimates.

    The `integrated` coefficients become inner. A linear term f (see `modes.py`) keeps them at their
    estimates, from which they would otherwise move to their joint modes.
    """
    is_inner = modes.problem.is_inner | integrated
    problem = replace(modes.problem, is_inner=is_inner, reml=True, constraints=None)
    outer, start, linear_term = modes.held_in(problem)
    quadrature = None if fitted.quadrature and is_nearly_normal(modes) else fitted.quadrature
    # Random effects without nodes have entries in f. These scale with Λ, since the effects are
    # spherical, so f cannot then be held constant while θ moves.
    n_with_nodes = 0 if quadrature is None else len(quadrature.nesting.groupings)
    has_effects_without_nodes = n_with_nodes < len(problem.random.effects.groupings)
    holds_linear_term = modes.absorbed is not None or not has_effects_without_nodes
    return Laplace(
        problem, start, None, linear_term, quadrature, holds_linear_term
    ), np.concatenate(outer)


def _are_close(ml_modes: Modes, restricted: Modes) -> bool:
    """Say whether REML raises no variance, of any combination of effects, enough to matter."""
    random = ml_modes.problem.random
    before, after = (random.factor(modes.outer.theta) for modes in (ml_modes, restricted))
    allowed = (1 + _LEAST_INFLATION) * ml_modes.dispersion * before @ before.T
    return bool(np.linalg.eigvalsh(allowed - restricted.dispersion * after @ after.T)[0] >= 0)


def _added_covariance_root(ml_modes: Modes, restricted: Floats, placement: Placement) -> Floats:
    """Return R, where RᵀR is the positive part of Cᵣ - φK(θ̂)⁻¹ and `restricted` is Cᵣ.

    R extends to the effects, whose modes move by -G dβ when the coefficients move by dβ. The two
    cancel in a prediction for a well-observed group, which so stays as certain as it was.
    """
    problem = ml_modes.problem
    factor = ml_modes.information.factorise()
    information = ml_modes.information.reduced().matrix / ml_modes.dispersion
    root = np.linalg.cholesky(information)
    ratios, axes = eigh(root.T @ restricted @ root)
    is_kept = ratios > 1
    of_inner = np.linalg.solve(root.T, axes[:, is_kept] * np.sqrt(ratios[is_kept] - 1))
    of_fixed = np.eye(len(problem.is_inner))[:, problem.is_inner] @ of_inner
    loadings = problem.effects.loadings(problem.random.factor(ml_modes.outer.theta))
    return placement.coefs(np.vstack([of_fixed, -factor.slopes @ of_inner]), loadings).T
