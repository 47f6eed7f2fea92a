"""Curves of survival or risk with the numbers at risk, and the check of proportional hazards."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, TableLike
from glmnet_bridge.errors import DataError, check_flag, listed
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.averages import grid, value_text
from glmnet_bridge.inference.rating.one_way import classified, column_of
from glmnet_bridge.inference.summary import format_pvalue
from glmnet_bridge.inference.survival.product_limit import numbers_at_risk
from glmnet_bridge.inference.survival.times import cause_number, counts_days
from glmnet_bridge.inference.survival.trends import Trends
from glmnet_bridge.inference.tests.wald import critical_value
from glmnet_bridge.models.kaplan_meier import KaplanMeier
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GREY, GUIDE, LITERAL, RED, Axes, Panels
from glmnet_bridge.plots.thinning import dots, some_rows
from glmnet_bridge.results import hazard_checks
from glmnet_bridge.results.held_out import quietly
from glmnet_bridge.results.parts.baseline import BaselinePart
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.survival_curves import average_curves
from glmnet_bridge.supported.features import Feature

_MOST_CURVES = 12
_MOST_STEPS = 2000
#: Each point of a model's band takes a pass over the training rows.
_MOST_BAND_POINTS = 60
_ROW_POINTS = 13  # the height of a row of numbers at risk
_MOST_PANELS = 24


class _Curve(NamedTuple):
    """A line, and the two `limits` of its band, which are NaN if it has none."""

    name: str
    times: Floats
    values: Floats
    limits: Floats


def survival(
    fit: KaplanMeier | Results,
    new: TableLike | None = None,
    *,
    by: str | None = None,
    cause: Label = None,
    risk: bool = False,
    alpha: float | None = 0.05,
    at_risk: bool = True,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw survival or cumulative incidence against time, with bands and the numbers at risk.

    Parameters
    ----------
    fit : KaplanMeier or results
        For a model, the curve is by default the average over the rows that it was fitted to.
    new : table, optional
        Draw a model's curve for each of these rows.
    by : str, optional
        Draw a model's average with every row set to each level of this variable in turn, as
        ``effect_curve(by, time=)`` gives it. These are adjusted, or standardised, curves.
    cause : optional
        Draw the cumulative incidence of this cause. With several, survival is from them all.
    risk : bool
        Draw the cumulative incidence of the only cause, which rises from zero.
    alpha : float or None
        The bands are pointwise, and cover 1 - alpha. None leaves them out.
    at_risk : bool
        Whether to print the numbers at risk below the axis.
    unseen : {"raise", "nan", "base"}
        For the rows of `new`, as in ``predict``. Under "nan" such a row has no curve.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "arm": list("aaabbb")}
    >>> gb.plots.survival(gb.kaplan_meier("Surv(t, died) ~ arm", rows)).get_ylabel()
    'Survival'
    """
    if not isinstance(fit, KaplanMeier):
        canvas.require_feature(fit, Feature.TIME_TO_EVENT, "a fit of Surv(), or kaplan_meier()")
    if new is None and unseen != "raise":
        raise ValueError("unseen= is about new rows. Pass those as new=, or leave it out.")
    spec = fit._spec
    is_risk = check_flag("risk", risk) or cause is not None
    number = cause_number(cause, spec) if is_risk else None
    if isinstance(fit, KaplanMeier):
        if new is not None or by is not None:
            raise ValueError(
                "Kaplan-Meier curves are of the formula's groups. Leave out new=, by=."
            )
        curves = _of_groups(fit, number, alpha)
    else:
        curves = _of_model(fit, new, by, number, alpha, unseen)

    has_counts = check_flag("at_risk", at_risk) and getattr(fit, "_training", True) is not None
    ax = canvas.one_axes(ax, (6.4, 4.2 + 0.2 * len(curves) * has_counts))
    is_stepped = isinstance(fit, KaplanMeier) or _has_every_step(fit, curves[0].times)
    _draw(ax, curves, is_stepped, is_risk, has_bands=alpha is not None)
    ax.set_xlim(left=_earliest_entry(fit))
    has_rivals = len(spec.response.causes) > 1
    quantity = "Survival free of any event" if has_rivals else "Survival"
    if is_risk:
        quantity = "Cumulative incidence" + f" of {canvas.short(cause)}" * has_rivals
    title = "Aalen-Johansen" if is_risk and has_rivals else "Kaplan-Meier"
    if not isinstance(fit, KaplanMeier):
        title = "Average over the rows" if new is None else "Predicted"
    if alpha is not None and any(np.isfinite(curve.limits).any() for curve in curves):
        title += f", with {100 * (1 - alpha):g}% intervals"
    canvas.label(ax, _time_name(fit), quantity, title)
    if has_counts:
        low, high = ax.get_xlim()
        ticks = np.array([tick for tick in ax.get_xticks() if low <= tick <= high])
        _print_counts(ax, ticks, _counts(fit, by, ticks), [curve.name for curve in curves])
    return ax


