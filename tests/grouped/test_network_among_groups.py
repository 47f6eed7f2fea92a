"""A mixed network's curve in a variable of the groups rests on the groups, and not on the rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb


def test_its_band_is_as_wide_as_that_of_a_mixed_model_of_the_true_form(tmp_path):
    rng = np.random.default_rng(0)
    g = np.repeat(np.arange(30), 20)
    z = np.linspace(-2, 2, 30)[g]
    rows = pd.DataFrame({"y": z**2 + rng.normal(size=30)[g] + rng.normal(size=600), "z": z, "g": g})
    network = gb.fit("y ~ z + (1 | g)", rows, family="gaussian", hidden=3)
    parabola = gb.fit("y ~ z + I(z ** 2) + (1 | g)", rows, family="gaussian")
    ours, least = (fit.effect_curve("z", [-2, 0, 2])["std_error"] for fit in (network, parabola))
    assert (ours > 0.95 * least).all()
    assert (ours < 2.5 * least).all()
    typical = network.get_prediction({"z": [0]}, random=False)
    assert typical.se_mean[0] == pytest.approx(ours[0], rel=0.1)

    network.save(tmp_path / "network.gb")
    loaded = gb.load(tmp_path / "network.gb").effect_curve("z", [-2, 0, 2], data=rows)
    assert_allclose(loaded["std_error"], ours)
