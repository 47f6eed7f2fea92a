"""The correction of absorbed fits, against exact conditional fits and known truths."""

import numpy as np
import pandas as pd
import pytest
from additive_cases import notes_of
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, ndtr
from scipy.stats import norm

import glmnet_bridge as gb


def panel(n_people, n_waves, slope=1.0, seed=0):
    rng = np.random.default_rng(seed)
    person, wave = np.divmod(np.arange(n_people * n_waves), n_waves)
    own = rng.normal(size=n_people)[person]
    x = own / 2 + rng.normal(size=len(person))
    eta = own + slope * x
    latent = eta + rng.logistic(size=len(x))
    table = pd.DataFrame({"y": 1 * (latent > 0), "x": x, "person": person, "wave": wave})
    table["z"] = rng.normal(size=len(x))
    table["eta"] = eta
    table["grade"] = np.digitize(latent, [-1, 0.5, 1.5])
    table["choice"] = np.argmax(np.outer(eta, [0, 1, -0.5]) + rng.gumbel(size=(len(x), 3)), axis=1)
    table["wins"] = rng.binomial(3, expit(eta))
    table["losses"] = 3 - table["wins"]
    table["count"] = rng.poisson(np.exp(1 + eta / 2) * rng.gamma(2, 0.5, len(x)))
    table["amount"] = rng.gamma(2, np.exp(eta / 2)) * (rng.random(len(x)) < 0.8)
    table["share"] = rng.beta(3 * expit(eta), 3 * expit(-eta))
    table["weight"] = rng.uniform(100, 900, n_people)[person]
    return table


SMALL = panel(80, 6)
LARGE = panel(3000, 6)


@pytest.mark.parametrize(("n_waves", "slope"), [(4, 0.3), (4, 2.0), (6, 1.0), (10, 2.0)])
def test_a_logit_is_near_the_conditional_fit(n_waves, slope):
    table = panel(6000 // n_waves, n_waves, slope)
    exact = gb.fit("y ~ x + strata(person)", table)
    fit = gb.fit("y ~ x", table, absorb="person")
    assert_allclose(fit.params, exact.params, rtol=0.025)
    assert_allclose(fit.bse, exact.bse, rtol=0.17)
    biased = gb.fit("y ~ x", table, absorb="person", bias_correction=False)
    assert biased.params["x"] > 1.15 * exact.params["x"]


def test_a_probit_solves_the_closed_form():
    """For a probit, the bias of a row's score is half its leverage times η."""
    fit = gb.fit("y ~ x", SMALL, link="probit", absorb="person")
    biased = gb.fit("y ~ x", SMALL, link="probit", absorb="person", bias_correction=False)
    kept = SMALL[SMALL.groupby("person")["y"].transform("nunique") == 2]
    x, y = (kept[name].to_numpy().reshape(-1, 6) for name in "xy")

    def score(effect, offsets, signs):
        return np.sum(signs * norm.pdf(effect + offsets) / ndtr(signs * (effect + offsets)))

    offsets = fit.params["x"] * x
    effects = [brentq(score, -9, 9, pair) for pair in zip(offsets, 2 * y - 1, strict=True)]
    assert_allclose(fit.fixed_effects["person"][kept["person"].unique()], effects, atol=1e-5)
    eta = offsets + np.c_[effects]
    weights = norm.pdf(eta) ** 2 / ndtr(eta) / ndtr(-eta)
    leverages = weights / weights.sum(axis=1, keepdims=True)
    within = x - (leverages * x).sum(axis=1, keepdims=True)
    information = (weights * within**2).sum()
    bias = 6 / 5 * (within * leverages * eta / 2).sum() / information
    assert biased.params["x"] - fit.params["x"] == pytest.approx(bias, rel=1e-4)
    assert fit.bse["x"] == pytest.approx(information**-0.5, rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {"absorb": ["person", "wave"]}),
        ("y ~ x", {"survey_weights": "weight", "cluster": "person"}),
        ("y ~ x", {"weights": "weight"}),
        ("y ~ x + s(z)", {}),
        ("y ~ x + (1 | wave)", {}),
        ("grade ~ x", {"family": "ordinal"}),
        ("choice ~ x", {"family": "multinomial"}),
        ("wins + losses ~ x", {}),
        ("share ~ x", {"family": "quasibinomial"}),
    ],
)
def test_the_true_slope_is_within_the_noise(formula, options):
    fit = gb.fit(formula, LARGE, **{"absorb": "person"} | options)
    slope, error = (np.ravel(each.loc["x"])[0] for each in (fit.params, fit.bse))
    assert abs(slope - 1) < 2.5 * error < 0.1


def test_ordinal_thresholds_are_corrected_too():
    fit = gb.fit("grade ~ x", LARGE, family="ordinal", absorb="person")
    assert_allclose(np.diff(fit.params.iloc[1:]), [1.5, 1.0], rtol=0.04)


def test_a_dispersion_allows_for_the_effects():
    counts = {"family": "negative_binomial", "absorb": "person"}
    assert gb.fit("count ~ x", LARGE, **counts).family.theta == pytest.approx(2, rel=0.06)
    assert gb.fit("count ~ x", LARGE, bias_correction=False, **counts).family.theta > 2.5
    amounts = {"family": "gamma", "link": "log", "hurdle": "~ 1", "absorb": "person"}
    assert np.exp(gb.fit("amount ~ x", LARGE, **amounts).params.iloc[-1]) == pytest.approx(2, 0.06)


