"""Sums over the rows that are at risk at each event time, without overflow or cancellation.

Number the distinct event times k = 0, 1, ..., by stratum and then by time. Row i is at risk at a
run of them, firstᵢ ≤ k < lastᵢ. With weights w and linear predictors η, all that a partial
likelihood needs are products with one matrix and with its transpose:

    A[k, i] = wᵢ exp(ηᵢ - shiftₖ) if row i is at risk at k, and otherwise 0.

The shift is the largest η at risk, so no entry overflows and no row of A vanishes.

If every run begins at its stratum's first time, Av is a running sum from the last time back. With
late entry the usual method also subtracts the rows that have not yet entered, and then one large
exp(η) ruins the sums at all earlier times. Here nothing is subtracted. Each run is cut in two at
the multiple of the highest power of 2 that it spans. The pieces that end at one cut are nested, so
they have a running sum of their own, along a *chain* of *nodes* with one node for each time. A time
lies on at most one chain for each power of 2, and its sum is that of its nodes.

For example, the runs 1..6 and 3..4 are both cut at 4. One chain goes through the times 1, 2, 3, and
the two rows join its running sum at 1 and at 3. Another goes back through 6, 5, 4, and they join it
at 6 and at 4. This is the transpose of the data structure known as a disjoint sparse table.

With K times that makes K log K nodes, which is too many if most times are distinct. The times are
then grouped in *spans* of 64. A run that leaves its span has a piece in its first span and one in
its last. The whole spans between them are a run on a coarser grid, which is cut in two as above.

The rows are never sorted: each is added to the node at which its piece begins.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.bins import Bins, as_table, binned, from_bins
from glmnet_bridge.linalg.ties import Steps, rank_times

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_ONE_SHIFT_RANGE = 100.0  # of η, within which one shift serves every time
_SPAN = 64  # times, which is more than log K for any K


class Chains(NamedTuple):
    """The nodes of all the chains, one chain after another.

    Attributes
    ----------
    times : array of int
        The event time of each node. Any spans are numbered after the times.
    is_head : array of bool
        Marks each chain's first node.
    pieces : list of arrays of int
        For each row, the node at which a piece of its run begins. It goes on to the chain's end.
        A row that lacks the piece has -1.
    n_spans : int
    """

    times: Indices
    is_head: Mask
    pieces: list[Indices]
    n_spans: int = 0


@dataclass(frozen=True, eq=False)
class RiskSets:
    """Who is at risk at each distinct event time.

    Attributes
    ----------
    times, strata : array
        Of each event time, in order of stratum and then of time.
    first, last : array of int
        Each row is at risk from its `first` event time, up to but not including its `last`.
    events : array of int
        The rows that end in an event.
    """

    times: Floats
    strata: Indices
    first: Indices
    last: Indices
    events: Indices

    @classmethod
    def of(
        cls, start: Floats | None, stop: Floats, strata: Indices | None, events: Indices
    ) -> RiskSets:
        """Find the event times, and each row's run of them. `events` lists rows by position."""
        n_rows = len(stop)
        ranks, distinct = rank_times(stop if start is None else np.concatenate([stop, start]))
        # A key orders moments by stratum and then by rank. Rank 0 is before every time.
        n_ranks = len(distinct) + 1
        origins = np.zeros(n_rows, np.int64) if strata is None else strata * n_ranks
        stop_keys = origins + ranks[:n_rows]
        start_keys = origins
        if start is not None:  # a row is at risk at its stop, even if rounding ties its start to it
            start_keys = np.minimum(origins + ranks[n_rows:], stop_keys - 1)
        event_keys = np.sort(pd.unique(stop_keys[events]))
        event_strata, event_ranks = np.divmod(event_keys, n_ranks)
        first = _count_up_to(event_keys, start_keys)
        last = _count_up_to(event_keys, stop_keys)
        return cls(distinct[event_ranks - 1], event_strata, first, last, events)

    @cached_property
    def event_times(self) -> Indices:
        """The number of each event's time."""
        return self.last[self.events] - 1

    @cached_property
    def final_times(self) -> Indices:
        """The last event time up to each row's stop, which for an event is its own. At least 0."""
        return np.maximum(self.last - 1, 0)

    @cached_property
    def is_event(self) -> Floats:
        """1 for the rows that end in an event, and 0 for the others."""
        flags = np.zeros(len(self.last))
        flags[self.events] = 1
        flags.flags.writeable = False
        return flags

    @cached_property
    def chains(self) -> Chains:
        """The running sums, in whichever of the module's three layouts suits these runs."""
        n_times = len(self.times)
        opens_stratum = np.diff(self.strata, prepend=-1, append=-1) != 0
        is_at_risk = self.first < self.last
        if opens_stratum[self.first[is_at_risk]].all():
            # Each stratum has one chain, from its last time back to its first.
            pieces = np.where(is_at_risk, n_times - self.last, -1)
            return Chains(np.arange(n_times)[::-1].copy(), opens_stratum[:0:-1], [pieces])

        finals = self.last - 1
        most_nodes = n_times * n_times.bit_length()  # K log K
        if most_nodes <= len(finals) or n_times <= _SPAN:
            return _cut_in_two(n_times, self.first, finals, is_at_risk)
        return _cut_at_spans(n_times, self.first, finals, is_at_risk)

    @cached_property
    def linked_rows(self) -> Indices:
        """Number the groups of rows that risk sets join. A row that is in none is a group alone."""
        n_times = len(self.times)
        is_at_risk = self.first < self.last
        # Two neighbouring times are joined if some row is at risk at both. `reach` is the latest
        # end of the runs that begin at each time.
        reach = np.zeros(n_times + 1, np.int64)
        np.maximum.at(reach, self.first, self.last)
        is_joined = np.maximum.accumulate(reach)[:-1] > np.arange(1, n_times + 1)
        group_of_time = np.concatenate([[0], np.cumsum(~is_joined)])
        groups = group_of_time[self.first]
        groups[~is_at_risk] = group_of_time[-1] + np.arange(np.count_nonzero(~is_at_risk))
        return groups

    def of_tied(self, by_event: Floats | None = None) -> Floats:
        """Add up a value of each event, or ones, at each time."""
        if by_event is None:
            return self._n_tied
        return np.bincount(self.event_times, by_event, len(self.times)).astype(np.float64)

    @cached_property
    def _n_tied(self) -> Floats:
        counts = np.bincount(self.event_times, minlength=len(self.times)).astype(np.float64)
        counts.flags.writeable = False
        return counts

    def steps(self, is_efron: bool, frequencies: Floats | None = None) -> Steps:
        """Return the steps in which tied events happen. Each copy of a row is one event."""
        if not is_efron:
            return Steps.breslow(len(self.times))
        if frequencies is None:
            return self._efron_steps
        return Steps.efron(self.of_tied(frequencies[self.events]))

    @cached_property
    def _efron_steps(self) -> Steps:
        return Steps.efron(self.of_tied())

    @cached_property
    def _bins(self) -> list[Bins]:
        """Each piece's node and multiplier, for each row. Without the piece, both are 0."""
        return [
            Bins(np.maximum(nodes, 0), (nodes >= 0).astype(np.float64))
            for nodes in self.chains.pieces
        ]

    def weighted(self, eta: Floats, weights: Floats | None = None) -> RiskSums:
        """Return the matrix A, for finite linear predictors."""
        return RiskSums(self, eta, weights)


