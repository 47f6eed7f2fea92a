"""Many groups: nested ones stay sparse, and large crossed ones are solved iteratively."""

import re
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.linalg import crossed_iterative, iterative_corner
from glmnet_bridge.linalg.crossed import CrossedFactor, Levels, Pattern
from glmnet_bridge.linalg.crossed_iterative import IterativeCrossedFactor


def ratings(n_rows=2000):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.integers(150, size=n_rows), "b": rng.integers(120, size=n_rows)})
    data["x"] = rng.normal(size=n_rows)
    eta = data.x / 2 + rng.normal(0, 0.7, 150)[data.a] + rng.normal(0, 0.7, 120)[data.b]
    return data.assign(y=eta + rng.normal(size=n_rows), count=rng.poisson(np.exp(eta)))


DATA = ratings()


def factors(widths, weight=1.0):
    rng = np.random.default_rng(1)
    pattern = Pattern([Levels(rng.integers(30, size=400), 31, width) for width in widths])
    values = rng.normal(size=pattern.slots.shape)
    weighted = weight * rng.random(400)[:, None] * values
    arguments = pattern, values, weighted, np.ones(pattern.size)
    return CrossedFactor(*arguments), IterativeCrossedFactor(*arguments)


@pytest.mark.parametrize("widths", [(1, 1), (2, 2, 1)])
def test_solves_are_exact_and_many_probes_approach_the_exact_factor(widths, monkeypatch):
    monkeypatch.setattr(iterative_corner, "_SEARCH_PROBES", 2048)
    exact, iterative = factors(widths)
    rhs = np.random.default_rng(2).normal(size=(exact.pattern.size, 20)) * (np.arange(20) != 3)
    assert_allclose(iterative.solve(rhs), exact.solve(rhs), atol=1e-10)
    error = iterative.corner_inverse.for_search.logdet_error
    assert abs(iterative.logdet() - exact.logdet()) < 3 * error < 0.2
    assert_allclose(iterative.inverse_diagonal(), exact.inverse_diagonal(), rtol=0.02)
    difference = iterative.row_products() - exact.row_products()
    assert difference.std() < 0.02 * exact.row_products().std()


@pytest.mark.parametrize("n_kept", [2, 1000])
def test_a_draw_is_a_root_of_the_inverse_times_normals(n_kept, monkeypatch):
    monkeypatch.setattr(iterative_corner, "_MOST_RESIDUALS_KEPT", n_kept)
    inverse = factors((2, 2, 1))[1].corner_inverse
    corner = (inverse.gram - inverse.border.T @ inverse.border).toarray()
    scales = corner.diagonal() ** -0.5
    values, axes = np.linalg.eigh(corner * np.outer(scales, scales))
    normals = np.random.default_rng(3).standard_normal(len(corner))
    expected = scales * (axes / np.sqrt(values) @ axes.T @ normals)
    assert_allclose(inverse.draw(np.random.default_rng(3)), expected, atol=1e-7)


def test_a_matrix_without_a_factor_is_not_positive():
    assert not factors((1, 1), weight=-5.0)[1].positive


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + (1 | a) + (1 | b)", {"family": "gaussian"}),
        ("count ~ x + (1 | a) + (1 | b)", {"family": "poisson", "use_t": False}),
        ("y ~ x + (1 | b)", {"family": "gaussian", "absorb": "a"}),
    ],
)
def test_an_iterative_fit_is_close_to_the_exact_one(formula, options, monkeypatch, tmp_path):
    exact = gb.fit(formula, DATA, **options)
    monkeypatch.setattr(crossed_iterative, "MOST_DENSE_COLUMNS", 10)
    fit = gb.fit(formula, DATA, **options)
    summary = " ".join(str(fit.summary()).split())
    error = float(re.search(r"with a standard error of ([\d.]+\d)", summary)[1])

    assert fit.converged
    assert 0 < abs(fit.llf - exact.llf) < 3 * error < 1
    assert (abs(fit.params - exact.params) < 0.01 * exact.bse).all()
    assert_allclose(fit.bse, exact.bse, rtol=0.005)
    assert_allclose(fit.variance_components["sd"], exact.variance_components["sd"], rtol=0.005)
    effects, exact_effects = (each.random_effects["b"]["std_error"] for each in (fit, exact))
    assert_allclose(effects, exact_effects, rtol=0.02)
    predicted = fit.get_prediction(DATA[:50]).summary_frame()
    exact_errors = exact.get_prediction(DATA[:50]).summary_frame()["mean_se"]
    assert_allclose(predicted["mean_se"], exact_errors, rtol=0.02)

    fit.save(tmp_path / "fit")
    loaded = gb.load(tmp_path / "fit")
    pd.testing.assert_frame_equal(loaded.get_prediction(DATA[:50]).summary_frame(), predicted)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_iterative_fit_is_close_when_the_rows_determine_the_effects(family, monkeypatch):
    rng = np.random.default_rng(4)
    eta = 9 + DATA.x / 10 + rng.normal(size=150)[DATA.a] + rng.normal(size=120)[DATA.b]
    y = rng.normal(eta, 0.03) if family == "gaussian" else rng.poisson(np.exp(eta))
    arguments = "y ~ x + (1 | a) + (1 | b)", DATA.assign(y=y)
    exact = gb.fit(*arguments, family=family, use_t=False)
    monkeypatch.setattr(crossed_iterative, "MOST_DENSE_COLUMNS", 10)
    fit = gb.fit(*arguments, family=family, use_t=False)

    assert (abs(fit.params - exact.params) < 0.01 * exact.bse).all()
    errors, exact_errors = (
        each.get_prediction(DATA[:200]).summary_frame()["mean_se"] for each in (fit, exact)
    )
    assert_allclose(errors, exact_errors, rtol=0.02)
    # These are mostly the error of one shared constant, which 512 probes give to 3%.
    effects, exact_effects = (each.random_effects["b"]["std_error"] for each in (fit, exact))
    assert_allclose(effects, exact_effects, rtol=0.1)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_twelve_thousand_schools_need_no_matrix_among_them(family):
    rng = np.random.default_rng(0)
    room = np.arange(48_000) // 2
    eta = 3 + rng.normal(0, 0.5, 12_000)[room // 2] + rng.normal(0, 0.3, 24_000)[room]
    y = eta + rng.normal(0, 0.3, len(eta)) if family == "gaussian" else rng.poisson(np.exp(eta))
    data = {"y": y, "school": room // 2, "room": room % 2}
    options = {"quadrature": 1} if family == "poisson" else {}
    tracemalloc.start()
    try:
        fit = gb.fit("y ~ (1 | school/room)", data, family=family, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 100e6
    assert_allclose(np.sort(fit.variance_components["sd"].iloc[:2]), [0.3, 0.5], rtol=0.04)
