"""Residuals, likelihoods and KL divergences: how well any model of a mean fits its rows."""

import math
from typing import NamedTuple, Protocol

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.estimation.fit import estimate_glm
from glmnet_bridge.estimation.objective import Totals
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.estimation.shape import ShapeLikelihood
from glmnet_bridge.families import Family, Link, NegativeBinomial, Poisson
from glmnet_bridge.linalg.blocks import DenseColumn
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import sum_over
from glmnet_bridge.solvers.control import Control


class Predictor(Protocol):
    """A fitted GLM or network."""

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats: ...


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


def response_totals(part: Observations, family: Family, predictor: Predictor) -> Floats:
    means = family.link.inverse(predictor.linear_predictor(part.design, part.offset))
    weights, not_binary = part.weights_or_ones(), (part.y != 0) & (part.y != 1)
    return np.array([weights @ part.y, weights @ means, np.count_nonzero(not_binary)])


def residuals(part: Observations, family: Family, eta: Floats, kind: str) -> Floats:
    """Return the "response", "pearson", "deviance" or "working" residuals."""
    gap, variance = family._residual_and_variance(part.y, eta, part.weights)
    if kind == "response":
        return gap
    if kind == "deviance":
        deviance = family._row_terms(part.y, eta, part.prior_weights(), 0).deviance
        return np.sign(gap) * np.sqrt(deviance)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if kind == "working":
            return gap / family.link.inverse_derivative(eta)
        return np.where(gap == 0, 0.0, gap * np.sqrt(part.prior_weights() / variance))


def kl_terms(part: Observations, family: Family, eta: Floats) -> Floats:
    """Return each row's share of KL(saturated ‖ fitted), at unit dispersion."""
    return family._kl_terms(part.y, eta, part.weights_or_ones())


def pearson_chi2(part: Observations, family: Family, predictor: Predictor) -> float:
    eta = predictor.linear_predictor(part.design, part.offset)

    def add_chunk(at: slice) -> float:
        weights = None if part.weights is None else part.weights[at]
        gap, variance = family._residual_and_variance(part.y[at], eta[at], weights)
        with np.errstate(divide="ignore", over="ignore"):
            scaled = np.divide(gap, variance, out=np.zeros(len(gap)), where=gap != 0)
        return float(scaled.dot(gap if weights is None else gap * weights))

    return sum_over(add_chunk, part.design.chunks)


def measure(
    data: Dataset,
    family: Family,
    predictor: Predictor,
    deviance: float,
    has_intercept: bool,
    firth: bool = False,
) -> Goodness:
    null = null_deviance(data, family, has_intercept, firth)
    likelihoods = [log_likelihood(data, family, each) for each in (deviance, null)]
    return Goodness(null, likelihoods[0], likelihoods[1], data.total(_kl, family, predictor))


def _kl(part: Observations, family: Family, predictor: Predictor) -> float:
    return float(kl_terms(part, family, predictor.linear_predictor(part.design, part.offset)).sum())


def null_deviance(data: Dataset, family: Family, has_intercept: bool, firth: bool = False) -> float:
    """Return the deviance of the intercept and offset, or as in R of the offset alone."""
    if not has_intercept:
        return data.total(_deviance_of_offset, family)
    if not firth and not data.total(_has_offset):
        mean = data.total(Totals.of).mean
        reachable = np.isfinite(family.link(mean)) or mean == 0
        # A mean this near its limit has lost digits that a linear predictor keeps.
        if reachable and family._mean_range[1] - mean > 1e-4:
            return data.total(_deviance_from, family, mean)
    rows = data.apply(intercept_only)
    return estimate_glm(rows, 1, 0, family, Control(progress=False), firth)[0].deviance


def null_log_likelihood_of_shape(data: Dataset, link: Link, has_intercept: bool) -> float:
    """Return the log-likelihood of the null negative binomial, at a theta of its own."""
    rows = data.apply(intercept_only)
    if has_intercept:
        found, family = estimate_glm(rows, 1, 0, NegativeBinomial(link), Control(progress=False))
        return log_likelihood(data, family, found.deviance)
    theta = math.inf
    if math.isfinite(data.total(_deviance_of_offset, Poisson(link))):
        theta, _ = ShapeLikelihood(rows, link).maximise(np.zeros(1), theta)
    family = NegativeBinomial(link, theta=theta)
    return log_likelihood(data, family, data.total(_deviance_of_offset, family))


def _has_offset(part: Observations) -> int:
    return int(part.offset is not None)


def _deviance_from(part: Observations, family: Family, mean: float) -> float:
    return float(
        part.weights_or_ones().dot(family.unit_deviance(part.y, np.full(part.n_rows, mean)))
    )


def _deviance_of_offset(part: Observations, family: Family) -> float:
    eta = np.zeros(part.n_rows) if part.offset is None else part.offset
    return float(family._row_terms(part.y, eta, part.weights, 0).deviance.sum())


def intercept_only(part: Observations) -> Observations:
    design = Design(part.n_rows, 1, [DenseColumn(0, None)], [])
    return Observations(design, part.y, part.weights, part.offset, frequencies=part.frequencies)


def log_likelihood(data: Dataset, family: Family, deviance: float) -> float:
    """Return the log-likelihood of a fit with this deviance, which also sets any dispersion."""
    dispersion = deviance / data.total(_dispersion_count, family) if family.estimates_scale else 1.0
    if not 0 < dispersion < math.inf:
        limit = math.inf if dispersion == 0 else -math.inf
        return math.nan if math.isnan(data.total(_saturated, family, 1.0)) else limit
    return data.total(_saturated, family, dispersion) - deviance / (2 * dispersion)


def _dispersion_count(part: Observations, family: Family) -> float:
    return float(part.frequencies_or_ones().dot(family._likelihood_weights(part.prior_weights())))


def _saturated(part: Observations, family: Family, dispersion: float) -> float:
    weights, repeats = part.prior_weights(), part.frequencies_or_ones()
    if part.trials is not None:  # weights then repeat whole groups, as in R
        weights, repeats = part.trials, repeats * weights / part.trials
    return float(repeats.dot(family._saturated_log_likelihood(part.y, weights, dispersion)))
