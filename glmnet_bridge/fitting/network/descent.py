"""One network trained from one random start, under a sequence of ever stronger penalties.

The objective is D(w) + φ Σ_g λ_g ‖w_g‖², in the notation of `task.py`. Either all the λ_g are one
given number, or each is learnt by MacKay's update (`penalties/evidence.py`),

    λ_g ← s m Σ γⱼ / ‖w_g‖²,

where Σ γⱼ is the group's effective number of parameters, s the dispersion of the scores as a
multiple of φ, and m ≥ 1 a multiplier that asks for a smoother fit than the evidence alone would.
Each term's first-layer weights are a group, so a term with no nonlinear effect is switched off.
See MacKay (1992), "A practical Bayesian framework for backpropagation networks", Neural Computation
4.

The penalties must rise along the sequence: zero is always a local minimum, so a unit that a penalty
has silenced never comes back.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.task import HIDDEN_BIASES, OUTPUT_WEIGHTS, Task
from glmnet_bridge.fitting.objective import Penalised, Restricted
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.penalties.evidence import effective_parameters, mackay_strengths
from glmnet_bridge.solvers.bounds import BoundedFirstOrder, BoundedGaussNewton, Bounds
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.first_order import FirstOrder
from glmnet_bridge.solvers.gauss_newton import FIRST_DAMPING, STEPS_A_FACTOR, GaussNewton
from glmnet_bridge.solvers.line_search import Point, Step, backtrack
from glmnet_bridge.solvers.objective import Iteration, Solution, Status
from glmnet_bridge.solvers.stochastic import Epoch

_SINGLE_PRECISION_SUFFICES = 1e7  # of the whole information, in dispersions
_ROUGH_TOL = 0.3  # standard errors, while the penalties are still being chosen
_ROUGH_STEPS = {"irls": 40, "lbfgs": 150, "gd": 500}
_WARM_STEPS = 40
_WARM_OUTPUT = 1.0  # the norm of a monotone network's output weights, while it warms up
_MOST_ROUNDS = 20  # of MacKay's update
_NEGLIGIBLE_GAIN = 0.04  # a round's gain in dispersions, for each effective weight
# In dispersions, and multiplied by tol.
_FLAT_DECREASE = 150
_FLAT_FOR_EACH_ROW = 0.1
_LEAST_OUTPUT_PENALTY = 0.3
_LEAST_PENALTY = 1e-3
_MOST_PENALTY = 1e4
_MOST_CHANGE = 5.0  # the factor by which one update may change a penalty

History = tuple[Iteration | Epoch, ...]


class Rule(NamedTuple):
    """How the penalties are set.

    A "ridge" of `strength` is the same for all weights. Under "evidence" each group's maximises
    the marginal likelihood, with the count of effective parameters multiplied by `strength`.
    """

    kind: str
    strength: float


class Trained(NamedTuple):
    """The weights that a descent has reached, each group's penalty, and how it got there."""

    params: Floats
    penalties: Floats
    status: Status
    history: History


