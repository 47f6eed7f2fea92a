"""Each term's part of the linear predictor."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np

from glmnet_bridge._typing import Array, Floats, TableLike
from glmnet_bridge.errors import check_choice
from glmnet_bridge.inference.tests.wald import critical_value, critical_values
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, GUIDE, LITERAL, Axes, Panels
from glmnet_bridge.plots.term_grids import Axis, TermGrid, TermGrids
from glmnet_bridge.plots.thinning import some_rows
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.features import Feature

_MOST_PANELS = 60
_MOST_BANDS = 6
_MOST_TICKS = 400
_TITLE_WIDTH = 38  # characters across one panel
_LONGEST_TITLE = 6 * _TITLE_WIDTH  # a longer one would leave no room for the panel
_NEAR = 0.1  # as a share of the axes: a surface is not drawn farther than this from every row
_SCALES = {"logit": "log odds", "log": "log of the mean", "identity": "mean"}


def terms(
    fit: Results,
    terms: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    data: TableLike | None = None,
    ax: Panels = None,
) -> Array:
    """Draw each term's contribution to the linear predictor, with a pointwise band and a rug.

    A curve is centred, and its band includes the uncertainty of the overall level. A factor or a
    0/1 flag is drawn as points, measured from its reference level. A term in two numeric predictors
    is a surface, left blank far from the rows.

    Parameters
    ----------
    fit : results
        Of a GLM or an additive model. For a network, see `effect_curve`, or draw its `distil()`.
    terms : str or list of str, optional
        By default all: the smooths, then the others. Those in the same variables share a panel.
    alpha : float
        The bands cover 1 - alpha.
    data : table, optional
        The training rows, for a model loaded from a file.
    ax : Axes or sequence of Axes, optional
        One for each panel.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import nile
    >>> fit = gb.fit("volume ~ s(year)", nile.load_pandas().data, family="gaussian")
    >>> [ax.get_title() for ax in gb.plots.terms(fit)]
    ['s(year), edf 3.4']
    """
    canvas.require_feature(
        fit, Feature.COEFFICIENTS, "a GLM or an additive model, such as a network's distil()"
    )
    known = [name for name, term in fit._spec.terms.items() if term.factors]
    names = known if terms is None else [terms] if isinstance(terms, str) else list(terms)
    for name in names:
        check_choice("term", name, known)
    critical_value(alpha)  # refuses a bad alpha before the work
    fit = fit._given(data)
    grids = [] if len(names) > _MOST_PANELS else TermGrids(fit).of(names)
    panels = [panel for grid in grids for panel in _panels(fit, grid)]
    if not 0 < len(panels) <= _MOST_PANELS:
        raise ValueError(
            f"This plot draws from 1 to {_MOST_PANELS} panels, and the model has {len(names):,} "
            "terms. Name some in terms=."
        )
    axes = canvas.panels(ax, len(panels), 2 if len(panels) in (2, 4) else 3, (4.0, 3.2))
    for panel_ax, panel in zip(axes, panels, strict=True):
        coefficient = panel.multiplies and f"Coefficient of {canvas.short(panel.multiplies, 24)}"
        label = coefficient or f"Contribution to the {_scale(fit, panel.predictor)}"
        _draw(panel_ax, panel, alpha, label)
    return axes


def _scale(fit: Results, predictor: int) -> str:
    """Say what one of a fit's linear predictors is."""
    family = fit.family
    if predictor == family.dispersion_predictor:
        return f"log {family.dispersion_name}"
    return "log odds" if predictor else _SCALES.get(family.link.name, "linear predictor")


def _panels(fit: Results, grid: TermGrid) -> Iterator[TermGrid]:
    """Yield a term in each linear predictor and, if it is a surface by level, in each level."""
    if grid.reason:
        yield grid
        return
    free = fit.family.free_predictors[: fit._linear.estimate.linear.n_sets]
    curves = {term.call.name: list(term.curves) for term in fit._spec.layout.smooths}
    for at, k in enumerate(free):
        heading = canvas.joined(fit.family.predictors[k] if len(free) > 1 else None, grid.title)
        panel = grid._replace(
            title=heading, estimates=grid.estimates[at], errors=grid.errors[at], dfs=grid.dfs[at]
        )
        if len(grid.axes) == 3:
            yield from _by_level(panel)
        elif grid.title in curves:
            table = (
                fit.smooths["edf"]
                if len(free) == 1
                else fit.smooths["edf"].unstack(sort=False).iloc[at]
            )
            edf = f"edf {table[curves[grid.title]].sum():.1f}"
            space = " " if len(f"{heading}, {edf}") <= _TITLE_WIDTH else "\n"
            yield panel._replace(title=f"{heading},{space}{edf}")
        else:
            yield panel


