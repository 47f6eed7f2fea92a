"""Absorbed effects against the fit with a dummy for each level."""

import numpy as np
import pandas as pd
import pytest
from additive_cases import gaussian, notes_of
from grouped_cases import DATA, uncorrected
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.linalg import absorption


def both(formula, absorb, data=DATA, **options):
    dummies = (":".join(f"C({part})" for part in name.split(":")) for name in absorb)
    with pytest.MonkeyPatch.context() as quiet:
        quiet.setattr("glmnet_bridge.results.base.warn", lambda *_: None)
        wanted = gb.fit(
            " + ".join([formula.replace("~", f"~ {' + '.join(dummies)} +")]), data, **options
        )
    return gb.fit(formula, data, absorb=absorb, **uncorrected(options)), wanted


def assert_same(fit, wanted):
    assert fit.converged
    assert_allclose(fit.tidy(), wanted.tidy().loc[fit.params.index], rtol=1e-5, atol=1e-12)
    names = ["df_resid", "df_model", "llf", "aic", "deviance", "null_deviance", "scale", "llnull"]
    assert_allclose(*([getattr(each, name) for name in names] for each in (fit, wanted)), rtol=1e-7)
    assert_allclose(fit.fittedvalues, wanted.fittedvalues, atol=1e-6)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("level", {"family": "gaussian", "weights": "w"}),
        ("level", {"family": "gaussian", "cluster": "a", "cov_type": "HC1"}),
        ("count", {"family": "poisson", "exposure": "w", "cov_type": "HC1"}),
        ("count", {"family": "tweedie", "freq_weights": "copies"}),
        ("spread", {"family": "negative_binomial"}),
        ("amount", {"family": "gamma", "link": "log", "method": "newton"}),
        ("wins + losses", {"link": "probit"}),
        ("binary", {"cluster": "b", "cov_type": "HC0"}),
    ],
)
@pytest.mark.filterwarnings("ignore:With only 9 clusters")
def test_it_is_the_dummy_variable_fit(response, options):
    assert_same(*both(f"{response} ~ g + x", ["b", "a", "c"], **options))


@pytest.mark.parametrize("absorb", [["a"], ["a:c", "b"], ["b:c", "c", "a"]])
def test_interactions_and_nesting_take_their_true_degrees_of_freedom(absorb):
    assert_same(*both("level ~ g + x", absorb, family="gaussian"))


def test_the_effects_are_the_dummies_coefficients():
    fit, wanted = both("level ~ x", ["b", "a"], family="gaussian")
    of_b, of_a = (np.r_[0, wanted.params.filter(like=f"C({name})")] for name in "ba")
    assert_allclose(fit.fixed_effects["b"], wanted.params["Intercept"] + of_b, atol=1e-7)
    assert_allclose(fit.fixed_effects["a"], of_a, atol=1e-7)
    assert fit.fixed_effects["b"].index.tolist() == list("abcdefghi")


def test_connected_sets_are_counted_and_kept_apart(monkeypatch):
    data = DATA.assign(b=DATA["b"] + (DATA["a"] % 3).astype(str))
    fit, wanted = both("level ~ x", ["a", "b"], data, family="gaussian")
    assert_same(fit, wanted)
    with pytest.warns(gb.DataWarning, match="1 of the new rows break the dependence"):
        fit.predict({"x": [0, 0], "a": [1, 1], "b": ["a1", "a2"]})
    monkeypatch.setattr(absorption, "_MOST_FOR_EXACT_RANK", 0)
    assert "at most" in notes_of(gaussian("level ~ x", data, absorb=["a", "b", "c"]))


