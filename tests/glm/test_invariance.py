"""What must not change a fit."""

import multiprocessing
import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from glm_data import ROWS
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import glmnet_bridge as gb

MODELS = st.sampled_from(
    [
        ("binary", {}),
        ("wins + losses", {"link": "probit"}),
        ("count", {"family": "poisson", "exposure": "years"}),
        ("spread", {"family": "negative_binomial"}),
        ("amount", {"family": "gaussian", "weights": "w"}),
        ("amount", {"family": "gamma", "weights": "w"}),
        ("amount", {"family": "inverse_gaussian", "link": "log"}),
        ("claims", {"family": "tweedie"}),
        ("split", {"firth": True}),
    ]
)
SEEDS = st.integers(0, 10**6)


def assert_same(left, right):
    for name in ("params", "bse", "pvalues", "deviance", "null_deviance", "aic", "bic", "nobs"):
        assert_allclose(getattr(left, name), getattr(right, name), rtol=1e-7, err_msg=name)


@given(MODELS, SEEDS)
def test_row_order(model, seed):
    formula, options = f"{model[0]} ~ g + x * z", model[1]
    shuffled = ROWS.sample(frac=1, random_state=seed)
    assert_same(gb.fit(formula, shuffled, **options), gb.fit(formula, ROWS, **options))


@given(MODELS, st.integers(-30, 30), st.integers(-1000, 1000))
def test_rescaling(model, exponent, shift):
    formula, options, factor = f"{model[0]} ~ g + z + x", model[1], 10.0**exponent
    scaled = gb.fit(formula, ROWS.assign(x=(ROWS.x + shift) * factor), **options)
    plain = gb.fit(formula, ROWS, **options)
    units = [1, 1, 1, factor]
    assert_allclose(scaled.params[1:] * units, plain.params[1:], rtol=1e-7)
    assert_allclose(scaled.bse[1:] * units, plain.bse[1:], rtol=1e-7)


@given(MODELS, SEEDS)
def test_frequency_weights_are_repeated_rows(model, seed):
    formula, options = f"{model[0]} ~ g + scale(x) + bs(z, df=4) + I(w - w.mean())", model[1]
    repeats = np.random.default_rng(seed).integers(0, 4, len(ROWS))
    repeated = gb.fit(formula, ROWS.loc[ROWS.index.repeat(repeats)], **options)
    assert_same(gb.fit(formula, ROWS, freq_weights=repeats, **options), repeated)


@pytest.fixture(scope="module")
def large():
    """Enough rows for a warm start, sorted, with a level that its sample does not see."""
    rng = np.random.default_rng(0)
    n = 90_001
    rows = pd.DataFrame({"x": np.sort(rng.normal(size=n)), "z": rng.gamma(2, 50, n)})
    rows["g"] = rng.choice(list("abc"), n)
    rows["h"] = np.where((rows.index >= 45_200) & (rows.index < 45_230), "rare", rows.g)
    rows["binary"] = 1 * (rng.random(n) < expit(rows.x - 0.01 * rows.z))
    rows["count"] = rng.poisson(np.exp(0.5 * rows.x) * rng.gamma(2, 0.5, n))
    return rows


@pytest.mark.parametrize("terms", ["x + z", "g * x + z", "h + x", "z + I(z + 1e-5 * x)"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "tweedie", "gaussian"])
def test_large_fit_solves_the_score_equations(large, terms, family):
    response = "binary" if family == "binomial" else "count"
    result = gb.fit(f"{response} ~ {terms}", large, family=family)
    design = np.asarray(patsy.dmatrix(terms, large.astype({"g": "category", "h": "category"})))
    mean, eta = result.fittedvalues.to_numpy(), result.predict(which="linear")
    deviation = np.sqrt(result.family.variance(mean))
    q, r = np.linalg.qr(design * (result.family.link.inverse_derivative(eta) / deviation)[:, None])
    assert_allclose(design @ result.params, eta, atol=1e-7)
    assert np.abs(q.T @ ((large[response] - mean) / deviation)).max() < 1e-7
    errors = np.sqrt(result.scale * (np.linalg.inv(r) ** 2).sum(axis=1))
    assert_allclose(result.bse, errors, rtol=1e-7)


def test_separation_in_a_large_fit(large):
    with pytest.warns(gb.SeparationWarning, match="30 rows"):
        result = gb.fit("binary ~ h + x", large.assign(binary=large.binary | (large.h == "rare")))
    assert result.separated == ["h[T.rare]"]


def test_thread_count(large):
    results = []
    for count in (1, 2, 5):
        gb.set_num_threads(count)
        results.append(gb.fit("count ~ g * x + z", large, family="quasipoisson").tidy())
    gb.set_num_threads(None)
    assert_array_equal(results[0], results[1])
    assert_array_equal(results[0], results[2])


def test_instruction_set(large, each_instruction_set):
    result = gb.fit("count ~ 0 + g", large, family="poisson")
    totals = large.groupby("g")["count"]
    assert_allclose(result.params, np.log(totals.mean()), rtol=1e-11)
    assert_allclose(result.bse, totals.sum() ** -0.5, rtol=1e-9)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
def test_fit_in_a_forked_child(large):
    context, wanted = multiprocessing.get_context("fork"), gb.fit("binary ~ x", large).deviance
    answer = context.Value("d")
    child = context.Process(
        target=lambda: setattr(answer, "value", gb.fit("binary ~ x", large).deviance), daemon=True
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python and Polars both caution against fork itself
        child.start()
    child.join(60)
    assert answer.value == wanted


def test_factor_of_five_thousand_levels():
    codes = np.repeat(np.arange(5000), 3)
    y = np.random.default_rng(0).normal(size=len(codes))
    result = gb.fit("y ~ C(g)", {"g": codes, "y": y}, family="gaussian")
    means = y.reshape(-1, 3).mean(axis=1)
    assert_allclose(result.params[1:], means[1:] - means[0], atol=1e-10)
    assert_allclose(result.bse[1:], np.sqrt(result.scale * 2 / 3), rtol=1e-8)
