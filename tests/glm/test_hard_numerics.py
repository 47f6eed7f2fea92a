"""Eight digits, against Newton's method in mpmath, where double precision is hard pressed."""

import numpy as np
import pandas as pd
import patsy
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit

import glmnet_bridge as gb

N = 40


def powers(name, degree):
    return " + ".join(f"I({name} ** {k})" for k in range(1, degree + 1))


def raw_polynomial(rng):
    x = rng.uniform(-9, -3, N)
    return f"y ~ {powers('x', 10)}", {"x": x, "y": np.sin(x) + rng.normal(0, 0.01, N)}, "gaussian"


def quartic_in_years(rng):
    year = rng.integers(1990, 2025, N).astype(float)
    return f"y ~ {powers('year', 4)}", {"year": year, "y": rng.poisson(9, N)}, "poisson"


def slopes_in_timestamps(rng):
    rows = {"t": 1.7e9 + rng.uniform(0, 600, N), "g": list("ab") * (N // 2)}
    return "y ~ g * t", rows | {"y": rng.integers(0, 2, N)}, "binomial"


def timestamps_without_an_intercept(rng):
    rows = {"t": 1.7e18 + rng.uniform(0, 1e12, N), "g": list("abcd") * (N // 4)}
    return "y ~ 0 + C(g, Helmert) + t", rows | {"y": rng.gamma(3, size=N)}, gb.families.Gamma("log")


def unlike_scales(rng):
    rows = {f"x{j}": 10.0**e * rng.normal(3, 1, N) for j, e in enumerate([-8, 0, 8])}
    return "y ~ x0 + x1 + x2", rows | {"y": rng.integers(0, 2, N)}, "binomial"


def estimates_far_below_their_errors(rng):
    x = np.arange(N, dtype=float)
    basis = np.linalg.qr(np.vander(x, 5))[0]
    noise = rng.normal(size=N)
    y = np.vander(x, 5).sum(axis=1) + np.round(1e6 * (noise - basis @ (basis.T @ noise)))
    return f"y ~ {powers('x', 4)}", {"x": x, "y": y}, "gaussian"


def huge_counts(rng):
    x = rng.normal(size=N)
    return "y ~ x", {"x": x, "y": rng.poisson(1e12 * np.exp(x))}, "poisson"


def means_over_many_magnitudes(rng):
    x = rng.uniform(-20, 20, N)
    return "y ~ x", {"x": x, "y": np.exp(x) * rng.gamma(2, size=N)}, gb.families.Gamma("log")


def weights_that_favour_a_narrow_cluster(rng):
    x = np.r_[rng.uniform(-100, 0, N // 2), 30 + rng.uniform(0, 1e-4, N // 2)]
    return "y ~ x", {"x": x, "y": rng.poisson(np.exp(0.9 * x))}, "poisson"


def tiny_measurements(rng):
    x = rng.normal(size=N)
    return "y ~ x", {"x": x, "y": 1e-12 * (x + rng.normal(size=N))}, "gaussian"


def assert_precise(result, formula, rows, y=None, weights=None, offset=None):
    design = np.asarray(patsy.dmatrix(formula.split("~")[1], rows))
    y = rows["y"] if y is None else y
    wanted = precise.fit(result.family, design, y, result.params, weights, offset, digits=150)
    assert result.converged
    for got, right in zip((result.params, result.bse, result.deviance), wanted, strict=True):
        assert_allclose(got, right, rtol=1e-8)


@pytest.mark.parametrize(
    "make",
    [
        raw_polynomial,
        quartic_in_years,
        slopes_in_timestamps,
        timestamps_without_an_intercept,
        unlike_scales,
        estimates_far_below_their_errors,
        huge_counts,
        means_over_many_magnitudes,
        weights_that_favour_a_narrow_cluster,
        tiny_measurements,
    ],
)
def test_hard_design(make):
    formula, rows, family = make(np.random.default_rng(0))
    assert_precise(gb.fit(formula, rows, family=family), formula, rows)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit", "log"])
def test_rare_events(link):
    rng = np.random.default_rng(1)
    x, trials = rng.normal(size=N), rng.integers(10**13, 10**14, N).astype(float)
    events = rng.poisson(trials * 1e-13 * np.exp(0.2 * x))
    rows = {"x": x, "events": events, "others": trials - events}
    result = gb.fit("events + others ~ x", rows, link=link)
    assert_precise(result, "~ x", rows, events / trials, trials)
    assert 2 * result.kl_divergence == pytest.approx(result.deviance, rel=1e-8)


@pytest.mark.parametrize("link", ["logit", "probit", "cauchit"])
def test_rare_failures_mirror_rare_events(link):
    rng = np.random.default_rng(1)
    x, trials = rng.normal(size=N), rng.integers(10**13, 10**14, N)
    rare = rng.poisson(trials * 1e-13 * np.exp(0.2 * x))
    rows = {"x": x, "rare": rare, "common": trials - rare}
    low, high = (gb.fit(f"{y} ~ x", rows, link=link) for y in ("rare + common", "common + rare"))
    assert_allclose(high.params, -low.params, rtol=1e-8)
    for name in ("bse", "deviance", "null_deviance", "llf", "kl_divergence", "pearson_chi2"):
        assert_allclose(getattr(high, name), getattr(low, name), rtol=1e-8, err_msg=name)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_one_row_deep_in_the_wrong_tail(link):
    x = np.r_[np.linspace(-2, 2, N - 1), -25]
    rows = {"x": x, "y": np.r_[expit(x[:-1]).round(3), 1], "n": np.r_[np.full(N - 1, 1000), 1]}
    result = gb.fit("y ~ x", rows, link=link, weights="n")
    assert_precise(result, "~ x", rows, weights=rows["n"])


@pytest.mark.parametrize(
    ("family", "link"), [("poisson", "identity"), ("poisson", "sqrt"), ("gamma", "inverse")]
)
def test_offset_that_makes_the_usual_start_infeasible(family, link):
    rng = np.random.default_rng(2)
    x = rng.normal(size=N)
    rows = {"x": x, "y": 1 + rng.poisson(2, N), "shift": 50 * x + rng.normal(0, 3, N)}
    result = gb.fit("y ~ x", rows, family=family, link=link, offset="shift")
    assert_precise(result, "~ x", rows, offset=rows["shift"])


def test_zero_weight_rows_cannot_disturb_the_fit():
    rows = pd.DataFrame({"x": [1, 2, 3, 4, 1e30], "y": [1, 3, 2, 6, 1e20], "w": [1, 2, 1, 1, 0]})
    result = gb.fit("y ~ x", rows, family="gamma", link="log", weights="w")
    assert_precise(result, "~ x", rows[:4], weights=rows.w[:4])


@pytest.mark.parametrize("family", ["gaussian", "gamma", "quasipoisson"])
def test_exact_fit_converges(family):
    x = np.linspace(0, 1, N)
    result = gb.fit("y ~ x", {"x": x, "y": np.exp(0.1 + 0.7 * x)}, family=family, link="log")
    assert_allclose(result.params, [0.1, 0.7], rtol=1e-12)
    assert "nan" not in str(result.summary())


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
def test_log_binomial_optimum_on_the_boundary(method):
    x, y = np.arange(8.0), np.array([0, 0, 1, 0, 1, 1, 1, 1])
    with pytest.warns(gb.ConvergenceWarning, match="boundary"):
        result = gb.fit("y ~ x", {"x": x, "y": y}, link="log", method=method)

    def slope_of_likelihood(b):  # with the last row's risk held at 1
        gap = (x - 7)[:-1]
        return gap @ np.where(y[:-1], 1, -1 / np.expm1(-b * gap))

    slope = optimize.brentq(slope_of_likelihood, 0.01, 5, xtol=1e-14)
    assert_allclose(result.params, [-7 * slope, slope], rtol=1e-8)
    assert result.on_boundary
    assert result.bse.isna().all()
    assert "boundary" in str(result.summary())


def test_identity_poisson_optimum_on_the_boundary():
    x, y = np.arange(6.0), np.array([0, 0, 1, 4, 5, 9])
    with pytest.warns(gb.ConvergenceWarning, match="boundary"):
        result = gb.fit("y ~ x", {"x": x, "y": y}, family="poisson", link="identity")
    assert_allclose(result.params, [0, y.sum() / x.sum()], rtol=1e-8, atol=1e-9)
