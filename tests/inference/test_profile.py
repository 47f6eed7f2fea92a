import numpy as np
import patsy
import pytest
from inference_cases import (
    BOUNDARY,
    CASES,
    DATA,
    RAW_CUBIC,
    REPEATED,
    SEPARATED,
    UNIT_CUBIC,
    R,
    fit_case,
    in_r_order,
    quietly,
    timestamps,
)
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmnet_bridge as gb

HEIGHT = stats.chi2.ppf(0.95, 1)


def least_deviance(x, y, held, firth=False):
    """Minimise a logistic deviance, with the coefficients in `held` fixed, by plain BFGS."""
    free = [j for j in range(x.shape[1]) if j not in held]
    offset = x[:, list(held)] @ np.array(list(held.values()), float)

    def deviance(coefs):
        eta = offset + x[:, free] @ coefs
        weights = special.expit(eta) * special.expit(-eta)
        penalty = np.linalg.slogdet(x.T * weights @ x)[1] if firth else 0
        return 2 * np.logaddexp(0, (1 - 2 * y) * eta).sum() - penalty

    return optimize.minimize(deviance, np.zeros(len(free)), options={"gtol": 1e-7}).fun


def arrays(formula, data):
    y, x = map(np.asarray, patsy.dmatrices(formula, data))
    return x, y.ravel()


@pytest.mark.parametrize("case", CASES)
def test_limits_are_those_of_r(case):
    fit = fit_case(case)
    limits, names = fit.conf_int(method="profile"), in_r_order(fit)
    assert_allclose(limits.loc[names], R["fits"][case]["profile"], atol=1e-6)
    assert_allclose(limits.loc[names], R["fits"][case]["confint"], atol=1e-3)  # R interpolates
    assert limits.loc[fit.aliased].isna().all(axis=None)


def test_a_separated_coefficient_has_one_finite_limit():
    limits = fit_case("logit", SEPARATED).conf_int(method="profile")
    assert_allclose(limits.drop("g[T.d]"), R["fits"]["logit"]["profile"], atol=1e-6)
    low, high = limits.loc["g[T.d]"]
    x, y = arrays("yes ~ g + x + z", SEPARATED)
    assert low == -np.inf
    assert least_deviance(x, y, {3: high}) - fit_case("logit").deviance == pytest.approx(HEIGHT)


def test_complete_separation():
    data = {"x": [1.0, 2, 3, 4, 5, 6], "z": [0.0, 1, 0, 0, 1, 1], "y": [0, 0, 0, 1, 1, 1]}
    limits = quietly("y ~ x + z", data).conf_int(method="profile")
    assert limits.loc["z"].tolist() == [-np.inf, np.inf]
    assert (limits.loc["Intercept", 0], limits.loc["x", 1]) == (-np.inf, np.inf)
    x, y = arrays("y ~ x + z", data)
    assert least_deviance(x, y, {0: limits.loc["Intercept", 1]}) == pytest.approx(HEIGHT, 1e-5)
    assert least_deviance(x, y, {1: limits.loc["x", 0]}) == pytest.approx(HEIGHT, 1e-5)


def test_firth_fits_profile_and_test_the_penalised_likelihood():
    fit = fit_case("logit", SEPARATED, firth=True)
    x, y = arrays("yes ~ g + x + z", SEPARATED)
    least = least_deviance(x, y, {}, firth=True)
    for j in (0, 3, 4):
        for limit in fit.conf_int(cols=fit.params.index[j], method="profile").iloc[0]:
            assert least_deviance(x, y, {j: limit}, True) - least == pytest.approx(HEIGHT, 1e-5)
    gain = least_deviance(x, y, {1: 0, 2: 0, 3: 0}, True) - least
    assert_allclose(fit.anova().loc["g", ["df", "statistic"]], [3, gain], rtol=1e-6)


def test_a_boundary_optimum_has_limits():
    fit = quietly("y ~ x", BOUNDARY, link="log")
    assert fit.on_boundary
    x, y = BOUNDARY["x"].to_numpy(), BOUNDARY["y"].to_numpy()
    for slope in fit.conf_int(method="profile").loc["x"]:
        shape = np.exp(slope * x - (slope * x).max())
        tops = np.linspace(0.3, 1, 20_001)[:, None]
        deviances = -2 * stats.bernoulli.logpmf(y, tops * shape).sum(axis=1)
        assert deviances.min() - fit.deviance == pytest.approx(HEIGHT, 1e-4)


def test_an_only_coefficient_at_another_level():
    limits = gb.fit("count ~ 1", DATA, family="poisson").conf_int(0.2, method="profile")
    total, mean = DATA["count"].sum(), DATA["count"].mean()
    ratios = np.exp(limits.to_numpy()) / mean
    assert_allclose(2 * total * (ratios - 1 - np.log(ratios)), stats.chi2.ppf(0.8, 1), rtol=1e-6)


def test_frequencies_are_repeated_rows():
    fits = fit_case("gamma", freq_weights="f"), fit_case("gamma", REPEATED)
    assert_allclose(*(fit.conf_int(method="profile") for fit in fits), atol=1e-7)


def test_raw_powers_keep_their_digits():
    raw, unit = (
        gb.fit(each, timestamps(), family="poisson").conf_int(method="profile")
        for each in (RAW_CUBIC, UNIT_CUBIC)
    )
    assert_allclose(raw.iloc[[1, 2, 5]] * np.c_[[1, 1, 32**3]], unit.iloc[[1, 2, 5]], atol=1e-6)
    assert np.isfinite(raw).all(axis=None)


@pytest.mark.parametrize(
    ("fitted", "asked", "message"),
    [
        ({"cluster": "id"}, {}, "ignore this fit's robust"),
        ({"firth": True, "link": "probit"}, {}, "penalised likelihood"),
        ({"maxiter": 1}, {}, "has converged"),
        ({}, {"cols": ["X"]}, "Did you mean 'x'"),
        ({}, {"alpha": 95}, "between 0 and 1"),
    ],
)
def test_refusals(fitted, asked, message):
    with pytest.raises(ValueError, match=message):
        fit_case("logit", **fitted).conf_int(method="profile", **asked)
