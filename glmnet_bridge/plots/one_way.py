"""Actual against expected, by one variable."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.models.product import Product
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, Artist, Axes
from glmnet_bridge.plots.series import rate_name, rows_name, volume_name
from glmnet_bridge.results.results import Results

# As shares of the height.
_BARS_SHARE = 0.3  # below the rates
_HEADROOM = 0.15  # for the legend


def actual_expected(
    fits: canvas.Fits[Results | Product],
    variable: str,
    *,
    data: TableLike | None = None,
    bins: int = 10,
    alpha: float = 0.05,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Draw the actual rate with its interval, and each model's expected rate, over the exposure.

    Parameters
    ----------
    fits : results, or dict of results
        Models of one mean, or products of two.
    variable, data, bins, alpha, unseen
        As for a fit's ``actual_expected``, which gives the numbers.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> cells = {"claims": [2, 3, 6, 7], "years": [40, 10, 30, 20], "area": list("aabb")}
    >>> fit = gb.fit("claims ~ 1", cells, family="poisson", exposure="years")
    >>> gb.plots.actual_expected(fit, "area", data=cells).lines[0].get_ydata().tolist()
    [0.1, 0.26]
    """
    named: dict[Label, Results | Product] = canvas.named(
        fits, Results | Product, "a model of the mean"
    )
    peers = [fit for fit in named.values() if isinstance(fit, Results)]
    if any(fit.family.outcome_labels for fit in peers):
        raise ValueError("This plot is of one mean. For classes, see fit.actual_expected().")
    results = [fit._one_way(variable, data, bins, alpha, unseen, peers) for fit in named.values()]
    tables = [table for table, _ in results]
    first = tables[0]
    shared = ["exposure", "actual"]
    alike = (t.index.equals(first.index) and np.allclose(t[shared], first[shared]) for t in tables)
    if not all(alike):
        raise DataError("The models have different rows, responses or exposures. Draw them apart.")
    _, (scored,) = results[0]
    ax = canvas.one_axes(ax, (6.4, 4.2))
    interval = f", with {100 * (1 - alpha):g}% interval" if "ratio" in first else ""
    entries = [(_draw_actual(ax, first), f"actual{interval}")]
    for number, (name, table) in enumerate(zip(named, tables, strict=True)):
        style = canvas.stroke(number) | {"marker": canvas.marker(number + 1), "markersize": 4}
        line = ax.plot(table["expected_rate"].to_numpy(), **style)[0]
        entries.append((line, "expected" if name is None else str(name)))
    _draw_exposure(ax, first["exposure"], volume_name(scored))
    canvas.name_levels(ax, first.index.tolist())
    canvas.legend(ax, entries, loc="upper center", ncols=3, frameon=False)
    title = f"Actual against expected on {rows_name(fits, data)}"
    return canvas.label(ax, variable, rate_name(scored), title)


def _draw_actual(ax: Axes, table: pd.DataFrame) -> Artist:
    points = ax.plot(table["actual_rate"].to_numpy(), "o", color="black", markersize=5, zorder=3)
    if "ratio" in table:
        low = table["conf_low"] * table["expected_rate"]
        high = table["conf_high"] * table["expected_rate"]
        ax.vlines(np.arange(len(table)), low, high, color="black", linewidth=0.8)
    return points[0]


def _draw_exposure(ax: Axes, exposure: pd.Series, name: str) -> None:
    """Put bars along the bottom, behind the rates, on an axis of their own."""
    bars = ax.twinx()
    bars.bar(np.arange(len(exposure)), exposure, color="#DDDDDD")
    bars.locator_params(axis="y", nbins=4)
    ticks = [tick for tick in bars.get_yticks() if tick <= 1.05 * exposure.max()]
    bars.set(yticks=ticks, ylim=(0, exposure.max() / _BARS_SHARE))
    bars.set_ylabel(name.capitalize(), color=GREY, loc="bottom")
    bars.tick_params(axis="y", colors=GREY)
    bars.spines[["top", "right"]].set_visible(False)
    ax.set_zorder(bars.get_zorder() + 1)
    ax.patch.set_visible(False)
    low, high = ax.get_ylim()
    ax.set_ylim(max(low - _BARS_SHARE * (high - low), min(low, 0)), high + _HEADROOM * (high - low))
    ax.figure.sca(ax)
