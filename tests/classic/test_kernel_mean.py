import tracemalloc

import numpy as np
import pandas as pd
import pytest

import glmnet_bridge as gb
from glmnet_bridge.classic import KernelMeanClassifier

XOR = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 1, 1, 0]}


def rings(n, seed=0):
    x = np.random.default_rng(seed).normal(0.3, 1, (n, 2))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": (x**2).sum(axis=1) > 1})


def laplace(x, z):
    return np.exp(-abs(x[:, None] - z).sum(axis=2))


def test_mirrored_points_are_split_by_the_y_axis():
    right = pd.DataFrame([(1, 1), (2, 1), (2, 2), (4, 3), (1, 2)], columns=["x", "y"])
    table = pd.concat([right.assign(side=1), right.assign(x=-right["x"], side=-1)])
    fit = KernelMeanClassifier("side ~ x + y", table).fit()
    assert fit.class_means.T.to_dict("list") == {-1: [-2, 1.8], 1: [2, 1.8]}
    assert fit.boundary.to_dict() == {"Intercept": 0, "x": 1, "y": 0}
    assert fit.predict({"x": [2], "y": [3]}, "class").tolist() == [1]
    assert fit.predict({"x": [2], "y": [3]}, "linear").tolist() == [8]
    assert "mean of -1" in str(fit.summary())


def test_rbf_separates_xor_and_the_linear_kernel_does_not():
    assert KernelMeanClassifier("y ~ a + b", XOR, "rbf").fit().predict().tolist() == XOR["y"]
    linear = KernelMeanClassifier("y ~ a + b", XOR).fit()
    assert linear.n_errors == 2
    with pytest.raises(ValueError, match="no boundary"):
        _ = linear.boundary


@pytest.mark.parametrize(
    ("options", "k"),
    [
        ({}, lambda x, z: x @ z.T),
        ({"kernel": "polynomial"}, lambda x, z: (x @ z.T / 2 + 1) ** 3),
        (
            {"kernel": "polynomial", "degree": 2, "gamma": 3, "coef0": 0},
            lambda x, z: 9 * (x @ z.T) ** 2,
        ),
        ({"kernel": "rbf", "gamma": 2}, lambda x, z: np.exp(-2 * ((x[:, None] - z) ** 2).sum(2))),
        ({"kernel": laplace}, laplace),
    ],
)
def test_blocks_give_the_whole_matrixs_answer(options, k):
    table, new = rings(2100), rings(600, seed=1)
    fit = KernelMeanClassifier("y ~ a + b", table, **options).fit()
    plus, minus = (table.loc[table["y"] == y, ["a", "b"]].to_numpy() for y in (True, False))
    x, bias = new[["a", "b"]].to_numpy(), (k(minus, minus).mean() - k(plus, plus).mean()) / 2
    assert fit.bias == pytest.approx(bias, rel=1e-11)
    expected = k(x, plus).mean(axis=1) - k(x, minus).mean(axis=1) + bias
    np.testing.assert_allclose(fit.predict(new, "linear"), expected, atol=1e-11)
    assert fit.n_errors == (fit.predict(which="class") != table["y"]).sum()
    assert fit.predict(new[:0]).empty


def test_memory_is_far_below_the_kernel_matrix():
    model = KernelMeanClassifier("y ~ a + b", rings(6000), lambda x, z: x @ z.T)
    tracemalloc.start()
    model.fit(progress=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000**2 * 8 / 30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rfb"}, "Did you mean 'rbf'"),
        ({"gamma": 1}, "would ignore gamma"),
        ({"kernel": "rbf", "degree": 2}, "would ignore degree"),
        ({"kernel": "rbf", "gamma": -1}, "gamma must be a positive"),
        ({"kernel": "polynomial", "degree": 5000}, "not finite"),
        ({"kernel": lambda x, z: 1.0}, "a value for each pair"),
    ],
)
def test_bad_kernels_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        KernelMeanClassifier("y ~ a + b", XOR, **options).fit()


@pytest.mark.parametrize(
    "options", [{"kernel": "rbf", "gamma": 2}, {"kernel": "polynomial"}, {"kernel": laplace}]
)
def test_a_saved_kernel_needs_its_rows_to_predict(options, tmp_path):
    table, file, functions = rings(50), tmp_path / "model", {"kernel": laplace}
    fit = KernelMeanClassifier("y ~ a + b", table, **options).fit()
    fit.save(file)
    assert str(gb.load(file, functions=functions).summary()) == str(fit.summary())
    with pytest.raises(gb.DataError, match="needs the training rows"):
        gb.load(file, functions=functions).predict(table)
    loaded = gb.load(file, data=table[::-1], functions=functions)
    np.testing.assert_allclose(loaded.predict(table, "linear"), fit.predict(table, "linear"))
    if fit.kernel == "callable":
        with pytest.raises(gb.FormulaError, match="'kernel'"):
            gb.load(file)


def test_the_bias_cannot_be_removed():
    with pytest.raises(gb.FormulaError, match="always has a bias"):
        KernelMeanClassifier("y ~ a + b - 1", XOR)
