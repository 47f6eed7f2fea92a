"""Estimates with their intervals, one to a row: coefficients, effects and compared models."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Label, TableLike
from glmnet_bridge.comparison.results import Comparison
from glmnet_bridge.errors import check_choice, check_count, check_flag
from glmnet_bridge.inference.terms import shown_terms
from glmnet_bridge.inference.wald import warn_unless_ratios
from glmnet_bridge.models.glm import GLMResults
from glmnet_bridge.models.glm.linear import LinearResults
from glmnet_bridge.models.iterated.report import NetworkResults
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, GUIDE, LITERAL, Artist, Axes
from glmnet_bridge.plots.ratios import basis_columns, ratio_name
from glmnet_bridge.results.model import ModelResults

_COLUMNS = ["estimate", "conf_low", "conf_high"]
_LARGEST_LOG = 30.0  # an axis of ratios reaches no further than exp of this
_WANTED = "a GLM, a multinomial, a network or path.at(lam)"


def forest(
    fits: canvas.Fits[ModelResults],
    terms: str | Sequence[str] | None = None,
    *,
    exponentiate: bool | None = None,
    alpha: float = 0.05,
    method: str = "wald",
    top: int = 40,
    ax: Axes | None = None,
) -> Axes:
    """Draw coefficients with their intervals: as odds or rate ratios, where the link gives those.

    An aliased coefficient is named as such, and a separated one is an arrow at the edge. A
    penalised fit has no intervals. The coefficients of a spline or a polynomial are no ratios, and
    are shaded.

    Parameters
    ----------
    fits : results or dict of results
        GLMs, multinomials or points on a path. For networks, see `effects`.
    terms : str or list of str, optional
        Terms or coefficients. By default, all but the intercept.
    exponentiate : bool, optional
        By default, true for the logit, log and cloglog links.
    alpha : float
        The intervals cover 1 - alpha.
    method : {"wald", "profile"}
        Profile intervals are for GLMs.
    top : int, default 40
        Of more rows than this, draw those farthest from zero for their intervals' width, or
        without intervals the largest.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"ill": [10, 20], "well": [40, 20], "exposed": [0, 1]}
    >>> gb.plots.forest(gb.fit("ill + well ~ exposed", table)).get_xlabel()
    'Odds ratio (95% interval)'
    """
    check_choice("method", method, ("wald", "profile"))
    fits = canvas.named(fits, ModelResults, _WANTED)
    if any(isinstance(fit, NetworkResults) for fit in fits.values()):
        raise TypeError("A network's weights are not odds ratios. Use gb.plots.effects.")
    scales = {ratio_name(fit) for fit in fits.values()}
    if exponentiate is None:
        exponentiate = None not in scales
    quantity = "Coefficient"
    if check_flag("exponentiate", exponentiate):
        quantity = (len(scales) == 1 and scales.pop()) or "exp(coefficient)"
        for link in {fit.family.link for fit in fits.values()}:
            warn_unless_ratios(link)
    tables = {
        name: _coefficients(fits[name], columns, alpha, method)
        for name, columns in _chosen_columns(fits, terms).items()
    }
    everything = pd.concat(tables.values())
    bases = everything.index[everything["is_basis"]]
    if exponentiate and everything["is_basis"].all():
        quantity = "exp(coefficient)"
    ax = _draw(ax, tables, (quantity, "Term"), alpha, top, exponentiate)
    if exponentiate:
        _shade_bases(ax, _strongest(everything, top), bases)
    return ax


def effects(
    fits: canvas.Fits[ModelResults],
    variables: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    top: int = 40,
    data: TableLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw average marginal effects with their intervals, for GLMs and networks alike.

    Parameters
    ----------
    fits : results or dict of results
    variables, alpha, data
        As for the results' ``effects()``.
    top : int, default 40
        As for `forest`.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.effects(fit).get_xlabel()
    'Average marginal effect (95% interval)'
    """
    tables = {
        name: _flat(fit.effects(variables, alpha=alpha, data=data)).assign(gap="undetermined")
        for name, fit in canvas.named(fits, ModelResults, _WANTED).items()
    }
    return _draw(ax, tables, ("Average marginal effect", "Variable"), alpha, top, False)


