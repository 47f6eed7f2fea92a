"""Surveys against R's survey package, multiway clusters against sandwich, and subsets."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from response_cases import FIXTURES
from scipy import stats

import glmnet_bridge as gb

R = json.loads((FIXTURES / "designs.json").read_text())
DATA = pd.read_csv(FIXTURES / "designs.csv")
DESIGN = {"survey_weights": "people", "survey_strata": "stratum", "cluster": "unit"}
CASES = {
    "binomial": ("ill", DESIGN),
    "gaussian": ("level", DESIGN | {"family": "gaussian"}),
    "poisson": ("count", DESIGN | {"family": "poisson"}),
    "domain": ("ill", DESIGN | {"subset": "old"}),
    "no_units": ("ill", DESIGN | {"cluster": None}),
    "no_strata": ("ill", {"survey_weights": "people", "cluster": "firm"}),
    "weights_alone": ("ill", {"survey_weights": DATA.people, "subset": DATA.old.to_numpy()}),
}


def words(fit):
    return " ".join(fit.summary().as_text().split())


@pytest.mark.parametrize("name", CASES)
def test_a_survey_fit_is_svyglms(name):
    (response, options), case = CASES[name], R["survey"][name]
    fit = gb.fit(f"{response} ~ g + x", DATA, **options)
    assert_allclose(fit.tidy().iloc[:, :4], case["table"], rtol=1e-6)
    assert fit.df_resid == case["df"]
    assert_allclose(fit.anova().loc["g", ["statistic", "pvalue"]], case["g"], rtol=1e-6)
    found = fit.get_prediction({"x": [-1, 2], "g": ["a", "c"]})
    assert_allclose(found.se_mean, np.ravel(case["prediction_errors"]), rtol=1e-6)


def test_the_errors_carry_into_effects():
    curve = gb.fit("ill ~ g", DATA, **DESIGN).effect_curve("g")
    assert_allclose(curve[["estimate", "std_error"]], R["survey"]["means"], rtol=1e-6)


def test_an_ordinal_survey_fit_is_svyolrs():
    fit, case = gb.fit("grade ~ g + x", DATA, family="ordinal", **DESIGN), R["survey"]["ordinal"]
    assert_allclose([fit.params, fit.bse], [case["params"], case["bse"]], rtol=1e-4)
    test = fit.proportional_odds_test()  # of six constraints, whose design effects differ
    assert 3 < test.df < 6
    assert test.df_denom / test.df == pytest.approx(24)


def test_two_classes_of_a_multinomial_have_the_binomials_errors():
    fit = gb.fit("ill ~ g + x", DATA, family="multinomial", **DESIGN)
    assert_allclose(fit.tidy().iloc[:, :4], R["survey"]["binomial"]["table"], rtol=1e-6)


@pytest.mark.parametrize(
    "options", [{}, {"hidden": 2, "penalty": 1e6}, {"formula": "ill ~ g + s(x)"}]
)
def test_a_survey_shows_nothing_that_needs_a_likelihood(options, tmp_path):
    fit = gb.fit(**{"formula": "ill ~ g + x"} | options, data=DATA, subset="old", **DESIGN)
    assert np.isnan(fit.llf)
    assert "design-based" in words(fit)
    assert not any(each in words(fit) for each in ("Log-Likelihood", "AIC:", "Deviance:"))
    fit.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model", data=DATA)
    assert words(loaded) == words(fit)
    assert_allclose(loaded.effects(), fit.effects())
    plain = gb.fit("ill ~ g + x", DATA, subset="old", **DESIGN)
    assert_allclose(fit.effects("g")["std_error"], plain.effects("g")["std_error"], rtol=0.05)


def test_likelihood_ratios_are_refused():
    small, big = (gb.fit(formula, DATA, **DESIGN) for formula in ("ill ~ x", "ill ~ g + x"))
    assert np.isnan([big.aic, big.bic]).all()
    calls = lambda: gb.anova(small, big), lambda: big.anova("lr"), big.pseudo_rsquared
    for call in (*calls, lambda: big.conf_int(method="profile")):
        with pytest.raises(ValueError, match=r"robust errors|no likelihood"):
            call()
    assert np.isfinite(gb.compare({"small": small, "big": big}, folds=3).table["cv_deviance"]).all()


def test_a_stratum_of_one_unit_is_named():
    rows = DATA[(DATA.stratum != 9) | (DATA.unit == 1)]
    with pytest.raises(gb.DataError, match=r"one sampling unit.*: 9\. Merge .* subset="):
        gb.fit("ill ~ x", rows, **DESIGN)


def test_a_design_with_too_few_degrees_of_freedom_says_so():
    with pytest.warns(gb.DataWarning, match="too few for"):
        fit = gb.fit("level ~ C(firm)", DATA, family="gaussian", **DESIGN)
    assert fit.pvalues.isna().all()
    assert np.isfinite(fit.bse).all()


def test_a_subset_is_those_rows():
    chosen = DATA.old.astype("boolean").mask(DATA.index < 5)
    fit = gb.fit("ill ~ g + scale(x)", DATA, subset=chosen & (DATA.g != "c"))
    alone = gb.fit("ill ~ g + scale(x)", DATA[5:].query("old and g != 'c'"))
    pd.testing.assert_frame_equal(fit.tidy(), alone.tidy())
    pd.testing.assert_series_equal(fit.fittedvalues, alone.fittedvalues)
    assert fit.n_dropped == alone.n_dropped > 0
    assert gb.fit("ill ~ x", DATA, subset=DATA.x > 0, missing="raise").n_dropped == 0
    assert gb.fit_path("ill ~ x", DATA, subset="old").nobs == DATA[DATA.old].x.count()


def test_multiway_clusters_are_vcovcls(tmp_path):
    fit = gb.fit("ill ~ g + x", DATA, cluster=["firm", "year"], cov_type="HC1")
    assert_allclose(fit.bse, R["clusters"]["two"], rtol=1e-6)
    fit.save(tmp_path / "model")
    assert words(gb.load(tmp_path / "model", data=DATA)) == words(fit)
    with pytest.warns(gb.DataWarning, match="'x' a negative variance"):
        three = gb.fit("ill ~ g + x", DATA, cluster=("firm", "year", "stratum"), cov_type="HC0")
    assert_allclose(three.bse, np.array(R["clusters"]["three"], float), rtol=1e-6)
    absorbed = gb.fit(
        "level ~ x",
        DATA,
        family="gaussian",
        absorb="year",
        cluster=["firm", "year"],
        cov_type="HC1",
    )
    assert absorbed.bse["x"] == pytest.approx(R["clusters"]["dummies"][1])


def test_a_list_is_one_way_if_it_has_one_name_or_a_label_for_each_row():
    expected = gb.fit("ill ~ x", DATA, cluster="firm").bse
    for cluster in (["firm"], DATA.firm.astype(str).tolist()):
        assert_allclose(gb.fit("ill ~ x", DATA, cluster=cluster).bse, expected)


@pytest.mark.filterwarnings("ignore:With only 4 clusters")
def test_a_negative_variance_is_not_passed_off_as_zero():
    with pytest.warns(gb.DataWarning, match="negative variance"):
        fit = gb.fit(
            "level ~ C(year) + C(unit)",
            DATA.dropna(),
            family="gaussian",
            cluster=["unit", "year"],
            cov_type="HC1",
        )
    assert_allclose(fit.bse, np.array(R["clusters"]["few"], float), rtol=1e-6)


@pytest.mark.parametrize("cluster", ["year", ["firm", "year"]])
def test_use_t_takes_the_clusters_less_one(cluster):
    plain, fit = (
        gb.fit("ill ~ g + x", DATA, cluster=cluster, cov_type="HC1", use_t=t) for t in (None, True)
    )
    assert "these conventional tests reject too often" in words(plain)
    assert "use_t" not in words(fit)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(plain.tvalues), 11))
    assert fit.wald_test("x = 0").df_denom == 11
    effects = fit.effects()
    assert_allclose(
        (effects.conf_high - effects.estimate) / effects.std_error, stats.t.isf(0.025, 11)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"use_t": True}, "is for robust errors"),
        ({"cluster": ["firm", "yaer"]}, "yaer"),
        ({"cluster": ["firm", "firm"]}, "different columns"),
        ({"subset": "stratum"}, "True or False"),
        ({"subset": np.zeros(len(DATA), bool)}, "no row"),
        (DESIGN | {"weights": "people"}, "only survey_weights"),
        (DESIGN | {"cov_type": "HC1"}, "follow from its design"),
        (DESIGN | {"cluster": ["unit", "firm"]}, "first-stage"),
        (DESIGN | {"survey_weights": -DATA.people}, "negative"),
        (DESIGN | {"firth": True}, "firth"),
    ],
)
def test_what_does_not_go_together_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit("ill ~ x", DATA, **options)
