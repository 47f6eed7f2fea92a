"""Predictions against outcomes: calibration and the ROC curve."""

import numpy as np

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.classic.sigmoid import SigmoidNeuronResults
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.families import Link
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.diagnostics.measures import auc
from glmnet_bridge.inference.scored import Scored
from glmnet_bridge.inference.survival.times import Time
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.calibration_curve import Curve, calibration_curve
from glmnet_bridge.plots.canvas import GUIDE, Axes
from glmnet_bridge.plots.risk_calibration import calibration_at_time
from glmnet_bridge.plots.series import Models, Predictive, Series, read_series, rows_name
from glmnet_bridge.plots.thinning import binned_means
from glmnet_bridge.results.results import Results

_MOST_STEPS = 2000
_HISTOGRAM_BINS = 40
_STRIP = 0.14  # the histogram's share of the height


def calibration(
    fits: Models,
    *,
    data: TableLike | None = None,
    bins: int = 10,
    time: Time | None = None,
    cause: Label = None,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the observed mean against the predicted, in bins and as a smooth curve.

    The curve is a spline, with a pointwise 95% band that allows for clusters. It is left out if
    there are very few events or distinct predictions. A histogram of the predictions lies below.

    Rows are binned by their predictions without any offset or exposure, which would inflate the
    apparent accuracy. Under the log link the points are then rates, for one unit of exposure.

    Parameters
    ----------
    fits : results, dict of results, or Comparison
        A comparison gives held-out predictions. Classes have a line each.
        A dict may also hold products, predicted means and scikit-learn estimators, as in
        `glmnet_bridge.compare` with `data` as its test rows.
    data : table, optional
        Rows to predict, with their responses. By default, those of each fit.
    bins : int, default 10
    time : number or timedelta, optional
        For a time to an event, draw the risk by this time. Each bin's observed risk is its
        Kaplan-Meier or Aalen-Johansen estimate, with a 95% interval.
    cause : optional
        Of several competing causes, the one whose risk is drawn.
    unseen : {"raise", "nan", "base"}
        For the rows of `data`, as in a fit's ``validate``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.calibration(fit).lines[0].get_ydata().tolist()
    [2.5, 6.5]
    """
    bins = check_count("bins", bins, most=1_000_000)
    if time is not None or cause is not None:
        return calibration_at_time(fits, data, bins, time, cause, unseen, ax)
    series = read_series(fits, data, unseen, Results | SigmoidNeuronResults, "a model of the mean")
    as_rates = all(
        scored.exposure is not None and scored.link == Link("log") for _, scored, _ in series
    )
    ax = canvas.one_axes(ax, (5.4, 4.6))
    entries = []
    # Means with an exposure have no curve, which would take that exposure for skill.
    curves = [
        calibration_curve(scored, units) if as_rates or scored.exposure is None else None
        for _, scored, units in series
    ]
    for number, (name, scored, _) in enumerate(series):
        style = canvas.stroke(number) | {"marker": canvas.marker(number), "markersize": 5}
        if curves[number] is not None:
            style["linestyle"] = "none"
        points = _calibration_points(scored, bins, as_rates)
        entries.append((ax.plot(*points, **style)[0], name))
    _draw_curves(ax, curves)
    _draw_histograms(ax, series, as_rates)
    corner = float(np.mean(ax.get_xlim()))
    ax.axline((corner, corner), slope=1, **GUIDE)
    canvas.legend(ax, [entry for entry in entries if entry[1]], loc="upper left")
    words = ("probability", "proportion") if series[0].scored.is_chance else ("mean", "mean")
    words = ("rate per unit of exposure", "rate") if as_rates else words
    title = f"Calibration on {rows_name(fits, data)}" + ", with 95% bands" * any(curves)
    return canvas.label(ax, f"Predicted {words[0]}", f"Observed {words[1]}", title)


def roc(
    fits: Models,
    *,
    data: TableLike | None = None,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the ROC curve, with the area under it in the legend.

    Parameters
    ----------
    fits : results, dict of results, or Comparison
        Models of two or more classes, those of `gb.classic` included. Of several classes, each is
        compared with the rest. A comparison's curve pools the folds, while its area, as in its
        table, counts only pairs within a fold.
        A dict may also hold products, predicted means and scikit-learn estimators, as in
        `glmnet_bridge.compare` with `data` as its test rows.
    data : table, optional
        Rows to predict, with their responses. By default, those of each fit.
    unseen : {"raise", "nan", "base"}
        For the rows of `data`, as in a fit's ``validate``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
    >>> gb.plots.roc(fit).get_legend().get_texts()[0].get_text()
    'AUC 0.750'
    """
    series = read_series(fits, data, unseen, Predictive, "a classifier", ranks=True)
    if not all(scored.is_chance for _, scored, _ in series):
        raise ValueError("An ROC curve needs a binomial or multinomial model. Try calibration().")
    curves = [_roc_points(name, scored) for name, scored, _ in series]
    ax = canvas.one_axes(ax, (5.4, 4.8))
    entries = []
    for number, ((name, scored, _), curve) in enumerate(zip(series, curves, strict=True)):
        area = f"AUC {auc(scored, scored.weights):.3f}"
        name = f"{canvas.short(name)} ({area})" if name else area
        entries.append((ax.plot(*curve, **canvas.stroke(number))[0], name))
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set_aspect("equal")
    canvas.legend(ax, entries, loc="lower right")
    title = f"ROC on {rows_name(fits, data)}"
    return canvas.label(ax, "False positive rate", "True positive rate", title)


def _draw_curves(ax: Axes, curves: list[Curve | None]) -> None:
    for number, curve in enumerate(curves):
        if curve is not None:
            ax.plot(curve.predicted, curve.observed, linewidth=1.3, **canvas.stroke(number))
    # A band may be very wide at its ends, so it does not set the scale.
    low, high = ax.get_ylim()
    left, right = ax.get_xlim()
    for number, curve in enumerate(curves):
        if curve is not None:
            style = {"color": canvas.colour(number), "alpha": 0.15, "linewidth": 0}
            ax.fill_between(curve.predicted, curve.low, curve.high, **style)
    ax.set(xlim=(left, right), ylim=(min(low, left), max(high, right)))


def _draw_histograms(ax: Axes, series: list[Series], as_rates: bool) -> None:
    """Show where the predictions lie, in a strip that is added along the bottom."""
    left, right = ax.get_xlim()
    edges = np.linspace(left, right, _HISTOGRAM_BINS + 1)
    for number, (_, scored, _) in enumerate(series):
        values = scored.rates if as_rates else scored.predicted
        weights = scored.volumes if as_rates else scored.weights
        totals = np.histogram(values, edges, weights=weights)[0]
        style = {"color": canvas.colour(number), "alpha": 0.35, "linewidth": 0, "fill": True}
        heights = 0.9 * _STRIP * totals / (totals.max() or 1.0)
        ax.stairs(heights, edges, transform=ax.get_xaxis_transform(), **style)
    low, high = ax.get_ylim()
    ax.set_yticks([tick for tick in ax.get_yticks() if low <= tick <= high])
    ax.set_ylim(low - (high - low) * _STRIP / (1 - _STRIP), high)


def _calibration_points(scored: Scored, bins: int, as_rates: bool) -> tuple[Floats, Floats]:
    if scored.offset is None or scored.link is None:
        return binned_means(scored.predicted, scored.y, scored.weights, bins)
    skill = scored.ranks_without(scored.offset).astype(np.float64)
    exposure = scored.exposure if as_rates and scored.exposure is not None else 1.0
    predicted = scored.predicted / exposure
    observed = scored.y / exposure
    return binned_means(predicted, observed, scored.weights * exposure, bins, by=skill)


def _roc_points(name: str, scored: Scored) -> tuple[Floats, Floats]:
    _, ranks = np.unique(-scored.predicted, return_inverse=True)
    false_positives = np.append(0, np.cumsum(np.bincount(ranks, scored.weights * (1 - scored.y))))
    true_positives = np.append(0, np.cumsum(np.bincount(ranks, scored.weights * scored.y)))
    if not (false_positives[-1] and true_positives[-1]):
        subject = f" of {name!r}" if name else ""
        raise DataError(f"The ROC curve{subject} needs rows with the outcome, and rows without.")
    false_positives = false_positives / false_positives[-1]
    true_positives = true_positives / true_positives[-1]
    return thinned_curve(false_positives, true_positives)


def thinned_curve(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Keep a few thousand points of a curve that rises from (0, 0) to (1, 1)."""
    if len(x) <= _MOST_STEPS:
        return x, y
    # Both ends of any step that crosses a mark, so that long runs of ties keep their corners.
    crossings = np.flatnonzero(np.diff(np.floor((x + y) * _MOST_STEPS / 2)))
    kept = np.unique(np.concatenate([[0], crossings, crossings + 1]))
    return x[kept], y[kept]
