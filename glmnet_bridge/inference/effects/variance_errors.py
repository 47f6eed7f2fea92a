"""What the error in a mixed model's variances adds to that of averages over its groups.

`population.py` has the notation. The addition is 2 hᵀJg + hᵀh, which may be negative.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.effects.gradients import ErrorSource, Gradient, Mixture, in_full
from glmnet_bridge.inference.effects.population import Population
from glmnet_bridge.linalg.covariance import DenseCovariance

_GRADIENTS_AT_ONCE = 64


class Adjustment(ErrorSource):
    """A difference of two covariances. It may lower a variance, so its own can be negative."""

    def variances(self) -> Floats:
        rows = np.arange(len(self.gradients))
        batches = np.split(rows, rows[_GRADIENTS_AT_ONCE::_GRADIENTS_AT_ONCE])
        return np.concatenate([self.among(batch).diagonal() for batch in batches])


class VarianceErrors(Adjustment):
    """The addition that the variances make. Each gradient is Jg, followed by h."""

    def in_variances(self) -> Floats:
        """Return each estimate's h."""
        return np.hsplit(self.rows(slice(None)), 2)[1]


def split_off_variances(
    gradients: Sequence[Gradient], population: Population | None
) -> tuple[list[Gradient], list[ErrorSource]]:
    """Split gradients (g, h) into each g, and any source of error that the h make."""
    if population is None:
        return list(gradients), []
    n_errors = len(population.coef_changes)
    shared_parts: dict[int, Floats] = {}
    in_params: list[Gradient] = []
    in_errors: list[Gradient] = []
    for gradient in gradients:
        g, h = np.split(in_full(gradient).ravel(), [-n_errors])
        if isinstance(gradient, Mixture):  # those that shared an array must still do so
            shared = shared_parts.setdefault(id(gradient.shared), gradient.shared[:, : len(g)])
            in_params.append(replace(gradient, shared=shared))
        else:
            in_params.append(g)
        in_errors.append(np.concatenate([population.coef_changes @ g, h]))
    form = DenseCovariance(np.kron([[0.0, 1.0], [1.0, 1.0]], np.eye(n_errors)).astype(np.float64))
    return in_params, [VarianceErrors(in_errors, form)]
