"""The estimate, interval and p-value of each row of a table or a forest plot."""

from collections.abc import Sequence

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.reporting.entries import Entry
from glmnet_bridge.reporting.estimates import NUMBERS, Estimates
from glmnet_bridge.results.results import has_feature
from glmnet_bridge.supported.features import Feature


def entry_numbers(estimates: Estimates, entries: Sequence[Entry], alpha: float) -> Floats:
    """Return a row of `NUMBERS` for each entry. A reference level's row is NaN."""
    names = estimates.fit._spec.column_names
    numbers = estimates.of(["" if e.column is None else names[e.column] for e in entries]).copy()
    for row, entry in enumerate(entries):
        if entry.column is not None and entry.added is not None:
            numbers[row] = _of_sum(estimates, [names[entry.column], names[entry.added]], alpha)
    return numbers


def _of_sum(estimates: Estimates, names: list[str], alpha: float) -> Floats:
    """Return the `NUMBERS` of the sum of two coefficients."""
    fit = estimates.fit
    if has_feature(fit, Feature.ELASTIC_NET):  # which has no intervals
        return estimates.of(names).sum(axis=0)
    positions = estimates.start + estimates.table.index.get_indexer(names)
    weights = 1.0 * np.isin(np.arange(len(fit._names)), positions)[None]
    table = fit.t_test(weights).tidy(alpha=alpha)
    if has_feature(fit, Feature.DISTILLED):
        table = table.assign(pvalue=np.nan)
    return table[NUMBERS].to_numpy()[0]
