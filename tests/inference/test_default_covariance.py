"""Standard errors are robust by default just when the weights or the response need them to be."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from additive_cases import notes_of
from numpy.testing import assert_allclose
from scipy.special import expit

import glmnet_bridge as gb

N = 400
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=N), "g": np.arange(N) % 20, "sex": np.arange(N) % 2})
DATA["ill"] = 1 * (RNG.logistic(size=N) < DATA.x)
DATA["grade"] = np.digitize(DATA.x + RNG.logistic(size=N), [-1, 1])
DATA["people"] = RNG.uniform(5_000, 60_000, N)
DATA["whole"] = DATA.people.round()
DATA["inverse"] = 1 + RNG.lognormal(-0.5, 1, N)
DATA["copies"] = RNG.integers(1, 6, N)
DATA["trials"] = RNG.integers(5, 300, N)
DATA["share"] = RNG.binomial(DATA.trials, expit(DATA.x)) / DATA.trials
DATA["rounded"] = DATA.share.round(3)
DATA["years"] = RNG.uniform(0.1, 1, N)
DATA["claims"] = RNG.poisson(DATA.years * np.exp(DATA.x))
DATA["amount"] = RNG.gamma(2, 50 * np.exp(DATA.x)).round(2)
DATA["dollars"] = DATA.amount.round()
DATA["level"] = DATA.x + RNG.normal(size=N)
DATA["precise"] = DATA.x + RNG.normal(size=N) / np.sqrt(DATA.inverse)


@pytest.mark.parametrize(
    ("formula", "options", "cov_type"),
    [
        ("ill ~ x", {"weights": "people"}, "HC3"),
        ("ill ~ x", {"weights": "whole"}, "HC3"),
        ("ill ~ x + s(level)", {"weights": "inverse"}, "HC3"),
        ("ill ~ x", {"weights": "inverse", "family": "quasibinomial"}, "HC3"),
        ("claims ~ x", {"weights": "inverse", "family": "poisson"}, "HC3"),
        ("claims ~ x", {"weights": "inverse", "family": "poisson", "hurdle": "~ x"}, "HC3"),
        ("grade ~ x", {"weights": "inverse", "family": "ordinal"}, "HC3"),
        ("grade ~ x", {"weights": "people", "family": "multinomial"}, "HC3"),
        ("claims ~ x", {"weights": "inverse", "family": "poisson", "zero": "~ 1"}, "HC3"),
        ("level ~ x", {"weights": "inverse", "family": "gaussian"}, "HC3"),
        ("amount ~ x", {"family": "poisson"}, "HC3"),
        ("I(amount / years) ~ x", {"family": "poisson", "weights": "years"}, "HC3"),
        ("amount ~ x", {"family": "poisson", "absorb": "g"}, "HC3"),
        ("dollars ~ x", {"family": "poisson"}, "HC3"),
        ("dollars ~ s(x)", {"family": "poisson", "absorb": "g"}, "HC3"),
        ("share ~ x", {}, "HC3"),
    ],
)
def test_a_variance_that_cannot_hold_is_not_trusted(formula, options, cov_type):
    fit = gb.fit(formula, DATA, **options)
    assert fit.cov_type == cov_type
    assert_allclose(fit.bse, gb.fit(formula, DATA, cov_type=cov_type, **options).bse)
    assert "Standard errors are robust, since" in notes_of(fit)
    conventional = gb.fit(formula, DATA, cov_type="nonrobust", **options)
    assert conventional.cov_type == "nonrobust"
    assert_allclose(conventional.params, fit.params)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("share ~ x", {"weights": "trials"}),
        ("rounded ~ x", {"weights": "trials"}),
        ("ill ~ x", {"weights": "copies"}),
        ("ill ~ x", {"freq_weights": "whole"}),
        ("I(claims / years) ~ x", {"weights": "years", "family": "poisson"}),
        ("precise ~ x", {"weights": "inverse", "family": "gaussian"}),
        ("amount ~ x", {"family": "quasipoisson"}),
    ],
)
def test_counts_and_precisions_keep_the_models_errors(formula, options):
    assert gb.fit(formula, DATA, **options).cov_type == "nonrobust"


def test_a_table_of_large_counts_is_not_a_survey():
    cells = DATA.groupby(["g", "ill"], as_index=False)["whole"].sum()
    assert gb.fit("ill ~ g", cells, weights="whole").cov_type == "nonrobust"


def test_a_poisson_fit_that_only_lacks_a_term_keeps_its_likelihood_ratio_test(tmp_path):
    rows = DATA.assign(y=np.random.default_rng(1).poisson(200 * np.exp(DATA.x)))
    small, big = (gb.fit(formula, rows, family="poisson") for formula in ("y ~ 1", "y ~ x"))
    assert (small.cov_type, big.cov_type) == ("HC3", "nonrobust")
    statistic = gb.anova(small, big)["statistic"].iloc[1]
    assert statistic == pytest.approx(small.deviance - big.deviance)
    small.save(tmp_path / "small.gb")
    assert "far more than Poisson counts" in notes_of(gb.load(tmp_path / "small.gb"))


def test_a_contingency_table_that_fits_badly_is_still_of_counts():
    cells = {"n": [900, 100, 200, 800], "a": list("ppqq"), "b": list("rsrs")}
    assert gb.fit("n ~ a + b", cells, family="poisson").cov_type == "nonrobust"


def test_the_errors_are_those_of_weighted_least_squares_with_hc3():
    wanted = sm.WLS.from_formula("level ~ x", DATA, weights=DATA.inverse).fit(cov_type="HC3")
    assert_allclose(gb.fit("level ~ x", DATA, family="gaussian", weights="inverse").bse, wanted.bse)


def test_a_level_of_one_row_does_not_spoil_the_errors():
    fit = gb.fit("amount ~ x + odd", DATA.assign(odd=DATA.index == 0), family="poisson")
    assert fit.cov_type == "HC1"
    assert np.isfinite(fit.bse).all()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("ill ~ sex", {"weights": "whole"}, "freq_weights=.*survey_weights="),
        ("ill ~ s(x)", {"weights": "people"}, "smoothness.*survey_weights="),
        ("ill ~ x + (1 | g)", {"weights": "inverse"}, "random effects.*survey_weights="),
        ("amount ~ x + (1 | g)", {"family": "poisson"}, "not whole numbers.*'gamma'"),
        ("ill ~ x", {"weights": "people", "firth": True}, "firth=True"),
    ],
)
@pytest.mark.filterwarnings("ignore::glmnet_bridge.ConvergenceWarning")
def test_what_robust_errors_would_not_mend_is_refused(formula, options, message):
    with pytest.raises(gb.DataError, match=message):
        gb.fit(formula, DATA, **options)
    assert gb.fit(formula, DATA, cov_type="nonrobust", **options).cov_type == "nonrobust"


@pytest.mark.parametrize(("response", "family"), [("ill", "binomial"), ("level", "gaussian")])
def test_partitions_and_saved_files_agree(response, family, tmp_path):
    options = {"family": family, "weights": "inverse"}
    fit = gb.fit(f"{response} ~ x", DATA, **options)
    assert_allclose(gb.fit(f"{response} ~ x", dd.from_pandas(DATA, 3), **options).bse, fit.bse)
    fit.save(tmp_path / "fit.gb")
    assert notes_of(gb.load(tmp_path / "fit.gb")) == notes_of(fit)


def test_a_network_has_robust_errors_too():
    assert gb.fit("ill ~ x", DATA, weights="inverse", hidden=2).cov_type == "HC1"


def test_tests_of_terms_follow_errors_that_are_robust_by_default():
    rng = np.random.default_rng(0)
    rows = {"y": rng.integers(2, size=200), "x": rng.normal(size=200), "w": rng.uniform(1, 9, 200)}
    small, big = (gb.fit(formula, rows, weights="w") for formula in ("y ~ 1", "y ~ x"))
    assert big.cov_type == "HC3"
    assert_allclose(big.anova().loc["x", "pvalue"], big.pvalues["x"])
    assert_allclose(gb.anova(small, big).loc["y ~ x", "pvalue"], big.pvalues["x"])
