"""The penalised deviance at given variances, whose minimum is the random effects' modes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature, RowTerms
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.crossed import CrossedFactor, Pattern
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Evaluation

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Border:
    """Some dense columns, with the spherical effects eliminated from their information."""

    def __init__(self, system: System, columns: Floats, penalty: Floats) -> None:
        weighted = columns * system.weights[:, None]
        cross = system.modes.grouped.T @ weighted
        self.slopes = system.crossed.solve(cross) if columns.size else cross
        # From the residuals, since the difference of two Grams cancels when a variance is large.
        self.residuals = columns - system.modes.grouped @ self.slopes
        gram = self.residuals.T * system.weights @ self.residuals + self.slopes.T @ self.slopes
        self.matrix = gram + np.diag(penalty)


class System:
    """The penalised information of the modes, factored. It is all that Newton's method asks for."""

    def __init__(self, modes: Modes, weights: Floats) -> None:
        self.modes, self.weights = modes, weights
        self.crossed = CrossedFactor(modes.pattern, modes.values, weights)
        self.positive = self.crossed.positive
        if self.positive:
            self.border = Border(self, modes.dense, modes.penalty)
            self.corner = Cholesky(self.border.matrix)
            self.positive = self.corner.positive

    def factorise(self, damping: float = 0.0) -> System:
        return self

    least_damped = factorise

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        dense, grouped = np.split(rhs, [len(self.modes.penalty)])
        dense = self.corner.solve((dense - self.border.slopes.T @ grouped).T).T
        return np.concatenate([dense, self.crossed.solve(grouped) - self.border.slopes @ dense])


@dataclass(frozen=True, eq=False)
class Modes:
    """An objective in the coefficients of some `dense` columns, then in the spherical effects.

    `values` are each row's entries in the `pattern`, and `offset` holds all that is fixed.
    """

    rows: Observations
    family: ExponentialFamily
    scale: Dispersion
    offset: Floats
    dense: Floats
    penalty: Floats
    pattern: Pattern
    values: Floats

    @cached_property
    def grouped(self) -> csr_array:
        return self.pattern.matrix(self.values)

    def times(self, params: Floats) -> Floats:
        count = len(self.penalty)
        return self.dense @ params[:count] + self.grouped @ params[count:]

    def pull_back(self, by_row: Floats) -> Floats:
        return np.concatenate([self.dense.T @ by_row, self.grouped.T @ by_row])

    def terms(self, eta: Floats, kind: Curvature) -> RowTerms[Floats]:
        return self.family._row_terms(self.rows.y, eta, self.rows.weights, kind)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        terms = self.terms(self.offset + self.times(params), curvature)
        pulls = params * np.r_[self.penalty, np.ones(len(params) - len(self.penalty))]
        deviance = float(terms.deviance.sum() + pulls @ params)
        if not math.isfinite(deviance):
            return Evaluation(math.inf, 0 * params)
        system = cast(Information, System(self, terms.curvature)) if curvature else None
        return Evaluation(deviance, self.pull_back(terms.score) - pulls, system)

    def dispersion(self, deviance: float) -> float:
        return self.scale.at(deviance)
