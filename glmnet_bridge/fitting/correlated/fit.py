"""From the fit of independent rows to that of rows which are correlated within subjects.

The first fit has settled the aliased columns, any separation and any shape parameter. A Gaussian
response under the identity link then goes to `reml.py`, and any other to `gee.py`.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.correlated.gee import solve_equations
from glmnet_bridge.fitting.correlated.reml import fit_gaussian
from glmnet_bridge.fitting.correlated.rows import (
    MOST_VISITS,
    by_subject,
    checked_visits,
    simpler_structures,
)
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import deviance_of
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.visits import CorrelationCall
from glmnet_bridge.likelihoods.correlations import STRUCTURES, Subjects, Unstructured
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import DenseCovariance, require_dense
from glmnet_bridge.linalg.observations import Observations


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
    is_estimated : bool
        False if GEE found no valid correlation, and so worked with none.
    """

    structure: str
    value: Floats
    errors: GaussianErrors | None = None
    is_estimated: bool = True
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
    working = unseparated(rows, independent).rebased(independent.basis)
    fit = _by_likelihood if family.is_least_squares else _by_equations
    estimate, dependence = fit(working, independent, family, call, len(visits), options)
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
    start: Estimate,
    family: Family,
    call: CorrelationCall,
    n_visits: int,
    options: GLMOptions,
) -> tuple[Estimate, Dependence]:
    fit = fit_gaussian(rows, start.coefs, call.structure, n_visits, options.reml, options.control)
    if fit is None:
        raise _unidentified(call, Subjects.of(rows.response))
    estimate = replace(
        start,
        linear=replace(start.linear, params=fit.coefs),
        inverse_information=DenseCovariance(fit.sensitivities[0] / fit.dispersion),
        status=fit.solution.status,
        history=fit.solution.history,
    )
    errors = GaussianErrors(
        dispersion=fit.dispersion,
        dispersion_df=fit.dispersion_df,
        llf=fit.llf + options.reml * _logdet_to_original(start.basis),
        n_parameters=start.rank + fit.correlation.n_parameters,
        sensitivities=fit.sensitivities,
    )
    return estimate, Dependence(call.structure, fit.correlation.value, errors)


def _by_equations(
    rows: Observations,
    start: Estimate,
    family: Family,
    call: CorrelationCall,
    n_visits: int,
    options: GLMOptions,
) -> tuple[Estimate, Dependence]:
    kind = STRUCTURES[call.structure]
    fit = solve_equations(rows, family, start.coefs, kind, n_visits, options.control)
    if fit is not None:
        estimate = replace(
            start,
            linear=replace(start.linear, params=fit.coefs),
            inverse_information=fit.inverse_information,
            status=fit.status,
            history=fit.history,
        )
        return estimate, Dependence(call.structure, fit.correlation.value)
    if options.cov_type == "nonrobust":
        raise DataError(
            f"The residuals give no valid correlation for {call}, on which cov_type='nonrobust' "
            "would rest. Leave cov_type= out."
        )
    # Robust errors hold under any working correlation, and so under none.
    estimate = replace(
        start, inverse_information=DenseCovariance(start.inverse_information.dense())
    )
    none = np.eye(n_visits) if kind is Unstructured else np.zeros(())
    return estimate, Dependence(call.structure, none, is_estimated=False)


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
