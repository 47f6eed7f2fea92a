"""SGD and Adam on least squares, whose answer is known."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.stochastic import HeldOutLoss, Schedule, epoch_frame, minimise


class LeastSquares:
    def __init__(self, held_out_deviances=None):
        rng = np.random.default_rng(0)
        self.n_rows = 500
        self.x = rng.standard_normal((500, 3))
        self.y = self.x @ [1, -2, 0.5] + 0.1 * rng.standard_normal(500)
        self.scripted = held_out_deviances
        self.batches, self.checked = [], []

    def evaluate_batch(self, params, rows, noise):
        self.batches.append(rows)
        residual = self.y[rows] - self.x[rows] @ params
        with np.errstate(over="ignore"):
            return Evaluation(residual @ residual, residual @ self.x[rows])

    def held_out(self, params):
        self.checked.append(params.copy())
        return self.scripted and HeldOutLoss(self.scripted[len(self.checked) - 1])


@pytest.mark.parametrize("method", ["sgd", "adam"])
def test_descent_reaches_least_squares(method):
    problem = LeastSquares()
    solution = minimise(problem, np.zeros(3), Schedule(method, 40, 32, learning_rate=0.05))
    assert_allclose(solution.params, np.linalg.lstsq(problem.x, problem.y, None)[0], atol=2e-3)
    assert (solution.status, solution.best_epoch) == (Status.MAXITER, 40)
    assert epoch_frame(solution.history).deviance[40] == pytest.approx(0.01, rel=0.2)


@pytest.mark.parametrize("method", ["sgd", "adam"])
def test_steps_follow_the_textbook_rule(method):
    problem = LeastSquares()
    params, m, v = np.zeros((3, 3))
    for t in range(1, 6):
        gradient = (problem.x @ params - problem.y) @ problem.x / 500
        rate = 0.1 * (1 + np.cos(np.pi * (t - 1) / 5)) / 2
        m, v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        adam = m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
        params = params - rate * (adam if method == "adam" else 10 * m)
    assert_allclose(minimise(problem, np.zeros(3), Schedule(method, 5, 500, 0.1)).params, params)


def test_an_epoch_visits_each_row_once_in_even_batches():
    problem = LeastSquares()
    minimise(problem, np.zeros(3), Schedule(epochs=1, batch_size=499))
    assert [len(rows) for rows in problem.batches] == [250, 250]
    assert sorted(np.concatenate(problem.batches)) == list(range(500))


def test_the_seed_fixes_the_answer():
    a, b, c = (minimise(LeastSquares(), np.zeros(3), Schedule(), seed).params for seed in (1, 1, 2))
    assert_array_equal(a, b)
    assert not np.array_equal(a, c)


@pytest.mark.parametrize(("deviances", "best"), [([9, 5, 6, 4, 7, 8, 1], 3), ([1, 2, 3, 0], 0)])
def test_early_stopping_keeps_the_best_epoch(deviances, best):
    problem = LeastSquares(deviances)
    solution = minimise(problem, np.zeros(3), Schedule(patience=2))
    assert (solution.status, solution.best_epoch) == (Status.CONVERGED, best)
    assert len(solution.history) == best + 2
    assert_array_equal(solution.params, problem.checked[best])


def test_divergence_is_reported():
    solution = minimise(LeastSquares(), np.zeros(3), Schedule("sgd", 50, 8, learning_rate=1e6))
    assert solution.status is Status.DIVERGED
    assert np.isfinite(solution.params).all()


def test_progress_is_shown_on_request(capsys):
    minimise(LeastSquares(), np.zeros(3), Schedule(), progress=False)
    assert capsys.readouterr().err == ""
    minimise(LeastSquares(), np.zeros(3), Schedule(), progress=True)
    assert "epoch 10: deviance" in capsys.readouterr().err


def test_ctrl_c_is_not_swallowed():
    class Interrupted(LeastSquares):
        def evaluate_batch(self, params, rows, noise):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        minimise(Interrupted(), np.zeros(3), Schedule())


@pytest.mark.parametrize(
    "bad",
    [{"method": "gd"}, {"epochs": 0}, {"batch_size": 1.5}, {"learning_rate": 0}, {"momentum": 1}],
)
def test_a_bad_schedule_names_its_argument(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        Schedule(**bad)
