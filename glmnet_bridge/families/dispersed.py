"""Families whose dispersion has a linear predictor of its own, beside the mean's.

The linear predictors are g(μ), the log of the law's dispersion parameter, and any third parameter
that is estimated. The fitters' deviance is minus twice the log-likelihood.

To add such a family, write its `Law`, subclass `Dispersed` with the same `name`, and export that
from `__init__.py`. `beta.py` is an example.

Reference: Rigby and Stasinopoulos (2005), Generalized additive models for location, scale and
shape.
"""

import copy
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.families.base import Family
from glmnet_bridge.families.distributions import RowDistribution
from glmnet_bridge.families.exponential import CompiledFamily
from glmnet_bridge.families.laws import DISPERSION, Derivatives, Law, weighted_terms
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.families.wording import Explained, Section
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature


class Dispersed(PartedFamily):
    """The `Law` of the same name, with a linear predictor for its dispersion."""

    has_row_distribution = True
    dispersion_predictor = 1
    #: Those of the rows in hand, in a copy from `given_sizes`.
    _sizes: Floats | None = None

    def __init__(self, link: str | Link | None = None, third: float | None = None) -> None:
        """`third` is the value of the law's third parameter, if that is given."""
        super().__init__(link)
        law = self._law_type = Law.named(self.name)
        law.check_settings(self.link, third)
        self._third = third
        self.models_counts = law.is_count
        self.mean_range = law.mean_range
        self.support_text = law.support_text
        self.predictors = ("mean", DISPERSION, *self.constant_predictors(None))

    def constructor_arguments(self) -> dict[str, Any]:
        return {}

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link, **self.constructor_arguments())

    def scores_like(self, other: Family) -> bool:
        """Probabilities can be set beside probabilities, and densities beside densities."""
        if self.models_counts and other.zero_part_argument:
            return other.models_counts
        return isinstance(other, Dispersed) and self.likelihood_measure == other.likelihood_measure

    @property
    def likelihood_measure(self) -> str:
        return self._law_type.measure()

    @property
    def display_name(self) -> str:
        return self.name if self._third is None else f"{self.name}({self._third:g})"

    # The linear predictors

    @property
    def mean_follows_link(self) -> bool:
        return True

    def constant_predictors(self, classes: tuple[Hashable, ...] | None) -> tuple[str, ...]:
        name = self._law_type.third_name
        return (f"log_{name}",) if name and self._third is None else ()

    def start(self, mean: float, variance: float) -> list[float]:
        low, high = self.mean_range
        if not low < mean < high:
            mean = float(np.clip(mean, low + 1e-3, high - 1e-3))
        eta = np.zeros((1, len(self.predictors)))
        eta[0, 0] = self.link(mean)
        eta[0, 2:] = self._law_type.first_log_third
        eta[0, 1] = self._law(eta).log_dispersion_for(variance)
        return eta[0].tolist()

    def eta_scales(self, eta: Floats) -> Floats:
        scales = np.ones(eta.shape)
        scales[:, 0] = self._law(eta).eta_scale
        return scales

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        """Give a unit of the mean's output, and of the dispersion's, the same information."""
        information = curvatures()
        gain = np.ones(len(self.predictors))
        if self.link.has_units:
            gain[0] = np.sqrt(information[1] / information[0])
            return np.diag(gain), float(information[1])
        gain[1] = np.clip(np.sqrt(information[0] / information[1]), 0.5, 2)
        return np.diag(gain), float(information[0])

    def mean_gradients(
        self, eta: Floats, weights: Floats, pull_back: Callable[[Floats], Floats]
    ) -> Floats:
        slopes = np.zeros(eta.shape)
        slopes[:, 0] = weights * self.link.inverse_derivative(eta[:, 0])
        return pull_back(slopes)[None]

    # The rows

    def supports_response(self, y: Floats) -> Mask:
        return self._law_type.supports(y)

    def objection_to(self, y: Array, sizes: Floats | None) -> str | None:
        if self.has_residual_variance and len(y) > 1 and not np.ptp(y):
            return "needs a response that varies, since a constant has no dispersion"
        return None

    def limit_sides(self, y: Array) -> Floats:
        low, high = self.mean_range
        return 1.0 * (y == high) - (y == low)

    @property
    def has_residual_variance(self) -> bool:
        return not self.models_counts and self.response_kind == "numeric"

    @property
    def has_incidental_bias(self) -> bool:
        """Absorbed effects take up some of the variation from which the dispersion is estimated."""
        return True

    def given_sizes(self, sizes: Floats | None) -> Self:
        if sizes is None or not self._law_type.reads_sizes:
            return self
        sized = copy.copy(self)
        vars(sized)["_sizes"] = sizes
        return sized

    def _law(self, eta: Floats) -> Law:
        first, log_dispersion, *third = np.asarray(eta.T, np.float64, order="C")
        third_value = third[0] if third else self._third
        return self._law_type(self.link, first, log_dispersion, third_value, self._sizes)

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        with np.errstate(all="ignore"):  # a line search may try any linear predictor
            law = self._law(eta)
            terms = law.observed(np.ascontiguousarray(y, np.float64), kind == Curvature.OBSERVED)
            if kind != Curvature.OBSERVED:
                terms = terms._replace(curvature=law.expected() if kind else {})
            return self._weighted(terms, weights)

    @property
    def has_estimating_terms(self) -> bool:
        is_observed_in_full = self.response_kind in ("numeric", "binomial")
        return is_observed_in_full and self._law_type.is_fitted_by_equations(self.link)

    def estimating_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int
    ) -> RowTerms[RowCurvature]:
        with np.errstate(all="ignore"):
            y = np.ascontiguousarray(y, np.float64)
            return self._weighted(self._law(eta).equations(y, kind == Curvature.OBSERVED), weights)

    def _weighted(self, terms: Derivatives, weights: Floats | None) -> RowTerms[RowCurvature]:
        if weights is not None and self._sizes is not None:
            weights = weights / self._sizes  # the rest only repeat the rows
        return weighted_terms(terms, weights, range(len(self.predictors)))

    @property
    def has_divergence_at_dispersion(self) -> bool:
        return True

    def kl_by_row(self, y: Array, eta: Floats, weights: Floats) -> Floats:
        with np.errstate(all="ignore"):  # as at the limit of a coefficient that drifts
            divergences = self._law(eta).kl(y)
        return divergences * (weights if self._sizes is None else weights / self._sizes)

    def response_variance(self, eta: Floats) -> Floats:
        """Return the variance of each row's response."""
        return self._law(eta).variance

    def pearson_residuals(self, y: Floats, eta: Floats) -> Floats:
        return (y - self.mean(eta)) / np.sqrt(self.response_variance(eta))

    def distribution(self, eta: Floats, precision: Floats) -> RowDistribution:
        return self.given_sizes(precision)._law(eta).distribution()

    def count_chances(self, eta: Floats, n_counts: int) -> Iterator[Floats]:
        law = self._law(eta)
        for count in range(n_counts):
            yield np.exp(law.observed(np.full(len(eta), float(count)), False).value)

    # Wording

    @property
    def dispersion_name(self) -> str | None:
        return self._law_type.dispersion_name

    @property
    def simpler_name(self) -> str | None:
        return self._law_type.simpler_name

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        sections = [
            Section("Mean", np.flatnonzero(owners == 0)),
            self._law_type.dispersion_section(np.flatnonzero(owners == 1)),
        ]
        if len(of_third := np.flatnonzero(owners > 1)):
            title = f"Log of the {self._law_type.third_name}"
            sections.append(Section(title, of_third, has_ratios=False))
        return sections

    def coefficient_notes(self, params: Floats) -> list[str]:
        return self._law_type.variance_notes()

    def explain_limits(self, limits: Mapping[str, float]) -> Explained:
        return self._law_type.explain_limits(limits)


