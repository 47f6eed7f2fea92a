"""The rows of repeated measures as the fitter reads them, and whether they identify a structure."""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Indices, Label
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.data.arguments import SUBJECT
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.visits import CorrelationCall, read_visits, refuse_repeated_visits
from glmnet_bridge.likelihoods.correlations import Autoregressive, Subjects, Unstructured
from glmnet_bridge.linalg.observations import Observations, first_rows

MOST_VISITS = 40  # of an unstructured matrix, which then has 820 parameters


def by_subject(frame: ModelFrame, structure: str) -> Observations:
    """Return the rows sorted by subject and visit, with the subjects as their `sets`."""
    rows = Rows(frame.source, frame.kept)
    subjects = _subject_codes(rows)
    visits = read_visits(rows, structure)
    codes = None if visits is None else visits.codes
    keys = subjects if visits is None else subjects * len(visits.labels) + visits.codes
    labelled = replace(frame.observations, sets=subjects, visits=codes)
    if (keys[1:] >= keys[:-1]).all():
        return labelled
    return labelled.take(np.argsort(keys, kind="stable"))


def checked_visits(
    frame: ModelFrame, subjects: Subjects, call: CorrelationCall
) -> tuple[Label, ...]:
    """Return the visits' labels, or refuse rows from which the structure cannot be estimated."""
    rows = Rows(frame.source, frame.kept)
    codes = _subject_codes(rows)
    assert frame.cluster is not None
    if (frame.cluster != frame.cluster[first_rows(codes)]).any():
        raise DataError(
            f"cluster= divides a subject. Each subject of {call} must lie within one cluster."
        )
    if subjects.sizes.max() == 1:
        raise DataError(
            f"No subject of {call} has more than one row, so there is no correlation to estimate. "
            f"Check that {call.subject!r} labels the subjects, or leave correlation= out."
        )
    visits = read_visits(rows, call.structure)
    if visits is None:
        return ()
    if np.count_nonzero(subjects.lags) < rows.n - len(subjects.starts):
        refuse_repeated_visits(rows, codes, visits, call)
    if call.structure == Autoregressive.name and not visits.is_ordered:
        raise DataError(
            f"{call} needs the order of the visits, which {listed(visits.labels)} do not show. "
            f"Give {call.visit!r} as numbers, dates or an ordered Categorical."
        )
    if call.structure == Unstructured.name:
        _require_every_pair(subjects, visits.labels, call)
    return visits.labels


def simpler_structures(call: CorrelationCall) -> str:
    """Return the way out from an unstructured matrix that cannot be estimated."""
    return f"Merge or drop sparse visits, or use {str(call._replace(structure='ar1'))!r}."


def _subject_codes(rows: Rows) -> Indices:
    column = rows.argument(SUBJECT.name)
    assert column is not None
    return column.group_codes()


def _require_every_pair(
    subjects: Subjects, labels: tuple[Label, ...], call: CorrelationCall
) -> None:
    n_visits = len(labels)
    if n_visits > MOST_VISITS:
        raise DataError(
            f"{call} has {n_visits:,} distinct visits, and the limit is {MOST_VISITS}. Give the "
            f"scheduled visit, not the time at which it took place. {simpler_structures(call)}"
        )
    counts = subjects.pair_sums(np.ones(len(subjects.visits)), n_visits)
    if not counts.all():
        first, second = np.argwhere(counts == 0)[0]
        raise DataError(
            f"No subject has both {call.visit} = {listed([labels[first]])} and "
            f"{listed([labels[second]])}, so {call} cannot estimate their correlation. "
            f"{simpler_structures(call)}"
        )
    if len(subjects.starts) <= n_visits:
        raise DataError(
            f"{call} has too few subjects: {len(subjects.starts)} for {n_visits} visits, where it "
            f"needs more subjects than visits. {simpler_structures(call)}"
        )
