"""One row's explanation, as steps from the average prediction to its own."""

from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.errors import DataError, check_count
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.plots.canvas import (
    BLUE,
    GREY,
    GUIDE,
    LITERAL,
    RED,
    Axes,
    label,
    one_axes,
    require,
    short,
)
from glmnet_bridge.results.explanation import (
    BASE,
    by_variable,
    mean_falls,
    of_one_predictor,
    response_with_event,
)
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.features import Feature

_CLEARANCE = 16  # points, in all, on the two sides of a number
_SCALES = {
    "identity": "Mean of {}",
    "log": "Log of the mean of {}",
    "sqrt": "Square root of the mean of {}",
    "inverse": "1 / mean of {}",
    "inverse_squared": "1 / squared mean of {}",
}


def explanation(
    fit: Results | PooledResults,
    row: TableLike | pd.Series,
    *,
    top: int = 10,
    outcome: Label = None,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Draw a waterfall chart of one row's `explain`, from the base to its linear predictor.

    Red bars raise the prediction, and blue ones lower it.

    Parameters
    ----------
    fit : results
    row : table, Series or dict
        One row, such as ``data.iloc[0]`` or ``{"age": 40, "job": "fixed"}``.
    top : int
        How many variables have a bar of their own. The rest share one.
    outcome : optional
        Which linear predictor, if `explain` gives several.
    ax : matplotlib Axes, optional
    **options
        Those of `explain`.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [1, 2, 5, 6], "x": [0, 1, 0, 1], "g": list("aabb")}
    >>> fit = gb.fit("y ~ x + g", table, family="gaussian")
    >>> ax = gb.plots.explanation(fit, {"x": 0, "g": "b"})
    >>> [name.get_text() for name in ax.get_yticklabels()]
    ['Average', 'g = b', 'x = 0', 'This row']
    """
    require(fit, Results | PooledResults, "a fitted model")
    row = _as_table(row)
    table = of_one_predictor(fit.explain(row, **options), outcome)
    if table.isna().any(axis=None):
        raise DataError("This row has no prediction, so there is nothing to draw. See predict().")
    steps = _steps(by_variable(table).iloc[0], Table(row), check_count("top", top))
    levels = table[BASE].item() + np.r_[0, np.cumsum(steps.to_numpy())]
    model = fit._fits_for(row)[0]

    ax = one_axes(ax, size=(6.8, 1.6 + 0.34 * len(steps)))
    places = np.arange(1, len(steps) + 1)
    colours = np.where((steps > 0) != mean_falls(model, outcome), RED, BLUE).tolist()
    bars = ax.barh(places, steps, left=levels[:-1], height=0.62, color=colours, zorder=2)
    digits = _digits(steps.abs().max())
    ax.bar_label(bars, [f"{step:+.{digits}f}" for step in steps], padding=3, fontsize="small")
    ax.vlines(levels, np.r_[0, places], np.r_[places, len(steps) + 1], color=GREY, linewidth=0.8)
    ax.axvline(levels[0], **GUIDE)
    for level, place in ((levels[0], 0), (levels[-1], len(steps) + 1)):
        ax.plot(level, place, "o", color="black", zorder=3)
        ax.annotate(
            f"{level:.{digits}f}",
            (level, place),
            xytext=(7, 0),
            textcoords="offset points",
            va="center",
            fontsize="small",
        )
    names = ["Average", *steps.index, "This row" + _as_mean(model, levels[-1])]
    ax.set_yticks(range(len(names)), names, **LITERAL)
    ax.set_ylim(len(steps) + 1.6, -0.6)
    label(ax, _scale_name(model, outcome), "")
    _leave_room_for_numbers(ax)
    return ax


def _leave_room_for_numbers(ax: Axes) -> None:
    """Widen the axis so that the longest number fits between any bar and the frame."""
    ax.figure.draw_without_rendering()  # since the names at the left decide the axes' width
    longest = max(text.get_window_extent().width for text in ax.texts)
    room = longest + _CLEARANCE * ax.figure.dpi / 72
    share = min(room / ax.get_window_extent().width, 0.4)
    ax.use_sticky_edges = False
    ax.margins(x=share / (1 - 2 * share))


def _as_table(row: TableLike | pd.Series) -> TableLike:
    if isinstance(row, pd.Series | dict) and all(np.ndim(value) == 0 for _, value in row.items()):
        row = {name: [value] for name, value in row.items()}
    if (count := len(Table(row).index)) != 1:
        raise ValueError(
            f"This plot explains one row; got {count:,}. Pass one, as in data.iloc[0]."
        )
    return row


def _steps(contributions: pd.Series, row: Table, top: int) -> pd.Series:
    """Order the contributions by size, label them with the row's values, and pool the smallest."""
    ordered = contributions.sort_values(key=np.abs, ascending=False, kind="stable")
    own = ordered if len(ordered) <= top + 1 else ordered[:top]
    steps = {_with_value(name, row): step for name, step in own.items()}
    if rest := len(ordered) - len(own):
        steps[f"{rest} other variables"] = ordered[top:].sum()
    return pd.Series(steps, dtype=float)


def _with_value(name: str, row: Table) -> str:
    if name not in row or (column := row.snapshot([name], {}).columns[name]).values.ndim > 1:
        return short(name)
    if column.missing() is not None:
        return f"{short(name)} is missing"
    (value,) = pd.Index(column.to_pandas()).tolist()
    text = _number(value, 6) if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
    return f"{short(name)} = {short(text, 24)}"


def _digits(largest: float) -> int:
    """Return the decimals that show the largest step to at least two figures."""
    return max(1 - int(np.floor(np.log10(largest / 2))), 0) if largest > 0 else 2


def _scale_name(fit: FittedModel, outcome: Label) -> str:
    response = response_with_event(fit)
    if fit._has(Feature.RISK_SETS):
        return "Log relative hazard" + ("" if outcome is None else f" of {outcome}")
    if outcome is not None:
        return f"Linear predictor of {response}: {outcome}"
    if fit._spec.response.is_survival:
        return "Linear predictor of the log time"
    link = fit.family.link.name
    if fit._spec.response.kind == "binomial":
        return f"Log odds of {response}" if link == "logit" else f"{link} of P({response})"
    if fit.family.mean_follows_link and link in _SCALES:
        return _SCALES[link].format(response)
    return f"Linear predictor of {response}"


def _as_mean(fit: FittedModel, eta: float) -> str:
    """Give a linear predictor on the response's own scale, if it alone decides the mean."""
    family = fit.family
    if not (fit._spec.has_row_means and family.mean_follows_link) or family.link.name == "identity":
        return ""
    kind = "probability" if fit._spec.response.kind == "binomial" else "mean"
    return f"\n({kind} {_number(float(family.link.inverse(eta)), 3)})"


def _number(value: float, digits: int) -> str:
    """Show some significant digits, and all the whole ones of a sum of money."""
    is_large = 10**digits <= abs(value) + 0.5 < 1e12
    return f"{value:,.0f}" if is_large else f"{value:.{digits}g}"
