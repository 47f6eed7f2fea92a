"""One network on encoded inputs, trained onwards from a GLM and stopped on held-out rows.

The first layer and the direct path are *embeddings*: tables with a row of weights for each level of
a factor, and for each knot of a numeric predictor, between which they interpolate. They are trained
as increments Δₖ from one knot to the next. A step in one increment then shifts all the rows beyond
it, so curves stay smooth unless the data ask otherwise. See Gorishniy, Rubachev and Babenko (2022),
"On embeddings for numerical features in tabular deep learning", NeurIPS.

After each Adam step of size α, a group lasso of strength τ shrinks the first layer's increments:

    Δₖ ← Δₖ max(0, 1 - α τ / ‖Δₖ‖).

The GLM is an offset throughout, so weight decay shrinks the network towards the GLM.

A network that must be monotone (`network/monotone.py`) has its bounds on the increments, and an
activation that never falls. Its direct path may take back the GLM's own increments, and no more.
"""

import math
import threading
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._core import native
from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.ensemble.increments import IncrementObjective
from glmnet_bridge.fitting.ensemble.linear import original_coefs
from glmnet_bridge.fitting.network.batches import Batches
from glmnet_bridge.fitting.network.monotone import weight_bounds
from glmnet_bridge.predictors.encoding import Encoding
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.predictors.network import Architecture, EncodedNetwork
from glmnet_bridge.solvers import stochastic
from glmnet_bridge.solvers.bounds import Bounds
from glmnet_bridge.solvers.stochastic import Schedule, StochasticSolution

ARCHITECTURE = Architecture((64, 32), "silu")
_MONOTONE_ARCHITECTURE = replace(ARCHITECTURE, activation="softplus")
_FREE_SHARE = 0.5  # of the units of a monotone network, which read no constrained input
_EMBEDDINGS = ("hidden_1", "direct")  # the layers that are tables
_RATE = 0.008  # Adam's first learning rate
_WEIGHT_DECAY = 0.02
_EPOCHS_AVERAGED = 2.0
_STEPS = 8_000  # over which the learning rate falls to zero, unless that is under 10 epochs
# Initial weights are uniform within ± this / √inputs. Smaller ones leave the units linear too long.
_INITIAL_BOUND = 5.0
_INITIAL_BOUND_OF_SOFTPLUS = 10.0  # which bends half as sharply as SiLU
# A numeric predictor is in effect one feature for each bin, which rises linearly across that bin.
# This is the Euclidean distance between the features of its least value and its greatest.
_ENCODED_RANGE = 2.0


def count_bins(n_rows: int) -> int:
    """Return the number of quantile bins for each numeric predictor."""
    return int(min(max(n_rows**0.4, 8), 64))


