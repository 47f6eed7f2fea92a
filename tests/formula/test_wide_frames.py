"""A wide frame is read in blocks, and must give what reading it column by column does."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.formula import build_frame
from glmnet_bridge.formula.data import tables
from glmnet_bridge.formula.data.wide import plain_names


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 350))).add_prefix("x")
    frame["x3"] = rng.integers(3, size=30) * 1.0
    frame["x4"] = 0.0
    frame.loc[5, "x7"] = np.nan
    frame.insert(120, "g", rng.choice(list("pq"), 30))
    frame.insert(240, "y", rng.normal(size=30))
    return frame.astype({"x340": "float32", "x341": int})


def read(formula, data, **options):
    return build_frame(formula, data, response="numeric", namespace={}, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {}),
        ("y ~ . - x3 + C(x3) + x1:x2 + I(x9 > 0) + offset(x10)", {}),
        ("y ~ .", {"missing": "level"}),
    ],
)
def test_blocks_give_the_same_model(data, formula, options, monkeypatch):
    found = read(formula, data, **options)
    assert options or len(plain_names(found.source.columns)) > 300
    monkeypatch.setattr(tables, "SHORTEST_RUN", 1000)
    expected = read(formula, data, **options)
    assert not plain_names(expected.source.columns)
    assert list(found.spec.inputs.items()) == list(expected.spec.inputs.items())
    assert found.spec.column_names == expected.spec.column_names
    assert found.n_missing == expected.n_missing
    assert_array_equal(found.y, expected.y)
    assert_array_equal(found.design.to_dense(), expected.design.to_dense())


@pytest.mark.parametrize(("value", "message"), [(np.inf, "infinite"), (1e120, "Rescale")])
def test_a_bad_value_in_a_block_is_named(data, value, message):
    data.loc[2, "x50"] = value
    with pytest.raises(gb.DataError, match=f"'x50'.*{message}"):
        read("y ~ .", data)


def test_later_edits_do_not_reach_a_block(data):
    frame = read("y ~ .", data)
    before = frame.design.to_dense()
    data.iloc[:, 10:110] = 0.0
    data.loc[0, "x200"] = 99.0
    assert_array_equal(frame.design.to_dense(), before)
