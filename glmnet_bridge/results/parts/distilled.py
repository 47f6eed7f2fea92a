"""What an additive model keeps of the network that it was distilled from."""

import math
from dataclasses import dataclass
from typing import ClassVar

from glmnet_bridge.inference.summary import format_count, format_total
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.part import Part
from glmnet_bridge.storage.schema import NUMBER, Schema
from glmnet_bridge.supported.features import Feature


@dataclass(frozen=True, eq=False)
class DistilledPart(Part):
    """The mean deviances, on `n_held_out` observations, of the GLM, the network and this model.

    `margin` is the half-width of the 95% interval of the network's gain over the GLM.
    """

    glm: float
    network: float
    distilled: float
    margin: float
    n_held_out: float

    key = "distilled"
    schema: ClassVar[Schema] = {
        "glm": NUMBER,
        "network": NUMBER,
        "own": NUMBER.at("distilled"),
        "margin": NUMBER,
        "n_held_out": NUMBER,
    }

    @property
    def features(self) -> tuple[Feature, ...]:
        return (Feature.DISTILLED,)

    @property
    def share(self) -> float:
        """NaN unless the network clearly gains, since a share of noise would mean nothing."""
        gain = self.glm - self.network
        is_clear = gain > max(self.margin, 1e-6 * abs(self.glm))
        return (self.glm - self.distilled) / gain if is_clear else math.nan

    def notes(self, fit: FittedModel, exponentiate: bool) -> list[str]:
        verdict = f"It keeps {self.share:.0%} of the network's gain over the GLM"
        if math.isnan(self.share):
            verdict = "The network has no clear gain over the GLM, so there is no share to keep"
        return [
            f"This formula was distilled from a network. {verdict}: on "
            f"{format_count(self.n_held_out)} held-out observations the mean deviances are "
            f"{format_total(self.glm)} (GLM), {format_total(self.network)} (network) and "
            f"{format_total(self.distilled)} (this model).",
            "These terms were kept for their small p-values, so those are withheld. The intervals "
            "ignore the search, and are no test. To test the terms, fit the formula to other rows.",
        ]
