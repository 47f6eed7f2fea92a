"""What an additive model keeps of the network that it was distilled from."""

import math
from typing import NamedTuple

from glmnet_bridge.inference.summary import format_count, format_total


class Distilled(NamedTuple):
    """Three models' mean deviances on rows held out, and the 95% margin of the network's gain."""

    glm: float
    network: float
    own: float
    margin: float
    n_held_out: float

    @property
    def share(self) -> float:
        """NaN unless the network clearly gains, since a share of noise would mean nothing."""
        gain = self.glm - self.network
        is_clear = gain > max(self.margin, 1e-6 * abs(self.glm))
        return (self.glm - self.own) / gain if is_clear else math.nan

    def notes(self) -> list[str]:
        glm, network, own = map(format_total, self[:3])
        verdict = f"It keeps {self.share:.0%} of the network's gain over the GLM"
        if math.isnan(self.share):
            verdict = "The network has no clear gain over the GLM, so there is no share to keep"
        return [
            f"This formula was distilled from a network. {verdict}: on "
            f"{format_count(self.n_held_out)} held-out observations the mean deviances are {glm} "
            f"(GLM), {network} (network) and {own} (this model).",
            "The p-values and intervals ignore the search for these terms, so they overstate the "
            "evidence. To test the terms, fit the formula to other rows.",
        ]