def _earliest_entry(fit: KaplanMeier | Results) -> float:
    """Return where the axis begins. Before anyone is at risk, a curve at 1 would be no estimate."""
    follow_up = None
    if isinstance(fit, KaplanMeier):
        follow_up = fit._follow_up
    elif fit.family.has_baseline_hazard and fit._training is not None:
        follow_up = fit._observations.follow_up
    return 0.0 if follow_up is None or follow_up.start is None else float(follow_up.start.min())


def _time_name(fit: KaplanMeier | Results) -> str:
    name = canvas.short(fit._spec.response.parts[-2].expression.name)
    return name + " (days)" * counts_days(fit._spec)


def _check_count(count: int, way_out: str) -> None:
    if count > _MOST_CURVES:
        raise DataError(
            f"That makes {count:,} curves, over the limit of {_MOST_CURVES}. {way_out}."
        )


def _spread(values: Array, most: int) -> Array:
    """Keep at most so many of some sorted values, with the first and the last."""
    return values[np.unique(np.linspace(0, len(values) - 1, most).round().astype(np.int64))]


def _of_groups(fit: KaplanMeier, cause: int | None, alpha: float | None) -> list[_Curve]:
    _check_count(len(fit._curves), "Merge some groups")
    curves = []
    for name, curve in zip(fit._names, fit._curves, strict=True):
        steps = _spread(np.arange(len(curve.times) + 1), _MOST_STEPS)
        times = np.append(np.append(0, curve.times)[steps], curve.last_time)
        steps = np.append(steps, steps[-1])
        values, _, *limits = fit._at(curve, steps, cause, alpha or 0.05)
        curves.append(_Curve(name, times, values, np.array(limits)))
    return curves


def _of_model(
    fit: Results,
    new: TableLike | None,
    by: str | None,
    cause: int | None,
    alpha: float | None,
    unseen: Unseen,
) -> list[_Curve]:
    if new is not None and by is not None:
        raise ValueError("new= draws single rows and by= draws averages. Pass one of them.")
    times = _times_to_draw(fit, in_every_stratum=new is None)
    if new is None:
        scenarios = _scenarios(fit, by)
        names = list(scenarios)
        columns = average_curves(fit, list(scenarios.values()), cause, times, alpha or 0.05)
    else:
        names = _row_names(new, Table(new).index)
        _check_count(len(names), "Pass fewer rows")
        columns = _of_rows(fit, new, cause, times, alpha, unseen).reshape(4, len(names), -1)
    return [_Curve(name, times, columns[0, k], columns[2:, k]) for k, name in enumerate(names)]


def _times_to_draw(fit: Results, in_every_stratum: bool) -> Floats:
    part = fit._part(BaselinePart)
    if (baseline := part.baseline(fit)) is None:
        return part.last_time(fit) * np.linspace(0, 1, _MOST_BAND_POINTS) ** 2
    last = baseline.last_times.min() if in_every_stratum else baseline.last_times.max()
    every = np.unique(np.concatenate([[0], baseline.times, baseline.last_times]))
    every = every[every <= last]
    if len(every) <= 2 * _MOST_BAND_POINTS:
        return every
    # Both where the events are dense, and where they are sparse.
    evenly = every[np.searchsorted(every, np.linspace(0, last, _MOST_BAND_POINTS), "right") - 1]
    return np.union1d(_spread(every, _MOST_BAND_POINTS), evenly)


