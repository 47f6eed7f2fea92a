"""Absorbed fixed effects as a part of a fit. They are fitted, but are not among its `params`."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge.errors import listed
from glmnet_bridge.fitting.absorbed.bias import BiasCorrection
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.storage.schema import ARRAY, FLAG, NUMBER, Maybe, Record, Schema

_CORRECTION = Record(BiasCorrection, coefs=ARRAY, deviance=NUMBER, share=NUMBER, inflation=NUMBER)


@dataclass(frozen=True, eq=False)
class AbsorbedPart(Part):
    """Its fields are those of `Absorption`."""

    rank_is_exact: bool
    exact_df: float = 0.0
    share: float = 0.0
    correction: BiasCorrection | None = None

    key = "absorbed effects"
    schema: ClassVar[Schema] = {
        "rank_is_exact": FLAG,
        "exact_df": NUMBER,
        "share": NUMBER,
        "correction": Maybe(_CORRECTION),
    }

    @property
    def lost_df(self) -> float:
        return self.exact_df

    def amend_margins(self, fit: FittedModel, margins: Margins) -> Margins:
        """Average the predictions of maximum likelihood, if the coefficients are corrected.

        The noise in the absorbed effects flattens an average of probabilities by just as much as it
        inflates the coefficients, so the two biases cancel (Fernández-Val 2009). From the corrected
        coefficients, an average effect would be too small by one part in T.
        """
        if self.correction is None or self.correction.inflation == 1:
            return margins
        estimate = fit._main.linear_estimate
        likeliest = replace(estimate, linear=replace(estimate.linear, params=self.correction.coefs))
        inference = margins.inference
        assert inference.covariance is not None
        covariance = inference.covariance.scaled(self.correction.inflation**2)
        return margins._replace(
            surface=margins.surface._replace(predictor=likeliest),
            inference=replace(inference, covariance=covariance),
        )

    def effects(self, fit: FittedModel) -> dict[str, pd.Series | pd.DataFrame]:
        """Return each grouping's effects by level, with a column for each class if it has many."""
        family = fit.family
        estimate = fit._main.linear_estimate
        by_predictor = estimate.params().reshape(estimate.linear.n_sets, -1).T
        effects = {}
        for term in fit._spec.layout.absorbed:
            levels = fit._spec.groupings[term.call.name].index
            values = by_predictor[term.positions]
            if estimate.linear.has_own_columns or len(family.predictors) == 1:
                effects[term.call.name] = pd.Series(values[:, 0], levels, name="effect")
            else:
                predictors = [family.predictors[k] for k in family.free_predictors]
                effects[term.call.name] = pd.DataFrame(values, levels, predictors)
        return effects

    def n_separated(self, fit: FittedModel) -> int:
        separation = fit._main.linear_estimate.separation
        return 0 if separation is None else separation.n_rows

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        terms = fit._spec.layout.absorbed
        estimate = fit._main.linear_estimate
        groupings = ", ".join(f"{term.call.name} ({term.n_levels:,} levels)" for term in terms)
        df = (sum(term.n_levels for term in terms) - estimate.redundant) * estimate.linear.n_sets
        bound = "" if self.rank_is_exact else "at most "
        absorbed = f"Absorbed: {groupings}, which take {bound}{df:,} degrees of freedom."
        return [absorbed, *self._correction_notes(), *self._separation_notes(fit, estimate)]

    def _correction_notes(self) -> list[str]:
        if self.correction is None:
            return []
        return [
            "The coefficients are corrected for the bias from incidental parameters, with one "
            f"effect for every {1 / self.correction.share:,.1f} observations."
        ]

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
            "have responses that all lie at one limit, such as all 0. They are fitted exactly, and "
            "left out of the estimate of the coefficients."
        ]


def separated_groupings(spec: DesignSpec, estimate: Estimate) -> list[str]:
    """Name the absorbed groupings that have a level with no finite effect."""
    if not spec.layout.absorbed:
        return []
    columns = estimate.separated % len(spec.column_names)
    terms = spec.layout.absorbed
    return [term.call.name for term in terms if np.isin(term.positions, columns).any()]
