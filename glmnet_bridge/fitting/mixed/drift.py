"""Fixed effects that have grown without bound, in a family whose limits have no simple form."""

import numpy as np
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.mixed.laplace import Laplace
from glmnet_bridge.fitting.mixed.stacking import weigh
from glmnet_bridge.fitting.separation.drift import limits_of
from glmnet_bridge.fitting.smoothing.unpenalised import Unpenalised
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation

_VANISHED = 1e3  # times the faint ridge: the information on a coefficient that has drifted


def find_drift(laplace: Laplace, base: Unpenalised, n_columns: int) -> tuple[Floats | None, Mask]:
    """Return the estimate's `limits`, and mark the outer coefficients that have any information.

    Holding the others still loses nothing. The objective must be at its optimum.
    """
    point, outer = laplace.latest, ~laplace.inner
    assert point is not None
    informed = np.ones(outer.sum(), bool)
    if laplace.family.separation_kind != "by drifting":
        return None, informed
    objective, coefs = point.system.modes, np.empty(len(outer))
    coefs[outer], coefs[~outer] = point.params.coefs, point.modes[: len(objective.penalty)]
    terms = objective.terms(objective.offset + objective.times(point.modes), Curvature.EXPECTED)
    gram = laplace.dense.T @ weigh(terms.curvature, laplace.dense)
    ridge = base.drift_ridge + np.exp(point.params.logs) @ laplace.smooths.diagonals
    inverse = DenseInformation(gram + np.diag(ridge)).least_damped().inverse()
    limits = limits_of(base.data, base.estimate.basis, coefs, inverse, base.drift_ridge)
    if limits is None:
        return None, informed
    sizes = np.sqrt(base.faint[outer])
    _, order, rank, _ = dpstrf(gram[np.ix_(outer, outer)] / np.outer(sizes, sizes), tol=_VANISHED)
    informed[order[rank:] - 1] = False
    return np.pad(limits, (0, n_columns - len(limits))), informed
