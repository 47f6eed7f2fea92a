"""One network on encoded inputs, trained onwards from a GLM and stopped on held-out rows."""

import math
import threading
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats, Indices
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.network.batches import Batches
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import Architecture, EncodedNetwork
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.objective import Evaluation
from glmnet_bridge.solvers.stochastic import HeldOut, Schedule, StochasticSolution

ARCHITECTURE = Architecture((64, 32), "silu")
_EMBEDDINGS = ("hidden_1", "direct")
_RATE, _WEIGHT_DECAY, _EPOCHS_AVERAGED = 0.008, 0.02, 2.0
_STEPS = 8_000  # over which the learning rate falls to zero, unless that is under 10 epochs
_FIRST_SPREAD = 5.0  # of the first weights; small ones would leave the units linear for too long
_RANGE = 2.0  # the length of the vector of ramps that a number spans


def count_bins(n_rows: int) -> int:
    return int(min(max(n_rows**0.4, 8), 64))


def _schedule(n_rows: int) -> Schedule:
    batch_size = 2 ** round(math.log2(min(max(n_rows / 24, 32), 512)))  # which fills whole tiles
    n_batches = math.ceil(n_rows / batch_size)
    epochs = max(min(_STEPS, 200 * max(n_batches, 24)) // n_batches, 10)
    patience = min(max(1_500 // n_batches, 3), max(160 // n_batches, 8))
    return Schedule(
        "adam", epochs, batch_size, _RATE, 0.9, patience, _WEIGHT_DECAY, _EPOCHS_AVERAGED
    )


class Member(NamedTuple):
    network: EncodedNetwork
    solution: StochasticSolution


class Trainer:
    """Trains members on some of `rows`. Their outputs are multiplied by `gain`."""

    def __init__(
        self, rows: ScaledRows, family: Family, encoding: Encoding, gain: Floats, mass: float
    ) -> None:
        level, self._owners = np.zeros(gain.shape[1]), rows.design.owners
        self._constants = [position for position, values in rows.design.dense if values is None]
        owners = None if self._owners is None else self._owners[encoding.columns]
        self._blank = EncodedNetwork(ARCHITECTURE, encoding, level, gain, np.empty(0), owners)
        self.cancelled = threading.Event()  # which stops members that are on other threads
        self._family, self._pace = family, rows.n_rows / mass
        # A number's increments are scaled so that its whole range has like weight for any knots.
        scales = [_RANGE / math.sqrt(len(knots) - 1) for knots in encoding.knots]
        self._increments = native.Increments(
            np.cumsum((0, *encoding.sizes)),
            np.array(scales + [0] * len(encoding.factors), np.float32),
            encoding.shares(rows.inputs, rows.frequencies_or_ones()).astype(np.float32),
        )

    def train(
        self,
        training: ScaledRows,
        held_out: ScaledRows,
        glm: LinearPredictor,
        sparsity: float,
        seed: tuple[int, ...],
    ) -> Member:
        """An increment of the first layer stays at zero unless its score is `sparsity` errors."""
        start = self._as_network(glm)
        fitted, judged = (
            replace(each, offset=start.on_rows(each)) for each in (training, held_out)
        )
        batches = Batches(fitted, judged, self._blank, self._family, None, self._pace)
        objective = _InIncrements(batches, self._increments, self._tables, self.cancelled)
        schedule = _schedule(training.n_rows)
        at, units = objective.tables[0]
        # Adam divides each score by its noise in one batch, so restate that for all the rows.
        threshold = sparsity * math.sqrt(units * min(schedule.batch_size / training.n_rows, 1))

        def shrink(params: Array, rate: float) -> None:
            native.shrink_rows(params[at].reshape(-1, units), rate * threshold)

        proximal = shrink if sparsity else None
        found = stochastic.minimise(
            objective, self._draw(seed), schedule, (*seed, 1), False, proximal, training.sets
        )
        return Member(replace(start, params=start.params + objective.weights(found.params)), found)

    @property
    def _tables(self) -> list[tuple[slice, int]]:
        places = (self._blank.positions[name]["weights"] for name in _EMBEDDINGS)
        return [(slice(each.min(), each.max() + 1), each.shape[1]) for each in places]

    def _as_network(self, glm: LinearPredictor) -> EncodedNetwork:
        """Return the network that is this GLM, but flat over the most extreme rows."""
        blank, encoding, basis = self._blank, self._blank.encoding, glm.basis
        assert basis is not None
        owners = None if self._owners is None else self._owners[basis.kept]
        coefs = basis.to_original(np.atleast_2d(glm.table(glm.params, owners)).T)
        middles = np.array([np.median(knots) for knots in encoding.knots])
        level = middles @ coefs[encoding.numbers]
        level += coefs[self._constants].sum(axis=0)
        params = np.zeros(blank.graph.n_params)
        direct = blank.graph.unpack(params)["direct"]["weights"]
        direct[...] = encoding.table(coefs, middles) @ np.linalg.pinv(blank.gain)
        return replace(blank, level=level, params=params)

    def _draw(self, seed: tuple[int, ...]) -> Array:
        """Draw the hidden layers. The output weights are zero, so training starts at the GLM."""
        graph, rng = self._blank.graph, np.random.default_rng(seed)
        params = np.zeros(graph.n_params, np.float32)
        for name, layer in graph.unpack(params).items():
            if name.startswith("hidden"):
                weights = layer["weights"]
                bound = _FIRST_SPREAD / math.sqrt(weights.shape[name not in _EMBEDDINGS])
                weights[...] = rng.uniform(-bound, bound, weights.shape)
        return params


@dataclass(frozen=True, eq=False)
class _InIncrements:
    """An objective whose embeddings are trained as increments from knot to knot.

    A step in one increment then shifts all the rows beyond it, so curves stay smooth unless the
    data ask otherwise (Gorishniy and others 2022). `tables` are their places and widths.
    """

    batches: Batches
    increments: native.Increments
    tables: list[tuple[slice, int]]
    cancelled: threading.Event

    @property
    def n_rows(self) -> int:
        return self.batches.n_rows

    def weights(self, params: Array) -> Array:
        weights = params.copy()
        for at, units in self.tables:
            self.increments.to_table(weights[at].reshape(-1, units))
        return weights

    def evaluate_batch(self, params: Array, rows: Indices, seed: int) -> Evaluation:
        if self.cancelled.is_set():
            raise CancelledError
        found = self.batches.evaluate_batch(self.weights(params), rows, seed)
        for at, units in self.tables:
            self.increments.to_increments(found.score[at].reshape(-1, units))
        return found

    def held_out(self, params: Array) -> HeldOut | None:
        return self.batches.held_out(self.weights(params))
