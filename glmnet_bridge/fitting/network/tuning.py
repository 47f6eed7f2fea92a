"""Chooses a network's penalty by held-out deviance, with the GLM itself among the candidates.

Take the independent units i (rows, clusters or matched sets), each with nᵢ observations and the
held-out deviance dᵢ(a) under candidate a. The candidates are compared in pairs, on the same units:

    mean(a) = Σ dᵢ(a) / Σ nᵢ,    eᵢ(a) = dᵢ(a) - nᵢ mean(a),
    SE(mean(a) - mean(b)) = √(Σ (eᵢ(a) - eᵢ(b))²) / Σ nᵢ.

These need only the sums and cross-products of (nᵢ, dᵢ(1), dᵢ(2), ...), the *moments*, which add up
over folds and Dask partitions. A network is chosen only if it beats the GLM by a one-sided 5% test.

A candidate is a `Rule` for setting the penalties: one fixed ridge, or MacKay's evidence update with
a multiplier m, where m > 1 penalises more than the marginal likelihood would (see `descent`).
Costly fits hold out just one fold. With ample rows the evidence is used without cross-validation.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from glmnet_bridge._typing import Floats
from glmnet_bridge.errors import DataWarning, warn
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.folds import Folds, fold_of
from glmnet_bridge.fitting.held_out import HeldOut
from glmnet_bridge.fitting.network.descent import NetworkDescent, Rule
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.linalg.threads import parallel_map
from glmnet_bridge.predictors.inputs import ScaledRows, kept_if_small
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.control import Control

T = TypeVar("T")
R = TypeVar("R")
#: Trains the networks to be compared, given the task without a fold and that fold's number.
FoldFits = Callable[[Task, int], list[Network]]

N_FOLDS = 5
_RIDGE_MULTIPLES = (0.03, 0.3, 1.0, 3.0, 10.0, 30.0)  # of the plain ridge
_MULTIPLIERS = (1.0, 2.0, 3.0, 5.0)  # m
_AMPLE_ROWS_FOR_EACH_WEIGHT = 50
_MULTIPLIER_IF_AMPLE = 2.0
# Two limits on the multiplications in one information matrix.
_AFFORDABLE_FOLDS = 3e8
_SHORT_FIT = 2e9
CRITICAL_Z = 1.645  # for a one-sided test at 5%
_LEAST_GAIN = 1e-3  # the share of the GLM's deviance that a network must also gain
# The lowest of many close scores is mostly luck, and would change with the seed. So one rule
# stands unless another beats it by this many standard errors.
_DEFAULT_RULE = Rule("evidence", 3.0)
_Z_TO_REPLACE_DEFAULT = 2.0


class Candidate(NamedTuple):
    """A rule's mean held-out deviance, and the standard error of its difference from the first."""

    kind: str
    strength: float
    deviance: float
    std_error: float


class PenaltyChoice(NamedTuple):
    """The rules to train under in turn, ending with the best, and the comparison that chose it.

    Each fit starts from the one before. There are no rules if the GLM is best. `held_out` has the
    best candidate's predictions, unless the rows are partitioned.
    """

    rules: tuple[Rule, ...]
    n_folds: int = 0
    candidates: tuple[Candidate, ...] = ()
    held_out: HeldOut | None = None


class _Fold(NamedTuple):
    """Some held-out `rows`, the `networks` trained without them, and their deviances' `moments`."""

    rows: Dataset
    networks: list[Network]
    moments: Floats


