"""Ratios, subgroups, contrasts, rates and RERI, against R's delta method."""

import numpy as np
import pandas as pd
import pytest
from reporting_cases import DATA, R

import glmnet_bridge as gb


@pytest.fixture(scope="module")
def fit():
    return gb.fit("y ~ g + age + smoke * sex + drink", DATA)


def agrees(table, theirs, logs=False, rtol=1e-6):
    estimates = np.log(table["estimate"]) if logs else table["estimate"]
    np.testing.assert_allclose(estimates, theirs["estimate"], rtol=rtol)
    np.testing.assert_allclose(table["std_error"], theirs["SE"], rtol=10 * rtol)
    return True


@pytest.mark.parametrize(("scale", "case"), [("ratio", "risk_ratio"), ("odds_ratio", "odds_ratio")])
def test_ratios_of_averages(fit, scale, case):
    table = fit.effects("g", scale=scale, contrast="pairwise")
    assert table.index.tolist() == ["g[b vs a]", "g[c vs a]", "g[c vs b]"]
    assert agrees(table, R[case], logs=True)
    upper = np.exp(np.add(R[case]["estimate"], 1.959964 * np.array(R[case]["SE"])))
    np.testing.assert_allclose(table["conf_high"], upper, rtol=1e-5)


def test_ratio_of_a_slope_is_for_one_unit(fit):
    assert agrees(fit.effects("age", scale="ratio"), R["slope_ratio"], logs=True, rtol=1e-5)


def test_holm(fit):
    table = fit.effects("g", contrast="pairwise", correction="holm")
    assert agrees(table, R["pairs"])
    np.testing.assert_allclose(table["pvalue"], R["pairs"]["holm"], rtol=1e-5)
    margins = (table["conf_high"] - table["estimate"]) / table["std_error"]
    np.testing.assert_allclose(margins, 2.39398, rtol=1e-5)  # qnorm(1 - 0.05 / 6)


def test_subgroups_and_their_difference(fit):
    table = fit.effects("smoke", by="sex", scale="ratio")
    assert table.index.tolist() == [("f", "smoke"), ("m", "smoke")]
    assert agrees(table, R["by_sex"], logs=True)
    np.testing.assert_allclose(table["pvalue_interaction"], R["by_sex"]["pvalue"], rtol=1e-5)


def test_subgroups_that_the_model_makes_equal_have_no_test():
    fit = gb.fit("age ~ smoke + sex", DATA, family="gaussian")
    assert fit.effects("smoke", by="sex")["pvalue_interaction"].isna().all()


def test_chosen_values(fit):
    table = fit.effects(values={"age": (50, 60)})
    assert table.index.tolist() == ["age[60 vs 50]"]
    assert agrees(table, R["ages"])


def test_reri():
    table = gb.fit("y ~ smoke * drink", DATA).reri("smoke", "drink", scale="odds_ratio")
    assert agrees(table.loc[["RERI"]], R["reri"])


def test_dose_response_against_a_reference():
    fit = gb.fit("y ~ ns(age, 3) + sex", DATA)
    curve = fit.effect_curve("age", [35, 50, 65], reference=50, scale="ratio")
    assert agrees(curve.loc[[35, 65]], R["dose"], logs=True)
    assert curve.loc[50].tolist() == [1, 0, 1, 1]
    assert gb.plots.effect_curve(fit, "age", reference=50, scale="ratio").get_yscale() == "log"


@pytest.mark.parametrize(
    ("formula", "options"),
    [("count ~ g + age", {"exposure": "years"}), ("count ~ g + age + offset(log(years))", {})],
)
def test_rates(formula, options):
    fit = gb.fit(formula, DATA, family="poisson", **options)
    assert agrees(fit.effect_curve("g", per=1000), R["rates"])
    at_one_year = fit.effect_curve("g", at={"years": 1})["estimate"]
    by_hand = [fit.predict(DATA.assign(g=level), which="rate").mean() for level in "abc"]
    np.testing.assert_allclose(at_one_year, by_hand)


