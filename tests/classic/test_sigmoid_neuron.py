import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares
from scipy.special import expit

import glmnet_bridge as gb
from glmnet_bridge.classic import SigmoidNeuron


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"u": rng.normal(size=400), "v": rng.normal(50, 10, 400)})
    score = table["u"] + (table["v"] - 50) / 10 + rng.logistic(size=400)
    return table.assign(y=1 * (score > 0), kind=pd.cut(score, [-99, -1, 1, 99], labels=list("abc")))


def least_cost(table, targets):
    x = np.column_stack([np.ones(len(table)), table["u"], table["v"]])
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    return least_squares(lambda w: expit(x @ w) - targets, np.zeros(3), "3-point", **tight)


def test_one_output_minimises_the_quadratic_cost(table):
    fit, best = SigmoidNeuron("y ~ u + v", table).fit(), least_cost(table, table["y"])
    assert fit.converged
    np.testing.assert_allclose(fit.params, best.x, rtol=1e-5)
    assert fit.cost == pytest.approx(best.cost / len(table), rel=1e-10)
    assert fit.history["cost"].iloc[0] == 0.125
    assert fit.n_errors == (fit.predict(which="class") != table["y"]).sum()


def test_each_fit_wins_on_its_own_loss(table):
    neuron, glm = SigmoidNeuron("y ~ u + v", table).fit(), gb.fit("y ~ u + v", table)
    chances = np.where(table["y"], neuron.predict(), 1 - neuron.predict())
    assert neuron.deviance == pytest.approx(-2 * np.log(chances).sum())
    assert neuron.deviance > glm.deviance
    assert neuron.cost < (glm.resid_response**2).mean() / 2


def test_it_enters_a_comparison_by_its_binomial_deviance(table):
    fits = {"glm": gb.fit("y ~ u + v", table), "neuron": SigmoidNeuron("y ~ u + v", table).fit()}
    found = gb.compare(fits)
    chances = np.where(table["y"], found.predictions["neuron"], 1 - found.predictions["neuron"])
    assert found.table.loc["neuron", "cv_deviance"] == pytest.approx(-2 * np.log(chances).mean())
    with pytest.raises(ValueError, match="no deviance"):
        gb.compare(fits | {"means": gb.classic.KernelMeanClassifier("y ~ u + v", table).fit()})


def test_several_outputs_have_one_target_each(table):
    fit = SigmoidNeuron("kind ~ u + v", table).fit()
    best = {kind: least_cost(table, 1.0 * (table["kind"] == kind)) for kind in "abc"}
    for kind in "abc":
        np.testing.assert_allclose(fit.params[kind], best[kind].x, rtol=1e-4)
    assert fit.cost == pytest.approx(sum(each.cost for each in best.values()) / len(table))
    assert fit.predict(table, "class").tolist() == fit.predict().idxmax(axis=1).tolist()
    assert "No. Outputs" in str(fit.summary())
    with pytest.raises(ValueError, match="no deviance"):
        _ = fit.deviance


def test_a_fixed_rate_takes_plain_gradient_steps(table):
    z = ((table["v"] - table["v"].mean()) / table["v"].std(ddof=0)).to_numpy()
    with pytest.warns(gb.ConvergenceWarning, match="raise maxiter"):
        fit = SigmoidNeuron("y ~ z", table.assign(z=z)).fit(learning_rate=3.0, maxiter=5)
    x, w = np.column_stack([np.ones(len(z)), z]), np.zeros(2)
    for _ in range(5):
        out = expit(x @ w)
        w -= 3.0 * x.T @ ((out - table["y"].to_numpy()) * out * (1 - out)) / len(z)
    np.testing.assert_allclose(fit.params, w, rtol=1e-10)


def test_the_graph_gives_the_same_outputs(table):
    fit = SigmoidNeuron("y ~ u + v", table).fit()
    outputs = fit.graph.predict(np.roll(fit.params, -1), table[["u", "v"]].to_numpy())
    np.testing.assert_allclose(outputs[:, 0], fit.predict(), rtol=1e-12)


def test_separable_classes_are_learnt_with_a_warning():
    gate = {"a": [0, 0, 1, 1], "b": [0, 1, 0, 1], "y": [0, 0, 0, 1]}
    with pytest.warns(gb.SeparationWarning, match="saturated"):
        fit = SigmoidNeuron("y ~ a + b", gate).fit()
    np.testing.assert_allclose(fit.predict(), gate["y"], atol=1e-3)


def test_an_aliased_column_is_left_out(table):
    with pytest.warns(gb.AliasingWarning, match="'w'"):
        fit = SigmoidNeuron("y ~ u + v + w", table.assign(w=2 * table["u"])).fit()
    expected = [*least_cost(table, table["y"]).x, np.nan]
    np.testing.assert_allclose(fit.params, expected, rtol=1e-5)
