"""Absorbed effects beside smooths, random effects and several predictors, and shapes beside random
effects: against R, and against the fit with a dummy for each level."""

import json
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from additive_cases import DATA as CURVES
from additive_cases import gaussian
from grouped_cases import DATA, FIXTURES, LAPLACE, uncorrected
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import glmnet_bridge as gb
from glmnet_bridge.fitting.marginal import additive
from glmnet_bridge.fitting.terms import Terms

R = json.loads((FIXTURES / "combined.json").read_text())


def sparse_rows():
    """Return rows in groups so small that many have only one outcome, or lack a class."""
    rng = np.random.default_rng(1)
    n = 400
    data = pd.DataFrame({"x": rng.normal(size=n), "z": rng.uniform(size=n)})
    data["g"], data["h"], data["k"] = rng.integers([70, 4, 12], size=(n, 3)).T
    eta = data.x / 2 + np.sin(5 * data.z) + rng.normal(0, 0.7, 70)[data.g] + np.sin(data.k)
    count = rng.poisson(np.exp(eta / 2)) * (rng.random(n) > 0.3)
    return data.assign(
        real=eta + rng.normal(size=n),
        binary=1 * (eta > rng.logistic(size=n)),
        grade=np.digitize(eta + rng.logistic(size=n), [-0.5, 1]),
        kind=np.argmax(np.c_[0 * eta, eta, -eta / 2] + rng.gumbel(size=(n, 3)), axis=1),
        count=count,
        amount=np.exp(eta / 3) * rng.gamma(3, size=n) * (count > 0),
        between=data.g % 7,
        flag=1.0 * ((count == 0) & (data.index % 7 == 0)),
    )


SPARSE = sparse_rows()


def with_and_without_dummies(formula, absorb=("g", "h"), data=SPARSE, **options):
    dummies = " + ".join(f"C({name})" for name in absorb)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gb.SeparationWarning)
        warnings.simplefilter("ignore", gb.AliasingWarning)
        wanted = gb.fit(formula.replace("~", f"~ {dummies} +"), data, **options)
        return gb.fit(formula, data, absorb=list(absorb), **uncorrected(options)), wanted


def assert_same(fit, wanted, tol):
    """`tol` is in standard errors."""
    assert fit.converged
    table = fit.tidy()
    expected = wanted.tidy().loc[table.index]
    is_finite = np.isfinite(expected["estimate"])
    assert_allclose(table["estimate"][~is_finite], expected["estimate"][~is_finite])
    errors = (table["estimate"] - expected["estimate"]) / expected["std_error"]
    assert (errors[is_finite].abs() < tol).all()
    assert_allclose(table["std_error"], expected["std_error"], rtol=tol)
    for name in ("llf", "aic", "edf", "df_resid"):
        assert_allclose(getattr(fit, name), getattr(wanted, name), atol=10 * tol, err_msg=name)


@pytest.mark.parametrize("name", R["additive"])
def test_smooths_are_mgcvs(name):
    case = R["additive"][name]
    fit = gb.fit(case["formula"], CURVES, **uncorrected(case["options"]))
    assert_allclose([fit.params["v"], fit.bse["v"]], [case["params"], case["bse"]], rtol=1e-3)
    assert_allclose([fit.edf, fit.deviance], [case["edf"], case["deviance"]], rtol=1e-4)
    assert_allclose(fit.smooths["edf"], case["smooths"], atol=2e-3)
    assert_allclose(fit.predict(CURVES[:10]), case["fitted"], atol=1e-3)