def _by_level(grid: TermGrid) -> Iterator[TermGrid]:
    *axes, by = grid.axes
    for at, level in enumerate(by.levels or ()):
        level_axes = [axis._replace(observed=axis.observed[by.observed == at]) for axis in axes]
        title = f"{grid.title}\n{level}"
        yield TermGrid(
            title,
            level_axes,
            grid.estimates[..., at],
            grid.errors[..., at],
            grid.dfs[..., at],
            predictor=grid.predictor,
        )


def _draw(ax: Axes, grid: TermGrid, alpha: float, scale: str) -> None:
    title = _wrapped(grid.title)
    if grid.reason:
        ax.text(0.5, 0.5, grid.reason, ha="center", color=GREY, transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        canvas.label(ax, "", "", title)
        return
    # A numeric predictor runs along the bottom, or else the factor of more levels.
    order = sorted(
        range(len(grid.axes)), key=lambda j: (bool(grid.axes[j].levels), -len(grid.axes[j].grid))
    )
    across, *others = (grid.axes[j] for j in order)
    estimates = grid.estimates.transpose(order)
    margins = (critical_values(alpha, grid.dfs) * grid.errors).transpose(order)
    if others and others[0].levels is None:
        _surface(ax, across, others[0], estimates, scale)
        canvas.label(ax, canvas.short(across.name), canvas.short(others[0].name), title)
    else:
        _lines(ax, across, others[0] if others else None, estimates, margins)
        canvas.label(ax, canvas.short(across.name), _wrapped(scale), title)
    if across.is_date:
        canvas.concise_dates(ax.xaxis)


def _wrapped(title: str) -> str:
    lines = (canvas.short(line, _LONGEST_TITLE) for line in title.splitlines())
    return "\n".join(textwrap.fill(line, _TITLE_WIDTH, break_on_hyphens=False) for line in lines)


def _lines(ax: Axes, across: Axis, by: Axis | None, estimates: Floats, margins: Floats) -> None:
    names = (by and by.levels) or [""]
    entries = []
    curves = (values.reshape(len(across.grid), -1).T for values in (estimates, margins))
    ax.axhline(0, **GUIDE)
    for at, (name, middle, margin) in enumerate(zip(names, *curves, strict=True)):
        x = _shown(across, across.grid)
        style = canvas.stroke(at)
        if across.levels is not None:
            x = x + 0.6 * (at + 0.5) / len(names) - 0.3
            ax.vlines(x, middle - margin, middle + margin, color=style["color"])
            style |= {"linestyle": "none", "marker": canvas.marker(at), "markersize": 4}
        else:
            if len(names) <= _MOST_BANDS:
                band = {"color": style["color"], "alpha": 0.18, "linewidth": 0}
                ax.fill_between(x, middle - margin, middle + margin, **band)
            _rug(ax, across, by, at)
        entries.append((ax.plot(x, middle, **style)[0], name))
    if across.levels is not None:
        canvas.name_levels(ax, across.levels, 24)
    if by is not None:
        canvas.legend(ax, entries, title=canvas.short(by.name, 24))


def _rug(ax: Axes, across: Axis, by: Axis | None, level: int) -> None:
    values = np.sort(across.observed if by is None else across.observed[by.observed == level])
    ticks = np.unique(values[np.linspace(0, len(values) - 1, _MOST_TICKS).astype(np.int64)])
    colour = GREY if by is None else canvas.colour(level)
    style = {"colors": colour, "linewidths": 0.5, "alpha": 0.5}
    ax.vlines(_shown(across, ticks), 0, 0.03, transform=ax.get_xaxis_transform(), **style)


def _surface(ax: Axes, across: Axis, up: Axis, estimates: Floats, scale: str) -> None:
    from scipy.spatial import KDTree

    def unit(axis: Axis, values: Array) -> Floats:
        return (values - axis.grid[0]) / np.ptp(axis.grid)

    some = some_rows(across.observed, up.observed)
    rows = np.column_stack([unit(axis, axis.observed[some]) for axis in (across, up)])
    points = np.meshgrid(*(unit(axis, axis.grid) for axis in (across, up)), indexing="ij")
    is_far = KDTree(rows).query(np.stack(points, axis=-1))[0] > _NEAR
    shown = np.ma.masked_invalid(np.where(is_far, np.nan, estimates))
    reach = float(np.abs(shown.filled(0)).max()) or 1.0
    x = _shown(across, across.grid)
    y = _shown(up, up.grid)
    filled = ax.contourf(x, y, shown.T, 14, cmap="RdBu_r", vmin=-reach, vmax=reach)
    dots = (_shown(axis, axis.observed[some]) for axis in (across, up))
    ax.scatter(*dots, s=1.5, color="black", alpha=min(150 / len(some), 0.5) + 0.05, linewidths=0)
    ax.figure.colorbar(filled, ax=ax).set_label(scale, **LITERAL)
    if up.is_date:
        canvas.concise_dates(ax.yaxis)


def _shown(axis: Axis, values: Array) -> Array:
    return (values * 86_400_000).astype("datetime64[ms]") if axis.is_date else values
