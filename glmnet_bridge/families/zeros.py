"""Responses with more zeros than their distribution gives: a mixture, or a hurdle."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable
from itertools import combinations_with_replacement
from typing import Any, ClassVar, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Mask
from glmnet_bridge.errors import listed
from glmnet_bridge.families.base import Curvature, Family, RowTerms, Totals
from glmnet_bridge.families.curvature import EntryCurvature, RowCurvature
from glmnet_bridge.families.laws import (
    Derivatives,
    Entries,
    GammaLaw,
    Law,
    NegativeBinomialLaw,
    PoissonLaw,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.several import PartedFamily

_LAWS: dict[str, type[Law]] = {
    "poisson": PoissonLaw,
    "negative_binomial": NegativeBinomialLaw,
    "gamma": GammaLaw,
}
_LOGIT = Link("logit")
_LEAST_LOG_MEAN = -300.0
_PLACES = (0, 2)  # of a law's two parameters among the linear predictors


class TwoPart(PartedFamily):
    """The distribution `base`, beside a logistic regression for its zeros.

    The linear predictors are the base's, the log odds, and the log of any shape that is not given.
    """

    argument: ClassVar[str]
    _bases: ClassVar[tuple[str, ...]]
    _default_link = "log"
    _mean_range = (0.0, np.inf)

    def __init__(
        self, link: str | Link | None = None, *, base: str, theta: float | None = None
    ) -> None:
        super().__init__(link)
        if base not in self._bases:
            names = listed(self._bases)
            raise ValueError(f"{self.argument}= needs a family among {names}; got {base!r}.")
        if base != "gamma" and self.link.name != "log":
            raise ValueError(f"With {self.argument}=, counts need the log link. Leave link= out.")
        self.base, self.theta = base, theta
        self.name = f"{self.name} {base}"
        first = "count" if self._counts else "amount"
        self.predictors = (first, self.argument, *self._constants(None))

    def mean(self, eta: Floats) -> Floats:
        """Return the mean of the response, zeros and all."""
        law = self._law(eta)
        return self._multiplier(law, eta[:, 1]) * law.mean

    def _variance_of(self, eta: Floats) -> Floats:
        law = self._law(eta)
        share = self._multiplier(law, eta[:, 1])
        return share * (law.variance + (1 - share) * law.mean**2)

    def _chances(self, y: Floats, eta: Floats) -> tuple[Floats, Floats]:
        """Return the probability of exactly each response, and of one above it."""
        law = self._law(eta)
        share, frozen = self._multiplier(law, eta[:, 1]), law.frozen()
        above = share * frozen.sf(y)
        return np.where(y == 0, 1 - above, share * frozen.pmf(y) if self._counts else 0.0), above

    @abstractmethod
    def _multiplier(self, law: Law, odds: Floats) -> Floats:
        """Return the probability of any positive response, over what the law alone gives it."""

    @abstractmethod
    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        """Return them in the log odds last, after those in the law's parameters."""

    @abstractmethod
    def _first_odds(self, zeros: float, by_chance: float) -> float:
        """Suit a share of `zeros`, where the law gives some `by_chance`."""

    @property
    def _counts(self) -> bool:
        return self.base != "gamma"

    @property
    def _label(self) -> str:
        return self.name if self.theta is None else f"{self.name}({self.theta:.5g})"

    @property
    def _support(self) -> str:  # type: ignore[override]
        return "whole numbers of zero or more" if self._counts else "a response of zero or more"

    def _settings(self) -> dict[str, Any]:
        return {"base": self.base, "theta": self.theta}

    def _with_link(self, link: str | Link) -> Self:
        return type(self)(link, **self._settings())

    def _scores_like(self, other: Family) -> bool:
        return isinstance(other, TwoPart) and self._counts == other._counts

    def _constants(self, classes: tuple[Hashable, ...] | None) -> tuple[str, ...]:
        if self.base == "poisson" or self.theta is not None:
            return ()
        return ("log_theta" if self._counts else "log_shape",)

    def _units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        gain, information = np.eye(len(self.predictors)), float(curvatures()[0])
        if self.link.name == "log":
            return gain, information
        gain[0, 0] = math.sqrt(weight / information)
        return gain, weight

    def _supports(self, y: Floats) -> Mask:
        return (y >= 0) & ((y == np.rint(y)) | (not self._counts))

    def _response_sums(self, y: Array, weights: Floats | None) -> Floats:
        weights = np.ones(len(y)) if weights is None else weights
        return np.array([weights @ y, weights @ (y > 0)])

    def _level(self, totals: Totals) -> Floats:
        """Match the share of zeros and the mean of the rest, at a shape of 1."""
        total, positive = totals.sums
        mean = above_zero = total / positive if positive else 1.0
        level = np.zeros((1, len(self.predictors)))
        for _ in range(20):
            level[0, 0] = self.link(mean)
            by_chance = math.exp(self._law(level).at_zero(False).value[0])
            mean = above_zero * (1 - by_chance)
        level[0, 1] = self._first_odds(1 - positive / totals.weight, by_chance)
        return level[0]

    def _law(self, eta: Floats) -> Law:
        given = None if self.theta is None else math.log(self.theta)
        first, _, *shape = np.asarray(eta.T, np.float64, order="C")
        return _LAWS[self.base](self.link, first, shape[0] if shape else given)

    def _row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        with np.errstate(all="ignore"):  # a line search may try any linear predictor
            law, odds = self._law(eta), np.asarray(eta[:, 1], np.float64)
            value, score, entries = self._derivatives(np.asarray(y, np.float64), law, odds, kind)
            table = np.array([-2 * value, *score, *entries.values()])
            if not np.isfinite(table.sum()):
                is_infeasible = ~np.isfinite(table).all(axis=0)
                table[0, is_infeasible], table[1:, is_infeasible] = np.inf, 0.0
            if weights is not None:
                table[0, weights == 0] = 0
                table *= weights
        places = [*_PLACES[: law.size], 1]
        pairs = (tuple(sorted((places[j], places[k]))) for j, k in entries)
        by_pair = dict(zip(pairs, table[1 + len(score) :], strict=True))
        curvature = EntryCurvature(lambda j, k: by_pair[j, k], len(places))
        return RowTerms(table[0], table[1 + np.argsort(places)].T, curvature)


