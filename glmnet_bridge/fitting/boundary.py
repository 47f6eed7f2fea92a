"""Optima at the edge of what a link allows, such as a fitted risk of 1 under the log link.

Halving steps can jam against such an edge, short of the optimum. A logarithmic barrier follows the
interior instead. With gᵢ the gap between ηᵢ and the edge, Newton's method minimises

    D(β) + 2h Σ log(1 + 1/gᵢ)

for a height h that falls by stages, each of which starts from the last one's optimum.

Reference: Nocedal and Wright (2006), Numerical Optimization, chapter 19.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Array, Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.likelihoods.curvature import as_matrices
from glmnet_bridge.likelihoods.independent import IndependentRows
from glmnet_bridge.linalg.observations import Observations, Response
from glmnet_bridge.penalties import Penalty
from glmnet_bridge.predictors.grouped import AnyLinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Iteration, Solution

_STAGES = 0.1 ** np.arange(1, 12)
_STAGE = Control("newton", tol=1e-7, maxiter=50, progress=False)
_CLOSE = 1e-5  # to the edge, relative to the row furthest from it


def has_edges(family: Family) -> bool:
    """Say whether the link allows only a bounded range of linear predictors."""
    return any(map(math.isfinite, family.eta_range))


def _gaps(family: Family, eta: Floats) -> tuple[Floats, Floats]:
    low, high = family.eta_range
    return eta - low, high - eta


def _extreme_gaps(
    part: Observations, family: Family, predictor: AnyLinearPredictor, coefs: Floats
) -> tuple[float, float]:
    gaps = np.minimum(*_gaps(family, predictor.on_working(part, coefs)))
    return gaps.min(initial=np.inf), gaps.max(initial=0.0)


def _clearance(objective: Deviance, family: Family, coefs: Floats) -> tuple[float, float]:
    """Return the least and the greatest of the rows' gaps from their nearer edge."""
    extremes = objective.data.gather(_extreme_gaps, family, objective.predictor, coefs)
    least, most = zip(*extremes, strict=True)
    return min(least), max(most)


def may_be_jammed(objective: Deviance, family: Family, solution: Solution) -> bool:
    """Say whether a solution is so near an edge that the solver may have stopped short."""
    least, most = _clearance(objective, family, solution.params)
    return least <= _CLOSE * most or most < 1e-10


@dataclass(frozen=True)
class Barrier:
    """A family's deviance, plus a barrier on the rows that have any weight."""

    family: Family
    height: float
    compiled = None

    def given_response(self, response: Response) -> "Barrier":
        return self

    def row_terms(
        self, y: Array, eta: Floats, weights: Floats | None, kind: int = Curvature.EXPECTED
    ) -> RowTerms[Floats]:
        deviance, score, family_curvature = self.family.row_terms(y, eta, weights, kind)
        if not np.isfinite(deviance).all():
            return RowTerms(np.full(len(y), np.inf), np.zeros(len(y)), np.zeros(len(y)))
        curvature = as_matrices(family_curvature).entry(0, 0)
        ends = self.family.eta_range
        for edge, gap, sign in zip(ends, _gaps(self.family, eta), (1, -1), strict=True):
            if math.isfinite(edge):
                gap = gap if weights is None else np.where(weights > 0, gap, np.inf)
                # gap / (1 + gap) levels off, so the barrier cannot itself drive rows to infinity.
                deviance += 2 * self.height * np.log1p(1 / gap)
                push = self.height / (gap * (1 + gap))
                score += sign * push
                curvature += push * (1 / gap + 1 / (1 + gap))
        return RowTerms(deviance, score, curvature)


def closes_in(clearances: list[float]) -> bool:
    """Say whether the optimum is on the edge: only then does the gap shrink with the barrier."""
    return clearances[-1] < 0.5 * clearances[-3]


def follow_barrier(
    objective: Deviance, family: Family, start: Floats, penalty: Penalty | None = None
) -> tuple[Solution, bool]:
    """Return the optimum over the closed feasible region, and whether it lies on the edge."""
    point = start
    clearances = []
    history: list[Iteration] = []
    dispersion = objective.dispersion(objective.evaluate(start, Curvature.NONE).deviance)
    for height in dispersion * _STAGES:
        with_barrier = replace(objective, likelihood=IndependentRows(Barrier(family, height)))
        stage = newton.minimise(
            Penalised(with_barrier, penalty) if penalty else with_barrier, point, _STAGE
        )
        if math.isfinite(objective.evaluate(stage.params, Curvature.NONE).deviance):
            point = stage.params
        history += stage.history[1:] if history else stage.history
        clearances.append(_clearance(objective, family, point)[0])
    evaluation = objective.evaluate(point, Curvature.NONE)
    return Solution(point, evaluation, stage.status, tuple(history)), closes_in(clearances)
