"""zero= and hurdle= take offsets and random effects of their own, as they take smooths."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmnet_bridge as gb

FIXTURE = json.loads((Path(__file__).parents[1] / "fixtures/further_predictors.json").read_text())
DATA = pd.DataFrame(FIXTURE["data"])

# glmmTMB's hurdle is the log odds of a zero, and ours of a positive response, so signs differ.
CASES = {
    "offset": ("y ~ x", "poisson", {"zero": "~ z + offset(w)"}),
    "both_offsets": ("y ~ x", "poisson", {"zero": "~ z + offset(w)", "exposure": "years"}),
    "zero_only": ("y ~ x", "poisson", {"zero": "~ z + (1 | g)"}),
    "both": (
        "y ~ x + offset(log(years)) + (1 | g)",
        "poisson",
        {"zero": "~ z + offset(w) + (1 | g)"},
    ),
    "crossed": ("spread ~ x + (1 | g)", "negative_binomial", {"zero": "~ z + (1 | h)"}),
    "slopes": ("y ~ x + (1 | g)", "poisson", {"zero": "~ z + (z | g)"}),
    "hurdle": ("y ~ x + (1 | g)", "poisson", {"hurdle": "~ z + offset(-w) + (1 | g)"}),
    "hurdle_exposure": (
        "y ~ x",
        "poisson",
        {"hurdle": "~ z + offset(log(years))", "exposure": "years"},
    ),
    "hurdle_gamma": (
        "amount ~ x + (1 | g)",
        "gamma",
        {"hurdle": "~ z + (1 | g) + (1 | h)", "link": "log"},
    ),
}


def fit_of(case, data=DATA, **options):
    formula, family, arguments = CASES[case]
    if "|" in f"{formula} {arguments}":
        options = {"quadrature": 1} | options
    return gb.fit(formula, data, family=family, **arguments, **options)


@pytest.mark.parametrize("case", CASES)
def test_estimates_agree_with_glmmtmb(case):
    fit, expected = fit_of(case), FIXTURE["fits"][case]
    sign = -1 if case.startswith("hurdle") else 1
    assert fit.converged
    assert_allclose(fit.llf, expected["llf"], atol=1e-4)
    coefs = np.r_[expected["mean"], sign * np.array(expected["zero"])]
    assert_allclose(fit.params[:4], coefs, atol=5e-4)
    assert_allclose(fit.bse[:4], expected["mean_errors"] + expected["zero_errors"], rtol=2e-3)
    assert_allclose(fit.predict(DATA[::40]), expected["fitted"], rtol=2e-3)
    if expected["sds"]:
        assert_allclose(fit.variance_components["sd"], expected["sds"], atol=1e-3)
