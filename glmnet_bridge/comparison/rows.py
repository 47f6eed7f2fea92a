"""The rows that every model in a comparison must share, and the groups that they fall in."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Indices, Label, Mask, RowValues, TableLike
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.terms.unseen import Unseen
from glmnet_bridge.linalg.follow_up import have_same_times
from glmnet_bridge.linalg.observations import Observations, first_rows
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.folds import keeping_sets_whole
from glmnet_bridge.results.new_rows import rows_to_score

_GAPS = "the rows with a missing value in any variable that either uses."
_OTHER_ROWS = "they were fitted to different rows{}. Fit both to one table, after dropping " + _GAPS
_OTHER_TEST_ROWS = "they can predict different rows of test={}. Drop " + _GAPS


def shared_frames(
    fits: Mapping[Label, FormulaResults], data: TableLike | None
) -> dict[Label, ModelFrame]:
    """Return each fit's rows, and refuse fits whose rows, response or weights differ."""
    return _alike({name: _frame_of(name, fit, data) for name, fit in fits.items()}, _OTHER_ROWS)


def frames_of_test(
    fits: Mapping[Label, FormulaResults], test: TableLike, unseen: Unseen, excluded: Mask | None
) -> dict[Label, ModelFrame]:
    """Do as `shared_frames` does, with rows that the fits have not seen."""
    frames = {}
    for name, fit in fits.items():
        try:
            frames[name] = rows_to_score(fit, test, unseen, list(fits.values()), excluded)
        except (DataError, FormulaError) as error:
            raise type(error)(f"{name!r} cannot be scored on test=. {error}") from error
    return _alike(frames, _OTHER_TEST_ROWS)


def _alike(frames: dict[Label, ModelFrame], of_other_rows: str) -> dict[Label, ModelFrame]:
    if not frames:
        return frames
    (first, baseline), *others = frames.items()
    for name, frame in others:
        if reason := _difference(baseline, frame, of_other_rows):
            raise DataError(f"{first!r} and {name!r} cannot be compared: {reason}")
    return frames


def _frame_of(name: Label, fit: FormulaResults, data: TableLike | None) -> ModelFrame:
    if fit._training is None:
        if data is None:
            raise DataError(f"{name!r} was loaded from a file, so has no rows. Pass data=.")
        return fit.with_data(data)._rows().frame
    frame = fit._rows().frame
    if data is not None and not _holds(Table(data), frame):
        raise DataError(
            f"data= is not the table that {name!r} was fitted to. Models are compared by "
            "cross-validation on their own rows; to score them on other rows, pass test=."
        )
    return frame


def _holds(table: Table, frame: ModelFrame) -> bool:
    """Say whether a table has the rows of a fit, as far as their labels and response show."""
    names = [name for part in frame.spec.response.parts for name in part.expression.columns]
    if not (table.index.equals(frame.source.index) and all(name in table for name in names)):
        return False
    supplied = frame.spec.conformed(table.snapshot(names, {}, lasting=False)).columns
    return all(
        np.array_equal(supplied[name].values, frame.source.columns[name].values, equal_nan=True)
        for name in names
    )


def _difference(first: ModelFrame, second: ModelFrame, of_other_rows: str) -> str | None:
    if not first.index.equals(second.index):
        sizes = len(first.y), len(second.y)
        counted = f" ({sizes[0]:,} and {sizes[1]:,})" if sizes[0] != sizes[1] else ""
        return of_other_rows.format(counted)
    if not _same_response(first, second):
        names = first.spec.response_name, second.spec.response_name
        return f"their responses, {names[0]!r} and {names[1]!r}, have different values."
    if not _same_sets(first, second):
        return (
            "their likelihoods are not conditional on the same sets. Give both the same strata()."
        )
    if not _same_risk_sets(first, second):
        return (
            "a partial likelihood can be set only beside another of the same risk sets. Compare "
            "Cox models that have the same strata(), or see each fit's validate()."
        )
    ours = first.observations
    theirs = second.observations
    for weights in (Observations.weights_or_ones, Observations.frequencies_or_ones):
        if not np.allclose(weights(ours), weights(theirs), rtol=1e-12, atol=0):
            return "their rows have different weights. Give both the same."
    return None


def _same_sets(first: ModelFrame, second: ModelFrame) -> bool:
    if first.sets is None or second.sets is None:
        return first.sets is None and second.sets is None
    return np.array_equal(first_rows(first.sets), first_rows(second.sets))


def _same_risk_sets(first: ModelFrame, second: ModelFrame) -> bool:
    terms = (frame.spec.layout.baselines for frame in (first, second))
    return len({term and frozenset(term.call.groups) for term in terms}) == 1


def _same_response(first: ModelFrame, second: ModelFrame) -> bool:
    if first.follow_up is not None or second.follow_up is not None:
        return have_same_times(first.follow_up, second.follow_up)
    kinds = first.spec.classes is None, second.spec.classes is None
    if all(kinds):
        return np.allclose(first.y, second.y, rtol=1e-12, atol=0)
    if any(kinds) and set(first.spec.classes or second.spec.classes or ()) != {0, 1}:
        return False  # a mean of class labels is no probability
    return np.array_equal(labels(first), labels(second))


def labels(frame: ModelFrame) -> Array:
    """Return the response as it was written."""
    classes = frame.spec.classes
    if classes is None:
        return frame.y
    return np.fromiter(classes, object, len(classes))[frame.y.astype(np.intp)]


def clusterings_of(
    groups: RowValues, frames: Mapping[Label, ModelFrame], data: TableLike | None
) -> list[Indices]:
    """Return the ways in which the used rows are grouped: by `groups`, or else as a fit's are."""
    first = next(iter(frames.values()))
    if groups is None:
        of_fits = max((frame.observations.clusterings for frame in frames.values()), key=len)
        return keeping_sets_whole(of_fits, first)
    codes = _group_codes(groups, frames, data)
    if first.sets is not None and (codes != codes[first_rows(first.sets)]).any():
        raise DataError("groups= divides a matched set. Each set must lie within one group.")
    return [codes]


def _group_codes(
    groups: RowValues, frames: Mapping[Label, ModelFrame], data: TableLike | None
) -> Indices:
    frame = next(iter(frames.values()))
    if isinstance(groups, str) and data is None:
        for holder in (
            candidate for candidate in frames.values() if groups in candidate.spec.inputs
        ):
            return Rows(holder.source, holder.kept).column(groups).group_codes()
        raise DataError(
            f"A fit keeps only the columns that it uses, so groups={groups!r} needs data= too."
        )
    table = Table(pd.DataFrame(index=frame.source.index) if data is None else data)
    column = table.snapshot((), {"groups": groups}).arguments["groups"]
    column = column if frame.kept is None else column.take(frame.kept)
    if column.values.ndim > 1 or column.missing() is not None:
        raise DataError("groups= must have one label for each row used, and none missing.")
    return column.group_codes()
