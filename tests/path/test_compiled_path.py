"""The core's loop over a path, held to the general descent."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge._core import native
from glmnet_bridge.fitting.path import compiled, descent
from glmnet_bridge.fitting.path.descent import PathDescent
from glmnet_bridge.linalg.design import Design


def table(n, p, correlation=0.0):
    rng = np.random.default_rng(n + p)
    x = np.sqrt(1 - correlation) * rng.normal(size=(n, p))
    x += np.sqrt(correlation) * rng.normal(size=(n, 1))
    eta = x[:, :4] @ [1, -1, 0.5, 0.3]
    return {
        "x": x * rng.uniform(0.1, 50, p) + 100,
        "g": rng.choice(list("pqrs"), n),
        "w": rng.uniform(0.5, 2, n),
        "o": rng.normal(0, 0.2, n),
        "gaussian": eta + rng.normal(size=n),
        "binomial": (eta > rng.logistic(size=n)) * 1,
        "poisson": rng.poisson(np.exp(eta / 2)),
        "gamma": rng.gamma(3, np.exp(eta / 3)),
        "multinomial": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(n, 3))).argmax(axis=1),
    }


SHAPES = {"tall": (601, 13), "wide": (53, 700), "correlated": (150, 41, 0.95)}
BOUNDED = {"lower_limits": -0.02, "upper_limits": 0.01, "penalty_factor": {"g": 0, "x[2]": np.inf}}
CASES = [
    *((family, {}) for family in ("gaussian", "binomial", "poisson", "multinomial")),
    ("gaussian", {"l1_ratio": 0.3, "weights": "w", "offset": "o", "standardize": False}),
    ("gaussian", BOUNDED),
    ("binomial", {"l1_ratio": 0.5, "weights": "w", "offset": "o", "link": "probit"}),
    ("binomial", {"lower_limits": 0, "lambdas": [0.1, 0.099, 0.004]}),
    ("poisson", BOUNDED | {"offset": "o"}),
    ("gamma", {"link": "log", "l1_ratio": 0.8}),
    ("multinomial", {"l1_ratio": 0.5, "weights": "w", "penalty_factor": {"g": 0}}),
]


def refuse(*_):
    raise AssertionError("The core gave up.")


def assert_same(found, expected):
    assert_allclose(found.lambdas, expected.lambdas, rtol=1e-10)
    assert_allclose(found.table["deviance"], expected.table["deviance"], rtol=2e-6)
    assert_allclose(found.params, expected.params, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("family", "options"), CASES)
def test_the_core_agrees_with_the_general_descent(
    shape, family, options, use_general_descent, monkeypatch
):
    data = table(*SHAPES[shape])
    options = {"family": family, "tol": 1e-14, **options}
    if "lambdas" not in options:
        options["n_lambdas"] = 25
    with monkeypatch.context() as patch:
        patch.setattr(PathDescent, "solve", refuse)
        found = gb.fit_path(f"{family} ~ g + x", data, **options)
    use_general_descent()
    assert_same(found, gb.fit_path(f"{family} ~ g + x", data, **options))


@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial"])
@pytest.mark.usefixtures("each_instruction_set")
def test_a_ridge_agrees_on_each_instruction_set(family, use_general_descent):
    data = table(90, 27)
    options = {"family": family, "l1_ratio": 0, "n_lambdas": 10, "tol": 1e-14}
    found = gb.fit_path(f"{family} ~ x", data, **options)
    use_general_descent()
    assert_same(found, gb.fit_path(f"{family} ~ x", data, **options))


@pytest.mark.parametrize(("limit", "value"), [("_MOST_FREE", 9), ("_ROOM", 100)])
def test_the_path_is_the_same_when_the_core_gives_up_or_runs_out_of_room(limit, value, monkeypatch):
    data = table(300, 20)
    expected = gb.fit_path("binomial ~ x", data, tol=1e-14)
    monkeypatch.setattr(compiled, limit, value)
    assert_same(gb.fit_path("binomial ~ x", data, tol=1e-14), expected)


@pytest.mark.parametrize("shape", ["tall", "wide"])
def test_folds_do_not_depend_on_the_threads(shape):
    data = table(*SHAPES[shape])
    tables = []
    for threads in (1, 3, None):
        gb.set_num_threads(threads)
        tables.append(gb.fit_path("binomial ~ g + x", data, folds=4, n_lambdas=20).table)
    pd.testing.assert_frame_equal(tables[0], tables[1], check_exact=True)


def test_the_binding_refuses_what_would_be_out_of_bounds():
    design = Design.from_array(np.ones((4, 2))).native
    start = np.zeros((6, 1, 2)), (1.0, 1.0, 1e-10, 0.0, 10, 2)
    columns = np.ones((3, 2))
    for call in (
        lambda: native.Path(*start, np.eye(3)),
        lambda: native.Path(*start, design, np.array([0, 2]), columns, None, np.ones((2, 4))),
        lambda: native.Path(*start, design, np.arange(2), columns, None, np.ones((2, 5))),
        lambda: native.Path(*start, design, np.arange(2), columns, None, np.ones((4, 4))),
    ):
        with pytest.raises(ValueError, match=r"range|shape"):
            call()


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_extrapolation_in_the_general_descent_changes_only_the_speed(
    family, use_general_descent, monkeypatch
):
    data = table(400, 60)
    options = {"family": family, "n_lambdas": 30, "lambda_min_ratio": 0.02, "tol": 1e-14}
    expected = gb.fit_path(f"{family} ~ g + x", data, **options)
    use_general_descent()
    monkeypatch.setattr(descent, "_ROWS_WORTH_EXTRAPOLATING", 0)
    assert_same(gb.fit_path(f"{family} ~ g + x", data, **options), expected)
