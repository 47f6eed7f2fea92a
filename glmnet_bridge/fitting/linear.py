"""The one fitter of every model whose predictors are linear in its coefficients."""

from dataclasses import dataclass, replace

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import estimate_absorbed
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.glm import estimate_glm
from glmnet_bridge.fitting.matched import fitted_family, fitted_rows
from glmnet_bridge.fitting.mixed.fit import Variances, estimate_mixed
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.smoothing.fit import estimate_additive
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.linalg.observations import Dataset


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
    rank_is_exact : bool
        False if the absorbed effects' degrees of freedom may be overcounted.
    """

    estimate: Estimate
    family: Family
    variances: Variances | None = None
    rank_is_exact: bool = True


def fit_linear(training: Training, options: GLMOptions, start: Floats | None = None) -> LinearFit:
    """Fit a model with any of fixed, smooth, random and absorbed terms, or matched sets."""
    spec, layout = training.spec, training.spec.layout
    family, control = options.family, options.control
    if layout.matched:
        conditional = replace(options, family=fitted_family(spec, family))
        rows = fitted_rows(training).data.apply(conditional.family.joint_likelihood.identifiable)
        return replace(fit_widened(rows, layout.n_fixed, spec, conditional), family=family)
    if layout.random:
        rows = training.frame.observations
        mixed = estimate_mixed(
            rows, layout, spec.intercept, family, control, options.reml, options.quadrature
        )
        return LinearFit(mixed.estimate, mixed.family, mixed.variances)
    if layout.absorbed:
        absorbed = estimate_absorbed(training.frame.observations, layout, family, control)
        return LinearFit(absorbed.estimate, absorbed.family, rank_is_exact=absorbed.rank_is_exact)
    return fit_widened(training.data, len(spec.column_names), spec, options, start)


def fit_widened(
    data: Dataset,
    n_columns: int,
    spec: DesignSpec,
    options: GLMOptions,
    start: Floats | None = None,
) -> LinearFit:
    """Fit rows whose first columns are those of `spec`, and whose others are unpenalised."""
    family, control = options.family, options.control
    if smooths := spec.layout.smooths:
        fitted = estimate_additive(data, n_columns, spec.intercept, family, control, smooths)
    else:
        fitted = estimate_glm(
            data, n_columns, spec.intercept, family, control, options.firth, start
        )
    return LinearFit(*fitted)
