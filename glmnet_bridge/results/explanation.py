"""A fit's Shapley values as a table, and the reasons that follow from them."""

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Label, RowValues, TableLike
from glmnet_bridge.errors import (
    AliasingWarning,
    DataError,
    SeparationWarning,
    listed,
    public_call,
    suggestion,
    warn,
)
from glmnet_bridge.formula import NewRows
from glmnet_bridge.formula.other_rows import rows_to_average
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.explanation.background import Background, separation_reaches
from glmnet_bridge.inference.explanation.components import Component, TermSum
from glmnet_bridge.inference.explanation.inputs import read_inputs, variable_of
from glmnet_bridge.inference.explanation.stand_ins import LEAST_ROWS
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.supported.features import Feature

BASE = "base"
_QUOTED_BASE = "`base`"  # the column of a variable that has that name
_FEW_ROWS = 64


def summarised(fit: FittedModel, rows: TableLike, unseen: Unseen) -> Background:
    """Summarise rows as the training rows are. A few stand for themselves, since none is saved."""
    frame = rows_to_average(fit._spec, rows, unseen)
    least_rows = 1 if frame.design.n_rows <= _FEW_ROWS else LEAST_ROWS
    n_predictors = len(fit.family.predictors)
    return Background.learn(fit._surface, n_predictors, frame, frame.observations, least_rows)


def own_background(fit: FittedModel) -> Background:
    if fit._background is not None:
        return fit._background
    if fit._training is not None:
        return fit._learn_background()  # which raises the error that left the fit without one
    raise DataError(
        f"{public_call()}() needs a summary of the training rows, which this model's file lacks, "
        "as those of releases before 0.3 do. Pass some rows as background=, or load the model with "
        "data= and save it again."
    )


def explanation(
    fit: FittedModel,
    background: Background,
    new: TableLike | None,
    offset: RowValues,
    exposure: RowValues,
    unseen: Unseen,
) -> pd.DataFrame:
    """Return the base and each variable's Shapley values, for each linear predictor shown."""
    grouped = fit._spec.layout.grouped
    with_effects = {term.call.grouping for term in grouped if term.positions}
    # Matched sets and a Cox model's strata are no part of the linear predictor.
    spec = fit._spec.not_reading({term.call.grouping for term in grouped} - with_effects)
    if new is None:
        rows = fit._rows_to_predict(None, offset, exposure, unseen)
        kept = None if spec.response.counts_classes else fit._rows().frame.kept
        n_before = rows.design.n_rows
        rows = _explicable(fit, rows)
        if rows.design.n_rows < n_before:
            kept = rows.kept if kept is None else kept[rows.kept]
    else:
        rows = _explicable(fit, spec.new_rows(new, offset=offset, exposure=exposure, unseen=unseen))
        kept = rows.kept

    components = [each for each in fit._components.parts if not _is_left_out(fit, each)]
    _warn_of_undetermined_mixtures(fit, components)
    n_rows = rows.design.n_rows
    values = background.contributions(components, read_inputs(spec, rows.source, kept), n_rows)
    base = fit._components.constant + sum(map(background.mean, components))
    in_formula = [variable_of(spec, name) for name in spec.variables]
    names = [name for name in dict.fromkeys([*in_formula, *values]) if name in values]
    headings = [_QUOTED_BASE if name == BASE else name for name in names]

    # The fit's own table of a linear predictor says which are shown, and adds any constant.
    bases = np.tile(base, (n_rows, 1))
    shown = fit._linear_table(rows, bases if len(base) > 1 else bases[:, 0])
    tables = []
    for number, (_, column) in enumerate(pd.DataFrame(shown).items()):
        stacked = np.array([values[name][:, number] for name in names])
        table = rows.in_place(stacked.reshape(len(names), n_rows).T, headings)
        table.insert(len(names), BASE, column.to_numpy())
        tables.append(table)
    if isinstance(shown, pd.Series):
        return tables[0]
    return pd.concat(tables, axis=1, keys=shown.columns, names=[None, "variable"])


