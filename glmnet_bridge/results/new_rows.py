"""Rows that a fit is scored on as it stands, and which of them belong together."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Indices, Mask, TableLike
from glmnet_bridge.errors import DataError, DataWarning, FormulaError, warn
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data import sampling
from glmnet_bridge.formula.data.arguments import CLUSTER, SUBJECT, declaration_of
from glmnet_bridge.formula.data.columns import Column
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.frame import frame_under
from glmnet_bridge.formula.other_rows import other_rows
from glmnet_bridge.formula.terms.layout import grouping_key
from glmnet_bridge.formula.terms.unseen import Unseen, with_flags
from glmnet_bridge.linalg.grouped import crossed_codes
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.fitted import FittedModel


def inestimable_rows(fit: FormulaResults, frame: ModelFrame) -> Mask:
    """Mark the rows whose prediction would depend on which aliased column the fit left out."""
    if isinstance(fit, FittedModel):
        return fit._inestimable(frame.design)
    return np.zeros(len(frame.y), bool)


def determined_rows(
    fit: FormulaResults,
    data: TableLike,
    unseen: Unseen = "raise",
    peers: Sequence[FormulaResults] = (),
    excluded: Mask | None = None,
) -> ModelFrame:
    """Build rows with a response, less those that the fit or any of its `peers` cannot predict.

    `excluded` marks the rows of `data` for which a product of two means has no prediction.
    """
    frame = other_rows(fit._spec, data, unseen, [peer._spec for peer in peers])
    if excluded is not None:
        frame = _without_excluded(frame, excluded)
    is_lost = _in_source(frame, inestimable_rows(fit, frame))
    for peer in peers:
        if peer is not fit and getattr(peer, "aliased", None):
            with probing():  # its own turn gives its warnings
                theirs = other_rows(peer._spec, data, unseen)
            if len(theirs.source.index) == len(is_lost):
                is_lost |= _in_source(theirs, inestimable_rows(peer, theirs))
    is_used = _in_source(frame, np.ones(len(frame.y), bool))
    if not (count := np.count_nonzero(is_lost & is_used)):
        return frame
    finding = (
        f"{count:,} of the rows need an aliased coefficient, as an empty cell of an interaction "
        "does, so the training data do not determine their predictions"
    )
    if count == len(frame.y):
        raise DataError(f"{finding}. None is left. Merge levels, or leave out the terms concerned.")
    warn(f"{finding}. They are left out.", DataWarning)
    return _restricted(frame, is_used & ~is_lost)


def _without_excluded(frame: ModelFrame, excluded: Mask) -> ModelFrame:
    is_used = _in_source(frame, np.ones(len(frame.y), bool))
    if len(excluded) != len(is_used):  # counts by class, which no product is a model of
        return frame
    if not (count := np.count_nonzero(excluded & is_used)):
        return frame
    if count == len(frame.y):
        raise DataError("The product of the two means has no prediction for any of the rows.")
    warn(
        f"The product has no prediction for {count:,} of the rows. They are left out.", DataWarning
    )
    return _restricted(frame, is_used & ~excluded)


def _restricted(frame: ModelFrame, is_kept: Mask) -> ModelFrame:
    """Return some rows of the source, which keep their positions in it."""
    source = with_flags(frame.source, "subset", is_kept)
    rest = frame_under(frame.spec, source, "drop", allow_empty=False)
    return replace(rest, n_missing=frame.n_missing)


def _in_source(frame: ModelFrame, marked: Mask) -> Mask:
    """Carry marks of the used rows over to all the rows of the source."""
    marks = np.zeros(len(frame.source.index), bool)
    marks[slice(None) if frame.kept is None else frame.kept] = marked
    return marks


def rows_to_score(
    fit: FormulaResults,
    data: TableLike,
    unseen: Unseen = "raise",
    peers: Sequence[FormulaResults] = (),
    excluded: Mask | None = None,
) -> ModelFrame:
    """Build rows with a response, in the clusters and strata that the fit's columns give them."""
    frame = in_clusters_of(fit, determined_rows(fit, data, unseen, peers, excluded), data)
    return frame if frame.cluster is not None else replace(frame, cluster=_new_groups(frame))


