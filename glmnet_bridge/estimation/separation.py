"""Separation: a direction in which the likelihood rises for ever.

Along it some rows' means tend to their responses exactly, while the other rows' do not move. The
fit only suggests which rows those may be; a linear program settles it.
"""

from dataclasses import dataclass, replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.estimation.observations import Dataset, Observations
from glmnet_bridge.estimation.problem import Problem, centred, identify
from glmnet_bridge.families import Family
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.design import Design
from glmnet_bridge.linalg.threads import row_chunks

_FITTED_EXACTLY = 1e-4  # a row's deviance, in units of dispersion; generous, since it only suggests
# Directions are scaled so that the least separated row moves by 1.
MOVED = 1e-3


@dataclass(frozen=True)
class Separation:
    """The `direction` (in the design's columns), the `columns` lost, and how many rows it fits.

    A GLM's `probe` is to the rows that are left as `Estimate.alias_probe` is to all of them.
    """

    direction: Floats
    columns: Indices
    n_rows: int
    probe: Floats | None = None

    def moves(self, design: Design) -> Floats:
        """Return how far the direction moves each row: NaN if it has no limit and no estimate."""
        moves = _moves(design, self.direction)
        free = self.probe is not None and drift(design, self.probe) != 0
        return np.where(np.abs(moves) > MOVED, moves, np.where(free, np.nan, 0.0))

    def spares(self, rows: Floats) -> Mask:
        """Mark the linear functions of the coefficients in which all that is infinite cancels."""
        assert self.probe is not None
        return np.abs(rows @ self.probe) <= 1e-12 * (np.abs(rows) @ np.abs(self.probe))


def _moves(design: Design, direction: Floats) -> Floats:
    return along(design, direction[None]).matvec(np.ones(1))


def drift(design: Design, direction: Floats) -> Floats:
    """Return what the direction adds to each row's linear predictor: 0 or an infinity."""
    moves = _moves(design, direction)
    return np.where(np.abs(moves) > MOVED, np.copysign(np.inf, moves), 0.0)


def along(design: Design, directions: Floats) -> Design:
    """Return the design times each of some directions, free of cancellation."""
    count, width = directions.shape
    first = np.arange(count)
    return design.rebased(Basis(width, first, None, np.zeros(width), first, directions))


def _limits(family: Family) -> dict[int, float]:
    """Return the finite means that a linear predictor can tend to, by the sign of its infinity."""
    if family.link.name == "inverse" and family._eta_range[0] < 0:
        return {}  # the mean passes through zero at infinity, and comes back from the other side
    ends = zip((-1, 1), family._eta_range, strict=True)
    limits = {side: float(family.link.inverse(end)) for side, end in ends if np.isinf(end)}
    return {side: limit for side, limit in limits.items() if np.isfinite(limit)}


def can_separate(family: Family) -> bool:
    return any(family._supports(np.array(limit)) for limit in _limits(family).values())


def _sides(part: Observations, family: Family) -> Floats:
    """Return -1 or 1 for a row whose deviance only falls towards that infinity, otherwise 0."""
    sides = np.zeros(part.n_rows)
    for side, limit in _limits(family).items():
        inwards = family.link.inverse(float(side)) - limit
        sides[(part.y - limit) * inwards <= 0] = side
    return sides


def fitted_exactly(part: Observations, family: Family, coefs: Floats, least: float) -> Mask:
    """Mark the rows whose deviance is below `least`, and only falls towards an infinity."""
    eta = part.linear_predictor(coefs)
    sides = _sides(part, family)
    deviance = family._row_terms(part.y, eta, part.weights, 0).deviance
    # Where the response lies beyond the limit, the deviance does not vanish but the mean arrives.
    beyond = np.abs(family.link.inverse_derivative(eta)) < 1e-8 * np.abs(part.y)
    return (sides != 0) & ((deviance < least) | beyond)


def _split(
    part: Observations, family: Family, coefs: Floats, unit: float, wanted: bool
) -> Observations:
    chosen = np.flatnonzero(fitted_exactly(part, family, coefs, _FITTED_EXACTLY * unit) == wanted)
    return replace(part.take(chosen), weights=None)


