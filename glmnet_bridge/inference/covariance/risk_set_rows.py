"""A Cox fit as a linear model of independent rows, from which its robust covariances are made.

The notation is that of `likelihoods/cox.py`. Let mᵢ be the mean of x̄ over row i's follow-up,
weighted by its hazard, and let x̄ᵢ be x̄ at its own event. Its score residual (Lin and Wei 1989) is

    uᵢ (xᵢ - mᵢ) + wᵢδᵢ (mᵢ - x̄ᵢ).

So each cause gives a row two *working predictors*, with those columns and those scores. Under the
weights eᵢ and wᵢδᵢ, their information is nearly the row's share of XᵀWX. That approximation enters
only the clusters' leverages, and so the small-sample corrections and degrees of freedom.

The baseline hazards have leverage too. Each stratum's is counted as that of one absorbed effect.
"""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.inference.covariance.cells import Cells, LevelCodes, less_overall_leverage
from glmnet_bridge.inference.covariance.linearised import Clustered, Linearised, inverse_root
from glmnet_bridge.inference.covariance.robust import FULL_LEVERAGE
from glmnet_bridge.inference.covariance.working_rows import FormedRows, WorkingRows, row_fields
from glmnet_bridge.likelihoods.cox import PartialLikelihood
from glmnet_bridge.linalg.covariance import Covariance, DenseCovariance
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Dataset


@dataclass(frozen=True, eq=False, kw_only=True)
class RiskSetRows(FormedRows):
    """Rows of two working predictors for each cause, which have the `working_weights`."""

    working_weights: Floats

    @classmethod
    def from_rows(cls, rows: WorkingRows, with_levels: bool = False) -> Self:
        """If `with_levels`, add a last column for the overall level of each cause's hazard."""
        assert rows.offset is not None
        likelihood = cast(PartialLikelihood, rows.family.joint_likelihood)
        causes = likelihood.by_cause(rows.offset, rows.response)
        columns = rows.plain[:, 0] if isinstance(rows, FormedRows) else rows.design.to_dense()
        n_rows, width = columns.shape
        n_coefs = len(causes) * width
        n_levels = len(causes) if with_levels else 0
        # By row, working predictor and column. Cause k has the predictors 2k, whose columns are
        # xᵢ - mᵢ, and 2k + 1, whose columns are mᵢ - x̄ᵢ.
        plain = np.zeros((n_rows, 2 * len(causes), n_coefs + n_levels))
        for k, terms in enumerate(causes):
            own = slice(k * width, (k + 1) * width)
            means = terms.summed_means(columns)
            means /= np.where(terms.expected > 0, terms.expected, np.inf)[:, None]
            np.subtract(columns, means, out=plain[:, 2 * k, own])
            sets = terms.sums.sets
            means_at_events = terms.risk_means(columns)[sets.event_times]
            plain[sets.events, 2 * k + 1, own] = means[sets.events] - means_at_events
            if with_levels:
                plain[:, 2 * k, n_coefs + k] = 1
        scores = [each for terms in causes for each in (terms.score, terms.observed)]
        weights = [each for terms in causes for each in (terms.expected, terms.observed)]
        return cls(
            **row_fields(replace(rows, design=Design(n_rows, 0, [], []))),
            scores=np.column_stack(scores),
            family=rows.family,
            kind=rows.kind,
            plain=plain,
            partners=None,
            working_weights=np.column_stack(weights),
        )

    def take(self, positions: Indices) -> Self:
        return replace(super().take(positions), working_weights=self.working_weights[positions])

    def own_weights(self) -> Floats:
        return self.working_weights

    def copy_leverages(self, bread: Floats) -> Floats:
        """Return the leverage of one copy of each row: on the coefficients, and on its baseline.

        There is a column for each working predictor. A cause's two have the same leverage.
        """
        assert self.follow_up is not None
        strata = self.follow_up.strata
        strata = np.zeros(self.n_rows, np.int64) if strata is None else strata
        expected = self.working_weights[:, ::2]
        totals = np.column_stack([np.bincount(strata, of_cause) for of_cause in expected.T])[strata]
        shares = expected / np.where(totals > 0, totals, np.inf)
        shares[shares > FULL_LEVERAGE] = 0  # a row that is alone at risk has no score
        root = bread @ inverse_root(bread)
        pieces = (piece.columns(root) for piece in self.pieces())
        by_predictor = np.concatenate([np.einsum("ikj,ikj->ik", *columns) for columns in pieces])
        on_coefs = by_predictor[:, ::2] + by_predictor[:, 1::2]
        by_cause = (shares + (1 - shares) * on_coefs) / self.frequencies_or_ones()[:, None]
        return np.repeat(by_cause, 2, axis=1)

    def weigh(self, columns: Floats) -> Floats:
        return self.working_weights[:, :, None] * columns


def as_independent(rows: WorkingRows) -> WorkingRows:
    """Return rows whose scores can be summed in any clusters: a Cox model's must be recast."""
    return RiskSetRows.from_rows(rows) if rows.family.has_baseline_hazard else rows


class WithBaselineHazards(Linearised):
    """The m columns are the coefficients' own, and then each cause's overall level of hazard."""

    @classmethod
    def of(cls, rows: WorkingRows, estimate: Estimate) -> Self:
        formed = RiskSetRows.from_rows(rows, with_levels=True)
        inverse = estimate.inverse_information
        n_events = formed.working_weights[:, 1::2].sum(axis=0)
        bread = block_diag(inverse.dense(), np.diag(1 / n_events))
        loadings = np.eye(len(estimate.coefs), len(bread))
        ridge = None if estimate.smoothing is None else estimate.smoothing.penalty
        return cls(formed, inverse, ridge, 1.0, bread, loadings)

    def clustered(self, data: Dataset, power: float) -> Clustered:
        """Correct the clusters' scores for the leverage of each stratum's baseline hazard."""
        original = cast(RiskSetRows, data)
        assert original.follow_up is not None
        strata = original.follow_up.strata
        if strata is None or not power:
            return Clustered(data, self._covariance)
        cells = Cells.of(data, LevelCodes(lambda _: strata, int(strata.max()) + 1))
        has_levels = np.arange(original.scores.shape[1]) % 2 == 0  # each cause's first predictor
        rows = cast(WorkingRows, cells.corrected(data, power, has_levels))
        if rows is not original:
            rows = less_overall_leverage(original, rows, [cells], power)
        return Clustered(rows, self._covariance, most_df=cells.most_df())

    def _covariance(self, core: Floats) -> Covariance:
        assert self.loadings is not None
        return DenseCovariance(self.loadings @ core @ self.loadings.T)
