import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from glm_data import ROWS
from numpy.testing import assert_allclose
from scipy import integrate, stats

import glmnet_bridge as gb
from glmnet_bridge import families

SCALE = 0.4


def tweedie_kl(y, mean, power=1.4):
    """Claims are a Poisson number of gamma amounts, and the total is sufficient for the mean."""

    def parts(m):
        rate, shape = m ** (2 - power) / (SCALE * (2 - power)), (2 - power) / (power - 1)
        return rate, stats.gamma(shape, scale=SCALE * (power - 1) * m ** (power - 1))

    (rate, amount), (other_rate, other_amount) = parts(y), parts(mean)
    counts = numeric_kl(stats.poisson(rate), stats.poisson(other_rate))
    return counts + rate * numeric_kl(amount, other_amount)


def numeric_kl(p, q):
    if hasattr(p, "pmf"):
        k = np.arange(400)
        k = k[p.pmf(k) > 0]
        return p.pmf(k) @ (p.logpmf(k) - q.logpmf(k))
    return integrate.quad(
        lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), p.ppf(1e-13), p.isf(1e-13), limit=200
    )[0]


@pytest.mark.parametrize(
    ("family", "scale", "distribution", "ys"),
    [
        (families.Binomial(), 1, stats.bernoulli, [0, 0.3, 1]),
        (families.Binomial(), 1 / 12, lambda m: stats.binom(12, m), [0, 0.25, 0.75]),
        (families.Poisson(), 1, stats.poisson, [0, 1, 9]),
        (families.NegativeBinomial(theta=3), 1, lambda m: stats.nbinom(3, 3 / (3 + m)), [0, 1, 9]),
        (families.Gaussian(), SCALE, lambda m: stats.norm(m, SCALE**0.5), [-1, 2]),
        (families.Gamma(), SCALE, lambda m: stats.gamma(1 / SCALE, scale=m * SCALE), [0.2, 2]),
        (
            families.InverseGaussian(),
            SCALE,
            lambda m: stats.invgauss(m * SCALE, scale=1 / SCALE),
            [0.2, 2],
        ),
    ],
    ids=lambda part: getattr(part, "name", ""),
)
def test_kl_is_that_of_the_densities(family, scale, distribution, ys):
    wanted = np.array([numeric_kl(distribution(y), distribution(0.4)) for y in ys])
    assert_allclose(family.kl(ys, 0.4, scale), wanted, rtol=1e-7)
    assert_allclose(family.unit_deviance(ys, 0.4), 2 * scale * wanted, rtol=1e-7)


def test_tweedie_kl_is_that_of_the_compound_poisson():
    family = families.Tweedie(var_power=1.4)
    assert family.kl(2.0, 0.7, SCALE) == pytest.approx(tweedie_kl(2.0, 0.7), rel=1e-7)


def test_unit_deviance_at_and_beyond_the_edges():
    deviances = families.Binomial().unit_deviance([0, 1, 1, 2, 1], [0, 1, 0, 0.5, 1.5])
    assert_allclose(deviances, [0, 0, np.inf, np.nan, np.nan])


def gamma_deviance(y, mean):
    return 2 * ((y - mean) / mean - np.log(y / mean))


@pytest.mark.parametrize("method", ["irls", "newton", "gd", "lbfgs"])
@pytest.mark.parametrize("link", ["log", "identity", "inverse"])
def test_family_from_a_deviance_and_a_variance(link, method):
    mine = families.Custom(gamma_deviance, np.square, link, name="mine")
    result = gb.fit("amount ~ x + g", ROWS, family=mine, weights="w", method=method)
    wanted = gb.fit("amount ~ x + g", ROWS, family="gamma", link=link, weights="w")
    for name in ("params", "bse", "deviance", "null_deviance"):
        assert_allclose(getattr(result, name), getattr(wanted, name), rtol=1e-7)
    assert "mine" in str(result.summary())


def test_a_custom_kl_is_that_of_the_distribution():
    mine = families.Custom(gamma_deviance, np.square, "log")
    result = gb.fit("amount ~ x + g", ROWS, family=mine)

    def by_integration(y, mean):
        p, q = (stats.gamma(1 / result.scale, scale=each * result.scale) for each in (y, mean))
        return p.expect(lambda t: p.logpdf(t) - q.logpdf(t))

    wanted = list(map(by_integration, ROWS["amount"][:4], result.fittedvalues[:4]))
    assert_allclose(result.kl_contributions[:4], wanted, rtol=1e-6)


def test_deviance_that_contradicts_the_variance_is_refused():
    with pytest.raises(ValueError, match="disagree"):
        gb.fit("amount ~ x", ROWS, family=families.Custom(gamma_deviance, np.abs, "log"))


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (sm.families.Binomial(sm.families.links.Cauchy()), families.Binomial("cauchit")),
        (sm.families.Binomial(sm.families.links.LogLog()), families.Binomial("loglog")),
        (sm.families.Poisson(sm.families.links.Sqrt()), families.Poisson("sqrt")),
        (sm.families.InverseGaussian(), families.InverseGaussian()),
        (
            sm.families.Tweedie(sm.families.links.Power(-1), 2),
            families.Tweedie("inverse", var_power=2),
        ),
        (sm.families.NegativeBinomial(alpha=0.5), families.NegativeBinomial(theta=2)),
        (sm.families.Tweedie(var_power=1.2), families.Tweedie(var_power=1.2)),
    ],
    ids=lambda part: type(part).__name__,
)
def test_statsmodels_families_are_accepted(theirs, ours):
    assert gb.GLM("y ~ x", ROWS.assign(y=1), theirs).family == pickle.loads(pickle.dumps(ours))


def test_fixed_shape_agrees_with_statsmodels():
    family = sm.families.NegativeBinomial(alpha=0.5)
    theirs = sm.GLM.from_formula("spread ~ x", ROWS, family=family).fit(tol=1e-13)
    ours = gb.fit("spread ~ x", ROWS, family=family)
    assert_allclose([*ours.bse, ours.llf, ours.aic], [*theirs.bse, theirs.llf, theirs.aic], 1e-6)


def test_counts_without_overdispersion_give_the_poisson_fit():
    with pytest.warns(gb.ConvergenceWarning, match="no overdispersion"):
        result = gb.fit("k ~ x", ROWS, family="negative_binomial")
    assert result.family.theta == np.inf
    assert_allclose(result.bse, gb.fit("k ~ x", ROWS, family="poisson").bse)
