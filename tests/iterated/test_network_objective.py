"""The objective's derivatives, its sums over parts, and the solver that descends it."""

from dataclasses import replace

import numpy as np
import pytest
from network_cases import FORMULA, bent
from scipy.optimize import least_squares

import glmnet_bridge as gb
from glmnet_bridge.models.iterated.baseline import fit_baseline
from glmnet_bridge.models.iterated.estimate import estimate_network
from glmnet_bridge.models.iterated.options import Options
from glmnet_bridge.models.iterated.resampling import Folds, fold_of
from glmnet_bridge.models.iterated.task import set_task
from glmnet_bridge.solvers.gauss_newton import GaussNewton
from glmnet_bridge.solvers.objective import Curvature, Evaluation
from glmnet_bridge.solvers.progress import Progress

QUIET = Progress(False, "step")


def task_of(family, n=80, **arguments):
    data = bent(n).assign(y=np.arange(n) % 4)
    model = gb.IteratedGLM(FORMULA, data, family, hidden=(3, 2), **arguments)
    training = model._training
    glm = fit_baseline(training.data, training.spec, model.family)
    return set_task(training, model._architecture, glm, QUIET)


def slopes(function, params):
    steps = 1e-6 * np.eye(len(params))
    return np.stack([function(params + h) - function(params - h) for h in steps], axis=-1) / 2e-6


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial"])
def test_derivatives_agree_with_finite_differences(family):
    task = task_of(family, weights="age")
    params = np.random.default_rng(0).normal(0, 0.5, task.n_params)
    objective, rows = task.penalised(task.likelihood(), 0.7), task.data
    _, score, information = objective.evaluate(params, Curvature.EXPECTED)
    expected = slopes(lambda p: objective.evaluate(p, Curvature.NONE).deviance, params)
    np.testing.assert_allclose(-2 * score, expected, rtol=1e-5, atol=1e-4)

    def eta(p):
        return replace(task.network, params=p).on_inputs(rows.inputs, None)

    jacobian, means = slopes(eta, params), task.loss.means(eta(params))
    variance = means[:, :, None] * np.eye(means.shape[1]) if family != "gaussian" else 1.0
    if family == "multinomial":
        variance -= means[:, :, None] * means[:, None, :]
    fisher = np.einsum(
        "nip,nij,njq->pq", jacobian, rows.weights[:, None, None] * variance, jacobian
    )
    np.testing.assert_allclose(information, fisher + np.diag(objective.ridge), atol=1e-4, rtol=1e-6)
    pulled = replace(task.network, params=params).pull_back(rows.design, means)
    np.testing.assert_allclose(pulled, np.einsum("ni,nip->p", means, jacobian), atol=1e-5)


@pytest.mark.parametrize("counts", [None, np.arange(80) % 7 + 1])
def test_folds_hold_out_every_observation_once(counts):
    rows = task_of("poisson", freq_weights=counts).data

    def tally(part):
        return part.weights_or_ones() @ np.c_[np.ones(part.n_rows), part.y, part.inputs**2]

    held = [tally(fold_of(rows, Folds(5, 0), k, True)) for k in range(5)]
    np.testing.assert_allclose(sum(held), tally(rows))
    np.testing.assert_allclose(held[2] + tally(fold_of(rows, Folds(5, 0), 2, False)), tally(rows))
    assert counts is not None or np.ptp([each[0] for each in held]) <= 1


class Parts:
    """A dataset in several pieces, which gives no other access to its rows."""

    def __init__(self, parts):
        self._parts, self.n_rows = parts, sum(part.n_rows for part in parts)

    def gather(self, function, *args):
        return [function(part, *args) for part in self._parts]

    def apply(self, function, *args):
        return Parts(self.gather(function, *args))

    def thinned(self, step):
        return Parts([part.thinned(step) for part in self._parts])

    def rebased(self, basis):
        return Parts([part.rebased(basis) for part in self._parts])

    def total(self, function, *args):
        def add(values):
            if not isinstance(values[0], tuple):
                return None if values[0] is None else sum(values)
            sums = [add(each) for each in zip(*values, strict=True)]
            return getattr(values[0], "_make", tuple)(sums)

        return add(self.gather(function, *args))


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_rows_in_parts_give_the_same_network(family):
    model = gb.IteratedGLM(FORMULA, bent(), family, hidden=2)
    whole = model._training
    pieces = [whole.data.take(at) for at in np.split(np.arange(600), [100, 100, 350])]
    parted = replace(whole, data=Parts(pieces), origin=None)

    def estimate(training, **options):
        return estimate_network(training, model.family, model._architecture, Options(**options))[0]

    first, second = (estimate(each, penalty=1, tol=1e-7, restarts=1) for each in (whole, parted))
    assert second.deviance == pytest.approx(first.deviance, rel=1e-8)
    with pytest.warns(gb.DataWarning, match="cross-validation"):
        assert estimate(parted).deviance < first.glm_deviance - 50


def test_gauss_newton_agrees_with_minpack():
    x = np.linspace(0, 4, 50)
    y = 3 * np.exp(-1.3 * x) + np.sin(7 * x)

    class Decay:
        def evaluate(self, params, curvature):
            curve = np.exp(-params[1] * x)
            gaps, jacobian = y - params[0] * curve, np.c_[curve, -params[0] * x * curve]
            return Evaluation(gaps @ gaps, gaps @ jacobian, jacobian.T @ jacobian)

        def dispersion(self, deviance):
            return 1.0

    found = GaussNewton(QUIET).minimise(Decay(), np.array([0.5, 3.0]), 1e-8, 100)
    tight = {"method": "lm", "xtol": 1e-15, "ftol": 1e-15}
    expected = least_squares(lambda p: y - p[0] * np.exp(-p[1] * x), [1, 1], **tight).x
    assert found.converged
    np.testing.assert_allclose(found.params, expected, rtol=1e-6)
