"""Separation among the classes of a multinomial response.

A direction has a vector dₖ for each class k. It gives row i, of class yᵢ, the *lead*

    xᵢᵀ(d_yᵢ - dₖ)

over each *rival* class k. It separates the data if no lead is negative and some are positive. A
rival with a positive lead is ruled out: its probability tends to zero. What is left is a
multinomial in which each row chooses among fewer classes, as an offset of -∞ expresses.

The fit only suggests *suspects*: the rivals of very small probability. The candidate directions
are those that give no lead over any other rival. They form a null space, in which
`base.rising_direction` seeks a combination with no negative lead, if need be by linear programming.

Reference: Albert and Anderson (1984), On the existence of maximum likelihood estimates in logistic
regression models.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.problem import Problem, prior_gram
from glmnet_bridge.fitting.separation.base import Separation, rising_direction, ruled_out
from glmnet_bridge.likelihoods.curvature import block_matrix
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.directions import LEAST_SHIFT, displacement
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import row_chunks
from glmnet_bridge.predictors.linear import LinearPredictor

_UNLIKELY = 1e-4  # a rival's probability; generous, since it only suggests
_SINGULAR = 1e-11  # a pivot of a Gram with a unit diagonal
_ROUNDING = 1e-9  # in a direction's shifts, relative to the largest
_NEGLIGIBLE = 1e-7  # a share of a null vector


def find_limit(
    problem: Problem, family: Family, coefs: Floats
) -> tuple[Separation, Problem] | None:
    """Return a separation and the choices that it leaves, or None.

    `coefs` is where Newton's method ended.
    """
    data = problem.data
    basis = problem.basis
    linear = LinearPredictor.of(family)
    direction = _separating_direction(data, family, linear.table(coefs))
    if direction is None:
        return None
    directions = basis.to_original(direction.T).T
    lag, lead = np.max(data.gather(_extreme_leads, directions), axis=0)
    if lag > min(_ROUNDING * lead, LEAST_SHIFT):  # the classes overlap, if only just
        return None
    rest = data.apply(without_rivals, directions)
    n_rows = rest.total(_count_separated)
    free, null = _null_space(rest.total(_remaining_gram, family))
    separation = Separation(directions, _involved_coefficients(problem, null), n_rows)
    return separation, replace(problem, data=rest, free=np.isin(np.arange(len(coefs)), free))


def _separating_direction(data: Dataset, family: Family, class_coefs: Floats) -> Floats | None:
    """Return a direction, with a row for each class, that rules out some suspects, or None."""
    least = min(data.gather(_least_lead, class_coefs))
    if least > 1:  # complete separation, well clear of rounding: the fit is itself a direction
        return class_coefs / least
    _, null = _null_space(data.total(_unsuspected_gram, family, class_coefs))
    if not len(null):
        return None
    directions = np.stack(list(map(LinearPredictor.of(family).table, null)), axis=-1)
    parts = data.gather(_leads_over_suspects, family, directions, class_coefs)
    candidate_leads, fitted_leads = map(np.concatenate, zip(*parts, strict=True))
    mixture = rising_direction(candidate_leads, hint=fitted_leads)
    return None if mixture is None else directions @ mixture


def _least_lead(part: Observations, class_coefs: Floats) -> float:
    """Return the least margin by which a row's observed class is ahead of all its rivals."""
    eta = part.design.matvec(class_coefs)
    cells = _observed_cells(part)
    observed = eta[cells]
    eta[cells] = -np.inf
    return float((observed - eta.max(axis=1)).min(initial=np.inf))


def _observed_cells(part: Observations) -> tuple[Array, Array]:
    """Return the index of each row's observed class, in an array of rows by classes."""
    return np.arange(part.n_rows), part.y


def _suspects(part: Observations, family: Family, eta: Floats) -> Mask:
    """Mark each row's rivals whose fitted probability is nearly zero."""
    suspects = family.mean(eta) < _UNLIKELY
    suspects[_observed_cells(part)] = False
    return suspects


def _unsuspected_gram(part: Observations, family: Family, class_coefs: Floats) -> Floats:
    return _rivals_gram(
        part.design, family, ~_suspects(part, family, part.design.matvec(class_coefs))
    )


def _remaining_gram(part: Observations, family: Family) -> Floats:
    return _rivals_gram(part.design, family, np.equal(np.asarray(part.offset), 0))


