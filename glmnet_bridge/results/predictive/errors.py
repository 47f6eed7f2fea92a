"""What a fit does not know of some rows' linear predictors: its covariance, and draws of it.

The errors are normal, as in a confidence interval. A network is linearised in its weights, or
varies as its replicates do. A penalised fit has none, and its `Calibration` stands in for them.
"""

import math
from dataclasses import replace
from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.mixed_network import fixed_part
from glmnet_bridge.inference.covariance.base import Inference
from glmnet_bridge.inference.predictive.mixture import feasible
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.normal_draws import Sampler, normal_sampler
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear import LinearPart
from glmnet_bridge.results.parts.network.part import NetworkPart
from glmnet_bridge.supported.features import Feature

#: A log odds or a log shape with a larger standard error is near a limit, where its likelihood is
#: flat on one side alone. A normal error would then make the opposite limit likely.
_LARGEST_ERROR = 2.0
_STEP = 1e-4  # of the weights' error, over which a network is linear


def has_errors(fit: FittedModel) -> bool:
    """Say whether a fit's parameters have standard errors."""
    inference = fit._inference
    if inference.covariance is None:
        return bool(inference.replicates)
    return not np.isnan(inference.covariance.diagonal()).all()


def with_model_based_errors(fit: FittedModel) -> FittedModel:
    """Return a fit whose covariance covers any absorbed effects, as a robust one does not."""
    if not fit._has(Feature.ABSORBED_EFFECTS):
        return fit
    linear = fit._part(LinearPart)
    if linear.cov_type == "nonrobust":
        return fit
    options = replace(linear.options, cov_type="nonrobust", use_t=None)
    plain = replace(fit, _main=replace(linear, options=options))
    statistics: dict[str, object] = {"pearson_chi2": fit._pearson_chi2}
    if fit._spec.is_survey:  # whose degrees of freedom are its design's
        statistics["sandwich"] = linear.sandwich(fit)
        statistics["inference"] = Inference(linear.estimate.inverse_information.scaled(fit.scale))
    return plain._with_cached_statistics(statistics)


def row_covariances(fit: FittedModel, design: Design) -> tuple[Floats, Floats]:
    """Return the covariance of each row's linear predictors, and its degrees of freedom."""
    width = len(fit.family.predictors)
    covariances = np.zeros((design.n_rows, width, width))
    if not has_errors(fit):
        return covariances, np.full(design.n_rows, math.inf)
    if width == 1:
        variances, dfs = fit._errors_of_linear_predictor(design)
        covariances[:, 0] = variances
    else:
        # The variance of the sum of two predictors gives their covariance.
        pairs = list(combinations(range(width), 2))
        units = np.eye(width)
        sums = np.vstack([units, *(units[j] + units[k] for j, k in pairs)])
        slopes = np.broadcast_to(sums, (design.n_rows, *sums.shape))
        variances, dfs = fit._main.errors_along(fit, design, slopes)
        covariances[:, range(width), range(width)] = variances[:, :width]
        for of_sum, (j, k) in zip(variances[:, width:].T, pairs, strict=True):
            covariance = (of_sum - variances[:, j] - variances[:, k]) / 2
            covariances[:, j, k] = covariances[:, k, j] = covariance
    dfs = np.broadcast_to(dfs, variances.shape)[:, 0]
    return np.nan_to_num(covariances, posinf=0.0, neginf=0.0), np.fmax(dfs, 1.0)


def shrinkages(fit: FittedModel, covariances: Floats) -> Floats:
    """Return the factor by which each row's error in each linear predictor is kept in bounds."""
    sds = np.sqrt(np.abs(np.einsum("ijj->ij", covariances)))
    factors = _LARGEST_ERROR / np.maximum(sds, _LARGEST_ERROR)
    linear = fit._find(LinearPart)
    drifts = linear is not None and linear.estimate.limits is not None
    if fit.family.link.has_units or not drifts:
        factors[:, 0] = 1.0
    return factors


