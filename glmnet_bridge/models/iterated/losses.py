"""The deviance of a network's outputs: one mean under a family, or classes under the softmax."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families import Family
from glmnet_bridge.families.multinomial import softmax, softmax_terms


@dataclass(frozen=True)
class MeanLoss:
    """A family's deviance. Linear predictors are held as one column."""

    family: Family

    def terms(self, y: Array, eta: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        """Return each row's weighted deviance, and minus the slope of half of it."""
        deviance, score, _ = self.family._row_terms(y, eta[:, 0], weights, 0)
        return deviance, score[:, None]

    def roots(self, y: Array, eta: Floats, weights: Floats | None) -> list[Floats]:
        """Return vectors for each row, whose outer products add up to its expected curvature."""
        return [np.sqrt(self.family._row_terms(y, eta[:, 0], weights).curvature)[:, None]]

    def means(self, eta: Floats) -> Floats:
        return self.family.link.inverse(eta)


@dataclass(frozen=True)
class ClassLoss:
    """The multinomial deviance, with a linear predictor for each class."""

    n_classes: int

    def terms(self, y: Array, eta: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
        return softmax_terms(eta, y.astype(np.intp, copy=False), weights)

    def roots(self, y: Array, eta: Floats, weights: Floats | None) -> list[Floats]:
        # The Cholesky factor of diag(p) - pp': each class in turn, against those after it.
        shares = np.maximum(softmax(eta), 1e-150)
        onwards = np.cumsum(shares[:, ::-1], axis=1)[:, ::-1]
        roots = []
        for k in range(self.n_classes - 1):
            root = -shares / onwards[:, k + 1, None]
            root[:, :k], root[:, k] = 0, 1
            size = shares[:, k] * onwards[:, k + 1] / onwards[:, k]
            roots.append(root * np.sqrt(size if weights is None else size * weights)[:, None])
        return roots

    def means(self, eta: Floats) -> Floats:
        return softmax(eta)


Loss: TypeAlias = MeanLoss | ClassLoss
