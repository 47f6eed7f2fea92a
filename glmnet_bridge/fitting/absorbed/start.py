"""The first step of a fit with absorbed effects, which also finds the columns that are aliased."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families import Family, Gaussian
from glmnet_bridge.families.base import Totals
from glmnet_bridge.families.exponential import ExponentialFamily
from glmnet_bridge.fitting.mixed.blocks import stacked_pattern
from glmnet_bridge.fitting.mixed.modes import Absorption, Modes, System
from glmnet_bridge.fitting.mixed.stacking import stacked_offset
from glmnet_bridge.fitting.objective import Dispersion
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.cholesky import Cholesky
from glmnet_bridge.linalg.crossed import Pattern
from glmnet_bridge.linalg.observations import Observations

_ROUGH, _EXACT = Absorption(0.03, 0.03, True), Absorption(0.03, 1e-12, False)
_STEPS = Absorption(1e-3, 0.1, True)
# What the effects leave of a column's sum of squares, and what earlier columns leave of that.
_ABSORBED, _ALIASED = 1e-17, 1e-12
_DOUBTFUL = 0.01


class Start(NamedTuple):
    """A point, and the objective in the columns `kept`, less the effects times their `slopes`.

    Each of the `dependencies` is multiples of all the columns and effects that add up to zero.
    `sizes` are the kept columns' weighted sums of squares.
    """

    objective: Modes
    params: Floats
    kept: Indices
    slopes: Floats
    dependencies: Floats
    sizes: Floats
    is_exact: bool


def start_of(
    rows: Observations, family: Family, dense: Floats, pattern: Pattern, exact: bool
) -> Start:
    """Take a step of IRLS from means near the responses. Unless `exact`, aliasing may be missed."""
    if not isinstance(family, ExponentialFamily):
        return _level_start(rows, family, dense, pattern)
    totals = Totals.of(rows, family)
    offset = np.zeros(rows.n_rows) if rows.offset is None else rows.offset
    level, (low, high) = float(family.starting_eta(totals)[0]), family.eta_range
    eta = family.link((rows.y + family.typical_mean(totals)) / 2)
    eta = np.where((eta > low) & (eta < high), eta, level)
    scale = _solver_scale(family, totals, rows.n_rows)
    given = rows, family, scale, offset, dense, np.zeros(dense.shape[1])
    whole = Modes(*given, pattern, np.ones(pattern.slots.shape), _EXACT if exact else _ROUGH)
    _, score, weights = whole.terms(eta, Curvature.EXPECTED)
    system, sizes = System(whole, weights), np.einsum("i,ij,ij->j", weights, dense, dense)
    border = system.border
    if not exact and is_doubtful(border.matrix, sizes):
        return start_of(rows, family, dense, pattern, True)
    is_kept, combinations = _independent(
        border.matrix, np.maximum(_ABSORBED * sizes, _ALIASED * border.matrix.diagonal())
    )
    scales = np.sqrt(combinations**2 @ sizes / weights.sum())
    combinations /= np.where(scales > 0, scales, 1)[:, None]
    dependencies = np.hstack([combinations, -combinations @ border.slopes.T])
    columns = border.residuals if is_kept.all() else border.residuals[:, is_kept]
    objective = replace(whole, dense=columns, penalty=whole.penalty[is_kept], absorption=_STEPS)
    flat = np.zeros(is_kept.sum() + pattern.edges[-1])
    flat[is_kept.sum() :][: pattern.n_first] = level - np.average(offset, weights=weights)
    moments = objective.pull_back(weights * (eta - offset) + score)
    coefs, effects = np.split(moments, [is_kept.sum()])
    coefs = Cholesky(border.matrix[np.ix_(is_kept, is_kept)]).solve(coefs)
    for params in (np.r_[coefs, system.solve_grouped(effects)], flat):
        terms = objective.terms(offset + objective.times(params), Curvature.NONE)
        if math.isfinite(terms.deviance.sum()):
            kept = np.flatnonzero(is_kept)
            parts = border.slopes[:, kept], dependencies, sizes[kept]
            return Start(objective, params, kept, *parts, exact)
    raise DataError(
        f"No start gives every row a mean that the {family.name} family allows under the "
        f"{family.link.name} link. Check the offset, or choose another link."
    )


def _level_start(rows: Observations, family: Family, dense: Floats, pattern: Pattern) -> Start:
    """Give all rows the same linear predictors. Least squares tells which columns are aliased."""
    plain = replace(rows, y=np.zeros(rows.n_rows), offset=None)
    found, totals = start_of(plain, Gaussian(), dense, pattern, True), Totals.of(rows, family)
    columns = block_diag(*[found.objective.dense] * (depth := len(family.free_predictors)))
    stacked, offset = stacked_pattern(pattern, depth), stacked_offset(rows, family)
    scale = _solver_scale(family, totals, rows.n_rows)
    given = rows, family, scale, np.zeros(len(columns)) + offset, columns
    zeros, ones = np.zeros(columns.shape[1]), np.ones(stacked.slots.shape)
    effects = np.zeros(stacked.edges[-1])
    effects[: stacked.n_first] = np.repeat(
        family.starting_eta(totals)[family.free_predictors], pattern.n_first
    )
    objective = Modes(*given, zeros, stacked, ones, Absorption(1e-3, 1e-3, False))
    return found._replace(objective=objective, params=np.r_[zeros, effects])


def _solver_scale(family: Family, totals: Totals, n_rows: int) -> Dispersion:
    """Measure steps by the deviance of a row, where that is more than the family's dispersion.

    The effects' equations are singular, and conjugate gradients diverge once the score is mere
    rounding. That is in proportion to the deviance, whatever the scale of the counts or weights.
    """
    plain = Dispersion.of(family, totals)
    return plain._replace(per_deviance=max(plain.per_deviance, 1 / n_rows))


def is_doubtful(gram: Floats, sizes: Floats, least: float = _DOUBTFUL) -> bool:
    return not _independent(gram, least * sizes)[0].all()


def _independent(gram: Floats, least: Floats) -> tuple[Mask, Floats]:
    """Mark the columns that add to earlier ones, and give the others' dependencies."""
    left, combinations, is_kept = gram.copy(), np.eye(len(gram)), np.ones(len(gram), bool)
    for j in range(len(gram)):
        is_kept[j] = left[j, j] > least[j]
        if is_kept[j]:
            multiples = left[j + 1 :, j] / left[j, j]
            left[j + 1 :] -= np.outer(multiples, left[j])
            combinations[j + 1 :] -= np.outer(multiples, combinations[j])
    return is_kept, combinations[~is_kept]
