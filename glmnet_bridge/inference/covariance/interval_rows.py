"""The working rows of an ordinal model, in the two numbers on which each row depends.

Those are its a and w (`likelihoods/thresholds.py`). Near the optimum they are linear in the
coefficients, with the columns JX. A row's curvature C in them is the observed one, since its
expectation would link the row to every threshold. So a cluster's information is Σ (JX)ᵀC(JX).
"""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.robust import Scores
from glmnet_bridge.inference.covariance.working_rows import WorkingRows, row_fields
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.likelihoods.thresholds import Intervals
from glmnet_bridge.linalg.blocks import CodedBlock
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.parts import CompactParts


@dataclass(frozen=True, eq=False, kw_only=True)
class IntervalRows(WorkingRows):
    """Its `scores` have a column for a and one for w."""

    @classmethod
    def at_fit(
        cls, part: Observations, family: Family, estimate: Estimate, kind: Curvature
    ) -> WorkingRows:
        """Return plain `WorkingRows` unless the model is ordinal and has a curvature to suit."""
        likelihood = family.joint_likelihood
        needs_expectation = kind == family.rough_kind == Curvature.EXPECTED
        if needs_expectation or not likelihood.takes_compact(part):
            return WorkingRows.at_fit(part, family, estimate, kind)
        eta = estimate.linear.compact(part.design, part.offset)
        intervals = likelihood.evaluate(eta, part.response, Curvature.NONE).curvature
        assert isinstance(intervals, Intervals)
        first, log_gaps = np.split(eta, [part.n_rows])
        return cls(
            **row_fields(replace(part.rebased(estimate.basis), offset=first)),
            scores=intervals.scores.T.copy(),
            family=family,
            kind=Curvature.OBSERVED,
            log_gaps=log_gaps,
        )

    def own_weights(self) -> Floats:
        """Return the curvature in a, for both columns, since effects of groups move only a."""
        return np.repeat(self._intervals.by_row().entry(0, 0)[:, None], 2, axis=1)

    def along(self, directions: Floats) -> Floats:
        parts = self._parts
        by_class = self._gap_columns @ directions[parts.of_constants]
        moves = by_class.transpose(1, 0, 2)[self.y]
        if parts.first is not None:
            moves[:, 0] += parts.first.matvec(directions[parts.of_first].T)
        return moves

    def pull_back(self, values: Floats) -> Floats:
        return self._parts.transpose_matvec(self._intervals.pulled_back(*values.T))

    def information(self) -> Floats:
        information = super().information()
        gaps = self._parts.of_constants
        information[gaps, gaps] += self._intervals.gap_scores[self._parts.constants]
        return information

    def unit_scores(self) -> Scores:
        """Give the gaps' scores as two factors of the class, with the rows' scores as slopes."""
        design = self.design
        assert design.owners is not None
        gaps = np.flatnonzero(design.owners)
        blocks = [
            CodedBlock(gaps, self.y, len(columns), None, columns, scores)
            for columns, scores in zip(self._gap_columns, self.scores.T, strict=True)
        ]
        of_scores = Design(
            self.n_rows,
            len(design.owners),
            [column for column in design.dense if not design.owners[column.position]],
            [*design.coded, *blocks],
            design.rows,
            design.basis,
            design.splines,
            np.minimum(design.owners, 1),
        )
        return Scores(of_scores, np.array([self.scores[:, 0], np.ones(self.n_rows)]))

    @property
    def _intervals(self) -> Intervals:
        assert isinstance(self.curvature, Intervals)
        return self.curvature

    @property
    def _parts(self) -> CompactParts:
        return CompactParts(self.design, len(self.family.predictors))

    @property
    def _gap_columns(self) -> Floats:
        """The slopes of a and of w in the log gaps, with the shape (2, classes, gaps)."""
        return self._intervals.jacobian[:, 1 + self._parts.constants].transpose(0, 2, 1)
