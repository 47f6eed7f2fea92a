"""Matched sets as a part of a fit. It estimates odds ratios, but no intercept and so no risks."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, RowValues, TableLike
from glmnet_bridge.errors import DataWarning, listed, warn
from glmnet_bridge.fitting.matched import fitted_observations
from glmnet_bridge.formula import NewRows
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.terms.layout import RandomTerm
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.likelihoods.matched import Sets
from glmnet_bridge.linalg.directions import LEAST_SHIFT
from glmnet_bridge.results.caching import once_per_fit
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.relative import RelativePart, constant_within
from glmnet_bridge.results.prediction import Which
from glmnet_bridge.results.summary import Facts
from glmnet_bridge.storage.schema import INTEGER, TEXT, Many, Schema


@dataclass(frozen=True, eq=False)
class MatchedPart(RelativePart):
    """What follows from conditioning on the number of events in each set."""

    key = "matched sets"
    statistics_schema: ClassVar[Schema] = {"informative": Many(INTEGER), "matching": Many(TEXT)}

    def n_sets(self, fit: FittedModel) -> int:
        return _sets(fit).n_levels

    def n_uninformative(self, fit: FittedModel) -> int:
        n_informative, _ = self.informative(fit)
        return self.n_sets(fit) - n_informative

    @once_per_fit
    def informative(self, fit: FittedModel) -> tuple[int, int]:
        """Count the sets that hold both outcomes, and their rows."""
        rows = fitted_observations(fit._rows())
        return len(Sets.of(rows.response).starts), rows.n_rows

    @once_per_fit
    def matching(self, fit: FittedModel) -> tuple[str, ...]:
        """Name the variables that are constant within every set."""
        sets = fit._rows().frame.sets
        assert sets is not None
        return constant_within(fit, sets)

    def constant_variables(self, fit: FittedModel) -> tuple[str, ...]:
        return self.matching(fit)

    def predict(
        self,
        fit: FittedModel,
        new: TableLike | None,
        which: Which,
        offset: RowValues,
        exposure: RowValues,
        unseen: Unseen,
    ) -> pd.Series | pd.DataFrame:
        """Return each row's chance within its set, or its log odds short of the set's constant."""
        sets = _sets(fit).call
        if which not in ("mean", "linear"):
            raise ValueError(f"A fit of {sets.name} has only which='mean' or 'linear'.")
        if new is None and which == "mean":
            rows = fit._rows_to_predict(None, offset, exposure, unseen)
            return rows.in_place(fit.family.mean(fit._eta))
        without_sets = replace(fit, _spec=fit._spec.not_reading([sets.grouping]))
        rows = without_sets._rows_to_predict(new, offset, exposure, unseen)
        eta = fit._linear_predictor(rows, "linear")
        if which == "linear":
            return rows.in_place(eta)
        return rows.in_place(_chances_of_one_event(fit, new, rows, eta))

    def facts(self, fit: FittedModel) -> Facts:
        n_informative, _ = self.informative(fit)
        return {"No. Sets": self.n_sets(fit), "Informative Sets": n_informative, "Scale": None}

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        _, n_rows_used = self.informative(fit)
        n_rows_left = fit._counts.n_rows - n_rows_used
        if not n_rows_left:
            return []
        return [
            f"{self.n_uninformative(fit):,} of the sets, with {n_rows_left:,} rows, are all events "
            "or have none. They say nothing of the coefficients."
        ]


def _sets(fit: FittedModel) -> RandomTerm:
    assert fit._spec.layout.matched is not None
    return fit._spec.layout.matched


def _chances_of_one_event(fit: FittedModel, new: TableLike, rows: NewRows, eta: Floats) -> Floats:
    """Return the softmax of `eta` within each set: NaN for a set that lacks some row's odds."""
    names = _sets(fit).call.groups
    labels = Rows(fit._spec._snapshot(new, names, {}))
    table = pd.DataFrame({name: labels.coded(name).values for name in names})
    keys = [table[name].where(table[name] >= 0) for name in names]

    log_odds = pd.Series(rows.in_place(eta).to_numpy())
    sets = log_odds.groupby(keys)
    odds = np.exp(log_odds - sets.transform("max"))
    chances = odds / odds.groupby(keys).transform("sum")
    is_complete = sets.transform("count") == sets.transform("size")

    # The chances are unknown if the rows of a set differ along a direction that was not estimated.
    assert fit._surface.relative is not None
    shifts = fit._surface.relative.shifts(rows.design)
    shifts_by_set = pd.Series(rows.in_place(shifts).to_numpy()).groupby(keys)
    is_determined = shifts_by_set.transform("max") - shifts_by_set.transform("min") <= LEAST_SHIFT
    if count := np.count_nonzero(shifts_by_set.max() - shifts_by_set.min() > LEAST_SHIFT):
        warn(
            f"In {count:,} of the sets the rows differ in {listed(fit.aliased + fit.separated)}, "
            "which the fit could not estimate, so the training data do not determine their "
            "chances. They are NaN.",
            DataWarning,
        )
    known = chances.where(is_complete & is_determined).to_numpy()
    return known if rows.kept is None else known[rows.kept]
