"""What a network says about itself, and about awkward data and arguments."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from network_cases import FORMULA, bent

import glmnet_bridge as gb
from glmnet_bridge.solvers.progress import Progress

DATA = bent()


@pytest.fixture(scope="module")
def fit():
    return gb.fit(FORMULA, DATA, hidden=3)


def test_the_summary_sets_the_network_beside_the_glm(fit):
    summary = fit.summary()
    deviances, effects = summary.body
    expected = [fit.glm.null_deviance, fit.glm.deviance, fit.deviance]
    np.testing.assert_allclose([float(row[1]) for row in deviances.rows], expected, rtol=1e-6)
    np.testing.assert_allclose([2 * float(row[2]) for row in deviances.rows], expected, rtol=1e-6)
    shown = pd.DataFrame([row[1:5] for row in effects.rows], [row[0] for row in effects.rows])
    table = fit.effects().loc[shown.index, ["estimate", "std_error", "conf_low", "conf_high"]]
    np.testing.assert_allclose(shown.astype(float), table, atol=1e-4)
    for words in ("5 - 3 - 1", "cross-validation", "restarts", "Laplace"):
        assert words in summary.as_html()
    assert "P>|" not in summary.as_text()


def test_importance_sees_an_effect_that_averages_to_zero(fit):
    assert abs(fit.effects().loc["age", "statistic"]) < 2
    assert fit.importance.idxmax() == "age"
    assert abs(fit.importance["noise"]) < 0.05 * fit.importance["age"]


def test_effects_are_the_slopes_of_the_predictions(fit):
    up, down = (fit.predict(DATA.assign(dose=DATA.dose + h)).mean() for h in (1e-7, -1e-7))
    assert fit.effects().loc["dose", "estimate"] == pytest.approx((up - down) / 2e-7, rel=1e-5)


def test_the_bootstrap_changes_only_the_errors(fit):
    again = fit.bootstrap(30)
    assert (fit.cov_type, again.cov_type) == ("laplace", "bootstrap")
    assert again.effects().estimate.equals(fit.effects().estimate)
    for errors in (
        lambda f: f.effects().std_error,
        lambda f: f.effect_curve("age", [30]).std_error,
    ):
        ratio = errors(again) / errors(fit)
        assert ratio.between(0.6, 1.7).all()
        assert (ratio != 1).all()
    assert "30 bootstrap replicates" in " ".join(again.summary().notes)


def test_the_bootstrap_sees_a_variance_that_the_family_does_not():
    data = DATA.assign(y=np.random.default_rng(0).normal(0, DATA.noise**2))
    options = {"formula": "y ~ noise", "data": data, "family": "gaussian"}
    network = gb.fit(**options, hidden=1, penalty=1e6).bootstrap(200)
    robust, plain = (gb.fit(**options, cov_type=c).bse["noise"] for c in ("HC0", "nonrobust"))
    assert robust > 1.8 * plain
    assert network.effects().std_error["noise"] == pytest.approx(robust, rel=0.2)


def test_the_bootstrap_of_a_network_stopped_at_once_is_the_glms():
    data = DATA.assign(y=np.random.default_rng(0).normal(DATA.noise))
    with pytest.warns(gb.ConvergenceWarning):
        network = gb.fit("y ~ noise", data, family="gaussian", hidden=1, method="sgd", maxiter=1)
    error = network.bootstrap(60).effects().std_error["noise"]
    assert error == pytest.approx(network.glm.bse["noise"], rel=0.3)


def test_results_survive_pickling_and_refitting(fit):
    for twin in (
        pickle.loads(pickle.dumps(fit)),
        copy.deepcopy(fit),
        fit._refit(fit._rows().frame),
    ):
        assert twin.predict(DATA).equals(fit.predict(DATA))
        assert twin.summary().as_text() == fit.summary().as_text()


def test_aliased_columns_are_left_out():
    data = DATA.assign(months=12 * DATA.age, one=1)
    with pytest.warns(gb.AliasingWarning, match="'months', 'one'"):
        fit = gb.fit("y ~ age + months + one", data, hidden=2, penalty=1)
    plain = gb.fit("y ~ age", data, hidden=2, penalty=1)
    np.testing.assert_allclose(fit.fittedvalues, plain.fittedvalues, atol=1e-6)
    assert fit.layer_weights["hidden_1"].loc["months"].isna().all()
    assert fit.summary().body[1].rows[0][1] == "nan"
    with pytest.warns(gb.DataWarning, match="break the dependence"):
        fit.predict(data.assign(months=0))


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_separation_gives_finite_weights_and_a_warning(family):
    data = DATA.assign(y=DATA.y * (DATA.site != "c"))
    with pytest.warns(gb.SeparationWarning, match="light penalty"):
        fit = gb.fit(FORMULA, data, family=family, hidden=2)
    assert np.isfinite(fit.layer_weights["output"]).all(axis=None)
    assert (fit.predict(which="class")[data.site == "c"] == 0).all()


def test_a_mean_at_its_limit_is_reported():
    data = {"x": np.arange(40.0), "y": np.r_[np.zeros(20), np.arange(20)]}
    with pytest.warns(gb.ConvergenceWarning, match="limit of what the identity link"):
        fit = gb.fit("y ~ x", data, family="poisson", link="identity", hidden=2, penalty=1)
    assert fit.effects().std_error.isna().all()


def test_a_term_that_cannot_be_varied_leaves_the_rest_of_the_summary():
    fit = gb.fit("y ~ np.cumsum(age) + dose", DATA, hidden=2, penalty=1)
    assert [row[1] == "nan" for row in fit.summary().body[1].rows] == [True, False]


@pytest.mark.parametrize("method", ["irls", "lbfgs", "gd", "adam"])
def test_stopping_short_is_reported(method):
    with pytest.warns(gb.ConvergenceWarning, match="raise maxiter"):
        fit = gb.fit(FORMULA, DATA, hidden=3, penalty=0.1, method=method, maxiter=3)
    assert (fit.converged, fit.n_iter) == (False, 3)


@pytest.mark.parametrize("method", ["gd", "sgd"])
def test_divergence_is_reported(method):
    with pytest.warns(gb.ConvergenceWarning, match="lower learning_rate"):
        gb.fit(FORMULA, DATA, hidden=3, penalty=1, method=method, learning_rate=1e8)


def test_progress_is_shown_and_ctrl_c_is_heard(capsys, monkeypatch):
    gb.fit(FORMULA, DATA, hidden=2, penalty=1, progress=True)
    assert "step" in capsys.readouterr().err

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "advance", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gb.fit(FORMULA, DATA, hidden=2)


@pytest.mark.parametrize("hidden", [None, 0, (), []])
def test_no_hidden_units_is_the_glm(hidden):
    assert gb.fit(FORMULA, DATA, hidden=hidden).params.equals(gb.fit(FORMULA, DATA).params)


@pytest.mark.parametrize("rows", [2, 3, 7])
def test_a_handful_of_rows_can_be_fitted(rows):
    data = {"x": np.arange(rows), "y": np.arange(rows) % 2 + 1.0}
    fit = gb.fit("y ~ x", data, family="gaussian", hidden=2)
    assert fit.fittedvalues.sum() == pytest.approx(data["y"].sum())
    assert "Iterated" in fit.summary().as_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *[({"hidden": bad}, "hidden") for bad in (-1, 2.5, True, "8", (4, 0), [2] * 101)],
        ({"hidden": (10**5, 10**5)}, "fewer hidden units"),
        ({"hidden": 1000, "method": "irls"}, "method='lbfgs'"),
        ({"activation": "identity"}, "Unknown activation"),
        ({"skip": "no"}, "True or False"),
        *[({"penalty": bad}, "penalty") for bad in (-1, "cv", np.nan, np.inf, True, [1, 2])],
        ({"seed": -1}, "seed"),
        ({"restarts": 0}, "restarts"),
        ({"method": "newton"}, "Gauss-Newton"),
        ({"learning_rate": 0.1}, "ignored"),
        ({"batch_size": 10}, "ignored"),
        ({"method": "adam", "tol": 0.1}, "ignored"),
        ({"firth": True}, "ignore 'firth'"),
        ({"cov_type": "HC3"}, "Pass 'HC0' or 'HC1'"),
        ({"hidden": None, "penalty": 1}, "ignore 'penalty'"),
        ({"family": "multinomial", "link": "probit"}, "ignore link"),
        ({"family": "multinomial", "offset": "age"}, "cancel"),
        ({"formula": "y ~ 1"}, "need a term"),
        ({"formula": "I(0 * y + 2) ~ age", "family": "gaussian"}, "does not vary"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.fit(**{"formula": FORMULA, "data": DATA, "hidden": 2} | arguments)
