"""A network's deviance, with the economies that its many evaluations call for."""

import math
from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.fitting.objective import Deviance
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.objective import Evaluation


class NetworkDeviance:
    """The unpenalised deviance of a network, cached at the last parameters that it was given.

    With `thinning`, the information is estimated from one row in that many, and scaled up to the
    weight of all the rows. The deviance and score always use every row.
    """

    def __init__(self, exact: Deviance, thinning: int = 1) -> None:
        assert isinstance(exact.predictor, Network)
        self._exact = exact
        self._network = exact.predictor
        self.dispersion = exact.dispersion
        self.sample = exact.data
        self._inflation = 1.0
        self._single_precision = False
        if thinning > 1:
            self.sample = exact.data.thinned(thinning)
            self._inflation = exact.data.total(_total_weight) / self.sample.total(_total_weight)
        self._last_params: Floats | None = None
        self._last_evaluation: Evaluation | None = None

    def set_single_precision(self, single_precision: bool) -> None:
        """Choose the precision of later evaluations. Single precision halves the cost of a pass."""
        if single_precision != self._single_precision:
            self._single_precision = single_precision
            self._last_evaluation = None

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        working_params: Array = params.astype(np.float32) if self._single_precision else params
        if self._last_evaluation is not None and params is self._last_params:
            evaluation = self._last_evaluation
        else:
            evaluation = self._exact.evaluate(working_params, Curvature.NONE)
            if not (math.isfinite(evaluation.deviance) and np.isfinite(evaluation.score).all()):
                evaluation = replace(evaluation, deviance=math.inf)
        if curvature and evaluation.information is None:
            gram = self.sample.total(
                self._network.information, self._exact.likelihood, working_params
            )
            evaluation = replace(evaluation, information=gram.scaled(self._inflation))
        self._last_params = params
        self._last_evaluation = evaluation
        return evaluation


def _total_weight(part: Observations) -> float:
    return float(part.weights_or_ones().sum())
