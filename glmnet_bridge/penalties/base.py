"""What the engine asks of every penalty."""

from abc import ABC, abstractmethod

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.information import Information


class Penalty(ABC):
    """A quadratic part βᵀ Q β, and perhaps a part that is not differentiable at zero.

    Solvers minimise deviance + penalty. Newton and first-order methods need only the quadratic
    part. The rest needs a proximal step.
    """

    @property
    @abstractmethod
    def quadratic(self) -> Floats:
        """The diagonal of Q."""

    def value(self, params: Floats) -> float:
        """Return what is added to the deviance."""
        return float(self.gradient(params).dot(params))

    def change(self, start: Floats, end: Floats) -> float:
        """Return ``value(end) - value(start)``, as (end - start)ᵀ Q (end + start).

        Subtracting the two values would lose a small change to cancellation.
        """
        return float(self.gradient(end - start).dot(end + start))

    def gradient(self, params: Floats) -> Floats:
        """Return Q β: the gradient of half the quadratic part."""
        return self.quadratic * params

    def added_to(self, information: Information) -> Information:
        """Return the penalised information, I + Q."""
        return information.plus_diagonal(self.quadratic)

    def proximal_terms(self) -> Floats:
        """Return rows of each coordinate's soft threshold, Q, lower bound and upper bound."""
        unbounded = np.full_like(self.quadratic, np.inf)
        return np.array([np.zeros_like(unbounded), self.quadratic, -unbounded, unbounded])
