"""Estimates with their intervals, drawn one to a row."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label
from glmnet_bridge.errors import check_count
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GUIDE, LITERAL, Artist, Axes, ratio_axis

COLUMNS = ["estimate", "conf_low", "conf_high"]
_LARGEST_LOG = 30.0  # an axis of ratios reaches no further than exp of this


def draw(
    ax: Axes,
    tables: dict[Label, pd.DataFrame],
    labels: tuple[str, str],
    alpha: float,
    top: int,
    as_ratios: bool,
) -> Axes:
    """Draw tables of `COLUMNS` and `gap`, which says why an estimate would be missing."""
    everything = pd.concat(tables.values())
    names = strongest(everything, check_count("top", top))
    if names.empty:
        raise ValueError(
            "There is nothing to draw: the model has only an intercept, or smooths. "
            "For those, use gb.plots.terms."
        )
    is_ours = ax is None
    ax = canvas.one_axes(ax, (7.6, 1.4 + len(names) * (0.14 + 0.09 * min(len(tables), 5))))
    ax.axvline(float(as_ratios), **GUIDE)
    if as_ratios:
        ratio_axis(ax, "x")
    entries = []
    step = 0.7 / len(tables)
    for number, (name, table) in enumerate(tables.items()):
        table = table[table.index.isin(names)]
        heights = names.get_indexer(table.index) + step * (number - (len(tables) - 1) / 2)
        entries.append((_series(ax, table, heights, number, as_ratios), name))
    ax.set_yticks(range(len(names)), map(canvas.short, names), **LITERAL)
    if not is_ours:  # whose height may leave each label less than a line
        room = 72 * ax.bbox.height / ax.figure.dpi / len(names)
        ax.tick_params("y", labelsize=min(ax.get_yticklabels()[0].get_size(), 0.8 * room))
    ax.set_ylim(len(names) - 0.4, -0.6)
    canvas.legend(ax, [entry for entry in entries if entry[1] is not None], outside=True)
    total = everything.index.nunique()
    interval = f" ({100 * (1 - alpha):g}% interval)" * bool(everything["conf_low"].notna().any())
    title = f"The {len(names)} strongest of {total:,}" * (len(names) < total)
    left_out = everything[~everything.index.isin(names)]
    if lost := left_out.index[~np.isfinite(left_out["estimate"])].nunique():
        title += f"\n({lost:,} of the rest have no finite estimate)"
    if not np.isfinite(everything[COLUMNS]).any(axis=None):
        ax.set_xlim((0.1, 10) if as_ratios else (-1, 1))
    return canvas.label(ax, labels[0] + interval, labels[1], title)


def strongest(table: pd.DataFrame, top: int) -> pd.Index:
    """Return up to `top` names in their own order. Those with no estimate are the first to go."""
    width = (table["conf_high"] - table["conf_low"]).replace([0, np.inf], np.nan).fillna(1.0)
    strength = (table["estimate"].abs() / width).replace(np.inf, -1).fillna(-2)
    strength = strength.where(table["gap"] != "reference", -3).groupby(level=0, sort=False).max()
    return strength.index[strength.index.isin(strength.nlargest(top).index)]


def _series(ax: Axes, table: pd.DataFrame, heights: Floats, number: int, as_ratios: bool) -> Artist:
    """Draw one model's estimates and intervals, with arrows or words for those off the axis."""
    is_reference = (table["gap"] == "reference").to_numpy()
    colour = canvas.colour(number)
    references = heights[is_reference]
    table = table[~is_reference]
    heights = heights[~is_reference]
    values = table[COLUMNS].to_numpy(np.float64)
    beyond = abs(values) > (_LARGEST_LOG if as_ratios else np.finfo(float).max)
    shown = np.where(beyond, np.nan, values)
    shown = np.exp(shown) if as_ratios else shown
    (points,) = ax.plot(shown[:, 0], heights, canvas.marker(number), color=colour, markersize=5)
    has_both_limits = np.isfinite(shown[:, 1:]).all(axis=1)
    ax.hlines(heights[has_both_limits], *shown[has_both_limits, 1:].T, color=colour)
    if len(references):
        hollow = {"edgecolors": colour, "facecolors": "white", "marker": canvas.marker(number)}
        ax.scatter([float(as_ratios)] * len(references), references, 25, zorder=3, **hollow)
    edge = ax.get_yaxis_transform()  # x from 0 to 1 across the axes
    for row in np.flatnonzero(beyond.any(axis=1) | np.isnan(values[:, 0])):
        estimate = values[row, 0]
        height = heights[row]
        sides = {int(value > 0) for value in values[row, beyond[row]]}
        for side in sides:
            ax.plot(side, height, "<>"[side], color=colour, transform=edge, clip_on=False)
        if len(ends := shown[row, np.isfinite(shown[row])]):  # an interval open at one end or both
            ax.plot(ends, [height] * len(ends), "|", color=colour)
            for side in sides:
                line = {"arrowstyle": "-", "color": colour, "shrinkA": 0, "shrinkB": 0, "lw": 1.5}
                start = ends.min() if side else ends.max()
                ax.annotate("", (start, height), (side, height), textcoords=edge, arrowprops=line)
        if np.isnan(shown[row, 0]):
            why = "off the scale" if np.isfinite(estimate) else table["gap"].iloc[row]
            x, align = (0.98, "right") if estimate > 0 else (0.02, "left")
            style = {"color": colour, "fontsize": "small", "va": "center", "ha": align}
            backing = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
            ax.text(x, height, why, transform=edge, bbox=backing, zorder=4, **style)
    return points
