"""Likelihood-ratio tests of a family against one that has it at the limit of its dispersion."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmnet_bridge as gb

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=80), "won": RNG.binomial(12, RNG.beta(9, 9, 80))})
DATA["lost"] = 12 - DATA["won"]
DATA["count"] = RNG.negative_binomial(8, 0.6, 80)
CASES = [("won + lost", "binomial", "beta_binomial"), ("count", "poisson", "negative_binomial_1")]


def log_likelihood(fit):
    mean = np.asarray(fit.predict(DATA))
    value = np.exp(fit.params.iloc[-1])
    laws = {
        "binomial": lambda: stats.binom.logpmf(DATA["won"], 12, mean),
        "beta_binomial": lambda: stats.betabinom.logpmf(
            DATA["won"], 12, mean * value, (1 - mean) * value
        ),
        "poisson": lambda: stats.poisson.logpmf(DATA["count"], mean),
        "negative_binomial_1": lambda: stats.nbinom.logpmf(
            DATA["count"], mean / value, 1 / (1 + value)
        ),
    }
    return laws[fit.family.name]().sum()


@pytest.mark.parametrize(("response", "simple", "dispersed"), CASES)
def test_the_simpler_family_is_on_the_boundary(response, simple, dispersed):
    small, big = (gb.fit(f"{response} ~ x", DATA, family=each) for each in (simple, dispersed))
    statistic = 2 * (log_likelihood(big) - log_likelihood(small))
    found = gb.anova(big, small).iloc[1][["df", "statistic", "pvalue"]]
    assert found.tolist() == pytest.approx([1, statistic, stats.chi2.sf(statistic, 1) / 2])
    with pytest.raises(ValueError, match="differ in their family"):
        gb.anova(small, big, test="wald")
    with pytest.raises(gb.DataError, match="not nested"):
        gb.anova(small, gb.fit(f"{response} ~ 0 + x + I(x**2)", DATA, family=dispersed))
    with pytest.raises(ValueError, match="between them"):
        gb.anova(small, gb.fit(f"{response} ~ x", DATA, family=dispersed, dispersion="~ x"))
