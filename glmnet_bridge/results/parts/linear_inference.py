"""Where a linear predictor's `Inference` is built: its covariance and degrees of freedom."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.fitting.matched import fitted_family, fitted_rows
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.leverage import glm_scores
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.likelihoods.matched import MatchedSets
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance, LowRankCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.supported.features import Feature


def linear_inference(
    fit: FittedModel, estimate: Estimate, options: GLMOptions, sandwich: Sandwich | None
) -> Inference:
    """Return the inference on the working coefficients, which is robust if given a `sandwich`."""
    if sandwich is not None:
        return Inference.robust(sandwich, _robust_df(fit, options, sandwich))
    covariance = estimate.inverse_information.scaled(fit.scale)
    if random_effects := fit._find(RandomEffectsPart):
        return _with_random_effects(fit, estimate, covariance, random_effects.variances)
    return Inference(covariance, fit.df_resid if fit.family.estimates_scale else math.inf)


def _with_random_effects(
    fit: FittedModel, estimate: Estimate, covariance: Covariance, variances: Variances
) -> Inference:
    if variances.sensitivities is None:
        return Inference(covariance)
    # The fixed columns come first in each set of coefficients.
    sets = np.arange(len(estimate.coefs)).reshape(estimate.linear.n_sets, -1)
    places = sets[:, : variances.sensitivities.shape[1] // len(sets)].ravel()
    default_df = fit.df_resid if fit.family.estimates_scale else math.inf
    return Inference(covariance, default_df, Satterthwaite(variances.sensitivities, places))


def _robust_df(fit: FittedModel, options: GLMOptions, sandwich: Sandwich) -> float:
    if options.use_t is False:
        return math.inf
    if options.use_t and options.cov_type.startswith("cluster"):
        return sandwich.df
    uses_t = options.use_t or fit.family.estimates_scale or fit._spec.is_survey
    return fit.df_resid if uses_t else math.inf


def identifiable_rows(fit: FittedModel) -> Dataset:
    """Return the rows as the fitter read them: of matched sets, only what varies within sets."""
    training = fit._rows()
    if not fit._has(Feature.MATCHED_SETS):
        return training.data
    likelihood = fitted_family(fit._spec, fit.family).joint_likelihood
    return fitted_rows(training).data.apply(likelihood.identifiable, fit._spec.layout.n_fixed)


def linear_sandwich(fit: FittedModel, estimate: Estimate, cov_type: str) -> Sandwich:
    if fit._has(Feature.ABSORBED_EFFECTS):
        return _beside_absorbed_effects(fit, estimate, cov_type)
    rows = identifiable_rows(fit)
    bread = estimate.inverse_information
    if fit._has(Feature.MATCHED_SETS):
        nobs: float = rows.n_rows
        scorer = partial(_scores_in_sets, estimate=estimate)
    else:
        nobs = fit.nobs
        needs_leverages = cov_type in robust.LEVERAGE_POWERS
        scorer = partial(
            glm_scores, family=fit.family, estimate=estimate, with_leverages=needs_leverages
        )
    sandwich = robust.sandwich(rows, scorer, bread, cov_type, nobs, estimate.edf)
    if estimate.smoothing is None:
        return sandwich
    # The posterior covariance has a part for the smoothing bias, which the sandwich needs too.
    penalty = estimate.smoothing.penalty
    penalised = np.flatnonzero(penalty)
    bias = bread.columns(penalised) * np.sqrt(fit.scale * penalty[penalised])
    return sandwich._replace(covariance=sandwich.covariance.plus_outer(bias))


def _scores_in_sets(part: Observations, estimate: Estimate) -> robust.Scores:
    eta = estimate.linear_predictor(part.design, part.offset)
    scores = MatchedSets().unit_scores(eta, part.response).scores
    return robust.Scores(part.design.rebased(estimate.basis), scores[None])


def _beside_absorbed_effects(fit: FittedModel, estimate: Estimate, cov_type: str) -> Sandwich:
    """Use the columns' residuals from the effects, as Frisch, Waugh and Lovell allow."""
    whole = estimate.inverse_information
    assert isinstance(whole, LowRankCovariance)

    def scorer(part: Observations) -> robust.Scores:
        working, values, _ = glm_scores(part, fit.family, estimate, False)
        pairs = zip(values, np.split(whole.loadings, len(values)), strict=True)
        scores = sum(score[:, None] * working.matvec(loadings.T) for score, loadings in pairs)
        return robust.Scores(Design.from_array(np.asarray(scores)), np.ones((1, part.n_rows)))

    bread = DenseCovariance(whole.core)
    sandwich = robust.sandwich(fit._observations, scorer, bread, cov_type, fit.nobs, estimate.rank)
    covariance = replace(whole.scaled(fit.scale), core=sandwich.covariance.dense())
    return sandwich._replace(covariance=covariance)
