"""Separation under a family of one mean, such as the binomial or the Poisson.

A row's *side* sᵢ is +1 or -1 if its deviance keeps falling as η goes to +∞ or -∞, as for a binary
success or a count of zero. Otherwise it is 0. A direction d separates the data if

    sᵢ xᵢᵀd ≥ 0 where sᵢ ≠ 0,    xᵢᵀd = 0 elsewhere,    and some row moves.

The rows that move are fitted exactly in the limit, and the others determine what is finite.

The fit only suggests *suspects*: the rows that it fits almost exactly. The candidate directions are
the null space of the other rows, and the linear program of `base` mixes them.

Reference: Geyer (2009), Likelihood inference in exponential families and directions of recession.
"""

from dataclasses import replace

import numpy as np

from glmnet_bridge._typing import Floats, Indices, Mask
from glmnet_bridge.errors import DataError
from glmnet_bridge.families.base import Family
from glmnet_bridge.fitting.problem import Problem, identified
from glmnet_bridge.fitting.separation.base import Separation, rising_direction
from glmnet_bridge.likelihoods.base import Curvature
from glmnet_bridge.linalg.basis import Basis
from glmnet_bridge.linalg.covariance import MOST_DENSE_COLUMNS
from glmnet_bridge.linalg.directions import along, displacement, drift
from glmnet_bridge.linalg.information import SchurInformation
from glmnet_bridge.linalg.observations import Dataset, Observations
from glmnet_bridge.linalg.threads import row_chunks

_FITTED_EXACTLY = 1e-4  # a row's deviance, in units of dispersion; generous, since it only suggests


def sides_of(part: Observations, family: Family) -> Floats:
    """Return -1 or 1 for a row whose deviance only falls towards that infinity, otherwise 0."""
    sides = np.zeros(part.n_rows)
    for side, limit in family.mean_limits.items():
        inwards = family.link.inverse(float(side)) - limit
        sides[(part.y - limit) * inwards <= 0] = side
    return sides


def fitted_exactly(part: Observations, family: Family, coefs: Floats, least: float) -> Mask:
    """Mark the rows whose deviance is below `least`, and only falls towards an infinity."""
    eta = part.linear_predictor(coefs)
    sides = sides_of(part, family)
    deviance = family.row_terms(part.y, eta, part.weights, Curvature.NONE).deviance
    # Where the response lies beyond the limit, the deviance does not vanish but the mean arrives.
    beyond = np.abs(family.link.inverse_derivative(eta)) < 1e-8 * np.abs(part.y)
    return (sides != 0) & ((deviance < least) | beyond)


def _rows_by_fit(
    part: Observations, family: Family, coefs: Floats, dispersion: float, wanted: bool
) -> Observations:
    """Return the suspects if `wanted` is true, and otherwise the other rows, without weights."""
    chosen = np.flatnonzero(
        fitted_exactly(part, family, coefs, _FITTED_EXACTLY * dispersion) == wanted
    )
    return replace(part.take(chosen), weights=None)


def separated_levels(problem: Problem, family: Family) -> Floats | None:
    """Return the direction of a wide factor's levels whose rows all lie at one limit, if any do.

    There may be thousands of them, and they need neither a fit nor a linear program.
    """
    if not isinstance(problem.gram, SchurInformation) or family.separation_kind != "by means":
        return None
    basis = problem.basis
    direction = np.zeros(problem.basis.n_columns)
    levels = basis.kept[problem.gram.levels]
    counts, sides = problem.data.total(_sides_by_level, family, levels)
    level_sides = np.where(np.abs(sides) == counts, np.sign(sides), 0.0)
    direction[levels] = level_sides[:-1]
    if basis.intercept is not None:  # the reference moves when the intercept does and no level does
        direction[levels] -= level_sides[-1]
        direction[basis.intercept] = level_sides[-1]
    return direction if direction.any() else None


def _sides_by_level(part: Observations, family: Family, levels: Indices) -> Floats:
    """Count the rows in each level and then in none, and add up their sides."""
    design = part.design.select(levels)
    vectors = [np.ones(part.n_rows), sides_of(part, family)]
    in_levels = [design.transpose_matvec(vector) for vector in vectors]
    in_reference = np.sum(vectors, axis=1) - np.sum(in_levels, axis=1)
    return np.column_stack([in_levels, in_reference])