def find_separation(
    problem: Problem, family: Family, coefs: Floats, unit: float
) -> tuple[Separation, Problem] | None:
    """Return the separation, and the problem of the rows that it leaves; or None if there is none.

    `coefs` must be where a Newton solver ended.
    """
    data, basis = problem.data, problem.basis
    others = data.apply(_split, family, coefs, unit, False)
    if others.n_rows == data.n_rows:
        return None
    suspects = data.apply(_split, family, coefs, unit, True)
    direction = None if others.n_rows else _moving_every_row(suspects, family, basis, coefs)
    if direction is None:
        free = _dependencies(identified(others, basis))
        if not len(free):
            return None
        moves = suspects.gather(_distinct_moves, family, free, coefs)
        mixture = rising_direction(*map(np.concatenate, zip(*moves, strict=True)))
        if mixture is None:
            return None
        direction = _without_rounding(mixture @ free, np.abs(mixture) @ np.abs(free))
    rest = identified(data.apply(unmoved, direction), basis)
    lost = np.flatnonzero(_dependencies(rest).any(axis=0))
    return Separation(direction, lost, data.n_rows - rest.data.n_rows), rest


def _moving_every_row(data: Dataset, family: Family, basis: Basis, coefs: Floats) -> Floats | None:
    """Try the fit's intercept alone, as for a response that never varies, and then the fit."""
    level = np.zeros(basis.n_columns)
    if basis.intercept is not None:
        level[basis.intercept] = coefs[0]
    for direction in (level, basis.to_original(coefs)):
        if (least := min(data.gather(_least_move, family, direction))) > 1:
            return direction / least
    return None


def _without_rounding(values: Floats, sizes: Floats) -> Floats:
    return np.where(np.abs(values) > 1e-13 * sizes, values, 0.0)


def identified(data: Dataset, like: Basis) -> Problem:
    """Find which of the columns that `like` keeps these rows can estimate."""
    return identify(data, centred(data, like.n_columns, like.intercept, like.kept))


def _dependencies(problem: Problem) -> Floats:
    assert problem.found is not None
    return problem.found.dependencies


def unmoved(part: Observations, direction: Floats) -> Observations:
    """Return the rows that a separation leaves."""
    return part.take(np.flatnonzero(drift(part.design, direction) == 0))


def _least_move(part: Observations, family: Family, direction: Floats) -> float:
    return float((_sides(part, family) * _moves(part.design, direction)).min(initial=np.inf))


def _distinct_moves(
    part: Observations, family: Family, free: Floats, coefs: Floats
) -> tuple[Floats, Floats]:
    """Return how each direction moves the distinct rows their own way, and how far they are."""
    design, sides = along(part.design, free), _sides(part, family)
    raw, reached = part.design.rebased(None), sides * part.design.matvec(coefs)
    moves, distances = [np.empty((0, len(free)))], [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // free.shape[1])):
        block = design.to_dense(at)
        block[np.abs(block) <= 1e-11 * (np.abs(raw.to_dense(at)) @ np.abs(free).T)] = 0
        moved = block.any(axis=1)
        block, first = np.unique((block * sides[at, None])[moved], axis=0, return_index=True)
        moves.append(block)
        distances.append(reached[at][moved][first])
    return np.concatenate(moves), np.concatenate(distances)


def rising_direction(moves: Floats, hint: Floats) -> Floats | None:
    """Return c with `moves` c >= 0, and >= 1 in as many rows as can be; None if that is no rows.

    `hint` is a guess at `moves` c. If its projection is positive throughout, that settles it.
    Equal moves are tried first: they leave out the slopes within a separated level, whose signs
    would mean nothing.
    """
    from scipy import sparse
    from scipy.linalg import lstsq
    from scipy.optimize import linprog

    if not len(moves):
        return None
    scale = np.abs(moves).max(axis=0)
    scale[scale == 0] = 1
    moves = moves / scale
    for guess in lstsq(moves, np.column_stack([np.ones(len(hint)), hint]))[0].T:
        mixture = np.where(np.abs(guess) > 1e-9 * np.abs(guess).max(), guess, 0.0)
        if (moves @ mixture > 1e-6 * np.abs(mixture).max()).all():
            break
    else:
        rows = np.unique(moves / np.abs(moves).max(axis=1, keepdims=True), axis=0)
        count, width = rows.shape
        # Maximise the sum of s, where 0 <= s <= 1 and s <= rows c.
        answer = linprog(
            np.r_[np.zeros(width), -np.ones(count)],
            A_ub=sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(count)]),
            b_ub=np.zeros(count),
            bounds=[(None, None)] * width + [(0, 1)] * count,
        )
        if not answer.success or answer.fun > -0.5:
            return None
        mixture = answer.x[:width]
    reach = moves @ mixture
    moved = reach > 1e-9 * (np.abs(moves) @ np.abs(mixture))
    return mixture / scale / reach[moved].min()