class ZeroInflated(TwoPart):
    """Each row is a structural zero, or else a count, which may be zero too."""

    name, argument = "zero-inflated", "zero"
    _bases = ("poisson", "negative_binomial")

    def _multiplier(self, law: Law, odds: Floats) -> Floats:
        return _LOGIT.inverse(-odds)

    def _first_odds(self, zeros: float, by_chance: float) -> float:
        return float(_LOGIT(np.clip((zeros - by_chance) / (1 - by_chance), 0.1, 0.99)))

    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        own = law.observed(y, kind == Curvature.OBSERVED)
        structural, spread = _LOGIT.inverse(odds), _LOGIT.inverse_derivative(odds)
        # The log odds that a row is a structural zero, now that its response is known.
        known = np.where(y == 0, odds - own.value, -np.inf)
        chance, counted = _LOGIT.inverse(known), _LOGIT.inverse(-known)
        value = _LOGIT.log_complement(odds) + np.where(
            known > 0, odds - _LOGIT.log_mean(known), own.value - _LOGIT.log_complement(known)
        )
        score = [*(counted * each for each in own.score), chance - structural]
        if kind == Curvature.OBSERVED:
            entries = _less_missing(own.curvature, counted, spread, own.score, chance * counted)
        elif kind == Curvature.EXPECTED:
            zero = law.at_zero(False)
            missing = structural * _LOGIT.inverse(zero.value - odds)
            entries = _less_missing(
                law.expected(), _LOGIT.inverse(-odds), spread, zero.score, missing
            )
        return Derivatives(value, score, entries if kind else {})


