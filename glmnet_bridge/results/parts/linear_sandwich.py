"""The robust covariance of a linear predictor's coefficients."""

from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.inference.covariance import robust
from glmnet_bridge.inference.covariance.bias_reduced import bias_reduced
from glmnet_bridge.inference.covariance.interval_rows import IntervalRows
from glmnet_bridge.inference.covariance.leverage import (
    glm_scores,
    inflations,
    scores_given_leverages,
    scores_of_several_predictors,
)
from glmnet_bridge.inference.covariance.linearised import (
    Linearised,
    WithAbsorbedEffects,
    WithRandomEffects,
    inverse_root,
    linearised,
)
from glmnet_bridge.inference.covariance.risk_set_rows import (
    RiskSetRows,
    WithBaselineHazards,
    as_independent,
)
from glmnet_bridge.inference.covariance.robust import Sandwich
from glmnet_bridge.inference.covariance.stratified import allowing_for_strata
from glmnet_bridge.inference.covariance.working_rows import WorkingRows, unit_scores
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import DenseCovariance
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.supported.features import Feature


def linear_sandwich(fit: FittedModel, estimate: Estimate, options: GLMOptions) -> Sandwich:
    cov_type = options.cov_type
    bread = estimate.inverse_information
    if np.isnan(bread.diagonal()).any():
        is_clustered = robust.is_clustered(cov_type)
        return (
            robust.counted(fit._rows().data, bread, cov_type) if is_clustered else Sandwich(bread)
        )
    if cov_type in robust.CLUSTER_POWERS:
        return bias_reduced(linearise(fit, estimate), cov_type)
    if fit._has(Feature.ABSORBED_EFFECTS) or fit._has(Feature.RANDOM_EFFECTS):
        sandwich = _conventional_beside_effects(fit, estimate, cov_type)
    else:
        sandwich = _conventional(fit, estimate, cov_type)
    if cov_type != "survey" or sandwich.df <= 0:
        return sandwich
    # A subgroup's degrees of freedom start from those that the units would give as clusters.
    model = linearise(fit, estimate)
    sandwich = sandwich._replace(rule=bias_reduced(model, "CR2").rule)
    return allowing_for_strata(sandwich, model, corrects_bias=not options.use_t)


def linearise(fit: FittedModel, estimate: Estimate) -> Linearised:
    layout = fit._spec.layout
    data, family = fit._as_fitted()
    # The random effects' covariance is from the observed curvature, which the rows must match.
    kind = Curvature.OBSERVED if layout.random else Curvature.EXPECTED
    rows = data.apply(IntervalRows.at_fit, family, estimate, kind)
    if layout.baselines:
        return WithBaselineHazards.of(cast(WorkingRows, rows), estimate)
    if not (layout.random or layout.absorbed):
        return linearised(rows, estimate, fit.scale)
    assert isinstance(rows, WorkingRows)
    if layout.random:
        return WithRandomEffects.of(rows, estimate, fit.scale, [*layout.random, *layout.absorbed])
    return WithAbsorbedEffects.of(rows, estimate, fit.scale, layout.absorbed)


def _conventional(fit: FittedModel, estimate: Estimate, cov_type: str) -> Sandwich:
    rows, family = fit._as_fitted()
    bread = estimate.inverse_information
    power = robust.LEVERAGE_POWERS.get(cov_type, 0.0)
    nobs = fit.nobs
    scorer: robust.Scorer
    if family.joint_likelihood.row_loss is None:
        nobs = fit.nobs if family.has_baseline_hazard else rows.n_rows
        rows = rows.apply(WorkingRows.at_fit, family, estimate, Curvature.NONE)
        rows = rows.apply(as_independent)
        scorer = unit_scores
        if power:
            leverages = cast(RiskSetRows, rows).copy_leverages(bread.dense())
            scorer = partial(scores_given_leverages, leverages=leverages, power=power)
    elif power and (len(family.predictors) > 1 or family.has_thresholds):
        model = linearise(fit, estimate)
        rows = model.data
        root = inverse_root(_information(rows, model))
        scorer = partial(scores_of_several_predictors, root=root, power=power)
    else:
        scorer = partial(glm_scores, family=fit.family, estimate=estimate, power=power)
    sandwich = robust.sandwich(rows, scorer, bread, cov_type, nobs, estimate.edf)
    for part in fit._others:
        sandwich = part.amend_sandwich(sandwich, cov_type)
    if estimate.smoothing is None:
        return sandwich
    # The posterior covariance has a part for the smoothing bias, which the sandwich needs too.
    penalty = estimate.smoothing.penalty
    penalised = np.flatnonzero(penalty)
    bias = bread.columns(penalised) * np.sqrt(fit.scale * penalty[penalised])
    return sandwich._replace(covariance=sandwich.covariance.plus_outer(bias))


def _conventional_beside_effects(fit: FittedModel, estimate: Estimate, cov_type: str) -> Sandwich:
    model = linearise(fit, estimate)
    nobs = fit.nobs
    rank = len(model.bread)
    clustered = model.clustered(model.data, power=0)
    scorer: robust.Scorer = unit_scores
    if isinstance(model, WithAbsorbedEffects):
        # A row that is alone in its level is fitted exactly, and is no observation of the rest.
        n_singletons = model.n_singletons()
        nobs -= n_singletons
        rank = estimate.rank - n_singletons * estimate.linear.n_sets
        if power := robust.LEVERAGE_POWERS.get(cov_type):
            scorer = partial(_scores_beside_absorbed_effects, model=model, power=power)
    bread = DenseCovariance(model.bread)
    sandwich = robust.sandwich(clustered.rows, scorer, bread, cov_type, nobs, rank)
    core = sandwich.covariance.dense() + model.smoothing_bias()
    return sandwich._replace(covariance=clustered.covariance(core))


def _scores_beside_absorbed_effects(
    rows: WorkingRows, model: WithAbsorbedEffects, power: float
) -> robust.Scores:
    leverages = model.leverages()
    if rows.scores.shape[1] == 1:
        return scores_given_leverages(rows, leverages, power)
    # The effects' leverages include that of their overall level, so its columns are left out.
    is_counted = np.arange(len(model.bread)) < len(model.bread) - model.n_overall
    root = inverse_root(_information(rows, model) * np.outer(is_counted, is_counted))
    rows = replace(rows, scores=rows.scores * inflations(leverages, power))
    return scores_of_several_predictors(rows, root, power)


def _information(data: Dataset, model: Linearised) -> Floats:
    """Return the information of some `WorkingRows`, with the model's penalty."""
    return data.total(methodcaller("information")) + model.penalty()
