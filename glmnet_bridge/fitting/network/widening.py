"""A deep network, or one too large for IRLS, grown from a pilot: one layer of a few units.

Only IRLS can find a penalty for each term, and from a random start only for one layer: with more,
the penalties silence every unit, or the network overfits. So more units would often do worse.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.deepening import can_pass_on, passed_on
from glmnet_bridge.fitting.network.descent import Descent, Rule, Trained
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.restarts import (
    MOST_COST_FOR_IRLS,
    default_method,
    train,
    train_as_glm,
)
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.fitting.network.tuning import Choice, is_cheap, second_is_better
from glmnet_bridge.predictors.network import Network

_MOST_UNITS, _USUAL_UNITS, _FEWEST_UNITS = 16, 8, 2
_MOST_COST_TO_TRY_DEPTH = 2 * MOST_COST_FOR_IRLS


def pilot_of(task: Task, options: Options, method: str) -> Task | None:
    """Return the task to tune first, or None if the network is to be trained directly."""
    hidden = task.network.architecture.hidden
    too_large = method == "lbfgs" and options.method is None
    deep = len(hidden) > 1 and can_pass_on(task.network)
    if options.penalty != "auto" or not (too_large or (deep and method == "irls")):
        return None
    for most in range(_MOST_UNITS, _FEWEST_UNITS - 1, -1):
        pilot = task.with_layers(_capped(hidden[:1] if deep else hidden, most))
        if default_method(pilot) == "irls" and (most <= _USUAL_UNITS or is_cheap(pilot)):
            return pilot
    return None


def grow(
    pilot: Task, task: Task, options: Options, method: str, choice: Choice
) -> tuple[list[Floats], Trained]:
    """Train the pilot, and then the network from it. Return the restarts too, as `train` does.

    Later layers only pass the first one's fit on, unless held-out rows show that they add to it.
    """
    if not choice.rules:
        return [], train_as_glm(task)
    usual, seed = replace(options, tol=None, maxiter=None), options.seed
    restarts, found = train(pilot, usual, "irls", choice)
    hidden, penalties = task.network.architecture.hidden, found.penalties
    wide = task.with_layers(hidden[: len(pilot.network.architecture.hidden)])
    restarts = [_padded(pilot, each, wide, penalties, seed) for each in restarts]
    start = _padded(pilot, found.params, wide, penalties, seed)
    if wide.n_params < task.n_params:
        restarts = [passed_on(wide, each, penalties, task)[0] for each in restarts]
        if deeper := _deeper(pilot, found, task, usual, choice.rules[-1]):
            narrow, (params, penalties, *_) = deeper
            start = _padded(narrow, params, task, penalties, seed)
            start, penalties = _retuned(task, start, penalties, choice.rules[-1])
        else:
            widened = Descent(wide, usual.control(default_method(wide)), start, penalties).finish()
            start, penalties = passed_on(wide, widened.params, penalties, task)
    best = Descent(task, options.control(method), start, penalties).finish()
    return restarts if options.restarts or method == "irls" else [best.params], best


def _retuned(task: Task, start: Floats, penalties: Floats, rule: Rule) -> tuple[Floats, Floats]:
    """Learn the penalties again if that is affordable: wider deep layers overfit under the old."""
    if task.gram_cost > _MOST_COST_TO_TRY_DEPTH:
        return start, penalties
    descent = Descent(task, Options().control("irls"), start, penalties)
    descent.settle()
    descent.follow([rule])
    return descent.params, descent.penalties


def _capped(hidden: tuple[int, ...], most: int) -> tuple[int, ...]:
    return tuple(min(units, most) for units in hidden)


def _deeper(
    pilot: Task, found: Trained, task: Task, options: Options, rule: Rule
) -> tuple[Task, Trained] | None:
    """Train narrow later layers on the pilot's units, and return that network if it is better."""
    later = _capped(task.network.architecture.hidden[1:], _USUAL_UNITS)
    hidden = (*pilot.network.architecture.hidden, *later)
    narrow, control = task.with_layers(hidden), options.control("irls")
    if narrow.gram_cost > _MOST_COST_TO_TRY_DEPTH:
        return None
    start = narrow.random_start((options.seed, 3))
    for key, at in pilot.network.positions["hidden_1"].items():
        start[narrow.network.positions["hidden_1"][key]] = found.params[at]
    penalties = found.penalties.copy()
    penalties[-3] = penalties[-2]  # the deeper weights take the output weights'
    on_folds: dict[int, Trained] = {}

    def fit_both(rest: Task, fold: int) -> list[Network]:
        shallow = rest.with_layers(hidden[:1])
        [params] = Descent.resumed(shallow, control, found).follow([rule])
        deep = Descent(rest, control, start, penalties)
        deep.settle()
        deep.follow([rule])
        on_folds[fold] = deep.trained
        return [replace(shallow.network, params=params), replace(rest.network, params=deep.params)]

    if not second_is_better(narrow, options.seed, fit_both):
        return None
    descent = Descent.resumed(narrow, control, on_folds[0])
    descent.follow([rule])
    return narrow, descent.trained


def _padded(narrow: Task, learnt: Floats, wide: Task, penalties: Floats, seed: int) -> Floats:
    """Add random units that nothing reads yet, so that the predictions stay as they are.

    They are no larger than their penalties allow, or shrinking them would undo what was learnt.
    """
    params = wide.random_start((seed, 2))
    if not wide.network.architecture.has_pole:
        params /= np.sqrt(np.maximum(wide.ridge(penalties), 1))
    layers = wide.network.graph.unpack(params)
    for name, parts in narrow.network.graph.unpack(learnt).items():
        for key, values in parts.items():
            layers[name][key][: len(values)] = 0
            layers[name][key][tuple(map(slice, values.shape))] = values
    return params