class WithDispersion(Dispersed):
    """What ``dispersion=`` makes of the family of one mean that is named `base`."""

    def __init__(
        self, link: str | Link | None = None, *, base: str, power: float | None = None
    ) -> None:
        self.name = base
        super().__init__(link, power)

    def constructor_arguments(self) -> dict[str, Any]:
        return {"base": self.name, "power": self._third}


def with_dispersion(family: Family, predictors: Collection[str]) -> Family:
    """Return what a family becomes when further linear `predictors` have these names.

    One that has no dispersion stays as it is, for the table of conflicts to refuse.
    """
    if family.dispersion_predictor is not None:
        return family
    if DISPERSION not in predictors or not takes_dispersion(family):
        return family
    settings = family.constructor_arguments()
    if settings.get("theta") is not None:
        raise ValueError("dispersion= models theta, so leave the family's theta out.")
    return WithDispersion(family.link, base=family.name, power=settings.get("var_power"))


def takes_dispersion(family: Family) -> bool:
    """Say whether a family has a dispersion that a linear predictor can describe."""
    if family.dispersion_predictor is not None:
        return True
    # A user's own family may have any name, but has no twin in the core.
    names = {law.name for law in Law.every() if law.dispersion_name}
    return isinstance(family, CompiledFamily) and family.name in names
