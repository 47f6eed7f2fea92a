"""The standard errors of the effects of a network with random effects."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.mixed_network import NetworkWithGroups
from glmnet_bridge.inference.effects.averages import Averages
from glmnet_bridge.inference.effects.gradients import ErrorSource
from glmnet_bridge.inference.effects.marginal import Margins, Measured

_GRADIENTS_AT_ONCE = 64


class _Adjustment(ErrorSource):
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