def _count_up_to(rising: Indices, keys: Indices) -> Indices:
    """Count the `rising` keys that are no greater than each of some others."""
    size = keys.max(initial=0) + 1
    if size > 4 * len(keys):  # a table of every possible key would outgrow the rows
        return np.searchsorted(rising, keys, side="right")
    return np.cumsum(np.bincount(rising, minlength=size))[keys]


def _cut_in_two(n_times: int, firsts: Indices, finals: Indices, is_chosen: Mask) -> Chains:
    """Return the chains of the chosen runs, which go from `firsts` to `finals` inclusive."""
    # A run is cut at a multiple of 2**level, where level is the highest bit in which its ends
    # differ. A run of one time is not cut, and has only its second piece.
    _, bit_lengths = np.frexp(firsts ^ finals)
    levels = np.maximum(bit_lengths - 1, 0)
    absent = np.full(len(firsts), -1)
    chains = Chains(times=np.zeros(0, np.int64), is_head=np.zeros(0, bool), pieces=[absent, absent])
    for level in np.flatnonzero(np.bincount(levels[is_chosen])).tolist():
        in_level = is_chosen & (levels == level)
        is_cut = in_level & (firsts < finals)
        chains = _joined(chains, _in_blocks(2**level, n_times, firsts, is_cut, finals, in_level))
    return chains


