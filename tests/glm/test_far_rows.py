"""Rows far from the rest: fill values in a predictor, and offsets that start a row far out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmnet_bridge as gb

FAMILIES = {
    "logit": ("y", sm.families.Binomial()),
    "cloglog": ("y", sm.families.Binomial(sm.families.links.CLogLog())),
    "poisson": ("count", sm.families.Poisson()),
}


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    x, v = rng.normal(size=(2, 200))
    y = rng.binomial(1, 1 / (1 + np.exp(-x)))
    return pd.DataFrame({"x": x, "v": v, "y": y, "count": rng.poisson(np.exp(-x))})


@pytest.mark.parametrize("method", ["irls", "lbfgs"])
@pytest.mark.parametrize("fill", [1e12, 9.97e36, 1e90])
@pytest.mark.parametrize("name", FAMILIES)
def test_a_fill_value_that_is_fitted_exactly_changes_nothing(rows, name, fill, method):
    response, family = FAMILIES[name]
    formula = f"{response} ~ x + v"
    expected = sm.GLM.from_formula(formula, rows[1:], family=family).fit(tol=1e-14)
    rows.loc[0, ["x", "y", "count"]] = fill, 1, 0
    fit = gb.fit(formula, rows, family=family, method=method)
    assert_allclose(fit.params, expected.params, atol=1e-7)
    assert_allclose(fit.bse, expected.bse, rtol=1e-6)


def test_a_fill_value_that_holds_its_coefficient_at_zero_does_not_hold_another(rows):
    rows["v"] = rows["v"] + rows["y"]
    expected = sm.GLM.from_formula("y ~ x", rows[2:], family=sm.families.Binomial()).fit()
    rows.loc[0, ["x", "y"]] = 1e37, 1
    rows.loc[1, ["v", "y"]] = 1e37, 0
    assert_allclose(gb.fit("y ~ x + v", rows).params, [*expected.params, 0], atol=1e-7)


@pytest.mark.parametrize("fill", [1e10, 1e12, 1e30])
@pytest.mark.parametrize(("fourth", "middle"), [(4, [0, 1]), (3, [0.5, 0.5])])
def test_a_fill_value_does_not_hide_separation(fill, fourth, middle):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x", {"x": [1, 2, 3, fourth, 5, fill], "y": [0, 0, 0, 1, 1, 1]})
    assert_allclose(fit.fittedvalues, [0, 0, *middle, 1, 1])


def test_irls_survives_a_row_with_no_expected_information(rows):
    rows = rows[:25].assign(offset=6 * rows["v"])

    def score(b):
        rate = np.exp(b[0] + b[1] * rows["x"] + rows["offset"]).clip(upper=700)
        each = np.where(rows["y"], rate / np.expm1(rate), -rate)
        return [each.sum(), each @ rows["x"]]

    fit = gb.fit("y ~ x", rows, link="cloglog", offset="offset")
    assert_allclose(score(fit.params.to_numpy()), 0, atol=1e-7)


def test_the_shape_is_found_where_a_mean_dwarfs_its_count(rows):
    rows = rows[:60].assign(offset=np.r_[45, np.zeros(59)])
    rows.loc[0, "count"] = 0
    fit = gb.fit("count ~ 0 + x", rows, family="negative_binomial", offset="offset")

    def loss(p):
        mean, theta = np.exp(p[0] * rows["x"] + rows["offset"]), np.exp(p[1])
        return -stats.nbinom.logpmf(rows["count"], theta, theta / (theta + mean)).sum()

    best = optimize.minimize(loss, [0, 0], method="Nelder-Mead", tol=1e-10)
    assert_allclose([fit.params["x"], np.log(fit.family.theta)], best.x, atol=1e-5)
