"""Pooling against mice and mitml, and Wald tests between fits against lmtest and survey."""

import numpy as np
import pytest
from reporting_cases import DATA, IMPUTED, R
from scipy.stats import chi2

import glmnet_bridge as gb
from glmnet_bridge.inference.tests.imputation import pooled_pvalues

FORMULA = "y ~ g + age + smoke"


def pooled_fit(formula=FORMULA, **options):
    return gb.pool([gb.fit(formula, each, **options) for each in IMPUTED])


@pytest.fixture(scope="module")
def pooled():
    return pooled_fit()


def test_rubins_rules(pooled):
    ours = [pooled.params, pooled.bse**2, pooled.df, pooled.frac_miss_info, pooled.pvalues]
    np.testing.assert_allclose(ours, [*R["pooled"].values(), R["pooled_pvalues"]], rtol=1e-6)
    np.testing.assert_allclose(np.diag(pooled.cov_params()), R["pooled"]["t"], rtol=1e-6)
    assert "No. Imputations" in pooled.summary(exponentiate=True).as_text()


def test_d1(pooled):
    found = pooled.anova().loc["g"]
    assert found["statistic"] == pytest.approx(R["d1"]["statistic"], rel=1e-6)
    assert found["df_denom"] < min(R["d1"]["df"], pooled.fits[0].df_resid)
    between = gb.anova(pooled_fit("y ~ age + smoke"), pooled, test="wald").iloc[1]
    assert between["pvalue"] == pytest.approx(found["pvalue"])
    assert pooled.wald_test("age = 0").pvalue == pytest.approx(R["pooled_pvalues"][3], rel=1e-6)


def test_effects_are_pooled_on_the_log_scale(pooled):
    tables = [fit.effects(scale="ratio") for fit in pooled.fits]
    logs = np.log([each["estimate"] for each in tables])
    within = np.mean([each["std_error"] ** 2 for each in tables], axis=0)
    found = pooled.effects(scale="ratio")
    np.testing.assert_allclose(found["estimate"], np.exp(logs.mean(axis=0)))
    np.testing.assert_allclose(found["std_error"] ** 2, within + 7 / 6 * logs.var(axis=0, ddof=1))


def test_a_gaussian_slope_is_its_effect():
    pooled = pooled_fit("age ~ y + g", family="gaussian")
    np.testing.assert_allclose(pooled.effects("y"), pooled.tidy().loc[["y"]])


def test_tables_and_plots(pooled):
    table = gb.table(pooled, univariable=True)
    crude = pooled_fit("y ~ g").tidy(exponentiate=True).loc["g[T.b]", "conf_low"]
    assert table.estimates.loc[("crude", "g", "b"), "conf_low"] == pytest.approx(crude)
    average = np.mean([(each.g == "b").sum() for each in IMPUTED])
    assert table.frame.loc[("g", "b"), "N"] == f"{average:.0f}"
    assert gb.plots.forest(pooled).get_xlabel() == "Odds ratio (95% interval)"
    assert gb.plots.effect_curve(pooled, "age", by="smoke").get_xlabel() == "age"


def test_multinomial_keeps_its_layout():
    pooled = pooled_fit("g ~ age", family="multinomial")
    np.testing.assert_allclose(pooled.params, sum(fit.params for fit in pooled.fits) / 6)
    assert pooled.anova().loc["age", "df"] == 2


def test_knots_that_differ_are_pointed_out():
    with pytest.warns(gb.DataWarning, match=r"ns\(age, 3\).* its own knots"):
        pooled_fit("y ~ ns(age, 3)")


def test_the_same_table_throughout_is_pointed_out():
    with pytest.warns(gb.DataWarning, match="same estimates"):
        gb.pool([gb.fit(FORMULA, IMPUTED[0])] * 2)


