import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats
from scipy.special import expit

import glmnet_bridge as gb


@pytest.fixture
def doses():
    """With four doses the units span the saturated model, whose tests are known."""
    rng = np.random.default_rng(2)
    x = rng.integers(4, size=300)
    return pd.DataFrame({"x": x, "y": rng.poisson(np.exp(0.3 * x)), "site": np.arange(300) // 5})


@pytest.mark.parametrize("link", ["logit", "cloglog"])
def test_against_the_saturated_model_it_is_pearsons_statistic(link):
    table = {"ill": [3, 9, 30, 34], "well": [37, 31, 10, 6], "x": [1, 2, 3, 4]}
    fit = gb.fit("ill + well ~ x", table, link=link)
    test = fit.nonlinearity_test()
    assert test.df == 2
    assert test.statistic == pytest.approx(fit.pearson_chi2, rel=1e-7)
    assert test.pvalue == pytest.approx(stats.chi2.sf(fit.pearson_chi2, 2), rel=1e-6)


def test_under_the_gaussian_it_is_the_lack_of_fit_f_test(doses):
    test = gb.fit("y ~ x", doses, family="gaussian").nonlinearity_test()
    expected = sm.stats.anova_lm(*(smf.ols(f, doses).fit() for f in ("y ~ x", "y ~ C(x)"))).iloc[1]
    assert (test.df, test.df_denom) == (2, 296)
    assert test.pvalue == pytest.approx(expected["Pr(>F)"], rel=1e-7)


@pytest.mark.parametrize("options", [{"cov_type": "HC3"}, {"cluster": "site"}])
def test_with_robust_errors_it_is_hotellings_test_of_the_scores(doses, options):
    fit = gb.fit("y ~ x", doses, family="poisson", **options)
    added = [
        smf.wls(f"I(x**{power}) ~ x", doses, weights=fit.fittedvalues).fit().resid
        for power in (2, 3)
    ]
    scores = pd.concat(added, axis=1).mul(fit.resid_response, axis=0)
    scores = scores.groupby(doses.site).sum() if "cluster" in options else scores
    expected = sm.stats.test_mvmean(scores.to_numpy())
    assert fit.nonlinearity_test().pvalue == pytest.approx(expected.pvalue, rel=1e-6)


def sample(rng, n, bend=0.0):
    data = pd.DataFrame(rng.standard_normal((n, 3)), columns=list("abc"))
    data["g"] = rng.choice(list("pqr"), n)
    return data.assign(y=rng.binomial(1, expit(data.a + bend * data.a * data.b)))


def test_pvalues_are_uniform_under_the_glm_and_tiny_with_an_interaction():
    rng, formula = np.random.default_rng(0), "y ~ a + b + c + g"
    pvalues = [gb.fit(formula, sample(rng, 300)).nonlinearity_test().pvalue for _ in range(200)]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.01
    bent = sample(rng, 1500, 0.8)
    assert gb.fit(formula, bent).nonlinearity_test().pvalue < 1e-6
    assert gb.fit(formula + " + a:b", bent).nonlinearity_test().pvalue > 0.01


def test_units_of_measurement_and_repeated_rows_change_nothing():
    data, counts = sample(np.random.default_rng(1), 400), 1 + np.arange(400) % 3
    long = data.loc[data.index.repeat(counts)]
    expected = gb.fit("y ~ a + b + g", long).nonlinearity_test()
    for same in (
        gb.fit("y ~ a + b + g", data, freq_weights=counts),
        gb.fit("y ~ a + b + g", long.assign(a=1e6 + 1e3 * long.a, b=1e-8 * long.b)),
    ):
        assert same.nonlinearity_test().statistic == pytest.approx(expected.statistic, rel=1e-6)
    assert same.nonlinearity_test(seed=1).statistic != pytest.approx(expected.statistic, rel=1e-6)


def test_separated_rows_say_nothing(doses):
    zeros = doses.head(20).assign(y=0, g="b")
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x + g", pd.concat([doses.assign(g="a"), zeros]), family="poisson")
    expected = gb.fit("y ~ x", doses, family="poisson").nonlinearity_test()
    assert fit.nonlinearity_test().pvalue == pytest.approx(expected.pvalue, rel=1e-6)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ 1", {}, "no predictors"),
        ("y ~ C(x)", {}, "can add nothing"),
        ("y ~ x", {"components": 3}, "add only 2"),
        ("y ~ x", {"units": 0}, "units must"),
    ],
)
def test_what_cannot_be_tested_is_refused(doses, formula, options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(formula, doses, family="poisson").nonlinearity_test(**options)
