"""A weighted average of the linear predictors of three kinds of model, each fitted on folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families import Link
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import add_offset
from glmnet_bridge.predictors.layered import mean_linear_predictor
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import EncodedNetwork, Network

Member = LinearPredictor | Network | EncodedNetwork
KINDS = ("GLM", "small network", "encoded network")


@dataclass(frozen=True, eq=False)
class Blend:
    """Each of the `KINDS` has one of `weights`, and a member for each fold unless that is zero.

    `shift` is added to the average. If there are `links`, the average is under the first, and is
    restated under the second. `corrections` are coefficients to add to each fold, for the errors.
    """

    glms: tuple[LinearPredictor, ...]
    small: tuple[Network, ...]
    encoded: tuple[EncodedNetwork, ...]
    weights: Floats
    shift: Floats
    corrections: Floats
    links: tuple[str, str] | None = None

    @property
    def is_glm(self) -> bool:
        return not self.weights[1:].any()

    @property
    def n_params(self) -> int:
        """The number of parameters, over the members that have any weight."""
        return sum(len(member.params) for _, member in self.weighted_members())

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        eta = np.zeros((design.n_rows, len(self.shift))) + self.shift
        encoded_weight = self.weights[-1]
        for weight, member in self.weighted_members():
            if not isinstance(member, EncodedNetwork):
                eta += weight * np.c_[member.linear_predictor(design, None)]
        if encoded_weight:
            eta += encoded_weight * np.c_[mean_linear_predictor(self.encoded, design)]
        eta = add_offset(eta[:, 0] if len(self.shift) == 1 else eta, offset)
        return eta if self.links is None else Link(self.links[1])(Link(self.links[0]).inverse(eta))

    def by_fold(self) -> tuple["Blend", ...]:
        """Return the same blend of each fold's members alone, as a jackknife's replicates."""
        return tuple(map(self._replicate, range(len(self.glms))))

    def _replicate(self, fold: int) -> "Blend":
        at = slice(fold, fold + 1)
        glm = self.glms[fold]
        glm = replace(glm, params=self.weights[0] * glm.params + self.corrections[fold])
        alone = replace(self, glms=(glm,), small=self.small[at], encoded=self.encoded[at])
        return replace(alone, weights=np.r_[1.0, self.weights[1:]])

    def weighted_members(self) -> Iterator[tuple[float, Member]]:
        """Yield each member that has any weight, with its share of the blend."""
        kinds: list[Sequence[Member]] = [self.glms, self.small, self.encoded]
        for weight, members in zip(self.weights, kinds, strict=True):
            yield from ((weight / len(members), member) for member in members if weight)
