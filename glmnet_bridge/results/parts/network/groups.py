"""Random effects added to a network's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.formula import DesignSpec
from glmnet_bridge.inference.effects.averages import Averages
from glmnet_bridge.inference.effects.gradients import Source
from glmnet_bridge.inference.effects.marginal import Margins, Measured
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.predictors.base import Differentiable, FittedPredictor
from glmnet_bridge.results.parts.network.mixed_estimate import fixed_part

_GRADIENTS_AT_ONCE = 64


class GroupEffects(NamedTuple):
    """The mixed model that has the network as an offset.

    Its covariance is what it adds to the network's. An ensemble's folds differ partly in their
    linear terms, which the mixed model would undo: `shifts` has those coefficients for each fold.
    """

    linear: Estimate
    shifts: Floats

    def added_to(
        self, replicates: Sequence[FittedPredictor], spec: DesignSpec
    ) -> tuple["NetworkWithGroups", ...]:
        """Return each fold's network, with the mixed model that would have followed it."""
        predictor = self.linear.linear
        sums = []
        for network, shift in zip(replicates, self.shifts, strict=True):
            shifted = replace(predictor, params=predictor.params - shift)
            sums.append(NetworkWithGroups(network, replace(self.linear, linear=shifted), spec))
        return tuple(sums)


@dataclass(frozen=True, eq=False)
class NetworkWithGroups:
    """A network of the fixed columns, plus a linear predictor of all the columns.

    Gradients are in the network's weights or, if `in_groups`, in the linear coefficients.
    """

    network: FittedPredictor
    groups: Estimate
    spec: DesignSpec
    in_groups: bool = False

    def linear_predictor(self, design: Design, offset: Floats | None) -> Floats:
        of_network = self.network.linear_predictor(fixed_part(design, self.spec), offset)
        return of_network + self.groups.linear_predictor(design, None)

    def pull_back(self, design: Design, cotangent: Floats) -> Floats:
        if self.in_groups:
            return self.groups.pull_back(design, cotangent)
        network = cast(Differentiable, self.network)
        return network.pull_back(fixed_part(design, self.spec), cotangent)


class _Adjustment(Source):
    """A difference of two covariances. It may lower a variance, so its own can be negative."""

    def variances(self) -> Floats:
        rows = np.arange(len(self.gradients))
        batches = np.split(rows, rows[_GRADIENTS_AT_ONCE::_GRADIENTS_AT_ONCE])
        return np.concatenate([self.among(batch).diagonal() for batch in batches])


class MarginsWithGroups(Margins):
    """The network's standard errors take the random effects as known, so theirs are added."""

    def measure(self, average: Callable[..., Averages]) -> Measured:
        measured = super().measure(average)
        predictor = replace(cast(NetworkWithGroups, self.surface.predictor), in_groups=True)
        surface = self.surface._replace(predictor=predictor)
        gradients = average(self.frame, surface, domains=self.domains).gradients
        if not (measured.sources and gradients):
            return measured
        of_groups = _Adjustment(gradients, predictor.groups.inverse_information)
        return measured._replace(sources=[*measured.sources, of_groups])
