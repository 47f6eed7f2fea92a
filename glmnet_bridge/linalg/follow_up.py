"""When each row of a time-to-event response was at risk, and how that ended."""

from dataclasses import dataclass, field, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.risk_sets import RiskSets
from glmnet_bridge.linalg.ties import rank_times

# With at least this many strata, and fewer than this many rows in each, folds keep strata whole.
_MANY_STRATA = 20
_SMALL_STRATUM = 50  # rows, on average


@dataclass(frozen=True, eq=False)
class FollowUp:
    """A row is at risk after its `start`, up to and including its `stop`. It is indexed by row.

    Attributes
    ----------
    stop : array
    event : array of int
        0 if the row was censored, and otherwise the number of the cause, counting from 1.
    start : array or None
        None if every row is at risk from the beginning.
    strata : array of int or None
        Rows share a risk set only with those of their own stratum.
    has_small_strata : bool
        Whether the strata are so many and small that folds must keep them whole. A fold of single
        rows would leave few in any risk set.
    """

    stop: Floats
    event: Indices
    start: Floats | None = None
    strata: Indices | None = None
    has_small_strata: bool = False
    _risk_sets: dict[int | None, RiskSets] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.stop)

    def __getitem__(self, at: slice | Indices | Mask) -> "FollowUp":
        if isinstance(at, slice) and at.indices(len(self)) == (0, len(self), 1):
            return self  # which keeps its risk sets
        return FollowUp(
            stop=self.stop[at],
            event=self.event[at],
            start=None if self.start is None else self.start[at],
            strata=None if self.strata is None else self.strata[at],
            has_small_strata=self.has_small_strata,
        )

    def stratified(self, strata: Indices) -> "FollowUp":
        n_strata = np.count_nonzero(np.bincount(strata))
        are_small = n_strata >= _MANY_STRATA and len(strata) < _SMALL_STRATUM * n_strata
        return replace(self, strata=strata, has_small_strata=bool(are_small))

    @property
    def durations(self) -> Floats:
        """Each row's time at risk."""
        return self.stop if self.start is None else self.stop - self.start

    @property
    def first_rows(self) -> Mask:
        """Mark each person's first row, as far as the times show which those are.

        If every later row starts where another stops, it continues someone's follow-up, and the
        people are those who are there at the beginning. Otherwise some enter late, and cannot be
        told from the rest, so every row is marked.
        """
        every_row = np.ones(len(self), bool)
        if self.start is None:
            return every_row
        ranks, distinct = rank_times(np.concatenate([self.start, self.stop]))
        starts, stops = np.split(ranks, 2)
        is_first = starts == starts.min()
        n_starting = np.bincount(starts[~is_first], minlength=len(distinct) + 1)
        n_stopping = np.bincount(stops, minlength=len(distinct) + 1)
        return is_first if (n_starting <= n_stopping).all() else every_row

    def risk_sets(self, cause: int | None = None) -> RiskSets:
        """Return who is at risk at each time of an event of one `cause`, or of any."""
        if cause is None and self.event.max(initial=0) <= 1:
            cause = 1
        if cause not in self._risk_sets:
            is_event = self.event > 0 if cause is None else self.event == cause
            events = np.flatnonzero(is_event)
            self._risk_sets[cause] = RiskSets.of(self.start, self.stop, self.strata, events)
        return self._risk_sets[cause]


def have_same_times(one: FollowUp | None, other: FollowUp | None) -> bool:
    """Say whether two responses have the same times and events, or neither has any."""
    if one is None or other is None:
        return one is other
    pairs = (one.stop, other.stop), (one.durations, other.durations), (one.event, other.event)
    return all(np.array_equal(*pair) for pair in pairs)
