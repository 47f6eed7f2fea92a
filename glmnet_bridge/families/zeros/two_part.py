"""What mixtures and hurdles share: a base distribution, and a linear predictor for its zeros."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.errors import listed
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.families.distributions import RowDistribution, WithZeros
from glmnet_bridge.families.laws import (
    DISPERSION,
    CountLaw,
    Derivatives,
    Law,
    NegativeBinomialLaw,
    weighted_terms,
)
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.families.wording import Explained, Section
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature

LEAST_LOG_MEAN = -300.0
# An exported mean adds these, so that it never divides by zero.
LEAST_MEAN = 1e-100
_LEAST_THETA = 1e-40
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
        eta = algebra.at_least(algebra.predictors[0], LEAST_LOG_MEAN)
        return algebra.inverse_link("log", eta) + LEAST_MEAN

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
