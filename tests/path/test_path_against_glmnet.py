"""Paths against R's glmnet at a tight threshold: see fixtures/paths.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

R = json.loads((Path(__file__).parents[1] / "fixtures" / "paths.json").read_text())
DATA = pd.DataFrame(R["data"])
WIDE = pd.DataFrame(R["wide"]).add_prefix("x").assign(y=R["wide_y"])
TERMS = "g + a + b + c + d + e + flat"
DUMMIES = "0 + " + TERMS.replace("g", " + ".join(f"I(1.0 * (g == '{g}'))" for g in "qrs"))
ROWS = {"weights": "w", "offset": "o"}
GAUSSIAN = {"family": "gaussian"}

CASES = {
    "gaussian": ("real", GAUSSIAN),
    "gaussian_net": ("real", {**GAUSSIAN, "l1_ratio": 0.4, **ROWS}),
    "gaussian_ridge": ("real", {**GAUSSIAN, "l1_ratio": 0}),
    "gaussian_raw": ("real", {**GAUSSIAN, "l1_ratio": 0.5, "standardize": False}),
    "gaussian_origin": ("real", {**GAUSSIAN, "l1_ratio": 0.5}),
    "binomial": ("binary", {}),
    "binomial_net": ("binary", {"l1_ratio": 0.3, **ROWS}),
    "binomial_ridge": ("binary", {"l1_ratio": 0, "standardize": False}),
    "binomial_origin": ("binary", {}),
    "binomial_grouped": ("wins + losses", {}),
    "binomial_factors": ("binary", {"l1_ratio": 0.8, "penalty_factor": {"g": 2, "a": 0, "c": 0.5}}),
    "binomial_excluded": ("binary", {"penalty_factor": [1, 1, 1, np.inf, 1, 3, 1, 1, 1]}),
    "binomial_limits": ("binary", {"lower_limits": -0.01, "upper_limits": 0.4}),
    "binomial_positive": ("binary", {"lower_limits": 0}),
    "poisson": ("count", {"family": "poisson"}),
    "poisson_net": ("count", {"family": "poisson", "l1_ratio": 0.5, **ROWS}),
    "multinomial": ("Q('class')", {"family": "multinomial"}),
    "multinomial_net": ("Q('class')", {"family": "multinomial", "l1_ratio": 0.5, "weights": "w"}),
    "probit": ("binary", {"link": "probit"}),
    "gamma": ("size", {"family": "gamma", "link": "log", "l1_ratio": 0.5}),
    "negative_binomial": ("count", {"family": gb.families.NegativeBinomial(theta=3)}),
    "wide": ("y", GAUSSIAN),
    "wide_net": ("I(y > 0)", {"l1_ratio": 0.2}),
    "wide_ridge": ("y", {**GAUSSIAN, "l1_ratio": 0}),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("each_descent")
def test_default_path_matches_glmnet(name):
    (response, arguments), expected = CASES[name], R["paths"][name]
    terms, data = (".", WIDE) if "wide" in name else (DUMMIES if "origin" in name else TERMS, DATA)
    path = gb.fit_path(f"{response} ~ {terms}", data, **arguments)

    lambdas = path.lambdas
    if name == "binomial_limits":  # glmnet ends at a pause, when two coefficients sit at limits
        assert path.table["df"].iloc[-1] == 8
        lambdas = lambdas[: len(expected["lambdas"])]
    assert_allclose(lambdas, expected["lambdas"], rtol=1e-7)
    params = np.array(expected["params"])[:, "origin" in name :]
    found = path.params.to_numpy()[expected["kept"]]
    assert_allclose(found, params, rtol=1e-5, atol=2e-6)
    assert np.array_equal(found == 0, params == 0)
    ratio = path.table["deviance_ratio"].to_numpy()[expected["kept"]]
    assert_allclose(ratio, expected["deviance_ratio"], atol=1e-6)
    assert_allclose(path.null_deviance, expected["null_deviance"], rtol=1e-8)


@pytest.mark.parametrize(
    ("family", "response", "arguments"),
    [
        ("gaussian", "real", {"l1_ratio": 0.5}),
        ("binomial", "binary", {"weights": "w"}),
        ("poisson", "count", {"offset": "o"}),
        ("multinomial", "Q('class')", {}),
    ],
)
def test_cross_validation_matches_glmnet(family, response, arguments):
    expected = R["validations"][family]
    arguments = {"family": family, "lambdas": expected["lambdas"], "folds": "fold", **arguments}
    path = gb.fit_path(f"{response} ~ {TERMS}", DATA, **arguments)
    assert_allclose(path.table["cv_deviance"], expected["mean"], rtol=1e-6)
    assert_allclose(path.table["cv_std_error"], expected["std_error"], rtol=1e-5)
    assert (path.lambda_min, path.lambda_1se) == (expected["min"], expected["one_se"])