def _has_every_step(fit: Results, times: Floats) -> bool:
    """Say whether a curve is known between some times. If not, a line strays less than steps."""
    if (baseline := fit._part(BaselinePart).baseline(fit)) is None:
        return False
    return bool(np.isin(baseline.times[baseline.times <= times[-1]], times).all())


def _scenarios(fit: Results, by: str | None) -> dict[str, Scenario]:
    """Return the training rows as they are, or with a variable at each of its values."""
    rows = Scenario.of(fit._rows().frame)
    if by is None:
        return {"all": rows}
    values = grid(rows, by, _MOST_CURVES + 1, fit._domains or {})
    if len(values) > _MOST_CURVES:
        raise DataError(f"{by!r} has too many values for a curve each. Pass a few rows as new=.")
    return {f"{by}={value_text(value)}": rows.with_value(by, value) for value in values}


def _of_rows(
    fit: Results,
    new: TableLike,
    cause: int | None,
    times: Floats,
    alpha: float | None,
    unseen: Unseen,
) -> Floats:
    """Return the estimates, standard errors and limits, by row and then time."""
    has_errors = fit._answers("survival(intervals=True)") and alpha is not None
    ask = partial(fit._curves, cause, new, offset=None, unseen=unseen, random=True)
    ask(0, has_errors, 0.05)  # for any warning about the rows
    with quietly():  # each line ends with its stratum's follow-up
        if has_errors and alpha is not None:
            return ask(times, True, alpha).to_numpy().T
        values = ask(times, False, 0.05).to_numpy().ravel()
    return np.vstack([values, np.full((3, len(values)), np.nan)])


def _row_names(new: TableLike, index: pd.Index) -> list[str]:
    """Name rows by their labels or, if they have none, by the columns in which they differ."""
    if not index.equals(pd.RangeIndex(len(index))) or not isinstance(new, dict | pd.DataFrame):
        return list(map(str, index))
    table = pd.DataFrame(new).astype(str)
    varying = table.loc[:, table.nunique() > 1]
    return [", ".join(f"{k}={v}" for k, v in row.items()) for _, row in varying.iterrows()]


def _draw(ax: Axes, curves: list[_Curve], is_stepped: bool, is_risk: bool, has_bands: bool) -> None:
    entries = []
    for number, (name, times, values, limits) in enumerate(curves):
        style = canvas.stroke(number) | {"drawstyle": "steps-post" if is_stepped else "default"}
        entries.append((ax.plot(times, values, **style)[0], name))
        if has_bands:
            fill = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            ax.fill_between(times, *limits, step="post" if is_stepped else None, **fill)
    ax.set_ylim(0, min(ax.get_ylim()[1], 1.02) if is_risk else 1.02)
    if len(entries) > 1:
        canvas.legend(ax, entries, loc="best")


def _counts(fit: KaplanMeier | Results, by: str | None, times: Floats) -> list[tuple[str, Floats]]:
    """Return the numbers at risk in each group, or in all the rows of a model."""
    if isinstance(fit, KaplanMeier):
        return list(zip(fit._names, fit.at_risk(times).to_numpy(), strict=True))
    frame = fit._rows().frame
    assert frame.follow_up is not None
    copies = frame.observations.frequencies_or_ones()
    groups = {"all": np.ones(len(copies), bool)}
    if by is not None:
        codes, levels = classified(column_of(frame, by, None), copies, len(copies))
        groups = {f"{by}={value_text(level)}": codes == k for k, level in enumerate(levels)}
    return [
        (name, numbers_at_risk(frame.follow_up[rows], copies[rows], times))
        for name, rows in groups.items()
    ]


def _print_counts(
    ax: Axes, times: Floats, counts: list[tuple[str, Floats]], drawn: list[str]
) -> None:
    """Write a row of numbers under the ticks for each group, in the colour of any `drawn` curve."""

    def write(text: str, x: float, row: int, shift: float = 0, **style: object) -> None:
        drop = -42 - _ROW_POINTS * row
        place = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        style |= {"fontsize": "small", "va": "top", "annotation_clip": False}
        ax.annotate(text, (x, 0), (shift, drop), **place, **style, **LITERAL)

    margin = -10 - 3 * max(len(f"{numbers[0]:,.0f}") for _, numbers in counts)
    left = ax.get_xlim()[0]
    write("At risk", left, 0, margin, ha="right", fontweight="bold")
    for row, (name, numbers) in enumerate(counts, start=len(counts) > 1):
        colour = canvas.colour(drawn.index(name)) if name in drawn and len(drawn) > 1 else "black"
        if len(counts) > 1:
            write(canvas.short(name, 24), left, row, margin, ha="right", color=colour)
        for time, number in zip(times.tolist(), numbers.tolist(), strict=True):
            write(f"{number:,.0f}", time, row, ha="center", color=colour)


