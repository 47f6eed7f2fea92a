import numpy as np
import pytest
import statsmodels.api as sm
from glm_data import ROWS

import glmnet_bridge as gb


@pytest.mark.parametrize(
    ("formula", "options", "error", "words"),
    [
        ("binary ~ x", {"family": "binomal"}, ValueError, "Did you mean 'binomial'"),
        ("binary ~ x", {"family": 3}, ValueError, "Choose from"),
        ("binary ~ x", {"family": gb.families.Poisson}, TypeError, r"Poisson\(\)"),
        ("binary ~ x", {"link": "logistic"}, ValueError, "Did you mean 'logit'"),
        ("binary ~ x", {"link": sm.families.links.LogC()}, ValueError, "LogC.*Choose from"),
        (
            "binary ~ x",
            {"family": gb.families.Binomial("probit"), "link": "log"},
            ValueError,
            "one",
        ),
        ("binary ~ x", {"method": "bfgs"}, ValueError, "Did you mean 'lbfgs'"),
        ("binary ~ x", {"max_iter": 5}, TypeError, "Did you mean 'maxiter'"),
        ("binary ~ x", {"var_weights": "w"}, TypeError, "Use weights"),
        ("binary ~ x", {"maxiter": 0}, ValueError, "maxiter"),
        ("binary ~ x", {"tol": -1}, ValueError, "tol"),
        ("binary ~ x", {"learning_rate": 0.1}, ValueError, "method='gd'"),
        ("binary ~ x", {"firth": "no"}, ValueError, "True or False"),
        ("binary ~ x", {"firth": True, "method": "gd"}, ValueError, "own solver"),
        ("amount ~ x", {"firth": True, "family": "gamma"}, ValueError, "binomial"),
        ("binary ~ x", {"missing": "keep"}, ValueError, "'drop'"),
        ("binary ~ x", {"weights": "x"}, gb.DataError, "negative"),
        ("binary ~ x", {"link": "log", "start_params": [1, 0]}, gb.DataError, "start_params"),
        ("binary ~ x +", {}, gb.FormulaError, r"\^"),
        ("count ~ x", {}, gb.DataError, "family"),
        ("x ~ z", {"family": "poisson"}, gb.DataError, "zero or more, but 'x'.*gaussian"),
        ("claims ~ z", {"family": "gamma"}, gb.DataError, "'claims'.*tweedie"),
        ("count ~ 0 + x", {"family": "poisson", "link": "identity"}, gb.DataError, "intercept"),
    ],
)
def test_error_names_the_cause_and_the_way_out(formula, options, error, words):
    with pytest.raises(error, match=words):
        gb.fit(formula, ROWS, **options)


def test_empty_frame():
    with pytest.raises(gb.DataError, match="empty"):
        gb.fit("binary ~ x", ROWS.iloc[:0])


def test_no_degrees_of_freedom_for_the_dispersion():
    with pytest.warns(gb.DataWarning, match="degrees of freedom"):
        result = gb.fit("amount ~ x", ROWS.iloc[:2], family="gaussian")
    assert result.bse.isna().all()
    assert "nan" in str(result.summary())


@pytest.mark.parametrize("formula", ["share ~ x", "I(wins / 7) + losses ~ x"])
def test_fractional_successes_get_robust_errors(formula):
    assert gb.fit(formula, ROWS).cov_type == "HC3"


def test_fractional_counts_get_robust_errors():
    assert gb.fit("amount ~ x", ROWS, family="poisson").cov_type == "HC3"


def test_rate_times_its_weight_is_a_whole_count():
    rates = gb.fit("I(count / years) ~ x", ROWS, family="poisson", weights="years")
    counts = gb.fit("count ~ x", ROWS, family="poisson", exposure="years")
    np.testing.assert_allclose(rates.bse, counts.bse)


def test_prediction_outside_the_links_range_is_pointed_out():
    result = gb.fit("count ~ x", ROWS, family="poisson", link="identity")
    with pytest.warns(gb.DataWarning, match="1 of the new rows"):
        result.predict({"x": [0, -50]})


def test_the_model_classes_translate_the_arguments_of_statsmodels():
    with pytest.raises(TypeError, match=r"GLM\(\).*Use weights"):
        gb.GLM("binary ~ x", ROWS, var_weights="w")
    with pytest.raises(TypeError, match="cluster="):
        gb.GLM("binary ~ x", ROWS).fit(cov_kwds={"groups": ROWS["x"]})


def test_exposure_under_a_link_that_does_not_multiply_is_refused():
    with pytest.raises(gb.DataError, match="identity link, exposure= would not multiply"):
        gb.fit("y ~ 1", {"y": [1.0, 4.0], "years": [1, 2]}, family="gaussian", exposure="years")
