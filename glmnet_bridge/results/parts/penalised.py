"""The coefficients at one lambda of an elastic-net path, as the main part of a fit."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import check_flag
from glmnet_bridge.fitting.model import Model
from glmnet_bridge.fitting.path.fit import PathPoint, estimate_path, own_coefs, shown_coefs
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.inference.baselines import baseline_notes
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import TextTable, format_count, format_number
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Fitted, MainPart
from glmnet_bridge.results.parts.path_notes import penalty_name, shape_notes, trace_cautions
from glmnet_bridge.results.summary import (
    DEVIANCES,
    FAMILY,
    RESPONSE,
    ROWS,
    SETS,
    Facts,
    SummaryHeader,
)
from glmnet_bridge.storage.path import POINT
from glmnet_bridge.storage.schema import Schema
from glmnet_bridge.supported.features import Feature

_MOST_ZEROS_SHOWN = 30
_LAYOUT = SummaryHeader(
    "Penalised Regression Results",
    (*RESPONSE, *FAMILY, "Penalty", "Lambda", "Chosen By", "Converged"),
    (*ROWS, *SETS, "Selected", *DEVIANCES),
)


@dataclass(frozen=True, eq=False)
class PenalisedPart(MainPart):
    """A `point` of a path. No class of a multinomial is a reference."""

    point: PathPoint

    key = "elastic net"
    schema: ClassVar[Schema] = {"point": POINT}

    @property
    def features(self) -> tuple[Feature, ...]:
        return (Feature.ELASTIC_NET,)

    @property
    def lam(self) -> float:
        return float(self.point.trace.lambdas[0])

    @property
    def deviance(self) -> float:
        return float(self.point.trace.deviance[0])

    @property
    def converged(self) -> bool:
        return bool(self.point.trace.converged[0])

    def refit(self, fit: FittedModel, training: Training) -> Fitted:
        """Choose lambda again if cross-validation chose it, and otherwise keep it."""
        options = self.point.options
        rule = self.point.rule
        clusters = training.frame.cluster
        if rule is None:
            options = replace(options, lambdas=(self.lam,), n_folds=None)
        elif clusters is not None:
            n_clusters = max(int(clusters.max()) + 1, 2)
            options = replace(options, n_folds=min(options.n_folds or 0, n_clusters))
        path = estimate_path(Model(training, options.family), options, False)
        at = 0 if rule is None or path.validation is None else path.validation.choose(rule)
        point = path.point(self.point.options, at, rule)
        return Fitted(path.family, PenalisedPart(point))

    @once_per_fit
    def coefficient_table(self, fit: FittedModel) -> Floats:
        """Return the coefficients of the design's columns, with a row for each linear predictor."""
        return self.point.trace.in_full(len(fit._spec.column_names), 0)

    def surface(self, fit: FittedModel) -> Surface:
        table = self.coefficient_table(fit)
        coefs = own_coefs(table, fit._spec)
        predictor = LinearPredictor(
            len(table), params=coefs, has_own_columns=bool(fit._spec.layout.further)
        )
        return Surface(predictor, fit.family)

    def params(self, fit: FittedModel) -> pd.Series | pd.DataFrame:
        table = self.coefficient_table(fit)
        family = fit.family
        columns = fit._spec.column_names
        if family.has_reference_class:
            return pd.DataFrame(table.T, columns, list(family.predictors), copy=True)
        values = shown_coefs(table, fit._spec, family)
        return pd.Series(values, family.coefficient_names(columns), copy=True)

    def tidy(self, fit: FittedModel, exponentiate: bool, alpha: float) -> pd.DataFrame:
        """Return the estimates alone, since they have no valid standard errors."""
        estimates = self.params(fit)
        if isinstance(estimates, pd.DataFrame):
            estimates = pd.concat(dict(estimates.items()), names=["class", "coefficient"])
        if check_flag("exponentiate", exponentiate):
            CoefficientScale.of(fit.family, fit._spec).require_ratios()
            estimates = np.exp(estimates)
        return estimates.to_frame("estimate")

    def selected(self, fit: FittedModel) -> list[str]:
        trace = self.point.trace
        spec = fit._spec
        nonzero = trace.positions[trace.coefs[0].any(axis=0)]
        return [spec.column_names[j] for j in nonzero if j != spec.intercept]

    def edf(self, fit: FittedModel) -> float:
        first_slope = int(fit._spec.intercept is not None)
        n_slopes = int(np.count_nonzero(self.coefficient_table(fit)[:, first_slope:]))
        return n_slopes + fit._n_intercepts

    def df_model(self, fit: FittedModel) -> float:
        return len(self.selected(fit))

    def null_deviance(self, fit: FittedModel) -> float:
        return self.point.trace.null_deviance  # the path has fitted that model already

    def layout(self, fit: FittedModel) -> SummaryHeader:
        return _LAYOUT

    def facts(self, fit: FittedModel) -> Facts:
        options = self.point.options
        rule = self.point.rule
        n_slopes = int(fit._spec.slopes.sum())
        return {
            "Penalty": penalty_name(options),
            "Lambda": self.lam,
            "Chosen By": f"{options.n_folds}-fold CV, {rule}" if rule else "user",
            "Converged": self.converged,
            "Selected": f"{format_count(self.df_model(fit))} of {format_count(n_slopes)}",
        }

    def tables(self, fit: FittedModel, alpha: float, exponentiate: bool) -> list[TextTable]:
        names, coefs = self._summary_coefficients(fit)
        headings = ["coef"] if len(coefs) == 1 else list(map(str, fit.family.predictors))
        is_shown = coefs.any(axis=0) | (_count_zeros(coefs) <= _MOST_ZEROS_SHOWN)
        no_effect = 0
        if exponentiate:
            CoefficientScale.of(fit.family, fit._spec).require_ratios()
            headings = [f"exp({heading})" for heading in headings]
            no_effect = 1
            with np.errstate(over="ignore"):
                coefs = np.exp(coefs)

        def text(value: float) -> str:
            return str(no_effect) if value == no_effect else format_number(value)

        rows = [[names[j], *map(text, coefs[:, j])] for j in np.flatnonzero(is_shown)]
        return [TextTable(["", *headings], rows)]

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        _, coefs = self._summary_coefficients(fit)
        notes = []
        if (n_zeros := _count_zeros(coefs)) > _MOST_ZEROS_SHOWN:
            notes.append(f"{n_zeros:,} coefficients of zero are not shown.")
        if exponentiate:
            notes += baseline_notes(fit._spec)
        notes.append(
            "Coefficients are on the original scale. The penalty shrinks and selects them, so the "
            "usual standard errors and p-values would be wrong, and none are given."
        )
        return notes + shape_notes(self.point.options.family, fit.family)

    def cautions(self, fit: FittedModel) -> list[Caution]:
        return trace_cautions(self.point.trace)

    def _summary_coefficients(self, fit: FittedModel) -> tuple[tuple[str, ...], Floats]:
        """Return the labels of the summary's rows, and a vector of values for each column."""
        names = fit._spec.column_names
        table = self.coefficient_table(fit)
        if not fit.family.has_own_columns:
            return names, table
        return fit.family.coefficient_names(names), shown_coefs(table, fit._spec, fit.family)[None]


def _count_zeros(coefs: Floats) -> int:
    """Count the design's columns whose coefficient is zero in every linear predictor."""
    return int(np.count_nonzero(~coefs.any(axis=0)))
