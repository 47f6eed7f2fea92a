"""Naming interactions, and distilling a network."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from additive_cases import DATA, gaussian, notes_of
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests

import glmnet_bridge as gb
from glmnet_bridge.inference.effects.surface_interactions import Decomposition


def normals(n, names="abcd", seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, len(names))), columns=list(names))
    return data.assign(g=rng.choice(list("pqr"), n), noise=rng.normal(size=n)), rng


def named(table):
    return table.index[table["pvalue"] < 0.05].tolist()


def test_two_factors_get_raos_test():
    data = DATA.assign(high=np.where(DATA["z"] > 3, "yes", "no"))
    found = gb.fit("count ~ g + high", data, family="poisson").interactions()
    wanted = sm.GLM.from_formula("count ~ g + high", data, family=sm.families.Poisson()).fit()
    extra = pd.get_dummies(data["g"], dtype=float)[["b", "c"]].mul(data["z"] > 3, axis=0)
    statistic, pvalue, *_ = wanted.score_test(exog_extra=extra.to_numpy(), observed=False)
    assert_allclose(found.loc["g", "high"], [statistic.item(), 2, pvalue.item()], rtol=1e-6)


def test_with_a_dispersion_it_is_the_f_test():
    data = DATA.assign(high=DATA["z"] > 3)
    found = gaussian("level ~ g + high", data).interactions().loc["g", "high"]
    wanted = gaussian("level ~ g * high", data).anova().loc["g:high"]
    assert_allclose(found[wanted.index], wanted)


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC1"}])
def test_real_pairs_are_named_and_a_missed_bend_is_not(options):
    data, _ = normals(1500)
    data["b"] += data["a"]
    data["y"] = (
        data["a"] ** 2 + data["c"] * data["d"] + data["d"] * (data["g"] == "q") + data["noise"]
    )
    found = gaussian("y ~ a + b + c + d + g", data, **options).interactions(None)
    assert set(named(found)) == {("c", "d"), ("d", "g")}
    assert len(found) == 10
    assert found["pvalue"].is_monotonic_increasing


@pytest.mark.parametrize("terms", ["a + b", "s(a, k=3) + b"])
def test_a_sharp_bend_is_not_blamed_on_a_correlated_variable(terms):
    data, _ = normals(3000, "ab")
    data["b"] += 2 * data["a"]
    data["y"] = 2 * np.exp(-4 * (data["a"] + 2).clip(0)) + 0.3 * data["noise"]
    assert not named(gaussian(f"y ~ {terms}", data).interactions())


def test_a_strong_pair_does_not_make_others_appear():
    data, rng = normals(20_000, "abc")
    data["y"] = 2 * data["a"] * data["b"] + 2 * data["c"] + rng.logistic(size=len(data)) > 0
    assert named(gb.fit("y ~ a + b + c", data).interactions()) == [("a", "b")]


def test_pvalues_have_holms_correction():
    data = DATA.assign(high=DATA["v"] + DATA["z"] > 3, late=DATA["hour"] > 12)
    table = gb.fit("I(v * (hour - 12) > 0) ~ g + high + late", data).interactions()
    raw = stats.chi2.sf(table["statistic"], table["df"])
    assert_allclose(table["pvalue"], multipletests(raw, method="holm")[1])
    assert table["pvalue"].min() < 1


def test_pairs_that_the_formula_joins_are_left_out():
    assert gaussian("level ~ g + s(x, by=g) + z").interactions().index.sort_values().tolist() == [
        ("g", "z"),
        ("z", "x"),
    ]
    assert gaussian("level ~ s(x, z)").interactions().empty


def test_classes_have_interactions_too():
    data, rng = normals(900, "abc")
    scores = np.outer(data["a"] * data["c"], [0, 1, -1]) + rng.gumbel(size=(900, 3))
    fit = gb.fit("y ~ a + b + c", data.assign(y=scores.argmax(axis=1)), family="multinomial")
    assert named(fit.interactions()) == [("a", "c")]


@pytest.fixture(scope="module")
def network():
    data, _ = normals(1500, ["a", "b", "c", "d", "my e"])
    signal = np.sin(2 * data["a"]) + data["b"] * data["c"] + data["my e"] + (data["g"] == "q")
    data["y"] = signal + data["noise"] / 2
    return (
        gaussian("y ~ a + b + c + d + `my e` + g", data, hidden=8, penalty=0.3, restarts=1),
        data,
        signal,
    )


def test_a_networks_strength_is_the_share_of_variance(network):
    fit, data, signal = network
    strengths = fit.interactions(None)["strength"]
    assert strengths.index[0] == ("b", "c")
    assert strengths.iloc[0] == pytest.approx(
        (data["b"] * data["c"]).var() / signal.var(), rel=0.15
    )
    assert strengths.iloc[1] < 0.005


def test_rows_that_could_not_exist_make_no_interaction():
    data, _ = normals(2000, "ab")
    data["b"] = data["a"] + data["b"] / 10
    fit = gaussian("y ~ a + b + a:b", data.assign(y=data["a"] * data["b"]))
    # Along the diagonal the product is a square, which either variable alone can hold.
    assert Decomposition(fit._rows().frame, fit._surface).pairs().item() < 0.01


def test_distilling_finds_the_true_terms(network, tmp_path):
    fit, data, _ = network
    back = fit.distil()
    terms = set(back.formula.replace(", k=20", "").split(" ~ ")[1].split(" + "))
    assert terms == {"s(a)", "b", "c", "b:c", "`my e`", "g"}
    assert back.share > 0.95
    assert_allclose(back.fittedvalues, gaussian(back.formula, data).fittedvalues)
    assert "ignore the search" in notes_of(back)
    assert back.pvalues.dropna().index.tolist() == ["Intercept"]
    assert back.smooths["pvalue"].isna().all()
    assert back.anova()["pvalue"].isna().all()
    refit = gaussian(back.formula, data)
    assert refit.anova()["pvalue"].notna().all()
    assert "<0.001" in str(gb.table(refit))
    assert "<0.001" not in str(gb.table(back))
    back.save(tmp_path / "back.gb")
    assert gb.load(tmp_path / "back.gb", data=data).share == back.share
    additive = fit.distil(0)
    assert ":" not in additive.formula
    assert additive.share < 0.5


def test_collinear_variables_and_few_clusters_keep_their_bend():
    data, _ = normals(400, "a")
    data = data.assign(b=data["a"] - 18, y=data["a"] ** 2 + data["noise"], site=np.arange(400) % 4)
    with pytest.warns((gb.AliasingWarning, gb.DataWarning)):
        back = gaussian("y ~ a + b", data, hidden=4, penalty=1, restarts=1, cluster="site").distil()
    assert back.formula == "y ~ s(a)"
    held_out = back._others[-1]
    assert held_out.distilled < held_out.glm / 2


def test_distilling_keeps_the_rows_arguments_and_transforms():
    rng = np.random.default_rng(0)
    years = rng.uniform(1, 3, len(DATA))
    data = DATA.assign(
        y=rng.poisson(5 * years * DATA["w"] * DATA["z"] ** 0.5), v=DATA["v"].mask(DATA["v"] > 2)
    )
    options = {"family": "poisson", "exposure": years, "cluster": "site"}
    fit = gb.fit("y ~ log(z) + v + offset(log(w))", data, hidden=2, **options)
    back = fit.distil()
    assert back.formula == "y ~ log(z) + offset(log(w))"
    assert (back.cov_type, back.nobs, back.n_dropped) == (fit.cov_type, fit.nobs, fit.n_dropped)
    assert back.params["log(z)"] == pytest.approx(0.5, abs=0.03)
    assert np.isnan(back.share)
    assert "no clear gain" in notes_of(back)
