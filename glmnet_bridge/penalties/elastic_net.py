"""The elastic net within bounds: Σⱼ (2 l1ⱼ |βⱼ| + l2ⱼ βⱼ²), for lowerⱼ ≤ βⱼ ≤ upperⱼ.

The factor 2 puts it on the deviance's scale, so that l1ⱼ is the threshold for βⱼ's score. See Zou
and Hastie (2005), "Regularization and variable selection via the elastic net", JRSS B 67.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.penalties.base import Penalty


@dataclass(frozen=True, eq=False)
class ElasticNet(Penalty):
    """The weights of the lasso and the ridge, and the bounds, with one of each for each βⱼ."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats

    @property
    def quadratic(self) -> Floats:
        return self.l2

    def value(self, params: Floats) -> float:
        ridge = super().value(params) if self._has_ridge else 0.0
        return ridge + 2 * float(self.l1.dot(np.abs(params)))

    def change(self, start: Floats, end: Floats) -> float:
        ridge = super().change(start, end) if self._has_ridge else 0.0
        return ridge + 2 * float(self.l1.dot(np.abs(end) - np.abs(start)))

    def proximal_terms(self) -> Floats:
        return self._terms

    @cached_property
    def _terms(self) -> Floats:
        return np.array([self.l1, self.l2, self.lower, self.upper])

    @cached_property
    def _has_ridge(self) -> bool:
        return bool(np.count_nonzero(self.l2))

    def magnitudes(self, values: Floats) -> Floats:
        """Return for each coefficient the size of `values` that its lasso weight multiplies."""
        return np.abs(values)

    def entry_lambdas(self, scores: Floats) -> Floats:
        """Return the multiples of this penalty below which coefficients at zero would leave it."""
        upward, downward = self._entry_rates
        return np.maximum(scores * upward, scores * downward)

    @cached_property
    def _entry_rates(self) -> tuple[Floats, Floats]:
        """The entry λ of a score of 1, and less that of -1. A bound at zero bars its direction."""
        rate = 1 / np.maximum(self.l1, 1e-150)
        return rate * (self.upper > 0), -rate * (self.lower < 0)

    def safe_scores(self) -> Floats:
        """Return the sizes of score below which each coefficient surely stays at zero."""
        return np.where(self.lower < self.upper, self.l1, np.inf)

    def completed(self, chosen: Mask) -> Mask:
        """Return the `chosen` coefficients, with any others that can move only with them."""
        return chosen

    def scaled(self, lam: float) -> Self:
        """Return `lam` times this penalty, within the same bounds."""
        return replace(self, l1=lam * self.l1, l2=lam * self.l2)

    def among(self, chosen: Mask) -> Self:
        """Return the penalty on the `chosen` coefficients alone."""
        return replace(
            self,
            l1=self.l1[chosen],
            l2=self.l2[chosen],
            lower=self.lower[chosen],
            upper=self.upper[chosen],
        )
