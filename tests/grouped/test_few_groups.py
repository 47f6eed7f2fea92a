"""Tests that allow for few groups, and likelihoods that compare like with like."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb


def wards(n_groups=8, size=12, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(n_groups), size)
    n = len(g)
    z, w, own, tilt = rng.normal(size=(4, n_groups))[:, g]
    rows = pd.DataFrame({"g": g, "z": z, "w": w, "own": own, "tilt": tilt, "x": rng.normal(size=n)})
    eta = 0.5 * z + own
    return rows.assign(
        vast=rng.poisson(np.exp(14 + eta)),
        real=eta + rng.normal(size=n),
        grade=np.digitize(eta + rng.logistic(size=n), [-1, 1]),
        count=rng.poisson(np.exp(1 + np.sin(2 * rows.x))),
        room=np.arange(n) // 3,
        half=np.arange(n) // 3 % 2,
    )


ROWS = wards()


def of_groups(formula, response):
    """Fit the groups' own values by least squares."""
    return gb.fit(formula, ROWS.assign(y=response).groupby("g").mean(), family="gaussian")


def test_precise_groups_have_the_t_and_f_tests_of_their_own_means():
    fit = gb.fit("vast ~ z + w + (1 | g)", ROWS, family="poisson")
    wanted = of_groups("y ~ z + w", np.log(ROWS.vast))
    assert_allclose(fit.bse, wanted.bse, rtol=5e-3)
    assert_allclose(fit.t_test(np.eye(3)).df_denom, 5, rtol=0.02)
    joint, exact = (each.wald_test("z = 0, w = 0") for each in (fit, wanted))
    assert joint.pvalue == pytest.approx(exact.pvalue, rel=0.02)
    plain = gb.fit("vast ~ z + w + (1 | g)", ROWS, family="poisson", use_t=False)
    assert_allclose(plain.bse, wanted.bse * np.sqrt(5 / 8), rtol=2e-3)
    assert_allclose(plain.pvalues, 2 * stats.norm.sf(np.abs(plain.tvalues)))


def test_the_mean_of_precise_random_slopes_has_their_t_test():
    slopes = 0.3 * ROWS.tilt
    rows = ROWS.assign(y=np.random.default_rng(1).poisson(np.exp(14 + ROWS.own + slopes * ROWS.x)))
    fit = gb.fit("y ~ x + (x | g)", rows, family="poisson")
    assert_allclose(
        fit.conf_int().loc["x"], of_groups("y ~ 1", slopes).conf_int().iloc[0], atol=3e-3
    )


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("vast", {"family": "poisson"}),
        ("real", {"family": "gaussian"}),
        ("real", {"family": "gaussian", "reml": False}),
    ],
)
def test_a_likelihood_ratio_between_balanced_groups_is_their_f_test(response, options):
    small, big = (gb.fit(f"{response} ~ {t} + (1 | g)", ROWS, **options) for t in ("w", "w + z"))
    values = np.log(ROWS.vast) if response == "vast" else ROWS.real
    wanted = of_groups("y ~ w + z", values).pvalues["z"]
    assert gb.anova(small, big)["pvalue"].iloc[1] == pytest.approx(wanted, rel=0.02)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_each_coefficient_of_several_predictors_has_its_own_degrees_of_freedom(family, tmp_path):
    fit = gb.fit("grade ~ z + x + (1 | g)", wards(size=60), family=family)
    names = fit.tidy().index.get_level_values(-1)
    dfs = np.asarray(fit.t_test(np.eye(len(names))).df_denom)
    assert ((dfs[names == "z"] > 3) & (dfs[names == "z"] < 9)).all()
    assert (dfs[names == "x"] > 100).all()
    fit.save(tmp_path / "fit.gb")
    assert str(gb.load(tmp_path / "fit.gb").summary()) == str(fit.summary())


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("flat", "gaussian")])
def test_a_variance_of_zero_beside_a_smooth_costs_aic_one_parameter(response, family):
    rows = wards(size=40)
    noise = np.random.default_rng(2).normal(size=len(rows))
    rows["flat"] = np.sin(2 * rows.x) + noise
    # Copies of the same rows leave nothing between the groups.
    rows = pd.concat([rows.assign(copy=copy) for copy in range(3)], ignore_index=True)
    terms = "s(x)", "s(x) + (1 | copy)"
    plain, mixed = (gb.fit(f"{response} ~ {each}", rows, family=family) for each in terms)
    assert mixed.singular
    assert mixed.aic - plain.aic == pytest.approx(2, abs=0.3)
    test = gb.anova(plain, mixed).iloc[1]
    assert (test["df"], test["statistic"]) == (1, pytest.approx(0, abs=1e-4))


def test_a_smooth_can_be_tested_beside_a_random_effect():
    terms = "x + (1 | g)", "s(x) + (1 | g)"
    line, curve = (gb.fit(f"count ~ {each}", ROWS, family="poisson") for each in terms)
    test = gb.anova(curve, line).iloc[1]
    assert test["df"] == pytest.approx(curve.smooths["df"].item() - 1, abs=0.1)
    assert test["pvalue"] < 1e-6


@pytest.mark.parametrize(
    ("small", "big", "df"),
    [
        ("(1 | room)", "(1 | g/room)", 1),
        ("(1 | g)", "(0 + C(half) | g)", 2),
        ("(1 | g/half)", "(0 + C(half) | g)", 1),
        ("(x || g)", "(I(x + 1) | g)", 1),
    ],
)
def test_random_terms_are_nested_however_they_are_written(small, big, df):
    fits = (gb.fit(f"real ~ x + {terms}", ROWS, family="gaussian") for terms in (big, small))
    table = gb.anova(*fits)
    assert table["df"].iloc[1] == df
    assert table["llf"].iloc[1] > table["llf"].iloc[0] - 1e-4
