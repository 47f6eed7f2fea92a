"""The forest plot: a table's variables and levels, drawn."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Label
from glmnet_bridge.errors import check_choice, check_flag, described
from glmnet_bridge.inference.effects.terms import shown_terms
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.inference.tests.wald import exponentiated
from glmnet_bridge.plots import canvas
from glmnet_bridge.plots.canvas import GREY, LITERAL, Axes
from glmnet_bridge.plots.estimates import COLUMNS, draw, strongest
from glmnet_bridge.reporting.entries import Entry, Group, groups_of, quantity_name
from glmnet_bridge.reporting.estimates import estimates_of
from glmnet_bridge.reporting.numbers import entry_numbers
from glmnet_bridge.reporting.ratios import Reportable, imputations, ratio_name, shows_ratios
from glmnet_bridge.reporting.wording import (
    Labels,
    Levels,
    TableWording,
    Units,
    check_distinct,
    check_words,
    interval_text,
)
from glmnet_bridge.results.results import has_feature
from glmnet_bridge.supported.features import Feature


def forest(
    fits: canvas.Fits[Reportable],
    terms: str | Sequence[str] | None = None,
    *,
    exponentiate: bool | None = None,
    alpha: float = 0.05,
    method: str = "wald",
    top: int = 80,
    labels: Labels = None,
    levels: Levels = None,
    units: Units = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw coefficients with their intervals: as odds or rate ratios, where the link gives those.

    An aliased coefficient is named as such, and a separated one is an arrow at the edge. A
    penalised fit has no intervals. The coefficients of a spline or a polynomial are not ratios, and
    are shaded.

    Parameters
    ----------
    fits : results or dict of results
        GLMs, multinomials, pooled fits or points on a path. For networks, see `effects`.
    terms : str or list of str, optional
        Variables, terms or coefficients. By default, all but the intercept.
    exponentiate : bool, optional
        By default, true for the logit, log and cloglog links.
    alpha : float
        The intervals cover 1 - alpha.
    method : {"wald", "profile"}
        Profile intervals are for GLMs.
    top : int, default 80
        Of more rows than this, draw those farthest from zero for their intervals' width, or
        without intervals the largest.
    labels, levels, units : dict, optional
        As for `glmnet_bridge.table`, whose rows these are.
    ax : Axes, optional

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"ill": [10, 20], "well": [40, 20], "exposed": [0, 1]}
    >>> gb.plots.forest(gb.fit("ill + well ~ exposed", table)).get_xlabel()
    'Odds ratio (95% interval)'
    """
    check_choice("method", method, ("wald", "profile"))
    fits = canvas.named(fits, Reportable, "a GLM, a multinomial or path.at(lam)")
    if any(has_feature(fit, Feature.NETWORK) for fit in fits.values()):
        raise TypeError("A network's weights are not odds ratios. Use gb.plots.effects.")
    check_words(units, levels, [fit._spec for fit in fits.values()])
    scales = {ratio_name(fit) for fit in fits.values()}
    if exponentiate is None:
        exponentiate = all(map(shows_ratios, fits.values()))
    if ratios := check_flag("exponentiate", exponentiate):
        for fit in fits.values():
            CoefficientScale.of(fit.family, fit._spec).require_ratios()
    tables = {}
    groups = list[Group]()
    for name, columns in _chosen_columns(fits, terms).items():
        fit = fits[name]
        pairs = list(_entries(fit, columns))
        tables[name] = _rows(
            fit, pairs, TableWording(fit._spec, labels, levels, units), alpha, method
        )
        groups += {id(group): group for group, _ in pairs if group is not None}.values()
    everything = pd.concat(tables.values())
    is_named = len(scales) == 1 and not everything["is_basis"].all()
    quantity = "exp(coefficient)" if ratios else "Coefficient"
    if ratios and is_named and (ratio := scales.pop()):
        quantity = quantity_name(ratio, groups)
    ax = draw(ax, tables, (quantity, "Term"), alpha, top, ratios)
    names = strongest(everything, top)
    if ratios:
        _shade_bases(ax, np.flatnonzero(names.isin(everything.index[everything["is_basis"]])))
    if len(tables) == 1:
        _write_figures(ax, everything.loc[names], ratios)
    return ax


