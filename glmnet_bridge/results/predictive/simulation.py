"""Simulated responses.

Each replicate draws the dispersion φ, any shape, the coefficients given φ, the variances of the
random effects, and one effect for each new group. It then draws every row's response. So rows of
one replicate share the errors that they would share in fact.

Reference: Gelman and Hill (2007), Data Analysis Using Regression and Multilevel/Hierarchical
Models, sections 7.2 and 12.8.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Seed, TableLike
from glmnet_bridge.errors import check_count
from glmnet_bridge.fitting.effects import level_codes
from glmnet_bridge.fitting.marginal.random_effects import predictors_entered, slopes_of
from glmnet_bridge.formula import NewRows
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.inference.effects.population import Random, TermDistribution, in_no_group
from glmnet_bridge.inference.predictive.mixture import feasible
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.linalg.normal_draws import matrix_root
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.correlation import CorrelationPart
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart, with_random
from glmnet_bridge.results.predictive import errors
from glmnet_bridge.results.predictive.intervals import LEAST_DF
from glmnet_bridge.results.predictive.noise import Noise
from glmnet_bridge.results.predictive.rows import ResponseRows, RowOptions
from glmnet_bridge.results.predictive.subjects import SubjectErrors

#: The most that a variance is multiplied by under a nonlinear link, where t's tails overflow.
_MOST_INFLATION = 16.0


def simulated_responses(
    fits: Sequence[FittedModel],
    count: int,
    data: TableLike | None,
    seed: Seed,
    options: RowOptions,
    random: Random,
) -> pd.DataFrame:
    """Return `count` replicates. Each comes from one of `fits`, which take turns."""
    fits[0]._require("simulate()")
    count = check_count("n", count)
    rng = np.random.default_rng(seed)
    tables = []
    for first, fit in enumerate(fits[:count]):
        numbers = range(first, count, len(fits))
        simulator = _Simulator(fit, data, options, random)
        responses = np.empty((len(numbers), len(simulator.eta)))
        for replicate in responses if len(simulator.eta) else ():
            replicate[:] = simulator.draw(rng)
        tables.append(simulator.rows.table(fit, responses.T, numbers))
    return tables[0] if len(tables) == 1 else pd.concat(tables, axis=1).sort_index(axis=1)


class _NewEffects(NamedTuple):
    """A random term's effects on the `rows` whose groups are drawn, which `groups` numbers."""

    rows: Indices
    groups: Indices
    slopes: Floats
    predictors: Indices
    root: Floats
    df: float

    def add_to(self, eta: Floats, rng: np.random.Generator, most_inflation: float) -> None:
        inflation = min(_variance_ratio(self.df, rng), most_inflation)
        effects = rng.standard_normal((self.groups.max() + 1, len(self.root))) @ self.root.T
        effects = math.sqrt(inflation) * effects.reshape(len(effects), self.slopes.shape[1], -1)
        by_row = np.einsum("is,isk->ik", self.slopes, effects[self.groups])
        eta[np.ix_(self.rows, self.predictors)] += by_row


class _Simulator:
    """Draws the responses of some rows from one fit."""

    def __init__(
        self, fit: FittedModel, data: TableLike | None, options: RowOptions, random: Random
    ) -> None:
        self.noise = Noise.of(fit)
        fit = errors.with_model_based_errors(fit)
        view = with_random(fit, random, default=True)
        # Unlike their average, new groups' responses need to know which rows belong together.
        redraws = isinstance(random, str)
        fit = fit if redraws else view
        self.rows = ResponseRows.read(fit, data, options)
        rows = self.rows.rows
        self.new_effects = list(_new_effects(fit, rows, redraws)) if random else []
        if redraws:
            design = in_no_group(rows.design, fit._spec.layout.random)
            rows = replace(rows, design=design)
        eta = fit._linear_predictor(rows, "mean")
        self.eta = eta.reshape(len(eta), len(fit.family.predictors))
        self.draw_errors = errors.error_sampler(fit, rows.design) if len(eta) else None
        self.subject_errors = None
        if len(eta) and (correlation := fit._find(CorrelationPart)):
            self.subject_errors = SubjectErrors.of(fit, correlation, data, self.rows.positions)
        self.most_inflation = math.inf if fit.family.is_least_squares else _MOST_INFLATION

    def draw(self, rng: np.random.Generator) -> Floats:
        noise = self.noise
        assert self.draw_errors is not None
        scale_ratio = min(_variance_ratio(noise.scale_df, rng), self.most_inflation)
        eta = self.eta + math.sqrt(scale_ratio) * self.draw_errors(rng)
        for effects in self.new_effects:
            effects.add_to(eta, rng, self.most_inflation)
        family = noise.family_at(rng.standard_normal())
        precision = self.rows.sizes / (noise.scale * scale_ratio)
        if self.subject_errors is not None:
            return eta[:, 0] + self.subject_errors.draw(rng) / np.sqrt(precision)
        return family.distribution(feasible(family, eta), precision).draw(rng)


def _variance_ratio(df: float, rng: np.random.Generator) -> float:
    """Draw the ratio of a variance to its estimate."""
    return 1.0 if df == math.inf else df / rng.chisquare(df)


def _new_effects(fit: FittedModel, rows: NewRows, redraws: bool) -> Iterator[_NewEffects]:
    """Yield each random term that has groups to draw: the unseen ones, or all if it `redraws`."""
    part = fit._find(RandomEffectsPart)
    if part is None or not rows.design.n_rows:
        return
    for distribution in part.population(fit).distributions:
        term = distribution.term
        groups = level_codes(rows.design, term.start)
        is_unseen = groups == term.n_levels
        if is_unseen.any():
            groups = np.where(is_unseen, groups + _labels(fit, rows, term.call.grouping), groups)
        drawn = np.flatnonzero(is_unseen | redraws)
        if not len(drawn):
            continue
        slopes = slopes_of(term, rows.design)[drawn]
        yield _NewEffects(
            rows=drawn,
            groups=pd.factorize(groups[drawn])[0],
            slopes=slopes,
            predictors=np.array(predictors_entered(term, fit.family)),
            root=matrix_root(distribution.covariance),
            df=_df_of_variance(distribution, slopes),
        )


def _labels(fit: FittedModel, rows: NewRows, grouping: str) -> Indices:
    """Number the groups of new rows by their own labels."""
    spec = fit._spec
    used = Rows(rows.source, rows.kept)
    labels = np.zeros(used.n, np.int64)
    for part in spec.groupings[grouping].parts:
        labels = crossed_codes(labels, part.column(used, spec.constants).group_codes())
    return labels


def _df_of_variance(distribution: TermDistribution, slopes: Floats) -> float:
    """Return Satterthwaite's degrees of freedom of a term's variance, averaged over some rows."""
    copies = len(distribution.covariance) // slopes.shape[1]
    products = np.kron(slopes.T @ slopes, np.eye(copies))
    variance = float(np.sum(products * distribution.covariance))
    squared_error = float(np.sum(np.sum(products * distribution.changes, axis=(1, 2)) ** 2))
    return max(2 * variance**2 / squared_error, LEAST_DF) if squared_error > 0 else math.inf
