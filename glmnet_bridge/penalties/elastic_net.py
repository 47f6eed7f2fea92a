"""The elastic net, within bounds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.penalties.base import Penalty


@dataclass(frozen=True, eq=False)
class ElasticNet(Penalty):
    """The sum of 2 l1 |b| + l2 b², for b between `lower` and `upper`."""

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
        return ElasticNet(lam * self.l1, lam * self.l2, self.lower, self.upper)

    def among(self, chosen: Mask) -> "ElasticNet":
        return ElasticNet(self.l1[chosen], self.l2[chosen], self.lower[chosen], self.upper[chosen])
