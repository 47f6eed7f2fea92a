"""Operands that NumPy, pandas or a conversion would silently take for something else."""

import datetime
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from glmnet_bridge import DataError, FormulaError

DAYS = ["2020-01-01", "2020-01-02", "2020-01-03"]
ROWS = pd.DataFrame(
    {
        "y": [0, 1, 1],
        "k": [1, 2, 3],
        "flag": [0, 1, 0],
        "yes": [False, True, False],
        "long": [2**60 + 1, 2**60 + 2, 2**60 + 3],
        "hashed": np.array([2**64 - 1, 2**64 - 2, 7], np.uint64),
        "day": pd.to_datetime(DAYS),
        "local": pd.to_datetime(DAYS).tz_localize("Asia/Tokyo"),
        "wait": pd.to_timedelta([1, 2, 3], "D"),
    }
)


def last_column(frame):
    return frame.design.to_dense()[:, -1]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(~flag)", [1, 0, 1]),
        ("I(~flag * k)", [1, 0, 3]),
        ("I(~yes)", [1, 0, 1]),
        ("I(-yes)", [0, -1, 0]),
        ("exp(yes)", [1, np.e, 1]),
        ("np.log1p(k > 1)", [0, np.log(2), np.log(2)]),
        ("np.add(yes, k > 1)", [0, 2, 1]),
        ("I(long % 10)", [7, 8, 9]),
        ("I(hashed % 10)", [5, 4, 7]),
        ("I(day == second)", [0, 1, 0]),
        ("I(second < day)", [0, 0, 1]),
        ("I(local == second)", [0, 1, 0]),
        ("day.isin(['2020-01-02', '2020-01-03'])", [0, 1, 1]),
        ("local.isin([second])", [0, 1, 0]),
        ("day.between(second, '2020-01-03')", [0, 1, 1]),
        ("I(k & 2 == 2)", [0, 1, 1]),
        ("I((yes | (k > 2)) == flag)", [1, 1, 0]),
        ("I(flag == (yes | (k > 2)))", [1, 1, 0]),
        ("I(wait == 2)", [0, 1, 0]),
        ("I(wait > np.timedelta64(36, 'h'))", [0, 1, 1]),
    ],
)
def test_a_term_means_what_it_says(build, term, expected):
    frame = build(f"y ~ {term}", ROWS, namespace={"second": datetime.date(2020, 1, 2)})
    assert_allclose(last_column(frame), expected, rtol=1e-15)


@pytest.mark.parametrize(
    ("term", "words"),
    [
        ("I(~k)", "needs a condition"),
        ("log(k, 2)", r"log\(x\) / log\(base\)"),
        ("np.maximum(k, flag, long)", "takes 2 arguments, not 3"),
        ("I(k > 1 & k < 3)", "in brackets"),
        ("I(k > 1 & yes)", "in brackets"),
        ("I(yes | k == 3)", "in brackets"),
        ("I((k > 1) & flag == 0)", "in brackets"),
        ("np.where(1 < k | yes & yes, 1, 0)", "in brackets"),
        ("I((1 in k) * k)", "isin"),
    ],
)
def test_a_term_that_would_not_is_refused(build, term, words):
    with pytest.raises(FormulaError, match=words):
        build(f"y ~ {term}", ROWS)


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_libraries_keep_their_time_zone(build, convert):
    assert_allclose(last_column(build("y ~ local.dt.day", convert(ROWS))), [1, 2, 3])


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pa.table,
        pl.DataFrame,
        lambda data: pl.DataFrame(data, schema_overrides={"id": pl.Int128}),
    ],
)
def test_long_identifiers_with_a_gap_stay_apart(build, make):
    table = make({"y": [0, 1, 1], "id": [2**60 + 1, None, 2**60 + 2]})
    assert build("y ~ 1", table, cluster="id").cluster.tolist() == [0, 1]


def test_arrow_columns_that_share_a_name_are_refused(build):
    with pytest.raises(DataError, match="share a name"):
        build("y ~ x", pa.table([[0, 1], [1, 2], [3, 4]], names=["y", "x", "x"]))


def test_a_name_in_the_index_is_pointed_out(build):
    with pytest.raises(FormulaError, match="reset_index"):
        build("y ~ k", ROWS.set_index("k"))
    with pytest.raises(DataError, match="reset_index"):
        build("y ~ 1", ROWS.set_index("k"), cluster="k")


def test_threads_leave_warnings_switched_on(build):
    together, before = threading.Barrier(4), list(warnings.filters)

    def slow(x):
        time.sleep(0.002)
        return x

    def work(_):
        together.wait()
        build("y ~ slow(k)", ROWS, namespace={"slow": slow})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
    assert warnings.filters == before
