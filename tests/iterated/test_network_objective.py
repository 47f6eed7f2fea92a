"""The objective's derivatives, its sums over parts, and the solver that descends it."""

from dataclasses import replace

import numpy as np
import pytest
from network_cases import FORMULA, bent
from parts import Parts

import glmnet_bridge as gb
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.network.baseline import fit_baseline
from glmnet_bridge.fitting.network.estimate import estimate_network
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.task import make_task
from glmnet_bridge.fitting.objective import Penalised
from glmnet_bridge.solvers.objective import Curvature
from glmnet_bridge.solvers.progress import Progress

QUIET = Progress(False, "step")


def task_of(family, n=80, **arguments):
    data = bent(n).assign(y=np.arange(n) % 4)
    model = gb.IteratedGLM(FORMULA, data, family, hidden=(3, 2), **arguments)
    training = model._model.training
    glm = fit_baseline(training.data, training.spec, model.family)
    return make_task(training.data, training.spec, model._architecture, glm, QUIET)


def slopes(function, params):
    steps = 1e-6 * np.eye(len(params))
    return np.stack([function(params + h) - function(params - h) for h in steps], axis=-1) / 2e-6


@pytest.mark.parametrize("family", ["gaussian", "poisson", "multinomial"])
def test_derivatives_agree_with_finite_differences(family):
    task = task_of(family, weights="age")
    params = np.random.default_rng(0).normal(0, 0.5, task.n_params)
    objective, rows = Penalised(task.unpenalised_objective(), task.penalty(0.7)), task.data
    found = objective.evaluate(params, Curvature.EXPECTED)
    score, information = found.score, found.matrix.dense()
    expected = slopes(lambda p: objective.evaluate(p, Curvature.NONE).deviance, params)
    np.testing.assert_allclose(-2 * score, expected, rtol=1e-5, atol=1e-4)

    def eta(p):
        return np.c_[replace(task.network, params=p).on_inputs(rows.inputs, None)]

    jacobian, means = slopes(eta, params), np.c_[task.family.mean(eta(params).squeeze())]
    variance = means[:, :, None] * np.eye(means.shape[1]) if family != "gaussian" else 1.0
    if family == "multinomial":
        variance -= means[:, :, None] * means[:, None, :]
    fisher = np.einsum(
        "nip,nij,njq->pq", jacobian, rows.weights[:, None, None] * variance, jacobian
    )
    ridge = np.diag(task.dispersion * task.ridge(0.7))
    np.testing.assert_allclose(information, fisher + ridge, atol=1e-4, rtol=1e-6)
    pulled = replace(task.network, params=params).pull_back(rows.design, means.squeeze())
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


@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_rows_in_parts_give_the_same_network(family):
    model = gb.IteratedGLM(FORMULA, bent(), family, hidden=2)
    whole = model._model.training
    pieces = [whole.data.take(at) for at in np.split(np.arange(600), [100, 100, 350])]
    parted = replace(whole, data=Parts(pieces), origin=None)

    def estimate(training, **options):
        return estimate_network(training, model.family, model._architecture, Options(**options))[0]

    first, second = (estimate(each, penalty=1, tol=1e-7, restarts=1) for each in (whole, parted))
    assert second.deviance == pytest.approx(first.deviance, rel=1e-8)
    with pytest.warns(gb.DataWarning, match="cross-validation"):
        assert estimate(parted).deviance < first.glm_deviance - 50
