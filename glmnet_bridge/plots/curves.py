"""The average prediction as one variable moves."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.formula.domains import learn_domains
from glmnet_bridge.formula.response_scale import response_scale
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.averages import Settings, Values, number_grid
from glmnet_bridge.inference.effects.marginal import Margins
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.inference.ratios import GEOMETRIC_RATIO
from glmnet_bridge.inference.survival.horizon import Horizon, OfTime
from glmnet_bridge.inference.survival.times import Time
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import Axes, ratio_axis
from glmnet_bridge.plots.random_effects import random_for_each, titled_for_groups
from glmnet_bridge.reporting.effects import by_subgroup
from glmnet_bridge.reporting.entries import level_text
from glmnet_bridge.reporting.ratios import Reportable, ratio_name
from glmnet_bridge.reporting.wording import Labels, Levels, Names
from glmnet_bridge.results.effects import Asked, Scale
from glmnet_bridge.results.results import has_feature
from glmnet_bridge.supported.features import Feature

_MOST_NETWORK_ROWS = 50_000  # each point of a band runs them all forwards and backwards


class _Curve(NamedTuple):
    """One line: the number of its `model`, and of its `group` (a class or subgroup) in that."""

    model: int
    group: int
    name: str
    table: pd.DataFrame


def effect_curve(
    fits: canvas.Fits[Reportable],
    variable: str,
    values: Values = None,
    *,
    points: int = 50,
    at: Settings = None,
    alpha: float = 0.05,
    data: TableLike | None = None,
    reference: Label = None,
    scale: Scale = "difference",
    by: str | None = None,
    per: float | None = None,
    unseen: Unseen = "raise",
    simultaneous: bool = False,
    random: Random = "average",
    time: Time | None = None,
    which: OfTime = "risk",
    cause: Label = None,
    labels: Labels = None,
    levels: Levels = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the average prediction as one variable moves, with a band.

    Parameters
    ----------
    fits : results or dict of results
        A network on its own has its GLM overlaid, for which a loaded one needs its training rows.
        Put it in a dict to draw it alone.
        Each class, subgroup and value in a list under `at`, has its own line.
        With a network, the average is over a sample of at most 50,000 rows.
    variable, values, points, at, alpha, data, reference, scale, by, per, unseen, simultaneous
        As for the results' ``effect_curve()``. Ratios are drawn on a log axis.
    random : {"average", True, False}
        As for the results' ``effect_curve()``, in those of the fits that are mixed models.
    time, which, cause
        As for the results' ``effect_curve()``, for a time to an event.
    labels, levels : dict, optional
        What to call columns, the response included, and their levels, as for `forest`.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.effect_curve(fit, "x").lines[0].get_ydata().round(3).tolist()
    [2.5, 6.5]
    """
    fits = canvas.named(fits, Reportable, "a GLM, a network or path.at(lam)")
    network = fits.get(None)
    if has_feature(network, Feature.NETWORK):
        fitted = network._given(data) if network._training is None else network
        fits = {"network": network, "GLM": fitted.glm}
    treatments = random_for_each(fits, random)
    asked = Asked(at, scale, by, per, data, Horizon.given(time, which, cause))
    fits = {name: fit._for_question(asked, treatments[name]) for name, fit in fits.items()}
    margins = {name: fit._margins(data, unseen) for name, fit in fits.items()}
    has_network = any(has_feature(fit, Feature.NETWORK) for fit in fits.values())
    is_long = any(len(of_fit.frame.y) > _MOST_NETWORK_ROWS for of_fit in margins.values())
    if sampled := has_network and is_long and by is None:
        margins = {name: _on_sample(of_fit) for name, of_fit in margins.items()}
    if data is not None:  # so that a subgroup's curve spans only its own rows
        margins = {name: of_fit._replace(domains=None) for name, of_fit in margins.items()}
    if values is None:
        values = _shared_numbers(list(margins.values()), variable, points)
    names = Names(labels, levels)
    series = []
    for position, (name, fit) in enumerate(fits.items()):
        table = fit._curve(
            margins[name], variable, values, points, reference, asked, alpha, simultaneous
        )
        for group, (key, curve) in enumerate(by_subgroup(table, names)):
            curve = curve.set_axis(curve.index.get_level_values(-1))
            series.append(_Curve(position, group, canvas.joined(name, key or None), curve))
    first = next(iter(fits.values()))
    ax = canvas.one_axes(ax)
    is_factor = any(fit._spec.variables[variable].kind == "categorical" for fit in fits.values())
    has_groups = len(series) > len(fits)
    _draw_curves(ax, series, is_factor, has_groups, partial(names.level, variable))
    banded = any(curve["conf_low"].notna().any() for *_, curve in series)
    quantity = _mean_name(first, names) if per is None else _rate_name(first, per, names)
    title = "Average prediction"
    if scale != "difference":
        quantity = _ratio_name(first, scale)
        title = "Against the reference level"
        ratio_axis(ax, "y")
    if asked.horizon is not None:
        quantity = asked.horizon.name(None if scale == "difference" else scale)
    if reference is not None:
        title = f"Against {canvas.short(names.variable(variable))} = {reference}"
        quantity = f"Change in: {quantity}" if scale == "difference" else quantity
    if reference is not None or scale != "difference":
        ax.axhline(float(scale != "difference"), **canvas.GUIDE)
    title += f" over {_MOST_NETWORK_ROWS:,} sampled rows" * sampled
    kind = "simultaneous intervals" if simultaneous else "intervals"
    title += f", with {100 * (1 - alpha):g}% {kind}" * banded
    unit = " (days)" * _is_duration(series[0].table)
    canvas.label(ax, names.variable(variable) + unit, quantity, title)
    return titled_for_groups(ax, fits, random)


