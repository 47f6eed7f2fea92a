"""Every family and link against R's glm, MASS::glm.nb and brglm2."""

import numpy as np
import pytest
from glm_data import ANSWERS, ROWS, case_name
from numpy.testing import assert_allclose

import glmnet_bridge as gb


def assert_agrees(result, case, names):
    assert list(result.params.index) == case["names"]
    assert result.converged
    for name in names:
        wanted = np.array(case[name], dtype=float)
        assert_allclose(getattr(result, name), wanted, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
@pytest.mark.parametrize("case", ANSWERS["glm"], ids=case_name)
def test_glm(case, method):
    # The table's weights are not precisions, so by default they would make the errors robust.
    result = gb.fit(case["formula"], ROWS, method=method, cov_type="nonrobust", **case["options"])
    totals = ["deviance", "null_deviance", "aic", "bic", "llf", "scale", "df_resid"]
    if (
        result.family.name == "tweedie"
    ):  # glm has no likelihood for it, so test_tweedie.py checks it
        totals = [name for name in totals if name not in ("aic", "bic", "llf")]
    assert_agrees(result, case, ["params", "bse", "pvalues", *totals])
    for name, wanted in case["first_rows"].items():
        assert_allclose(getattr(result, name)[:3], wanted, rtol=1e-6, err_msg=name)
    assert result.deviance == pytest.approx(2 * result.scale * result.kl_divergence, rel=1e-10)
    assert result.kl_contributions.sum() == pytest.approx(result.kl_divergence)
    assert_allclose(result.predict(ROWS), result.fittedvalues, rtol=1e-12)
    if case["theta"]:
        assert result.family.theta == pytest.approx(case["theta"], rel=1e-6)
        assert f"(standard error {case['theta_se']:.4g};" in " ".join(result.summary().notes)


@pytest.mark.parametrize("case", ANSWERS["firth"], ids=case_name)
def test_firth(case):
    result = gb.fit(case["formula"], ROWS, firth=True, **case["options"])
    assert_agrees(result, case, ["params", "bse", "pvalues", "deviance", "aic"])
    assert not result.separated
    assert "Firth" in str(result.summary())
