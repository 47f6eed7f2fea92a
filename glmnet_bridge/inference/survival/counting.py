"""One cause's events against what a Cox model expects: its baseline hazard, residuals and scores.

The notation is that of `likelihoods/cox.py`. At an event time, the rows at risk have the total
S = Σ wᵢ exp(ηᵢ). Of that, T belongs to the d rows that have the event, whose weight is m. Efron's
method takes the events in steps l = 0, ..., d - 1, each with the weight c = m / d. By step l it has
removed the fraction f = l / d of T. Breslow's has f = 0. All that follows is made of the moments

    P(a, b) = Σ c fᵃ / (S - fT)ᵇ,    over the steps of one time.

The baseline hazard jumps by P(0, 1), with the variance P(0, 2) if the coefficients are known.

`CoxTerms` has the same sums for fitting, at one cause's own event times and for any design. Here
all causes share one list of times, as their curves must, and each time can be given a factor, as
tests of proportional hazards need.

Reference: Therneau and Grambsch (2000), Modeling Survival Data, chapters 4, 6 and 10.
"""

from functools import cache

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.survival.units import sums_by
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.linalg.ties import Steps


class EventCounts:
    """The events of one `cause`, which is a position among the causes.

    Arrays by time have an entry for each event time of any cause. To avoid overflow, each time's
    sums of exp(η) are multiplied by exp(-shift), as in `linalg/risk_sets.py`.
    """

    def __init__(self, rows: Observations, eta: Floats, cause: int, ties: str) -> None:
        assert rows.follow_up is not None
        sets = self.sets = rows.follow_up.risk_sets()
        self._weights = rows.weights_or_ones()
        self._sums = sets.weighted(eta, self._weights)
        self._scales = np.exp(-self._sums.shifts)
        is_own = rows.follow_up.event[sets.events] == cause + 1
        #: The rows that have the event, and the number of each one's time.
        self.events = sets.events[is_own]
        self.event_times = sets.event_times[is_own]
        self._event_weights = self._weights[self.events]
        relative = eta[self.events] - self._sums.shifts[self.event_times]
        self._event_risks = self._event_weights * np.exp(relative)
        self.event_totals = self._by_time(self._event_weights)
        self.at_risk = self._sums.at_risk()

        # The sets are those of every cause, so some times have no event of this one.
        steps = Steps.breslow(len(sets.times))
        if ties == "efron":
            n_tied = self._by_time(rows.frequencies_or_ones()[self.events])
            steps = Steps.efron(np.maximum(n_tied, 1))
        tied = self._by_time(self._event_risks)
        denominators = steps.repeat(self.at_risk) - steps.fractions * steps.repeat(tied)

        @cache
        def moment(a: int, b: int) -> Floats:
            return self.event_totals * steps.means(steps.fractions**a / denominators**b)

        self._moment = moment

    # The baseline hazard

    @property
    def jumps(self) -> Floats:
        """The hazard at each time of a row whose η is zero."""
        return self._moment(0, 1) * self._scales

    @property
    def jump_variances(self) -> Floats:
        return self._moment(0, 2) * self._scales**2

    def slopes_in_eta(self, gradient: Floats) -> Floats:
        """Return the slope in each row's η of a function that has this gradient in the jumps."""
        scaled = gradient * self._scales
        return -self._accrued(scaled * self._moment(0, 2), scaled * self._moment(1, 2))

    def influences(self, gradient: Floats) -> Floats:
        """Return each row's influence on such a function, with the coefficients held."""
        influences = self.slopes_in_eta(gradient)
        at = self.event_times
        per_weight = (gradient * self.jumps)[at] / self.event_totals[at]
        influences[self.events] += self._event_weights * per_weight
        return influences

    # Residuals and scores

    def expected(self, factors: Floats | float = 1.0) -> Floats:
        """Return each row's weighted cumulative hazard, with each time's part times a factor."""
        return self._accrued(factors * self._moment(0, 1), factors * self._moment(1, 1))

    def schoenfeld(self, columns: Floats) -> Floats:
        """Return each event's columns, less their mean over the rows at risk."""
        at_risk, tied = self._totals(columns)
        totals = self._moment(0, 1)[:, None] * at_risk - self._moment(1, 1)[:, None] * tied
        at = self.event_times
        return columns[self.events] - totals[at] / self.event_totals[at, None]

    def score(self, columns: Floats, factors: Floats) -> Floats:
        """Return the score of coefficients for the columns times a factor for each time."""
        return (self._event_weights * factors[self.event_times]) @ self.schoenfeld(columns)

    def information(self, columns: Floats, factors: Floats) -> Floats:
        """Add up, with a factor for each time, the events' covariances of the columns at risk."""
        at_risk, tied = self._totals(columns)
        crossed = at_risk.T * (factors * self._moment(1, 2)) @ tied
        of_means = at_risk.T * (factors * self._moment(0, 2)) @ at_risk - crossed - crossed.T
        of_means += tied.T * (factors * self._moment(2, 2)) @ tied
        return columns.T * self.expected(factors) @ columns - of_means

    def score_residuals(self, columns: Floats, factors: Floats) -> Floats:
        """Return each row's share of `score`, which includes its part in the means at risk."""
        residuals = -columns * self.expected(factors)[:, None]
        of_events = self._event_weights * factors[self.event_times]
        residuals[self.events] += of_events[:, None] * self.schoenfeld(columns)
        # Add Σ cπᵢx̄ over each row's follow-up, where x̄ = (Sₓ - fTₓ) / (S - fT).
        without_f, with_f, with_f_squared = (factors * self._moment(a, 2) for a in range(3))
        at_risk, tied = self._totals(columns)
        for j in range(columns.shape[1]):
            residuals[:, j] += self._accrued(
                whole=without_f * at_risk[:, j] - with_f * tied[:, j],
                removed=with_f * at_risk[:, j] - with_f_squared * tied[:, j],
            )
        return residuals

    def weighted_scores(self, multipliers: Floats) -> Floats:
        """Return v such that Xᵀv is the sum of the score residuals of any X, times `multipliers`.

        Ties are treated as by Breslow.
        """
        hazards = self.event_totals / self.at_risk
        martingales = -self._sums.over_follow_up(hazards)
        martingales[self.events] += self._event_weights
        observed = self._by_time(self._event_weights * multipliers[self.events])
        excess = observed - hazards * self._sums.at_risk(multipliers)
        return multipliers * martingales - self._sums.over_follow_up(excess / self.at_risk)

    def _by_time(self, of_events: Floats) -> Floats:
        return sums_by(self.event_times, of_events, len(self.sets.times))

    def _totals(self, columns: Floats) -> tuple[Floats, Floats]:
        """Return the sums of w exp(η) x over the rows at risk, and over those with the event."""
        tied = self._by_time(self._event_risks[:, None] * columns[self.events])
        return self._sums.at_risk(columns), tied

    def _accrued(self, whole: Floats, removed: Floats) -> Floats:
        """Sum w exp(η) times `whole` over each row's times, less `removed` at its own event's."""
        accrued = self._sums.over_follow_up(whole)
        accrued[self.events] -= self._event_risks * removed[self.event_times]
        return accrued
