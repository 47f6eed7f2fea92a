"""Tables and columns as users have them."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge import DataError, DataWarning

FORMS = {
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "polars": pl.from_pandas,
    "pyarrow": lambda d: pa.Table.from_pandas(d, preserve_index=False),
    "arrow-backed": lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
    "lists": lambda d: {name: d[name].tolist() for name in d},
    "series": lambda d: d.to_dict("series"),
    "records": lambda d: d.to_records(index=False),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_design(build, df, form):
    data = df.assign(
        day=pd.to_datetime(19_000 + df.k, unit="D"),
        k=df.k.astype("Int64"),
        flag=(df.z > 3).astype("boolean"),
        c=pd.Categorical(np.resize(["u", "v"], len(df))),
    )
    for row, name in enumerate(["x", "g", "k", "flag", "day", "c"]):
        data[name] = data[name].mask(np.arange(len(df)) == row)
    frame = build("y ~ g + flag + c + x + k + day", FORMS[form](data))
    d = df.iloc[6:]
    expected = np.c_[d.k * 0 + 1, d.g == "b", d.g == "c", d.z > 3, np.arange(114) % 2, d.x, d.k]
    assert_array_equal(frame.design.to_dense(), np.c_[expected, 19_000 + d.k])
    assert_array_equal(frame.y, d.y)
    assert frame.n_missing == 6


def test_declared_order_of_levels_is_kept(build, df):
    data = df.assign(g=pd.Categorical(df.g, ["unused", "c", "a", "b"], ordered=True))
    enum = pl.from_pandas(df).with_columns(pl.col("g").cast(pl.Enum(["c", "a", "b"])))
    for table in (data, enum, FORMS["pyarrow"](data), FORMS["arrow-backed"](data)):
        assert build("y ~ g", table).spec.column_names == ("Intercept", "g[T.a]", "g[T.b]")


@pytest.mark.parametrize(
    "convert",
    [
        lambda k: k.astype(">i4"),
        lambda k: k.astype(np.float16),
        lambda k: [decimal.Decimal(int(v)) for v in k],
        lambda k: pd.arrays.SparseArray(k),
        lambda k: np.ma.masked_array(k),
        lambda k: pd.to_timedelta(k, unit="D"),
        lambda k: k.astype("datetime64[D]"),
        lambda k: k.astype("datetime64[D]").tolist(),
        lambda k: pd.to_datetime(k, unit="D", utc=True).tz_convert("Asia/Tokyo"),
        lambda k: pd.to_datetime(k, unit="D").to_period("D"),
    ],
)
def test_numbers_and_dates_of_any_type(build, df, convert):
    k = df.k.to_numpy()
    frame = build("y ~ 0 + k + I(k**2)", {"y": df.y.to_numpy(), "k": convert(k)})
    assert_array_equal(frame.design.to_dense(), np.c_[k, k**2])


def test_dates_inside_terms(build, df):
    data = df.assign(day=pd.to_datetime(df.k * 400, unit="D"))
    formula = "y ~ C(day.dt.year) + I(day == '1971-02-05') + center(day) + I((day - day.min())**2)"
    days = df.k * 400
    expected = np.c_[df.k == 2, df.k == 3, df.k == 1, days - days.mean(), (days - 400) ** 2]
    frame = build(formula, data)
    assert_allclose(frame.design.to_dense()[:, 1:], expected)
    assert frame.spec.column_names[1] == "C(day.dt.year)[T.1972]"
    assert_allclose(frame.spec.new_rows({"day": ["1971-02-05"]}).design.to_dense()[0, 3], 1)


def test_lazy_tables_are_not_collected(build, df):
    import dask.dataframe as dd

    for lazy in (pl.from_pandas(df).lazy(), dd.from_pandas(df, 2)):
        with pytest.raises(DataError, match="lazy"):
            build("y ~ x", lazy)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.iloc[:0], "empty"),
        (lambda d: d.to_numpy(), "must be a pandas"),
        (lambda d: None, "must be a pandas"),
        (lambda d: d.rename(columns={"z": "x"}), "more than one column named 'x'"),
        (lambda d: {"y": [0, 1], "x": [1, 2, 3]}, "'x' has 3 values"),
        (lambda d: d.assign(x=np.nan), "120 in 'x'"),
        (lambda d: d.assign(x=d.x.mask(d.index == 30, np.inf)), "'x' is infinite in row 30"),
        (lambda d: d.assign(x=d.x * 1e120), "magnitude in 'x'"),
        (lambda d: d.assign(x=d.x * 1e-120), "magnitude in 'x'"),
        (lambda d: d.assign(x=d.x * 1j), "'x' holds complex"),
        (lambda d: d.assign(x=[[1]] * len(d)), "'x' must hold one"),
        (
            lambda d: d.assign(x=[f"{v:.2f}".replace(".", ",") for v in d.x]),
            "many distinct numbers",
        ),
        (lambda d: d.assign(x=[f"${v:,.0f}" for v in d.z * 1e3]), "many distinct numbers"),
        (lambda d: d.assign(x=["n/a", *d.x[1:]]), "along with 'n/a'"),
        (lambda d: d.assign(x=[f"{i % 28 + 1}/01/2024" for i in range(120)]), "pd.to_datetime"),
        (lambda d: d.assign(x=[f"P{i}" for i in d.index]), "identifier"),
    ],
)
def test_refused(build, df, change, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x", change(df))


def test_numeric_text_is_a_factor_inside_C(build, df):
    assert build("y ~ C(x)", df.assign(x=df.x.astype(str))).design.n_columns == len(df)


@pytest.mark.parametrize(
    ("levels", "message"),
    [
        (["north", "North ", "south"], "'North ', 'north'"),
        (["caf\u00e9", "cafe\u0301"], "differ only"),
        (["a", "b", " "], "means a missing value"),
        (["a", "b", "N/A"], "means a missing value"),
        (["2024-01-01", "2024-07-01"], "each date is a level"),
        (["1", "2", "?"], "is text"),
        (["0,5", "1,5"], "is text"),
        (["a"], "always 'a'"),
        (["north", "north."], "differ only"),
        (["north", "north\u200b"], "differ only"),
    ],
)
def test_doubtful_levels_draw_a_warning(build, df, levels, message):
    with pytest.warns(DataWarning, match=message):
        build("y ~ g", df.assign(g=np.resize(levels, len(df))))


def test_one_mask_comes_before_levels_and_transforms(build, df):
    data = df.assign(w=1.0, e=df.z, c=df.k.astype(float))
    data.loc[0, ["x", "z", "g"]] = np.nan, np.inf, "only here"
    data.loc[10, "y"] = np.nan
    data.loc[20, "w"] = np.nan
    data.loc[30, "e"] = np.nan
    data.loc[40, "c"] = np.nan
    data.loc[50, ["w", "e", "g"]] = 0, 0, "weightless"
    options = {"weights": "w", "exposure": "e", "cluster": "c"}
    frame = build("y ~ g + center(x) + z", data, **options)
    d = df.iloc[6:]
    assert (frame.n_missing, frame.n_zero_weight) == (5, 1)
    assert_array_equal(frame.index, d.index)
    assert_allclose(
        frame.design.to_dense()[:, 1:], np.c_[d.g == "b", d.g == "c", d.x - d.x.mean(), d.z]
    )
    assert_allclose(frame.offset, np.log(d.z))
    assert_array_equal(frame.cluster, pd.factorize(d.k)[0])
    with pytest.raises(DataError, match=r"'y', 'x', .* in 5 rows \(0, 10, 20, ...\)"):
        build("y ~ x", data, missing="raise", **options)


def test_series_are_aligned_and_arrays_are_not(build, df):
    backwards = df.z.iloc[::-1]
    assert_array_equal(build("y ~ x", df, weights=backwards).weights, df.z)
    assert_array_equal(build("y ~ x", df, weights=backwards.to_numpy()).weights, backwards)
    assert_array_equal(build("y ~ x", df.iloc[5:], weights=df.z).weights, df.z.iloc[5:])
    frame = build("y ~ offset(x) + offset(k)", df, offset=df.z, exposure="z")
    assert_allclose(frame.offset, df.x + df.k + df.z + np.log(df.z))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "x"}, "weights='x' is negative"),
        ({"weights": "g"}, "not labels"),
        ({"weights": "Z"}, "Did you mean 'z'"),
        ({"weights": [1, 2]}, "2 values"),
        ({"weights": pd.Series(np.ones(120))}, "lacks the rows"),
        ({"weights": np.zeros(120)}, "120 have no weight"),
        ({"offset": np.full(120, np.inf)}, "infinite"),
        ({"exposure": "y"}, "must be positive"),
        ({"freq_weights": "z"}, "whole number"),
    ],
)
def test_bad_row_arguments(build, df, options, message):
    with pytest.raises(DataError, match=message):
        build("y ~ x", df, **options)


@pytest.mark.parametrize("n", [12, 60_000])
def test_later_edits_do_not_reach_the_frame(build, n):
    rows = np.arange(n)
    data = pd.DataFrame({"y": rows % 2.0, "x": rows * 1.0, "g": pd.Categorical(rows % 3)})
    weights = np.ones(n)
    frame = build("y ~ x + g", data, weights=weights)
    before = frame.design.to_dense()
    data.loc[:, "x"] = -1.0
    data.iloc[:, 0] = 0.0
    data.loc[0, "g"] = 2
    weights[:] = 5
    assert_array_equal(frame.design.to_dense(), before)
    assert_array_equal(frame.y, rows % 2)
    assert_array_equal(frame.weights, 1)


@pytest.mark.skipif(pd.__version__ < "3", reason="needs copy-on-write")
def test_numeric_columns_are_not_copied(build, df):
    data = df.assign(x=df.x.mask(df.index == 0), z=df.z.astype(np.float32))
    for column, name in zip(build("y ~ 0 + x + z + k", data).design.dense, "xzk", strict=True):
        assert np.shares_memory(column.values, data[name].to_numpy())


def test_level_seen_only_in_the_last_row(build):
    codes = np.r_[np.arange(70_000) % 2, 3]
    data = {"y": codes % 2, "g": pd.Categorical.from_codes(codes, list("abcd"))}
    assert build("y ~ g", data).spec.column_names == ("Intercept", "g[T.b]", "g[T.d]")