def error_sampler(fit: FittedModel, design: Design) -> Sampler:
    """Return what draws the errors of all the rows together, with a column for each predictor."""
    shape = design.n_rows, len(fit.family.predictors)
    if not has_errors(fit):
        return lambda rng: np.zeros(shape)
    if network := fit._find(NetworkPart):
        samplers = _network_samplers(fit, network, design)
    else:
        assert fit._inference.covariance is not None
        samplers = [_linear_sampler(fit._main.linear_estimate, fit._inference.covariance, design)]
    factors: Floats | float = 1.0
    if fit.family.has_own_columns:
        factors = shrinkages(fit, row_covariances(fit, design)[0])
    return lambda rng: factors * np.nan_to_num(sum(draw(rng).reshape(shape) for draw in samplers))


def eta_for_residuals(fit: FittedModel, rng: np.random.Generator) -> Floats:
    """Return the training rows' linear predictors, with any groups' effects drawn given the data.

    Estimated effects follow their own rows, so residuals about them are too small in small groups.
    About one draw they have the distribution that they have about the true effects (Waagepetersen
    2006, A simulation-based goodness-of-fit test for random effects in generalized linear mixed
    models).
    """
    if not fit._spec.layout.grouped or fit._has(Feature.MATCHED_SETS):
        return fit._eta
    estimate = fit._main.linear_estimate
    covariance = estimate.inverse_information
    if not fit._has(Feature.NETWORK):  # beside which it has the dispersion already
        covariance = covariance.scaled(fit.scale)
    errors = _linear_sampler(estimate, covariance, fit._rows().frame.design)(rng)
    eta = fit._eta.reshape(len(errors), -1)
    errors = errors.reshape(eta.shape)
    if fit.family.has_own_columns:
        errors *= shrinkages(fit, row_covariances(fit, fit._rows().frame.design)[0])
    drawn = feasible(fit.family, eta + errors)
    return np.where(np.isfinite(fit._eta), drawn, fit._eta)


def _linear_sampler(estimate: Estimate, covariance: Covariance, design: Design) -> Sampler:
    draw = normal_sampler(covariance)
    return lambda rng: replace(estimate.linear, params=draw(rng)).linear_predictor(design, None)


def _network_samplers(fit: FittedModel, part: NetworkPart, design: Design) -> list[Sampler]:
    """Return a sampler for each independent source of a network's error."""
    inference = fit._inference
    samplers = []
    if part.groups is not None:
        linear = part.groups.linear
        samplers.append(_linear_sampler(linear, linear.inverse_information, design))
    if inference.replicates:
        etas = [replicate.linear_predictor(design, None) for replicate in inference.replicates]
        return [*samplers, _spread_sampler(etas, inference.inflation)]

    network = part.single.network
    inputs = network.scaling.inputs(fixed_part(design, fit._spec) if part.groups else design)
    assert inference.covariance is not None
    draw_weights = normal_sampler(inference.covariance)
    at_estimate = network.on_inputs(inputs, None)

    def around_optimum(rng: np.random.Generator) -> Floats:
        errors = draw_weights(rng)
        moved = replace(network, params=network.params + _STEP * errors)
        change = (moved.on_inputs(inputs, None) - at_estimate) / _STEP
        if part.groups is None or (undone := part.groups.undone) is None:
            return change
        predictor = part.groups.linear.linear
        coefs = np.zeros(len(predictor.params))
        coefs[undone.places] = undone.slopes @ errors
        return change - replace(predictor, params=coefs).linear_predictor(design, None)

    samplers.append(around_optimum)
    restarts = [replace(network, params=params) for params in part.single.restart_params]
    if len(restarts) > 1:
        samplers.append(_spread_sampler([each.on_inputs(inputs, None) for each in restarts], 1.0))
    return samplers


def _spread_sampler(etas: list[Floats], inflation: float) -> Sampler:
    """Draw with the covariance that some predictors have among themselves, times `inflation`."""
    deviations = (etas - np.mean(etas, axis=0)) * math.sqrt(inflation / (len(etas) - 1))
    return lambda rng: np.tensordot(rng.standard_normal(len(deviations)), deviations, 1)
