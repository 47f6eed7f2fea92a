"""The elastic net, within bounds."""

from dataclasses import dataclass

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
        return super().value(params) + 2 * float(self.l1.dot(np.abs(params)))

    def change(self, start: Floats, end: Floats) -> float:
        return super().change(start, end) + 2 * float(self.l1.dot(np.abs(end) - np.abs(start)))

    def proximal_terms(self) -> Floats:
        return np.array([self.l1, self.l2, self.lower, self.upper])

    def scaled(self, lam: float) -> "ElasticNet":
        return ElasticNet(lam * self.l1, lam * self.l2, self.lower, self.upper)

    def among(self, chosen: Mask) -> "ElasticNet":
        return ElasticNet(self.l1[chosen], self.l2[chosen], self.lower[chosen], self.upper[chosen])
