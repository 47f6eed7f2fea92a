"""Matched sets with smooths, random effects, penalties and networks. See matched_terms.R."""

import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

FIXTURES = Path(__file__).parents[1] / "fixtures"
DATA = pd.read_csv(FIXTURES / "matched_terms.csv")
R = json.loads((FIXTURES / "matched_terms.json").read_text())
LINEAR = "y ~ g + x + z + v + strata(set)"


@cache
def choices():
    """Utility bends in x, and z matters only to the old. Age is the same throughout a set."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"set": np.arange(2400) // 4})
    rows["x"], rows["z"], rows["noise"] = rng.uniform(-2, 2, (3, len(rows)))
    rows["age"] = rng.uniform(-1, 1, 600)[rows["set"]]
    rows["truth"] = 1.5 * np.sin(2 * rows.x) + rows.z * (1 + rows.age)
    utility = rows.truth + rng.gumbel(size=len(rows))
    return rows.assign(y=utility == utility.groupby(rows["set"]).transform("max"))


@cache
def network(hidden):
    return gb.fit("y ~ x + z + noise + age + strata(set)", choices(), hidden=hidden)


def test_smooths_agree_with_mgcv():
    fit = gb.fit("y ~ g + s(x) + s(z) + strata(set)", DATA)
    assert_allclose(fit.params, R["smooth"]["params"], atol=1e-3)
    assert_allclose(fit.bse, R["smooth"]["bse"], rtol=2e-3)
    assert_allclose(fit.smooths["edf"], np.array(R["smooth"]["smooths"])[:, 0], rtol=5e-3)
    assert_allclose(fit.predict(DATA[:20], "linear"), R["smooth"]["linear"], atol=5e-3)


def test_a_basis_is_called_too_small_only_if_it_is():
    rows = choices()
    assert "too small" not in str(gb.fit("y ~ s(x) + s(z) + strata(set)", rows).summary())
    assert "too small for s(x" in str(gb.fit("y ~ s(x, k=3) + s(z) + strata(set)", rows).summary())


def test_a_shape_holds_where_the_free_curve_breaks_it():
    grid = pd.DataFrame({"x": np.linspace(0.01, 0.99, 50), "z": 0.0})
    free = gb.fit("y ~ s(x) + z + strata(set)", DATA)
    shaped = gb.fit("y ~ s(x, shape='decreasing') + z + strata(set)", DATA)
    assert np.diff(free.predict(grid, "linear")).max() > 1e-2
    assert np.diff(shaped.predict(grid, "linear")).max() < 1e-9
    assert shaped.deviance < gb.fit("y ~ x + z + strata(set)", DATA).deviance


@pytest.mark.parametrize(
    ("name", "terms"),
    [("slopes", "(0 + z | person)"), ("crossed", "(0 + z | person) + (1 | brand)")],
)
def test_random_effects_agree_with_a_poisson_model_of_free_set_effects(name, terms):
    fit = gb.fit(f"y ~ x + z + {terms} + strata(set)", DATA, quadrature=1, use_t=False)
    assert_allclose(fit.params, R[name]["params"], rtol=1e-2)
    assert_allclose(fit.bse, R[name]["bse"], rtol=1e-2)
    assert_allclose(fit.variance_components["sd"], R[name]["sd"], rtol=2e-2)


def test_a_random_effect_that_the_matching_removes_is_refused():
    with pytest.raises(ValueError, match="the matching removes it"):
        gb.fit("y ~ x + (1 | person) + strata(set)", DATA)


@pytest.mark.parametrize(("name", "l1_ratio"), [("lasso", 1), ("elastic", 0.4)])
def test_paths_agree_with_glmnet(name, l1_ratio):
    path = gb.fit_path(LINEAR, DATA, lambdas=R["lambdas"], l1_ratio=l1_ratio)
    assert_allclose(path.params, R[name], atol=1e-5)


def test_a_paths_folds_score_whole_sets_by_their_conditional_likelihood():
    rows = DATA.assign(fold=DATA["set"] % 3)
    total = 0.0
    for fold in range(3):
        refit = gb.fit_path(LINEAR, rows[rows.fold != fold], lambdas=[0.01]).at(0.01)
        held = rows[rows.fold == fold]
        total -= 2 * np.log(refit.predict(held)[held.y == 1]).sum()
    path = gb.fit_path(LINEAR, rows, lambdas=[0.01], folds="fold")
    assert path.table["cv_deviance"].iloc[0] == pytest.approx(total / len(rows), rel=1e-5)
    with pytest.raises(ValueError, match="divides a set"):
        gb.fit_path(LINEAR, rows, folds="g")


def test_frequencies_count_whole_sets():
    fit = gb.fit("y ~ g + x + z + strata(set)", DATA, freq_weights="copies")
    assert_allclose(fit.params, R["counted"]["params"], rtol=1e-6)
    assert_allclose(fit.bse, R["counted"]["bse"], rtol=1e-6)
    assert fit.llf == pytest.approx(R["counted"]["llf"])


def test_a_network_that_finds_nothing_is_the_conditional_logit():
    fit = gb.fit(LINEAR, DATA, hidden=2, penalty=1e9)
    assert_allclose(fit.predict(), fit.glm.predict(), atol=1e-4)
    ours, theirs = (each.effects(scale="odds_ratio") for each in (fit, fit.glm))
    assert_allclose(ours[["estimate", "conf_low"]], theirs[["estimate", "conf_low"]], rtol=1e-3)


@pytest.mark.parametrize("hidden", [6, "auto"])
def test_a_network_finds_a_curve_and_a_modifier_that_was_matched_on(hidden):
    fit, rows = network(hidden), choices()
    truth = gb.fit("y ~ truth + strata(set)", rows).predict()
    assert np.abs(fit.predict() - truth).mean() < 0.4 * np.abs(fit.glm.predict() - truth).mean()
    assert fit.interactions().index[0] == ("z", "age")
    assert fit.importance["age"] > 3 * abs(fit.importance["noise"])
    assert fit.deviance == pytest.approx(-2 * np.log(fit.predict()[rows.y]).sum())


def test_compare_scores_held_out_sets_by_their_conditional_likelihood():
    rows = DATA.assign(fold=DATA["set"] % 3)
    formulas = {"line": "y ~ x + strata(set)", "curve": "y ~ s(x) + z + strata(set)"}
    fits = {name: gb.fit(formula, rows) for name, formula in formulas.items()}
    table = gb.compare(fits, data=rows, folds=3, groups="fold").table
    for name, formula in formulas.items():
        total = 0.0
        for fold in range(3):
            held = rows[rows.fold == fold]
            chances = gb.fit(formula, rows[rows.fold != fold]).predict(held)
            total -= 2 * np.log(chances[held.y == 1]).sum()
        assert table.loc[name, "cv_deviance"] == pytest.approx(total / len(rows))
    with pytest.raises(ValueError, match="divides a matched set"):
        gb.compare(fits, data=rows, groups="g")


def test_a_comparison_on_test_rows_takes_each_set_as_one_unit():
    training, test = DATA[DATA["set"] <= 120], DATA[DATA["set"] > 120]
    fits = {terms: gb.fit(f"y ~ {terms} + strata(set)", training) for terms in ("x", "x + z")}
    small, large = (-2 * np.log(fit.predict(test)[test.y == 1]) for fit in fits.values())
    row = gb.compare(fits, test=test).table.loc["x + z"]
    assert row["difference"] == pytest.approx((large - small).sum() / len(test))
    standard_error = (large - small).sem() * 120 / len(test)
    assert row["conf_high"] - row["difference"] == pytest.approx(1.98 * standard_error, rel=0.05)


def test_sets_that_say_nothing_add_nothing_to_a_comparison():
    rows = DATA.assign(y=DATA.y.where(DATA["set"] > 10, DATA["set"] % 2))
    totals = []
    for test in (rows, rows[rows["set"] > 10]):
        fits = {terms: gb.fit(f"y ~ {terms} + strata(set)", DATA) for terms in ("x", "x + z")}
        totals.append(gb.compare(fits, test=test).table["cv_deviance"] * len(test))
    assert_allclose(*totals)


def test_a_network_distils_to_a_conditional_additive_model(tmp_path):
    distilled = network(6).distil()
    assert distilled.n_sets == 600
    assert "strata(set)" in distilled.formula
    assert "s(x)" in distilled.formula
    assert "z:age" in distilled.formula
    assert "noise" not in distilled.formula
    assert distilled.share > 0.9
    assert_allclose(gb.fit(distilled.formula, choices()).predict(), distilled.predict(), atol=1e-6)
    distilled.save(tmp_path / "fit.gb")
    assert_allclose(gb.load(tmp_path / "fit.gb").predict(choices()), distilled.predict())


def test_a_matching_variable_can_modify_a_curve():
    """With a dummy for each set, the Poisson model has the conditional logit's likelihood."""
    rows = choices()[:800]
    terms = "s(x, k=5) + z + s(z, k=4, by=age)"
    fit = gb.fit(f"y ~ {terms} + strata(set)", rows)
    with warnings.catch_warnings(action="ignore"):
        dummies = gb.fit(f"I(1 * y) ~ {terms}", rows, family="poisson", absorb="set")
    assert fit.converged
    assert_allclose(fit.predict(), dummies.predict(), atol=5e-3)
