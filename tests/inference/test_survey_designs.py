"""Finite populations against R's survey package, and the degrees of freedom of subgroups."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from response_cases import FIXTURES
from scipy import stats

import glmnet_bridge as gb

R = json.loads((FIXTURES / "finite_populations.json").read_text())
DATA = pd.read_csv(FIXTURES / "designs.csv")
DATA["population"] = DATA.groupby("stratum")["unit"].transform("nunique") + 2 * (DATA.stratum % 3)
DATA["rows"] = 3 * DATA.groupby("stratum")["unit"].transform("size") + 40 * DATA.stratum
DESIGN = {"survey_weights": "people", "survey_strata": "stratum", "cluster": "unit"}
FINITE = DESIGN | {"survey_fpc": "population"}
CERTAIN = DATA.copy()
CERTAIN.loc[DATA.stratum == 3, ["unit", "population"]] = 1
CASES = {
    "binomial": ("ill", DATA, FINITE),
    "domain": ("level", DATA, FINITE | {"subset": "old"}),
    "no_weights": ("level", DATA, {"survey_strata": "stratum", "survey_fpc": "rows"}),
    "certain": ("level", CERTAIN, FINITE),
}


@pytest.mark.parametrize("name", CASES)
def test_a_finite_population_is_svyglms(name):
    response, data, options = CASES[name]
    family = "binomial" if response == "ill" else "gaussian"
    fit = gb.fit(f"{response} ~ g + x", data, family=family, use_t=True, **options)
    table = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues])
    assert_allclose(table, R[name], rtol=1e-6)


def remote_survey(n_remote):
    """There are 15 strata of two equal units, of which the first few are remote."""
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(30), 20)
    table = pd.DataFrame({"unit": unit, "stratum": unit // 2, "people": 1.0})
    table["x"] = rng.normal(size=600)
    table["y"] = rng.normal(0, 0.5, 30)[unit] + rng.normal(size=600)
    return table.assign(area=np.where(unit < n_remote, "remote", "central"))


def half_width_in_errors(row):
    return (row["conf_high"] - row["estimate"]) / row["std_error"]


@pytest.mark.parametrize("n_remote", [2, 4, 8])
def test_a_subgroup_has_its_own_units_less_its_own_strata(n_remote, tmp_path):
    table = remote_survey(n_remote)
    fit = gb.fit("y ~ area", table, family="gaussian", **DESIGN)
    curve = fit.effect_curve("area")
    own_df = n_remote / 2
    assert half_width_in_errors(curve.loc["remote"]) == pytest.approx(stats.t.ppf(0.975, own_df))
    assert half_width_in_errors(curve.loc["central"]) == pytest.approx(stats.t.ppf(0.975, 14))
    fit.save(tmp_path / "fit.gb")
    assert_allclose(gb.load(tmp_path / "fit.gb").pvalues, fit.pvalues)
    conventional = gb.fit("y ~ area", table, family="gaussian", use_t=True, **DESIGN)
    remote = conventional.effect_curve("area").loc["remote"]
    assert half_width_in_errors(remote) == pytest.approx(stats.t.ppf(0.975, 14))


@pytest.mark.parametrize("terms", ["area", "area + x"])
def test_a_subgroup_inside_one_unit_has_no_interval(terms):
    with pytest.warns(gb.DataWarning, match=r"one sampling unit alone informs.*area"):
        fit = gb.fit(f"y ~ {terms}", remote_survey(1), family="gaussian", **DESIGN)
    assert fit.effect_curve("area")["conf_low"].isna().tolist() == [False, True]
    assert fit.pvalues.isna().sum() == 1


def test_effects_absorbed_within_the_units_cost_no_degrees_of_freedom():
    fit = gb.fit("y ~ x", remote_survey(0), family="gaussian", absorb="unit", **DESIGN)
    assert fit.df_resid == 14


@pytest.mark.parametrize("spread", [0, 0.3])
def test_strata_effects_leave_two_units_no_test_of_what_sets_them_apart(spread, tmp_path):
    table = remote_survey(0)
    table["treated"] = table["unit"] % 2
    table["people"] += spread * np.sin(table["unit"])
    with pytest.warns(gb.DataWarning, match="treated.*no variation"):
        fit = gb.fit("y ~ treated + x", table, family="gaussian", absorb="stratum", **DESIGN)
    fit.save(tmp_path / "fit.gb")
    for each in (fit, gb.load(tmp_path / "fit.gb")):
        assert each.pvalues.isna().tolist() == [True, False]
    assert gb.fit("y ~ treated + x", table, family="gaussian", **DESIGN).pvalues.notna().all()
