"""Likelihood-ratio tests among nested models, some of which have random effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmnet_bridge.errors import DataError
from glmnet_bridge.models.nesting import adds_overdispersion, boundary_pvalues
from glmnet_bridge.results.results import Results


def mixed_anova(fits: Sequence[Results]) -> pd.DataFrame:
    """Test fits, from the smallest, whose fixed parts are known to be nested."""
    if smooths := [term for fit in fits for term in fit._spec.layout.smooths]:
        raise ValueError(
            f"With random effects, this test does not allow for {smooths[0].call.name}. Use the "
            "fit's own anova(), or compare()."
        )
    if len({fit._linear.options.quadrature for fit in fits if fit._spec.layout.random}) > 1:
        raise ValueError(
            "Likelihoods by different quadrature= cannot be compared. Use one for all."
        )
    variances = list(map(_variances, fits))
    for at in range(1, len(fits)):
        if not variances[at - 1] <= variances[at]:
            raise DataError(
                f"The random effects of {fits[at - 1].formula!r} are not all in "
                f"{fits[at].formula!r}, so the two are not nested. Use their aic, or compare()."
            )
    fits = fits if _share_their_reml(fits) else list(map(_by_likelihood, fits))
    index = pd.Index([fit.formula for fit in fits], name="model")
    table = pd.DataFrame(
        [(f._linear.n_parameters(f), f.llf) for f in fits], index, ["n_params", "llf"]
    )
    df, statistic = table["n_params"].diff().to_numpy(), np.maximum(2 * table["llf"].diff(), 0)
    counts = [sum(len(pair) == 1 for _, pair in each) for each in variances]
    on_boundary = (np.diff(counts, prepend=counts[0]) > 0) | adds_overdispersion(fits)
    pvalue = boundary_pvalues(statistic, df, on_boundary)
    method = "REML" if fits[-1]._linear.options.reml else "ML"
    return table.assign(df=df, statistic=statistic, pvalue=pvalue).rename_axis(
        columns=f"by {method}"
    )


def _variances(fit: Results) -> set[tuple[frozenset[str], frozenset[str]]]:
    """List the variances and covariances, each by its grouping and its one or two slopes."""
    return {
        (frozenset(term.call.groups), frozenset([one, other]))
        for term in fit._spec.layout.random
        for one in term.slopes.column_names
        for other in (term.slopes.column_names if term.call.correlated else [one])
    }


def _share_their_reml(fits: Sequence[Results]) -> bool:
    names = {frozenset(fit._spec.parametric_names) for fit in fits}
    return len(names) == 1 and all(fit._linear.options.reml for fit in fits)


def _by_likelihood(fit: Results) -> Results:
    if not fit._linear.options.reml:
        return fit
    linear = replace(fit._linear, options=replace(fit._linear.options, reml=False))
    refit = replace(fit, _main=linear)._refit(fit._rows().frame)
    if not refit.converged:
        raise DataError(f"The refit of {fit.formula!r} by maximum likelihood has not converged.")
    return refit
