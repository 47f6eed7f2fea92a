"""What pooled results make of rows, against Rubin's rules applied by hand to the single fits."""

import sqlite3
from contextlib import closing

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from reporting_cases import DATA, IMPUTED, R
from scipy import stats
from scipy.special import expit, logit

import glmnet_bridge as gb

TABLES = [table.reset_index(drop=True) for table in IMPUTED]
NEW = DATA[120:]
LIMITS = ["conf_low", "conf_high"]


def pooled_fit(formula="y ~ g + age + smoke", **options):
    return gb.pool([gb.fit(formula, table, **options) for table in TABLES])


@pytest.fixture(scope="module")
def pooled():
    return pooled_fit()


def by_hand(estimates, errors, complete_df=None):
    """Return the estimate, its standard error and half the width of its interval."""
    between = 7 / 6 * np.var(estimates, axis=0, ddof=1)
    total = np.mean(np.square(errors), axis=0) + between
    df = 5 / (between / total) ** 2
    if complete_df is not None:
        observed = (complete_df + 1) / (complete_df + 3) * complete_df * (1 - between / total)
        df = df * observed / (df + observed)
    return np.mean(estimates, axis=0), np.sqrt(total), np.sqrt(total) * stats.t.isf(0.025, df)


def upper_limit(tables, column):
    estimates = np.array([table[column] for table in tables])
    errors = (np.array([table["conf_high"] for table in tables]) - estimates) / stats.norm.isf(
        0.025
    )
    return by_hand(estimates, errors)[2]


def test_t_test(pooled):
    assert_allclose(pooled.t_test(np.eye(5)).pvalue, R["pooled_pvalues"], rtol=1e-6)
    tests = [fit.t_test("g[T.b] - g[T.c] = 1") for fit in pooled.fits]
    estimate, error, margin = by_hand([t.effect for t in tests], [t.sd for t in tests], 115)
    test = pooled.t_test("g[T.b] - g[T.c] = 1")
    assert_allclose(test.conf_int()[0], np.r_[estimate - margin, estimate + margin])
    assert_allclose(test.tvalue, (estimate - 1) / error)


def test_a_term_in_an_interaction_has_a_type_two_test():
    with pytest.warns(gb.DataWarning, match="same estimates"):
        pooled = gb.pool([gb.fit("age ~ g * smoke", DATA, family="gaussian")] * 2)
    assert_allclose(pooled.anova()["statistic"], pooled.fits[0].anova()["statistic"])


def test_get_prediction(pooled):
    singles = [fit.get_prediction(NEW) for fit in pooled.fits]
    mean, error, margin = by_hand([p.predicted for p in singles], [p.se for p in singles], 115)
    table = pooled.get_prediction(NEW).summary_frame()
    assert_allclose(table["mean"], pooled.predict(NEW))
    assert_allclose(table["mean_se"], error)
    assert_allclose(table["mean_ci_upper"], expit(logit(mean) + margin / (mean * (1 - mean))))


def test_pooled_probabilities_of_classes_add_up():
    pooled = pooled_fit("g ~ age", family="multinomial")
    prediction = pooled.get_prediction(NEW)
    assert_allclose(prediction.predicted_mean, pooled.predict(NEW))
    assert 0 < prediction.conf_int().min() < prediction.conf_int().max() < 1


@pytest.mark.filterwarnings("ignore:Each imputation gave")
@pytest.mark.parametrize("formula", ["y ~ g + age + smoke", "y ~ ns(age, 2) + (1 | g)"])
def test_new_rows_score_the_pooled_predictions(formula):
    pooled = pooled_fit(formula)
    new = NEW[NEW.age.between(35, 65)]
    risks = pooled.predict(new)
    deviance = -2 * stats.bernoulli.logpmf(new.y, risks).mean()
    measures = pooled.validate(new, bootstrap=20)["estimate"]
    assert_allclose(measures[["deviance", "brier"]], [deviance, np.mean((new.y - risks) ** 2)])
    assert_allclose(pooled.actual_expected("sex", new)["expected"], risks.groupby(new.sex).sum())
    comparison = gb.compare({"null": gb.fit("y ~ 1", DATA[:120]), "pooled": pooled}, test=new)
    assert comparison.table.loc["pooled", "cv_deviance"] == pytest.approx(deviance)


