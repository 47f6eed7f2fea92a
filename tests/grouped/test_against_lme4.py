"""Mixed models against lme4, lmerTest and glmmTMB."""

import numpy as np
import pytest
from additive_cases import gaussian
from grouped_cases import DATA, LAPLACE, R
from numpy.testing import assert_allclose

import glmnet_bridge as gb


def assert_agrees(fit, case, bse_rtol):
    count = len(case["params"])  # which leaves out a two-part model's shape
    assert fit.converged
    assert_allclose((fit.params[:count] - case["params"]) / case["bse"], 0, atol=1e-3)
    assert_allclose(fit.bse[:count], case["bse"], rtol=bse_rtol)
    assert fit.llf == pytest.approx(case["llf"], abs=1e-4)
    sds = fit.variance_components.drop("Residual", errors="ignore")["sd"]
    assert_allclose(sorted(sds), np.atleast_1d(case["sd"]), rtol=1e-3)


@pytest.mark.parametrize("name", R["linear"])
def test_a_gaussian_fit_is_lme4s(name):
    """Our errors allow for the estimated variances, as lme4's do not, so are a little larger."""
    case = R["linear"][name]
    fit = gb.fit(case["formula"], DATA, **case["options"])
    assert_agrees(fit, case, 0.02)
    assert (fit.bse > np.array(case["bse"]) * (1 - 1e-4)).all()
    assert_allclose([fit.aic, fit.scale], [case["aic"], case["scale"]], rtol=1e-4)
    assert_allclose(fit.fittedvalues[:5], case["fitted"], atol=1e-4)
    first = fit.random_effects["a"][:5]
    assert_allclose(
        first[["estimate", "conditional_sd"]].T, [case["effects"], case["errors"]], atol=1e-4
    )
    assert_allclose(fit.t_test(np.eye(5)).df_denom, case["df"], rtol=0.01)
    wanted = np.array(case["anova"])
    assert_allclose(fit.anova()[["df", "df_denom"]], wanted[:, :2], rtol=0.01)
    assert_allclose(fit.anova()["statistic"], wanted[:, 2], rtol=0.04)


@pytest.mark.parametrize("name", R["general"])
def test_any_other_fit_is_glmmtmbs(name):
    case = R["general"][name]
    fit = gb.fit(case["formula"], DATA, **case["options"], **LAPLACE)
    assert_agrees(fit, case, 2e-3)
    assert fit.aic == pytest.approx(case["aic"], abs=1e-3)
    assert_allclose(fit.get_prediction(which="linear").se[:5], case["errors"], rtol=2e-3)
    if name == "negative_binomial":
        assert fit.family.theta == pytest.approx(case["sigma"], rel=1e-3)
    if name == "probit":
        limits = fit.variance_components[["conf_low", "conf_high"]].iloc[0]
        assert_allclose(limits, case["interval"], rtol=2e-3)


@pytest.mark.parametrize("case", R["quadrature"])
def test_quadrature_is_glmers(case):
    fit = gb.fit("binary ~ g + x + (1 | a)", DATA, quadrature=case["nodes"], use_t=False)
    assert_agrees(fit, case, 2e-3)


@pytest.mark.parametrize("name", R["several"])
def test_ordinal_and_two_part_fits_are_clmms_and_glmmtmbs(name):
    case = R["several"][name]
    fit = gb.fit(case["formula"], DATA, **LAPLACE | case["options"])
    assert_agrees(fit, case, 2e-3)
    assert "Random effects" in str(fit.summary())
    assert fit.effects()["std_error"].gt(0).all()


def test_reml_fits_with_other_fixed_effects_are_refitted():
    table = gb.anova(*(gaussian(f"level ~ {terms} + (1 | a)", DATA) for terms in ("g + x", "g")))
    assert table["statistic"].iloc[1] == pytest.approx(R["added_fixed"], abs=1e-5)
    assert table.columns.name == "by ML"
