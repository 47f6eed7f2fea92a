"""Minus twice the log-likelihood of held-out rows, by which different distributions are compared.

A family with a saturated model has the deviance d at unit dispersion, and its rows have

    -2 log L = d / φ - 2 log L(saturated model; φ).

Any other family's deviance is -2 log L already. A row of a group that the fit has not seen is
averaged over that group's effect on the mean, or the family with the widest tails would always win.
"""

from collections.abc import Collection

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.dispersion import saturated_by_row
from glmnet_bridge.formula import ModelFrame
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.results.base import FormulaResults
from glmnet_bridge.results.fitted import FittedModel
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart

# In standard deviations of the groups. Even steps find a row's narrow peak wherever it lies.
_NODES = np.linspace(-6, 6, 121)


def needs_whole_likelihood(fits: Collection[FormulaResults]) -> bool:
    """Say whether some fits, of which the first is the baseline, differ in more than their means.

    They must also give probabilities, or densities, of the same thing.
    """
    families = [fit.family for fit in fits if isinstance(fit, FittedModel)]
    measures = {family.likelihood_measure for family in families}
    if len(families) < len(fits) or len(measures) > 1 or None in measures:
        return False
    if any(family.dispersion_predictor is not None for family in families):
        return True
    baseline = families[0]
    return not (baseline.has_saturated_model or all(map(baseline.scores_like, families)))


def minus_twice_log_likelihoods(fit: FittedModel, rows: ModelFrame, deviances: Floats) -> Floats:
    """Return minus twice each row's log-likelihood, given its deviance at the fit's prediction."""
    scale = fit.scale
    scaled = deviances / scale
    if (part := fit._find(RandomEffectsPart)) is not None:
        population = part.population(fit)
        unseen = np.flatnonzero(population.unseen_rows(rows.design))
        for at, effects in population.effects(rows.design.take(unseen), only_unseen=True):
            if 0 in effects.predictors:
                sds = np.sqrt(effects.covariances[:, 0, 0])
                scaled[unseen[at]] = _averaged(fit, rows.take(unseen[at]), sds)
    return scaled - 2 * saturated_by_row(rows.observations, fit.family, scale)


def _averaged(fit: FittedModel, rows: ModelFrame, sds: Floats) -> Floats:
    """Return -2 log E[exp(-d / 2φ)], over a normal shift of the first linear predictor."""
    from scipy.special import logsumexp

    part = rows.observations
    copies = part.frequencies_or_ones()
    family = fit.family.given_response(part.response)
    eta = fit._predictor.linear_predictor(rows.design, rows.offset)
    shift = sds if eta.ndim == 1 else sds[:, None] * np.eye(1, eta.shape[1])
    deviances = [
        family.row_terms(part.y, eta + node * shift, part.weights, Curvature.NONE).deviance
        for node in _NODES
    ]
    log_weights = -(_NODES**2) / 2 - logsumexp(-(_NODES**2) / 2)
    log_terms = log_weights[:, None] - np.array(deviances) / (2 * fit.scale * copies)
    return -2 * copies * logsumexp(log_terms, axis=0)
