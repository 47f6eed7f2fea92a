"""Additive models against mgcv's REML fits, and ns() and poly() against R's."""

import numpy as np
import pandas as pd
import pytest
from additive_cases import DATA, R
from numpy.testing import assert_allclose

import glmnet_bridge as gb

NEW = pd.concat([DATA[:20], pd.DataFrame(R["beyond"])], ignore_index=True)
KEYS = "edf", "deviance", "scale"
pytestmark = pytest.mark.filterwarnings("ignore:.*(far outside|valid gamma mean)")


def fit_of(case):
    return gb.fit(case["formula"], DATA, **case["options"])


@pytest.mark.parametrize("name", R["cases"])
def test_the_fit_is_mgcvs(name):
    case = R["cases"][name]
    fit, table = fit_of(case), np.array(case["smooths"])
    found = fit.get_prediction(NEW, "linear")
    assert fit.converged
    assert_allclose((found.predicted - case["linear"]) / case["errors"], 0, atol=2e-3)
    assert_allclose(found.se, case["errors"], rtol=1e-3)
    assert_allclose(fit.params, case["params"], atol=1e-5)
    assert_allclose(fit.bse, case["bse"], rtol=1e-4)
    assert_allclose(fit.smooths["edf"], table[:, 0], atol=2e-3)
    assert_allclose([fit.edf, fit.deviance, fit.scale], [case[k] for k in KEYS], rtol=1e-4)


@pytest.mark.parametrize("name", sorted(R["cases"].keys() - {"cyclic"}))
def test_the_tests_are_mgcvs(name):
    """mgcv refers the statistic to a mixture of chi-squareds, and we to one of its moments."""
    table, found = np.array(R["cases"][name]["smooths"]), fit_of(R["cases"][name]).smooths
    assert_allclose(found["df"], table[:, 1], atol=2e-3)
    assert_allclose(found["pvalue"], table[:, 3], rtol=0.05, atol=5e-4)


@pytest.mark.parametrize("name", ["gaussian", "logit", "poisson", "by_factor", "tensor"])
def test_aic_allows_for_the_choice_of_smoothness(name):
    fit = fit_of(R["cases"][name])
    assert fit.aic == pytest.approx(R["cases"][name]["aic"], abs=0.35)
    assert fit.aic > -2 * fit.llf + 2 * (fit.edf + fit.family.estimates_scale) + 0.35


@pytest.mark.parametrize("name", R["near"])
def test_a_dispersion_or_shape_estimated_otherwise_changes_little(name):
    case = R["near"][name]
    fit = fit_of(case)
    assert fit.edf == pytest.approx(case["edf"], abs=0.5)
    gaps = (fit.predict(NEW, "linear") - case["linear"]) / case["errors"]
    assert np.abs(gaps).max() < 0.3


def test_a_multinomial_is_mgcvs():
    fit = gb.fit("kind ~ v + s(x)", DATA, family="multinomial")
    assert fit.edf == pytest.approx(R["multinomial"]["edf"], abs=1e-4)
    assert_allclose(fit.predict(DATA[:20], "linear")[[1, 2]], R["multinomial"]["linear"], atol=1e-5)
    assert fit.params.shape == (2, 2)
    assert fit.smooths.index.tolist() == [(1, "s(x)"), (2, "s(x)")]


@pytest.mark.parametrize("term", R["bases"])
def test_ns_and_poly_give_rs_columns(term):
    spec = gb.GLM(f"level ~ 0 + {term}", DATA, "gaussian")._model.training.spec
    columns = spec.design_for({"z": [-1, *DATA["z"][:5], 15]}).to_dense()
    assert_allclose(columns, R["bases"][term], atol=1e-8)
