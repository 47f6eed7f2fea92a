"""Conditional logistic regression, against R's clogit and against sums over every subset."""

import itertools
import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmnet_bridge as gb

FIXTURES = Path(__file__).parents[1] / "fixtures"
R = json.loads((FIXTURES / "matched.json").read_text())
DATA = pd.read_csv(FIXTURES / "matched.csv")
EVENTS = DATA.groupby("set").y.transform("sum")
FULL = "y ~ g + x + strata(set)"


@pytest.fixture(scope="module")
def fit():
    return gb.fit(FULL, DATA)


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("full", FULL, {}),
        ("full", FULL, {"method": "lbfgs"}),
        ("full", "y ~ . - o - set + strata(set)", {}),
        ("offset", "y ~ x + offset(o) + strata(set)", {}),
    ],
)
def test_it_is_rs_exact_fit(case, formula, options, tmp_path):
    gb.fit(formula, DATA, **options).save(tmp_path / "fit.gb")
    fit, r = gb.load(tmp_path / "fit.gb"), R[case]
    np.testing.assert_allclose(fit.params, r["params"], rtol=1e-6)
    np.testing.assert_allclose(fit.bse, r["bse"], rtol=1e-6)
    assert (fit.llf, fit.llnull) == pytest.approx((r["llf"], r["llnull"]))
    assert fit.aic == pytest.approx(2 * len(fit.params) - 2 * r["llf"])


def test_uninformative_sets_are_counted(fit):
    count = (DATA.groupby("set").y.nunique() == 1).sum()
    assert (fit.n_sets, fit.n_uninformative) == (102, count)
    assert f"{count} of the sets" in str(fit.summary())


def test_likelihood_ratios(fit):
    statistic = 2 * (R["full"]["llf"] - R["less"]["llf"])
    assert fit.anova().loc["g", "statistic"] == pytest.approx(statistic)
    less = gb.fit("y ~ x + strata(set)", DATA)
    assert gb.anova(less, fit)["pvalue"].iloc[1] == pytest.approx(stats.chi2.sf(statistic, 2))
    with pytest.raises(ValueError, match="same sets"):
        gb.anova(gb.fit("y ~ x", DATA), fit)
    for limit in fit.conf_int(cols="x", method="profile").iloc[0]:
        held = gb.fit("y ~ g + strata(set)", DATA, offset=limit * DATA.x)
        assert 2 * (fit.llf - held.llf) == pytest.approx(stats.chi2.isf(0.05, 1), abs=1e-4)


def test_single_events_have_rs_robust_errors_and_chances():
    single = DATA[EVENTS == 1]
    fit, count = gb.fit(FULL, single, cluster="set", cov_type="HC0"), single.set.nunique()
    np.testing.assert_allclose(fit.bse * (1 - 1 / count) ** 0.5, R["robust"]["bse"], rtol=1e-6)
    np.testing.assert_allclose(fit.fittedvalues, R["fitted"], rtol=1e-6)
    new = single.drop(columns="y").assign(set=single.set + 1000)
    np.testing.assert_allclose(fit.predict(new), R["fitted"], rtol=1e-6)
    new.loc[new.index[0], "x"] = np.nan
    assert (fit.predict(new).isna() == (new.set == new.set.iloc[0])).all()


def test_chances_are_sums_over_subsets(fit):
    eta, chances = fit.predict(DATA[["x", "g"]], which="linear"), fit.predict()
    for _, rows in DATA[DATA.set.between(60, 80)].groupby("set"):
        subsets = np.array(
            [s for s in itertools.product([0, 1], repeat=len(rows)) if sum(s) == rows.y.sum()]
        )
        odds = np.exp(subsets @ eta[rows.index].to_numpy())
        np.testing.assert_allclose(chances[rows.index], odds @ subsets / odds.sum(), atol=1e-12)


def test_a_large_table_is_fishers_conditional_estimate():
    counts = [[900, 300], [500, 1300]]
    rows = pd.DataFrame({"y": [1, 1, 0, 0], "x": [1, 0, 1, 0], "set": [1, 1, 1, 1]})
    rows = pd.concat([rows.loc[rows.index.repeat(np.ravel(counts))], rows[:1].assign(set=2)])
    expected = stats.contingency.odds_ratio(counts, kind="conditional").statistic
    assert np.exp(gb.fit("y ~ x + strata(set)", rows).params["x"]) == pytest.approx(expected)


def test_many_pairs_give_the_ratio_of_the_discordant():
    rng, n = np.random.default_rng(0), 60_000
    case, control = rng.random((2, n)) < [[0.5], [0.3]]
    rows = {
        "y": np.repeat([1, 0], n),
        "x": 1 * np.r_[case, control],
        "pair": np.tile(np.arange(n), 2),
    }
    fit, ups, downs = gb.fit("y ~ x + strata(pair)", rows), sum(case > control), sum(case < control)
    assert fit.params["x"] == pytest.approx(np.log(ups / downs))
    assert fit.bse["x"] == pytest.approx(np.sqrt(1 / ups + 1 / downs))


def test_what_was_matched_on_is_aliased(fit):
    with pytest.warns(gb.AliasingWarning, match="matching"):
        wider = gb.fit(f"{FULL} + age", DATA.assign(age=DATA.set / 7))
    np.testing.assert_allclose(wider.params, [*fit.params, np.nan])


def test_separation_is_named():
    marked = DATA.assign(z=1 * ((DATA.y == 1) & (DATA.set % 9 == 0)))
    with pytest.warns(gb.SeparationWarning, match="'z'"):
        fit = gb.fit("y ~ x + z + strata(set)", marked)
    rest = gb.fit("y ~ x + strata(set)", DATA[DATA.set % 9 > 0])
    np.testing.assert_allclose(fit.params, [rest.params["x"], np.inf], rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FULL, {"family": "poisson"}, "absorb="),
        (FULL, {"link": "probit"}, "absorb="),
        (FULL, {"weights": "o"}, "weights="),
        (FULL, {"firth": True}, "firth"),
        (FULL, {"cov_type": "HC1"}, "cluster="),
        (FULL, {"cluster": "g"}, "within one group"),
        (FULL, {"absorb": "g"}, "absorb="),
        (FULL, {"data": dd.from_pandas(DATA, 2)}, "memory|compute"),
        ("o ~ x + strata(set)", {}, "two values"),
        ("y ~ x * strata(set)", {}, "term of its own"),
        ("y ~ x + strata(set + 1)", {}, "names of columns"),
        ("y ~ strata(set)", {}, "nothing to estimate"),
        ("y ~ x + strata(set, z)", {"data": DATA.assign(z=DATA.y)}, "No set"),
    ],
)
def test_what_does_not_suit_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, **{"data": DATA} | options)


def test_risks_are_refused(fit):
    for ask in (fit.effects, fit.get_prediction, fit.get_influence, fit.validate):
        with pytest.raises(ValueError, match=r"strata\(set\)"):
            ask()
    with pytest.raises(ValueError, match=r"same strata\(\)"):
        gb.compare({"a": fit, "b": gb.fit("y ~ x", DATA)})
