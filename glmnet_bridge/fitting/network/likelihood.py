"""A network's deviance, with the economies that its many evaluations call for."""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.fitting.objective import Deviance
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.objective import Evaluation


class Likelihood:
    """The unpenalised deviance of a network. It remembers the last point that it was asked about.

    With `thinning`, the information is estimated from one row in that many.
    """

    def __init__(self, exact: Deviance, thinning: int = 1) -> None:
        assert isinstance(exact.predictor, Network)
        self._exact, self._network, self.dispersion = exact, exact.predictor, exact.dispersion
        self.sample, self._inflation, self._rough = exact.data, 1.0, False
        if thinning > 1:
            self.sample = exact.data.thinned(thinning)
            self._inflation = exact.data.total(_total_weight) / self.sample.total(_total_weight)
        self._last: tuple[Floats, Evaluation] | None = None

    def set_rough(self, rough: bool) -> None:
        """Choose single precision, which halves the cost of a pass."""
        if rough != self._rough:
            self._rough, self._last = rough, None

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        cast: Array = params.astype(np.float32) if self._rough else params
        if self._last is not None and self._last[0] is params:
            found = self._last[1]
        else:
            found = self._exact.evaluate(cast, Curvature.NONE)
            if not (math.isfinite(found.deviance) and np.isfinite(found.score).all()):
                found = replace(found, deviance=math.inf)
        if curvature and found.information is None:
            gram = self.sample.total(self._network.information, self._exact.likelihood, cast)
            found = replace(found, information=gram.scaled(self._inflation))
        self._last = params, found
        return found


def _total_weight(part: Observations) -> float:
    return float(part.weights_or_ones().sum())