@pytest.mark.parametrize("name", R["likelihood"])
def test_random_effects_and_several_predictors_are_rs(name):
    case = R["likelihood"][name]
    is_glmm = "sd" in case and "satterthwaite" not in case
    fit = gb.fit(
        case["formula"], DATA, **uncorrected(case["options"]), **(LAPLACE if is_glmm else {})
    )
    assert_allclose((fit.params - case["params"]) / fit.bse, 0, atol=1e-3)
    # lme4's standard errors take the variances as known, and ours do not.
    assert_allclose(fit.bse, case["bse"], rtol=0.02 if "satterthwaite" in case else 1e-3)
    assert fit.llf == pytest.approx(case["llf"], abs=1e-5)
    assert (fit.aic + 2 * fit.llf) / 2 == pytest.approx(case["df"])
    predicted = np.reshape(fit.predict(DATA[:10]).to_numpy(), (10, -1))[:, 0]
    assert_allclose(predicted, case["fitted"], rtol=1e-3)
    if "sd" in case:
        sds = fit.variance_components["sd"].drop("Residual", errors="ignore")
        assert_allclose(np.sort(sds), case["sd"], rtol=1e-3)
    if "satterthwaite" in case:
        dfs = [fit.wald_test(f"{column} = 0").df_denom for column in fit.params.index]
        assert_allclose(dfs, case["satterthwaite"], rtol=1e-2)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("real ~ x + between + s(z)", {"family": "gaussian"}),
        ("real ~ x + s(between)", {"family": "gaussian"}),
        ("real ~ x + s(z, shape='increasing')", {"family": "gaussian"}),
        ("binary ~ x + s(z)", {}),
        ("count ~ x + flag + s(z)", {"family": "quasipoisson"}),
        ("count ~ x + s(z, shape='concave')", {"family": "negative_binomial"}),
        ("kind ~ x + s(z)", {"family": "multinomial"}),
        ("grade ~ x + between", {"family": "ordinal"}),
        ("binary ~ x", {"family": "ordinal", "link": "probit"}),
        ("count ~ x + flag", {"family": "poisson", "zero": "~ z"}),
        ("count ~ x", {"family": "poisson", "hurdle": "~ z"}),
        ("amount ~ x", {"family": "gamma", "link": "log", "hurdle": "~ z + C(h)"}),
    ],
)
def test_sparse_groups_give_the_dummy_variable_fit(formula, options):
    fit, wanted = with_and_without_dummies(formula, **options)
    assert_same(fit, wanted, tol=1e-6)
    is_determined = SPARSE.groupby("g")["count"].transform("any") | ("hurdle" not in options)
    assert_allclose(fit.fittedvalues[is_determined], wanted.fittedvalues[is_determined], atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("real ~ (1 | k)", {"family": "gaussian"}),
        ("real ~ x + between + s(z) + (1 | k)", {"family": "gaussian"}),
        ("real ~ x + (0 + x | g) + (1 | k)", {"family": "gaussian", "reml": False}),
        ("binary ~ x + (1 | k)", {}),
        ("binary ~ x + (1 | k)", {"quadrature": 7}),
        ("binary ~ x + s(z, shape='decreasing') + (1 | k)", {}),
        ("count ~ x + flag + (1 | k)", {"family": "poisson"}),
        ("count ~ x + (1 | k)", {"family": "poisson", "hurdle": "~ z", "use_t": False}),
        ("kind ~ x + (1 | k)", {"family": "multinomial"}),
    ],
)
def test_random_effects_give_the_dummy_variable_fit(formula, options):
    fit, wanted = with_and_without_dummies(formula, **options)
    assert_same(fit, wanted, tol=1e-3)
    sds = (each.variance_components["sd"] for each in (fit, wanted))
    assert_allclose(*sds, atol=1e-3)
    columns = ["estimate", "conditional_sd", "rows"]
    assert_allclose(*(each.random_effects["k"][columns] for each in (fit, wanted)), atol=1e-3)


@pytest.mark.parametrize("formula", ["real ~ x + s(z)", "binary ~ x + s(z)"])
def test_smoothness_is_nearly_the_same_where_groupings_are_too_large_to_factor(
    formula, monkeypatch
):
    monkeypatch.setattr(additive, "_MOST_FOR_EXACT_CRITERION", 0)
    family = "gaussian" if "real" in formula else "binomial"
    fit, wanted = with_and_without_dummies(formula, family=family)
    assert_same(fit, wanted, tol=1e-6 if family == "gaussian" else 0.01)


def test_thresholds_are_those_of_an_observed_cell_if_the_first_levels_never_meet():
    """Period is age plus cohort, so the cell of the three first levels cannot be estimated."""
    data = DATA.assign(age=DATA["c"], cohort=DATA["a"] % 4)
    data["period"] = -(data["age"] + data["cohort"])
    absorb = ("age", "cohort", "period")
    fit, wanted = with_and_without_dummies("grade ~ x", absorb, data, family="ordinal")
    assert_allclose(fit.fittedvalues, wanted.fittedvalues, atol=1e-6)
    assert fit.bse.between(0.01, 1).all()


