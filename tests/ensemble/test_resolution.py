"""Which numeric predictors get fine knots, and what the small network does with a wide factor."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb
from glmnet_bridge.fitting.ensemble.resolution import refined
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.observations import Observations
from glmnet_bridge.predictors.encoding import Encoding

N = 3_000


def is_refined(x, scores, information, cluster=None) -> bool:
    rows = Observations(Design.from_array(x[:, None]), scores, cluster=cluster)
    coarse = Encoding.learn(rows, 24, kept=np.array([0]))
    fine = refined(coarse, rows, scores[:, None], np.full((N, 1), information))
    return fine.sizes > coarse.sizes


@pytest.mark.parametrize("seed", range(5))
def test_only_a_rough_effect_gets_fine_knots(seed):
    rng = np.random.default_rng(seed)
    day = rng.integers(200, size=N)
    x = day.astype(float)
    noise = rng.normal(size=N)
    assert not is_refined(x, 3 * np.sin(x / 30) + noise * (1 + x / 50), 1.0)
    assert not is_refined(x, (rng.random(N) < 0.01) - 0.01, 0.01 * 0.99)
    rough = 3 * np.sin(x / 30) + 0.6 * rng.normal(size=200)[day] + noise
    assert is_refined(x, rough, 1.0)
    assert not is_refined(x, rough, 1.0, cluster=day)  # new days would gain nothing


def test_prices_that_change_from_day_to_day_are_learnt():
    rng = np.random.default_rng(0)
    of_day = rng.normal(size=150)
    day = rng.integers(150, size=N)
    rows = pd.DataFrame({"day": day, "y": of_day[day] + 0.5 * rng.normal(size=N)})
    fit = gb.fit("y ~ day", rows, family="gaussian", hidden="auto")
    errors = fit.predict(pd.DataFrame({"day": np.arange(150)})) - of_day
    assert np.mean(errors**2) < 0.1  # 25 knots could do no better than about 0.8


@pytest.mark.parametrize("monotone", [None, {"b": "increasing"}])
def test_the_small_network_adds_a_wide_factors_effects(monotone):
    rng = np.random.default_rng(0)
    of_level = rng.normal(size=20)
    level = rng.integers(20, size=N)
    rows = pd.DataFrame({"a": rng.normal(size=N), "b": rng.normal(size=N)})
    rows["g"] = pd.Categorical(level)
    rows["y"] = np.sin(2 * rows.a) + np.tanh(2 * rows.b) + 0.3 * rows.a * rows.b + of_level[level]
    rows["y"] += 0.2 * rng.normal(size=N)
    fit = gb.fit("y ~ a + g + b", rows, family="gaussian", hidden="auto", monotone=monotone)
    small = fit._predictor.small[0]

    def by_level(a):
        new = pd.DataFrame({"a": a, "b": 0.0, "g": pd.Categorical(range(20))})
        return small.linear_predictor(fit._spec.design_for(new), None)

    assert np.std(by_level(0.0) - of_level) < 0.04  # the GLM alone errs by about 0.07
    assert_allclose(by_level(0.8) - by_level(-0.8), 2 * np.sin(1.6), atol=0.2)
    assert np.ptp(by_level(0.8) - by_level(-0.8)) < 1e-9
