"""A model drawn as its graph."""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.models.images import ImageResults
from glmnet_bridge.nn import Graph
from glmnet_bridge.nn.layers import Layer
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GREY, LITERAL, RED, Axes
from glmnet_bridge.plots.wiring import Unit, Wired, Wiring, wiring_of

_MOST_UNITS = 12
_MOST_LABELLED_EDGES = 14
_KINDS = {"positive": (BLUE, "-"), "negative": (RED, "--"), "zero or no estimate": (GREY, ":")}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 1}


def graph(model: Wired | ImageResults | Graph, *, ax: Axes | None = None) -> Axes:
    """Draw a model as units and the weights between them, or a convolutional network as layers.

    A GLM is one unit, and a network is several columns of them. Edges show each weight's sign, and
    its value if there are few. Of more than 12 units in a column, the first 11 are drawn. A
    network's biases are not.

    Parameters
    ----------
    model : results, Circuit or nn.Graph
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [0, 1, 0, 1], "x": [1, 2, 3, 4]})
    >>> [text.get_text() for text in gb.plots.graph(fit).get_xticklabels()]
    ['inputs', 'logit link']
    """
    if isinstance(model, Graph | ImageResults):
        return _layers(ax, model if isinstance(model, Graph) else model.graph)
    wanted = "results, path.at(lam), a Circuit or an nn.Graph"
    canvas.require(model, Wired, wanted)
    wiring = wiring_of(model)
    tallest = min(max(len(column.names) for column in wiring.columns), _MOST_UNITS)
    size = min(4.5 + 1.2 * len(wiring.columns), 16), max(3.4, 1.2 + 0.42 * tallest)
    ax = canvas.one_axes(ax, size)
    _edges(ax, wiring, _units(ax, wiring))
    ax.set_xticks(range(len(wiring.columns)), [column.caption for column in wiring.columns])
    ax.set(xlim=(-0.15, len(wiring.columns) - 0.85), ylim=(1.08, -0.08), yticks=[])
    return _bare(canvas.label(ax, "Layer", ""))


def _bare(ax: Axes) -> Axes:
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return ax


def _units(ax: Axes, wiring: Wiring) -> dict[Unit, tuple[float, float]]:
    """Draw the units, and return the places of those that there is room for."""
    places: dict[Unit, tuple[float, float]] = {}
    last = len(wiring.columns) - 1
    # Inputs are named to their left, outputs to their right, and other units above.
    label_places = {0: ((-13, 0), "right"), last: ((13, 0), "left")}
    for depth, (names, _) in enumerate(wiring.columns):
        slots = min(len(names), _MOST_UNITS)
        shown = slots if len(names) == slots else slots - 1
        heights = (np.arange(slots) + 0.5) / slots
        ax.scatter([depth] * shown, heights[:shown], 260, "white", edgecolors="black", zorder=3)
        for place, name in enumerate(names[:shown]):
            point = depth, float(heights[place])
            places[depth, place] = point
            shift, side = label_places.get(depth, ((0, 23), "center"))
            style = {"textcoords": "offset points", "ha": side, "va": "center", "bbox": _BACKING}
            if name:
                ax.annotate(canvas.short(name, 28), point, shift, **style, **LITERAL)
        if shown < slots:
            more = f"and {len(names) - shown:,} more"
            ax.text(depth, heights[-1], more, ha="center", va="center", color=GREY)
    return places


def _edges(ax: Axes, wiring: Wiring, places: dict[Unit, tuple[float, float]]) -> None:
    edges = [
        (places[source], places[target], block.weights[row, column])
        for block in wiring.blocks
        for row, source in enumerate(block.sources)
        if source in places
        for column, target in enumerate(block.targets)
        if target in places
    ]
    is_few = len(edges) <= _MOST_LABELLED_EDGES
    along = np.linspace(0, 1, 41)[:, None]
    lines = {}
    for start, end, weight in edges:
        kind = "positive" if weight > 0 else "negative" if weight < 0 else "zero or no estimate"
        curve = _curve(np.array(start), np.array(end), along)
        colour, dashes = _KINDS[kind]
        style = {"linewidth": 1.4 if is_few else 0.7, "alpha": 1 if is_few else 0.7}
        (lines[kind],) = ax.plot(*curve.T, color=colour, linestyle=dashes, **style)
        if is_few:
            text = "n/a" if np.isnan(weight) else f"{weight:.3g}"
            ax.text(*curve[11], text, ha="center", va="center", fontsize="small", bbox=_BACKING)
    entries = [(lines[kind], kind) for kind in _KINDS if kind in lines]
    canvas.legend(ax, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


def _curve(start: Floats, end: Floats, along: Floats) -> Floats:
    """Join two units. An edge that skips a column bows out, so as to pass around it."""
    line = start + along * (end - start)
    if end[0] - start[0] == 1:
        return line
    control = np.array([(start[0] + end[0]) / 2, -0.3 if start[1] <= 0.5 else 1.3])
    return (1 - along) ** 2 * start + 2 * along * (1 - along) * control + along**2 * end


def _operation(layer: Layer | None) -> str:
    """Name a layer briefly. Its width shows in the shape beside it."""
    if layer is None:
        return "Input"
    window = " × ".join(map(str, getattr(layer, "size", ())))
    detail = window or getattr(layer, "rate", "")
    return getattr(layer, "function", f"{type(layer).__name__} {detail}".strip())


def _layers(ax: Axes, network: Graph) -> Axes:
    """Stack the layers in the order in which they run. An edge that skips some bows to the side."""
    table = network.table()
    ax = canvas.one_axes(ax, (7.5, min(0.8 + 0.5 * len(table), 60)))
    boxes = {}
    for row, (name, _, _, shape, count) in enumerate(table.itertuples()):
        frame = {"boxstyle": "round", "facecolor": "#DCEBF5" if count else "white", "ec": GREY}
        style = {"ha": "center", "va": "center", "fontsize": "small", "bbox": frame}
        boxes[name] = row, ax.text(0, row, _operation(network.layers.get(name)), **style, **LITERAL)
        size = " × ".join(map(str, shape)) + f"   ({count:,} parameters)" * bool(count)
        ax.text(1, row, size, va="center", fontsize="small", color="0.25")
    for entry in network.to_dict()["layers"][1:]:
        row, box = boxes[entry["name"]]
        for above, source in map(boxes.__getitem__, entry["sources"]):
            arrow = {"arrowstyle": "->", "color": GREY, "shrinkA": 1, "shrinkB": 1}
            arrow |= {"patchA": source.get_bbox_patch(), "patchB": box.get_bbox_patch()}
            if row - above > 1:
                arrow["connectionstyle"] = "arc3,rad=0.9"
            ax.annotate("", (0, row), (0, above), arrowprops=arrow, zorder=4)
    ax.set_yticks(range(len(table)), map(canvas.short, table.index), **LITERAL)
    ax.set_xticks([0, 1.3], ["operation", "output"])
    ax.set(xlim=(-1, 2.1), ylim=(len(table) - 0.5, -0.5))
    return _bare(canvas.label(ax, "", "Layer", f"{network.n_params:,} parameters"))