class NetworkDescent:
    """A network in training. `control` chooses the solver."""

    def __init__(
        self, task: Task, control: Control, params: Floats, penalties: Floats | None = None
    ) -> None:
        self._task = task
        self._control = control
        self.params = params
        self.penalties = np.ones(task.n_groups) if penalties is None else penalties
        # A network with something learnt already is past the plateau around the GLM.
        self._has_learnt = bool(params[task.network.positions["output"]["weights"]].any())
        self._history: History = ()
        self._status = Status.MAXITER
        self._damping = FIRST_DAMPING
        self._deviance = task.unpenalised_objective(task.thinning if control.second_order else 1)

    @classmethod
    def resumed(cls, task: Task, control: Control, trained: Trained) -> "NetworkDescent":
        """Return a descent that goes on from a trained network, on other rows or another loss."""
        descent = cls(task, control, trained.params)
        descent.penalties = trained.penalties
        descent._history = trained.history
        return descent

    @property
    def trained(self) -> Trained:
        return Trained(self.params, self.penalties, self._status, self._history)

    def follow(self, rules: Sequence[Rule]) -> list[Floats]:
        """Return the weights at a rough optimum under each rule in turn."""
        task = self._task
        needs_double = task.information_scale > _SINGLE_PRECISION_SUFFICES * task.dispersion
        self._deviance.set_single_precision(task.thinning > 0 and not needs_double)
        optima = []
        for number, rule in enumerate(rules):
            if rule.kind == "evidence":
                # Later rules start from penalties that are nearly right.
                n_rounds = _MOST_ROUNDS if number == 0 else _MOST_ROUNDS // 3
                self._learn_penalties(rule.strength, n_rounds)
            else:
                self.penalties = np.full(task.n_groups, rule.strength)
            self.descend(_ROUGH_TOL, _ROUGH_STEPS[self._control.method])
            optima.append(self.params)
        return optima

    def settle(self) -> None:
        """Take a few steps under the present penalties, so that no update meets random weights."""
        self.descend(_ROUGH_TOL, 2 * STEPS_A_FACTOR)

    def finish(self) -> Trained:
        """Return the network at the optimum under the present penalties."""
        self._deviance.set_single_precision(False)
        self.descend(self._control.tol, self._control.limit)
        return self.trained

    def descend(self, tol: float, limit: int) -> float:
        """Take up to `limit` steps, and return the decrease in the objective, in dispersions."""
        objective = self._objective
        if self._is_at_start and self._task.bounds is not None:
            self._warm_up(objective, self._task.bounds)
        if self._control.second_order:
            solution = self._gauss_newton(objective, tol, limit)
        else:
            solution = self._first_order(objective, tol, limit)
        self.params = solution.params
        self._status = solution.status
        # A solver's first row is its start, which an earlier descent has already recorded.
        self._history += solution.history[1:] if self._history else solution.history
        if self._status is Status.STALLED and self._task.network.architecture.activation == "relu":
            self._status = Status.CONVERGED  # at a kink, where the slope need not vanish
        before = solution.history[0].deviance
        after = solution.history[-1].deviance
        return (before - after) / objective.dispersion(after)

    def cost(self, relative_dispersion: float, with_evidence: bool) -> float:
        """Return the penalised deviance or, to compare unlike penalties, -2 log evidence.

        By Laplace's approximation, with H the penalised information and up to a constant,

            -2 log evidence = penalised deviance / (s φ) + log |H| - Σⱼ log(φ λⱼ).
        """
        objective = self._objective
        if not with_evidence:
            return objective.evaluate(self.params, Curvature.NONE).deviance
        evaluation = objective.evaluate(self.params, Curvature.EXPECTED)
        ridge = objective.penalty.quadratic
        occam_term = evaluation.matrix.logdet() - np.log(ridge[ridge > 0]).sum()
        return evaluation.deviance / (relative_dispersion * self._task.dispersion) + occam_term

    @property
    def _is_at_start(self) -> bool:
        return not self._history and not self._has_learnt

    @property
    def _objective(self) -> Penalised:
        return Penalised(self._deviance, self._task.penalty(self.penalties))

    def _gauss_newton(self, objective: Penalised, tol: float, limit: int) -> Solution:
        if self._is_at_start and self._task.bounds is None:
            self._fit_output_layer(objective)
            if len(self._history) > 1:  # that took one of the steps allowed
                limit -= 1
        bounds = self._task.bounds
        if bounds is None:
            solver = GaussNewton(objective, self.params, tol, limit, self._damping)
        else:
            solver = BoundedGaussNewton(objective, self.params, tol, limit, self._damping, bounds)
        solution = solver.descend(self._task.progress)
        self._damping = solver.damping
        return solution

    def _first_order(self, objective: Penalised, tol: float, limit: int) -> Solution:
        task = self._task
        control = replace(self._control, tol=tol, maxiter=limit)
        if self._has_learnt and control.method == "lbfgs":
            # Learnt penalties differ by orders of magnitude, so they belong in the preconditioner.
            # And past the plateau, slow progress is a reason to stop.
            metric = 1 / (task.information_scale + objective.penalty.quadratic)
            flat = tol * max(_FLAT_DECREASE, _FLAT_FOR_EACH_ROW * task.totals.nobs)
        else:
            metric = np.full(task.n_params, 1 / task.information_scale)
            flat = 0.0
        if task.bounds is None:
            solver = FirstOrder(objective, self.params, control, metric, flat)
        else:
            solver = BoundedFirstOrder(objective, self.params, control, metric, flat, task.bounds)
        return solver.descend(task.progress)

    def _warm_up(self, objective: Penalised, bounds: Bounds) -> None:
        """Train a monotone network for a while with its output weights held away from zero.

        Otherwise many would stay on their bounds, and their units, which would then feel only the
        penalty, would be erased before they had turned to where they are of use.
        """
        task = self._task
        output = task.network.positions["output"]["weights"]
        start = self.params.copy()
        start[output] = _WARM_OUTPUT * bounds.signs[output] / np.sqrt(output.shape[1])
        while not np.isfinite(objective.evaluate(start, Curvature.NONE).deviance):
            if np.abs(start[output]).max() < 1e-3:  # the GLM is at the edge of the valid means
                return
            start = start.copy()
            start[output] /= 2
        away = Bounds(bounds.lower.copy(), bounds.upper.copy())
        away.lower[output] += np.maximum(start[output], 0)
        away.upper[output] += np.minimum(start[output], 0)
        control = Control("lbfgs", _ROUGH_TOL, _WARM_STEPS)
        metric = 1 / (task.information_scale + objective.penalty.quadratic)
        self.params = BoundedFirstOrder(objective, start, control, metric, 0, away).descend().params
        self._has_learnt = True

    def _fit_output_layer(self, full_objective: Penalised) -> None:
        """Take a first, slightly damped Newton step with the hidden units held.

        While the output weights are zero, a full step would see only the units' penalty.
        """
        free = self._task.groups < 0
        free[self._task.network.positions["output"]["weights"]] = True
        objective = Restricted(full_objective, self.params, free)
        free_params = self.params[free]
        evaluation = objective.evaluate(free_params, Curvature.EXPECTED)
        start = Point(free_params, evaluation)
        self._history = (start.record(),)

        information = evaluation.matrix
        factor = information.plus_diagonal(1e-3 * information.diagonal()).least_damped()
        if not factor.positive:
            return
        end = backtrack(objective, start, Step(factor.solve(evaluation.score)))
        if end is not None:
            self.params = objective.filled(end.params)
            self._history += (end.record(),)

    def _learn_penalties(self, multiplier: float, n_rounds: int) -> None:
        """Alternate a few steps with MacKay's update, until neither gains much."""
        task = self._task
        penalised = task.groups >= 0
        groups = task.groups[penalised]
        if self._is_at_start:
            self.penalties = self.penalties * task.relative_dispersion(self.params, df=0)
            self.settle()
        for _ in range(n_rounds):
            deviance_gain = self.descend(_ROUGH_TOL, STEPS_A_FACTOR)
            gamma = _effective_parameters(self._objective, self.params, task.bounds)
            effective_df = gamma.sum()
            dispersion = task.relative_dispersion(self.params, effective_df, self._deviance.sample)

            group_df = np.bincount(groups, gamma[penalised], task.n_groups)
            group_squares = np.bincount(groups, self.params[penalised] ** 2, task.n_groups)
            target = _bounded(mackay_strengths(multiplier * group_df, group_squares, guard=1e-100))
            ratio = np.clip(dispersion * target / self.penalties, 1 / _MOST_CHANGE, _MOST_CHANGE)
            self.penalties = self.penalties * ratio

            # Near its optimum, -2 log evidence has a curvature of about Σ γ in each log λ.
            evidence_gain = np.log(ratio) ** 2 @ group_df / 2
            if evidence_gain + deviance_gain < _NEGLIGIBLE_GAIN * effective_df:
                break


