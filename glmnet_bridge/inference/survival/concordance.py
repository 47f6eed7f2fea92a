"""Harrell's concordance, in time of order n log n.

A pair is comparable if one row has an event while the other, of the same stratum, is at risk and
does not have one then. It is concordant if the first has the higher score. Tied scores count half.

List the rows from the latest time to the earliest, and list each late entry again with its weight
negated. Those at risk at an event are then a run of the list, so what is needed is the weight of
lower ranks within many runs. A wavelet matrix (Claude, Navarro and Ordóñez 2015) gives that: it
sorts the list stably by one bit of the ranks at a time, and each run stays a run.

Reference: Harrell, Califf, Pryor, Lee and Rosati (1982), Evaluating the yield of medical tests.
"""

import math
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.scored import rounded_ranks
from glmnet_bridge.linalg.risk_sets import RiskSets

_NO_PAIRS = 1e-12  # a weight of comparable pairs, as a share of all pairs', that is only rounding


class _Runs(NamedTuple):
    """Some of the `events`, each with a run of the list that counts for it."""

    events: Indices
    starts: Indices
    ends: Indices

    def weight(self, listed: Floats, of_events: Floats) -> float:
        """Return the total weight of the pairs that join each event to the rows of its run."""
        running = np.append(0, np.cumsum(listed))
        return float(of_events[self.events] @ (running[self.ends] - running[self.starts]))


class Concordance:
    """The pairs among some rows, prepared once so that they can be counted under any weights."""

    def __init__(self, sets: RiskSets, scores: Floats) -> None:
        finite = scores[np.isfinite(scores)]
        ranks = rounded_ranks(scores, np.abs(finite).max(initial=0))
        self._events = sets.events

        # A row joins the list at the last event time that it outlives, and leaves before its first.
        # Times are numbered through the strata in turn, so no row is left over from another.
        outlived = sets.last.copy()
        outlived[sets.events] -= 1
        rows = np.flatnonzero(outlived > sets.first)
        leaving = rows[sets.first[rows] > 0]
        positions = np.concatenate([outlived[rows], sets.first[leaving]])
        order = np.argsort(-positions)
        self._rows = np.concatenate([rows, leaving])[order]
        self._signs = np.where(order < len(rows), 1.0, -1.0)

        every = np.arange(len(sets.events))
        ends = np.searchsorted(-positions[order], -sets.event_times)
        runs = self._comparable = _Runs(every, np.zeros_like(ends), ends)
        listed_ranks = ranks[self._rows]
        event_ranks = ranks[sets.events]
        # From the highest bit down, an event's run holds the rows whose ranks agree with its own so
        # far. If its next bit is 1, those with a 0 rank lower, and are concordant with it. The rows
        # that agree in every bit are tied with it.
        self._levels = []
        for bit in reversed(range(int(ranks.max()).bit_length())):
            is_low = ((listed_ranks >> bit) & 1) == 0
            order = np.concatenate([np.flatnonzero(is_low), np.flatnonzero(~is_low)])
            listed_ranks = listed_ranks[order]
            n_low = np.append(0, np.cumsum(is_low))
            starts = n_low[runs.starts]
            ends = n_low[runs.ends]
            is_high = ((event_ranks >> bit) & 1) == 1
            lower = _Runs(every[is_high], starts[is_high], ends[is_high])
            self._levels.append((order.astype(np.int32), lower))
            starts = np.where(is_high, n_low[-1] + runs.starts - starts, starts)
            ends = np.where(is_high, n_low[-1] + runs.ends - ends, ends)
            runs = _Runs(every, starts, ends)
        self._tied = runs

    def under(self, weights: Floats) -> float:
        """Return the concordance when a pair counts for the product of its rows' weights."""
        of_events = weights[self._events]
        listed = self._signs * weights[self._rows]
        pairs = self._comparable.weight(listed, of_events)
        concordant = 0.0
        for order, lower in self._levels:
            listed = listed[order]
            concordant += lower.weight(listed, of_events)
        concordant += self._tied.weight(listed, of_events) / 2
        has_pairs = pairs > _NO_PAIRS * weights.sum() * of_events.sum()
        return concordant / pairs if has_pairs else math.nan
