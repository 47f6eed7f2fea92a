"""The rows for which responses are predicted: their sizes, and the form of their responses."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices, Mask, RowValues, TableLike
from glmnet_bridge.distributed import needs_memory
from glmnet_bridge.errors import DataError, listed, public_call
from glmnet_bridge.formula import NewRows
from glmnet_bridge.formula.data.arguments import WEIGHTS
from glmnet_bridge.formula.data.rows import complete_rows, numeric_argument
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.spec import columns_read_by
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.linear import LinearPart


class RowOptions(NamedTuple):
    """The arguments that describe new rows."""

    offset: RowValues
    exposure: RowValues
    weights: RowValues | float
    trials: RowValues | float
    unseen: Unseen


class ResponseRows(NamedTuple):
    """Some `rows`, and the size of each: its trials, its prior weight, or 1."""

    rows: NewRows
    sizes: Floats

    @classmethod
    def read(cls, fit: FittedModel, new: TableLike | None, options: RowOptions) -> "ResponseRows":
        """Read the rows that a fit can predict and that have a size."""
        if fit._dask_frame(new) is not None:
            raise needs_memory(public_call())
        rows = fit._rows_to_predict(new, options.offset, options.exposure, options.unseen)
        sizes = _sizes(fit, new, options, len(rows.index))
        sizes = sizes * fit._precisions(new)
        if fit.family.response_kind == "binomial":
            _require_whole_trials(sizes)
        rows = fit._determined(rows, "mean")
        sizes = sizes if rows.kept is None else sizes[rows.kept]
        return cls(rows, sizes).without(~(sizes > 0))

    @property
    def positions(self) -> Indices:
        return np.arange(len(self.sizes)) if self.rows.kept is None else self.rows.kept

    def without(self, marked: Mask) -> "ResponseRows":
        if not marked.any():
            return self
        return ResponseRows(self.rows.without(marked), self.sizes[~marked])

    def table(self, fit: FittedModel, values: Floats, columns: Sequence[object]) -> pd.DataFrame:
        """Put responses in their rows' places: classes as their labels, and successes as counts."""
        spec = fit._spec
        if spec.classes is None or spec.response.is_survival:
            if _has_trials(fit):
                values = np.rint(values * self.sizes[:, None])
            return self.rows.in_place(values, columns)
        classes = pd.Index(spec.classes, tupleize_cols=False)
        codes = self.rows.in_place(values).fillna(-1).to_numpy(np.int64)
        is_ordered = not fit.family.has_reference_class
        labelled = [pd.Categorical.from_codes(own, classes, is_ordered) for own in codes.T]
        if classes.dtype.kind in "biuf":
            labelled = [np.asarray(own) for own in labelled]
        return pd.DataFrame(dict(zip(columns, labelled, strict=True)), self.rows.index)


def _has_trials(fit: FittedModel) -> bool:
    response = fit._spec.response
    return response.grouped and not response.counts_classes


def _has_prior_weights(fit: FittedModel) -> bool:
    """Say whether weights= describe how precise a row is. Otherwise they only repeat it."""
    spec = fit._spec
    family = fit.family
    if "weights" not in spec.arguments or spec.classes is not None or _has_trials(fit):
        return False
    if (linear := fit._find(LinearPart)) and linear.options.has_sampling_weights:
        return False
    return family.has_variance_function or family.given_sizes(np.ones(1)) is not family


def _sizes(fit: FittedModel, new: TableLike | None, options: RowOptions, n_rows: int) -> Floats:
    """Return the size of every row of a table, or NaN where that is missing."""
    takes = {"weights": _has_prior_weights(fit), "trials": _has_trials(fit)}
    given = {"weights": options.weights, "trials": options.trials}
    for name, values in given.items():
        if values is not None and not takes[name]:
            raise ValueError(
                f"The distribution of this fit's response does not depend on {name}=, so leave "
                "it out."
            )
        if values is not None and new is None:
            raise ValueError(f"{name}= describes new rows: pass those rows too.")
    if not any(takes.values()):
        return np.ones(n_rows)
    if new is None:
        sizes = fit._rows().frame.sizes
        assert sizes is not None
        return sizes

    table = Table(new)
    name = "trials" if takes["trials"] else "weights"
    if given[name] is not None:
        return _read_sizes(table, name, given[name])
    if name == "trials":
        return _trials_of_response(fit, table)
    column = fit._spec.arguments["weights"]
    if column is None or column not in table:
        raise DataError(
            "The fit had weights=, so a new response's spread depends on its weight. Pass "
            "weights= for these rows too: a column, values, or one number such as 1."
        )
    return _read_sizes(table, name, column)


def _require_whole_trials(sizes: Floats) -> None:
    if count := np.count_nonzero(np.abs(sizes - np.rint(sizes)) > 1e-6):
        raise DataError(
            f"A binomial response needs a whole number of trials, which {count:,} of the rows "
            "lack. Pass whole numbers as their trials= or weights=."
        )


def _read_sizes(table: Table, name: str, values: RowValues | float) -> Floats:
    sizes = np.full(len(table.index), np.nan)
    if isinstance(values, Real):
        values = np.full(len(sizes), float(values))
    rows = complete_rows(table.snapshot((), {name: values}))
    used = rows.positions(np.arange(rows.n))
    sizes[used] = numeric_argument(rows, replace(WEIGHTS, name=name), {})
    return sizes


def _trials_of_response(fit: FittedModel, table: Table) -> Floats:
    spec = fit._spec
    names = columns_read_by(spec.response.parts)
    if absent := [name for name in names if name not in table]:
        raise DataError(
            f"The data lack {listed(absent)}, so the rows' trials are unknown. Pass trials=: a "
            "column, values, or one number."
        )
    rows = complete_rows(spec.conformed(table.snapshot(names, {})))
    trials = np.full(len(table.index), np.nan)
    trials[rows.positions(np.arange(rows.n))] = spec.response.counts(rows, spec.constants)[1]
    return trials
