"""Where a linear predictor's `Inference` is built: its covariance and degrees of freedom."""

import math

import numpy as np

from glmnet_bridge.fitting.correlated.fit import GaussianErrors
from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.covariance.kenward_roger import KenwardRoger
from glmnet_bridge.inference.covariance.robust import CLUSTER_POWERS, Sandwich
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear_sandwich import linear_sandwich
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.supported.features import Feature


def linear_inference(
    fit: FittedModel, estimate: Estimate, options: GLMOptions, sandwich: Sandwich | None
) -> Inference:
    """Return the inference on the working coefficients, which is robust if given a `sandwich`."""
    if sandwich is not None:
        return _robust(fit, estimate, options, sandwich)
    covariance = estimate.inverse_information.scaled(fit.scale)
    if random_effects := fit._find(RandomEffectsPart):
        return inference_with_random_effects(fit, estimate, covariance, random_effects.variances)
    if fit._has(Feature.CORRELATION) and options.use_t is False:
        return Inference(covariance)
    if isinstance(errors := fit._marginal, GaussianErrors):
        rule = KenwardRoger(errors.sensitivities, np.arange(len(estimate.coefs)))
        return Inference(covariance, fit.df_resid, rule)
    uses_t = fit.family.estimates_scale or options.use_t
    return Inference(covariance, fit.df_resid if uses_t else math.inf)


def inference_with_random_effects(
    fit: FittedModel, estimate: Estimate, covariance: Covariance, variances: Variances
) -> Inference:
    if variances.sensitivities is None:
        return Inference(covariance)
    # The fixed columns come first in each set of coefficients.
    sets = np.arange(len(estimate.coefs)).reshape(estimate.linear.n_sets, -1)
    places = sets[:, : variances.sensitivities.shape[1] // len(sets)].ravel()
    default_df = fit.df_resid if fit.family.estimates_scale else math.inf
    rule = Satterthwaite(variances.sensitivities, places, covariance, default_df)
    return Inference(covariance, default_df, rule)


def _robust(
    fit: FittedModel, estimate: Estimate, options: GLMOptions, sandwich: Sandwich
) -> Inference:
    if options.use_t is False:
        return Inference(sandwich.covariance, sandwich=sandwich)
    if sandwich.rule is not None and sandwich.rule.is_cautious and fit._training is not None:
        # A loaded fit has been given its rows, and so its clusters.
        sandwich = linear_sandwich(fit, estimate, options.cov_type)
    return Inference.robust(sandwich, _robust_df(fit, options, sandwich))


def _robust_df(fit: FittedModel, options: GLMOptions, sandwich: Sandwich) -> float:
    if options.cov_type in CLUSTER_POWERS:
        return sandwich.df
    if options.use_t and options.cov_type.startswith("cluster"):
        return sandwich.df
    uses_t = options.use_t or fit.family.estimates_scale or fit._spec.is_survey
    return fit.df_resid if uses_t else math.inf
