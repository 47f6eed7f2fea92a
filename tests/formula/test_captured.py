"""The caller's variables and functions in a formula."""

import datetime
import pickle
import threading
from types import ModuleType, SimpleNamespace
from zoneinfo import ZoneInfo

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.formula.data.encoding import decode, encode_typed
from glmnet_bridge.formula.state import from_state, to_state

DAYS = pd.to_datetime(["2020-01-01", None, "2020-07-01"]).as_unit("s")
GRADES = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)


class Settings:
    def __init__(self):
        self.cutoff, self.inner = 2, SimpleNamespace(chosen=[2, 3])

    def above(self, k):
        return k >= self.cutoff

    __call__ = above


@pytest.mark.parametrize(
    "term",
    [
        "I(k >= own.cutoff)",
        "k.isin(own.inner.chosen)",
        "own.above(k)",
        "own(k)",
        "above(k)",
        "I(k >= module.cutoff)",
        "k.isin(series)",
        "I(k >= series.min())",
    ],
)
def test_later_edits_do_not_reach_the_formula(build, df, term):
    own, module, series = Settings(), ModuleType("settings"), pl.Series([2, 3])
    module.cutoff = 2
    names = {"own": own, "above": own.above, "module": module, "series": series}
    spec = build(f"y ~ {term}", df, namespace=names).spec
    own.cutoff = module.cutoff = own.inner.chosen[0] = series[0] = 3
    assert_array_equal(spec.new_rows(df).design.to_dense()[:, 1], df.k >= 2)


def test_only_the_attributes_named_are_kept_and_they_are_saved(df, reloaded):
    own = SimpleNamespace(cutoff=2, lock=threading.Lock(), twice=np.square)  # noqa: F841
    fit = gb.fit("y ~ I(k >= own.cutoff) + own.twice(x)", df)
    for again in (
        pickle.loads(pickle.dumps(fit)),
        reloaded(fit, functions={"own.twice": np.square}),
    ):
        assert_allclose(again.predict(df), fit.fittedvalues)


def test_a_file_cannot_reach_a_method_through_a_saved_attribute(build, df):
    own = SimpleNamespace(edges=np.zeros(1))
    state = to_state(build("y ~ I(x + own.edges)", df, namespace={"own": own}).spec)
    state["factors"][0]["expression"]["code"] = "I(Q('x') + own.edges + own.edges.cumsum())"
    state["constants"]["own.edges.cumsum"] = 0
    with pytest.raises(gb.FormulaError, match=r"own\.edges\.cumsum"):
        from_state(state)


@pytest.mark.parametrize("hold", [pl.Series, pa.array])
def test_another_librarys_values_are_saved(df, reloaded, hold):
    chosen = hold([2])  # noqa: F841
    fit = reloaded(gb.fit("y ~ k.isin(chosen)", df))
    assert_allclose(fit.predict(df), df.y.groupby(df.k == 2).transform("mean"))


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["high", None, "low"], dtype=GRADES),
        np.float32([0.1, 0.2, np.nan]),
        pd.array([2**60 + 1, None, 3], "Int64"),
        pd.array([True, None, False], "boolean"),
        ["a", "b", "c"],
        DAYS,
        DAYS.tz_localize(ZoneInfo("Europe/Berlin")),
        DAYS - DAYS[0],
        DAYS.to_period("Q-MAR"),
        pd.IntervalIndex.from_breaks([0, 1, 2, 5], "left"),
    ],
)
def test_saved_series_and_indexes_keep_their_types(values):
    series = pd.Series(values, name="n").set_axis(pd.Index(values, name="i"))
    pd.testing.assert_series_equal(decode(encode_typed(series)), series)


@pytest.mark.parametrize(
    "value",
    [
        DAYS.to_numpy().astype("datetime64[D]"),
        np.array([1, 2], "timedelta64[h]"),
        np.array([["a", "bc"], ["d", "e"]]),
        np.array([datetime.date(2020, 1, 1), None]),
        np.ma.masked_array([1, 2], [True, False]),
        np.float32(0.1),
        np.float64(0.1),
        GRADES,
        pd.MultiIndex.from_tuples([("a", 1), ("b", 2)]),
    ],
)
def test_other_saved_values_keep_their_types(value):
    again = decode(encode_typed(value))
    assert (type(again), repr(again)) == (type(value), repr(value))


def test_a_spec_of_version_1_keeps_the_arithmetic_that_it_was_fitted_with(build):
    data = pd.DataFrame({"y": [0, 1], "dose": np.float32([0.1, 0.05])})
    data["stay"] = pd.to_timedelta([1, 2], "D").as_unit("s")
    state = build("y ~ 0 + I(1 * (dose > 0.1)) + I(stay // 4) + I(1 * (stay == 2))", data)
    state = to_state(state.spec) | {"version": 1}
    for variable in state["inputs"]:
        del variable["stored"]
    old = from_state(state)
    for spec in (old, from_state(to_state(old))):
        assert_array_equal(spec.new_rows(data).design.to_dense(), [[1, 0.25, 0], [0, 0.5, 1]])


def band(values):
    return np.where(values.isna(), "unknown", np.where(values > 1, "high", "low"))


def or_zero(value):
    return 0 if pd.isna(value) else value


@pytest.mark.parametrize("dtype", ["float64", "Int64"])
@pytest.mark.parametrize(
    "term",
    ["band(k)", "k.map(or_zero)", "k.apply(lambda v: v != v or v > 1)", "I((k + 1).fillna(0))"],
)
def test_a_function_written_for_missing_values_is_refused(df, term, dtype):
    data = df.assign(k=df.k.astype(dtype).mask(df.index < 70), x=df.x.mask(df.index < 20))
    for table in (data, dd.from_pandas(data, 2)):
        with pytest.raises(gb.DataError, match=r"'k' is missing.* 5 such rows.*as a column"):
            gb.fit(f"y ~ x + {term}", table)
    assert gb.fit(f"y ~ x + {term}", data, subset=data.k.notna()).nobs == 113


def test_missing_values_that_fill_a_whole_partition_are_noticed(df):
    data = dd.from_pandas(df.assign(k=df.k.mask(df.index < 600)), 2)
    with pytest.raises(gb.DataError, match="60 such rows"):
        gb.fit("y ~ k.map(or_zero)", data)


def test_missing_labels_are_refused_too(df):
    data = df.assign(g=df.g.mask(df.index < 70))
    with pytest.raises(gb.DataError, match=r"'g' is missing.* 7 such rows"):
        gb.fit("y ~ g.map(or_zero)", data)


@pytest.mark.parametrize("right", ["twice(k)", "k + band(k)", "I(k > 1)", "I(twice(z) * (k > 1))"])
def test_no_refusal_where_the_rows_would_be_dropped_anyway(build, df, right):
    names = {"twice": lambda values: 2 * values, "band": band}
    assert (
        build(f"y ~ {right}", df.assign(k=df.k.mask(df.index < 70)), namespace=names).n_missing == 7
    )
