"""The core's fit of a small GLM takes the same steps as the general one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.fitting import glm, small


def table(seed=0, n=300):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(5, 2, n), "z": rng.normal(size=n)})
    rows["g"] = rng.choice(list("abc"), n)
    rows["w"] = rng.integers(1, 4, n)
    rows["o"] = rng.normal(0, 0.2, n)
    eta = 0.3 * (rows.x - 5) + 0.4 * (rows.g == "b") + rows.o
    rows["flag"] = eta > rng.logistic(size=n)
    rows["count"] = rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta)))
    rows["amount"] = rng.gamma(4, np.exp(eta) / 4)
    return rows


def by_both_routes(monkeypatch, formula, rows, **options):
    """Return the default fit, whether the core made it, and the general route's fit."""
    answers = []

    def recorded(*arguments):
        answers.append(small.solve_small(*arguments))
        return answers[-1]

    monkeypatch.setattr(glm, "solve_small", recorded)
    default = gb.fit(formula, rows, **options)
    monkeypatch.setattr(glm, "solve_small", lambda *arguments: None)
    return default, answers[0] is not None, gb.fit(formula, rows, **options)


@pytest.mark.parametrize("rows_options", [{}, {"freq_weights": "w", "offset": "o"}])
@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("flag", {}),
        ("flag", {"method": "newton"}),
        ("flag", {"link": "probit"}),
        ("flag", {"start_params": [-1, 0, 0, 0.2, 0, 0, 0]}),
        ("count", {"family": "quasipoisson"}),
        ("count", {"family": "negative_binomial"}),
        ("amount", {"family": "gamma", "link": "log"}),
        ("amount", {"family": "gaussian"}),
    ],
)
def test_the_iterates_are_the_general_ones(monkeypatch, response, options, rows_options):
    formula = f"{response} ~ x + g + z + I(z**2) + x:z"
    default, is_the_cores, general = by_both_routes(
        monkeypatch, formula, table(), **options, **rows_options
    )
    assert is_the_cores
    assert default.n_iter == general.n_iter
    assert_allclose(default.history, general.history, rtol=1e-9, atol=1e-9)
    assert_allclose(default.params, general.params, rtol=1e-10)
    assert_allclose(default.cov_params(), general.cov_params(), rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("flag ~ x + I(2 * x)", {}),  # aliased
        ("flag ~ z + I(x + 1e15)", {}),  # constant, but for rounding
        ("flag ~ x + I(x + z / 1e5)", {}),  # nearly collinear
        ("I(x > 5) ~ x", {}),  # separated
        ("flag ~ x", {"start_params": [0, 5]}),  # needs steps halved
        ("flag ~ x", {"maxiter": 2}),
    ],
)
def test_a_hard_problem_is_left_to_the_general_route(monkeypatch, formula, options):
    default, is_the_cores, general = by_both_routes(monkeypatch, formula, table(), **options)
    assert not is_the_cores
    assert_allclose(default.params, general.params, rtol=0)


@pytest.mark.parametrize("rows_options", [{}, {"freq_weights": "w", "offset": "o"}])
@pytest.mark.parametrize(
    ("link", "n_classes"), [("logit", 5), ("logit", 2), ("probit", 12), ("cloglog", 3)]
)
def test_an_ordinal_models_iterates_are_the_general_ones(
    monkeypatch, link, n_classes, rows_options
):
    rows = table()
    rows["grade"] = pd.qcut(rows.amount, n_classes, labels=False)
    default, is_the_cores, general = by_both_routes(
        monkeypatch, "grade ~ x + g + x:z", rows, family="ordinal", link=link, **rows_options
    )
    assert is_the_cores
    assert_allclose(default.history, general.history, rtol=1e-9, atol=1e-9)
    assert_allclose(default.params, general.params, rtol=1e-10)
    assert_allclose(default.cov_params(), general.cov_params(), rtol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"freq_weights": "w", "reference": "b"},
        {"start_params": [[-0.5, 0.5], [0.1, -0.1], [0, 0]]},
    ],
)
def test_a_multinomials_iterates_are_the_general_ones(monkeypatch, options):
    default, is_the_cores, general = by_both_routes(
        monkeypatch, "g ~ x + amount", table(), family="multinomial", **options
    )
    assert is_the_cores
    assert_allclose(default.history, general.history, rtol=1e-9, atol=1e-9)
    assert_allclose(default.params, general.params, rtol=1e-10)
    assert_allclose(default.cov_params(), general.cov_params(), rtol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
@pytest.mark.parametrize("terms", ["x + I(2 * x)", "x + I(amount > 4)"])  # aliased, and separated
def test_a_hard_problem_of_classes_is_left_to_the_general_route(monkeypatch, family, terms):
    rows = table()
    rows["grade"] = np.digitize(rows.amount, [0.7, 2])
    default, is_the_cores, general = by_both_routes(
        monkeypatch, f"grade ~ {terms}", rows, family=family
    )
    assert not is_the_cores
    assert_allclose(default.params, general.params, rtol=0)
