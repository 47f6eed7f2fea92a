"""Pooled predictions, and how well they do.

New rows are predicted by the average of the fits' means, and that is what is scored on them. The
training rows differ between the imputations, and were imputed with their responses in view. So
each fit is scored on its own table, and it is the measures that are pooled.

Reference: Wood, Royston and White (2015), The estimation and use of predictions for the assessment
of model performance using large samples with multiply imputed data.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Label, TableLike
from glmnet_bridge.errors import check_count
from glmnet_bridge.formula import DesignSpec, ModelFrame
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.inference.prediction import Prediction, pooled_prediction
from glmnet_bridge.inference.rating.imputed import pooled_one_way_table
from glmnet_bridge.inference.scored import require_known_exposure
from glmnet_bridge.inference.tests.imputation import pooled_limits
from glmnet_bridge.results.exportable import Exportable
from glmnet_bridge.results.held_out import quietly, rows_under
from glmnet_bridge.results.members.explanations import ExplanationMembers
from glmnet_bridge.results.results import Results
from glmnet_bridge.results.validation import measure_ranges

if TYPE_CHECKING:
    from glmnet_bridge.export.description import Description
    from glmnet_bridge.export.graph import OpNode

_LIMITS = ["conf_low", "conf_high"]


@dataclass(frozen=True, eq=False, repr=False)
class PooledPredictions(Exportable, ExplanationMembers):
    """What pooled results make of rows: predictions, their assessment, and their export."""

    fits: tuple[Results, ...]

    def predict(
        self, new: TableLike | None = None, which: str = "mean", **options: Any
    ) -> pd.Series | pd.DataFrame:
        """Return the average of the fits' predictions for some rows. The options are theirs."""
        _require_rows(new)
        if which == "class":
            raise ValueError("Classes have no average. Use which='mean', for their probabilities.")
        every = [fit.predict(new, which, **options) for fit in self.fits]  # type: ignore[arg-type]
        return sum(every) / len(every)

    def get_prediction(
        self, new: TableLike | None = None, which: str = "mean", **options: Any
    ) -> Prediction:
        """Return `predict` with standard errors and intervals, by Rubin's rules."""
        _require_rows(new)
        predictions = [fit.get_prediction(new, which, **options) for fit in self.fits]
        return pooled_prediction(predictions, self._complete_df([own._df for own in predictions]))

    def validate(
        self,
        data: TableLike | None = None,
        bootstrap: int = 200,
        *,
        alpha: float = 0.05,
        **options: Any,
    ) -> pd.DataFrame:
        """Measure how well the model predicts. The arguments are those of a single fit.

        New rows score the pooled predictions. Without them, each fit is corrected for optimism on
        its own table, and those measures are pooled by Rubin's rules.
        """
        if data is not None:
            return self._averaged.validate(data, bootstrap, alpha=alpha, **options)
        tables = [fit.validate(None, bootstrap, alpha=alpha, **options) for fit in self.fits]
        table = pooled_table(tables, "estimate", alpha)
        for measure, bounds in measure_ranges(self.fits[0]).items():
            if measure in table.index:
                table.loc[measure, _LIMITS] = table.loc[measure, _LIMITS].clip(*bounds)
        return table

    def actual_expected(
        self,
        variable: str,
        data: TableLike | None = None,
        *,
        bins: int = 10,
        alpha: float = 0.05,
        unseen: Unseen = "raise",
    ) -> pd.DataFrame:
        """Set the actual total against the expected one, as a single fit does.

        Without `data`, the totals are averaged over the imputations, which share their bands, and
        the intervals are pooled by Rubin's rules.
        """
        if data is not None:
            return self._averaged.actual_expected(
                variable, data, bins=bins, alpha=alpha, unseen=unseen
            )
        require_known_exposure(self._spec, self.fits[0].family.link, "A table of rates")
        scored = [fit._scored_rows(None, unseen) for fit in self.fits]
        return pooled_one_way_table(scored, variable, check_count("bins", bins), alpha)

    def _fits_for(self, new: TableLike | None) -> tuple[Results, ...]:
        _require_rows(new)
        return self.fits

    @property
    def _spec(self) -> DesignSpec:
        return self.fits[0]._spec

    def _complete_df(self, dfs: Sequence[Floats | float]) -> Floats:
        """Average the fits' own degrees of freedom. As in mice, z tests have df_resid."""
        pairs = zip(dfs, self.fits, strict=True)
        finite = [np.where(np.equal(df, math.inf), fit.df_resid, df) for df, fit in pairs]
        return np.mean(np.broadcast_arrays(*finite), axis=0)

    @cached_property
    def _averaged(self) -> Results:
        first = self.fits[0]
        own = {field.name: getattr(first, field.name) for field in fields(first) if field.init}
        averaged = _Averaged(**own, _fits=self.fits)
        # A loaded fit's statistics are among its caches.
        vars(averaged).update(vars(first))
        return averaged

    def _prediction_to_export(
        self,
        which: str,
        outcome: Label,
        offset: object,
        exposure: object,
        random: bool,
        has_singles: bool,
        known_inputs: "Iterable[OpNode]" = (),
    ) -> "Description":
        from glmnet_bridge.export.description import average

        descriptions = []
        for fit in self.fits:
            description = fit._prediction_to_export(
                which, outcome, offset, exposure, random, has_singles, known_inputs
            )
            descriptions.append(description)
            known_inputs = description.inputs
        return average(descriptions)


@dataclass(frozen=True, eq=False, repr=False)
class _Averaged(Results):
    """The first fit, which reads new rows as it would alone, but scores all the fits' average."""

    _fits: tuple[Results, ...] = ()

    def _score(self, frame: ModelFrame) -> tuple[Array, Floats]:
        first, *others = self._fits
        scores = [first._score(frame)]
        with quietly():  # the first has given any warning about the rows
            scores += [fit._score(rows_under(frame, _reading_as(fit, frame))) for fit in others]
        means = np.mean([means for means, _ in scores], axis=0)
        if not self.family.has_saturated_model:  # so the deviance needs more than a mean
            return means, np.mean([deviances for _, deviances in scores], axis=0)
        weights = frame.observations.weights_or_ones()
        return means, weights * self.family.unit_deviance(frame.y, means)


def _reading_as(fit: Results, frame: ModelFrame) -> DesignSpec:
    """Return a fit's spec, with only the row arguments that some new rows have."""
    return replace(fit._spec, arguments=frame.spec.arguments)


def pooled_table(tables: Sequence[pd.DataFrame], estimate: str, alpha: float) -> pd.DataFrame:
    """Average some tables of numbers, and pool the intervals of their column `estimate`."""
    table = sum(tables[1:], tables[0]) / len(tables)
    intervals = np.array([own.reindex(table.index)[[estimate, *_LIMITS]] for own in tables])
    table[_LIMITS] = pooled_limits(table[estimate].to_numpy(), intervals, alpha)
    return table


def one_for_each(tables: object, count: int) -> Sequence[TableLike]:
    """Check a `data=` that must have the table of each imputation."""
    if not isinstance(tables, list | tuple) or len(tables) != count:
        raise ValueError(f"Pooled fits have {count} tables. Pass a list of them, in their order.")
    return tables


def _require_rows(new: TableLike | None) -> None:
    if new is None:
        raise ValueError("Pooled fits have no single set of rows. Pass the rows to predict for.")
