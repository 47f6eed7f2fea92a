"""What the engine asks of every predictor."""

from typing import Protocol

from glmnet_bridge._typing import Floats
from glmnet_bridge.likelihoods.base import Curvature, Likelihood
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Evaluation


class FittedPredictor(Protocol):
    """A predictor at its own parameters, on any rows."""

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        """Return a vector, or a column for each of several linear predictors."""


class Differentiable(FittedPredictor, Protocol):
    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        """Return the gradient in the parameters of sum(`cotangent` * linear predictor)."""


class Trainable(Protocol):
    """A predictor that can be tried at any parameters, on rows that were prepared for it."""

    def evaluate(
        self, part: Observations, likelihood: Likelihood, params: Floats, kind: Curvature
    ) -> Evaluation:
        """Sum the rows' deviances, and pull their scores and curvatures back to the parameters."""


class Predictor(Differentiable, Trainable, Protocol):
    """One that can be both fitted and used on any rows."""
