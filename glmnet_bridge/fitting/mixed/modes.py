"""The deviance in dense coefficients and grouped effects, which are random or else absorbed."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.mixed.blocks import BlockFactor
from glmnet_bridge.fitting.mixed.stacking import stacked_terms, weigh
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.likelihoods.base import Curvature, RowTerms
from glmnet_bridge.linalg.absorption import AbsorbedFactor, indicator_products
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.crossed import CrossedFactor, CrossedPattern, Pattern
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Evaluation

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_NEAR = 0.1  # a relative change in every weight


class Absorption(NamedTuple):
    """The relative residuals to which absorbed effects are solved for: in a step, and in a border.

    If the dense columns are `demeaned`, or a rough answer will do, no residuals are formed.
    """

    step: float
    border: float
    demeaned: bool


class Border:
    """Some dense columns, with the grouped effects eliminated from their information."""

    def __init__(self, system: System, columns: Floats, penalty: Floats) -> None:
        self._columns, self._grouped, modes = columns, system.modes.grouped, system.modes
        self.weights = system.weights
        if modes.absorption and system.weights.ndim == 1:
            gram, cross = indicator_products(modes.pattern, columns, system.weights)
        else:
            cross = modes.grouped.T @ weigh(system.weights, columns)
        self.slopes = system.solve_grouped(cross, in_border=True) if columns.size else cross
        if modes.absorption and modes.absorption.demeaned:
            gram -= cross.T @ self.slopes
        else:  # that difference would cancel, where the effects hold most of a column
            gram = self.residuals.T @ weigh(system.weights, self.residuals)
            gram += modes.prior * self.slopes.T @ self.slopes
        self.matrix = (gram + gram.T) / 2 + np.diag(penalty)

    @cached_property
    def residuals(self) -> Floats:
        fitted = self._grouped @ self.slopes
        return np.subtract(self._columns, fitted, out=fitted)


class System:
    """The penalised information of the modes, factored. It is all that Newton's method asks for."""

    def __init__(self, modes: Modes, weights: Floats) -> None:
        self.modes, self.weights = modes, weights
        self.factor: CrossedFactor | AbsorbedFactor | BlockFactor
        if isinstance(modes.pattern, CrossedPattern):
            self.factor = CrossedFactor(modes.pattern, modes.values, weigh(weights, modes.values))
        else:
            kind = AbsorbedFactor if weights.ndim == 1 else BlockFactor
            self.factor = kind(modes.pattern, weights)
        if self.factor.positive:
            self.border = self._border()
            self.corner = Cholesky(self.border.matrix)

    def _border(self) -> Border:
        """Steps in absorbed effects are inexact anyway, so keep a border until the weights move."""
        last = self.modes.last_border
        if last and (abs(self.weights - last[0].weights) <= _NEAR * abs(self.weights)).all():
            return last[0]
        border = Border(self, self.modes.dense, self.modes.penalty)
        last[:] = [border] if self.modes.absorption else []
        return border

    @property
    def positive(self) -> bool:
        return self.factor.positive and self.corner.positive

    @property
    def crossed(self) -> CrossedFactor:
        assert isinstance(self.factor, CrossedFactor)
        return self.factor

    def factorise(self, damping: float = 0.0) -> System:
        return self

    least_damped = factorise

    def solve_grouped(self, rhs: Floats, in_border: bool = False) -> Floats:
        if isinstance(self.factor, CrossedFactor):
            return self.factor.solve(rhs)
        tolerances = cast(Absorption, self.modes.absorption)
        return self.factor.solve(rhs, tolerances.border if in_border else tolerances.step)

    def solve(self, rhs: Floats) -> Floats:
        """Solve for a vector, or for each column of a matrix."""
        dense, grouped = np.split(rhs, [len(self.modes.penalty)])
        dense = self.corner.solve((dense - self.border.slopes.T @ grouped).T).T
        return np.concatenate([dense, self.solve_grouped(grouped) - self.border.slopes @ dense])


@dataclass(frozen=True, eq=False)
class Modes:
    """An objective in the coefficients of some `dense` columns, then in the spherical effects.

    `values` are each row's entries in the `pattern`, and `offset` holds all that is fixed. With
    an `absorption` the effects have no prior, and are solved for by iteration. Several linear
    predictors are stacked.
    """

    rows: Observations
    family: Family
    scale: Dispersion
    offset: Floats
    dense: Floats
    penalty: Floats
    pattern: Pattern
    values: Floats
    absorption: Absorption | None = None
    last_border: list[Border] = field(default_factory=list, init=False)

    @property
    def prior(self) -> float:
        return float(self.absorption is None)

    @cached_property
    def grouped(self) -> csr_array:
        return self.pattern.matrix(self.values)

    def times(self, params: Floats) -> Floats:
        count = len(self.penalty)
        return self.dense @ params[:count] + self.grouped @ params[count:]

    def pull_back(self, by_row: Floats) -> Floats:
        return np.concatenate([self.dense.T @ by_row, self.grouped.T @ by_row])

    def terms(self, eta: Floats, kind: Curvature) -> RowTerms[Floats]:
        return stacked_terms(self.rows, self.family, eta, kind)

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        terms = self.terms(self.offset + self.times(params), curvature)
        deviance = float(terms.deviance.sum() + self._penalty_gradient(params) @ params)
        if not math.isfinite(deviance):
            return Evaluation(math.inf, 0 * params)
        system = cast(Information, System(self, terms.curvature)) if curvature else None
        return Evaluation(deviance, self.penalised_score(params, terms.score), system)

    def penalised_score(self, params: Floats, row_scores: Floats) -> Floats:
        """Return minus the gradient of half the penalised deviance, which is zero at the modes."""
        return self.pull_back(row_scores) - self._penalty_gradient(params)

    def _penalty_gradient(self, params: Floats) -> Floats:
        n_grouped = len(params) - len(self.penalty)
        return params * np.r_[self.penalty, np.full(n_grouped, self.prior)]

    def dispersion(self, deviance: float) -> float:
        return self.scale.at(deviance)
