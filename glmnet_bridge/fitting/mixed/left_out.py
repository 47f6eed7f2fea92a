"""The random effects as a predictor that is fitted beside them should see them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.mixed.fit import Mixed
from glmnet_bridge.fitting.mixed.stacking import own_weights, weigh
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.crossed_covariance import CrossedCovariance
from glmnet_bridge.linalg.information import DenseInformation

_LEAST_SHARE = 0.02


class LeftOut(NamedTuple):
    """Each row's `effects` as the other observations give them, so that they hide none of its own.

    Their error leaves a row only a share of its information, which is given in all as `weights`.
    """

    effects: Floats
    shares: Floats
    weights: Floats

    @classmethod
    def of(cls, found: Mixed, n_rows: int) -> "LeftOut":
        """Take one step of Newton's method away from each observation."""
        point, rows = found.laplace.latest, found.laplace.rows
        assert point is not None
        objective, first = point.system.modes, slice(rows.n_rows)
        terms = objective.terms(objective.offset + objective.times(point.modes), Curvature.EXPECTED)
        variances = np.einsum("ij,ij->i", point.system.crossed.row_products(), objective.values)
        pulls = variances[first] / rows.frequencies_or_ones()
        weights = own_weights(terms.curvature)[first]
        shares = np.maximum(1 - pulls * weights, _LEAST_SHARE)
        effects = (objective.grouped @ point.modes[len(objective.penalty) :])[first]
        table = np.zeros((3, n_rows))
        table[1] = 1  # for rows that a separation fits exactly
        table[:, found.used] = (
            effects - pulls * terms.score[first] / shares,
            shares,
            weights * shares,
        )
        return cls(*table)


class GivenEffects(NamedTuple):
    """A mixed model's fixed part as a fit would see it that took the random effects as known."""

    found: Mixed
    weights: Floats
    inverse: Covariance

    @classmethod
    def of(cls, found: Mixed, left_out: LeftOut) -> "GivenEffects":
        point, dense = found.laplace.latest, found.laplace.dense
        assert point is not None
        objective = point.system.modes
        terms = objective.terms(objective.offset + objective.times(point.modes), Curvature.EXPECTED)
        weights = terms.curvature * left_out.shares[found.used]
        information = DenseInformation(dense.T @ weigh(weights, dense))
        return cls(found, weights, information.least_damped().inverse())

    def coefficients(self, change: Floats) -> Floats:
        """Return those that best stand for a change in the rows' linear predictors."""
        dense, coefs = self.found.laplace.dense, np.zeros(len(self.found.estimate.coefs))
        moments = dense.T @ weigh(self.weights, change[self.found.used].T.ravel())
        coefs[self.found.places[: len(moments)]] = self.inverse.times(moments)
        return coefs

    def added_covariance(self) -> CrossedCovariance:
        """Return what the effects' being unknown adds to the covariance of such a fit."""
        whole, own = self.found.estimate.inverse_information, self.inverse.dense()
        assert isinstance(whole, CrossedCovariance)
        low, units = whole.low_rank, np.zeros((len(whole.low_rank.loadings), len(own)))
        units[self.found.places[: len(own)]] = np.eye(len(own))
        loadings, core = np.hstack([low.loadings, units]), block_diag(low.core, -own)
        return replace(whole, low_rank=replace(low, loadings=loadings, core=core))