@pytest.mark.parametrize("family", ["binomial", "poisson", "gaussian"])
def test_a_large_factor_in_closed_form_is_as_level_by_level(family):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"k": np.arange(12_000) % 150, "x": rng.normal(size=12_000)})
    table["y"] = 1 * (rng.logistic(size=len(table)) < table.x + np.sin(table.k) / 2)
    fit = gb.fit("y ~ C(k) + x", table, family=family)
    chosen = fit.effects(values={"k": (0, 7, 149)}).iloc[:, :2]
    np.testing.assert_allclose(fit.effects("k").loc[["k[7]", "k[149]"]].iloc[:, :2], chosen, 1e-7)
    through_a_function = gb.fit("y ~ C(k) + I(x + 0)", table, family=family).effects("x")
    np.testing.assert_allclose(fit.effects("x"), through_a_function, rtol=1e-6, atol=1e-12)


def test_many_classes_have_the_errors_of_the_delta_method():
    table = DATA.assign(k=DATA.unit % 12)
    fit = gb.fit("k ~ age", table, family="multinomial")

    def change(params):
        odds = np.exp(np.c_[np.zeros(2), np.array([[1, 50], [1, 60]]) @ params.reshape(-1, 2).T])
        return np.diff(odds / odds.sum(axis=1, keepdims=True), axis=0)[0]

    params = fit.tidy()["estimate"].to_numpy()
    slopes = np.array([change(params + h) - change(params - h) for h in 1e-7 * np.eye(22)]) / 2e-7
    expected = np.sqrt(np.diag(slopes.T @ fit.cov_params().to_numpy() @ slopes))
    np.testing.assert_allclose(fit.effects(values={"age": (50, 60)})["std_error"], expected, 1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ smoke + s(age) + (1 | unit)", {}),
        ("y ~ smoke + age", {"hidden": 2, "penalty": 1}),
        ("count ~ smoke + age", {"family": "poisson", "hurdle": "~ smoke"}),
    ],
)
def test_any_model_gives_the_ratio_of_its_predictions(formula, options):
    fit = gb.fit(formula, DATA, **options)
    without, exposed = (fit.predict(DATA.assign(smoke=k)).mean() for k in (0, 1))
    found = fit.effects("smoke", scale="ratio").iloc[0]
    assert found["estimate"] == pytest.approx(exposed / without)
    assert found["conf_low"] < found["estimate"] < found["conf_high"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "log"}, "Unknown scale"),
        ({"per": 100}, "needs a fit with exposure="),
        ({"values": {"age": 50}}, "two or more different values"),
        ({"by": "years"}, "pass the table as data="),
        ({"by": "age"}, "over the limit of 100"),
        ({"correction": "sidak"}, "Unknown correction"),
        ({"correction": "tukey"}, "is for contrast='pairwise'"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.effects(**options)


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_a_coin_toss_modifies_no_effect(scale):
    fit, rng = gb.fit("y ~ g + age + smoke", DATA), np.random.default_rng(0)
    tosses = (DATA.assign(coin=rng.integers(2, size=len(DATA))) for _ in range(100))
    tables = (fit.effects(["smoke", "age"], by="coin", data=each, scale=scale) for each in tosses)
    pvalues = np.array([each["pvalue_interaction"][:2] for each in tables])
    assert (pvalues < 0.05).mean() < 0.1
    assert 0.3 < np.median(pvalues) < 0.7


def test_a_value_that_is_given_is_not_missing():
    rows = DATA.assign(age=DATA.age.where(DATA.index % 2 > DATA.y * 0.5 - DATA.smoke * 0.9))
    fit = gb.fit("y ~ age + sex", rows, missing="level")
    given, lacking = (fit.predict(rows.assign(age=each)).mean() for each in (60.0, np.nan))
    assert fit.effect_curve("age", [60])["estimate"].item() == pytest.approx(given)
    assert fit.effect_curve("age_missing", [1])["estimate"].item() == pytest.approx(lacking)


def test_reri_keeps_what_a_separation_leaves():
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ smoke + safe", DATA.assign(safe=1 * ((DATA.y == 0) & (DATA.index < 30))))
    with pytest.warns(gb.DataWarning):
        found = fit.reri("smoke", "safe").loc["smoke alone"]
    expected = fit.effects("smoke", at={"safe": 0}, scale="ratio").iloc[0]
    np.testing.assert_allclose(found, expected)


def test_a_ratio_of_negative_means_says_so():
    with pytest.warns(gb.DataWarning, match="averages above zero"):
        gb.fit("I(-age) ~ smoke", DATA, family="gaussian").effects(scale="ratio")
