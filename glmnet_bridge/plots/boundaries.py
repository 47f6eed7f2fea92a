"""A classifier's regions in the plane of two variables."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.classic import Circuit, McCullochPittsResults
from glmnet_bridge.classic.results import ClassifierResults, ThresholdResults
from glmnet_bridge.errors import DataError, check_choice, check_count, listed
from glmnet_bridge.formula import DesignSpec, Variable
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import Axes
from glmnet_bridge.plots.series import rows_to_draw
from glmnet_bridge.plots.thinning import dots, some_rows
from glmnet_bridge.results.results import Results

_MOST_RESOLUTION = 2000
_CLEARANCE = 0.025  # of a weighted sum's range over the plane, which is more than a marker's radius
_Classifier = Results | ClassifierResults | Circuit


class _Scene(NamedTuple):
    """The rows to draw, their classes' codes, and the names of those classes."""

    points: pd.DataFrame
    codes: Floats
    classes: list[Label]
    offset: float | None = None


def decision_boundary(
    fit: _Classifier,
    x: str | None = None,
    y: str | None = None,
    *,
    at: Mapping[str, Label] | None = None,
    data: TableLike | None = None,
    resolution: int = 200,
    unseen: Unseen = "raise",
    ax: Axes | None = None,
) -> Axes:
    """Shade the class that a model gives each point of a plane, and draw the rows on top.

    A perceptron does not fire on its boundary. If a row lies exactly there, the line is drawn just
    beside it, so that the row is seen in the class that it is given.

    Parameters
    ----------
    fit : results or Circuit
        Any model of two or more classes. A circuit is drawn by its last unit's output.
    x, y : str, optional
        Numeric variables. They are needed if the model has more than two.
    at : dict, optional
        Values for the other variables. By default each one's median, or its commonest level. Any
        offset is held at its median.
    data : table, optional
        Rows to draw, with their responses. By default those of the fit, or a truth table.
    resolution : int, default 200
        The points along each side of the grid.
    unseen : {"raise", "nan", "base"}
        For the rows of `data`, as in a fit's ``validate``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> nand = gb.classic.Perceptron.from_weights("nand ~ a + b", [-2, -2], bias=3)
    >>> gb.plots.decision_boundary(nand).get_xlabel()
    'a'
    """
    canvas.require(fit, _Classifier, "a classifier")
    specs = [unit._spec for unit in (fit.units if isinstance(fit, Circuit) else [fit])]
    if specs[-1].response.kind == "numeric":
        raise ValueError("Only a model of classes has a decision boundary. Try effect_curve().")
    if check_count("resolution", resolution, 2) > _MOST_RESOLUTION:
        raise ValueError(f"resolution may be up to {_MOST_RESOLUTION:,}; got {resolution:,}.")
    variables = {name: variable for spec in specs for name, variable in spec.variables.items()}
    variables = {name: variables[name] for name in getattr(fit, "inputs", variables)}
    x, y = _plane(variables, x, y)
    scene = _scene(fit, data, unseen)
    held = _held_values(scene.points, {k: v for k, v in variables.items() if k not in (x, y)}, at)
    sides = [_side(scene.points[name], specs, resolution) for name in (x, y)]
    grid = dict(zip((x, y), map(np.ravel, np.meshgrid(*sides)), strict=True))
    for name in (x, y):
        if variables[name].dtype == "bool" or _is_switch(fit, name):
            grid[name] = (grid[name] > 0.5).astype(np.float64)
    scores = _scores(fit, pd.DataFrame(grid).assign(**held), scene.offset)
    if isinstance(fit, ThresholdResults):
        of_rows = _scores(fit, scene.points[[x, y]].assign(**held), scene.offset)
        scores[:, 1] -= _clearance(of_rows[:, 1], np.ptp(scores[:, 1]))
    ax = canvas.one_axes(ax, (6.0, 4.6))
    _regions(ax, sides, scores.reshape(resolution, resolution, -1))
    _points(ax, scene, x, y)
    shown = [f"{k} = {v:.4g}" if isinstance(v, float) else f"{k} = {v}" for k, v in held.items()]
    title = "At " + canvas.short(", ".join(shown), 60) if held else ""
    ax.get_legend().set_title(canvas.short(specs[-1].response_name, 20))
    return canvas.label(ax, x, y, title)


def _plane(variables: dict[str, Variable], x: str | None, y: str | None) -> tuple[str, str]:
    numeric = [k for k, v in variables.items() if v.kind == "numeric" or v.dtype == "bool"]
    if len(numeric) < 2:
        raise ValueError(
            f"A plane needs two numeric variables, and the model has {len(numeric)}. Try "
            "effect_curve()."
        )
    if len(numeric) > 2 and None in (x, y):
        raise ValueError(f"Name the two variables to draw, from {listed(numeric)}.")
    x = next(name for name in numeric if name != y) if x is None else x
    y = next(name for name in numeric if name != x) if y is None else y
    check_choice("numeric variable", x, numeric)
    check_choice("second numeric variable", y, [name for name in numeric if name != x])
    return x, y


