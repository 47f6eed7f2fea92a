"""A linear mixed model's criterion from stored cross-products is the one that reads the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.fitting.marginal.cross_products import CrossProducts
from glmnet_bridge.fitting.marginal.laplace import Laplace
from glmnet_bridge.likelihoods.base import Curvature


def schools(n_rows=400, noise=1.0):
    rng = np.random.default_rng(0)
    sizes = {"g": 20, "h": 3, "k": 2, "rater": 25, "f": 4}
    data = pd.DataFrame({name: rng.integers(size, size=n_rows) for name, size in sizes.items()})
    data[["x", "z", "o"]] = rng.normal(size=(n_rows, 3))
    of_classes = rng.normal(size=(20, 3))[data.g, data.h]
    of_schools = rng.normal(size=20)[data.g] + rng.normal(size=20)[data.g] * data.x
    data["y"] = 50 + data.x + of_schools + of_classes + rng.normal(size=25)[data.rater]
    data["y"] += rng.normal(size=n_rows)
    data["precise"] = data.x + rng.normal(size=20)[data.g] + noise * rng.normal(size=n_rows)
    return data.assign(w=rng.uniform(0.5, 2, n_rows), times=rng.integers(1, 4, n_rows))


DATA = schools()
MODELS = [
    ("y ~ x + (1 | g)", {}),
    ("y ~ x + C(f) + (1 | g/h/k)", {"reml": False}),
    ("y ~ x + (x + z | g)", {"weights": "w", "offset": "o"}),
    ("y ~ 0 + x + (x | g/h)", {"freq_weights": "times"}),
    ("y ~ x * z + (x || g) + (z | rater) + (1 | g:h)", {}),
    ("y ~ x + (1 | g) + (1 | f)", {}),  # with a variance of zero
]


@pytest.fixture
def made(monkeypatch):
    """Collect each `CrossProducts` that a fit makes, with its problem and its start."""
    made = []
    initialise = CrossProducts.__init__

    def record(self, problem, start):
        initialise(self, problem, start)
        made.append((self, problem, start))

    monkeypatch.setattr(CrossProducts, "__init__", record)
    return made


def from_rows(monkeypatch, *args, **options):
    monkeypatch.setattr(CrossProducts, "can_fit", staticmethod(lambda problem: False))
    return gb.fit(*args, family="gaussian", **options)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_criterion_and_its_derivatives_agree(formula, options, made):
    gb.fit(formula, DATA, family="gaussian", **options)
    products, problem, start = made[0]
    rng = np.random.default_rng(1)
    for has_zero in (False, True):
        theta = rng.normal(size=len(problem.random.is_diagonal))
        theta[-1] *= not has_zero
        general = Laplace(problem, np.r_[start, np.zeros(problem.effects.size)])
        expected = general.evaluate(theta, Curvature.EXPECTED)
        evaluation, params, dispersion, _ = products.modes(theta, Curvature.EXPECTED)
        assert evaluation.deviance == pytest.approx(expected.deviance, rel=1e-12)
        assert_allclose(evaluation.score, expected.score, atol=1e-8)
        assert_allclose(evaluation.matrix.dense(), expected.matrix.dense(), atol=1e-8)
        assert_allclose(params, general.latest.params, atol=1e-9)
        assert dispersion == pytest.approx(general.latest.dispersion, rel=1e-11)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_fits_agree(formula, options, monkeypatch):
    with monkeypatch.context() as patch:  # so that the rows cannot stand in unseen
        patch.setattr(Laplace, "derivatives", None)
        fit = gb.fit(formula, DATA, family="gaussian", **options)
    expected = from_rows(monkeypatch, formula, DATA, **options)
    assert fit.llf == pytest.approx(expected.llf, rel=1e-11)
    for name in ("params", "bse", "pvalues"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-5, atol=1e-12)
    pd.testing.assert_frame_equal(fit.variance_components, expected.variance_components, rtol=1e-5)
    pd.testing.assert_frame_equal(fit.random_effects["g"], expected.random_effects["g"], rtol=1e-5)


def test_a_nearly_exact_fit_goes_back_to_the_rows(monkeypatch):
    data = schools(noise=1e-7)
    fit = gb.fit("precise ~ x + (1 | g)", data, family="gaussian")
    expected = from_rows(monkeypatch, "precise ~ x + (1 | g)", data)
    assert fit.converged
    assert fit.scale == pytest.approx(1e-14, rel=0.2, abs=0)
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)