def _cut_at_spans(n_times: int, firsts: Indices, finals: Indices, is_chosen: Mask) -> Chains:
    """Do as `_cut_in_two` does, with four pieces to a run and nodes in proportion to the times."""
    n_spans = -(-n_times // _SPAN)
    first_spans = firsts // _SPAN
    final_spans = finals // _SPAN
    is_long = is_chosen & (first_spans < final_spans)
    short = _cut_in_two(n_times, firsts, finals, is_chosen & ~is_long)
    ends = _joined(short, _in_blocks(_SPAN, n_times, firsts, is_long, finals, is_long))

    has_middle = is_long & (first_spans + 1 < final_spans)
    middles = _cut_in_two(n_spans, first_spans + 1, final_spans - 1, has_middle)
    return Chains(
        np.concatenate([ends.times, n_times + middles.times]),
        np.concatenate([ends.is_head, middles.is_head]),
        ends.pieces + [_renumbered(ends, nodes, -1) for nodes in middles.pieces],
        n_spans,
    )


def _in_blocks(
    size: int, n_times: int, firsts: Indices, has_first: Mask, finals: Indices, has_final: Mask
) -> Chains:
    """Return chains within blocks of `size` times.

    A row that `has_first` gets a piece from its first time on to the end of that time's block. One
    that `has_final` gets a piece from its final time back to the start of that time's block.
    """
    n_blocks = -(-n_times // size)
    forwards = np.arange(n_blocks * size).reshape(n_blocks, size)
    # Reversing twice changes nothing, so `backwards` also gives each time's place in itself.
    backwards = forwards[:, ::-1].ravel()
    times = np.concatenate([forwards.ravel(), backwards])
    first_places = firsts[has_first]
    final_places = len(backwards) + backwards[finals[has_final]]

    # A chain begins at the first place that some piece uses.
    is_used = np.zeros(len(times), bool)
    is_used[first_places] = True
    is_used[final_places] = True
    n_used = np.cumsum(is_used.reshape(-1, size), axis=1).ravel()
    is_kept = n_used > 0
    is_head = is_used & (n_used == 1)
    nodes = np.cumsum(is_kept) - 1
    pieces = np.full((2, len(firsts)), -1)
    pieces[0, has_first] = nodes[first_places]
    pieces[1, has_final] = nodes[final_places]
    return Chains(times[is_kept], is_head[is_kept], list(pieces))


def _joined(one: Chains, other: Chains) -> Chains:
    """Join the chains of different rows."""
    pairs = zip(one.pieces, other.pieces, strict=True)
    return Chains(
        np.concatenate([one.times, other.times]),
        np.concatenate([one.is_head, other.is_head]),
        [_renumbered(one, later, earlier) for earlier, later in pairs],
    )


def _renumbered(chains: Chains, nodes: Indices, if_absent: Indices | int) -> Indices:
    """Renumber some nodes to follow those of `chains`. Where a node is -1, give `if_absent`."""
    return np.where(nodes >= 0, len(chains.times) + nodes, if_absent)


class RiskSums:
    """The matrix A. Its products take a vector, or a matrix with several columns.

    Attributes
    ----------
    shifts : array
        Of each event time.
    pieces : list of Bins
        How the rows are added to the nodes.
    events : Bins
        How the events alone are added to their own times.
    """

    def __init__(self, sets: RiskSets, eta: Floats, weights: Floats | None) -> None:
        self.sets = sets
        self._chains = chains = sets.chains
        self.n_nodes = len(chains.times)
        n_times = len(sets.times)
        span_of_time = n_times + np.arange(n_times) // _SPAN
        largest = eta.max(initial=-np.inf)
        if largest - eta.min(initial=np.inf) <= _ONE_SHIFT_RANGE:
            node_shifts = np.full(self.n_nodes, largest)
            risk = np.exp(eta - largest)
            risks = [risk * is_present for _, is_present in sets._bins]
            shifts = np.full(n_times + chains.n_spans, largest)
            of_events = risk * sets.is_event
        else:
            # Each node has its own shift, and a time's is the largest among its nodes and its span.
            node_shifts = _largest_at_nodes(chains, eta)
            padded = np.append(node_shifts, np.inf)  # which an absent piece reads
            risks = [np.exp(eta - padded[nodes]) for nodes in chains.pieces]
            shifts = np.full(n_times + chains.n_spans, eta.min())
            np.maximum.at(shifts, chains.times, node_shifts)
            if chains.n_spans:
                shifts[:n_times] = np.maximum(shifts[:n_times], shifts[span_of_time])
            of_events = np.zeros(len(eta))
            of_events[sets.events] = np.exp(eta[sets.events] - shifts[sets.event_times])
        self.shifts = shifts[:n_times]
        self.events = Bins(sets.final_times, of_events if weights is None else weights * of_events)
        self.pieces = [
            Bins(nodes, risk if weights is None else weights * risk)
            for (nodes, _), risk in zip(sets._bins, risks, strict=True)
        ]
        # The factors that change a sum's shift: from the node before (0 at the head of a chain,
        # where the sum restarts), and from a node to its time.
        log_factors = -np.diff(node_shifts, prepend=0.0)
        self._from_previous = np.exp(np.where(chains.is_head, -np.inf, log_factors))
        self._to_time = np.exp(node_shifts - shifts[chains.times])
        if chains.n_spans:
            self._spans_to_times = _span_matrix(np.exp(shifts[span_of_time] - self.shifts))

    def at_risk(self, values: Floats | None = None) -> Floats:
        """Return Av, which has a row for each event time. By default v is 1."""
        return self.from_nodes(binned(self.pieces, self.n_nodes, values))

    def over_follow_up(self, by_time: Floats) -> Floats:
        """Return Aᵀh, which for each row adds up the times at which it is at risk."""
        return from_bins(self.pieces, self.to_nodes(by_time))

    def from_nodes(self, by_node: Floats) -> Floats:
        """Finish `at_risk`, from the sums of the rows that begin at each node."""
        n_times = len(self.shifts)
        totals = np.zeros((n_times + self._chains.n_spans, *by_node.shape[1:]))
        native.sum_along_chains(
            self._chains.times,
            self._from_previous,
            self._to_time,
            as_table(by_node),
            as_table(totals),
        )
        by_time, by_span = np.split(totals, [n_times])
        if len(by_span):
            by_time += self._spans_to_times @ by_span
        return by_time

    def to_nodes(self, by_time: Floats) -> Floats:
        """Return the transpose of `from_nodes` times some values."""
        by_node = np.empty((self.n_nodes, *by_time.shape[1:]))
        if self._chains.n_spans:
            by_time = np.concatenate([by_time, self._spans_to_times.T @ by_time])
        native.spread_along_chains(
            self._chains.times,
            self._from_previous,
            self._to_time,
            as_table(by_time),
            as_table(by_node),
        )
        return by_node


def _span_matrix(factors: Floats) -> csr_array:
    """Return the matrix that gives each time its span's value, times a factor."""
    from scipy.sparse import csr_array

    bounds = np.arange(len(factors) + 1)
    return csr_array((factors, bounds[:-1] // _SPAN, bounds))


def _largest_at_nodes(chains: Chains, eta: Floats) -> Floats:
    """Return the largest η in the running sum at each node, or the least of all if it is empty."""
    entering = np.full(len(chains.times) + 1, eta.min())
    for nodes in chains.pieces:
        np.maximum.at(entering, nodes, eta)
    chain_of_node = np.cumsum(chains.is_head)
    return pd.Series(entering[:-1]).groupby(chain_of_node).cummax().to_numpy()
