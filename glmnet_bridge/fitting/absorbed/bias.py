"""The correction of the bias that absorbed effects give the coefficients of a nonlinear model.

An effect that rests on T observations is noisy, and its noise does not average out over the levels.
So maximum likelihood overstates a logit's coefficients β by about one part in T - 1, however many
levels there are: the incidental-parameter problem.

With a the bias of each row's score (`score_bias.py`) and H the information, the bias of β̂ is
B(β) = H⁻¹ Xᵀa. At β̂ itself that is far too large when predictors are strong, so the corrected
coefficients solve

    β̃ = β̂ - B(β̃),

with the effects fitted again at β̃. Their covariance is H⁻¹ there.

A shape parameter, such as the negative binomial's θ, is biased too. The effects take up some of the
variation from which it is estimated, so without a correction standard errors would be too small.

References: Hahn and Newey (2004), Jackknife and analytical bias reduction for nonlinear panel
models. Fernández-Val and Weidner (2016), Individual and time effects in nonlinear panel models with
large N, T.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit
from glmnet_bridge.fitting.absorbed.refit import EffectsRefit
from glmnet_bridge.fitting.absorbed.score_bias import ScoreBias
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.solvers.objective import Status

# The fewest observations for each effect. With 3, a probit keeps a bias of up to 9%. The cauchit's
# likelihood is far from quadratic until there are many, as is that of truncated or inflated counts.
_FEWEST = 3.3
_FEWEST_CAUCHIT = 12.0
_FEWEST_COUNTS = 6.0
# With 8, the slopes of a dispersion keep a bias of 6 to 15%, and with 4 of about 30%.
_FEWEST_WITH_SPREAD = 15.9
_TOL = 1e-5  # in standard errors
_MOST_ROUNDS = 50
_DAMPINGS = (0.05, 1.5)  # the least and the most of the gap to the fixed point that a round closes


class BiasCorrection(NamedTuple):
    """What a corrected fit keeps of maximum likelihood.

    Attributes
    ----------
    coefs, deviance
        Those of maximum likelihood.
    share : float
        The number of effects for each observation that informs them.
    inflation : float
        How many times larger its coefficients are than the corrected ones.
    """

    coefs: Floats
    deviance: float
    share: float
    inflation: float


def correct_bias(
    rows: Observations,
    fit: AbsorbedFit,
    estimate: Estimate,
    family: Family,
    shaped: Indices,
    is_refit: bool,
) -> tuple[Estimate, BiasCorrection | None]:
    """Return `estimate` with β̃ and the effects that go with it. `fit` is its unpenalised stage.

    The `shaped` coefficients are only rescaled, so that their curves keep their ``shape=``.
    A panel that is too short is refused, unless it is part of a longer one and so `is_refit`.
    """
    if estimate.status is not Status.CONVERGED or estimate.on_boundary:
        return estimate, None
    refit = EffectsRefit(rows, fit, estimate, family)
    is_free = refit.is_coefficient
    if not is_free.any():
        return estimate, None
    bias = ScoreBias.of(fit.problem, refit.eta, family)
    if 1 / bias.share < _fewest_observations(family, rows) and not is_refit:
        cause = (
            f"With {1 / bias.share:.1f} observations for each absorbed effect, the estimates have "
            "more bias than can be corrected"
        )
        raise _refusal(cause, fit, family)

    # A damped fixed-point iteration, whose damping follows the secant through the last two rounds.
    errors = np.sqrt(estimate.inverse_information.diagonal()[is_free])
    damping = 1 - bias.share
    last_gap = None
    for _ in range(_MOST_ROUNDS):
        target = estimate.coefs - refit.solve(bias.by_row(refit.eta))
        target[shaped] = _nearest_multiple(estimate.coefs[shaped], target[shaped])
        gap = (target - refit.coefs)[is_free] / errors
        if not np.abs(gap).max() > _TOL:
            break
        if last_gap is not None:
            change = gap - last_gap
            secant = -damping * (last_gap @ change) / (change @ change)
            damping = float(np.clip(secant, *_DAMPINGS))
        refit.move(damping * gap * errors)
        last_gap = gap
    if not np.abs(gap).max() <= _TOL:
        raise _refusal("The bias correction did not converge", fit, family)

    corrected = replace(
        estimate,
        linear=replace(estimate.linear, params=refit.coefs),
        inverse_information=refit.inverse_information(),
        deviance=estimate.deviance + refit.added_deviance(),
    )
    inflation = 1.0
    # The bias of other families is in the dispersion, and not in the slopes.
    if family.response_kind != "numeric" and family.dispersion_predictor is None:
        inflation = _inflation(estimate.coefs[is_free], refit.coefs[is_free], errors, bias.share)
    return corrected, BiasCorrection(estimate.coefs, estimate.deviance, bias.share, inflation)


def _nearest_multiple(coefs: Floats, target: Floats) -> Floats:
    squares = coefs @ coefs
    return coefs * max(float(coefs @ target / squares), 0.0) if squares else coefs


def _fewest_observations(family: Family, rows: Observations) -> float:
    first = family.dispersion_predictor
    if first is not None and np.count_nonzero(rows.design.working_owners >= first) > 1:
        return _FEWEST_WITH_SPREAD
    if family.models_counts:
        return _FEWEST_COUNTS
    return _FEWEST_CAUCHIT if family.link.name == "cauchit" else _FEWEST


def _inflation(likeliest: Floats, corrected: Floats, errors: Floats, share: float) -> float:
    """Regress β̂ on β̃, in standard errors. The prior is T / (T - 1), which holds near zero."""
    products = (likeliest / errors) @ (corrected / errors) + 1 / (1 - share)
    squares = (corrected / errors) @ (corrected / errors) + 1
    return max(float(products / squares), 1 / (1 - share))


def _refusal(cause: str, fit: AbsorbedFit, family: Family) -> DataError:
    name = fit.problem.absorbed.effects.groupings[0].name
    if family.given_set_totals() is not None:
        exact = f"Add strata({name}) to the formula in place of absorbing it, which has no bias"
    elif family.dispersion_predictor is not None:
        exact = "Fit the mean alone, with cluster= and the Gaussian or Poisson family"
    elif family.response_kind == "numeric":
        exact = "Fit the mean with family='poisson' and cluster=, which has no bias"
    else:
        exact = f"Fit a binary logit with strata({name}) in the formula, which has no bias"
    return DataError(
        f"{cause}. {exact}, or use (1 | {name}). bias_correction=False gives the biased fit."
    )
