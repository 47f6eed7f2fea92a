"""Fits converge, with the right standard errors, whatever the scale of the counts or weights."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmnet_bridge as gb

N_GROUPS = 15


@pytest.fixture(scope="module")
def rows():
    rng, n = np.random.default_rng(4), 240
    table = pd.DataFrame({"x": rng.uniform(-1, 1, n), "z": rng.normal(size=n)})
    table = table.assign(g=np.arange(n) % N_GROUPS, h=rng.integers(6, size=n))
    eta = 0.5 * table.x + rng.normal(0, 0.6, N_GROUPS)[table.g]
    return table.assign(
        eta=eta,
        count=rng.poisson(np.exp(1.5 + eta + 0.3 * np.sin(3 * table.z)) * rng.gamma(4, 0.25, n)),
        grade=np.digitize(eta + rng.logistic(size=n), [-0.5, 0.7]),
    )


def assert_groups_are_as_if_observed(fit, fixed):
    """Precise rows fix each group's intercept, so the model is a normal sample of those."""
    intercepts = fixed.params.filter(like="C(g)")
    spread = intercepts.std(ddof=0)
    assert fit.converged
    assert fit.params["Intercept"] == pytest.approx(intercepts.mean(), abs=2e-3)
    assert fit.variance_components["sd"].iloc[0] == pytest.approx(spread, rel=2e-3)
    df = N_GROUPS - 1 if fit.use_t else N_GROUPS
    assert fit.bse["Intercept"] == pytest.approx(spread / np.sqrt(df), rel=5e-3)
    assert fit.params["x"] == pytest.approx(fixed.params["x"], abs=1e-5)


@pytest.mark.parametrize("scale", [1e6, 1e9, 1e12, 2e12])
@pytest.mark.parametrize("nodes", [1, 7])
@pytest.mark.parametrize("use_t", [None, False])
def test_a_mixed_model_of_vast_counts_has_the_errors_of_its_limit(rows, scale, nodes, use_t):
    data = rows.assign(count=rows["count"] * scale)
    fit = gb.fit("count ~ x + (1 | g)", data, family="poisson", quadrature=nodes, use_t=use_t)
    fixed = gb.fit("count ~ 0 + C(g) + x", data, family="poisson", cov_type="nonrobust")
    assert_groups_are_as_if_observed(fit, fixed)
    assert fit.bse["x"] == pytest.approx(fixed.bse["x"], rel=5e-3)


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize(("unit", "noise"), [(1e-9, 1e-3), (1, 1e-6), (1e12, 1e-4)])
def test_a_mixed_model_of_precise_readings_has_the_errors_of_its_limit(rows, family, unit, noise):
    errors = np.random.default_rng(0).normal(0, noise, len(rows))
    data = rows.assign(y=unit * np.exp(rows.eta) * (1 + errors))
    fit = gb.fit("y ~ x + (1 | g)", data, family=family, link="log")
    fixed = gb.fit("y ~ 0 + C(g) + x", data, family=family, link="log")
    assert_groups_are_as_if_observed(fit, fixed)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("x + z", {"absorb": ["g", "h"]}),
        ("x + z", {"method": "lbfgs"}),
        ("x + z", {"method": "gd"}),
        ("x + z", {"firth": True}),
    ],
)
@pytest.mark.parametrize("scale", [1e9, 1e12])
def test_poisson_slopes_do_not_depend_on_the_unit_of_the_counts(rows, terms, options, scale):
    dummies = " + C(g) + C(h)" if "absorb" in options else ""
    plain = gb.fit(f"count ~ {terms}{dummies}", rows, family="poisson")
    data = rows.assign(count=rows["count"] * scale)
    fit = gb.fit(f"count ~ {terms}", data, family="poisson", cov_type="nonrobust", **options)
    assert fit.converged
    assert fit.params["x"] == pytest.approx(plain.params["x"], abs=1e-8)
    assert fit.bse["x"] * np.sqrt(scale) == pytest.approx(plain.bse["x"], rel=1e-5)


def test_a_shaped_smooth_converges_under_vast_frequencies(rows):
    formula = "grade ~ x + s(z, shape='increasing')"
    fits = [
        gb.fit(formula, rows.assign(n=n), family="ordinal", freq_weights="n") for n in (1e6, 1e12)
    ]
    assert all(fit.converged for fit in fits)
    assert fits[1].params["x"] == pytest.approx(fits[0].params["x"], abs=1e-5)


@pytest.mark.parametrize("scale", [1e7, 1e12])
def test_a_hurdle_of_vast_counts_has_the_fit_of_its_positive_rows(rows, scale):
    """Their chance of zero is nil, so truncation changes nothing."""
    data = rows.assign(count=rows["count"] * scale)
    fit = gb.fit("count ~ x", data, family="negative_binomial", hurdle="~ 1")
    alone = gb.fit("count ~ x", positive := data[data["count"] > 0], family="negative_binomial")
    assert fit.converged
    assert fit.params["x"] == pytest.approx(alone.params["x"], abs=1e-6)
    assert np.exp(fit.params["log_theta"]) == pytest.approx(alone.family.theta, rel=1e-5)
    crossing = stats.bernoulli.logpmf(data["count"] > 0, len(positive) / len(data)).sum()
    assert fit.llf == pytest.approx(alone.llf + crossing, abs=1e-3)


def test_smooths_beside_random_effects_refuse_weights_that_leave_no_information(rows):
    options = {"family": "poisson", "weights": "w", "cov_type": "nonrobust"}
    with pytest.raises(gb.DataError, match="scale any weights"):
        gb.fit("count ~ s(z) + (1 | g)", rows.assign(w=1e-9), **options)