def _less_missing(
    own: Entries, counted: Floats, spread: Floats, score: list[Floats], missing: Floats
) -> Entries:
    """Take from the information of known kinds of zero what is `missing` for not knowing them."""
    last, lost = len(score), [missing * each for each in score]
    entries = {(j, k): counted * each - lost[j] * score[k] for (j, k), each in own.items()}
    return (
        entries
        | {(j, last): each for j, each in enumerate(lost)}
        | {(last, last): spread - missing}
    )


class Hurdle(TwoPart):
    """Each row is zero, or else is drawn from the distribution without its zeros."""

    name, argument = "hurdle", "hurdle"
    _bases: ClassVar[tuple[str, ...]] = ("poisson", "negative_binomial", "gamma")

    def mean(self, eta: Floats) -> Floats:
        """Return the mean of the response, zeros and all."""
        if self._counts:  # a truncated mean tends to 1, but is 0 / 0 if the law's underflows
            eta = np.column_stack([np.maximum(eta[:, 0], _LEAST_LOG_MEAN), eta[:, 1:]])
        return super().mean(eta)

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
        score = [*np.zeros((law.size, len(odds))), crossed - _LOGIT.inverse(odds)]
        return Derivatives(value, score, {(law.size, law.size): _LOGIT.inverse_derivative(odds)})

    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        is_observed, crossed = kind == Curvature.OBSERVED, y > 0
        own, zero = law.observed(y, is_observed), law.at_zero(is_observed)
        crossing = self._crossing(crossed, law, odds, kind)
        kept = -np.expm1(zero.value)
        cut = np.exp(zero.value) / kept  # the odds of the zeros that truncation removes
        pulls = [cut * each for each in zero.score]

        def if_crossed(values: Floats) -> Floats:
            return np.where(crossed, values, 0.0)

        value = crossing.value + if_crossed(own.value - np.log(kept))
        score = list(crossing.score)
        for j in range(law.size):
            score[j] = score[j] + if_crossed(own.score[j] + pulls[j])
        if not kind:
            return Derivatives(value, score, {})

        pairs = combinations_with_replacement(range(law.size + 1), 2)
        entries = dict.fromkeys(pairs, np.zeros(len(y))) | crossing.curvature
        chance = self._crossing_chance(law, odds)
        for (j, k), each in (own.curvature if is_observed else law.expected()).items():
            lost = pulls[j] * zero.score[k] / kept
            if is_observed:
                truncated = if_crossed(each + cut * zero.curvature[j, k] - lost)
            else:
                truncated = chance * (each / kept - lost)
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

    _bases = ("poisson", "negative_binomial")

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
        places = [law.size, 1][: law.size]
        score = [np.zeros(len(odds))] * (law.size + 1)
        for place, each in zip(places, zero.score, strict=True):
            score[place] = slope * each

        entries = {}
        for j, k in combinations_with_replacement(range(law.size), 2):
            information = odds_of_zero * zero.score[j] * zero.score[k]
            if kind == Curvature.OBSERVED:
                information = np.where(crossed, information / chance, 0.0)
                information += slope * zero.curvature[j, k]
            entries[min(places[j], places[k]), max(places[j], places[k])] = information
        return Derivatives(value, score, entries)


def with_zeros(
    family: Family, zero: str | None, hurdle: str | None
) -> tuple[Family, dict[str, str]]:
    """Return the family that these arguments make of another, and its second formula by name."""
    if zero is not None and hurdle is not None:
        raise ValueError("Give zero= for a mixture or hurdle= for two separate parts, not both.")
    if (text := hurdle if zero is None else zero) is None:
        if isinstance(family, TwoPart):
            raise ValueError(f"Pass family={family.base!r} with {family.argument}=.")
        return family, {}
    kind, theta = Hurdle if zero is None else ZeroInflated, family._settings().get("theta")
    if isinstance(family, kind):  # as from another fit, whose exposure may differ
        return kind(family.link, **family._settings()), {kind.argument: text}
    base, theta = ("poisson", None) if theta == math.inf else (family.name, theta)
    return kind(family.link, base=base, theta=theta), {kind.argument: text}
