"""The arguments by which effects are asked for at a time."""

from typing import Literal, NamedTuple, Self, TypeAlias, get_args

from glmnet_bridge._typing import Label
from glmnet_bridge.errors import check_choice
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.survival.baseline import Quantity
from glmnet_bridge.inference.survival.times import Time, Times, cause_number

OfTime: TypeAlias = Literal["risk", "survival", "rmst"]
_NAMES = {"risk": "Risk", "survival": "Survival", "rmst": "RMST"}


class Horizon(NamedTuple):
    """``time=``, ``which=`` and ``cause=``, as the user gave them."""

    time: Time
    which: OfTime
    cause: Label

    @classmethod
    def given(cls, time: Time | None, which: OfTime, cause: Label) -> Self | None:
        check_choice("which", which, get_args(OfTime))
        if time is None and (which != "risk" or cause is not None):
            raise ValueError("which= and cause= say what is wanted at a time. Pass time= as well.")
        if cause is not None and which != "risk":
            raise ValueError(f"which={which!r} is about events of any cause. Leave out cause=.")
        return None if time is None else cls(time, which, cause)

    def quantity(self, spec: DesignSpec) -> Quantity:
        cause = cause_number(self.cause, spec) if self.which == "risk" else 0
        return Quantity(self.which, Times.read_one(self.time, spec), cause)

    def allowed(self, scale: str) -> str:
        """Return a scale on which averages are compared, unless it has no meaning for these."""
        if scale == "odds_ratio" and self.which == "rmst":
            raise ValueError("A restricted mean has no odds. Pass scale='ratio'.")
        return scale

    def name(self, scale: str | None) -> str:
        """Name the quantity or, given a `scale`, a comparison of two."""
        name = " ".join(filter(None, [_NAMES[self.which], scale and scale.replace("_", " ")]))
        if scale == "odds_ratio" and self.which == "risk":
            name = "Odds ratio"
        of_cause = "" if self.cause is None else f" of {self.cause}"
        return f"{name}{of_cause} at {self.time}"
