"""Separation among classes: a direction in which the likelihood rises for ever.

Along it no row's own class falls behind any other, and some of its rivals are ruled out. What is
left is a multinomial in which each row chooses among fewer classes. The fit only suggests which
rivals those may be; a linear program settles it.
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
    direction = _rising(data, family, linear.table(coefs))
    if direction is None:
        return None
    directions = basis.to_original(direction.T).T
    lag, lead = np.max(data.gather(_extreme_leads, directions), axis=0)
    if lag > min(_ROUNDING * lead, LEAST_SHIFT):  # the classes overlap, if only just
        return None
    rest = data.apply(without_rivals, directions)
    n_rows = rest.total(_count_separated)
    free, null = _null_space(rest.total(_remaining_gram, family))
    separation = Separation(directions, _involved(problem, null), n_rows)
    return separation, replace(problem, data=rest, free=np.isin(np.arange(len(coefs)), free))


def _rising(data: Dataset, family: Family, table: Floats) -> Floats | None:
    least = min(data.gather(_least_lead, table))
    if least > 1:  # the fit itself separates every row
        return table / least
    _, null = _null_space(data.total(_unsuspected_gram, family, table))
    if not len(null):
        return None
    directions = np.stack(list(map(LinearPredictor.of(family).table, null)), axis=-1)
    shifts = data.gather(_distinct_shifts, family, directions, table)
    mixture = rising_direction(*map(np.concatenate, zip(*shifts, strict=True)))
    return None if mixture is None else directions @ mixture


def _least_lead(part: Observations, table: Floats) -> float:
    eta = part.design.matvec(table)
    own = _own(part)
    observed = eta[own]
    eta[own] = -np.inf
    return float((observed - eta.max(axis=1)).min(initial=np.inf))


def _own(part: Observations) -> tuple[Array, Array]:
    return np.arange(part.n_rows), part.y


def _suspects(part: Observations, family: Family, eta: Floats) -> Mask:
    suspects = family.mean(eta) < _UNLIKELY
    suspects[_own(part)] = False
    return suspects


def _unsuspected_gram(part: Observations, family: Family, table: Floats) -> Floats:
    return _rivals_gram(part.design, family, ~_suspects(part, family, part.design.matvec(table)))


def _remaining_gram(part: Observations, family: Family) -> Floats:
    return _rivals_gram(part.design, family, np.equal(np.asarray(part.offset), 0))


def _rivals_gram(design: Design, family: Family, open_to: Mask) -> Floats:
    """Return a Gram of the differences between the classes that are open to each row."""
    n_others = open_to.sum(axis=1) - 1.0

    def block(j: int, k: int) -> Floats:
        return design.sandwich(open_to[:, j] * (n_others if j == k else -1.0 * open_to[:, k]))

    return block_matrix(family.free_predictors, block)


def _null_space(gram: Floats) -> tuple[Indices, Floats]:
    """Return a largest set of independent columns, and a null vector for each of the others."""
    # What a centred or contrasted column leaves of nothing is rounding, not zero.
    present = gram.diagonal() > 1e-24 * gram.diagonal().max(initial=0)
    scale = 1 / np.sqrt(np.where(present, gram.diagonal(), 1.0))
    factor, pivots, rank, _ = dpstrf(gram * np.outer(*[scale * present] * 2), tol=_SINGULAR)
    kept, dropped = np.split(pivots.astype(np.int64) - 1, [rank])
    null = np.zeros((len(dropped), len(gram)))
    if rank and len(dropped):
        null[:, kept] = -solve_triangular(factor[:rank, :rank], factor[:rank, rank:]).T
    null[np.arange(len(dropped)), dropped] = 1
    null[np.abs(null) < 1e-11] = 0
    return np.sort(kept), null * scale


def _distinct_shifts(
    part: Observations, family: Family, directions: Floats, table: Floats
) -> tuple[Floats, Floats]:
    """Return how each direction widens the distinct leads over suspects, and how wide they are."""
    eta = part.design.matvec(table)
    n_classes, _, count = directions.shape
    suspects = _suspects(part, family, eta)
    flat = np.concatenate(list(directions), axis=1)
    shifts = [np.empty((0, count))]
    leads = [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // max(flat.shape))):
        dense = part.design.to_dense(at)
        row, rival = np.nonzero(suspects[at])
        own = part.y[at][row].astype(np.intp)
        shape = (len(dense), n_classes, count)
        gains = (dense @ flat).reshape(shape)
        sizes = (abs(dense) @ abs(flat)).reshape(shape)
        block = gains[row, own] - gains[row, rival]
        block[np.abs(block) <= 1e-9 * (sizes[row, own] + sizes[row, rival])] = 0
        shifted = block.any(axis=1)
        block, first = np.unique(block[shifted], axis=0, return_index=True)
        shifts.append(block)
        leads.append((eta[at][row, own] - eta[at][row, rival])[shifted][first])
    return np.concatenate(shifts), np.concatenate(leads)


def without_rivals(part: Observations, directions: Floats) -> Observations:
    return replace(part, offset=ruled_out(part.design, directions))


def _extreme_leads(part: Observations, directions: Floats) -> tuple[float, float]:
    """Return the most that a row's own class falls behind another, and the most that it leads."""
    shifts = displacement(part.design, directions)
    leads = shifts[_own(part)][:, None] - shifts
    return -leads.min(initial=0), leads.max(initial=0)


def _count_separated(part: Observations) -> int:
    assert part.offset is not None
    return int(np.isinf(part.offset).any(axis=1).sum())


def _involved(problem: Problem, null: Floats) -> Indices:
    """Return the flat positions of the design's own coefficients that some null vector moves."""
    basis = problem.basis
    raw = Basis.shifted(np.zeros(basis.n_columns), basis.intercept)
    sizes = np.sqrt(problem.data.total(prior_gram, raw).diagonal())
    working = null.reshape(-1, problem.size)
    shares = np.abs(basis.to_original(working.T).T * sizes).reshape(len(null), -1)
    return np.flatnonzero((shares > _NEGLIGIBLE * shares.max(axis=1, keepdims=True)).any(axis=0))
