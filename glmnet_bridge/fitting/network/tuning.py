"""Chooses the penalty by held-out deviance, with the GLM itself among the candidates."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.families.base import Curvature, Family
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.network.descent import Descent, Rule
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.predictors.inputs import ScaledRows, kept_if_small
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.control import Control

T = TypeVar("T")
R = TypeVar("R")
#: Trains the networks to be compared, given the task without a fold and that fold's number.
FoldFits = Callable[[Task, int], list[Network]]

N_FOLDS = 5
_RIDGES = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0)
_MULTIPLIERS = (1.0, 2.0, 3.0, 5.0)
_AMPLE_ROWS_FOR_EACH_WEIGHT, _MULTIPLIER_IF_AMPLE = 50, 2.0
_AFFORDABLE_FOLDS = 3e8  # products in one information matrix
_SHORT_FIT = 2e9  # the same
CLEAR_ERRORS, _LEAST_GAIN = 1.645, 1e-3
# The lowest of many close scores is mostly luck, and would change with the seed. So one rule
# stands unless another beats it by this many standard errors.
_USUAL, _ERRORS_TO_UNSEAT = Rule("evidence", 3.0), 2.0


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
    folds = _folds(task, seed)
    if with_evidence and _informative(task, folds) >= _AMPLE_ROWS_FOR_EACH_WEIGHT * task.n_params:
        return Choice((Rule("evidence", _MULTIPLIER_IF_AMPLE),))
    if not isinstance(task.data, ScaledRows):
        warn(
            f"With {task.data.n_rows:,} rows the penalty is chosen by cross-validation, which can "
            "take 2,000 passes over a Dask frame. To be quicker, fit frame.compute() if it fits "
            "in memory, or give penalty=.",
            DataWarning,
        )
    plain = task.plain_ridge()
    paths = [[Rule("ridge", plain * ridge) for ridge in _RIDGES]]
    if with_evidence:
        paths.append([Rule("evidence", each) for each in _MULTIPLIERS])

    def fit_all(rest: Task, fold: int) -> list[Network]:
        # The descents start from the GLM of all the rows, since a fold of them may be separated.
        fits = [rest.refit_glm_part(rest.network.params)]
        for path in paths:
            fits += Descent(rest, control, rest.random_start((seed, 1, fold))).follow(path)
        return [replace(rest.network, params=params) for params in fits]

    rules = [Rule("none", math.inf), *(rule for path in paths for rule in path)]
    n_tried, means, errors = _cross_validate(task, folds, fit_all)
    candidates = tuple(
        Candidate(*rule, float(mean), float(error))
        for rule, mean, error in zip(rules, means, errors[0], strict=True)
    )
    usual = rules.index(_USUAL) if with_evidence else None
    best = rules[_best(means, errors, task.lowered(means[0], _LEAST_GAIN), usual)]
    followed = [tuple(path[: path.index(best) + 1]) for path in paths if best in path]
    return Choice(followed[0] if followed else (), n_tried, candidates)


def second_is_better(task: Task, seed: int, fit_both: FoldFits) -> bool:
    """Say whether the second of two networks clearly beats the first on held-out rows."""
    _, means, errors = _cross_validate(task, _folds(task, seed), fit_both)
    return _best(means, errors, task.lowered(means[0], _LEAST_GAIN), None) == 1


def is_cheap(task: Task) -> bool:
    """Say whether training without each fold in turn takes little time."""
    return task.data.n_rows * task.gram_cost < _AFFORDABLE_FOLDS


def _folds(task: Task, seed: int) -> Folds:
    return Folds.over(task.data, min(N_FOLDS, int(task.totals.nobs)), seed)


def _cross_validate(task: Task, folds: Folds, fit: FoldFits) -> tuple[int, Floats, Floats]:
    """Return how many folds were affordable, the mean deviances, and their differences' errors."""
    affordable = is_cheap(task) or task.data.n_rows < 2_000
    tried = range(folds.n_folds if affordable else 1)
    scored = for_all(task, lambda fold: _try_fold(task, fit, folds, fold), tried)
    return len(tried), *_means_and_errors(np.sum(scored, axis=0))


