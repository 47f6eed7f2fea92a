"""Weights that let the rows whose outcome by some time is known stand for the censored ones.

With G the Kaplan-Meier curve of the time to censoring, a row with an event at T ≤ t has the weight
1 / G(T-), one that is followed to t without an event has 1 / G(t-), and any other has none. This
takes censoring to be unrelated to the predictors.

Reference: Graf, Schmoor, Sauerbrei and Schumacher (1999), Assessment and comparison of prognostic
classification schemes for survival data.
"""

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.ties import earliest_tie, latest_tie, rank_times


class Censoring:
    """The outcomes of rows that are followed from time 0, prepared for use under any weights."""

    def __init__(self, follow_up: FollowUp) -> None:
        self._follow_up = follow_up
        ranks, self._times = rank_times(follow_up.stop)
        self._ranks = ranks - 1

    def outcomes(self, time: float, cause: int) -> Floats:
        """Return 1 for each row that has had an event of the cause by a time."""
        has_stopped = self._times[self._ranks] <= latest_tie(time, self._times)
        return 1.0 * ((self._follow_up.event == cause + 1) & has_stopped)

    def weights(self, time: float, own: Floats) -> Floats:
        """Return the rows' `own` weights times those for censoring, which comes last in a tie."""
        is_censored = self._follow_up.event == 0
        ending = np.bincount(self._ranks, own)
        censored = np.bincount(self._ranks, own * is_censored)
        later = np.append(np.cumsum(ending[:0:-1])[::-1], 0)  # the weight followed beyond each time
        kept = np.divide(later, later + censored, out=np.ones(len(later)), where=later > 0)
        uncensored_before = np.append(1, np.cumprod(kept))  # G just before each distinct time
        reached = np.searchsorted(self._times, earliest_tie(time, self._times))
        is_known = ~is_censored | (self._ranks >= reached)
        return own * is_known / uncensored_before[np.minimum(self._ranks, reached)]
