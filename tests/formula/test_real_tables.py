"""Bands, lumps, gaps as levels and unseen levels, against columns that are made by hand."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf

import glmnet_bridge as gb


@pytest.fixture
def table():
    rng, n = np.random.default_rng(0), 600
    data = pd.DataFrame({"x": rng.normal(size=n), "age": rng.integers(18, 70, n)})
    data["g"] = rng.choice(list("abcde"), n, p=[0.4, 0.3, 0.26, 0.02, 0.02])
    data["t"] = rng.uniform(0.2, 2, n)
    data["y"] = rng.poisson(data.t * np.exp(0.3 * data.x + 0.4 * (data.g == "b")))
    return data


@pytest.fixture
def holed(table):
    return table.assign(x=table.x.mask(table.index % 5 == 0), g=table.g.mask(table.index % 7 == 0))


def poisson(formula, data, **options):
    return gb.fit(formula, data, family="poisson", **options)


def by_hand(formula, data):
    return smf.poisson(formula, data).fit(disp=0, tol=1e-12)


def reloaded(fit, folder):
    fit.save(folder / "fit.gb")
    return gb.load(folder / "fit.gb")


@pytest.mark.parametrize("right", [False, True])
def test_given_bands_are_those_of_pandas(table, right):
    fit = poisson(f"y ~ band(age, [25, 40], right={right})", table)
    cut = pd.cut(table.age, [-np.inf, 25, 40, np.inf], right=right)
    np.testing.assert_allclose(fit.params, by_hand("y ~ cut", table.assign(cut=cut)).params)
    assert fit.params.index[1].endswith("[T.>25 to 40]" if right else "[T.25 to <40]")
    assert fit.predict({"age": [-5, 200]}).tolist() == fit.predict({"age": [20, 50]}).tolist()


@pytest.mark.parametrize("right", [False, True])
def test_quantile_bands_are_equal_and_remembered(table, right, tmp_path):
    fit = poisson(f"y ~ band(x, 6, right={right})", table)
    expected = by_hand("y ~ cut", table.assign(cut=pd.qcut(table.x, 6)))
    np.testing.assert_allclose(fit.params, expected.params)
    assert max(map(len, fit.params.index)) < 50
    np.testing.assert_allclose(reloaded(fit, tmp_path).predict(table[:3]), expected.predict()[:3])


def test_ties_give_fewer_bands_and_no_empty_one(table):
    fit = poisson("y ~ band(z, 4)", table.assign(z=np.where(table.index < 540, 0, table.age)))
    assert list(fit.params.index) == ["Intercept", "band(z, 4)[T.>=10]"]


def test_bands_of_narrow_floats_and_dates(table):
    table["z"] = np.float32([0.1, 0.7, 0.9])[table.index % 3]
    fit = poisson("y ~ band(z, [0.7])", table)
    assert np.exp(fit.params.iloc[0]) == pytest.approx(table.y[::3].mean())
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(table.index, "D")
    fit = poisson("y ~ band(day, [pd.Timestamp('2020-01-11')])", table)
    assert fit.params.index[1].endswith("[T.>=2020-01-11]")
    assert np.exp(fit.params.iloc[0]) == pytest.approx(table.y[:10].mean())


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
@pytest.mark.parametrize("edge", ["'2020-01-11'", "pd.Timestamp('2020-01-11')"])
def test_the_edges_of_dates_may_be_text_and_are_in_local_time(table, zone, edge):
    table["day"] = pd.date_range("2020-01-01", periods=len(table), tz=zone)
    fit = poisson(f"y ~ band(day, [{edge}])", table)
    assert fit.params.index[1].endswith("[T.>=2020-01-11]")
    assert np.exp(fit.params.iloc[0]) == pytest.approx(table.y[:10].mean())


@pytest.mark.parametrize("scale", ["difference", "ratio"])
def test_a_slope_is_averaged_over_the_rows_that_have_a_value(holed, scale):
    holed["y"] = np.random.default_rng(1).poisson(np.exp(np.sin(2 * holed.x.fillna(0))))
    fit, given = poisson("y ~ s(x) + age", holed, missing="level"), holed.dropna(subset="x")
    below, above = (fit.predict(given.assign(x=given.x + h)).mean() for h in (-1e-6, 1e-6))
    expected = (above - below) / 2e-6 if scale == "difference" else (above / below) ** 5e5
    assert fit.effects("x", scale=scale)["estimate"].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("grades", [list("ABCD"), [10, 20, 30, 40]])
def test_gaps_add_no_grade_to_a_smooth_over_grades(table, grades):
    codes = np.where(table.index % 5 == 0, -1, table.index % 4)
    table["grade"] = pd.Categorical.from_codes(codes, grades, ordered=True)
    fit = poisson("y ~ s(grade)", table, missing="level")
    rating, overall = fit.relativities(), table.y[codes < 0].mean()
    assert rating.loc["grade"].index.tolist() == [*grades, "(missing)"]
    assert rating["relativity"].iloc[[0, -1]].prod() == pytest.approx(overall)
    assert fit.effects().index.tolist() == [*(f"grade[{k}]" for k in grades[1:]), "grade_missing"]
    assert fit.actual_expected("grade")["actual"].iloc[-1] == table.y[codes < 0].sum()
    assert fit.predict({"grade": [None]}).item() == pytest.approx(overall)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("band(g, 3)", "lump"),
        ("band(x, 1)", "at least 2"),
        ("band(x, 2.5)", "list of edges"),
        ("band(x, [3, 1])", "rising"),
        ("band(x, 10**9)", "limit"),
        ("lump(g, 5000)", "lower min_count"),
    ],
)
def test_bad_bands_and_lumps_are_named(table, term, message):
    with pytest.raises(ValueError, match=message):
        poisson(f"y ~ {term}", table)


@pytest.mark.parametrize("kind", ["text", "category", "integer"])
def test_rare_and_unseen_levels_are_pooled(table, kind, tmp_path):
    expected = by_hand("y ~ h", table.assign(h=table.g.replace({"d": "z", "e": "z"})))
    g = table.g.map(ord) if kind == "integer" else table.g.astype(kind.replace("text", "object"))
    fit = poisson("y ~ lump(g, min_count=18)", table.assign(g=g))
    np.testing.assert_allclose(fit.params, expected.params)
    assert fit.params.index[1].endswith("[T.98]" if kind == "integer" else "[T.b]")
    new = reloaded(fit, tmp_path).predict({"g": [7 if kind == "integer" else "new"]})
    assert new[0] == pytest.approx(table.y[table.g > "c"].mean())
    assert fit.effects().index[2:].tolist() == ["g[(other)]"]


def test_with_nothing_rare_a_new_level_is_unseen(table):
    with pytest.raises(gb.DataError, match=r"'new'.*unseen="):
        poisson("y ~ lump(g, 2)", table).predict({"g": ["new"]})


def test_partitions_and_frequencies_learn_the_same(table):
    formula = "y ~ band(x, 4) + lump(g, 30)"
    whole = poisson(formula, table)
    pd.testing.assert_series_equal(poisson(formula, dd.from_pandas(table, 3)).params, whole.params)
    counts = 1 + 3 * (table.g == "d") + (table.x > 1)
    repeated = poisson(formula, table.loc[table.index.repeat(counts)])
    pd.testing.assert_series_equal(
        poisson(formula, table, freq_weights=counts).params, repeated.params
    )


def test_the_names_stay_free(table):
    def lump(x):
        return x**2

    fit = gb.fit("y ~ band + lump(x)", table.rename(columns={"age": "band"}), family="poisson")
    assert list(fit.effects().index) == ["band", "x"]
    np.testing.assert_allclose(fit.params, by_hand("y ~ age + I(x**2)", table).params)


@pytest.mark.parametrize("library", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_gaps_as_levels_are_the_fit_by_hand(holed, library, tmp_path):
    fit = poisson("y ~ g + x", library(holed), missing="level")
    made = holed.fillna({"g": "z", "x": holed.x.median()}).assign(m=1 * holed.x.isna())
    expected = by_hand("y ~ g + x + m", made)
    np.testing.assert_allclose(fit.params, expected.params)
    assert list(fit.params.index[-3:]) == ["g[T.(missing)]", "x", "x_missing"]
    loaded = reloaded(fit, tmp_path)
    np.testing.assert_allclose(loaded.predict(library(holed)), expected.predict())
    assert loaded.predict({"g": [None], "x": [None]})[0] == pytest.approx(expected.predict()[0])
    np.testing.assert_allclose(loaded.with_data(holed).resid_response, expected.resid)
    assert "x_missing" in str(loaded.summary())
    assert "(missing)." in str(loaded.summary())


@pytest.mark.parametrize("dtype", ["Int64", "float32", "boolean", "date", "period", "category"])
@pytest.mark.parametrize("term", ["z", "C(z)"])
def test_gaps_of_any_type_have_their_own_mean(table, dtype, term):
    z = pd.Series(table.index % 2).mask(table.index % 5 == 0)
    if dtype in ("date", "period"):
        z = pd.Timestamp("2020-01-01") + pd.to_timedelta(31 * z, "D")
    z = z.dt.to_period("M") if dtype == "period" else z if dtype == "date" else z.astype(dtype)
    table["z"] = z
    fit = poisson(f"y ~ {term}", table, missing="level")
    expected = table.y.groupby(pd.factorize(z)[0]).transform("mean")
    np.testing.assert_allclose(fit.predict(table), expected)
    np.testing.assert_allclose(fit.predict(table[:1]), expected[:1])


def test_bands_ignore_the_filled_rows(holed):
    fit = poisson("y ~ band(x, 4)", holed, missing="level")
    expected = holed.y.groupby(pd.qcut(holed.x, 4).cat.codes).transform("mean")
    np.testing.assert_allclose(fit.predict(holed), expected)


def test_only_predictors_are_filled(holed):
    holed.loc[1, "y"], holed.loc[2, "t"] = np.nan, np.nan
    fit = poisson("y ~ x + age", holed, exposure="t", missing="level")
    assert fit.n_dropped == 2
    assert fit.predict({"x": [0], "age": [40], "t": [None]}).isna().all()
    with pytest.raises(gb.DataError, match="x_missing"):
        poisson("y ~ x", holed.assign(x_missing=1), missing="level")


def test_an_indicator_can_be_named(holed):
    fit = poisson("y ~ x + x_missing * age", holed, missing="level")
    made = holed.fillna({"x": holed.x.median()}).assign(m=1 * holed.x.isna())
    np.testing.assert_allclose(fit.predict(holed), by_hand("y ~ x + m * age", made).predict())


@pytest.mark.parametrize(
    "options",
    [
        {"formula": "y ~ s(x) + g"},
        {"hidden": 2},
        {"hurdle": "~ x"},
        {"formula": "y ~ x + (1 | age)"},
    ],
)
@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning")
def test_every_model_takes_filled_rows(holed, options, tmp_path):
    fit = poisson(**{"formula": "y ~ x + lump(g)"} | options, data=holed, missing="level")
    assert fit.nobs == 600
    assert "x_missing" in fit.effects().index
    np.testing.assert_allclose(reloaded(fit, tmp_path).predict(holed), fit.predict(), rtol=1e-6)
    gb.compare({"b": poisson("y ~ x", holed, missing="level"), "a": fit}, folds=2)


@pytest.mark.parametrize("ordered", [None, False, True])
def test_unseen_levels_can_pass(table, ordered):
    if ordered is not None:
        table["g"] = pd.Categorical(table.g, ordered=ordered)
    fit = poisson("y ~ x + C(g, Treatment('b'))", table, exposure="t")
    new = pd.DataFrame({"x": [1, None, 2, 3], "g": ["a", "a", "new", "c"], "t": [1, 2, 3, 4]})
    expected = fit.predict(new.replace({"g": {"new": "b"}}))
    with pytest.warns(gb.DataWarning, match="1 of 4 rows.*reference"):
        pd.testing.assert_series_equal(fit.predict(new, unseen="base"), expected)
    with pytest.warns(gb.DataWarning, match="1 of 4 rows.*NaN"):
        pd.testing.assert_series_equal(
            fit.predict(new, unseen="nan"), expected.mask(new.g == "new")
        )
    with pytest.warns(gb.DataWarning):
        assert fit.predict(new[2:3], unseen="nan").isna().all()
    with pytest.raises(gb.DataError, match="unseen="):
        fit.predict(new)


def test_an_absorbed_level_has_no_base(table):
    fit, new = poisson("y ~ x", table, absorb="g"), {"x": [0, 0], "g": ["new", "a"]}
    with pytest.warns(gb.DataWarning):
        assert fit.predict(new, unseen="nan").isna().tolist() == [True, False]
    with pytest.raises(gb.DataError, match="no base level"):
        fit.predict(new, unseen="base")


@pytest.mark.parametrize("how", ["name", "array", "offset", "term"])
def test_a_rate_is_the_mean_over_the_exposure(holed, how):
    given = {
        "name": {"exposure": "t"},
        "array": {"exposure": holed.t},
        "offset": {"offset": np.log(holed.t)},
    }
    fit = poisson("y ~ x" + " + offset(log(t))" * (how == "term"), holed, **given.get(how, {}))
    expected = (fit.predict() / holed.t).dropna()
    np.testing.assert_allclose(fit.predict(which="rate"), expected)
    np.testing.assert_allclose(fit.predict(holed[["x"]], which="rate").dropna(), expected)


def test_a_rate_needs_an_exposure(table):
    with pytest.raises(ValueError, match="needs a fit with exposure="):
        poisson("y ~ x", table).predict(which="rate")
    with pytest.raises(ValueError, match="identity link"):
        gb.fit("y ~ x", table, family="gaussian", offset="t").predict(which="rate")