def _schedule(n_rows: int) -> Schedule:
    """Return Adam's settings. Few rows get small batches, more epochs and more patience."""
    # A power of two divides evenly into the blocks of rows on which the compiled code works.
    batch_size = 2 ** round(math.log2(min(max(n_rows / 24, 32), 512)))
    n_batches = math.ceil(n_rows / batch_size)
    n_steps = min(_STEPS, 200 * max(n_batches, 24))
    return Schedule(
        method="adam",
        epochs=max(n_steps // n_batches, 10),
        batch_size=batch_size,
        learning_rate=_RATE,
        momentum=0.9,
        patience=min(max(1_500 // n_batches, 3), max(160 // n_batches, 8)),
        weight_decay=_WEIGHT_DECAY,
        averaging=_EPOCHS_AVERAGED,
    )


def _direct_path(network: EncodedNetwork) -> EncodedNetwork:
    """Return the network without its hidden layers."""
    table = network.params[network.positions["direct"]["weights"]]
    return replace(network, architecture=Architecture(()), params=table.ravel())


class Member(NamedTuple):
    """A trained network, and the record of its training."""

    network: EncodedNetwork
    solution: StochasticSolution


class Trainer:
    """Trains members on some of `rows`. The other arguments are as for a `Task`."""

    def __init__(
        self,
        rows: ScaledRows,
        family: Family,
        encoding: Encoding,
        gain: Floats,
        information_scale: float,
        spread_output: int | None = None,
        input_signs: Floats | None = None,
    ) -> None:
        level = np.zeros(gain.shape[1])
        self._predictor_of_column = rows.design.owners  # None if the predictors share all columns
        self._constants = [position for position, values in rows.design.dense if values is None]
        owners = (
            None
            if self._predictor_of_column is None
            else self._predictor_of_column[encoding.columns]
        )
        architecture = ARCHITECTURE if input_signs is None else _MONOTONE_ARCHITECTURE
        self._template = EncodedNetwork(
            architecture, encoding, level, gain, np.empty(0), owners, spread_output
        )
        self.cancelled = threading.Event()  # which stops members that are on other threads
        self._family = family
        # Scaling the scores lets one learning rate suit every response.
        self._score_scale = rows.n_rows / information_scale
        # Scale a numeric predictor's increments so that its range has like weight for any knots.
        scales = [_ENCODED_RANGE / math.sqrt(len(knots) - 1) for knots in encoding.knots]
        self._scales = np.repeat(scales + [1] * len(encoding.factors), encoding.sizes)
        self._row_signs = None  # for each row of a table, the sign of the increment up to it
        if input_signs is not None:
            self._row_signs = np.repeat(input_signs, encoding.sizes)
            self._row_signs[np.cumsum((0, *encoding.sizes[:-1]))] = 0
        self._increments = native.Increments(
            np.cumsum((0, *encoding.sizes)),
            np.array(scales + [0] * len(encoding.factors), np.float32),
            # Each table is centred, under the share of the observations at each knot or level.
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
        """Return a network trained on `training`, at its best epoch on `held_out`.

        An increment of the first layer stays at zero unless its score exceeds about `sparsity`
        standard errors.
        """
        start = self._as_network(glm)
        direct_path = _direct_path(start)
        batches = Batches(
            training=replace(training, offset=direct_path.on_rows(training)),
            validation=replace(held_out, offset=direct_path.on_rows(held_out)),
            network=self._template,
            family=self._family,
            penalty=None,
            score_scale=self._score_scale,
        )
        objective = IncrementObjective(batches, self._increments, self._tables, self.cancelled)
        schedule = _schedule(training.n_rows)
        first_layer, n_units = objective.tables[0]
        # Adam divides each score by its standard deviation in one batch. On that scale, the
        # standard error over all n rows is √(batch / n), and an increment's noise has a norm
        # √n_units times as large. τ is `sparsity` such norms.
        threshold = sparsity * math.sqrt(n_units * min(schedule.batch_size / training.n_rows, 1))

        def shrink(params: Array, rate: float) -> None:
            native.shrink_rows(params[first_layer].reshape(-1, n_units), rate * threshold)

        initial = self._random_start(seed)
        bounds = self._bounds(start)
        if bounds is not None:
            initial = bounds.reflected(initial)
        solution = stochastic.minimise(
            objective,
            initial,
            schedule,
            seed=(*seed, 1),
            progress=False,
            proximal=shrink if sparsity else None,
            sets=training.whole_groups,
            bounds=bounds,
            compiled=objective.compiled(threshold, bounds),
        )
        params = start.params + objective.weights(solution.params)
        self._mend_rounding(params)
        return Member(replace(start, params=params), solution)

    def _bounds(self, start: EncodedNetwork) -> Bounds | None:
        """Return the bounds on what is trained, under which its sum with `start` is monotone."""
        if self._row_signs is None:
            return None
        bounds = weight_bounds(self._template, self._row_signs, _FREE_SHARE)
        direct = self._template.positions["direct"]["weights"][:, 0]
        of_glm = np.diff(start.params[direct], prepend=0) / self._scales
        bounds.lower[direct] -= of_glm
        bounds.upper[direct] -= of_glm
        return bounds

    def _mend_rounding(self, params: Floats) -> None:
        """Make the direct path monotone exactly, where single precision has only nearly done so."""
        if self._row_signs is None:
            return
        table = self._template.graph.unpack(params)["direct"]["weights"][:, 0]
        for row in np.flatnonzero(self._row_signs):
            if self._row_signs[row] * (table[row] - table[row - 1]) < 0:
                table[row] = table[row - 1]

    @property
    def _tables(self) -> list[tuple[slice, int]]:
        """For each embedding, its slice of the parameters and its number of units."""
        tables = (self._template.positions[name]["weights"] for name in _EMBEDDINGS)
        return [(slice(table.min(), table.max() + 1), table.shape[1]) for table in tables]

    def _as_network(self, glm: LinearPredictor) -> EncodedNetwork:
        """Return the network that is this GLM, except that it is flat beyond the outer knots."""
        template = self._template
        encoding = self._template.encoding
        coefs = original_coefs(glm, self._predictor_of_column)
        medians = np.array([np.median(knots) for knots in encoding.knots])
        level = medians @ coefs[encoding.numbers]
        level += coefs[self._constants].sum(axis=0)
        params = np.zeros(template.graph.n_params)
        direct = template.graph.unpack(params)["direct"]["weights"]
        direct[...] = encoding.table(coefs, medians) @ np.linalg.pinv(template.gain)
        return replace(template, level=level, params=params)

    def _random_start(self, seed: tuple[int, ...]) -> Array:
        """Return random hidden layers. The output weights are zero, so the fit is the GLM's."""
        graph = self._template.graph
        widest = _INITIAL_BOUND if self._row_signs is None else _INITIAL_BOUND_OF_SOFTPLUS
        rng = np.random.default_rng(seed)
        params = np.zeros(graph.n_params, np.float32)
        for name, layer in graph.unpack(params).items():
            if name.startswith("hidden"):
                weights = layer["weights"]
                n_inputs = weights.shape[0] if name in _EMBEDDINGS else weights.shape[1]
                bound = widest / math.sqrt(n_inputs)
                weights[...] = rng.uniform(-bound, bound, weights.shape)
        return params
