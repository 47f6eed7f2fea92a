"""Standard errors of a mixed model's predictions for new groups, and averaged over groups.

`inference/effects/population.py` has the notation.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families import Family
from glmnet_bridge.inference.effects.normal_averages import NormalEffects
from glmnet_bridge.inference.effects.population import Population
from glmnet_bridge.inference.several_predictors import along, linked_means
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.predictors.linear import LinearPredictor

_LEAST_DF = 2.0  # where a variance is barely above zero, its relative error has no bound


def of_part(family: Family, eta: Floats, which: str) -> Floats:
    """Return each row's dispersion, or a probability or mean of one of two parts."""
    if which == "dispersion":
        return np.exp(eta[:, family.dispersion_predictor])
    return family.mean_of_part(eta, which)


class AveragedOutput(NamedTuple):
    """Turns the linear predictors of some rows into their population-averaged answers."""

    population: Population
    design: Design

    def mean(self, eta: Floats) -> Floats:
        if not len(eta):
            return self.population.family.mean(eta)
        means = self.population.means(self.design, eta).values
        return means if self.population.family.outcome_labels else means[:, 0]

    def of_part(self, eta: Floats, which: str) -> Floats:
        family = self.population.family
        if not len(eta):
            return of_part(family, eta, which)
        if which == "mean-nonzero":  # in which groups count by their positive responses
            return self.mean(eta) / (1 - self.of_part(eta, "prob-zero"))
        function = partial(of_part, family, which=which)
        return self.population.average(function, None, self.design, eta).values[:, 0]

    def most_likely_class(self, eta: Floats) -> Indices:
        means = self.mean(eta)
        return (means > 0.5).astype(np.int64) if means.ndim == 1 else means.argmax(axis=1)


def added_by_variances(
    population: Population, linear: LinearPredictor, design: Design, slopes: Floats, h: Floats
) -> Floats:
    """Return 2 hᵀJg + hᵀh for each row's means, given their `slopes` in the linear predictors."""
    added = np.sum(h**2, axis=2)
    for error, change in enumerate(population.coef_changes):
        moved = replace(linear, params=change).linear_predictor(design, None)
        added += 2 * h[:, :, error] * along(slopes, moved)
    return added


def with_new_groups(
    population: Population, design: Design, eta: Floats, variances: Floats, dfs: Floats | float
) -> tuple[Floats, Floats]:
    """Add the spread of new groups to the variances of rows in them. Return those, and their df.

    There is a column for each quantity that intervals are made for. The degrees of freedom are
    Satterthwaite's for a sum of two variances that err together, as both rest on the same groups.
    """
    variances = variances.copy()
    dfs = np.broadcast_to(dfs, variances.shape).copy()
    rows = np.flatnonzero(population.unseen_rows(design))
    if not len(rows):
        return variances, dfs
    for at, effects in population.effects(design.take(rows), only_unseen=True):
        own = rows[at]
        sizes = np.einsum("ijj->i", effects.covariances)
        errors = np.linalg.norm(np.einsum("ikjj->ik", effects.changes), axis=1)
        relative_errors = np.divide(errors, sizes, out=np.zeros(len(own)), where=sizes > 0)
        if population.family.has_variance_function:
            spreads = sizes[:, None]
        else:
            spreads = _mean_square_changes(population, effects, eta[own])
        totals = variances[own] + spreads
        # A variance on ν degrees of freedom has the relative error √(2 / ν).
        of_totals = variances[own] * np.sqrt(2 / dfs[own]) + spreads * relative_errors[:, None]
        with np.errstate(divide="ignore", invalid="ignore"):
            dfs[own] = np.fmax(2 * (totals / of_totals) ** 2, _LEAST_DF)
        variances[own] = totals
    return variances, dfs


def _mean_square_changes(population: Population, effects: NormalEffects, eta: Floats) -> Floats:
    """Return how far new groups' linked means lie from the typical group's, in mean square.

    Slopes would not do: a middle class's probability is flat where it peaks.
    """
    family = population.family

    def with_squares(eta: Floats) -> Floats:
        linked = linked_means(family, eta)[0]
        return np.hstack([linked, linked**2])

    first, second = np.hsplit(effects.average(with_squares, None, eta).values, 2)
    typical = linked_means(family, eta)[0]
    return np.maximum(second - 2 * first * typical + typical**2, 0)
