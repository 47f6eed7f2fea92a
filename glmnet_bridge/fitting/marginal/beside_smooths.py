"""The likelihood and degrees of freedom that a mixed model with smooths reports.

The search's criterion L integrates out the smooths' coefficients as well as the random effects. An
additive model reports its likelihood at the fitted curves, and charges their effective degrees of
freedom. A mixed one does the same, and integrates out only the random effects:

    -2 ℓ = (D + uᵀu + δ) / φ + log|M| - 2 ℓ_saturated(φ),

where M is the information on u, and δ any correction by quadrature. So as the variances go to zero,
its likelihood goes to the additive model's, and AIC differs only by the charge for the variances.
"""

import math

import numpy as np

from glmnet_bridge.fitting.dispersion import likeliest_dispersion, saturated_log_likelihood
from glmnet_bridge.fitting.marginal.modes import Modes
from glmnet_bridge.fitting.marginal.quadrature import Nodes, Quadrature
from glmnet_bridge.fitting.marginal.working_model import WorkingModel
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.solvers.objective import Evaluation


def likelihood_at_curves(modes: Modes, quadrature: Quadrature | None) -> float:
    """Return ℓ, at its likeliest dispersion."""
    problem = modes.problem
    deviance = _deviance_at_curves(modes)
    if quadrature is not None:
        deviance += Nodes(quadrature, modes).excess(modes.family, modes.terms.deviance)
    dispersion = 1.0
    if modes.family.estimates_scale:
        dispersion = likeliest_dispersion(problem.rows, modes.family, deviance, modes.dispersion)
    no_coefs = np.zeros_like(problem.is_inner)
    logdet = modes.information_on(no_coefs, problem.random.effects).effects.logdet()
    saturated = saturated_log_likelihood(problem.rows, modes.family, dispersion)
    return saturated - (deviance / dispersion + logdet) / 2


def df_for_smoothness(modes: Modes) -> float:
    """Return what estimating the smoothness adds to AIC's count, with the effects eliminated."""
    penalties = modes.problem.smooths
    if modes.family.estimates_scale:
        penalties = penalties._replace(df_resid=modes.df_resid)
    score = modes.whole.ridge * modes.coefs  # the penalty's pull, which it balances
    information = DenseInformation(modes.whole.elimination.schur)
    unpenalised = Evaluation(_deviance_at_curves(modes), score, information)
    model = WorkingModel.at(penalties, modes.coefs, unpenalised, np.zeros(len(score)))
    extra_df = model.extra_df(modes.outer.logs)
    return extra_df if math.isfinite(extra_df) else 0.0


def _deviance_at_curves(modes: Modes) -> float:
    """Return D + uᵀu."""
    problem = modes.problem
    deviance = modes.terms.deviance.sum() + problem.effects.prior @ modes.effects**2
    return max(float(deviance), problem.smooths.least_deviance)