def _bounded(penalties: Floats) -> Floats:
    """Return each group's penalty, moved into the range in which a network trains well."""
    bounded = np.clip(penalties, _LEAST_PENALTY, _MOST_PENALTY)
    # Biases at zero would leave only odd functions.
    bounded[HIDDEN_BIASES] = min(bounded[HIDDEN_BIASES], 1.0)
    # Huge output weights on tiny inputs would mimic polynomials, and fit slowly.
    bounded[OUTPUT_WEIGHTS] = max(bounded[OUTPUT_WEIGHTS], _LEAST_OUTPUT_PENALTY)
    return bounded


def _effective_parameters(objective: Penalised, params: Floats, bounds: Bounds | None) -> Floats:
    """Return each weight's γ: how far the data, not the penalty, determine it, from 0 to 1."""
    information = objective.evaluate(params, Curvature.EXPECTED).matrix
    # A weight with neither information nor penalty would make the matrix singular.
    information = information.plus_diagonal(np.where(information.diagonal() == 0, 1.0, 0.0))
    ridge = objective.penalty.quadratic
    if bounds is None:
        return np.clip(effective_parameters(information, ridge), 1e-12, 1)
    gamma = np.zeros(len(params))  # the data do not determine a weight that is on its bound
    is_free = ~bounds.reached(params)
    gamma[is_free] = effective_parameters(information.among(is_free), ridge[is_free])
    return np.clip(gamma, 1e-12, 1)