def _draw_curves(
    ax: Axes,
    series: list[_Curve],
    is_factor: bool,
    has_groups: bool,
    level_name: Callable[[str], str],
) -> None:
    """Draw lines with bands, or for levels points with intervals, and a legend."""
    is_factor |= any(isinstance(x, str) for *_, curve in series for x in curve.index)  # bands
    levels = pd.Index(dict.fromkeys(x for *_, curve in series for x in curve.index), dtype=object)
    entries = []
    for number, (position, group, name, curve) in enumerate(series):
        style = canvas.stroke(position) | {"color": canvas.colour(group if has_groups else number)}
        if is_factor:
            x = levels.get_indexer(curve.index) + 0.5 * (number + 0.5) / len(series) - 0.25
            ax.vlines(x, curve["conf_low"], curve["conf_high"], color=style["color"])
            style |= {"linestyle": "none", "marker": canvas.marker(position)}
        else:
            curve = curve.sort_index()
            x = curve.index / pd.Timedelta(days=1) if _is_duration(curve) else curve.index
            band = {"color": style["color"], "alpha": 0.15, "linewidth": 0}
            ax.fill_between(x, curve["conf_low"], curve["conf_high"], **band)
            style["marker"] = canvas.marker(position) if len(curve) <= 3 else None
        entries.append((ax.plot(x, curve["estimate"].to_numpy(), **style)[0], name))
    if is_factor:
        canvas.name_levels(ax, [level_name(level_text(level)) for level in levels])
    elif isinstance(series[0].table.index, pd.DatetimeIndex):
        canvas.concise_dates(ax.xaxis)
    canvas.legend(ax, [entry for entry in entries if entry[1]], outside=len(entries) > 4)


def _shared_numbers(margins: list[Margins], variable: str, points: int) -> list[Label] | None:
    """Return values at which to draw a number that the models band differently, or only some do."""
    scenarios = [Scenario.of(of_fit.frame) for of_fit in margins]
    if len({rows.levels(variable) for rows in scenarios}) == 1:
        return None
    if any(rows.variable(variable).kind == "categorical" for rows in scenarios):
        return None
    domains = margins[0].domains or learn_domains(margins[0].frame)
    return number_grid(scenarios[0], variable, points, domains)


def _on_sample(margins: Margins) -> Margins:
    chosen = np.random.default_rng(0).permutation(len(margins.frame.y))[:_MOST_NETWORK_ROWS]
    return margins._replace(frame=margins.frame.take(np.sort(chosen)))


def _rate_name(fit: Reportable, per: float, names: Names) -> str:
    unit = fit._spec.arguments.get("exposure") or "units of exposure"
    response = canvas.short(names.variable(fit._spec.response_name))
    return f"{response} per {per:,g} {canvas.short(names.variable(unit))}"


def _ratio_name(fit: Reportable, scale: Scale) -> str:
    if scale == "odds_ratio":
        return "Odds ratio"
    if fit._spec.response.kind != "numeric":
        return "Risk ratio"
    if response_scale(fit._spec).log_base is not None:
        return GEOMETRIC_RATIO
    return (fit.family.link.name == "log" and ratio_name(fit)) or "Ratio of means"


def _is_duration(curve: pd.DataFrame) -> bool:
    return isinstance(curve.index, pd.TimedeltaIndex)


def _mean_name(fit: Reportable, names: Names) -> str:
    response = canvas.short(names.variable(fit._spec.response_name))
    kind = fit._spec.response.kind
    if fit.event is not None:
        return f"Probability that {response} = {fit.event}"
    return f"Mean of {response}" if kind == "numeric" else "Probability"
