"""The whole of a network's fit: choose the penalty, train from several starts, keep the best."""

import math
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from glmnet_bridge._typing import Floats, Indices
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family
from glmnet_bridge.fitting.boundary import has_edges
from glmnet_bridge.fitting.held_out import HeldOut
from glmnet_bridge.fitting.network.baseline import fit_baseline
from glmnet_bridge.fitting.network.batches import AMPLE_ROWS, validation_predictions
from glmnet_bridge.fitting.network.descent import History, NetworkDescent, Trained
from glmnet_bridge.fitting.network.information import (
    MOST_PARAMS_FOR_MATRICES,
    inverse_information,
    ridge_of,
)
from glmnet_bridge.fitting.network.options import STOCHASTIC, Options
from glmnet_bridge.fitting.network.restarts import choose_rules, default_method, is_screened, train
from glmnet_bridge.fitting.network.task import Task, make_task
from glmnet_bridge.fitting.network.tuning import Candidate, PenaltyChoice, map_fits
from glmnet_bridge.fitting.network.widening import grow, pilot_of
from glmnet_bridge.fitting.shape import has_free_shape, shape_likelihood, with_first_shape
from glmnet_bridge.fitting.training import Training
from glmnet_bridge.formula.monotone import Monotone
from glmnet_bridge.linalg.covariance import Covariance
from glmnet_bridge.linalg.observations import Dataset
from glmnet_bridge.linalg.threads import serial_blas
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Architecture, Network
from glmnet_bridge.solvers.objective import Status
from glmnet_bridge.solvers.progress import Progress

_RESTARTS_COMPARED = 5


@dataclass(frozen=True, eq=False)
class NetworkEstimate:
    """What training found, as plain data.

    Attributes
    ----------
    penalties : array
        One for each of `Task.groups`. They are infinite if no hidden unit was of use.
    inverse_information : Covariance or None
        Of the penalised deviance. It is None if there are too many weights to form it.
    restart_deviances : array
        Those of the networks trained from each random start.
    restart_spread : (float, float)
        The root mean square and the largest difference between two restarts' fitted means.
    screened : bool
        Whether the restarts were compared part of the way, on a sample of the rows.
    replicates : tuple of Network
        Bootstrap replicates, which if there are any give the standard errors.
    restart_params : tuple of array
        The weights that the first few restarts reached, unless they were screened.
    held_out : HeldOut or None
        Predictions for the rows that tuning or early stopping held out. A file lacks them.
    ridge : array or None
        The penalty on each weight. A file lacks it too.
    """

    network: Network
    penalties: Floats
    choice: PenaltyChoice
    inverse_information: Covariance | None
    effective_df: float
    deviance: float
    glm_deviance: float
    glm_separated: bool
    alias_probe: Floats | None
    on_boundary: bool
    method: str
    status: Status
    history: History
    restart_deviances: Floats
    restart_spread: tuple[float, float]
    screened: bool = False
    replicates: tuple[Network, ...] = ()
    restart_params: tuple[Floats, ...] = ()
    held_out: HeldOut | None = None
    ridge: Floats | None = None

    @property
    def predictor(self) -> Network:
        return self.network

    @property
    def aliased(self) -> Indices:
        return self.network.scaling.basis.aliased

    @property
    def candidates(self) -> tuple[Candidate, ...]:
        return self.choice.candidates


def estimate_network(
    training: Training, family: Family, architecture: Architecture, options: Options
) -> tuple[NetworkEstimate, Task]:
    """Train silently. Return the estimate, and its task, whose family has any shape filled in."""
    with serial_blas, Progress(options.progress, "step") as progress:
        glm = fit_baseline(training.data, training.spec, family)
        monotone = Monotone.of(training.spec, family, options.monotone)
        task = make_task(training.data, training.spec, architecture, glm, progress, monotone)
        method = _method(task, options)
        glm_deviance = glm.deviance
        options = replace(options, method=method) if method in STOCHASTIC else options
        if pilot := pilot_of(task, options, method):
            choice = choose_rules(pilot, options, "irls")
            restarts, best = grow(pilot, task, options, method, choice)
        else:
            choice = choose_rules(task, options, method)
            restarts, best = train(task, options, method, choice)
        if has_free_shape(family) and choice.rules:
            task, best = _estimate_shape(task, options, method, best)
            glm_deviance = fit_baseline(training.data, training.spec, task.family).deviance
        params = _balanced(task, method, best)
        network = replace(task.network, params=params)
        inverse, df = inverse_information(task, params, best.penalties)
        screened = is_screened(pilot or task, choice)
        held_out = None if pilot else choice.held_out  # a pilot is a smaller network
        if method in STOCHASTIC and choice.rules:
            held_out = validation_predictions(task, options, network)
        estimate = NetworkEstimate(
            network,
            best.penalties,
            choice,
            inverse,
            df,
            task.deviance(params),
            glm_deviance,
            glm.coefs is None,
            glm.alias_probe,
            bool(task.data.total(_count_on_boundary, network, task.family)),
            method,
            best.status,
            best.history,
            np.array([task.deviance(restart) for restart in restarts]),
            _spread(task, restarts),
            screened,
            restart_params=() if screened else tuple(restarts[:_RESTARTS_COMPARED]),
            held_out=held_out,
            ridge=ridge_of(task, best.penalties),
        )
    return estimate, task


