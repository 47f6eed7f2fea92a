"""Prediction intervals: quantiles of the mixtures of `inference/predictive/mixture.py`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, TableLike
from glmnet_bridge.inference.effects.population import Population, Random
from glmnet_bridge.inference.predictive.mixture import UncertainRows, predictive_quantiles
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.normal_draws import matrix_root
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart, with_random
from glmnet_bridge.results.predictive import errors
from glmnet_bridge.results.predictive.noise import Noise
from glmnet_bridge.results.predictive.rows import ResponseRows, RowOptions

_ROWS_AT_ONCE = 2**14
#: Where a variance is barely above zero, its relative error has no bound.
LEAST_DF = 3.0


def prediction_intervals(
    fits: Sequence[FittedModel],
    new: TableLike | None,
    alpha: float,
    options: RowOptions,
    random: Random,
) -> pd.DataFrame:
    """Return the limits for one fit, or for the equal mixture of several imputations' fits."""
    fits[0]._require("predict_interval()")
    critical = critical_value(alpha)
    models = [_Model(fit, new, options, random) for fit in fits]
    if len(models) > 1:
        shared = reduce(np.intersect1d, [model.rows.positions for model in models])
        for model in models:
            model.keep(shared)

    first = models[0]
    scores = [-critical, critical]
    if (calibration := first.noise.calibration) is not None:
        scores = [calibration.score(score) for score in scores]
    limits = np.empty((len(first.eta), 2))
    for at in row_chunks(len(limits), at_least=_ROWS_AT_ONCE, at_most=_ROWS_AT_ONCE):
        if at.stop > at.start:
            components = [each for model in models for each in model.components(at, len(models))]
            limits[at] = np.transpose([predictive_quantiles(components, z) for z in scores])
    return first.rows.table(fits[0], limits, ["lower", "upper"])


class _Model:
    """One fit's view of the rows."""

    def __init__(
        self, fit: FittedModel, new: TableLike | None, options: RowOptions, random: Random
    ) -> None:
        self.noise = Noise.of(fit)
        self.fit = with_random(errors.with_model_based_errors(fit), random, default=True)
        self.rows = ResponseRows.read(self.fit, new, options)
        eta = self.fit._linear_predictor(self.rows.rows, "mean")
        self.eta = eta.reshape(len(eta), len(fit.family.predictors))
        part = self.fit._find(RandomEffectsPart)
        self.population = None if part is None or part.random is False else part.population(fit)

    def keep(self, positions: Indices) -> None:
        is_kept = np.isin(self.rows.positions, positions)
        self.rows = self.rows.without(~is_kept)
        self.eta = self.eta[is_kept]

    def components(self, at: slice, n_fits: int) -> list[UncertainRows]:
        design = self.rows.rows.design.take(np.arange(at.start, at.stop))
        covariances, dfs = errors.row_covariances(self.fit, design)
        if self.fit.family.has_own_columns:
            factors = errors.shrinkages(self.fit, covariances)
            covariances *= factors[:, :, None] * factors[:, None, :]

        noise = self.noise
        scale = noise.scale
        scale_df = noise.scale_df
        if noise.calibration is not None and noise.calibration.outline is not None:
            # The outline holds the errors of the variances already, but for the groups'.
            scale = noise.calibration.scale
            scale_df = math.inf
            dfs = np.full(len(dfs), math.inf)
        if self.population is not None:
            dfs = _add_new_groups(self.population, design, covariances, dfs)
        precision = self.rows.sizes[at] / scale
        roots = matrix_root(covariances)
        rows = UncertainRows(noise.family, self.eta[at], roots, dfs, precision, scale_df)
        # Each of several fits must have as many components as the others.
        families = noise.families
        if n_fits > 1 and noise.shape_error is not None:
            families = [noise.family_at(-1.0), noise.family_at(1.0)]
        return [replace(rows, family=family) for family in families]


def _add_new_groups(
    population: Population, design: Design, covariances: Floats, dfs: Floats
) -> Floats:
    """Add the covariance of unseen groups' effects, in place, and return the degrees of freedom."""
    rows = np.flatnonzero(population.unseen_rows(design))
    if not len(rows):
        return dfs
    of_estimates = np.einsum("ijj->i", covariances[rows])
    of_groups = np.empty(len(rows))
    errors_of_groups = np.empty(len(rows))
    for at, effects in population.effects(design.take(rows), only_unseen=True):
        predictors = np.array(effects.predictors)
        covariances[np.ix_(rows[at], predictors, predictors)] += effects.covariances
        of_groups[at] = np.einsum("ijj->i", effects.covariances)
        errors_of_groups[at] = np.linalg.norm(np.einsum("ikjj->ik", effects.changes), axis=1)
    # A variance on ν degrees of freedom has the relative error √(2 / ν). These two err together.
    errors_of_totals = of_estimates * np.sqrt(2 / dfs[rows]) + errors_of_groups
    dfs = dfs.copy()
    with np.errstate(divide="ignore", invalid="ignore"):
        dfs[rows] = np.fmax(2 * ((of_estimates + of_groups) / errors_of_totals) ** 2, LEAST_DF)
    return dfs
