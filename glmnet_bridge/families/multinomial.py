"""The multinomial: a linear predictor for each class, under the softmax.

With pₖ = exp(ηₖ) / Σ exp(ηⱼ), and e the indicator of the class observed,

    deviance  -2 log(eᵀp),    score  e - p,    curvature  diag(p) - ppᵀ.

Adding one number to all the predictors changes nothing, so a GLM holds one of them at zero.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.errors import DataError, listed, suggestion
from glmnet_bridge.families.algebra import Algebra, Expression
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.families.classes import Classes
from glmnet_bridge.families.links import Link
from glmnet_bridge.families.wording import Section
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import RowCurvature


class Multinomial(Classes):
    """Classes without an order. A row's mean is its probability of each.

    There can be up to 1,000 classes. A fit's ``tidy()``, ``conf_int()`` and ``cov_params()`` are
    indexed by class and then by coefficient. A path has coefficients for every class, and its
    intercepts sum to zero.

    Parameters
    ----------
    link : "logit", optional
    reference : optional
        The class against which a GLM models the others' log odds. The default is the first.
    classes : tuple, optional
        A fit takes them from the response. Responses are coded by their positions here.

    Examples
    --------
    >>> from glmnet_bridge.families import Multinomial
    >>> Multinomial().unit_deviance([0, 2], [[0.5, 0.3, 0.2], [0.5, 0.3, 0.2]]).round(3)
    array([1.386, 3.219])
    """

    name = "multinomial"
    has_reference_class = True
    default_link = "logit"

    def __init__(
        self,
        link: str | Link | None = None,
        *,
        reference: Hashable = None,
        classes: tuple[Hashable, ...] = (),
    ) -> None:
        if link not in (None, "logit", Link("logit")):
            raise ValueError("A multinomial has only the logit link, so would ignore link=.")
        super().__init__(link)
        self.reference = reference
        self.predictors = tuple(classes)

    def mean(self, eta: Array) -> Array:
        """Return the probabilities of the classes, along the last axis."""
        _, exponentials, total = _shifted_exponentials(eta)
        return exponentials / total

    def mean_expression(self, algebra: Algebra) -> Expression:
        return algebra.probabilities()

    @property
    def chosen_reference(self) -> Hashable:
        return self.reference

    @property
    def ratio_name(self) -> str:
        return f"Odds ratio against {self.predictors[self.held_predictor]}"

    def coefficient_sections(self, response: str, owners: Indices, odds: str) -> list[Section]:
        reference = self.predictors[self.held_predictor]
        runs = np.split(np.arange(len(owners)), len(self.free_predictors))
        return [
            Section(f"{odds} of {response} = {self.predictors[k]} against {reference}", rows)
            for k, rows in zip(self.free_predictors, runs, strict=True)
        ]

    def constructor_arguments(self) -> dict[str, Any]:
        return {"reference": self.reference, "classes": self.predictors}

    def with_link(self, link: str | Link) -> Self:
        return type(self)(link, **self.constructor_arguments())

    def same_deviance(self, other: Family) -> bool:
        return isinstance(other, Multinomial)

    @property
    def held_predictor(self) -> int:
        return 0 if self.reference is None else self.predictors.index(self.reference)

    def coefficient_names(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(
            f"{self.predictors[k]}:{name}" for k in self.free_predictors for name in columns
        )

    def natural_units(
        self, curvatures: Callable[[], Floats], weight: float, null_deviance: float
    ) -> tuple[Floats, float]:
        from scipy.linalg import helmert

        # These treat all classes alike, and for two they give plain log odds.
        contrasts = helmert(len(self.predictors)) / math.sqrt(2)
        return contrasts - contrasts[:, [self.held_predictor]], weight

    @property
    def outcome_labels(self) -> tuple[Hashable, ...]:
        return self.predictors

    def for_response(self, name: str, classes: tuple[Hashable, ...] | None) -> Self:
        reference = self.reference
        classes = classes or ()
        if reference is not None and not (
            pd.api.types.is_scalar(reference) and reference in classes
        ):
            raise DataError(
                f"reference={reference!r} is not a value of {name!r}, which has "
                f"{listed(classes)}.{suggestion(reference, classes)}"
            )
        if reference is not None:
            reference = classes[classes.index(reference)]  # the data's own label, of its own type
        return type(self)(reference=reference, classes=classes)

    def most_likely_class(self, eta: Floats) -> Indices:
        return eta.argmax(axis=-1)

    def starting_eta(self, totals: Totals) -> Floats:
        logs = np.log(np.maximum(totals.sums, totals.sums[totals.sums > 0].min() / 2))
        return logs - logs[self.held_predictor]

    @property
    def is_canonical(self) -> bool:
        return True

    @property
    def separation_kind(self) -> Literal["by rivals"]:
        return "by rivals"

    def row_terms(
        self, y: Array, eta: Array, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[RowCurvature]:
        with np.errstate(over="ignore", invalid="ignore"):  # as in a wild trial step
            shifted, score, total = _shifted_exponentials(eta)
            # Unless they are wanted, the probabilities are not worth a copy.
            curvature = SoftmaxCurvature(score / total if kind else score[:0], weights)
            observed = np.arange(len(y)), y.astype(np.intp, copy=False)
            # The other classes' share is summed, not taken from 1, so that it survives when tiny.
            of_observed = score[observed]
            score[observed] = 0
            others = score.sum(axis=-1)
            total_less_one = np.minimum(of_observed, others) + (np.maximum(of_observed, others) - 1)
            deviance = 2 * (np.log1p(total_less_one) - shifted[observed])
            score[observed] = -others
            score /= -total
            if weights is not None:
                deviance *= weights
                score *= weights[:, None]
        return RowTerms(deviance, score, curvature)

    def mean_gradients(
        self, eta: Floats, weights: Floats, pull_back: Callable[[Floats], Floats]
    ) -> Floats:
        means = self.mean(eta)
        gradients = []
        for code in range(means.shape[1] - 1):
            weighted = weights * means[:, code]  # ∂pₖ/∂ηⱼ = pₖ (δⱼₖ - pⱼ)
            slopes = means * -weighted[:, None]
            slopes[:, code] += weighted
            gradients.append(pull_back(slopes))
        return np.array([*gradients, -np.sum(gradients, axis=0)])  # the probabilities sum to 1

    def kl_by_row(self, y: Array, eta: Floats, weights: Floats) -> Floats:
        """The saturated model is certain of each row's class, so that term is the only one."""
        from scipy.special import log_softmax

        logs = log_softmax(eta, axis=1) if len(y) else eta
        return 0.0 - weights * logs[np.arange(len(y)), y]


