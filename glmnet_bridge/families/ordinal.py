"""Ordered classes: one linear predictor, cut at thresholds (McCullagh 1980).

With F the inverse link and thresholds θ₁ < θ₂ < ...,

    P(Y = j) = F(θⱼ - η) - F(θⱼ₋₁ - η).

The linear predictors are a₁ = η - θ₁ and aₖ = log(θₖ - θₖ₋₁), so that

    θⱼ - η = -a₁ + exp(a₂) + ... + exp(aⱼ).

Predictor k moves all the ends from the k-th on, each by the same amount. So an entry (j, k) of the
curvature with j < k is the slope of the ends in aⱼ, times a sum that depends only on k. The core
returns those two factors, and the diagonal.

Such tables serve networks, paths and the expected information. Linear fits read only each row's own
two thresholds, through `likelihoods/thresholds.py`.
"""

from collections.abc import Callable, Hashable
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, check_choice
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.base import Family, Restated, Totals
from glmnet_bridge.families.classes import Classes
from glmnet_bridge.families.links import PROBABILITY_LINKS, Link
from glmnet_bridge.families.several import PartedFamily
from glmnet_bridge.families.wording import Section
from glmnet_bridge.likelihoods.base import Curvature, Likelihood, RowTerms
from glmnet_bridge.likelihoods.curvature import EntryCurvature, RowCurvature
from glmnet_bridge.likelihoods.thresholds import ThresholdRows

_MOST_CLASSES = 101  # effects take time in the square of their number, though the fit does not


