"""A Cox model's baseline hazard, and the chances that follow from it for any rows.

A row's hazard of cause k at the j-th event time of its stratum is aⱼₖ = exp(ηₖ) λⱼₖ. With
aⱼ = Σₖ aⱼₖ,

    S(t)  = exp(-Σ aⱼ)                          is the chance of surviving,
    Fₖ(t) = Σ Sⱼ₋₁ (1 - exp(-aⱼ)) aⱼₖ / aⱼ      is the risk of cause k,

over the times up to t. So S and all the F add up to 1. The restricted mean is the area under S.

S needs only the total of the jumps λ. The other two would take time in proportion to the rows
times the events, so beyond a few hundred event times, neighbouring jumps are merged into `Blocks`.
The error is of the second order in a block's hazard, and is about 1e-5.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.linalg.ties import latest_tie

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_MOST_BLOCKS = 256  # in each stratum
_LARGEST_LOG_RATIO = 300.0  # of hazards, so that none overflows


class Quantity(NamedTuple):
    """What is asked of each row by a `time`. A risk is of one `cause`, by its position."""

    kind: Literal["survival", "risk", "rmst"]
    time: float
    cause: int = 0


class RowValues(NamedTuple):
    """Each row's quantity, and its derivatives in η and in its stratum's `Blocks.hazards`."""

    values: Floats
    in_eta: Floats
    in_blocks: Floats


class Baseline(NamedTuple):
    """The `jumps` of each cause's hazard at the event `times`, for a row whose η is `centre`.

    The times are sorted within their `strata`. Each stratum's follow-up ends at its `last_times`.
    A combination of columns that is constant within strata is aliased with their baselines. The fit
    keeps one such combination as its probe, and `alias_levels` has its value in each stratum. A new
    row with another value has no determined prediction.
    """

    times: Floats
    strata: Indices
    jumps: Floats
    centre: Floats
    last_times: Floats
    alias_levels: Floats

    def is_followed_to(self, time: float) -> Mask:
        """Say of each stratum whether its follow-up reaches a time."""
        return time <= latest_tie(self.last_times)


class Blocks:
    """A baseline's jumps up to some time, merged into as few blocks as a quantity needs.

    `merging` is the matrix from the jumps to the `hazards`, which are by stratum, block and cause.
    """

    def __init__(self, baseline: Baseline, quantity: Quantity) -> None:
        self._quantity = quantity
        self._centre = baseline.centre
        n_strata = len(baseline.last_times)
        has_competing_causes = baseline.jumps.shape[1] > 1
        used = np.flatnonzero(baseline.times <= latest_tie(quantity.time, baseline.times))
        strata = baseline.strata[used]
        blocks = np.zeros(len(used), np.int64)
        if quantity.kind == "rmst" or (quantity.kind == "risk" and has_competing_causes):
            blocks = _blocks_within(strata, baseline.jumps[used].sum(axis=1))
        width = int(blocks.max(initial=0)) + 1
        cells = strata * width + blocks
        shape = n_strata * width, len(baseline.times)
        self.merging = _matrix(np.ones(len(used)), cells, used, shape)

        if quantity.kind == "rmst":
            # S is taken at each block's mean cumulative hazard over time. So a jump counts in its
            # block for the share of the block that comes after it, and the rest in the next.
            times = np.minimum(baseline.times[used], quantity.time)
            starts = np.full((n_strata, width + 1), quantity.time)
            np.minimum.at(starts, (strata, blocks), times)
            self._durations = np.diff(starts, axis=1)
            durations = self._durations[strata, blocks]
            elapsed = (times - starts[strata, blocks]) / np.where(durations > 0, durations, 1)
            has_next = blocks + 1 < width
            self.merging = _matrix(1 - elapsed, cells, used, shape)
            self.merging += _matrix(elapsed[has_next], cells[has_next] + 1, used[has_next], shape)
        self.hazards = (self.merging @ baseline.jumps).reshape(n_strata, width, -1)

    def evaluate(self, eta: Floats, strata: Indices) -> RowValues:
        """Return the quantity for rows whose `eta` has a column for each cause."""
        ratios = np.exp(np.minimum(eta - self._centre, _LARGEST_LOG_RATIO))[:, None]
        hazards = ratios * self.hazards[strata]
        totals = hazards.sum(axis=2)
        kind = self._quantity.kind
        if kind == "rmst":
            values, slopes = self._restricted_means(totals, strata)
        elif kind == "survival":
            values = np.exp(-totals[:, 0])
            slopes = -values[:, None, None]
        else:
            values, slopes = _risks(hazards, totals, self._quantity.cause)
        return RowValues(values, (slopes * hazards).sum(axis=1), slopes * ratios)

    def _restricted_means(self, totals: Floats, strata: Indices) -> tuple[Floats, Floats]:
        """Return the areas under S, and their slopes in each block's hazard."""
        durations = self._durations[strata]
        areas_left = _tail_sums(durations * np.exp(-np.cumsum(totals, axis=1)))
        before_any_event = self._quantity.time - durations.sum(axis=1)
        return before_any_event + areas_left[:, 0], -areas_left[:, :, None]


