"""A network too large for IRLS, trained onwards from the widest one that is not.

Only IRLS can find a penalty for each term. Without those, more units would often do worse.
"""

from dataclasses import replace

from glmnet_bridge._typing import Floats
from glmnet_bridge.fitting.network.descent import Descent, Trained
from glmnet_bridge.fitting.network.options import Options
from glmnet_bridge.fitting.network.restarts import (
    MOST_COST_FOR_IRLS,
    choose_rules,
    train,
    train_as_glm,
)
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.fitting.network.tuning import Choice
from glmnet_bridge.predictors.network import Architecture, Network

_MOST_UNITS, _FEWEST_UNITS = 8, 2


def narrower(task: Task) -> Architecture | None:
    """Return the same layers with few enough units, or None if even a few are too many."""
    wide, n_outputs = task.network.architecture, len(task.network.gain)
    for most in range(_MOST_UNITS, _FEWEST_UNITS - 1, -1):
        narrow = replace(wide, hidden=tuple(min(units, most) for units in wide.hidden))
        if (
            narrow.count(len(task.network.scaling.spread), n_outputs) ** 2 * n_outputs
            <= MOST_COST_FOR_IRLS
        ):
            return narrow
    return None


def train_from(narrow: Task, wide: Task, options: Options) -> tuple[Choice, list[Floats], Trained]:
    """Tune and train the narrow network, and then the wide one under its penalties."""
    choice = choose_rules(narrow, options, "irls")
    if not choice.rules:
        return choice, [], train_as_glm(wide)
    _, first = train(narrow, replace(options, tol=None, maxiter=None), "irls", choice)
    start = _padded(replace(narrow.network, params=first.params), wide, options.seed)
    best = Descent(wide, options.control("lbfgs"), start, first.penalties).finish()
    return choice, [best.params], best


def _padded(narrow: Network, wide: Task, seed: int) -> Floats:
    """Add random units that nothing reads yet, so that the predictions stay as they are."""
    params = wide.random_start((seed, 2))
    layers = wide.network.graph.unpack(params)
    for name, parts in narrow.graph.unpack(narrow.params).items():
        for key, values in parts.items():
            layers[name][key][: len(values)] = 0
            layers[name][key][tuple(map(slice, values.shape))] = values
    return params
