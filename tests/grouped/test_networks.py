"""Random effects on the output of a network."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

FORMULA = "y ~ x + z + (1 | g)"
each_size = pytest.mark.parametrize("hidden", [5, "auto"])


@cache
def rows(n_groups=60, size=12):
    rng, g = np.random.default_rng(0), np.arange(n_groups * size) // size
    data = pd.DataFrame({"g": g, "x": rng.uniform(-2, 2, len(g))})
    data["z"], data["b"] = rng.uniform(-2, 2, n_groups)[g], rng.normal(0, 0.7, n_groups)[g]
    data["f"] = 1.5 * np.sin(2 * data.x) + 0.6 * data.z**2
    return data.assign(y=data.f + data.b + rng.normal(0, 0.5, len(g)))


@cache
def fitted(hidden, *shape):
    return gb.fit(FORMULA, rows(*shape), family="gaussian", hidden=hidden)


@pytest.mark.parametrize(("hidden", "shape"), [(5, ()), ("auto", ()), (5, (400, 2))])
def test_the_curves_go_to_the_network_and_the_rest_to_the_groups(hidden, shape):
    """The truth's own residuals give the variances to aim at. The linear model misses them."""
    fit, data = fitted(hidden, *shape), rows(*shape)
    oracle = gb.fit("y ~ offset(f) + (1 | g)", data, family="gaussian").variance_components["sd"]
    assert fit.converged
    assert_allclose(fit.variance_components["sd"], oracle, rtol=0.08)
    assert (fit.glm.variance_components["sd"] > 1.2 * oracle).all()
    assert np.std(fit.predict(random=False) - data.f) < 0.25
    assert fit.glm_deviance == pytest.approx(fit.glm.deviance)


def test_a_network_that_finds_nothing_is_the_mixed_model():
    data = rows().assign(y=lambda d: d.x + d.b > np.random.default_rng(1).logistic(size=len(d)))
    fit = gb.fit("y ~ x + (1 | g)", data, hidden=3, penalty=1e9)
    assert_allclose(fit.predict(), fit.glm.predict(), atol=1e-4)
    assert_allclose(fit.variance_components, fit.glm.variance_components, rtol=1e-3)
    assert_allclose(fit.get_prediction().se, fit.glm.get_prediction().se, rtol=0.1)
    assert_allclose(fit.layer_weights["output"]["y"][:2], fit.glm.params, rtol=1e-3)


@each_size
def test_the_error_of_a_groups_variable_counts_groups_and_not_rows(hidden):
    data = rows()
    by_group = data.assign(y=data.y - data.f).groupby("g").mean()
    least = gb.fit("y ~ z", by_group, family="gaussian").bse["z"]
    assert least < fitted(hidden).effects().loc["z", "std_error"] < 2.5 * least


@each_size
def test_predictions_for_seen_and_unseen_levels(hidden):
    fit, new = fitted(hidden), {"x": [0.3, 0.3], "z": [1.0, 1.0], "g": [4, 999]}
    seen, unseen = fit.predict(new)
    assert seen - unseen == pytest.approx(fit.random_effects["g"]["estimate"][4])
    assert fit.predict({"x": [0.3], "z": [1.0]}, random=False).item() == pytest.approx(unseen)
    assert fit.deviance == pytest.approx((fit.resid_response**2).sum())


@each_size
def test_a_saved_network_is_whole(hidden, tmp_path):
    fit = fitted(hidden)
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb")
    assert str(loaded.summary()) == str(fit.summary())
    assert "bootstrap" not in str(fit.summary())
    assert_allclose(loaded.get_prediction(rows()).se, fit.get_prediction().se)
    pd.testing.assert_frame_equal(loaded.effects(data=rows()), fit.effects())


def test_compare_prefers_the_network_to_its_mixed_model():
    found = gb.compare({"mixed": fitted(5).glm, "network": fitted(5)}, folds=2)
    assert found.fold_deviances.mean().idxmin() == "network"


