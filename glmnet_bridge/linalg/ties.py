"""Which times are tied, and how events that share a time are taken out of their risk set.

Two times are tied if they differ only by rounding, as 0.1 + 0.2 and 0.3 do. The one rule for that
is `_rounding`. It serves the rows' own times, and those at which a user asks for a curve.

Efron (1977) lets d tied events happen in d *steps*. At step l = 0, ..., d - 1, the fraction l / d
of each tied row has left the risk set already. Breslow (1974) takes them all in one step.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices

TimesT = TypeVar("TimesT", float, Floats)

_ROUNDING = 1e-11  # as a share of a time's size

# Frequency weights can tie millions of events. While many remain, neighbouring steps are so alike
# that a run of them is replaced by its middle one. A run is at most this share of those that
# remain, so a sum over it has a relative error of about 1e-7.
_LONGEST_RUN = 1e-3


def _rounding(times: TimesT, observed: Floats | None) -> TimesT:
    """Return how far rounding may have moved some times, given the distinct `observed` ones.

    A short time may be the difference of two longer ones, and so have the median time's rounding.
    """
    median = 0.0
    if observed is not None and len(observed):
        middle = (len(observed) - 1) // 2
        median = np.partition(observed, middle)[middle]
    return _ROUNDING * np.maximum(times, median)


def earliest_tie(times: TimesT, observed: Floats) -> TimesT:
    """Return, for each time, the earliest that is tied with it."""
    return times - _rounding(times, observed)


def latest_tie(times: TimesT, observed: Floats | None = None) -> TimesT:
    """Return, for each time, the latest that is tied with it.

    The end of follow-up is a long time, so it needs no `observed` ones.
    """
    return times + _rounding(times, observed)


def rank_times(times: Floats) -> tuple[Indices, Floats]:
    """Return each time's rank, from 1, and the earliest time of each rank. Ties share a rank."""
    codes, distinct = pd.factorize(times)
    order = np.argsort(distinct)
    rising = distinct[order]
    is_new = np.diff(rising, prepend=-np.inf) > _rounding(rising, rising)
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(is_new)
    return ranks[codes], rising[is_new]


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps of every event time, one time after another. Each time's last step comes first.

    Attributes
    ----------
    counts : array of int
        How many steps each time has.
    fractions : array
        For each step, the fraction of each tied row that has left the risk set.
    shares : array
        For each step, the share of its time's events that it stands for.
    """

    counts: Indices
    fractions: Floats
    shares: Floats

    @classmethod
    def breslow(cls, n_times: int) -> "Steps":
        return cls(np.ones(n_times, np.int64), np.zeros(n_times), np.ones(n_times))

    @classmethod
    def efron(cls, n_tied: Floats) -> "Steps":
        """Return the steps of times that have these numbers of events."""
        n_tied = np.where(n_tied > 0, n_tied, 1.0)  # a time whose events have no weight
        edges = _edges_of_runs(n_tied.max(initial=1))
        counts = np.searchsorted(edges, n_tied)
        first_of_time = np.repeat(np.cumsum(counts) - counts, counts)
        run = np.arange(counts.sum()) - first_of_time  # numbered from 0 within each time
        totals = np.repeat(n_tied, counts)
        # A run holds the steps at which more than `low`, and at most `high`, events remain.
        low = edges.take(run)
        high = np.minimum(edges[1:].take(run), totals)
        remaining = np.minimum((low + 1 + high) / 2, totals)
        return cls(counts, 1 - remaining / totals, (high - low) / totals)

    @property
    def are_single(self) -> bool:
        """Whether every time has one step, so that ties need no allowance."""
        return len(self.counts) == len(self.fractions)

    @cached_property
    def mean_log_remaining(self) -> Floats:
        """The mean, over each time's events, of the log of the fraction that have not left."""
        return self.means(np.log1p(-self.fractions))

    def repeat(self, by_time: Floats) -> Floats:
        """Give each step its time's value."""
        return by_time if self.are_single else np.repeat(by_time, self.counts)

    def means(self, by_step: Floats) -> Floats:
        """Average some values over each time's events."""
        if self.are_single:
            return by_step
        return np.add.reduceat(self.shares * by_step, np.cumsum(self.counts) - self.counts)


def _edges_of_runs(most: float) -> Floats:
    """Return 0, 1, 2, ... up to `most` or just beyond, with gaps that widen to `_LONGEST_RUN`."""
    edges = [0]
    while edges[-1] < most:
        edges.append(edges[-1] + max(int(_LONGEST_RUN * edges[-1]), 1))
    return np.array(edges, np.float64)
