"""Networks find the truth, for every family, solver and shape."""

import numpy as np
import pandas as pd
import patsy
import pytest
import statsmodels.api as sm
from network_cases import ACTIVATIONS, FORMULA, bent, by_hand
from scipy.optimize import minimize
from scipy.special import expit, softmax

import glmnet_bridge as gb

DATA, FRESH = bent(), bent(2000, seed=1)
XOR = {"y": [0, 1, 1, 0], "a": [0, 0, 1, 1], "b": [0, 1, 0, 1]}


def error(fit, truth):
    return np.sqrt(np.mean(np.asarray(fit.predict(FRESH) - truth) ** 2))


def draw(family, mean, rng):
    if family == "gaussian":
        return rng.normal(mean, 1)
    if family == "gamma":
        return rng.gamma(8, mean / 8)
    if family == "inverse_gaussian":
        return rng.wald(mean, 100)
    if family == "negative_binomial":
        return rng.poisson(rng.gamma(10, mean / 10))
    if family == "tweedie":
        return rng.gamma(rng.poisson(2 * mean), 0.5)
    return rng.poisson(mean)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("gaussian", None),
        ("gaussian", "log"),
        ("poisson", None),
        ("poisson", "sqrt"),
        ("quasipoisson", None),
        ("gamma", None),
        ("gamma", "log"),
        ("inverse_gaussian", "log"),
        ("negative_binomial", None),
        ("tweedie", None),
    ],
)
def test_every_family_finds_the_bend(family, link):
    data = DATA.assign(y=draw(family, 5 * np.exp(DATA.eta / 2), np.random.default_rng(2)))
    fit = gb.fit(FORMULA, data, family=family, link=link, hidden=3)
    truth = 5 * np.exp(FRESH.eta / 2)
    assert error(fit, truth) < 0.5 * error(fit.glm, truth)
    assert fit.deviance == pytest.approx(fit.family.unit_deviance(data.y, fit.fittedvalues).sum())


@pytest.mark.parametrize("method", ["irls", "lbfgs", "gd", "sgd", "adam"])
def test_every_solver_finds_the_bend_and_matches_the_total(method):
    fit = gb.fit(FORMULA, DATA, hidden=4, method=method, restarts=1)
    assert fit.converged
    assert error(fit, expit(FRESH.eta)) < 0.7 * error(fit.glm, expit(FRESH.eta))
    assert fit.fittedvalues.sum() == pytest.approx(DATA.y.sum(), rel=1e-9)
    assert len(fit.history) >= fit.n_iter > 0
    assert method in fit.summary().as_text().lower().replace("-", "").replace("gradient d", "gd")


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_layer_weights_give_the_predictions(activation):
    hidden = 3 if activation.startswith("inverse") else (3, 2)  # poles make depth hard to train
    fit = gb.fit(FORMULA, DATA, hidden=hidden, activation=activation, penalty=0.1, restarts=1)
    eta = by_hand(fit, patsy.dmatrices(FORMULA, DATA, return_type="dataframe")[1])
    off_pole = eta["y"].abs() < 1e3  # on one, a unit's input is all rounding
    assert off_pole.mean() > 0.99
    np.testing.assert_allclose(eta["y"][off_pole], fit.predict(which="linear")[off_pole], atol=1e-7)
    assert fit.deviance < fit.glm_deviance - 30


@pytest.mark.parametrize("skip", [True, False])
@pytest.mark.parametrize(
    "formula", ["y ~ 0 + site + age", "y ~ I(age + 2000) + I((age + 2000) ** 2) + dose:site"]
)
def test_layer_weights_without_an_intercept_or_with_nearly_collinear_columns(formula, skip):
    data = DATA.assign(y=1e6 + 1e3 * np.sin(DATA.age / 8) + 100 * DATA.noise)
    fit = gb.fit(formula, data, family="gaussian", hidden=4, skip=skip, penalty=0.1)
    eta = by_hand(fit, patsy.dmatrices(formula, data, return_type="dataframe")[1])
    np.testing.assert_allclose(eta["y"], fit.fittedvalues, rtol=1e-9)
    assert fit.fittedvalues.sum() == pytest.approx(data.y.sum(), rel=1e-11)
    assert fit.scale < 2e4