def _rivals_gram(design: Design, family: Family, is_open: Mask) -> Floats:
    """Return the matrix of the form Σᵢ Σ (xᵢᵀ(dⱼ - dₖ))², over row i's pairs of `is_open` classes.

    Its null vectors are the directions that change no odds among those classes.
    """
    n_others = is_open.sum(axis=1) - 1.0

    def block(j: int, k: int) -> Floats:
        return design.sandwich(is_open[:, j] * (n_others if j == k else -1.0 * is_open[:, k]))

    return block_matrix(family.free_predictors, block)


def _null_space(gram: Floats) -> tuple[Indices, Floats]:
    """Return a largest set of independent columns, and a null vector for each of the others."""
    # After centring or contrasts, a column that should be zero holds rounding error instead.
    present = gram.diagonal() > 1e-24 * gram.diagonal().max(initial=0)
    scale = 1 / np.sqrt(np.where(present, gram.diagonal(), 1.0))
    correlation = gram * np.outer(scale * present, scale * present)
    factor, pivots, rank, _ = dpstrf(correlation, tol=_SINGULAR)  # Cholesky, with pivoting
    kept, dropped = np.split(pivots.astype(np.int64) - 1, [rank])
    null = np.zeros((len(dropped), len(gram)))
    if rank and len(dropped):
        null[:, kept] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:]).T
    null[np.arange(len(dropped)), dropped] = 1
    null[np.abs(null) < 1e-11] = 0
    return np.sort(kept), null * scale


def _leads_over_suspects(
    part: Observations, family: Family, directions: Floats, class_coefs: Floats
) -> tuple[Floats, Floats]:
    """Return the distinct leads over suspects, with a column for each direction, and the fit's."""
    eta = part.design.matvec(class_coefs)
    n_classes, _, n_directions = directions.shape
    suspects = _suspects(part, family, eta)
    side_by_side = np.concatenate(list(directions), axis=1)
    candidate_leads = [np.empty((0, n_directions))]
    fitted_leads = [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // max(side_by_side.shape))):
        dense = part.design.to_dense(at)
        row, rival = np.nonzero(suspects[at])
        observed_class = part.y[at][row].astype(np.intp)
        shape = (len(dense), n_classes, n_directions)
        class_shifts = (dense @ side_by_side).reshape(shape)
        magnitudes = (abs(dense) @ abs(side_by_side)).reshape(shape)
        block = class_shifts[row, observed_class] - class_shifts[row, rival]
        rounding = 1e-9 * (magnitudes[row, observed_class] + magnitudes[row, rival])
        block[np.abs(block) <= rounding] = 0
        shifted = block.any(axis=1)
        block, first = np.unique(block[shifted], axis=0, return_index=True)
        candidate_leads.append(block)
        fitted_leads.append((eta[at][row, observed_class] - eta[at][row, rival])[shifted][first])
    return np.concatenate(candidate_leads), np.concatenate(fitted_leads)


def without_rivals(part: Observations, directions: Floats) -> Observations:
    """Return the rows with an offset of -∞ for each class that the separation rules out."""
    return replace(part, offset=ruled_out(part.design, directions))


def _extreme_leads(part: Observations, directions: Floats) -> tuple[float, float]:
    """Return the most that a row's own class falls behind another, and the most that it leads."""
    shifts = displacement(part.design, directions)
    leads = shifts[_observed_cells(part)][:, None] - shifts
    return -leads.min(initial=0), leads.max(initial=0)


def _count_separated(part: Observations) -> int:
    assert part.offset is not None
    return int(np.isinf(part.offset).any(axis=1).sum())


def _involved_coefficients(problem: Problem, null: Floats) -> Indices:
    """Return the flat positions of the design's own coefficients that some null vector moves."""
    basis = problem.basis
    raw = Basis.shifted(np.zeros(basis.n_columns), basis.intercept)
    sizes = np.sqrt(problem.data.total(prior_gram, raw).diagonal())  # norms, under case weights
    working = null.reshape(-1, problem.size)
    shares = np.abs(basis.to_original(working.T).T * sizes).reshape(len(null), -1)
    return np.flatnonzero((shares > _NEGLIGIBLE * shares.max(axis=1, keepdims=True)).any(axis=0))
