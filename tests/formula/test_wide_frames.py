"""A wide frame is read in blocks, and must give what reading it column by column does."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmnet_bridge as gb
from glmnet_bridge.formula import build_frame
from glmnet_bridge.formula.data import tables
from glmnet_bridge.formula.data.wide import WithRuns


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(30, 350))).add_prefix("x")
    frame["x3"] = rng.integers(3, size=30) * 1.0
    frame["x4"] = 0.0
    frame.loc[5, "x7"] = np.nan
    frame.insert(120, "g", rng.choice(list("pq"), 30))
    frame.insert(240, "y", rng.normal(size=30))
    frame["w"] = np.arange(30.0)
    return frame.astype({"x340": "float32", "x341": int})


def read(formula, data, **options):
    return build_frame(formula, data, response="numeric", namespace={}, **options)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ .", {}),
        ("x8 ~ . - x100", {}),
        ("y ~ . + offset(x119) - x119", {"weights": "w"}),
        ("y ~ . - x3 + C(x3) + x1:x2 + I(x9 > 0) + offset(x10)", {}),
        ("y ~ .", {"missing": "level"}),
    ],
)
def test_blocks_give_the_same_model(data, formula, options, monkeypatch):
    found = read(formula, data, **options)
    assert options or len(found.source.columns.plain) > 200
    monkeypatch.setattr(tables, "SHORTEST_RUN", 1000)
    expected = read(formula, data, **options)
    assert not isinstance(expected.source.columns, WithRuns)
    assert list(found.spec.inputs.items()) == list(expected.spec.inputs.items())
    assert found.spec.column_names == expected.spec.column_names
    assert found.n_missing == expected.n_missing
    assert_array_equal(found.y, expected.y)
    assert_array_equal(found.design.to_dense(), expected.design.to_dense())


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float32", "float64"])
@pytest.mark.parametrize(
    "formula", ["y ~ .", "x0 ~ . - y", "y ~ . + C(x5) + I(x6 * 100 * 100) + x7:x8 + offset(x9)"]
)
def test_counts_of_any_type_are_one_block(formula, dtype, monkeypatch):
    rng = np.random.default_rng(3)
    counts = 50 * rng.integers(3, size=(30, 150))
    counts[:, 75] = 0
    data = pd.DataFrame(counts.astype(dtype)).add_prefix("x").assign(y=rng.normal(size=30) > 0)
    found = read(formula, data)
    assert [run.values.dtype for run in found.source.columns.runs] == [dtype]
    assert len(found.source.columns.plain) >= 140
    monkeypatch.setattr(tables, "SHORTEST_RUN", 1000)
    expected = read(formula, data)
    assert list(found.spec.inputs.items()) == list(expected.spec.inputs.items())
    assert_array_equal(found.y, expected.y)
    assert_array_equal(found.design.to_dense(), expected.design.to_dense())
    assert_array_equal(found.design.to_dense(), read(formula, data.astype(float)).design.to_dense())


def test_neighbouring_blocks_keep_their_own_types():
    rng = np.random.default_rng(4)
    values = rng.integers(3, size=(40, 330)).astype(float)
    frame = pd.DataFrame(values).add_prefix("x")
    frame.loc[3, "x329"] = np.nan
    frame["y"] = values[:, [0, 110, 220]].sum(axis=1) + rng.normal(size=40)
    types = np.repeat(["int8", "int64", "float32"], 110)
    mixed = frame.astype(dict(zip(frame.columns[:330], types, strict=True)))
    assert len(read("y ~ .", mixed).source.columns.runs) == 3
    options = {"family": "gaussian", "n_lambdas": 6, "folds": 3}
    path, expected = (gb.fit_path("y ~ .", rows, **options) for rows in (mixed, frame))
    assert_allclose(path.params, expected.params, atol=1e-9)
    assert_allclose(path.table["cv_deviance"], expected.table["cv_deviance"])


def test_a_tiny_column_in_a_block_is_not_taken_for_zeros(data):
    data["x50"] *= 1e-200
    with pytest.raises(gb.DataError, match=r"'x50'.*Rescale"):
        read("y ~ .", data)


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


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_path_on_blocks_is_that_of_a_matrix_and_can_be_used(order, tmp_path):
    rng = np.random.default_rng(1)
    x = np.array(rng.normal(size=(40, 250)), order=order)
    x[3, 110] = np.nan
    frame = pd.DataFrame(x, copy=False).add_prefix("x")
    frame = frame.assign(y=x[:, 0] + rng.normal(size=40), g=rng.choice(list("pq"), 40))
    options = {"family": "gaussian", "n_lambdas": 6, "folds": 3}
    path = gb.fit_path("y ~ .", frame, **options)
    expected = gb.fit_path("y ~ g + x", {"x": x, "y": frame.y, "g": frame.g}, **options)
    assert_allclose(path.params, expected.params, atol=1e-9)
    assert_allclose(path.table["cv_deviance"], expected.table["cv_deviance"])
    fit = path.at(path.lambdas[3])
    fit.save(tmp_path / "fit")
    for other in (gb.load(tmp_path / "fit", data=frame), pickle.loads(pickle.dumps(fit))):
        assert_allclose(other.predict(frame).dropna(), fit.predict())
    assert_allclose(fit.effects("x0")["estimate"], fit.params["x0"])


def test_a_glm_on_blocks_is_least_squares():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(200, 121))).add_prefix("x")
    fit = gb.fit("x0 ~ .", frame, family="gaussian")
    x = np.c_[np.ones(200), frame.iloc[:, 1:]]
    assert_allclose(fit.params, np.linalg.lstsq(x, frame.x0, rcond=None)[0], atol=1e-10)
    assert_allclose(fit.predict(frame), fit.predict())
