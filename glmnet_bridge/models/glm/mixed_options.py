"""What a fit with random effects may be asked to do."""

import math
from collections import Counter
from dataclasses import replace

from glmnet_bridge.errors import DataError, check_count, check_flag
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.dispersion import saturated_log_likelihood
from glmnet_bridge.fitting.marginal.random_effects import n_predictors_with_random_effects
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.shape import has_free_shape
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.models.glm.mixed_identified import check_identified
from glmnet_bridge.supported.combinations import check_combination
from glmnet_bridge.supported.features import Feature, present

_MOST_NODES = 100
_MOST_EFFECTS = 12
_MOST_GRID_POINTS = 10_000


def with_mixed_options(
    options: GLMOptions, model: Model, reml: bool | None, quadrature: int | None
) -> GLMOptions:
    """Add `reml` and `quadrature`, and refuse what does not go with random effects."""
    family = model.family
    training = model.training
    features = dict(model.features)
    if model.correlation and quadrature is None:
        is_gee = not family.is_least_squares
        asked = {Feature.ESTIMATING_EQUATIONS: is_gee, Feature.REML_OPTION: reml is not None}
        asked[Feature.REML] = bool(reml) and not is_gee
        check_combination(features | present(asked), family)
        return replace(options, reml=not is_gee if reml is None else check_flag("reml", reml))
    if reml is not None or quadrature is not None:
        features[Feature.MIXED_OPTION] = "reml=" if quadrature is None else "quadrature="
    if not training.spec.layout.random:
        check_combination(features, family)
        return options

    reml = family.is_least_squares if reml is None else check_flag("reml", reml)
    if quadrature is not None:
        quadrature = check_count("quadrature", quadrature, most=_MOST_NODES)
    features |= present(
        {
            Feature.REML: reml,
            Feature.QUADRATURE: quadrature not in (None, 1),
            Feature.DISPERSION: family.estimates_scale,
            Feature.QUASI_LIKELIHOOD: _lacks_likelihood(family, training),
        }
    )
    check_combination(features, family)
    _check_rows(model)
    if quadrature is not None:
        _check_nodes(model, quadrature)
    check_identified(training.frame, family)
    return replace(options, reml=reml, quadrature=quadrature)


def _lacks_likelihood(family: Family, training: Training) -> bool:
    if not family.estimates_scale or has_free_shape(family):
        return False
    return math.isnan(saturated_log_likelihood(training.frame.observations, family, 1.0))


def _check_nodes(model: Model, n_nodes: int) -> None:
    """Refuse a grid that would never finish."""
    copies = n_predictors_with_random_effects(model.family)
    widths = Counter[str]()
    for term in model.spec.layout.random:
        widths[term.call.grouping] += len(term.slopes.column_names) * copies
    finest = max(model.spec.layout.random, key=lambda term: term.n_levels)
    width = widths[finest.call.grouping]
    if n_nodes**width > _MOST_GRID_POINTS:
        raise ValueError(
            f"quadrature={n_nodes} for each of the {width} effects of {finest.call.name} needs "
            f"{n_nodes**width:,} points, and the limit is {_MOST_GRID_POINTS:,}. Ask for fewer, "
            "or leave it out."
        )


def _check_rows(model: Model) -> None:
    family = model.family
    training = model.training
    layout = model.spec.layout
    if not (layout.n_fixed or layout.absorbed or layout.conditioned):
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
