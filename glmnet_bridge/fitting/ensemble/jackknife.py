"""Makes an ensemble's folds vary as a jackknife's should.

Each of the K folds' blends leaves out one group of rows, so their spread could give standard
errors. But folds that are stratified by the response all have the same mean, and shrunken levels
vary less than they err. Both faults lie in the part of a blend's departure that is linear in the
columns.

With I the information of a GLM that has the blend as its offset, Q a ridge, and sₖ the score of
fold k's rows, one Newton step estimates that part as

    δₖ = K / (K - 1) × (I + Q)⁻¹ (s̄ - sₖ).

Fold k's correction is δₖ under unstratified folds and a looser ridge, less δₖ as it was fitted.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.ensemble.linear import ShrunkGLM
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.blend import Blend

_HOLDING = 1e6  # times a coefficient's information: a ridge that keeps it still


def with_corrections(
    blend: Blend, eta: Floats, rows: Observations, family: Family, glm: ShrunkGLM, folds: Folds
) -> Blend:
    """Return the blend with each fold's correction, as coefficients in the GLM's basis.

    `eta` is its linear predictor on the `rows`.
    """
    linear = glm.predictor
    zeros = np.zeros_like(linear.params)
    likelihood = family.joint_likelihood
    at_blend = replace(likelihood.identifiable(rows).rebased(linear.basis), offset=eta)
    information = linear.evaluate(at_blend, likelihood, zeros, Curvature.EXPECTED).matrix

    def departures(split: Folds, penalty: Ridge) -> Floats:
        """Return δₖ, with a row for each fold."""
        n_folds = split.n_folds
        factor = penalty.added_to(information).least_damped()

        def step_of(fold: int) -> Floats:
            fold_rows = fold_of(at_blend, split, fold, held_out=True)
            return factor.solve(linear.evaluate(fold_rows, likelihood, zeros, Curvature.NONE).score)

        steps = np.array([step_of(fold) for fold in range(n_folds)])
        return n_folds / (n_folds - 1) * (steps.mean(axis=0) - steps)

    wanted = departures(folds._replace(stratify=False), glm.looser)
    fitted_penalty = glm.penalty
    if glm.bounds is not None:  # a coefficient on its bound did not vary, though it may well err
        holding = _HOLDING * information.diagonal() * glm.bounds.reached(linear.params)
        fitted_penalty = Ridge(glm.penalty.quadratic + holding)
    as_fitted = departures(folds, fitted_penalty)
    return replace(blend, corrections=wanted - as_fitted)
