"""Beside random effects, a curve has the same band whether a factor is absorbed or not."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb


@pytest.mark.parametrize(
    ("family", "term"), [("gaussian", "(1 | g)"), ("gaussian", "(x | g)"), ("poisson", "(1 | g)")]
)
def test_a_curves_band_is_that_of_dummy_variables(family, term):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(8), 24)
    table = pd.DataFrame({"g": g, "f": rng.choice(list("abcdef"), 192), "x": rng.normal(size=192)})
    eta = rng.normal(1, 0.7, 8)[g] + rng.normal(0.3, 0.4, 8)[g] * table["x"]
    table["y"] = rng.normal(eta) if family == "gaussian" else rng.poisson(np.exp(eta))
    absorbed = gb.fit(f"y ~ x + {term}", table, family=family, absorb="f")
    dummies = gb.fit(f"y ~ x + f + {term}", table, family=family)
    curves = [fit.effect_curve("x", points=4, random=False) for fit in (absorbed, dummies)]
    widths = [(each["conf_high"] - each["conf_low"]) / each["std_error"] for each in curves]
    assert_allclose(*widths, rtol=0.01)
