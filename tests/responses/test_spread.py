"""Families with a dispersion, and dispersion=, against glmmTMB and mgcv."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures/spread.json").read_text())
DATA = pd.DataFrame(FIXTURE["data"])

RESPONSES = {
    "gaussian": "real",
    "gamma": "size",
    "tweedie": "cost",
    "negative_binomial": "count",
    "negative_binomial_1": "count",
    "beta": "share",
    "beta_binomial": "wins + losses",
    "student_t": "wild",
}
CASES = {
    "beta_constant": ("share ~ x", {"family": "beta", "link": "cloglog"}),
    "beta_binomial_constant": ("wins + losses ~ x", {"family": "beta_binomial", "link": "probit"}),
    "inflated": ("sparse ~ x", {"family": "negative_binomial", "zero": "~ z", "dispersion": "~ z"}),
    "inflated_linear": ("sparse ~ x + (1 | g)", {"family": "negative_binomial_1", "zero": "~ z"}),
}
for name, response, family in [
    ("hurdle", "sparse", "negative_binomial"),
    ("hurdle_linear", "sparse", "negative_binomial_1"),
    ("hurdle_gamma", "amount", gb.families.Gamma("log")),
    ("hurdle_beta", "cover", "beta"),
]:
    CASES[name] = f"{response} ~ x", {"family": family, "hurdle": "~ z", "dispersion": "~ z"}
for family, response in RESPONSES.items():
    options = {"family": family, "link": "log" if family == "gamma" else None}
    CASES[f"{family} fixed"] = f"{response} ~ x", options | {"dispersion": "~ z + offset(o)"}
    CASES[f"{family} mixed"] = f"{response} ~ x + (1 | g)", options | {"dispersion": "~ z"}


def fitted(case, rows=DATA, **more):
    formula, options = CASES[case]
    if "|" in formula:
        more = {"quadrature": 1, "use_t": False} | more
    return gb.fit(formula, rows, **options | more)


@pytest.mark.parametrize("case", CASES)
def test_estimates_errors_and_likelihood_are_glmmtmbs(case):
    fit = fitted(case)
    expected = FIXTURE["fits"][case]
    params = fit.params.drop("log_df", errors="ignore")
    # glmmTMB's hurdle is the log odds of a zero, and ours of a positive response.
    signs = np.where(params.index.str.startswith("hurdle:"), -1, 1)
    assert fit.converged
    assert np.abs((signs * params - expected["params"]) / expected["errors"]).max() < 2e-3
    assert_allclose(fit.bse[params.index], expected["errors"], rtol=2e-3)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-4)
    assert_allclose(fit.predict(DATA[::50]), expected["fitted"], rtol=1e-3, atol=1e-4)
    if expected["sds"]:
        assert_allclose(fit.variance_components["sd"], expected["sds"], rtol=1e-3)
