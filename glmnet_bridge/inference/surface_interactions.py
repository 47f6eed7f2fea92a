"""How much of a fitted surface's variance each variable, and each pair's interaction, holds.

Both come of giving rows other rows' values. A variable's share is Sobol's total index, and a pair's
is Liu and Owen's (2006) superset importance, which is exactly zero where the two add up.
"""

import itertools
from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError, FormulaError
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.formula.evaluation import probing
from glmnet_bridge.formula.scenarios import Scenario
from glmnet_bridge.formula.writing import usable_variables
from glmnet_bridge.inference.interactions import pair_index
from glmnet_bridge.inference.surface import Surface

_ROWS = 8_000
MOST_VARIABLES = 30  # those that matter most: no pair holds more than either of its variables


class Decomposition:
    """The linear predictor, without any offset, on a sample of the rows."""

    def __init__(self, frame: ModelFrame, surface: Surface) -> None:
        rng, part = np.random.default_rng(0), frame.observations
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
        shares = {name: self._share(self._fitted - each) / 2 for name, each in self._alone.items()}
        return pd.Series(shares, dtype=np.float64).sort_values(ascending=False, kind="stable")

    def pairs(self) -> pd.Series:
        leading = set(self.variables().index[:MOST_VARIABLES])
        pairs = list(itertools.combinations([name for name in self._alone if name in leading], 2))
        shares = [
            self._share(self._fitted - self._alone[a] - self._alone[b] + self._swapped([a, b])) / 4
            for a, b in pairs
        ]
        found = pd.Series(shares, pair_index(pairs), np.float64, "strength")
        return found.sort_values(ascending=False, kind="stable")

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
        return eta if self._surface.family._held is None else eta - eta.mean(axis=1, keepdims=True)

    def _share(self, changes: Floats) -> float:
        squares = float((changes**2).mean(axis=0).sum())
        return squares / self._variance if self._variance else 0.0
