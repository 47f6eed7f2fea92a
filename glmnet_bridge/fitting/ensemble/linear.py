"""The GLM that an ensemble starts from, with each factor's levels shrunk together.

The coefficients minimise D(β) + Σⱼ λⱼ βⱼ². In each linear predictor the levels of a factor share
one λ, as random effects would, chosen by MacKay's update (`penalties/evidence.py`). Every λⱼ stays
between a small fraction of one row's information on βⱼ, which keeps a separated fit finite, and a
large multiple of all the rows'. The other slopes keep the lower limit, and the intercept is free.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.families.base import Family, Totals
from glmnet_bridge.fitting.objective import Deviance, Penalised
from glmnet_bridge.fitting.problem import Problem, predictors_have_own_columns
from glmnet_bridge.fitting.start import cold_start
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.penalties import Ridge
from glmnet_bridge.penalties.evidence import effective_parameters, mackay_strengths
from glmnet_bridge.predictors.linear import LinearPredictor
from glmnet_bridge.solvers.bounds import Bounds, newton_within
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Solution

_ROUGH_FIT = Control(tol=0.1, maxiter=30, progress=False)
_LIGHT = 0.03  # rows' worth of ridge on every column, which keeps a separated fit finite
_HEAVY = 100.0  # times a column's own information, beyond which a ridge changes nothing
_MOST_UPDATES = 20


class ShrunkGLM(NamedTuple):
    """A fit of all the rows under a ridge, and the `looser` ridge that the jackknife needs."""

    predictor: LinearPredictor
    penalty: Ridge
    looser: Ridge
    bounds: Bounds | None

    @classmethod
    def fit(
        cls,
        problem: Problem,
        family: Family,
        factors: tuple[Indices, ...],
        intercepts: list[int],
        dispersion: float,
        bounds: Bounds | None = None,
    ) -> "ShrunkGLM":
        """Return the fit at the penalties that maximise the marginal likelihood.

        `factors` holds each factor's columns. Tables of penalties have a row for each linear
        predictor and a column for each column of the basis. `bounds` are on its coefficients.
        """
        basis = problem.basis
        totals = problem.data.total(Totals.of, family)
        deviance = Deviance.linear(problem.data, family, totals)
        params, at_start = cold_start(problem, family, totals, deviance, Curvature.EXPECTED)
        information = at_start.matrix.diagonal().reshape(-1, problem.size)
        linear = LinearPredictor.of(family, predictors_have_own_columns(problem.data, family))

        floor = _LIGHT / totals.nobs * information
        if basis.intercept is not None:
            floor[:, 0] = 0
        if linear.has_own_columns:  # a later predictor's intercept needs only to be kept finite
            floor[:, np.isin(basis.kept, intercepts[1:])] = _LIGHT / totals.nobs
        ceiling = _HEAVY / _LIGHT * floor * totals.nobs

        groups = [np.isin(basis.kept, columns) for columns in factors]
        strengths = floor
        penalty = Ridge(strengths.ravel())
        solution = newton_within(Penalised(deviance, penalty), params, bounds, _ROUGH_FIT)
        for _ in range(_MOST_UPDATES if groups else 0):
            updated = np.clip(_updated(strengths, groups, solution, dispersion), floor, ceiling)
            if np.allclose(updated, strengths, rtol=0.05, atol=0):
                break
            strengths = updated
            penalty = Ridge(strengths.ravel())
            solution = newton_within(
                Penalised(deviance, penalty), solution.params, bounds, _ROUGH_FIT
            )

        looser = _loosened(strengths, groups, per_row=information / totals.nobs)
        return cls(replace(linear, basis=basis, params=solution.params), penalty, looser, bounds)

    def refit(self, rows: Observations, family: Family) -> LinearPredictor:
        """Return the fit of other rows under the same penalty."""
        totals = Totals.of(rows, family)
        start = self.predictor
        rows = family.joint_likelihood.identifiable(rows)
        deviance = Deviance.linear(rows.rebased(start.basis), family, totals)
        solution = newton_within(
            Penalised(deviance, self.penalty), start.params, self.bounds, _ROUGH_FIT
        )
        return replace(start, params=solution.params)


def original_coefs(glm: LinearPredictor, owners: Indices | None) -> Floats:
    """Return a row of coefficients for each of the design's columns, whose `owners` are given."""
    basis = glm.basis
    assert basis is not None
    table = glm.table(glm.params, None if owners is None else owners[basis.kept])
    return basis.to_original(np.atleast_2d(table).T)


def _updated(
    strengths: Floats, groups: list[Mask], solution: Solution, dispersion: float
) -> Floats:
    """Return the penalties after MacKay's update of each factor, from the fit under `strengths`."""
    gamma = effective_parameters(solution.evaluation.matrix, strengths.ravel())
    scaled_gamma = gamma.reshape(strengths.shape) * dispersion
    coefs = solution.params.reshape(strengths.shape)
    updated = strengths.copy()
    for group in groups:
        scaled_df = scaled_gamma[:, group].sum(axis=1, keepdims=True)
        squares = (coefs[:, group] ** 2).sum(axis=1, keepdims=True)
        updated[:, group] = mackay_strengths(scaled_df, squares, guard=1e-30)
    return updated


def _loosened(strengths: Floats, groups: list[Mask], per_row: Floats) -> Ridge:
    """Return the ridge with each factor's capped at one row's information on that factor.

    That takes little credit for shrinkage, and still holds rare levels in.
    """
    looser = strengths.copy()
    for group in groups:
        looser[:, group] = np.minimum(looser[:, group], per_row[:, group].sum(axis=1)[:, None])
    return Ridge(looser.ravel())
