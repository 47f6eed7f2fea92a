"""The full-batch solvers, on functions whose minima are known."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from glmnet_bridge.fitting.objective import Penalised
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.information import DenseInformation
from glmnet_bridge.penalties import ElasticNet, Ridge
from glmnet_bridge.solvers import first_order, newton
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.coordinate import GramQuadratic
from glmnet_bridge.solvers.gauss_newton import GaussNewton
from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Evaluation, Status
from glmnet_bridge.solvers.proximal import ProximalNewton
from glmnet_bridge.solvers.scoring import Scoring


@dataclass
class Function:
    """Half the deviance, with its gradient and Hessian."""

    value: object
    gradient: object
    hessian: object

    def evaluate(self, params, curvature=Curvature.NONE):
        information = DenseInformation(np.atleast_2d(self.hessian(params))) if curvature else None
        return Evaluation(2 * float(self.value(params)), -self.gradient(params), information)

    def dispersion(self, deviance):
        return 1.0

    def quadratic(self, params, penalty):
        return GramQuadratic(np.array(self.hessian(params)))

    def growth(self, before, after):
        return 1.0


def squares(residuals, jacobian):
    return Function(
        lambda p: np.sum(residuals(p) ** 2) / 2,
        lambda p: residuals(p) @ jacobian(p),
        lambda p: jacobian(p).T @ jacobian(p),
    )


def beale(p):
    return np.array([1.5, 2.25, 2.625]) - p[0] * (1 - p[1] ** np.arange(1, 4))


ROSENBROCK = squares(
    lambda p: np.array([10 * (p[1] - p[0] ** 2), 1 - p[0]]),
    lambda p: np.array([[-20 * p[0], 10], [-1, 0]]),
)
BEALE = squares(
    beale, lambda p: np.array([[p[1] ** k - 1, k * p[0] * p[1] ** (k - 1)] for k in (1, 2, 3)])
)
# Full Newton steps diverge on this from beyond 1.
HYPERBOLA = Function(
    lambda p: np.hypot(1, p).sum(), lambda p: p / np.hypot(1, p), lambda p: np.hypot(1, p) ** -3
)
BARRIER = Function(
    lambda p: p[0] - math.log(p[0]) if p[0] > 0 else math.inf, lambda p: 1 - 1 / p, lambda p: p**-2
)
A, B = np.random.default_rng(0).normal(size=(20, 5)), np.random.default_rng(1).normal(size=20)
LINEAR = squares(lambda p: A @ p - B, lambda p: A)


def solve(method, function, start, **settings):
    start = np.array(start, float)
    if method == "gauss-newton":
        return GaussNewton(function, start, 1e-8, settings.get("maxiter", 500)).descend()
    control = Control(method, progress=False, **settings)
    if control.second_order:
        return newton.minimise(function, start, control)
    return first_order.minimise(function, start, control, np.ones(len(start)))


each_method = pytest.mark.parametrize("method", ["irls", "gd", "lbfgs", "gauss-newton"])


@each_method
@pytest.mark.parametrize(
    ("function", "start", "minimum"),
    [
        (ROSENBROCK, [-1.2, 1], [1, 1]),
        (BEALE, [1, 0.8], [3, 0.5]),
        (HYPERBOLA, [30], [0]),
        (BARRIER, [10], [1]),
        (LINEAR, np.zeros(5), np.linalg.lstsq(A, B, rcond=None)[0]),
    ],
    ids=["Rosenbrock", "Beale", "hyperbola", "barrier", "linear"],
)
def test_known_minima(method, function, start, minimum):
    found = solve(method, function, start)
    assert found.converged
    assert_allclose(found.params, minimum, atol=1e-6)
    deviances = np.array([each.deviance for each in found.history])
    assert (np.diff(deviances) <= 1e-12 * deviances[0]).all()


def test_newton_solves_a_quadratic_in_one_step():
    assert [each.step_size for each in solve("newton", LINEAR, np.ones(5)).history[1:]] == [1]


def test_newton_doubles_its_digits():
    errors = [each.gradient_norm for each in solve("newton", BARRIER, [0.5]).history]
    assert_allclose(errors[:4], [1, 1 / 3, 1 / 15, 1 / 255])  # 1 - p is squared at each step


@each_method
def test_running_out_of_steps_is_reported(method):
    found = solve(method, ROSENBROCK, [-1.2, 1], maxiter=2)
    assert (found.status, len(found.history)) == (Status.MAXITER, 3)


def test_gauss_newton_stops_at_a_kink():
    kinked = Function(lambda p: np.abs(p).sum(), np.sign, lambda p: np.eye(1))
    found = solve("gauss-newton", kinked, [np.pi])
    assert found.converged
    assert abs(found.params[0]) < 1e-6


@pytest.mark.parametrize("method", ["irls", "gd", "lbfgs"])
def test_a_gradient_of_the_wrong_sign_is_not_called_converged(method):
    wrong = Function(LINEAR.value, lambda p: -LINEAR.gradient(p), LINEAR.hessian)
    assert not solve(method, wrong, np.ones(5), maxiter=200).converged


@each_method
def test_a_ridge_has_its_closed_form(method):
    strengths = np.arange(5.0)
    found = solve(method, Penalised(LINEAR, Ridge(strengths)), np.zeros(5))
    assert_allclose(found.params, np.linalg.solve(A.T @ A + np.diag(strengths), B @ A), atol=1e-6)


def test_gauss_newton_agrees_with_minpack():
    x = np.linspace(0, 4, 50)
    y = 3 * np.exp(-1.3 * x) + np.sin(7 * x)

    def residuals(p):
        return p[0] * np.exp(-p[1] * x) - y

    decay = squares(residuals, lambda p: np.c_[np.ones(50), -p[0] * x] * np.exp(-p[1] * x)[:, None])
    found = solve("gauss-newton", decay, [0.5, 3.0], maxiter=100)
    expected = optimize.least_squares(residuals, [1, 1], method="lm", xtol=1e-15, ftol=1e-15).x
    assert found.converged
    assert_allclose(found.params, expected, rtol=1e-6)


def test_scoring_finds_a_root_that_is_no_minimum():
    shifted = Function(lambda p: 0.0, lambda p: p - np.cos(p), lambda p: np.ones(1))
    found = Scoring(shifted, np.array([3.0]), 1e-12, 100, memory=3).descend()
    assert found.converged
    assert found.params[0] == pytest.approx(0.7390851332151607, abs=1e-11)  # cos(x) = x


def test_proximal_newton_thresholds_an_orthogonal_problem():
    target, ones = np.array([3.0, -2.0, 0.4, -0.9, 9.0]), np.ones(5)
    function = squares(lambda p: p - target, lambda p: np.eye(5))
    penalty = ElasticNet(ones, 0.5 * ones, -np.inf * ones, 4 * ones)
    method = ProximalNewton(function, Point(ones, function.evaluate(ones)), penalty, 1e-14, 50)
    assert method.descend().converged
    assert_allclose(method.minimum.point, [2 / 1.5, -1 / 1.5, 0, 0, 4], atol=1e-12)


def test_proximal_newton_on_a_function_that_is_not_quadratic():
    counts, ones = np.array([20.0, 1.5, 0.1]), np.ones(3)
    poisson = Function(
        lambda p: np.exp(p).sum() - counts @ p,
        lambda p: np.exp(p) - counts,
        lambda p: np.diag(np.exp(p)),
    )
    lasso = ElasticNet(0.7 * ones, 0 * ones, -np.inf * ones, np.inf * ones)
    method = ProximalNewton(poisson, Point(-ones, poisson.evaluate(-ones)), lasso, 1e-14, 50)
    assert method.descend().converged
    assert_allclose(np.exp(method.minimum.point), [19.3, 1, 0.8], rtol=1e-7)


def test_the_line_search_halves_until_it_gains_enough():
    bowl = squares(lambda p: p, lambda p: np.eye(1))
    here = Point(np.ones(1), bowl.evaluate(np.ones(1)))
    assert backtrack(bowl, here, Step(np.array([-16.0]))).size == 1 / 16  # at 1 / 8 nothing is won
    assert backtrack(bowl, here, Step(np.array([-1.5]), armijo=0.4)).size == 1 / 2
    assert backtrack(bowl, here, Step(np.array([-16.0]), trials=4)) is None
