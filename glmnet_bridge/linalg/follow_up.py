"""When each row of a time-to-event response was at risk, and how that ended."""

from dataclasses import dataclass, field

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.risk_sets import RiskSets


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
    """

    stop: Floats
    event: Indices
    start: Floats | None = None
    strata: Indices | None = None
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
        )

    @property
    def durations(self) -> Floats:
        """Each row's time at risk."""
        return self.stop if self.start is None else self.stop - self.start

    def risk_sets(self, cause: int | None = None) -> RiskSets:
        """Return who is at risk at each time of an event of one `cause`, or of any."""
        if cause not in self._risk_sets:
            is_event = self.event > 0 if cause is None else self.event == cause
            events = np.flatnonzero(is_event)
            self._risk_sets[cause] = RiskSets.of(self.start, self.stop, self.strata, events)
        return self._risk_sets[cause]