def test_the_fit_minimises_the_documented_objective():
    fit = gb.fit("y ~ age", DATA, hidden=2, penalty=0.5, tol=1e-7)
    mean, spread = DATA.age.mean(), DATA.age.std(ddof=0)
    x, y = ((DATA.age - mean) / spread).to_numpy(), DATA.y.to_numpy()

    def objective(p):
        eta = p[0] + p[1] * x + np.tanh(p[2:4] + x[:, None] * p[4:6]) @ p[6:]
        return 2 * np.sum(np.logaddexp(0, eta) - y * eta) + 0.5 * p[2:] @ p[2:]

    (bias, slope), out = (table.to_numpy() for table in fit.layer_weights.values())
    ours = np.r_[out[0] + out[1] * mean, out[1] * spread, bias + slope * mean, slope * spread]
    ours = np.r_[ours, out[2:, 0]]
    np.testing.assert_allclose(minimize(objective, ours + 0.01, tol=1e-9).x, ours, atol=1e-3)
    assert fit.history.deviance.iloc[-1] == pytest.approx(objective(ours))


def test_a_heavy_penalty_gives_the_glm():
    data = DATA.assign(t=1 + DATA.noise**2, w=DATA.age / 50)
    data["y"] = np.random.default_rng(0).poisson(data.t * np.exp(data.eta))
    fit = gb.fit(FORMULA, data, family="poisson", exposure="t", weights="w", hidden=3, penalty=1e9)
    poisson = sm.families.Poisson()
    glm = sm.GLM.from_formula(FORMULA, data, family=poisson, exposure=data.t, var_weights=data.w)
    expected = glm.fit(tol=1e-12)
    np.testing.assert_allclose(
        fit.layer_weights["output"].y[expected.params.index], expected.params
    )
    np.testing.assert_allclose(fit.predict(data), expected.fittedvalues)
    assert fit.effective_df == pytest.approx(6, abs=1e-4)
    pd.testing.assert_frame_equal(fit.effects(), fit.glm.effects(), rtol=1e-4)


def test_where_the_glm_is_true_it_is_chosen():
    data = DATA.assign(y=np.random.default_rng(3).binomial(1, expit(DATA.noise))).head(200)
    fit = gb.fit(FORMULA, data, hidden=8)
    np.testing.assert_allclose(fit.fittedvalues, fit.glm.fittedvalues)
    pd.testing.assert_frame_equal(fit.effects(), fit.glm.effects(), rtol=1e-5)
    assert "this fit is the GLM" in " ".join(fit.summary().notes)


@pytest.mark.parametrize("kind", ["overdispersion", "survey weights"])
def test_an_inflated_deviance_is_not_taken_for_evidence(kind):
    data, rng = bent(3000), np.random.default_rng(4)
    if kind == "overdispersion":
        data["y"] = rng.poisson(rng.gamma(2, 500 * np.exp(data.noise / 2)))
        fit = gb.fit(FORMULA, data, family="poisson", hidden=4)
    else:
        data["y"] = rng.binomial(1, expit(data.noise))
        fit = gb.fit(FORMULA, data, weights=rng.uniform(500, 1500, 3000), hidden=4)
    assert fit.tuning.empty
    assert fit.effective_df < 12


def test_one_wild_input_does_not_hide_the_bend():
    fit = gb.fit(FORMULA, DATA.assign(noise=DATA.noise.where(DATA.index > 0, 1e9)), hidden=3)
    assert error(fit, expit(FRESH.eta)) < 0.5 * error(fit.glm, expit(FRESH.eta))


def test_the_textbook_network_learns_xor():
    options = {"skip": False, "penalty": 0, "activation": "logistic", "method": "gd"}
    fit = gb.fit("y ~ a + b", XOR, hidden=3, **options)
    np.testing.assert_allclose(fit.fittedvalues, XOR["y"], atol=0.05)
    assert "n/a" not in fit.summary().as_text()


def test_frequencies_are_repeated_rows():
    counts = np.arange(len(DATA)) % 3 + 1
    options = {"hidden": 2, "penalty": 1, "tol": 1e-6, "restarts": 1}
    counted = gb.fit(FORMULA, DATA, freq_weights=counts, **options)
    repeated = gb.fit(FORMULA, DATA.loc[DATA.index.repeat(counts)], **options)
    np.testing.assert_allclose(counted.predict(FRESH), repeated.predict(FRESH), atol=1e-4)


def test_a_table_of_counts_is_cross_validated_by_observation():
    table = pd.DataFrame(XOR).assign(n=40)
    table = pd.concat([table, table.assign(y=1 - table.y, n=10)])
    fit = gb.fit("y ~ a + b", table, freq_weights="n", hidden=4)
    np.testing.assert_allclose(fit.predict(XOR), [0.2, 0.8, 0.8, 0.2], atol=0.06)


