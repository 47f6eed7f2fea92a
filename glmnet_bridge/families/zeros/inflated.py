"""The zero-inflated mixture (Lambert 1992), in the notation of `__init__.py`.

    P(0) = π + (1 - π) f(0)    P(y) = (1 - π) f(y)

The chance τ = P(structural zero | y) has the log odds logit(π) - l at y = 0, and is otherwise
zero. The scores are (1 - τ) s and τ - π. The information is what it would be if the kind of each
zero were known, less τ (1 - τ) vvᵀ with v = (s, -1) (Louis 1982).
"""

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.laws import (
    Derivatives,
    Entries,
    Law,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.zeros.two_part import TwoPart
from glmnet_bridge.likelihoods.base import Curvature

_LOGIT = Link("logit")


class ZeroInflated(TwoPart):
    """Each row is a structural zero, or else a count, which may be zero too."""

    name = "zero-inflated"
    zero_part_argument = "zero"
    _first_part = "Counts, of rows that are not structural zeros"

    def mean_expression(self, algebra: Algebra) -> Expression:
        return self._main_expression(algebra) * self.part_expression(algebra, "mean-main")

    def _main_expression(self, algebra: Algebra) -> Expression:
        return algebra.inverse_link("logit", -algebra.predictors[1])

    def _nonzero_expression(self, algebra: Algebra) -> Expression:
        by_law = self._positive_expression(algebra, self._count_expression(algebra))
        return self._main_expression(algebra) * by_law

    def limit_sides(self, y: Array) -> Floats:
        return -1.0 * (y == 0)

    def _second_part(self, odds: str) -> str:
        return f"{odds} of a structural zero"

    def _multiplier(self, law: Law, odds: Floats) -> Floats:
        return _LOGIT.inverse(-odds)

    def _chance_of_main(self, law: Law, odds: Floats) -> Floats:
        return self._multiplier(law, odds)

    def _first_odds(self, zeros: float, by_chance: float) -> float:
        return float(_LOGIT(np.clip((zeros - by_chance) / (1 - by_chance), 0.1, 0.99)))

    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        base = law.observed(y, kind == Curvature.OBSERVED)
        prior = _LOGIT.inverse(odds)  # π
        prior_variance = _LOGIT.inverse_derivative(odds)
        posterior_odds = np.where(y == 0, odds - base.value, -np.inf)
        posterior = _LOGIT.inverse(posterior_odds)  # τ
        of_count = _LOGIT.inverse(-posterior_odds)  # 1 - τ, with its own digits
        # Two forms of log(exp(odds) + f), each from the greater term.
        value = _LOGIT.log_complement(odds) + np.where(
            posterior_odds > 0,
            odds - _LOGIT.log_mean(posterior_odds),
            base.value - _LOGIT.log_complement(posterior_odds),
        )
        score = [*(of_count * slope for slope in base.score), posterior - prior]
        entries: Entries = {}
        if kind == Curvature.OBSERVED:
            missing = posterior * of_count
            entries = _less_missing(base.curvature, of_count, prior_variance, base.score, missing)
        elif kind == Curvature.EXPECTED:
            zero = law.at_zero(False)
            missing = prior * _LOGIT.inverse(zero.value - odds)  # P(0) τ (1 - τ)
            of_count = _LOGIT.inverse(-odds)
            entries = _less_missing(law.expected(), of_count, prior_variance, zero.score, missing)
        return Derivatives(value, score, entries)


def _less_missing(
    base: Entries, of_count: Floats, prior_variance: Floats, score: list[Floats], missing: Floats
) -> Entries:
    """Return the information if the kinds of zero were known, less `missing` times vvᵀ."""
    last = len(score)
    lost = [missing * slope for slope in score]
    entries = {(j, k): of_count * entry - lost[j] * score[k] for (j, k), entry in base.items()}
    entries |= {(j, last): lost[j] for j in range(last)}
    entries[last, last] = prior_variance - missing
    return entries
