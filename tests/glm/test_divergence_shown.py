"""What a summary shows of the KL divergence when the dispersion is estimated."""

import pytest
import statsmodels.formula.api as smf
from statsmodels.api import families
from statsmodels.datasets import engel

import glmnet_bridge as gb

ROWS = engel.load_pandas().data
FORMULA = "foodexp ~ income"


def test_a_gaussian_summary_shows_r_squared_and_half_the_sum_of_squares():
    summary, ols = gb.fit(FORMULA, ROWS, family="gaussian").summary(), smf.ols(FORMULA, ROWS).fit()
    assert dict(summary.right)["KL Explained"] == f"{ols.rsquared:.1%}"
    assert f"at a scale of 1 = 2 x {ols.ssr / 2:.1f} = {ols.ssr:.1f}." in summary.notes[-1]
    assert str(ols.df_resid / 2) not in summary.as_text()


def test_a_gamma_summary_shows_the_share_of_deviance_explained():
    summary = gb.fit(FORMULA, ROWS, family="gamma", link="log").summary()
    peer = smf.glm(FORMULA, ROWS, family=families.Gamma(families.links.Log())).fit()
    assert dict(summary.right)["KL Explained"] == f"{1 - peer.deviance / peer.null_deviance:.1%}"


def test_a_network_shows_divergences_that_are_half_its_deviances():
    fit = gb.fit(FORMULA, ROWS, family="gamma", link="log", hidden=2, penalty=1)
    for _, deviance, divergence, _ in fit.summary().body[0].rows:
        assert 2 * float(divergence) == pytest.approx(float(deviance), rel=1e-6)
