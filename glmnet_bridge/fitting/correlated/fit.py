"""From the fit of independent rows to that of rows which are correlated within subjects.

The first fit has settled the aliased columns, any separation and any shape parameter. A Gaussian
response under the identity link then goes to `reml.py`, and any other to `gee.py`. Either
chooses the smoothness of any curves again, by `smoothness.py`.

GEE holds that shape, such as θ or a Tweedie power, fixed. The coefficients of a ``dispersion=``
weight the rows, and have robust standard errors of their own.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.correlated.gee import Equations
from glmnet_bridge.fitting.correlated.reml import GaussianFit, fit_gaussian
from glmnet_bridge.fitting.correlated.rows import (
    MOST_VISITS,
    by_subject,
    checked_visits,
    simpler_structures,
)
from glmnet_bridge.fitting.correlated.smoothness import Smoothness
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.visits import CorrelationCall
from glmnet_bridge.likelihoods.correlated import CorrelatedRows
from glmnet_bridge.likelihoods.correlations import STRUCTURES, Subjects, Unstructured
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import DenseCovariance, require_dense
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Evaluation

_SETTLED = 1e-9  # a change in the restricted log-likelihood


class GaussianErrors(NamedTuple):
    """What the likelihood of a Gaussian model gives. See `GaussianFit` for the fields."""

    dispersion: float
    dispersion_df: float
    llf: float
    n_parameters: float
    sensitivities: Floats


class Dependence(NamedTuple):
    """What a fit found of the correlation within subjects.

    Attributes
    ----------
    structure, value
        The name and the value of the `Correlation`.
    visits : tuple
        The labels of an unstructured matrix's rows.
    schedule : tuple
        The visits among which AR(1) counted its lags. It is empty if they are so many that they
        may be the subjects' own times, which a saved file should not hold.
    errors : GaussianErrors or None
        None for GEE, which has no likelihood.
    """

    structure: str
    value: Floats
    errors: GaussianErrors | None = None
    visits: tuple[Label, ...] = ()
    schedule: tuple[Label, ...] = ()
    n_subjects: int = 0


def fit_correlated(
    frame: ModelFrame, independent: Estimate, family: Family, options: GLMOptions
) -> tuple[Estimate, Dependence]:
    assert options.correlation is not None
    call = CorrelationCall.of(options.correlation, frame.spec.arguments)
    rows = by_subject(frame, call.structure)
    subjects = Subjects.of(rows.response)
    visits = checked_visits(frame, subjects, call)
    require_dense(len(independent.coefs), f"Merge levels, or leave {call} out.")
    if independent.on_boundary:
        raise DataError(
            f"Some fitted means are at the limit of the {family.link.name} link, where {call} has "
            "no solution. Use the family's default link or, for risk ratios, family='poisson'."
        )
    terms = Terms.of(frame.spec)
    _refuse_unsolvable(frame, independent, call, options)
    working = unseparated(rows, independent).rebased(independent.basis)
    fit = _by_likelihood if family.is_least_squares else _by_equations
    estimate, dependence = fit(working, terms, independent, family, call, len(visits), options)
    # The deviance stays that of the rows' own means, and a shape's error assumed independence.
    estimate = replace(
        estimate,
        deviance=deviance_of(frame.observations, family, estimate),
        shape_error=None if estimate.shape_error is None else math.nan,
    )
    if call.structure == Unstructured.name:
        dependence = dependence._replace(visits=visits)
    elif len(visits) <= MOST_VISITS:
        dependence = dependence._replace(schedule=visits)
    return estimate, dependence._replace(n_subjects=len(subjects.starts))


def _refuse_unsolvable(
    frame: ModelFrame, independent: Estimate, call: CorrelationCall, options: GLMOptions
) -> None:
    layout = frame.spec.layout
    way_out = f"pass cluster={call.subject!r} in place of correlation=."
    if layout.owners is None:
        return
    if options.cov_type == "nonrobust":
        raise ValueError(
            f"{call} does not say how the dispersion's estimating equations are correlated, so "
            "the standard errors must be robust. Leave cov_type= out."
        )
    if (np.asarray(layout.owners)[independent.separated] == 0).any():
        raise DataError(
            f"Separation: some coefficients of the mean have no finite estimate, so {call} has no "
            "solution. Merge levels whose responses all lie at one limit, such as all 0, or "
            f"{way_out}"
        )


def unseparated(rows: Observations, estimate: Estimate) -> Observations:
    """Leave out the rows that a separation fits exactly, which have no residuals to correlate."""
    if estimate.separation is None:
        return rows
    is_finite = np.isfinite(estimate.linear_predictor(rows.design, rows.offset))
    if not is_finite.any():
        raise DataError(
            "Separation: the terms fit every row exactly, so there are no finite estimates, and no "
            "residuals to correlate. Use fewer terms."
        )
    return rows.take(np.flatnonzero(is_finite))


def _by_likelihood(
    rows: Observations,
    terms: Terms,
    start: Estimate,
    family: Family,
    call: CorrelationCall,
    n_visits: int,
    options: GLMOptions,
) -> tuple[Estimate, Dependence]:
    def fit_under(precisions: Floats) -> GaussianFit:
        settings = call.structure, n_visits, options.reml, options.control
        fit = fit_gaussian(rows, start.coefs, *settings, precisions)
        if fit is None:
            raise _unidentified(call, Subjects.of(rows.response))
        return fit

    smoothness = Smoothness(terms, start, rows.n_rows)
    fit = fit_under(_first_precisions(start, rows))
    while not smoothness.is_held:
        likelihood = CorrelatedRows(family, fit.correlation)
        row_terms = likelihood.evaluate(rows.linear_predictor(fit.coefs), rows.response)
        score = rows.design.transpose_matvec(row_terms.score)
        information = row_terms.curvature.gram(rows.design)
        smoothness.update(fit.coefs, Evaluation(row_terms.deviance.sum(), score, information))
        before = fit
        fit = fit_under(smoothness.penalty / before.dispersion)
        if abs(fit.llf - before.llf) < _SETTLED:
            break

    inverse = DenseCovariance(fit.sensitivities[0] / fit.dispersion)
    estimate = replace(
        start,
        linear=replace(start.linear, params=fit.coefs),
        inverse_information=inverse,
        status=fit.solution.status,
        history=fit.solution.history,
        smoothing=smoothness.smoothing(inverse),
    )
    n_coefs = start.rank - np.count_nonzero(smoothness.penalty)
    errors = GaussianErrors(
        dispersion=fit.dispersion,
        dispersion_df=fit.dispersion_df,
        llf=fit.llf + options.reml * _logdet_to_original(start.basis),
        n_parameters=int(n_coefs) + smoothness.n_parameters + fit.correlation.n_parameters,
        sensitivities=fit.sensitivities,
    )
    return estimate, Dependence(call.structure, fit.correlation.value, errors)


def _first_precisions(independent: Estimate, rows: Observations) -> Floats:
    """Return the prior precisions that the fit of independent rows gave any curves."""
    if independent.smoothing is None or not independent.deviance > 0:
        return np.zeros(len(independent.coefs))
    return independent.smoothing.penalty * rows.n_rows / independent.deviance


def _by_equations(
    rows: Observations,
    terms: Terms,
    start: Estimate,
    family: Family,
    call: CorrelationCall,
    n_visits: int,
    options: GLMOptions,
) -> tuple[Estimate, Dependence]:
    kind = STRUCTURES[call.structure]
    equations = Equations(rows, family, start, kind, n_visits, options.control)
    fit = equations.solve(partial(Smoothness, terms, start, rows.n_rows))
    if fit is None:
        raise DataError(
            f"The residuals give no valid correlation for {call}. That happens with too few "
            "subjects, or with a response that hardly varies within them. Pass "
            f"cluster={call.subject!r} in place of correlation=, which is GEE with independence "
            "as the working correlation."
        )
    estimate = replace(
        start,
        linear=replace(start.linear, params=fit.coefs),
        inverse_information=fit.inverse_information,
        status=fit.status,
        history=fit.history,
        smoothing=fit.smoothness.smoothing(fit.inverse_information),
    )
    return estimate, Dependence(call.structure, fit.correlation.value)


def _logdet_to_original(basis: Basis) -> float:
    """Return what REML's likelihood gains in the design's own columns, over the working ones."""
    units = np.eye(len(basis.kept))
    images = np.array([basis.to_original(unit)[basis.kept] for unit in units])
    return float(np.linalg.slogdet(images.reshape(units.shape))[1])


def _unidentified(call: CorrelationCall, subjects: Subjects) -> DataError:
    if call.structure == Unstructured.name:
        return DataError(
            f"The data do not identify the covariance of {call}: the likelihood has no maximum at "
            "which it is positive definite. Either some visits have too few subjects for their "
            f"parameters (the fewest is {np.bincount(subjects.visits).min():,}), or the response "
            "at one visit is constant or follows from the others, as a change from baseline is at "
            f"baseline. {simpler_structures(call)}"
        )
    return DataError(
        f"The data do not identify the correlation of {call}: the likelihood is flat, or highest "
        "at the limit of what a correlation can be. That happens with too few subjects, with the "
        "subjects among the terms, or with a response that does not vary within them. If the "
        f"subjects hardly differ, write (1 | {call.subject}) in place of correlation=."
    )