def test_predictions_and_the_deviance_are_those_of_the_corrected_coefficients():
    fit = gb.fit("y ~ x", SMALL, absorb=["person", "wave"])
    held = gb.fit("y ~ 1", SMALL, absorb=["person", "wave"], offset=fit.params["x"] * SMALL["x"])
    assert_allclose(fit.fittedvalues, held.fittedvalues, atol=1e-6)
    assert fit.deviance == pytest.approx(held.deviance)
    assert_allclose(fit.fixed_effects["wave"], held.fixed_effects["wave"], atol=1e-5)
    assert "corrected for the bias" in notes_of(fit)


def test_the_average_effect_is_not_flattened():
    effect = gb.fit("y ~ x", LARGE, absorb="person").effects("x").iloc[0]
    truth = np.mean(expit(LARGE["eta"]) * expit(-LARGE["eta"]))
    assert effect["conf_low"] < truth < effect["conf_high"] < 1.1 * truth


def test_copies_trials_and_redundant_groupings_change_nothing():
    wanted = gb.fit("wins + losses ~ x", SMALL, absorb="person").params
    rows = pd.concat([SMALL.assign(y=1, n=SMALL["wins"]), SMALL.assign(y=0, n=SMALL["losses"])])
    rows = rows[rows["n"] > 0].reset_index(drop=True)
    copies = rows.loc[rows.index.repeat(rows["n"])].reset_index(drop=True)
    copies = copies.assign(town=copies["person"] // 4, x=copies["x"] + 2000)
    assert_allclose(gb.fit("y ~ x", rows, absorb="person", freq_weights="n").params, wanted, 1e-5)
    assert_allclose(gb.fit("y ~ x", copies, absorb=["town", "person"]).params, wanted, 1e-5)


def test_the_likelihood_ratio_is_near_the_conditional_one():
    table = panel(1500, 4, slope=0.15)
    absorbed = gb.anova(*(gb.fit(each, table, absorb="person") for each in ("y ~ z", "y ~ z + x")))
    exact = gb.anova(
        *(gb.fit(f"{each} + strata(person)", table) for each in ("y ~ z", "y ~ z + x"))
    )
    assert absorbed["statistic"].iloc[1] == pytest.approx(exact["statistic"].iloc[1], rel=0.02)


@pytest.mark.parametrize(
    ("formula", "n_waves", "options"),
    [
        ("y ~ x", 2, {}),
        ("y ~ x", 3, {"link": "probit"}),
        ("y ~ x", 8, {"link": "cauchit"}),
        ("grade ~ x", 2, {"family": "ordinal"}),
    ],
)
def test_a_panel_too_short_to_correct_is_refused(formula, n_waves, options):
    table = panel(200, n_waves)
    with pytest.raises(gb.DataError, match=r"observations for each absorbed.*strata\(person\)"):
        gb.fit(formula, table, absorb="person", **options)
    assert gb.fit(formula, table, absorb="person", bias_correction=False, **options).converged


@pytest.mark.parametrize("options", [{}, {"absorb": "person", "family": "gaussian"}])
def test_the_argument_is_refused_where_it_would_be_ignored(options):
    with pytest.raises(ValueError, match="bias_correction="):
        gb.fit("y ~ x", SMALL, bias_correction=False, **options)


def test_a_saved_fit_keeps_its_correction(tmp_path):
    fit = gb.fit("y ~ x", SMALL, absorb="person")
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_allclose(loaded.effects(data=SMALL), fit.effects())
    assert notes_of(loaded) == notes_of(fit)


@pytest.mark.parametrize("family", ["quasipoisson", "tweedie"])
@pytest.mark.parametrize("absorb", ["person", ["person", "wave"]])
def test_groups_of_zeros_say_nothing_of_the_dispersion(family, absorb):
    table = SMALL.assign(count=(SMALL["count"] + 1) * (SMALL["person"] < 30), n=1 + SMALL["y"])
    options = {"family": family, "absorb": absorb, "freq_weights": "n"}
    fit = gb.fit("count ~ x", table, **options)
    wanted = gb.fit("count ~ x", table[table["person"] < 30], **options)
    assert fit.df_resid == wanted.df_resid
    assert_allclose(fit.tidy(), wanted.tidy(), rtol=1e-6)


def test_a_corrected_curve_keeps_its_shape():
    table = panel(300, 6)
    fit = gb.fit("y ~ s(x, shape='increasing') + s(z, shape='decreasing')", table, absorb="person")
    person = table["person"][fit.fittedvalues.between(0.1, 0.9)].iloc[0]
    grid = np.linspace(-2.5, 2.5, 50)
    assert np.diff(fit.predict({"x": grid, "z": 0 * grid, "person": [person] * 50})).min() > -1e-9
    assert np.diff(fit.predict({"x": 0 * grid, "z": grid, "person": [person] * 50})).max() < 1e-9


def test_a_beta_binomials_precision_is_corrected():
    rng = np.random.default_rng(1)
    mean = expit(LARGE["eta"] / 2)
    wins = rng.binomial(10, rng.beta(5 * mean, 5 * (1 - mean)))
    table = LARGE.assign(wins=wins, losses=10 - wins)
    fit = gb.fit("wins + losses ~ x", table, family="beta_binomial", absorb="person")
    assert np.exp(fit.params.iloc[-1]) == pytest.approx(5, rel=0.1)
