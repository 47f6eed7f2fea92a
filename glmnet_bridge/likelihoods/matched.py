"""The logistic likelihood of matched sets, given each set's number of events.

Conditioning on that number cancels the set's own intercept (Breslow and Day 1980, chapter 7). For a
set of weight w, with outcomes y and with π = E[y | the number of events],

    D = -2 w log P(y | the number of events),    u = w (y - π),    W = w Cov(y | the same).

With one event, π is the softmax of η and the covariance is diag(π) - ππᵀ. So

    XᵀWX = Xᵀ diag(wπ) X - Σ w x̄x̄ᵀ,    x̄ = Σ πᵢxᵢ over a set's rows,

which the core and sparse sums give with factors still coded. Sets of several events use the
recursions of `fixed_count.py`. A set that is all events, or has none, contributes nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.likelihoods.base import Curvature, JointCurvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature, as_matrices
from glmnet_bridge.likelihoods.fixed_count import FixedCounts
from glmnet_bridge.likelihoods.reordering import evaluate_in_order
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.grouped import GroupSums
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.linalg.observations import Response, is_grouped, run_starts
from glmnet_bridge.linalg.threads import row_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BATCH_ENTRIES = 2**21  # of the arrays that the recursions hold for one batch of sets
_USUAL_COLUMNS = 128  # for which a batch leaves room


class Sets(NamedTuple):
    """The first row of each set, its number of rows, and its number of events.

    Each set's rows must be consecutive.
    """

    starts: Indices
    sizes: Indices
    events: Indices

    @classmethod
    def of(cls, response: Response) -> Sets:
        assert response.sets is not None
        starts = run_starts(response.sets)
        sizes = np.diff(starts, append=len(response.y))
        return cls(starts, sizes, np.add.reduceat(response.y, starts).astype(np.int64))

    def sums(self, by_row: Floats) -> Floats:
        return np.add.reduceat(by_row, self.starts, axis=0)

    def repeat(self, by_set: Array) -> Array:
        """Give each row its set's value."""
        return np.repeat(by_set, self.sizes, axis=0)


class MatchedSets(Likelihood):
    """Outcomes of 0 and 1, in sets. A set's rows all have the same weight."""

    is_relative = True

    def evaluate(
        self, eta: Floats, response: Response, kind: Curvature = Curvature.EXPECTED
    ) -> RowTerms[JointCurvature]:
        assert response.sets is not None
        if not is_grouped(response.sets):
            return evaluate_in_order(
                self, np.argsort(response.sets, kind="stable"), eta, response, kind
            )
        is_feasible = np.isfinite(eta).all()
        outcomes = SetOutcomes(eta if is_feasible else np.zeros(len(eta)), response)
        deviance = np.zeros(len(eta))
        deviance[outcomes.sets.starts] = outcomes.deviances if is_feasible else np.inf
        score = response.y - outcomes.chances
        if response.weights is not None:
            deviance *= response.weights if is_feasible else 1.0
            score *= response.weights
        return RowTerms(deviance, score, outcomes)

    def trace_gradient(
        self, eta: Floats, response: Response, design: Design, covariance: Floats
    ) -> Floats:
        """Use a closed form for the sets of one event, and the general method for the others."""
        assert response.sets is not None
        n_events = np.bincount(response.sets, response.y)[response.sets]
        order = np.argsort(response.sets, kind="stable")
        gradient = np.zeros(len(eta))
        if len(single := order[n_events[order] == 1]):
            outcomes = SetOutcomes(eta[single], response.take(single))
            gradient[single] = outcomes.softmax_trace_gradient(design.take(single), covariance)
        if len(several := order[n_events[order] > 1]):
            gradient[several] = super().trace_gradient(
                eta[several], response.take(several), design.take(several), covariance
            )
        return gradient

    def chances(self, eta: Floats, response: Response) -> Floats:
        """Return π, each row's chance of being an event, given how many its set has."""
        assert response.sets is not None
        chances = np.empty(len(eta))
        order = np.argsort(response.sets, kind="stable")
        chances[order] = SetOutcomes(eta[order], response.take(order)).chances
        return chances


