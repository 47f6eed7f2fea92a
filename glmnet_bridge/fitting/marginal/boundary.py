"""How uncertain a variance is that was estimated at zero, and the random effects with it.

L is even in a standard deviation σ, so at zero the delta method gives everything an error of zero.
The likelihood still bounds σ: its 95% limit σᵤ has L(σᵤ) - L(0) = 1.96², with the other
parameters of the search profiled out. That matters for a rare event, whose intercept must fall as σ
rises. σᵤ / 1.96 then stands for the standard error of σ. An effect b that was estimated at zero
gets its root mean squared error √E(b² | y), were that the true σ.

Just above zero, the error of log σ and Wald's limit have no bound. So σᵤ is found there too.
"""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Mask
from glmnet_bridge.fitting.effects import Placement
from glmnet_bridge.fitting.estimate import VAGUE_LOG_ERROR, ZeroVariances
from glmnet_bridge.fitting.marginal.laplace import Laplace
from glmnet_bridge.fitting.marginal.uncertainty import Reported, joint_covariance
from glmnet_bridge.fitting.objective import Restricted
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import Information
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.line_search import Step
from glmnet_bridge.solvers.newton import Newton
from glmnet_bridge.solvers.objective import Evaluation

_Z = 1.959964
_WIDENING = math.log(3)  # each step of the search for a bracket, in log θ
_MOST_WIDENINGS = 12
_TOL = 0.01  # in log θ
_NEGLIGIBLE = 0.05  # a decrease in L, which would move σᵤ by under 1%
_PROFILE = Control(tol=math.sqrt(_NEGLIGIBLE), maxiter=4)


def zero_variances(
    laplace: Laplace,
    params: Floats,
    start: Floats,
    placement: Placement,
    log_errors: Floats,
) -> ZeroVariances | None:
    """Return the errors of any variances of zero, at the optimum `params`.

    `start` is the first ψ of the search. Return None if there are none, or L does not bound them.
    Variances count as zero if they have large `log_errors`. The others get an error of NaN.
    """
    random = laplace.problem.random
    theta = laplace.problem.split(params).theta
    slots = np.concatenate([each.slots for each in random.components])
    variances = np.concatenate([matrix.diagonal() for matrix in random.covariances(theta)])
    has_one_theta = np.bincount(random.entries[0])[slots] == 1  # which is then σ itself
    is_slight = (variances == 0) | (has_one_theta & (log_errors[: len(slots)] > VAGUE_LOG_ERROR))
    is_of_slight = np.isin(random.entries[0], slots[is_slight])  # for each θ
    positions = np.flatnonzero(random.is_diagonal & is_of_slight)
    if not len(positions):
        return None
    least = laplace.look_at(params).deviance
    is_free = np.ones(len(params), bool)
    is_free[np.flatnonzero(is_of_slight)] = False
    plausible = params.copy()
    for position in positions.tolist():
        first = max(start[position], abs(params[position]))
        plausible[position] = _upper_limit(laplace, params, least, position, first, is_free) / _Z
    there = replace(laplace)
    if np.isnan(plausible).any() or math.isinf(there.evaluate(plausible, Curvature.NONE).deviance):
        return None
    modes = there.latest
    assert modes is not None
    reported = Reported.at(modes, placement)
    covariance = joint_covariance(modes, placement, np.empty((0, len(reported.coefs))))
    squared_errors = modes.dispersion * covariance.diagonal() + reported.coefs**2
    of_sds = np.where(is_slight, np.sqrt(reported.variances[:-1]), np.nan)
    return ZeroVariances(of_sds, np.sqrt(np.abs(squared_errors)))


def _upper_limit(
    laplace: Laplace, params: Floats, least: float, position: int, first: float, is_free: Mask
) -> float:
    """Return the value of one θ at which L has risen by 1.96², or NaN if none is found."""
    from scipy.optimize import brentq

    @cache
    def excess(log_theta: float) -> float:
        moved = params.copy()
        moved[position] = math.exp(log_theta)
        rise = _profile(laplace, moved, is_free) - least
        return math.sqrt(np.clip(rise, 0, 1e6)) - _Z  # the root of the rise is nearly linear

    near = math.log(first)
    step = -math.copysign(_WIDENING, excess(near))
    for _ in range(_MOST_WIDENINGS):
        far = near + step
        if excess(near) * excess(far) <= 0:
            return math.exp(brentq(excess, near, far, xtol=_TOL))
        near = far
    return math.nan


def _profile(laplace: Laplace, params: Floats, is_free: Mask) -> float:
    """Return nearly the least L over the free parameters, by Newton's steps from `params`."""
    if not is_free.any():
        return laplace.look_at(params).deviance
    first = replace(laplace).evaluate(params, Curvature.EXPECTED)
    if math.isinf(first.deviance):
        return math.inf
    objective = Restricted(_FixedInformation(laplace, first.matrix), params, is_free)
    at_start = objective.restrict(first)
    method = _WholeSteps(objective, params[is_free], _PROFILE, at_start, reuse=False)
    return method.descend().evaluation.deviance


class _WholeSteps(Newton):
    """Newton's method, which stops at the first whole step that fails."""

    def take(self, step: Step) -> bool:
        return super().take(step._replace(trials=1))


class _FixedInformation(NamedTuple):
    """L with the information of one point, which spares each step the cost of another."""

    laplace: Laplace
    information: Information

    def evaluate(self, params: Floats, curvature: Curvature) -> Evaluation:
        return replace(self.laplace.look_at(params), information=self.information)

    def dispersion(self, deviance: float) -> float:
        return 1.0