def proportional_hazards(
    fit: Results,
    terms: str | Sequence[str] | None = None,
    *,
    cause: Label = None,
    alpha: float = 0.05,
    data: TableLike | None = None,
    ax: Panels = None,
) -> Array:
    """Draw each log hazard ratio against time, from the scaled Schoenfeld residuals.

    If hazards are proportional, the curve stays about the dotted line of the fitted coefficient.
    A smooth's panel is of the multiple of its fitted curve, which should stay at 1. Time is spaced
    by the share who have had the event, as in ``proportional_hazards_test()``.

    Parameters
    ----------
    fit : results
        A Cox model.
    terms : str or list of str, optional
        By default, all. Each has a panel for each of its coefficients.
    cause : optional
        Needed if there are several.
    alpha : float
        The bands are pointwise, and cover 1 - alpha.
    data : table, optional
        The training rows, for a model loaded from a file.
    ax : sequence of Axes, optional

    Returns
    -------
    array of Axes

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> rows = {"t": [2, 3, 5, 4, 6, 10], "died": [1, 1, 0, 1, 1, 0], "x": [0, 1, 0, 1, 0, 1]}
    >>> gb.plots.proportional_hazards(gb.fit("Surv(t, died) ~ x", rows))[0].get_ylabel()
    'Log hazard ratio'
    """
    canvas.require(fit, Results, "a Cox model")
    fit = fit._given(data)
    tests = fit.proportional_hazards_test()
    number = cause_number(cause, fit._spec)
    pvalues = (tests.loc[cause] if tests.index.nlevels > 1 else tests)["pvalue"]
    counts = hazard_checks.event_counts(fit)[number]
    columns = hazard_checks.HazardColumns.of(fit, number)
    chosen = list(columns.terms) if terms is None else [terms] if isinstance(terms, str) else terms
    if unknown := [term for term in chosen if term not in columns.terms]:
        raise ValueError(
            f"terms= has {listed(unknown)}, but the model has {listed(columns.terms)}."
        )
    panels = [(term, j) for term in chosen for j in columns.terms[term]]
    if len(panels) > _MOST_PANELS:
        raise DataError(f"That makes {len(panels)} panels. Name a few terms in terms=.")

    trends = Trends.of(counts, columns.values, columns.coefs, fit._observations, number)
    axes = canvas.panels(ax, len(panels), columns=3 if len(panels) > 4 else 2)
    critical = critical_value(alpha, trends.df)
    for panel, (term, j) in zip(axes, panels, strict=True):
        shown = some_rows(trends.clock, trends.residuals[:, j])
        points = trends.clock[shown], trends.residuals[shown, j]
        panel.scatter(*points, **dots(len(shown)) | {"color": GREY, "alpha": 0.3})
        curve = trends.curves[:, j]
        margins = critical * trends.errors[:, j]
        panel.fill_between(
            trends.grid, curve - margins, curve + margins, color=BLUE, alpha=0.2, lw=0
        )
        panel.plot(trends.grid, curve, color=BLUE)
        panel.axhline(columns.coefs[j], **GUIDE | {"color": RED, "linewidth": 1.5, "zorder": 3})
        ticks = _spread(np.argsort(trends.clock), 5)
        labels = [f"{time:,.0f}" if time >= 100 else f"{time:.2g}" for time in trends.times[ticks]]
        panel.set_xticks(trends.clock[ticks], labels)
        is_smooth = columns.names[j] not in fit._spec.parametric_names
        quantity = "Multiple of the fitted curve" if is_smooth else "Log hazard ratio"
        title = f"{canvas.short(columns.names[j], 30)} (p = {format_pvalue(pvalues[term])})"
        canvas.label(panel, _time_name(fit), quantity, title)
    return axes