def _chosen_columns(
    fits: dict[Label, Reportable], terms: str | Sequence[str] | None
) -> dict[Label, list[int] | None]:
    """List each fit's columns under the names asked for, which some fit must have."""
    if terms is None:
        return dict.fromkeys(fits)
    terms = [terms] if isinstance(terms, str) else list(terms)
    known = {}
    for name, fit in fits.items():
        spec = fit._spec
        parametric = fit._spec.layout.parametric_terms
        if smooths := [term for term in terms if term in spec.terms.keys() - parametric]:
            raise ValueError(f"{smooths[0]} is a curve, not a coefficient. Use gb.plots.terms.")
        columns_by_name = {
            k: list(t.positions)
            for k, t in shown_terms(spec, fit.family).items()
            if k in parametric
        }
        singles = {
            spec.column_names[j]: [j] for columns in columns_by_name.values() for j in columns
        }
        variables: dict[str, list[int]] = {}
        for group in (candidate for candidate in groups_of(fit) if len(candidate.factors) == 1):
            for column in spec.factors[group.factors[0]].expression.columns:
                variables.setdefault(column, []).extend(group.columns)
        known[name] = variables | singles | columns_by_name
    for term in terms:
        check_choice(
            "term",
            term,
            {key: None for columns_by_name in known.values() for key in columns_by_name},
        )
    return {
        name: list(
            dict.fromkeys(column for term in terms for column in columns_by_name.get(term, ()))
        )
        for name, columns_by_name in known.items()
    }


def _entries(fit: Reportable, columns: list[int] | None) -> Iterator[tuple[Group | None, Entry]]:
    """Yield the entries of some columns, in order. A whole factor brings its reference level."""
    groups = groups_of(fit)
    if columns is None:
        yield from ((group, entry) for group in groups for entry in group.entries)
        return
    owners = {j: k for k, g in enumerate(groups) for j in g.columns}
    chosen = set(columns)
    for at in dict.fromkeys(owners.get(j, -1 - j) for j in columns):
        if at < 0:  # an intercept
            yield None, Entry((), -1 - at)
            continue
        group = groups[at]
        kept = chosen | {None} if chosen.issuperset(group.columns) else chosen
        yield from ((group, entry) for entry in group.entries if entry.column in kept)


def _rows(
    fit: Any,
    pairs: list[tuple[Group | None, Entry]],
    wording: TableWording,
    alpha: float,
    method: str,
) -> pd.DataFrame:
    if method == "profile" and not has_feature(fit, Feature.COEFFICIENTS):
        raise ValueError(f"Only a GLM has profile intervals; got {described(fit)}.")
    if method == "profile":
        pairs = [(group, _as_one_coefficient(entry, group)) for group, entry in pairs]
    known = fit._spec.column_names
    names = pd.Index([None if e.column is None else known[e.column] for _, e in pairs], object)
    is_basis = np.array([group is not None and group.is_curve for group, _ in pairs], bool)
    texts = [
        name
        if group is None or group.is_curve
        else ": ".join(filter(None, [wording.variable(group), wording.level(entry)]))
        for (group, entry), name in zip(pairs, names, strict=True)
    ]
    units = np.array([wording.unit(group) if group else 1.0 for group, _ in pairs])
    reasons = np.where(
        names.isin(getattr(imputations(fit)[0], "aliased", ())), "aliased", "separated"
    )
    tables = []
    for estimates in estimates_of(fit, alpha):
        values = entry_numbers(estimates, [entry for _, entry in pairs], alpha)[:, :3]
        if method == "profile":
            values[names.notna(), 1:] = fit.conf_int(alpha, names.dropna(), method="profile")
        values[names.isna(), 0] = 0
        index = pd.Index([canvas.joined(estimates.outcome, text) for text in texts], object)
        table = pd.DataFrame(values * units[:, None], index, COLUMNS)
        tables.append(
            table.assign(gap=np.where(names.isna(), "reference", reasons), is_basis=is_basis)
        )
    check_distinct(texts)
    return pd.concat(tables)


def _as_one_coefficient(entry: Entry, group: Group | None) -> Entry:
    """Only a coefficient has a profile, so set a band's missing row against the median's band."""
    if entry.added is None or group is None:
        return entry
    ((factor, missing),) = entry.levels
    ((_, band),) = next(other.levels for other in group.entries if other.column == entry.added)
    return entry._replace(levels=((factor, f"{missing} vs {band}"),), added=None)


def _shade_bases(ax: Axes, rows: Indices) -> None:
    """Mark the rows that are on an axis of ratios without being ratios."""
    for row in rows:
        ax.axhspan(row - 0.5, row + 0.5, color=GREY, alpha=0.2, linewidth=0, zorder=0)
    if len(rows):
        note = "Shaded: spline or polynomial basis,\nnot ratios. See effect_curve."
        ax.set_title(f"{ax.get_title()}\n{note}".strip(), fontsize="medium")


def _write_figures(ax: Axes, table: pd.DataFrame, ratios: bool) -> None:
    """Write each estimate at the right, as the table does."""
    numbers = (exponentiated(table) if ratios else table)[COLUMNS].to_numpy()
    is_shown = np.isfinite(table["estimate"]) & ~(table["is_basis"] & ratios)
    texts = [
        "reference" if gap == "reference" else interval_text(row, 2, ratios) if shown else ""
        for row, gap, shown in zip(numbers, table["gap"], is_shown, strict=True)
    ]
    side = ax.secondary_yaxis("right")
    side.set_yticks(
        range(len(texts)), texts, fontsize=ax.get_yticklabels()[0].get_size(), **LITERAL
    )
    side.tick_params(length=0)
    side.spines["right"].set_visible(False)
