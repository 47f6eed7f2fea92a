"""Gradients of estimates in a model's parameters, and the covariance that they imply."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.covariance.multiway import largest_variances
from glmnet_bridge.linalg.covariance import Covariance, valid_variances


@dataclass(frozen=True, eq=False)
class Mixture:
    """A gradient as `weights` times a few `shared` ones, plus a `slope` in the parameter `at`.

    The levels of a large factor have such gradients, which in full would fill a vast matrix.
    """

    shared: Floats
    weights: Floats
    at: int = 0
    slope: float = 0.0

    def dense(self) -> Floats:
        gradient = self.weights @ self.shared
        gradient[self.at] += self.slope
        return gradient


#: One with a row for each column of the mean, or a mixture if the mean is one number.
Gradient: TypeAlias = Floats | Mixture


def in_full(gradient: Gradient) -> Floats:
    return gradient.dense()[None] if isinstance(gradient, Mixture) else gradient


def scaled(gradient: Gradient, factors: Floats) -> Gradient:
    if isinstance(gradient, Mixture):
        factor = float(factors[0])
        return replace(gradient, weights=factor * gradient.weights, slope=factor * gradient.slope)
    return factors[:, None] * gradient


def difference(after: Gradient, before: Gradient) -> Gradient:
    if isinstance(after, Mixture) and isinstance(before, Mixture) and not before.slope:
        return replace(after, weights=after.weights - before.weights)
    return in_full(after) - in_full(before)


class ErrorSource(NamedTuple):
    """One source of error: each estimate's gradient in parameters that have this `covariance`."""

    gradients: Sequence[Floats | Mixture]
    covariance: Covariance

    def variances(self) -> Floats:
        kinds: dict[int, list[int]] = {}
        for row, gradient in enumerate(self.gradients):
            kinds.setdefault(
                id(gradient.shared) if isinstance(gradient, Mixture) else 0, []
            ).append(row)
        variances = np.empty(len(self.gradients))
        for kind, rows in kinds.items():
            of_kind = self._of_mixtures if kind else self._of_dense
            variances[rows] = largest_variances(self.covariance, partial(of_kind, rows))
        return variances

    def among(self, rows: Indices) -> Floats:
        matrix = self._matrix(rows.tolist())
        return matrix @ self.covariance.times(matrix.T)

    def rows(self, batch: slice) -> Floats:
        """Return some of the gradients in full."""
        return np.vstack([in_full(gradient) for gradient in self.gradients[batch]])

    def _matrix(self, rows: list[int]) -> Floats:
        return np.vstack([in_full(self.gradients[row]) for row in rows])

    def _of_dense(self, rows: list[int], covariance: Covariance) -> Floats:
        return covariance.variances(self._matrix(rows))

    def _of_mixtures(self, rows: list[int], covariance: Covariance) -> Floats:
        mixtures = [mixture for row in rows if isinstance(mixture := self.gradients[row], Mixture)]
        weights = np.array([mixture.weights for mixture in mixtures])
        at = [mixture.at for mixture in mixtures]
        slopes = np.array([mixture.slope for mixture in mixtures])
        pulled = covariance.times(mixtures[0].shared.T)
        cross = weights @ (mixtures[0].shared @ pulled) + 2 * slopes[:, None] * pulled[at]
        alone = slopes**2 * covariance.diagonal()[at]
        return valid_variances(np.einsum("ij,ij->i", cross, weights) + alone)
