"""A shape parameter that the fitters have never heard of is estimated through its protocol."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import glmnet_bridge as gb
from glmnet_bridge.families.discrete import NegativeBinomial, Theta
from glmnet_bridge.fitting.marginal.working_model import WorkingModel


class Size(Theta):
    name = "size"

    def at(self, value):
        return Clumped(self.family.link, theta=value)


class Clumped(NegativeBinomial):
    @property
    def shape_parameter(self):
        return Size(self)


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=400), "g": rng.integers(20, size=400)})
    mean = np.exp(1 + 0.5 * rows.x + 0.3 * rng.normal(size=20)[rows.g])
    return rows.assign(y=rng.negative_binomial(2, 2 / (2 + mean)))


def test_it_maximises_the_likelihood(rows):
    def minus_log_likelihood(params):
        mean, size = np.exp(params[0] + params[1] * rows.x), params[2]
        return -stats.nbinom.logpmf(rows.y, size, size / (size + mean)).sum()

    best = optimize.minimize(minus_log_likelihood, [1, 0.5, 2], method="Nelder-Mead", tol=1e-10)
    fit = gb.fit("y ~ x", rows, family=Clumped())
    assert [*fit.params, fit.family.theta] == pytest.approx(best.x, rel=1e-5)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x", {}),
        ("y ~ s(x)", {}),
        ("y ~ x + (1 | g)", {}),
        ("y ~ x", {"absorb": "g", "bias_correction": False}),
    ],
)
def test_every_model_agrees_with_the_specialised_search(rows, formula, options, monkeypatch):
    # Only the specialised search adjusts for what curves take up, so both are told of none.
    monkeypatch.setattr(WorkingModel, "penalised_edf", lambda self, logs: 0.0)
    general = gb.fit(formula, rows, family=Clumped(), **options)
    specialised = gb.fit(formula, rows, family="negative_binomial", **options)
    assert general.family.theta == pytest.approx(specialised.family.theta, rel=1e-5)
    errors = general._linear.estimate.shape_error, specialised._linear.estimate.shape_error
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)
