"""Quantiles of many rows' distributions at once, from their tails.

A quantile solves ζ(y) = z, where ζ(y) = Φ⁻¹(P(Y ≤ y)) is the normal score of y. That is nearly
linear in a count, or in the log of an amount, so a few Newton or secant steps find it. A step that
leaves the bracket of the root is replaced by bisection.
"""

from collections.abc import Callable

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.quantiles import TailChances

#: Gives the tails of some rows, at a response for each of those rows.
Tails = Callable[[Floats, Indices], TailChances]

_TOLERANCE = 1e-7  # in the normal score
_MOST_STEPS = 200
_TRUSTED_STEPS = 8  # after which every other step bisects
_GROWTH = 4.0  # of a step, over the one before it
_LARGEST_COUNT = 2.0**52
_ENDS = {"identity": np.inf, "log": 700.0, "logit": 36.0}  # beyond which a response rounds


def normal_scores(tails: TailChances) -> tuple[Floats, Floats]:
    """Return Φ⁻¹ of P(Y < y) and of P(Y ≤ y), each from the smaller tail."""
    from scipy.special import ndtri

    def score(lower: Floats, upper: Floats) -> Floats:
        return np.sign(upper - lower) * ndtri(np.minimum(lower, upper))

    below, at, above = tails
    return score(below, at + above), score(below + at, above)


def count_quantiles(tails: Tails, scores: Floats, start: Floats) -> Floats:
    """Return each row's least whole number whose normal score reaches that in `scores`."""
    counts = np.clip(np.rint(start), 0, _LARGEST_COUNT)
    low = np.full(len(counts), -1.0)  # the answer is above this, and at most `high`
    high = np.full(len(counts), _LARGEST_COUNT)
    rows = np.flatnonzero(np.isfinite(counts))
    high[~np.isfinite(counts)] = np.nan
    for step in range(_MOST_STEPS):
        if not len(rows):
            break
        count = counts[rows]
        wanted = scores[rows]
        before, after = normal_scores(tails(count, rows))
        is_low = after < wanted
        is_high = before >= wanted
        low[rows] = np.where(is_low, count, np.where(is_high, low[rows], count - 1))
        high[rows] = np.where(is_low, high[rows], count - is_high)
        high[rows[np.isnan(after)]] = np.nan

        ceiling = np.minimum(high[rows], _GROWTH * (count + 1))
        with np.errstate(divide="ignore", invalid="ignore"):
            proposal = np.ceil(count + (wanted - after) / (after - before))
        bisects = ~np.isfinite(proposal) | (step >= _TRUSTED_STEPS and step % 2 == 0)
        proposal = np.where(bisects, np.ceil((low[rows] + ceiling) / 2), proposal)
        counts[rows] = np.clip(proposal, low[rows] + 1, ceiling)
        rows = rows[high[rows] - low[rows] > 1]
    return np.where(high == _LARGEST_COUNT, np.inf, high)


def amount_quantiles(
    tails: Tails, scores: Floats, start: Floats, link: Link, unit: Floats | float = 0.5
) -> Floats:
    """Return each row's amount whose normal score is that in `scores`.

    The search is on the scale of a `link`, where one `unit` adds roughly 1 to the score. Under the
    log and logit links, zero may have a probability of its own.
    """
    end = _ENDS[link.name]
    is_zero = np.zeros(len(start), bool)
    if link.name != "identity" and len(start):
        is_zero = normal_scores(tails(np.zeros(len(start)), np.arange(len(start))))[1] >= scores
    with np.errstate(divide="ignore"):
        points = np.clip(link(start), -end, end)
    low = np.full(len(points), -np.inf)
    high = np.full(len(points), np.inf)
    last_moves = np.broadcast_to(unit, len(points)).copy()
    last_gaps = np.empty(len(points))
    rows = np.flatnonzero(~is_zero & np.isfinite(points))
    for step in range(_MOST_STEPS):
        if not len(rows):
            break
        point = points[rows]
        gap = normal_scores(tails(link.inverse(point), rows))[1] - scores[rows]
        low[rows] = np.where(gap < 0, point, low[rows])
        high[rows] = np.where(gap < 0, high[rows], point)

        longest = _GROWTH * np.abs(last_moves[rows])
        with np.errstate(divide="ignore", invalid="ignore"):
            slope = ((gap - last_gaps[rows]) if step else 1.0) / last_moves[rows]
            is_usable = (slope > 0) & np.isfinite(slope)
            length = np.where(is_usable, np.minimum(np.abs(gap) / slope, longest), longest)
            proposal = point - np.sign(gap) * length
            middle = (low[rows] + high[rows]) / 2
        is_outside = (proposal <= low[rows]) | (proposal >= high[rows])
        bisects = np.isfinite(middle) & (is_outside | (step >= _TRUSTED_STEPS and step % 2 == 0))
        proposal = np.clip(np.where(bisects, middle, proposal), -end, end)

        is_found = (np.abs(gap) < _TOLERANCE) | (proposal == point)
        points[rows] = np.where(is_found, point, np.where(np.isnan(gap), np.nan, proposal))
        last_moves[rows] = proposal - point
        last_gaps[rows] = gap
        rows = rows[~is_found & ~np.isnan(gap)]
    return np.where(is_zero, 0.0, link.inverse(points))
