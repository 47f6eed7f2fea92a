import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from inference_cases import (
    BOUNDARY,
    CASES,
    DATA,
    NEW,
    RAW_CUBIC,
    REPEATED,
    SEPARATED,
    UNIT_CUBIC,
    R,
    fit_case,
    in_r_order,
    quietly,
    timestamps,
)
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmnet_bridge as gb

each_case = pytest.mark.parametrize("case", CASES)


@each_case
@pytest.mark.parametrize("which", ["mean", "linear"])
def test_predictions_and_their_errors_are_those_of_r(case, which):
    table, expected = fit_case(case).get_prediction(NEW, which).summary_frame(), R["fits"][case]
    assert_allclose(table[["mean", "mean_se"]].T, [expected[which], expected[f"{which}_se"]], 1e-6)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0"])
def test_intervals_are_those_of_statsmodels(cov_type):
    theirs = smf.glm("yes ~ g + x + z", DATA, family=sm.families.Binomial()).fit(cov_type=cov_type)
    ours = fit_case("logit", cov_type=cov_type)
    for new in (None, NEW):
        pd.testing.assert_frame_equal(
            *(fit.get_prediction(new).summary_frame(alpha=0.1) for fit in (ours, theirs))
        )


def test_rows_that_the_data_do_not_determine_get_no_interval():
    new = pd.DataFrame({"g": ["a", "d", None], "x": 0.0, "z": 2.0}, index=[7, 7, 5])
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        table = fit_case("logit", SEPARATED).get_prediction(new).summary_frame()
    assert table.index.tolist() == [7, 7, 5]
    assert table.notna().sum(axis=1).tolist() == [4, 1, 0]
    with pytest.warns(gb.DataWarning, match="aliased"):
        assert np.isnan(fit_case("aliased").get_prediction(NEW.assign(twice=9)).se).all()


def test_intervals_under_a_falling_link_are_ordered_and_may_be_unbounded():
    fit = gb.fit("amount ~ x", DATA, family="gamma")
    near_zero = (0.01 - fit.params["Intercept"]) / fit.params["x"]
    table = fit.get_prediction({"x": [0, near_zero]}).summary_frame()
    assert (table["mean_ci_lower"].between(0, table["mean"], inclusive="neither")).all()
    assert table["mean"][0] < table["mean_ci_upper"][0] < table["mean_ci_upper"][1] == np.inf


@each_case
def test_influence_is_that_of_r(case):
    fit, expected = fit_case(case), R["fits"][case]
    table = fit.get_influence().summary_frame()
    keys = {"hat_diag": "hat", "cooks_d": "cooks", "standard_resid": "standard", "dffits": "dffits"}
    if case != "negative_binomial":  # for which R's rstudent alone estimates a dispersion
        keys["student_resid"] = "student"
    assert_allclose(table[list(keys)].T, [expected[key] for key in keys.values()], 1e-5, 1e-8)
    moves = table[[f"dfb_{name}" for name in in_r_order(fit)]]
    assert_allclose(moves[:8], expected["dfbetas"], rtol=1e-5, atol=1e-8)


def test_influence_of_frequencies_and_of_separated_rows():
    counted = fit_case("gamma", freq_weights="f").get_influence().summary_frame()
    repeated = fit_case("gamma", REPEATED).get_influence().summary_frame()
    assert_allclose(counted.loc[repeated.index], repeated, atol=1e-8)
    table = fit_case("logit", SEPARATED).get_influence().summary_frame()
    assert table[60:].isna().all(axis=None)
    assert_allclose(table["hat_diag"][:60], R["fits"]["logit"]["hat"], rtol=1e-6)


@pytest.mark.parametrize("case", [case for case in CASES if case != "aliased"])
def test_inflation_factors_are_those_of_car(case):
    factors = fit_case(case).vif()["gvif"]
    assert_allclose(factors[R["fits"][case]["anova"]["term"]], R["fits"][case]["vif"], rtol=1e-6)


def test_raw_powers_keep_their_digits():
    raw, unit = (gb.fit(each, timestamps(), family="poisson") for each in (RAW_CUBIC, UNIT_CUBIC))
    assert_allclose(raw.get_prediction().se, unit.get_prediction().se, rtol=1e-7)
    assert_allclose(*(fit.get_influence().cooks_distance[0] for fit in (raw, unit)), rtol=1e-6)
    assert_allclose(raw.vif().loc["g"], unit.vif().loc["g"], rtol=1e-7)
    cube, weights = timestamps()["stamp"] ** 3, raw.fittedvalues
    alone = 1 / (weights @ (cube - np.average(cube, weights=weights)) ** 2)
    assert raw.vif()["gvif"].iloc[-1] == pytest.approx(raw.bse.iloc[-1] ** 2 / alone)


@pytest.mark.parametrize("case", ["gamma", "inverse_gaussian", "gaussian"])
def test_quantile_residuals_are_those_of_statmod(case):
    assert_allclose(fit_case(case).quantile_residuals(), R["fits"][case]["quantile"], atol=1e-6)


def draw(family, rng, mean, weights):
    """Return the mean of `weights` draws from each family."""
    if family == "tweedie":
        return rng.gamma(rng.poisson(weights * mean**0.5), mean**0.5) / weights
    if family == "binomial":
        return rng.binomial(weights, mean / (1 + mean)) / weights
    mixing = rng.gamma(2 * weights, 1 / (2 * weights)) if family == "negative_binomial" else 1
    return rng.poisson(weights * mean * mixing) / weights