def _explicable(fit: FittedModel, rows: NewRows) -> NewRows:
    """Leave out the rows that have no finite prediction, and give the warnings of `predict`."""
    rows = fit._determined(rows, "linear")
    for part in fit._parts:
        for caution in part.prediction_cautions(fit, rows.design):
            warn(*caution)
    if (separation := fit._surface.separation) is None:
        return rows
    is_infinite = separation_reaches(rows.design, separation)
    if not is_infinite.any():
        return rows
    warn(
        f"Separation in {listed(fit.separated)} makes the linear predictor infinite in "
        f"{is_infinite.sum():,} of the rows, so their explanations are NaN. Pool rare levels with "
        "lump(), or fit with firth=True.",
        SeparationWarning,
    )
    return rows.without(is_infinite)


def _is_left_out(fit: FittedModel, component: Component) -> bool:
    """Say whether a component is of random effects that are being held at zero."""
    if not isinstance(component, TermSum):
        return False
    return any(component.columns[0] == term.start for term in fit._surface.left_out)


def _warn_of_undetermined_mixtures(fit: FittedModel, components: list[Component]) -> None:
    if fit._surface.alias_probe is None and fit._surface.separation is None:
        return
    lost = {*fit.aliased, *fit.separated}
    terms = [
        component.name
        for component in components
        if isinstance(component, TermSum)
        and len(component.variables) > 1
        and not lost.isdisjoint(component.layout.column_names)
    ]
    if terms:
        warn(
            f"Some coefficients of {listed(terms)} have no estimate, as in an empty cell. The rows "
            "still add up, but the data do not determine how they are shared among those "
            "variables. Merge levels, or leave out the interaction.",
            AliasingWarning,
        )


def of_one_predictor(table: pd.DataFrame, outcome: Label) -> pd.DataFrame:
    """Choose among the linear predictors of an explanation, if it has several."""
    if table.columns.nlevels == 1:
        if outcome is not None:
            raise ValueError("This model has one linear predictor, so it would ignore outcome=.")
        return table
    names = table.columns.unique(0).tolist()
    if outcome is None:
        raise ValueError(f"This model has the linear predictors {listed(names)}. Pass outcome=.")
    if outcome not in names:
        raise ValueError(
            f"Unknown outcome {outcome!r}.{suggestion(outcome, names)} The linear predictors are "
            f"{listed(names)}."
        )
    return table[outcome]


def by_variable(table: pd.DataFrame) -> pd.DataFrame:
    """Return an explanation without its base, and with each variable under its own name."""
    return table.drop(columns=BASE).rename(columns={_QUOTED_BASE: BASE})


def mean_falls(fit: FittedModel, outcome: Label) -> bool:
    """Say whether a larger linear predictor gives a smaller mean, as under the inverse link."""
    family = fit.family
    is_of_mean = outcome is None or outcome == family.predictors[0]
    return is_of_mean and bool(family.link.inverse_derivative(np.ones(1))[0] < 0)


def response_with_event(fit: FittedModel) -> str:
    return fit._spec.response_name + ("" if fit.event is None else f" = {fit.event}")


def what_is_predicted(fit: FittedModel, outcome: Label) -> str:
    """Name the quantity that reasons are about."""
    if fit._has(Feature.RISK_SETS):
        return "the hazard" + ("" if outcome is None else f" of {outcome}")
    if outcome is not None:
        return f"the predictor {outcome}"
    if fit._spec.response.is_survival:
        return "the time"
    response = response_with_event(fit)
    return f"P({response})" if fit._spec.response.kind == "binomial" else response


def largest(contributions: pd.DataFrame, top: int) -> pd.DataFrame:
    """Name the `top` columns of largest positive value in each row. Ties go to the earlier."""
    values = contributions.to_numpy()
    order = np.argsort(-values, axis=1, kind="stable")[:, :top]
    # A variable at its average contributes only a rounding error, of either sign.
    rounding = 1e-12 * np.maximum(np.abs(values).max(axis=1, initial=0, keepdims=True), 1)
    is_reason = np.take_along_axis(values, order, axis=1) > rounding
    names = np.full((len(values), top), np.nan, object)
    ranked = contributions.columns.to_numpy(object)[order]
    names[:, : order.shape[1]] = np.where(is_reason, ranked, np.nan)
    columns = [f"reason_{rank}" for rank in range(1, top + 1)]
    return pd.DataFrame(names, contributions.index, columns, dtype=object)
