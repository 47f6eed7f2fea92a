"""The ridge: an independent normal prior on each parameter."""

from dataclasses import dataclass

from glmnet_bridge._typing import Floats
from glmnet_bridge.penalties.base import Penalty


@dataclass(frozen=True, eq=False)
class Ridge(Penalty):
    """The sum of `strengths` times the squared parameters."""

    strengths: Floats

    @property
    def quadratic(self) -> Floats:
        return self.strengths
