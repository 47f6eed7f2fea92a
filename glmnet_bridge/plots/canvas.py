"""Axes, colours and text, as every plot uses them."""

from collections.abc import Iterable, Mapping, Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np

from glmnet_bridge._typing import Array, Floats, Label
from glmnet_bridge.errors import described
from glmnet_bridge.formula.data.levels import plain_level
from glmnet_bridge.results.results import has_feature
from glmnet_bridge.supported.features import Feature

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
else:  # matplotlib is an extra
    Artist = Axes = Axis = object

Fit = TypeVar("Fit")
#: One fit, or several by name. A mapping's keys are invariant, so they are left open.
Fits: TypeAlias = Fit | Mapping[Any, Fit]
Panels: TypeAlias = Axes | Sequence[Axes] | Array | None
Style: TypeAlias = dict[str, object]

# Okabe and Ito's colours, which stay distinct under colour blindness, less their pale yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
GREY = "#777777"
GUIDE: Style = {"color": GREY, "linewidth": 0.9, "linestyle": ":", "zorder": 1}
#: Keeps a user's dollar signs from opening a formula.
LITERAL: Style = {"parse_math": False, "usetex": False}

_DASHES = ("-", "--", "-.", ":")
_MARKERS = "os^Dv<>PX*h"
_LONGEST_LABEL = 44
_MOST_LEGEND_ENTRIES = 24


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def marker(number: int) -> str:
    return _MARKERS[number % len(_MARKERS)]


def stroke(number: int) -> Style:
    """Return a line's style, which differs from its neighbours' in print as well as in colour."""
    return {"color": colour(number), "linestyle": _DASHES[number % len(_DASHES)]}


def one_axes(ax: Axes | None, size: tuple[float, float] = (6.0, 4.2)) -> Axes:
    """Return the user's axes, or those of a new figure."""
    return panels(ax, 1, size=size)[0]


def panels(
    ax: Panels, count: int, columns: int = 2, size: tuple[float, float] = (4.4, 3.4)
) -> Array:
    """Return a flat array of `count` axes: the user's, or a new figure's, each of `size` inches."""
    try:
        from matplotlib import axes
    except ImportError as error:
        raise ImportError("Plots need matplotlib: pip install 'glmnet_bridge[plot]'.") from error
    if ax is not None:
        supplied = np.ravel(np.array(ax, dtype=object))
        if len(supplied) != count or not all(isinstance(panel, axes.Axes) for panel in supplied):
            wanted = "one matplotlib Axes" if count == 1 else f"a sequence of {count} Axes"
            raise ValueError(f"This plot needs ax= to be {wanted}.")
        return supplied
    from matplotlib import pyplot

    columns = min(columns, count)
    rows = -(-count // columns)
    figure = pyplot.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    new_axes = [figure.add_subplot(rows, columns, number + 1) for number in range(count)]
    for panel in new_axes:
        panel.spines[["top", "right"]].set_visible(False)
    return np.array(new_axes, dtype=object)


def short(text: object, most: int = _LONGEST_LABEL) -> str:
    """Cut the middle from a long name, since its two ends tell it from others."""
    text = str(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def label(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    if title:
        ax.set_title(title, fontsize="medium", **LITERAL)
    return ax


def name_levels(ax: Axes, levels: Sequence[object], most: int = 40) -> None:
    """Label the positions 0, 1, ... along the bottom: at `most` so many of them."""
    at = np.arange(0, len(levels), -(-len(levels) // most))
    names = [short(plain_level(levels[position]), 24) for position in at.tolist()]
    crowded = len(names) * max(map(len, names)) > 1.25 * most
    ax.set_xticks(at, names, rotation=90 * crowded, **LITERAL)
    ax.set_xlim(-0.5, len(levels) - 0.5)


def concise_dates(axis: Axis) -> None:
    from matplotlib.dates import ConciseDateFormatter

    axis.set_major_formatter(ConciseDateFormatter(axis.get_major_locator()))


def legend(
    ax: Axes, entries: Iterable[tuple[Artist, object]], outside: bool = False, **place: object
) -> None:
    """Name artists. The names are set afterwards, or those with a leading underscore would go."""
    entries = list(entries)
    if not entries:
        return
    if outside or len(entries) > 6:
        place |= {"loc": "upper left", "bbox_to_anchor": (1.01, 1), "frameon": False}
    if (hidden := len(entries) - _MOST_LEGEND_ENTRIES) > 0:
        entries = entries[:-hidden]
        place = place | {"title": f"{hidden:,} more are not listed"}
    artists = [artist for artist, _ in entries]
    box = ax.legend(artists, ["-"] * len(entries), fontsize="small", **place)
    box.get_title().set(fontsize="small", **LITERAL)
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=short(name, 60), **LITERAL)


def require(fit: object, kind: type | UnionType, wanted: str) -> None:
    """Refuse what a plot cannot draw."""
    if not isinstance(fit, kind):
        raise TypeError(f"This plot needs {wanted}; got {described(fit)}.")


def require_feature(fit: object, feature: Feature, wanted: str) -> None:
    """Refuse anything but a fitted model that has a feature."""
    if not has_feature(fit, feature):
        raise TypeError(f"This plot needs {wanted}; got {described(fit)}.")


def named(fits: Fits[Fit], kind: type | UnionType, wanted: str) -> dict[Label, Fit]:
    """Read one fit, which has the name None, or a dict of them."""
    fits = dict(fits) if isinstance(fits, Mapping) else {None: fits}
    if not fits:
        raise ValueError("There are no fits to draw.")
    for fit in fits.values():
        require(fit, kind, f"{wanted}, or a dict of them by name")
    return fits


def joined(*parts: object) -> str:
    """Name a series by those of its model and class that it has."""
    return ": ".join(str(part) for part in parts if part is not None)


def ratio_axis(ax: Axes, which: Literal["x", "y"]) -> None:
    """Space ratios by their logs, and label them as plain numbers."""
    from matplotlib import ticker

    class Ratios(ticker.Locator):
        def __call__(self) -> Floats:
            low, high = sorted(self.axis.get_view_interval())
            if high / low < 5:
                return ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
            multiples: tuple[int, ...] = (1, 2, 5) if high / low < 500 else (1,)
            if high / low < 10:  # which may hold only two of those
                multiples = (1, 2, 3, 5, 7)
            return ticker.LogLocator(subs=multiples, numticks=7).tick_values(low, high)

    ax.set(**{f"{which}scale": "log"})
    axis = ax.xaxis if which == "x" else ax.yaxis
    axis.set(major_locator=Ratios(), minor_locator=ticker.NullLocator())
    axis.set_major_formatter("{x:g}")
