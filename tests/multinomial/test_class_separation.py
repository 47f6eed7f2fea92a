import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space
from scipy.optimize import linprog, minimize
from scipy.special import log_softmax

import glmnet_bridge as gb


def fit(formula, data, **options):
    return gb.fit(formula, data, family="multinomial", **options)


def exact(design, codes, n_classes):
    """Find by one linear program which rivals are ruled out, and so which coefficients are lost."""
    units = np.eye(n_classes)[:, 1:]
    pairs = [(i, j) for i, own in enumerate(codes) for j in range(n_classes) if j != own]
    leads = np.array([np.kron(units[codes[i]] - units[j], design[i]) for i, j in pairs])
    count, width = leads.shape
    answer = linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        np.hstack([-leads, np.eye(count)]),
        np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    gone, out = answer.x[width:] > 0.5, np.zeros((len(codes), n_classes), bool)
    out[tuple(np.array(pairs)[gone].T)] = True
    null = null_space(np.vstack([leads[~gone], np.zeros(width)]))
    return out, (np.abs(null) > 1e-8).any(axis=1)


def limiting_deviance(design, codes, out):
    def deviance(flat):
        eta = np.c_[np.zeros(len(codes)), design @ flat.reshape(design.shape[1], -1)]
        return -2 * log_softmax(np.where(out, -np.inf, eta), 1)[np.arange(len(codes)), codes].sum()

    return minimize(deviance, np.zeros(design.shape[1] * (out.shape[1] - 1))).fun


@pytest.mark.parametrize("seed", range(60))
def test_separation_is_exactly_that_of_the_full_linear_program(seed):
    rng = np.random.default_rng(seed)
    n, k = rng.integers(12, 45), rng.integers(2, 5)
    data = pd.DataFrame({"x": rng.normal(size=n).round(seed % 3), "g": np.arange(n) % 3})
    eta = np.outer(data.x, rng.normal(size=k) * rng.choice([1, 6])) + rng.gumbel(size=(n, k))
    codes = np.r_[np.arange(k), eta.argmax(axis=1)[k:]]
    terms = ["x", "x + C(g)", "x + C(g, Sum)", "0 + C(g) + x", "x + I(x**3) + C(g)"][seed % 5]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = fit(f"y ~ {terms}", data.assign(y=codes), method=["irls", "lbfgs"][seed % 7 == 0])
    design = np.asarray(patsy.dmatrix(terms, data))[:, ~found.params.index.isin(found.aliased)]
    out, lost = exact(design, codes, k)
    assert (gb.SeparationWarning in [each.category for each in caught]) == out.any()
    assert found.converged
    assert np.array_equal(found.bse.drop(found.aliased).isna().T.to_numpy().ravel(), lost)
    assert (found.fittedvalues.to_numpy()[out] == 0).all()
    assert found.deviance == pytest.approx(limiting_deviance(design, codes, out), abs=1e-4)
    assert found.deviance == pytest.approx(2 * found.kl_divergence, abs=1e-9)


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
def test_an_empty_cell_leaves_the_other_log_odds_exact(method):
    table = {"y": list("abcab"), "g": list("pppqq"), "n": [10, 20, 5, 8, 4]}
    with pytest.warns(gb.SeparationWarning, match=r"'c:g\[T.q\]'"):
        found = fit("y ~ g", table, freq_weights="n", method=method)
    assert found.separated == ["c:g[T.q]"]
    assert_allclose(found.params, [[np.log(2), np.log(0.5)], [np.log(0.25), -np.inf]], 1e-7)
    variances = [[1 / 10 + 1 / 20, 1 / 10 + 1 / 5], [1 / 10 + 1 / 20 + 1 / 8 + 1 / 4, np.nan]]
    assert_allclose(found.bse**2, variances, 1e-7)
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert_allclose(found.predict({"g": ["q"]}), [[2 / 3, 1 / 3, 0]], 1e-7)
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert_allclose(found.predict({"g": ["q"]}, "linear"), [[0, np.log(0.5), -np.inf]], 1e-7)


def test_a_separated_reference_still_predicts_the_other_classes():
    table = {"y": list("abcbc"), "g": list("pppqq"), "n": [10, 20, 5, 8, 4]}
    with pytest.warns(gb.SeparationWarning):
        found = fit("y ~ g", table, freq_weights="n", cov_type="HC0")
    assert found.params.loc["g[T.q]"].tolist() == [np.inf, np.inf]
    with pytest.warns(gb.SeparationWarning, match="at a limit"):
        assert_allclose(found.predict({"g": ["q"]}), [[0, 2 / 3, 1 / 3]], 1e-7)
    assert np.isfinite(found.bse.loc["Intercept"]).all()


@pytest.mark.parametrize("overlap", [1e-2, 1e-4, 1e-6])
def test_the_slightest_overlap_is_not_separation(overlap):
    x = [-3, -2, -1 + overlap, -1, 0, 1 + overlap, 1, 2, 3]
    found = fit("y ~ x", {"x": x, "y": list("aaabbbccc")})
    assert found.separated == []
    assert np.isfinite(found.params).all(axis=None)


def test_one_rare_level_among_many_rows_is_found():
    rng, n = np.random.default_rng(0), 70_000
    data = pd.DataFrame({"x": rng.normal(1e4, 1, n), "y": rng.integers(3, size=n), "g": "a"})
    data.loc[[100, 101], ["g", "y"]] = [["b", 0], ["b", 1]]
    with pytest.warns(gb.SeparationWarning, match="in 2 of the rows"):
        assert fit("y ~ x + g", data).separated == ["2:g[T.b]"]
