"""What a frame of effects or means says of itself, so that a table can be made of it."""

from typing import NamedTuple, Self

import pandas as pd

from glmnet_bridge.formula import DesignSpec

_KEY = "glmnet_bridge"
#: What the mean is, and what its difference and its ratio are.
_NAMES = {
    "rate": ("Rate", "Rate difference", "Rate ratio"),
    "numeric": ("Mean", "Mean difference", "Ratio of means"),
    "binomial": ("Risk", "Risk difference", "Risk ratio"),
    "survival": ("Log hazard", "Log hazard ratio", "Hazard ratio"),
    "classes": ("Probability", "Difference in probability", "Ratio of probabilities"),
}


class Caption(NamedTuple):
    """Plain data, which pandas keeps in a frame's `attrs`.

    The last level of the index is a variable, and holds its levels. If `references` is set, that
    level instead has labels such as "race[black]", and each variable is listed with the level that
    its others are compared with, or "". Those labels write a level as a coefficient's name does,
    so the level 2 of one of the `float_factors` is "2.0".
    """

    quantity: str
    alpha: float
    ratios: bool
    correction: str | None = None
    notes: tuple[str, ...] = ()
    references: dict[str, str] | None = None
    float_factors: tuple[str, ...] = ()

    def attached_to(self, table: pd.DataFrame) -> pd.DataFrame:
        table.attrs[_KEY] = self._asdict()
        return table

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self | None:
        return cls(**table.attrs[_KEY]) if _KEY in table.attrs else None


def quantity_name(spec: DesignSpec, scale: str | None, is_rate: bool) -> str:
    """Name the mean or, given a `scale`, a comparison of two means."""
    if scale == "odds_ratio":
        return "Odds ratio"
    mean, difference, ratio = _NAMES["rate" if is_rate else spec.response.kind]
    return {None: mean, "difference": difference, "ratio": ratio}[scale]
