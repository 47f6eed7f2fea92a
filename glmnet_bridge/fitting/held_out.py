"""The predictions that a fit made for rows it had held out. They are never saved."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.linalg.observations import Observations

_MOST_OBSERVATIONS = 20_000


class HeldOut(NamedTuple):
    """The response, linear predictors and prior weight of each of some observations."""

    y: Array
    eta: Floats
    weights: Floats

    @classmethod
    def of(cls, parts: Sequence[Observations], etas: Sequence[Floats]) -> "HeldOut":
        """Take every observation of some parts, or a fixed sample if they are many."""
        counts = np.concatenate([part.frequencies_or_ones() for part in parts]).astype(np.int64)
        total = int(counts.sum())
        chosen = np.arange(min(total, _MOST_OBSERVATIONS))
        if total > _MOST_OBSERVATIONS:
            chosen = np.random.default_rng(0).integers(total, size=_MOST_OBSERVATIONS)
        rows = np.searchsorted(np.cumsum(counts), chosen, side="right")
        y = np.concatenate([part.y for part in parts])
        weights = np.concatenate([part.prior_weights() for part in parts])
        return cls(y[rows], np.concatenate(etas)[rows].astype(np.float64), weights[rows])
