"""correlation= beside dispersion coefficients and curves, against simpler models and by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb

TRIAL = pd.read_csv(Path(__file__).parents[1] / "fixtures" / "correlated.csv")
TRIAL = TRIAL.dropna().sample(frac=1, random_state=0)
TRIAL["share"] = stats.norm.cdf(stats.zscore(TRIAL.y)).clip(0.01, 0.99)
TRIAL["trials"] = 4 + TRIAL.id % 9
TRIAL["wins"] = np.rint(TRIAL.share * TRIAL.trials)
TRIAL["many"] = np.rint(20 * TRIAL.share)
TRIAL["wild"] = np.sinh(stats.zscore(TRIAL.y))
TRIAL["bent"] = TRIAL.y + TRIAL.y.std() * np.sin(2 * stats.zscore(TRIAL.x))
EXCHANGEABLE = "exchangeable(id)"


@pytest.mark.parametrize("correlation", [EXCHANGEABLE, "ar1(week | id)", "unstructured(week | id)"])
@pytest.mark.parametrize(
    ("response", "family", "quasi"),
    [("share", "beta", "quasibinomial"), ("many", "negative_binomial_1", "quasipoisson")],
)
def test_a_constant_dispersion_cancels_from_the_mean(response, family, quasi, correlation):
    formula = f"{response} ~ arm + x"
    fit = gb.fit(formula, TRIAL, family=family, correlation=correlation)
    expected = gb.fit(formula, TRIAL, family=quasi, correlation=correlation)
    assert_allclose(fit.tidy()[:3], expected.tidy(), rtol=1e-5)
    assert_allclose(fit.correlation, expected.correlation, rtol=1e-6)
    assert np.isnan(fit.llf)


def by_hand(fit, roots, residuals):
    """Return the mean's estimating equations, and Liang and Zeger's standard errors."""
    columns = roots.to_numpy()[:, None] * np.column_stack([np.ones(len(TRIAL)), TRIAL.x])
    information = np.zeros((2, 2))
    scores = []
    for at in TRIAL.groupby("id").indices.values():
        matrix = fit.correlation + (1 - fit.correlation) * np.eye(len(at))
        solved = np.linalg.solve(matrix, columns[at])
        information += columns[at].T @ solved
        scores.append(residuals.to_numpy()[at] @ solved)
    influence = np.array(scores) @ np.linalg.inv(information)
    return np.sum(scores, axis=0), np.linalg.norm(influence, axis=0)


def test_the_beta_binomial_weighs_rows_by_their_own_variances():
    options = {"dispersion": "~ arm", "correlation": EXCHANGEABLE, "cov_type": "HC0"}
    fit = gb.fit("wins + I(trials - wins) ~ x", TRIAL, family="beta_binomial", **options)
    mean = fit.predict(TRIAL)
    precision = fit.predict(TRIAL, "dispersion")
    sd = np.sqrt(mean * (1 - mean) / TRIAL.trials * (precision + TRIAL.trials) / (precision + 1))
    equations, errors = by_hand(
        fit, mean * (1 - mean) / sd, (TRIAL.wins / TRIAL.trials - mean) / sd
    )
    assert_allclose(equations, 0, atol=1e-5)
    assert_allclose(fit.bse[:2], errors, rtol=1e-6)


def test_students_t_still_resists_an_outlier():
    rows = TRIAL.assign(wild=TRIAL.wild + 1e4 * (np.arange(len(TRIAL)) == 0))
    family = gb.families.StudentT(df=4)
    fit, clean = (
        gb.fit("wild ~ x", table, family=family, correlation=EXCHANGEABLE)
        for table in (rows, TRIAL)
    )
    assert_allclose(fit.params[:2], clean.params[:2], atol=clean.bse[:2].min() / 2)
    z = (rows.wild - fit.predict(rows)) / fit.predict(rows, "dispersion")
    assert_allclose(by_hand(fit, 1 + 0 * z, z / (4 + z**2))[0], 0, atol=1e-5)


def test_a_gaussian_curve_is_that_of_the_random_intercept():
    fit = gb.fit("bent ~ arm + s(x)", TRIAL, family="gaussian", correlation=EXCHANGEABLE)
    mixed = gb.fit("bent ~ arm + s(x) + (1 | id)", TRIAL, family="gaussian")
    assert fit.smooths["edf"].iloc[0] > 3
    assert_allclose(fit.smooths["edf"], mixed.smooths["edf"], rtol=1e-3)
    assert_allclose(fit.predict(TRIAL), mixed.predict(TRIAL, random=False), atol=1e-3)
    assert_allclose(fit.bse, mixed.bse, rtol=1e-3)
    assert fit.correlation == pytest.approx(mixed.icc.iloc[0], rel=1e-4)


def test_structures_beside_a_curve_are_tested_by_their_restricted_likelihoods():
    simple, full = (
        gb.fit("bent ~ arm + s(x)", TRIAL, family="gaussian", correlation=correlation)
        for correlation in (EXCHANGEABLE, "unstructured(week | id)")
    )
    test = gb.anova(simple, full).iloc[1]
    assert (test["df"], test["statistic"]) == pytest.approx((8, 2 * (full.llf - simple.llf)))
    smaller = gb.fit("bent ~ s(x)", TRIAL, family="gaussian", correlation=EXCHANGEABLE)
    with pytest.raises(ValueError, match="test='wald'"):
        gb.anova(smaller, simple)
    assert gb.anova(smaller, simple, test="wald")["df"].iloc[1] == 1


def test_a_curve_with_no_bend_leaves_the_equations_of_a_line():
    rng = np.random.default_rng(3)
    rows = TRIAL.assign(x=np.tile([-1.0, 0.0, 1.0], len(TRIAL))[: len(TRIAL)])
    rows["many"] = rows.groupby("id").many.transform("first")
    rows["many"] += rng.poisson(3, len(rows))
    curve, line = (
        gb.fit(f"many ~ {term}", rows, family="poisson", correlation=EXCHANGEABLE)
        for term in ("s(x, k=3)", "x")
    )
    assert curve.smooths["edf"].iloc[0] < 1.01
    assert_allclose(curve.predict(rows), line.predict(rows), rtol=1e-3)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("many ~ x", {"family": "poisson", "hurdle": "~ 1"}, "subjects as cluster="),
        ("y ~ x", {"family": "gaussian", "dispersion": "~ arm"}, "no dispersion="),
        ("share ~ x", {"family": "beta", "cov_type": "nonrobust"}, "must be robust"),
        ("y ~ s(x)", {"family": "gaussian", "reml": False}, "Leave reml= out"),
        ("y ~ s(x, shape='increasing')", {"family": "gaussian"}, "shape="),
        ("I(many * (id > 5)) ~ I(id > 5)", {"family": "negative_binomial_1"}, "Separation"),
    ],
)
def test_what_has_no_such_model_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, TRIAL, correlation=EXCHANGEABLE, **options)
