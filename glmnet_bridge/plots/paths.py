"""An elastic-net path, and its cross-validation."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import check_count
from glmnet_bridge.models.path import PathResults
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GREY, GUIDE, Artist, Axes, Panels

_MOST_PANELS = 24
_WANTED = "what gb.fit_path returns"


def path(result: PathResults, *, top: int = 7, ax: Panels = None) -> Axes | Array:
    """Draw each coefficient against lambda, with the number that are not zero along the top.

    Parameters
    ----------
    result : PathResults
    top : int, default 7
        How many coefficients to colour and name: the first to leave zero, and of those the largest.
    ax : Axes or sequence of Axes, optional
        A multinomial has a panel for each class.

    Returns
    -------
    Axes, or for a multinomial an array of them

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> data = {"y": [1, 2, 4, 5], "x": [0, 0, 1, 1]}
    >>> fits = gb.fit_path("y ~ x", data, family="gaussian", lambdas=[1.5, 1, 0])
    >>> gb.plots.path(fits).lines[0].get_ydata().round(3).tolist()
    [0.0, 1.0, 3.0]
    """
    canvas.require(result, PathResults, _WANTED)
    top = check_count("top", top, 0)
    params = result.params
    spec = result._spec
    classes = [None] if result.family is not None else list(spec.classes or ())
    if ax is None and len(classes) > _MOST_PANELS:
        raise ValueError(
            f"{len(classes):,} classes are too many for one figure, whose limit is "
            f"{_MOST_PANELS}. Pass ax=."
        )
    skip = int(spec.intercept is not None)
    names = pd.Index(spec.column_names)
    if result.family is not None and result.family.has_own_columns:
        skip = 0
        names = pd.Index(spec.slope_names)
        params = params[list(spec.slope_names)]
    elif len(spec.response.causes) > 1:
        names = params.columns
    slopes = params.to_numpy().reshape(len(params), len(classes), -1)[..., skip:]
    sizes = abs(slopes).max(axis=1)
    order = np.lexsort((-sizes.max(axis=0), (sizes > 0).argmax(axis=0)))
    order = order[sizes.any(axis=0)[order]]
    size = (7.0, 4.4) if len(classes) == 1 else (4.2, 3.4)
    axes = canvas.panels(ax, len(classes), 3, size)
    for code, (panel, name) in enumerate(zip(axes, classes, strict=True)):
        lines = _coefficients(panel, result.lambdas, slopes[:, code], order, top)
        _lambda_axis(panel, result)
        canvas.label(panel, "Lambda", "Coefficient" if name is None else f"Coefficient for {name}")
    entries = [*zip(lines, names[skip:][order[:top]], strict=True), *_choices(axes, result)]
    canvas.legend(axes[min(len(axes), 3) - 1], entries, outside=True)
    return axes[0] if result.family is not None else axes


def cross_validation(result: PathResults, *, ax: Axes | None = None) -> Axes:
    """Draw the held-out deviance against lambda, with one standard error either side.

    Parameters
    ----------
    result : PathResults
        Fitted with ``folds=``.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import anes96
    >>> fits = gb.fit_path("vote ~ PID + age", anes96.load_pandas().data, folds=3)
    >>> gb.plots.cross_validation(fits).get_xlabel()
    'Lambda'
    """
    canvas.require(result, PathResults, _WANTED)
    result._validation("This plot")
    table = result.table
    ax = canvas.one_axes(ax)
    mean = table["cv_deviance"]
    error = table["cv_std_error"]
    (line,) = ax.plot(table.index, mean.to_numpy(), ".-", color=BLUE, markersize=4)
    band = ax.fill_between(table.index, mean - error, mean + error, color=BLUE, alpha=0.15, lw=0)
    _lambda_axis(ax, result)
    entries = [((band, line), "mean ± 1 standard error"), *_choices([ax], result)]
    canvas.legend(ax, entries, framealpha=1)  # opaque, since the vertical lines may pass behind it
    return canvas.label(ax, "Lambda", "Held-out deviance per row")


def _coefficients(
    ax: Axes, lambdas: Floats, slopes: Floats, order: Indices, top: int
) -> list[Artist]:
    from matplotlib.collections import LineCollection

    dot = {"marker": "o"} if len(lambdas) == 1 else {}
    lines = [
        ax.plot(lambdas, slopes[:, column], **canvas.stroke(number), **dot)[0]
        for number, column in enumerate(order[:top])
    ]
    rest = np.stack(np.broadcast_arrays(lambdas, slopes[:, order[top:]].T), axis=-1)
    if len(rest):
        ax.add_collection(LineCollection(rest, colors=GREY, linewidths=0.6, alpha=0.5, zorder=1))
    ax.axhline(0, **GUIDE)
    return lines


def _lambda_axis(ax: Axes, result: PathResults) -> None:
    lambdas = result.lambdas
    ax.update_datalim(np.column_stack([lambdas, lambdas]), updatey=False)  # there may be no line
    if lambdas[-1] > 0:
        ax.set_xscale("log")
    elif len(lambdas) > 1:
        ax.set_xscale("symlog", linthresh=lambdas[lambdas > 0].min())
    ax.autoscale_view()
    at = np.unique(np.linspace(0, len(lambdas) - 1, 6).round().astype(int))
    counts = ax.secondary_xaxis("top")
    counts.set_xticks(lambdas[at], [f"{df:,}" for df in result.table["df"].iloc[at]])
    counts.minorticks_off()
    counts.set_xlabel("Nonzero coefficients")


def _choices(axes: Iterable[Axes], result: PathResults) -> list[tuple[Artist, str]]:
    if result.n_folds is None:
        return []
    entries = []
    for name, dashes in (("lambda_min", "--"), ("lambda_1se", ":")):
        lam = getattr(result, name)
        lines = [ax.axvline(lam, color="black", linewidth=0.9, linestyle=dashes) for ax in axes]
        entries.append((lines[0], f"{name} = {lam:.3g}"))
    return entries