class Ordinal(Classes, PartedFamily):
    """Ordered classes, with P(Y ≤ j) = g⁻¹(θⱼ − η). A row's mean is its probability of each.

    The first linear predictor is η − θ₁. The others are the logs of the gaps between thresholds,
    so no step of a solver can put those out of order.

    In a fit's `params`, the thresholds follow the coefficients, with names such as ``poor|fair``.
    Standard errors come from the observed information. The thresholds are never penalised, and a
    network's η is measured from the first. There can be up to 101 classes. Under the cauchit link,
    estimates differ slightly from those of R's ``clm`` and ``polr``, whose outer thresholds are
    large numbers and not infinite.

    Parameters
    ----------
    link : {"logit", "probit", "cloglog", "loglog", "cauchit"}, default "logit"
    classes : tuple, optional
        A fit takes them from the response. Responses are coded by their positions here.

    Examples
    --------
    >>> import numpy as np
    >>> from glmnet_bridge.families import Ordinal
    >>> Ordinal(classes=("low", "middle", "high")).mean(np.zeros((1, 2))).round(3)
    array([[0.5  , 0.231, 0.269]])
    """

    name = "ordinal"
    has_thresholds = True
    default_link = "logit"

    def __init__(
        self, link: str | Link | None = None, *, classes: tuple[Hashable, ...] = ()
    ) -> None:
        super().__init__(link)
        check_choice("An ordinal model's link", self.link.name, PROBABILITY_LINKS)
        self.classes = tuple(classes)
        self.predictors = ("linear", *self.constant_predictors(self.classes))

    def mean(self, eta: Floats) -> Floats:
        """Return the probabilities of the classes, as columns."""
        ends = _ends(eta)[0]
        below = np.diff(self.link.inverse(ends), axis=0, prepend=0.0, append=1.0)
        above = -np.diff(np.exp(self.link.log_complement(ends)), axis=0, append=0.0)
        np.copyto(below[1:], above, where=ends > 0)  # the smaller tails keep their digits
        return below.T

    def mean_expression(self, algebra: Algebra) -> Expression:
        first, *log_gaps = algebra.predictors
        thresholds = accumulate(map(algebra.exp, log_gaps), initial=algebra.constant(0.0))
        below = [algebra.inverse_link(self.link.name, end - first) for end in thresholds]
        cumulative = [algebra.constant(0.0), *below, algebra.constant(1.0)]
        return algebra.side_by_side([high - low for low, high in pairwise(cumulative)])

    @property
    def latent_variance(self) -> float:
        return self._latent_variance_of_link()

    @property
    def ratio_name(self) -> str | None:
        return "Odds ratio of a higher class" if self.link.name == "logit" else None

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        slopes, thresholds = np.split(np.arange(len(owners)), [len(owners) - len(self.predictors)])
        equation = f"{self.link.name} P({response} <= j) = threshold - linear predictor"
        return [
            Section(f"Coefficients: a positive one favours higher classes of {response}", slopes),
            Section(f"Thresholds: {equation}", thresholds, has_ratios=False),
        ]

    def limit_sides(self, y: Array) -> Floats:
        return 1.0 * (y == len(self.classes) - 1) - (y == 0)

    def constructor_arguments(self) -> dict[str, Any]:
        return {"classes": self.classes}

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link, classes=self.classes)

    def same_deviance(self, other: Family) -> bool:
        return isinstance(other, Ordinal)

    @property
    def outcome_labels(self) -> tuple[Hashable, ...]:
        return self.classes

    def for_response(self, name: str, classes: tuple[Hashable, ...] | None) -> Self:
        if len(classes := classes or ()) > _MOST_CLASSES:
            raise DataError(
                f"The response {name!r} has {len(classes):,} values, and an ordinal model's limit "
                f"is {_MOST_CLASSES}. Put them in bands, or pass family='gaussian'."
            )
        return type(self)(self.link, classes=classes)

    def constant_predictors(self, classes: tuple[Hashable, ...] | None) -> tuple[str, ...]:
        return tuple(f"log width of {each}" for each in (classes or ())[1:-1])

    @property
    def threshold_names(self) -> tuple[str, ...]:
        return tuple(f"{below}|{above}" for below, above in pairwise(self.classes))

    def coefficient_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return *columns[1 : len(columns) + 1 - len(self.predictors)], *self.threshold_names

    def shown_coefficients(self, params: Floats) -> Restated:
        """Turn the intercept, slopes and log gaps into slopes and thresholds."""
        n_slopes = len(params) - len(self.predictors)
        gaps = np.exp(params[1 + n_slopes :])
        jacobian = np.eye(len(params), k=1)
        jacobian[n_slopes:, 0] = -1
        jacobian[n_slopes:, 1 + n_slopes :] = np.tri(len(gaps) + 1, len(gaps), -1) * gaps
        thresholds = np.concatenate([-params[:1], gaps]).cumsum()
        return Restated(np.concatenate([params[1 : 1 + n_slopes], thresholds]), jacobian)

    def most_likely_class(self, eta: Floats) -> Indices:
        return self.mean(eta).argmax(axis=1)

    def starting_eta(self, totals: Totals) -> Floats:
        counts = np.maximum(totals.sums, totals.sums[totals.sums > 0].min() / 2)
        thresholds = self.link(counts.cumsum()[:-1] / counts.sum())
        return np.concatenate([-thresholds[:1], np.log(thresholds[1:] - thresholds[:-1])])

    @property
    def joint_likelihood(self) -> Likelihood:
        return ThresholdRows(self, native.Link[self.link.name])

    @property
    def rough_kind(self) -> Curvature:
        """The observed one costs least, and is positive if the link's density is log-concave."""
        return Curvature.EXPECTED if self.link.name == "cauchit" else Curvature.OBSERVED

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats | RowCurvature]:
        table = np.ascontiguousarray(np.atleast_2d(eta.T), np.float64)
        count = len(table)
        link = native.Link[self.link.name]
        # The deviance, then for each predictor its score and the three parts of the curvature.
        out = np.empty((1 + count * (4 if kind else 1), len(y)))
        native.ordinal_terms(link, kind, np.ascontiguousarray(y, np.float64), weights, table, out)
        score, slopes, cross, diagonal = np.split(out[1:], count * np.arange(1, 4))
        if eta.ndim == 1:
            return RowTerms(out[0], score[0], diagonal.ravel())

        def entry(j: int, k: int) -> Floats:
            return diagonal[k] if j == k else slopes[j] * cross[k]

        return RowTerms(out[0], score.T, EntryCurvature(entry, count))

    def mean_gradients(
        self, eta: Floats, weights: Floats, pull_back: Callable[[Floats], Floats]
    ) -> Floats:
        ends, slopes = _ends(eta)
        cumulative = []
        for at, density in enumerate(weights * self.link.inverse_derivative(ends)):
            moved = np.zeros(slopes.shape)
            moved[: at + 1] = slopes[: at + 1] * density
            cumulative.append(pull_back(moved.T.reshape(eta.shape)))
        return np.diff(cumulative, axis=0, prepend=0.0, append=0.0)

    def kl_by_row(self, y: Array, eta: Floats, weights: Floats) -> Floats:
        """The saturated model is certain of each row's class, so that term is the only one."""
        from scipy.special import xlogy

        return -xlogy(weights, self.mean(eta)[np.arange(len(y)), y])


def _ends(eta: Floats) -> tuple[Floats, Floats]:
    """Return θⱼ − η for each threshold, and the slope of those that each predictor moves."""
    table = np.atleast_2d(eta.T)
    steps = np.vstack([-table[:1], np.exp(table[1:])])
    ends = np.cumsum(steps, axis=0)
    steps[0] = -1
    return ends, steps