def _risks(hazards: Floats, totals: Floats, cause: int) -> tuple[Floats, Floats]:
    """Return Fₖ, and its derivatives in each block's hazard of each cause.

    With qⱼ = Sⱼ₋₁ (1 - exp(-aⱼ)) / aⱼ, block j adds qⱼ aⱼₖ to Fₖ. Any cause's hazard there changes
    qⱼ, and lowers the survival on which all later blocks depend:

        ∂Fₖ/∂aⱼₘ = (Sⱼ - qⱼ) aⱼₖ / aⱼ - Σ_{l > j} qₗ aₗₖ,    plus qⱼ if m = k.
    """
    totals = np.maximum(totals, 1e-300)  # so that qⱼ has its limit in a block without hazard
    survival = np.exp(-np.cumsum(totals, axis=1))
    survival_before = np.hstack([np.ones((len(survival), 1)), survival[:, :-1]])
    risk_per_hazard = survival_before * -np.expm1(-totals) / totals
    of_cause = hazards[:, :, cause]
    increments = risk_per_hazard * of_cause
    risk_left = _tail_sums(increments)
    in_any_cause = (survival - risk_per_hazard) * of_cause / totals - (risk_left - increments)
    slopes = np.repeat(in_any_cause[:, :, None], hazards.shape[2], axis=2)
    slopes[:, :, cause] += risk_per_hazard
    return risk_left[:, 0], slopes


def _tail_sums(values: Floats) -> Floats:
    """Sum each row from each column to the last."""
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1]


def _blocks_within(strata: Indices, jumps: Floats) -> Indices:
    """Number the blocks within each stratum, so that none has many of its jumps or much hazard."""
    firsts = np.searchsorted(strata, strata)
    positions = np.arange(len(strata)) - firsts
    counts = np.bincount(strata)[strata]
    before = np.cumsum(jumps) - jumps
    hazard_shares = (before - before[firsts]) / np.bincount(strata, jumps)[strata]
    # Blocks are equal steps in the mean of two shares: of the stratum's jumps, and of its hazard.
    progress = (positions / counts + hazard_shares) / 2
    blocks = np.where(counts <= _MOST_BLOCKS, positions, np.floor(progress * _MOST_BLOCKS))
    # Leave no block empty.
    numbers = np.cumsum(np.diff(blocks, prepend=0) != 0)
    return numbers - numbers[firsts]


def _matrix(entries: Floats, rows: Indices, columns: Indices, shape: tuple[int, int]) -> csr_array:
    from scipy.sparse import csr_array

    return csr_array((entries, (rows, columns)), shape=shape)
