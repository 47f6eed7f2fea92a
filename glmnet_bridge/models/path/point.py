"""The fit at one lambda of a path."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.inference.goodness import Goodness, kl_terms, log_likelihood
from glmnet_bridge.inference.summary import (
    Summary,
    Table,
    format_count,
    format_number,
    format_total,
)
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.models.class_results import ClassResults
from glmnet_bridge.models.mean_results import MeanResults
from glmnet_bridge.models.path.columns import sparse_matvec
from glmnet_bridge.models.path.estimate import estimate_path
from glmnet_bridge.models.path.notes import penalty_name, shape_notes, trace_cautions
from glmnet_bridge.models.path.options import PathOptions
from glmnet_bridge.models.path.trace import Trace
from glmnet_bridge.models.results import Results
from glmnet_bridge.models.training import RowCounts, Training

_MOST_ZEROS_SHOWN = 30


@dataclass(frozen=True, eq=False)
class Linear:
    """Coefficients on the original scale: a vector, or a row for each class."""

    coefs: Floats

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        if self.coefs.ndim == 2:
            return sparse_matvec(design, self.coefs)
        eta = sparse_matvec(design, self.coefs[None])[:, 0]
        return eta if offset is None else eta + offset


@dataclass(frozen=True, eq=False)
class Point:
    """A `trace` of one lambda. `rule` is "min" or "1se" if cross-validation chose it."""

    options: PathOptions
    trace: Trace
    rule: str | None


class _Penalised(Results):
    """What penalised fits of a mean and of classes share."""

    _point: Point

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

    def summary(self: Any) -> Summary:
        """Return a summary that prints as text, and renders in a notebook. It has no p-values."""
        point, width = self._point, len(self._spec.column_names)
        chosen = f"{point.options.n_folds}-fold CV, {point.rule}" if point.rule else "user"
        left = [
            *self._response_facts(),
            *self._family_facts(),
            ("Penalty", penalty_name(self.l1_ratio)),
            ("Lambda", format_total(self.lam)),
            ("Chosen By", chosen),
            ("Converged", "yes" if self.converged else "NO"),
        ]
        slopes = width - (self._spec.intercept is not None)
        right = [
            *self._row_facts(),
            ("Selected", f"{format_count(self.df_model)} of {format_count(slopes)}"),
            *self._deviance_facts(),
        ]
        table, notes = self._table()
        notes += [caution.message for caution in trace_cautions(point.trace)]
        notes += [
            "Coefficients are on the original scale. The penalty shrinks and selects them, so the "
            "usual standard errors and p-values would be wrong, and none are given."
        ]
        notes += shape_notes(point.options.family, getattr(self, "family", None))
        notes += self._row_notes() + self._kl_notes()
        return Summary("Penalised Regression Results", left, right, [table], notes)

    def _table(self) -> tuple[Table, list[str]]:
        names, used = self._spec.column_names, self._coefs.any(axis=0)
        zeros = int(np.count_nonzero(~used))
        shown = np.flatnonzero(used | (zeros <= _MOST_ZEROS_SHOWN))
        rows = [
            [names[j], *(format_number(b) if b else "0" for b in self._coefs[:, j])] for j in shown
        ]
        headings = ["coef"] if len(self._coefs) == 1 else map(str, self._spec.classes or ())
        hidden = [f"{zeros:,} coefficients of zero are not shown."] * (zeros > _MOST_ZEROS_SHOWN)
        return Table(["", *headings], rows), hidden

    @cached_property
    def _coefs(self) -> Floats:
        return self._point.trace.in_full(len(self._spec.column_names), 0)

    def _refit(self, frame: ModelFrame) -> Results:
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
class PenalisedResults(_Penalised, MeanResults):
    """A penalised GLM, as `PathResults.at` returns it.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"y": [1, 2, 4, 5], "x": [0, 0, 1, 1], "z": [0, 1, 1, 0]}
    >>> fit = gb.fit_path("y ~ x + z", data, family="gaussian").at(0.5)
    >>> fit.params.round(3).to_dict(), fit.selected
    ({'Intercept': 2.0, 'x': 2.0, 'z': 0.0}, ['x'])
    """

    _point: Point

    @property
    def params(self) -> pd.Series:
        """The coefficients, on the original scale."""
        return pd.Series(self._coefs[0], self._spec.column_names, copy=True)

    @property
    def df_resid(self) -> float:
        """The number of observations less the intercept and the coefficients `selected`."""
        return self.nobs - self.df_model - (self._spec.intercept is not None)

    @property
    def _predictor(self) -> Linear:
        return Linear(self._coefs[0])

    @cached_property
    def _goodness(self) -> Goodness:
        """Take the null deviance from the path, which has fitted that model already."""
        data, null = self._rows().data, self._point.trace.null_deviance
        llf, llnull = (log_likelihood(data, self.family, each) for each in (self.deviance, null))
        kl = kl_terms(self._observations, self.family, self._eta).sum()
        return Goodness(null, llf, llnull, float(kl))


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedMultinomialResults(_Penalised, ClassResults):
    """A penalised multinomial GLM, as `PathResults.at` returns it. No class is a reference.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"by": ["foot", "foot", "bus", "bus", "car", "car"], "km": [1, 2, 5, 6, 9, 10]}
    >>> fit = gb.fit_path("by ~ km", data, family="multinomial").at(0.05)
    >>> fit.predict({"km": [1, 5, 12]}, which="class").tolist()
    ['foot', 'bus', 'car']
    """

    _point: Point

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients on the original scale, with a column for each class."""
        return pd.DataFrame(self._coefs.T, self._spec.column_names, self.classes, copy=True)

    @property
    def _predictor(self) -> Linear:
        return Linear(self._coefs)


def penalised(
    spec: DesignSpec, counts: RowCounts, training: Training | None, family: Any, point: Point
) -> PenalisedResults | PenalisedMultinomialResults:
    if family is None:
        return PenalisedMultinomialResults(spec, counts, training, point)
    return PenalisedResults(spec, counts, training, family, point)