def _shifted_exponentials(eta: Array) -> tuple[Array, Array, Array]:
    shifted = eta - eta.max(axis=-1, keepdims=True)
    exponentials = np.exp(shifted)
    return shifted, exponentials, exponentials.sum(axis=-1, keepdims=True)


@dataclass(frozen=True, eq=False)
class SoftmaxCurvature(RowCurvature):
    """A weight times diag(p) - p p', held as the probabilities p."""

    shares: Floats
    weights: Floats | None

    def entry(self, j: int, k: int) -> Floats:
        return self._weighted[:, j] * (self._complements[:, j] if j == k else -self.shares[:, k])

    def roots(self) -> Iterator[Floats]:
        # The Cholesky factor: each class in turn, against those after it.
        shares = np.maximum(self.shares, 1e-150)
        onwards = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]
        for k in range(shares.shape[1] - 1):
            root = -shares / onwards[:, k + 1, None]
            root[:, :k] = 0
            root[:, k] = 1
            size = shares[:, k] * onwards[:, k + 1] / onwards[:, k]
            yield root * np.sqrt(size if self.weights is None else size * self.weights)[:, None]

    def for_coordinates(self) -> tuple[Floats, Floats]:
        return np.ascontiguousarray(self._weighted.T), np.ascontiguousarray(self.shares.T)

    @cached_property
    def _weighted(self) -> Floats:
        return self.shares if self.weights is None else self.shares * self.weights[:, None]

    @cached_property
    def _complements(self) -> Floats:
        """The sum of the other classes' shares, which keeps its digits as one share nears 1."""
        sums = np.zeros_like(self.shares)
        for k in range(1, sums.shape[1]):
            sums[:, k] = sums[:, k - 1] + self.shares[:, k - 1]
        after = np.zeros(len(sums))
        for k in reversed(range(sums.shape[1])):
            sums[:, k] += after
            after += self.shares[:, k]
        return sums
