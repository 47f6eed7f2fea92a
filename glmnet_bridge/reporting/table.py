"""A table of one or more fits, as a paper prints it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, TableLike
from glmnet_bridge.errors import check_count, check_flag, described, listed
from glmnet_bridge.inference.ratios import CoefficientScale
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.reporting.cells import TOTAL, Key, ModelColumns, Style, assembled
from glmnet_bridge.reporting.counted import what_is_counted
from glmnet_bridge.reporting.effects import effects_table
from glmnet_bridge.reporting.entries import Group, groups_of, quantity_name
from glmnet_bridge.reporting.estimates import (
    Estimates,
    Tally,
    crude_fit,
    estimates_of,
)
from glmnet_bridge.reporting.notes import table_notes
from glmnet_bridge.reporting.numbers import entry_numbers
from glmnet_bridge.reporting.ratios import Reportable, imputations, ratio_name, shows_ratios
from glmnet_bridge.reporting.regression_table import RegressionTable
from glmnet_bridge.reporting.wording import (
    Labels,
    Levels,
    TableWording,
    Units,
    check_distinct,
    check_words,
)
from glmnet_bridge.results.results import Results, has_feature
from glmnet_bridge.supported.features import Feature

Tabulated: TypeAlias = Reportable | pd.DataFrame
_MOST_ROWS = 2000


def table(
    fits: Tabulated | Sequence[Tabulated] | Mapping[str, Tabulated],
    *,
    labels: Labels = None,
    exponentiate: bool | None = None,
    univariable: bool = False,
    levels: Levels = None,
    units: Units = None,
    variables: Sequence[str] | None = None,
    alpha: float = 0.05,
    digits: int = 2,
    title: str = "",
    data: TableLike | None = None,
) -> RegressionTable:
    """Lay out fits with a row for each variable and level, to paste into a paper.

    Parameters
    ----------
    fits : results, or a list or dict of them
        GLMs, additive and mixed models, pooled fits or points on a path. A dict's keys head the
        columns. Each class of a multinomial has columns of its own. In place of fits, pass what
        their ``effects()`` or ``means()`` return, with `labels`, `levels`, `digits` and `title`.
    labels : dict, optional
        What to call columns or terms, as in ``{"sbp": "Systolic pressure"}``. Others are ignored.
    exponentiate : bool, optional
        Show ratios. By default, true for the logit, log and cloglog links.
    univariable : bool
        Add crude estimates: those of each variable alone, on the same rows.
    levels : dict, optional
        What to call levels, as in ``{"sex": {"f": "Female"}}``.
    units : dict, optional
        Give numeric predictors' estimates per so many units, as in ``{"age": 10}``.
    variables : list of str, optional
        Show only the terms of these columns. A note names the rest.
    alpha : float
        The intervals cover 1 - alpha.
    digits : int
        Decimal places. A narrow interval gets more.
    title : str
    data : table, optional
        The training rows, for the counts and crude estimates of a loaded model.

    Notes
    -----
    Intervals and tests are Wald's, under the fit's ``cov_type``. A crude estimate keeps the fit's
    weights, offsets, clusters, matched sets, groupings and any ``zero=`` or ``hurdle=``. The main
    effect of a variable in an interaction applies where the other is at its reference level, or at
    zero. In a model with no intercept, such as ``0 + a:b``, each cell has its own odds, risk or
    rate, and its p-value tests that this is 1. The row "(missing)" is compared with the variable's
    reference level or its median.

    "N" counts subjects. The heading is "Rows" where a row need not be one subject: with counts, an
    exposure, ``weights=``, clusters or groupings. Totals count trials and frequencies, but no other
    weights. A fit on Dask has none.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> people = {"ill": [10, 20], "well": [40, 20], "smoker": ["no", "yes"]}
    >>> frame = gb.table(gb.fit("ill + well ~ smoker", people), labels={"smoker": "Smokes"}).frame
    >>> frame.loc["Smokes", "yes"].to_dict()
    {'N': '40', 'Events': '20', 'Odds ratio (95% CI)': '4.00 (1.58 to 10.13)', 'p': '0.003'}
    """
    by_name = _by_name(fits)
    if any(isinstance(value, pd.DataFrame) for value in by_name.values()):
        of_fits = {
            "exponentiate": exponentiate,
            "univariable": univariable or None,
            "units": units,
            "variables": variables,
            "data": data,
        }
        _refuse_options_of_fits(by_name, alpha, of_fits)
        return effects_table(by_name, labels, levels, check_count("digits", digits, 0, 12), title)
    named = _checked_fits(by_name, data)
    specs = [fit._spec for fit in named.values()]
    check_words(units, levels, specs)
    if exponentiate is None:
        exponentiate = all(map(shows_ratios, named.values()))
    style = Style(
        alpha, check_count("digits", digits, 0, 12), check_flag("exponentiate", exponentiate)
    )
    blocks: list[ModelColumns] = []
    hidden: dict[str, None] = {}
    for name, fit in named.items():
        wording = TableWording(fit._spec, labels, levels, units)
        groups = groups_of(fit)
        shown = _chosen(groups, fit, variables, named)
        hidden |= dict.fromkeys(wording.variable(group) for group in groups if group not in shown)
        blocks += _blocks(name, fit, shown, wording, style, check_flag("univariable", univariable))
    notes = table_notes(named, univariable, list(hidden), labels or {})
    return assembled(blocks, style, title, notes)


def _by_name(fits: Any) -> dict[str, Any]:
    if isinstance(fits, list | tuple):
        fits = {f"Model {k}" * (len(fits) > 1): fit for k, fit in enumerate(fits, 1)}
    named = {str(k): fit for k, fit in fits.items()} if isinstance(fits, Mapping) else {"": fits}
    if not named:
        raise ValueError("There are no fits to tabulate.")
    return named


def _refuse_options_of_fits(
    frames: Mapping[str, object], alpha: float, options: Mapping[str, object]
) -> None:
    """Refuse what a table of effects or means would ignore, since its numbers are given."""
    if not all(isinstance(frame, pd.DataFrame) for frame in frames.values()):
        raise TypeError("table() takes either fits, or their effects and means. Make two tables.")
    given = [name for name, value in options.items() if value is not None]
    if alpha != 0.05:
        given.append("alpha")
    if given:
        raise ValueError(
            f"A table of effects or means would ignore {given[0]}=. Ask effects() or means() for "
            "the numbers that you want."
        )


def _checked_fits(named: Mapping[str, Any], data: TableLike | None) -> dict[str, Reportable]:
    for fit in named.values():
        if not isinstance(fit, Results | PooledResults) or has_feature(fit, Feature.NETWORK):
            raise TypeError(
                f"table() shows coefficients, which {described(fit)} does not offer. For a "
                "network, use its effects() or distil(); for a path, path.at(lam)."
            )
        if data is not None and isinstance(fit, PooledResults):
            raise ValueError("Pooled fits have several tables. Give each its own, before pooling.")
    return {k: fit if data is None else fit.with_data(data) for k, fit in named.items()}


def _chosen(
    groups: list[Group],
    fit: Reportable,
    variables: Sequence[str] | None,
    named: Mapping[str, Reportable],
) -> list[Group]:
    if variables is not None:
        wanted = {variables} if isinstance(variables, str) else set(variables)
        if unknown := wanted - {name for model in named.values() for name in model._spec.variables}:
            raise ValueError(f"variables= has {listed(sorted(unknown))}, which no model reads.")
        columns = {name: factor.expression.columns for name, factor in fit._spec.factors.items()}
        groups = [g for g in groups if any(wanted.intersection(columns[k]) for k in g.factors)]
    if (count := sum(len(group.entries) for group in groups if not group.is_curve)) > _MOST_ROWS:
        raise ValueError(
            f"The table would have {count:,} rows, over the limit of {_MOST_ROWS:,}. Choose some "
            "with variables=, or use tidy()."
        )
    return groups


def _blocks(
    name: str,
    fit: Reportable,
    groups: list[Group],
    wording: TableWording,
    style: Style,
    crude: bool,
) -> Iterator[ModelColumns]:
    quantity = _brief_ratio_name(fit) if style.ratios else "Coefficient"
    if style.ratios:
        CoefficientScale.of(fit.family, fit._spec).require_ratios()
    of_model = quantity_name(quantity, groups) if style.ratios else quantity
    quantities = {"": of_model, "Adjusted": of_model, "Crude": quantity}
    if crude and has_feature(fit, Feature.ELASTIC_NET):
        raise ValueError("A penalised fit has no crude estimates. Leave out univariable=.")
    alone = [
        g
        for g in groups
        if crude and not (g.predictor or g.baselines) and (len(g.factors) == 1 or not g.entries)
    ]
    refits = {g: list(estimates_of(crude_fit(fit, g), style.alpha)) for g in alone}
    heading = what_is_counted(fit).heading
    for at, estimates in enumerate(estimates_of(fit, style.alpha)):
        rows = [row for g in groups for row in _rows(estimates, g, wording, style.alpha)]
        check_distinct(": ".join(filter(None, key)) for key, _ in rows)
        numbers = {"Adjusted" * crude: dict(rows)}
        if crude:
            crude_rows = (_crude_rows(refits[g][at], g, wording, style.alpha) for g in alone)
            numbers = {"Crude": dict(row for rows in crude_rows for row in rows)} | numbers
        title = ": ".join(filter(None, [name, _outcome_name(estimates)]))
        counts = {
            key: row.rename({"N": heading}) for key, row in _counts(estimates, groups, wording)
        }
        yield ModelColumns(title, quantities, counts, numbers)


def _brief_ratio_name(fit: Reportable) -> str:
    """Return a short heading for the ratios. The notes and the models' names say the rest."""
    name = ratio_name(fit) or "exp(coefficient)"
    return "Odds ratio" if name.startswith("Odds") else "Ratio" if "," in name else name


