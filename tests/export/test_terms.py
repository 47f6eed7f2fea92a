"""Each kind of term, in real engines, against `predict`."""

import sqlite3
from itertools import product

import numpy as np
import pandas as pd
import pytest
from export_cases import (
    DIALECTS,
    ENGINES,
    NEW,
    ODD_NAME,
    TRAINING,
    check,
    exported,
    fitted,
    run_sql,
    with_gaps,
)
from numpy.testing import assert_allclose

import glmnet_bridge as gb

TERMS = [
    "x + k + g + flag + grade + C(age > 40)",
    f"Q({ODD_NAME!r}) * x",
    "0 + g:h + x:z:g + k:age",
    "g * grade * flag + g:grade:x",
    "C(g, Sum) * C(grade, Poly) + C(h, Helmert):x + C(k, Diff) + C(flag, Treatment(1))",
    "I(k / age) + I(age // k) + I(-age % 7) + I(k**2) + I(z**-1.5) + I(2**x) + I(z // 0.1)",
    "log(z) + sqrt(k) + exp(x) + log2(age) + log1p(years) + abs(x) + sin(x) + cos(x) + expm1(-z)",
    "tan(x / 9) + np.tanh(x) + np.arctan(9 * x) + np.arcsinh(x) + np.cbrt(x) + np.sign(x)",
    "np.floor(x) + np.ceil(z) + np.round(z) + round(years, 1) + x.astype(int) + age.round(-1)",
    "np.maximum(x, 0) + np.clip(z, 1, 3) + age.clip(upper=60) + np.minimum(age / (k - 1), 30)",
    "np.where(x > 0, log(x), 0) + np.select([k < 2, k < 5], [1, x], 3) + z.where(flag, 0)",
    "I((x > 0) & ~(k == 3) | flag) + I(g != 'a') + h.isin(['u', 'rare']) + age.between(30, 50)",
    "I(grade >= 'mid') + C(np.where(g.isin(['a', 'b']), g, 'rest')) + h.replace({'rare': 'u'})",
    "g.map(SCORES) + I(x > CUTOFF) + I(z - k.mean()) + I(age > age.median()) + I(x * np.log(2))",
    "pd.cut(z, [0, 1, 2.5, 4]) + np.digitize(age, [30, 50]) + np.interp(x, [-1, 0, 1], [0, 2, 3])",
    "pd.cut(k, [1, 3, 7], include_lowest=True, labels=['few', 'many']) + cbind(x, z)",
    "center(x) + scale(log(z)) + standardize(age, ddof=1):g",
    "bs(x, df=6) + bs(z, df=3, degree=1):g + bs(age, knots=[30, 50], degree=0)",
    "cr(x, df=4, constraints='center') + cc(z, df=4, constraints='center') + ns(scale(age), 4)",
    "poly(x, 12) + poly(z, 3, raw=True) + poly(age, 2):ns(years, 2)",
    "te(cr(x, df=3), bs(z, df=4, include_intercept=True), constraints='center')",
    "band(x, 5) + band(z, [1, 2.5]):g + band(age, [30, 50], right=True) + band(log(k), 3)",
    "lump(h, min_count=50) * x + lump(k, min_count=85) + lump(g, min_count=2)",
    "C(dose) + x",
    "I(dose * 3 > 2.1) + band(dose, [0.3]) + I(dose == 0.7):x + dose:z",
    "day + I(day > '2020-06-01') + band(day, 3) + np.minimum(day - pd.Timestamp('2020-03-01'), 99)",
    "s(x) + s(log(z), k=30) + s(age, period=24) + s(day) + g",
    "s(x, by=g) + g + s(z, by=years) + s(age, shape='increasing') + s(grade)",
    "s(x, z) + s(x) + flag + s(age, years, by=flag)",
    "x + offset(log(years)) + offset(z / 10)",
]


@pytest.mark.parametrize("terms", TERMS)
def test_terms(terms):
    check(fitted(f"y ~ {terms}"))


def test_a_model_without_variables_gives_its_one_mean():
    check(fitted("y ~ 1"), NEW[:1])


def test_gaps_as_levels():
    rows = with_gaps(TRAINING, ["x", "g", "k", "flag", "h", "age", "grade", "day"], 20)
    formula = "y ~ s(x) + g + C(k) + flag + lump(h, min_count=40) + band(age, 3) + grade + day + z"
    fit = fitted(formula, rows, missing="level")
    assert fit.predict(NEW[:1]).notna().all()
    check(fit)


def test_gaps_in_a_smooth_over_grades():
    check(fitted("y ~ s(grade) + z", with_gaps(TRAINING, ["grade"], 20), missing="level"))


def test_rows_outside_a_terms_domain_have_no_number_and_raise_no_error():
    fit = fitted("y ~ log(z) + sqrt(years) + I(1 / k) + exp(x) + np.maximum(log(age), 3) + sin(z)")
    rows = pd.concat([TRAINING[:1]] * 10, ignore_index=True)
    rows.loc[0, "z"], rows.loc[1, "z"], rows.loc[2, "z"], rows.loc[3, "years"] = 0, -1, np.inf, -1
    rows.loc[4, "k"], rows.loc[5, "x"], rows.loc[6, "age"] = 0, 1000, -5
    rows.loc[7, "x"], rows.loc[8, "age"] = -1000, 0
    check(fit, rows, least_share=0.3)


@pytest.mark.parametrize("dialect", sorted(set(DIALECTS) - {"sqlite"}))
def test_a_databases_nan_is_a_missing_value(dialect):
    rows = with_gaps(TRAINING, ["x"], 9)
    for missing in ("drop", "level"):
        fit = fitted("y ~ I(x > 0)", rows, missing=missing)
        query = f"(SELECT {fit.to_sql(dialect)} FROM (SELECT CAST('NaN' AS FLOAT8) AS x) AS row)"
        assert_allclose(run_sql(query, rows[:1], dialect), fit.predict(rows[:1]))


