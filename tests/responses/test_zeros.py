"""Zero-inflated and hurdle models against R's pscl and glmmTMB, and against their definition."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from response_cases import DATA, R, assert_agrees, slopes
from scipy import stats

import glmnet_bridge as gb
from glmnet_bridge.families.zeros.hurdle import Hurdle, RateHurdle
from glmnet_bridge.families.zeros.inflated import ZeroInflated

R = R["zeros"]
COUNTS = {"poisson": "poisson", "negbin": "negative_binomial"}


def inflated(formula="visits ~ g + x", data=DATA, zero="~ z", family="poisson", **options):
    return gb.fit(formula, data, family=family, zero=zero, **options)


@pytest.mark.parametrize("argument", ["zero", "hurdle"])
@pytest.mark.parametrize("dist", COUNTS)
def test_counts_are_pscls(argument, dist):
    options = {"family": COUNTS[dist], argument: "~ z", "exposure": "time", "weights": "w"}
    if argument == "hurdle":  # which stays logistic, as pscl's is, with a term in the exposure
        options["hurdle"] = "~ I(z + 0 * time)"
    fit, case = gb.fit("visits ~ g + x", DATA, **options), R["counts"][argument][dist]
    assert_agrees(fit, case, 1e-5)
    term = options[argument].removeprefix("~ ")
    assert list(fit.params.index[3:6]) == ["x", f"{argument}:Intercept", f"{argument}:{term}"]
    assert fit.aic == pytest.approx(case["aic"])
    assert_allclose(
        [fit.predict()[:5], fit.resid_pearson[:5]], [case["mean"], case["pearson"]], 1e-5
    )
    ax = gb.plots.rootogram(fit, most=6)
    assert_allclose(ax.lines[0].get_ydata() ** 2, case["frequencies"], rtol=1e-5)
    assert_allclose(
        [bar.get_height() ** 2 for bar in ax.patches], np.bincount(DATA.visits, DATA.w)[:7]
    )
    plt.close("all")


def test_a_hurdle_on_a_gamma_is_glmmtmbs():
    fit, case = gb.fit("cost ~ g + x", DATA, family="gamma", link="log", hurdle="~ z"), R["gamma"]
    assert_agrees(fit, case, 1e-4)
    found = fit.get_prediction(DATA[:5])
    assert_allclose([found.predicted_mean, found.se_mean], [case["mean"], case["mean_se"]], 1e-4)


def test_a_hurdle_is_two_fits_under_any_link():
    fit = gb.fit("cost ~ g", DATA, family="gamma", hurdle="~ s(z) + x")
    amounts, any_cost = (
        gb.fit("cost ~ g", DATA[DATA.cost > 0], family="gamma"),
        gb.fit("I(cost > 0) ~ s(z) + x", DATA),
    )
    assert_allclose(fit.params[:5], [*amounts.params, *any_cost.params], rtol=1e-4)
    assert_allclose(fit.smooths.loc["hurdle:s(z)"], any_cost.smooths.iloc[0], rtol=1e-3)


def test_clusters_and_tests_of_terms():
    assert_allclose(inflated(cluster="unit", cov_type="HC0").bse, R["cluster"], rtol=1e-5)
    fit = inflated()
    assert list(fit.anova().index) == ["g", "x", "zero:z"]
    assert fit.anova()["statistic"]["g"] == pytest.approx(R["lr"])
    nested = gb.anova(inflated(zero="~ 1"), fit).iloc[1]
    assert nested["statistic"] == pytest.approx(fit.anova()["statistic"]["zero:z"])
    with pytest.raises(gb.DataError, match="not nested"):
        gb.anova(inflated("visits ~ z", zero="~ 1"), fit)


FAMILIES = [
    *(kind(base=base) for kind in (ZeroInflated, Hurdle, RateHurdle) for base in COUNTS.values()),
    ZeroInflated(base="negative_binomial", theta=2.0),
    Hurdle(base="gamma"),
]


@pytest.mark.parametrize("family", FAMILIES, ids=repr)
@pytest.mark.parametrize("log_shape", [-1, 1, 5])
def test_the_derivatives_are_those_of_the_probabilities(family, log_shape):
    rng, count = np.random.default_rng(0), len(family.predictors)
    eta = np.column_stack([rng.normal(size=(12, 2)), np.full(12, log_shape)])[:, :count]
    y = np.arange(12.0) % 4
    score, expected = family.terms(y, eta)[1:]
    assert_allclose(score, slopes(lambda at: family.terms(y, at)[0], eta) / -2, 1e-6, 1e-7)
    observed = family.row_terms(y, eta, None, 2).curvature
    hessian = -slopes(lambda at: family.terms(y, at)[1], eta)
    for j, k in np.ndindex(count, count):
        assert_allclose(observed.entry(j, k), hessian[:, j, k], 1e-6, 1e-7)
    # Counts are summed over, and amounts are integrated over their logs.
    ys = np.arange(600.0) if family.models_counts else np.r_[0, np.exp(np.arange(-90, 8, 0.05))]
    widths = np.where(family.models_counts | (ys == 0), 1, 0.05 * ys)
    for row, information in zip(eta, expected, strict=True):
        deviances, scores, _ = family.terms(ys, np.tile(row, (len(ys), 1)))
        chances = widths * np.exp(-deviances / 2)
        mean, variance = (each(row[None])[0] for each in (family.mean, family.response_variance))
        assert_allclose(chances @ ys[:, None] ** [0, 1, 2], [1, mean, variance + mean**2], 1e-8)
        assert_allclose(information, chances * scores.T @ scores, 1e-5, 1e-10)


def test_counts_too_large_to_tabulate():
    eta, y = np.array([[11.0, 0, 1]] * 2), np.array([3.0, 90_000])
    expected = stats.nbinom.logpmf(y, np.e, np.e / (np.e + np.exp(11))) + np.log(0.5)
    family = ZeroInflated(base="negative_binomial")
    assert_allclose(family.terms(y, eta)[0], -2 * expected)
    assert_allclose(
        family.terms(y, eta)[1], slopes(lambda at: family.terms(y, at)[0], eta, 1e-3) / -2, 1e-5
    )


@pytest.mark.parametrize("zero", ["~ 1", "~ g + z"])
def test_inflation_that_goes_to_zero_is_named(zero):
    rows = DATA.assign(visits=np.random.default_rng(0).binomial(4, 1 / (1 + np.exp(-DATA.x / 4))))
    with pytest.warns(gb.ConvergenceWarning, match="the inflation goes to zero"):
        assert inflated("visits ~ s(x)", rows, zero).converged
    with pytest.warns(gb.ConvergenceWarning, match="the inflation goes to zero"):
        fit = inflated("visits ~ x", rows, zero)
    plain = gb.fit("visits ~ x", rows, family="poisson")
    assert fit.converged
    assert fit.params["zero:Intercept"] == -np.inf
    assert fit.bse.filter(like="zero").isna().all()
    assert_allclose(fit.tidy().loc[plain.params.index], plain.tidy(), rtol=1e-4, atol=1e-12)
    assert fit.llf == pytest.approx(plain.llf, abs=1e-4)
    assert_allclose(fit.effects("x").iloc[:, :2], plain.effects("x").iloc[:, :2], rtol=1e-3)


@pytest.mark.parametrize("argument", ["zero", "hurdle"])
def test_counts_without_overdispersion_are_poisson(argument):
    rows = DATA.assign(visits=(DATA.visits > 0) * (2 + DATA.index % 3))
    with pytest.warns(gb.ConvergenceWarning, match="no overdispersion"):
        fit = gb.fit("visits ~ x", rows, family="negative_binomial", **{argument: "~ z"})
    poisson = gb.fit("visits ~ x", rows, family="poisson", **{argument: "~ z"})
    assert fit.params["log_theta"] == np.inf
    assert_allclose(fit.tidy()[:4], poisson.tidy(), rtol=1e-5, atol=1e-12)


def test_a_level_without_zeros_is_separated():
    rows = DATA.assign(visits=DATA.visits + (DATA.g == "c"))
    with pytest.warns(gb.SeparationWarning, match=r"hurdle:g\[T.c\]"):
        fit = gb.fit("visits ~ x", rows, family="poisson", hurdle="~ g + z")
    with pytest.warns(gb.SeparationWarning):
        alone = gb.fit("I(visits > 0) ~ g + z", rows)
    assert_allclose(fit.tidy()[2:], alone.tidy(), rtol=1e-5, atol=1e-12)


def test_each_part_has_its_own_aliasing_centring_and_intercept():
    rows, fit = DATA.assign(year=DATA.z + 1e7, twice=2 * DATA.z), inflated()
    assert_allclose(inflated(data=rows, zero="~ year").bse.iloc[-1], fit.bse["zero:z"], rtol=1e-6)
    with pytest.warns(gb.AliasingWarning, match="zero:twice"):
        assert inflated("visits ~ twice", rows, "~ z + twice").aliased == ["zero:twice"]
    cells, contrasts = (
        inflated("visits ~ 0 + g", zero="~ 0 + g"),
        inflated("visits ~ g", zero="~ g"),
    )
    assert cells.llf == pytest.approx(contrasts.llf)
    assert inflated(start_params=fit.params).n_iter <= 1


def test_predictions_need_the_variables_of_both_parts():
    fit, rows = inflated(), DATA[:3].assign(z=[0.0, np.nan, 1.0])
    eta, terms = fit.predict(rows, "linear"), fit.predict(rows, "terms")
    assert list(eta.columns) == ["count", "zero"]
    assert_allclose(fit.predict(rows), np.exp(eta["count"]) / (1 + np.exp(eta["zero"])))
    assert_allclose(terms.filter(like="zero:").sum(axis=1, skipna=False), eta["zero"])
    assert fit.get_prediction(rows).summary_frame().isna().all(axis=1).tolist() == [
        False,
        True,
        False,
    ]


def test_quantile_residuals_are_normal_under_the_right_model_alone():
    options = {"family": "negative_binomial", "exposure": "time"}
    right = inflated("visits ~ g + x + s(z)", **options).quantile_residuals()
    amounts = gb.fit("cost ~ g + x + s(z)", DATA, family="gamma", link="log", hurdle="~ z")
    assert stats.kstest(right, "norm").pvalue > 0.05
    assert stats.kstest(amounts.quantile_residuals(), "norm").pvalue > 0.05
    assert inflated().quantile_residuals().std() > 1.1


def test_the_rootogram_of_a_plain_fit_shows_the_zeros_that_it_misses():
    fit = gb.fit("visits ~ x", DATA, family="poisson")
    ax = gb.plots.rootogram(fit, most=3)
    expected = stats.poisson.pmf(np.arange(4)[:, None], fit.predict()).sum(axis=1)
    assert_allclose(ax.lines[0].get_ydata() ** 2, expected)
    assert ax.patches[0].get_y() < -5
    with pytest.raises(ValueError, match="distribution of counts"):
        gb.plots.rootogram(gb.fit("visits ~ x", DATA, family="quasipoisson"))
    plt.close("all")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cost ~ x", {}, "whole numbers.*hurdle="),
        ("grade ~ x", {}, "no zeros"),
        ("visits ~ x", {"hurdle": "~ 1"}, "not both"),
        ("visits ~ x", {"family": "binomial"}, "zero= needs a family"),
        ("cost ~ x", {"family": "gamma"}, "zero= needs a family"),
        ("visits ~ x", {"family": "multinomial"}, "zero"),
        ("visits ~ x", {"link": "sqrt"}, "log link"),
        ("visits ~ x", {"zero": "z"}, "right side of a formula"),
        ("visits ~ x", {"zero": "~ zz"}, "In zero=.*zz"),
        ("visits ~ x", {"zero": "~ 0 + z", "hidden": 2}, "needs an intercept"),
    ],
)
def test_what_does_not_suit_is_refused(formula, options, message):
    with pytest.raises(ValueError, match=message):
        inflated(formula, **options)
