import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from inference_cases import (
    BOUNDARY,
    CASES,
    DATA,
    RAW_CUBIC,
    SEPARATED,
    UNIT_CUBIC,
    R,
    fit_case,
    quietly,
    timestamps,
)
from numpy.testing import assert_allclose

import glmnet_bridge as gb

HYPOTHESIS = "g[T.b] = g[T.c], 2 * x = 1"


@pytest.mark.parametrize(("key", "cov_type"), [("wald", None), ("wald_HC3", "HC3")])
@pytest.mark.parametrize("case", CASES)
def test_joint_tests_are_those_of_car(case, key, cov_type):
    test = fit_case(case, cov_type=cov_type).wald_test(HYPOTHESIS)
    assert_allclose([test.statistic, test.pvalue], R["fits"][case][key], rtol=1e-5)
    assert test.df == 2


def test_contrasts_are_those_of_statsmodels():
    formula = "level ~ g + x * z"
    ours = gb.fit(formula, DATA, family="gaussian").t_test(HYPOTHESIS)
    theirs = smf.ols(formula, DATA).fit().t_test(HYPOTHESIS)
    pd.testing.assert_frame_equal(
        ours.summary_frame(), theirs.summary_frame().set_axis(ours.labels), rtol=1e-9
    )
    assert_allclose(ours.conf_int(0.1), theirs.conf_int(0.1))
    assert ours.labels == ("g[T.b] - g[T.c] = 0", "2 * x = 1")


@pytest.mark.parametrize(
    "written",
    [
        ["x = 0", "z"],
        ("x", "z"),
        "x = z = 0",
        "x, z, x + z",
        {"x": 0, "z": 0},
        np.eye(5)[3:],
        (np.eye(5)[3:], [0, 0]),
        pd.DataFrame({"z": [1, 0], "x": [0, 1]}),
    ],
)
def test_ways_of_writing_one_hypothesis(written):
    fit = fit_case("logit")
    estimates, covariance = fit.params[3:], fit.cov_params().iloc[3:, 3:]
    test = fit.wald_test(written)
    assert test.statistic == pytest.approx(estimates @ np.linalg.solve(covariance, estimates))
    assert test.df == 2


def test_raw_powers_keep_their_digits():
    raw, unit = (gb.fit(each, timestamps(), family="poisson") for each in (RAW_CUBIC, UNIT_CUBIC))
    for rows in (np.eye(6)[3:], np.eye(6)[4:]):
        assert_allclose(raw.wald_test(rows).statistic, unit.wald_test(rows).statistic, rtol=1e-8)
    at_centre = raw.t_test([1, 0, 0, 2e4, 4e8, 8e12])
    assert_allclose(at_centre.sd, unit.bse["Intercept"], rtol=1e-6)


def test_coefficients_without_an_estimate_get_no_test():
    for fit, name in [(fit_case("logit", SEPARATED), "g[T.d]"), (fit_case("aliased"), "twice")]:
        tests = fit.t_test([f"{name} + x", "z"])
        assert_allclose(tests.pvalue, [np.nan, fit.pvalues["z"]])
        assert "no estimate" in repr(tests)
        with pytest.raises(gb.DataError, match="no finite estimate"):
            fit.wald_test(name)
    with pytest.raises(gb.DataError, match="no standard errors"):
        quietly("y ~ x", BOUNDARY, link="log").wald_test("x")


def test_more_constraints_than_clusters_are_refused():
    with pytest.warns(gb.DataWarning, match="only 3 clusters"):
        fit = fit_case("logit", cluster="f", cov_type="HC1")
    with pytest.raises(gb.DataError, match="no more clusters"):
        fit.wald_test("x, z, g[T.b]")


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("age = 0", "They are 'Intercept'"),
        ("x * z = 0", "Cannot read"),
        ("", "Cannot read"),
        ([1, 0], "Cannot read"),
        ([0, 0, 0, 0, 0], "must involve"),
        ([0, 0, 0, np.nan, 1], "finite"),
        ("x = 0, 2 * x = 1", "contradict"),
    ],
)
def test_unreadable_hypotheses(written, message):
    with pytest.raises(gb.FormulaError, match=message):
        fit_case("logit").wald_test(written)
