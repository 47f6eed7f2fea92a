import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import glmnet_bridge as gb

rng = np.random.default_rng(4)
ROWS = pd.DataFrame(
    {
        "x": rng.normal(size=300),
        "y": rng.integers(0, 2, 300),
        "g": rng.choice(list("pqr"), 300),
        "years": rng.uniform(0.05, 3, 300),
        "people": rng.uniform(5_000, 60_000, 300),
    }
)
ROWS = ROWS.assign(
    claims=rng.poisson(ROWS.years),
    cost=rng.gamma(3, 100, 300),
    log_days=np.log(365 * ROWS.years).round(3),
    whole=ROWS.people.round(),
    share=ROWS.people / ROWS.people.sum(),
)


def words(fit):
    return " ".join(fit.summary().as_text().split())


def reloaded(fit, folder):
    fit.save(folder / "model")
    return gb.load(folder / "model")


@pytest.mark.parametrize("weights", ["people", "whole", "share"])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("y", {}),
        ("y", {"family": "poisson"}),
        ("g", {"family": "multinomial"}),
        ("y", {"hidden": 2, "penalty": 1e5, "restarts": 1}),
    ],
)
def test_survey_weights_get_robust_errors(response, options, weights, tmp_path):
    fit = gb.fit(f"{response} ~ x", ROWS, weights=weights, **options)
    assert reloaded(fit, tmp_path).cov_type in ("HC1", "HC3")


def test_weights_that_are_trials_or_counts_or_rescaled_pass():
    table = {"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [512, 313, 89, 19]}
    fit = gb.fit("y ~ x", table, weights="n")
    assert fit.bse["x"] == pytest.approx(np.sqrt(sum(1 / n for n in table["n"])))
    shares = ROWS.assign(y=ROWS.claims / ROWS.whole)
    assert "survey" not in words(gb.fit("y ~ x", shares, weights="whole"))
    assert "survey" not in words(gb.fit("y ~ x", ROWS, weights="people", family="quasibinomial"))


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.tidy(exponentiate=True),
        lambda fit: fit.t_test("x").tidy(exponentiate=True),
        lambda fit: gb.side_by_side([fit], exponentiate=True),
    ],
)
@pytest.mark.parametrize(
    ("response", "family", "link"),
    [("cost", "gamma", "inverse"), ("cost", "gaussian", "identity"), ("y", "binomial", "probit")],
)
def test_exponentials_that_are_no_ratios_are_refused(ask, response, family, link):
    with pytest.raises(ValueError, match=f"{link} link"):
        ask(gb.fit(f"{response} ~ x", ROWS, family=family, link=link))


@pytest.mark.parametrize(
    ("terms", "arguments"),
    [
        ("+ offset(log(years))", {"exposure": "years"}),
        ("+ offset(log(years))", {"offset": np.log(ROWS.years)}),
        ("+ offset(log(years)) + offset(log_days)", {}),
        ("", {"offset": "log_days", "exposure": ROWS.years.to_numpy()}),
        ("", {"offset": "years", "exposure": "years"}),
        ("+ offset(np.log10(12 * years))", {"exposure": "years"}),
        ("", {"weights": "years", "exposure": "years"}),
        ("+ offset(log_days)", {"weights": "years"}),
    ],
)
@pytest.mark.parametrize("model", [gb.GLM, gb.IteratedGLM, gb.fit_path])
def test_an_exposure_given_twice_is_refused(model, terms, arguments):
    with pytest.raises(gb.DataError, match="count twice"):
        model(f"claims ~ x {terms}", ROWS, family="poisson", **arguments)


def test_so_it_is_in_partitions():
    parts = dd.from_pandas(ROWS, npartitions=2)
    with pytest.raises(gb.DataError, match="count twice"):
        gb.GLM("claims ~ x", parts, family="poisson", exposure="years", offset="log_days")


def test_different_offsets_add_up_without_a_word():
    ours = gb.fit("claims ~ offset(x)", ROWS, family="poisson", exposure="years")
    rate = ROWS.claims.sum() / (ROWS.years * np.exp(ROWS.x)).sum()
    assert_allclose(ours.params, np.log(rate))
    assert "fitted total" not in words(ours)


def test_a_fitted_total_that_is_off_is_in_the_summary(tmp_path):
    family = sm.families.Tweedie(var_power=1.5)
    theirs = sm.GLM.from_formula("cost ~ x", ROWS, family=family, exposure=ROWS.years).fit()
    gap = f"{theirs.fittedvalues.sum() / ROWS.cost.sum() - 1:.1%} above the observed total"
    arguments = {"family": "tweedie", "exposure": "years"}
    fit = gb.fit("cost ~ x", ROWS, **arguments)
    point = gb.fit_path("cost ~ x", ROWS, lambdas=[0], **arguments).at(0)
    assert all(gap in words(each) for each in (fit, reloaded(fit, tmp_path), point))


def test_a_ratio_and_a_pvalue_that_disagree_are_explained():
    rows = {"years": [1e-4] + [1] * 40, "claims": [1] + [2, 3] * 20}
    test = gb.fit("claims ~ 1", rows, family="poisson", exposure="years").overdispersion_test()
    assert test.ratio > 2
    assert test.pvalue > 0.5
    assert "tiny means" in str(test)


def test_restarts_left_on_a_sample_are_not_quoted():
    draw = np.random.default_rng(1)
    rows = pd.DataFrame(draw.normal(size=(40_000, 6)), columns=list("abcdef"))
    rows["claims"] = draw.poisson(np.exp(0.05 * rows.a + 0.06 * rows.b**2 - 2.6))
    network = gb.fit("claims ~ .", rows, family="poisson", hidden=8)
    assert "only the best was trained to the end" in words(network)
    assert network.restart_deviances.max() < network.null_deviance


@pytest.mark.parametrize("family", ["binomial", "poisson", "multinomial"])
def test_a_prediction_at_a_limit_is_pointed_out(family, tmp_path):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ g", ROWS.assign(y=ROWS.y * (ROWS.g != "r")), family=family)
    for each in (fit, reloaded(fit, tmp_path)):
        with pytest.warns(gb.SeparationWarning, match="1 of the predictions"):
            each.predict({"g": ["p", "r"]})
        assert np.ravel(each.predict({"g": ["p"]}))[-1] == pytest.approx(
            ROWS.y[ROWS.g == "p"].mean()
        )
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        fit.predict()


def test_a_mixed_model_refuses_sampling_weights_unless_it_is_clustered():
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(40), 10)
    rows = {"g": group, "x": rng.normal(size=400), "w": rng.lognormal(size=400)}
    effects = rng.normal(size=40)[group]
    noise = rng.normal(size=400)

    def fit(y, **arguments):
        table = rows | {"y": y}
        return gb.fit("y ~ x + (1 | g)", table, family="gaussian", weights="w", **arguments)

    with pytest.raises(gb.DataError, match=r"not precisions.*cluster="):
        fit(effects + noise)
    assert fit(effects + noise, cluster="g").cov_type == "CR2"
    assert fit(effects + noise, cov_type="nonrobust").cov_type == "nonrobust"
    assert fit(effects + noise / np.sqrt(rows["w"])).cov_type == "nonrobust"
