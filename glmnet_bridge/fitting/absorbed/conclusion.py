"""The last step of a fit with absorbed effects, whether or not it has penalised terms too."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.bias import BiasCorrection, correct_bias
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit
from glmnet_bridge.fitting.absorbed.leverage import counted_groupings
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.options import GLMOptions
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.linalg.observations import Observations


class Absorption(NamedTuple):
    """What a fit with absorbed effects found beside its estimate.

    Attributes
    ----------
    rank_is_exact : bool
        False if the effects' degrees of freedom may be overcounted.
    exact_df : float
        The residual degrees of freedom of the rows that are fitted exactly, if the family has a
        dispersion. Those rows say nothing of it.
    share : float
        The number of effects for each observation that informs them, if their bias is allowed for.
    correction : BiasCorrection or None
        Set if the coefficients are corrected for the bias that the effects cause.
    """

    rank_is_exact: bool
    exact_df: float = 0.0
    share: float = 0.0
    correction: BiasCorrection | None = None


def conclude_absorbed(
    rows: Observations,
    terms: Terms,
    fit: AbsorbedFit,
    estimate: Estimate,
    family: Family,
    options: GLMOptions,
) -> tuple[Estimate, Absorption]:
    """Finish the `estimate` of a model whose unpenalised terms gave `fit`."""
    share = 0.0
    correction = None
    if options.bias_correction and family.has_incidental_bias:
        shaped = estimate.working_positions(np.flatnonzero(terms.constraints(estimate).any(axis=0)))
        estimate, correction = correct_bias(rows, fit, estimate, family, shaped, options.is_refit)
        share = 0.0 if correction is None else correction.share
    elif options.bias_correction and estimate.shape_error is not None:
        groupings = counted_groupings(fit.problem.absorbed)
        n_effects = sum(grouping.n_effects for grouping in groupings)
        share = n_effects / float(fit.problem.rows.frequencies_or_ones().sum())
    exact_df = _exact_df(rows, fit) if options.bias_correction and family.estimates_scale else 0.0
    return estimate, Absorption(fit.rank_is_exact, exact_df, share, correction)


def _exact_df(rows: Observations, fit: AbsorbedFit) -> float:
    """Count the observations that a separation fits, less the parameters that they alone inform."""
    if fit.estimate.separation is None:
        return 0.0
    counts = rows.frequencies_or_ones()
    n_exact = counts.sum() - counts[fit.problem.used].sum()
    groupings = fit.problem.absorbed.groupings
    n_empty = sum(levels.size - len(np.unique(levels.codes)) for levels in groupings)
    n_lost = len(fit.problem.template.aliased_columns) - len(fit.estimate.aliased_columns)
    return float(max(n_exact - n_empty - n_lost, 0))
