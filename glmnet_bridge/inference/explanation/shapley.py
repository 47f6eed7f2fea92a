"""Interventional Shapley values of one component.

For a function f of k variables, a row x and rows Z drawn from a background, a set S of the
variables is worth

    v(S) = E f(x_S, Z_rest).

The Shapley value φⱼ is the mean, over all orders of the variables, of the change in v when j joins
those before it. So Σ φⱼ = f(x) - E f(Z).

The expectation is taken over *stand-ins*: synthetic rows that summarise the background
(`stand_ins.py`). With few variables, every set is enumerated. With more, the orders are sampled.
Each stand-in is then a *walker*, which is changed into x one variable at a time, in its own order
and in the reverse. That antithetic pair gives the mean over all orders if the variables interact
only two at a time.

References: Lundberg and Lee (2017), A unified approach to interpreting model predictions; Mitchell,
Cooper, Frank and Holmes (2022), Sampling permutations for Shapley value estimation.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.inference.explanation.components import Component
from glmnet_bridge.inference.explanation.inputs import Inputs, taken

_ENTRIES_AT_ONCE = 2**20  # mixed rows times their variables


class StandIns(NamedTuple):
    """Made-up values of some variables, whose `weights` add up to 1."""

    inputs: Inputs
    weights: Floats


class Walkers(NamedTuple):
    """Made-up rows of all the variables, each with an order in which they are to change.

    Attributes
    ----------
    turns : array of int
        For each row, the step at which each variable changes.
    centres : array
        What to subtract from each variable's values, so that they average zero over the real rows.
    """

    inputs: Inputs
    turns: Indices
    centres: Floats


def proper_subsets(variables: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Yield the sets that are neither empty nor whole."""
    for size in range(1, len(variables)):
        yield from combinations(variables, size)


def enumerated(
    component: Component, rows: Inputs, n_rows: int, mean: Floats, stand_ins: Sequence[StandIns]
) -> Floats:
    """Return exact Shapley values by row, variable and linear predictor.

    `mean` is E f(Z), and `stand_ins` has the rest of the variables for each of `proper_subsets`.
    """
    variables = component.variables
    worth = {(): mean, variables: component(rows, n_rows)}
    for subset, rest in zip(proper_subsets(variables), stand_ins, strict=True):
        own = taken(rows, component.keys_of(subset), slice(None))
        worth[subset] = _averaged(component, own, n_rows, rest)

    k = len(variables)
    values = np.zeros((n_rows, k, len(mean)))
    for subset in worth:
        for joining in subset:
            before = tuple(variable for variable in subset if variable != joining)
            share_of_orders = 1 / (k * math.comb(k - 1, len(before)))
            values[:, variables.index(joining)] += share_of_orders * (worth[subset] - worth[before])
    return values


def crossed(component: Component, own: Inputs, at: Indices, rest: Inputs, n_rest: int) -> Floats:
    """Return f for the rows `at` of `own` (first axis), joined to every row of `rest` (second)."""
    mixed = taken(own, own, np.repeat(at, n_rest))
    mixed |= taken(rest, rest, np.tile(np.arange(n_rest), len(at)))
    return component(mixed, len(at) * n_rest).reshape(len(at), n_rest, -1)


def _averaged(component: Component, own: Inputs, n_rows: int, rest: StandIns) -> Floats:
    """Return v(S) for each row, where `own` has the variables in S and `rest` has the others."""
    n_rest = len(rest.weights)
    batches = _batches(n_rows, n_rest * len(component.variables))
    means = [rest.weights @ crossed(component, own, at, rest.inputs, n_rest) for at in batches]
    return np.concatenate(means)


def sampled(component: Component, rows: Inputs, n_rows: int, walkers: Walkers) -> Floats:
    """Return the values by row, variable and linear predictor, as means over all the walkers."""
    n_walkers, k = walkers.turns.shape
    values = []
    for at in _batches(n_rows, 2 * n_walkers * k * k):
        every_walker = np.tile(np.arange(n_walkers), len(at))
        steps = walked(component, rows, np.repeat(at, n_walkers), walkers, every_walker)
        values.append(steps.reshape(len(at), n_walkers, k, -1).mean(axis=1))
    return np.concatenate(values) - walkers.centres


def walked(
    component: Component, rows: Inputs, ends: Indices, walkers: Walkers, starts: Indices
) -> Floats:
    """Return the change in f that each variable makes, by walk, variable and linear predictor.

    Walk i goes from the walker at `starts[i]` to the row at `ends[i]`. Its changes are the means of
    those in the walker's order and in the reverse.
    """
    k = len(component.variables)
    changes = []
    for at in _batches(len(ends), 2 * k * k):
        forwards = walkers.turns[starts[at]]
        turns = np.stack([forwards, k - 1 - forwards], axis=1)  # by walk, direction and variable
        mixed = {}
        for j, variable in enumerate(component.variables):
            has_changed = turns[:, :, j, None] < np.arange(k + 1)  # by walk, direction and step
            for key in component.reading.keys[variable]:
                end = rows[key][ends[at], None, None]
                start = walkers.inputs[key][starts[at], None, None]
                # An input of several columns, such as a spline basis, has one more axis.
                is_end = has_changed if end.ndim == 3 else has_changed[..., None]
                mixed[key] = np.where(is_end, end, start).reshape(-1, *end.shape[3:])
        outputs = component(mixed, len(at) * 2 * (k + 1)).reshape(len(at), 2, k + 1, -1)
        by_variable = np.take_along_axis(np.diff(outputs, axis=2), turns[..., None], axis=2)
        changes.append(by_variable.mean(axis=1))
    return np.concatenate(changes)


def _batches(count: int, entries_each: int) -> Iterator[Indices]:
    size = max(_ENTRIES_AT_ONCE // entries_each, 1)
    for start in range(0, count, size):
        yield np.arange(start, min(start + size, count))