def _informative(task: Task, folds: Folds) -> float:
    """Count the independent observations, of which a rare outcome leaves few that say anything."""
    units = task.totals.nobs if folds.of_clusters is None else len(folds.of_clusters)
    return min(units, 2 * (task.totals.nobs - task.data.total(_commonest)))


def _commonest(part: ScaledRows) -> float:
    _, which = np.unique(part.y, return_inverse=True)
    return float(np.bincount(which, part.frequencies).max(initial=0))


def _try_fold(task: Task, fit: FoldFits, folds: Folds, fold: int) -> Floats:
    held_out = task.data.apply(fold_of, folds, fold, True)
    task = task.on(
        kept_if_small(task.data.apply(fold_of, folds, fold, False), task.network.scaling)
    )
    lows, highs = zip(*task.data.gather(_input_range), strict=True)
    held_out = held_out.apply(_within_reach, np.min(lows, axis=0), np.max(highs, axis=0))
    networks = fit(task, fold)
    if folds.of_clusters is None:
        return held_out.total(_moments_of_rows, networks, task.family)
    sums = held_out.total(_cluster_sums, networks, task.family, len(folds.of_clusters))
    return _moments(sums[0], sums[1:], np.ones(len(folds.of_clusters)))


def _input_range(part: ScaledRows) -> tuple[Floats, Floats]:
    return part.inputs.min(axis=0, initial=np.inf), part.inputs.max(axis=0, initial=-np.inf)


def _within_reach(part: ScaledRows, low: Floats, high: Floats) -> ScaledRows:
    """Drop rows far outside the training rows: one wild guess would drown every comparison."""
    near = np.abs(part.inputs - (low + high) / 2) <= high - low
    return part.take_whole_sets(np.asarray(near.all(axis=1)))


def _deviances(part: ScaledRows, networks: list[Network], family: Family) -> Floats:
    likelihood = family.joint_likelihood
    with np.errstate(over="ignore", invalid="ignore"):
        etas = [each.on_rows(part) for each in networks]
        rows = (likelihood.evaluate(eta, part.response, Curvature.NONE) for eta in etas)
        return np.array([each.deviance for each in rows])


def _moments_of_rows(part: ScaledRows, networks: list[Network], family: Family) -> Floats:
    counts = part.frequencies_or_ones()
    return _moments(counts, _deviances(part, networks, family), counts)


def _cluster_sums(part: ScaledRows, networks: list[Network], family: Family, count: int) -> Floats:
    """Add up the observations in each cluster or set, and then each network's deviance there."""
    assert part.units is not None
    rows = part.frequencies_or_ones(), *_deviances(part, networks, family)
    return np.array([np.bincount(part.units, row, count) for row in rows], np.float64)


def _moments(sizes: Floats, deviances: Floats, copies: Floats) -> Floats:
    """Return the cross-products of the sizes and the deviances, and a last row of their sums.

    Each column sums `copies` independent units, which hold `sizes` observations in all.
    """
    values = np.vstack([sizes, deviances])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.vstack([values / copies @ values.T, values.sum(axis=1)])


def _means_and_errors(moments: Floats) -> tuple[Floats, Floats]:
    """Return each network's mean deviance, and the standard error of each pair's difference."""
    products, count, sums = moments[:-1], moments[-1, 0], moments[-1, 1:]
    with np.errstate(all="ignore"):  # with no held-out row within reach, NaN leaves the GLM chosen
        means = np.where(np.isnan(sums), np.inf, sums / count)
        mixed = np.outer(means, products[0, 1:])
        centred = products[1:, 1:] - mixed - mixed.T + products[0, 0] * np.outer(means, means)
        squares = np.add.outer(centred.diagonal(), centred.diagonal()) - 2 * centred
        return means, np.sqrt(np.maximum(squares, 0)) / count


def _best(means: Floats, errors: Floats, to_beat: float, usual: int | None) -> int:
    """Choose among those that beat the first by more than chance would."""
    margins = CLEAR_ERRORS * errors[0] if means[0] < math.inf else 0
    clear = means + margins < to_beat
    lowest = int(np.argmin(np.where(clear, means, np.inf)))
    if usual is None or not clear[usual]:
        return lowest
    unseated = means[lowest] + _ERRORS_TO_UNSEAT * errors[usual, lowest] < means[usual]
    return lowest if unseated else usual
