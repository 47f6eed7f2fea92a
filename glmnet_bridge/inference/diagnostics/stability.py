"""How far the predictions for new rows have moved from those for the training rows.

The training predictions are cut at their deciles. If eₖ of them lie in band k, and aₖ of the new
ones, the population stability index is the symmetrised Kullback-Leibler divergence

    PSI = Σₖ (aₖ - eₖ) log(aₖ / eₖ).

Reference: Siddiqi (2006), Credit Risk Scorecards.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.inference.scored import Scored, equal_weight_bins, rounded_ranks

_N_BANDS = 10
_LEAST_ROWS = 5  # to a band, on average


class Deciles(NamedTuple):
    """The `edges` between bands of predictions, and the share of the weight in each band."""

    edges: tuple[float, ...]
    shares: tuple[float, ...]

    @classmethod
    def of(cls, scored: Scored) -> "Deciles":
        """Keep ties together. Each edge is midway across a gap, and so is no row's prediction."""
        rates = _finite(scored.rates)
        ranks = rounded_ranks(np.arcsinh(rates / (np.median(np.abs(rates)) or 1.0)), 1.0)
        n_bands = int(np.clip(_count(scored) // _LEAST_ROWS, 1, _N_BANDS))
        bands = equal_weight_bins(ranks, scored.weights, n_bands)
        edges = [
            float(rates[bands == band].max() / 2 + rates[bands == band + 1].min() / 2)
            for band in range(bands.max())
        ]
        shares = np.bincount(bands, scored.weights) / scored.weights.sum()
        return cls(tuple(edges), tuple(shares.tolist()))


def stability_index(columns: Sequence[Scored], training: Sequence[Deciles]) -> float:
    """Return the PSI of some new rows: for a response of classes, its mean over them."""
    indices = []
    for scored, deciles in zip(columns, training, strict=True):
        expected = np.array(deciles.shares)
        bands = np.searchsorted(deciles.edges, _finite(scored.rates))
        actual = np.bincount(bands, scored.weights, len(expected)) / scored.weights.sum()
        # An empty band would make the index infinite, so it is given half a row.
        actual = np.where(actual > 0, actual, np.minimum(0.5 / _count(scored), expected))
        indices.append((actual - expected) @ np.log(actual / expected))
    return float(np.mean(indices))


def _count(scored: Scored) -> float:
    """Count the rows, or the observations if the rows are groups of them."""
    return max(len(scored.weights), float(scored.weights.sum()))


def _finite(rates: Floats) -> Floats:
    return np.nan_to_num(rates, posinf=1e100, neginf=-1e100)
