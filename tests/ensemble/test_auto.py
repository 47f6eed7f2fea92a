"""hidden="auto": what it finds, what it reports, and what it refuses."""

import signal
import threading
import time
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import glmnet_bridge as gb
from glmnet_bridge.fitting.ensemble.increments import CompiledObjective
from glmnet_bridge.predictors.encoding import Encoding

FORMULA = "y ~ a + b + g"


def draw(n, seed=0):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"a": rng.lognormal(size=n), "b": rng.uniform(-2, 2, n)})
    rows["g"], rows["t"] = rng.choice(list("pqr"), n), rng.uniform(0.2, 2, n)
    rows["eta"] = 1.0 * (rows.a > 1) + 0.3 * rows.b + np.where(rows.g == "q", 0.5 * rows.b**2, 0)
    return rows.assign(y=rng.poisson(rows.t * np.exp(rows.eta)), id=rng.integers(0, 40, n))


ROWS, NEW = draw(1500), draw(1000, seed=1)
SMALL = ROWS[:400]


@cache
def counts():
    return gb.fit(FORMULA, ROWS, family="poisson", exposure="t", hidden="auto")


def test_it_finds_a_step_and_an_interaction():
    def error(fit):
        return np.mean((fit.predict(NEW, "linear") - np.log(NEW.t) - NEW.eta) ** 2)

    assert counts().summary().title == "Iterated GLM Results"
    assert counts().converged
    assert error(counts()) < 0.15 * error(counts().glm)
    assert counts().blend["encoded network"] > 0.3
    assert counts().blend.sum() == pytest.approx(1)


def test_totals_balance_and_the_deviance_is_that_of_the_predictions():
    mean = counts().fittedvalues
    assert mean.sum() == pytest.approx(ROWS.y.sum(), rel=1e-9)
    expected = gb.families.Poisson().unit_deviance(ROWS.y, mean).sum()
    assert counts().deviance == pytest.approx(expected)
    assert counts().glm_deviance == pytest.approx(counts().glm.deviance)
    assert_allclose(counts().predict(NEW.assign(t=2 * NEW.t)), 2 * counts().predict(NEW))


def test_effects_and_intervals_hold_the_truth():
    fit, mean = counts(), ROWS.t * np.exp(ROWS.eta)
    slope = fit.effects().loc["b"]
    assert slope.conf_low < np.mean(mean * (0.3 + (ROWS.g == "q") * ROWS.b)) < slope.conf_high
    assert slope.std_error < 0.2 * slope.estimate
    low, high = fit.get_prediction(NEW).conf_int().T
    assert np.mean((low < NEW.t * np.exp(NEW.eta)) & (NEW.t * np.exp(NEW.eta) < high)) > 0.85
    below, above = fit.effect_curve("a", [0.6, 1.6])["estimate"]
    assert above / below == pytest.approx(np.e, rel=0.15)
    assert (fit.importance > 0).all()