def bootstrap_networks(
    training: Training,
    estimate: NetworkEstimate,
    family: Family,
    options: Options,
    count: int,
    seed: int,
) -> tuple[Network, ...]:
    """Train afresh on reweighted rows, each from its own start, under the rules already chosen."""
    asked = options
    options = replace(options, method=estimate.method)
    with serial_blas, Progress(options.progress, "replicate", count) as progress:
        glm = fit_baseline(training.data, training.spec, family)
        whole = make_task(
            training.data,
            training.spec,
            estimate.network.architecture,
            glm,
            Progress(False, "step"),
            Monotone.of(training.spec, family, options.monotone),
        )

        def replicate(number: int) -> Network:
            task = whole.on(whole.data.apply(_reweighted, (seed, number)))
            once = replace(options, seed=seed * count + number, restarts=1, progress=False)
            # Start from this replicate's own GLM, or stopping early would hide its variation.
            params = task.refit_glm_part(task.network.params)
            if estimate.choice.rules:
                task = replace(task, network=replace(task.network, params=params))
                deep = len(task.network.architecture.hidden) > 1
                if deep and (pilot := pilot_of(task, asked, estimate.method)):
                    _, best = grow(pilot, task, once, estimate.method, estimate.choice)
                else:
                    held = estimate.penalties if estimate.method == "lbfgs" else None
                    _, best = train(task, once, estimate.method, estimate.choice, held)
                params = _balanced(task, estimate.method, best)
            progress.advance()
            return replace(task.network, params=params)

        return tuple(map_fits(whole, replicate, range(count)))


def _reweighted(part: ScaledRows, seed: tuple[int, ...]) -> ScaledRows:
    """Weight each observation, set or cluster by an exponential draw: Rubin's Bayesian bootstrap.

    No row is ever left out, so a rare level cannot vanish from a replicate.
    """
    rng = np.random.default_rng(seed)
    counts = part.frequencies_or_ones()
    if part.units is None:
        draws = rng.gamma(counts) / counts
    else:  # the k-th draw is the same in every partition, however many are made
        draws = rng.exponential(size=part.units.max(initial=0) + 1)[part.units]
    return replace(part, weights=part.weights_or_ones() * draws)


def _balanced(task: Task, method: str, trained: Trained) -> Floats:
    """Solve exactly for the intercept, so that under a canonical link the totals match.

    After IRLS, whose matrices were affordable, so does the total of every column.
    """
    has_nothing_to_balance = task.family.joint_likelihood.is_relative and method != "irls"
    if trained.status is not Status.CONVERGED or has_nothing_to_balance:
        return trained.params
    return task.refit_glm_part(trained.params, slopes=method == "irls")


def _count_on_boundary(part: ScaledRows, network: Network, family: Family) -> int:
    if not has_edges(family):
        return 0
    gaps = np.abs(network.on_rows(part)[:, None] - family.eta_range)
    return int(np.count_nonzero(gaps < 1e-6 * network.gain))


def _method(task: Task, options: Options) -> str:
    if options.method == "irls" and task.n_params > MOST_PARAMS_FOR_MATRICES:
        raise ValueError(
            f"IRLS needs a matrix over all {task.n_params:,} weights, and its limit is "
            f"{MOST_PARAMS_FOR_MATRICES:,}. Pass method='lbfgs' or 'adam', or use fewer units."
        )
    if options.cov_type.startswith("HC") and task.n_params > MOST_PARAMS_FOR_MATRICES:
        raise ValueError(
            f"cov_type= needs a matrix over all {task.n_params:,} weights, and its limit is "
            f"{MOST_PARAMS_FOR_MATRICES:,}. Leave it out, and call .bootstrap()."
        )
    if options.method in STOCHASTIC and not isinstance(task.data, ScaledRows):
        raise DataError(f"method={options.method!r} needs the rows in memory. Use 'lbfgs'.")
    # Adam takes no tol, and would read maxiter as epochs.
    full_batch = options.tol is not None or options.maxiter is not None
    method = default_method(task)
    ample = task.data.n_rows >= AMPLE_ROWS
    by_adam = method == "lbfgs" and ample and isinstance(task.data, ScaledRows) and not full_batch
    return options.method or ("adam" if by_adam else method)


def _at_fit(part: ScaledRows, network: Network) -> ScaledRows:
    """Put the network's linear predictor where the offset was."""
    return replace(part, offset=network.on_rows(part))


def _estimate_shape(
    task: Task, options: Options, method: str, best: Trained
) -> tuple[Task, Trained]:
    """Alternate between the shape and the weights: the GLM's shape took the curvature for noise."""
    first = with_first_shape(task.family)
    zeros = np.zeros(task.network.scaling.basis.n_columns)
    for rounds_left in (2, 1, 0):
        fitted: Dataset = task.data.apply(_at_fit, replace(task.network, params=best.params))
        task = replace(task, family=shape_likelihood(fitted, first).maximise(zeros, first)[0])
        if method in STOCHASTIC or best.status is not Status.CONVERGED or not rounds_left:
            break
        best = NetworkDescent.resumed(task, options.control(method), best).finish()
    return task, best


def _differences(part: ScaledRows, pair: tuple[Network, Network], family: Family) -> Floats:
    etas = (network.on_rows(part) for network in pair)
    first, second = (np.c_[family.fitted_means(eta, part.response)] for eta in etas)
    gaps = np.abs(first - second).max(axis=1)
    counts = part.frequencies_or_ones()
    return np.array([counts @ gaps**2, gaps.max(initial=0)])


def _spread(task: Task, restarts: list[Floats]) -> tuple[float, float]:
    if len(restarts) < 2:
        return math.nan, math.nan
    networks = [replace(task.network, params=params) for params in restarts[:_RESTARTS_COMPARED]]
    pairs = np.array(
        [task.data.gather(_differences, p, task.family) for p in combinations(networks, 2)]
    )
    mean_square = pairs[..., 0].sum() / len(pairs) / task.totals.nobs
    return math.sqrt(mean_square), float(pairs[..., 1].max())
