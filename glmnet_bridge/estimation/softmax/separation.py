"""Separation among classes: a direction in which the likelihood rises for ever.

Along it no row's own class falls behind any other, and some of its rivals are ruled out. What is
left is a multinomial in which each row chooses among fewer classes. The fit only suggests which
rivals those may be; a linear program settles it.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf

from glmnet_bridge._typing import Array, Floats, Indices, Mask
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.estimation.problem import Problem, prior_gram
from glmnet_bridge.estimation.separation import MOVED, Separation, along, rising_direction
from glmnet_bridge.estimation.softmax.objective import Classes, class_products, pair_gram
from glmnet_bridge.families.multinomial import softmax
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import row_chunks

_UNLIKELY = 1e-4  # a rival's probability; generous, since it only suggests
_SINGULAR = 1e-11  # a pivot of a Gram with a unit diagonal
_ROUNDING = 1e-9  # in a direction's moves, relative to the largest
_NOISE = 1e-7  # a share of a null vector


class Limit(NamedTuple):
    """A separation, the rows with rivals ruled out, and the coefficients that they estimate."""

    separation: Separation
    data: Dataset
    free: Indices


def class_moves(design: Design, directions: Floats) -> Floats:
    """Return how a direction, with a row for each class, moves each linear predictor."""
    return np.column_stack([along(design, each[None]).matvec(np.ones(1)) for each in directions])


def ruled_out(design: Design, directions: Floats) -> Floats:
    """Return minus infinity for the classes that the direction leaves behind, and otherwise 0."""
    moves = class_moves(design, directions)
    return np.where(moves < moves.max(axis=1, keepdims=True) - MOVED, -np.inf, 0.0)


def find_separation(problem: Problem, classes: Classes, coefs: Floats) -> Limit | None:
    """Return the limit of a separated fit, or None. `coefs` is where a Newton solver ended."""
    data, basis = problem.data, problem.basis
    direction = _rising(data, classes, coefs)
    if direction is None:
        return None
    directions = basis.to_original(classes.by_class(direction).T).T
    lag, lead = np.max(data.gather(_extreme_leads, directions), axis=0)
    if lag > min(_ROUNDING * lead, MOVED):  # the classes overlap, if only just
        return None
    rest = data.apply(_without_rivals, directions)
    n_rows = rest.total(_count_separated)
    free, null = _null_space(rest.total(_remaining_gram, classes))
    return Limit(Separation(directions, _involved(problem, classes, null), n_rows), rest, free)


def _rising(data: Dataset, classes: Classes, coefs: Floats) -> Floats | None:
    least = min(data.gather(_least_lead, classes, coefs))
    if least > 1:  # the fit itself separates every row
        return coefs / least
    _, null = _null_space(data.total(_unsuspected_gram, classes, coefs))
    if not len(null):
        return None
    moves = data.gather(_distinct_moves, classes, null, coefs)
    mixture = rising_direction(*map(np.concatenate, zip(*moves, strict=True)))
    return None if mixture is None else mixture @ null


def _least_lead(part: Observations, classes: Classes, coefs: Floats) -> float:
    eta, own = class_products(part.design, classes.by_class(coefs)), _own(part)
    observed = eta[own]
    eta[own] = -np.inf
    return float((observed - eta.max(axis=1)).min(initial=np.inf))


def _own(part: Observations) -> tuple[Array, Array]:
    return np.arange(part.n_rows), part.y


def _suspects(part: Observations, eta: Floats) -> Mask:
    suspects = softmax(eta) < _UNLIKELY
    suspects[_own(part)] = False
    return suspects


def _unsuspected_gram(part: Observations, classes: Classes, coefs: Floats) -> Floats:
    suspects = _suspects(part, class_products(part.design, classes.by_class(coefs)))
    return pair_gram(part.design, classes, np.where(suspects, 0.0, 1.0))


def _remaining_gram(part: Observations, classes: Classes) -> Floats:
    assert part.offset is not None
    return pair_gram(part.design, classes, np.exp(part.offset))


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


def _distinct_moves(
    part: Observations, classes: Classes, null: Floats, coefs: Floats
) -> tuple[Floats, Floats]:
    """Return how each direction widens the distinct leads over suspects, and how wide they are."""
    eta = class_products(part.design, classes.by_class(coefs))
    suspects = _suspects(part, eta)
    directions = np.stack([classes.by_class(each) for each in null], axis=-1)
    flat = np.concatenate(list(directions), axis=1)
    moves, leads = [np.empty((0, len(null)))], [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // max(flat.shape))):
        dense = part.design.to_dense(at)
        row, rival = np.nonzero(suspects[at])
        own, shape = part.y[at][row].astype(np.intp), (len(dense), classes.n_classes, len(null))
        gains, sizes = (dense @ flat).reshape(shape), (abs(dense) @ abs(flat)).reshape(shape)
        block = gains[row, own] - gains[row, rival]
        block[np.abs(block) <= 1e-9 * (sizes[row, own] + sizes[row, rival])] = 0
        moved = block.any(axis=1)
        block, first = np.unique(block[moved], axis=0, return_index=True)
        moves.append(block)
        leads.append((eta[at][row, own] - eta[at][row, rival])[moved][first])
    return np.concatenate(moves), np.concatenate(leads)


def _without_rivals(part: Observations, directions: Floats) -> Observations:
    return replace(part, offset=ruled_out(part.design, directions))


def _extreme_leads(part: Observations, directions: Floats) -> tuple[float, float]:
    """Return the most that a row's own class falls behind another, and the most that it leads."""
    moves = class_moves(part.design, directions)
    leads = moves[_own(part)][:, None] - moves
    return -leads.min(initial=0), leads.max(initial=0)


def _count_separated(part: Observations) -> int:
    assert part.offset is not None
    return int(np.isinf(part.offset).any(axis=1).sum())


def _involved(problem: Problem, classes: Classes, null: Floats) -> Indices:
    """Return the flat positions of the design's own coefficients that some null vector moves."""
    basis = problem.basis
    raw = Basis.shifted(np.zeros(basis.n_columns), basis.intercept)
    sizes = np.sqrt(problem.data.total(prior_gram, raw).diagonal())
    working = null.reshape(len(null) * (classes.n_classes - 1), problem.size)
    shares = np.abs(basis.to_original(working.T).T * sizes).reshape(len(null), -1)
    return np.flatnonzero((shares > _NOISE * shares.max(axis=1, keepdims=True)).any(axis=0))