def comparison(result: Comparison, *, ax: Axes | None = None) -> Axes:
    """Draw each model's held-out deviance less the baseline's, with its interval and its folds.

    Parameters
    ----------
    result : Comparison
        What `glmnet_bridge.compare` returns.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import anes96
    >>> votes = anes96.load_pandas().data
    >>> fits = {name: gb.fit(f"vote ~ {name}", votes) for name in ("age", "PID")}
    >>> gb.plots.comparison(gb.compare(fits)).get_title()
    'Against age: lower is better'
    """
    canvas.require(result, Comparison, "what gb.compare returns")
    others = result.table.iloc[1:]
    names = [f"{canvas.short(name, 24)}\n{row['verdict']}" for name, row in others.iterrows()]
    table = others.rename(columns={"difference": "estimate"}).assign(gap="not scored")
    table = table.set_axis(range(len(table)))
    ax = canvas.one_axes(ax, (6.4, 1.8 + 0.55 * len(table)))
    labels = "Change in held-out deviance per row", "Model"
    _draw(ax, {None: table}, labels, result.alpha, len(table), False)
    ax.locator_params(axis="x", nbins=5)  # small differences have long labels
    folds = result.fold_deviances.to_numpy()
    with np.errstate(invalid="ignore"):
        gaps = folds[:, 1:] - folds[:, :1]
    heights = np.broadcast_to(np.arange(len(table)) + 0.2, gaps.shape)
    marks = ax.scatter(gaps.ravel(), heights.ravel(), marker="|", color=GREY)
    ax.set_yticks(range(len(names)), names, **LITERAL)
    canvas.legend(ax, [(marks, "one fold")], outside=True)
    title = f"Against {canvas.short(result.baseline)}: lower is better"
    return canvas.label(ax, ax.get_xlabel(), "Model", title)


def _shade_bases(ax: Axes, names: pd.Index, bases: Collection[str]) -> None:
    """Mark the rows that are on an axis of ratios without being ratios."""
    rows = np.flatnonzero(names.isin(bases))
    for row in rows:
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.2, linewidth=0, zorder=0)
    if len(rows):
        note = "Shaded: spline or polynomial basis,\nnot ratios. See effect_curve."
        ax.set_title(f"{ax.get_title()}\n{note}".strip(), fontsize="medium")


def _chosen_columns(
    fits: dict[Label, ModelResults], terms: str | Sequence[str] | None
) -> dict[Label, list[str]]:
    """List each fit's coefficients under the terms asked for, which some fit must have."""
    if terms is None:
        return {name: list(fit._spec.slope_names) for name, fit in fits.items()}
    terms, known = [terms] if isinstance(terms, str) else list(terms), {}
    for name, fit in fits.items():
        columns, parametric = fit._spec.column_names, fit._spec.layout.parametric_terms
        if smooths := [term for term in terms if term in fit._spec.terms.keys() - parametric]:
            raise ValueError(f"{smooths[0]} is a curve, not a coefficient. Use gb.plots.terms.")
        known[name] = {
            key: [columns[j] for j in term.positions]
            for key, term in shown_terms(fit._spec, fit.family).items()
            if key in parametric
        }
        known[name] = {each: [each] for own in known[name].values() for each in own} | known[name]
    for term in terms:
        check_choice("term", term, {key: None for own in known.values() for key in own})
    return {
        name: list(dict.fromkeys(column for term in terms for column in own.get(term, ())))
        for name, own in known.items()
    }


def _coefficients(fit: Any, columns: list[str], alpha: float, method: str) -> pd.DataFrame:
    if method == "profile" and not isinstance(fit, GLMResults):
        raise ValueError(f"Only a GLM has profile intervals; got {type(fit).__name__}.")
    if isinstance(fit, LinearResults):
        table = fit.tidy(alpha=alpha)
    else:
        estimates = fit.params if fit.params.ndim == 1 else fit.params.unstack()
        table = estimates.to_frame("estimate").reindex(columns=_COLUMNS)
    names = table.index.get_level_values(-1)
    table = pd.concat([table.iloc[:0], table.iloc[names.get_indexer_for(columns)]])
    if method == "profile":
        table[_COLUMNS[1:]] = fit.conf_int(alpha, columns, method="profile").to_numpy()
    is_aliased = table.index.get_level_values(-1).isin(getattr(fit, "aliased", ()))
    is_basis = table.index.get_level_values(-1).isin(basis_columns(fit._spec))
    return _flat(table).assign(gap=np.where(is_aliased, "aliased", "separated"), is_basis=is_basis)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    if table.index.nlevels == 1:
        return table
    return table.set_axis([canvas.joined(*key) for key in table.index])


