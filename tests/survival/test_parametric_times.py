"""The Weibull and log-normal families, against R's survreg."""

import numpy as np
import pandas as pd
import pytest
from export_cases import run_sql
from lifetime_cases import NEW, ROWS, TIMES, R
from numpy.testing import assert_allclose
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.follow_up import FollowUp
from glmnet_bridge.linalg.observations import Response

FORMULA = "Surv(t, e) ~ x + arm"
NAMES = ["Intercept", "x", "arm[T.b]", "arm[T.c]", "dispersion:Intercept"]
pytestmark = pytest.mark.parametrize("family", ["weibull", "lognormal"])


def test_coefficients_and_likelihoods(family):
    fit, expected = gb.fit(FORMULA, ROWS, family=family), R[family]
    assert_allclose(fit.params[NAMES], expected["params"], rtol=1e-6)
    assert_allclose(fit.bse[NAMES], expected["bse"], rtol=1e-6)
    assert_allclose([fit.llnull, fit.llf, fit.aic], [*expected["loglik"], expected["aic"]])
    assert fit.validate(ROWS, 0).loc["concordance", "estimate"] == pytest.approx(
        expected["concordance"]
    )
    assert "Time ratio" in str(gb.table({"fit": fit}))


def test_late_entry(family):
    fit, expected = gb.fit("Surv(entry, t, e) ~ x + arm", ROWS, family=family), R[family]["late"]
    assert_allclose(fit.params[NAMES], expected["params"], atol=1e-4)
    assert_allclose(fit.bse[NAMES], expected["bse"], rtol=1e-3)
    assert fit.llf == pytest.approx(expected["llf"], abs=1e-6)


def test_splitting_follow_up_changes_nothing(family):
    pieces = [ROWS.assign(entry=0, t=ROWS.t / 3, e=0), ROWS.assign(entry=ROWS.t / 3)]
    split = gb.fit("Surv(entry, t, e) ~ x + arm", pd.concat(pieces), family=family)
    assert_allclose(split.params[NAMES], R[family]["params"], rtol=1e-6)
    assert_allclose(split.bse[NAMES], R[family]["bse"], rtol=1e-6)


def test_a_scale_for_each_level(family):
    fit = gb.fit("Surv(t, e) ~ x", ROWS, family=family, dispersion="~ sex")
    assert fit.llf == pytest.approx(R[family]["by_sex"]["llf"])
    assert_allclose(fit.predict(NEW, which="dispersion"), R[family]["by_sex"]["scales"], rtol=1e-6)


def test_clustered_errors(family):
    fit = gb.fit(FORMULA, ROWS, family=family, weights="w", cluster="site", cov_type="HC0")
    assert_allclose(fit.bse[NAMES] * np.sqrt(29 / 30), R[family]["clustered"], rtol=1e-5)


def test_curves_means_and_restricted_means(family):
    fit, expected = gb.fit(FORMULA, ROWS, family=family), R[family]
    assert_allclose(fit.survival(NEW, TIMES), expected["survival"], rtol=1e-6)
    assert_allclose(fit.predict(NEW), expected["means"], rtol=1e-6)
    curve = fit.effect_curve("x", [-1], at={"arm": "a"}, time=20, which="rmst")
    assert curve["estimate"].item() == pytest.approx(expected["rmst"][0], rel=1e-6)
    assert_allclose(run_sql(fit.to_sql("sqlite"), NEW, "sqlite"), fit.predict(NEW), rtol=1e-10)


def test_standard_errors_of_survival_follow_from_the_coefficients(family):
    fit = gb.fit("Surv(t, e) ~ x", ROWS, family=family)
    intercept, slope, log_scale = fit.params
    z = (np.log(10) - intercept - 0.5 * slope) / np.exp(log_scale)
    density = (stats.gumbel_l if family == "weibull" else stats.norm).pdf(z)
    gradient = density * np.array([np.exp(-log_scale), 0.5 * np.exp(-log_scale), z])
    found = fit.survival({"x": [0.5]}, 10, intervals=True)["std_error"].item()
    assert found == pytest.approx(np.sqrt(gradient @ fit.cov_params() @ gradient), rel=1e-6)