@pytest.mark.parametrize(
    ("terms", "absorb", "message"),
    [
        ("(1 | a)", "a", r"intercepts of \(1 \| a\)"),
        ("(1 | a)", "a:c", r"'a:c' already hold the intercepts of \(1 \| a\)"),
        ("(x | a)", ["b", "a"], r"write \(0 \+ \.\.\. \| a\)"),
        ("(0 + z | a)", "a", "slopes in 'z'"),
    ],
)
def test_a_random_term_that_the_absorbed_effects_span_is_refused(terms, absorb, message):
    with pytest.raises(gb.DataError, match=message):
        gaussian(f"level ~ x + {terms}", DATA, absorb=absorb)


def test_a_shape_that_the_curve_has_anyway_changes_nothing():
    formulas = (f"binary ~ s(x{shape}) + (1 | a)" for shape in (", shape='increasing'", ""))
    shaped, free = (gb.fit(formula, DATA) for formula in formulas)
    assert_allclose(shaped.fittedvalues, free.fittedvalues)
    assert shaped.llf == free.llf


@pytest.mark.parametrize(
    ("response", "family"), [("binary", "binomial"), ("grade", "ordinal"), ("real", "gaussian")]
)
def test_a_curve_beside_random_effects_keeps_its_shape(response, family):
    grid = pd.DataFrame({"z": np.linspace(0, 1, 50), "x": 0.0, "k": 0})
    steps = []
    for shape in ("", ", shape='increasing'"):
        fit = gb.fit(f"{response} ~ x + s(z{shape}) + (1 | k)", SPARSE, family=family)
        assert fit.converged
        curve = np.reshape(fit.predict(grid).to_numpy(), (50, -1))[:, -1]
        steps.append(np.diff(curve).min())
    assert steps[0] < -1e-3
    assert steps[1] > -1e-9


def test_a_shaped_curve_and_its_variances_maximise_the_restricted_likelihood():
    """At the fit's smoothing parameter, by dense algebra and a general optimiser."""
    fit = gaussian("real ~ x + s(z, shape='decreasing') + (1 | k)", SPARSE)
    estimate = fit._main.linear_estimate
    terms = Terms.of(fit._spec)
    columns = fit._rows().frame.design.to_dense()
    x, z = np.hsplit(columns, [terms.n_fixed])
    y = SPARSE["real"].to_numpy()
    penalty = np.diag(estimate.smoothing.penalty[: terms.n_fixed])
    rows = terms.constraints(estimate)
    shaped = {"type": "ineq", "fun": lambda b: rows @ b, "jac": lambda b: rows}
    df = len(y) - np.count_nonzero(penalty.diagonal() == 0)

    def criterion(ratio):
        precision = np.linalg.inv(np.eye(len(y)) + ratio * z @ z.T)
        gram = x.T @ precision @ x + penalty
        moments = x.T @ precision @ y
        best = minimize(
            lambda b: (b @ gram @ b - 2 * moments @ b, 2 * (gram @ b - moments)),
            np.zeros(len(gram)),
            jac=True,
            constraints=shaped,
            options={"ftol": 1e-13, "maxiter": 1000},
        )
        squares = best.fun + y @ precision @ y
        logdet = np.linalg.slogdet(gram)[1] - np.linalg.slogdet(precision)[1]
        return df * np.log(squares) + logdet, squares / df, best.x

    ratio = fit.variance_components["variance"].iloc[0] / fit.scale
    value, scale, coefs = criterion(ratio)
    assert fit.scale == pytest.approx(scale)
    assert_allclose(fit.predict(SPARSE, random=False), x @ coefs, atol=1e-5)
    assert value < min(criterion(0.98 * ratio)[0], criterion(1.02 * ratio)[0])


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(1 | g)", {"family": "gaussian"}),
        ("(1 | g)", {"family": "poisson"}),
        ("s(x)", {"family": "poisson", "absorb": "g"}),
        ("x", {"family": "poisson", "absorb": ["g", "h"]}),
    ],
)
def test_a_factor_beside_groupings_is_never_formed(terms, options):
    rng = np.random.default_rng(0)
    n, n_levels = 20_000, 60
    data = pd.DataFrame(rng.integers([n_levels, 100, 7], size=(n, 3)), columns=["f", "g", "h"])
    data = data.assign(x=rng.normal(size=n), y=rng.poisson(2 + data["g"] % 3))
    gb.fit(f"y ~ {terms}", data[:2000], **options)  # so that imports are not counted
    tracemalloc.start()
    try:
        gb.fit(f"y ~ C(f) + {terms}", data, **options)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * n * n_levels
