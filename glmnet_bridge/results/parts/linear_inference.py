"""Where a linear predictor's `Inference` is built: its covariance and degrees of freedom."""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.inference.covariance.absorbed_df import AbsorbedDf
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.robust import CLUSTER_POWERS, Sandwich
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear_sandwich import linear_sandwich
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart


def linear_inference(
    fit: FittedModel, estimate: Estimate, options: GLMOptions, sandwich: Sandwich | None
) -> Inference:
    """Return the inference on the working coefficients, which is robust if given a `sandwich`."""
    if sandwich is not None:
        return _robust(fit, estimate, options, sandwich)
    covariance = estimate.inverse_information.scaled(fit.scale)
    if random_effects := fit._find(RandomEffectsPart):
        return inference_with_random_effects(fit, estimate, covariance, random_effects.variances)
    uses_t = fit.family.estimates_scale if options.use_t is None else options.use_t
    inference = Inference(covariance, fit.df_resid if uses_t else math.inf)
    for part in fit._others:
        inference = part.amend_inference(fit, inference)
    return inference


def inference_with_random_effects(
    fit: FittedModel, estimate: Estimate, covariance: Covariance, variances: Variances
) -> Inference:
    if variances.sensitivities is None:
        return Inference(covariance)
    # The fixed columns come first in each set of coefficients.
    sets = np.arange(len(estimate.coefs)).reshape(estimate.linear.n_sets, -1)
    places = sets[:, : variances.sensitivities.shape[1] // len(sets)].ravel()
    default_df = fit.df_resid if fit.family.estimates_scale else math.inf
    layout = fit._spec.layout
    absorbed = None
    if layout.absorbed and len(sets) == 1 and variances.changes is not None:
        of_terms = [
            estimate.working_positions(np.array(term.positions)).reshape(-1, term.n_levels)
            for term in layout.random
        ]
        priors = variances.covariances
        given = (
            _given_variances(covariance, variances) if fit.family.is_least_squares else covariance
        )
        absorbed = AbsorbedDf(given, of_terms, priors, variances.changes, default_df)
    rule = Satterthwaite(variances.sensitivities, places, covariance, default_df, absorbed)
    return Inference(covariance, default_df, rule)


def _given_variances(covariance: Covariance, variances: Variances) -> Covariance:
    """Drop the last loadings of a linear mixed model: those for the errors of its variances."""
    assert variances.sensitivities is not None
    if not isinstance(covariance, CrossedCovariance) or variances.restricted_sds is not None:
        return covariance
    n_errors = len(variances.sensitivities) - 2  # see `sensitivities_at`
    core = covariance.low_rank.core.copy()
    core[len(core) - n_errors :] = 0
    return replace(covariance, low_rank=replace(covariance.low_rank, core=core))


def _robust(
    fit: FittedModel, estimate: Estimate, options: GLMOptions, sandwich: Sandwich
) -> Inference:
    if options.use_t is False:
        return Inference(sandwich.covariance, sandwich=sandwich)
    if sandwich.rule is not None and sandwich.rule.is_cautious and fit._training is not None:
        # A loaded fit has been given its rows, and so its clusters.
        sandwich = linear_sandwich(fit, estimate, options)
    first = fit.family.dispersion_predictor
    if first is not None and options.cov_type in CLUSTER_POWERS and sandwich.rule is not None:
        owners = fit._spec.layout.owners
        assert owners is not None
        rule = sandwich.rule._replace(of_dispersion=owners[estimate.basis.kept] >= first)
        sandwich = sandwich._replace(rule=rule)
    return Inference.robust(sandwich, _robust_df(fit, options, sandwich))


def _robust_df(fit: FittedModel, options: GLMOptions, sandwich: Sandwich) -> float:
    if options.cov_type in CLUSTER_POWERS:
        return sandwich.df
    if options.use_t and options.cov_type.startswith("cluster"):
        return sandwich.df
    uses_t = options.use_t or fit.family.estimates_scale or fit._spec.is_survey
    return fit.df_resid if uses_t else math.inf
