"""The rows of a fit, and the few things that estimation may ask of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import TILE_ROWS

T = TypeVar("T")


class Dataset(Protocol):
    """Rows, held here or in partitions elsewhere. Each function takes one part, then `args`."""

    @property
    def n_rows(self) -> int:
        """How many rows there are in all."""

    def total(self, function: Callable[..., T], *args: Any) -> T:
        """Add up a number, an array, or a tuple of them (None stays None) over the parts."""

    def gather(self, function: Callable[..., T], *args: Any) -> list[T]:
        """List a small result from each part."""

    def apply(self, function: Callable[..., "Observations"], *args: Any) -> "Dataset":
        """Make a new part from each part."""

    def rebased(self, basis: Basis | None) -> "Dataset":
        """Return the same rows in other working columns."""

    def thinned(self, factor: int) -> "Dataset":
        """Return one row in `factor`, to be passed over many times."""


@dataclass(frozen=True, eq=False)
class Observations:
    """Rows in memory: a dataset of one part.

    `weights` is the product of the prior weights, the `trials` and the `frequencies`. Any of these
    vectors, and `offset` and `cluster`, may be None.
    """

    design: Design
    y: Floats
    weights: Floats | None = None
    offset: Floats | None = None
    trials: Floats | None = None
    frequencies: Floats | None = None
    cluster: Indices | None = None

    @classmethod
    def of(cls, frame: ModelFrame) -> "Observations":
        weights = None
        for part in (frame.weights, frame.trials, frame.freq_weights):
            if part is not None:
                weights = np.ascontiguousarray(part) if weights is None else weights * part
        extras = (frame.offset, frame.trials, frame.freq_weights, frame.cluster)
        return cls(frame.design, frame.y, weights, *extras)

    @property
    def n_rows(self) -> int:
        return self.design.n_rows

    def total(self, function: Callable[..., T], *args: Any) -> T:
        return function(self, *args)

    def gather(self, function: Callable[..., T], *args: Any) -> list[T]:
        return [function(self, *args)]

    def apply(self, function: Callable[..., "Observations"], *args: Any) -> "Observations":
        return function(self, *args)

    def weights_or_ones(self) -> Floats:
        return np.ones(self.n_rows) if self.weights is None else self.weights

    def frequencies_or_ones(self) -> Floats:
        return np.ones(self.n_rows) if self.frequencies is None else self.frequencies

    def prior_weights(self) -> Floats:
        """Return the weight of one observation: a row stands for `frequencies` of them."""
        weights = self.weights_or_ones()
        return weights if self.frequencies is None else weights / self.frequencies

    def linear_predictor(self, coefs: Floats) -> Floats:
        eta = self.design.matvec(coefs)
        if self.offset is not None:
            eta += self.offset
        return eta

    def rebased(self, basis: Basis | None) -> "Observations":
        return replace(self, design=self.design.rebased(basis))

    def take(self, positions: Indices) -> "Observations":
        names = ("y", "weights", "offset", "trials", "frequencies", "cluster")
        given = {name: getattr(self, name) for name in names}
        taken = {name: values[positions] for name, values in given.items() if values is not None}
        return Observations(self.design.take(positions), **taken)

    def compacted(self) -> "Observations":
        return replace(self, design=self.design.compacted())

    def thinned(self, factor: int) -> "Observations":
        """Return one row in `factor`, in whole tiles, since scattered rows are slow to read."""
        starts = np.arange(0, self.n_rows, TILE_ROWS * factor)
        positions = (starts[:, None] + np.arange(TILE_ROWS)).ravel()
        return self.take(positions[positions < self.n_rows])
