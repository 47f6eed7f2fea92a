"""How much of a fitted surface's variance each variable, and each pair's interaction, holds.

Both come of giving rows other rows' values. A variable's share is Sobol's total index. For a pair,
the second difference is exactly zero where the two add up. Among correlated variables much of it
comes from made-up rows that could not exist, so only the part that the real rows show is counted.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.evaluate.evaluation import probing
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.writing import usable_variables
from glmnet_bridge.inference.effects.surface import Surface
from glmnet_bridge.inference.tests.interactions import pair_index

_ROWS = 8_000
_BINS = 24
MOST_VARIABLES = 30  # those that matter most: no pair holds more than either of its variables


class Decomposition:
    """The linear predictor, without any offset, on a sample of the rows."""

    def __init__(self, frame: ModelFrame, surface: Surface) -> None:
        rng = np.random.default_rng(0)
        part = frame.observations
        counts = part.frequencies_or_ones() * (1 if part.trials is None else part.trials)
        self._rows = Scenario.of(
            frame.take(rng.choice(part.n_rows, _ROWS, p=counts / counts.sum()))
        )
        self._surface = surface
        self._fitted = self._predict(self._rows)
        self._variance = float(self._fitted.var(axis=0).sum())
        self._donors = {name: rng.permutation(_ROWS) for name in usable_variables(frame)}
        self._alone = {name: self._swapped([name]) for name in self._donors}

    def variables(self) -> pd.Series:
        shares = {
            name: self._share(self._fitted - shuffled) / 2 for name, shuffled in self._alone.items()
        }
        return pd.Series(shares, dtype=np.float64).sort_values(ascending=False, kind="stable")

    def pairs(self) -> pd.Series:
        leading = set(self.variables().index[:MOST_VARIABLES])
        pairs = list(itertools.combinations([name for name in self._alone if name in leading], 2))
        if (relative := self._surface.relative) is not None:  # which says nothing of such pairs
            pairs = [pair for pair in pairs if not set(pair) <= set(relative.matched)]
        bins = {name: _binned(self._rows, name) for name in leading}
        shares = []
        for a, b in pairs:
            second = self._fitted - self._alone[a] - self._alone[b] + self._swapped([a, b])
            variance = _interaction_variance(second.reshape(_ROWS, -1), bins[a], bins[b])
            shares.append(variance / self._variance if self._variance else 0.0)
        strengths = pd.Series(shares, pair_index(pairs), np.float64, "strength")
        return strengths.sort_values(ascending=False, kind="stable")

    def _swapped(self, names: Sequence[str]) -> Floats:
        rows = self._rows
        try:
            with probing():  # made-up rows may extrapolate
                for name in names:
                    rows = rows.shuffled(name, self._donors[name])
        except (DataError, FormulaError):  # the formula cannot be evaluated at other values
            return self._fitted * np.nan
        return self._predict(rows)

    def _predict(self, rows: Scenario) -> Floats:
        eta = self._surface.predictor.linear_predictor(rows.design(), None)
        # Among classes only differences count, whichever is the reference.
        return (
            eta
            if self._surface.family.held_predictor is None
            else eta - eta.mean(axis=1, keepdims=True)
        )

    def _share(self, changes: Floats) -> float:
        squares = float((changes**2).mean(axis=0).sum())
        return squares / self._variance if self._variance else 0.0


def _binned(rows: Scenario, name: str) -> Indices:
    """Return a number's quantile bins, or a factor's commonest levels and then all the others."""
    if rows.variable(name).kind == "categorical":
        _, codes, counts = np.unique(
            rows.source.columns[name].coded().values, return_inverse=True, return_counts=True
        )
        return np.minimum(np.argsort(np.argsort(-counts, kind="stable")), 2 * _BINS)[codes]
    _, codes, counts = np.unique(rows.numbers(name), return_inverse=True, return_counts=True)
    middles = (np.cumsum(counts) - counts / 2) / len(codes)
    return codes if len(counts) <= _BINS else (middles * _BINS).astype(np.int64)[codes]


def _interaction_variance(values: Floats, down: Indices, across: Indices) -> float:
    """Return the interaction's variance in a two-way analysis of each column, added up."""
    if np.isnan(values).any():
        return np.nan
    width = across.max() + 1
    cells, codes, counts = np.unique(down * width + across, return_inverse=True, return_counts=True)
    means = np.column_stack([np.bincount(codes, column) for column in values.T]) / counts[:, None]
    margins = np.hstack([np.eye(down.max() + 1)[cells // width], np.eye(width)[cells % width]])
    roots = np.sqrt(counts)[:, None]
    effects, _, rank, _ = np.linalg.lstsq(roots * margins, roots * means, rcond=None)
    between = ((roots * (means - margins @ effects)) ** 2).sum()
    within = ((values - means[codes]) ** 2).sum() / (len(values) - len(cells))
    return max(float(between - (len(cells) - rank) * within), 0.0) / len(values)