def test_counts_with_factors_an_exposure_and_slopes():
    data, rng = rows().copy(), np.random.default_rng(2)
    data["kind"], data["years"] = rng.choice(list("abc"), 720), rng.uniform(1, 3, 720)
    data["y"] = rng.poisson(data.years * np.exp(data.f / 2 + data.b))
    fit = gb.fit("y ~ x + z + kind + (x || g)", data, family="poisson", exposure="years", hidden=4)
    assert np.std(np.log(fit.predict(random=False) / data.years) - data.f / 2) < 0.25
    assert fit.interactions().index.nlevels == 2
    for plot in (gb.plots.caterpillar, gb.plots.graph, gb.plots.residuals, gb.plots.effects):
        plot(fit)


@pytest.mark.parametrize("name", ["bootstrap", "distil"])
def test_what_would_ignore_the_groups_is_refused(name):
    with pytest.raises(ValueError, match=rf"{name}.* does not allow for \(1 \| g\)"):
        getattr(fitted(5), name)()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": False}, "direct path"),
        ({"cluster": "g"}, "has no robust errors"),
        ({"reml": False}, "would ignore 'reml'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(FORMULA, rows().assign(y=rows().y > 1), hidden=2, **options)


def test_an_ensemble_that_is_the_mixed_model_has_its_errors():
    """The ensemble shrinks a useless factor in every fold, but the mixed model does not."""
    rng = np.random.default_rng(3)
    data = rows().assign(kind=rng.choice(list("abc"), 720))
    data["y"] = data.b + data.x + rng.normal(0, 0.5, 720)
    fit = gb.fit("y ~ x + kind + (1 | g)", data, family="gaussian", hidden="auto")
    assert fit.blend["GLM"] == 1
    assert_allclose(fit.effects().iloc[:, :2], fit.glm.effects().iloc[:, :2], rtol=1e-3)
    assert_allclose(fit.get_prediction().se, fit.glm.get_prediction().se, rtol=1e-3)


def classes():
    """Three classes, whose log odds against the first have a curve and each group's effect."""
    data, rng = rows(40, 60), np.random.default_rng(2)
    effects = rng.normal(0, 0.8, (40, 2))[data.g]
    curves = np.c_[2 * np.sin(2 * data.x), data.x**2 - 1.5]
    utilities = np.c_[np.zeros(len(data)), curves + effects] + rng.gumbel(size=(len(data), 3))
    return data.assign(y=utilities.argmax(axis=1), first=curves[:, 0], second=curves[:, 1])


@each_size
def test_a_multinomial_network_finds_the_curves_and_the_variances(hidden):
    """The mixed model that is given the true curves has the variances to aim at."""
    data = classes()
    fit = gb.fit("y ~ x + (1 | g)", data, family="multinomial", hidden=hidden)
    oracle = gb.fit("y ~ first + second + (1 | g)", data, family="multinomial")
    assert fit.converged
    assert_allclose(fit.variance_components["sd"], oracle.variance_components["sd"], rtol=0.1)
    assert np.abs(fit.predict() - oracle.predict()).to_numpy().mean() < 0.04
    assert np.abs(fit.glm.predict() - oracle.predict()).to_numpy().mean() > 0.1


@pytest.mark.parametrize("family", ["multinomial", "poisson"])
def test_a_network_that_finds_nothing_has_the_mixed_models_effects(family):
    """Here the groups lower some variances, from those of a fit that takes them as known."""
    fit = gb.fit("y ~ x + z + (1 | g)", classes(), family=family, hidden=2, penalty=1e9)
    assert_allclose(fit.predict(), fit.glm.predict(), atol=1e-4)
    ours, theirs = fit.effects(), fit.glm.effects()
    assert_allclose(ours["estimate"], theirs["estimate"], atol=1e-4)
    assert_allclose(ours["std_error"], theirs["std_error"], rtol=0.05)


def test_a_tweedie_network_that_finds_nothing_has_the_mixed_models_dispersion():
    rng = np.random.default_rng(2)
    data = rows(30, 8)
    data = data.assign(y=rng.gamma(rng.poisson(np.exp(data.b / 2)), np.exp(data.b / 2)))
    family = gb.families.Tweedie(power=1.5)
    fit = gb.fit("y ~ x + (1 | g)", data, family=family, hidden=2, penalty=1e9)
    mixed = gb.fit("y ~ x + (1 | g)", data, family=family)
    assert fit.scale == pytest.approx(mixed.scale, rel=1e-3)
    assert_allclose(fit.variance_components, mixed.variance_components, rtol=1e-3)
    assert_allclose(fit.effects()["std_error"], mixed.effects()["std_error"], rtol=1e-3)
