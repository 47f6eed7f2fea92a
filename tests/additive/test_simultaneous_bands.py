"""Bands that hold a whole curve."""

import numpy as np
import pytest
from means_cases import DATA
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb


def multiples(band):
    return (band["conf_high"] - band["estimate"]) / band["std_error"]


def test_the_band_of_a_line_tends_to_working_and_hotellings():
    fit = gb.fit("y ~ x", DATA, family="gaussian")
    everywhere = DATA.x.mean() + np.tan(np.linspace(-1.55, 1.55, 150))
    band = fit.effect_curve("x", everywhere, simultaneous=True)
    assert_allclose(band["std_error"], fit.effect_curve("x", everywhere)["std_error"])
    assert_allclose(multiples(band), np.sqrt(2 * stats.f.isf(0.05, 2, fit.df_resid)), rtol=1e-3)


def test_changes_along_a_line_are_one_statistic():
    fit = gb.fit("y ~ x", DATA, family="gaussian")
    band = fit.effect_curve("x", reference=1, simultaneous=True)
    assert_allclose(band, fit.effect_curve("x", reference=1), rtol=1e-4)


def test_a_smooth_that_is_shrunk_to_a_line_may_still_bend():
    x = np.linspace(0, 1, 200)
    noise = np.tile([1.0, -1, -1, 1], 50)
    fit = gb.fit("y ~ s(x)", {"y": x + noise, "x": x}, family="gaussian")
    assert fit.smooths["edf"].iloc[0] < 1.01
    band, pointwise = fit.effect_curve("x", simultaneous=True), fit.effect_curve("x")
    assert_allclose(band["estimate"], pointwise["estimate"])
    assert (band["std_error"] > 1.1 * pointwise["std_error"]).iloc[[0, 25, -1]].all()


@pytest.mark.parametrize("n_waves", [1, 2])
def test_bands_hold_a_faint_bend(n_waves):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 1, 200)
    truth = x + 0.25 * np.sin(2 * n_waves * np.pi * x)
    held = []
    for _ in range(40):
        fit = gb.fit("y ~ s(x)", {"y": truth + rng.normal(size=200), "x": x}, family="gaussian")
        band = fit.effect_curve("x", x[::15], simultaneous=True)
        held.append((band["conf_low"].lt(truth[::15]) & band["conf_high"].gt(truth[::15])).all())
    assert np.mean(held) >= 0.85


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("z ~ s(x) + (1 | id)", {"family": "gaussian"}),
        ("ill ~ s(x) + (1 | id)", {}),
        ("y ~ b + s(x, by=b)", {"family": "gaussian", "cluster": "id"}),
        ("y ~ s(x)", {"family": "gaussian", "absorb": "id"}),
        ("y ~ s(x, shape='increasing')", {"family": "gaussian"}),
        ("grade ~ s(x, k=5)", {"family": "multinomial"}),
        ("grade ~ s(x, k=5)", {"family": "ordinal"}),
        ("ill ~ x + b", {"hidden": 2, "penalty": 1}),
    ],
)
def test_every_kind_of_fit_has_a_wider_band(formula, options):
    fit = gb.fit(formula, DATA, **options)
    band, pointwise = (fit.effect_curve("x", [0, 0.5, 1, 2], simultaneous=s) for s in (True, False))
    assert (band["conf_high"] > pointwise["conf_high"]).all()
    assert (band["std_error"] < 4 * pointwise["std_error"]).all()


@pytest.mark.filterwarnings("ignore::glmnet_bridge.DataWarning")  # that nothing was imputed
def test_pooled_and_loaded_fits(tmp_path):
    fits = [gb.fit("y ~ s(x)", DATA, family="gaussian")] * 2
    wanted = fits[0].effect_curve("x", [0, 1, 2], simultaneous=True)
    assert_allclose(
        gb.pool(fits).effect_curve("x", [0, 1, 2], simultaneous=True), wanted, atol=1e-3
    )
    fits[0].save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert_allclose(loaded.effect_curve("x", [0, 1, 2], data=DATA, simultaneous=True), wanted)