def test_a_long_chain_of_levels_converges():
    rng = np.random.default_rng(0)
    steps = np.repeat(np.arange(300), 3)
    data = pd.DataFrame({"a": steps // 2, "b": (steps + 1) // 2, "x": rng.normal(size=900)})
    data["trend"], data["y"] = np.sqrt(data["b"]), data["x"] + steps / 20 + rng.normal(size=900)
    with pytest.warns(gb.AliasingWarning, match="'trend'"):
        assert_same(*both("y ~ x + trend", ["a", "b"], data, family="gaussian"))


def test_a_regressor_that_the_effects_hold_is_aliased():
    with pytest.warns(gb.AliasingWarning, match="'z'.* the absorbed effects"):
        fit, wanted = both("count ~ z + x", ["a", "b"], family="poisson")
    assert_same(fit, wanted)
    with pytest.warns(gb.DataWarning, match="do not determine 'z'"):
        assert fit.effects()["estimate"].isna().tolist() == [True, False]


def test_separated_groups_are_left_out_in_turn():
    y = DATA["binary"].mask(DATA["b"] == "a", 1).mask((DATA["a"] > 28) & (DATA["b"] != "a"), 0)
    fit, wanted = both("y ~ x", ["a", "b"], DATA.assign(y=y))
    assert_same(fit, wanted)
    assert fit.n_separated == wanted._linear.estimate.separation.n_rows
    assert fit.fixed_effects["a"][30] == -fit.fixed_effects["b"]["a"] == -np.inf
    assert f"{fit.n_separated} rows" in notes_of(fit)


def test_a_regressor_that_separates_classes_is_not_called_converged():
    data = DATA.assign(flag=1.0 * (DATA["g"] == "q") * (DATA["x"] > 2))
    with pytest.warns(gb.ConvergenceWarning, match="as it does under separation"):
        assert not gb.fit("g ~ flag + x", data, family="multinomial", absorb="b").converged


def test_effects_predictions_and_tests():
    fit, wanted = both("count ~ g + x", ["a"], family="poisson")
    assert_allclose(fit.get_prediction().se, wanted.get_prediction().se, rtol=1e-6)
    assert_allclose(fit.anova(), wanted.anova("wald").loc[["g", "x"]], rtol=1e-6)
    larger, dummies = both("count ~ g + x", ["a", "b"], family="poisson")
    assert_allclose(larger.effects(), dummies.effects(["g", "x"]), rtol=1e-5)
    assert_allclose(gb.anova(fit, larger), gb.anova(wanted, dummies), rtol=1e-6)
    assert np.isfinite(gb.compare({"a": fit, "both": larger}).table["cv_deviance"]).all()
    with pytest.raises(gb.DataError, match="has not seen"):
        fit.predict(DATA.assign(a=99))


def test_the_effects_alone_are_the_groups_means():
    fit = gaussian("level ~ 1", DATA, absorb="b")
    assert_allclose(fit.fixed_effects["b"], DATA.groupby("b")["level"].mean())
    assert "Absorbed: b (9 levels)" in notes_of(fit)


def test_a_saved_model_is_whole(tmp_path):
    fit = gb.fit("binary ~ g * x", DATA, absorb=["a:c", "b"], cluster="a")
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.with_data(DATA).fittedvalues, fit.fittedvalues)
    pd.testing.assert_series_equal(loaded.fixed_effects["a:c"], fit.fixed_effects["a:c"])


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("x", {"absorb": "aa"}, "Did you mean 'a'"),
        ("x", {"absorb": "count"}, "also in absorb"),
        ("x", {"absorb": "a", "hidden": 2}, "would ignore 'absorb'"),
        ("x", {"absorb": "zero"}, "nothing is left"),
    ],
)
def test_bad_models_are_refused(terms, options, message):
    data = DATA.assign(zero=DATA["a"], count=DATA["count"] * ("zero" not in options.values()))
    with pytest.raises(ValueError, match=message):
        gb.fit(f"count ~ {terms}", data, family="poisson", **options)


@pytest.mark.filterwarnings("ignore:Separation")
@pytest.mark.parametrize("absorb", [["a"], ["a", "b"], ["a:c", "b"]])
@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("binary", "binomial")])
def test_a_regressor_that_separates_is_infinite(response, family, absorb):
    data = DATA.assign(flag=1.0 * ((DATA[response] == 0) & (DATA.index % 9 == 0)))
    fit, wanted = both(f"{response} ~ x + flag", absorb, data, family=family)
    assert fit.params["flag"] == -np.inf
    assert "no finite estimate or p-value for 'flag'" in notes_of(fit)
    assert_same(fit, wanted)


def test_complete_separation_within_groups_is_named():
    with pytest.raises(gb.DataError, match="fit every row exactly"):
        gb.fit("y ~ x", DATA.assign(y=DATA.x + DATA.a / 30 > 2.5), absorb="a")


def test_a_regressor_that_varies_far_more_between_groups_is_not_aliased():
    fit = gaussian("level ~ x", DATA.assign(x=DATA.x + 1e6 * DATA.a), absorb="a")
    assert_allclose(
        fit.tidy(), gaussian("level ~ x", DATA, absorb="a").tidy(), rtol=1e-5, atol=1e-12
    )


def test_the_effects_themselves_can_be_tested():
    fits = [gaussian("level ~ x", DATA, absorb=each) for each in (None, "a", "a:c")]
    dummies = (gaussian(f"level ~ {each} x", DATA) for each in ("", "C(a) +", "C(3 * a + c) +"))
    assert_allclose(table := gb.anova(*fits), gb.anova(*dummies), atol=1e-9)
    assert table.index.tolist() == ["level ~ x", "level ~ x | a", "level ~ x | a:c"]
    assert ("Absorbed", "", "a", "a:c") in gb.side_by_side(fits).body[0].rows


@pytest.mark.parametrize(
    ("arguments", "groupings", "rtol"),
    [
        ({"family": "gaussian", "weights": "w"}, ["a"], 1e-7),
        ({"family": "poisson", "cov_type": "HC2", "freq_weights": "copies"}, ["a"], 1e-6),
        ({"family": "gaussian", "weights": "w"}, ["a", "b"], 0.03),
    ],
)
def test_robust_errors_allow_for_the_leverage_of_the_effects(arguments, groupings, rtol):
    rng = np.random.default_rng(0)
    index = np.arange(240)
    rows = pd.DataFrame({"a": index // 10, "b": index % 10, "x": rng.normal(size=240)})
    rows = rows.assign(y=rng.poisson(3, 240), w=rng.lognormal(size=240), copies=1 + index % 3)
    dummies = " + ".join(f"C({name})" for name in groupings)
    written = gb.fit(f"y ~ x + {dummies}", rows, **arguments)
    absorbed = gb.fit("y ~ x", rows, absorb=groupings, **arguments)
    assert absorbed.cov_type == written.cov_type == arguments.get("cov_type", "HC3")
    assert absorbed.bse["x"] == pytest.approx(written.bse["x"], rel=rtol)
