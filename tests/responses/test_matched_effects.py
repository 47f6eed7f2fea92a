"""Effects in matched sets, where each set's own constant is unknown."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

pytestmark = pytest.mark.filterwarnings("ignore::glmnet_bridge.AliasingWarning")
ODDS = {"scale": "odds_ratio"}


@pytest.fixture
def rows():
    rng, sets = np.random.default_rng(0), np.arange(800) // 4
    data = pd.DataFrame({"s": sets, "x": rng.normal(size=800), "e": rng.integers(2, size=800)})
    data = data.assign(sex=rng.choice(["m", "w"], 200)[sets], f=rng.choice(list("abc"), 800))
    eta = 0.6 * data.x + data.e * (0.2 + 1.5 * (data.sex == "w"))
    return data.assign(y=eta + rng.logistic(size=800) > 1)


@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize("exposure", ["e", "I(1 - e)"])
def test_an_odds_ratio_is_the_geometric_mean_whatever_the_coding(rows, exposure, origin):
    plain = gb.fit("y ~ x + e * sex + strata(s)", rows)
    expected = plain.t_test(f"e + {np.mean(rows.sex == 'w')} * e:sex[T.w]").tidy(exponentiate=True)
    fit = gb.fit(f"y ~ x + {exposure} * sex + strata(s)", rows.assign(x=rows.x + origin))
    assert_allclose(fit.effects("e", **ODDS), expected, rtol=1e-5)
    slope = plain.tidy(exponentiate=True).loc[["x"]]
    assert_allclose(fit.effects("x", **ODDS), slope, rtol=1e-3)


@pytest.mark.parametrize("terms", ["x + e + sex", "e * sex", "e + x:sex"])
def test_a_matching_variable_has_no_effect_to_estimate(rows, terms, tmp_path):
    gb.fit(f"y ~ {terms} + strata(s)", rows).save(tmp_path / "fit")
    fit = gb.load(tmp_path / "fit").with_data(rows)
    with pytest.warns(gb.DataWarning, match="do not determine 'sex"):
        assert fit.effects(**ODDS)["estimate"].isna().loc[lambda lost: lost].index == ["sex[w]"]
    with pytest.warns(gb.DataWarning, match="do not determine"):
        assert fit.reri("e", "sex", **ODDS).isna().all(axis=None)
    assert fit.effects("e", at={"sex": ["m", "w"]}, **ODDS).notna().all(axis=None)


def test_an_empty_cell_gives_no_effect_and_no_silent_prediction(rows):
    fit = gb.fit("y ~ x + f * e + strata(s)", rows.query("f != 'c' or e == 0"))
    with pytest.warns(gb.DataWarning, match="do not determine"):
        assert fit.effects("e", by="f", **ODDS)["estimate"].isna().tolist() == [False, False, True]
    with pytest.warns(gb.DataWarning, match="In 1 of the sets"):
        fit.predict({"x": 0, "f": list("ccaa"), "e": [0, 1, 0, 1], "s": [1, 1, 2, 2]})


def test_a_separated_variable_gives_no_effect(rows):
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x + flag + strata(s)", rows.assign(flag=1 * (rows.y & (rows.s < 20))))
    with pytest.warns(gb.DataWarning, match="do not determine 'flag'"):
        found = fit.effects(**ODDS)["estimate"]
    assert np.isnan(found["flag"])
    assert found["x"] == pytest.approx(np.exp(fit.params["x"]))


def test_the_plot_does_not_call_them_marginal(rows):
    ax = gb.plots.effects(gb.fit("y ~ x + e + strata(s)", rows), **ODDS)
    assert ax.get_xlabel() == "Odds ratio (95% interval)"


def test_pooled_effects_are_odds_ratios_too(rows):
    tables = (rows.assign(x=rows.x + np.random.default_rng(k).normal(0, 0.3, 800)) for k in (1, 2))
    pooled = gb.pool([gb.fit("y ~ x + e + strata(s)", each) for each in tables])
    assert_allclose(pooled.effects(**ODDS), pooled.tidy(exponentiate=True), rtol=1e-4)
