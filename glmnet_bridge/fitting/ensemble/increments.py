"""An encoded network's deviance, as a function of its embeddings' increments (`member.py`).

The tables are a linear function T of the increments, so the increments' score is Tᵀ times the
tables'. `IncrementObjective` serves any likelihood. Where the core has the family, and there is one
linear predictor, `CompiledObjective` takes the same steps, many to a call.
"""

import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Indices
from glmnet_bridge.fitting.network.batches import Batches
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import EncodedNetwork
from glmnet_bridge.solvers.bounds import Bounds
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.stochastic import AdamConstants, HeldOutLoss


@dataclass(frozen=True, eq=False)
class IncrementObjective:
    """The objective of `batches`, as a function of the embeddings' increments.

    `tables` holds each embedding's slice of the parameters, and its number of units.
    """

    batches: Batches
    increments: native.Increments
    tables: list[tuple[slice, int]]
    cancelled: threading.Event

    @property
    def n_rows(self) -> int:
        return self.batches.n_rows

    def weights(self, params: Array) -> Array:
        """Return the network's weights, with the increments summed into tables."""
        weights = params.copy()
        for at, n_units in self.tables:
            self.increments.to_table(weights[at].reshape(-1, n_units))
        return weights

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        if self.cancelled.is_set():
            raise CancelledError
        evaluation = self.batches.evaluate_batch(self.weights(params), rows, seed)
        for at, n_units in self.tables:
            # The chain rule, from the tables' scores to the increments'.
            self.increments.to_increments(evaluation.score[at].reshape(-1, n_units))
        return evaluation

    def held_out(self, params: Array) -> HeldOutLoss | None:
        return self.batches.held_out(self.weights(params))

    def compiled(self, threshold: float, bounds: Bounds | None) -> "CompiledObjective | None":
        """Return the core's version, if it has one, under a group lasso and any bounds."""
        batches = self.batches
        loss = batches.family.joint_likelihood.row_loss
        if loss is None or batches.network.gain.size > 1 or batches.network.wiring is not None:
            return None
        likelihood = loss.given_response(batches.training.response).compiled
        if likelihood is None:
            return None
        return CompiledObjective(self, likelihood, threshold, bounds)


class CompiledObjective:
    """The `general` objective and Adam's steps on it, as the core computes them."""

    def __init__(
        self,
        general: IncrementObjective,
        likelihood: native.Likelihood,
        threshold: float,
        bounds: Bounds | None,
    ) -> None:
        batches = general.batches
        network = batches.network
        assert isinstance(network, EncodedNetwork)
        assert isinstance(batches.validation, ScaledRows)

        def deviance_of(rows: ScaledRows) -> native.EncodedDeviance:
            return native.EncodedDeviance(
                general.increments,
                native.Nonlinearity[network.architecture.activation],
                likelihood,
                positions=rows.inputs,
                y=rows.response.y,
                weights=rows.response.weights,
                offset=network.eta(np.zeros((rows.n_rows, 1)), rows.offset),
                gain=network.gain.item(),
                score_scale=batches.score_scale,
            )

        self._cancelled = general.cancelled
        self._training = deviance_of(batches.training)
        self._validation = deviance_of(batches.validation)
        self._validation_rows = np.arange(batches.validation.n_rows)
        self._validation_nobs = batches.validation.frequencies_or_ones().sum()
        self._threshold = threshold
        self._bounds = None if bounds is None else np.array(bounds, np.float32)

    def take_steps(
        self,
        params: Array,
        state: Array,
        batches: list[Indices],
        rates: list[float],
        constants: list[AdamConstants],
    ) -> tuple[float, float]:
        if self._cancelled.is_set():
            raise CancelledError
        return self._training.descend(
            params,
            state,
            rows=np.concatenate(batches),
            sizes=np.array([len(rows) for rows in batches]),
            constants=np.array(constants),
            shrinkage=self._threshold * np.array(rates),
            bounds=self._bounds,
        )

    def held_out(self, params: Array) -> HeldOutLoss:
        deviance = self._validation.deviance(params, self._validation_rows)
        return HeldOutLoss(deviance / self._validation_nobs)