def test_refusals(pooled):
    first = pooled.fits[0]
    with pytest.raises(ValueError, match="two or more"):
        gb.pool([first])
    with pytest.raises(ValueError, match="differs from the first in its formula"):
        gb.pool([first, gb.fit("y ~ age", IMPUTED[1])])
    with pytest.raises(gb.DataError, match=r"g\[T.c\]"):
        gb.pool([first, gb.fit(FORMULA, IMPUTED[1].query("g != 'c'"))])
    with pytest.raises(ValueError, match="in its firth"):
        gb.pool([first, gb.fit(FORMULA, IMPUTED[1], firth=True)])
    with pytest.raises(gb.DataError, match="other levels"):
        gb.pool([first, gb.fit(FORMULA, IMPUTED[1].replace({"g": {"a": "A"}}))])
    with pytest.warns(gb.DataWarning, match="from 100 to 120"):
        gb.pool([first, gb.fit(FORMULA, IMPUTED[1][:100])])
    with pytest.raises(TypeError, match="not a network"):
        gb.pool([gb.fit(FORMULA, IMPUTED[0], hidden=2, penalty=1)] * 2)
    with pytest.raises(ValueError, match="test='wald'"):
        gb.anova(pooled, pooled)


@pytest.mark.parametrize("curve", ["age + I(age**2) + I(age**3)", "poly(age, 3)", "bs(age, 3)"])
def test_wald_test_between_fits_in_any_basis(curve):
    small, big = (
        gb.fit(f, DATA, cluster="unit", cov_type="HC1") for f in ("y ~ age", f"y ~ {curve} + sex")
    )
    found = gb.anova(big, small, test="wald").iloc[1]
    assert found[["df", "statistic"]].tolist() == pytest.approx([3, R["wald"]], rel=1e-5)


def test_wald_test_between_surveys():
    design = {"survey_weights": "w", "cluster": "unit"}
    fits = (gb.fit(f, DATA, **design) for f in ("y ~ age", "y ~ age + g + smoke"))
    found = gb.anova(*fits, test="wald").iloc[1][["statistic", "pvalue"]]
    assert found.to_dict() == pytest.approx(R["survey_wald"], rel=1e-5)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_wald_test_of_classes(family):
    table = DATA.assign(k=DATA["count"].clip(upper=2))
    fits = [gb.fit(f"k ~ {f}", table, family=family) for f in ("age", "poly(age, 2)")]
    square = gb.fit("k ~ age + I(age**2)", table, family=family).anova("wald").iloc[1]
    assert gb.anova(*fits, test="wald")["pvalue"].iloc[1] == pytest.approx(square["pvalue"], 1e-5)


def test_wald_test_is_only_of_coefficients():
    with pytest.raises(ValueError, match="differ in their smooths"):
        gb.anova(gb.fit("y ~ sex", DATA), gb.fit("y ~ sex + s(age)", DATA), test="wald")


@pytest.mark.filterwarnings("ignore:With only 4 clusters")
def test_a_joint_test_that_each_fit_refuses_is_not_pooled():
    """Six contrasts on four clusters have a singular covariance, and so nearly has the average."""
    rng, n = np.random.default_rng(2), 300
    rows = {"site": rng.integers(7, size=n), "y": rng.random(n) < 0.5, "ward": np.arange(n) % 4}
    x = rng.normal(size=n)
    tables = [rows | {"x": np.r_[rng.normal(size=30), x[30:]]} for _ in range(4)]
    small, big = (
        gb.pool([gb.fit(formula, each, cluster="ward") for each in tables])
        for formula in ("y ~ x", "y ~ C(site) * x")
    )
    for test in (big.anova, lambda: gb.anova(small, big, test="wald")):
        with pytest.raises(gb.DataError, match="singular covariance"):
            test()
    for fit in (big, big.fits[0]):
        assert fit.effects("x", by="site")["pvalue_interaction"].isna().all()
    assert big.wald_test("x = 0").pvalue == pytest.approx(big.pvalues["x"])


def test_a_smooth_is_tested_by_the_rule_d2():
    # By hand: the roots are 1, 2 and 3, so r = 4 / 3.
    test = pooled_pvalues(chi2.sf([1.0, 4.0, 9.0], 1), 1)
    assert (test.statistic, test.df_denom) == pytest.approx((6 / 7, 49 / 8))
    assert pooled_pvalues(np.full(5, 0.03), 2.5).pvalue == pytest.approx(0.03)
    pooled = pooled_fit("y ~ g + s(age)")
    own = np.array([fit.smooths["pvalue"].item() for fit in pooled.fits])
    assert own.min() < pooled.anova().loc["s(age)", "pvalue"] < 1
