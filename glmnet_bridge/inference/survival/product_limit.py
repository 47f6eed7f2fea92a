"""Kaplan and Meier's estimate of survival, and Aalen and Johansen's of each cause's risk.

At the j-th event time, a weight nⱼ is at risk, of which the share hⱼₖ has an event of cause k. With
hⱼ = Σₖ hⱼₖ,

    S(t) = Π (1 - hⱼ)   and   Fₖ(t) = Σ Sⱼ₋₁ hⱼₖ,   over the times up to t.

Every estimate is a function of the h, with some gradient c. If rows are independent people, each
time's events are multinomial, and the variance is Greenwood's,

    Σⱼ [Σₖ cⱼₖ² hⱼₖ - (Σₖ cⱼₖ hⱼₖ)²] / nⱼ.

Otherwise it comes from each row's influence, wᵢ Σⱼₖ cⱼₖ (dNᵢⱼₖ - Yᵢⱼ hⱼₖ) / nⱼ, where Y says that
the row is at risk and dN that it has the event.

References: Kaplan and Meier (1958); Aalen and Johansen (1978); Brookmeyer and Crowley (1982).
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.survival import units
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.ties import earliest_tie, latest_tie

#: Each robust variance takes a pass over the rows, so beyond so many times they are interpolated.
_MOST_PASSES = 300
_NONE_LEFT = 1e-13  # a value of 1 - h that is zero but for rounding
_HALF_TOLERANCE = 1e-9  # within which a curve is exactly a half


class ProductLimit:
    """The curves of one group of rows, whose strata are ignored.

    A `step` counts the event times that have passed, so the curves begin at step 0. A `cause` is a
    position among the causes, or None for the chance of surviving them all. Variances are robust
    if the rows' `sampling` is given.
    """

    def __init__(
        self,
        follow_up: FollowUp,
        weights: Floats,
        n_causes: int,
        sampling: Observations | None = None,
    ) -> None:
        self._weights = weights
        self._sampling = sampling
        sets = self._sets = replace(follow_up, strata=None).risk_sets()
        self.times = sets.times
        self.last_time = float(follow_up.stop.max())
        self._at_risk = sets.weighted(np.zeros(len(weights)), weights).at_risk()
        self._causes = follow_up.event[sets.events] - 1
        cells = sets.event_times * n_causes + self._causes
        events = units.sums_by(cells, weights[sets.events], len(self.times) * n_causes)
        self._hazards = events.reshape(-1, n_causes) / self._at_risk[:, None]
        surviving = 1 - self._hazards.sum(axis=1)
        surviving[surviving < _NONE_LEFT] = 0
        #: 1 / (1 - h), but 0 where no one is left, since h then has no variance.
        self._inverse_surviving = np.divide(
            1, surviving, out=np.zeros(len(surviving)), where=surviving > 0
        )
        self._survival = np.append(1, np.cumprod(surviving))

    @cached_property
    def df(self) -> float:
        return math.inf if self._sampling is None else units.degrees_of_freedom(self._sampling)

    def steps_at(self, times: Floats) -> Indices:
        return np.searchsorted(self.times, latest_tie(times, self.times), side="right")

    def is_known_at(self, times: Floats) -> np.ndarray:
        """Say which times lie within follow-up. Once no one survives, nothing more can change."""
        return (times <= latest_tie(self.last_time)) | (self._survival[-1] == 0)

    def curve(self, cause: int | None = None) -> Floats:
        """Return S, or a cause's F, at every step."""
        if cause is None:
            return self._survival
        return _running(self._survival[:-1] * self._hazards[:, cause])

    def errors(self, steps: Indices, cause: int | None = None) -> Floats:
        """Return the standard errors of the `curve` at some steps."""
        if self._sampling is None:
            return np.sqrt(np.maximum(self._greenwood_variances(cause)[steps], 0))
        exact = np.unique(steps)
        if len(exact) > _MOST_PASSES:
            exact = exact[np.linspace(0, len(exact) - 1, _MOST_PASSES).astype(np.int64)]
        errors = [self._error(self._gradient(step, cause)) for step in exact.tolist()]
        return np.interp(steps, exact, errors)

    def restricted_mean(self, time: float) -> tuple[float, float]:
        """Return the area under S up to a time, and its standard error."""
        edges = np.minimum(np.concatenate([[0], self.times, [np.inf]]), time)
        areas_left = np.cumsum((self._survival * np.diff(edges))[::-1])[::-1]
        slopes = -areas_left[1:] * self._inverse_surviving
        gradient = np.broadcast_to(slopes[:, None], self._hazards.shape)
        return float(areas_left[0]), self._error(gradient)

    def median_of(self, curve: Floats) -> float:
        """Return the time at which S, or one of its limits, falls to a half, or NaN if it does not.

        Where the curve rests at exactly a half, that is the middle of the stretch.
        """
        reached = np.flatnonzero(curve[1:] < 0.5 + _HALF_TOLERANCE)
        passed = np.flatnonzero(curve[1:] < 0.5 - _HALF_TOLERANCE)
        if not len(reached):
            return math.nan
        end = self.times[passed[0]] if len(passed) else self.last_time
        return float(self.times[reached[0]] + end) / 2

    def _greenwood_variances(self, cause: int | None) -> Floats:
        """Return the variance at every step, from running sums.

        The gradient of a cause's risk F(t) is Sⱼ₋₁ in its own hazard, less (F(t) - Fⱼ) / (1 - hⱼ)
        in every cause's. So time j adds to the variance

            [Sⱼ₋₁² hⱼₖ (1 - hⱼₖ) - 2 (F(t) - Fⱼ) Sⱼ₋₁ hⱼₖ + (F(t) - Fⱼ)² hⱼ / (1 - hⱼ)] / nⱼ.

        Expanding that in powers of F(t) leaves three sums whose terms do not depend on t.
        """
        of_log_survival = self._hazards.sum(axis=1) * self._inverse_surviving / self._at_risk
        if cause is None:
            return self._survival**2 * _running(of_log_survival)
        risks = self.curve(cause)
        of_cause = self._hazards[:, cause]
        cross_term = self._survival[:-1] * of_cause / self._at_risk
        first_term = cross_term * self._survival[:-1] * (1 - of_cause)
        risk_then = risks[1:]  # Fⱼ
        return (
            _running(first_term + 2 * cross_term * risk_then + of_log_survival * risk_then**2)
            - 2 * risks * _running(cross_term + of_log_survival * risk_then)
            + risks**2 * _running(of_log_survival)
        )

    def _gradient(self, step: int, cause: int | None) -> Floats:
        """Return c, by event time and cause, for the `curve` at one step."""
        gradient = np.zeros(self._hazards.shape)
        curve = self.curve(cause)
        to_come = curve[step] if cause is None else curve[step] - curve[1 : step + 1]
        gradient[:step] = -(to_come * self._inverse_surviving[:step])[:, None]
        if cause is not None:
            gradient[:step, cause] += self._survival[:step]
        return gradient

    def _error(self, gradient: Floats) -> float:
        """Return the standard error of an estimate whose gradient in the hazards is c."""
        expected = (gradient * self._hazards).sum(axis=1)
        if self._sampling is None:
            spreads = (gradient**2 * self._hazards).sum(axis=1) - expected**2
            return math.sqrt(max(spreads @ (1 / self._at_risk), 0))
        sets = self._sets
        accrued = _running(expected / self._at_risk)
        influences = accrued[sets.first] - accrued[sets.last]
        at_events = gradient[sets.event_times, self._causes] / self._at_risk[sets.event_times]
        influences[sets.events] += at_events
        influences *= self._weights
        variance = influences @ units.multipliers(influences[:, None], self._sampling)[:, 0]
        return float(np.sqrt(np.maximum(variance, 0)))


def _running(values: Floats) -> Floats:
    """Return the sum up to each step, which begins with that of nothing."""
    return np.append(0.0, np.cumsum(values))


def numbers_at_risk(follow_up: FollowUp, counts: Floats, times: Floats) -> Floats:
    """Count the rows that are followed just before each time, or at time 0 just after it."""

    def count_at_least(values: Floats, limits: Floats) -> Floats:
        order = np.argsort(values)
        return counts.sum() - _running(counts[order])[np.searchsorted(values[order], limits)]

    observed = np.unique(follow_up.stop)
    limits = earliest_tie(times, observed)
    if follow_up.start is None:
        return count_at_least(follow_up.stop, limits)
    just_after_zero = np.nextafter(latest_tie(0.0, observed), np.inf)
    not_yet_entered = count_at_least(follow_up.start, np.maximum(limits, just_after_zero))
    return count_at_least(follow_up.stop, limits) - not_yet_entered
