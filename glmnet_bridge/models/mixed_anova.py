"""Likelihood-ratio tests among nested models, some with random effects or a correlation.

Chi-squared is a poor reference for q coefficients that only a few groups inform. In a balanced
Gaussian model of G groups, with ν degrees of freedom left between them, the statistic is exactly

    G log(1 + qF / ν),    where F has the F distribution on q and ν.

So every test of fixed terms is referred to that, with Satterthwaite's ν. As ν grows it becomes
chi-squared.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataError
from glmnet_bridge.fitting.estimate import Variances
from glmnet_bridge.fitting.marginal.random_effects import n_predictors_with_random_effects
from glmnet_bridge.fitting.marginal.search import llf_without_variances
from glmnet_bridge.fitting.terms import Terms
from glmnet_bridge.inference.covariance.satterthwaite import Satterthwaite
from glmnet_bridge.models.glm.mixed_identified import includes_random_terms
from glmnet_bridge.models.nesting import (
    adds_overdispersion,
    boundary_pvalues,
    label_of,
    row_labels,
)
from glmnet_bridge.results.parts.random_effects import RandomEffectsPart
from glmnet_bridge.results.results import Results


def mixed_anova(fits: Sequence[Results]) -> pd.DataFrame:
    """Test fits, from the smallest, whose fixed parts are known to be nested."""
    for small, big in pairwise(fits):
        if not all(part.is_special_case_of(small, big) for part in small._others):
            raise DataError(
                f"The correlation of {label_of(small)!r} is not a special case of that of "
                f"{label_of(big)!r}, so the two are not nested. Use their aic, or compare()."
            )
        if not includes_random_terms(big._rows().frame, small._rows().frame, big.family):
            raise DataError(
                f"The random effects of {small.formula!r} are not all in {big.formula!r}, so the "
                "two are not nested. Use their aic, or compare()."
            )
    comparable = _with_comparable_likelihoods(fits)
    counts = np.array([_n_test_parameters(fit) for fit in comparable])
    llfs = [fit.llf for fit in comparable]
    df = np.diff(counts, prepend=np.nan)
    if any(fit._spec.layout.smooths for fit in fits):
        llfs, df = _beside_smooths(comparable, df)
    statistic = np.maximum(2 * np.diff(llfs, prepend=np.nan), 0)

    n_variances = [_n_variances(fit) for fit in fits]
    on_boundary = (np.diff(n_variances, prepend=n_variances[0]) > 0) | adds_overdispersion(fits)
    pvalue = boundary_pvalues(statistic, df, on_boundary)
    for at, (small, big) in enumerate(pairwise(fits), 1):
        if _adds_only_fixed_terms(small, big) and not on_boundary[at] and df[at] > 0:
            pvalue[at] = _among_few_groups(small, big, statistic[at], df[at]) or pvalue[at]
    n_params = [fit._linear.n_parameters(fit) for fit in comparable]
    columns = {"n_params": n_params, "llf": llfs, "df": df, "statistic": statistic}
    table = pd.DataFrame(columns, row_labels(fits, _name_of))
    method = "REML" if comparable[-1]._linear.options.reml else "ML"
    return table.assign(pvalue=pvalue).rename_axis(columns=f"by {method}")


def nominal_size(fit: Results) -> int:
    """Count the parameters, with every column of a smooth, so that nested fits are in order."""
    spec = fit._spec
    n_random = sum(len(term.positions) for term in spec.layout.random)
    estimate = fit._linear.estimate
    return estimate.rank - n_random * estimate.linear.n_sets + _n_covariances(fit)


def _name_of(fit: Results) -> str:
    return label_of(fit) if any(part.label(fit) for part in fit._others) else fit.formula


def _n_test_parameters(fit: Results) -> float:
    """Count the parameters, with a smooth's as its own test does."""
    estimate = fit._linear.estimate
    count = float(nominal_size(fit) + (estimate.shape_error is not None))
    if estimate.smoothing is not None:
        count -= float(estimate.smoothing.test_shrinkage[estimate.smoothing.penalty > 0].sum())
    return count


def _with_comparable_likelihoods(fits: Sequence[Results]) -> list[Results]:
    """Refit any whose likelihood is restricted, or approximated, in a way of its own."""
    mixed = [fit for fit in fits if fit._spec.layout.random]
    if len({fit._linear.options.quadrature for fit in mixed}) > 1:
        raise ValueError(
            "Likelihoods by different quadrature= cannot be compared. Use one for all."
        )
    names = {_fixed_names(fit) for fit in fits}
    if len(names) > 1 or not all(fit._linear.options.reml for fit in fits):
        if any(map(_has_only_restricted_likelihood, fits)):
            raise ValueError(
                "Smooths with correlation= have only a REML likelihood, which compares structures "
                "of correlation under one formula. To test terms, pass test='wald'."
            )
        fits = [_refit(fit, reml=False) if fit._linear.options.reml else fit for fit in fits]
    # A finer or wider term may take the quadrature from a grouping, and leave it Laplace's error.
    largest = fits[-1]
    return [_refit(fit, quadrature=1) if _is_more_exact(fit, largest) else fit for fit in fits]


