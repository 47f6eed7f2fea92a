"""The core's twins of a mixed model's criterion are the general one, which reads the rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.fitting.marginal.laplace import Laplace
from glmnet_bridge.likelihoods.base import Curvature


def schools(n_rows=400, noise=1.0):
    rng = np.random.default_rng(0)
    sizes = {"g": 20, "h": 3, "k": 2, "rater": 25, "f": 4}
    data = pd.DataFrame({name: rng.integers(size, size=n_rows) for name, size in sizes.items()})
    data[["x", "z", "o"]] = rng.normal(size=(n_rows, 3))
    of_classes = rng.normal(size=(20, 3))[data.g, data.h]
    of_schools = rng.normal(size=20)[data.g] + rng.normal(size=20)[data.g] * data.x
    eta = data.x + of_schools + of_classes + rng.normal(size=25)[data.rater]
    data["y"] = 50 + eta + rng.normal(size=n_rows)
    data["precise"] = data.x + rng.normal(size=20)[data.g] + noise * rng.normal(size=n_rows)
    data["passed"] = eta > rng.logistic(size=n_rows)
    data["count"] = rng.poisson(np.exp(eta / 3))
    data["wins"] = rng.binomial(4, 1 / (1 + np.exp(-eta / 2)))
    data["losses"] = 4 - data.wins
    data["grade"] = pd.qcut(data.y, 5, labels=False)
    return data.assign(w=rng.uniform(0.5, 2, n_rows), times=rng.integers(1, 4, n_rows))


DATA = schools()
GAUSSIAN = {"family": "gaussian"}
ORDINAL = {"family": "ordinal"}
MODELS = [
    ("y ~ x + (1 | g)", GAUSSIAN),
    ("y ~ x + C(f) + (1 | g/h/k)", GAUSSIAN | {"reml": False}),
    ("y ~ x + (x + z | g)", GAUSSIAN | {"weights": "w", "offset": "o"}),
    ("y ~ 0 + x + (x | g/h)", GAUSSIAN | {"freq_weights": "times"}),
    ("y ~ x * z + (x || g) + (z | rater) + (1 | g:h)", GAUSSIAN),
    ("y ~ x + (1 | g) + (1 | f)", GAUSSIAN),  # with a variance of zero
    # Each of these also has REML's criterion, for its few groups.
    ("passed ~ x + C(f) + (1 | g)", {"quadrature": 7, "freq_weights": "times"}),
    ("passed ~ x + (x | g)", {"quadrature": 5, "link": "probit"}),
    ("passed ~ x + (1 | g/h/k)", {"quadrature": 3}),
    ("count ~ x + (1 | g) + (x | g:h)", {"family": "poisson", "quadrature": 3}),
    ("count ~ x + (x | g) + (1 | rater)", {"family": "poisson", "exposure": "w", "quadrature": 1}),
    ("cbind(wins, losses) ~ x + (1 | g/h)", {"link": "cloglog"}),
    ("grade ~ x + C(f) + (1 | g)", ORDINAL | {"quadrature": 5, "freq_weights": "times"}),
    ("grade ~ x + (x | g) + (1 | rater)", ORDINAL | {"quadrature": 1}),
    ("grade ~ 1 + (1 | g/h)", ORDINAL | {"link": "loglog", "offset": "o", "quadrature": 3}),
]


def without_twins(monkeypatch, *args, **options):
    monkeypatch.setattr(Laplace, "_compile", lambda self: None)
    return gb.fit(*args, **options)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_criteria_and_the_fits_agree(formula, options, monkeypatch):
    twins = []
    compile_twin = Laplace._compile

    def record(laplace):
        twins.append((compile_twin(laplace), replace(laplace), laplace.criteria))
        return twins[-1][0]

    monkeypatch.setattr(Laplace, "_compile", record)
    fit = gb.fit(formula, DATA, **options)
    rng = np.random.default_rng(1)
    assert twins
    for twin, laplace, criteria in twins:
        assert criteria[laplace.quadrature] is twin is not None  # it was not given up
        n_theta = len(laplace.problem.random.is_diagonal)
        for has_zero in (False, True):
            params = rng.normal(0, 0.5, n_theta + laplace.problem.outer_columns.size)
            params[n_theta - 1] *= not has_zero
            general = replace(laplace, criteria={laplace.quadrature: None}, latest=None)
            for _ in range(2):  # the second time, from the modes
                expected = general.evaluate(params, Curvature.EXPECTED)
            found = twin.modes(params, Curvature.EXPECTED)
            modes = general.latest
            assert found.evaluation.deviance == pytest.approx(expected.deviance, rel=1e-11)
            assert_allclose(found.evaluation.score, expected.score, atol=1e-7)
            assert_allclose(found.evaluation.matrix.dense(), expected.matrix.dense(), atol=1e-6)
            assert_allclose(found.params, np.r_[modes.coefs, modes.effects], atol=1e-8)
            assert found.dispersion == pytest.approx(modes.dispersion, rel=1e-11)

    expected = without_twins(monkeypatch, formula, DATA, **options)
    assert fit.llf == pytest.approx(expected.llf, rel=1e-8)
    for name in ("params", "bse", "pvalues"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-4, atol=1e-7)
    pd.testing.assert_frame_equal(fit.variance_components, expected.variance_components, rtol=1e-4)
    effects, expected_effects = fit.random_effects["g"], expected.random_effects["g"]
    pd.testing.assert_frame_equal(effects, expected_effects, rtol=1e-4, atol=1e-5)


def test_a_nearly_exact_fit_goes_back_to_the_rows(monkeypatch):
    data = schools(noise=1e-7)
    fit = gb.fit("precise ~ x + (1 | g)", data, family="gaussian")
    expected = without_twins(monkeypatch, "precise ~ x + (1 | g)", data, family="gaussian")
    assert fit.converged
    assert fit.scale == pytest.approx(1e-14, rel=0.2, abs=0)
    assert_allclose(fit.bse, expected.bse, rtol=1e-9)
