"""Under the log link, averages over a few groups carry the skewed interval of their variance."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb

N_GROUPS = 8
RNG = np.random.default_rng(3)
OWN = RNG.normal(size=N_GROUPS)
DATA = pd.DataFrame({"g": np.repeat(np.arange(N_GROUPS), 30), "x": np.tile([0, 1, 2], 80)})
DATA["kind"] = RNG.choice(list("abc"), len(DATA))
DATA["y"] = RNG.poisson(np.exp(6 + 0.3 * DATA.x + OWN[DATA.g]))
LIMITS = ["conf_low", "conf_high"]


@pytest.fixture(scope="module")
def fit():
    return gb.fit("y ~ x + kind + (1 | g)", DATA, family="poisson")


def test_with_precise_groups_the_interval_is_that_of_a_lognormal_mean():
    """Zou and Donner's interval for μ + σ² / 2 from a normal sample, here of the groups' logs."""
    flat = DATA.query("x == 0")
    logs = np.log(flat.groupby("g").y.mean())
    df = N_GROUPS - 1
    half_variances = logs.var() / 2 * df / stats.chi2.ppf([0.975, 0.025], df)
    of_variance = half_variances - logs.var(ddof=0) / 2
    margins = np.hypot(stats.t.ppf(0.975, df) * logs.sem(), of_variance)
    fit = gb.fit("y ~ x + (1 | g)", DATA, family="poisson")
    row = fit.effect_curve("x", [0]).iloc[0]
    assert_allclose(np.log(row[LIMITS] / row["estimate"]), margins * [-1, 1], rtol=0.03)


def test_an_effect_is_tested_as_its_coefficient_is(fit):
    table = fit.effects()
    names = ["x", "kind[T.b]", "kind[T.c]"]
    assert_allclose(table["statistic"], fit.tvalues[names], rtol=0.01)
    excludes_zero = table["conf_low"] * table["conf_high"] > 0
    assert excludes_zero.tolist() == (table["pvalue"] < 0.05).tolist()


def test_a_precise_slope_has_the_relative_interval_of_the_mean(fit):
    effect = fit.effects("x").iloc[0]
    mean = fit.effect_curve("x", [1]).iloc[0]
    assert_allclose(effect[LIMITS] / effect["estimate"], mean[LIMITS] / mean["estimate"], rtol=0.01)


def test_subgroups_settings_and_curves_agree(fit):
    table = fit.effects(values={"x": (0, 2)}, at={"kind": ["a", "c"]})
    curve = fit.effect_curve("x", [0, 2], reference=0, at={"kind": "c"})
    assert_allclose(curve[LIMITS], [[0, 0], table[LIMITS].iloc[1]])
    by_kind = fit.effects("x", by="kind")
    alone = fit.effects("x", data=DATA.query("kind == 'b'"))
    assert_allclose(by_kind[LIMITS].iloc[1], alone[LIMITS].iloc[0], rtol=1e-4)


def test_intervals_that_hold_together_are_wider(fit):
    pairs = fit.effects("kind", contrast="pairwise")
    tukey = fit.effects("kind", contrast="pairwise", correction="tukey")
    band = fit.effect_curve("x", simultaneous=True)
    for wide, narrow in [(tukey, pairs), (band, fit.effect_curve("x"))]:
        assert (wide["conf_low"] <= narrow["conf_low"]).all()
        assert (wide["conf_high"] >= narrow["conf_high"]).all()
    assert (tukey["conf_high"] > pairs["conf_high"]).all()


def test_an_averaged_prediction_has_the_interval_of_the_curve(fit):
    rows = pd.DataFrame({"x": [2, np.nan], "kind": "b"})
    limits = fit.get_prediction(rows, random="average").conf_int()
    assert_allclose(limits[0], fit.effect_curve("x", [2], at={"kind": "b"})[LIMITS].iloc[0])
    assert np.isnan(limits[1]).all()
