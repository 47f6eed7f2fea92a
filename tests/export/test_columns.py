"""Columns as databases hold them: types, collations, padding, dates and time zones."""

import numpy as np
import pandas as pd
import pytest
from export_cases import DIALECTS, ENGINES, POSTGRES, TRAINING, check, exported, fitted, predicted
from numpy.testing import assert_allclose

import glmnet_bridge as gb

GENES = TRAINING.assign(g=TRAINING.g.map({"a": "aa", "b": "Aa", "c": "AA", "d": "aa "}))
only_sqlite = pytest.mark.skipif(bool(POSTGRES), reason="needs SQLite")
only_postgres = pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")


@pytest.mark.parametrize("terms", ["g", "I(g == 'aa')", "x + (1 | g)", "lump(g, min_count=150)"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_levels_stay_apart_under_any_collation(dialect, terms):
    fit, rows = fitted(f"y ~ {terms}", GENES), GENES[:40].copy()
    rows.loc[:2, "g"] = ["aA", "AA ", "áa"]
    collations = {
        "duckdb": ["NOCASE", "NOACCENT"],
        "sqlite": ["NOCASE", "RTRIM"],
        "postgres": ["pg_temp.nocase"],
    }
    for collation in collations[dialect]:
        found = exported(fit, rows, dialect, {"g": f"TEXT COLLATE {collation}"})
        assert_allclose(found, predicted(fit, rows), rtol=1e-9)


@only_postgres
@pytest.mark.parametrize("terms", ["firm", "x + (1 | firm)", "I(firm == firm_one)"])
@pytest.mark.parametrize("width", [0, 5])
def test_a_char_column_matches_levels_with_or_without_its_padding(terms, width):
    rows = TRAINING.assign(firm=TRAINING.firm.str.ljust(width))
    fit = fitted(f"y ~ {terms}".replace("firm_one", repr("f1".ljust(width))), rows)
    found = exported(fit, rows, "postgres", {"firm": "char(5)"})
    assert_allclose(found, fit.predict(rows), rtol=1e-9)


@only_postgres
def test_the_expression_can_define_a_generated_column():
    import psycopg

    rows = TRAINING.assign(firm=TRAINING.firm.str.ljust(5))
    fit = fitted("y ~ band(z, [0.7, 2.1]) + I(z ** x) + flag + day + firm", rows)
    columns = "x float8, z real, flag boolean, day timestamp, firm char(5)"
    with psycopg.connect(POSTGRES) as database:
        generated = f"mean float8 GENERATED ALWAYS AS ({fit.to_sql('postgres')}) STORED"
        database.execute(f"CREATE TEMP TABLE t ({columns}, {generated})")
        insert = "INSERT INTO t VALUES (0, 0.7, TRUE, '2020-03-01', 'f1') RETURNING mean"
        found = database.execute(insert).fetchone()
    row = {"x": [0], "z": np.float32([0.7]), "flag": [True], "day": ["2020-03-01"]}
    assert_allclose(found, fit.predict(row | {"firm": ["f1   "]}), rtol=1e-9)


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata", "UTC-04:00", None])
@pytest.mark.parametrize(
    "term",
    [
        "I(day > '2020-06-01')",
        "I(day - pd.Timestamp('2020-06-01'))",
        "day.between('2020-03-08 06:00', '2020-11-01')",
        "day.isin(['2020-01-02', '2020-01-03 06:00', '2020-01-04'])",
        "band(day, ['2020-06-01'])",
        "pd.cut(day, pd.to_datetime(['2019-01-01', '2020-06-01', '2022-01-01']))",
        "np.maximum(day, pd.Timestamp('2020-06-01'))",
    ],
)
def test_a_date_in_a_term_is_in_the_time_zone_of_its_column(term, zone, tmp_path):
    days = pd.date_range("2020-01-01", periods=2000, freq="6h").tz_localize(zone)
    rows = pd.DataFrame({"day": days, "y": np.sin(np.arange(2000))})
    fitted(f"y ~ {term}", rows).save(tmp_path / "model.gb")
    check(gb.load(tmp_path / "model.gb"), rows)


def test_a_time_zone_without_a_name_is_refused_only_where_it_matters():
    rows = TRAINING.assign(day=TRAINING.day.dt.tz_localize("dateutil/Europe/Paris"))
    check(fitted("y ~ day + band(day, 3)", rows), rows[:50])
    with pytest.raises(gb.FormulaError, match=r"its time zone, .* has no standard name"):
        fitted("y ~ I(day > '2020-06-01')", rows).to_sql()


def test_times_keep_their_microseconds():
    rng = np.random.default_rng(0)
    start = pd.Timestamp("2020-06-01") + pd.to_timedelta(rng.integers(0, 10**11, 200), "us")
    stay = pd.Timedelta("2h") + pd.to_timedelta(rng.choice([-1, 0, 1], 200), "us")
    rows = TRAINING[:200].assign(start=start, end=start + stay)
    check(fitted("y ~ I(end - start >= '2h')", rows), rows)
    rows = rows.assign(day=pd.Timestamp("2020-06-01") + stay)
    check(fitted("y ~ I(day > '2020-06-01 02:00') + I(day < '2020-06-01 02:00')", rows), rows)


@only_sqlite
@pytest.mark.parametrize("missing", ["drop", "level"])
def test_sqlite_gives_no_number_for_an_unreadable_date(missing):
    rows = TRAINING.assign(day=TRAINING.day.mask(TRAINING.index < 30))
    fit = fitted("y ~ band(day, 3)", rows, missing=missing)
    unreadable = ["n/a", "01/06/2020", "now", "12:30", "2020-02-30", "2020-06-01 25:00", "2459000"]
    assert np.isnan(exported(fit, pd.DataFrame({"day": unreadable}), "sqlite")).all()
    written = ["", None, "2020-01-05", "2021-01-05T10:00", "2020-08-01 23:59:59.9999-04:00"]
    dates = pd.to_datetime(written, format="ISO8601", utc=True).tz_localize(None)
    found = exported(fit, pd.DataFrame({"day": written}), "sqlite")
    assert_allclose(found, predicted(fit, pd.DataFrame({"day": dates})), rtol=1e-9)


@pytest.mark.parametrize("terms", ["k", "C(k)", "lump(k, min_count=85)", "x + (1 | k)", "I(k > 2)"])
@pytest.mark.parametrize("dialect", DIALECTS)
def test_numbers_stored_as_text(dialect, terms):
    fit = fitted(f"y ~ {terms}")
    rows = pd.DataFrame({"k": ["1", "1.0", "2.0", "03", "4e0", " 5", "1.5", "10"], "x": 0.5})
    expected = predicted(fit, rows.astype(float))
    assert_allclose(exported(fit, rows, dialect), expected, rtol=1e-9)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_flag_stored_as_a_number_is_not_rounded(engine):
    fit, rows = fitted("y ~ flag"), pd.DataFrame({"flag": [0, 1, 0.6, 2, 1e30, np.nan]})
    assert_allclose(exported(fit, rows, engine), predicted(fit, rows), rtol=1e-9)


@pytest.mark.parametrize("dialect", sorted(set(DIALECTS) - {"sqlite"}))
@pytest.mark.parametrize(
    "terms", ["C(dose)", "x + (1 | dose)", "band(dose * 10, [3, 7])", "I(dose + z + dose >= 2.1)"]
)
def test_a_real_column_is_compared_in_single_precision(dialect, terms):
    rows = TRAINING.assign(dose=TRAINING.dose.astype(float).round(1))
    fit = fitted(f"y ~ {terms}", rows.assign(y=rows.y + 5 * rows.dose))
    check(fit, rows.astype({"dose": "float32", "z": "float32"}), [dialect])
