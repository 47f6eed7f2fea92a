"""The residuals of a time to an event, and the columns on which proportional hazards are tested."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, check_choice, listed, public_call
from glmnet_bridge.inference.survival import score_tests
from glmnet_bridge.inference.survival.counting import EventCounts
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.baseline import BaselinePart
from glmnet_bridge.results.parts.cox_baseline import is_robust, risk_set_rows

_MOST_COLUMNS = 500


def _observed_and_expected(fit: FittedModel) -> tuple[Floats, Floats]:
    """Return each row's events and its cumulative hazard, with a column for each cause."""
    causes = 1 + np.arange(len(fit._spec.response.causes))
    observed = 1.0 * (fit._follow_up.event[:, None] == causes)
    return observed, fit._part(BaselinePart).expected_events(fit)


def martingale_residuals(fit: FittedModel) -> pd.Series | pd.DataFrame:
    observed, expected = _observed_and_expected(fit)
    return _by_cause(fit, observed - expected)


def deviance_residuals(fit: FittedModel) -> pd.Series | pd.DataFrame:
    """Return the residuals of a Poisson model whose means are the rows' cumulative hazards."""
    from scipy.special import kl_div

    observed, expected = _observed_and_expected(fit)
    deviances = 2 * np.maximum(kl_div(observed, expected), 0)
    return _by_cause(fit, np.sign(observed - expected) * np.sqrt(deviances))


def _by_cause(fit: FittedModel, values: Floats) -> pd.Series | pd.DataFrame:
    index = fit._rows().frame.index
    if values.shape[1] == 1:
        return pd.Series(values[:, 0], index)
    return pd.DataFrame(values, index, list(fit._spec.response.causes))


class HazardColumns(NamedTuple):
    """The columns whose effect might change with time, and their fitted `coefs`.

    A smooth is one column: its fitted curve, whose coefficient is 1. Random effects are held.
    """

    values: Floats
    names: list[str]
    coefs: Floats
    terms: dict[str, Indices]

    @classmethod
    def of(cls, fit: FittedModel, cause: int) -> "HazardColumns":
        spec = fit._spec
        design = fit._observations.design
        estimate = fit._main.linear_estimate
        coefs = estimate.basis.to_original(estimate.coefs).reshape(estimate.linear.n_sets, -1)[
            cause
        ]
        if spec.layout.n_parametric > _MOST_COLUMNS:
            raise DataError(
                f"{public_call()} takes at most {_MOST_COLUMNS} coefficients. Write a factor of "
                "many levels as strata(g) or (1 | g)."
            )
        by_term = {}
        for name, term in spec.terms.items():
            at = np.setdiff1d(np.array(term.positions, np.int64), estimate.aliased_columns)
            if len(at) and at[0] < spec.layout.n_parametric:
                names = [spec.column_names[j] for j in at]
                by_term[name] = (
                    design.select(at).to_dense(slice(0, design.n_rows)),
                    names,
                    coefs[at],
                )
            elif len(at) and np.ptp(curve := design.select(at).matvec(coefs[at])):
                by_term[name] = curve[:, None], [name], np.ones(1)
        if not by_term:
            raise DataError("The model has no terms whose effect could change with time. Add one.")
        values, names_by_term, fitted = zip(*by_term.values(), strict=True)
        ends = np.cumsum([len(own) for own in names_by_term])
        terms = dict(zip(by_term, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
        every_name = [name for own in names_by_term for name in own]
        return cls(np.hstack(values), every_name, np.concatenate(fitted), terms)


def event_counts(fit: FittedModel) -> list[EventCounts]:
    """Return each cause's events under a fit whose coefficients are finite."""
    if fit.separated:
        raise DataError(
            f"The coefficients of {listed(fit.separated)} are infinite, so the hazards have no "
            "ratio to check. Merge or drop those terms."
        )
    return risk_set_rows(fit).counts(fit._predictor)[0]


def schoenfeld_residuals(fit: FittedModel) -> pd.DataFrame:
    tables = []
    for cause, counts in enumerate(event_counts(fit)):
        columns = HazardColumns.of(fit, cause)
        tables.append(pd.DataFrame(counts.schoenfeld(columns.values), counts.events, columns.names))
    table = pd.concat(tables).sort_index()
    return table.set_axis(fit._rows().frame.index[table.index])


def proportional_hazards_table(fit: FittedModel, transform: str) -> pd.DataFrame:
    check_choice("transform", transform, score_tests.TRANSFORMS)
    rows = fit._observations
    sampling = rows if is_robust(fit) else None
    tables = []
    for cause, counts in enumerate(event_counts(fit)):
        columns = HazardColumns.of(fit, cause)
        clock = score_tests.transformed_times(rows, counts.sets.times, cause, transform)
        tables.append(
            score_tests.proportional_hazards_test(
                counts, columns.values, columns.terms, clock, sampling
            )
        )
    if len(tables) == 1:
        return tables[0]
    return pd.concat(tables, keys=fit._spec.response.causes, names=["cause"])
