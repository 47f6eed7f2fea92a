"""Predictions against outcomes: calibration and the ROC curve."""

from collections.abc import Iterator
from types import UnionType
from typing import NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Label, TableLike
from glmnet_bridge.classic.results import ClassifierResults
from glmnet_bridge.classic.sigmoid import SigmoidNeuronResults
from glmnet_bridge.comparison.measures import auc
from glmnet_bridge.comparison.results import Comparison
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.families import Link
from glmnet_bridge.formula.other_rows import other_rows
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GUIDE, Axes
from glmnet_bridge.plots.thinning import binned_means
from glmnet_bridge.results.model import ModelResults

_ROC_STEPS = 2000
_Predictive = ModelResults | ClassifierResults
_Models: TypeAlias = canvas.Fits[_Predictive] | Comparison


class _Scored(NamedTuple):
    """One model's predictions of a response, or of one class against the rest."""

    name: str
    y: Floats
    predicted: Floats
    weights: Floats
    folds: Indices
    is_chance: bool
    offset: Floats | None = None
    link: Link | None = None

    @property
    def has_rates(self) -> bool:
        return self.offset is not None and self.link == Link("log")


def calibration(
    fits: _Models, *, data: TableLike | None = None, bins: int = 10, ax: Axes | None = None
) -> Axes:
    """Draw the observed mean against the predicted, in bins of about equal weight.

    Rows are binned by their predictions without any offset or exposure, which would pass for
    skill. Under the log link the points are then rates, for one unit of exposure.

    Parameters
    ----------
    fits : results, dict of results, or Comparison
        A comparison gives held-out predictions. Classes have a line each.
    data : table, optional
        Rows to predict, with their responses. By default, those of each fit.
    bins : int, default 10
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.calibration(fit).lines[0].get_ydata().tolist()
    [2.5, 6.5]
    """
    bins = check_count("bins", bins, most=1_000_000)
    series = _read(fits, data, ModelResults | SigmoidNeuronResults, "a model of the mean")
    as_rates = all(each.has_rates for each in series)
    ax, entries = canvas.one_axes(ax, (5.4, 4.6)), []
    for number, each in enumerate(series):
        style = canvas.stroke(number) | {"marker": canvas.marker(number), "markersize": 5}
        points = _calibration_points(each, bins, as_rates)
        entries.append((ax.plot(*points, **style)[0], each.name))
    corner = float(np.mean(ax.get_xlim()))
    ax.axline((corner, corner), slope=1, **GUIDE)
    canvas.legend(ax, [entry for entry in entries if entry[1]], loc="upper left")
    words = ("probability", "proportion") if series[0].is_chance else ("mean", "mean")
    words = ("rate per unit of exposure", "rate") if as_rates else words
    title = f"Calibration on {_rows_name(fits, data)}"
    return canvas.label(ax, f"Predicted {words[0]}", f"Observed {words[1]}", title)


def roc(fits: _Models, *, data: TableLike | None = None, ax: Axes | None = None) -> Axes:
    """Draw the ROC curve, with the area under it in the legend.

    Parameters
    ----------
    fits : results, dict of results, or Comparison
        Models of two or more classes, those of `gb.classic` included. Of several classes, each is
        held against the rest. A comparison's curve pools the folds, while its area, as in its
        table, counts only pairs within a fold.
    data : table, optional
        Rows to predict, with their responses. By default, those of each fit.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
    >>> gb.plots.roc(fit).get_legend().get_texts()[0].get_text()
    'AUC 0.750'
    """
    series = _read(fits, data, _Predictive, "a classifier", ranks=True)
    if not all(each.is_chance for each in series):
        raise ValueError("An ROC curve needs a binomial or multinomial model. Try calibration().")
    curves = list(map(_roc_points, series))
    ax, entries = canvas.one_axes(ax, (5.4, 4.8)), []
    for number, (each, curve) in enumerate(zip(series, curves, strict=True)):
        area = f"AUC {auc(each.y, each.weights, each.predicted, each.folds):.3f}"
        name = f"{canvas.short(each.name)} ({area})" if each.name else area
        entries.append((ax.plot(*curve, **canvas.stroke(number))[0], name))
    ax.plot([0, 1], [0, 1], **GUIDE)
    ax.set_aspect("equal")
    canvas.legend(ax, entries, loc="lower right")
    title = f"ROC on {_rows_name(fits, data)}"
    return canvas.label(ax, "False positive rate", "True positive rate", title)


