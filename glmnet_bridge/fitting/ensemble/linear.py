"""The GLM that an ensemble starts from, with each factor's levels shrunk together."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families.base import Curvature, Family, Totals
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.fitting.problem import Problem, is_parted
from glmnet_bridge.fitting.start import cold_start
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers import newton
from glmnet_bridge.solvers.control import Control

_ROUGHLY = Control(tol=0.1, maxiter=30, progress=False)
_LIGHT = 0.03  # rows' worth of ridge on every column, which keeps a separated fit finite
_HEAVY = 100.0  # times a column's own information, beyond which a ridge changes nothing
_ROUNDS = 20


class ShrunkGLM(NamedTuple):
    """A fit of all the rows under a ridge, and the `looser` ridge that its errors need."""

    predictor: LinearPredictor
    penalty: Ridge
    looser: Ridge

    @classmethod
    def fit(
        cls,
        problem: Problem,
        family: Family,
        factors: tuple[Indices, ...],
        intercepts: list[int],
        dispersion: float,
    ) -> "ShrunkGLM":
        """Give each factor the penalty that maximises the marginal likelihood, as MacKay does."""
        totals, basis = problem.data.total(Totals.of, family), problem.basis
        deviance = Deviance.linear(problem.data, family, totals)
        params, first = cold_start(problem, family, totals, deviance, Curvature.EXPECTED)
        least = _LIGHT / totals.nobs * first.matrix.diagonal().reshape(-1, problem.size)
        least[:, : basis.intercept is not None] = 0
        linear = LinearPredictor.of(family, is_parted(problem.data, family))
        if linear.parted:  # a later predictor's intercept needs only to be kept finite
            least[:, np.isin(basis.kept, intercepts[1:])] = _LIGHT / totals.nobs
        groups, strengths = [np.isin(basis.kept, each) for each in factors], least.copy()
        for rounds_left in range(_ROUNDS * bool(groups), -1, -1):
            penalty = Ridge(strengths.ravel().copy())
            found = newton.minimise(Penalised(deviance, penalty), params, _ROUGHLY)
            params = found.params
            if rounds_left:
                variances = found.evaluation.matrix.least_damped().inverse().diagonal()
                shares = (1 - penalty.strengths * variances).reshape(least.shape)
                _update(strengths, groups, shares * dispersion, params.reshape(least.shape))
                strengths = np.clip(strengths, least, _HEAVY / _LIGHT * least * totals.nobs)
                if np.allclose(strengths.ravel(), penalty.strengths, rtol=0.05, atol=0):
                    break
        per_row = first.matrix.diagonal().reshape(least.shape) / totals.nobs
        looser = _loosened(penalty.strengths.reshape(least.shape), groups, per_row)
        return cls(replace(linear, basis=basis, params=params), penalty, looser)

    def refit(self, rows: Observations, family: Family) -> LinearPredictor:
        totals, start = Totals.of(rows, family), self.predictor
        rows = family.joint_likelihood.identifiable(rows)
        deviance = Deviance.linear(rows.rebased(start.basis), family, totals)
        found = newton.minimise(Penalised(deviance, self.penalty), start.params, _ROUGHLY)
        return replace(start, params=found.params)


def _update(strengths: Floats, groups: list[Mask], shares: Floats, coefs: Floats) -> None:
    """Set each group's strength to its effective parameters over its squared coefficients."""
    for group in groups:
        if group.any():
            squares = (coefs[:, group] ** 2).sum(axis=1, keepdims=True)
            strengths[:, group] = shares[:, group].sum(axis=1, keepdims=True) / (squares + 1e-30)


def _loosened(strengths: Floats, groups: list[Mask], per_row: Floats) -> Ridge:
    """Cap each factor's ridge at one row's information, which still holds rare levels in."""
    looser = strengths.copy()
    for group in groups:
        looser[:, group] = np.minimum(looser[:, group], per_row[:, group].sum(axis=1)[:, None])
    return Ridge(looser.ravel())
