"""Pooled fits cross-validated within each imputation, with the results pooled by Rubin's rules."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from glmnet_bridge._typing import Label, TableLike
from glmnet_bridge.comparison.results import BASELINE, Comparison, alpha_of_each, verdict_of
from glmnet_bridge.errors import DataError
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.models.pooled.predictions import one_for_each, pooled_table
from glmnet_bridge.results.base import FormulaResults

Comparable = FormulaResults | PooledResults


def as_predictors(fits: Mapping[Label, Any]) -> dict[Label, Any]:
    """Return the models, with any that is pooled as what scores it on new rows."""
    return {
        name: fit._averaged if isinstance(fit, PooledResults) else fit for name, fit in fits.items()
    }


def by_imputation(
    fits: Mapping[Label, Any], data: TableLike | Sequence[TableLike] | None
) -> Iterator[tuple[dict[Label, Any], TableLike | None]]:
    """Yield each imputation's fits and table. A fit that is not pooled stands in all of them."""
    counts = {len(fit.fits) for fit in fits.values() if isinstance(fit, PooledResults)}
    if len(counts) > 1:
        raise DataError("The fits have different numbers of imputations. Fit all to the same ones.")
    tables: Sequence[TableLike | None] = [data]
    if counts:
        (count,) = counts
        tables = [None] * count if data is None else one_for_each(data, count)
    for number, table in enumerate(tables):
        own = {
            name: fit.fits[number] if isinstance(fit, PooledResults) else fit
            for name, fit in fits.items()
        }
        yield own, table


def pooled_comparison(comparisons: Sequence[Comparison]) -> Comparison:
    first = comparisons[0]
    numbers = [comparison.table.drop(columns="verdict") for comparison in comparisons]
    table = pooled_table(numbers, "difference", alpha_of_each(first.alpha, len(first.table)))
    verdicts = [verdict_of(row) for _, row in table.iloc[1:].iterrows()]
    by_fold = pd.concat(comparison.fold_deviances for comparison in comparisons)
    notes = dict.fromkeys(note for comparison in comparisons for note in comparison._notes)
    of_pooling = (
        f"Each of {len(comparisons)} imputations was cross-validated, and the results pooled by "
        "Rubin's rules. The held-out rows and predictions that are kept are the first's."
    )
    return replace(
        first,
        _table=table.assign(verdict=[BASELINE, *verdicts]),
        _fold_deviances=by_fold.groupby("fold").mean(),
        _notes=(of_pooling, *notes),
    )
