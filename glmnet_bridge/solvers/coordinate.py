"""Coordinate descent on a quadratic model of a deviance, plus a penalty.

About a point β with the score s and a curvature G, the model of the deviance is

    D(β + δ) ≈ D(β) - 2 sᵀδ + δᵀ G δ,

whose own score at δ is r = s - G δ. Under the elastic net, the core sets each coordinate in turn to

    βⱼ ← soft(Gⱼⱼ βⱼ + rⱼ, l1ⱼ) / (Gⱼⱼ + l2ⱼ),    soft(z, t) = sign(z) max(|z| - t, 0),

clipped to its bounds. See Friedman, Hastie and Tibshirani (2010), "Regularization paths for
generalized linear models via coordinate descent", J. Stat. Softw. 33.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dger

from glmnet_bridge._core import native
from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.penalties import Penalty

_Stopping = tuple[float, float, int]  # absolute and relative tolerances, and the most sweeps
_SECONDS_WORTH = 2e9  # multiplications: the core returns this often, so that Ctrl-C is heard


class Minimum(NamedTuple):
    """The minimum of a penalised model.

    `deviance_decrease` is the modelled fall in the deviance, and `decrease` that in deviance plus
    penalty. `solved` is False if coordinate descent ran out of sweeps.
    """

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
        """Return the minimum, to within a decrease of `absolute` or `relative` times the gain."""

    def update(self, step: Floats, score_change: Floats, growth: float) -> bool:
        """Carry the curvature over a step in which it grew by `growth`. Return whether it can."""
        return False


class _ByCoordinates(Quadratic):
    def minimise(
        self, point: Floats, score: Floats, penalty: Penalty, absolute: float, relative: float
    ) -> Minimum:
        state = np.array([point, score])  # which the core moves to the minimum
        most_sweeps = int(min(max(_SECONDS_WORTH / (self._sweep_cost + 1), 50), 5000))
        stopping = (absolute / 2, relative, most_sweeps)  # the core works on half the deviance
        solved = self._descend(penalty.proximal_terms(), state, stopping)
        end = state[0]
        end_score = state[1]
        # 2 sᵀδ - δᵀ G δ = δᵀ (s + r)
        deviance_decrease = float((end - point).dot(score + end_score))
        decrease = deviance_decrease - penalty.change(point, end)
        return Minimum(end, deviance_decrease, decrease, solved)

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
        """Scale G by `growth`, then make it agree with the step δ and its change y in the gradient.

        The BFGS update is G ← G + y yᵀ / δᵀy - G δ δᵀ G / δᵀ G δ.
        """
        if not len(step):
            return True
        self.gram *= growth
        modelled_change = self.gram @ step
        modelled = step.dot(modelled_change)
        observed = step.dot(score_change)
        # A wildly different curvature is more likely rounding than news.
        if 0 < 0.2 * modelled < observed < 5 * modelled:
            self._add_outer(1 / observed, score_change)
            self._add_outer(-1 / modelled, modelled_change)
        return True

    def _add_outer(self, factor: float, vector: Floats) -> None:
        """Add factor × v vᵀ in place. BLAS wants column order, hence the transposes."""
        self.gram = dger(factor, vector, vector, a=self.gram.T, overwrite_a=True).T

    @property
    def _sweep_cost(self) -> int:
        return self.gram.size

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        return native.descend_gram(penalty, state, stopping, self.gram)


@dataclass(eq=False)
class GroupQuadratic(GramQuadratic):
    """The same under a group lasso, whose sweeps move each of the `groups` as one."""

    groups: Indices

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        return native.descend_groups(penalty, state, stopping, self.gram, self.groups)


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
        self._diagonal = np.full(len(self.columns), -1.0)  # the core fills in each Gⱼⱼ it needs

    @property
    def _sweep_cost(self) -> int:
        n_sparse = len(self.sparse[0]) - 1
        n_dense = int(self.columns.max(initial=0)) + 1 - n_sparse
        return self.curvature.size * n_dense + len(self.curvature) * len(self.sparse[1])

    def _descend(self, penalty: Floats, state: Floats, stopping: _Stopping) -> bool:
        return native.descend_rows(
            penalty,
            state,
            stopping,
            self.dense,
            self.sparse,
            self.columns,
            self.outputs,
            self.scales,
            self.curvature,
            self.shares,
            self._diagonal,
        )
