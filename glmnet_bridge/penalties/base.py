"""What the engine asks of every penalty."""

from abc import ABC, abstractmethod

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.information import Information


class Penalty(ABC):
    """A quadratic part b' Q b, and perhaps a part with no slope at zero.

    Newton and first-order methods need only the quadratic part. The rest needs a proximal step.
    """

    @property
    @abstractmethod
    def quadratic(self) -> Floats:
        """The diagonal of Q."""

    def value(self, params: Floats) -> float:
        """Return what is added to the deviance."""
        return float(self.gradient(params).dot(params))

    def change(self, start: Floats, end: Floats) -> float:
        """Return ``value(end) - value(start)`` without cancellation."""
        return float(self.gradient(end - start).dot(end + start))

    def gradient(self, params: Floats) -> Floats:
        """Return Q b: the gradient of half the quadratic part."""
        return self.quadratic * params

    def added_to(self, information: Information) -> Information:
        return information.plus_diagonal(self.quadratic)

    def proximal_terms(self) -> Floats:
        """Return what one coordinate's proximal step needs: threshold, Q, lower and upper bound."""
        unbounded = np.full_like(self.quadratic, np.inf)
        return np.array([np.zeros_like(unbounded), self.quadratic, -unbounded, unbounded])
