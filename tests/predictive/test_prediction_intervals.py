"""Prediction intervals, against exact answers and against direct integration."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from predictive_cases import responses
from scipy import stats

import glmnet_bridge as gb

ROWS = responses()
NEW = ROWS[:4].assign(x=[-2.0, 0.0, 1.0, 4.0])
#: Equally likely values of a standard normal variable.
NORMAL = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_linear_model_has_the_exact_interval(weights):
    rows = ROWS[:8]
    fit = gb.fit("y ~ x + z", rows, family="gaussian", weights=weights, cov_type="nonrobust")
    theirs = smf.wls("y ~ x + z", rows, weights=rows.w if weights else 1).fit()
    expected = theirs.get_prediction(NEW, weights=NEW.w if weights else 1).conf_int(True, 0.1)
    assert_allclose(fit.predict_interval(NEW, alpha=0.1), expected, rtol=1e-9)


def test_absorbed_effects_give_the_interval_of_a_factor():
    expected = smf.ols("y ~ x + C(g)", ROWS).fit().get_prediction(NEW).conf_int(obs=True)
    for cluster in (None, "g"):
        fit = gb.fit("y ~ x", ROWS, family="gaussian", absorb="g", cluster=cluster)
        assert_allclose(fit.predict_interval(NEW), expected, rtol=1e-7)


@pytest.mark.parametrize("response", ["count", "large"])
def test_a_count_s_limits_are_the_quantiles_of_its_mixture(response):
    fit = gb.fit(f"{response} ~ x", ROWS[:20], family="poisson", exposure="w")
    linear = fit.get_prediction(NEW, which="linear")
    means = np.exp(linear.predicted_mean + np.outer(NORMAL, linear.se_mean))
    for limits, level in zip(fit.predict_interval(NEW).to_numpy().T, [0.025, 0.975], strict=True):
        assert (stats.poisson.cdf(limits, means).mean(axis=0) >= level - 1e-4).all()
        assert (stats.poisson.cdf(limits - 1, means).mean(axis=0) < level + 1e-4).all()


def test_a_large_count_of_a_new_group_is_nearly_lognormal():
    rows = responses(1200, 400)
    fit = gb.fit("large ~ x + (1 | g)", rows, family="poisson")
    new = NEW.assign(g=-1)
    sd = fit.variance_components["sd"].iloc[0]
    expected = fit.predict(new, "linear").to_numpy()[:, None] + [-1.96 * sd, 1.96 * sd]
    assert_allclose(np.log(fit.predict_interval(new)), expected, atol=0.04)


def test_random_chooses_which_effects_are_unknown():
    fit = gb.fit("y ~ x + (1 | g)", ROWS, family="gaussian")
    of_new_groups = fit.predict_interval(NEW.assign(g=-1))
    assert_allclose(fit.predict_interval(NEW[["x"]], random="average"), of_new_groups)
    typical = fit.predict_interval(NEW[["x"]], random=False)
    assert_allclose(typical.mean(axis=1), of_new_groups.mean(axis=1))
    assert (typical.upper < of_new_groups.upper - 0.3).all()


CASES = {
    "gamma": ("amount ~ x + (1 | g)", {"family": "gamma", "link": "log"}),
    "inverse link": ("amount ~ x + (1 | g)", {"family": "gamma"}),
    "slopes": ("y ~ x + (x | g) + (1 | h)", {"family": "gaussian"}),
    "beta": ("share ~ x + (1 | g)", {"family": "beta"}),
    "hurdle": ("spend ~ x + (1 | g)", {"family": "gamma", "link": "log", "hurdle": "~ (1 | g)"}),
    "tweedie": ("cost ~ x", {"family": gb.families.Tweedie(power="auto")}),
    "t": ("y ~ s(x)", {"family": "student_t"}),
    "dispersion": ("y ~ x", {"family": "gaussian", "dispersion": "~ z"}),
    "theta": ("large ~ x", {"family": "negative_binomial"}),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("case", CASES)
def test_simulated_responses_pass_each_limit_as_often_as_they_should(case):
    formula, options = CASES[case]
    fit = gb.fit(formula, ROWS, **options)
    new = ROWS.iloc[[0] * 200].assign(g=-1 - np.arange(200))
    lower, upper = fit.predict_interval(new[:1], alpha=0.1).iloc[0]
    draws = fit.simulate(150, new, seed=0).to_numpy()
    assert np.mean(draws > upper) == pytest.approx(0.05, abs=0.012)
    assert np.mean(draws < lower) < 0.062
    assert np.mean(draws <= lower) > 0.038


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_dispersion_from_very_few_rows_gives_finite_limits():
    for start in range(0, 40, 8):
        fit = gb.fit("y ~ x", ROWS[start : start + 8], family="gaussian", dispersion="~ x")
        assert np.isfinite(fit.predict_interval(ROWS[:50])).all(axis=None)


def test_successes_are_counted_out_of_each_row_s_trials():
    fit = gb.fit("s + f ~ x", ROWS)
    counts = fit.predict_interval(NEW)
    assert_array_equal(counts, fit.predict_interval(NEW[["x"]], trials=20))
    shares = gb.fit("I(s / 20) ~ x", ROWS.assign(n=20), weights="n")
    assert_allclose(20 * shares.predict_interval(NEW, weights=20), counts)
    expected = stats.binom.ppf([0.025, 0.975], 20, fit.predict(NEW).to_numpy()[:, None])
    assert np.abs(counts - expected).to_numpy().max() <= 1
    with pytest.raises(gb.DataError, match="Pass trials="):
        fit.predict_interval(NEW[["x"]])


def test_ordered_classes_have_classes_as_limits():
    fit = gb.fit("grade ~ x", responses(20_000), family="ordinal")
    limits = fit.predict_interval(NEW, alpha=0.2)
    cumulative = fit.predict(NEW).cumsum(axis=1)
    assert limits.lower.tolist() == (cumulative >= 0.1).idxmax(axis=1).tolist()
    assert limits.upper.tolist() == (cumulative >= 0.9).idxmax(axis=1).tolist()
    assert (limits.lower < limits.upper).all()


def test_rows_without_an_input_or_a_weight_have_no_limits():
    fit = gb.fit("y ~ x", ROWS, family="gaussian", weights="w", cov_type="nonrobust")
    new = NEW.assign(x=[0, np.nan, 0, 0], w=[1, 1, np.nan, 0]).set_axis(list("abcd"))
    assert fit.predict_interval(new).dropna().index.tolist() == ["a"]
    assert fit.simulate(2, new).dropna().index.tolist() == ["a"]
    assert fit.predict_interval(NEW[:0]).shape == fit.simulate(2, NEW[:0]).shape == (0, 2)


def test_sampling_weights_do_not_narrow_the_interval():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"x": rng.normal(size=4000), "w": 100 * rng.lognormal(0, 1, 4000)})
    rows["y"] = rows.x + rng.normal(size=4000)
    for option in ("weights", "survey_weights"):
        fit = gb.fit("y ~ x", rows, family="gaussian", **{option: "w"})
        assert_allclose(fit.predict_interval({"x": [0]}), [[-1.96, 1.96]], atol=0.12)


def test_pooled_limits_are_those_of_the_mixture_of_the_fits():
    tables = [ROWS[:30].assign(y=ROWS.y + shift) for shift in (0, 1, 3)]
    pooled = gb.pool(gb.fit("y ~ x", table, family="gaussian") for table in tables)
    theirs = [smf.ols("y ~ x", table).fit().get_prediction(NEW) for table in tables]
    limits = pooled.predict_interval(NEW).to_numpy().T
    chances = [stats.t.cdf(limits, 28, each.predicted_mean, each.se_obs) for each in theirs]
    assert_allclose(np.mean(chances, axis=0).T, [[0.025, 0.975]] * 4, atol=1e-6)
    means = pooled.simulate(300, NEW[1:2], seed=0).mean(axis=1)
    assert_allclose(means, pooled.predict(NEW[1:2]), atol=0.2)


def skewed(n_rows, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, n_rows)
    return pd.DataFrame({"x": x, "y": x**2 + rng.exponential(size=n_rows)})


@pytest.mark.parametrize(
    "options",
    [{"hidden": "auto"}, {"hidden": 8}, {"hidden": 8, "method": "adam"}, {"hidden": 3}],
    ids=str,
)
def test_a_network_s_limits_follow_skewed_noise(options, tmp_path):
    n_rows = 3000 if "method" in options else 800
    fit = gb.fit("y ~ x", skewed(n_rows, 0), family="gaussian", **options)
    new = skewed(5000, 1)
    limits = fit.predict_interval(new, alpha=0.2)
    # A normal distribution would leave none below.
    assert 0.05 < np.mean(new.y < limits.lower) < 0.14
    assert 0.06 < np.mean(new.y > limits.upper) < 0.14
    fit.save(tmp_path / "fit")
    assert_allclose(gb.load(tmp_path / "fit").predict_interval(new, alpha=0.2), limits)


def test_a_wide_penalised_fit_needs_folds(tmp_path):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(3100, 120))).add_prefix("x")
    rows["y"] = rows.iloc[:, :30].sum(axis=1) / 3 + rng.normal(size=3100)
    options = {"family": "gaussian", "l1_ratio": 0.0}
    gb.fit_path("y ~ .", rows[:100], folds=10, **options).save(tmp_path / "path")
    limits = gb.load(tmp_path / "path").at("min").predict_interval(rows[100:])
    assert 0.9 < rows.y[100:].between(limits.lower, limits.upper).mean() < 0.99
    with pytest.raises(ValueError, match="Pass folds="):
        gb.fit_path("y ~ .", rows[:100], **options).at(1.0).predict_interval(rows)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_zero_part_that_vanishes_leaves_the_interval_of_the_counts():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=400), "y": rng.binomial(8, 0.5, 400)})
    rows.loc[0, "y"] = 0
    inflated = gb.fit("y ~ x", rows, family="poisson", zero="~ 1")
    plain = gb.fit("y ~ x", rows, family="poisson")
    assert_array_equal(inflated.predict_interval(NEW), plain.predict_interval(NEW))
    assert np.mean(inflated.simulate(100, NEW, seed=0).to_numpy() == 0) < 0.05


@pytest.mark.parametrize(
    ("formula", "options", "arguments", "message"),
    [
        ("count ~ x", {"family": "quasipoisson"}, {}, "no distribution"),
        ("cost ~ x", {"family": "poisson"}, {}, "not whole numbers"),
        ("grade ~ x", {"family": "multinomial"}, {}, "no order"),
        ("answer ~ x + strata(g)", {}, {}, "own risk"),
        ("y ~ x", {"family": "gaussian"}, {"weights": 2}, "leave it out"),
        ("y ~ x", {"family": "gaussian"}, {"trials": 2}, "leave it out"),
        ("y ~ x", {"family": "gaussian"}, {"random": False}, "no random effects"),
        ("y ~ x", {"family": "gaussian"}, {"alpha": 5}, "between 0 and 1"),
        ("y ~ x", {"family": "gaussian", "weights": np.ones(300)}, {}, "Pass weights="),
    ],
)
def test_refusals(formula, options, arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, ROWS, **options).predict_interval(NEW, **arguments)
