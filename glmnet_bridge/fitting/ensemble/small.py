"""An ensemble's small network, with a penalty for each term that is learnt by the evidence.

A Gauss-Newton step costs the square of the number of weights, and a factor adds a weight for each
level and unit. So the hidden units do not read a factor of many levels. Its interactions are left
to the encoded network, and its effects are backfitted: twice, the shrunken GLM estimates them given
the hidden units, and then the other weights are trained given them.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.fitting.ensemble.linear import ShrunkGLM, original_coefs
from glmnet_bridge.fitting.network.descent import NetworkDescent, Rule
from glmnet_bridge.fitting.network.task import Task
from glmnet_bridge.predictors.inputs import ScaledRows
from glmnet_bridge.predictors.network import Network
from glmnet_bridge.solvers.control import Control

_MOST_COLUMNS_READ = 8  # of one factor
_FIRST_PASS = Rule("ridge", 1.0)
_EVIDENCE = Rule("evidence", 2.0)


def inputs_read(task: Task, factors: tuple[Indices, ...]) -> Mask:
    """Mark the inputs that the hidden units read. `factors` holds each factor's columns."""
    wide = [columns for columns in factors if len(columns) > _MOST_COLUMNS_READ]
    return ~np.isin(task.network.scaling.columns, np.concatenate([[], *wide]))


def train_small(task: Task, is_read: Mask, glm: ShrunkGLM, seed: tuple[int, ...]) -> Network:
    """Return the trained network, on all the task's inputs."""
    network = task.network
    if is_read.all():
        descent = NetworkDescent(task, Control(), task.random_start(seed))
        return replace(network, params=descent.follow([_EVIDENCE])[0])

    direct = network.positions["direct"]["weights"]
    is_trained = np.ones(task.n_params, bool)
    is_trained[network.positions["hidden_1"]["weights"][:, ~is_read]] = False
    is_trained[direct[:, ~is_read]] = False

    narrow = _narrowed(task, is_read, is_trained)
    params = np.zeros(task.n_params)
    weights = narrow.random_start(seed)
    for rule in (_FIRST_PASS, _EVIDENCE):
        params[is_trained] = weights
        params[direct[:, ~is_read]] = _refitted_direct_path(task, glm, params)[:, ~is_read]
        offset = _part_of_eta(task, np.where(is_trained, 0, params))
        assert isinstance(narrow.data, ScaledRows)
        narrow = replace(narrow, data=replace(narrow.data, offset=offset))
        (weights,) = NetworkDescent(narrow, Control(), weights).follow([rule])
    params[is_trained] = weights
    return replace(network, params=params)


def _part_of_eta(task: Task, params: Floats) -> Floats:
    """Return the rows' offset, plus what these weights add to the network's level."""
    assert isinstance(task.data, ScaledRows)
    level = np.zeros_like(task.network.level)
    return replace(task.network, level=level, params=params).on_rows(task.data)


def _refitted_direct_path(task: Task, glm: ShrunkGLM, params: Floats) -> Floats:
    """Return the direct path's weights, from the shrunken GLM offset by the hidden units."""
    rows = task.data
    assert isinstance(rows, ScaledRows)
    network = task.network
    of_hidden_units = np.where(task.groups < 0, 0, params)
    refit = glm.refit(replace(rows, offset=_part_of_eta(task, of_hidden_units)), task.family)
    coefs = original_coefs(refit, rows.design.owners)[network.scaling.columns]
    return (network.scaling.spread[:, None] * coefs @ np.linalg.pinv(network.gain)).T


def _narrowed(task: Task, is_read: Mask, is_trained: Mask) -> Task:
    """Return the task on the inputs that are read, and the weights that are trained."""
    rows = task.data
    assert isinstance(rows, ScaledRows)
    network = task.network
    scaling = network.scaling
    # Training reads the inputs from the rows, so the scaling's basis need not be narrowed.
    narrow = replace(
        network,
        scaling=replace(scaling, centre=scaling.centre[is_read], spread=scaling.spread[is_read]),
        params=network.params[is_trained],
        owners=None if network.owners is None else network.owners[is_read],
    )
    return replace(
        task,
        data=replace(rows, inputs=rows.inputs[:, is_read]),
        network=narrow,
        fixed_ridge=task.fixed_ridge[is_trained],
        groups=task.groups[is_trained],
        input_signs=None if task.input_signs is None else task.input_signs[is_read],
    )