class SetOutcomes(JointCurvature):
    """The outcomes' distribution, given each set's number of events. Its covariance makes W.

    Attributes
    ----------
    chances : array
        π, each row's chance of being an event.
    deviances : array
        Each set's, for a weight of 1.
    """

    def __init__(self, eta: Floats, response: Response) -> None:
        self.sets = sets = Sets.of(response)
        self._weights = np.ones(len(eta)) if response.weights is None else response.weights

        is_single = sets.events == 1
        shifted = eta - sets.repeat(np.maximum.reduceat(eta, sets.starts))
        odds = np.exp(shifted)
        total_odds = sets.sums(odds)
        self._softmax = odds * sets.repeat(is_single / total_odds)  # zero in the other sets
        self.deviances = 2 * is_single * (np.log(total_odds) - sets.sums(response.y * shifted))
        self.chances = self._softmax
        if not is_single.all():
            self.chances = self._softmax + response.y * sets.repeat(~is_single)
        self._batches = [_SetBatch.of(sets, chosen, eta, response.y) for chosen in _batched(sets)]
        for batch in self._batches:
            self.deviances[batch.sets] = batch.outcomes.deviances
            self.chances[batch.real_rows] = batch.chances_of_events()

    def by_row(self) -> RowCurvature:
        return as_matrices(self._weights * self.chances * (1 - self.chances))

    def times(self, values: Floats) -> Floats:
        columns = values.reshape(len(values), -1)
        softmax = self._softmax[:, None]
        products = softmax * (columns - self.sets.repeat(self._softmax_rows @ columns))
        for batch in self._batches:
            products[batch.real_rows] = batch.outcomes.times(columns[batch.rows])[batch.is_real]
        return (self._weights[:, None] * products).reshape(values.shape)

    def gram(self, design: Design) -> DenseInformation:
        gram = np.zeros((design.n_columns, design.n_columns))
        if self._softmax.any():
            gram += self._gram_of_single_events(design)
        for batch in self._batches:
            gram += batch.gram(design, self._weights[self.sets.starts[batch.sets]])
        return DenseInformation(gram)

    def softmax_trace_gradient(self, design: Design, covariance: Floats) -> Floats:
        """Return ∂tr(V XᵀWX)/∂η, if every set has one event.

        A set's share of the trace is w Σ πᵢdᵢ, with dᵢ = (xᵢ - x̄)ᵀV(xᵢ - x̄). That is least at x̄,
        so only π's own change counts, and the gradient is w πᵢ (dᵢ - Σ πⱼdⱼ): which is Wd.
        """
        rows = GroupSums.of_rows(design).matrix()
        means = self._softmax_rows @ rows
        set_of_row = self.sets.repeat(np.arange(len(self.sets.starts)))
        distances = np.empty(design.n_rows)
        for at in row_chunks(design.n_rows, at_most=_BATCH_ENTRIES // design.n_columns):
            centred = rows[at] - means[set_of_row[at]]
            distances[at] = centred.multiply(centred @ covariance).sum(axis=1)
        return self.times(distances)

    def _gram_of_single_events(self, design: Design) -> Floats:
        squares = design.sandwich(self._weights * self._softmax)
        if not design.coded:
            means = self._softmax_rows @ design.to_dense()
            return squares - (means.T * self._weights[self.sets.starts]) @ means
        n_sets = len(self.sets.starts)
        set_of_row = self.sets.repeat(np.arange(n_sets))
        multipliers = np.sqrt(self._weights) * self._softmax
        return squares - GroupSums.of(design, multipliers[None], set_of_row, n_sets).gram()

    @cached_property
    def _softmax_rows(self) -> csr_array:
        """The matrix that takes the mean of each set of one event, under π."""
        from scipy.sparse import csr_array

        n_rows = len(self._softmax)
        return csr_array((self._softmax, np.arange(n_rows), np.append(self.sets.starts, n_rows)))


def _batched(sets: Sets) -> Iterator[Indices]:
    """Group the sets of several events by size, so that little of a batch is padding."""
    several = np.flatnonzero((sets.events > 1) & (sets.events < sets.sizes))
    if not len(several):
        return
    size_classes = np.ceil(3 * np.log2(sets.sizes[several]))
    for size_class in np.unique(size_classes):
        alike = several[size_classes == size_class]
        size = sets.sizes[alike].max()
        width = max(sets.events[alike].max(), min(size, _USUAL_COLUMNS))
        step = max(_BATCH_ENTRIES // (size * width), 1)
        yield from np.split(alike, range(step, len(alike), step))


@dataclass(frozen=True, eq=False)
class _SetBatch:
    """Some `sets` of several events, side by side and padded to one length.

    `rows` has a column for each set, in which padding is not `is_real`. The recursions count
    whichever outcome is the rarer, so a set that is mostly events `is_flipped`. That leaves the
    covariance of its outcomes as it is.
    """

    sets: Indices
    rows: Indices
    is_real: Mask
    is_flipped: Mask
    outcomes: FixedCounts

    @classmethod
    def of(cls, sets: Sets, chosen: Indices, eta: Floats, y: Floats) -> _SetBatch:
        sizes = sets.sizes[chosen]
        events = sets.events[chosen]
        places = np.arange(sizes.max())[:, None]
        is_real = places < sizes
        rows = np.where(is_real, sets.starts[chosen] + places, 0)
        is_flipped = 2 * events > sizes
        log_odds = np.where(is_real, np.where(is_flipped, -eta[rows], eta[rows]), -np.inf)
        outcomes = FixedCounts(log_odds, is_event=is_real & (y[rows] != is_flipped))
        return cls(chosen, rows, is_real, is_flipped, outcomes)

    @property
    def real_rows(self) -> Indices:
        return self.rows[self.is_real]

    def chances_of_events(self) -> Floats:
        chances = self.outcomes.chances
        return np.where(self.is_flipped, 1 - chances, chances)[self.is_real]

    def gram(self, design: Design, set_weights: Floats) -> Floats:
        """Run the recursions on the design's columns or on a set's rows, if those are fewer."""
        size, n_sets = self.rows.shape
        if design.n_columns <= size or not design.coded:
            columns = design.take(self.rows.ravel()).to_dense().reshape(size, n_sets, -1)
            return self.outcomes.gram(columns * np.sqrt(set_weights)[:, None])
        rows = self.rows.T.ravel()
        own_rows = GroupSums.of_rows(design.take(rows))
        return own_rows.gram(self._block_diagonal(set_weights))

    def _block_diagonal(self, set_weights: Floats) -> csr_array:
        """Return W itself, for the rows of one set after another."""
        from scipy import sparse

        size, n_sets = self.rows.shape
        identities = np.broadcast_to(np.eye(size)[:, None], (size, n_sets, size))
        blocks = self.outcomes.times(identities).transpose(1, 0, 2) * set_weights[:, None, None]
        return sparse.bsr_array((blocks, np.arange(n_sets), np.arange(n_sets + 1))).tocsr()