def test_the_noise_in_a_table_of_counts_is_not_held_out_as_well_as_learnt():
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.normal(size=(30, 3)), columns=list("abc"))
    ill = rng.binomial(30, expit(cells.a))
    table = pd.concat([cells.assign(y=1, n=ill), cells.assign(y=0, n=30 - ill)])
    scores = gb.fit("y ~ a + b + c", table, freq_weights="n", hidden=8).tuning.cv_deviance
    assert scores[1] > scores[0]  # the least penalty, and the GLM


def test_units_of_measurement_change_nothing():
    data = DATA.assign(y=DATA.eta + DATA.noise.to_numpy()[::-1])
    rescaled = data.assign(y=1e6 * data.y + 1e9, age=data.age * 1e-5 + 1)
    options = {"family": "gaussian", "hidden": 2, "penalty": 1, "restarts": 1, "tol": 1e-6}
    first, second = (gb.fit(FORMULA, each, **options).fittedvalues for each in (data, rescaled))
    np.testing.assert_allclose((second - 1e9) / 1e6, first, atol=1e-4)


def test_the_seed_alone_decides_the_answer():
    first, other = (gb.fit(FORMULA, DATA, hidden=3, seed=seed) for seed in (0, 1))
    gb.set_num_threads(1)
    try:
        again = gb.fit(FORMULA, DATA, hidden=3)
    finally:
        gb.set_num_threads(None)
    assert again.fittedvalues.equals(first.fittedvalues)
    assert 0 < (other.fittedvalues - first.fittedvalues).abs().max() < 0.1


def test_many_rows_are_fitted_by_evidence_alone():
    data = bent(30_000)
    fit = gb.fit(FORMULA, data, hidden=4, progress=False)
    assert error(fit, expit(FRESH.eta)) < 0.012
    assert fit.penalties["noise"] > 100 * fit.penalties["age"]
    gaps = (data.y - fit.fittedvalues).groupby(data.site).sum()
    np.testing.assert_allclose(gaps, 0, atol=1e-6)


def test_theta_is_estimated_around_the_network():
    data = bent(3000)
    data["y"] = draw("negative_binomial", 10 * np.exp(data.eta), np.random.default_rng(0))
    fit = gb.fit(FORMULA, data, family="negative_binomial", hidden=3)
    assert fit.glm.family.theta < 2
    assert fit.family.theta == pytest.approx(10, rel=0.15)
    assert fit.deviance < fit.glm_deviance < fit.null_deviance


def test_a_large_network_falls_back_on_lbfgs():
    fit = gb.fit(FORMULA, DATA.head(300), hidden=(60, 50), penalty=1, progress=False)
    assert fit.method == "lbfgs"
    assert fit.deviance < fit.glm_deviance - 30
    assert fit.effects().std_error.isna().all()
    assert "not available" in " ".join(fit.summary().notes)


def test_a_multinomial_network_finds_the_bend():
    def shares(rows):
        return softmax(np.c_[rows.eta, -rows.eta, rows.noise], axis=1)

    chosen = np.random.default_rng(0).multinomial(1, shares(DATA)).argmax(axis=1)
    data = DATA.assign(y=np.array(["bus", "car", "foot"])[chosen])
    fit = gb.fit(FORMULA, data, family="multinomial", hidden=3)
    assert error(fit, shares(FRESH)) < 0.5 * error(fit.glm, shares(FRESH))
    np.testing.assert_allclose(fit.fittedvalues.sum(), np.bincount(chosen))
    eta = by_hand(fit, patsy.dmatrix(FORMULA[4:], data, return_type="dataframe"))
    np.testing.assert_allclose(eta, fit.predict(which="linear")[["car", "foot"]], atol=1e-8)
    assert "Average effects on P(y = foot)" in fit.summary().as_text()
    heavy = gb.fit(FORMULA, data, family="multinomial", hidden=3, penalty=1e9)
    pd.testing.assert_frame_equal(heavy.effects(), heavy.glm.effects(), rtol=1e-4)


def test_two_classes_are_the_binomial_network():
    options = {"hidden": 2, "penalty": 1, "tol": 1e-6}
    classes = gb.fit(FORMULA, DATA, family="multinomial", **options)
    binomial = gb.fit(FORMULA, DATA, **options)
    np.testing.assert_allclose(classes.fittedvalues[1], binomial.fittedvalues, atol=1e-4)
    assert classes.effective_df == pytest.approx(binomial.effective_df, abs=1e-3)
