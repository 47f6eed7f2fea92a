"""HC2 and HC3 for models of several linear predictors, and clustered tests of a dispersion."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.linalg import fractional_matrix_power

import glmnet_bridge as gb

N = 240  # so that some rows have more than a light leverage, and some less
RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=N), "g": np.arange(N) % 20, "w": RNG.lognormal(size=N)})
DATA["arm"] = DATA.g % 2
DATA["copies"] = 1 + DATA.index % 3
DATA["grade"] = np.digitize(DATA.x + RNG.logistic(size=N), [-1, 1])
DATA["count"] = RNG.poisson(np.exp(1 + DATA.x / 2)) * (RNG.random(N) < 0.7)
DATA["level"] = DATA.x + RNG.normal(size=N) * np.exp(DATA.x / 4)
DATA["t"] = RNG.exponential(size=N) * np.exp(DATA.x / 2)
DATA["fate"] = pd.Categorical.from_codes(RNG.integers(3, size=N), ["none", "a", "b"])
POWERS = {"HC2": 0.5, "HC3": 1.0}
MODELS = {
    "multinomial": ("grade ~ x", {"family": "multinomial"}),
    "two classes": ("I(grade > 0) ~ x", {"family": "multinomial"}),
    "ordinal": ("grade ~ x", {"family": "ordinal"}),
    "cauchit": ("grade ~ x", {"family": "ordinal", "link": "cauchit"}),
    "zero": ("count ~ x", {"family": "poisson", "zero": "~ x"}),
    "hurdle": ("count ~ x", {"family": "poisson", "hurdle": "~ x"}),
    "dispersion": ("I(1e9 * level) ~ x", {"family": "gaussian", "dispersion": "~ x"}),
    "weibull": ("Surv(t, fate != 'none') ~ x", {"family": "weibull"}),
    "smooth": ("grade ~ s(level)", {"family": "ordinal"}),
}


@pytest.mark.parametrize("cov_type", POWERS)
def test_a_weighted_multinomial_by_the_definition(cov_type):
    fit = gb.fit("grade ~ x", DATA, family="multinomial", weights="w", cov_type=cov_type)
    coefs = fit.params.to_numpy().ravel("F")
    design = sm.add_constant(DATA.x.to_numpy())
    model = sm.MNLogit(DATA.grade.to_numpy(), design)
    scores = DATA.w.to_numpy()[:, None] * model.score_obs(coefs)
    chances = model.predict(fit.params.to_numpy())[:, 1:]
    informations = [
        w * np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x))
        for w, p, x in zip(DATA.w, chances, design, strict=True)
    ]
    bread = np.linalg.inv(sum(informations))
    changes = [
        bread @ fractional_matrix_power(np.eye(4) - own @ bread, -POWERS[cov_type]).real @ score
        for own, score in zip(informations, scores, strict=True)
    ]
    assert_allclose(fit.cov_params(), np.transpose(changes) @ changes, rtol=1e-6)


@pytest.mark.parametrize("cov_type", POWERS)
@pytest.mark.parametrize("model", MODELS)
def test_they_are_the_clustered_errors_of_single_rows(model, cov_type):
    formula, options = MODELS[model]
    fit = gb.fit(formula, DATA, cov_type=cov_type, **options)
    clustered = gb.fit(formula, DATA, cluster=DATA.index, cov_type=f"CR{cov_type[2]}", **options)
    assert_allclose(fit.bse, clustered.bse, rtol=1e-7)


def test_a_hurdle_has_the_errors_of_its_logistic_regression():
    hurdle = gb.fit("count ~ x", DATA, family="poisson", hurdle="~ x", weights="w")
    logistic = gb.fit("I(count > 0) ~ x", DATA, weights="w")
    assert_allclose(hurdle.bse.filter(like="hurdle"), logistic.bse, rtol=1e-6)


def test_competing_causes_have_the_errors_of_each_alone():
    both = gb.fit("Surv(t, fate) ~ x + arm", DATA, weights="w")
    alone = [gb.fit(f"Surv(t, fate == '{cause}') ~ x + arm", DATA, weights="w") for cause in "ab"]
    assert_allclose(both.bse, np.concatenate([fit.bse for fit in alone]), rtol=1e-6)


@pytest.mark.parametrize("model", ["multinomial", "ordinal", "zero"])
def test_copies_and_partitions_are_as_plain_rows(model):
    formula, options = MODELS[model]
    options = options | {"weights": "w", "cov_type": "HC3"}
    long = gb.fit(formula, DATA.loc[DATA.index.repeat(DATA.copies)], **options)
    for rows in (DATA, dd.from_pandas(DATA, 3)):
        assert_allclose(gb.fit(formula, rows, freq_weights="copies", **options).bse, long.bse, 1e-6)


@pytest.mark.parametrize(
    ("response", "options", "of_absorbed"),
    [
        ("count", {"family": "poisson", "hurdle": "~ x"}, {}),
        ("grade", {"family": "ordinal"}, {"bias_correction": False}),
        ("grade", {"family": "multinomial"}, {"bias_correction": False}),
    ],
)
def test_absorbed_effects_have_about_the_leverage_of_their_columns(response, options, of_absorbed):
    rows = DATA.assign(g=DATA.g % 10, w=np.sqrt(DATA.w))
    written = gb.fit(f"{response} ~ x + C(g)", rows, weights="w", **options)
    absorbed = gb.fit(f"{response} ~ x", rows, weights="w", absorb="g", **options, **of_absorbed)
    assert absorbed.cov_type == written.cov_type == "HC3"
    assert_allclose(absorbed.bse.loc["x"], written.bse.loc["x"], rtol=0.02)


def test_a_level_of_one_positive_count_leaves_the_default_finite():
    rows = DATA.assign(odd=DATA.index == DATA["count"].idxmax())
    fit = gb.fit("count ~ x + odd", rows, family="poisson", hurdle="~ x", weights="w")
    assert fit.cov_type == "HC1"
    assert np.isfinite(fit.bse).all()


@pytest.mark.parametrize(
    "options",
    [
        {"family": "gaussian", "cluster": "g"},
        {"family": gb.families.StudentT(df=5), "correlation": "exchangeable(g)"},
    ],
)
def test_a_clustered_dispersion_has_half_the_degrees_of_freedom(options, tmp_path):
    fit = gb.fit("level ~ 0 + C(arm)", DATA, dispersion="~ 0 + C(arm)", **options)
    # Each arm is a sample of ten equal clusters, whose mean has 9 degrees of freedom.
    assert_allclose(fit.tidy()["df"], [9, 9, 4.5, 4.5], rtol=1e-6)
    name = fit.params.index[-1]
    assert fit.wald_test(np.eye(4)[-1:]).pvalue == pytest.approx(fit.pvalues[name])
    fit.save(tmp_path / "fit.gb")
    assert_allclose(gb.load(tmp_path / "fit.gb").pvalues, fit.pvalues)
