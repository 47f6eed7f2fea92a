"""The elastic net within bounds: Σⱼ (2 l1ⱼ |βⱼ| + l2ⱼ βⱼ²), for lowerⱼ ≤ βⱼ ≤ upperⱼ.

The factor 2 puts it on the deviance's scale, so that l1ⱼ is the threshold for βⱼ's score. See Zou
and Hastie (2005), "Regularization and variable selection via the elastic net", JRSS B 67.
"""

from dataclasses import dataclass
from functools import cached_property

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

    def scaled(self, lam: float) -> "ElasticNet":
        """Return `lam` times this penalty, within the same bounds."""
        return ElasticNet(lam * self.l1, lam * self.l2, self.lower, self.upper)

    def among(self, chosen: Mask) -> "ElasticNet":
        """Return the penalty on the `chosen` coefficients alone."""
        return ElasticNet(self.l1[chosen], self.l2[chosen], self.lower[chosen], self.upper[chosen])
