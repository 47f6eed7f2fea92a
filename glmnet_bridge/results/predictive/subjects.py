"""Simulated errors of repeated measures, which are correlated within each subject."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, TableLike
from glmnet_bridge.errors import DataError
from glmnet_bridge.formula.data.arguments import SUBJECT
from glmnet_bridge.formula.data.rows import Rows
from glmnet_bridge.formula.data.tables import Table
from glmnet_bridge.formula.data.visits import match_visits, read_visits, refuse_repeated_visits
from glmnet_bridge.likelihoods.correlations import Correlation, Subjects
from glmnet_bridge.linalg.observations import Response
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.correlation import CorrelationPart


class SubjectErrors(NamedTuple):
    """The `subjects` of some rows, once those are put in `order` of subject and visit."""

    correlation: Correlation
    subjects: Subjects
    order: Indices

    @classmethod
    def of(
        cls, fit: FittedModel, part: CorrelationPart, data: TableLike | None, positions: Indices
    ) -> "SubjectErrors":
        """Read the rows at some positions of a table, or of the rows that the fit used."""
        call = part.call(fit)
        if data is None:
            frame = fit._rows().frame
            rows = Rows(frame.source, Rows(frame.source, frame.kept).positions(positions))
        else:
            rows = Rows(Table(data).snapshot((), call.row_arguments), positions)
        for argument, name in call.row_arguments.items():
            column = rows.argument(argument)
            if column is not None and (is_missing := column.missing()) is not None:
                raise DataError(f"{name!r} is missing in {rows.where(is_missing)}. Fill it in.")
        column = rows.argument(SUBJECT.name)
        assert column is not None
        codes = column.group_codes()

        visits = np.zeros(rows.n, np.int64)
        if (read := read_visits(rows, call.structure)) is not None:
            refuse_repeated_visits(rows, codes, read, call)
            labels = part.dependence.visits
            if set(read.labels) <= set(part.dependence.schedule):
                labels = part.dependence.schedule
            visits = match_visits(rows, labels) if labels else read.codes
        order = np.lexsort((visits, codes))
        subjects = Subjects.of(Response(np.empty(rows.n), sets=codes[order]))
        subjects = replace(subjects, visits=visits[order])
        if not part.structure.is_valid(subjects):
            raise DataError(
                f"The fitted correlation of {call} is too negative for a subject of "
                f"{subjects.sizes.max()} rows. Simulate fewer rows of each."
            )
        return cls(part.structure, subjects, order)

    def draw(self, rng: np.random.Generator) -> Floats:
        """Return a standard normal error for each row."""
        errors = np.empty(len(self.order))
        errors[self.order] = self.correlation.correlate(
            self.subjects, rng.standard_normal(len(errors))
        )
        return errors
