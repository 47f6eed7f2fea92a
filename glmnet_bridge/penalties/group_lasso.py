"""The group lasso with a ridge: Σ_g (2 l1_g ‖β_g‖ + l2_g ‖β_g‖²), where ‖·‖ is the Euclidean norm.

The norm has a kink only where all of β_g is zero, so a group enters or leaves whole. It stays at
zero while its score has ‖s_g‖ ≤ l1_g. See Yuan and Lin (2006), "Model selection and estimation in
regression with grouped variables", JRSS B 68.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.penalties.elastic_net import ElasticNet


@dataclass(frozen=True, eq=False)
class GroupLasso(ElasticNet):
    """An elastic net whose coefficients have `groups`, within which `l1` and `l2` do not vary.

    Its bounds are infinite, or else both zero for a coefficient that takes no part.
    """

    groups: Indices

    def value(self, params: Floats) -> float:
        squares = params * params
        lasso = np.sqrt(self._totals(self.l1**2 * squares)).sum()
        return float(2 * lasso + self.l2.dot(squares))

    def change(self, start: Floats, end: Floats) -> float:
        # ‖b‖ - ‖a‖ = Σ (bⱼ² - aⱼ²) / (‖b‖ + ‖a‖), which does not cancel.
        squares = (end - start) * (end + start)
        lengths = self.magnitudes(start) + self.magnitudes(end)
        shares = np.divide(squares, lengths, np.zeros(len(squares)), where=lengths > 0)
        return float(2 * self.l1.dot(shares) + self.l2.dot(squares))

    def magnitudes(self, values: Floats) -> Floats:
        """Return for each coefficient the norm of its group's `values`."""
        squares = np.where(self.lower < self.upper, values * values, 0.0)
        return np.sqrt(self._totals(squares))[self.groups]

    def entry_lambdas(self, scores: Floats) -> Floats:
        return self.magnitudes(scores) * self._entry_rates[0]

    def safe_scores(self) -> Floats:
        # One coefficient's score says nothing of its group's.
        is_alone = self._totals(self.lower < self.upper)[self.groups] <= 1
        return np.where(is_alone | (self.lower == self.upper), super().safe_scores(), 0.0)

    def completed(self, chosen: Mask) -> Mask:
        return self._totals(chosen)[self.groups] > 0

    def among(self, chosen: Mask) -> Self:
        groups = np.unique(self.groups[chosen], return_inverse=True)[1]
        return replace(super().among(chosen), groups=groups)

    def _totals(self, values: Floats | Mask) -> Floats:
        return np.asarray(np.bincount(self.groups.ravel(), values.ravel()), np.float64)