def test_sqlite_refuses_a_table_that_lacks_a_column():
    with pytest.raises(sqlite3.OperationalError, match="no such column: x"):
        run_sql(fitted("y ~ x").to_sql("sqlite"), NEW[["z"]], "sqlite")


def test_whole_logarithms_fall_in_the_right_band():
    rows = TRAINING.assign(k=10**TRAINING.k)
    check(fitted("y ~ C(np.floor(log10(k)))", rows), rows[:50])


def test_large_numbers_keep_their_digits():
    rows = TRAINING.assign(stamp=1.7e12 + 50 * TRAINING.x, year=1950 + TRAINING.age)
    check(fitted("y ~ stamp + year + I(year**2)", rows), rows[:50])


def test_durations():
    rows = TRAINING.assign(stay=TRAINING.day - TRAINING.day.min())
    check(fitted("y ~ stay + I(stay > 70) + I(stay > '200 days') + I(stay // 30)", rows), rows[:50])


def test_categories_that_are_numbers_or_blank():
    rows = TRAINING.assign(k=pd.Categorical(TRAINING.k), g=TRAINING.g.replace("a", ""))
    check(fitted("y ~ k + g", rows), rows[:50])


def test_long_identifiers_stay_apart_or_are_refused(tmp_path):
    rows = TRAINING.assign(k=TRAINING.k + 2**60)
    fit = fitted("y ~ C(k)", rows)
    check(fit, rows[:50], DIALECTS)
    with pytest.raises(gb.DataError, match=r"'k' has the level .* Fit it as text"):
        fit.to_onnx(tmp_path / "model.onnx")


def test_more_terms_than_a_database_allows_in_a_chain():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1300, 1101))).add_prefix("x")
    check(fitted("x0 ~ .", rows), rows[:3], ["sqlite"])


@pytest.mark.parametrize("term", ["log1p(x)", "expm1(x)", "np.arcsinh(x)", "np.tanh(x)"])
def test_functions_keep_their_digits_near_zero(term):
    fit = fitted(f"y ~ 0 + {term}", TRAINING.assign(x=TRAINING.years))
    rows = pd.DataFrame({"x": np.geomspace(1e-200, 0.9, 2000) * np.resize([1, -1], 2000)})
    for engine in ENGINES:
        assert_allclose(exported(fit, rows, engine), fit.predict(rows), rtol=1e-11, err_msg=engine)


def test_whole_cube_roots_fall_in_the_right_band():
    rows = TRAINING.assign(k=TRAINING.k**3)
    check(fitted("y ~ np.floor(np.cbrt(k))", rows), rows[:50])


def test_a_spline_of_skewed_values_keeps_its_digits_below_the_first_knot():
    rows = TRAINING.assign(z=TRAINING.z.mask(TRAINING.index == 0, 1e6))
    check(fitted("y ~ ns(z, 3)", rows), pd.DataFrame({"z": [-1, 0, 0.4, 0.5, 1]}))


def _nested(template, count):
    term = "z"
    for at in range(1, count):
        term = template.format(inner=term, at=at, edge=at / count * 4)
    return term


LONG_TERMS = {
    "select": "np.select([{}], {}, 9)".format(
        ", ".join(f"age < {at / 5}" for at in range(400)), [at % 7 for at in range(400)]
    ),
    "select of labels": "C(np.select([{}], {}, 'old'))".format(
        ", ".join(f"age < {at}" for at in range(20, 70)), [f"g{at % 4}" for at in range(50)]
    ),
    "where in else": _nested("np.where(z < {edge}, {at}, {inner})", 40),
    "where in then": _nested("{inner}.where(age != {at}, {at} / 9)", 40),
    "maximum": _nested("np.maximum({inner}, x / years - {edge})", 40),
    "sum": "I({})".format(_nested("{inner} - x + years", 50)),
    "sum in a condition": "I({} > 3)".format(_nested("{inner} + x", 40)),
    "product": "I({})".format(_nested("{inner} * years", 12)),
    "or": "I({})".format(" | ".join(f"(age == {at})" for at in range(0, 200, 2))),
}


@pytest.mark.parametrize("name", LONG_TERMS)
def test_long_terms_are_not_nested(name):
    check(fitted(f"y ~ {LONG_TERMS[name]}"))


@pytest.mark.parametrize(
    "terms",
    [
        "I(center(log(z))**2) + ns(sqrt(z), 3)",
        "I(0.5**z) + I(z**-2)",
        "x:z + exp(-z * z)",
        "s(z) + poly(x, 3) + x:g",
        "np.minimum(exp(z), 9) + I(x / z > 1) + I(x + z > 1) + I(x // z > 0) + I(x % z > 0.1)",
    ],
)
def test_no_value_aborts_a_query(terms):
    values = [-1, 0, 1100, -1100, 1e30, 1e-30, 1e-200, -1e-300, np.inf, -np.inf]
    fit, rows = fitted(f"y ~ {terms}"), pd.DataFrame(product(values, values), columns=["x", "z"])
    check(fit, rows.assign(g="b"), least_share=0.1)


def test_the_sign_of_a_zero_divisor_counts():
    rows = pd.DataFrame({"z": [-0.7, 0, 0.7, -2, 2]})
    for divisor in ("-z", "np.trunc(z)", "np.round(z / 2)", "np.sign(-z)"):
        check(fitted(f"y ~ I(1 / {divisor} > 0)", TRAINING.assign(z=3 * TRAINING.x)), rows)


def test_a_lump_of_single_precision_numbers_with_nothing_pooled():
    check(fitted("y ~ lump(dose, min_count=2)"))
