"""Average effects and compared models, with their intervals."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.comparison.results import Comparison
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.effects.caption import Caption
from glmnet_bridge.inference.effects.population import Random
from glmnet_bridge.inference.survival.horizon import Horizon, OfTime
from glmnet_bridge.inference.survival.times import Time
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, LITERAL, Axes
from glmnet_bridge.plots.estimates import COLUMNS, draw
from glmnet_bridge.plots.random_effects import random_for_each, titled_for_groups
from glmnet_bridge.reporting.effects import row_key
from glmnet_bridge.reporting.ratios import Reportable
from glmnet_bridge.reporting.wording import Labels, Levels, Names, check_distinct
from glmnet_bridge.results.effects import Scale

_WANTED = "a GLM, a multinomial, a network or path.at(lam)"


def effects(
    fits: canvas.Fits[Reportable],
    variables: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    top: int = 80,
    data: TableLike | None = None,
    scale: Scale = "difference",
    by: str | None = None,
    per: float | None = None,
    unseen: Unseen = "raise",
    random: Random = "average",
    time: Time | None = None,
    which: OfTime = "risk",
    cause: Label = None,
    labels: Labels = None,
    levels: Levels = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw average marginal effects with their intervals, for GLMs and networks alike.

    Parameters
    ----------
    fits : results or dict of results
    variables, alpha, data, scale, by, per, unseen, random, time, which, cause
        As for the results' ``effects()``.
    top, labels, levels
        As for `forest`.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> fit = gb.fit("y ~ x", {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}, family="poisson")
    >>> gb.plots.effects(fit).get_xlabel()
    'Average marginal effect (95% interval)'
    """
    tables = {}
    ratios = scale != "difference"
    named = canvas.named(fits, Reportable, _WANTED)
    treatments = random_for_each(named, random)
    for name, fit in named.items():
        table = fit.effects(
            variables,
            alpha=alpha,
            data=data,
            scale=scale,
            by=by,
            per=per,
            unseen=unseen,
            random=treatments[name],
            time=time,
            which=which,
            cause=cause,
        )
        row_names = _row_names(table, Names(labels, levels), is_worded=bool(labels or levels))
        table = table[COLUMNS].set_axis(row_names)
        with np.errstate(divide="ignore"):
            tables[name] = (np.log(table) if ratios else table).assign(gap="undetermined")
    quantity = "Average marginal effect" + ("" if per is None else f", per {per:,g}")
    if ratios:
        is_matched = any(fit._spec.layout.conditioned for fit in named.values())
        quantity = ("Marginal " * (not is_matched) + scale.replace("_", " ")).capitalize()
    if horizon := Horizon.given(time, which, cause):
        quantity = horizon.name(scale)
    ax = draw(ax, tables, (quantity, "Variable"), alpha, top, ratios)
    return titled_for_groups(ax, named, random)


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
    names = [f"{canvas.short(name, 24)}\n({row['verdict']})" for name, row in others.iterrows()]
    table = others.rename(columns={"difference": "estimate"}).assign(gap="not scored")
    table = table.set_axis(range(len(table)))
    ax = canvas.one_axes(ax, (6.4, 1.8 + 0.55 * len(table)))
    labels = "Change in held-out deviance per row", "Model"
    draw(ax, {None: table}, labels, result.alpha, len(table), as_ratios=False)
    ax.locator_params(axis="x", nbins=5)  # small differences have long labels
    ax.set_yticks(range(len(names)), names, **LITERAL)
    if result._fold_deviances is not None:  # which a file may have left out
        folds = result.fold_deviances.to_numpy()
        with np.errstate(invalid="ignore"):
            differences = folds[:, 1:] - folds[:, :1]
        heights = np.broadcast_to(np.arange(len(table)) + 0.2, differences.shape)
        marks = ax.scatter(differences.ravel(), heights.ravel(), marker="|", color=GREY)
        canvas.legend(ax, [(marks, "one fold")], outside=True)
    title = f"Against {canvas.short(result.baseline)}: lower is better"
    return canvas.label(ax, ax.get_xlabel(), "Model", title)


def _row_names(table: pd.DataFrame, names: Names, is_worded: bool) -> list[str]:
    """Name each effect with its class and subgroup: as the frame does, unless it `is_worded`."""
    caption = Caption.of(table)
    assert caption is not None
    *outer, _ = table.index.names
    texts = []
    for key in table.index:
        *subgroup, label = key if outer else (key,)
        parts = row_key(label, table, caption, names) if is_worded else (label,)
        texts.append(": ".join(filter(None, [names.subgroup(outer, subgroup), *parts])))
    check_distinct(texts)
    return texts
