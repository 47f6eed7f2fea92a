"""Cumulative link models against R's ordinal, MASS and mgcv, and against their definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from response_cases import DATA, R, assert_agrees, slopes
from scipy import optimize, special, stats

import glmnet_bridge as gb

FORMULA, R = "grade ~ g + x + z", R["ordinal"]
LINKS = ["logit", "probit", "cloglog", "cauchit"]


def ordinal(formula=FORMULA, data=DATA, **options):
    return gb.fit(formula, data, family="ordinal", **options)


@pytest.mark.parametrize("link", R["links"])
def test_it_is_clms(link):
    fit, case = ordinal(link=link), R["links"][link]
    assert_agrees(fit, case)
    assert list(fit.thresholds.index) == ["1|2", "2|3", "3|4", "4|5"]
    assert fit.aic == pytest.approx(case["aic"])
    assert fit.df_model == 4
    assert_allclose(fit.predict(DATA[:5]), case["probabilities"], rtol=1e-6)


def test_the_cauchit_maximises_its_likelihood():
    """R's clm puts the outer thresholds at 1e5, not infinity, which shows under so long a tail."""

    def loss(params):
        ends = np.r_[-np.inf, params[1:], np.inf][:, None] - params[0] * DATA.x.to_numpy()
        return -np.log(np.diff(stats.cauchy.cdf(ends), axis=0)[DATA.grade - 1, DATA.index]).sum()

    fit = ordinal("grade ~ x", link="cauchit")
    best = optimize.minimize(loss, [0, -1, -0.1, 0.5, 2], method="Nelder-Mead", tol=1e-9)
    assert_allclose(fit.params, best.x, atol=1e-5)
    assert fit.llf == pytest.approx(-best.fun)


@pytest.mark.parametrize("weights", ["weights", "freq_weights"])
def test_weights_and_an_offset(weights):
    assert_agrees(ordinal("grade ~ g + x", offset="z", **{weights: "w"}), R["weighted"])


@pytest.mark.parametrize("method", ["irls", "lbfgs", "gd"])
def test_every_solver_gives_the_same(method):
    assert_agrees(ordinal(method=method), R["links"]["logit"])


def test_robust_errors_are_sandwichs():
    assert_allclose(ordinal(cov_type="HC0").bse[:4], R["HC0"], rtol=1e-5)
    assert_allclose(ordinal(cluster="unit", cov_type="HC0").bse[:4], R["cluster"], rtol=1e-5)


def test_tests_of_terms_and_of_thresholds():
    fit = ordinal()
    assert_allclose(fit.anova()["statistic"], R["lr"], rtol=1e-6)
    assert fit.anova("wald")["statistic"]["x"] == pytest.approx(fit.tvalues["x"] ** 2)
    small = ordinal("grade ~ x + z")
    assert gb.anova(small, fit)["statistic"].iloc[1] == pytest.approx(R["lr"][0])
    found, covariance = fit.t_test("3|4 - 2|3").tidy().iloc[0], fit.cov_params().to_numpy()
    row = np.eye(8)[6] - np.eye(8)[5]
    joint = fit.wald_test("3|4 - 2|3 = 1").statistic
    assert joint == pytest.approx(((found["estimate"] - 1) / found["std_error"]) ** 2)
    assert_allclose(found[:2], [row @ fit.params, np.sqrt(row @ covariance @ row)])


def test_the_linear_predictor_is_the_one_that_the_thresholds_cut():
    fit = ordinal()
    eta = fit.predict(DATA, "linear")
    below = special.expit(fit.thresholds.to_numpy() - eta.to_numpy()[:, None])
    assert_allclose(fit.predict(DATA).cumsum(axis=1).iloc[:, :-1], below)
    assert_allclose(fit.predict(DATA, "terms").sum(axis=1), eta)
    assert fit.predict(DATA, "class").equals(fit.predict(DATA).idxmax(axis=1))


def test_effects_on_each_class_have_the_delta_methods_errors():
    fit = ordinal("grade ~ x")

    def effect(params):
        ends = params[1:, None] - params[0] * DATA.x.to_numpy()
        return -params[0] * np.diff(stats.logistic.pdf(ends).mean(axis=1), prepend=0, append=0)

    found, jacobian = fit.effects(), slopes(effect, fit.params.to_numpy())
    assert_allclose(found["estimate"], effect(fit.params.to_numpy()), rtol=1e-6)
    variances = np.diag(jacobian @ fit.cov_params().to_numpy() @ jacobian.T)
    assert_allclose(found["std_error"], np.sqrt(variances), rtol=1e-5)


@pytest.mark.parametrize("link", LINKS)
def test_the_derivatives_are_those_of_the_probabilities(link):
    family, rng = gb.families.Ordinal(link, classes=tuple("abcd")), np.random.default_rng(0)
    eta, y = rng.normal(size=(37, 3)) * [2, 0.3, 0.3], rng.integers(4, size=37)
    eta[:, 0] = eta[:, 0].clip(-1)
    deviance, score, expected = family.terms(y, eta)
    assert_allclose(deviance, -2 * np.log(family.mean(eta)[np.arange(37), y]), atol=1e-14)
    assert_allclose(score, slopes(lambda at: family.terms(y, at)[0], eta) / -2, 1e-6, 1e-8)
    observed = family.row_terms(y, eta, None, 2).curvature
    hessian = -slopes(lambda at: family.terms(y, at)[1], eta)
    for j, k in np.ndindex(3, 3):
        assert_allclose(observed.entry(j, k), hessian[:, j, k], 1e-6, 1e-8)
    scores = np.array([family.terms(np.full(37, code), eta)[1] for code in range(4)])
    assert_allclose(
        expected, np.einsum("nc,cnj,cnk->njk", family.mean(eta), scores, scores), 1e-9, 1e-15
    )


