"""The fit at one lambda of a path."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Family, Multinomial, Ordinal
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.fitting.training import RowCounts, Training
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.inference.baselines import baseline_notes
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.summary import Summary, Table, format_count, format_number
from glmnet_bridge.inference.surface import Surface
from glmnet_bridge.models.path.estimate import Point, estimate_path, own_coefs, shown_coefs
from glmnet_bridge.models.path.notes import penalty_name, shape_notes, trace_cautions
from glmnet_bridge.models.path.schema import POINT
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.results.assessed import AssessedResults
from glmnet_bridge.results.cautions import Caution
from glmnet_bridge.results.model import ModelResults, Unavailable
from glmnet_bridge.results.summary import DEVIANCES, FAMILY, RESPONSE, ROWS, Facts, Layout
from glmnet_bridge.storage.schema import Schema

_MOST_ZEROS_SHOWN = 30
_LAYOUT = Layout(
    "Penalised Regression Results",
    (*RESPONSE, *FAMILY, "Penalty", "Lambda", "Chosen By", "Converged"),
    (*ROWS, "Selected", *DEVIANCES),
)


@dataclass(frozen=True, eq=False, repr=False)
class PointResults(AssessedResults):
    """A penalised GLM, under any family."""

    _point: Point

    _schema: ClassVar[Schema] = ModelResults._schema | {"point": POINT}

    @property
    def lam(self) -> float:
        """The size of the penalty."""
        return float(self._point.trace.lambdas[0])

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self._point.options.l1_ratio

    @property
    def deviance(self) -> float:
        """The deviance, without the penalty."""
        return float(self._point.trace.deviance[0])

    @property
    def converged(self) -> bool:
        """Whether the solver reached the optimum."""
        return bool(self._point.trace.converged[0])

    @property
    def selected(self) -> list[str]:
        """The coefficients that are not zero, apart from the intercept."""
        trace, spec = self._point.trace, self._spec
        used = trace.positions[trace.coefs[0].any(axis=0)]
        return [spec.column_names[j] for j in used if j != spec.intercept]

    @property
    def df_model(self) -> int:
        """How many coefficients are `selected`."""
        return len(self.selected)

    @property
    def df_resid(self) -> float:
        """The number of observations less the intercepts and the coefficients that are not zero."""
        slopes = np.count_nonzero(self._coefs[:, self._spec.intercept is not None :])
        return self.nobs - int(slopes) - self._n_intercepts

    def summary(self, *, exponentiate: bool = False) -> Summary:
        """Return a summary that prints as text, and renders in a notebook. It has no p-values.

        With `exponentiate`, it shows the coefficients as ratios.
        """
        if check_flag("exponentiate", exponentiate):
            CoefficientScale.of(self.family, self._spec).require_ratios()
        point = self._point
        slopes = int(self._spec.slopes.sum())
        facts: Facts = {
            "Penalty": penalty_name(self.l1_ratio),
            "Lambda": self.lam,
            "Chosen By": f"{point.options.n_folds}-fold CV, {point.rule}" if point.rule else "user",
            "Converged": self.converged,
            "Selected": f"{format_count(self.df_model)} of {format_count(slopes)}",
        }
        table, notes = self._table(exponentiate)
        if exponentiate:
            notes += baseline_notes(self._spec)
        notes.append(
            "Coefficients are on the original scale. The penalty shrinks and selects them, so the "
            "usual standard errors and p-values would be wrong, and none are given."
        )
        notes += shape_notes(point.options.family, self.family)
        return self._summarise(_LAYOUT, facts, [table], notes)

    @property
    def _surface(self) -> Surface:
        coefs, parted = own_coefs(self._coefs, self._spec), bool(self._spec.layout.parts)
        return Surface(LinearPredictor(len(self._coefs), params=coefs, parted=parted), self.family)

    def _null_deviance(self) -> float:
        return self._point.trace.null_deviance  # the path has fitted that model already

    def _cautions(self) -> list[Caution]:
        return trace_cautions(self._point.trace)

    def _table(self, ratios: bool) -> tuple[Table, list[str]]:
        names, coefs = self._spec.column_names, self._coefs
        if isinstance(self.family, PartedFamily):
            names = self.family.coefficient_names(names)
            coefs = shown_coefs(coefs, self._spec, self.family)[None]
        used = coefs.any(axis=0)
        zeros = int(np.count_nonzero(~used))
        shown = np.flatnonzero(used | (zeros <= _MOST_ZEROS_SHOWN))
        with np.errstate(over="ignore"):
            values, null = (np.exp(coefs), 1) if ratios else (coefs, 0)
        rows = [
            [names[j], *(str(null) if b == null else format_number(b) for b in values[:, j])]
            for j in shown
        ]
        headings = ["coef"] if len(coefs) == 1 else list(map(str, self.family.predictors))
        headings = [f"exp({each})" for each in headings] if ratios else headings
        hidden = [f"{zeros:,} coefficients of zero are not shown."] * (zeros > _MOST_ZEROS_SHOWN)
        return Table(["", *headings], rows), hidden

    @cached_property
    def _coefs(self) -> Floats:
        return self._point.trace.in_full(len(self._spec.column_names), 0)

    def _refit(self, frame: ModelFrame) -> "PointResults":
        training, options, rule = Training.of(frame), self._point.options, self._point.rule
        if rule is None:
            options = replace(options, lambdas=(self.lam,), n_folds=None)
        elif frame.cluster is not None:
            n_groups = max(int(frame.cluster.max()) + 1, 2)
            options = replace(options, n_folds=min(options.n_folds or 0, n_groups))
        found = estimate_path(training, options, False)
        at = 0 if rule is None or found.validation is None else found.validation.choose(rule)
        point = Point(self._point.options, found.trace.only(at), rule)
        return penalised(frame.spec, training.counts, training, found.family, point)


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedResults(PointResults):
    """A penalised GLM, as `PathResults.at` returns it.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"y": [1, 2, 4, 5], "x": [0, 0, 1, 1], "z": [0, 1, 1, 0]}
    >>> fit = gb.fit_path("y ~ x + z", data, family="gaussian").at(0.5)
    >>> fit.params.round(3).to_dict(), fit.selected
    ({'Intercept': 2.0, 'x': 2.0, 'z': 0.0}, ['x'])
    """

    _kind = "penalised"

    @property
    def params(self) -> pd.Series:
        """The coefficients, on the original scale."""
        names = self.family.coefficient_names(self._spec.column_names)
        return pd.Series(shown_coefs(self._coefs, self._spec, self.family), names, copy=True)

    @property
    def classes(self) -> list[Label]:
        """The values of an ordinal response, from the lowest."""
        return list(self._ordinal("classes").classes)

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's θⱼ, in P(Y ≤ j) = g⁻¹(θⱼ − η). They are also the last of `params`."""
        return self.params.iloc[-len(self._ordinal("thresholds").predictors) :]

    def _ordinal(self, what: str) -> Ordinal:
        if not isinstance(self.family, Ordinal):
            raise Unavailable(f"Only a path with family='ordinal' has {what}.")
        return self.family


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedMultinomialResults(PointResults):
    """A penalised multinomial GLM, as `PathResults.at` returns it. No class is a reference.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"by": ["foot", "foot", "bus", "bus", "car", "car"], "km": [1, 2, 5, 6, 9, 10]}
    >>> fit = gb.fit_path("by ~ km", data, family="multinomial").at(0.05)
    >>> fit.predict({"km": [1, 5, 12]}, which="class").tolist()
    ['foot', 'bus', 'car']
    """

    _kind = "penalised multinomial"

    @property
    def classes(self) -> list[Label]:
        """The values of the response, in the order of `predict`'s columns."""
        return list(self.family.predictors)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients on the original scale, with a column for each class."""
        return pd.DataFrame(self._coefs.T, self._spec.column_names, self.classes, copy=True)


def penalised(
    spec: DesignSpec, counts: RowCounts, training: Training | None, family: Family, point: Point
) -> PenalisedResults | PenalisedMultinomialResults:
    kind = PenalisedMultinomialResults if isinstance(family, Multinomial) else PenalisedResults
    return kind(spec, counts, training, family, point)
