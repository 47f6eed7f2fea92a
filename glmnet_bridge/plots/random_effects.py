"""Each group's random effect, in order, and how other plots treat the random effects."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Label
from glmnet_bridge.errors import check_choice
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import BLUE, GUIDE, LITERAL, Axes, Panels
from glmnet_bridge.results.effects import MarginalEffects
from glmnet_bridge.results.parts.random_effects import LABELS, RandomEffectsPart
from glmnet_bridge.results.results import Results
from glmnet_bridge.supported.features import Feature

_MOST_NAMED = 40
_MOST_DRAWN = 1_000


def caterpillar(
    fit: Results,
    grouping: str | None = None,
    *,
    alpha: float = 0.05,
    ax: Panels = None,
) -> Array:
    """Draw each level's random effect with its interval, from the least to the greatest.

    Up to 40 levels are named. Of more than 1,000, an even spread through their order is drawn.

    Parameters
    ----------
    fit : results with random effects
    grouping : str, optional
        By default, all of them. Each slope of each has a panel.
    alpha : float
        The intervals cover 1 - alpha.
    ax : Axes or sequence of Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [8.0, 10, 1, 3, 4, 6], "g": list("aabbcc")}
    >>> (ax,) = gb.plots.caterpillar(gb.fit("y ~ (1 | g)", table, family="gaussian"))
    >>> [label.get_text() for label in ax.get_yticklabels()]
    ['b', 'c', 'a']
    """
    canvas.require_feature(fit, Feature.RANDOM_EFFECTS, "a fit with random effects")
    part = fit._part(RandomEffectsPart)
    tables = part.effects(fit, alpha)
    if grouping is not None:
        check_choice("grouping", grouping, tables)
    report = part.report(fit)
    pairs = [(t.call.grouping, s) for t in fit._spec.layout.random for s in report.slopes(t)]
    names = [name for name, _ in pairs]
    panels = [
        (name, slope, tables[name].loc[slope] if names.count(name) > 1 else tables[name])
        for name, slope in pairs
        if grouping in (None, name)
    ]
    most = max(min(len(table), _MOST_NAMED) for *_, table in panels)
    axes = canvas.panels(ax, len(panels), 3, (4.0, max(3.2, 1.2 + 0.16 * most)))
    for panel, (name, slope, table) in zip(axes, panels, strict=True):
        _draw(panel, table.sort_values("estimate"))
        quantity = f"Random effect ({100 * (1 - alpha):g}% interval)"
        side = name if len(table) <= _MOST_NAMED else f"Rank among {len(table):,} levels"
        canvas.label(panel, quantity, canvas.short(side), canvas.short(f"{name}: {slope}"))
    return axes


def random_for_each(fits: Mapping[Label, MarginalEffects], random: Random) -> dict[Label, Random]:
    """Give `random` to the mixed models. If there are none, the first fit will refuse it."""
    mixed = [name for name, fit in fits.items() if fit._spec.layout.random]
    return {name: random if name in mixed or not mixed else "average" for name in fits}


def titled_for_groups(ax: Axes, fits: Mapping[Label, MarginalEffects], random: Random) -> Axes:
    """Add a line to the title that says how any random effects were treated."""
    if not any(fit._spec.layout.random for fit in fits.values()):
        return ax
    title = f"{ax.get_title()}\n{LABELS[random].capitalize()}".strip()
    return canvas.label(ax, ax.get_xlabel(), ax.get_ylabel(), title)


def _draw(ax: Axes, table: pd.DataFrame) -> None:
    ranks = np.unique(np.linspace(0, len(table) - 1, _MOST_DRAWN).astype(np.int64))
    estimates, low, high = table[["estimate", "conf_low", "conf_high"]].to_numpy()[ranks].T
    is_named = len(table) <= _MOST_NAMED
    ax.hlines(ranks + 1, low, high, color=BLUE, linewidth=1 if is_named else 0.4, alpha=0.6)
    ax.plot(estimates, ranks + 1, "o", color=BLUE, markersize=4 if is_named else 1.5)
    ax.axvline(0, **GUIDE)
    if is_named:
        names = (
            ":".join(map(str, level)) if isinstance(level, tuple) else level
            for level in table.index
        )
        ax.set_yticks(
            ranks + 1, [canvas.short(name, 24) for name in names], fontsize="small", **LITERAL
        )
