"""The last step of a fit with absorbed effects, whether or not it has penalised terms too."""

from typing import NamedTuple

import numpy as np

from glmnet_bridge.families import Family
from glmnet_bridge.fitting.absorbed.bias import BiasCorrection, correct_bias
from glmnet_bridge.fitting.absorbed.fit import AbsorbedFit
from glmnet_bridge.fitting.estimate import Estimate
from glmnet_bridge.fitting.options import GLMOptions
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
    correction : BiasCorrection or None
        Set if the coefficients are corrected for the bias that the effects cause.
    """

    rank_is_exact: bool
    exact_df: float = 0.0
    correction: BiasCorrection | None = None


def conclude_absorbed(
    rows: Observations, fit: AbsorbedFit, estimate: Estimate, family: Family, options: GLMOptions
) -> tuple[Estimate, Absorption]:
    """Finish the `estimate` of a model whose unpenalised terms gave `fit`."""
    correction = None
    if options.bias_correction and family.has_incidental_bias:
        estimate, correction = correct_bias(rows, fit, estimate, family)
    exact_df = _exact_df(rows, fit) if family.estimates_scale else 0.0
    return estimate, Absorption(fit.rank_is_exact, exact_df, correction)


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
