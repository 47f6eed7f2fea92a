"""The outcome of a comparison."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import pandas as pd

from glmnet_bridge._typing import Functions, Label, Plain
from glmnet_bridge.errors import DataError, quoted
from glmnet_bridge.inference.summary import Summary, TextTable, format_estimates, format_number
from glmnet_bridge.results.savable import Savable
from glmnet_bridge.results.summary import SummaryHeader
from glmnet_bridge.storage.schema import (
    FLAG,
    NUMBER,
    TEXT,
    VALUE,
    Converted,
    Many,
    Maybe,
    Record,
    Schema,
)

BASELINE = "baseline"
BETTER = "better"
WORSE = "worse"
UNDECIDED = "no evidence of a gain"
UNSCORED = "not scored"

Predictions: TypeAlias = dict[Label, pd.Series | pd.DataFrame]
_LAYOUT = SummaryHeader(
    "Model Comparison", ("Dep. Variable", "Folds", "Held Out"), ("Rows Scored",)
)
# The deviances of more folds, or of smaller ones, come close to being those of single rows.
_MOST_SAVED_FOLDS = 20
_FEWEST_ROWS_IN_SAVED_FOLD = 3
_MEASURES = {
    "calibration_slope": "calibration slope",
    "observed_expected": "observed / expected",
    "auc": "AUC",
    "gini": "Gini",
    "fit_time": "seconds per fit",
}


def _frame_parts(frame: pd.DataFrame) -> Plain:
    axes = [[axis.tolist(), axis.name] for axis in frame.axes]
    return {"axes": axes, "columns": [column.tolist() for _, column in frame.items()]}


def _frame(parts: Plain) -> pd.DataFrame:
    index, labels = (
        pd.Index(items, name=name, tupleize_cols=False) for items, name in parts["axes"]
    )
    return pd.DataFrame(dict(enumerate(parts["columns"])), index).set_axis(labels, axis=1)


_FRAME = Converted(Record(dict, axes=VALUE, columns=VALUE), _frame_parts, _frame)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Savable):
    """Models scored on the same held-out rows, as `compare` returns them.

    Attributes
    ----------
    table : DataFrame
        A row for each model: `cv_deviance` (the mean per row), its `difference` from the
        baseline's with `conf_low` and `conf_high`, `calibration_slope`, `observed_expected`,
        `auc`, `gini`, `fit_time` (seconds for one refit) and `verdict`. Lower deviance is better.
        Rows given as ``test=`` are one fold.
    fold_deviances : DataFrame
        The mean deviance per row, with a row for each fold and a column for each model. A file
        keeps it unless the folds are so many or so small as to describe single rows or groups.
    rows : DataFrame
        The rows held out: their `fold`, `observed` response and `weight`. A two-valued response is
        1 for the baseline's event, and a time to an event is 1 unless it is censored.
        If the baseline has an `offset` or `exposure`, so do they.
        Frequency weights add `copies`, and each clustering adds its codes, as `group_1` and so on.
    predictions : dict
        Each model's means for those rows: a Series, or for classes a DataFrame.
    alpha : float
        The intervals together cover 1 - alpha.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> from statsmodels.datasets import anes96
    >>> votes = anes96.load_pandas().data
    >>> fits = {name: gb.fit(f"vote ~ {name}", votes) for name in ("age", "PID")}
    >>> gb.compare(fits).table["verdict"].tolist()
    ['baseline', 'better']
    """

    _table: pd.DataFrame
    _fold_deviances: pd.DataFrame | None
    _held_out: tuple[pd.DataFrame, Predictions] | None  # None if loaded from a file
    alpha: float
    _facts: tuple[tuple[str, str], ...]
    _notes: tuple[str, ...]
    _relative: bool = True  # whether the deviance has a natural zero, for a change to be a share of

    _kind = "comparison"
    _schema: ClassVar[Schema] = {
        "table": _FRAME,
        "fold_deviances": Maybe(_FRAME),
        "alpha": NUMBER,
        "facts": Many(Many(TEXT)),
        "notes": Many(TEXT),
        "relative": FLAG,
    }

    def _saved(self) -> Plain:
        too_many = self._fold_deviances is None or len(self._fold_deviances) > _MOST_SAVED_FOLDS
        too_small = (
            self._held_out is not None
            and self._held_out[0]["fold"].value_counts().min() < _FEWEST_ROWS_IN_SAVED_FOLD
        )
        saved = super()._saved()
        return saved | {"fold_deviances": None} if too_many or too_small else saved

    @classmethod
    def _restored(cls, saved: Plain, functions: Functions) -> Self:
        return Record(cls, **cls._schema).read(saved, functions, _held_out=None)

    @property
    def table(self) -> pd.DataFrame:
        return self._table.copy()

    @property
    def fold_deviances(self) -> pd.DataFrame:
        if self._fold_deviances is None:
            raise DataError(
                "A saved comparison holds no deviances of folds so many or so small. Run compare() "
                "again."
            )
        return self._fold_deviances.copy()

    @property
    def rows(self) -> pd.DataFrame:
        return self._by_row()[0].copy()

    @property
    def predictions(self) -> Predictions:
        return {name: means.copy() for name, means in self._by_row()[1].items()}

    @property
    def baseline(self) -> Label:
        """The name of the model that the others are compared with."""
        return self.table.index[0]

    @property
    def verdict(self) -> str:
        """A sentence on each model but the baseline."""
        return " ".join(self._verdicts())

    def summary(self) -> Summary:
        """Return a summary that prints as text, and renders in a notebook."""
        limits = f"[{self.alpha / 2:g}", f"{1 - self.alpha / 2:g}]"
        scores = []
        for at, (name, deviance, difference, low, high, *_) in enumerate(self.table.itertuples()):
            rough_error = (high - low) / 4
            change = format_estimates([difference, low, high], rough_error) if at else [""] * 3
            scores.append((str(name), format_number(deviance), *change))
        shown = [key for key in _MEASURES if key in self._table and self._table[key].notna().any()]
        measures = [
            (str(name), *("n/a" if math.isnan(value) else f"{value:.3f}" for value in row))
            for name, *row in self.table[shown].itertuples()
        ]
        caption = "Held-out deviance per row (lower is better)"
        tables = [
            TextTable(("", "deviance", "difference", *limits), scores, caption),
            TextTable(("", *(_MEASURES[key] for key in shown)), measures),
        ]
        return _LAYOUT.filled(dict(self._facts), tables, [*self._verdicts(), *self._notes])

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _by_row(self) -> tuple[pd.DataFrame, Predictions]:
        if self._held_out is None:
            raise DataError("A saved comparison holds no rows or predictions. Run compare() again.")
        return self._held_out

    def _verdicts(self) -> list[str]:
        return [self._sentence(name, row) for name, row in self.table.iloc[1:].iterrows()]

    def _sentence(self, name: Label, row: pd.Series) -> str:
        pair = f"{quoted(name)} against {quoted(self.baseline)}"
        if row["verdict"] == UNSCORED:
            return f"{pair}: not scored, as some held-out mean was infinite or undefined."
        if row["conf_low"] == row["conf_high"] == 0:
            return (
                f"{pair}: {row['verdict']}. The two made the same predictions in every fold, as "
                "when a network's tuning chooses the GLM, so there is no interval to give."
            )
        whole = self.table["cv_deviance"].iloc[0] or math.nan
        change, low, high = (
            f"{100 * row[key] / whole:+z.1f}%" if self._relative else f"{row[key]:+.3g}"
            for key in ("difference", "conf_low", "conf_high")
        )
        kind = "simultaneous interval" if len(self._table) > 2 else "interval"
        return (
            f"{pair}: {row['verdict']}. Held-out deviance changes by {change} "
            f"({100 * (1 - self.alpha):g}% {kind} {low} to {high})."
        )


def alpha_of_each(alpha: float, n_models: int) -> float:
    """Share the error rate among the comparisons with the baseline, by Bonferroni's rule."""
    return alpha / max(n_models - 1, 1)


def verdict_of(row: Mapping[str, float]) -> str:
    if math.isnan(row["difference"]):
        return UNSCORED
    if row["conf_high"] < 0:
        return BETTER
    return WORSE if row["conf_low"] > 0 else UNDECIDED