def _scene(fit: _Classifier, data: TableLike | None, unseen: Unseen) -> _Scene:
    if isinstance(fit, Circuit) or (data is None and not fit._counts.n_rows):
        if data is not None:
            raise ValueError("A circuit is drawn over its truth table. Leave out data=.")
        assert isinstance(fit, Circuit | ThresholdResults)  # the others always have rows
        table = fit.truth_table()
        return _Scene(table, table.iloc[:, -1].to_numpy(np.float64), [0, 1])
    frame = rows_to_draw(fit, data, unseen)
    classes = list(fit._spec.classes or ("half or fewer", "more than half"))
    codes = frame.y if fit._spec.classes else frame.y > 0.5
    offset = None if frame.offset is None else float(np.median(frame.offset))
    return _Scene(frame.variables, codes.astype(np.float64), classes, offset)


def _held_values(
    points: pd.DataFrame, others: dict[str, Variable], at: Mapping[str, Label] | None
) -> dict[str, Label]:
    at = {} if at is None else at
    if not isinstance(at, Mapping) or any(map(pd.api.types.is_list_like, at.values())):
        raise TypeError(f"at must give variables one value each, as in {{'age': 40}}; got {at!r}.")
    if unused := [name for name in at if name not in others]:
        raise ValueError(f"at= names {listed(unused)}, but the others are: {listed(others)}.")

    def typical(name: str) -> Label:
        if others[name].kind == "categorical":
            return points[name].value_counts().index[0]
        return points[name].quantile(0.5, interpolation="lower")

    return {name: at[name] if name in at else typical(name) for name in others}


def _side(values: pd.Series, specs: list[DesignSpec], resolution: int) -> Floats:
    """Span a variable, with a margin unless a term such as log(x) or a spline might not reach."""
    low = float(values.min())
    high = float(values.max())
    readers = [f.expression for spec in specs for f in spec.factors.values()]
    is_plain = all(expression.bare for expression in readers if values.name in expression.columns)
    margin = (high - low) * (0.25 if values[:1000].nunique() <= 2 else 0.05) * is_plain
    if low == high:
        raise DataError(f"{values.name!r} is always {low:g} in these rows, so it spans no axis.")
    return np.linspace(low - margin, high + margin, resolution)


def _is_switch(fit: _Classifier, name: str) -> bool:
    """Say whether a circuit refuses any value of an input but 0 and 1."""
    units = [unit for unit in getattr(fit, "units", ()) if isinstance(unit, McCullochPittsResults)]
    return any(name in unit._spec.terms for unit in units)


def _scores(fit: _Classifier, grid: pd.DataFrame, offset: float | None) -> Floats:
    """Return a column for each class, of which the greatest wins."""
    if isinstance(fit, Circuit):
        lead = fit.predict(grid).iloc[:, -1].to_numpy() - 0.5
    elif isinstance(fit, ThresholdResults):  # a McCulloch-Pitts neuron is drawn as its perceptron
        lead = fit._spec.design_for(grid).matvec(fit._weights)
    elif isinstance(fit, ClassifierResults):
        lead = fit._linear(fit._spec.design_for(grid))
    else:
        offsets = None if offset is None else np.full(len(grid), offset)
        eta = fit._predictor.linear_predictor(fit._spec.design_for(grid), offsets)
        lead = fit.family.mean(eta) - (0 if fit.family.outcome_labels else 0.5)
    return lead if lead.ndim == 2 else np.column_stack([np.zeros(len(lead)), lead])


def _clearance(sums: Floats, span: float) -> float:
    """Return a threshold whose line clears any rows with a sum of zero, and passes no other."""
    if not (sums == 0).any():
        return 0.0
    return min(_CLEARANCE * span, sums[sums > 0].min(initial=np.inf) / 2)


def _regions(ax: Axes, sides: list[Floats], scores: Floats) -> None:
    """Shade where each class wins, and outline the boundaries between the classes."""
    across, up = sides
    for code in np.unique(scores.argmax(axis=-1)):
        lead = scores[..., code] - np.delete(scores, code, axis=-1).max(axis=-1)
        bounds = [-np.finfo(float).tiny, np.inf]
        ax.contourf(across, up, lead, bounds, colors=[canvas.colour(code)], alpha=0.15)
        if code and np.nanmin(lead) < 0 < np.nanmax(lead):  # the others outline class 0
            ax.contour(across, up, lead, [0], colors="black", linewidths=1.2, zorder=3)


def _points(ax: Axes, scene: _Scene, x: str, y: str) -> None:
    from matplotlib.lines import Line2D

    across = scene.points[x].to_numpy(np.float64)
    up = scene.points[y].to_numpy(np.float64)
    shown = some_rows(across, up)
    entries = []
    style = dots(len(shown)) | ({"s": 70, "alpha": 1} if len(shown) <= 16 else {})
    for code, name in enumerate(scene.classes):
        rows = shown[scene.codes[shown] == code]
        look = {"color": canvas.colour(code), "marker": canvas.marker(code)}
        ax.scatter(across[rows], up[rows], clip_on=False, **look, **style)
        entries.append((Line2D([], [], linestyle="none", **look), name))
    canvas.legend(ax, entries, outside=True)
