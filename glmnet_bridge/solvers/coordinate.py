"""Coordinate descent on a quadratic model of a loss, plus an elastic-net penalty within bounds."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices

_Stopping = tuple[float, float, int]
_SECONDS_WORTH = 2e9  # multiplications: the core returns this often, so that Ctrl-C is heard


class Penalty(NamedTuple):
    """The sum of l1 |b| + l2 b² / 2, for b between `lower` and `upper`."""

    l1: Floats
    l2: Floats
    lower: Floats
    upper: Floats

    def at(self, point: Floats) -> float:
        return float(self.l1.dot(np.abs(point)) + self.l2.dot(point * point) / 2)

    def rise(self, point: Floats, to: Floats) -> float:
        """Return ``at(to) - at(point)`` without cancellation."""
        lasso = self.l1.dot(np.abs(to) - np.abs(point))
        return float(lasso + self.l2.dot((to - point) * (to + point)) / 2)


class Proposal(NamedTuple):
    """The minimum of a penalised model, and how far the model's loss and objective fall there."""

    point: Floats
    loss_fall: float
    fall: float
    solved: bool


class Quadratic(ABC):
    """A curvature, which with the score at a point makes a model of the loss about that point."""

    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Proposal:
        """Descend until what is left to gain is below `absolute`, or `relative` times the gain."""
        state = np.array([point, score])
        sweeps = int(min(max(_SECONDS_WORTH / (self._sweep_cost + 1), 50), 5000))
        solved = self._descend(np.array(penalty), state, (absolute, relative, sweeps))
        loss_fall = float((state[0] - point).dot(score + state[1])) / 2
        return Proposal(state[0], loss_fall, loss_fall - penalty.rise(point, state[0]), solved)

    @property
    @abstractmethod
    def _sweep_cost(self) -> int: ...

    @abstractmethod
    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool: ...


@dataclass(eq=False)
class GramQuadratic(Quadratic):
    """A curvature held as a matrix. Its sweeps never read the rows."""

    gram: Floats

    def learn(self, step: Floats, score_fall: Floats, growth: float) -> None:
        """Scale by `growth`, then make the matrix agree with an observed step, as BFGS does."""
        self.gram *= growth
        expected = self.gram @ step
        modelled, observed = step.dot(expected), step.dot(score_fall)
        if 0 < 0.2 * modelled < observed < 5 * modelled:
            for vector, size in ((score_fall, observed), (expected, -modelled)):
                self.gram = dger(1 / size, vector, vector, a=self.gram.T, overwrite_a=True).T

    @property
    def _sweep_cost(self) -> int:
        return self.gram.size

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        return native.descend_gram(penalty, state, stopping, self.gram)


@dataclass(eq=False)
class RowQuadratic(Quadratic):
    """A curvature left as a sum over rows, for more coordinates than a matrix should hold.

    Coordinate i is `scales[i]` times column `columns[i]`, counting `dense` and then `sparse`, in
    the linear predictor `outputs[i]`. For classes, `shares` holds their probabilities.
    """

    dense: native.Selection
    sparse: tuple[Indices, Indices, Floats]
    columns: Indices
    outputs: Indices
    scales: Floats
    curvature: Floats
    shares: Floats | None

    def __post_init__(self) -> None:
        self._diagonal = np.full(len(self.columns), -1.0)

    @property
    def _sweep_cost(self) -> int:
        n_sparse = len(self.sparse[0]) - 1
        n_dense = int(self.columns.max(initial=0)) + 1 - n_sparse
        return self.curvature.size * n_dense + len(self.curvature) * len(self.sparse[1])

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        columns = self.dense, self.sparse, self.columns, self.outputs, self.scales
        rows = self.curvature, self.shares
        return native.descend_rows(penalty, state, stopping, *columns, *rows, self._diagonal)
