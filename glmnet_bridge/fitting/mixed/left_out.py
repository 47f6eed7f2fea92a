"""The random effects as a predictor that is fitted beside them should see them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.fitting.mixed.fit import Mixed
from glmnet_bridge.fitting.mixed.stacking import own_weights, weigh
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


def added_covariance(found: Mixed, left_out: LeftOut) -> CrossedCovariance:
    """Return what the effects' being unknown adds to the covariance of a fit that takes them so."""
    laplace, whole, point = found.laplace, found.estimate.inverse_information, found.laplace.latest
    assert isinstance(whole, CrossedCovariance)
    assert point is not None
    objective, low = point.system.modes, whole.low_rank
    terms = objective.terms(objective.offset + objective.times(point.modes), Curvature.EXPECTED)
    gram = laplace.dense.T @ weigh(terms.curvature * left_out.shares[found.used], laplace.dense)
    units = np.zeros((len(low.loadings), len(gram)))
    units[found.places[: len(gram)]] = np.eye(len(gram))
    core = block_diag(low.core, -DenseInformation(gram).least_damped().inverse().dense())
    return replace(
        whole, low_rank=replace(low, loadings=np.hstack([low.loadings, units]), core=core)
    )
