"""Residuals, likelihoods and KL divergences: how well any model fits its rows."""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.dispersion import likeliest_dispersion
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.null import deviance_of_offset, intercept_only
from glmnet_bridge.fitting.shape import shape_likelihood, with_first_shape
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Dataset, Observations, add_offset
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.predictors.base import FittedPredictor


class Goodness(NamedTuple):
    """The sums over rows that a summary shows beside the deviance. `kl` is at unit dispersion."""

    null_deviance: float
    llf: float
    llnull: float
    kl: float


class ResponseTotals(NamedTuple):
    """The weighted sums of the response and its fitted mean, and the rows that are not 0 or 1."""

    observed: float
    fitted: float
    n_not_binary: float


def response_totals(part: Observations, family: Family, predictor: FittedPredictor) -> Floats:
    means = family.mean(predictor.linear_predictor(part.design, part.offset))
    weights = part.weights_or_ones()
    not_binary = (part.y != 0) & (part.y != 1)
    return np.array([weights @ part.y, weights @ means, np.count_nonzero(not_binary)])


def residuals(part: Observations, family: Family, eta: Floats, kind: str) -> Floats:
    """Return the "response", "pearson", "deviance" or "working" residuals."""
    gap, variance = family.residual_and_variance(part.y, eta, part.weights)
    if kind == "response":
        return gap
    if kind == "deviance":
        deviance = family.row_terms(part.y, eta, part.prior_weights(), Curvature.NONE).deviance
        return np.sign(gap) * np.sqrt(deviance)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if kind == "working":
            return gap / family.link.inverse_derivative(eta)
        return np.where(gap == 0, 0.0, gap * np.sqrt(part.prior_weights() / variance))


def kl_terms(part: Observations, family: Family, eta: Floats) -> Floats:
    """Return each row's share of KL(saturated ‖ fitted), at unit dispersion."""
    return family.given_sizes(part.sizes).kl_by_row(part.y, eta, part.weights_or_ones())


def pearson_chi2(part: Observations, family: Family, predictor: FittedPredictor) -> float:
    eta = predictor.linear_predictor(part.design, part.offset)

    def add_chunk(at: slice) -> float:
        weights = None if part.weights is None else part.weights[at]
        return family.pearson_statistic(part.y[at], eta[at], weights)

    return sum_over(add_chunk, part.design.chunks)


def measure(
    data: Dataset, family: Family, predictor: FittedPredictor, deviance: float, null: float
) -> Goodness:
    llf, llnull = (
        log_likelihood(data, family, model_deviance) for model_deviance in (deviance, null)
    )
    return Goodness(null, llf, llnull, data.total(_kl, family, predictor))


def _kl(part: Observations, family: Family, predictor: FittedPredictor) -> float:
    return float(kl_terms(part, family, predictor.linear_predictor(part.design, part.offset)).sum())


def null_kl(
    data: Dataset, family: Family, predictor: FittedPredictor, has_intercept: bool
) -> float:
    """Return the KL divergence of the null model's means, at each row's fitted dispersion."""
    intercepts = np.zeros(len(family.predictors))
    if has_intercept:
        null_estimate, _ = estimate_glm(data.apply(intercept_only), 1, 0, family)
        intercepts = null_estimate.basis.to_original(null_estimate.coefs)
    return data.total(_kl_of_intercepts, family, predictor, intercepts)


def _kl_of_intercepts(
    part: Observations, family: Family, predictor: FittedPredictor, intercepts: Floats
) -> float:
    eta = add_offset(np.tile(intercepts, (part.n_rows, 1)), part.offset)
    of_spread = slice(family.dispersion_predictor, None)
    eta[:, of_spread] = predictor.linear_predictor(part.design, part.offset)[:, of_spread]
    return float(kl_terms(part, family, eta).sum())


def null_log_likelihood_of_shape(data: Dataset, free: Family, has_intercept: bool) -> float:
    """Return the log-likelihood of the null model, at a shape of its own."""
    rows = data.apply(intercept_only)
    if has_intercept:
        null_estimate, family = estimate_glm(rows, 1, 0, free)
        return log_likelihood(data, family, null_estimate.deviance)
    family = with_first_shape(free)
    if math.isfinite(data.total(deviance_of_offset, family)):
        family, _ = shape_likelihood(rows, family).maximise(np.zeros(1), family)
    return log_likelihood(data, family, data.total(deviance_of_offset, family))


def log_likelihood(data: Dataset, family: Family, deviance: float) -> float:
    """Return the log-likelihood of a fit with this deviance, which also sets any dispersion."""
    dispersion = deviance / data.total(_dispersion_count, family) if family.estimates_scale else 1.0
    if not 0 < dispersion < math.inf:
        limit = math.inf if dispersion == 0 else -math.inf
        return math.nan if math.isnan(data.total(_saturated, family, 1.0)) else limit
    if not family.deviance_gives_dispersion:
        dispersion = likeliest_dispersion(data, family, deviance, dispersion)
    return data.total(_saturated, family, dispersion) - deviance / (2 * dispersion)


def _dispersion_count(part: Observations, family: Family) -> float:
    return float(part.frequencies_or_ones().dot(family.likelihood_weights(part.prior_weights())))


def _saturated(part: Observations, family: Family, dispersion: float) -> float:
    weights = part.prior_weights()
    repeats = part.frequencies_or_ones()
    if part.trials is not None:  # weights then repeat whole groups, as in R
        repeats = repeats * weights / part.trials
        weights = part.trials
    return float(repeats.dot(family.saturated_log_likelihood(part.y, weights, dispersion)))
