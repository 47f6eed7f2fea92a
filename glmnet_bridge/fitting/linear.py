"""The one fitter of every model whose predictors are linear in its coefficients.

Its terms may be fixed, smooth, absorbed or random (`terms.py`), and it sees the response only
through the family and its likelihood. A fit has up to two stages:

1. Maximum likelihood in whatever has no penalty (`unpenalised.py`). This finds aliased columns,
   settles separation, and estimates any shape parameter. Without penalised terms it is the fit.
2. One search over smoothing parameters, variances and the shape parameter (`marginal/search.py`),
   each step of which fits the coefficients at given penalties.

The bias that absorbed effects cause is then corrected, in families where they cause any.
Rows that are correlated within subjects go on from the first stage in `correlated/`.

Both run Newton's method on a `Deviance`. The terms' structure decides how its information is
solved:

| terms                                       | information            |
| ------------------------------------------- | ---------------------- |
| fixed and smooth                            | `DenseInformation`     |
| those, with a factor of hundreds of levels  | `SchurInformation`     |
| random, or absorbed beside a penalised term | `CrossedInformation`   |
| absorbed                                    | `ConjugateInformation` |
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.conclusion import Absorption, conclude_absorbed
from glmnet_bridge.fitting.absorbed.fit import fit_absorbed
from glmnet_bridge.fitting.correlated.fit import Dependence, fit_correlated
from glmnet_bridge.fitting.estimate import Estimate, Variances
from glmnet_bridge.fitting.glm import deviance_of, estimate_glm
from glmnet_bridge.fitting.marginal.far_values import refuse_far_values
from glmnet_bridge.fitting.marginal.mixed import LaplaceSearch
from glmnet_bridge.fitting.marginal.search import search, strategy_for
from glmnet_bridge.fitting.marginal.strategy import Strategy
from glmnet_bridge.fitting.matched import fitted_family, fitted_rows
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.fitting.unpenalised import Unpenalised, fit_unpenalised
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.solvers.objective import Status

_EXACT = 1e-10  # of the largest response: a residual that is only rounding


@dataclass(frozen=True, eq=False)
class LinearFit:
    """What `fit_linear` found.

    Attributes
    ----------
    estimate : Estimate
        The coefficients of every column of the design, with their inverse information.
    family : Family
        The family, with any shape parameter filled in.
    variances : Variances or None
        Set if the model has random effects.
    absorption : Absorption or None
        Set if the model has absorbed effects.
    dependence : Dependence or None
        Set if the rows are correlated within subjects.
    """

    estimate: Estimate
    family: Family
    variances: Variances | None = None
    absorption: Absorption | None = None
    dependence: Dependence | None = None


def fit_linear(model: Model, options: GLMOptions, start: Floats | None = None) -> LinearFit:
    """Fit a model. `start` is for one of fixed terms alone."""
    training = model.training
    spec = model.spec
    options = replace(options, family=model.family)
    terms = Terms.of(spec)
    if spec.layout.conditioned is None:
        data = training.frame.observations if spec.layout.grouped else training.data
        fit = fit_terms(data, terms, options, start)
        _refuse_vanishing_dispersion(data, fit)
        if options.correlation is None:
            return fit
        with serial_blas:
            estimate, dependence = fit_correlated(training.frame, fit.estimate, fit.family, options)
        return LinearFit(estimate, fit.family, dependence=dependence)
    family = fitted_family(spec, model.family)
    rows = fitted_rows(training).data.apply(family.joint_likelihood.identifiable, terms.n_fixed)
    fit = fit_terms(rows, terms, replace(options, family=family))
    return replace(fit, family=model.family)


def fit_widened(data: Dataset, n_columns: int, spec: DesignSpec, options: GLMOptions) -> LinearFit:
    """Fit rows whose first columns are those of `spec`, and whose others are fixed terms."""
    return fit_terms(data, replace(Terms.of(spec), n_columns=n_columns), options)


def fit_terms(
    data: Dataset, terms: Terms, options: GLMOptions, start: Floats | None = None
) -> LinearFit:
    """Fit rows whose design has these terms. Rows with effects of groups must be in memory."""
    if not terms.is_penalised:
        return _maximum_likelihood(data, terms, options, start)
    with serial_blas:
        base = fit_unpenalised(data, terms, options.family)
        return _penalised(data, terms, options, base, strategy_for(data, terms, base, options))


def fit_mixed_beside(
    rows: Observations, terms: Terms, options: GLMOptions, beside: Floats | None
) -> tuple[LinearFit, LaplaceSearch]:
    """Fit a mixed model that is added to another predictor. Also return its search, at the optimum.

    The linear predictors `beside` it take the place of the offset, and are where it starts.
    """
    with serial_blas:
        base = fit_unpenalised(rows, terms, options.family)
        if beside is not None:
            base = base.starting_from(beside, rows)
            rows = replace(rows, offset=beside)
        strategy = LaplaceSearch(rows, terms, base, options)
        return _penalised(rows, terms, options, base, strategy), strategy


def _maximum_likelihood(
    data: Dataset, terms: Terms, options: GLMOptions, start: Floats | None
) -> LinearFit:
    family = options.family
    if not terms.absorbed:
        estimate, family = estimate_glm(
            data, terms.n_columns, terms.intercept, family, options.control, options.firth, start
        )
        return LinearFit(estimate, family)
    assert isinstance(data, Observations)
    with serial_blas:
        fit = fit_absorbed(data, terms, family, options.control, options.bias_correction)
        estimate, absorption = conclude_absorbed(
            data, terms, fit, fit.estimate, fit.family, options
        )
    return LinearFit(estimate, fit.family, absorption=absorption)


def _penalised(
    data: Dataset, terms: Terms, options: GLMOptions, base: Unpenalised, strategy: Strategy
) -> LinearFit:
    estimate, family, variances = search(strategy, terms, base, options)
    if estimate.separation is not None:  # a response beyond the mean's limit keeps some deviance
        estimate = replace(estimate, deviance=data.total(deviance_of, family, estimate))
    refuse_far_values(terms.smooths, estimate.status, options.control)
    _refuse_exact_curves(terms, family, estimate)
    if base.absorbed is None:
        return LinearFit(estimate, family, variances)
    assert isinstance(data, Observations)
    estimate, absorption = conclude_absorbed(data, terms, base.absorbed, estimate, family, options)
    return LinearFit(estimate, family, variances, absorption)


def _refuse_vanishing_dispersion(data: Dataset, fit: LinearFit) -> None:
    """Refuse a fit that ran on because the density of some rows can grow without bound."""
    family = fit.family
    may_vanish = family.dispersion_predictor is not None and family.has_residual_variance
    if not may_vanish or fit.estimate.status is Status.CONVERGED:
        return
    if n_exact := data.total(_count_exact_rows, family, fit.estimate):
        raise DataError(
            f"The mean fits {n_exact:,} of the rows exactly, so their variance goes to zero, and "
            "the likelihood has no maximum. Merge rare levels, or use fewer terms in dispersion=."
        )


def _count_exact_rows(part: Observations, family: Family, estimate: Estimate) -> int:
    eta = estimate.linear.linear_predictor(part.design, part.offset)
    residuals = part.y - family.link.inverse(eta[:, 0])
    return int(np.sum(np.abs(residuals) <= _EXACT * np.abs(part.y).max(initial=0)))


def _refuse_exact_curves(terms: Terms, family: Family, estimate: Estimate) -> None:
    """Refuse curves that separate the rows: with no penalty left, their information is singular."""
    assert estimate.smoothing is not None
    is_singular = math.isnan(estimate.smoothing.extra_df) and not estimate.on_boundary
    if is_singular and family.separation_kind:
        names = ", ".join(term.call.name for term in terms.smooths)
        raise DataError(
            f"Separation: {names} and the other terms fit rows exactly, so there are no finite "
            "estimates. Use fewer terms, or ns(x, df) with firth=True."
        )