def map_fits(task: Task, work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return the result of `work` on each item.

    Short fits get a thread each. Long ones run in turn, and share their rows among the threads.
    """
    short = task.data.n_rows <= 10_000 and task.data.n_rows * task.gram_cost < _SHORT_FIT
    return list((parallel_map if short else map)(work, items))


def choose(task: Task, control: Control, seed: int, with_evidence: bool) -> PenaltyChoice:
    """Return the rules to follow. Only with ample rows is the evidence trusted unchecked."""
    folds = _folds(task, seed)
    if (
        with_evidence
        and _count_informative(task, folds) >= _AMPLE_ROWS_FOR_EACH_WEIGHT * task.n_params
    ):
        return PenaltyChoice((Rule("evidence", _MULTIPLIER_IF_AMPLE),))
    if not isinstance(task.data, ScaledRows):
        warn(
            f"With {task.data.n_rows:,} rows the penalty is chosen by cross-validation, which can "
            "take 2,000 passes over a Dask frame. To be quicker, fit frame.compute() if it fits "
            "in memory, or give penalty=.",
            DataWarning,
        )
    plain = task.plain_ridge()
    # Each sequence of rules is followed by one descent, from its weakest penalty to its strongest.
    sequences = [[Rule("ridge", plain * multiple) for multiple in _RIDGE_MULTIPLES]]
    if with_evidence:
        sequences.append([Rule("evidence", multiplier) for multiplier in _MULTIPLIERS])

    def fit_all(training_task: Task, fold: int) -> list[Network]:
        # The descents start from the GLM of all the rows, since a fold of them may be separated.
        fits = [training_task.refit_glm_part(training_task.network.params)]
        for sequence in sequences:
            start = training_task.random_start((seed, 1, fold))
            fits += NetworkDescent(training_task, control, start).follow(sequence)
        return [replace(training_task.network, params=params) for params in fits]

    rules = [Rule("none", math.inf), *(rule for sequence in sequences for rule in sequence)]
    tried, means, std_errors = _cross_validate(task, folds, fit_all)
    candidates = tuple(
        Candidate(rule.kind, rule.strength, float(mean), float(std_error))
        for rule, mean, std_error in zip(rules, means, std_errors[0], strict=True)
    )
    default = rules.index(_DEFAULT_RULE) if with_evidence else None
    to_beat = task.deviance_to_beat(means[0], _LEAST_GAIN)
    best = rules[_best_candidate(means, std_errors, to_beat, default)]
    choice = PenaltyChoice((), len(tried), candidates, _held_out(tried, rules.index(best)))
    for sequence in sequences:
        if best in sequence:  # the final fit must reach it by the same route
            return choice._replace(rules=tuple(sequence[: sequence.index(best) + 1]))
    return choice


def _held_out(folds: list[_Fold], candidate: int) -> HeldOut | None:
    parts = [fold.rows for fold in folds if isinstance(fold.rows, ScaledRows)]
    if not any(part.n_rows for part in parts):
        return None
    networks = [fold.networks[candidate] for fold in folds]
    return HeldOut.of(parts, list(map(Network.on_rows, networks, parts)))


def second_is_better(task: Task, seed: int, fit_both: FoldFits) -> bool:
    """Return whether the second of two networks clearly beats the first on held-out rows."""
    _, means, std_errors = _cross_validate(task, _folds(task, seed), fit_both)
    to_beat = task.deviance_to_beat(means[0], _LEAST_GAIN)
    return _best_candidate(means, std_errors, to_beat, default=None) == 1


def is_cheap(task: Task) -> bool:
    """Return whether training without each fold in turn takes little time."""
    return task.data.n_rows * task.gram_cost < _AFFORDABLE_FOLDS


def _folds(task: Task, seed: int) -> Folds:
    return Folds.over(task.data, min(N_FOLDS, int(task.totals.nobs)), seed)


def _cross_validate(task: Task, folds: Folds, fit: FoldFits) -> tuple[list[_Fold], Floats, Floats]:
    """Return the folds used, the mean deviances, and each difference's standard error."""
    affords_all = is_cheap(task) or task.data.n_rows < 2_000
    n_folds = folds.n_folds if affords_all else 1
    tried = map_fits(task, lambda fold: _try_fold(task, fit, folds, fold), range(n_folds))
    means, std_errors = _means_and_errors(np.sum([fold.moments for fold in tried], axis=0))
    return tried, means, std_errors


def _count_informative(task: Task, folds: Folds) -> float:
    """Return an effective sample size: the number of independent units, or 2 × events if fewer.

    An event is any response but the commonest. So a balanced binary response counts in full.
    """
    n_units = task.totals.nobs if folds.of_clusters is None else len(folds.of_clusters)
    n_events = task.totals.nobs - task.data.total(_count_commonest_response)
    return min(n_units, 2 * n_events)


def _count_commonest_response(part: ScaledRows) -> float:
    _, codes = np.unique(part.y, return_inverse=True)
    return float(np.bincount(codes, part.frequencies).max(initial=0))


def _try_fold(task: Task, fit: FoldFits, folds: Folds, fold: int) -> _Fold:
    """Train the networks without a fold, and score them on it."""
    held_out = task.data.apply(fold_of, folds, fold, True)
    training = task.data.apply(fold_of, folds, fold, False)
    training_task = task.on(kept_if_small(training, task.network.scaling))
    lows, highs = zip(*training_task.data.gather(_input_range), strict=True)
    held_out = held_out.apply(_near_training_range, np.min(lows, axis=0), np.max(highs, axis=0))
    networks = fit(training_task, fold)
    if folds.of_clusters is None:
        return _Fold(held_out, networks, held_out.total(_moments_of_rows, networks, task.family))
    n_clusters = len(folds.of_clusters)
    sums = held_out.total(_cluster_sums, networks, task.family, n_clusters)
    moments = _moments(sizes=sums[0], deviances=sums[1:], copies=np.ones(n_clusters))
    return _Fold(held_out, networks, moments)


def _input_range(part: ScaledRows) -> tuple[Floats, Floats]:
    return part.inputs.min(axis=0, initial=np.inf), part.inputs.max(axis=0, initial=-np.inf)


def _near_training_range(part: ScaledRows, low: Floats, high: Floats) -> ScaledRows:
    """Return the rows whose inputs are at most half the training range outside that range.

    The deviance of a single far extrapolation could otherwise decide the whole comparison.
    """
    near = np.abs(part.inputs - (low + high) / 2) <= high - low
    return part.take_whole_sets(np.asarray(near.all(axis=1)))


def _deviances(part: ScaledRows, networks: list[Network], family: Family) -> Floats:
    """Return the deviance of each network (down) on each row (across)."""
    likelihood = family.joint_likelihood
    with np.errstate(over="ignore", invalid="ignore"):
        etas = [network.on_rows(part) for network in networks]
        return np.array(
            [likelihood.evaluate(eta, part.response, Curvature.NONE).deviance for eta in etas]
        )


def _moments_of_rows(part: ScaledRows, networks: list[Network], family: Family) -> Floats:
    counts = part.frequencies_or_ones()
    return _moments(counts, _deviances(part, networks, family), counts)


def _cluster_sums(
    part: ScaledRows, networks: list[Network], family: Family, n_clusters: int
) -> Floats:
    """Return each cluster's or set's number of observations, then each network's deviance there."""
    assert part.units is not None
    rows = part.frequencies_or_ones(), *_deviances(part, networks, family)
    return np.array([np.bincount(part.units, row, n_clusters) for row in rows], np.float64)


def _moments(sizes: Floats, deviances: Floats, copies: Floats) -> Floats:
    """Return the cross-products of the sizes and the deviances, and a last row of their sums.

    Each column is the total of `copies` identical units, with `sizes` observations in all. A row of
    frequency weight f is f such units, and a cluster is one.
    """
    values = np.vstack([sizes, deviances])
    with np.errstate(over="ignore", invalid="ignore"):
        return np.vstack([values / copies @ values.T, values.sum(axis=1)])


def _means_and_errors(moments: Floats) -> tuple[Floats, Floats]:
    """Return each network's mean deviance, and the standard error of each pair's difference."""
    products = moments[:-1]
    nobs = moments[-1, 0]
    totals = moments[-1, 1:]
    with np.errstate(all="ignore"):  # if no held-out row was kept, NaN leaves the GLM chosen
        means = np.where(np.isnan(totals), np.inf, totals / nobs)
        # Σ e(a) e(b), expanded in the products of sizes and deviances
        cross_terms = np.outer(means, products[0, 1:])
        centred = (
            products[1:, 1:] - cross_terms - cross_terms.T + products[0, 0] * np.outer(means, means)
        )
        squared_differences = np.add.outer(centred.diagonal(), centred.diagonal()) - 2 * centred
        return means, np.sqrt(np.maximum(squared_differences, 0)) / nobs


def _best_candidate(means: Floats, std_errors: Floats, to_beat: float, default: int | None) -> int:
    """Return the index of the best candidate that clearly beats the first, or 0 if none does.

    If the `default` candidate is among those, only a clearly better one replaces it.
    """
    margins = CRITICAL_Z * std_errors[0] if means[0] < math.inf else 0
    beats_first = means + margins < to_beat
    lowest = int(np.argmin(np.where(beats_first, means, np.inf)))
    if default is None or not beats_first[default]:
        return lowest
    margin = _Z_TO_REPLACE_DEFAULT * std_errors[default, lowest]
    return lowest if means[lowest] + margin < means[default] else default
