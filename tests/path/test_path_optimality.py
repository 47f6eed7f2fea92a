"""The optimality conditions, checked on patsy's dense matrix with statsmodels' derivatives."""

import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize
from scipy.special import expit, softmax

import glmnet_bridge as gb
from glmnet_bridge.fitting.path import loss

F, L = sm.families, sm.families.links


def table(n=300, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 4)) + rng.normal(size=(n, 1)), columns=list("abcd"))
    data["g"], data["h"] = rng.choice(list("pqrs"), n), rng.choice(list("uvw"), n)
    data["w"], data["o"] = rng.uniform(0.5, 2, n), rng.uniform(0, 0.02, n)
    eta = np.tanh(0.4 * data.a - 0.3 * data.b + 0.3 * (data.g == "q"))
    data["binary"] = (rng.random(n) < expit(eta - 1)).astype(int)
    data["count"] = rng.poisson(12 + 4 * eta)
    data["size"] = rng.gamma(12, (2 + eta) / 12)
    data["kind"] = (np.outer(eta, [0, 2, -2, 1]) + rng.gumbel(size=(n, 4))).argmax(axis=1)
    return data.assign(b=100 * data.b + 500)


def worst_breach(path, x, y, family=None, weights=None, offset=0.0):
    """Return how far any coefficient is from optimal, as a share of the largest lambda."""
    w = np.full(len(y), 1 / len(y)) if weights is None else np.asarray(weights / weights.sum())
    x, y = np.asarray(x), np.asarray(y)
    spread = np.sqrt(w @ (x - w @ x) ** 2)[1:, None]
    worst = 0.0
    for lam, row in path.params.iterrows():
        coefs = row.to_numpy().reshape(-1, x.shape[1]).T
        if family is None:
            residuals = np.eye(coefs.shape[1])[y] - softmax(x @ coefs, axis=1)
        else:
            mean = family.link.inverse(x @ coefs[:, 0] + np.asarray(offset))
            residuals = ((y - mean) / (family.variance(mean) * family.link.deriv(mean)))[:, None]
        b = coefs[1:] * spread
        pull = (x - w @ x)[:, 1:].T @ (w[:, None] * residuals) / spread
        pull -= lam * (1 - path.l1_ratio) * b
        l1 = lam * path.l1_ratio
        breaches = np.where(b == 0, np.abs(pull) - l1, np.abs(pull - l1 * np.sign(b)))
        worst = max(worst, breaches.max(), np.abs(w @ residuals).max())
    return worst / (path.lambdas[0] * max(path.l1_ratio, 1e-3))


def models():
    probabilities = [L.Logit, L.Probit, L.CLogLog, L.Cauchy, L.Log]
    positive = [L.Log, L.Identity, L.InversePower, L.InverseSquared, L.Sqrt]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # statsmodels frowns on some of these pairs
        yield from (("binary", F.Binomial(link())) for link in probabilities)
        for link in positive:
            yield "count", F.Poisson(link(), check_link=False)
            yield "count", F.NegativeBinomial(link(), alpha=0.1, check_link=False)
            yield "size", F.Gamma(link(), check_link=False)
            yield "size", F.InverseGaussian(link(), check_link=False)
            yield "size", F.Tweedie(link(), var_power=1.4, check_link=False)
            if link is not L.Identity:
                yield "size", F.Gaussian(link(), check_link=False)


def label(value):
    return (
        value if isinstance(value, str) else f"{type(value).__name__}-{type(value.link).__name__}"
    )


@pytest.mark.parametrize(("response", "family"), list(models()), ids=label)
def test_every_family_and_link_is_optimal(response, family):
    data, terms = table(), "g + a + b + c + d"
    arguments = {"family": family, "l1_ratio": 0.7, "weights": "w", "offset": "o", "n_lambdas": 20}
    path = gb.fit_path(f"{response} ~ {terms}", data, **arguments)
    x = patsy.dmatrix(terms, data)
    assert path.table["df"].iloc[-1] >= 4
    assert worst_breach(path, x, data[response], family, data.w, data.o) < 1e-4


@pytest.fixture(params=["compiled", "gram", "rows"])
def each_form(request, monkeypatch, use_general_descent):
    if request.param != "compiled":
        use_general_descent()
    if request.param == "rows":
        monkeypatch.setattr(loss, "_LARGEST_GRAM", 0)


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("response", ["binary", "kind"])
@pytest.mark.parametrize("terms", ["g * h + a + g:b", "C(g, Helmert) * a + C(h, Sum) + c"])
@pytest.mark.usefixtures("each_form")
def test_factors_and_contrasts_are_optimal(terms, response, l1_ratio):
    data = table()
    data.loc[::7, "a"] = np.nan
    name, family = ("multinomial", None) if response == "kind" else ("binomial", F.Binomial())
    path = gb.fit_path(f"{response} ~ {terms}", data, family=name, l1_ratio=l1_ratio, n_lambdas=12)
    x = patsy.dmatrix(terms, data.dropna())
    assert worst_breach(path, x, data.dropna()[response], family) < 1e-4