def _calibration_points(scored: _Scored, bins: int, as_rates: bool) -> tuple[Floats, Floats]:
    if scored.offset is None or scored.link is None:
        return binned_means(scored.predicted, scored.y, scored.weights, bins)
    eta = scored.link(scored.predicted)
    size = np.abs(eta[np.isfinite(eta)]).max(initial=0) or 1.0
    skill = ((eta - scored.offset) / size).round(9)  # or rounding errors would split ties
    exposure = np.exp(scored.offset) if as_rates else 1.0
    rates = scored.predicted / exposure, scored.y / exposure
    return binned_means(*rates, scored.weights * exposure, bins, by=skill)


def _roc_points(scored: _Scored) -> tuple[Floats, Floats]:
    _, ranks = np.unique(-scored.predicted, return_inverse=True)
    false, true = (
        np.append(0, np.cumsum(np.bincount(ranks, scored.weights * share)))
        for share in (1 - scored.y, scored.y)
    )
    if not (false[-1] and true[-1]):
        subject = f" of {scored.name!r}" if scored.name else ""
        raise DataError(f"The ROC curve{subject} needs rows with the outcome, and rows without.")
    false, true = false / false[-1], true / true[-1]
    if len(false) <= _ROC_STEPS:
        return false, true
    # Both ends of any step that crosses a mark, so that long runs of ties keep their corners.
    crossings = np.flatnonzero(np.diff(np.floor((false + true) * _ROC_STEPS / 2)))
    kept = np.unique(np.concatenate([[0], crossings, crossings + 1]))
    return false[kept], true[kept]


def _rows_name(fits: _Models, data: TableLike | None) -> str:
    if isinstance(fits, Comparison):
        return "held-out rows"
    return "the training rows" if data is None else "the rows given"


def _read(
    fits: _Models, data: TableLike | None, kind: type | UnionType, wanted: str, ranks: bool = False
) -> list[_Scored]:
    if isinstance(fits, Comparison):
        if data is not None:
            raise ValueError("A comparison has its own held-out rows. Leave out data=.")
        return list(_held_out(fits))
    named: dict[Label, _Predictive] = canvas.named(fits, kind, wanted)
    return [each for name, fit in named.items() for each in _predicted(name, fit, data, ranks)]


def _predicted(
    name: Label, fit: _Predictive, data: TableLike | None, ranks: bool
) -> Iterator[_Scored]:
    frame = fit._rows().frame if data is None else other_rows(fit._spec, data)
    if isinstance(fit, ClassifierResults):
        linear = fit._linear(frame.design)
        values = linear if ranks else fit._output.mean(linear)
    else:
        values = fit._score(frame)[0]
    shared = frame.observations.weights_or_ones(), np.zeros(len(frame.y), np.int64)
    if values.ndim == 1:
        is_chance = fit._spec.response.kind == "binomial"
        link = fit.family.link if isinstance(fit, ModelResults) else None
        yield _Scored(canvas.joined(name), frame.y, values, *shared, is_chance, frame.offset, link)
        return
    for code, each in enumerate(fit._spec.classes or ()):
        y = (frame.y == code).astype(np.float64)
        yield _Scored(canvas.joined(name, each), y, values[:, code], *shared, True)


def _held_out(found: Comparison) -> Iterator[_Scored]:
    observed, is_chance = found.rows["observed"], bool(found.table["auc"].notna().any())
    shared = found.rows["weight"].to_numpy(), found.rows["fold"].to_numpy()
    offset = found.rows["offset"].to_numpy() if "offset" in found.rows else None
    link = None if offset is None else Link(found.rows.attrs["link"])
    for name, means in found.predictions.items():
        if means.ndim == 1:
            y = observed.to_numpy()
            yield _Scored(str(name), y, means.to_numpy(), *shared, is_chance, offset, link)
            continue
        for each, column in means.items():
            y = (observed == each).to_numpy(np.float64)
            yield _Scored(canvas.joined(name, each), y, column.to_numpy(), *shared, True)
