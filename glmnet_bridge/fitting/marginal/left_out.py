"""Approximate leave-one-out random effects, as the offset for a network that is fitted beside them.

A row's fitted effect has absorbed part of that row's own residual. As an offset it would hide that
part from the network, so each row gets the effect that the other observations predict.

Row i has the score sᵢ and the curvature Wᵢ, and its effects Zᵢu have the conditional covariance Hᵢ.
Each has an entry for each of the K linear predictors with effects: one, unless the response is
multinomial. One step of Newton's method without that observation moves the effects to

    Zᵢu - (I - HᵢWᵢ)⁻¹Hᵢsᵢ,

and their error leaves the row a share 1 - tr(HᵢWᵢ) / K of its information.

Reference: Rad and Maleki (2020), A scalable estimate of the out-of-sample prediction error via
approximate leave-one-out cross-validation.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.marginal.mixed import LaplaceSearch
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.likelihoods.base import JointCurvature, RowTerms
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.crossed_iterative import RowFactor

_LEAST_SHARE = 0.02  # the least 1 - leverage, which keeps I - HᵢWᵢ invertible


class LeftOut(NamedTuple):
    """The leave-one-out random effects of every row.

    Attributes
    ----------
    predictors : list of int
        The K linear predictors that have random effects.
    effects : array
        Zᵢu without observation i, by row and predictor.
    shares : array
        1 - tr(HᵢWᵢ) / K, which multiplies the row's weight in the network's fit.
    weights : array
        The information that the row keeps, by row and predictor: its share of the diagonal of Wᵢ.
    """

    predictors: list[int]
    effects: Floats
    shares: Floats
    weights: Floats

    @classmethod
    def of(cls, search: LaplaceSearch, n_rows: int) -> "LeftOut":
        modes = search.modes
        rows = modes.problem.rows
        predictor = modes.predictor
        factor = modes.information.effects
        assert isinstance(factor, RowFactor)
        terms = _expected_terms(modes, rows.weights)
        groups = predictor.design.groups
        predictors = groups.predictors
        stacked = len(predictors), rows.n_rows, -1
        products = factor.row_products().reshape(stacked)
        covariances = np.einsum("jis,kis->ijk", products, predictor.loaded_values.reshape(stacked))
        covariances /= rows.frequencies_or_ones()[:, None, None]
        by_row = terms.curvature.by_row()
        curvatures = np.array([[by_row.entry(j, k) for k in predictors] for j in predictors]).T
        leverages = _capped_leverages(covariances @ curvatures)
        shares = 1 - np.einsum("ijj->i", leverages) / len(predictors)
        scores = groups.stacked(terms.score).reshape(len(predictors), -1).T
        steps = np.linalg.solve(
            np.eye(len(predictors)) - leverages, covariances @ scores[..., None]
        )
        effects = (groups.matrix @ predictor.loaded(modes.effects)).reshape(len(predictors), -1).T

        # Rows that the search did not use are fitted exactly.
        size = n_rows, len(predictors)
        left_out = cls(predictors, np.zeros(size), np.ones(n_rows), np.zeros(size))
        used = slice(None) if search.used is None else search.used
        left_out.effects[used] = effects - steps[..., 0]
        left_out.shares[used] = shares
        left_out.weights[used] = np.einsum("ijj->ij", curvatures) * shares[:, None]
        return left_out


class GivenEffects(NamedTuple):
    """The regression on the fixed columns X, with the random effects as a known offset.

    The network is fitted in that way, so its uncertainty omits theirs. The `curvature` W includes
    the rows' `LeftOut.shares`, and `inverse` is (XᵀWX)⁻¹.
    """

    search: LaplaceSearch
    estimate: Estimate
    curvature: JointCurvature
    inverse: Covariance

    @classmethod
    def of(cls, search: LaplaceSearch, estimate: Estimate, left_out: LeftOut) -> "GivenEffects":
        problem = search.modes.problem
        shares = left_out.shares if search.used is None else left_out.shares[search.used]
        curvature = _expected_terms(search.modes, problem.rows.weights_or_ones() * shares).curvature
        is_chosen = np.isin(np.arange(problem.fixed.n_coefs), problem.fixed.chosen)
        information = curvature.gram(problem.fixed.design).among(is_chosen)
        return cls(search, estimate, curvature, information.least_damped().inverse())

    def coefficients(self, change: Floats) -> Floats:
        """Regress a `change` d in the linear predictors on X, and return (XᵀWX)⁻¹XᵀWd."""
        search = self.search
        change = change if search.used is None else change[search.used]
        moments = search.modes.problem.fixed.pull_back(self.curvature.times(change))
        coefs = np.zeros(len(self.estimate.coefs))
        coefs[search.placement.fixed] = self.inverse.times(moments)
        return coefs

    def projections(self, n_rows: int) -> Iterator[Floats]:
        """Yield, for each fixed coefficient, its slopes in the change that `coefficients` takes."""
        search = self.search
        used = slice(None) if search.used is None else search.used
        for column in self.inverse.dense():
            of_used = self.curvature.times(search.modes.problem.fixed.times(column))
            slopes = np.zeros((n_rows, *of_used.shape[1:]))
            slopes[used] = of_used
            yield slopes


def _capped_leverages(leverages: Floats) -> Floats:
    """Scale down each HᵢWᵢ, in place, so that no eigenvalue exceeds 1 - `_LEAST_SHARE`."""
    most = 1 - _LEAST_SHARE
    suspects = np.flatnonzero(np.einsum("ijj->i", leverages) > most)
    largest = np.linalg.eigvals(leverages[suspects]).real.max(axis=1)
    leverages[suspects] *= np.minimum(most / largest, 1)[:, None, None]
    return leverages


def _expected_terms(modes: Modes, weights: Floats | None) -> RowTerms[JointCurvature]:
    response = modes.problem.rows.response._replace(weights=weights)
    return modes.family.joint_likelihood.evaluate(modes.eta, response)