def find_direction(
    problem: Problem, family: Family, coefs: Floats, dispersion: float
) -> Floats | None:
    """Return the direction of a separation, or None. `coefs` is where Newton's method ended."""
    data = problem.data
    basis = problem.basis
    others = data.apply(_rows_by_fit, family, coefs, dispersion, False)
    if others.n_rows == data.n_rows:
        return None
    suspects = data.apply(_rows_by_fit, family, coefs, dispersion, True)
    direction = None if others.n_rows else _moving_every_row(suspects, family, basis, coefs)
    if direction is not None:
        return direction
    candidates = _null_space(identified(others, basis))
    if not len(candidates):
        return None
    parts = suspects.gather(_distinct_shifts, family, candidates, coefs)
    shifts, fitted_shifts = map(np.concatenate, zip(*parts, strict=True))
    mixture = rising_direction(shifts, hint=fitted_shifts)
    if mixture is None:
        return None
    return _without_rounding(mixture @ candidates, np.abs(mixture) @ np.abs(candidates))


def combined(problem: Problem, first: Floats, second: Floats) -> Floats:
    """Follow one direction so fast that another cannot turn back the rows that it moves."""
    return (1 + max(problem.data.gather(_largest_shift, second))) * first + second


def _largest_shift(part: Observations, direction: Floats) -> float:
    return float(np.ceil(np.abs(displacement(part.design, direction)).max(initial=0)))


def limit_along(problem: Problem, direction: Floats) -> tuple[Separation, Problem]:
    """Return the separation in a direction, and the problem of the rows that it leaves."""
    rest = identified(problem.data.apply(unseparated, direction), problem.basis)
    assert rest.conditioned is not None
    lost = np.union1d(
        np.flatnonzero(rest.conditioned.dependencies.any(axis=0)), rest.conditioned.empty
    )
    n_rows = problem.data.n_rows - rest.data.n_rows
    return Separation(direction, lost, n_rows, rest.alias_probe()), rest


def _moving_every_row(data: Dataset, family: Family, basis: Basis, coefs: Floats) -> Floats | None:
    """Return a direction that separates every row, if the fit or its intercept alone is one."""
    intercept_only = np.zeros(basis.n_columns)
    if basis.intercept is not None:
        intercept_only[basis.intercept] = coefs[0]
    for direction in (intercept_only, basis.to_original(coefs)):
        if (least := min(data.gather(_least_shift, family, direction))) > 1:
            return direction / least
    return None


def _without_rounding(values: Floats, sizes: Floats) -> Floats:
    return np.where(np.abs(values) > 1e-13 * sizes, values, 0.0)


def _null_space(problem: Problem) -> Floats:
    """Return a row for each independent direction that moves none of a problem's rows."""
    assert problem.conditioned is not None
    empty = problem.conditioned.empty
    width = problem.basis.n_columns
    if len(empty) * width > MOST_DENSE_COLUMNS**2:
        raise DataError(
            f"Every row of {len(empty):,} levels is fitted almost exactly, which is too many to "
            "settle whether they are separated. Merge rare levels, or pass firth=True."
        )
    return np.vstack([problem.conditioned.dependencies, empty[:, None] == np.arange(width)])


def unseparated(part: Observations, direction: Floats) -> Observations:
    """Return the rows that a separation leaves."""
    return part.take(np.flatnonzero(drift(part.design, direction) == 0))


def _least_shift(part: Observations, family: Family, direction: Floats) -> float:
    """Return the least of sᵢ xᵢᵀd."""
    shifts = sides_of(part, family) * displacement(part.design, direction)
    return float(shifts.min(initial=np.inf))


def _distinct_shifts(
    part: Observations, family: Family, candidates: Floats, coefs: Floats
) -> tuple[Floats, Floats]:
    """Return the distinct rows of sᵢ xᵢᵀd, a column for each candidate d, and their sᵢ xᵢᵀβ."""
    design = along(part.design, candidates)
    sides = sides_of(part, family)
    raw = part.design.rebased(None)
    fitted_shifts = sides * part.design.matvec(coefs)
    shifts = [np.empty((0, len(candidates)))]
    distances = [np.empty(0)]
    for at in row_chunks(part.n_rows, at_most=max(16, 2**21 // candidates.shape[1])):
        block = design.to_dense(at)
        block[np.abs(block) <= 1e-11 * (np.abs(raw.to_dense(at)) @ np.abs(candidates).T)] = 0
        shifted = block.any(axis=1)
        block, first = np.unique((block * sides[at, None])[shifted], axis=0, return_index=True)
        shifts.append(block)
        distances.append(fitted_shifts[at][shifted][first])
    return np.concatenate(shifts), np.concatenate(distances)
