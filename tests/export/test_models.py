"""Each kind of model, in real engines, against `predict`."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from export_cases import (
    ENGINES,
    NEW,
    TRAINING,
    check,
    exported,
    fitted,
    onnx_runtime,
    predicted,
)
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge import nn


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        *(
            ("event", "binomial", link)
            for link in ("logit", "probit", "cloglog", "loglog", "cauchit")
        ),
        *(("amount", "gamma", link) for link in ("log", "inverse", "sqrt", "identity")),
        ("amount", "inverse_gaussian", None),
    ],
)
def test_links_far_into_their_tails(response, family, link):
    rows = NEW.assign(x=NEW.x * np.geomspace(0.1, 1e4, len(NEW)))
    fit = fitted(f"{response} ~ x + g", family=family, link=link)
    check(fit, rows)
    _check_extremes(fit)


@pytest.mark.parametrize("engine", ENGINES)
def test_the_probits_tail_has_all_its_digits(engine):
    fit, rows = fitted("event ~ 0 + x", family="binomial", link="probit"), NEW[20:].copy()
    rows["x"] = (eta := np.linspace(-25, 6, len(rows))) / fit.params["x"]
    assert_allclose(exported(fit, rows, engine), stats.norm.cdf(eta), rtol=1e-11)


MODELS = {
    "multinomial": ("rank ~ x + g", {"family": "multinomial", "reference": "few"}),
    "ordinal": ("rank ~ s(x) + g", {"family": "ordinal"}),
    "ordinal cloglog": ("rank ~ x + offset(z / 9)", {"family": "ordinal", "link": "cloglog"}),
    "inflated": ("count ~ x + g", {"family": "poisson", "zero": "~ z + g", "exposure": "years"}),
    "hurdle": ("count ~ x", {"family": "poisson", "hurdle": "~ h"}),
    "hurdle with theta": ("count ~ x", {"family": "negative_binomial", "hurdle": "~ s(z)"}),
    "gamma hurdle": ("count ~ x", {"family": "gamma", "link": "log", "hurdle": "~ z"}),
    "tweedie": ("count ~ x", {"family": "tweedie", "offset": "z", "exposure": "years"}),
    "random": ("y ~ s(z) + (x | firm) + (1 | g:h) + (0 + flag | k)", {}),
    "nested": ("event ~ x + (1 | g/firm)", {"family": "binomial"}),
    "random classes": ("rank ~ x + (1 | firm)", {"family": "multinomial"}),
    "absorbed": ("count ~ x + h", {"family": "poisson", "absorb": ["firm", "g:k"]}),
    "aliased": ("y ~ x + I(2 * x) + g + I(g == 'b')", {}),
    "network": ("count ~ x + log(z) + g", {"family": "poisson", "exposure": "years", "hidden": 4}),
    "deep": ("y ~ 0 + x + z", {"hidden": (3, 2), "activation": "relu", "skip": False}),
    "network of classes": ("rank ~ x + g", {"family": "multinomial", "hidden": 2}),
    "ordinal network": ("rank ~ x + g", {"family": "ordinal", "hidden": 2, "activation": "silu"}),
    "inflated network": ("count ~ x", {"family": "poisson", "zero": "~ z", "hidden": 2}),
    "mixed network": ("y ~ x + z + (1 | firm)", {"hidden": 2, "activation": "softplus"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_models_as_loaded_from_a_file(name, tmp_path):
    formula, options = MODELS[name]
    quick = {"penalty": 0.5, "restarts": 1} if "hidden" in options else {}
    fitted(formula, **options, **quick).save(tmp_path / "model.gb")
    fit = gb.load(tmp_path / "model.gb")
    check(fit)
    _check_extremes(fit)


def _check_extremes(fit):
    """No value aborts a query or gives a wrong number, though a huge one may give none."""
    values = [0, 5e-324, 1e-300, 1e-160, 300, 2000, 1e90, 1e160, 1e300, 1.7e308]
    values += [-value for value in values]
    rows = TRAINING.loc[[0] * 60].assign(x=values * 2 + [1] * 20, z=[1] * 20 + values * 2)
    expected = predicted(fit, rows.reset_index(drop=True))
    options = {"outcome": "few"} if expected.ndim == 2 else {}
    expected = (expected["few"] if options else expected).to_numpy()
    is_modest = (rows[["x", "z"]].abs() < 1e99).all(axis=1).to_numpy() & (abs(expected) < 1e99)
    for engine in ENGINES:
        found = exported(fit, rows, engine, **options)
        compared = is_modest | ~(np.isnan(found) | np.isnan(expected))
        assert_allclose(found[compared], expected[compared], 1e-9, 1e-12, err_msg=engine)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ x + g * h + ns(z, 3)", {}),
        ("rank ~ x + g", {"family": "multinomial"}),
        ("count ~ x + g", {"family": "poisson", "zero": "~ z"}),
    ],
)
def test_points_of_a_path(formula, options):
    path = gb.fit_path(formula, TRAINING, **options)
    for at in (0, len(path.lambdas) // 3):
        check(path.at(path.lambdas[at]))
    with pytest.raises(ValueError, match=r"To export, choose one: path.at"):
        path.to_sql()


@pytest.mark.parametrize(
    ("response", "family", "value"),
    [("event", "binomial", True), ("count", "poisson", 0), ("rank", "multinomial", "few")],
)
def test_separated_levels_are_at_their_limit(response, family, value):
    rows = TRAINING.assign(**{response: TRAINING[response].mask(TRAINING.h == "u", value)})
    fit = fitted(f"{response} ~ x + h", rows, family)
    assert np.isin(predicted(fit, NEW), [0, 1]).any()
    check(fit)


@pytest.mark.parametrize(
    ("response", "options"),
    [
        ("count", {"family": "poisson", "zero": "~ z"}),
        ("count", {"family": "negative_binomial", "hurdle": "~ z"}),
        ("count", {"family": "poisson", "hurdle": "~ z", "exposure": "years"}),
        ("I(amount * event)", {"family": "gamma", "link": "log", "hurdle": "~ z"}),
    ],
)
def test_each_part_of_a_two_part_model(response, options):
    fit = fitted(f"{response} ~ x", **options)
    for which in ("prob-zero", "prob-main", "mean-main", "mean-nonzero"):
        check(fit, which=which)
    with pytest.raises(ValueError, match="needs a fit with zero= or hurdle="):
        fitted("count ~ x", family="poisson").to_sql(which="prob-zero")


def test_rates_named_exposures_and_typical_groups():
    fit = fitted("count ~ x + (1 | firm)", family="poisson", exposure=TRAINING.years)
    check(fit, exposure="z")
    check(fit, NEW.drop(columns=["years", "firm"]), which="rate", random=False)
    with pytest.raises(gb.DataError, match="Pass exposure="):
        fit.to_sql()
    with pytest.raises(gb.DataError, match="exposure= must be the name of a column"):
        fit.to_sql(exposure=TRAINING.years)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("count ~ x + z + firm + x:g", {"family": "poisson", "exposure": "years"}),
        ("rank ~ x + firm", {"family": "multinomial"}),
        ("amount ~ x + firm", {"family": "gamma"}),
    ],
)
def test_automatic_networks(formula, options):
    fit = fitted(formula, hidden="auto", **options)
    assert fit._predictor.weights[2] > 0
    check(fit, engines=["onnx"])
    with pytest.raises(ValueError, match=r"because of the network of hidden='auto'.*to_onnx"):
        fit.to_sql(outcome="few" if "rank" in formula else None)


def test_the_graphs_signature():
    runtime = onnx_runtime(fitted("rank ~ log(age) + g + flag", family="ordinal"))
    assert {each.name: (each.type, each.shape) for each in runtime.get_inputs()} == {
        "age": ("tensor(double)", ["n"]),
        "g": ("tensor(string)", ["n"]),
        "flag": ("tensor(double)", ["n"]),
    }
    assert [(each.name, each.shape) for each in runtime.get_outputs()] == [("mean", ["n", 4])]
    classes = json.loads(runtime.get_modelmeta().custom_metadata_map["classes"])
    assert classes == ["no", "few", "some", "all"]


def _every_layer():
    x = nn.Input(9, 12, 3)
    first = nn.BatchNorm()(nn.Convolution(4, (3, 5), padding=(1, 2), bias=False)(x))
    second = nn.Activation("silu")(nn.Convolution(4, 3, padding=1)(first))
    joined = nn.Concatenate()(nn.Add()(first, second), x)
    pooled = nn.MaxPool(2)(nn.Activation("softplus")(nn.Convolution(3, 2, stride=(1, 2))(joined)))
    hidden = nn.BatchNorm()(nn.Dense(5)(nn.Dropout(0.2)(nn.Flatten()(pooled))))
    return nn.Graph(nn.Dense(3)(nn.Concatenate()(hidden, nn.Activation("logistic")(hidden))))


@pytest.mark.parametrize("kind", ["characters", "colour"])
def test_image_networks(kind):
    rng = np.random.default_rng(0)
    if kind == "colour":
        images = rng.integers(0, [256, 100, 30], (90, 9, 12, 3)).astype(np.uint8)
        labels, options = pd.Series(rng.integers(0, 3, 90)), {"network": _every_layer()}
    else:
        (images, labels), options = gb.character_images(90, length=2, alphabet="OXT"), {}
    with warnings.catch_warnings(action="ignore"):
        fit = gb.fit_images(images, labels, epochs=2, batch_size=16, **options)
    (found,) = onnx_runtime(fit).run(["mean"], {"images": images.astype(np.float32)})
    expected = fit.predict(images, which="mean")
    assert expected.std().min() > 1e-4
    assert_allclose(found, expected, atol=2e-6)  # both are in single precision
