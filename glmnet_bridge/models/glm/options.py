"""What a GLM fit was asked to do."""

from dataclasses import dataclass

from glmnet_bridge.families import Family
from glmnet_bridge.solvers.control import Control


@dataclass(frozen=True)
class GLMOptions:
    """`family` is as given, before any shape was estimated."""

    family: Family
    control: Control
    firth: bool = False
    cov_type: str = "nonrobust"
