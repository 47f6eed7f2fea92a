"""What a GLM fit was asked to do."""

from dataclasses import dataclass

from glmnet_bridge.errors import check_flag
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.firth import check_firth
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.inference.robust import LEVERAGE_POWERS, resolve_cov_type
from glmnet_bridge.solvers.control import Control


@dataclass(frozen=True)
class GLMOptions:
    """`family` is as given, before any shape was estimated."""

    family: Family
    control: Control
    firth: bool = False
    cov_type: str = "nonrobust"

    @classmethod
    def read(
        cls, training: Training, family: Family, control: Control, firth: bool, cov_type: str | None
    ) -> "GLMOptions":
        """Refuse what does not go together."""
        cov_type = resolve_cov_type(cov_type, "cluster" in training.spec.arguments)
        if cov_type in LEVERAGE_POWERS and len(family.predictors) > 1:
            raise ValueError(
                f"cov_type={cov_type!r} needs one leverage for each row, which a {family.name} fit "
                "does not have. Pass 'HC0' or 'HC1'."
            )
        if firth := check_flag("firth", firth):
            check_firth(family, control)
            if cov_type != "nonrobust":
                raise ValueError(
                    "Robust errors come from residuals, which all but vanish in the rows that "
                    "firth=True is for, so would be far too small. Leave out one or the other."
                )
        return cls(family, control, firth, cov_type)
