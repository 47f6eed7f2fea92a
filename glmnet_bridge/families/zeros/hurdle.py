"""The hurdle (Mullahy 1986), in the notation of `__init__.py`.

    P(0) = 1 - π    P(y) = π f(y) / (1 - f(0))

Truncation adds -log(1 - f(0)) to l. With s₀ and C₀ the score and curvature of a zero and
r = f(0) / (1 - f(0)), that adds r s₀ to the score and r C₀ - r s₀s₀ᵀ / (1 - f(0)) to the curvature.
"""

import math
from itertools import combinations_with_replacement
from typing import ClassVar

import numpy as np

from glmnet_bridge._typing import Array, Floats, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.laws import (
    Derivatives,
    Law,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.zeros.two_part import LEAST_LOG_MEAN, LEAST_MEAN, TwoPart
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature

_LOGIT = Link("logit")
_STAND_IN = 0.5  # an amount that every base allows


class Hurdle(TwoPart):
    """Each row is zero, or else is drawn from the distribution without its zeros."""

    name = "hurdle"
    zero_part_argument = "hurdle"
    _first_part = "Positive responses"
    _takes_amounts: ClassVar[bool] = True

    def mean(self, eta: Floats) -> Floats:
        """Return the mean of the response, zeros and all."""
        return super().mean(self._above_underflow(eta))

    def mean_of_part(self, eta: Floats, which: str) -> Floats:
        return super().mean_of_part(self._above_underflow(eta), which)

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        # A count of 1 is then certain, and its terms would only lose their digits further down.
        eta = np.where((y == 1)[:, None], self._above_underflow(eta), eta)
        return super().row_terms(y, eta, weights, kind)

    def _above_underflow(self, eta: Floats) -> Floats:
        """A truncated count's mean tends to 1, but is 0 / 0 if the law's underflows."""
        if not self.models_counts:
            return eta
        return np.column_stack([np.maximum(eta[:, 0], LEAST_LOG_MEAN), eta[:, 1:]])

    def _chance_of_main(self, law: Law, odds: Floats) -> Floats:
        return self._crossing_chance(law, odds)

    def mean_expression(self, algebra: Algebra) -> Expression:
        return self._main_expression(algebra) * self.part_expression(algebra, "mean-nonzero")

    def _nonzero_expression(self, algebra: Algebra) -> Expression:
        return self._main_expression(algebra)

    @property
    def has_divergence_at_dispersion(self) -> bool:
        return self.dispersion_predictor is not None and not self.models_counts

    def kl_by_row(self, y: Array, eta: Floats, weights: Floats) -> Floats:
        """The saturated model is certain whether a row is positive, and then has the mean y."""
        if not self.has_divergence_at_dispersion:
            return super().kl_by_row(y, eta, weights)
        crossed = y > 0
        of_crossing = -_LOGIT.log_mean(np.where(crossed, eta[:, 1], -eta[:, 1]))
        with np.errstate(all="ignore"):  # as at the limit of a coefficient that drifts
            of_amounts = self._law(eta).kl(np.where(crossed, y, _STAND_IN))
        return weights * (of_crossing + np.where(crossed, of_amounts, 0.0))

    def with_shared_offset(self, offset_name: str) -> Family:
        """Make the chance of crossing the hurdle grow with the exposure."""
        if not self.models_counts:
            raise DataError(
                f"With a hurdle on amounts, {offset_name} does not say whether the exposure "
                "raises the chance of an amount, its size or both. Make the log of the exposure a "
                "term of both formulas instead, or pass family='tweedie' without hurdle=."
            )
        return RateHurdle(self.link, **self.constructor_arguments())

    def _main_expression(self, algebra: Algebra) -> Expression:
        return algebra.inverse_link("logit", algebra.predictors[1])

    def limit_sides(self, y: Array) -> Floats:
        """A count of 1 is the least past the hurdle, and a zero says nothing of the counts."""
        return np.where(y == 0, np.nan, -1.0 * ((y == 1) & self.models_counts))

    def _second_part(self, odds: str) -> str:
        return f"{odds} of a positive response"

    def _multiplier(self, law: Law, odds: Floats) -> Floats:
        return self._crossing_chance(law, odds) / -np.expm1(law.at_zero(False).value)

    def _first_odds(self, zeros: float, by_chance: float) -> float:
        return float(_LOGIT(np.clip(1 - zeros, 1e-6, 1 - 1e-6)))

    def _crossing_chance(self, law: Law, odds: Floats) -> Floats:
        """Return the probability of a positive response."""
        return _LOGIT.inverse(odds)

    def _crossing(self, crossed: Mask, law: Law, odds: Floats, kind: int) -> Derivatives:
        """Return the terms of whether each response is positive, laid out as `_derivatives`."""
        value = _LOGIT.log_mean(np.where(crossed, odds, -odds))
        score = [*np.zeros((law.n_parameters, len(odds))), crossed - _LOGIT.inverse(odds)]
        return Derivatives(
            value, score, {(law.n_parameters, law.n_parameters): _LOGIT.inverse_derivative(odds)}
        )

    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        is_observed = kind == Curvature.OBSERVED
        crossed = y > 0
        # An amount has no density at zero, so any value that it allows stands in for those rows.
        base = law.observed(y if law.is_count else np.where(crossed, y, _STAND_IN), is_observed)
        zero = law.at_zero(is_observed)
        crossing = self._crossing(crossed, law, odds, kind)
        kept = -np.expm1(zero.value)  # 1 - f(0)
        odds_of_zero = np.exp(zero.value) / kept  # r
        added_score = [odds_of_zero * slope for slope in zero.score]

        def if_crossed(values: Floats) -> Floats:
            return np.where(crossed, values, 0.0)

        value = crossing.value + if_crossed(base.value - np.log(kept))
        score = list(crossing.score)
        for j in range(law.n_parameters):
            score[j] = score[j] + if_crossed(base.score[j] + added_score[j])
        if not kind:
            return Derivatives(value, score, {})

        pairs = combinations_with_replacement(range(law.n_parameters + 1), 2)
        entries = dict.fromkeys(pairs, np.zeros(len(y))) | crossing.curvature
        chance = self._crossing_chance(law, odds)
        for (j, k), entry in (base.curvature if is_observed else law.expected()).items():
            lost = added_score[j] * zero.score[k] / kept
            if is_observed:
                truncated = if_crossed(entry + odds_of_zero * zero.curvature[j, k] - lost)
            else:
                truncated = chance * (entry / kept - lost)
            entries[j, k] = entries[j, k] + truncated
        return Derivatives(value, score, entries)


class RateHurdle(Hurdle):
    """A hurdle for counts over an exposure t, which the first event to occur crosses.

    With f(0; m) the base's probability of a zero at the mean m,

        P(y > 0) = 1 - f(0; t exp(z'g)).

    So the second linear predictor is a log rate, and not a log odds. For the Poisson this is a
    complementary log-log regression with log t as its offset. Where both parts have the same rate,
    the model is the base itself, at every exposure.
    """

    _takes_amounts = False

    @property
    def ratio_name(self) -> str:
        return "Rate ratio"

    def _second_part(self, odds: str) -> str:
        return "Log rate of a first event, per unit of exposure"

    def _main_expression(self, algebra: Algebra) -> Expression:
        rate = algebra.inverse_link("log", algebra.predictors[1]) + LEAST_MEAN
        return self._positive_expression(algebra, rate)

    def _first_odds(self, zeros: float, by_chance: float) -> float:
        return math.log(-math.log(np.clip(zeros, 1e-6, 1 - 1e-6)))

    def _crossing_chance(self, law: Law, odds: Floats) -> Floats:
        return -np.expm1(law.at(odds).at_zero(False).value)

    def _crossing(self, crossed: Mask, law: Law, odds: Floats, kind: int) -> Derivatives:
        """With l = log f(0), a zero has the log-likelihood l, and any other log(1 - exp(l))."""
        zero = law.at(odds).at_zero(kind == Curvature.OBSERVED)
        chance = -np.expm1(zero.value)
        odds_of_zero = np.exp(zero.value) / chance
        value = np.where(crossed, np.log(chance), zero.value)
        slope = np.where(crossed, -odds_of_zero, 1.0)  # of the log-likelihood in l

        # The law's mean is here the hurdle's, which comes last. Any shape is shared.
        places = [law.n_parameters, 1][: law.n_parameters]
        score = [np.zeros(len(odds))] * (law.n_parameters + 1)
        for place, of_zero in zip(places, zero.score, strict=True):
            score[place] = slope * of_zero

        entries = {}
        for j, k in combinations_with_replacement(range(law.n_parameters), 2):
            information = odds_of_zero * zero.score[j] * zero.score[k]
            if kind == Curvature.OBSERVED:
                information = np.where(crossed, information / chance, 0.0)
                information += slope * zero.curvature[j, k]
            entries[min(places[j], places[k]), max(places[j], places[k])] = information
        return Derivatives(value, score, entries)
