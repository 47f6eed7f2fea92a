"""Numbers with fewer digits than float64 has, and with more."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.formula.scenarios import Scenario

K = np.resize([0, 1, 2, 3, 1, 2, 0], 28)
DOSE = np.array([0.05, 0.1, 0.3, 0.7])[K]
Y = np.sin(np.arange(28))
MEANS = pd.Series(Y).groupby(K).transform("mean")
NARROW = {
    "float32": np.float32(DOSE),
    "float16": np.float16(DOSE),
    "nullable": pd.array(DOSE, "Float32"),
    "arrow": pa.array(DOSE, pa.float32()),
    "polars": pl.Series(DOSE, dtype=pl.Float32),
    "objects": np.fromiter(np.float32(DOSE), object),
    "categories": pd.Categorical(np.float32(DOSE)),
}
LONG = {
    "int64": 10**18 + K,
    "uint64": np.uint64(2**63) + K.astype(np.uint64),
    "decimal": [Decimal(10**18 + k) for k in K.tolist()],
    "python": [10**30 + k for k in K.tolist()],
    "arrow": pa.array([Decimal(10**20 + k) for k in K.tolist()]),
    "polars": pl.Series([Decimal(10**20 + k) for k in K.tolist()]),
}


@pytest.mark.parametrize("held", NARROW)
def test_narrow_floats_are_the_levels_that_were_written(reloaded, held):
    fit = gb.fit("y ~ C(dose, Treatment(0.1))", {"y": Y, "dose": NARROW[held]}, family="gaussian")
    assert [name.rpartition("T.")[2] for name in fit.params.index[1:]] == ["0.05]", "0.3]", "0.7]"]
    widened = np.asarray(NARROW[held], np.float64)
    for model in (fit, reloaded(fit)):
        for dose in (DOSE, NARROW[held], widened):
            assert_allclose(model.predict({"dose": dose}), MEANS)


def test_narrow_new_data_find_the_levels_of_a_wide_fit():
    fit = gb.fit("y ~ C(dose)", {"y": Y, "dose": DOSE / 3}, family="gaussian")
    assert_allclose(fit.predict({"dose": np.float32(DOSE / 3)}), MEANS)
    with pytest.raises(gb.DataError, match="has not seen"):
        fit.predict({"dose": DOSE / 3 + 1e-12})


@pytest.mark.parametrize("held", [name for name in NARROW if name != "categories"])
@pytest.mark.parametrize("term", ["I(dose <= 0.1)", "low(dose)", "I(np.floor(dose * 10) < 2)"])
def test_conditions_on_narrow_floats(held, term):
    def low(dose):
        return dose <= 0.1

    fit = gb.fit(f"y ~ {term}", {"y": Y, "dose": NARROW[held]}, family="gaussian")
    expected = pd.Series(Y).groupby(K < 2).transform("mean")
    for dose in (NARROW[held], DOSE, np.asarray(NARROW[held], np.float64)):
        assert_allclose(fit.predict({"dose": dose}), expected)


@pytest.mark.parametrize("term", ["dose.isin([0.1])", "dose.map({0.1: 1}).fillna(0)"])
def test_a_look_up_that_pandas_would_miss_is_refused(build, term):
    with pytest.raises(gb.FormulaError, match=r"0\.1 in no row of float32"):
        build(f"y ~ {term}", {"y": Y, "dose": NARROW["float32"]}, "numeric")


def test_scenarios_keep_conditions_on_narrow_floats(build):
    rows = Scenario.of(build("y ~ I(dose == 0.1)", {"y": Y, "dose": NARROW["float32"]}, "numeric"))
    reversed_rows = rows.with_numbers("dose", rows.numbers("dose")[::-1])
    assert_array_equal(reversed_rows.design().to_dense()[:, 1], K[::-1] == 1)


def test_event_among_narrow_floats(build):
    frame = build("y ~ 1", {"y": np.float32([1.1, 2.2, 1.1])}, event=1.1)
    assert (frame.spec.classes, frame.y.tolist()) == ((2.2, 1.1), [1, 0, 1])


def test_decimals_equal_the_decimals_that_they_are(build):
    data = {"y": Y, "dose": [Decimal(str(dose)) for dose in DOSE]}
    frame = build("y ~ I(dose == low)", data, "numeric", {"low": Decimal("0.1")})
    assert_array_equal(frame.design.to_dense()[:, 1], K == 1)


@pytest.mark.parametrize("held", LONG)
def test_long_identifiers_stay_apart(build, reloaded, held):
    data = {"y": Y, "id": LONG[held], "k": K}
    assert_allclose(reloaded(gb.fit("y ~ C(id)", data, family="gaussian")).predict(data), MEANS)
    assert_array_equal(build("y ~ 1", data, "numeric", cluster="id").cluster, K)
    assert_array_equal(build("id ~ 1", data, "classes").y, K)
    first = int(pd.Series(np.asarray(LONG[held], object))[0])
    for term, expected in {
        "I(id - first)": K,
        "I(id == first + 1)": K == 1,
        "id.isin([first + 2])": K == 2,
        "I((id * 100 + k - first * 100) % 1000)": 101 * K,
        "I(-id)": np.full(len(K), -float(first)),
        "np.square(id)": np.full(len(K), float(first) ** 2),
    }.items():
        frame = build(f"y ~ {term}", data, "numeric", {"first": first})
        assert_allclose(frame.design.to_dense()[:, 1], expected, rtol=1e-15, err_msg=term)


def test_decimals_with_many_places_stay_apart(build):
    data = {"y": Y, "id": [Decimal(f"1234567890123456.0{k}") for k in K]}
    assert build("y ~ C(id)", data, "numeric").design.n_columns == 4


def test_long_clusters_span_partitions():
    firm = np.arange(200) % 40
    data = pd.DataFrame({"y": np.sin(np.arange(200)), "firm": firm})
    ids = pd.array([Decimal(10**20 + k) for k in firm.tolist()], pd.ArrowDtype(pa.decimal128(30)))
    lazy = dd.from_pandas(data.assign(firm=ids), 3)
    fits = (gb.fit("y ~ 1", each, family="gaussian", cluster="firm") for each in (lazy, data))
    assert_allclose(*(fit.bse for fit in fits))