def test_optimism_is_corrected_in_each_imputation(pooled):
    tables = [fit.validate(bootstrap=10).loc[["auc", "calibration_slope"]] for fit in pooled.fits]
    table = pooled.validate(bootstrap=10).loc[["auc", "calibration_slope"]]
    assert_frame_equal(table.drop(columns=LIMITS), sum(tables).drop(columns=LIMITS) / 6)
    assert_allclose(table["conf_high"], table["estimate"] + upper_limit(tables, "estimate"))


def test_actual_expected_averages_the_totals(pooled):
    tables = [fit.actual_expected("g") for fit in pooled.fits]
    table = pooled.actual_expected("g")
    assert_allclose(table.iloc[:, :3], sum(tables).iloc[:, :3] / 6)
    assert_allclose(table["conf_high"], table["ratio"] + upper_limit(tables, "ratio"))


def test_imputations_share_their_bands(pooled):
    table = pooled.actual_expected("age", bins=4)
    assert_allclose(table["exposure"], 30, atol=1.5)
    assert table["actual"].sum() == pytest.approx(TABLES[0].y.sum())
    assert table.notna().all(axis=None)


def test_compare_pools_each_imputations_cross_validation(pooled):
    small = pooled_fit("y ~ age")
    pairs = zip(small.fits, pooled.fits, strict=True)
    tables = [gb.compare({"small": a, "big": b}).table.loc["big"] for a, b in pairs]
    comparison = gb.compare({"small": small, "big": pooled})
    row = comparison.table.loc["big"]
    assert row["difference"] == pytest.approx(np.mean([table["difference"] for table in tables]))
    assert row["conf_high"] == pytest.approx(row["difference"] + upper_limit(tables, "difference"))
    assert "Rubin" in repr(comparison)
    with pytest.raises(gb.DataError, match="different numbers of imputations"):
        gb.compare({"small": gb.pool(small.fits[:3]), "big": pooled})


def test_a_model_of_complete_variables_needs_no_pooling(pooled):
    table = gb.compare({"smoke": gb.fit("y ~ smoke", TABLES[0]), "all": pooled}).table
    assert table.loc["all", "conf_low"] < table.loc["all", "conf_high"]


def test_saved_results_open_whole(pooled, tmp_path):
    pooled.save(tmp_path / "pooled.gb")
    loaded = gb.load(tmp_path / "pooled.gb")
    assert loaded.summary().as_text() == pooled.summary().as_text()
    assert_frame_equal(loaded.validate(NEW, 5), pooled.validate(NEW, 5))
    assert_frame_equal(loaded.means("g"), pooled.means("g"))
    assert_frame_equal(gb.load(tmp_path / "pooled.gb", data=TABLES).effects(), pooled.effects())
    with pytest.raises(ValueError, match="6 tables"):
        loaded.with_data(TABLES[0])


def test_exports_are_the_average(pooled, tmp_path):
    with closing(sqlite3.connect(":memory:")) as database:
        NEW.to_sql("people", database)
        query = f"SELECT {pooled.to_sql('sqlite')} AS risk FROM people"
        assert_allclose(pd.read_sql(query, database)["risk"], pooled.predict(NEW))
    pooled.to_onnx(tmp_path / "pooled.onnx")
    inputs = {"g": NEW.g.tolist(), "age": NEW.age.to_numpy(), "smoke": NEW.smoke.to_numpy(float)}
    (risks,) = onnxruntime.InferenceSession(tmp_path / "pooled.onnx").run(["mean"], inputs)
    assert_allclose(risks, pooled.predict(NEW))
