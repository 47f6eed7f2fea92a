"""Observed against predicted risks of an event by some time, where some rows are censored."""

from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.scored import dense_ranks, equal_weight_bins
from glmnet_bridge.inference.survival.product_limit import ProductLimit
from glmnet_bridge.inference.survival.times import Time, Times, cause_number, risk_limits
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GUIDE, Axes
from glmnet_bridge.plots.series import Models, rows_name, rows_to_draw
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.survival_validation import risks_to_check
from glmnet_bridge.supported.features import Feature


def calibration_at_time(
    fits: Models,
    data: TableLike | None,
    bins: int,
    time: Time | None,
    cause: Label,
    unseen: Unseen,
    ax: Axes | None,
) -> Axes:
    """Draw what `calibration` does for a time to an event."""
    named = canvas.named(cast(canvas.Fits[Results], fits), Results, "a fit of Surv()")
    series = []
    for name, fit in named.items():
        canvas.require_feature(fit, Feature.TIME_TO_EVENT, "a fit of Surv(), given time=")
        horizon = Times.read_one(time, fit._spec)
        number = cause_number(cause, fit._spec)
        frame = rows_to_draw(fit, data, unseen, list(named.values()))
        predicted = risks_to_check(fit, frame, number, horizon)
        series.append((name, _points(frame, predicted, horizon, number, bins)))

    ax = canvas.one_axes(ax, (5.4, 4.6))
    entries = []
    for number, (name, (predicted, observed, low, high)) in enumerate(series):
        style = canvas.stroke(number) | {"marker": canvas.marker(number), "markersize": 5}
        entries.append((ax.plot(predicted, observed, **style)[0], name))
        ax.vlines(predicted, low, high, color=style["color"], alpha=0.5, linewidth=1)
    corner = float(np.mean(ax.get_xlim()))
    ax.axline((corner, corner), slope=1, **GUIDE)
    canvas.legend(ax, [entry for entry in entries if entry[1] is not None], loc="upper left")
    risk = f"risk{'' if cause is None else f' of {cause}'} by {time}"
    title = f"Calibration on {rows_name(fits, data)}"
    return canvas.label(ax, f"Predicted {risk}", f"Observed {risk}", title)


def _points(frame: ModelFrame, predicted: Floats, time: float, cause: int, bins: int) -> Floats:
    """Return each bin's mean prediction, and its observed risk with the limits of that."""
    rows = frame.observations
    weights = rows.weights_or_ones()
    is_robust = frame.weights is not None or rows.cluster is not None
    codes = equal_weight_bins(dense_ranks(predicted), weights, bins)
    times = np.array([time])
    points = []
    for code in range(codes.max() + 1):
        at = np.flatnonzero(codes == code)
        own = rows.take(at)
        assert own.follow_up is not None
        n_causes = len(frame.spec.response.causes)
        curve = ProductLimit(own.follow_up, weights[at], n_causes, own if is_robust else None)
        steps = curve.steps_at(times)
        observed = np.where(curve.is_known_at(times), curve.curve(cause)[steps], np.nan)
        margin = critical_value(0.05, curve.df) * curve.errors(steps, cause)
        mean = np.average(predicted[at], weights=weights[at])
        points.append([mean, *observed, *risk_limits(observed, margin).ravel()])
    if count := sum(np.isnan(observed) for _, observed, *_ in points):
        warn(
            f"In {count} of the bins no one is followed to {time:g}, so they are left out. Pass "
            "fewer bins=, or an earlier time=.",
            DataWarning,
        )
    return np.transpose(points)
