"""Ratios for a response that the formula transforms."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import glmnet_bridge as gb

rng = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": rng.normal(size=200), "site": np.arange(200) % 10})
ROWS["a"], ROWS["b"] = rng.integers(0, 2, (2, 200))
ROWS["y"] = np.exp(4 + 0.7 * ROWS.a + 0.3 * ROWS.b + 0.2 * ROWS.x + rng.normal(0, 0.5, 200))
OLS = smf.ols("np.log(y) ~ a + b + x", ROWS).fit()
RATIOS = np.exp(np.c_[OLS.params, OLS.conf_int()])[1:]
COLUMNS = ["estimate", "conf_low", "conf_high"]
ln = np.log


def linear(response, terms="a + b + x", **options):
    return gb.fit(f"{response} ~ {terms}", ROWS, family="gaussian", **options)


@pytest.mark.parametrize(
    "response", ["log(y)", "np.log(y)", "ln(y)", "log10(y)", "np.log2(y)", "I(log(y / 1000))"]
)
def test_effects_compare_geometric_means(response):
    fit = linear(response)
    effects = fit.effects(scale="ratio")
    assert_allclose(effects[COLUMNS], RATIOS, rtol=1e-6)
    assert_allclose(effects["std_error"], OLS.bse[1:], rtol=1e-6)
    assert effects.columns.name == "ratio of geometric means (SE of log)"
    curve = fit.effect_curve("x", [0, 1], reference=0, scale="ratio")
    assert_allclose(curve[COLUMNS], [[1, 1, 1], RATIOS[2]], rtol=1e-6)
    first, second = RATIOS[:2, 0]
    assert fit.reri("a", "b")["estimate"]["RERI"] == pytest.approx((first - 1) * (second - 1))


@pytest.mark.parametrize("options", [{"terms": "a + s(x) + (1 | site)"}, {"absorb": "site"}])
def test_so_they_do_with_groupings(options):
    fit = linear("log(y)", **options)
    assert fit.effects("a", scale="ratio")["estimate"]["a"] == pytest.approx(
        np.exp(fit.params["a"])
    )


def pooled_copies(fit):
    with pytest.warns(gb.DataWarning, match="same estimates"):
        return gb.pool([fit, fit])


def test_coefficients_exponentiate_to_geometric_means(tmp_path):
    fit = linear("log(y)")
    fit.save(tmp_path / "fit.gb")
    pooled = pooled_copies(fit)
    for each in (fit, gb.load(tmp_path / "fit.gb"), pooled):
        assert_allclose(each.tidy(exponentiate=True)["estimate"][1:], RATIOS[:, 0])
        assert f"{RATIOS[0, 0]:.4f}" in str(each.summary(exponentiate=True))
    assert_allclose(pooled.effects(scale="ratio")["estimate"], RATIOS[:, 0], rtol=1e-6)
    assert_allclose(fit.t_test("a").tidy(exponentiate=True)[COLUMNS], RATIOS[:1])
    assert "Ratio of geometric means" in str(gb.table(fit, exponentiate=True))
    assert "Coefficient" in str(gb.table(fit))
    assert "geometric means" in gb.plots.forest(fit, exponentiate=True).get_xlabel()
    plt.close("all")


@pytest.mark.parametrize(
    "response",
    ["log1p(y)", "log(y + 1)", "sqrt(y)", "I(y**2)", "I(1 / y)", "scale(y)", "I(100 * log(y))"],
)
def test_other_transformations_have_no_ratio(response):
    fit = linear(response)
    with pytest.raises(ValueError, match="no ratio of the response itself"):
        fit.effects(scale="ratio")
    with pytest.raises(ValueError, match="gives no ratio"):
        fit.tidy(exponentiate=True)


@pytest.mark.parametrize("response", ["I(y / 1000)", "abs(y)", "np.minimum(y, 1e9)"])
def test_a_change_of_units_keeps_the_ratio_of_means(response):
    means = ROWS.groupby("a").y.mean()
    ratio = linear(response, "a").effects(scale="ratio")["estimate"].item()
    assert ratio == pytest.approx(means[1] / means[0])


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {"family": "gaussian"}),
        ("y", {"family": "gamma"}),
        ("b", {"link": "probit"}),
        ("log10(y)", {"family": "gaussian"}),
        ("log(y)", {"family": "gamma", "link": "log"}),
    ],
)
def test_exponentials_that_are_no_ratios_are_refused(response, options):
    fit = gb.fit(f"{response} ~ a", ROWS, **options)
    point = gb.fit_path(f"{response} ~ a", ROWS, lambdas=[0.0], **options).at(0.0)
    for exponentiate in (
        fit.tidy,
        fit.summary,
        point.summary,
        fit.t_test("a").tidy,
        pooled_copies(fit).tidy,
        lambda **flag: gb.table(fit, **flag),
        lambda **flag: gb.side_by_side({"fit": fit}, **flag),
        lambda **flag: gb.plots.forest(fit, **flag),
    ):
        with pytest.raises(ValueError, match="gives no ratio"):
            exponentiate(exponentiate=True)
