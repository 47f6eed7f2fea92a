"""Absorbed fixed effects as a part of a fit. They are fitted, but are not among its `params`."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge.errors import DataWarning, listed
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.fitted import FittedModel, Part
from glmnet_bridge.storage.schema import FLAG, NUMBER, Schema

_FEW_OBSERVATIONS = 20  # to a group, below which a binary model's bias passes about 5%


@dataclass(frozen=True, eq=False)
class AbsorbedPart(Part):
    """`rank_is_exact` is false if their degrees of freedom are only an upper bound."""

    rank_is_exact: bool

    key = "absorbed effects"
    schema: ClassVar[Schema] = {"rank_is_exact": FLAG}
    statistics_schema: ClassVar[Schema] = {"n_trials": NUMBER}

    def effects(self, fit: FittedModel) -> dict[str, pd.Series | pd.DataFrame]:
        """Return each grouping's effects by level, with a column for each class if it has many."""
        family = fit.family
        estimate = fit._main.linear_estimate
        by_predictor = estimate.params().reshape(estimate.linear.n_sets, -1).T
        effects = {}
        for term in fit._spec.layout.absorbed:
            levels = fit._spec.groupings[term.call.name].index
            values = by_predictor[term.positions]
            if estimate.linear.parted or len(family.predictors) == 1:
                effects[term.call.name] = pd.Series(values[:, 0], levels, name="effect")
            else:
                predictors = [family.predictors[k] for k in family.free_predictors]
                effects[term.call.name] = pd.DataFrame(values, levels, predictors)
        return effects

    def n_separated(self, fit: FittedModel) -> int:
        separation = fit._main.linear_estimate.separation
        return 0 if separation is None else separation.n_rows

    @once_per_fit
    def n_trials(self, fit: FittedModel) -> float:
        rows = fit._observations
        trials = 1 if rows.trials is None else rows.trials
        return float(np.sum(rows.frequencies_or_ones() * trials))

    def cautions(self, fit: FittedModel) -> list[Caution]:
        if fit.family.response_kind == "numeric":
            return []
        finest = max(fit._spec.layout.absorbed, key=lambda term: term.n_levels)
        size = self.n_trials(fit) / finest.n_levels
        if size >= _FEW_OBSERVATIONS:
            return []
        message = (
            f"With only {size:.1f} observations for each level of {finest.call.name!r}, the "
            f"coefficients are biased away from zero, by roughly {1 / max(size - 1, 1):.0%} "
            f"(the incidental-parameter problem). Consider (1 | {finest.call.name}) instead."
        )
        return [Caution(message, DataWarning)]

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        terms = fit._spec.layout.absorbed
        estimate = fit._main.linear_estimate
        groupings = ", ".join(f"{term.call.name} ({term.n_levels:,} levels)" for term in terms)
        df = (sum(term.n_levels for term in terms) - estimate.redundant) * estimate.linear.n_sets
        bound = "" if self.rank_is_exact else "at most "
        absorbed = f"Absorbed: {groupings}, which take {bound}{df:,} degrees of freedom."
        return [absorbed, *self._separation_notes(fit, estimate)]

    def _separation_notes(self, fit: FittedModel, estimate: Estimate) -> list[str]:
        n_rows = self.n_separated(fit)
        if not n_rows:
            return []
        if fit.family.has_reference_class:
            return [
                f"Some levels of {listed(fit.separated)}, with {n_rows:,} rows, lack a class. Its "
                "fitted probability there is exactly 0."
            ]
        if fit.separated != separated_groupings(fit._spec, estimate):
            return []  # coefficients are infinite too, and the warning about those covers these
        return [
            f"{len(estimate.separated):,} levels of {listed(fit.separated)}, with {n_rows:,} rows, "
            "have responses that all lie at one limit. They are fitted exactly, and left out of "
            "the estimate of the coefficients."
        ]


def separated_groupings(spec: DesignSpec, estimate: Estimate) -> list[str]:
    """Name the absorbed groupings that have a level with no finite effect."""
    if not spec.layout.absorbed:
        return []
    columns = estimate.separated % len(spec.column_names)
    terms = spec.layout.absorbed
    return [term.call.name for term in terms if np.isin(term.positions, columns).any()]
