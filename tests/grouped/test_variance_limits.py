"""The upper limit of a variance that is estimated at zero, against a likelihood written here."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp

import glmnet_bridge as gb


def profile_deviance(x, y, sd):
    """Return the least deviance of pairs over the coefficients, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)

    def deviance(coefs):
        eta = (coefs[0] + coefs[1] * x)[..., None] + sd * nodes
        by_node = log_expit(np.where(y[..., None], eta, -eta)).sum(axis=1)
        return -2 * logsumexp(by_node, axis=1, b=weights / weights.sum()).sum()

    return minimize(deviance, [-3.0, 1.0]).fun


def test_the_limit_lets_a_rare_events_intercept_move():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 2))
    y = rng.random(x.shape) < expit(x - 2.5)
    rows = pd.DataFrame({"x": x.ravel(), "y": y.ravel(), "pair": np.arange(x.size) // 2})
    component = gb.fit("y ~ x + (1 | pair)", rows).variance_components.iloc[0]
    assert component["sd"] == 0
    rise = profile_deviance(x, y, component["conf_high"]) - profile_deviance(x, y, 0)
    assert np.sqrt(rise) == pytest.approx(1.96, rel=0.1)