def straight(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": rng.normal(size=120), "t": rng.choice(["a", "b"], 120)})
    return rows.assign(y=rng.normal(0.3 * rows.x), stratum=np.arange(120) % 2, w=1.0)


def root_mean_square(values):
    return np.sqrt(np.mean(np.square(values), axis=0))


def test_on_a_linear_truth_the_errors_are_those_of_least_squares():
    # Folds stratified by y would hide the mean's error, and shrinkage that of a weak factor.
    def errors(fit):
        return fit.effect_curve("x", [0]).std_error.item(), fit.effects("t").std_error.item()

    fits = [gb.fit("y ~ x + t", straight(k), family="gaussian", hidden="auto") for k in range(8)]
    assert_allclose(root_mean_square(list(map(errors, fits))), np.r_[1, 2] / 120**0.5, rtol=0.3)


def test_a_surveys_strata_are_taken_out_of_the_errors():
    rows = pd.concat(map(straight, range(10))).eval("y = y + 10 * stratum")
    design = {"survey_weights": "w", "survey_strata": "stratum"}
    fit = gb.fit("y ~ x", rows, family="gaussian", hidden="auto", **design)
    # The standard deviation is 1 within a stratum, and 5.1 in all.
    assert 0.4 < fit.effect_curve("x", [0]).std_error.item() * len(rows) ** 0.5 < 2


@pytest.mark.parametrize(
    "design", [{"cluster": ["id", "g"]}, {"survey_weights": "t", "survey_strata": "g"}]
)
def test_a_networks_bootstrap_refuses_a_design_that_it_would_ignore(design):
    network = gb.fit("y ~ b", SMALL, family="poisson", hidden=2, penalty=1, **design)
    with pytest.raises(ValueError, match="would ignore survey_strata= and all but the first"):
        network.bootstrap(2)


def test_the_summary_says_what_was_chosen():
    text = " ".join(counts().summary().as_text().split())
    assert f"{counts().blend['encoded network']:.0%} encoded network" in text
    assert "jackknife" in text
    assert counts().tuning["rule"].tolist()[-2:] == ["encoded network", "blend"]


def test_on_a_linear_truth_it_is_the_glm_and_compare_says_so():
    rows = SMALL.assign(y=np.random.default_rng(9).normal(2 * SMALL.a - SMALL.b))
    fit = gb.fit("y ~ a + b", rows, family="gaussian", hidden="auto")
    assert fit.blend["GLM"] == 1
    assert_allclose(fit.predict(NEW), fit.glm.predict(NEW), atol=0.03)
    summary = fit.summary()
    assert "this fit is the shrunk GLM" in " ".join(summary.notes)
    labels = [row[0] for table in summary.body for row in table.rows if "GLM" in row[0]]
    assert labels == ["Shrunk GLM", "Plain GLM"]
    text = " ".join(str(gb.compare({"glm": fit.glm, "auto": fit}, folds=2)).split())
    assert "'auto' chose the shrunk GLM, and so did all 2 of its refits." in text


def test_compare_says_when_the_refits_chose_otherwise():
    x = np.linspace(-2, 2, 200)
    noise = np.random.default_rng(0).normal(size=200)
    curved, flat = ({"x": x, "y": size * x**2 + noise} for size in (2, 0))
    network = gb.fit("y ~ x", flat, family="gaussian", hidden=2)
    chosen = gb.fit("y ~ x", curved, family="gaussian", hidden=2)._main.estimate
    object.__setattr__(network._main, "estimate", chosen)  # as if luck had chosen a network
    text = " ".join(str(gb.compare({"glm": network.glm, "net": network}, folds=2)).split())
    assert "'net' chose a network, but 2 of its 2 refits chose the GLM." in text


def test_a_seed_fixes_the_answer_on_any_number_of_threads():
    def predictions(threads, seed):
        gb.set_num_threads(threads)
        try:
            return gb.fit(FORMULA, SMALL, family="poisson", hidden="auto", seed=seed).predict(NEW)
        finally:
            gb.set_num_threads(None)

    assert predictions(1, 0).equals(first := predictions(3, 0))
    assert not predictions(3, 1).equals(first)


def response(kind, rng):
    mean = np.exp(SMALL.eta)
    if kind == "classes":
        shares = softmax(np.c_[0 * SMALL.eta, 4 * SMALL.eta - 4, 4 * SMALL.b**2 - 8], axis=1)
        return np.array(list("xyz"))[rng.multinomial(1, shares).argmax(axis=1)]
    return {
        "binary": rng.random(400) < expit(5 * SMALL.eta - 4),
        "count": rng.negative_binomial(8, 8 / (8 + 3 * mean)),
        "amount": 1e6 * rng.gamma(20, mean / 20),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("binary", {"cluster": "id"}),
        ("binary", {"link": "log"}),
        ("classes", {"family": "multinomial"}),
        ("count", {"family": "negative_binomial"}),
        ("count", {"family": "tweedie", "weights": "t"}),
        ("amount", {"family": "gamma"}),
        ("amount", {"family": "gaussian"}),
    ],
)
def test_every_kind_of_family(kind, options, tmp_path):
    rows = SMALL.assign(y=response(kind, np.random.default_rng(9)))
    fit = gb.fit(FORMULA, rows, hidden="auto", **options)
    assert fit.deviance < 0.8 * fit.glm_deviance
    assert np.isfinite(fit.predict(NEW.assign(a=NEW.a * 3))).all(axis=None)
    assert (fit.effects("b")["std_error"] > 0).all()
    if kind == "count" and "weights" not in options:
        assert 5 < fit.family.theta < 12
    fit.save(tmp_path / "model")
    assert gb.load(tmp_path / "model").predict(NEW).equals(fit.predict(NEW))


def test_the_units_of_the_data_do_not_matter():
    rows = SMALL.assign(y=SMALL.eta + np.random.default_rng(9).normal(0, 0.2, 400))
    fits = (
        gb.fit(
            "y ~ a + b",
            rows.assign(a=rows.a / unit, y=rows.y * unit),
            family="gaussian",
            hidden="auto",
        )
        for unit in (1, 2.0**-130)
    )
    plain, tiny = (each.fittedvalues for each in fits)
    assert_allclose(tiny * 2.0**130, plain, atol=1e-3)


