"""Predicted means that a user supplies, matched to the rows of a fit and checked."""

import math
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices, TableLike
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families import Family
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.terms.stacking import ORIGIN
from glmnet_bridge.inference.diagnostics.measures import auc
from glmnet_bridge.inference.scored import Scored, scored_columns

Means: TypeAlias = Array | pd.Series | pd.DataFrame | list[float]

_REVERSED_ERRORS = 4.0  # standard errors by which an AUC is below a half, to be the other class's
_SUM_TOLERANCE = 1e-4  # of a row's probabilities, which may be in single precision


def is_means(value: object) -> bool:
    return isinstance(value, list) or (hasattr(value, "__array__") and np.ndim(value) > 0)


def read_means(given: Means, frame: ModelFrame, family: Family, data: TableLike | None) -> Floats:
    """Return the means of the rows that `frame` uses, given those of its table, `data`."""
    index = frame.source.index if data is None else Table(data).index
    try:
        means = np.asarray(given, np.float64)
    except (TypeError, ValueError):
        raise DataError(
            "Its predictions must be numbers: means, or probabilities, not classes."
        ) from None
    means = means[_positions(given, index, positions_in_table(frame))]
    if means.ndim == 2 and means.shape[1] == 1:
        means = means[:, 0]
    _check_range(means, frame, family)
    if means.ndim > 1 or frame.spec.response.kind == "classes":
        return _by_class(given, means, frame)
    (scored,) = scored_columns(frame, means, family.link)
    if scored.is_chance:
        _check_event(scored, frame)
    if scored.exposure is not None and family.link.name == "log":
        _check_not_rates(scored, scored.exposure)
    return means


def positions_in_table(frame: ModelFrame) -> Indices:
    rows = Rows(frame.source, frame.kept)
    origins = rows.argument(ORIGIN)  # a row of counts by class is used once for each
    return rows.positions(np.arange(rows.n)) if origins is None else origins.values


def _positions(given: Means, index: pd.Index, used: Indices) -> Indices:
    """Find the used rows: in a Series or DataFrame by its index, and otherwise by position."""
    if not isinstance(given, pd.Series | pd.DataFrame) or given.index.equals(index):
        if len(given) != len(index):
            raise DataError(
                f"It has {len(given):,} predictions, but the table has {len(index):,} rows. If "
                "rows with missing values were dropped, pass a Series with the index of the rest."
            )
        return used
    advice = "To match by position, pass its .to_numpy()."
    if not (given.index.is_unique and index.is_unique):
        raise DataError(f"Its index differs from the table's, and labels repeat. {advice}")
    if isinstance(given.index, pd.RangeIndex) and given.index.equals(pd.RangeIndex(len(index))):
        raise DataError(
            "Its index is the default one, and the table's is not, so the rows may not match. "
            f"{advice} To match by label, pass its .reindex() to the table's index."
        )
    positions = given.index.get_indexer(index[used])
    if (positions < 0).any():
        absent = listed(index[used][positions < 0].tolist(), most=3)
        raise DataError(f"Its index lacks the rows {absent}. Drop those from the table too.")
    return positions


def _check_range(means: Floats, frame: ModelFrame, family: Family) -> None:
    by_row = means.reshape(len(means), -1)
    rows = Rows(frame.source, frame.kept)
    is_absent = np.asarray(~np.isfinite(by_row).all(axis=1))
    if is_absent.any():
        raise DataError(
            f"Its predictions are missing or infinite in {rows.where(is_absent)}. Drop those rows "
            "from the table, so that every model is scored on the same ones."
        )
    low, high = family.mean_range
    is_outside = np.asarray(((by_row < low) | (by_row > high)).any(axis=1))
    if is_outside.any():
        raise DataError(
            f"A {family.name} mean lies between {low:g} and {high:g}, but its predictions do not "
            f"in {rows.where(is_outside)}. Pass means, not linear predictors, points or "
            "percentages, or clip them to that range."
        )


def _by_class(given: Means, chances: Floats, frame: ModelFrame) -> Floats:
    """Put a table of probabilities in the order of the fit's classes."""
    response = frame.spec.response
    if response.kind == "numeric":
        raise DataError(f"{response.name!r} has one mean, so the predictions must be one column.")
    classes = list(response.classes or (0, 1))
    if chances.shape[1:] != (len(classes),):
        raise DataError(f"It needs a column of probabilities for each of {listed(classes, 20)}.")
    if not np.allclose(chances.sum(axis=1), 1, rtol=0, atol=_SUM_TOLERANCE):
        raise DataError("The probabilities of each row must add up to 1.")
    labels = list(given.columns) if isinstance(given, pd.DataFrame) else []
    if set(labels) == set(classes):
        chances = chances[:, [labels.index(outcome) for outcome in classes]]
    elif labels or not _is_sorted(classes):
        # scikit-learn sorts the classes, so either order might have been meant.
        raise DataError(
            f"It is not clear which column is which of {listed(classes, 20)}. Label them, as in "
            "pd.DataFrame(chances, index=rows.index, columns=model.classes_)."
        )
    return chances if response.kind == "classes" else chances[:, 1]


def _is_sorted(classes: list[Any]) -> bool:
    return len(set(map(type, classes))) == 1 and classes == sorted(classes)


def _check_event(scored: Scored, frame: ModelFrame) -> None:
    """Refuse predicted classes, and the probabilities of the class that is not the event."""
    if np.array_equal(np.unique(scored.predicted), [0, 1]):
        raise DataError(
            "Its predictions are all 0 or 1, as predicted classes are. Pass probabilities, from "
            "predict_proba()."
        )
    counts = frame.observations.frequencies_or_ones()
    n_events = counts @ scored.y
    n_others = counts.sum() - n_events
    if not (n_events and n_others):
        return
    error = math.sqrt((counts.sum() + 1) / (12 * n_events * n_others))  # Mann and Whitney's
    if (area := auc(scored, scored.weights)) < 0.5 - _REVERSED_ERRORS * error:
        event = "the event" if frame.spec.event is None else repr(frame.spec.event)
        raise DataError(
            f"Its predictions must be probabilities of {event}, but with an AUC of {area:.2f} "
            "they look like those of the other class. Pass 1 minus them, or a DataFrame with a "
            "labelled column for each class."
        )


def _check_not_rates(scored: Scored, exposure: Floats) -> None:
    """Refuse predictions that do not grow with the exposure, and balance only as rates."""
    is_positive = scored.predicted > 0
    observed = scored.weights @ scored.y
    if not (observed > 0 and is_positive.sum() > 1):
        return
    covariance = np.cov(np.log(exposure[is_positive]), np.log(scored.predicted[is_positive]))
    grows_with_exposure = covariance[0, 1] >= covariance[0, 0] / 2 > 1e-12
    as_means = scored.weights @ scored.predicted / observed
    as_rates = scored.volumes @ scored.predicted / observed
    if not grows_with_exposure and 2 * abs(math.log(as_rates)) < abs(math.log(as_means)) - 0.1:
        raise DataError(
            f"Its predictions add up to {as_means:.2f} times the observed total, and look like "
            "rates for one unit of exposure. Multiply them by each row's exposure."
        )