def test_a_row_far_in_a_tail_keeps_its_digits():
    deviance = gb.families.Ordinal("probit", classes=(1, 2, 3)).terms([1, 1], [[50, 0], [-50, 0]])[
        0
    ]
    assert_allclose(deviance, -2 * stats.norm.logcdf([-49, -50]))


def test_a_smooth_is_mgcvs():
    fit, case = ordinal("grade ~ g + x + s(z)"), R["smooth"]
    assert fit.smooths["edf"]["s(z)"] == pytest.approx(case["edf"], abs=0.1)
    assert_allclose(fit.params[:3], case["params"], atol=0.02)
    assert_allclose(fit.predict(DATA[:20]), case["probabilities"], atol=0.01)
    assert fit.proportional_odds_test().df == 12


def test_two_classes_are_logistic_regression():
    rows = DATA.assign(high=DATA.grade > 2)
    fit, binary = ordinal("high ~ x", rows), gb.fit("high ~ x", rows)
    assert_allclose([fit.params["x"], -fit.thresholds.iloc[0]], binary.params[::-1])
    assert_allclose(fit.effects()["std_error"], binary.effects()["std_error"]["x"])


def test_columns_far_from_zero_and_aliased_ones():
    rows = DATA.assign(year=DATA.x + 1e7, one=1.0)
    with pytest.warns(gb.AliasingWarning, match="one"):
        fit = ordinal("grade ~ g + year + z + one", rows)
    assert_allclose(fit.bse[:4], R["links"]["logit"]["bse"][:4], rtol=1e-6)
    assert np.isnan(fit.params["one"])
    assert np.isfinite(fit.thresholds).all()


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(("level", "lost"), [("c", 1), ("a", 6)])
def test_a_level_that_is_always_in_the_top_class_is_separated(link, level, lost):
    rows = DATA.assign(grade=DATA.grade.where(DATA.g != level, 5))
    with pytest.warns(gb.SeparationWarning, match=r"g\[T.c\]"):
        fit = ordinal(data=rows, link=link)
    rest = ordinal(data=rows[rows.g != level], link=link)
    assert len(fit.separated) == np.isinf(fit.params).sum() == fit.bse.isna().sum() == lost
    assert_allclose(
        fit.tidy().loc[["x", "z"]].iloc[:, :2], rest.tidy().loc[["x", "z"]].iloc[:, :2], 1e-3
    )


def test_the_test_of_proportional_odds_has_its_size_and_some_power():
    rng, x = np.random.default_rng(0), DATA.x.to_numpy()

    def pvalue(spread):
        latent = x + np.exp(spread * x) * rng.logistic(size=len(x))
        rows = DATA.assign(grade=np.digitize(latent, [-1, 0, 1]))
        return ordinal("grade ~ x + g", rows).proportional_odds_test().pvalue

    assert stats.kstest([pvalue(0) for _ in range(120)], "uniform").pvalue > 0.01
    assert pvalue(1.0) < 0.001


def test_the_order_is_the_categoricals():
    names = ["none", "mild", "fair", "bad", "awful"]
    pain = pd.Categorical.from_codes(DATA.grade - 1, names, ordered=True)
    fit = ordinal(data=DATA.assign(grade=pain))
    assert fit.classes == names
    assert_allclose(fit.params, R["links"]["logit"]["params"], rtol=1e-6)
    for unordered in (pain.as_unordered(), list(pain)):
        with pytest.raises(gb.DataError, match=r"no order.*ordered=True"):
            ordinal(data=DATA.assign(grade=unordered))


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("grade ~ 0 + x", {}, "thresholds stand in"),
        ("x ~ z", {}, "too many values"),
        ("grade ~ x", {"link": "log"}, "link"),
        ("grade ~ x", {"exposure": "time"}, "exposure"),
        ("grade ~ x", {"firth": True}, "firth"),
        ("grade ~ x", {"reference": 2}, "reference"),
        ("grade ~ x", {"start_params": [0] * 5}, "start_params"),
        ("grade ~ x", {"hidden": 2, "skip": False}, "skip"),
    ],
)
def test_what_does_not_suit_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        ordinal(formula, **options)


def test_other_families_have_no_thresholds():
    fit = gb.fit("grade ~ x", DATA, family="poisson")
    assert not hasattr(fit, "thresholds")
    assert "proportional_odds_test" not in dir(fit)


def test_a_point_of_a_path_has_classes_and_thresholds():
    point, whole = gb.fit_path(FORMULA, DATA, family="ordinal").at(1e-7), ordinal()
    assert point.classes == whole.classes
    assert_allclose(point.thresholds, whole.thresholds, atol=1e-3)
    assert not hasattr(gb.fit_path("x ~ z + g", DATA, family="gaussian").at(0.1), "classes")


@pytest.mark.parametrize("far", [-1e7, -1e8])
def test_one_far_value_that_is_fitted_exactly_is_no_separation(far):
    rng = np.random.default_rng(0)
    x = rng.normal(size=240)
    rows = pd.DataFrame({"x": x, "y": np.digitize(0.6 * x + rng.logistic(size=240), [-0.7, 0.8])})
    without = gb.fit("y ~ x", rows, family="ordinal")
    rows.loc[240] = far, 0
    fit = gb.fit("y ~ x", rows, family="ordinal")
    np.testing.assert_allclose(fit.params, without.params, rtol=1e-6)
    np.testing.assert_allclose(fit.bse, without.bse, rtol=1e-3)