def _has_only_restricted_likelihood(fit: Results) -> bool:
    """Say whether a fit integrated its curves out, though it has no random effects."""
    layout = fit._spec.layout
    return bool(fit._marginal and layout.smooths and not layout.random)


def _is_more_exact(small: Results, big: Results) -> bool:
    """Say whether only the smaller fit has quadrature for its innermost grouping."""
    if not (small._spec.layout.random and _variances(small).by_quadrature):
        return False
    return _n_levels(small, _variances(small).by_quadrature[0]) not in [
        _n_levels(big, grouping) for grouping in _variances(big).by_quadrature
    ]


def _n_levels(fit: Results, grouping: str) -> int:
    """Count a grouping's levels, which identifies it among nested models whatever its name."""
    return next(t.n_levels for t in fit._spec.layout.random if t.call.grouping == grouping)


def _refit(fit: Results, **changes: bool | int) -> Results:
    options = replace(fit._linear.options, **changes)  # type: ignore[arg-type]
    refit = replace(fit, _main=replace(fit._linear, options=options))._refit(fit._rows().frame)
    if not refit.converged:
        raise DataError(f"The refit of {fit.formula!r} by maximum likelihood has not converged.")
    return refit


def _beside_smooths(fits: Sequence[Results], df: Floats) -> tuple[list[float], Floats]:
    """Return the likelihoods and the tests' degrees of freedom, for fits with smooths.

    Smooths that all the fits share are integrated out, and then cost no degrees of freedom. Other
    tests are approximate, as among additive models.
    """
    if len({frozenset(term.call.name for term in fit._spec.layout.smooths) for fit in fits}) == 1:
        following = [*fits[1:], fits[-1]]
        llfs = [_integrated_llf(fit, big) for fit, big in zip(fits, following, strict=True)]
        if not np.isnan(llfs).any():
            counts = [nominal_size(f) + (f._linear.estimate.shape_error is not None) for f in fits]
            return llfs, np.diff(np.array(counts, float), prepend=np.nan)
    added = np.diff([_n_covariances(fit) for fit in fits], prepend=0)
    changes_fixed = [False, *(_fixed_names(a) != _fixed_names(b) for a, b in pairwise(fits))]
    return [fit.llf for fit in fits], np.maximum(df, added + changes_fixed)


def _integrated_llf(fit: Results, following: Results) -> float:
    """Return the likelihood with the smooths integrated out too, or NaN if it is not known."""
    if _has_only_restricted_likelihood(fit):
        return fit.llf
    if fit._spec.layout.random:
        llf = _variances(fit).integrated_llf
        return math.nan if llf is None else llf
    layout = following._spec.layout
    has_same_terms = _fixed_names(fit) == _fixed_names(following)
    has_same_family = fit._linear.options.family == following._linear.options.family
    has_shapes = any(term.call.shapes for term in layout.smooths)
    if has_shapes or not (layout.random and has_same_terms and has_same_family):
        return math.nan
    rows = following._rows().frame.observations
    return llf_without_variances(rows, Terms.of(following._spec), following._linear.options)


def _adds_only_fixed_terms(small: Results, big: Results) -> bool:
    n_added = len(big._spec.parametric_names) - len(small._spec.parametric_names)
    n_more = len(_fixed_names(big)) - len(_fixed_names(small))
    return 0 < n_added == n_more and _n_covariances(small) == _n_covariances(big)


def _among_few_groups(small: Results, big: Results, statistic: float, df: float) -> float | None:
    """Return the p-value from F, or None if chi-squared will do."""
    from scipy.special import fdtrc

    rule = big._inference.rule
    if not isinstance(rule, Satterthwaite):
        return None
    coefficients = big._coefficients
    is_added = ~np.isin(big._spec.parametric_names, small._spec.parametric_names)
    is_added[[j for j in big._linear.estimate.aliased_columns if j < len(is_added)]] = False
    contrasts = coefficients.working_contrasts(coefficients.zero_constraints(is_added.nonzero()[0]))
    if not len(contrasts):
        return None
    df_denom = rule.joint(contrasts).df
    n_sharing = rule.n_sharing(contrasts)
    if big.family.is_least_squares and not big._linear.options.reml:
        df_denom = max(df_denom - n_sharing, 1.0)  # maximum likelihood counts every group
    if not math.isfinite(df_denom):
        return None
    with np.errstate(over="ignore"):
        ratio = df_denom / df * np.expm1(statistic / (df_denom + n_sharing))
    return float(fdtrc(df, df_denom, ratio))


def _variances(fit: Results) -> Variances:
    part = fit._find(RandomEffectsPart)
    assert part is not None
    return part.variances


def _fixed_names(fit: Results) -> frozenset[str]:
    return frozenset(fit._spec.column_names[: fit._spec.layout.n_fixed])


def _n_variances(fit: Results) -> int:
    return sum(len(term.slopes.column_names) for term in fit._spec.layout.random)


def _n_covariances(fit: Results) -> int:
    """Count the parameters of the random effects or the correlation, beyond one variance."""
    copies = n_predictors_with_random_effects(fit.family)
    count = sum(part.n_covariances for part in fit._others)
    for term in fit._spec.layout.random:
        width = len(term.slopes.column_names)
        sizes = [width * copies] if term.call.correlated else [copies] * width
        count += sum(size * (size + 1) // 2 for size in sizes)
    return count
