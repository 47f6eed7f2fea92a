"""A deep network, or one too large for IRLS, grown from a *pilot*: one layer of a few units.

Only IRLS can learn a penalty for each term, and from a random start only for one layer: with more,
the penalties silence every unit, or the network overfits. A large network trained directly would
therefore often do worse than a small one. So we

1. train the pilot, and learn its penalties;
2. widen it with units whose output weights are zero, which leaves the predictions unchanged;
3. add any later layers: trained, if held-out rows show that depth helps, and otherwise set to pass
   the first layer's fit on (`deepening.py`);
4. train the whole network from there, under the penalties learnt.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.deepening import can_deepen, deepened
from glmnet_bridge.fitting.network.descent import NetworkDescent, Rule, Trained
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.restarts import (
    MOST_COST_FOR_IRLS,
    default_method,
    train,
    train_as_glm,
)
from glmnet_bridge.fitting.network.task import DEEP_WEIGHTS, OUTPUT_WEIGHTS, Task
from glmnet_bridge.fitting.network.tuning import PenaltyChoice, is_cheap, second_is_better
from glmnet_bridge.predictors.network import Network

_MOST_UNITS = 16  # in a pilot whose cross-validation is cheap
_USUAL_UNITS = 8  # in any other pilot, and in the later layers that are tried
_FEWEST_UNITS = 2
_MOST_COST_TO_TRY_DEPTH = 2 * MOST_COST_FOR_IRLS  # in the units of `Task.gram_cost`


def pilot_of(task: Task, options: Options, method: str) -> Task | None:
    """Return the task to tune first, or None if the network is to be trained directly."""
    hidden = task.network.architecture.hidden
    is_too_large = method == "lbfgs" and options.method is None
    is_deep = len(hidden) > 1 and can_deepen(task.network)
    if options.penalty != "auto" or not (is_too_large or (is_deep and method == "irls")):
        return None
    for most_units in range(_MOST_UNITS, _FEWEST_UNITS - 1, -1):
        pilot = task.with_layers(_capped_layers(hidden[:1] if is_deep else hidden, most_units))
        if default_method(pilot) == "irls" and (most_units <= _USUAL_UNITS or is_cheap(pilot)):
            return pilot
    return None


def grow(
    pilot: Task, task: Task, options: Options, method: str, choice: PenaltyChoice
) -> tuple[list[Floats], Trained]:
    """Return the restarts' weights and the best network, as `train` does, by way of the pilot."""
    if not choice.rules:
        return [], train_as_glm(task)
    seed = options.seed
    rule = choice.rules[-1]
    pilot_options = replace(options, tol=None, maxiter=None)  # the user's are for the last stage
    pilot_restarts, pilot_fit = train(pilot, pilot_options, "irls", choice)
    penalties = pilot_fit.penalties

    pilot_depth = len(pilot.network.architecture.hidden)
    wide = task.with_layers(task.network.architecture.hidden[:pilot_depth])
    restarts = [_widened(pilot, params, wide, penalties, seed) for params in pilot_restarts]
    start = _widened(pilot, pilot_fit.params, wide, penalties, seed)

    if wide.n_params < task.n_params:  # there are layers to add
        restarts = [deepened(wide, params, penalties, task)[0] for params in restarts]
        deeper = _try_depth(pilot, pilot_fit, task, pilot_options, rule)
        if deeper is not None:
            narrow, narrow_fit = deeper
            start = _widened(narrow, narrow_fit.params, task, narrow_fit.penalties, seed)
            start, penalties = _retuned(task, start, narrow_fit.penalties, rule)
        else:
            control = pilot_options.control(default_method(wide))
            wide_fit = NetworkDescent(wide, control, start, penalties).finish()
            start, penalties = deepened(wide, wide_fit.params, penalties, task)

    best = NetworkDescent(task, options.control(method), start, penalties).finish()
    if not options.restarts and method != "irls":
        restarts = [best.params]
    return restarts, best


def _retuned(task: Task, start: Floats, penalties: Floats, rule: Rule) -> tuple[Floats, Floats]:
    """Return weights and penalties learnt afresh, if that is affordable.

    Deep layers that have been widened overfit under the penalties of the narrow ones.
    """
    if task.gram_cost > _MOST_COST_TO_TRY_DEPTH:
        return start, penalties
    descent = NetworkDescent(task, Options().control("irls"), start, penalties)
    descent.settle()
    descent.follow([rule])
    return descent.params, descent.penalties


def _capped_layers(hidden: tuple[int, ...], most_units: int) -> tuple[int, ...]:
    return tuple(min(units, most_units) for units in hidden)


def _try_depth(
    pilot: Task, pilot_fit: Trained, task: Task, options: Options, rule: Rule
) -> tuple[Task, Trained] | None:
    """Return narrow later layers trained on the pilot's units, or None if they do not beat it."""
    later_layers = _capped_layers(task.network.architecture.hidden[1:], _USUAL_UNITS)
    hidden = (*pilot.network.architecture.hidden, *later_layers)
    narrow = task.with_layers(hidden)
    control = options.control("irls")
    if narrow.gram_cost > _MOST_COST_TO_TRY_DEPTH:
        return None
    start = narrow.random_start((options.seed, 3))
    for key, at in pilot.network.positions["hidden_1"].items():
        start[narrow.network.positions["hidden_1"][key]] = pilot_fit.params[at]
    penalties = pilot_fit.penalties.copy()
    penalties[DEEP_WEIGHTS] = penalties[
        OUTPUT_WEIGHTS
    ]  # the pilot had no deep weights to learn from
    deep_fits: dict[int, Trained] = {}

    def fit_both(training_task: Task, fold: int) -> list[Network]:
        shallow = training_task.with_layers(hidden[:1])
        [params] = NetworkDescent.resumed(shallow, control, pilot_fit).follow([rule])
        deep = NetworkDescent(training_task, control, start, penalties)
        deep.settle()
        deep.follow([rule])
        deep_fits[fold] = deep.trained
        return [
            replace(shallow.network, params=params),
            replace(training_task.network, params=deep.params),
        ]

    if not second_is_better(narrow, options.seed, fit_both):
        return None
    descent = NetworkDescent.resumed(narrow, control, deep_fits[0])
    descent.follow([rule])
    return narrow, descent.trained


def _widened(narrow: Task, learnt: Floats, wide: Task, penalties: Floats, seed: int) -> Floats:
    """Return weights for `wide` that predict as `narrow` does with the weights `learnt`.

    The new units are random, and nothing reads them yet. They are no larger than their penalties
    allow, or shrinking them would undo what was learnt.
    """
    params = wide.random_start((seed, 2))
    if not wide.network.architecture.has_pole:
        params /= np.sqrt(np.maximum(wide.ridge(penalties), 1))
    layers = wide.network.graph.unpack(params)
    for name, parts in narrow.network.graph.unpack(learnt).items():
        for key, values in parts.items():
            widened = layers[name][key]
            widened[: len(values)] = 0  # the old units read nothing from the new ones
            corner = tuple(slice(size) for size in values.shape)
            widened[corner] = values
    return params