@pytest.mark.parametrize("l1_ratio", [0, 0.05, 1])
@pytest.mark.usefixtures("each_instruction_set", "each_descent")
def test_more_columns_than_rows(l1_ratio):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(45, 900)) + rng.normal(size=(45, 1))
    y = (x[:, 0] - x[:, 1] + rng.normal(size=45) > 0).astype(int)
    path = gb.fit_path("y ~ x", {"y": y, "x": x}, l1_ratio=l1_ratio, n_lambdas=25)
    assert worst_breach(path, sm.add_constant(x), y, F.Binomial()) < 1e-4


@pytest.mark.usefixtures("each_form")
def test_large_factors_on_many_rows_whatever_the_threads():
    rng = np.random.default_rng(2)
    data = pd.DataFrame({"f": rng.integers(150, size=9000), "x": rng.normal(size=9000)})
    data["g"] = rng.integers(70, size=9000).astype(np.int8)
    data["y"] = rng.poisson(np.exp(rng.normal(0, 0.3, 150)[data.f] + 0.2 * data.x))
    formula, paths = "y ~ C(f) + C(g) + x", []
    for threads in (1, 3, None):
        gb.set_num_threads(threads)
        paths.append(gb.fit_path(formula, data, family="poisson", n_lambdas=8))
    assert paths[0].params.equals(paths[1].params)
    y, x = patsy.dmatrices(formula, data)
    assert worst_breach(paths[0], x, np.ravel(y), F.Poisson()) < 1e-4


@pytest.mark.parametrize("intercept", ["1", "0"])
def test_wide_ridge_is_the_closed_form(intercept):
    rng = np.random.default_rng(4)
    data = {"x": rng.normal(size=(40, 300)), "g": rng.choice(list("pqr"), 40)}
    data |= {"y": rng.normal(size=40), "free": rng.normal(size=40)}
    arguments = {"l1_ratio": 0, "lambdas": [5, 1e-3], "penalty_factor": {"free": 0, "g": 3}}
    formula = f"y ~ {intercept} + g + free + x"
    path = gb.fit_path(formula, data, family="gaussian", standardize=False, **arguments)
    y, x = map(np.asarray, patsy.dmatrices(formula, data))
    factors = np.r_[0 if intercept == "1" else 3, 3, 3, 0, np.ones(300)]
    factors /= factors[int(intercept) :].mean() * np.sqrt(
        np.mean((y - int(intercept) * y.mean()) ** 2)
    )
    for lam, row in path.params.iterrows():
        expected = np.linalg.solve(x.T @ x / 40 + lam * np.diag(factors), x.T @ y / 40)
        assert_allclose(row, expected.ravel(), atol=1e-8)


@pytest.mark.usefixtures("each_descent")
def test_copied_and_nearly_copied_columns():
    data = table().assign(same=lambda d: d.a, near=lambda d: d.a + 1e-5 * d.d)
    terms = "a + same + near + b + c"
    path = gb.fit_path(f"binary ~ {terms}", data)
    assert worst_breach(path, patsy.dmatrix(terms, data), data.binary, F.Binomial()) < 1e-4


def test_no_penalty_is_the_glm():
    data = table()
    formula, family = "size ~ g + a + b", F.Gamma(L.Log())
    expected = sm.GLM.from_formula(formula, data, family=family).fit(tol=1e-13)
    found = gb.fit_path(formula, data, family=family, lambdas=0).at(0)
    assert_allclose(found.params, expected.params, rtol=1e-7)
    assert_allclose(found.deviance, expected.deviance, rtol=1e-10)


@pytest.mark.parametrize("link", ["log", "identity"])
def test_an_optimum_on_the_edge_matches_a_constrained_optimiser(link):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(80, 3))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = (rng.random(80) < expit(3 * x[:, 0] + x[:, 1] + 1)).astype(int)
    with pytest.warns(gb.ConvergenceWarning, match="limit of what the link allows"):
        path = gb.fit_path("y ~ x", {"y": y, "x": x}, link=link, lambdas=[0.2, 0.05, 0.01])
    assert path.converged
    split = np.c_[np.ones(80), x, -x]  # b is its positive part less its negative part
    low, high, start = (-np.inf, 0, -1) if link == "log" else (0, 1, 0.5)

    for lam, row in path.params.iterrows():

        def objective(v, lam=lam):
            mean = np.exp(split @ v) if link == "log" else split @ v
            return lam * v[1:].sum() - np.log(np.maximum(np.where(y, mean, 1 - mean), 1e-9)).mean()

        best = optimize.minimize(
            objective,
            np.r_[start, np.zeros(6)],
            method="SLSQP",
            bounds=[(None, None)] + [(0, None)] * 6,
            constraints=optimize.LinearConstraint(split, low, high),
            tol=1e-14,
        ).x
        assert_allclose(row, np.r_[best[0], best[1:4] - best[4:]], atol=1e-5)
