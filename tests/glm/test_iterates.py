"""What a teacher shows: each iterate, mini-batch descent, and the hidden units' values."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.genmod import families

import glmnet_bridge as gb

METHODS = ["irls", "newton", "lbfgs", "gd", "sgd"]


def _draw(n=400):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(5, 2, n), "z": rng.normal(size=n)})
    rows["g"] = rng.choice(list("abc"), n)
    rows["set"] = np.arange(n) // 4
    eta = 0.4 * (rows.x - 5) - 0.7 * rows.z
    rows["y"] = rng.binomial(1, expit(eta))
    rows["count"] = rng.poisson(np.exp(3 + eta) * rng.gamma(5, 0.2, n))
    rows["real"] = 1e4 * (eta + rng.normal(size=n))
    rows["grade"] = np.digitize(eta + rng.logistic(size=n), [-1, 1])
    return rows


ROWS = _draw()
X = np.column_stack([np.ones(len(ROWS)), ROWS.x, ROWS.z])


def deviance(coefs):
    return 2 * np.sum(np.logaddexp(0, X @ coefs) - ROWS.y * (X @ coefs))


@pytest.mark.parametrize("method", METHODS)
def test_each_iterate_has_the_deviance_of_its_row(method):
    fit = gb.fit("y ~ x + z", ROWS, method=method, start_params=[1, -0.2, 0.5])
    iterates = fit.params_history
    assert_allclose(iterates.iloc[0], [1, -0.2, 0.5])
    assert_allclose(iterates.iloc[-1], fit.params, rtol=1e-7)
    assert_allclose(list(map(deviance, iterates.to_numpy())), fit.history.deviance, rtol=1e-11)


def test_the_iterates_of_irls_are_the_textbooks():
    iterates = gb.fit("y ~ x + z", ROWS).params_history.to_numpy()
    for before, after in pairwise(iterates):
        mean = expit(X @ before)
        step = np.linalg.solve(X.T * (mean * (1 - mean)) @ X, X.T @ (ROWS.y - mean))
        assert_allclose(after, before + step, rtol=1e-9)


OTHER_MODELS = [
    ("count ~ x + g", {"family": "negative_binomial"}),
    ("real ~ x + z", {"family": "gaussian", "dispersion": "~ z"}),
    ("grade ~ x + z", {"family": "ordinal"}),
    ("grade ~ x + z", {"family": "multinomial"}),
    ("y ~ x + z + strata(set)", {}),
]


@pytest.mark.parametrize(("formula", "options"), [*OTHER_MODELS, ("y ~ x", {"firth": True})])
def test_other_models_end_at_their_estimates(formula, options):
    fit = gb.fit(formula, ROWS, **options)
    assert len(fit.params_history) == len(fit.history)
    assert_allclose(fit.params_history.iloc[-1], fit.tidy()["estimate"], rtol=1e-6)


def test_under_complete_separation_the_slope_runs_away():
    with pytest.warns(gb.SeparationWarning):
        fit = gb.fit("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 3, 4]})
    assert (np.diff(fit.params_history["x"]) > 0).all()


def test_a_loaded_fit_retraces_its_own_start_and_batches(tmp_path):
    fit = gb.fit("y ~ x", ROWS, method="sgd", seed=3, batch_size=100, start_params=[1, 0])
    fit.save(tmp_path / "fit.gb")
    loaded = gb.load(tmp_path / "fit.gb", data=ROWS)
    pd.testing.assert_frame_equal(loaded.params_history, fit.params_history)


def test_fits_without_one_path_refuse():
    with pytest.raises(AttributeError, match=r"With s\(x\), the coefficients"):
        _ = gb.fit("y ~ s(x)", ROWS).params_history


@pytest.mark.parametrize(
    ("response", "name", "family"),
    [
        ("y", "binomial", families.Binomial()),
        ("count", "poisson", families.Poisson()),
        ("real", "gaussian", families.Gaussian()),
    ],
)
def test_sgd_ends_within_its_tolerance_of_statsmodels(response, name, family):
    formula = f"{response} ~ g + x + z"
    fit = gb.fit(formula, ROWS, family=name, method="sgd")
    exact = smf.glm(formula, ROWS, family=family).fit()
    assert fit.converged
    assert (abs(fit.params - exact.params) < 0.1 * exact.bse).all()
    assert_allclose(fit.bse, exact.bse, rtol=0.01)


@pytest.mark.parametrize(("formula", "options"), OTHER_MODELS)
def test_sgd_for_other_models(formula, options):
    exact = gb.fit(formula, ROWS, **options).tidy()
    found = gb.fit(formula, ROWS, method="sgd", batch_size=100, **options).tidy()
    assert (abs(found["estimate"] - exact["estimate"]) < 0.1 * exact["std_error"]).all()


def test_one_batch_of_all_rows_is_a_step_of_gradient_descent():
    with pytest.warns(gb.ConvergenceWarning, match="at epoch 1, SGD ran out"):
        fit = gb.fit("y ~ x + z", ROWS, method="sgd", batch_size=400, learning_rate=0.5, maxiter=1)
    columns = ROWS[["x", "z"]]
    gradient = (columns - columns.mean()).T @ (ROWS.y - ROWS.y.mean()) / len(ROWS)
    assert_allclose(fit.params[["x", "z"]], 0.5 * gradient / columns.var(ddof=0))
    assert not fit.converged


def test_sgd_says_when_it_diverges_and_refuses_what_it_would_ignore():
    with pytest.warns(gb.ConvergenceWarning, match="diverged; lower learning_rate"):
        gb.fit("count ~ x", ROWS, family="poisson", method="sgd", learning_rate=50)
    with pytest.raises(ValueError, match="would ignore 'batch_size'"):
        gb.GLM("y ~ x", ROWS).fit("gd", batch_size=10)
    with pytest.raises(ValueError, match="a batch lacks most of each risk set"):
        gb.fit("Surv(count + 1, y) ~ x", ROWS, method="sgd")
    with pytest.raises(ValueError, match="never forms"):
        gb.fit("y ~ s(x)", ROWS, method="sgd")


def test_the_plot_has_each_path_and_true_contours():
    fits = {method: gb.fit("y ~ x", ROWS, method=method) for method in ("irls", "gd")}
    ax = gb.plots.solver_paths(fits)
    plt.close(ax.figure)
    for line, fit in zip(ax.lines, fits.values(), strict=False):
        assert_allclose(line.get_xydata(), fit.params_history)
    [contours] = ax.collections
    for level, path in zip(contours.levels[:4], contours.get_paths(), strict=False):
        excess = [deviance([*point, 0]) - fits["irls"].deviance for point in path.vertices[::9]]
        assert_allclose(excess, level - fits["irls"].deviance, rtol=0.1)
    with pytest.raises(ValueError, match="different deviances"):
        gb.plots.solver_paths({"a": fits["irls"], "b": gb.fit("y ~ x", ROWS[1:])})


def test_hidden_units_follow_from_the_weights_and_give_the_output():
    fit = gb.fit("y ~ x + z", ROWS, hidden=(3, 2), penalty=0.05, restarts=1)
    new = ROWS[:6].assign(x=ROWS.x.mask(ROWS.index == 5))
    units = fit.predict(new, which="hidden")
    weights = fit.layer_weights
    assert units.iloc[5].isna().all()
    first = np.tanh(X[:5] @ weights["hidden_1"].to_numpy())
    assert_allclose(units[weights["hidden_1"].columns][:5], first)
    sources = pd.concat([new, units], axis=1).assign(Intercept=1.0)[weights["output"].index]
    assert_allclose(sources @ weights["output"]["y"], fit.predict(new, which="linear"))
    with pytest.raises(ValueError, match="Only a network has hidden units"):
        fit.glm.predict(which="hidden")
