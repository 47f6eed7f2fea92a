"""Trains a network from several random starts, and keeps the best."""

import math

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.batches import rule_for_batches, train_in_batches
from glmnet_bridge.fitting.network.descent import Descent, Rule, Trained
from glmnet_bridge.fitting.network.options import STOCHASTIC, Options
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.fitting.network.tuning import Choice, choose, for_all
from glmnet_bridge.solvers.control import Control
from glmnet_bridge.solvers.objective import Iteration, Status

MOST_COST_FOR_IRLS = 800**2
_RESTARTS = 3
_WORTH_SCREENING = 3  # times as many rows as the sample


def default_method(task: Task) -> str:
    return "irls" if task.gram_cost <= MOST_COST_FOR_IRLS else "lbfgs"


def choose_rules(task: Task, options: Options, method: str) -> Choice:
    if not isinstance(options.penalty, str):
        return Choice((Rule("ridge", options.penalty),))
    if method in STOCHASTIC:
        return Choice((rule_for_batches(task, options),))
    control = Control("irls" if method == "irls" else default_method(task))
    return choose(task, control, options.seed, with_evidence=method == "irls")


def is_screened(task: Task, choice: Choice) -> bool:
    """Say whether rows are so many that only the best start should see them all."""
    by_evidence = any(rule.kind == "evidence" for rule in choice.rules)
    return by_evidence and task.thinning >= _WORTH_SCREENING


def train(
    task: Task, options: Options, method: str, choice: Choice, penalties: Floats | None = None
) -> tuple[list[Floats], Trained]:
    """Return every restart's weights, and the best network. Given `penalties`, keep to them."""
    if not choice.rules:
        return [], train_as_glm(task)
    count = options.restarts or (_RESTARTS if default_method(task) == "irls" else 1)
    starts = [task.random_start((options.seed, 0, number)) for number in range(count)]
    kind, strength = choice.rules[-1]
    if method in STOCHASTIC:
        runs = [train_in_batches(task, options, choice.rules[-1], start) for start in starts]
        return [run.params for _, run in runs], min(runs, key=lambda run: run[0])[1]
    control = options.control(method)
    if options.penalty != "auto" or penalties is not None:
        penalties = np.full(task.n_groups, strength) if penalties is None else penalties
        done = for_all(task, lambda at: Descent(task, control, at, penalties).finish(), starts)
        return [each.params for each in done], min(done, key=lambda each: each.history[-1].deviance)
    if is_screened(task, choice):
        descents = _follow(*_on_sample(task), control, starts)
        best = min(descents, key=lambda each: task.deviance(each.params))
        best = Descent(task, control, best.params, best.penalties)
        best.follow(choice.rules)
    else:
        descents = _follow(task, choice.rules, control, starts)
        dispersion = min(task.relative_dispersion(each.params, 0) for each in descents)
        best = min(descents, key=lambda each: each.cost(dispersion, kind == "evidence"))
    trained = best.finish()
    return [each.params for each in descents], trained


def train_as_glm(task: Task) -> Trained:
    """Leave the hidden units switched off."""
    params = task.network.params
    at_glm = Iteration(task.deviance(params), 0.0, math.nan)
    return Trained(params, np.full(task.n_groups, np.inf), Status.CONVERGED, (at_glm,))


def _on_sample(task: Task) -> tuple[Task, tuple[Rule, ...]]:
    sample = task.on(task.data.thinned(task.thinning))
    return sample, (Rule("ridge", sample.plain_ridge()),)


def _follow(
    task: Task, rules: tuple[Rule, ...], control: Control, starts: list[Floats]
) -> list[Descent]:
    def run(start: Floats) -> Descent:
        descent = Descent(task, control, start)
        descent.follow(rules)
        return descent

    return for_all(task, run, starts)
