"""Responses with more zeros than their distribution gives: a mixture, or a hurdle.

Let f be the base distribution (`laws.py`), with l = log f(y) and score s in its own parameters, and
let π be the logistic function of the second linear predictor.

    zero-inflated (Lambert 1992)   P(0) = π + (1 - π) f(0)    P(y) = (1 - π) f(y)
    hurdle (Mullahy 1986)          P(0) = 1 - π               P(y) = π f(y) / (1 - f(0))

In the mixture, τ = P(structural zero | y) has the log odds logit(π) - l at y = 0, and is otherwise
zero. The scores are (1 - τ) s and τ - π. The information is what it would be if the kind of each
zero were known, less τ (1 - τ) vvᵀ with v = (s, -1) (Louis 1982).

In the hurdle, truncation adds -log(1 - f(0)) to l. With s₀ and C₀ the score and curvature of a zero
and r = f(0) / (1 - f(0)), that adds r s₀ to the score and r C₀ - r s₀s₀ᵀ / (1 - f(0)) to the
curvature.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from itertools import combinations_with_replacement
from typing import Any, ClassVar, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.errors import DataError, listed
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.families.distributions import RowDistribution, WithZeros
from glmnet_bridge.families.laws import (
    DISPERSION,
    CountLaw,
    Derivatives,
    Entries,
    Law,
    NegativeBinomialLaw,
    weighted_terms,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.families.wording import Explained, Section
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature

_LOGIT = Link("logit")
_LEAST_LOG_MEAN = -300.0
# An exported mean adds these, so that it never divides by zero.
_LEAST_MEAN = 1e-100
_LEAST_THETA = 1e-40
_STAND_IN = 0.5
_PLACES = (0, 2)  # of a law's two parameters among the linear predictors
_NO_INFLATION = (
    "the inflation goes to zero, since the {} predicts enough zeros. The count part is that of the "
    "fit without zero=, and the zero part has no estimates. Leave zero= out."
)
_LOGARITHMIC = (
    "theta goes to zero, and the intercept with it, so the positive counts follow a logarithmic "
    "series. The other coefficients and the fitted means hold."
)


class TwoPart(PartedFamily):
    """The distribution `base`, beside a logistic regression for its zeros.

    The linear predictors are the base's, the log odds, and the log of any dispersion parameter
    that is not given. That is a constant, unless the family `has_dispersion_formula`.
    """

    has_row_distribution = True
    zero_part_argument: str
    #: What the first linear predictor describes.
    _first_part: ClassVar[str]
    #: Whether the base may be a distribution of positive amounts, and not only of counts.
    _takes_amounts: ClassVar[bool] = False
    default_link = "log"

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        base: str,
        theta: float | None = None,
        has_dispersion_formula: bool = False,
    ) -> None:
        super().__init__(link)
        laws = Law.every()
        bases = [x.name for x in laws if x.is_count or (x.is_positive and self._takes_amounts)]
        if base not in bases:
            raise ValueError(
                f"{self.zero_part_argument}= needs a family among {listed(bases)}; got {base!r}."
            )
        law = self._law_type = Law.named(base)
        if law.is_count and self.link.name != "log":
            raise ValueError(
                f"With {self.zero_part_argument}=, counts need the log link. Leave link= out."
            )
        self.base = base
        self.theta = theta
        self.models_counts = law.is_count
        self.mean_range = law.mean_range
        self.name = f"{self.name} {base}"
        self.dispersion_predictor = 2 if has_dispersion_formula else None
        first = "count" if self.models_counts else "amount"
        last = (DISPERSION,) if has_dispersion_formula else self.constant_predictors(None)
        self.predictors = (first, self.zero_part_argument, *last)

    def mean(self, eta: Floats) -> Floats:
        """Return the mean of the response, zeros and all."""
        law = self._law(eta)
        return self._multiplier(law, eta[:, 1]) * law.mean

    def mean_of_part(self, eta: Floats, which: str) -> Floats:
        """Return one of the quantities that make up the mean, by statsmodels' name for it."""
        law = self._law(eta)
        if which == "mean-main":
            return law.mean
        if which == "prob-main":
            return self._chance_of_main(law, eta[:, 1])
        by_law = -np.expm1(law.at_zero(False).value)  # its probability of a positive response
        if which == "prob-zero":
            return 1 - self._multiplier(law, eta[:, 1]) * by_law
        # As a count's mean falls to zero, any positive count is 1.
        return np.divide(law.mean, by_law, out=np.ones(len(eta)), where=by_law > 0)

    @abstractmethod
    def _chance_of_main(self, law: Law, odds: Floats) -> Floats:
        """Return the probability that a response comes from the first part."""

    @abstractmethod
    def mean_expression(self, algebra: Algebra) -> Expression: ...

    def part_expression(self, algebra: Algebra, which: str) -> Expression:
        if which == "prob-main":
            return self._main_expression(algebra)
        if which == "prob-zero":
            return 1.0 - self._nonzero_expression(algebra)
        if which == "mean-main" or not self.models_counts:
            return algebra.inverse_link(self.link.name, algebra.predictors[0])
        mean = self._count_expression(algebra)
        return mean / self._positive_expression(algebra, mean)

    @abstractmethod
    def _main_expression(self, algebra: Algebra) -> Expression:
        """Write out `_chance_of_main`."""

    @abstractmethod
    def _nonzero_expression(self, algebra: Algebra) -> Expression:
        """Write out the probability of a positive response."""

    def _count_expression(self, algebra: Algebra) -> Expression:
        """Write out the base's mean count, kept above zero."""
        # Without the bound, ONNX Runtime gives NaN for this sum when η is far below zero.
        eta = algebra.at_least(algebra.predictors[0], _LEAST_LOG_MEAN)
        return algebra.inverse_link("log", eta) + _LEAST_MEAN

    def _positive_expression(self, algebra: Algebra, mean: Expression) -> Expression:
        """Write out the base's probability of a positive count, at some mean."""
        assert issubclass(self._law_type, CountLaw)
        dispersion = None if self.theta is None else algebra.constant(self.theta)
        if len(self.predictors) > 2:
            dispersion = algebra.inverse_link("log", algebra.predictors[2]) + _LEAST_THETA
        return self._law_type.positive_expression(algebra, mean, dispersion)

    @property
    def has_residual_variance(self) -> bool:
        return not self.models_counts

    @property
    def has_incidental_bias(self) -> bool:
        """Absorbed effects take up some of the variation from which a shape is estimated."""
        return len(self.predictors) > 2

    def response_variance(self, eta: Floats) -> Floats:
        """Return the variance of the response, zeros and all."""
        law = self._law(eta)
        share = self._multiplier(law, eta[:, 1])
        return share * (law.variance + (1 - share) * law.mean**2)

    def pearson_residuals(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.mean(eta)) / np.sqrt(self.response_variance(eta))

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        """Weights repeat rows here, so they do not change a row's distribution."""
        law = self._law(eta)
        return WithZeros(law.distribution(), self._multiplier(law, eta[:, 1]))

    def eta_scales(self, eta: Floats) -> Floats | None:
        if not self.link.has_units:
            return None
        scales = np.ones(eta.shape)
        scales[:, 0] = self._law(eta).eta_scale
        return scales

    def count_chances(self, eta: Floats, n_counts: int) -> Iterator[Floats]:
        law = self._law(eta)
        share = self._multiplier(law, eta[:, 1])
        yield 1 + share * np.expm1(law.at_zero(False).value)
        for count in range(1, n_counts):
            yield share * np.exp(law.observed(np.full(len(eta), float(count)), False).value)

    @property
    def ratio_name(self) -> str | None:
        ratio = "Rate ratio" if self.models_counts else "Ratio of means"
        return f"{ratio}, or odds ratio" if self.link.name == "log" else None

    @property
    def dispersion_name(self) -> str | None:
        return self._law_type.dispersion_name

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        is_dispersion = owners == self.dispersion_predictor
        return [
            Section(self._first_part, np.flatnonzero((owners != 1) & ~is_dispersion)),
            Section(self._second_part(odds), np.flatnonzero(owners == 1)),
            self._law_type.dispersion_section(np.flatnonzero(is_dispersion)),
        ]

    def coefficient_notes(self, params: Floats) -> list[str]:
        if self.dispersion_predictor is not None:
            return self._law_type.variance_notes()
        if not self.constant_predictors(None) or not 0 < (shape := np.exp(params[-1])) < np.inf:
            return []
        law = self._law_type
        return [
            f"The {law.name.replace('_', ' ')}'s variance is {law.variance_text}, with "
            f"{law.parameter_name()} = {shape:.6g}."
        ]

    def explain_limits(self, limits: Mapping[str, float]) -> Explained:
        reasons, names = map(list, self._law_type.explain_limits(limits))
        of_zeros = [name for name in limits if name.startswith("zero:")]
        has_no_slopes = all(math.isnan(limits[name]) for name in of_zeros[1:])
        if limits.get("zero:Intercept") == -math.inf and has_no_slopes:
            reasons.append(_NO_INFLATION.format(self.base))
            names += of_zeros
        if limits.get("log_theta") == math.inf:
            reasons.append(NegativeBinomialLaw.simpler_limit[1])
            names += ["log_theta"]
        if limits.get("log_theta") == -math.inf:
            reasons.append(_LOGARITHMIC)
            names += ["log_theta", "Intercept"]
        return Explained(reasons, names)

    def family_to_try(self, example: float) -> str:
        if example > 0:
            return self._law_type.beyond_hurdle
        return super().family_to_try(example)

    @abstractmethod
    def _second_part(self, odds: str) -> str:
        """Say what the second linear predictor is. `odds` is what to call log odds."""

    @abstractmethod
    def _multiplier(self, law: Law, odds: Floats) -> Floats:
        """Return the probability of any positive response, over what the law alone gives it."""

    @abstractmethod
    def _derivatives(self, y: Floats, law: Law, odds: Floats, kind: int) -> Derivatives:
        """Return the derivatives in the law's parameters and then, last, in the log odds."""

    @abstractmethod
    def _first_odds(self, zeros: float, by_chance: float) -> float:
        """Suit a share of `zeros`, where the law gives some `by_chance`."""

    @property
    def display_name(self) -> str:
        return self.name if self.theta is None else f"{self.name}({self.theta:.5g})"

    @property
    def support_text(self) -> str:  # type: ignore[override]
        if self.models_counts:
            return self._law_type.support_text
        highest = self.mean_range[1]
        return "a response of zero or more" + f", and below {highest:g}" * (highest < np.inf)

    def constructor_arguments(self) -> dict[str, Any]:
        settings = {"base": self.base, "theta": self.theta}
        if self.dispersion_predictor is None:
            return settings
        return settings | {"has_dispersion_formula": True}

    def same_deviance(self, other: Family) -> bool:
        if not (isinstance(other, TwoPart) and type(self) is type(other)):
            return False
        return (self.base, self.theta) == (other.base, other.theta)

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link, **self.constructor_arguments())

    def scores_like(self, other: Family) -> bool:
        if self.models_counts and other.dispersion_predictor is not None:
            return other.models_counts
        return isinstance(other, TwoPart) and self.models_counts == other.models_counts

    @property
    def likelihood_measure(self) -> str:
        return "counts" if self.models_counts else "amounts with zeros"

    def constant_predictors(self, classes: tuple[Hashable, ...] | None) -> tuple[str, ...]:
        is_estimated = self._law_type.dispersion_name is not None and self.theta is None
        if not is_estimated or self.dispersion_predictor is not None:
            return ()
        return ("log_theta" if self.models_counts else "log_shape",)

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        gain = np.eye(len(self.predictors))
        information = float(curvatures()[0])
        if not self.link.has_units:
            return gain, information
        gain[0, 0] = math.sqrt(weight / information)
        return gain, weight

    def supports_response(self, y: Floats) -> Mask:
        return (y == 0) | self._law_type.supports(y)

    def response_sums(self, y: Array, weights: Floats | None) -> Floats:
        weights = np.ones(len(y)) if weights is None else weights
        return np.array([weights @ y, weights @ (y > 0)])

    def starting_eta(self, totals: Totals) -> Floats:
        """Match the share of zeros and the mean of the rest, at a moderate dispersion."""
        total, positive = totals.sums
        mean = above_zero = total / positive if positive else 1.0
        level = np.zeros((1, len(self.predictors)))
        for _ in range(20):
            level[0, 0] = self.link(mean)
            by_chance = math.exp(self._law(level).at_zero(False).value[0])
            mean = above_zero * (1 - by_chance)
        if not self.models_counts:
            level[0, 2] = self._law(level).log_dispersion_for(mean**2)
        level[0, 1] = self._first_odds(1 - positive / totals.weight, by_chance)
        return level[0]

    def _law(self, eta: Floats) -> Law:
        given = None if self.theta is None else math.log(self.theta)
        first, _, *shape = np.asarray(eta.T, np.float64, order="C")
        return self._law_type(self.link, first, shape[0] if shape else given)

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        with np.errstate(all="ignore"):  # a line search may try any linear predictor
            law = self._law(eta)
            odds = np.asarray(eta[:, 1], np.float64)
            terms = self._derivatives(np.asarray(y, np.float64), law, odds, kind)
            # The linear predictors put the log odds before any shape, and the derivatives after it.
            return weighted_terms(terms, weights, [*_PLACES[: law.n_parameters], 1])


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
        return np.column_stack([np.maximum(eta[:, 0], _LEAST_LOG_MEAN), eta[:, 1:]])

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
        rate = algebra.inverse_link("log", algebra.predictors[1]) + _LEAST_MEAN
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


def with_zeros(family: Family, predictors: Collection[str]) -> Family:
    """Return what a family becomes when further linear `predictors` have these names."""
    kinds = [kind for kind in (ZeroInflated, Hurdle) if kind.zero_part_argument in predictors]
    if len(kinds) > 1:
        raise ValueError("Give zero= for a mixture or hurdle= for two separate parts, not both.")
    if not kinds:
        if isinstance(family, TwoPart):
            raise ValueError(f"Pass family={family.base!r} with {family.zero_part_argument}=.")
        return family
    kind = kinds[0]
    # A fit's own family may come back, for other rows whose exposure differs.
    base = family.base if isinstance(family, kind) else family.name
    theta = family.constructor_arguments().get("theta")
    if theta == math.inf:
        return kind(family.link, base="poisson")
    has_formula = family.dispersion_predictor is not None
    return kind(family.link, base=base, theta=theta, has_dispersion_formula=has_formula)
