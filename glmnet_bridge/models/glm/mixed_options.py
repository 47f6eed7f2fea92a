"""What a fit with random or absorbed effects may be asked to do."""

import math
from dataclasses import replace

from glmnet_bridge.errors import DataError, check_count, check_flag
from glmnet_bridge.families import Gaussian
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.random_effects import n_predictors_with_random_effects
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.shape import has_free_shape
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.inference.covariance.robust import LEVERAGE_POWERS
from glmnet_bridge.models.glm.mixed_identified import check_identified

_MOST_NODES, _MOST_EFFECTS = 100, 12


def with_mixed_options(
    options: GLMOptions, training: Training, reml: bool | None, quadrature: int | None
) -> GLMOptions:
    """Add `reml` and `quadrature`, and refuse what does not go with random effects."""
    family, layout = options.family, training.spec.layout
    if not layout.random:
        if reml is not None or quadrature is not None:
            given = "quadrature" if reml is None else "reml"
            raise ValueError(f"{given}= is for random effects, such as (1 | g). Leave it out.")
        if layout.absorbed or layout.matched:
            _check_absorbed(options, layout.matched)
        return options
    _check_options(options, training)
    _check_rows(options, training)
    check_identified(training.frame, family)
    reml = family == Gaussian() if reml is None else check_flag("reml", reml)
    if reml and family != Gaussian():
        raise ValueError("reml=True needs the Gaussian family and the identity link. Leave it out.")
    nodes = 1 if quadrature is None else check_count("quadrature", quadrature, most=_MOST_NODES)
    is_scalar = len(layout.random) == len(layout.random[0].slopes.column_names) == 1
    if nodes > 1 and (not is_scalar or layout.smooths):
        raise ValueError("quadrature= needs one random effect, such as (1 | g), and no smooths.")
    if nodes > 1 and (family.estimates_scale or has_free_shape(family)):
        raise ValueError(
            "quadrature= is for families with no dispersion or shape to estimate, such as the "
            "binomial and Poisson. Leave it out."
        )
    return replace(options, reml=reml, quadrature=nodes)


def _check_absorbed(options: GLMOptions, matched: RandomTerm | None) -> None:
    if matched and (options.firth or options.cov_type.startswith("HC")):
        what = "firth=True" if options.firth else "cov_type="
        raise ValueError(
            f"{what} cannot be combined with {matched.call.name}. Leave it out. For robust errors, "
            "pass the sets as cluster=."
        )
    if matched:
        return
    refused = {
        "firth=True": options.firth,
        f"method={options.control.method!r}": not options.control.second_order,
        f"cov_type={options.cov_type!r}": options.cov_type in LEVERAGE_POWERS,
    }
    for what in filter(refused.get, refused):
        raise ValueError(
            f"{what} cannot be combined with absorb=. Write the groupings in the formula, as C(g)."
        )


def _check_options(options: GLMOptions, training: Training) -> None:
    name = training.spec.layout.random[0].call.name
    refused = {
        "firth=True": options.firth,
        f"method={options.control.method!r}": not options.control.second_order,
    }
    for what in filter(refused.get, refused):
        raise ValueError(f"{what} cannot be combined with {name}. Leave out one or the other.")
    if options.cov_type != "nonrobust":
        given = [each for each in training.spec.arguments if each.startswith(("survey", "cluster"))]
        # The second and later ways of clustering have numbers after their names.
        arguments = dict.fromkeys("cluster" if "cluster" in each else each for each in given)
        written = " and ".join(f"{each}=" for each in arguments or ["cov_type"])
        raise ValueError(
            f"{name} already models how rows are correlated, and has no robust errors. "
            f"Leave out {written}, or else the random effects."
        )


def _check_rows(options: GLMOptions, training: Training) -> None:
    family, layout, rows = options.family, training.spec.layout, training.frame.observations
    is_given = family.estimates_scale and not has_free_shape(family)
    if is_given and math.isnan(saturated_log_likelihood(rows, family, 1.0)):
        raise ValueError(
            f"Random effects need a likelihood, which the {family.name} family lacks. "
            "For counts that vary more than the Poisson's, use the negative binomial."
        )
    if not (layout.n_fixed or layout.absorbed or layout.matched):
        raise DataError("A mixed model needs a fixed term. Keep the intercept.")
    for term in layout.random:
        if (
            width := len(term.slopes.column_names) * n_predictors_with_random_effects(family)
        ) > _MOST_EFFECTS:
            raise DataError(
                f"{term.call.name} has {width} effects for each group, over all the classes, and "
                f"the limit is {_MOST_EFFECTS}. Merge rare classes, or use fewer slopes."
            )
        if family.estimates_scale and len(term.positions) >= training.counts.nobs:
            raise DataError(
                f"{term.call.name} has {len(term.positions):,} effects for "
                f"{training.counts.nobs:,} observations, so its variance cannot be told from the "
                "residual's. Use a grouping whose levels have several rows, or fewer slopes."
            )
