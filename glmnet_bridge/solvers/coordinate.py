"""Coordinate descent on a quadratic model of a deviance, plus a penalty."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.penalties import Penalty

_Stopping = tuple[float, float, int]
_SECONDS_WORTH = 2e9  # multiplications: the core returns this often, so that Ctrl-C is heard


class Minimum(NamedTuple):
    """The minimum of a penalised model, and how far its deviance and objective decrease there."""

    point: Floats
    deviance_decrease: float
    decrease: float
    solved: bool


class Quadratic(ABC):
    """A curvature, which with the score at a point makes a model of the deviance about it."""

    @abstractmethod
    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Minimum:
        """Descend until what is left to gain is below `absolute`, or `relative` times the gain."""

    def update(self, step: Floats, score_change: Floats, growth: float) -> bool:
        """Carry the curvature over a step, in which it grew by a factor. Say if it can be."""
        return False


class _ByCoordinates(Quadratic):
    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Minimum:
        state = np.array([point, score])
        sweeps = int(min(max(_SECONDS_WORTH / (self._sweep_cost + 1), 50), 5000))
        # The core works on half the deviance.
        solved = self._descend(penalty.proximal_terms(), state, (absolute / 2, relative, sweeps))
        decrease = float((state[0] - point).dot(score + state[1]))
        return Minimum(state[0], decrease, decrease - penalty.change(point, state[0]), solved)

    @property
    @abstractmethod
    def _sweep_cost(self) -> int: ...

    @abstractmethod
    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool: ...


@dataclass(eq=False)
class GramQuadratic(_ByCoordinates):
    """A curvature held as a matrix. Its sweeps never read the rows."""

    gram: Floats

    def update(self, step: Floats, score_change: Floats, growth: float) -> bool:
        """Scale by `growth`, then make the matrix agree with an observed step, as BFGS does."""
        if not len(step):
            return True
        self.gram *= growth
        expected = self.gram @ step
        modelled, observed = step.dot(expected), step.dot(score_change)
        if 0 < 0.2 * modelled < observed < 5 * modelled:
            for vector, size in ((score_change, observed), (expected, -modelled)):
                self.gram = dger(1 / size, vector, vector, a=self.gram.T, overwrite_a=True).T
        return True

    @property
    def _sweep_cost(self) -> int:
        return self.gram.size

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        return native.descend_gram(penalty, state, stopping, self.gram)


@dataclass(eq=False)
class RowQuadratic(_ByCoordinates):
    """A curvature left as a sum over rows, for more coordinates than a matrix should hold.

    Coordinate i is `scales[i]` times column `columns[i]`, counting `dense` and then `sparse`, in
    the linear predictor `outputs[i]`. `curvature` and `shares` are as from
    `RowCurvature.for_coordinates`.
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