def in_clusters_of(fit: FormulaResults, frame: ModelFrame, data: TableLike) -> ModelFrame:
    """Give rows that were built from `data` the clusters and strata of a fit's design.

    Rows whose clusters are unknown are put in one. They then give no interval, where independent
    rows would give one that is too narrow.
    """
    table = Table(data)
    design = {
        key: column
        for key, column in fit._spec.arguments.items()
        if declaration_of(key).labels_groups
    }
    named = {key: name for key, name in design.items() if name is not None and name in table}
    columns = dict(table.snapshot((), named).arguments) if named else {}
    absent = design.keys() - named.keys()
    if unnamed := [key for key in absent if declaration_of(key) in (CLUSTER, SUBJECT)]:
        if not _is_training_table(fit, data, frame):
            return in_one_cluster(frame)
        columns |= {key: fit._rows().frame.source.arguments[key] for key in unnamed}
    if not columns:
        return frame
    rows = Rows(replace(frame.source, arguments=frame.source.arguments | columns), frame.kept)
    for key, name in named.items():
        if (column := rows.argument(key)) and (gaps := column.missing()) is not None:
            argument = declaration_of(key).name
            raise DataError(f"{argument}={name!r} is missing in {rows.where(gaps)}. Fill it in.")
    return replace(frame, source=rows.source, **sampling.sampling_design(rows, named)._asdict())


def in_one_cluster(frame: ModelFrame) -> ModelFrame:
    labels = Column("integer", np.zeros(len(frame.source.index), np.int64))
    source = replace(frame.source, arguments=frame.source.arguments | {CLUSTER.name: labels})
    return replace(frame, source=source, cluster=np.zeros(len(frame.y), np.int64))


def _is_training_table(fit: FormulaResults, data: TableLike, frame: ModelFrame) -> bool:
    if fit._training is None or not fit._training.in_memory or len(frame.y) != fit._counts.n_rows:
        return False
    if not frame.source.index.equals(fit._rows().frame.source.index):
        return False
    with suppress(DataError, FormulaError), probing():  # `frame` may have no response
        return are_training_rows(fit, other_rows(fit._spec, data))
    return False


def warn_of_gaps(fit: FormulaResults, frame: ModelFrame) -> None:
    """Count the rows that cannot be scored, unless they are those that the fit itself dropped."""
    if frame.n_missing and not are_training_rows(fit, frame):
        warn(f"{frame.n_missing:,} of the rows have missing values, and are left out.", DataWarning)


def are_training_rows(fit: FormulaResults, frame: ModelFrame) -> bool:
    if len(frame.y) != fit._counts.n_rows:
        return False
    try:
        Training.of(frame).require_same(fit._counts, fit._fingerprint)
    except DataError:
        return False
    return True


def is_flattered_by(fit: FormulaResults, frame: ModelFrame) -> bool:
    """Say whether a fit learnt from these very rows. A published score learnt from none."""
    has_learnt = bool(fit._spec.column_names or fit._spec.layout.baselines)
    return has_learnt and are_training_rows(fit, frame)


def _new_groups(frame: ModelFrame) -> Indices | None:
    """Join the rows of each group that a mixed model has not seen, since they share its error."""
    spec = frame.spec
    rows = Rows(frame.source, frame.kept)
    n_rows = len(frame.y)
    units = np.arange(n_rows)
    for term in sorted(spec.layout.random, key=lambda term: -term.n_levels):  # the coarsest last
        name = term.call.grouping
        labels = np.zeros(n_rows, np.int64)
        for part in spec.groupings[name].parts:
            labels = crossed_codes(labels, part.column(rows, spec.constants).group_codes())
        is_new = frame._values[grouping_key(name)] == term.n_levels
        units = np.where(is_new, units.max() + 1 + labels, units)
    return None if units.max() < n_rows else pd.factorize(units)[0].astype(np.int64)