def _draw(
    ax: Axes,
    tables: dict[Label, pd.DataFrame],
    labels: tuple[str, str],
    alpha: float,
    top: int,
    as_ratios: bool,
) -> Axes:
    """Draw tables of `_COLUMNS` and `gap`, which says why an estimate would be missing."""
    everything = pd.concat(tables.values())
    names = _strongest(everything, check_count("top", top))
    if names.empty:
        raise ValueError("There is nothing to draw: the model has only an intercept.")
    ax = canvas.one_axes(ax, (6.8, 1.4 + len(names) * (0.14 + 0.09 * min(len(tables), 5))))
    ax.axvline(float(as_ratios), **GUIDE)
    if as_ratios:
        _ratio_axis(ax)
    entries, step = [], 0.7 / len(tables)
    for number, (name, table) in enumerate(tables.items()):
        table = table[table.index.isin(names)]
        heights = names.get_indexer(table.index) + step * (number - (len(tables) - 1) / 2)
        entries.append((_series(ax, table, heights, number, as_ratios), name))
    ax.set_yticks(range(len(names)), map(canvas.short, names), **LITERAL)
    ax.set_ylim(len(names) - 0.4, -0.6)
    canvas.legend(ax, [entry for entry in entries if entry[1] is not None], outside=True)
    total = everything.index.nunique()
    interval = f" ({100 * (1 - alpha):g}% interval)" * bool(everything["conf_low"].notna().any())
    title = f"The {len(names)} strongest of {total:,}" * (len(names) < total)
    left_out = everything[~everything.index.isin(names)]
    if lost := left_out.index[~np.isfinite(left_out["estimate"])].nunique():
        title += f"\n({lost:,} of the rest have no finite estimate)"
    if not np.isfinite(everything[_COLUMNS]).any(axis=None):
        ax.set_xlim((0.1, 10) if as_ratios else (-1, 1))
    return canvas.label(ax, labels[0] + interval, labels[1], title)


def _strongest(table: pd.DataFrame, top: int) -> pd.Index:
    """Return up to `top` names in their own order. Those with no finite estimate come last."""
    width = (table["conf_high"] - table["conf_low"]).replace([0, np.inf], np.nan).fillna(1.0)
    strength = (table["estimate"].abs() / width).replace(np.inf, -1).fillna(-2)
    strength = strength.groupby(level=0, sort=False).max()
    return strength.index[strength.index.isin(strength.nlargest(top).index)]


def _series(ax: Axes, table: pd.DataFrame, heights: Floats, number: int, as_ratios: bool) -> Artist:
    values, colour = table[_COLUMNS].to_numpy(np.float64), canvas.colour(number)
    beyond = abs(values) > (_LARGEST_LOG if as_ratios else np.finfo(float).max)
    shown = np.where(beyond, np.nan, values)
    shown = np.exp(shown) if as_ratios else shown
    (points,) = ax.plot(shown[:, 0], heights, canvas.marker(number), color=colour, markersize=5)
    whole = np.isfinite(shown[:, 1:]).all(axis=1)
    ax.hlines(heights[whole], *shown[whole, 1:].T, color=colour)
    edge = ax.get_yaxis_transform()  # x from 0 to 1 across the axes
    for row in np.flatnonzero(beyond.any(axis=1) | np.isnan(values[:, 0])):
        estimate, height = values[row, 0], heights[row]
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


def _ratio_axis(ax: Axes) -> None:
    """Space ratios by their logs, and label them as plain numbers."""
    from matplotlib import ticker

    class Ratios(ticker.Locator):
        def __call__(self) -> Floats:
            low, high = sorted(self.axis.get_view_interval())
            if high / low < 5:
                return ticker.MaxNLocator(6, steps=[1, 2, 5, 10]).tick_values(low, high)
            multiples = (1, 2, 5) if high / low < 500 else (1,)
            return ticker.LogLocator(subs=multiples, numticks=7).tick_values(low, high)

    ax.set_xscale("log")
    ax.xaxis.set(major_locator=Ratios(), minor_locator=ticker.NullLocator())
    ax.xaxis.set_major_formatter("{x:g}")
