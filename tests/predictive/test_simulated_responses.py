"""Simulated responses, the parts of two-part means, and quantile residuals."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from predictive_cases import responses
from scipy import stats
from scipy.special import expit

import glmnet_bridge as gb

ROWS = responses()


def test_a_linear_model_s_draws_are_multivariate_t():
    rows = ROWS[:10]
    fit = gb.fit("y ~ x", rows, family="gaussian")
    draws = fit.simulate(3000, {"x": [5, 6]}, seed=0).to_numpy()
    design = np.array([[1, 5], [1, 6]])
    scatter = design @ fit.cov_params().to_numpy() @ design.T + fit.scale * np.eye(2)
    for contrast in np.array([[1, 1], [1, -1]]):
        errors = contrast @ draws - contrast @ design @ fit.params
        assert (
            stats.kstest(errors / np.sqrt(contrast @ scatter @ contrast), "t", (8,)).pvalue > 0.01
        )


def test_a_seed_repeats_the_draws():
    fit = gb.fit("count ~ x", ROWS, family="poisson")
    draws = fit.simulate(3, seed=1)
    assert draws.shape == (300, 3)
    assert draws.equals(fit.simulate(3, ROWS, seed=1))
    assert not draws.equals(fit.simulate(3, seed=2))


def test_rows_of_a_new_group_share_its_effect():
    fit = gb.fit("y ~ x + (1 | g)", responses(2000, 200), family="gaussian")
    new = {"x": [0] * 5, "g": [-1, -1, -2, 0, 0]}
    correlations = np.corrcoef(fit.simulate(2000, new, seed=0))
    assert correlations[0, 1] == pytest.approx(np.ravel(fit.icc)[0], abs=0.06)
    assert correlations[0, 2] == pytest.approx(0, abs=0.06)
    assert correlations[3, 4] < 0.15
    redrawn = np.corrcoef(fit.simulate(2000, new, seed=0, random="average"))
    assert redrawn[3, 4] == pytest.approx(np.ravel(fit.icc)[0], abs=0.06)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (x | g) + (1 | h)", {}),
        ("y ~ x", {"absorb": "g"}),
        ("y ~ x + (1 | g)", {"hidden": 2}),
        ("I(y + x ** 2) ~ x", {"hidden": 3}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_draws_of_a_mean_have_its_standard_error(formula, options):
    fit = gb.fit(formula, ROWS, family="gaussian", **options)
    new = ROWS.iloc[[0] * 2000]
    means = fit.simulate(400, new, seed=0).mean()
    expected = np.sqrt(fit.get_prediction(new[:1]).se_mean[0] ** 2 + fit.scale / 2000)
    assert means.std() == pytest.approx(expected, rel=0.12)


@pytest.mark.parametrize("family", ["multinomial", "ordinal"])
def test_classes_are_drawn_with_their_probabilities(family):
    fit = gb.fit("grade ~ x", responses(20_000), family=family)
    draws = fit.simulate(20, ROWS.iloc[[0] * 500], seed=0)
    shares = draws.stack().value_counts(normalize=True)
    expected = fit.predict(ROWS[:1]).iloc[0]
    assert_allclose(shares[expected.index], expected, atol=0.015)


def test_a_draw_can_be_fitted_as_the_response():
    fit = gb.fit("answer ~ x", ROWS)
    again = gb.fit("answer ~ x", ROWS.assign(answer=fit.simulate(seed=0)[0]))
    assert again.event == "yes"
    assert abs(again.params["x"] - fit.params["x"]) < 4 * fit.bse["x"]


@pytest.mark.parametrize("part", ["zero", "hurdle"])
def test_the_parts_of_a_mean(part):
    fit = gb.fit("visits ~ x", ROWS, family="poisson", **{part: "~ z"})
    mean = np.exp(fit.params["Intercept"] + fit.params["x"] * ROWS.x)
    chance = expit(fit.params[f"{part}:Intercept"] + fit.params[f"{part}:z"] * ROWS.z)
    of_main = 1 - chance if part == "zero" else chance
    of_zero = chance + (1 - chance) * np.exp(-mean) if part == "zero" else 1 - chance
    assert_allclose(fit.predict(which="mean-main"), mean)
    assert_allclose(fit.predict(which="prob-main"), of_main)
    assert_allclose(fit.predict(which="prob-zero"), of_zero)
    assert_allclose(fit.predict(which="mean-nonzero"), mean / (1 - np.exp(-mean)))
    with pytest.raises(ValueError, match="needs a fit with zero="):
        gb.fit("visits ~ x", ROWS, family="poisson").predict(which="prob-zero")


def test_the_parts_of_a_mean_average_over_groups():
    fit = gb.fit("spend ~ x", ROWS, family="gamma", link="log", hurdle="~ (1 | g)")
    sd = fit.variance_components["sd"].iloc[0]
    expected = stats.norm(fit.params["hurdle:Intercept"], sd).expect(lambda eta: expit(-eta))
    assert_allclose(fit.predict(ROWS[:2], "prob-zero", random="average"), expected, rtol=1e-5)
    positive = fit.predict(ROWS[:2], "mean-nonzero", random="average")
    assert_allclose(positive, fit.predict(ROWS[:2], "mean-main"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 | g)", {"family": "gaussian"}),
        ("y ~ x", {"family": "gaussian", "absorb": "g"}),
        ("large ~ x + (1 | g)", {"family": "poisson"}),
        ("s + f ~ x + (1 | g)", {}),
        ("grade ~ x + (1 | g)", {"family": "ordinal"}),
        ("grade ~ x", {"family": "multinomial"}),
    ],
)
def test_quantile_residuals_are_normal_in_groups_of_two(formula, options):
    residuals = gb.fit(formula, responses(2000, 1000), **options).quantile_residuals()
    assert isinstance(residuals, pd.Series)
    assert residuals.std() == pytest.approx(1, abs=0.05)
    assert stats.kstest(residuals, "norm").pvalue > 0.01


@pytest.mark.parametrize("structure", ["exchangeable(g)", "ar1(t | g)", "unstructured(t | g)"])
def test_repeated_measures_are_correlated_within_subjects(structure):
    rows = responses(900, 300).assign(t=np.arange(900) // 300)
    rows["y"] *= 1 + rows.t / 2
    fit = gb.fit("y ~ x", rows, family="gaussian", correlation=structure)
    lags = np.abs(np.subtract.outer(range(3), range(3)))
    if structure.startswith("unstructured"):
        expected = fit.visit_covariance.to_numpy()
    else:
        expected = fit.scale * fit.correlation ** (lags if "ar1" in structure else lags > 0)
    errors = fit.simulate(40, rows.sample(frac=1, random_state=0), seed=0).sort_index()
    by_visit = errors.sub(fit.fittedvalues, axis=0).to_numpy().reshape(3, -1)
    assert_allclose(np.cov(by_visit), expected, atol=0.04 * expected.max())
    assert fit.simulate(2).shape == (900, 2)
    with pytest.raises(ValueError, match="no joint distribution"):
        gb.fit("answer ~ x", rows, correlation=structure).simulate()


@pytest.mark.parametrize("mean", [2.5e5, 1e7])
def test_the_tails_of_many_tweedie_claims(mean):
    rate = 2 * np.sqrt(mean) * 1.01
    y = mean * (1 + np.array([-3, 0, 0.5, 4]) * np.sqrt(2 / rate))
    claims = np.arange(1, 3 * rate)[:, None]
    expected = stats.poisson.pmf(claims, rate) * stats.gamma.cdf(y, claims, scale=mean / rate)
    family = gb.families.Tweedie(power=1.5)
    tails = family.distribution(np.full(4, np.log(mean)), np.full(4, 1.01)).tails(y)
    assert_allclose(tails.below, expected.sum(axis=0), rtol=1e-4)
