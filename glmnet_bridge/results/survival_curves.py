"""Each row's chance of surviving, or its risk, at some times, with or without intervals."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.formula import ModelFrame, NewRows
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.inference.effects.averages import Averages, collect
from glmnet_bridge.inference.effects.sums import Sum, Summer
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.survival.baseline import Quantity
from glmnet_bridge.inference.survival.outcomes import TimeOutcome
from glmnet_bridge.inference.survival.times import Times, interval_table, warn_of_late_times
from glmnet_bridge.inference.tests.wald import critical_values
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.ties import latest_tie
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.baseline import BaselinePart, at_time
from glmnet_bridge.results.parts.random_effects import with_random
from glmnet_bridge.results.undetermined import breaking_aliases

_GRADIENT_ENTRIES = 2**22


class CurveRows(NamedTuple):
    """Rows as a fit's curves need them. A parametric family has one stratum."""

    design: Design
    offset: Floats | None
    strata: Indices

    @classmethod
    def of(cls, fit: FittedModel, rows: NewRows | ModelFrame, kept: Indices | None) -> "CurveRows":
        """Take a design whose rows are at `kept` in their source."""
        strata = fit._spec.strata_of(Rows(rows.source, kept))
        return cls(fit._surface.reading(rows.design), rows.offset, strata)

    def take(self, at: Indices) -> "CurveRows":
        if len(at) == len(self.strata):
            return self
        offset = None if self.offset is None else self.offset[at]
        return CurveRows(self.design.take(at), offset, self.strata[at])

    def last_times(self, fit: FittedModel) -> Floats:
        """Return the time up to which each row's curve is known: NaN in a new stratum."""
        return fit._part(BaselinePart).known_until(fit, self.strata)


def curve_table(
    fit: FittedModel,
    new_rows: NewRows,
    rows: CurveRows,
    cause: int | None,
    times: Times,
    alpha: float | None,
) -> pd.DataFrame:
    """Return the survival, or the risk of a `cause`. Given `alpha`, add intervals."""
    _warn_of_unknown(fit, rows, times)
    columns = curves(fit, rows, cause, times.values, alpha)
    tables = [new_rows.in_place(values).set_axis(times.labels, axis=1) for values in columns]
    if alpha is None:
        return tables[0]
    return interval_table(new_rows.index, times.labels, (table.to_numpy() for table in tables))


def curves(
    fit: FittedModel, rows: CurveRows, cause: int | None, times: Floats, alpha: float | None = None
) -> Floats:
    """Return estimates by row and time and, given `alpha`, their standard errors and limits."""
    columns = np.full((1 if alpha is None else 4, len(rows.strata), len(times)), np.nan)
    last_times = rows.last_times(fit)
    for column, time in enumerate(times.tolist()):
        known = np.flatnonzero(time <= latest_tie(last_times))
        if not len(known):
            continue
        view = at_time(fit, _quantity(cause, time), with_errors=alpha is not None)
        if alpha is None:
            columns[0, known, column] = _values(view._surface, rows.take(known))
            continue
        size = _GRADIENT_ENTRIES // _gradient_size(view._surface, rows) + 1
        for at in np.array_split(known, -(-len(known) // size)):
            columns[:, at, column] = _with_intervals(
                view, partial(_row_averages, rows.take(at)), alpha
            )
    return columns


def _quantity(cause: int | None, time: float) -> Quantity:
    return Quantity("survival", time) if cause is None else Quantity("risk", time, cause)


def _outcome(surface: Surface) -> TimeOutcome:
    return cast(TimeOutcome, surface.outcome)


def _values(surface: Surface, rows: CurveRows) -> Floats:
    eta = surface.predictor.linear_predictor(rows.design, rows.offset)
    return _outcome(surface).values(surface, rows.design, eta, rows.strata)


def _gradient_size(surface: Surface, rows: CurveRows) -> int:
    """Return roughly the length of one row's gradient."""
    return rows.design.n_columns + _outcome(surface).n_blocks(surface) + 1


def _with_intervals(view: FittedModel, average: Callable[..., Averages], alpha: float) -> Floats:
    """Return the estimates of an `average` that has its own rows, their errors and their limits."""
    measured = view._main.margins(view, cast(ModelFrame, None)).measure(average)
    estimates = measured.averages.estimates
    errors = measured.errors()
    widths = critical_values(alpha, measured.df) * errors
    return np.array([estimates, errors, *_outcome(view._surface).limits(estimates, widths)])


def _row_averages(
    rows: CurveRows, _: ModelFrame, surface: Surface, gradients: bool = True, **__: Any
) -> Averages:
    """Treat each row as an average over itself, so that every kind of error is as for effects."""
    outcome = _outcome(surface)
    eta = surface.predictor.linear_predictor(rows.design, rows.offset)
    values = outcome.values(surface, rows.design, eta, rows.strata)
    by_row = outcome.row_gradients(surface, rows.design, eta, rows.strata, gradients)
    sums = {(k,): Sum(values[k : k + 1], by_row[k : k + 1]) for k in range(len(values))}
    return collect([sums], ["row"], surface)  # type: ignore[list-item]


def _warn_of_unknown(fit: FittedModel, rows: CurveRows, times: Times) -> None:
    fit._part(BaselinePart).warn_if_extrapolated(fit, times.values)
    last_times = rows.last_times(fit)
    if count := np.count_nonzero(np.isnan(last_times)):
        warn(
            f"{count:,} of the rows are in strata that the fit did not have, so they have no "
            "baseline hazard. Their results are NaN.",
            DataWarning,
        )
    outcome = fit._part(BaselinePart).outcome(fit, _quantity(None, 0.0), with_errors=False)
    known = rows.take(np.flatnonzero(~np.isnan(last_times)))
    cause = breaking_aliases(outcome.undetermined(known.design, known.strata), fit.aliased)
    if cause.rows.any():
        warn(cause.message("their results are NaN"), cause.category)
    earliest = np.nanmin(last_times, initial=np.inf)
    whose = " in one of the strata" * bool(earliest < fit._part(BaselinePart).last_time(fit))
    warn_of_late_times(times.labels[times.values > latest_tie(earliest)], earliest, whose)


def average_curves(
    fit: FittedModel, scenarios: Sequence[Scenario], cause: int | None, times: Floats, alpha: float
) -> Floats:
    """Do as `curves` does, for the average over the training people under each scenario."""
    fit = with_random(fit, "average", default="average")
    weights = fit._observations.weights_or_ones() * fit._follow_up.first_rows

    def averages(_: ModelFrame, surface: Surface, gradients: bool = True, **__: Any) -> Averages:
        summer = Summer(surface, scenarios[0], gradients)
        sums = {(k,): summer(rows, weights / weights.sum()) for k, rows in enumerate(scenarios)}
        return collect([sums], ["scenario"], surface)  # type: ignore[list-item]

    views = (at_time(fit, _quantity(cause, time)) for time in times.tolist())
    return np.stack([_with_intervals(view, averages, alpha) for view in views], axis=-1)
