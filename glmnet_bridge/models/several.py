"""Several fits at once: tests of nested ones, and their coefficients side by side."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
import pandas as pd

from glmnet_bridge._typing import TableLike
from glmnet_bridge.errors import DataError, check_choice, check_count, check_flag, described
from glmnet_bridge.fitting.options import RobustCause
from glmnet_bridge.fitting.shape import has_free_shape
from glmnet_bridge.inference.summary import (
    Summary,
    TextTable,
    format_count,
    format_estimates,
    format_number,
    format_ratios,
    format_total,
)
from glmnet_bridge.inference.tests.anova import deviance_tests, with_bartlett_correction
from glmnet_bridge.models.absorbed_anova import absorbed_gains, likeliest_deviance
from glmnet_bridge.models.default_covariance import with_covariance
from glmnet_bridge.models.mixed_anova import mixed_anova, nominal_size
from glmnet_bridge.models.nesting import (
    Results,
    adds_overdispersion,
    boundary_pvalues,
    require_nested,
    row_labels,
)
from glmnet_bridge.models.pooled import PooledResults
from glmnet_bridge.models.wald_anova import wald_anova
from glmnet_bridge.results.results import has_feature
from glmnet_bridge.results.summary import SummaryHeader
from glmnet_bridge.supported.features import Feature

_STARS = (0.05, 0.01, 0.001)


def anova(
    *fits: Results | PooledResults,
    test: Literal["lr", "wald"] | None = None,
    data: TableLike | None = None,
) -> pd.DataFrame:
    """Test nested fits of the same rows against one another.

    Parameters
    ----------
    *fits : results
        Two or more, in any order. Each must be a special case of the next larger.
    test : {"lr", "wald"}, optional
        The default is likelihood ratios, unless a fit's weights or response made its standard
        errors robust. Wald tests use the larger fit's covariance. So they are the ones for robust
        standard errors, surveys and pooled fits, and give `df_denom` in place of `deviance`.
    data : table, optional
        The training rows, for models loaded from files.

    Returns
    -------
    DataFrame
        A row for each fit, from the smallest: `df_resid` and `deviance`, then the `df`,
        `statistic` and `pvalue` of its gain over the row above. The statistic is F, at the largest
        fit's dispersion, where that is estimated. Otherwise it is chi-squared. With smooths the
        test is approximate, and its `df` are those of the smooths' own tests, but at least 1.

        A Poisson may be tested against either negative binomial, a binomial against a
        beta-binomial, and a Tweedie of given power against one whose power is estimated. The test
        is then of the `llf`, and allows for the Poisson or the binomial being on the boundary.

        With random effects the first two columns are `n_params` and `llf`. Fits by REML are fitted
        again by maximum likelihood, unless they have the same fixed effects. The p-value of an
        added variance allows for zero being its boundary, and that of added fixed terms for a small
        number of groups. Smooths that all the fits share are integrated out of `llf`.
        Gaussian fits with `correlation` are treated alike. Exchangeable and AR(1) structures are
        special cases of the unstructured one.

    Notes
    -----
    The fits must share their link. Nesting is judged from the columns, so ``x`` is nested in
    ``bs(x, df=4)``. On Dask frames, the larger fit must contain the smaller one's terms. Each
    negative binomial fit keeps its own θ.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [2, 3, 6, 7, 4, 5], "g": list("aabbcc")}
    >>> small, big = (gb.fit(f, table, family="poisson") for f in ("y ~ 1", "y ~ g"))
    >>> gb.anova(small, big).loc["y ~ g", ["df", "statistic", "pvalue"]].round(3).tolist()
    [2.0, 3.683, 0.159]
    """
    if len(fits) < 2:
        raise TypeError("Pass two or more fits: anova(small, big). For one, use its .anova().")
    causes = set(map(_robust_cause, fits))
    # If some fit is not overdispersed, the others only lack a term, which is what is to be tested.
    has_likelihood = None in causes and causes <= {None, RobustCause.OVERDISPERSION}
    if test is None:
        test = "lr" if has_likelihood else "wald"
    check_choice("test", test, ("lr", "wald"))
    if test == "wald":
        return wald_anova(fits, data)
    if has_likelihood:
        fits = tuple(_with_own_variance(fit, data) for fit in fits)
    return _likelihood_ratios([_by_maximum_likelihood(fit)._given(data) for fit in fits])


def _likelihood_ratios(fits: list[Results]) -> pd.DataFrame:
    is_mixed = any(fit._marginal for fit in fits)

    def size(fit: Results) -> float:
        return nominal_size(fit) if is_mixed else fit._linear.estimate.rank

    ordered = sorted(fits, key=lambda fit: (size(fit), _has_shape(fit)))
    for small, big in pairwise(ordered):
        require_nested(small, big)
    if is_mixed:
        return mixed_anova(ordered)
    largest = ordered[-1]
    index = row_labels(ordered)
    table = pd.DataFrame(
        [(f.df_resid, f.deviance) for f in ordered], index, ["df_resid", "deviance"]
    )
    df = -table["df_resid"].diff().to_numpy()
    gain = -np.diff([fit._main.deviance for fit in ordered], prepend=np.nan)
    if largest.family.has_divergence_at_dispersion:  # whose deviances do not give the test
        table = table.assign(llf=[fit.llf for fit in ordered])
    if any(fit._linear.options.bias_correction for fit in ordered):
        df = np.diff([fit.edf for fit in ordered], prepend=np.nan)  # whatever is fitted exactly
        gain = absorbed_gains(ordered, [likeliest_deviance(fit) for fit in ordered])
    if any(fit._spec.layout.smooths for fit in ordered):
        # A smooth that shrinks to what the smaller fit has adds almost no degrees of freedom, and
        # on so few a trivial gain would look significant.
        df = np.maximum(
            np.diff([fit._linear.estimate.test_df for fit in ordered], prepend=np.nan), 1
        )
    on_boundary = adds_overdispersion(ordered)
    if not (_has_shape(largest) or on_boundary.any()):
        tests = deviance_tests(df, gain, largest.scale, largest._inference.default_df)
        rule = largest._linear.dispersion_rule(largest)
        return with_bartlett_correction(table.assign(df=df + 0.0, **tests), rule)
    # Each shape has its own saturated model, so deviances cannot be compared.
    llfs = [fit.llf for fit in ordered]
    freed = np.diff([*map(_has_shape, ordered)], prepend=0.0)
    freed[0] = 0
    df = df + freed
    gain = absorbed_gains(ordered, [-2 * llf for llf in llfs])
    statistic = deviance_tests(df, gain, 1, math.inf)["statistic"]
    pvalue = boundary_pvalues(statistic, df, on_boundary)
    table = table.assign(llf=llfs) if freed.any() or on_boundary.any() else table
    return table.assign(df=df, statistic=statistic, pvalue=pvalue)


def _robust_cause(fit: object) -> RobustCause | None:
    return fit._linear.options.robust_cause if has_feature(fit, Feature.COEFFICIENTS) else None


def _with_own_variance(
    fit: Results | PooledResults, data: TableLike | None
) -> Results | PooledResults:
    if isinstance(fit, PooledResults) or _robust_cause(fit) is None:
        return fit
    return with_covariance(fit._given(data), "nonrobust", None)


def _has_shape(fit: Results) -> bool:
    return has_free_shape(fit._linear.options.family)


def _by_maximum_likelihood(fit: Results | PooledResults) -> Results:
    if isinstance(fit, PooledResults):
        raise ValueError("Pooled fits have no likelihood. Pass test='wald'.")
    if not has_feature(fit, Feature.COEFFICIENTS):
        raise TypeError(
            f"anova() tests GLMs and multinomial fits, not {described(fit)}. For networks "
            "and penalised fits the test does not hold: use compare()."
        )
    if fit._has(Feature.ESTIMATING_EQUATIONS):
        raise ValueError("GEE has no likelihood. Pass test='wald'.")
    if fit.cov_type != "nonrobust":
        raise ValueError(
            "A likelihood-ratio test would ignore the robust errors. Pass test='wald'."
        )
    if fit._linear.options.firth:
        raise ValueError("Firth fits each have their own penalty. Use the larger fit's .anova().")
    if not fit.converged:
        raise DataError(f"The fit of {fit.formula!r} has not converged, so cannot be tested.")
    return fit


def side_by_side(
    fits: Mapping[str, Results] | Sequence[Results],
    *,
    exponentiate: bool = False,
    alpha: float | None = None,
    stars: bool = False,
    digits: int = 3,
) -> Summary:
    """Lay out the coefficients of several fits in columns, as text, HTML or LaTeX.

    Parameters
    ----------
    fits : dict or list of results
        A dict's keys head the columns.
    exponentiate : bool
        Show odds or rate ratios, with intervals.
    alpha : float, optional
        Show intervals that cover 1 - alpha, in place of standard errors.
    stars : bool
        Mark p-values below 0.05, 0.01 and 0.001.
    digits : int
        Decimal places. A coefficient with a small standard error gets more.

    Notes
    -----
    The result has ``as_text()``, ``as_html()`` and ``as_latex()``.
    statsmodels' ``summary_col`` accepts GLM results too.

    Examples
    --------
    >>> import glmnet_bridge as gb
    >>> table = {"y": [2, 3, 6, 7], "x": [0, 0, 1, 1]}
    >>> fits = {f: gb.fit(f, table, family="poisson") for f in ("y ~ 1", "y ~ x")}
    >>> gb.side_by_side(fits).body[0].rows[2:4]
    [('x', '', '0.956'), ('', '', '(0.526)')]
    """
    if not isinstance(fits, Mapping | list | tuple) or not fits:
        raise TypeError("Pass a list of fits, or a dict of them by name.")
    named = fits if isinstance(fits, Mapping) else {f"({k})": f for k, f in enumerate(fits, 1)}
    for name, fit in named.items():
        if not has_feature(fit, Feature.COEFFICIENTS):
            raise TypeError(f"{name!r} is {described(fit)}, which has no standard errors.")
    check_count("digits", digits)
    if check_flag("exponentiate", exponentiate) and alpha is None:
        alpha = 0.05
    columns = [_cells(fit, exponentiate, alpha, stars, digits) for fit in named.values()]
    rows = []
    for name in dict.fromkeys(name for column in columns for name in column):
        estimates, spreads = zip(*(column.get(name, ("", "")) for column in columns), strict=True)
        rows += [(name, *estimates), ("", *spreads)]
    facts = [_facts(fit) | _variance_facts(fit, digits) for fit in named.values()]
    rows.append(("",) * (len(named) + 1))
    labels = dict.fromkeys(label for each in facts for label in each)
    shown = [label for label in labels if any(each.get(label) for each in facts)]
    rows += [(label, *(each.get(label, "") for each in facts)) for label in shown]
    notes = ["Standard errors are in parentheses."]
    if alpha is not None:
        notes = [f"{100 * (1 - alpha):g}% Wald intervals are in brackets."]
    if check_flag("stars", stars):
        notes.append(", ".join(f"{'*' * k} p < {p}" for k, p in enumerate(_STARS, 1)) + ".")
    notes += [f"{name}: {each.message}" for name, f in named.items() for each in f._cautions()]
    title = "Exponentiated Coefficients" if exponentiate else "Coefficients"
    return SummaryHeader(title).filled({}, [TextTable(("", *map(str, named)), rows)], notes)


def _cells(
    fit: Results, exponentiate: bool, alpha: float | None, stars: bool, digits: int
) -> dict[str, tuple[str, str]]:
    cells = {}
    write = format_ratios if exponentiate else format_estimates
    table = fit.tidy(exponentiate, 0.05 if alpha is None else alpha)
    for name, row in zip(fit._names, table.itertuples(), strict=True):
        figures = row.estimate, row.std_error, row.conf_low, row.conf_high
        estimate, error, low, high = write(figures, row.std_error, digits)
        marks = "*" * sum(row.pvalue < level for level in _STARS) if stars else ""
        spread = f"({error})" if alpha is None else f"[{low}, {high}]"
        cells[name] = estimate + marks, "" if math.isnan(row.std_error) else spread
    return cells


def _facts(fit: Results) -> dict[str, str]:
    return {
        "Dep. Variable": fit._spec.response_name,
        "Modelled Event": "" if fit.event is None else str(fit.event),
        "Family": fit.family.display_name,
        "Link": fit.family.link.name,
        "Covariance Type": fit.cov_type,
        "No. Observations": format_count(fit.nobs),
        "Absorbed": ", ".join(term.call.name for term in fit._spec.layout.absorbed),
        "Deviance": format_total(fit.deviance),
        "AIC": format_total(fit.aic) + " (REML)" * fit._linear.options.reml,
    }


def _variance_facts(fit: Results, digits: int) -> dict[str, str]:
    if not fit._has(Feature.RANDOM_EFFECTS):
        return {}
    counts = {f"Groups, {t.call.grouping}": f"{t.n_levels:,}" for t in fit._spec.layout.random}
    sds = fit.variance_components["sd"].items()
    return counts | {f"SD, {name}": format_number(sd, digits) for name, sd in sds}
