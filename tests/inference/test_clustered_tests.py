"""Tests and intervals that rest on few clusters, on several clusterings or on a survey's units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.inference.tests.hypotheses import rao_scott

SURVEY = {"cluster": "unit", "survey_weights": "weight", "survey_strata": "stratum"}
TWO_WAY = {"cluster": ["unit", "period"]}


def draw(seed, count=30, size=12):
    rng, unit = np.random.default_rng(seed), np.repeat(np.arange(count), size)
    rows = pd.DataFrame(rng.normal(size=(len(unit), 3)), columns=list("xzv"))
    level, shared = rng.normal(size=(2, count))[:, unit]
    latent = rows.x / 2 + rng.logistic(size=len(unit))
    rows = rows.assign(y=latent > 0, grade=np.digitize(latent, [-1, 0, 1]), level=level)
    rows = rows.assign(amount=shared + rng.normal(size=len(unit)), arm=unit % 2)
    return rows.assign(unit=unit, stratum=unit // 2, period=rows.index % size, weight=1.0)


def test_rao_and_scotts_test_is_f_when_the_design_effects_are_equal():
    found = rao_scott("", 12.0, 2 * np.eye(3), 10)
    assert found.pvalue == pytest.approx(stats.f.sf(2, 3, 30))
    assert rao_scott("", 12.0, np.diag([2.0, -1]), 10).pvalue == pytest.approx(stats.f.sf(6, 1, 10))


@pytest.mark.parametrize("design", [SURVEY, TWO_WAY])
def test_score_tests_keep_their_size(design):
    def pvalues(rows):
        plain = gb.fit("y ~ x + z + v", rows, **design)
        ordinal = gb.fit("grade ~ x + z + v", rows, family="ordinal", **design)
        return plain.nonlinearity_test().pvalue, ordinal.proportional_odds_test().pvalue

    found = np.array([pvalues(draw(seed)) for seed in range(60)])
    assert (found > 0).all()
    assert (np.sum(found < 0.05, axis=0) <= stats.binom.ppf(0.99, 60, 0.05)).all()


@pytest.mark.parametrize("design", [SURVEY, TWO_WAY])
def test_score_tests_keep_their_power(design):
    rows = draw(0, size=30).eval("amount = amount + x * z")
    fit = gb.fit("amount ~ x + z + v", rows, family="gaussian", **design)
    assert fit.interactions().index[0] == ("x", "z")
    assert fit.interactions()["pvalue"].iloc[0] < 0.001


def test_a_survey_of_a_line_needs_no_more_knots():
    assert "too small for" not in gb.fit("y ~ s(x)", draw(2), **SURVEY).summary().as_text()


def test_a_smooth_that_varies_between_clusters_is_pointed_out():
    def fit(seed):
        return gb.fit("amount ~ s(level) + s(x)", draw(seed), family="gaussian", cluster="unit")

    assert "variance of 's(level)'. Smooth" in " ".join(fit(0).summary().as_text().split())
    assert np.median([fit(seed).smooths["pvalue"].iloc[0] for seed in range(20)]) > 0.1


def test_effects_of_a_mixed_model_have_satterthwaites_degrees_of_freedom():
    rows = draw(0, count=6)
    fit = gb.fit("amount ~ arm + (1 | unit)", rows, family="gaussian")
    means = rows.groupby("unit")["amount"].mean()
    expected = stats.ttest_ind(means[1::2], means[::2])
    found = fit.effects().loc["arm", ["pvalue", "conf_low", "conf_high"]]
    assert_allclose(found, [expected.pvalue, *expected.confidence_interval()], rtol=1e-3)


def test_subgroups_effects_allow_for_a_random_slopes_variance():
    rows = draw(0).eval("amount = amount + level * x")
    fit = gb.fit("amount ~ x + z + (x | unit)", rows, family="gaussian")
    assert np.allclose(fit.effects("z", by="arm", data=rows)["std_error"], fit.bse["z"])
    assert np.allclose(fit.effects("x", by="arm", data=rows)["std_error"], fit.bse["x"])


def test_pooled_effects_of_mixed_models_have_the_pooled_coefficients_limits():
    fits = [gb.fit("amount ~ x + (1 | unit)", draw(k, 6), family="gaussian") for k in range(3)]
    limits, pooled = ["conf_low", "conf_high"], gb.pool(fits)
    assert_allclose(pooled.effects().loc["x", limits], pooled.tidy().loc["x", limits], rtol=1e-6)