def test_derivatives_far_in_the_tails(family):
    follow_up = FollowUp(
        np.array([1e-8, 2, 50, 50]), np.array([0, 1, 0, 1]), np.array([0, 1, 45, 0.0])
    )
    y = 1.0 * follow_up.event
    rows = gb.families.lookup.resolve_family(family).given_response(
        Response(y, follow_up=follow_up)
    )
    eta = np.tile([0.3, -1.0], (4, 1))
    terms = rows.row_terms(y, eta, None, Curvature.OBSERVED)
    for k, step in enumerate(1e-6 * np.eye(2)):
        below, above = (rows.row_terms(y, eta + side * step, None) for side in (-1, 1))
        assert_allclose((below.deviance - above.deviance) / 4e-6, terms.score[:, k], 1e-5, 1e-8)
        curvature = np.transpose([terms.curvature.entry(j, k) for j in range(2)])
        assert_allclose((below.score - above.score) / 2e-6, curvature, 1e-5, 1e-8)


def test_the_unit_of_time_moves_only_the_intercept(family):
    fit = gb.fit("Surv(t * 1e9, e) ~ x + arm", ROWS, family=family)
    assert_allclose(fit.params[NAMES] - np.log(1e9) * np.eye(5)[0], R[family]["params"], rtol=1e-6)


def test_new_times_and_residuals_have_the_fitted_distribution(family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    noise = np.log(rng.exponential(size=3000)) if family == "weibull" else rng.normal(size=3000)
    true = np.exp(1 + x + 0.6 * noise)
    end = rng.exponential(6, 3000)
    rows = {"x": x, "t": np.minimum(true, end), "e": true < end}
    fit = gb.fit("Surv(t, e) ~ x", rows, family=family)
    limits = fit.predict_interval({"x": x}, alpha=0.2)
    assert np.mean((limits.lower < true) & (true < limits.upper)) == pytest.approx(0.8, abs=0.025)
    drawn = fit.simulate(4000, {"x": [0.0]}, seed=0).to_numpy()
    assert drawn.mean() == pytest.approx(fit.predict({"x": [0.0]}).item(), rel=0.04)
    assert stats.kstest(fit.quantile_residuals(), "norm").pvalue > 0.01
    assert abs(fit.resid_martingale.mean()) < 0.01


def test_a_level_without_events_is_named(family):
    with pytest.warns(gb.SeparationWarning, match=r"arm\[T.c\]"):
        fit = gb.fit(FORMULA, ROWS.assign(e=ROWS.e * (ROWS.arm != "c")), family=family)
    assert fit.params["arm[T.c]"] == np.inf


def test_extrapolation_is_announced(family, tmp_path):
    gb.fit(FORMULA, ROWS, family=family).save(tmp_path / "fit.gb")
    with pytest.warns(gb.DataWarning, match=f"ends at {ROWS.t.max()}.*extrapolated"):
        assert (gb.load(tmp_path / "fit.gb").survival(NEW, 100) > 0).all(axis=None)


def test_what_is_refused(family):
    with pytest.raises(gb.DataError, match="times above zero"):
        gb.fit("Surv(t - 1, e) ~ x", ROWS, family=family)
    with pytest.raises(gb.DataError, match="family='cox'"):
        gb.fit("Surv(t, fate) ~ x", ROWS, family=family)
    with pytest.raises(ValueError, match="exposure="):
        gb.fit(FORMULA, ROWS, family=family, exposure="w")
    with pytest.raises(ValueError, match="Leave link= out"):
        gb.fit(FORMULA, ROWS, family=family, link="identity")
    fit = gb.fit(FORMULA, ROWS, family=family)
    with pytest.raises(ValueError, match="Only a Cox model"):
        fit.proportional_hazards_test()
    with pytest.raises(ValueError, match="censored time"):
        fit.actual_expected("arm")
    with pytest.raises(ValueError, match="two-valued response"):
        fit.predict(NEW, "class")
