"""The ridge, Σⱼ λⱼ βⱼ².

Added to a deviance of dispersion φ, it is an independent normal prior of variance φ / λⱼ on each
βⱼ.
"""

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
