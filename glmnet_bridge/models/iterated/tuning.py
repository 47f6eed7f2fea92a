"""Chooses the penalty by held-out deviance, with the GLM itself among the candidates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.models.iterated.descent import Descent, Rule
from glmnet_bridge.models.iterated.inputs import ScaledRows, fold_of
from glmnet_bridge.models.iterated.losses import Loss
from glmnet_bridge.models.iterated.network import Network
from glmnet_bridge.models.iterated.task import Task
from glmnet_bridge.solvers.control import Control

T = TypeVar("T")
R = TypeVar("R")

N_FOLDS = 5
_RIDGES = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0)
_CHARGES = (1.0, 2.0, 3.0, 5.0)
_AMPLE_ROWS_FOR_EACH_WEIGHT, _CHARGE_IF_AMPLE = 50, 2.0
_AFFORDABLE_FOLDS = 3e8  # products in one information matrix
_SHORT_FIT = 2e9  # the same
_CLEAR_ERRORS, _LEAST_GAIN = 1.645, 1e-3


class Candidate(NamedTuple):
    """A rule's mean held-out deviance, and the standard error of its difference from the first."""

    kind: str
    strength: float
    deviance: float
    std_error: float


class Choice(NamedTuple):
    """The rules to follow, of which there are none if the GLM is best, and how they were found."""

    rules: tuple[Rule, ...]
    n_folds: int = 0
    candidates: tuple[Candidate, ...] = ()


def for_all(task: Task, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Share whole fits among the threads if they are short. Long ones share their rows."""
    short = task.data.n_rows <= 10_000 and task.data.n_rows * task.gram_cost < _SHORT_FIT
    return list((parallel_map if short else map)(work, items))


def choose(task: Task, control: Control, seed: int, with_evidence: bool) -> Choice:
    """Choose the rules. The marginal likelihood is trusted alone only where rows are ample."""
    if with_evidence and _informative_rows(task) >= _AMPLE_ROWS_FOR_EACH_WEIGHT * task.n_params:
        return Choice((Rule("evidence", _CHARGE_IF_AMPLE),))
    noise = task.plain_ridge()
    paths = [[Rule("ridge", noise * ridge) for ridge in _RIDGES]]
    if with_evidence:
        paths.append([Rule("evidence", charge) for charge in _CHARGES])
    affordable = task.data.n_rows * task.gram_cost < _AFFORDABLE_FOLDS or task.data.n_rows < 2_000
    folds = range(min(N_FOLDS, int(task.totals.nobs)) if affordable else 1)
    moments = sum(for_all(task, lambda k: _try_fold(task, control, paths, k, seed), folds))
    rules = [Rule("none", math.inf), *(rule for path in paths for rule in path)]
    candidates = _candidates(rules, np.asarray(moments))
    best = rules[_best(candidates)]
    followed = [tuple(path[: path.index(best) + 1]) for path in paths if best in path]
    return Choice(followed[0] if followed else (), len(folds), candidates)


def _informative_rows(task: Task) -> float:
    """Count the observations, of which a rare outcome leaves few that say anything."""
    tables = task.data.gather(_commonest)
    return min(task.totals.nobs, 2 * (task.totals.nobs - sum(tables)))


def _commonest(part: ScaledRows) -> float:
    _, which = np.unique(part.y, return_inverse=True)
    return float(np.bincount(which, part.frequencies).max(initial=0))


def _try_fold(
    task: Task, control: Control, paths: list[list[Rule]], fold: int, seed: int
) -> Floats:
    held_out = task.data.apply(fold_of, fold, N_FOLDS, seed, True)
    task = task.on(task.data.apply(fold_of, fold, N_FOLDS, seed, False))
    lows, highs = zip(*task.data.gather(_input_range), strict=True)
    held_out = held_out.apply(_within_reach, np.min(lows, axis=0), np.max(highs, axis=0))
    glm = task.refit_glm_part(task.network.params)
    # The descents start from the GLM of all the rows, since a fold of them may be separated.
    fits = [glm]
    for path in paths:
        fits += Descent(task, control, task.random_start((seed, 1, fold))).follow(path)
    return held_out.total(
        _paired_moments, [replace(task.network, params=p) for p in fits], task.loss
    )


def _input_range(part: ScaledRows) -> tuple[Floats, Floats]:
    return part.inputs.min(axis=0, initial=np.inf), part.inputs.max(axis=0, initial=-np.inf)


def _within_reach(part: ScaledRows, low: Floats, high: Floats) -> ScaledRows:
    """Drop rows far outside the training rows: one wild guess would drown every comparison."""
    near = np.abs(part.inputs - (low + high) / 2) <= high - low
    return part.take(np.flatnonzero(near.all(axis=1)))


def _paired_moments(part: ScaledRows, networks: list[Network], loss: Loss) -> Floats:
    """Sum each network's count, deviance, and squared excess over the first network's."""
    counts = part.frequencies_or_ones()
    with np.errstate(over="ignore", invalid="ignore"):
        etas = [each.on_inputs(part.inputs, part.offset) for each in networks]
        deviances = np.array([loss.terms(part.y, eta, part.weights)[0] for eta in etas])
        squares = (deviances - deviances[0]) ** 2 @ (1 / counts)
    return np.array([np.full(len(networks), counts.sum()), deviances.sum(axis=1), squares])


def _candidates(rules: list[Rule], moments: Floats) -> tuple[Candidate, ...]:
    counts, sums, squares = moments
    with np.errstate(over="ignore", invalid="ignore"):
        means = np.where(np.isnan(sums), np.inf, sums / counts)
        errors = np.sqrt(np.maximum(squares / counts - (means - means[0]) ** 2, 0) / counts)
    return tuple(
        Candidate(*rule, float(mean), float(error))
        for rule, mean, error in zip(rules, means, errors, strict=True)
    )


def _best(candidates: tuple[Candidate, ...]) -> int:
    """Return the lowest of those that beat the first by more than chance would."""
    first = candidates[0].deviance
    clear = [
        number
        for number, (_, _, deviance, error) in enumerate(candidates)
        if deviance + (_CLEAR_ERRORS * error if first < math.inf else 0) < (1 - _LEAST_GAIN) * first
    ]
    return min(clear, key=lambda number: candidates[number].deviance, default=0)