@pytest.mark.parametrize("family", ["binomial", "poisson", "negative_binomial", "tweedie"])
def test_quantile_residuals_of_a_true_model_are_normal(family):
    rng = np.random.default_rng(1)
    x, weights = rng.normal(size=5000), rng.integers(1, 4, 5000)
    data = {"x": x, "y": draw(family, rng, np.exp(x / 2), weights)}
    given = gb.families.NegativeBinomial(theta=2) if family == "negative_binomial" else family
    fit = gb.fit("y ~ x", data, family=given, weights=weights)
    assert stats.kstest(fit.quantile_residuals(), "norm").pvalue > 0.05
    assert stats.kstest(fit.resid_deviance / fit.scale**0.5, "norm").pvalue < 0.001
    assert not fit.quantile_residuals(1).equals(fit.quantile_residuals(2))


def test_a_far_outlier_has_a_finite_quantile_residual():
    fit = gb.fit("y ~ 1", {"y": [0] * 39 + [40]}, family="poisson")
    low, high = stats.norm.isf(stats.poisson.sf([39, 40], 1))
    assert low <= fit.quantile_residuals().iloc[-1] <= high


@pytest.mark.parametrize(("family", "level"), [("poisson", -1), ("poisson", 2), ("binomial", 0)])
def test_the_overdispersion_test_has_its_size_and_some_power(family, level):
    rng = np.random.default_rng(2)
    x, weights = rng.normal(size=100), rng.integers(2, 6, 100)

    def pvalue(noise):
        mean = np.exp(level + x / 2 + noise * rng.normal(size=100))
        data = {"x": x, "y": draw(family, rng, mean, weights)}
        return gb.fit("y ~ x", data, family=family, weights=weights).overdispersion_test().pvalue

    rejected = sum(pvalue(0) < 0.05 for _ in range(400))
    assert stats.binomtest(rejected, 400, 0.05).pvalue > 0.01
    assert np.median([pvalue(1.2) for _ in range(9)]) < 0.01


def test_overdispersion_counts_frequencies():
    tests = fit_case("grouped", freq_weights="f"), fit_case("grouped", REPEATED)
    assert_allclose(*(list(vars(fit.overdispersion_test()).values()) for fit in tests))


def test_pseudo_r_squared():
    fit = fit_case("logit")
    theirs = smf.glm("yes ~ g + x + z", DATA, family=sm.families.Binomial()).fit()
    for kind in ("cs", "mcf"):
        assert fit.pseudo_rsquared(kind) == pytest.approx(theirs.pseudo_rsquared(kind))
    share = DATA["yes"].mean()
    most = 1 - np.exp(-2 * (special.entr(share) + special.entr(1 - share)))
    assert fit.pseudo_rsquared("nagelkerke") == pytest.approx(theirs.pseudo_rsquared() / most)
    classes = smf.mnlogit("f ~ x + z", DATA).fit(disp=False)
    ours = gb.fit("f ~ x + z", DATA, family="multinomial")
    assert ours.pseudo_rsquared("mcfadden") == pytest.approx(classes.prsquared, abs=1e-8)
    expected = smf.wls("level ~ g + x * z", DATA, weights=DATA["w"]).fit().rsquared
    for kind in ("cs", "deviance"):
        assert fit_case("gaussian").pseudo_rsquared(kind) == pytest.approx(expected)


@pytest.mark.parametrize("intercept", [0, 1])
def test_the_null_negative_binomial_has_a_theta_of_its_own(intercept):
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=200), rng.uniform(1, 3, 200)
    y = rng.poisson(years * np.exp(x) * rng.gamma(2, 0.5, 200))
    fit = gb.fit(
        f"y ~ {intercept} + x", {"y": y, "x": x}, family="negative_binomial", exposure=years
    )

    def loss(logs):
        theta, mean = np.exp(logs[0]), years * np.exp(intercept * logs[1])
        return -stats.nbinom.logpmf(y, theta, theta / (theta + mean)).sum()

    assert fit.llnull == pytest.approx(-optimize.minimize(loss, [0, 0]).fun, 1e-9)


def test_dfbetas_have_the_sign_of_the_change_under_a_falling_link():
    fit = gb.fit("amount ~ x", DATA, family="gamma")
    moves = fit.get_influence().summary_frame()["dfb_x"]
    for row in (moves.idxmin(), moves.idxmax()):
        without = gb.fit("amount ~ x", DATA.drop(row), family="gamma")
        assert (fit.params["x"] - without.params["x"]) * moves[row] > 0


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: fit_case("logit").tidy(0.1), "exponentiate must be True or False"),
        (lambda: fit_case("aliased").vif(), "Remove 'twice'"),
        (lambda: fit_case("logit", SEPARATED).vif(), "finite estimates"),
        (lambda: quietly("y ~ x", BOUNDARY, link="log").get_influence(), "need standard errors"),
        (lambda: fit_case("quasipoisson").quantile_residuals(), "no distribution"),
        (lambda: fit_case("poisson", weights="w").quantile_residuals(), "whole numbers"),
        (lambda: fit_case("logit").overdispersion_test(), "binary outcomes"),
        (lambda: fit_case("negative_binomial").overdispersion_test(), "own parameter"),
        (lambda: fit_case("gamma").pseudo_rsquared("mcfadden"), "kind='deviance'"),
        (lambda: fit_case("quasipoisson").pseudo_rsquared(), "kind='deviance'"),
    ],
)
def test_refusals(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()


def test_the_share_of_the_deviance_is_at_the_fitted_dispersion():
    fit = gb.fit("level ~ x + z", DATA, family="gaussian", dispersion="~ z")
    log_sds = fit.params["dispersion:Intercept"] + fit.params["dispersion:z"] * DATA["z"]
    residuals = DATA["level"] - fit.fittedvalues, DATA["level"] - DATA["level"].mean()
    left, total = (np.sum((each / np.exp(log_sds)) ** 2) for each in residuals)
    assert fit.pseudo_rsquared("deviance") == pytest.approx(1 - left / total)
