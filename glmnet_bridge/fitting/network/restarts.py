"""Trains a network from several random starts, and keeps the best.

The penalised deviance has many local minima. Starts under one given penalty are compared by that
deviance, starts that learnt their own penalties by their evidence, and mini-batch runs by their
held-out deviance.
"""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.batches import rule_for_batches, train_in_batches
from glmnet_bridge.fitting.network.descent import NetworkDescent, Rule, Trained
from glmnet_bridge.fitting.network.options import STOCHASTIC, Options
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.fitting.network.tuning import PenaltyChoice, choose, map_fits
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Iteration, Status

MOST_COST_FOR_IRLS = 800**2  # in the units of `Task.gram_cost`: 800 weights, with one output
_RESTARTS = 3
_WORTH_SCREENING = 3  # times as many rows as the sample


def default_method(task: Task) -> str:
    """Return "irls" if its information matrix is affordable, and otherwise "lbfgs"."""
    return "irls" if task.gram_cost <= MOST_COST_FOR_IRLS else "lbfgs"


def choose_rules(task: Task, options: Options, method: str) -> PenaltyChoice:
    """Return how the penalties are to be set: as the user asked, or as the data choose."""
    if not isinstance(options.penalty, str):
        return PenaltyChoice((Rule("ridge", options.penalty),))
    if method in STOCHASTIC:
        return PenaltyChoice((rule_for_batches(task, options),))
    control = Control("irls" if method == "irls" else default_method(task))
    return choose(task, control, options.seed, with_evidence=method == "irls")


def is_screened(task: Task, choice: PenaltyChoice) -> bool:
    """Return whether rows are so many that only the best start should see them all."""
    by_evidence = any(rule.kind == "evidence" for rule in choice.rules)
    return by_evidence and task.thinning >= _WORTH_SCREENING


def train(
    task: Task,
    options: Options,
    method: str,
    choice: PenaltyChoice,
    penalties: Floats | None = None,
) -> tuple[list[Floats], Trained]:
    """Return every restart's weights, and the best network. Given `penalties`, keep to them."""
    if not choice.rules:
        return [], train_as_glm(task)
    n_starts = options.restarts or (_RESTARTS if default_method(task) == "irls" else 1)
    starts = [task.random_start((options.seed, 0, number)) for number in range(n_starts)]
    rule = choice.rules[-1]
    if method in STOCHASTIC:
        return _train_in_batches(task, options, rule, starts)
    control = options.control(method)
    if penalties is None and options.penalty != "auto":
        penalties = np.full(task.n_groups, rule.strength)
    if penalties is not None:
        return _train_under(task, penalties, control, starts)

    if is_screened(task, choice):
        sample = task.on(task.data.thinned(task.thinning))
        descents = _follow(sample, (Rule("ridge", sample.plain_ridge()),), control, starts)
        winner = min(descents, key=lambda descent: task.deviance(descent.params))
        best = NetworkDescent(task, control, winner.params, winner.penalties)
        best.follow(choice.rules)
    else:
        descents = _follow(task, choice.rules, control, starts)
        # Evidence can be compared only under one dispersion, so take the best fit's.
        dispersion = min(task.relative_dispersion(descent.params, df=0) for descent in descents)
        with_evidence = rule.kind == "evidence"
        best = min(descents, key=lambda descent: descent.cost(dispersion, with_evidence))
    trained = best.finish()
    return [descent.params for descent in descents], trained


def train_as_glm(task: Task) -> Trained:
    """Return the GLM as a network whose hidden units are switched off by infinite penalties."""
    params = task.network.params
    at_glm = Iteration(task.deviance(params), 0.0, math.nan)
    return Trained(params, np.full(task.n_groups, np.inf), Status.CONVERGED, (at_glm,))


def _train_in_batches(
    task: Task, options: Options, rule: Rule, starts: list[Floats]
) -> tuple[list[Floats], Trained]:
    runs = [train_in_batches(task, options, rule, start) for start in starts]
    _, best = min(runs, key=lambda run: run[0])
    return [trained.params for _, trained in runs], best


def _train_under(
    task: Task, penalties: Floats, control: Control, starts: list[Floats]
) -> tuple[list[Floats], Trained]:
    def run(start: Floats) -> Trained:
        return NetworkDescent(task, control, start, penalties).finish()

    runs = map_fits(task, run, starts)
    best = min(runs, key=lambda trained: trained.history[-1].deviance)
    return [trained.params for trained in runs], best


def _follow(
    task: Task, rules: tuple[Rule, ...], control: Control, starts: list[Floats]
) -> list[NetworkDescent]:
    """Return a descent from each start, at a rough optimum under the last of the rules."""

    def run(start: Floats) -> NetworkDescent:
        descent = NetworkDescent(task, control, start)
        descent.follow(rules)
        return descent

    return map_fits(task, run, starts)