def _outcome_name(estimates: Estimates) -> str:
    if estimates.outcome is None:
        return ""
    reference = getattr(imputations(estimates.fit)[0], "reference", None)
    return str(estimates.outcome) if reference is None else f"{estimates.outcome} vs {reference}"


def _rows(
    estimates: Estimates, group: Group, wording: TableWording, alpha: float
) -> Iterator[tuple[Key, Floats | str]]:
    variable = wording.variable(group)
    if group.is_curve or any(entry.levels for entry in group.entries):
        is_joint = group.is_curve or (len(group.columns) > 1 and not group.baselines)
        yield (
            (variable, ""),
            np.r_[[np.nan] * 3, estimates.joint_pvalue(group) if is_joint else np.nan],
        )
    if group.is_curve:
        return
    values = entry_numbers(estimates, group.entries, alpha) * np.r_[[wording.unit(group)] * 3, 1]
    for entry, row in zip(group.entries, values, strict=True):
        numbers = "reference" if entry.column is None else row
        is_lost = not (isinstance(numbers, str) or np.isfinite(numbers[0]))
        yield (variable, wording.level(entry)), "not estimable" if is_lost else numbers


def _crude_rows(
    estimates: Estimates, group: Group, wording: TableWording, alpha: float
) -> Iterator[tuple[Key, Floats | str]]:
    """Give a refit's rows the labels that they have in the whole model."""
    same = next(
        refitted for refitted in groups_of(estimates.fit) if refitted.terms[0] in group.terms
    )
    for (_, level), numbers in _rows(estimates, same, wording, alpha):
        yield (wording.variable(group), level), numbers


def _counts(
    estimates: Estimates, groups: list[Group], wording: TableWording
) -> Iterator[tuple[Key, pd.Series]]:
    if not Tally.is_possible(estimates.fit):
        yield TOTAL, pd.Series({"N": imputations(estimates.fit)[0].nobs})
        return
    tally = Tally(estimates.fit, estimates.outcome)
    for group in (group for group in groups if not group.is_curve):
        for entry in group.entries:
            if (counts := tally.of(entry)) is not None:
                yield (wording.variable(group), wording.level(entry)), counts
    yield TOTAL, tally.total()
