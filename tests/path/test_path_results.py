"""What users do with a path, and what they are told when it cannot be done."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import glmnet_bridge as gb

FORMULA = "y ~ g + a + b + c"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
    frame["g"], frame["n"] = rng.choice(list("pqr"), 200), rng.integers(1, 4, 200)
    frame["y"] = np.where(rng.random(200) < expit(1.2 * frame.a - 0.5 * frame.b), "yes", "no")
    frame["kind"] = pd.cut(frame.a + rng.normal(size=200), [-9, -1, 1, 9], labels=list("LMH"))
    frame["count"] = rng.negative_binomial(3, 3 / (3 + frame.n * np.exp(0.5 * frame.a)))
    return frame


@pytest.fixture(scope="module")
def path(data):
    return gb.fit_path(FORMULA, data, folds=5, n_lambdas=30)


def test_a_point_predicts_from_its_coefficients(data, path):
    fit = path.at(path.lambdas[8])
    assert fit.params.equals(path.params.iloc[8].rename(None))
    x = np.c_[np.ones(200), data.g == "q", data.g == "r", data[["a", "b", "c"]]]
    mean = expit(x @ fit.params)
    assert_allclose(fit.predict(data), mean)
    assert_allclose(fit.deviance, -2 * np.log(np.where(data.y == "yes", mean, 1 - mean)).sum())
    assert_allclose(fit.deviance, 2 * fit.kl_divergence)
    assert fit.selected == list(fit.params.index[1:][fit.params.iloc[1:] != 0])
    slope = (mean * (1 - mean)).mean() * fit.params["a"]
    assert_allclose(fit.effects().loc["a", "estimate"], slope, rtol=1e-6)


def test_a_multinomial_point_predicts_from_its_coefficients(data):
    path = gb.fit_path("kind ~ a + b", data, family="multinomial", folds=3, n_lambdas=20)
    fit = path.at("min")
    means = softmax(np.c_[np.ones(200), data[["a", "b"]]] @ fit.params, axis=1)
    assert list(fit.params.columns) == list("LMH")
    assert_allclose(fit.predict(data), means)
    assert_allclose(fit.deviance, -2 * np.log(means[np.arange(200), data.kind.cat.codes]).sum())
    assert_allclose(path.params["H"].loc[path.lambda_min], fit.params["H"])
    assert "3-fold CV, min" in str(fit.summary())


def test_a_lambda_between_others_is_fitted_exactly(data, path):
    expected = gb.fit_path(FORMULA, data, lambdas=[0.2, 0.0314, 0.001], tol=1e-15).params
    assert_allclose(path.at(0.0314).params, expected.loc[0.0314], atol=1e-6)
    with pytest.raises(gb.DataError, match="the nearest"):
        replace(path, _training=None).at(0.0314)


def test_one_predictor_is_soft_thresholded(data):
    path = gb.fit_path("b ~ a", data, family="gaussian")
    spread = data.a.std(ddof=0)
    score = np.cov(data.a, data.b, ddof=0)[0, 1] / spread
    expected = np.sign(score) * np.maximum(abs(score) - path.lambdas, 0) / spread
    assert_allclose(path.params["a"], expected, atol=1e-12)


def test_summaries_have_no_p_values(path):
    fit = path.at(path.lambda_1se)
    assert "5-fold CV, 1se" in str(fit.summary())
    assert "P>" not in str(fit.summary())
    assert not hasattr(fit, "pvalues")
    assert f"{path.lambda_min:.4g} (min)" in str(path.summary())


def test_results_are_immutable_and_can_be_copied(data, path):
    lambdas, params = path.lambdas, path.params
    lambdas[:] = params.iloc[:] = 0
    for twin in (pickle.loads(pickle.dumps(path)), copy.deepcopy(path)):
        assert twin.lambdas[0] > 0
        assert twin.at("min").params["a"] > 0
        assert twin.at("min").predict(data).equals(path.at("min").predict(data))


def test_cross_validation_deals_out_the_copies_of_a_row_as_compare_does():
    cells = pd.DataFrame(
        {"g": list("aabbcc"), "y": [0, 1] * 3, "n": [900, 100, 500, 500, 200, 800]}
    )
    tabled = gb.fit_path("y ~ g", cells, freq_weights="n", folds=5, seed=3, lambdas=[0.05, 0.001])
    fits = {lam: tabled.at(lam) for lam in tabled.lambdas}
    compared = gb.compare(fits, folds=5, seed=3).table["cv_deviance"]
    assert_allclose(tabled.table["cv_deviance"], compared, rtol=1e-7)
    # Holding out whole cells would score each by a fit that had never seen its outcome there.
    shares = np.array([0.1, 0.5, 0.8])
    entropy = -np.mean(shares * np.log(shares) + (1 - shares) * np.log(1 - shares))
    assert tabled.table["cv_deviance"].iloc[-1] == pytest.approx(2 * entropy, abs=0.005)


def test_frequencies_are_repeated_rows(data):
    weighted = gb.fit_path(FORMULA, data, freq_weights="n", l1_ratio=0.5)
    repeated = gb.fit_path(FORMULA, data.loc[data.index.repeat(data.n)], l1_ratio=0.5)
    assert_allclose(weighted.params, repeated.params, atol=1e-6)
    assert_allclose(weighted.table["deviance"], repeated.table["deviance"])


def test_units_and_origins_do_not_matter(data):
    moved = data.assign(a=data.a * 1e-9, b=data.b + 1e7, c=data.c.astype("float32"))
    found, expected = (gb.fit_path(FORMULA, each).params for each in (moved, data))
    assert_allclose(found[["a", "b", "c"]] * [1e-9, 1, 1], expected[["a", "b", "c"]], atol=1e-6)


def test_coefficients_at_a_limit_equal_it(data):
    params = gb.fit_path(FORMULA, data, upper_limits={"a": 0.3}, lower_limits=-0.1).params
    assert (params["a"].max(), params["b"].min()) == (0.3, -0.1)


def test_a_refit_chooses_again_only_what_cross_validation_chose(data, path):
    frame = path._rows().frame.refit_on(np.arange(120))
    afresh = gb.fit_path(FORMULA, data[:120], folds=5, n_lambdas=30)
    assert path.at(path.lambda_min)._refit(frame).lam == afresh.lambda_min != path.lambda_min
    assert path.at("1se")._refit(frame).lam == afresh.lambda_1se
    assert_allclose(path.at(0.05)._refit(frame).params, afresh.at(0.05).params)


def test_cross_validation_is_refits_by_hand_even_when_a_fold_loses_a_level(data):
    labels = np.arange(200) % 4
    data = data.assign(g=np.where(np.arange(200) % 40 == 0, "rare", data.g))
    arguments = {"family": "poisson", "exposure": "n", "lambdas": [0.2, 0.02]}
    path = gb.fit_path("count ~ g + a", data, folds=labels, **arguments)
    data = data.join(pd.get_dummies(data.g, dtype=float))
    totals = np.zeros(2)
    for fold in range(4):
        inner = gb.fit_path("count ~ q + r + rare + a", data[labels != fold], **arguments)
        assert (inner.params["rare"] == 0).all() == (fold == 0)
        held = data[labels == fold]
        means = [inner.at(lam).predict(held) for lam in inner.lambdas]
        totals += [inner.family.unit_deviance(held["count"], mean).sum() for mean in means]
    assert_allclose(path.table["cv_deviance"], totals / 200, rtol=1e-6)


def test_groups_stay_together(data):
    groups = np.arange(200) // 50
    by_group = gb.fit_path(FORMULA, data, folds=4, groups=groups, n_lambdas=5)
    by_label = gb.fit_path(FORMULA, data, folds=groups, n_lambdas=5)
    assert_allclose(by_group.table["cv_deviance"], by_label.table["cv_deviance"])


def test_labels_given_as_values_are_not_asked_for_again(data, tmp_path):
    path = gb.fit_path(FORMULA, data, folds=np.arange(200) % 3, n_lambdas=5)
    path.save(tmp_path / "path")
    loaded = gb.load(tmp_path / "path")
    assert loaded.lambda_1se == path.lambda_1se
    assert loaded.at(0.0314, data=data).params.equals(path.at(0.0314).params)
    assert path.at("min").effects(data=data).equals(path.at("min").effects())


def test_a_comparison_chooses_lambda_again():
    rng = np.random.default_rng(5)
    data = {"x": rng.normal(size=(60, 40)), "y": rng.normal(size=60)}
    path = gb.fit_path("y ~ x", data, family="gaussian", folds=3, n_lambdas=10)
    chosen = path.at("min")
    fixed = gb.fit_path("y ~ x", data, family="gaussian", lambdas=chosen.lam).at(chosen.lam)
    assert_allclose(chosen.params, fixed.params, atol=1e-6)
    scores = gb.compare({"chosen": chosen, "fixed": fixed}, folds=3).table["cv_deviance"]
    assert abs(scores["chosen"] - scores["fixed"]) > 1e-3


def test_folds_in_parallel_are_the_same(data, path, monkeypatch):
    monkeypatch.setattr("glmnet_bridge.fitting.path.validation._WORTH_THREADS", 0)
    assert gb.fit_path(FORMULA, data, folds=5, n_lambdas=30).table.equals(path.table)


def test_folds_follow_the_seed_and_show_progress(data, capsys):
    arguments = {"folds": 3, "lambdas": [0.1, 0.01], "progress": True}
    first, again, other = (gb.fit_path(FORMULA, data, seed=s, **arguments).table for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
    assert "8/8" in capsys.readouterr().err


def test_a_class_of_two_rows_survives_every_fold_but_one_row_cannot(data):
    rare = data.assign(kind=np.where(np.arange(200) < 2, "rare", data.kind))
    arguments = {"family": "multinomial", "folds": 5, "lambdas": [0.1, 0.05]}
    assert np.isfinite(gb.fit_path("kind ~ a", rare, **arguments).table["cv_deviance"]).all()
    with pytest.raises(gb.DataError, match="class 'rare'"):
        gb.fit_path("kind ~ a", rare[1:], **arguments)


def test_theta_comes_from_the_unpenalised_fit(data):
    arguments = {"family": "negative_binomial", "exposure": "n"}
    glm = gb.fit("count ~ a + b", data, **arguments)
    fit = gb.fit_path("count ~ a + b", data, lambdas=[0.1, 0], **arguments).at(0)
    assert_allclose(fit.params, glm.params, rtol=1e-6)
    assert f"theta = {glm.family.theta:.6g}" in str(fit.summary())
    with pytest.raises(gb.DataError, match="theta="):
        gb.fit_path("count ~ a + b + c", data[:6], **arguments)


def test_a_custom_family_matches_its_built_in_twin(data):
    poisson = gb.families.Poisson()
    twin = gb.families.Custom(deviance=poisson.unit_deviance, variance=poisson.variance, link="log")
    found, expected = (
        gb.fit_path("count ~ a + g", data, family=each, lambdas=[0.3, 0.01], folds=2)
        for each in (twin, poisson)
    )
    assert_allclose(found.params, expected.params, atol=1e-6)
    assert_allclose(found.table["cv_deviance"], expected.table["cv_deviance"], rtol=1e-6)


@pytest.mark.parametrize("arguments", [{"lambdas": [0.1, 0]}, {"penalty_factor": {"tell": 0}}])
def test_separation_without_a_penalty_is_reported(data, arguments):
    data = data.assign(tell=1.0 * ((data.y == "yes") & (data.c > 1)))
    assert gb.fit_path("y ~ a + tell", data).converged
    with pytest.warns(gb.SeparationWarning, match="no finite estimate"):
        gb.fit_path("y ~ a + tell", data, **arguments)


def test_running_out_of_steps_is_reported(data):
    with pytest.warns(gb.ConvergenceWarning, match="stopped short"):
        path = gb.fit_path(FORMULA, data, maxiter=1, folds=2)
    assert not path.converged
    assert "stopped short" in str(path.at(path.lambdas[5]).summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lambdas": [0.1, -1]}, "not negative"),
        ({"lambdas": [np.nan]}, "finite"),
        ({"lambdas": []}, "list of numbers"),
        ({"lambdas": 0.1, "n_lambdas": 5}, "would be ignored"),
        ({"n_lambdas": 10**9}, "at most"),
        ({"lambda_min_ratio": 1}, "between 0 and 1"),
        ({"l1_ratio": 1.1}, "from 0"),
        ({"l1_ratio": "lasso"}, "must be a number"),
        ({"penalty_factor": {"aa": 0}}, "Did you mean 'a'"),
        ({"penalty_factor": {"a": -1}}, "negative"),
        ({"penalty_factor": {"Intercept": 1}}, "always free"),
        ({"penalty_factor": [1, 2]}, "each of the 5"),
        ({"penalty_factor": 0}, "no term penalised"),
        ({"lower_limits": 1}, "starts from zero"),
        ({"upper_limits": {"a": -1}}, "starts from zero"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 2.5}, "whole number"),
        ({"folds": 201}, "as many rows"),
        ({"folds": "fold"}, "folds='fold' is not a column"),
        ({"folds": [1, 2]}, "folds="),
        ({"folds": [1] * 200}, "same label"),
        ({"folds": "y"}, "in one fold"),
        ({"folds": 5, "groups": "g"}, "as many groups"),
        ({"groups": "g"}, "would be ignored"),
        ({"seed": 1}, "would be ignored"),
        ({"family": "multinomial", "offset": "a"}, "would cancel"),
        ({"family": "multinomial", "link": "probit"}, "only the logit"),
        ({"standardize": "no"}, "True or False"),
    ],
)
def test_bad_arguments_are_named(data, arguments, message):
    with pytest.raises(ValueError, match=message):
        gb.fit_path(FORMULA, data, **arguments)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ 1", "binomial", "no term to penalise"),
        ("flat ~ a", "gaussian", "same in every row"),
        ("a ~ flat", "gaussian", "No penalised column"),
        ("n ~ 0 + a", "gamma", "Add an intercept"),
    ],
)
def test_models_with_no_path_are_refused(data, formula, family, message):
    with pytest.raises(ValueError, match=message):
        gb.fit_path(formula, data.assign(flat=0.1), family=family)


def test_what_a_path_cannot_do_points_to_what_can(data):
    path = gb.fit_path(FORMULA, data, n_lambdas=3)
    with pytest.raises(ValueError, match="pass folds="):
        path.at("min")
    with pytest.raises(ValueError, match="not negative"):
        path.at(-1)
    with pytest.raises(ValueError, match=r"path\.at"):
        path.predict(data)
    with pytest.raises(TypeError, match="Use l1_ratio"):
        gb.fit_path(FORMULA, data, alpha=0.5)
