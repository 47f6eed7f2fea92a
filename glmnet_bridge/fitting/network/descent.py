"""One network trained from one random start, under a sequence of ever stronger penalties.

The order matters: zero is always a local minimum, so a unit that a penalty has silenced never
comes back.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.families.base import Curvature
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.fitting.objective import Penalised, Restricted
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.first_order import FirstOrder
from glmnet_bridge.solvers.gauss_newton import FIRST_DAMPING, STEPS_A_FACTOR, GaussNewton
from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Iteration, Status
from glmnet_bridge.solvers.stochastic import Epoch

_SINGLE_PRECISION_SUFFICES = 1e7  # of the whole information, in dispersions
_ROUGH_TOL = 0.3
_ROUGH_STEPS = {"irls": 40, "lbfgs": 150, "gd": 500}
_MOST_ROUNDS = 20
_NEGLIGIBLE = 0.04  # a round's gain in dispersions, for each effective weight
_FLAT_DECREASE, _FLAT_FOR_EACH_ROW = 150, 0.1  # in dispersions, and multiplied by tol
_LEAST_OUTPUT_PENALTY = 0.3
_LEAST_PENALTY, _MOST_PENALTY, _MOST_CHANGE = 1e-3, 1e4, 5.0

History = tuple[Iteration | Epoch, ...]


class Rule(NamedTuple):
    """How the penalties are set.

    A "ridge" of `strength` is the same for all weights. Under "evidence" each group's maximises
    the marginal likelihood, with the count of effective parameters multiplied by `strength`.
    """

    kind: str
    strength: float


class Trained(NamedTuple):
    """Where a descent has got to."""

    params: Floats
    penalties: Floats
    status: Status
    history: History


class Descent:
    """A network in training. `control` chooses the solver."""

    def __init__(
        self, task: Task, control: Control, params: Floats, penalties: Floats | None = None
    ) -> None:
        self._task, self._control = task, control
        self.params, self.penalties = (
            params,
            np.ones(task.n_groups) if penalties is None else penalties,
        )
        # A network with something learnt already is past the plateau around the GLM.
        self._is_grown = bool(params[task.network.positions["output"]["weights"]].any())
        self._history: History = ()
        self._status = Status.MAXITER
        self._damping = FIRST_DAMPING
        self._likelihood = task.likelihood(task.thinning if control.second_order else 1)

    @classmethod
    def resumed(cls, task: Task, control: Control, trained: Trained) -> "Descent":
        """Carry a trained network over to other rows, or to another loss."""
        descent = cls(task, control, trained.params)
        descent.penalties, descent._history = trained.penalties, trained.history
        return descent

    @property
    def trained(self) -> Trained:
        return Trained(self.params, self.penalties, self._status, self._history)

    def follow(self, rules: Sequence[Rule]) -> list[Floats]:
        """Find a rough optimum under each rule in turn, and return them."""
        task, optima = self._task, []
        precise = task.mass > _SINGLE_PRECISION_SUFFICES * task.unit
        self._likelihood.set_rough(task.thinning > 0 and not precise)
        for number, (kind, strength) in enumerate(rules):
            if kind == "evidence":
                self._learn_penalties(strength, _MOST_ROUNDS // (3 if number else 1))
            else:
                self.penalties = np.full(task.n_groups, strength)
            self.descend(_ROUGH_TOL, _ROUGH_STEPS[self._control.method])
            optima.append(self.params)
        return optima

    def settle(self) -> None:
        """Take a few steps under the present penalties, so that no update meets random weights."""
        self.descend(_ROUGH_TOL, 2 * STEPS_A_FACTOR)

    def finish(self) -> Trained:
        """Go on to the optimum under the present penalties."""
        self._likelihood.set_rough(False)
        self.descend(self._control.tol, self._control.limit)
        return self.trained

    def descend(self, tol: float, limit: int) -> float:
        """Take up to `limit` steps, and return the decrease in dispersions."""
        task, objective = self._task, self._objective
        if self._control.second_order:
            if self._is_at_start:
                self._fit_output_layer(objective)
                limit -= len(self._history) > 1
            method = GaussNewton(objective, self.params, tol, limit, self._damping)
            found, self._damping = method.descend(task.progress), method.damping
        else:
            control = replace(self._control, tol=tol, maxiter=limit)
            metric, flat = np.full(task.n_params, 1 / task.mass), 0.0
            if self._is_grown and control.method == "lbfgs":
                metric = 1 / (task.mass + objective.penalty.quadratic)
                flat = tol * max(_FLAT_DECREASE, _FLAT_FOR_EACH_ROW * task.totals.nobs)
            solver = FirstOrder(objective, self.params, control, metric, flat)
            found = solver.descend(task.progress)
        self.params, self._status = found.params, found.status
        self._history += found.history[bool(self._history) :]
        if self._status is Status.STALLED and task.network.architecture.activation == "relu":
            self._status = Status.CONVERGED  # at a kink, where the slope need not vanish
        first, last = found.history[0].deviance, found.history[-1].deviance
        return (first - last) / objective.dispersion(last)

    def cost(self, relative_dispersion: float, with_evidence: bool) -> float:
        """Return the penalised deviance or, to compare unlike penalties, -2 log evidence."""
        objective = self._objective
        found, ridge = (
            objective.evaluate(self.params, Curvature(with_evidence)),
            objective.penalty.quadratic,
        )
        if not with_evidence:
            return found.deviance
        occam = found.matrix.logdet() - np.log(ridge[ridge > 0]).sum()
        return found.deviance / (relative_dispersion * self._task.unit) + occam

    @property
    def _is_at_start(self) -> bool:
        return not self._history and not self._is_grown

    @property
    def _objective(self) -> Penalised:
        return Penalised(self._likelihood, self._task.penalty(self.penalties))

    def _fit_output_layer(self, whole: Penalised) -> None:
        """Take a first step with the hidden units held.

        While the output weights are zero, a full step would see only the units' penalty.
        """
        free = self._task.groups < 0
        free[self._task.network.positions["output"]["weights"]] = True
        objective = Restricted(whole, self.params, free)
        start = self.params[free]
        here = Point(start, found := objective.evaluate(start, Curvature.EXPECTED))
        self._history = (here.record(),)
        factor = found.matrix.plus_diagonal(1e-3 * found.matrix.diagonal()).least_damped()
        if factor.positive and (
            there := backtrack(objective, here, Step(factor.solve(found.score)))
        ):
            self.params = objective.filled(there.params)
            self._history += (there.record(),)

    def _learn_penalties(self, multiplier: float, rounds: int) -> None:
        """Alternate a few steps with MacKay's update: effective weights over squared weights."""
        task, penalised = self._task, self._task.groups >= 0
        groups = task.groups[penalised]
        if self._is_at_start:
            self.penalties = self.penalties * task.relative_dispersion(self.params, 0)
            self.settle()
        for _ in range(rounds):
            gain = self.descend(_ROUGH_TOL, STEPS_A_FACTOR)
            shares = _effective_shares(self._objective, self.params)
            dispersion = task.relative_dispersion(
                self.params, shares.sum(), self._likelihood.sample
            )
            counts = np.bincount(groups, shares[penalised], task.n_groups)
            squares = np.bincount(groups, self.params[penalised] ** 2, task.n_groups)
            wanted = np.clip(
                multiplier * counts / (squares + 1e-100), _LEAST_PENALTY, _MOST_PENALTY
            )
            wanted[-1] = min(wanted[-1], 1.0)  # biases at zero would leave only odd functions
            # Or huge output weights on tiny inputs would mimic polynomials, and fit slowly.
            wanted[-2] = max(wanted[-2], _LEAST_OUTPUT_PENALTY)
            change = np.clip(dispersion * wanted / self.penalties, 1 / _MOST_CHANGE, _MOST_CHANGE)
            self.penalties = self.penalties * change
            if np.log(change) ** 2 @ counts / 2 + gain < _NEGLIGIBLE * shares.sum():
                break


def _effective_shares(objective: Penalised, params: Floats) -> Floats:
    """Return how far the data, not the penalty, determine each weight: from 0 to 1."""
    information = objective.evaluate(params, Curvature.EXPECTED).matrix
    factor = information.plus_diagonal(1.0 * (information.diagonal() == 0)).least_damped()
    return np.clip(1 - objective.penalty.quadratic * factor.inverse().diagonal(), 1e-12, 1)