def test_a_table_of_counts():
    cells = pd.DataFrame({"a": [0, 0, 1, 1] * 2, "b": [0, 1] * 4, "y": [0] * 4 + [1] * 4})
    cells["n"] = [900, 200, 300, 800, 100, 800, 700, 200]
    fit = gb.fit("y ~ a + b", cells, freq_weights="n", hidden="auto")
    assert_allclose(fit.predict(cells[:4]), [0.1, 0.8, 0.7, 0.2], atol=0.02)


def test_a_factor_of_many_rare_levels_is_shrunk():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"g": pd.Categorical(np.arange(2400) % 600), "x": rng.normal(size=2400)})
    truth = expit(rows.x + rng.normal(0, 0.5, 600)[rows.g.cat.codes])
    fit = gb.fit("y ~ g + x", rows.assign(y=rng.random(2400) < truth), hidden="auto")
    assert np.mean((fit.fittedvalues - truth) ** 2) < np.mean((expit(rows.x) - truth) ** 2)


def test_inputs_are_one_column_for_each_variable():
    rows = gb.GLM("y ~ g + a + I(b * 0)", SMALL, "poisson")._model.training.data
    encoding = Encoding.learn(rows, 10, np.arange(5))
    inputs = encoding.inputs(rows.design)
    assert encoding.sizes == (11, 3)
    assert_allclose(np.interp(inputs[:, 0], np.arange(11), encoding.knots[0]), SMALL.a)
    assert_allclose(np.histogram(inputs[:, 0], np.arange(11))[0], 40, atol=2)
    assert_allclose(inputs[:, 1], pd.Categorical(SMALL.g).codes)


def test_ctrl_c_stops_the_other_threads(monkeypatch):
    calls, evaluate = [], CompiledObjective.take_steps

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.005 * (len(calls) >= 20))
        return evaluate(*arguments)

    monkeypatch.setattr(CompiledObjective, "take_steps", counted)
    with pytest.raises(KeyboardInterrupt):
        gb.fit(FORMULA, ROWS, family="poisson", hidden="auto")
    stopped_at = len(calls)
    gb.fit("y ~ b", draw(20_000), family="poisson")  # which waits for the pool
    assert len(calls) <= stopped_at + gb.get_num_threads()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": 1}, "would ignore 'penalty'"),
        ({"activation": "relu", "skip": False}, "would ignore 'activation', 'skip'"),
        ({"method": "adam", "cov_type": "HC1"}, "would ignore 'method', 'cov_type'"),
        ({"hidden": "Auto"}, "hidden must be 'auto'"),
        ({"data": ROWS[:20]}, "at least 30"),
        ({"link": "identity", "offset": "t"}, "Pass link='log'"),
        ({"cluster": np.zeros(1500)}, "only one value"),
        ({"cluster": ["id", "g"]}, "only one clustering"),
        ({"formula": "y ~ 1"}, "need a term"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(
            **{"formula": FORMULA, "data": ROWS, "family": "poisson", "hidden": "auto"} | options
        )


@pytest.mark.parametrize("name", ["penalties", "layer_weights", "restart_deviances", "bootstrap"])
def test_what_belongs_to_one_network_is_refused_by_name(name):
    with pytest.raises(ValueError, match=f"^{name}.* is about a single network"):
        getattr(counts(), name)()


def test_more_units_than_irls_takes_keep_a_penalty_for_each_term():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(1300, 12))).add_prefix("x")
    truth = np.sin(2 * rows.x0) + rows.x1 * rows.x2 / 2
    rows["y"] = rng.normal(truth, 0.5)
    few, many = (gb.fit("y ~ .", rows[:800], family="gaussian", hidden=units) for units in (8, 64))
    errors = [np.mean((each.predict(rows[800:]) - truth[800:]) ** 2) for each in (few, many)]
    assert (few.method, many.method) == ("irls", "lbfgs")
    assert errors[1] < 1.2 * errors[0]
    assert many.penalties["x11"] > 30 * many.penalties["x0"]


def test_on_ample_rows_adam_keeps_its_units_alive():
    rng, n = np.random.default_rng(0), 50_000
    rows = pd.DataFrame({"g": pd.Categorical(rng.integers(0, 100, n)), "x": rng.normal(size=n)})
    truth = expit(np.cos(2 * rows.x) - 1)
    fit = gb.fit("y ~ g + x", rows.assign(y=rng.random(n) < truth), hidden=8)
    assert (fit.method, fit.converged) == ("adam", True)
    assert np.mean((fit.fittedvalues - truth) ** 2) < 0.1 * np.var(truth)
    assert "mostly on factors" in fit.summary().as_text()
