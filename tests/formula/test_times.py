"""Dates, periods and durations in a term."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.formula.other_rows import model_frame
from glmnet_bridge.formula.scenarios import Scenario

N = np.array([0, 3, 10, 45, 91, 400, 30, 7])
START = pd.Timestamp("2020-01-01")
ROWS = pd.DataFrame({"y": np.sin(N), "n": N, "even": N % 2 == 0, "stay": pd.to_timedelta(N, "D")})
ROWS["day"] = START + ROWS.stay
ROWS["local"] = ROWS.day.dt.tz_localize("Asia/Tokyo")
ROWS["term"] = ROWS.day.dt.to_period("Q-MAR")
NAMES = {"start": START, "smaller": np.minimum, "spring": pd.Period("2021Q1", "Q-MAR")}


@pytest.fixture
def column(build):
    def column(term, data=ROWS, **names):
        return build(f"y ~ {term}", data, "numeric", NAMES | names).design.to_dense()[:, -1]

    return column


@pytest.mark.parametrize("unit", ["s", "ns"])
@pytest.mark.parametrize(
    "term",
    [
        "I({} / 365.25)",
        "I({} * 10**6 > 5e6)",
        "I({} + even)",
        "I({}.values > 7)",
        "smaller({}, 30)",
        "np.where(even, {}, 5)",
        "np.select([even], [{}], 3)",
        "np.max([{}, n / 2 + 5], axis=0)",
        "np.searchsorted([5, 50], {})",
        "np.isin({}, range(5))",
        "np.sign({})",
        "np.log1p({})",
        "round({} / 7)",
        "pd.cut({}, [-1, 5, 50, 500])",
        "I({}.where(even, 5))",
        "I({}.replace(0, 0.5))",
        "I({}.clip(1, 30).astype(int))",
        "cbind(n, {})",
        "np.c_[n, {}]",
    ],
)
def test_a_number_that_meets_a_duration_is_days(column, term, unit):
    data = ROWS.assign(stay=ROWS.stay.dt.as_unit(unit))
    for duration in ("stay", "(day - start)", "(local - start)"):
        assert_allclose(column(term.format(duration), data), column(term.format("n")), rtol=1e-14)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("np.maximum(stay, 5).dt.days", np.maximum(N, 5)),
        ("I((day + stay / 2).dt.month)", (ROWS.day + ROWS.stay / 2).dt.month),
        ("I(day + stay * 2 - start)", 3 * N),
        ("np.interp(day, [start, start + pd.Timedelta(days=8)], [0, 8])", np.minimum(N, 8)),
        ("I(np.maximum(local, '2020-01-11') - start)", np.maximum(N, 10)),
        ("day.map({'2020-01-04': 2.0}).fillna(0)", 2 * (N == 3)),
        ("I(day.dt.date == '2020-01-04')", N == 3),
        ("I(term == spring)", N == 91),
        ("term.isin(['2021Q1'])", N == 91),
        ("I(term > start)", N >= 91),
        ("np.maximum(term, spring).dt.quarter", np.where(N == 400, 4, 1)),
        ("I(term - term.min())", (ROWS.term.dt.start_time - START).dt.days),
        ("bs(stay, knots=pd.to_timedelta([5], 'D'), degree=1)", np.maximum(N - 5, 0) / 395),
    ],
)
def test_times_of_different_types_meet(column, term, expected):
    assert_allclose(column(term), expected, rtol=1e-14, atol=1e-16)


@pytest.mark.parametrize("term", ["{}.isin(chosen)", "np.isin({}, chosen)"])
@pytest.mark.parametrize(
    "hold",
    [list, set, np.array, pd.Series, pd.Index, pd.Categorical, dict.fromkeys, iter],
)
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("day", ["2020-04-01"]),
        ("local", [datetime.date(2020, 4, 1)]),
        ("local", [pd.Timestamp("2020-03-31 15:00", tz="UTC")]),
        ("stay", [91]),
        ("stay", ["91 days"]),
        ("stay", [datetime.timedelta(days=91)]),
        ("term", ["2021Q1"]),
        ("term", [NAMES["spring"]]),
    ],
)
def test_membership_whatever_holds_the_values(column, term, hold, name, values):
    assert_array_equal(column(term.format(name), chosen=hold(values)), N == 91)


@pytest.mark.parametrize("hold", [pl.Series, pa.array, lambda values: pa.chunked_array([values])])
def test_membership_among_another_librarys_values(column, hold):
    assert_array_equal(column("local.isin(on)", on=hold([datetime.date(2020, 1, 4), None])), N == 3)
    assert_array_equal(column("stay.isin(on)", on=hold([datetime.timedelta(days=3)])), N == 3)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("I(day == 'soon')", "pd.to_datetime"),
        ("day.isin(['13/01/2020', '04/01/2020'])", "dayfirst"),
        ("I(local == day)", "time zone Asia/Tokyo"),
        ("day.isin([spring])", "to_period"),
        ("I(term == pd.Period('2020-04', 'M'))", "asfreq"),
        ("I(day == stay)", "duration"),
        ("I(n > start)", "a number meets a date"),
        ("I(day + 30 == '2020-01-31')", "with text"),
    ],
)
def test_what_could_match_nothing_is_refused(column, term, words):
    with pytest.raises(gb.FormulaError, match=words):
        column(term)


def test_periods_are_levels_in_their_own_calendar(reloaded):
    fit = gb.fit("y ~ C(term, Treatment('2021Q1'))", ROWS, family="gaussian")
    means = ROWS.y.groupby(ROWS.term).mean()
    assert_allclose(fit.params["Intercept"], means["2021Q1"])
    assert "2020Q4" in fit.params.index[1]
    for model in (fit, reloaded(fit)):
        for given in (means.index, means.index.astype(str), means.index.end_time):
            assert_allclose(model.predict({"term": given}), means)


def test_effects_keep_the_calendar_of_periods():
    fit = gb.fit("y ~ term.dt.quarter", ROWS, family="gaussian")
    line = np.polyfit(ROWS.term.dt.quarter, ROWS.y, 1)
    curve = fit.effect_curve("term", values=["2021Q1", "2021Q3"])
    assert_allclose(curve["estimate"], np.polyval(line, [1, 3]))

    rows = ROWS[N == 91]
    moved = Scenario.of(model_frame(fit._spec, rows))
    earlier = moved.with_numbers("term", moved.numbers("term") - 1)
    assert earlier.design().to_dense()[0, 1] == (rows.term - 1).dt.quarter.item()


def test_slope_along_periods_is_for_each_day():
    fit = gb.fit("y ~ center(term)", ROWS, family="gaussian")
    slope = np.polyfit((ROWS.term.dt.start_time - START).dt.days, ROWS.y, 1)[0]
    assert_allclose(fit.effects()["estimate"], [slope], rtol=1e-6)


def test_new_times_take_the_resolution_of_the_fit(build):
    seconds = ROWS.assign(stay=ROWS.stay.dt.as_unit("s"))
    spec = build("y ~ stay.astype('int64')", seconds, "numeric").spec
    new = spec.new_rows({"stay": ROWS.stay.dt.as_unit("ns")})
    assert_array_equal(new.design.to_dense()[:, 1], N * 86_400)
    with pytest.raises(gb.DataError, match="'stay' held durations"):
        spec.new_rows({"stay": ROWS.day})
